"""Measure the stop and the ranking of `TrainingDynamics` on recorded runs, as Markdown tables.

python benchmarks/dynamics.py FOLDER [--parts PART ...] [--rivals RESULTS.jsonl]
python benchmarks/dynamics.py --memory

dynamics_runs.py and dynamics_images.py fill the folder. RESULTS.jsonl is what audit_cleanlab.py found on the same rows
and labels. The stopping rule was designed on the part "development" alone.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from audit_tables import print_table
from sklearn.metrics import average_precision_score

from truthgap import TrainingDynamics
from truthgap.label_quality.stopping import PATIENCE
from truthgap.stats import mean_interval

PARTS = ("development", "held-out", "real", "cifar10n")
REAL_COST = 0.02  # of test accuracy


def replayed(folder: Path) -> Iterator[tuple[dict[str, Any], TrainingDynamics]]:
    """Each recorded run, and what the public class makes of its logits."""
    for path in sorted(folder.glob("*.npz")):
        arrays = dict(np.load(path))
        for member in range(len(arrays["noise"])):
            run = {"dataset": path.stem} | {name: values[member] for name, values in arrays.items()}
            dynamics, rows = TrainingDynamics(), torch.arange(len(run["given"]))
            for logits in run["logits"]:
                dynamics.update(rows, logits, run["given"])
                dynamics.end_epoch()
            yield run, dynamics


def plain_label_wave(changes: list[float]) -> int | None:
    """The first minimum of the last three epochs' mean, with no question of whether memorising follows."""
    means, lowest = pd.Series(changes).rolling(3).mean().to_numpy(), 3
    for index in range(lowest, len(means)):
        if means[index] < means[lowest]:
            lowest = index
        elif index - lowest >= PATIENCE:
            return lowest + 1
    return None


def measure_stop(run: dict[str, Any], dynamics: TrainingDynamics) -> dict[str, Any]:
    """Without a stop, a user is left with the last epoch."""
    test_acc, n_epochs = run["test_acc"], len(run["test_acc"])
    return {
        "dataset": run["dataset"],
        "noise": str(run["noise"]),
        "last": test_acc[-1],
        "stop": test_acc[(dynamics.stop_epoch or n_epochs) - 1],
        "plain": test_acc[(plain_label_wave(dynamics.prediction_changes) or n_epochs) - 1],
        "held out": run["held_out_test_acc"][run["noisy_val_acc"].argmax()],
        "best": test_acc.max(),
        "named": dynamics.stop_epoch is not None,
    }


def measure_ranking(run: dict[str, Any], dynamics: TrainingDynamics) -> dict[str, Any]:
    table = dynamics.table.sort_values("row")
    given, true, suggested = run["given"], run["true"], table["suggested_label"].to_numpy()
    wrong, is_suspect = given != true, suggested != given
    found = {
        "dataset": run["dataset"],
        "noise": str(run["noise"]),
        "wrong": wrong.mean(),
        "suspects": is_suspect.mean(),
    }
    if not wrong.any():
        return found
    last, rows = run["logits"][-1].astype(float), np.arange(len(given))
    own = last[rows, given]
    last[rows, given] = -np.inf
    return found | {
        "aum": average_precision_score(wrong, -table["aum"]),
        "last margin": average_precision_score(wrong, last.max(axis=1) - own),
        "precision": wrong[is_suspect].mean() if is_suspect.any() else np.nan,
        "recall": is_suspect[wrong].mean(),
        "right suggestion": (suggested == true)[wrong & is_suspect].mean() if (wrong & is_suspect).any() else np.nan,
    }


def summarise_stops(runs: pd.DataFrame) -> None:
    means = runs.drop(columns="dataset").groupby("noise", sort=False).mean()
    for way in ("stop", "plain", "held out"):
        means[f"{way} recovers"] = (means[way] - means["last"]) / (means["best"] - means["last"])
    print_table(f"Test accuracy, of {runs['dataset'].nunique()} datasets", means)
    for noise, own in runs.groupby("noise", sort=False):
        by_dataset = own.drop(columns="noise").groupby("dataset").mean()
        if noise in ("symmetric 40%", "real"):
            print_table(f"{noise}, by dataset", by_dataset)
        for rival in ("last", "held out") if len(by_dataset) > 1 else ():
            lead = mean_interval(by_dataset["stop"] - by_dataset[rival])
            print(f"{noise}: the stop's lead over {rival} is {lead.value:.3f} ({lead.low:.3f} to {lead.high:.3f})")
    clean = runs[runs["noise"].isin(["none", "clean_label"])]
    for way in ("stop", "plain"):
        costs = (clean["last"] - clean[way]).groupby(clean["dataset"]).agg(list).explode()
        costly = costs[costs > REAL_COST].astype(float).round(3)
        print(f"Clean labels, {way}: {len(costly)} of {len(costs)} runs lose over {REAL_COST}:", list(costly.items()))


def summarise_rankings(runs: pd.DataFrame, rivals: pd.DataFrame | None) -> None:
    if rivals is not None:
        runs = runs.join(rivals, on=["dataset", "noise"]).dropna(axis=1, how="all")
    print_table("Ranking, in the mean", runs.drop(columns="dataset").groupby("noise", sort=False).mean())
    if runs["noise"].eq("real").all():
        print_table("Ranking, by dataset", runs.drop(columns="noise").set_index("dataset"))


def read_rivals(path: Path) -> pd.DataFrame:
    """Average precision by dataset and noise, a column a method, of the seed that the runs have."""
    lines = pd.DataFrame([line.pop("key") | line for line in map(json.loads, path.read_text().splitlines())])
    return lines.query("seed == 0").pivot_table("average_precision", ["dataset", "noise"], "method")


def measure_memory(named: bool, n_rows: int = 1_000_000, n_classes: int = 1000, n_epochs: int = 2) -> float:
    """The growth of this process's peak, in MB, through the epochs and the table. Linux only; the logits are random."""

    def megabytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    logits, batches = torch.randn(250, n_classes), torch.randperm(n_rows).split(250)

    def watch(batches: tuple[torch.Tensor, ...]) -> pd.DataFrame:
        dynamics = TrainingDynamics()
        for _ in range(n_epochs):
            for rows in batches:
                ids = [f"train/{row:07}.jpg" for row in rows.tolist()] if named else rows
                dynamics.update(ids, logits, rows % n_classes)
            dynamics.end_epoch()
        return dynamics.table

    watch(batches[:2])  # loads the libraries' code
    before = megabytes("VmRSS")
    assert len(watch(batches)) == n_rows
    return megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[1:])
    parser.add_argument("--rivals", type=Path)
    parser.add_argument("--memory", nargs="?", const="numbers", choices=["numbers", "strings"], help="with such ids")
    options = parser.parse_args()
    if options.memory:
        print(f"A million rows of 1,000 classes: {measure_memory(options.memory == 'strings'):.0f} MB")
    for part in options.parts if options.folder else ():
        print(f"\n## {part}")
        stops, rankings = [], []
        for run, dynamics in replayed(options.folder / "stopping" / part):
            stops.append(measure_stop(run, dynamics))
            if part == "cifar10n":
                rankings.append(measure_ranking(run, dynamics))
                print(f"{run['noise']}: watching adds {run['watching_seconds'] / run['training_seconds']:.2%}")
        rankings += [measure_ranking(*each) for each in replayed(options.folder / "ranking" / part)]
        summarise_stops(pd.DataFrame(stops))
        summarise_rankings(pd.DataFrame(rankings), read_rivals(options.rivals) if options.rivals else None)


if __name__ == "__main__":
    main()
