"""The shipped rules. Each module here is one, and exports:

- `Settings`, a `Config`, in all of which the members of one stack may differ;
- `VERSION`, raised whenever the same settings would train differently;
- `Rule`, a subclass of `rule.Rule`, made with the settings as keywords, or of the faster `rule.StackedRule`.

What several of them share is here. Logits, probabilities and targets have the shape (networks, classes, rows).
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from truthgap.base.config import Config
from truthgap.models.noise_knowledge import KnowsNoise
from truthgap.models.rule import Setup, StackedRule

# What reverse cross-entropy takes -log 0 to be, which makes it this multiple of 1 - p.
REVERSE_SCALE = 4


def row_losses(logits: Tensor, given: Tensor) -> Tensor:
    """Cross-entropy of each row. Classes are the second axis of the logits, stacked or not."""
    return functional.cross_entropy(logits, given, reduction="none")


def keep_settings(rule: StackedRule, *names: str, axes: int = 2) -> None:
    """Give the rule each setting as a buffer with a value a network, which broadcasts over that many axes."""
    for name in names:
        values = torch.tensor([float(getattr(each, name)) for each in rule.settings])
        rule.register_buffer(name, values.repeat_interleave(rule.n_networks).view(-1, *[1] * (axes - 1)))


def one_hot_labels(setups: Sequence[Setup]) -> Tensor:
    """Shape (members, classes, training rows). A member with fewer rows than others ends in zeros."""
    table = torch.zeros(len(setups), setups[0].n_classes, max(setup.n_rows for setup in setups))
    for own, setup in zip(table, setups, strict=True):
        own.scatter_(0, setup.given[None].long(), 1.0)
    return table


def for_each_class(rows: Tensor, table: Tensor) -> Tensor:
    """The index (networks, classes, rows) that gathers those rows of the table."""
    return rows[:, None].expand(-1, table.shape[1], -1)


class Blend:
    """Each network's batch mixed with a shuffle of itself. `shares` are those of a row's own values."""

    def __init__(self, shares: Sequence[float], partners: Sequence[NDArray[np.int64]], like: Tensor) -> None:
        self.shares = like.new_tensor(shares)[:, None, None]
        self.partners = torch.from_numpy(np.stack(partners)).to(like.device)

    def of(self, values: Tensor) -> Tensor:
        """Shape (networks, any, rows)."""
        return self.shares * values + (1 - self.shares) * values.gather(2, for_each_class(self.partners, values))


class SelectionSettings(Config):
    knows_noise: KnowsNoise = "told"
    forget_rate: float | None = Field(None, ge=0, le=1)  # in place of the noise rate
    ramp_epochs: PositiveInt = 10


class SelectingRule(StackedRule):
    """Trains on the share 1 - rate * min(epoch / ramp_epochs, 1) of a batch that has the smallest losses."""

    def start(self, setups: Sequence[Setup]) -> None:
        name = type(self).__module__.rpartition(".")[2]
        rates = [
            setup.known_noise(name).rate if each.forget_rate is None else each.forget_rate
            for each, setup in zip(self.settings, setups, strict=True)
        ]
        self.forget_rates = np.repeat(rates, self.n_networks)
        self.ramp_epochs = np.repeat([each.ramp_epochs for each in self.settings], self.n_networks)

    def mean_of_easiest(
        self, losses: Tensor, judged_by: Tensor, epoch: int, n_candidates: NDArray[np.int64] | None = None
    ) -> Tensor:
        """Summed over the first axis, of networks or of members. The share is rounded down, to at least one row."""
        n_rows = losses.shape[1]
        shares = 1 - self.forget_rates * np.minimum(epoch / self.ramp_epochs, 1)
        kept = shares[:: len(shares) // len(losses)] * (n_rows if n_candidates is None else n_candidates)
        n_kept = np.maximum(np.floor(kept + 1e-9), 1)[:, None]
        weights = losses.new_tensor((np.arange(n_rows) < n_kept) / n_kept)
        return (losses.gather(1, judged_by.argsort(dim=1, stable=True)) * weights).sum()


def of_peers(values: Tensor) -> Tensor:
    """Each network gets the values of its member's other network, without their gradient."""
    return values.detach().unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
