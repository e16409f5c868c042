"""Train small networks in many kinds of loop, and keep what `TrainingDynamics` saw of each epoch.

python benchmarks/dynamics_loops.py FOLDER FIRST LAST [--part design|derived|rules|exceptions|held-out]

Each number from FIRST to LAST seeds one file of 250 runs, with their tables, noise and loops drawn at random. The part
"design" has the development datasets, scikit-learn's and simulated tables. "derived" has the same real ones, with
another column as the label, "rules" simulated tables of levels, "exceptions" easy rules with hard exceptions, and
"held-out" the other twenty of openml30. dynamics_fit.py reads the folder.

The networks are written in numpy, whose steps take a quarter of torch's time.
"""

import argparse
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd
import torch
from audit_conditions import load, openml_part
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from truthgap import TrainingDynamics
from truthgap.base.hashing import generator
from truthgap.base.io import atomic_path
from truthgap.datasets.noise import Noise, draw_labels, label_probabilities
from truthgap.label_quality.visits import VisitBuffer
from truthgap.tables.scaling import Scaling

Floats, Indices = NDArray[np.float32], NDArray[np.int64]
Table = tuple[NDArray[np.floating], Indices]

RUNS_A_FILE, TABLE_ROWS, TEST_ROWS, MAX_COLUMNS = 250, 4000, 600, 256
LEAST_CLASS_SHARE = 0.03
FITTED_PARTS = ("design", "derived", "rules", "exceptions")
NOISES = {
    ("symmetric", 0): 0.4,
    ("symmetric", 0.1): 0.04,
    ("symmetric", 0.2): 0.1,
    ("symmetric", 0.3): 0.12,
    ("symmetric", 0.4): 0.24,
    ("pair", 0.4): 0.05,
    ("instance", 0.4): 0.05,
}


def one_of(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


# --- Tables. Networks learn many of the simulated ones in stages, which from the inside looks like memorising.


def real_tables(part: str) -> dict[str, Table]:
    datasets = openml_part(part if part == "held-out" else "development", TABLE_ROWS)
    if part != "held-out":
        datasets += load([f"sklearn:{name}" for name in ("digits", "wine", "breast_cancer")], TABLE_ROWS)
    return {each.name: (Scaling.fit(each.features, each.numeric).apply(each.features), each.true) for each in datasets}


def varied(rng: Generator, x: NDArray[np.floating], y: Indices) -> Table:
    """Now and then with fewer columns, or with classes merged."""
    if rng.random() < 0.35:
        x = x[:, rng.permutation(x.shape[1])[: max(3, int(x.shape[1] * rng.uniform(0.1, 0.6)))]]
    if y.max() > 3 and rng.random() < 0.35:
        y = (rng.permutation(y.max() + 1) % rng.integers(2, 5))[y]
    return x, y


def derived(rng: Generator, x: NDArray[np.floating], y: Indices) -> Table:
    """A column, cut into classes, to be told from the others. So a few real tables give many real tasks."""
    while True:
        column, n_classes = rng.integers(x.shape[1]), one_of(rng, 2, 2, 2, 3, 4, 6)
        borders = np.quantile(x[:, column], rng.dirichlet(np.full(n_classes, 5)).cumsum()[:-1])
        classes = np.unique(np.searchsorted(borders, x[:, column]), return_inverse=True)[1]
        if classes.any() and np.bincount(classes).min() >= LEAST_CLASS_SHARE * len(classes):
            return varied(rng, np.c_[np.delete(x, column, axis=1), y == one_of(rng, *np.unique(y))], classes)


def clouds(rng: Generator) -> Table:
    n_classes, n_clouds = one_of(rng, 2, 2, 2, 3, 5, 10, 10, 25, 60), one_of(rng, 1, 1, 2, 4)
    width, n_factors = one_of(rng, 4, 8, 20, 40, 100, 240), one_of(rng, 0, 2, 8)
    distance = rng.uniform(1.2, 4) * (1 + np.log(n_classes * n_clouds / 2) / 4)
    centres = rng.normal(size=(n_classes, n_clouds, width)) * distance / np.sqrt(width)
    y = rng.choice(n_classes, TABLE_ROWS, p=rng.dirichlet(np.full(n_classes, one_of(rng, 3, 50))))
    factors = rng.normal(size=(TABLE_ROWS, n_factors)) @ rng.normal(size=(n_factors, width)) / np.sqrt(n_factors or 1)
    return centres[y, rng.integers(n_clouds, size=TABLE_ROWS)] + factors + rng.normal(size=factors.shape), y


def hypercube(rng: Generator) -> Table:
    return make_classification(
        TABLE_ROWS,
        one_of(rng, 16, 20, 40),
        n_informative=rng.integers(6, 13),
        n_classes=one_of(rng, 2, 2, 3, 5, 10),
        n_clusters_per_class=rng.integers(1, 5),
        class_sep=rng.uniform(0.5, 2),
        flip_y=0,
        random_state=rng.integers(2**31),
    )


def teacher(rng: Generator) -> Table:
    x = rng.normal(size=(TABLE_ROWS, one_of(rng, 4, 8, 16)))
    weights = rng.normal(size=(x.shape[1], 16)) * rng.uniform(1, 4) / np.sqrt(x.shape[1])
    logits = np.tanh(x @ weights + rng.normal(size=16)) @ rng.normal(size=(16, one_of(rng, 2, 2, 3, 6)))
    return x, (logits - logits.mean(axis=0)).argmax(axis=1)


def puzzle(rng: Generator) -> Table:
    """Exclusive or, a wavy border, a chessboard, or a parity among bits."""
    x, square = rng.normal(size=(TABLE_ROWS, one_of(rng, 3, 6, 12))), rng.uniform(-1, 1, size=(TABLE_ROWS, 2))
    bits = rng.random((TABLE_ROWS, one_of(rng, 10, 16, 30))) < 0.5
    return one_of(
        rng,
        (x, (x[:, 0] * x[:, 1] > 0) ^ (x[:, 2] > rng.uniform(0, 1.5))),
        (x, x[:, 0] + 1.5 * np.sin(rng.uniform(1.5, 3) * x[:, 1]) > 0),
        (square, np.floor(square * rng.uniform(1.2, 2) + 0.3).sum(axis=1) % 2),
        (bits, (bits[:, :3].sum(axis=1) % 2 == 1) & bits[:, 3] | bits[:, 4] & bits[:, 5]),
    )


def wide(rng: Generator) -> Table:
    """Measurements or counts of words, so many that even a linear model memorises, and from its first epochs."""
    y, width = rng.integers(one_of(rng, 2, 2, 4, 10), size=TABLE_ROWS), one_of(rng, 200, 500)
    leanings = rng.normal(size=(y.max() + 1, width))[y]
    if rng.random() < 0.5:
        return rng.uniform(0.08, 0.3) * leanings + rng.normal(size=leanings.shape), y
    rates = np.exp(rng.uniform(0.3, 1) * leanings) / (5 + np.arange(width))
    return np.log1p(rng.poisson(rng.uniform(20, 60) * rates / rates.sum(axis=1, keepdims=True))), y


def shortcut(rng: Generator) -> Table:
    """Loud columns that mislead on some rows, just as wrong labels would, and faint ones that never do."""
    n_classes, width = one_of(rng, 2, 2, 3, 6), one_of(rng, 1, 4, 16)
    y, others = rng.integers(n_classes, size=(2, TABLE_ROWS))
    apparent = np.where(rng.random(TABLE_ROWS) < rng.uniform(0.2, 0.7), others, y)
    loud, faint = (
        rng.normal(size=(n_classes, width))[classes] + rng.uniform(0.1, 0.5) * rng.normal(size=(TABLE_ROWS, width))
        for classes in (apparent, y)
    )
    return np.hstack([loud, rng.uniform(0.02, 0.2) * faint]), y


def rules(rng: Generator) -> Table:
    """One-hot levels, whose classes follow from a few conditions or from a sum. Networks start on the commonest."""
    n_columns, n_levels, n_classes = one_of(rng, 6, 8, 12, 20), one_of(rng, 2, 3, 3, 4), one_of(rng, 2, 2, 2, 3, 4)
    levels = rng.integers(n_levels, size=(TABLE_ROWS, n_columns))
    x = np.eye(n_levels)[levels].reshape(TABLE_ROWS, -1)
    while True:
        scores = x @ rng.normal(size=x.shape[1]) * one_of(rng, 0, 0.1, 1)
        for _ in range(one_of(rng, 0, 3, 6, 12)):
            columns = rng.choice(n_columns, rng.integers(2, 4), replace=False)
            scores += (levels[:, columns] == rng.integers(n_levels, size=len(columns))).all(axis=1)
        y = np.searchsorted(np.quantile(scores, rng.dirichlet(np.full(n_classes, 4)).cumsum()[:-1]), scores)
        if np.bincount(y).max() < 0.9 * TABLE_ROWS:
            return x, y


def hard_measure(rng: Generator, x: NDArray[np.floating]) -> NDArray[np.floating]:
    """A function of a few columns that a network learns slowly."""
    own = x[:, rng.permutation(x.shape[1])[: rng.integers(2, 5)]]
    centres = own[rng.integers(len(x), size=one_of(rng, 2, 4, 10, 25))]
    return one_of(
        rng,
        lambda: own[:, :3].prod(axis=1),
        lambda: np.sin(rng.uniform(2, 6) * own[:, 0] + rng.uniform(0, 7)),
        lambda: np.sin(rng.uniform(1.5, 3) * own[:, :2] + rng.uniform(0, 7, 2)).prod(axis=1),
        lambda: np.sin(rng.uniform(2, 5) * np.linalg.norm(own, axis=1)),
        lambda: -np.linalg.norm(own[:, None] - centres, axis=2).min(axis=1),  # islands
        lambda: np.cos(own @ rng.normal(size=(own.shape[1], 6)) * rng.uniform(0.7, 1.5) + rng.uniform(0, 7, 6)).sum(1),
        lambda: (own > 0).sum(axis=1) % 2 + 0.1 * own[:, 0],
    )()


def easy(rng: Generator, real: dict[str, Table]) -> Table:
    """A few columns with straight borders between the classes, or a real table's first principal components."""
    width, n_classes = one_of(rng, 3, 4, 5, 6, 8, 12, 20), one_of(rng, 2, 2, 2, 2, 3, 4, 8)
    if rng.random() < 0.25:
        x, y = real[one_of(rng, *real)]
        components = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[0][:, :width]
        return components / components.std(axis=0), y
    size = (TABLE_ROWS, width)
    x = rng.normal(size=size) if rng.random() < 0.7 else rng.uniform(-1.7, 1.7, size)
    n_used = max(rng.integers(1, width + 1), min(n_classes - 1, 3))
    return x, (x[:, :n_used] @ rng.normal(size=(n_used, n_classes))).argmax(axis=1)


def with_exceptions(rng: Generator, x: NDArray[np.floating], y: Indices) -> Table:
    """A hard rule gives some rows another class. Until it is learnt, they look just like wrong labels."""
    measure = hard_measure(rng, x)
    is_exception = measure > np.quantile(measure, 1 - rng.uniform(0.06, 0.4))
    other = (y + 1) % (y.max() + 1) if rng.random() < 0.8 else np.zeros_like(y)
    return x, np.where(is_exception, other, y)


def draw_table(rng: Generator, real: dict[str, Table], part: str, is_clean: bool) -> tuple[str, Floats, Indices]:
    if part == "rules":
        name, (x, y) = "simulated rules", rules(rng)
    elif part == "exceptions":
        name, (x, y) = "simulated exceptions", easy(rng, real)
        if is_clean or rng.random() < 0.3:  # the others have only noise, so that nothing else tells the two apart
            x, y = with_exceptions(rng, x, y)
    elif part == "design" and rng.random() < 0.5:
        kinds = {clouds: 0.32, hypercube: 0.22, teacher: 0.12, puzzle: 0.12, wide: 0.13, shortcut: 0.09}
        simulate = rng.choice(list(kinds), p=list(kinds.values()))
        name, (x, y) = f"simulated {simulate.__name__}", simulate(rng)
        x = x if simulate in (wide, shortcut) else (x - x.mean(axis=0)) / x.std(axis=0)
    else:
        name = one_of(rng, *real)
        x, y = real[name] if part == "held-out" else {"design": varied, "derived": derived}[part](rng, *real[name])
        x = x[:, np.argsort(-(x != np.median(x, axis=0)).sum(axis=0))[:MAX_COLUMNS]]  # the least sparse
    if rng.random() < 0.1:  # not everybody scales the columns
        x = (x + rng.normal(size=x.shape[1])) * rng.lognormal(-0.7, 0.7, x.shape[1])
    order = rng.permutation(len(y))
    return name, np.ascontiguousarray(x[order], dtype=np.float32), np.unique(y, return_inverse=True)[1][order]


# --- Loops.


@dataclass(frozen=True)
class Loop:
    order: str = "shuffled"  # or "balanced" by a sampler, "fixed", "one batch", or logits from a "pass of their own"
    hidden: tuple[int, ...] = (128, 64)
    batch_size: int = 32
    n_epochs: int = 60
    rate: float = 1e-3
    is_sgd: bool = False  # with momentum, in place of AdamW
    is_cosine: bool = False
    decay: float = 0
    dropout: float = 0
    jitter: float = 0  # of the features, as an augmentation
    smoothing: float = 0  # of the labels
    frozen_epochs: int = 0  # in which only the last layer learns


def draw_loop(rng: Generator, n_rows: int) -> Loop:
    if rng.random() < 0.3:
        return Loop(one_of(rng, "shuffled", "shuffled", "shuffled", "shuffled", "fixed"))
    loop = Loop(
        str(
            rng.choice(
                ["shuffled", "balanced", "fixed", "one batch", "pass of their own"], p=[0.5, 0.06, 0.2, 0.12, 0.12]
            )
        ),
        hidden=one_of(rng, (128, 64), (128, 64), (64, 32), (256, 64), (64,), (256,), (64, 64, 64), (), ()),
        batch_size=one_of(rng, 32, 64, 64, 128),
        n_epochs=one_of(rng, 30, 40, 60, 60, 100),
        rate=one_of(rng, 1e-4, 3e-4, 5e-4, 1e-3, 1e-3, 3e-3, 5e-3, 1e-2),
        is_cosine=rng.random() < 0.2,
        decay=one_of(rng, 0, 0, 0.01),
        dropout=one_of(rng, 0, 0, 0, 0.1, 0.3, 0.5),
        jitter=0.3 * (rng.random() < 0.15),
        smoothing=0.1 * (rng.random() < 0.1),
    )
    if rng.random() < 0.25:
        loop = replace(loop, is_sgd=True, rate=one_of(rng, 0.003, 0.01, 0.03, 0.05, 0.1), decay=loop.decay / 20)
    if loop.order == "one batch":
        loop = replace(loop, batch_size=n_rows, n_epochs=one_of(rng, 60, 100, 200), rate=3 * loop.rate)
    return loop


def draw_frozen_epochs(rng: Generator) -> int:
    return one_of(rng, 3, 5, 10, 15) if rng.random() < 0.08 else 0


@numba.njit(fastmath=True, error_model="numpy")
def descend(
    weights: Floats, gradient: Floats, moments: Floats, step: int, rate: float, decay: float, is_sgd: bool
) -> None:
    """The tiny terms keep the moments of dead units from becoming denormal, which is slow."""
    single, first, second = np.float32, moments[0], moments[1]
    rate, decay = single(rate), single(decay)
    if is_sgd:
        for at in range(len(weights)):
            first[at] = single(0.9) * first[at] + gradient[at] + decay * weights[at] + single(1e-20)
            weights[at] -= rate * first[at]
        return
    first_scale, second_scale = single(1 / (1 - 0.9**step)), single(1 / (1 - 0.999**step))
    for at in range(len(weights)):
        first[at] = single(0.9) * first[at] + single(0.1) * gradient[at] + single(1e-20)
        second[at] = single(0.999) * second[at] + single(0.001) * gradient[at] ** 2 + single(1e-25)
        move = first[at] * first_scale / (np.sqrt(second[at] * second_scale) + single(1e-8))
        weights[at] -= rate * (move + decay * weights[at])


class Network:
    """With ReLUs, torch's initial weights, and dropout after the first hidden layer."""

    def __init__(self, sizes: list[int], loop: Loop, rng: Generator) -> None:
        shapes = [(n_in + 1, n_out) for n_in, n_out in pairwise(sizes)]  # the last row is the bias
        parts = [rng.uniform(-1, 1, rows * columns) / np.sqrt(rows - 1) for rows, columns in shapes]
        self.weights, ends = (
            np.concatenate(parts, dtype=np.float32),
            np.cumsum([len(part) for part in parts[:-1]], dtype=int),
        )
        self.gradient, self.moments = np.empty_like(self.weights), np.zeros((2, len(self.weights)), np.float32)
        self.layers, self.slopes = (
            [part.reshape(shape) for part, shape in zip(np.split(flat, ends), shapes, strict=True)]
            for flat in (self.weights, self.gradient)
        )
        self.loop, self.rng, self.n_steps = loop, rng, 0

    def forward(self, x: Floats, dropout: float = 0) -> list[Floats]:
        """Each layer's input, and the logits."""
        values = [x]
        for layer in self.layers[:-1]:
            values.append(np.maximum(values[-1] @ layer[:-1] + layer[-1], 0))
            if dropout and len(values) == 2:
                values[1] *= (self.rng.random(values[1].shape, np.float32) > dropout) / np.float32(1 - dropout)
        return [*values, values[-1] @ self.layers[-1][:-1] + self.layers[-1][-1]]

    def step(self, x: Floats, targets: Floats, rate: float, is_frozen: bool) -> Floats:
        """Learn from a batch by cross-entropy, and give its logits."""
        *inputs, logits = self.forward(x, self.loop.dropout)
        odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
        error = (odds / odds.sum(axis=1, keepdims=True) - targets) / len(x)
        for depth in reversed(range(len(inputs))):
            np.matmul(inputs[depth].T, error, out=self.slopes[depth][:-1])
            self.slopes[depth][-1] = error.sum(axis=0)
            if depth:
                error = error @ self.layers[depth][:-1].T * (inputs[depth] > 0)
            if depth == 1 and self.loop.dropout:
                error /= 1 - self.loop.dropout
        for slopes in self.slopes[:-1] if is_frozen else []:
            slopes[:] = 0
        self.n_steps += 1
        descend(self.weights, self.gradient, self.moments, self.n_steps, rate, float(self.loop.decay), self.loop.is_sgd)
        return logits


def watch_epoch(dynamics: TrainingDynamics, rows: Indices, logits: Floats, labels: Indices, batch_size: int) -> None:
    """The epoch goes in as one batch, for speed, with each visit's own step put in."""
    buffer = VisitBuffer()
    buffer.add(torch.from_numpy(rows), logits, labels)
    (visits,) = buffer.fetch()
    steps = np.arange(len(rows), dtype=np.int32) // batch_size
    dynamics._history.add([visits._replace(steps=steps)], buffer.n_classes, batch_size)
    dynamics.end_epoch()


def epoch_order(loop: Loop, given: Indices, rng: Generator) -> Indices:
    if loop.order == "balanced":
        weights = 1 / np.bincount(given)[given]
        return rng.choice(len(given), len(given), p=weights / weights.sum())
    return np.arange(len(given)) if loop.order in ("fixed", "one batch") else rng.permutation(len(given))


def run_once(rng: Generator, real: dict[str, Table], part: str) -> pd.DataFrame:
    """A row for each epoch, with its accuracy on the true labels of other rows."""
    noise = Noise(*list(NOISES)[rng.choice(len(NOISES), p=list(NOISES.values()))])
    name, table, true = draw_table(rng, real, part, is_clean=noise.rate == 0)
    n_rows = min(one_of(rng, 120, 120, 200, 300, 400, 500, 600, 800, 1000, 1200, 1600, 2400), int(0.7 * len(true)))
    x, test, n_classes = table[:n_rows], slice(n_rows, n_rows + TEST_ROWS), int(true.max()) + 1
    given = draw_labels(label_probabilities(noise, x, true[:n_rows], n_classes, rng), true[:n_rows], rng)
    loop = replace(draw_loop(rng, n_rows), frozen_epochs=draw_frozen_epochs(rng.spawn(1)[0]))
    targets = (np.eye(n_classes)[given] * (1 - loop.smoothing) + loop.smoothing / n_classes).astype(np.float32)
    network, dynamics, accuracies = Network([x.shape[1], *loop.hidden, n_classes], loop, rng), TrainingDynamics(), []
    for epoch in range(loop.n_epochs):
        rate = loop.rate * ((1 + np.cos(np.pi * epoch / loop.n_epochs)) / 2 if loop.is_cosine else 1)
        order = epoch_order(loop, given, rng)
        seen = x + loop.jitter * rng.standard_normal(x.shape, np.float32) if loop.jitter else x
        batches = np.split(order, range(loop.batch_size, n_rows, loop.batch_size))
        logits = np.concatenate(
            [network.step(seen[rows], targets[rows], rate, epoch < loop.frozen_epochs) for rows in batches]
        )
        if loop.order == "pass of their own":
            order = rng.permutation(n_rows) if loop.batch_size == 64 else np.arange(n_rows)  # some are shuffled
            logits = network.forward(x[order])[-1]
        watch_epoch(dynamics, order, logits, given[order], loop.batch_size)
        accuracies.append(np.mean(network.forward(table[test])[-1].argmax(axis=1) == true[test]))
    facts = {"table": name, "noise": noise.type, "noise_rate": noise.rate, **asdict(loop), "hidden": str(loop.hidden)}
    return pd.DataFrame(dynamics.epochs).assign(test_acc=accuracies, table_rows=n_rows, **facts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--part", choices=[*FITTED_PARTS, "held-out"], default="design")
    options = parser.parse_args()
    real = real_tables(options.part)
    for number in range(options.first, options.last + 1):
        if (path := options.folder / "loops" / options.part / f"{number}.parquet").exists():
            continue
        seeds = range(number * RUNS_A_FILE, (number + 1) * RUNS_A_FILE)
        runs = [run_once(generator("loops", options.part, seed), real, options.part).assign(run=seed) for seed in seeds]
        with atomic_path(path) as partial:
            pd.concat(runs).to_parquet(partial)
        print(path, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1), np.errstate(all="ignore"):  # a few loops diverge
        main()
