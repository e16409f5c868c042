"""Early stopping on held-out rows whose labels are as noisy as the training rows'."""

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from truthgap.models.rows import Rows
from truthgap.models.stack import Stack


class StopOnNoisyValidation(pl.Callback):
    """Keeps the weights of a stack of one at its most accurate epoch; of equals, the one with least loss."""

    def __init__(self, stack: Stack, features: NDArray[np.float32], given: NDArray[np.int64], patience: int) -> None:
        self._stack, self._rows, self._given = stack, Rows([features]), torch.from_numpy(given)
        self._patience = patience
        self._losses: list[float] = []
        self.accuracies: list[float] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        logits, epoch = self._rows.logits(self._stack)[0].T, trainer.current_epoch + 1
        self.accuracies.append(int((logits.argmax(dim=1) == self._given).sum()) / len(self._given))
        self._losses.append(float(functional.cross_entropy(logits, self._given)))
        if np.lexsort((np.array(self._losses), np.negative(self.accuracies)))[0] + 1 == epoch:
            self.best_epoch, self.best_weights = epoch, self._stack.weights_of(0)
        # Accuracy can rest at the largest class's share for many epochs while the loss still falls.
        trainer.should_stop = epoch - max(self.best_epoch, int(np.argmin(self._losses)) + 1) >= self._patience
