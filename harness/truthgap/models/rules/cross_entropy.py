"""Take the given labels at face value."""

from torch import Tensor
from torch.nn import functional

from truthgap.declarations import Declaration
from truthgap.models.rules import BaseRule

VERSION = 1


class Settings(Declaration):
    pass


class Rule(BaseRule):
    def forward(self, logits: Tensor, given: Tensor, epoch: int) -> Tensor:
        return functional.cross_entropy(logits, given, reduction="sum") / given.shape[1]
