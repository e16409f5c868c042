"""Train recipes with a member for each fold, and watch them on the given labels of the held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from truthgap.audit.curves import Curves
from truthgap.audit.folds import FoldedRows
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import Recipe
from truthgap.models.rows import Rows
from truthgap.models.stack import Member, Stack
from truthgap.models.training import fit_stack

# Training accuracy is measured on a sample of at most this many rows a fold.
WATCHED_ROWS = 5000
# Predictions are averaged over recent epochs, which removes the jitter of single steps.
MEMORY = 0.7


@dataclass(frozen=True)
class FoldRun:
    curves: Curves
    hits: NDArray[np.bool_]  # (epochs, rows): whether the held-out prediction was the given label
    probabilities: NDArray[np.float64]  # (rows, classes), held out, at the epoch of least held-out loss


def train_folds(
    rows: FoldedRows, recipe: Recipe, epochs: int, noise: Sequence[NoiseKnowledge] | None = None
) -> FoldRun:
    """`noise` is what each fold knows of it, for the rules that need that."""
    trains, givens, held_outs = zip(*rows.scaled(), strict=True)
    members = [Member(recipe, ("audit", rows.seed, n), noise[n] if noise else None) for n in range(len(trains))]
    stack = Stack(members, rows.features.shape[1], rows.n_classes)
    watcher, train_rows = _Watcher(stack, rows, trains, held_outs), Rows(trains)
    del trains, held_outs  # the largest arrays of an audit, and Rows has copied them
    fit_stack(stack, train_rows, givens, epochs, [watcher])
    hits = np.array(watcher.hits)
    held_out_acc = np.array([hits[:, fold.held_out].mean(1, where=rows.judged[fold.held_out]) for fold in rows.folds])
    return FoldRun(Curves(np.array(watcher.train_acc).T, held_out_acc), hits, watcher.best)


def needs_noise(recipe: Recipe) -> bool:
    return "knows_noise" in recipe.settings


def probabilities_of(rows: Rows, stack: Stack) -> list[NDArray[np.floating]]:
    """For each member, (its rows, classes)."""
    padded = torch.softmax(rows.logits(stack), dim=1).mT.numpy()
    return [member[:count] for member, count in zip(padded, rows.counts, strict=True)]


class _Watcher(pl.Callback):
    def __init__(
        self,
        stack: Stack,
        rows: FoldedRows,
        trains: Sequence[NDArray[np.float32]],
        held_outs: Sequence[NDArray[np.float32]],
    ) -> None:
        self._stack, self._rows, self._held_out = stack, rows, Rows(held_outs)
        samples = [np.linspace(0, len(train) - 1, min(len(train), WATCHED_ROWS)).astype(int) for train in trains]
        self._watched = Rows([train[sample] for train, sample in zip(trains, samples, strict=True)])
        self._watched_given = [rows.given[fold.train[sample]] for fold, sample in zip(rows.folds, samples, strict=True)]
        self.train_acc: list[list[float]] = []
        self.hits: list[NDArray[np.bool_]] = []
        self.best = self._recent = np.full((len(rows.given), rows.n_classes), 1 / rows.n_classes)
        self._least_loss = np.inf

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        watched = zip(probabilities_of(self._watched, self._stack), self._watched_given, strict=True)
        self.train_acc.append([np.mean(predicted.argmax(axis=1) == given) for predicted, given in watched])
        now, given = self._rows.in_row_order(probabilities_of(self._held_out, self._stack)), self._rows.given
        self.hits.append(now.argmax(axis=1) == given)
        self._recent = MEMORY * self._recent + (1 - MEMORY) * now if trainer.current_epoch else now
        loss = -np.log(self._recent[np.arange(len(given)), given] + 1e-4).mean(where=self._rows.judged)
        if loss < self._least_loss:
            self._least_loss, self.best = loss, self._recent
