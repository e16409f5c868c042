"""h = x + alpha * relu(W x) with a full W, then dense layers: the sparse block's control."""

from collections.abc import Sequence

from pydantic import NonNegativeFloat

from truthgap.base.config import Config
from truthgap.models.architectures import Hidden
from truthgap.models.layers import Generators, Linear, Networks, Perceptron, Residual, dense_layers

VERSION = 1
PER_NETWORK = ("alpha",)


class Settings(Config):
    alpha: NonNegativeFloat = 0.25
    hidden: Hidden = (64,)


def build(settings: Sequence[Settings], n_features: int, n_classes: int, generators: Generators) -> Networks:
    head = dense_layers([n_features, *settings[0].hidden, n_classes], generators)
    branch = Linear(n_features, n_features, generators, bias=False)
    return Perceptron(Residual(branch, [each.alpha for each in settings]), *head)
