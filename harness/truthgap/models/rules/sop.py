"""Sparse over-parameterisation: each row has numbers of its own that take up its label's error (Liu et al., 2022).

The prediction gets u^2 more on the given class and v^2 less on each other. Both start near zero, so they grow only
where the network keeps disagreeing with the label. A row's given class never changes, so one table holds u and v.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import for_each_class, keep_settings, one_hot_labels

VERSION = 1
_INITIAL_SPREAD = 1e-8
_MIN_PROBABILITY = 1e-4


class Settings(Config):
    u_rate: PositiveFloat = 10.0  # the learning rates of u and v, under plain SGD
    v_rate: PositiveFloat = 10.0


class Rule(StackedRule):
    u_rate: Tensor
    v_rate: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        keep_settings(self, "u_rate", "v_rate", axes=3)
        given = one_hot_labels(setups)
        draws = torch.zeros_like(given)
        for own, setup in zip(draws, setups, strict=True):
            own[:, : setup.n_rows] = torch.tensor(setup.generator.normal(0, _INITIAL_SPREAD, (len(own), setup.n_rows)))
        # u and v over the root of their rate. One SGD of rate 1 then moves each member's at its own rates.
        self.roots = nn.Parameter(draws / torch.where(given > 0, self.u_rate, self.v_rate).sqrt())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.roots], lr=1)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        labels = batch.labels[:, None]
        given = torch.zeros_like(logits).scatter_(1, labels, 1.0)
        signed_rates = torch.where(given > 0, self.u_rate, -self.v_rate)
        shifts = (signed_rates * self.roots.gather(2, for_each_class(batch.rows, logits)).square()).clamp(-1, 1)
        fixed = shifts.detach()
        # The cross-entropy trains the network and u. It would only ever raise v, which the squared error trains.
        shifted = (logits.softmax(dim=1) + torch.where(given > 0, shifts, fixed)).clamp_min(_MIN_PROBABILITY)
        cross_entropy = -(shifted.gather(1, labels) / shifted.sum(dim=1, keepdim=True)).log().sum()
        predicted = torch.zeros_like(logits).scatter_(1, logits.detach().max(dim=1, keepdim=True).indices, 1.0)
        squared_error = ((predicted + shifts) * (1 - given)).square().sum()
        return (cross_entropy + squared_error) / batch.labels.shape[1]
