"""ResNet-34 in its form for CIFAR, which CIFAR-10N's published figures use."""

from torch import nn

from truthgap.datasets.tensors import Shape
from truthgap.models.architectures.resnet18 import Settings, resnet

VERSION = 1


def image_network(settings: Settings, shape: Shape, n_classes: int) -> nn.Module:
    return resnet((3, 4, 6, 3), shape[0], n_classes)
