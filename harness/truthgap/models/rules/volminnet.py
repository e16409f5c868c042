"""Forward correction that learns T, and takes the one of least volume among those that fit (Li et al., 2021)."""

from collections.abc import Sequence
from math import log

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import keep_settings

VERSION = 1


class Settings(Config):
    volume_weight: NonNegativeFloat = 1e-4  # the paper's lambda
    matrix_speed: PositiveFloat = 10.0  # T's learning rate over the network's, which makes it the authors' 0.01


class Rule(StackedRule):
    volume_weight: Tensor
    matrix_speed: Tensor
    diagonal: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        n_classes = setups[0].n_classes
        keep_settings(self, "volume_weight", axes=1)
        keep_settings(self, "matrix_speed", axes=3)
        self.register_buffer("diagonal", torch.eye(n_classes, dtype=torch.bool))
        self.moves = nn.Parameter(torch.zeros(len(setups), n_classes, n_classes))
        # The authors start the logits at -2 for 10 classes and -4.5 for 100: about half of a row on the diagonal.
        self._start = max(2.0, log(max(n_classes - 2, 1)))

    def transition(self) -> Tensor:
        """Ones on the diagonal and sigmoids elsewhere, each row scaled to sum to 1."""
        # Spelt out, because torch's sigmoid rounds a value by its place in the stack.
        sigmoids = (1 + (self._start - self.matrix_speed * self.moves).exp()).reciprocal()
        entries = sigmoids.masked_fill(self.diagonal, 1)
        return entries / entries.sum(dim=2, keepdim=True)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        transition = self.transition()
        given = torch.bmm(transition.mT, logits.softmax(dim=1)).gather(1, batch.labels[:, None])
        volumes = self.volume_weight * torch.linalg.slogdet(transition).logabsdet
        return given.log().sum() / -batch.labels.shape[1] + volumes.sum()
