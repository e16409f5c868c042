"""A worker's job: train one stack of runs and return their records. It needs neither the store nor the internet."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from truthgap import metrics
from truthgap.datasets.dataset import Dataset
from truthgap.models.gap_callback import GapCallback
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.rows import Rows
from truthgap.models.stack import Member, Stack
from truthgap.models.training import fit_stack, one_quiet_core
from truthgap.record import Record
from truthgap.sweeps.plan import Run
from truthgap.sweeps.provenance import versions
from truthgap.sweeps.saved_format import model_files
from truthgap.sweeps.scoring import Scoring, predictions
from truthgap.sweeps.views import NoisyView, SeedView


def train_runs(dataset: Dataset, runs: Sequence[Run], device: str = "cpu", save_models: bool = False) -> list[Record]:
    """Train the runs as one stack or, if the device's memory overflows, as two halves."""
    try:
        return _train(dataset, runs, device, save_models)
    except torch.OutOfMemoryError:
        if len(runs) == 1:
            raise
    torch.cuda.empty_cache()
    halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    return [record for half in halves for record in train_runs(dataset, half, device, save_models)]


def _train(dataset: Dataset, runs: Sequence[Run], device: str, save_models: bool) -> list[Record]:
    splits = {seed: SeedView(dataset, seed) for seed in {run.seed for run in runs}}
    noisy = {(seed, noise): NoisyView(splits[seed], noise) for seed, noise in {(r.seed, r.noise) for r in runs}}
    views = [noisy[run.seed, run.noise] for run in runs]
    members = [Member(r.recipe, v.split.names, _knowledge(r, v)) for r, v in zip(runs, views, strict=True)]
    stack = Stack(members, dataset.features.shape[1], len(dataset.classes))
    train = Rows([view.split.train.features for view in views], device)
    scoring = Scoring(stack, views, train, Rows([view.split.val.features for view in views], device))
    gaps = GapCallback()
    fit_stack(stack, train, [view.given for view in views], runs[0].epochs, [scoring, gaps])

    with one_quiet_core():
        files = model_files(stack, views, scoring.best.weights, device) if save_models else [{}] * len(runs)
        test = Rows([view.split.test.features for view in views], device)
        truth = [view.split.test.true for view in views]
        results = {"test_acc": (predictions(test.logits(stack)) == truth).mean(axis=1)}
        for name, kept in (("best", scoring.best), ("oracle", scoring.oracle)):
            kept.restore(stack)
            results[f"test_acc_{name}"] = (predictions(test.logits(stack)) == truth).mean(axis=1)
            results[f"{name}_epoch"] = kept.epochs

    curves = {name: scoring.curve(name) for name in ("train_acc", "val_acc", "memorised")}
    curves |= {"gap": gaps.gap, "matched_gap": metrics.gap(curves["train_acc"], scoring.curve("noisy_val_acc"))}
    results |= {"aug_norm": gaps.aug_norm, "t_star": gaps.t_star, "t_star_censored": gaps.t_star_censored}
    results["matched_aug_norm"] = metrics.aug_norm(curves["matched_gap"])
    results["noisy_val_acc"] = scoring.curve("noisy_val_acc")[:, -1]
    size = {
        "parameters": sum(weights.numel() for weights in stack.parameters()) // len(stack.owners),
        "macs": stack.networks.multiply_accumulates(),
    }

    records = []
    for index, (run, view) in enumerate(zip(runs, views, strict=True)):
        noise = {"realised_noise_rate": view.realised_rate}
        if (known := members[index].noise) and known is not view.told:
            noise["estimated_noise_rate"] = known.rate
        tags = {
            f"truthgap.{key}": value for key, value in {**versions(), "data": run.data_hash, "device": device}.items()
        }
        record = Record(run.name, run.hash, _params(run, dataset) | size, noise, tags=tags, diverged=True)
        if not scoring.diverged[index]:
            record = replace(
                record,
                metrics=noise | {name: float(values[index]) for name, values in results.items()},
                curves={name: values[index].tolist() for name, values in curves.items()},
                files=files[index],
                diverged=False,
            )
        records.append(record)
    return records


def _knowledge(run: Run, view: NoisyView) -> NoiseKnowledge | None:
    source = run.recipe.settings.get("knows_noise")
    return view.told if source == "told" else view.estimated if source == "estimated" else None


def _params(run: Run, dataset: Dataset) -> dict[str, object]:
    return {
        **run.recipe.settings,
        "dataset": run.dataset,
        "model": run.recipe.name,
        "variant": run.recipe.variant,
        "recipe_version": run.recipe.version,
        "noise_type": run.noise.type,
        "noise_rate": run.noise.rate,
        "seed": run.seed,
        "epochs": run.epochs,
        "data_source": dataset.source,
        "data_hash": run.data_hash,
        "n_rows": len(dataset.true),
        "n_features": dataset.features.shape[1],
        "n_classes": len(dataset.classes),
    }
