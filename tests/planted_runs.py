"""Simulated runs with planted results, as a store would give them."""

from itertools import product

import numpy as np

from truthgap.analyses.networks.data import Experiment
from truthgap.base.hashing import digest
from truthgap.results.figures import Figure
from truthgap.store.connection import StoredRun
from truthgap.store.selection import select


def stored_run(results, **params):
    usual = {"dataset": "d", "variant": "dense", "seed": 0, "epochs": 50, "noise_type": "symmetric", "noise_rate": 0.4}
    params = usual | params
    of_data = {"data_source": "simulated", "data_hash": params["dataset"], "n_rows": 100}
    params = {"model": params["variant"], **of_data, **params}
    accuracy = results.get("test_acc", 0.5)
    usual = {"aug_norm": 0.1, "t_star": 10, "t_star_censored": 0, "val_acc": accuracy, "test_acc_best": accuracy}
    tags = {"truthgap.kind": "run", "truthgap.hash": digest(params)}
    texts = {name: str(value) for name, value in params.items() if value is not None}
    return StoredRun(digest(params), "1", "FINISHED", 0, texts, usual | results, tags, "")


def grid(accuracy, variants, datasets, seeds=(0,), **params):
    """`accuracy` takes a variant, a dataset and a seed."""
    return [
        stored_run(
            {"test_acc": accuracy(variant, dataset, seed)}, variant=variant, dataset=dataset, seed=seed, **params
        )
        for variant, dataset, seed in product(variants, datasets, seeds)
    ]


def curves_of(store, runs, nearby):
    """Stands in for `read_curves`: a gap that rises in a line, with the run's AUG_norm."""
    curves = {}
    for run in runs:
        gap = run.metrics["aug_norm"] * np.linspace(0, 2, int(run.params["epochs"]))
        val = np.full(len(gap), run.metrics["val_acc"])
        curves[run.run_id] = {"gap": gap, "matched_gap": gap, "memorised": gap, "train_acc": gap + val, "val_acc": val}
    return curves


def draw_nothing(monkeypatch):
    """Laying out the study's figures takes longer than all else in it."""
    for name in (
        "figures.accuracy_curves",
        "figures.memorisation",
        "figures.gap_against_accuracy",
        "comparisons.critical_difference",
    ):
        monkeypatch.setattr(f"truthgap.analyses.networks.{name}", lambda *_: Figure("", "", b""))


def experiment_of(runs):
    selection = select(runs, [])
    return Experiment(None, "planted", selection, selection.runs, selection.parts[0].notes)
