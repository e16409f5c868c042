"""The epoch to stop at, from how a run's predictions of its own training rows change (Label Wave, 2024).

Predictions settle while a network learns the pattern, and stir again when it starts to fit wrong labels. The first
minimum of their changes marks the turn. Every run has minima, on clean labels too, so one counts only with the signs
below. The thresholds were chosen on the development datasets of benchmarks/dynamics.py.
"""

from collections.abc import Sequence
from math import isnan, nan
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

PATIENCE = 5
MIN_FALL = 0.1  # of the changes, for a new minimum. A smaller fall is a plateau's wobble
# A network that has not learnt yet rests too: it gives one class for all rows, or is wrong where it is surest.
MAX_OF_ONE_CLASS, MAX_SURE_DISAGREEMENT = 0.98, 0.45
# Hard rows lie near a border, and wrong labels anywhere. So a network disputes wrong labels even where it is surest:
# in its surest half at least this often, and at least `MAX_SURE_RATIO` as often as in all rows. Few hard rows reach
# into that half less than many do, so below that the ratio asked for is `SURE_SLOPE` times the share in dispute.
MIN_SURE_DISAGREEMENT, MAX_SURE_RATIO, SURE_SLOPE = 0.02, 0.6, 1.75
# After the minimum, more labels must get fitted, or the changes must rise: by a share, and by a share of the rows.
MIN_AGREEMENT_GAIN, MIN_RISE, MIN_RISE_OF_ROWS = 0.02, 0.25, 0.005

# Without such a minimum, a run is still suspicious if it disputed labels in so many epochs, and then fitted so many.
MIN_DISPUTING_EPOCHS, MIN_GIVEN_IN = 3, 0.1


class Epoch(NamedTuple):
    """Shares of the rows that an epoch visited. NaN where there are none to count."""

    n_rows: int = 0
    prediction_changes: float = nan  # of those visited before too: predicted otherwise than then
    agreement: float = nan  # predicted as their given label
    sure_disagreement: float = nan  # of the half with the surest predictions: not predicted as their given label
    commonest_class: float = nan  # predicted as the class that is predicted most

    @classmethod
    def of(
        cls,
        labels: NDArray[np.integer],
        predicted: NDArray[np.integer],
        predicted_before: NDArray[np.integer],
        certainty: NDArray[np.floating],
    ) -> Self:
        """`predicted_before` is negative for a row's first visit."""
        if not len(labels):
            return cls()
        is_compared, is_sure = predicted_before >= 0, certainty >= np.median(certainty)
        return cls(
            len(labels),
            float(np.mean(predicted != predicted_before, where=is_compared)) if is_compared.any() else nan,
            float(np.mean(predicted == labels)),
            float(np.mean(predicted != labels, where=is_sure)),
            float(np.bincount(predicted).max() / len(labels)),
        )

    @property
    def has_learnt(self) -> bool:
        return self.commonest_class < MAX_OF_ONE_CLASS and self.sure_disagreement <= MAX_SURE_DISAGREEMENT

    @property
    def disputes_labels(self) -> bool:
        """Whether its disagreement looks like wrong labels, not like hard rows."""
        disagreement = 1 - self.agreement
        ratio = min(MAX_SURE_RATIO, SURE_SLOPE * disagreement)
        return self.has_learnt and self.sure_disagreement >= max(MIN_SURE_DISAGREEMENT, ratio * disagreement)


class Stop(NamedTuple):
    """Epochs count from 1."""

    candidate: int | None = None  # the minimum so far, if the network disputed labels there
    found_at: int | None = None  # the epoch at whose end it became the stop. Later epochs change nothing


def find_stop(epochs: Sequence[Epoch], patience: int = PATIENCE) -> Stop:
    """The first minimum of the changes' mean over three epochs, at its middle one, that memorising follows."""
    numbers = [number for number, epoch in enumerate(epochs, 1) if not isnan(epoch.prediction_changes)]
    known = [epochs[number - 1] for number in numbers]
    lowest, least, candidate = 0, np.inf, None
    for middle in range(1, len(known) - 1):
        changes = sum(epoch.prediction_changes for epoch in known[middle - 1 : middle + 2]) / 3
        if changes < (1 - MIN_FALL) * least or not known[lowest].has_learnt:
            lowest, least = middle, changes
            candidate = numbers[middle] if known[middle].disputes_labels else None
        elif candidate and middle - lowest >= patience:
            fits_more = known[middle + 1].agreement - known[lowest + 1].agreement >= MIN_AGREEMENT_GAIN
            stirs_again = changes - least >= max(MIN_RISE * least, MIN_RISE_OF_ROWS)
            if fits_more or stirs_again:
                return Stop(candidate, numbers[middle + 1])
    return Stop(candidate)


def share_given_in(epochs: Sequence[Epoch]) -> float | None:
    """Of the labels, those that the network kept disputing and then fitted, if many. It may have missed its stop."""
    agreements = sorted(epoch.agreement for epoch in epochs if epoch.disputes_labels)
    if len(agreements) < MIN_DISPUTING_EPOCHS:
        return None
    last = next(epoch for epoch in reversed(epochs) if epoch.n_rows)
    share = last.agreement - agreements[-MIN_DISPUTING_EPOCHS]
    return share if share >= MIN_GIVEN_IN else None


def min_epochs(patience: int) -> int:
    """That a run needs before it can have a stop: one without changes, three for a mean, and the patience."""
    return 4 + patience
