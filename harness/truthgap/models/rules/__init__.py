"""Rules map logits and given labels to a loss. Each module here is one, and exports:

- `Settings`, a Declaration, in all of which the members of one stack may differ;
- `VERSION`, raised whenever the same settings would train differently;
- `Rule`, a subclass of `BaseRule`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional

from truthgap.models.noise_knowledge import NoiseKnowledge

# Whether a rule that needs the noise is told it, or estimates it from the given training labels.
KnowsNoise = Literal["told", "estimated"]


class BaseRule(nn.Module):
    """Built with the settings of each of its members, and what each knows of the noise."""

    networks_per_member: ClassVar[int] = 1  # a member's first network is the one reported

    def __init__(self, settings: Sequence[Any], noise: Sequence[NoiseKnowledge | None]) -> None:
        super().__init__()

    def forward(self, logits: Tensor, given: Tensor, epoch: int) -> Tensor:
        """The sum over networks of each one's mean loss. Shapes (networks, classes, rows), (networks, rows)."""
        raise NotImplementedError


def row_losses(logits: Tensor, given: Tensor) -> Tensor:
    """Cross-entropy of each row. Shape (networks, rows)."""
    return functional.cross_entropy(logits, given, reduction="none")
