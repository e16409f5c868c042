"""How much a row gains from training on the other rows, which a shuffled loop shows with no row held out.

Between two visits of a row lie one step on the row itself and, by the shuffle's chance, few or many steps on others.
While the network learns a pattern, a row that waited longer has gained more. Once it memorises, a row gains from its
own step alone, and loses while it waits. The shared gain is the slope of the gain on the wait, for a wait of one epoch.
"""

from math import nan, sqrt

import numpy as np
from numpy.typing import NDArray

MIN_PAIRS = 30  # of visits
# The waits' standard deviation, in epochs. A full shuffle gives 0.41, and a small shuffling buffer too little.
MIN_SPREAD = 0.2
_MIN_ERROR = 1e-6  # below which a slope is rounding


def moments(waits: NDArray[np.integer], gains: NDArray[np.floating]) -> NDArray[np.float64]:
    """The sums of products of 1, wait and gain, as (3, 3). Those of an epoch's parts add up."""
    terms = np.stack([np.ones(len(waits)), waits, gains])
    return terms @ terms.T


def fit_shared_gain(sums: NDArray[np.float64], n_steps: int) -> tuple[float, float]:
    """For an epoch of `n_steps`, with its standard error. NaN unless the rows were shuffled."""
    n_pairs = sums[0, 0]
    if n_pairs < MIN_PAIRS:
        return nan, nan
    means = sums[0, 1:] / n_pairs
    (wait_variance, covariance), (_, gain_variance) = sums[1:, 1:] / n_pairs - np.outer(means, means)
    if wait_variance <= (MIN_SPREAD * n_steps) ** 2:
        return nan, nan
    slope = covariance / wait_variance
    error = sqrt(max(0, gain_variance - slope * covariance) / wait_variance / (n_pairs - 2))
    return float(slope * n_steps), max(error * n_steps, _MIN_ERROR)
