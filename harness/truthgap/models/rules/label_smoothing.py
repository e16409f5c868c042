"""Spread a share of each label evenly over all classes."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from truthgap.declarations import Declaration
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.rules import BaseRule

VERSION = 1


class Settings(Declaration):
    smoothing: float = Field(0.1, ge=0, le=1)


class Rule(BaseRule):
    smoothing: Tensor

    def __init__(self, settings: Sequence[Settings], noise: Sequence[NoiseKnowledge | None]) -> None:
        super().__init__(settings, noise)
        self.register_buffer("smoothing", torch.tensor([each.smoothing for each in settings])[:, None, None])

    def forward(self, logits: Tensor, given: Tensor, epoch: int) -> Tensor:
        one_hot = torch.zeros_like(logits).scatter_(1, given[:, None], 1.0)
        targets = one_hot * (1 - self.smoothing) + self.smoothing / logits.shape[1]
        return (targets * logits.log_softmax(dim=1)).sum() / -given.shape[1]
