"""Fully connected layers with ReLU."""

from collections.abc import Sequence

from truthgap.base.config import Config
from truthgap.models.architectures import Hidden
from truthgap.models.layers import Generators, Networks, Perceptron, dense_layers

VERSION = 1
PER_NETWORK = ()


class Settings(Config):
    hidden: Hidden = (128, 64)


def build(settings: Sequence[Settings], n_features: int, n_classes: int, generators: Generators) -> Networks:
    return Perceptron(*dense_layers([n_features, *settings[0].hidden, n_classes], generators))
