"""Spread a share of each label evenly over all classes."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule

VERSION = 1


class Settings(Config):
    smoothing: float = Field(0.1, ge=0, le=1)


class Rule(StackedRule):
    smoothing: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        self.register_buffer("smoothing", torch.tensor([each.smoothing for each in self.settings])[:, None, None])

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        one_hot = torch.zeros_like(logits).scatter_(1, batch.labels[:, None], 1.0)
        targets = one_hot * (1 - self.smoothing) + self.smoothing / logits.shape[1]
        return (targets * logits.log_softmax(dim=1)).sum() / -batch.labels.shape[1]
