"""Take the given labels at face value."""

from torch import Tensor
from torch.nn import functional

from truthgap.base.config import Config
from truthgap.models.rule import Batch, StackedRule

VERSION = 1


class Settings(Config):
    pass


class Rule(StackedRule):
    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(logits, batch.labels, reduction="sum") / batch.labels.shape[1]
