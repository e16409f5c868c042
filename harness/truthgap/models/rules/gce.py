"""Generalised cross-entropy, (1 - p^q) / q: absolute error at q = 1, cross-entropy near 0 (Zhang and Sabuncu, 2018)."""

from collections.abc import Sequence

from pydantic import Field
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import keep_settings, row_losses

VERSION = 1


class Settings(Config):
    q: float = Field(0.7, gt=0, le=1)


class Rule(StackedRule):
    q: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "q")

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        # From log p, because the gradient of p^q is infinite where p has rounded to 0.
        return ((-self.q * row_losses(logits, batch.labels)).expm1() / self.q).sum() / -batch.labels.shape[1]
