"""Sharpness-aware minimisation (Foret et al., 2021): step by the gradient at the worst weights nearby."""

import math

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy


class SharpnessAware(pl.LightningModule):
    def __init__(self, input_shape, n_classes, width=128, radius=0.05, learning_rate=0.05):
        super().__init__()
        self.radius, self.learning_rate = radius, learning_rate
        self.network = nn.Sequential(
            nn.Flatten(), nn.Linear(math.prod(input_shape), width), nn.ReLU(), nn.Linear(width, n_classes)
        )
        self.automatic_optimization = False  # a step takes two backward passes

    def forward(self, inputs):
        return self.network(inputs)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.learning_rate, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]

    def training_step(self, batch):
        inputs, labels, _rows = batch
        optimizer, weights = self.optimizers(), list(self.parameters())

        loss = cross_entropy(self(inputs), labels)
        gradients = torch.autograd.grad(loss, weights)
        length = self.radius / (nn.utils.get_total_norm(gradients) + 1e-12)
        ascent = [length * gradient for gradient in gradients]

        self.shift(weights, ascent, 1)
        worst_loss = cross_entropy(self(inputs), labels)
        optimizer.zero_grad()
        self.manual_backward(worst_loss)
        self.shift(weights, ascent, -1)
        optimizer.step()
        self.log("sharpness", worst_loss - loss, on_step=False, on_epoch=True)

    def on_train_epoch_end(self):
        self.lr_schedulers().step()

    @torch.no_grad()
    def shift(self, weights, steps, sign):
        for values, step in zip(weights, steps, strict=True):
            values.add_(step, alpha=sign)
