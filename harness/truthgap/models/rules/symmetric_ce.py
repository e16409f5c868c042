"""Cross-entropy plus its reverse, in which label and prediction change places (Wang et al., 2019)."""

from collections.abc import Sequence

from pydantic import NonNegativeFloat
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import REVERSE_SCALE, keep_settings, row_losses

VERSION = 1


class Settings(Config):
    ce_weight: NonNegativeFloat = 0.1  # the paper's alpha
    rce_weight: NonNegativeFloat = 1.0  # and beta


class Rule(StackedRule):
    ce_weight: Tensor
    rce_weight: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "ce_weight", "rce_weight")

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        losses = row_losses(logits, batch.labels)
        both = self.ce_weight * losses - REVERSE_SCALE * self.rce_weight * (-losses).expm1()
        return both.sum() / batch.labels.shape[1]
