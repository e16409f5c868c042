"""Trials a CPU minute of `truthgap tune`, beside Optuna driving one plain Lightning run at a time.

Both search alpha as the shipped config does: five datasets and five seeds a trial, tracked in MLflow. Ours includes
its closing check on fresh seeds and its figures.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import optuna
import torch
from plain import plain_run
from speed import NOISE, cpu_seconds

import truthgap
from truthgap.datasets.access import data_access
from truthgap.datasets.sources import load_all, resolve
from truthgap.store.connection import Store
from truthgap.sweeps.train import NoisyView, SeedView

RECIPE, SEEDS, TRIALS, PLAIN_TRIALS = "sparse_residual_wide", 5, 24, 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    data = parser.parse_args().data
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    datasets, _ = load_all(resolve(["core5"], Path()), data_access(data), None, print)
    views = [NoisyView(SeedView(dataset, seed), NOISE) for dataset in datasets for seed in range(SEEDS)]
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        store.experiment("plain")
        common = {"store": folder, "data": data, "workers": 1, "models": [RECIPE]}
        truthgap.tune("alpha", name="start-up", trials=1, seeds=1, epochs=1, fresh_seeds=2, **common)
        plain_run(RECIPE, views[0], store.uri, epochs=1)

        def objective(trial):
            alpha = trial.suggest_float("alpha", 0.01, 1, log=True)
            return fmean(plain_run(RECIPE, view, store.uri, alpha=alpha) for view in views)

        plain = (
            60 * PLAIN_TRIALS / cpu_seconds(optuna.create_study(direction="maximize").optimize, objective, PLAIN_TRIALS)
        )
        ours = 60 * TRIALS / cpu_seconds(truthgap.tune, "alpha", trials=TRIALS, seeds=SEEDS, **common)
    print(f"Trials a CPU minute: {ours:.1f}, against {plain:.2f} with plain Lightning; {ours / plain:.1f} times more")


if __name__ == "__main__":
    main()
