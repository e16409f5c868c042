"""Early-learning regularisation: pull each row toward the network's earlier predictions for it (Liu et al., 2020)."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import for_each_class, keep_settings, one_hot_labels

VERSION = 1
_MIN_DISAGREEMENT = 1e-4  # keeps the logarithm finite once prediction and target are both sure


class Settings(Config):
    strength: NonNegativeFloat = 3.0
    momentum: float = Field(0.7, ge=0, le=1)


class Rule(StackedRule):
    strength: Tensor
    momentum: Tensor
    targets: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "strength", "momentum", axes=3)
        self.register_buffer("targets", one_hot_labels(setups).zero_())

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_all, rows = logits.log_softmax(dim=1), for_each_class(batch.rows, logits)
        predicted = log_all.exp()
        targets = self.targets.gather(2, rows) * self.momentum + predicted.detach() * (1 - self.momentum)
        self.targets.scatter_(2, rows, targets)
        disagreement = (1 - (predicted * targets).sum(dim=1, keepdim=True)).clamp_min(_MIN_DISAGREEMENT)
        losses = self.strength * disagreement.log() - log_all.gather(1, batch.labels[:, None])
        return losses.sum() / batch.labels.shape[1]
