"""Pass the predicted true classes through the noise, and fit that to the given labels (Patrini et al., 2017)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from truthgap.declarations import Declaration
from truthgap.models.noise_knowledge import NoiseKnowledge, required
from truthgap.models.rules import BaseRule, KnowsNoise

VERSION = 1


class Settings(Declaration):
    knows_noise: KnowsNoise = "told"


class Rule(BaseRule):
    transition: Tensor

    def __init__(self, settings: Sequence[Settings], noise: Sequence[NoiseKnowledge | None]) -> None:
        super().__init__(settings, noise)
        matrices = np.stack([required(known, "forward_correction").transition for known in noise])
        self.register_buffer("transition", torch.tensor(matrices, dtype=torch.float32))

    def forward(self, logits: Tensor, given: Tensor, epoch: int) -> Tensor:
        noisy = torch.bmm(self.transition.mT, logits.softmax(dim=1))
        return noisy.gather(1, given[:, None]).clamp_min(1e-30).log().sum() / -given.shape[1]
