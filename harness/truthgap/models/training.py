"""Run a learner's epochs with Lightning, and score it after each."""

import ctypes
import logging
import platform
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.nn import functional

from truthgap import metrics
from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.models.checkpoint import Checkpoint
from truthgap.models.compiled.networks import likeliest_classes
from truthgap.models.learner import Labels, Learner, Rows, State
from truthgap.models.lightning_learner import LightningLearner
from truthgap.models.user_code import isolated_random_state

# --- Run a learner's epochs with Lightning. Only training rows and their given labels come in here.


class _Epochs(pl.LightningModule):
    """Lightning's step is a whole epoch here: its hooks cost more than a batch of these networks does."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._train_epoch = learner.train_epoch

    def configure_optimizers(self) -> None:
        """The learner has its own."""

    def train_dataloader(self) -> list[int]:
        return [0]

    def training_step(self, _epoch: int) -> None:
        try:
            self._train_epoch(self.current_epoch + 1)
        except SystemExit as error:  # which `fit` would take for Ctrl-C
            raise UserError(
                f"The recipe's code called sys.exit({error.code!r}) while it trained.", "user_code_failed"
            ) from error


def fit(learner: Learner, rows: Rows, given: Labels, epochs: int, callbacks: Sequence[pl.Callback] = ()) -> None:
    """Train in place, on the device and in the precision of `rows`. Callbacks see the end of each epoch."""
    # For dropout in a user's own module, which trains alone.
    seed = int(generator(*learner.members[0].names, "dropout").integers(2**63))
    with one_quiet_core(), isolated_random_state(seed, rows.pool.device):
        learner.start(rows, given, epochs)
        done = next((each.resume() for each in callbacks if isinstance(each, Checkpoint)), 0)
        if isinstance(learner, LightningLearner):
            learner.run(partial(_end_epoch, callbacks, epochs))
            return
        trainer = pl.Trainer(
            accelerator=rows.pool.device.type,
            devices=1,
            max_epochs=epochs if learner.has_epochs else 1,
            callbacks=list(callbacks),
            plugins=[LightningEnvironment()],  # or a worker under SLURM would take itself for a rank
            barebones=True,
        )
        progress: Any = trainer.fit_loop.epoch_progress.current
        progress.processed = progress.completed = done
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(_Epochs(learner))
        except SystemExit:  # Lightning's answer to Ctrl-C, after which it ignores the next
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


def _end_epoch(callbacks: Sequence[pl.Callback], epochs: int, epoch: int) -> bool:
    """For a user's module, whose own Trainer must not hold the scores. Returns whether to go on."""
    stand_in: Any = SimpleNamespace(current_epoch=epoch - 1, max_epochs=epochs, should_stop=False, callback_metrics={})
    for callback in callbacks:
        callback.on_train_epoch_end(stand_in, stand_in)
    return not stand_in.should_stop


@contextmanager
def one_quiet_core() -> Iterator[None]:
    """One thread, since parallel work is split by stack, and no messages from Lightning."""
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors for the next step, instead of handing them back and faulting them in again.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 27)
        libc.mallopt(mmap_threshold, 1 << 25)
    # Both distributions of Lightning share one logger for their banners: that of the package imported last.
    packages = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")
    loggers = [logging.getLogger(f"{name}.utilities.rank_zero") for name in packages]
    threads = torch.get_num_threads()

    def is_a_warning(record: logging.LogRecord) -> bool:  # setting a level would visit every logger of the process
        return record.levelno >= logging.WARNING

    for logger in loggers:
        logger.addFilter(is_a_warning)
    torch.set_num_threads(1)
    # Adam's moments of dead units decay into denormals, on which arithmetic is many times slower.
    torch.set_flush_denormal(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning")
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        for logger in loggers:
            logger.removeFilter(is_a_warning)


# --- Score a learner after each epoch. True labels may be known here, and never to the learner.

UNSCORED = -1


class Watched(NamedTuple):
    """Rows, and the labels to hold their predictions against. A row labelled `UNSCORED` does not count."""

    rows: Rows
    labels: Labels
    measure: Literal["accuracy", "balanced accuracy", "loss"] = "accuracy"


class Scorer(pl.Callback):
    """Takes each named measure with the same end-of-epoch weights, and logs it for the callbacks after it."""

    def __init__(self, learner: Learner, **watched: Watched) -> None:
        self.learner = learner
        self._rows = {name: each.rows for name, each in watched.items()}
        self._labels = {name: _padded(each.labels) for name, each in watched.items()}
        self._measures = {name: each.measure for name, each in watched.items()}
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
            self._history[name].append(self._score(name, predicted[rows][0]))
            trainer.callback_metrics[name] = torch.from_numpy(self.latest(name))
        if self.diverged.all():
            trainer.should_stop = True

    def checkpoint(self) -> dict[str, Any]:
        return {"history": self._history, "diverged": self.diverged}

    def resume(self, saved: dict[str, Any]) -> None:
        self._history, self.diverged = saved["history"], saved["diverged"]

    def _score(self, name: str, predicted: NDArray[np.int64]) -> NDArray[np.float64]:
        logits, labels = self._logits[self._rows[name]], self._labels[name]
        if self._measures[name] == "loss":
            return _cross_entropy(logits, labels)
        if self._measures[name] == "balanced accuracy":
            return metrics.balanced_accuracy(predicted, labels, logits.shape[1])
        return _accuracy(predicted, labels)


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

    def checkpoint(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name == "states" or isinstance(value, np.ndarray)}

    def resume(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)

    def restore(self) -> None:
        for member, state in self.states.items():
            self._scorer.learner.load_state_of(member, state)


def accuracy(learner: Learner, watched: Watched) -> NDArray[np.float64]:
    """Each member's, as it now stands."""
    return _accuracy(predicted_classes(learner, watched.rows), _padded(watched.labels))


def predicted_classes(learner: Learner, rows: Rows) -> NDArray[np.int64]:
    """Shape (members, rows), as it now stands."""
    return _predictions(learner, learner.logits(rows))[0]


def _cross_entropy(logits: Tensor, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Shape (members, classes, rows) and (members, rows) -> each member's mean over the rows that count."""
    targets = torch.from_numpy(labels).to(logits.device)
    losses = functional.cross_entropy(logits, targets, ignore_index=UNSCORED, reduction="none")
    return losses.cpu().numpy().sum(axis=1, dtype=np.float64) / _count(labels != UNSCORED)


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
