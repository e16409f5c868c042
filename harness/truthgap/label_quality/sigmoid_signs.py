"""Tell a sigmoid's output from a logit. Read as a logit, it predicts class 1 for all rows, and suspects all others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truthgap.label_quality.visits import Visits

# Calibrated logits between 0 and 1 differ between the classes by their variance, and so by at most a quarter.
MAX_SEPARATION, MIN_OF_A_CLASS = 0.25, 20
ADVICE = "Give what goes into the sigmoid, or torch.logit(probabilities, eps=1e-6)."


class SigmoidSigns(NamedTuple):
    """A new network's logits can show both for some epochs, so neither may end a training."""

    stays_within: bool | None = None  # there is one output, which has always been between 0 and 1. None before any
    separates: bool = False  # and yet it has told the classes apart

    def after(self, parts: Sequence[Visits], has_one_output: bool) -> "SigmoidSigns":
        if self.stays_within is False or not has_one_output:
            return SigmoidSigns(False)
        labels = np.concatenate([visits.labels for visits in parts])
        margins = np.concatenate([visits.margins for visits in parts])
        of_zeros, of_ones = -margins[labels == 0], margins[labels == 1]
        if any(((values < 0) | (values > 1)).any() for values in (of_zeros, of_ones)):
            return SigmoidSigns(False)
        has_enough = min(len(of_zeros), len(of_ones)) >= MIN_OF_A_CLASS
        return SigmoidSigns(
            True, self.separates or bool(has_enough and of_ones.mean() - of_zeros.mean() > MAX_SEPARATION)
        )
