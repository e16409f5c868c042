"""How the learning rate depends on its two determinants: change-point probability and prior uncertainty."""

from typing import NamedTuple

import numpy as np
from scipy.stats import zscore

from truthgap.analyses.changepoint.observers import Beliefs
from truthgap.analyses.changepoint.sessions import Floats, Sessions, grouped_means

FEWEST_OBSERVATIONS = 10
N_BINS = 6


class Weights(NamedTuple):
    """A standardised weight a person. The first two are from the paper's model, which has no product term."""

    cpp: Floats
    uncertainty: Floats
    interaction: Floats  # of the product of the two, in a second model that adds it


def regress(rates: Floats, beliefs: Beliefs, sessions: Sessions) -> Weights:
    columns = np.stack([rates, beliefs.cpp, beliefs.uncertainty], axis=-1)
    return Weights(*np.transpose([_weights(columns[rows].reshape(-1, 3)) for rows in sessions.rows_by_person]))


def _weights(columns: Floats) -> Floats:
    known = columns[np.isfinite(columns).all(axis=1)]
    # Z-scoring a constant rate would blow its rounding errors up into weights.
    if len(known) < FEWEST_OBSERVATIONS or known.std(axis=0).min() < 1e-9:
        return np.full(3, np.nan)
    rate, cpp, uncertainty = zscore(known).T
    design = np.column_stack([cpp, uncertainty, zscore(cpp * uncertainty)])
    return np.append(np.linalg.lstsq(design[:, :2], rate)[0], np.linalg.lstsq(design, rate)[0][2])


def joint_pattern(rates: Floats, beliefs: Beliefs, sessions: Sessions) -> tuple[Floats, Floats]:
    """Bins of uncertainty, and (people, 2, bins) mean rates above and below the median change-point probability."""
    high = beliefs.cpp > np.nanmedian(beliefs.cpp)
    halves = [binned(np.where(half, rates, np.nan), beliefs.uncertainty, sessions) for half in (high, ~high)]
    return halves[0][0], np.stack([means for _, means in halves], axis=1)


def binned(values: Floats, by: Floats, sessions: Sessions) -> tuple[Floats, Floats]:
    """Cut `by` into equal quantiles. Returns each bin's mean of it, and (people, bins) means of `values`."""
    known = ~np.isnan(by)
    bins = np.digitize(by[known], np.quantile(by[known], np.arange(1, N_BINS) / N_BINS))
    person = sessions.person[np.nonzero(known)[0]]
    means = grouped_means(values[known], person * N_BINS + bins, len(sessions.subjects) * N_BINS)
    return grouped_means(by[known], bins, N_BINS), means.reshape(-1, N_BINS)
