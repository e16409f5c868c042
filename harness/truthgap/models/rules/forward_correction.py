"""Pass the predicted true classes through the noise, and fit that to the given labels (Patrini et al., 2017)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.noise_knowledge import KnowsNoise
from truthgap.models.rule import Batch, Setup, StackedRule

VERSION = 1


class Settings(Config):
    knows_noise: KnowsNoise = "told"


class Rule(StackedRule):
    transition: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        matrices = np.stack([setup.known_noise("forward_correction").transition for setup in setups])
        self.register_buffer("transition", torch.tensor(matrices, dtype=torch.float32))

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        noisy = torch.bmm(self.transition.mT, logits.softmax(dim=1))
        return noisy.gather(1, batch.labels[:, None]).clamp_min(1e-30).log().sum() / -batch.labels.shape[1]
