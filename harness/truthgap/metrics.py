"""The gap and its summaries, as pure functions on arrays. Time is the last axis."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

ONSET_THRESHOLD = 0.05
ONSET_PATIENCE = 3
# Accuracies are ratios of counts, so a gap of exactly the threshold is common and must not pass by rounding.
_ROUNDING = 1e-7
MAX_ACCURACY = 1 + 1e-6
COLLAPSED_SHARE = 0.95
NOT_SHARES = (
    "Some values exceed 1, so AUG_norm and T* are off their scale: they take accuracies from 0 to 1. "
    "Divide percentages by 100."
)


class Onset(NamedTuple):
    """When something first held, and whether it never did, so that `epoch` is only the last one seen."""

    epoch: NDArray[np.int64]
    censored: NDArray[np.bool_]


def gap(feedback: ArrayLike, truth: ArrayLike) -> NDArray[np.float64]:
    """Performance against feedback minus performance against the truth.

    Parameters
    ----------
    feedback, truth
        Shape (..., epochs), such as accuracy on the given labels and on the true ones.

    Returns
    -------
    numpy.ndarray
        Of the same shape.

    Examples
    --------
    >>> gap([0.5, 1.0], [0.75, 0.5]).tolist()
    [-0.25, 0.5]
    """
    return np.asarray(feedback, dtype=float) - np.asarray(truth, dtype=float)


def aug_norm(gap: ArrayLike) -> NDArray[np.float64]:
    """The area under the gap (AUG), divided by the number of epochs: the mean of its positive part.

    Parameters
    ----------
    gap
        Shape (..., epochs).

    Returns
    -------
    numpy.ndarray
        Shape (...).

    Examples
    --------
    >>> float(aug_norm([-0.25, 0.5]))
    0.25
    """
    return _curves(gap).clip(min=0).mean(axis=-1)


def t_star(
    gap: ArrayLike,
    *,
    threshold: float = ONSET_THRESHOLD,
    patience: int = ONSET_PATIENCE,
    epochs: ArrayLike | None = None,
) -> Onset:
    """The onset of memorisation: the first of `patience` epochs in a row with the gap above `threshold`.

    Parameters
    ----------
    gap
        Shape (..., epochs).
    threshold, patience
        The rule.
    epochs
        The number of each epoch, if not all were measured. By default 1, 2, 3 and so on.

    Returns
    -------
    epoch, censored
        Each of shape (...). If there is no onset, the last epoch, censored.

    Examples
    --------
    >>> int(t_star([0.0, 0.1, 0.1, 0.1], epochs=[2, 4, 6, 8]).epoch)
    4
    """
    curves = _curves(gap)
    numbers = np.arange(1, curves.shape[-1] + 1) if epochs is None else np.asarray(epochs, dtype=np.int64)
    if numbers.shape != curves.shape[-1:]:
        raise ValueError(f"The gap has {curves.shape[-1]} epochs, but {numbers.size} are numbered.")
    start, found = first_streak(curves > threshold + _ROUNDING, patience)
    return Onset(numbers[np.where(found, start, -1)], ~found)


def balanced_accuracy(predicted: NDArray[np.int64], labels: NDArray[np.int64], n_classes: int) -> NDArray[np.float64]:
    """The mean recall of the classes that occur. Shape (learners, rows) -> (learners,). A label below 0 is ignored."""
    n_learners = len(labels)
    cells = (np.arange(n_learners)[:, None] * (n_classes + 1) + labels.clip(min=-1) + 1).ravel()
    sizes, hits = (
        np.bincount(cells, weights, n_learners * (n_classes + 1)).reshape(n_learners, -1)[:, 1:]
        for weights in (None, (predicted == labels).ravel())
    )
    with np.errstate(invalid="ignore"):
        return (hits / sizes.clip(min=1)).sum(axis=1) / (sizes > 0).sum(axis=1)


def has_collapsed(predicted: NDArray[np.int64], labels: NDArray[np.int64]) -> bool:
    """Whether one class is the answer for nearly all rows of the other classes too. Both have the shape (rows,)."""
    favourite = np.bincount(predicted).argmax()
    others = predicted[labels != favourite]
    return len(others) > 0 and bool((others == favourite).mean() >= COLLAPSED_SHARE)


def first_streak(holds: NDArray[np.bool_], length: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Index at which `length` true values in a row first start, and whether they ever do."""
    if length < 1:
        raise ValueError(f"A streak must be at least 1 long, not {length}.")
    if holds.shape[-1] < length:
        return np.zeros(holds.shape[:-1], dtype=np.int64), np.zeros(holds.shape[:-1], dtype=bool)
    streaks = sliding_window_view(holds, length, axis=-1).all(axis=-1)
    return np.asarray(streaks.argmax(axis=-1)), np.asarray(streaks.any(axis=-1))


def trailing_mean(values: ArrayLike, window: int) -> NDArray[np.float64]:
    """Mean of the last `window` values, of fewer at the start. Shape (..., time) -> the same."""
    totals = np.cumsum(np.asarray(values, dtype=float), axis=-1)
    totals[..., window:] = totals[..., window:] - totals[..., :-window]
    return totals / np.minimum(np.arange(1, totals.shape[-1] + 1), window)


def _curves(gap: ArrayLike) -> NDArray[np.float64]:
    curves = np.asarray(gap, dtype=float)
    if curves.ndim == 0 or curves.shape[-1] == 0:
        raise ValueError("The gap must be a curve of at least one epoch.")
    return curves
