"""Test accuracy of `auto` against dense stopped early, with clean labels and at 40% symmetric noise.

python benchmarks/auto.py held-out [SEEDS]

`auto` was designed on the part "development" alone.
"""

import sys
from pathlib import Path

import pandas as pd
from audit_conditions import conditions
from audit_tables import print_table

from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.datasets.sources import load_all, resolve
from truthgap.models.recipes import load_recipe
from truthgap.stats import mean_interval
from truthgap.sweeps.plan import Run
from truthgap.sweeps.train import train_runs

MAX_ROWS, EPOCHS, RATES = 10_000, 50, (0.0, 0.4)


def datasets_of(part: str) -> list[Dataset]:
    """The audit's part of the thirty, with as many rows as a sweep takes."""
    names = {each.name for each in conditions(part)}
    datasets, _ = load_all(resolve(["openml30"], Path()), data_access(), MAX_ROWS, lambda _: None)
    return [dataset for dataset in datasets if dataset.name in names]


def measure(part: str, n_seeds: int) -> pd.DataFrame:
    lines = []
    for dataset in datasets_of(part):
        print(dataset.name, file=sys.stderr)
        for recipe in map(load_recipe, ("dense", "auto")):
            runs = [
                Run(dataset.name, dataset.content_hash, recipe, Noise("symmetric", rate), seed, EPOCHS)
                for rate in RATES
                for seed in range(n_seeds)
            ]
            for run, record in zip(runs, train_runs(dataset, runs), strict=True):
                found = {"accuracy": record.metrics["test_acc_best"], "cpu_seconds": record.cpu_seconds}
                lines.append({"dataset": dataset.name, "recipe": recipe.name, "rate": run.noise.rate, **found})
    return pd.DataFrame(lines)


def summarise(results: pd.DataFrame) -> None:
    for rate, own in results.groupby("rate"):
        by_dataset = own.pivot_table("accuracy", "dataset", "recipe")
        leads = by_dataset["auto"] - by_dataset["dense"]
        print_table(f"Noise rate {rate}", by_dataset.assign(lead=leads))
        print_table("Means", own.groupby("recipe")[["accuracy", "cpu_seconds"]].mean())
        lead = mean_interval(leads)
        print(f"\nLead: {lead.value:.4f} ({lead.low:.4f} to {lead.high:.4f}), ahead on {(leads > 0).sum()} datasets")
    print_table("CPU seconds a run", results.pivot_table("cpu_seconds", "dataset", "recipe"))


if __name__ == "__main__":
    summarise(measure(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3))
