"""Fit the stopping rule's weights to the runs of dynamics_loops.py, or measure the rule on such runs.

python benchmarks/dynamics_fit.py FOLDER [--part design|held-out] [--write]

With "design", the rule is fitted to three runs in four and measured on the others. `--write` then fits it to all, and
replaces the package's weights. "held-out" measures the package's weights, and fits nothing.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from audit_tables import print_table
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.label_quality import stopping
from truthgap.label_quality.epoch import Epoch

REAL_COST = 0.02  # of test accuracy
# A stop that costs a clean run accuracy counts so many times what it would gain another, and at least for this much.
HARM_WEIGHT, LEAST_HARM, MOST_HARM = 3, 0.05, 0.2
FALSE_ALARM = 0.01  # the price of a stop on clean labels that costs nothing
MERIT_EPOCHS = 60  # of a run, among which the merit is fitted
N_JUDGES, JUDGE_WIDTH = 6, 8  # which are averaged into one


@dataclass(frozen=True)
class Run:
    epochs: list[Epoch]
    curves: stopping.Curves
    gains: NDArray[np.float64]  # each epoch's test accuracy, less the last one's
    facts: dict[str, Any]

    @property
    def is_clean(self) -> bool:
        return self.facts["noise_rate"] == 0


def read_runs(folder: Path) -> list[Run]:
    """Without those that diverged."""
    lines, runs = pd.read_parquet(sorted(folder.glob("*.parquet"))), []
    for _, own in lines.groupby("run"):
        if (own["n_rows"] > 0).all():
            epochs, accuracies = list(map(Epoch._make, own[list(Epoch._fields)].to_numpy().tolist())), own["test_acc"]
            gains = (accuracies - accuracies.iloc[-1]).to_numpy()
            runs.append(Run(epochs, stopping.as_curves(epochs), gains, own.iloc[0].to_dict()))
    return runs


def descend(model: nn.Module, loss: Callable[[], Tensor], n_steps: int, rate: float, decay: float) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_steps)
    for _ in range(n_steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def fit_merit(runs: list[Run]) -> NDArray[np.float64]:
    """The weights with which an epoch, drawn by a softmax of the merits, gains most in the runs that memorise."""
    runs = [run for run in runs if not run.is_clean and run.gains.max() > REAL_COST]

    def stacked(of_run: Callable[[Run], NDArray[Any]]) -> Tensor:
        each = [torch.tensor(of_run(run)[:MERIT_EPOCHS], dtype=torch.float32) for run in runs]
        return nn.utils.rnn.pad_sequence(each, batch_first=True)

    terms, gains = stacked(lambda run: stopping.merit_terms(run.curves)), stacked(lambda run: run.gains[:-1])
    is_open = stacked(lambda run: stopping.may_be_turn(run.curves)) > 0
    deviations, model = terms[is_open].std(dim=0), nn.Linear(terms.shape[-1], 1, bias=False)

    def loss() -> Tensor:
        merits = model(terms / deviations)[..., 0].masked_fill(~is_open, -1e4)
        return -(merits.softmax(dim=1) * gains).sum(dim=1).mean()

    descend(model, loss, 300, rate=0.1, decay=0.01)
    return (model.weight[0] / deviations).detach().double().numpy()


def worth_of_stopping(run: Run, turns: NDArray[np.intp]) -> NDArray[np.float64]:
    gains = run.gains[turns]
    if not run.is_clean:
        return gains
    return np.where(gains < -REAL_COST, -HARM_WEIGHT * (LEAST_HARM - gains).clip(max=MOST_HARM), -FALSE_ALARM)


def fit_judge(runs: list[Run], merit: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """It learns whether stopping is worth it, from moments drawn by how much is at stake, each run counting once."""
    by_run, worths = [], []
    for run in runs:
        turns = stopping.turns_so_far(run.curves, merit)
        now = stopping.moments_to_judge(run.curves, turns)
        by_run.append(stopping.evidence(run.curves, turns[now], now))
        worths.append(worth_of_stopping(run, turns[now]) / max(len(now), 1))
    terms, worth = np.concatenate(by_run), np.concatenate(worths)
    means, deviations = terms.mean(axis=0), terms.std(axis=0)
    standard = (
        torch.tensor((terms - means) / deviations).float().clip(-stopping.MAX_DEVIATIONS, stopping.MAX_DEVIATIONS)
    )
    judges = [fit_one_judge(standard, torch.tensor(worth)) for _ in range(N_JUDGES)]
    hidden, biases, output, offset = (
        [each.detach().double().numpy() for each in same]
        for same in zip(*(judge.parameters() for judge in judges), strict=True)
    )
    return {
        "means": means,
        "deviations": deviations,
        "hidden": np.vstack(hidden).T,
        "biases": np.hstack(biases),
        "output": np.hstack(output)[0] / N_JUDGES,
        "offset": np.mean(offset),
    }


def fit_one_judge(terms: Tensor, worth: Tensor, n_steps: int = 3000, batch_size: int = 512) -> nn.Module:
    model = nn.Sequential(nn.Linear(terms.shape[1], JUDGE_WIDTH), nn.Tanh(), nn.Linear(JUDGE_WIDTH, 1))
    batches = iter(torch.multinomial(worth.abs(), n_steps * batch_size, replacement=True).split(batch_size))

    def loss() -> Tensor:
        batch = next(batches)
        return nn.functional.binary_cross_entropy_with_logits(model(terms[batch])[:, 0], (worth[batch] > 0).float())

    descend(model, loss, n_steps, rate=0.01, decay=0.3)
    return model


def fit(runs: list[Run]) -> stopping.Weights:
    torch.manual_seed(0)
    merit = fit_merit(runs)
    return {"merit": merit, **fit_judge(runs, merit)}


def write(weights: stopping.Weights) -> None:
    rounded = np.vectorize(lambda value: float(f"{value:.4g}"))
    lines = [f'"{name}": {json.dumps(rounded(values).tolist())}' for name, values in weights.items()]
    Path(stopping.__file__).with_name(stopping.WEIGHTS_FILE).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def report(runs: list[Run], stop_epochs: list[int | None]) -> None:
    lines = pd.DataFrame([run.facts for run in runs]).assign(
        gain=[run.gains[(stop or 0) - 1] for run, stop in zip(runs, stop_epochs, strict=True)],
        loss=[run.gains.max() for run in runs],
        named=[stop is not None for stop in stop_epochs],
    )
    lines["loop"] = np.where(lines["order"].isin(["shuffled", "balanced"]), "shuffled", "other")
    lines["rows"] = np.where(lines["table_rows"] < 500, "under 500", "500 or more")
    lines["costly"], is_clean = lines["gain"] < -REAL_COST, lines["noise_rate"] == 0
    at_40 = lines["noise"].eq("symmetric") & lines["noise_rate"].eq(0.4)
    for title, own in (("40% symmetric noise", lines[at_40]), ("Any noise", lines[~is_clean])):
        kinds = own.groupby(["loop", "rows"])
        recovered = kinds["gain"].sum() / kinds["loss"].sum()
        print_table(title, kinds[["named", "costly"]].sum().assign(runs=kinds.size(), recovered=recovered))
    clean = lines[is_clean].assign(simulated=lines["table"].str.startswith("simulated"))
    kinds = clean.groupby(["simulated", "loop"])
    print_table("Clean labels", kinds[["named", "costly"]].sum().assign(runs=kinds.size(), worst=kinds["gain"].min()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["design", "held-out"], default="design")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    runs = read_runs(options.folder / "loops" / options.part)
    if options.part == "held-out":
        report(runs, [stopping.find_stop(run.epochs).epoch for run in runs])
        return
    weights = fit([run for place, run in enumerate(runs) if place % 4])
    report(runs[::4], [stopping.find_stop(run.epochs, weights=weights).epoch for run in runs[::4]])
    if options.write:
        write(fit(runs))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
