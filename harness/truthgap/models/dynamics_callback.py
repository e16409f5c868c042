"""The training dynamics of any LightningModule."""

import multiprocessing
import os
import sys
import warnings
import weakref
from collections.abc import Mapping, Sequence
from math import isnan
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any
from uuid import uuid4

import pandas as pd
import pytorch_lightning as pl
import torch

from truthgap.base.errors import UserError, describe_error, listing
from truthgap.base.io import expanded
from truthgap.base.outputs import free_path
from truthgap.label_quality.dynamics import CURVES_FILE, PLOT_FILE, TABLE_FILE, Classes, TrainingDynamics
from truthgap.label_quality.stopping import PATIENCE
from truthgap.models.trainer_state import before_monitors, steps_taken

KEYS = ("rows", "logits", "labels")
ARTIFACT_FOLDER, SUMMARY_TAG = "dynamics", "truthgap.dynamics"


class DynamicsCallback(pl.Callback):
    """`TrainingDynamics` for a `training_step` that returns `{"loss", "logits", "labels", "rows"}`.

    Each logger gets `prediction_changes` and `label_agreement` after every epoch, and at the end `memorising` (0 or 1)
    and, if there is one, `stop_epoch`. An MLflow run also gets the table, the curves and the plot, under `dynamics/`.

    Parameters
    ----------
    stop
        End the training once the stopping epoch is known.
    checkpoint_dir
        A folder in which to keep the checkpoint of the stopping epoch. `checkpoint_path` then names it.
    classes, patience
        As for `TrainingDynamics`.

    Examples
    --------
    >>> watch = DynamicsCallback(checkpoint_dir="checkpoints")
    >>> Trainer(callbacks=[watch]).fit(module, loader)
    >>> watch.stop_epoch, watch.checkpoint_path, watch.table.head()
    >>> watch.dynamics.save("run")
    """

    def __init__(
        self,
        *,
        stop: bool = False,
        checkpoint_dir: str | Path | None = None,
        classes: Classes | None = None,
        patience: int = PATIENCE,
    ) -> None:
        self.stop = stop
        self.checkpoint_dir = None if checkpoint_dir is None else expanded(checkpoint_dir).absolute()
        self._dynamics = TrainingDynamics(classes=classes, patience=patience)
        self._steps: list[int] = []  # at which each epoch ended, as the loggers count
        self._checkpoints: dict[int, str] = {}  # of the epochs that are, or may yet become, the stop
        self._written: set[str] = set()  # in this fit. No other checkpoint is ever deleted
        self._is_resumed = self._is_training = self._skips_state = False
        # ddp_fork and ddp_spawn train copies in other processes, which leave their result here.
        self._pid, self._handover = os.getpid(), Path(gettempdir(), f"truthgap-dynamics-{uuid4().hex}.pt")
        weakref.finalize(self, self._handover.unlink, missing_ok=True)

    @property
    def dynamics(self) -> TrainingDynamics:
        """With the run's `summary`, `curves`, `plot()` and `save(folder)`."""
        self._take_handover()
        return self._dynamics

    @property
    def stop_epoch(self) -> int | None:
        """Counted from 1; None if there is no sign of memorising."""
        return self.dynamics.stop_epoch

    @property
    def table(self) -> pd.DataFrame:
        """A row for each training row, most suspect first."""
        return self.dynamics.table

    @property
    def checkpoint_path(self) -> str | None:
        """Of the stopping epoch, if there is one and `checkpoint_dir` was given."""
        return self.checkpoint_of(stop_epoch) if (stop_epoch := self.stop_epoch) else None

    def checkpoint_of(self, epoch: int) -> str | None:
        """The path of this epoch's checkpoint if it was kept, as that of a doubtful turn is."""
        self._take_handover()
        path = self._checkpoints.get(epoch)
        return path if path and Path(path).exists() else None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._is_resumed:
            for number in range(1, len(self._steps) + 1):  # the logger may be a new one
                self._log_epoch(trainer, number)
        elif trainer.current_epoch == 0:
            self._forget()
        self._written, self._is_resumed, self._is_training = set(), False, True
        # Lightning may resume after an epoch whose end it never ran. Epochs that nobody watched stay empty.
        while len(self._steps) < trainer.current_epoch:
            self._end_epoch(trainer)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        given = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        if all(value is None for value in given.values()):  # a step that was skipped
            return
        if absent := [key for key in KEYS if key not in given]:
            raise _lacking_outputs(absent)
        self._dynamics.update(*(given[key] for key in KEYS))

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if len(self._steps) <= trainer.current_epoch:
            before_monitors(trainer, lambda: self._end_epoch(trainer))

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._is_training = False
        if not any(epoch.n_rows for epoch in self._dynamics.epochs):
            if trainer.global_step:
                warnings.warn(str(_lacking_outputs(KEYS)), stacklevel=1)
            return
        stop = self._dynamics.stop
        results = {"memorising": 1, "stop_epoch": stop.epoch} if stop.epoch else {"memorising": 0}
        self._log(trainer, max(steps_taken(trainer) - 1, 0), results)
        if not trainer.is_global_zero:
            return
        parent = multiprocessing.parent_process()
        if trainer.strategy.launcher and parent and parent.pid == self._pid:
            self._handover.touch(0o600)  # row ids are the user's data, and the folder is everybody's
            torch.save(self.state_dict(), self._handover)
        print(self._dynamics.summary, file=sys.stderr)
        if (turn := stop.turn) and self.checkpoint_dir:
            if path := self.checkpoint_of(turn):
                print(f"The checkpoint of epoch {turn} is {path}", file=sys.stderr)
            else:
                text = f"The checkpoint of epoch {turn} is gone or moved, or a run that this resumes did not keep it."
                warnings.warn(text, stacklevel=1)
        for logger in trainer.loggers:
            if hasattr(logger, "run_id") and hasattr(client := getattr(logger, "experiment", None), "log_artifact"):
                self._log_to_mlflow(client, logger.run_id)

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        self._is_training = False  # the other processes may be gone, so a checkpoint must not wait for them

    def state_dict(self) -> dict[str, Any]:
        if self._is_training:  # when Lightning asks every process
            self._dynamics.collect()
        return {**self._dynamics.state_dict(), "steps": list(self._steps), "checkpoints": dict(self._checkpoints)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._skips_state:
            self._skips_state = False
            return
        self._dynamics.load_state_dict(state_dict)
        self._steps, self._checkpoints = list(state_dict["steps"]), dict(state_dict["checkpoints"])

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Only a fit takes a checkpoint's state: testing an early checkpoint must not undo what the run has shown."""
        self._is_resumed = trainer.state.fn == "fit"
        self._skips_state = not self._is_resumed and self.state_key in checkpoint.get("callbacks", {})
        if self._is_resumed:
            self._forget()  # the checkpoint may be of a run without this callback

    def _forget(self) -> None:
        self._handover.unlink(missing_ok=True)
        self._dynamics = TrainingDynamics(classes=self._dynamics.classes, patience=self._dynamics.patience)
        self._steps, self._checkpoints = [], {}

    def _end_epoch(self, trainer: pl.Trainer) -> None:
        self._dynamics.end_epoch()
        self._steps.append(max(steps_taken(trainer) - 1, 0))
        self._log_epoch(trainer, len(self._steps))
        if self.checkpoint_dir:
            self._keep_checkpoints(trainer, self.checkpoint_dir)
        if self.stop and self._dynamics.stop_epoch:
            trainer.should_stop = True

    def _keep_checkpoints(self, trainer: pl.Trainer, folder: Path) -> None:
        """Of the candidates so far, and of this epoch, since only the next one shows whether it is a candidate."""
        stop, number = self._dynamics.stop, len(self._steps)
        unneeded = [self._checkpoints.pop(each) for each in list(self._checkpoints) if each not in stop.candidates]
        if not stop.epoch and self._dynamics.epochs[-1].disputes_labels:
            file = folder / f"dynamics-epoch={number}.ckpt"
            path = trainer.strategy.broadcast(str(free_path(file) if file.exists() else file))
            self._checkpoints[number] = path
            self._written.add(path)
            trainer.save_checkpoint(path, weights_only=False)
        for path in self._written.intersection(unneeded):
            trainer.strategy.remove_checkpoint(path)

    def _log_epoch(self, trainer: pl.Trainer, number: int) -> None:
        epoch = self._dynamics.epochs[number - 1]
        shares = {"prediction_changes": epoch.prediction_changes, "label_agreement": epoch.agreement}
        if known := {name: share for name, share in shares.items() if not isnan(share)}:
            self._log(trainer, self._steps[number - 1], known, epoch=number - 1)

    def _log(self, trainer: pl.Trainer, step: int, values: Mapping[str, float], **unmonitored: float) -> None:
        trainer.callback_metrics.update({name: torch.tensor(float(value)) for name, value in values.items()})
        for logger in trainer.loggers:
            logger.log_metrics({**values, **unmonitored}, step=step)

    def _log_to_mlflow(self, client: Any, run_id: str) -> None:
        """Through the logger's own client. A server that fails now must not cost the user the end of the fit."""
        try:
            client.set_tag(run_id, SUMMARY_TAG, str(self._dynamics.summary))
            with TemporaryDirectory() as folder:
                self._dynamics.save(folder)
                for name in (TABLE_FILE, CURVES_FILE, PLOT_FILE):
                    client.log_artifact(run_id, str(Path(folder, name)), ARTIFACT_FOLDER)
        except Exception as error:
            warnings.warn(
                f"MLflow did not take the training dynamics ({describe_error(error)}). "
                "Write them with the callback's dynamics.save(folder).",
                stacklevel=1,
            )

    def _take_handover(self) -> None:
        if os.getpid() == self._pid and self._handover.exists():
            self.load_state_dict(torch.load(self._handover, weights_only=True))
            self._handover.unlink()


def _lacking_outputs(keys: Sequence[str]) -> UserError:
    return UserError(
        f"DynamicsCallback got no {listing(keys)} from training_step. Return "
        '{"loss": loss, "logits": logits, "labels": labels, "rows": rows}, where rows are ids that the dataset gives.',
        "missing_outputs",
        keys=list(keys),
    )
