"""ResNet-18 (He et al., 2016) in its form for CIFAR: a 3 x 3 first layer, and no pooling after it."""

from collections.abc import Sequence

from torch import Tensor, nn

from truthgap.base.config import Config
from truthgap.datasets.tensors import Shape

VERSION = 1
_STAGE_CHANNELS = (64, 128, 256, 512)


class Settings(Config):
    pass


def image_network(settings: Settings, shape: Shape, n_classes: int) -> nn.Module:
    return resnet((2, 2, 2, 2), shape[0], n_classes)


def resnet(blocks_a_stage: Sequence[int], n_channels: int, n_classes: int) -> nn.Module:
    n_in = _STAGE_CHANNELS[0]
    layers: list[nn.Module] = [_normed_convolution(n_channels, n_in, 3, 1), nn.ReLU(inplace=True)]
    for n_out, n_blocks in zip(_STAGE_CHANNELS, blocks_a_stage, strict=True):
        for _ in range(n_blocks):
            layers.append(_Block(n_in, n_out))
            n_in = n_out
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_in, n_classes))


class _Block(nn.Module):
    """Two convolutions beside a shortcut. A block that widens also halves the height and width."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        stride = 1 if n_in == n_out else 2
        self.branch = nn.Sequential(
            _normed_convolution(n_in, n_out, 3, stride), nn.ReLU(inplace=True), _normed_convolution(n_out, n_out, 3, 1)
        )
        self.shortcut = nn.Identity() if n_in == n_out else _normed_convolution(n_in, n_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


def _normed_convolution(n_in: int, n_out: int, side: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(n_in, n_out, side, stride, side // 2, bias=False), nn.BatchNorm2d(n_out))
