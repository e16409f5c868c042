"""Multiply the losses of all labels by the inverse of T, which undoes the noise on average (Patrini et al., 2017)."""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.noise_knowledge import KnowsNoise
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import for_each_class

VERSION = 1
# The inverse has negative entries, so without a floor the loss would fall for ever. It is the authors' floor.
_MIN_LOG_PROBABILITY = log(1e-7)


class Settings(Config):
    knows_noise: KnowsNoise = "told"
    shrinkage: float = Field(0.0, ge=0, le=1)  # of T toward the identity, which tames its inverse


class Rule(StackedRule):
    weights: Tensor  # (members, class of the loss, given label)

    def start(self, setups: Sequence[Setup]) -> None:
        identity = np.eye(setups[0].n_classes)
        matrices = [
            (1 - each.shrinkage) * setup.known_noise("backward_correction").transition + each.shrinkage * identity
            for each, setup in zip(self.settings, setups, strict=True)
        ]
        inverses = np.linalg.pinv(np.stack(matrices), rcond=1e-6)
        self.register_buffer("weights", torch.tensor(inverses, dtype=torch.float32).mT.contiguous())

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        weights = self.weights.gather(2, for_each_class(batch.labels, logits))
        return (weights * logits.log_softmax(dim=1).clamp_min(_MIN_LOG_PROBABILITY)).sum() / -batch.labels.shape[1]
