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
from dynamics_loops import FITTED_PARTS
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.label_quality import stopping
from truthgap.label_quality.epoch import Epoch

REAL_COST = 0.02  # of test accuracy
# A stop that costs a clean run accuracy counts so many times what it would gain another, and at least for this much.
HARM_WEIGHT, LEAST_HARM, MOST_HARM = 3, 0.05, 0.2
FALSE_ALARM = 0.01  # the price of a stop on clean labels that costs nothing
MERIT_EPOCHS = 60  # of a run, among which the merit is fitted
N_NETWORKS, MERIT_WIDTH, JUDGE_WIDTH = 6, 8, 16  # they are averaged into one
OUTPUT_SCALE, DECAY = 3, 0.3
BATCHED_RUNS, BATCHED_MOMENTS = 128, 512
JITTER = 0.1  # of the judge's standardised terms, so that it leans on no fine difference between two
EXPLORATION = 0.003  # the worth of the softmax's entropy, which keeps the merit from settling on its first guess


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


class Network(nn.Module):
    """What `stopping.output` computes from standardised terms."""

    def __init__(self, n_terms: int, width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(n_terms, width), nn.Linear(width, 1)
        self.direct = nn.Parameter(torch.zeros(n_terms))

    def forward(self, terms: Tensor) -> Tensor:
        return OUTPUT_SCALE * self.output(self.hidden(terms).tanh())[..., 0] + terms @ self.direct


def fit_network(
    terms: Tensor, typical: Tensor, loss: Callable[[Network, Tensor], Tensor], width: int, n_steps: int, rate: float
) -> stopping.Network:
    """The mean of several networks. The `typical` terms set the scale, and `loss` gets all, standardised."""
    means, deviations = typical.mean(dim=0), typical.std(dim=0)
    standard = ((terms - means) / deviations).clip(-stopping.MAX_DEVIATIONS, stopping.MAX_DEVIATIONS)
    networks = [Network(len(means), width) for _ in range(N_NETWORKS)]
    for network in networks:
        optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=DECAY)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_steps)
        for _ in range(n_steps):
            optimizer.zero_grad()
            loss(network, standard).backward()
            optimizer.step()
            schedule.step()
    joined = {
        "means": means,
        "deviations": deviations,
        "hidden": torch.cat([each.hidden.weight for each in networks]).T,
        "biases": torch.cat([each.hidden.bias for each in networks]),
        "output": torch.cat([each.output.weight[0] for each in networks]) * OUTPUT_SCALE / N_NETWORKS,
        "direct": torch.stack([each.direct for each in networks]).mean(dim=0),
        "offset": torch.cat([each.output.bias for each in networks]).mean() * OUTPUT_SCALE,
    }
    return {name: values.detach().double().numpy() for name, values in joined.items()}


def fit_merit(runs: list[Run]) -> stopping.Network:
    """The network with which an epoch, drawn by a softmax of the merits, gains most in the runs that memorise."""
    runs = [run for run in runs if not run.is_clean and run.gains.max() > REAL_COST]

    def stacked(of_run: Callable[[Run], NDArray[Any]]) -> Tensor:
        each = [torch.tensor(of_run(run)[:MERIT_EPOCHS], dtype=torch.float32) for run in runs]
        return nn.utils.rnn.pad_sequence(each, batch_first=True)

    terms, gains = stacked(lambda run: stopping.merit_terms(run.curves)), stacked(lambda run: run.gains[:-1])
    is_open = stacked(lambda run: stopping.may_be_turn(run.curves)) > 0
    with_a_turn = is_open.any(dim=1).nonzero()[:, 0]

    def loss(network: Network, standard: Tensor) -> Tensor:
        batch = with_a_turn[torch.randint(len(with_a_turn), [BATCHED_RUNS])]
        log_probs = network(standard[batch]).masked_fill(~is_open[batch], -1e4).log_softmax(dim=1)
        return -(log_probs.exp() * (gains[batch] - EXPLORATION * log_probs)).sum(dim=1).mean()

    return fit_network(terms, terms[is_open], loss, MERIT_WIDTH, n_steps=1500, rate=0.02)


def worth_of_stopping(run: Run, turns: NDArray[np.intp]) -> NDArray[np.float64]:
    gains = run.gains[turns]
    if not run.is_clean:
        return gains
    return np.where(gains < -REAL_COST, -HARM_WEIGHT * (LEAST_HARM - gains).clip(max=MOST_HARM), -FALSE_ALARM)


def fit_judge(runs: list[Run], merit: stopping.Network) -> stopping.Network:
    """It learns whether stopping is worth it, from moments drawn by how much is at stake, each run counting once."""
    by_run, worths = [], []
    for run in runs:
        turns = stopping.turns_so_far(run.curves, merit)
        now = stopping.moments_to_judge(run.curves, turns)
        by_run.append(stopping.evidence(run.curves, turns[now], now))
        worths.append(worth_of_stopping(run, turns[now]) / max(len(now), 1))
    terms, worth = (torch.tensor(np.concatenate(each)) for each in (by_run, worths))
    stakes = worth.abs().cumsum(dim=0)

    def loss(network: Network, standard: Tensor) -> Tensor:
        batch = torch.searchsorted(stakes, torch.rand(BATCHED_MOMENTS, dtype=torch.float64) * stakes[-1])
        log_odds = network(standard[batch] + JITTER * torch.randn_like(standard[batch]))
        return nn.functional.binary_cross_entropy_with_logits(log_odds, (worth[batch] > 0).float())

    return fit_network(terms.float(), terms.float(), loss, JUDGE_WIDTH, n_steps=5000, rate=0.01)


def fit(runs: list[Run]) -> stopping.Weights:
    torch.manual_seed(0)
    merit = fit_merit(runs)
    return {"merit": merit, "judge": fit_judge(runs, merit)}


def write(weights: stopping.Weights) -> None:
    rounded = np.vectorize(lambda value: float(f"{value:.4g}"))
    stored = {role: {name: rounded(values).tolist() for name, values in each.items()} for role, each in weights.items()}
    Path(stopping.__file__).with_name(stopping.WEIGHTS_FILE).write_text(json.dumps(stored) + "\n")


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
    kind = lines["table"].str.extract("^(simulated(?: exceptions)?)", expand=False).fillna("real")
    kinds = lines[is_clean].assign(tables=kind).groupby(["tables", "loop"])
    print_table("Clean labels", kinds[["named", "costly"]].sum().assign(runs=kinds.size(), worst=kinds["gain"].min()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["design", "held-out"], default="design")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    parts = FITTED_PARTS if options.part == "design" else [options.part]
    runs = [run for part in parts for run in read_runs(options.folder / "loops" / part)]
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
