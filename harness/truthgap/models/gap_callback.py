"""The feedback-truth gap of any LightningModule."""

import json
import multiprocessing
import os
import warnings
import weakref
from collections.abc import Mapping
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from truthgap import metrics
from truthgap.base.errors import UserError, suggestion
from truthgap.models.trainer_state import before_monitors, callbacks_of, steps_taken

_RELEASED_STATE_KEY = "GapCallback"
# The attributes that tell EarlyStopping and ModelCheckpoint to look at an epoch's end, not after validation.
_AT_EPOCH_END = ("_check_on_train_epoch_end", "_save_on_train_epoch_end")


class GapCallback(pl.Callback):
    """Records two logged metrics in each validated epoch, and gives their gap, AUG_norm and T*.

    An epoch is a pass over the training data, counted from 1. Its gap is its training metric minus the last
    validation within it; one without validation has none. Each logger gets `gap` after every such epoch, and
    `aug_norm`, `t_star` and `t_star_censored` at the end. A Trainer's second GapCallback logs `gap_2`, and so on.

    The paper's gap needs true validation labels. With labels as noisy as the training ones it is the matched gap,
    which is on another scale: compare it only with other matched gaps. Either measures memorisation, and does not
    choose an epoch, since a gap is least before anything is learnt. Stop on validation accuracy, noisy or not.

    Without true validation labels, use `DynamicsCallback`. It needs no validation rows, and gives the epoch to stop
    at and the rows whose labels look wrong.

    Parameters
    ----------
    train_metric, val_metric
        The names of two logged accuracies, from 0 to 1. They may be vectors, as a stack's are; the results then
        have a value for each member, and are not logged.
    threshold, patience
        T* is the first of `patience` validated epochs in a row with a gap above `threshold`.

    Examples
    --------
    >>> gaps = GapCallback("train_acc", "val_acc")
    >>> Trainer(callbacks=[gaps, EarlyStopping("val_acc", mode="max", patience=10)]).fit(module, train, val)
    >>> gaps.epochs, gaps.gap, gaps.aug_norm, gaps.t_star, gaps.t_star_censored
    """

    def __init__(
        self,
        train_metric: str = "train_acc",
        val_metric: str = "val_acc",
        *,
        threshold: float = metrics.ONSET_THRESHOLD,
        patience: int = metrics.ONSET_PATIENCE,
    ) -> None:
        self.train_metric, self.val_metric = train_metric, val_metric
        self.threshold, self.patience = threshold, patience
        self._epochs: list[int] = []
        self._gaps: list[Any] = []
        self._steps: list[int] = []  # at which the loggers were told
        self._open: dict[str, Any] = {}  # what is known of an epoch that has been validated and has not ended
        self._is_resumed = self._logged_each_step = self._warned = False
        self._unscored: int | None = None  # the epoch whose validation was still to come when it was saved
        self._suffix = ""
        # ddp_fork and ddp_spawn train copies in other processes, which leave their result here.
        self._pid, self._handover = os.getpid(), Path(gettempdir(), f"truthgap-gap-{uuid4().hex}.json")
        weakref.finalize(self, self._handover.unlink, missing_ok=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        GapCallback.__init__(self)
        vars(self).update({"_epochs" if name == "epochs" else name: value for name, value in state.items()})

    @property
    def epochs(self) -> list[int]:
        """The epochs that have a gap."""
        self._take_handover()
        return self._epochs

    @property
    def gap(self) -> NDArray[np.float64]:
        """Shape (epochs,), or (members, epochs)."""
        self._take_handover()
        return np.array(self._gaps, dtype=float).T

    @property
    def aug_norm(self) -> Any:
        return metrics.aug_norm(self.gap).tolist()

    @property
    def t_star(self) -> Any:
        return self._onset().epoch.tolist()

    @property
    def t_star_censored(self) -> Any:
        return self._onset().censored.tolist()

    def _onset(self) -> metrics.Onset:
        return metrics.t_star(self.gap, threshold=self.threshold, patience=self.patience, epochs=self.epochs)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._take_handover()
        place = [each for each in callbacks_of(trainer) if isinstance(each, GapCallback)].index(self)
        self._suffix = f"_{place + 1}" if place else ""
        if self._is_resumed:  # the logger may be a new one
            for epoch, gap, step in zip(self._epochs[::-1], self._gaps[::-1], self._steps[::-1], strict=False):
                self._log(trainer, step, gap=gap, epoch=epoch - 1, monitored=False)
            if self._unscored and self._unscored <= trainer.current_epoch:
                _warn_unscored(self._unscored)
            self._close_skipped_epoch(trainer)  # the first epoch after resuming may get no on_train_epoch_start
        elif trainer.current_epoch == 0:
            self._epochs, self._gaps, self._steps, self._open = [], [], [], {}
        self._is_resumed = False
        self._wake_monitors(trainer, at_epoch_end=True)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if trainer.current_epoch == 0 and trainer.global_step == 1:
            self._logged_each_step = self.train_metric in trainer.callback_metrics

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            val = _value(trainer.callback_metrics, self.val_metric)
            self._open = {"epoch": trainer.current_epoch + 1, "val": val, "step": steps_taken(trainer)}

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._close_skipped_epoch(trainer)
        self._wake_monitors(trainer, at_epoch_end=True)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        before_monitors(trainer, lambda: self._close_epoch(trainer))

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._close_skipped_epoch(trainer)
        if self._gaps:
            results = {"aug_norm": self.aug_norm, "t_star": self.t_star, "t_star_censored": self.t_star_censored}
            self._log(trainer, max(steps_taken(trainer) - 1, 0), **results)
        parent = multiprocessing.parent_process()
        if trainer.strategy.launcher and trainer.is_global_zero and parent and parent.pid == self._pid:
            self._handover.write_text(json.dumps(self.state_dict()), encoding="utf-8")

    @property
    def state_key(self) -> str:
        settings = ("train_metric", "val_metric", "threshold", "patience")
        return self._generate_state_key(**{name: getattr(self, name) for name in settings})

    def state_dict(self) -> dict[str, Any]:
        history = {"epochs": list(self._epochs), "gaps": list(self._gaps), "steps": list(self._steps)}
        return {**history, "open": dict(self._open), "metrics": [self.train_metric, self.val_metric]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._epochs, self._gaps = list(state_dict["epochs"]), list(state_dict["gaps"])
        self._steps, self._open = list(state_dict.get("steps", ())), dict(state_dict.get("open", {}))
        self._unscored = state_dict.get("unscored")

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Saved after validation, a checkpoint lacks the epoch's running averages, which Lightning does not keep.
        if self._open and trainer.state.fn == "fit":
            running = trainer.fit_loop.epoch_loop._results
            so_far = {**running.metrics(on_step=True)["callback"], **running.metrics(on_step=False)["callback"]}
            if (train := _value(so_far, self.train_metric)) is not None:
                self._open["train"] = train
            checkpoint.setdefault("callbacks", {})[self.state_key] = self.state_dict()
        elif _awaits_validation(trainer) and (epoch := trainer.current_epoch + 1) not in self._epochs[-1:]:
            checkpoint.setdefault("callbacks", {})[self.state_key] = self.state_dict() | {"unscored": epoch}

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Take the gaps of the same two metrics, whatever the threshold was then."""
        self._is_resumed = trainer.state.fn == "fit"
        for key, state in checkpoint.get("callbacks", {}).items():
            is_ours = "GapCallback" in str(key) and state.get("metrics") == [self.train_metric, self.val_metric]
            if is_ours or key == _RELEASED_STATE_KEY:
                self.load_state_dict(state)

    def _close_epoch(self, trainer: pl.Trainer) -> None:
        epoch, logged = trainer.current_epoch + 1, trainer.callback_metrics
        is_due = self._open.get("epoch") == epoch or not trainer.enable_validation
        self._wake_monitors(trainer, at_epoch_end=is_due)
        if not is_due:
            return
        values = []
        for name, side in ((self.train_metric, "train"), (self.val_metric, "val")):
            values.append(self._open.get(side) if (value := _value(logged, name)) is None else value)
            if values[-1] is None:
                raise UserError(
                    f'GapCallback found no metric "{name}". {suggestion(name, logged, "Logged")}',
                    "missing_metric",
                    name=name,
                )
        if self._logged_each_step and not self._epochs and f"{self.train_metric}_epoch" not in logged:
            warnings.warn(f'"{self.train_metric}" holds only the last batch: log it with on_epoch=True.', stacklevel=1)
        self._record(trainer, epoch, max(steps_taken(trainer) - 1, 0), values[0], values[1])

    def _close_skipped_epoch(self, trainer: pl.Trainer) -> None:
        """Lightning may resume after an epoch whose end it never ran."""
        known = self._open
        if known and known["epoch"] <= trainer.current_epoch:
            self._open = {}
            if known.get("train") is None or known["val"] is None:
                _warn_unscored(known["epoch"])
            else:
                self._record(trainer, known["epoch"], known["step"], known["train"], known["val"])

    def _record(self, trainer: pl.Trainer, epoch: int, step: int, train: Any, val: Any) -> None:
        has_usual_threshold = self.threshold == metrics.ONSET_THRESHOLD
        if has_usual_threshold and not self._warned and max(np.max(train), np.max(val)) > metrics.MAX_ACCURACY:
            warnings.warn(f'"{self.train_metric}" and "{self.val_metric}": {metrics.NOT_SHARES}', stacklevel=1)
            self._warned = True
        self._open = {}
        if epoch not in self._epochs[-1:]:
            self._epochs.append(epoch)
            self._gaps.append(metrics.gap(train, val).tolist())
            self._steps.append(step)
            self._log(trainer, step, gap=self._gaps[-1], epoch=epoch - 1)

    def _log(self, trainer: pl.Trainer, step: int, *, monitored: bool = True, **values: Any) -> None:
        if np.ndim(self._gaps[-1]) == 0:
            numbers = {name + self._suffix * (name != "epoch"): float(value) for name, value in values.items()}
            if monitored:
                trainer.callback_metrics.update({n: torch.tensor(v) for n, v in numbers.items() if n != "epoch"})
            for logger in trainer.loggers:
                logger.log_metrics(numbers, step=step)

    def _wake_monitors(self, trainer: pl.Trainer, *, at_epoch_end: bool) -> None:
        """The gap is known only when a validated epoch ends, so those that monitor it look then and only then."""
        for callback in callbacks_of(trainer):
            for name in _AT_EPOCH_END:
                if getattr(callback, "monitor", None) == f"gap{self._suffix}" and hasattr(callback, name):
                    setattr(callback, name, at_epoch_end)

    def _take_handover(self) -> None:
        if os.getpid() == self._pid and self._handover.exists():
            self.load_state_dict(json.loads(self._handover.read_text(encoding="utf-8")))
            self._handover.unlink()


def _awaits_validation(trainer: pl.Trainer) -> bool:
    """Whether the last batch of an epoch to be validated has run. Resumed from here, Lightning skips validation."""
    every = trainer.check_val_every_n_epoch
    is_due = trainer.enable_validation and every is not None and (trainer.current_epoch + 1) % every == 0
    return trainer.state.fn == "fit" and trainer.is_last_batch and is_due


def _warn_unscored(epoch: int) -> None:
    warnings.warn(
        f"Epoch {epoch} has no gap: it was saved before it was scored, and Lightning resumes after it. "
        "Resume from a checkpoint that was saved after validation.",
        stacklevel=1,
    )


def _value(logged: Mapping[str, Any], name: str) -> Any:
    found = logged.get(f"{name}_epoch", logged.get(name))
    return None if found is None else torch.as_tensor(found).tolist()
