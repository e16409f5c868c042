"""Train a stack with Lightning. Only training rows and their given labels come in here."""

import ctypes
import logging
import platform
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor

from truthgap.hashing import generator
from truthgap.models.adam import LeanAdam
from truthgap.models.rows import Rows
from truthgap.models.stack import Stack


class StackModule(pl.LightningModule):
    """Lightning's step is a whole epoch here: its hooks cost more than a batch of these networks does."""

    def __init__(self, stack: Stack, rows: Rows, given: Sequence[NDArray[np.int64]]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stack = stack
        self.rows = rows
        self._given = given
        self._orders = [generator(*member.names, "order") for member in stack.members]

    def configure_optimizers(self) -> LeanAdam:
        return LeanAdam(self.parameters(), self.stack.learning_rate)

    def train_dataloader(self) -> list[int]:
        return [0]

    def training_step(self, _epoch: int) -> None:
        stack, optimizer, epoch = self.stack, self.trainer.optimizers[0], self.current_epoch + 1
        assert isinstance(optimizer, LeanAdam)
        for places, given in self._batches():
            stack.loss(self.rows.take(places), given, epoch).backward()
            stack.add_l2_gradients()
            optimizer.update()

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each member's own shuffle. Members with more rows than others sample an epoch of equal length."""
        length = min(self.rows.counts)
        orders = [rng.permutation(count)[:length] for rng, count in zip(self._orders, self.rows.counts, strict=True)]
        labels = np.stack([given[order] for given, order in zip(self._given, orders, strict=True)])
        places = self.rows.starts + torch.from_numpy(np.stack(orders)).to(self.device)
        size = self.stack.members[0].recipe.training.batch_size
        return zip(places.split(size, 1), torch.from_numpy(labels).to(self.device).split(size, 1), strict=True)


def fit_stack(
    stack: Stack, rows: Rows, given: Sequence[NDArray[np.int64]], epochs: int, callbacks: Sequence[pl.Callback] = ()
) -> None:
    """Train in place, on the device and in the precision of `rows`. Callbacks see each epoch's final weights."""
    with one_quiet_core(), torch.random.fork_rng(devices=[]):
        # For dropout in a user's own module, which trains alone.
        torch.manual_seed(int(generator(*stack.members[0].names, "dropout").integers(2**63)))
        trainer = pl.Trainer(
            accelerator=rows.pool.device.type,
            devices=1,
            max_epochs=epochs,
            callbacks=list(callbacks),
            plugins=[LightningEnvironment()],  # or a worker under SLURM would take itself for a rank
            barebones=True,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(StackModule(stack.to(rows.pool.dtype), rows, given))
        except SystemExit:  # Lightning's answer to Ctrl-C, after which it ignores the next
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        stack.to(rows.pool.device)  # Lightning leaves it on the CPU


@contextmanager
def one_quiet_core() -> Iterator[None]:
    """One thread, since parallel work is split by stack, and no messages from Lightning."""
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors for the next step, instead of handing them back and faulting them in again.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 27)
        libc.mallopt(mmap_threshold, 1 << 25)
    loggers = [logging.getLogger(f"{name}.utilities.rank_zero") for name in ("pytorch_lightning", "lightning_fabric")]
    levels, threads = [logger.level for logger in loggers], torch.get_num_threads()
    for logger in loggers:
        logger.setLevel(logging.WARNING)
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
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
