"""Soft bootstrapping: the target is the given label blended with the prediction itself (Reed et al., 2015)."""

from collections.abc import Sequence

from pydantic import Field
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import keep_settings

VERSION = 1


class Settings(Config):
    label_weight: float = Field(0.95, gt=0, le=1)  # the paper's beta


class Rule(StackedRule):
    label_weight: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "label_weight", axes=3)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_all, labels = logits.log_softmax(dim=1), batch.labels[:, None]
        # The prediction keeps its gradient, which makes its part the entropy. Detached, that part would do nothing.
        targets = ((1 - self.label_weight) * log_all.exp()).scatter_add(1, labels, self.label_weight.expand_as(labels))
        return (targets * log_all).sum() / -batch.labels.shape[1]
