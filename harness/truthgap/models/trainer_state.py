"""What the callbacks need of a Trainer beyond its public interface."""

import sys
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl


def before_monitors(trainer: pl.Trainer, action: Callable[[], None]) -> None:
    """Act once at this epoch's end: after the module's hook, which may log, and before any monitor's.

    Lightning has no hook there, but it calls the callbacks that are a Checkpoint last, in their order.
    """
    # The package `lightning` has classes of its own.
    bases = [
        sys.modules[name].callbacks.Checkpoint
        for name in ("pytorch_lightning", "lightning.pytorch")
        if name in sys.modules
    ]

    def on_train_epoch_end(self: pl.Callback, *_: Any) -> None:
        callbacks_of(trainer).remove(self)
        action()

    callbacks_of(trainer).insert(0, type("_Once", tuple(bases), {"on_train_epoch_end": on_train_epoch_end})())


def callbacks_of(trainer: Any) -> list[Any]:
    return trainer.callbacks


def steps_taken(trainer: pl.Trainer) -> int:
    """As the loggers count them. `global_step` counts each optimiser's."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped
