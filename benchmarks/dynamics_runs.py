"""Train the runs on which training dynamics are measured, and keep every epoch's logits.

python benchmarks/dynamics_runs.py FOLDER [--parts PART ...] [--seeds N] [--max-rows N] [--learning-rate RATE] [--clean]

A run is recorded once, so another stopping rule costs no training. dynamics.py reads the folder.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from audit_conditions import conditions
from numpy.typing import NDArray
from torch import Tensor

import truthgap
from truthgap.base.io import atomic_path
from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.datasets.real_errors import TABLES
from truthgap.datasets.sources import load_all, resolve
from truthgap.models.compiled.stack import CompiledStack
from truthgap.models.learner import Labels, Member, Rows
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.rule import Batch
from truthgap.models.training import one_quiet_core, predicted_classes
from truthgap.sweeps.train import NoisyView, SeedView

PARTS = ("development", "bundled", "held-out", "real")
MAX_ROWS, EPOCHS = 2000, 60
SIMULATED = {
    "none": Noise("symmetric", 0),
    "symmetric 20%": Noise("symmetric", 0.2),
    "symmetric 40%": Noise("symmetric", 0.4),
    "pair 40%": Noise("pair", 0.4),
    "instance 40%": Noise("instance", 0.4),
}
REAL = {"none": Noise("symmetric", 0), "real": Noise("natural", 0)}
BUNDLED = {"none": Noise("symmetric", 0), "symmetric 30%": Noise("symmetric", 0.3)}

Features = Sequence[NDArray[np.float32]]


class RecordedStack(CompiledStack):
    """Keeps the logits of the training pass, as a user's own loop sees them: (members, epochs, rows, classes)."""

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        super().start(rows, given, epochs)
        # A compiled epoch hands out no logits, so it goes step by step, which needs room for all members at once.
        self._whole_epochs = False
        self._training = self._compiled.start_training(self.l2, self.learning_rate, self._batch_size, len(given))
        self.recorded = np.empty((len(given), epochs, len(given[0]), self._shape[1]), dtype=np.float16)
        self._epoch_orders = []

    def epoch_orders(self) -> NDArray[np.int64]:
        self._epoch_orders.append(super().epoch_orders())
        return self._epoch_orders[-1]

    def record(self) -> dict[str, NDArray]:
        """With the `orders` of the rows, (members, epochs, rows)."""
        orders = np.stack(self._epoch_orders, axis=1).astype(np.int32)
        return {"logits": self.recorded, "orders": orders, "batch_size": np.full(len(orders), self._batch_size)}

    def loss(self, batch: Batch) -> Tensor:
        loss, members = super().loss(batch), np.arange(len(self.members))[:, None]
        self.recorded[members, batch.epoch - 1, batch.rows.numpy()] = self._logits.detach().mT.numpy()
        return loss


def train(
    kind: type[CompiledStack],
    members: list[Member],
    features: Features,
    given: Labels,
    n_classes: int,
    *scored: Features,
) -> tuple[CompiledStack, list[NDArray[np.int64]]]:
    """The stack, and for each of `scored` the predicted classes (members, epochs, rows)."""
    stack, others = kind(members, features[0].shape[1], n_classes), [Rows(each) for each in scored]
    predicted = []
    with one_quiet_core():
        stack.start(Rows(features), given, EPOCHS)
        for epoch in range(1, EPOCHS + 1):
            stack.train_epoch(epoch)
            predicted.append([predicted_classes(stack, rows) for rows in others])
    return stack, [np.stack(each, axis=1) for each in zip(*predicted, strict=True)]


def record_stopping(recipe: Recipe, dataset: Dataset, noises: dict[str, Noise], n_seeds: int) -> dict[str, NDArray]:
    """Two runs with the same noisy labels: one trains on all, and one holds a quarter of them out to stop on."""
    splits = [SeedView(dataset, seed) for seed in range(n_seeds)]
    views = [NoisyView(split, noise) for split in splits for noise in noises.values()]
    n_classes, members = len(dataset.classes), [Member(recipe, view.split.names) for view in views]
    train_rows, val_rows, test_rows = (
        [getattr(view.split, part).features for view in views] for part in ("train", "val", "test")
    )
    test_true = np.stack([view.split.test.true for view in views])[:, None]
    all_rows = [np.concatenate(parts) for parts in zip(train_rows, val_rows, strict=True)]
    all_given = [np.concatenate([view.given, view.val_given]) for view in views]
    stack, (on_test,) = train(RecordedStack, members, all_rows, all_given, n_classes, test_rows)
    given = [view.given for view in views]
    _, (held_on_test, on_val) = train(CompiledStack, members, train_rows, given, n_classes, test_rows, val_rows)
    return stack.record() | {
        "noise": np.array([*noises] * n_seeds),
        "given": np.stack(all_given),
        "true": np.stack([np.concatenate([view.split.train.true, view.split.val.true]) for view in views]),
        "test_acc": (on_test == test_true).mean(axis=2),
        "held_out_test_acc": (held_on_test == test_true).mean(axis=2),
        "noisy_val_acc": (on_val == np.stack([view.val_given for view in views])[:, None]).mean(axis=2),
    }


def record_ranking(recipe: Recipe, same_table: list) -> dict[str, NDArray]:
    """On the very rows and labels that audit_cleanlab.py gives the audit and cleanlab."""
    features = np.asarray(truthgap.TableEncoder().fit_transform(same_table[0].table), dtype=np.float32)
    given, true = ([getattr(each, name) for each in same_table] for name in ("given", "true"))
    members = [Member(recipe, (each.name, "ranking")) for each in same_table]
    stack, _ = train(RecordedStack, members, [features] * len(given), given, int(np.max([given, true])) + 1)
    noises = np.array([each.noise for each in same_table])
    return stack.record() | {"noise": noises, "given": np.stack(given), "true": np.stack(true)}


def datasets_of(part: str, max_rows: int) -> Iterator[Dataset]:
    listed = {
        "real": [f"real:{name}" for name in TABLES],
        "bundled": [f"sklearn:{name}" for name in ("digits", "wine", "breast_cancer")],
    }
    if part in listed:
        yield from load_all(resolve(listed[part], Path()), data_access(), max_rows, print)[0]
        return
    names = {each.name for each in conditions(part)}
    datasets, _ = load_all(resolve(["openml30"], Path()), data_access(), max_rows, lambda _: None)
    yield from (dataset for dataset in datasets if dataset.name in names)


def save(path: Path, arrays: dict[str, NDArray]) -> None:
    with atomic_path(path) as partial:
        np.savez(partial, **arrays)
    print(path, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--max-rows", type=int, default=MAX_ROWS, help="of the runs on which the stop is measured")
    parser.add_argument("--learning-rate", type=float, default=0.001, help="of the recipe dense")
    parser.add_argument("--clean", action="store_true", help="record the stop on clean labels, and nothing else")
    options = parser.parse_args()
    dense = load_recipe("dense")
    recipe = replace(dense, training=dense.training.model_copy(update={"learning_rate": options.learning_rate}))
    torch.set_num_threads(1)
    for part in options.parts:
        noises = {"real": REAL, "bundled": BUNDLED}.get(part, SIMULATED)
        if options.clean:
            noises = {"none": noises["none"]}
        for dataset in datasets_of(part, options.max_rows):
            if not (path := options.folder / "stopping" / part / f"{dataset.name}.npz").exists():
                save(path, record_stopping(recipe, dataset, noises, options.seeds))
        if options.clean or part == "bundled":
            continue
        for name, same_table in groupby(conditions(part), lambda each: each.name):
            if not (path := options.folder / "ranking" / part / f"{name}.npz").exists():
                save(path, record_ranking(recipe, list(same_table)))


if __name__ == "__main__":
    main()
