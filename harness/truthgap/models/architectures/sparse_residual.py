"""h = x + alpha * relu(W x) with a few fixed inputs a unit, then dense layers.

With a `width`, a linear layer first takes the features to that many units.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, NonNegativeFloat

from truthgap.base.config import Config
from truthgap.models.architectures import Hidden, Width
from truthgap.models.layers import (
    Generators,
    Linear,
    Networks,
    Perceptron,
    Residual,
    SparseLinear,
    Topology,
    dense_layers,
    wire,
)

VERSION = 1
PER_NETWORK = ("alpha", "wiring")


class Settings(Config):
    alpha: NonNegativeFloat = 0.25
    degree: int = Field(3, ge=1, le=256)
    wiring: Topology = "expander"
    width: Width | None = None
    hidden: Hidden = (64,)


def build(settings: Sequence[Settings], n_features: int, n_classes: int, generators: Generators) -> Networks:
    shape = settings[0]
    width = shape.width or n_features
    # The head is drawn first and the wiring apart, so that runs that differ in the block start alike elsewhere.
    head = dense_layers([width, *shape.hidden, n_classes], generators)
    widen = [Linear(n_features, width, generators)] if shape.width else []
    wiring = [wire(s.wiring, width, s.degree, rng.spawn(1)[0]) for s, rng in zip(settings, generators, strict=True)]
    block = Residual(SparseLinear(np.stack(wiring), generators), [each.alpha for each in settings])
    return Perceptron(*widen, block, *head)
