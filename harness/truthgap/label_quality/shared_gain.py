"""How much a row gains from training on the other rows, which a shuffled loop shows with no row held out.

Between two visits of a row lie one step on the row itself and, by the shuffle's chance, few or many steps on others.
While the network learns a pattern, a row that waited longer has gained more. Once it memorises, a row gains from its
own step alone, and loses while it waits. The shared gain is the slope of the gain on the wait, for a wait of one epoch.

That slope understates the learning, since the other rows also undo a row's own earlier steps. The longer ago those
were, the less is left to undo. So the slope on the earlier waits, the fading, shows how much is being undone.
"""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_PAIRS = 30  # of visits
# The waits' standard deviation, in epochs. A full shuffle gives 0.41, and a small shuffling buffer too little.
MIN_SPREAD = 0.2
_MIN_ERROR = 1e-6  # below which a slope is rounding


class Slopes(NamedTuple):
    """NaN unless the rows were shuffled."""

    shared_gain: float = nan
    shared_gain_error: float = nan
    fading: float = nan


def moments(
    waits: NDArray[np.integer], earlier_waits: NDArray[np.floating], gains: NDArray[np.floating]
) -> NDArray[np.float64]:
    """The sums of products of 1, wait, earlier wait and gain, as (4, 4). Those of an epoch's parts add up."""
    terms = np.stack([np.ones(len(waits)), waits, earlier_waits, gains])
    return terms @ terms.T


def fit_slopes(sums: NDArray[np.float64], n_steps: int) -> Slopes:
    """For an epoch of `n_steps`."""
    n_pairs = sums[0, 0]
    if n_pairs < MIN_PAIRS:
        return Slopes()
    means = sums[0, 1:] / n_pairs
    covariances = sums[1:, 1:] / n_pairs - np.outer(means, means)
    with_wait, least_variance = covariances[0], (MIN_SPREAD * n_steps) ** 2
    if with_wait[0] <= least_variance:
        return Slopes()
    slopes = with_wait / with_wait[0]
    # What the latest wait does not explain.
    (earlier_variance, covariance), (_, gain_variance) = (covariances - np.outer(slopes, with_wait))[1:, 1:]
    error = sqrt(max(0, gain_variance) / with_wait[0] / (n_pairs - 2))
    fading = covariance / earlier_variance if earlier_variance > least_variance / 4 else nan
    return Slopes(float(slopes[2] * n_steps), max(error * n_steps, _MIN_ERROR), float(fading * n_steps))
