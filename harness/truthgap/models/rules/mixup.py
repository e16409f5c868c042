"""Train on blends of a batch with a shuffle of itself, by a share from Beta(alpha, alpha) (Zhang et al., 2018)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import Blend

VERSION = 1


class Settings(Config):
    alpha: PositiveFloat = 1.0


class Rule(StackedRule):
    def start(self, setups: Sequence[Setup]) -> None:
        self.generators = [setup.generator for setup in setups]

    def inputs(self, batch: Batch) -> Tensor:
        shares = [rng.beta(each.alpha, each.alpha) for rng, each in zip(self.generators, self.settings, strict=True)]
        self.blend = Blend(shares, [rng.permutation(batch.rows.shape[1]) for rng in self.generators], batch.features)
        return self.blend.of(batch.features)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        targets = self.blend.of(torch.zeros_like(logits).scatter_(1, batch.labels[:, None], 1.0))
        return (targets * logits.log_softmax(dim=1)).sum() / -batch.labels.shape[1]
