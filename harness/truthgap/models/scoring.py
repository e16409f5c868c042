"""Score a learner after each epoch. True labels may be known here, and never to the learner."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from truthgap.models.compiled.networks import likeliest_classes
from truthgap.models.learner import Labels, Learner, State
from truthgap.models.rows import Rows

UNSCORED = -1


class Watched(NamedTuple):
    """Rows, and the labels to hold their predictions against. A row labelled `UNSCORED` does not count."""

    rows: Rows
    labels: Labels


class Scorer(pl.Callback):
    """Measures each named accuracy with the same end-of-epoch weights, and logs it for the callbacks after it."""

    def __init__(self, learner: Learner, **watched: Watched) -> None:
        self.learner = learner
        self._rows = {name: each.rows for name, each in watched.items()}
        self._labels = {name: _padded(each.labels) for name, each in watched.items()}
        self._history: dict[str, list[NDArray[np.float64]]] = {name: [] for name in watched}
        self._logits: Mapping[Rows, Tensor] = {}
        self.diverged = np.zeros(len(learner.members), dtype=bool)

    def curve(self, name: str) -> NDArray[np.float64]:
        """Shape (members, epochs); NaN where no row counts."""
        return np.stack(self._history[name], axis=1)

    def latest(self, name: str) -> NDArray[np.float64]:
        return self._history[name][-1]

    def probabilities(self, name: str) -> list[NDArray[np.floating]]:
        """At the latest epoch; for each member, (its rows, classes)."""
        return self._rows[name].by_member(self._logits[self._rows[name]].softmax(dim=1).mT)

    def losses(self, name: str) -> NDArray[np.float64]:
        """Each member's cross-entropy at the latest epoch."""
        pairs = zip(self._logits[self._rows[name]].cpu(), torch.from_numpy(self._labels[name]), strict=True)
        return np.array([float(functional.cross_entropy(z.T, labels, ignore_index=UNSCORED)) for z, labels in pairs])

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._logits = {rows: self.learner.logits(rows) for rows in dict.fromkeys(self._rows.values())}
        predicted = {rows: _predictions(self.learner, logits) for rows, logits in self._logits.items()}
        self.diverged |= ~next(iter(predicted.values()))[1]
        for name, rows in self._rows.items():
            self._history[name].append(_accuracy(predicted[rows][0], self._labels[name]))
            trainer.callback_metrics[name] = torch.from_numpy(self.latest(name))
        if self.diverged.all():
            trainer.should_stop = True


class BestEpoch(pl.Callback):
    """Keeps each member's state at the first epoch with its highest score. Put it after the scorer.

    With `patience`, the loss breaks ties, and training stops that many epochs after either last improved.
    """

    def __init__(self, scorer: Scorer, name: str, patience: int | None = None) -> None:
        self._scorer, self._name, self._patience = scorer, name, patience
        n_members = len(scorer.learner.members)
        self._scores, self._losses = np.full(n_members, -np.inf), np.full(n_members, np.inf)
        self._least_losses, self._last_gain = np.full(n_members, np.inf), np.zeros(n_members, dtype=int)
        self.epochs = np.zeros(n_members, dtype=int)
        self.states: dict[int, State] = {}

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        scores, epoch = self._scorer.latest(self._name), trainer.current_epoch + 1
        better = (scores > self._scores) & ~(self._scorer.diverged & (self.epochs > 0))
        if self._patience:
            losses = self._scorer.losses(self._name)
            better |= (scores == self._scores) & (losses < self._losses)
            # Accuracy can rest at the largest class's share for many epochs while the loss still falls.
            self._last_gain[better | (losses < self._least_losses)] = epoch
            self._losses[better], self._least_losses = losses[better], np.fmin(self._least_losses, losses)
            trainer.should_stop |= bool((epoch - self._last_gain >= self._patience).all())
        for member in np.flatnonzero(better).tolist():
            self._scores[member], self.epochs[member] = scores[member], epoch
            self.states[member] = self._scorer.learner.state_of(member)

    def restore(self) -> None:
        for member, state in self.states.items():
            self._scorer.learner.load_state_of(member, state)


def accuracy(learner: Learner, watched: Watched) -> NDArray[np.float64]:
    """Each member's, as it now stands."""
    return _accuracy(_predictions(learner, learner.logits(watched.rows))[0], _padded(watched.labels))


def _predictions(learner: Learner, logits: Tensor) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Shape (members, classes, rows) -> (members, rows), and whether each member's logits are finite."""
    if getattr(learner, "engine", None) == "compiled":
        return likeliest_classes(logits)
    return logits.max(dim=1).indices.cpu().numpy(), logits.sum(dim=(1, 2)).isfinite().cpu().numpy()


def _accuracy(predicted: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return _count(predicted == labels) / _count(labels != UNSCORED)


def _count(marks: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.array([np.count_nonzero(own) for own in marks])  # many times faster than along an axis


def _padded(labels: Labels) -> NDArray[np.int64]:
    longest = max(map(len, labels))
    return np.stack([np.pad(own, (0, longest - len(own)), constant_values=UNSCORED) for own in labels])
