"""Run a learner's epochs with Lightning. Only training rows and their given labels come in here."""

import ctypes
import logging
import platform
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.models.learner import Labels, Learner
from truthgap.models.random_state import own_random_state
from truthgap.models.rows import Rows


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
            raise UserError(f"The recipe's code called sys.exit({error.code!r}) while it trained.") from error


def fit(learner: Learner, rows: Rows, given: Labels, epochs: int, callbacks: Sequence[pl.Callback] = ()) -> None:
    """Train in place, on the device and in the precision of `rows`. Callbacks see the end of each epoch."""
    # For dropout in a user's own module, which trains alone.
    seed = int(generator(*learner.members[0].names, "dropout").integers(2**63))
    with one_quiet_core(), own_random_state(seed, rows.pool.device):
        trainer = pl.Trainer(
            accelerator=rows.pool.device.type,
            devices=1,
            max_epochs=epochs if learner.has_epochs else 1,
            callbacks=list(callbacks),
            plugins=[LightningEnvironment()],  # or a worker under SLURM would take itself for a rank
            barebones=True,
        )
        learner.start(rows, given, epochs)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(_Epochs(learner))
        except SystemExit:  # Lightning's answer to Ctrl-C, after which it ignores the next
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


@contextmanager
def one_quiet_core() -> Iterator[None]:
    """One thread, since parallel work is split by stack, and no messages from Lightning."""
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors for the next step, instead of handing them back and faulting them in again.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 27)
        libc.mallopt(mmap_threshold, 1 << 25)
    loggers = [logging.getLogger(f"{name}.utilities.rank_zero") for name in ("pytorch_lightning", "lightning_fabric")]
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
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        for logger in loggers:
            logger.removeFilter(is_a_warning)
