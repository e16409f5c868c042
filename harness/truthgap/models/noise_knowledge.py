"""What a rule knows of the label noise, and how to estimate that from given labels alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from truthgap.datasets.noise import transition_matrix

ANCHOR_SHARE = 0.25
# Whether a rule that needs the noise is told it, or estimates it from the given training labels.
KnowsNoise = Literal["told", "estimated"]


@dataclass(frozen=True)
class NoiseKnowledge:
    rate: float
    transition: NDArray[np.float64]  # (true class, given class); rows sum to 1


def symmetric_noise(rate: float, n_classes: int) -> NoiseKnowledge:
    return NoiseKnowledge(rate, transition_matrix("symmetric", rate, n_classes))


def estimate_noise(features: NDArray[np.floating], given: NDArray[np.int64], n_classes: int) -> NoiseKnowledge:
    """Estimate the noise from anchors: the rows that a forest, out of bag, most surely puts in each class.

    Anchors are taken to be truly of that class, so their given labels are a row of the transition matrix.
    Where classes overlap even among the anchors, the rate comes out too high.

    Parameters
    ----------
    features
        Numbers, of shape (rows, features).
    given
        Each row's label, from 0 to `n_classes` - 1.
    n_classes
        The number of classes.

    Returns
    -------
    NoiseKnowledge
        Its `rate` is the share of wrong labels. In its `transition`, rows are true classes and columns given ones.

    Examples
    --------
    >>> features, given = sklearn.datasets.load_iris(return_X_y=True)
    >>> truthgap.estimate_noise(features, given, 3).transition.shape
    (3, 3)
    """
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(100, min_samples_leaf=5, oob_score=True, random_state=0).fit(features, given)
    counts = np.bincount(given, minlength=n_classes)
    transition = np.eye(n_classes)
    for votes, label in zip(forest.oob_decision_function_.T, forest.classes_, strict=True):
        anchors = np.argsort(-votes, kind="stable")[: max(1, round(ANCHOR_SHARE * counts[label]))]
        # One row's worth of prior, mostly on the diagonal, leaves no given label impossible.
        seen = np.bincount(given[anchors], minlength=n_classes) + 0.9 * transition[label] + 0.1 / n_classes
        transition[label] = seen / seen.sum()
    return NoiseKnowledge(float(1 - counts @ transition.diagonal() / len(given)), transition)
