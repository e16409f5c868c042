"""After a warm-up, each row's label drifts toward its predictions, and sure rows count more (Huang et al., 2020)."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeInt
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import for_each_class, keep_settings, one_hot_labels

VERSION = 1


class Settings(Config):
    momentum: float = Field(0.9, ge=0, le=1)
    warmup_epochs: NonNegativeInt = 10


class Rule(StackedRule):
    momentum: Tensor
    warmup_epochs: Tensor
    targets: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "momentum", "warmup_epochs", axes=3)
        self.register_buffer("targets", one_hot_labels(setups))

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_all, rows = logits.log_softmax(dim=1), for_each_class(batch.rows, logits)
        momentum = self.momentum.masked_fill(self.warmup_epochs >= batch.epoch, 1)
        targets = self.targets.gather(2, rows) * momentum + log_all.detach().exp() * (1 - momentum)
        self.targets.scatter_(2, rows, targets)
        weights = targets.amax(dim=1, keepdim=True)
        return (targets * (weights / -weights.sum(dim=2, keepdim=True)) * log_all).sum()
