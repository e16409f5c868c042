"""Blocks of a 3 x 3 convolution, batch normalisation, ReLU and pooling, then a linear layer."""

from math import ceil
from typing import Annotated

from pydantic import Field
from torch import nn

from truthgap.base.config import Config
from truthgap.datasets.tensors import Shape
from truthgap.models.architectures import Width

VERSION = 1
_MAX_LAST_SIDE = 4  # what three blocks leave of 32 pixels. The map of a larger image is averaged down to it


class Settings(Config):
    channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (32, 64, 128)


def image_network(settings: Settings, shape: Shape, n_classes: int) -> nn.Module:
    n_channels, height, width = shape
    layers: list[nn.Module] = []
    for n_out in settings.channels:
        # Pooling before the ReLU gives the same values, and leaves it a quarter of the work.
        pooling = nn.MaxPool2d(2, ceil_mode=True)
        layers += [nn.Conv2d(n_channels, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out), pooling, nn.ReLU()]
        n_channels, height, width = n_out, ceil(height / 2), ceil(width / 2)
    if max(height, width) > _MAX_LAST_SIDE:
        height, width = min(height, _MAX_LAST_SIDE), min(width, _MAX_LAST_SIDE)
        layers.append(nn.AdaptiveAvgPool2d((height, width)))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(n_channels * height * width, n_classes))
