"""Measure the stop and the ranking of `TrainingDynamics` on recorded runs, as Markdown tables.

python benchmarks/dynamics.py FOLDER [--parts PART ...] [--rivals RESULTS.jsonl]
python benchmarks/dynamics.py FOLDER --blend N [--parts PART ...]
python benchmarks/dynamics.py --memory

dynamics_runs.py and dynamics_images.py fill the folder. RESULTS.jsonl is what audit_cleanlab.py found on the same rows
and labels. Of the parts, the stopping rule was fitted to the data of "development" and "bundled".
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from audit_conditions import conditions
from audit_tables import print_table
from dynamics_loops import watch_epoch
from sklearn.metrics import average_precision_score

from truthgap import TrainingDynamics, audit
from truthgap.label_quality.stopping import PATIENCE, find_stop
from truthgap.stats import mean_interval

PARTS = ("development", "bundled", "held-out", "real", "cifar10n")
REAL_COST = 0.02  # of test accuracy


def recorded(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in sorted(paths):
        arrays = dict(np.load(path))
        for member in range(len(arrays["noise"])):
            yield {"dataset": path.stem} | {name: values[member] for name, values in arrays.items()}


def replay(run: dict[str, Any]) -> TrainingDynamics:
    dynamics = TrainingDynamics()
    for order, logits in zip(run["orders"], run["logits"], strict=True):
        watch_epoch(dynamics, order, logits[order], run["given"][order], int(run["batch_size"]))
    return dynamics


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
    beside_best = [epoch for epoch in test_acc.argmax() + np.array([-1, 1]) if 0 <= epoch < n_epochs]
    unordered = find_stop(
        [epoch._replace(shared_gain=np.nan, shared_gain_error=np.nan) for epoch in dynamics.epochs]
    ).epoch
    return {
        "dataset": run["dataset"],
        "noise": str(run["noise"]),
        "last": test_acc[-1],
        "stop": test_acc[(dynamics.stop_epoch or n_epochs) - 1],
        "doubtful too": test_acc[(dynamics.stop.turn or n_epochs) - 1],
        "no order": test_acc[(unordered or n_epochs) - 1],
        "plain": test_acc[(plain_label_wave(dynamics.prediction_changes) or n_epochs) - 1],
        "held out": run["held_out_test_acc"][run["noisy_val_acc"].argmax()],
        "best": test_acc.max(),
        "beside best": test_acc[beside_best].mean(),  # what is left of the best when its epoch is missed by one
        "named": dynamics.stop_epoch is not None,
        "unclear": dynamics.summary.code == "unclear",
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
    for way in ("stop", "doubtful too", "no order", "plain", "held out", "beside best"):
        means[f"{way} recovers"] = (means[way] - means["last"]) / (means["best"] - means["last"])
    print_table(f"Test accuracy, of {runs['dataset'].nunique()} datasets", means)
    for noise, own in runs.groupby("noise", sort=False):
        by_dataset = own.drop(columns="noise").groupby("dataset").mean()
        if noise in ("symmetric 30%", "symmetric 40%", "real"):
            print_table(f"{noise}, by dataset", by_dataset)
        losses = own["best"] - own["last"]
        print(f"{noise}: runs without a stop have {losses[~own['named']].sum() / losses.sum():.0%} of the loss")
        for rival in ("last", "held out") if len(by_dataset) > 1 else ():
            lead = mean_interval(by_dataset["stop"] - by_dataset[rival])
            print(f"{noise}: the stop's lead over {rival} is {lead.value:.3f} ({lead.low:.3f} to {lead.high:.3f})")
    is_clean = runs["noise"].isin(["none", "clean_label"])
    for labels, own in (("clean", runs[is_clean]), ("noisy", runs[~is_clean])):
        print(f"Of {sum(~own['named'])} runs on {labels} labels without a stop, {own['unclear'].sum()} are unclear")
    clean = runs[is_clean]
    for way in ("stop", "no order", "plain"):
        costs = (clean["last"] - clean[way]).groupby(clean["dataset"]).agg(list).explode()
        costly = costs[costs > REAL_COST].astype(float).round(3)
        print(f"Clean labels, {way}: {len(costly)} of {len(costs)} runs lose over {REAL_COST}:", list(costly.items()))


def summarise_rankings(runs: pd.DataFrame, rivals: pd.DataFrame | None) -> None:
    if rivals is not None:
        runs = runs.join(rivals, on=["dataset", "noise"]).dropna(axis=1, how="all")
    print_table("Ranking, in the mean", runs.drop(columns="dataset").groupby("noise", sort=False).mean())
    if runs["noise"].eq("real").all():
        print_table("Ranking, by dataset", runs.drop(columns="noise").set_index("dataset"))


def measure_blend(folder: Path, part: str, n_tables: int) -> Iterator[dict[str, Any]]:
    """The audit with and without a run, on the smallest files. With two columns it knows less than the network."""
    paths = sorted((folder / "ranking" / part).glob("*.npz"), key=lambda path: path.stat().st_size)[:n_tables]
    runs = {(run["dataset"], str(run["noise"])): run for run in recorded(paths)}
    for condition in conditions(part):
        if (run := runs.get((condition.name, condition.noise))) is None or not condition.wrong.any():
            continue
        table = replay(run).table
        for columns, shown in (("all", condition.table), ("two", condition.table.iloc[:, :2])):
            found = {"columns": columns, "noise": condition.noise}
            found["run"] = average_precision_score(condition.wrong[table["row"]], -table["aum"])
            for name, dynamics in (("audit", None), ("both", table)):
                rows = audit(shown, condition.given, dynamics=dynamics, review=0).suspects.sort_values("row")
                found[name] = average_precision_score(condition.wrong, rows["score"].fillna(0))
            yield found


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
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[2:])
    parser.add_argument("--rivals", type=Path)
    parser.add_argument("--blend", type=int, metavar="N", help="measure only audit --dynamics, on N tables")
    parser.add_argument("--memory", nargs="?", const="numbers", choices=["numbers", "strings"], help="with such ids")
    options = parser.parse_args()
    if options.memory:
        print(f"A million rows of 1,000 classes: {measure_memory(options.memory == 'strings'):.0f} MB")
    for part in options.parts if options.folder else ():
        print(f"\n## {part}")
        if options.blend:
            blends = pd.DataFrame(measure_blend(options.folder, part, options.blend))
            print_table("Average precision", blends.groupby(["columns", "noise"]).mean())
            continue
        stops, rankings = [], []
        for run in recorded((options.folder / "stopping" / part).glob("*.npz")):
            dynamics = replay(run)
            stops.append(measure_stop(run, dynamics))
            if part == "cifar10n":
                rankings.append(measure_ranking(run, dynamics))
                print(f"{run['noise']}: watching adds {run['watching_seconds'] / run['training_seconds']:.2%}")
                print(f"It agrees with {dynamics.epochs[-1].agreement:.1%} of its labels. {dynamics.summary}")
        summarise_stops(pd.DataFrame(stops))
        for run in recorded((options.folder / "ranking" / part).glob("*.npz")):
            rankings.append(measure_ranking(run, replay(run)))
        if rankings:
            summarise_rankings(pd.DataFrame(rankings), read_rivals(options.rivals) if options.rivals else None)


if __name__ == "__main__":
    main()
