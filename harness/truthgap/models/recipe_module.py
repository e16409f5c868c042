"""A recipe as an ordinary LightningModule, for a user's own Trainer, DataLoaders and logger."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from truthgap.datasets.noise import transition_matrix
from truthgap.errors import UserError
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import load_recipe
from truthgap.models.stack import Member, Stack


class RecipeModule(pl.LightningModule):
    """A stack of one that takes batches `(features, labels)` and logs `train_acc`, `val_acc` and `test_acc`.

    Co-teaching and forward correction need `noise_rate` (taken as symmetric) or `transition`.
    Other keywords change the recipe's settings.
    """

    def __init__(
        self,
        recipe: str,
        n_features: int,
        n_classes: int,
        *,
        seed: int = 0,
        noise_rate: float | None = None,
        transition: ArrayLike | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        # As plain values, which torch loads from a checkpoint without unpickling objects.
        recipe, n_features, n_classes = str(recipe), int(n_features), int(n_classes)
        noise_rate = None if noise_rate is None else float(noise_rate)
        transition = None if transition is None else np.asarray(transition, dtype=float).tolist()
        self.save_hyperparameters()
        member = Member(load_recipe(recipe, settings), (seed,), _told(noise_rate, transition, n_classes))
        self.stack = Stack([member], n_features, n_classes)

    def forward(self, features: Tensor) -> Tensor:
        """Shape (rows, features) -> logits (rows, classes)."""
        return self.stack(features.to(self.dtype).T[None])[0].T

    def configure_optimizers(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), lr=self.stack.learning_rate)

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        features, given = batch
        loss = self.stack.loss(features.to(self.dtype).T[None], given.long()[None], self.current_epoch + 1)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(given))
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.stack.add_l2_gradients()

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        # A second pass, with the weights that validation saw: a running average would lag and bias the gap.
        self.eval()
        hits = torch.cat([self._hits(batch) for batch in self.trainer.train_dataloader or []])
        self.train()
        self.log("train_acc", hits.mean(), sync_dist=True)

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        self.log("val_acc", self._hits(batch).mean(), batch_size=len(batch[1]), sync_dist=True)

    def test_step(self, batch: Sequence[Tensor]) -> None:
        self.log("test_acc", self._hits(batch).mean(), batch_size=len(batch[1]), sync_dist=True)

    def predict_step(self, batch: Sequence[Tensor] | Tensor) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0]).softmax(dim=1)

    def _hits(self, batch: Sequence[Tensor]) -> Tensor:
        features, labels = (part.to(self.device) for part in batch)
        return (self(features).argmax(dim=1) == labels).to(self.dtype)


def _told(rate: float | None, transition: ArrayLike | None, n_classes: int) -> NoiseKnowledge | None:
    if rate is not None and not 0 <= rate <= 1:
        raise UserError(f"noise_rate must be between 0 and 1, not {rate}.")
    if transition is None:
        return None if rate is None else NoiseKnowledge(rate, transition_matrix("symmetric", rate, n_classes))
    matrix = np.asarray(transition, dtype=float)
    if matrix.shape != (n_classes, n_classes) or (matrix < 0).any() or not np.allclose(matrix.sum(1), 1, atol=1e-4):
        raise UserError(f"transition must be {n_classes} x {n_classes}, each row (a true class) summing to 1.")
    return NoiseKnowledge(float(1 - matrix.diagonal().mean()) if rate is None else rate, matrix)
