"""Random changes to a whole batch of images at once. Each image gets its own draw."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from truthgap.models.recipes import Augmentation


def augmented(images: Tensor, names: Sequence[Augmentation], rng: np.random.Generator) -> Tensor:
    """Shape (rows, channels, height, width), or without channels. They come before scaling, so that 0 is black."""
    changed = images.view(len(images), -1, *images.shape[-2:])
    for name in names:
        changed = {"crop": _crop, "flip": _flip, "cutout": _cutout}[name](changed, rng)
    return changed.reshape(images.shape)


def _crop(images: Tensor, rng: np.random.Generator) -> Tensor:
    """A window of the image's size, after padding it by an eighth: 4 pixels for CIFAR."""
    n_rows, _, height, width = images.shape
    above, beside = max(1, height // 8), max(1, width // 8)
    windows = functional.pad(images, (beside, beside, above, above)).unfold(2, height, 1).unfold(3, width, 1)
    tops, lefts = (_on(images, rng.integers(2 * margin + 1, size=n_rows)) for margin in (above, beside))
    return windows[torch.arange(n_rows, device=images.device), :, tops, lefts]


def _flip(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Left to right, for half of the images."""
    chosen = _on(images, np.flatnonzero(rng.random(len(images)) < 0.5))
    return images.index_copy(0, chosen, images[chosen].flip(3))


def _cutout(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Blacken a patch of half the height and width, whose centre may lie anywhere."""
    covered = []
    for side in images.shape[2:]:
        offsets = np.arange(side) - rng.integers(side, size=(len(images), 1)) + side // 4
        covered.append(_on(images, (offsets >= 0) & (offsets < side // 2)))
    return images.masked_fill(covered[0][:, None, :, None] & covered[1][:, None, None, :], 0)


def _on(images: Tensor, draws: np.ndarray) -> Tensor:
    return torch.from_numpy(draws).to(images.device)
