"""Score a stack after each epoch. True labels are known here, and never to the module that trains."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.models.rows import Rows
from truthgap.models.stack import Stack
from truthgap.sweeps.views import NoisyView


class BestEpoch:
    """Each member's weights at the first epoch with its highest score."""

    def __init__(self, n_members: int) -> None:
        self.scores = np.full(n_members, -np.inf)
        self.epochs = np.zeros(n_members, dtype=int)
        self.weights: dict[int, dict[str, Tensor]] = {}

    def consider(self, stack: Stack, scores: NDArray[np.float64], epoch: int) -> None:
        for member in np.flatnonzero(scores > self.scores).tolist():
            self.scores[member], self.epochs[member] = scores[member], epoch
            self.weights[member] = stack.weights_of(member)

    def restore(self, stack: Stack) -> None:
        for member, weights in self.weights.items():
            stack.load_weights_of(member, weights)


class Scoring(pl.Callback):
    """Measures training and validation accuracy with the same end-of-epoch weights."""

    def __init__(self, stack: Stack, views: Sequence[NoisyView], train: Rows, val: Rows) -> None:
        self._stack, self._train, self._val = stack, train, val
        self._given = np.stack([view.given for view in views])
        self._flipped = self._given != np.stack([view.split.train.true for view in views])
        self._val_given = np.stack([view.val_given for view in views])
        self._val_true = np.stack([view.split.val.true for view in views])
        self._history: dict[str, list[NDArray[np.float64]]] = defaultdict(list)
        self.diverged = np.zeros(len(views), dtype=bool)
        self.best, self.oracle = BestEpoch(len(views)), BestEpoch(len(views))

    def curve(self, name: str) -> NDArray[np.float64]:
        """Shape (members, epochs)."""
        return np.stack(self._history[name], axis=1)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        logits = self._train.logits(self._stack)
        self.diverged |= ~logits.sum(dim=(1, 2)).isfinite().cpu().numpy()
        follows_given = predictions(logits) == self._given
        on_val = predictions(self._val.logits(self._stack))
        with np.errstate(invalid="ignore"):  # no flipped row: NaN
            scores = {
                "train_acc": follows_given.mean(axis=1),
                "val_acc": (on_val == self._val_true).mean(axis=1),
                "noisy_val_acc": (on_val == self._val_given).mean(axis=1),
                "memorised": (follows_given & self._flipped).sum(axis=1) / self._flipped.sum(axis=1),
            }
        for name, values in scores.items():
            self._history[name].append(values)
            trainer.callback_metrics[name] = torch.from_numpy(values)
        self.best.consider(self._stack, scores["noisy_val_acc"], trainer.current_epoch + 1)
        self.oracle.consider(self._stack, scores["val_acc"], trainer.current_epoch + 1)
        if self.diverged.all():
            trainer.should_stop = True


def predictions(logits: Tensor) -> NDArray[np.int64]:
    """Shape (members, classes, rows) -> (members, rows)."""
    return logits.max(dim=1).indices.cpu().numpy()
