"""The cost of `small_cnn` with augmentation, as a ratio of CPU times, against plain Lightning with a DataLoader.

Both train the same network on the same simulated images of CIFAR's size, in turns and on one core.
"""

import argparse
import time
from statistics import median

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional
from torch.utils import data

from truthgap.datasets.tensors import ChannelScaling, ScaledTensors, Tensors
from truthgap.models.learner import Member, make_rows
from truthgap.models.learners import build_learner
from truthgap.models.recipes import load_recipe
from truthgap.models.training import fit, one_quiet_core

BATCH, CLASSES, TARGET = 128, 10, 2 / 3


class OneByOne(data.Dataset):
    """Crops, flips and scales an image at a time, like torchvision's transforms without their trip through PIL."""

    def __init__(self, images, labels):
        self.images, self.labels = torch.from_numpy(images), labels
        self.mean, self.scale = torch.full((3, 1, 1), 0.5), torch.full((3, 1, 1), 0.29)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        top, left = torch.randint(9, (2,)).tolist()
        image = functional.pad(self.images[row], (4, 4, 4, 4))[:, top : top + 32, left : left + 32]
        image = image.flip(2) if torch.rand(1) < 0.5 else image
        return (image / 255 - self.mean) / self.scale, self.labels[row]


class Plain(pl.LightningModule):
    def __init__(self):
        super().__init__()
        layers = []
        for n_in, n_out in ((3, 32), (32, 64), (64, 128)):
            layers += [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out), nn.ReLU()]
            layers += [nn.MaxPool2d(2)]
        self.network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, CLASSES))

    def training_step(self, batch):
        return functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02, momentum=0.9, weight_decay=5e-4)


def plain(images, labels):
    with one_quiet_core():
        trainer = pl.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        trainer.fit(Plain(), data.DataLoader(OneByOne(images, labels), BATCH, shuffle=True))


def ours(images, labels):
    tensors, rows = Tensors(images.shape[1:], "uint8", "", images), np.arange(len(images))
    inputs = ScaledTensors(tensors, rows, ChannelScaling.fit(tensors, rows))
    learner = build_learner(
        [Member(load_recipe("small_cnn", {"augment": ["crop", "flip"]}), ())], tensors.shape, CLASSES
    )
    fit(learner, make_rows([inputs]), [labels], 1)


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="of each turn")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(options.steps * BATCH, 3, 32, 32), dtype=np.uint8)
    labels = rng.integers(CLASSES, size=len(images))
    for train in (plain, ours):  # imports, and the choice of kernels
        train(images[:BATCH], labels[:BATCH])
    turns = [[cpu_seconds(train, images, labels) for train in (plain, ours)] for _ in range(options.turns)]
    ratios = [second / first for first, second in turns]
    of_plain, of_ours = (1000 * median(seconds) / options.steps for seconds in zip(*turns, strict=True))
    print(f"A step of {BATCH} images: {of_ours:.0f} ms, and {of_plain:.0f} ms in plain Lightning.")
    print(f"Ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}); the target is at most {TARGET:.2f}.")


if __name__ == "__main__":
    main()
