"""Cross-entropy divided by its sum over all labels, plus reverse cross-entropy (Ma et al., 2020)."""

from collections.abc import Sequence

from pydantic import NonNegativeFloat
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import REVERSE_SCALE, keep_settings

VERSION = 1


class Settings(Config):
    nce_weight: NonNegativeFloat = 1.0  # the paper's alpha
    rce_weight: NonNegativeFloat = 1.0  # and beta


class Rule(StackedRule):
    nce_weight: Tensor
    rce_weight: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "nce_weight", "rce_weight", axes=3)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_all = logits.log_softmax(dim=1)
        log_given = log_all.gather(1, batch.labels[:, None])
        normalised = log_given / log_all.sum(dim=1, keepdim=True)
        both = self.nce_weight * normalised - REVERSE_SCALE * self.rce_weight * log_given.expm1()
        return both.sum() / batch.labels.shape[1]
