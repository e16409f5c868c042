"""Pick the rows that a person should check: likely errors, a random sample of the rest, or both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from truthgap.label_quality.base_models import Indices, Kernel

Floats = NDArray[np.float64]
Aim = Literal["both", "errors", "rate"]

# Of a review for both aims, the flagged rows take as much as they need, within these shares.
MIN_LIKELIEST, MAX_LIKELIEST = 0.3, 0.6
DOUBTFUL_ABOVE = 0.05  # a lower score is no reason to look at a row
HIDDEN_SHARE = 0.1  # of labels that are wrong although nothing speaks against them, for planning only
CALM_DRAWS = 0.4  # the least share of a sample that goes to the less doubtful half, on which the rate depends
MAX_CANDIDATES = 3000  # of a long table, drawn at random, which are put in order of likeness
# Where more rows are flagged than a review has places for, this share of those goes to the highest scores. The others
# go to flagged rows that teach most: the highest scores tend to repeat one mistake that is known already.
TOP_SHARE = 1 / 3
MAX_TAUGHT, MAX_TEACHERS = 1500, 300  # rows that stand for a long table, and the most that are picked in this way
LEAST_DOUBT = 0.1  # of a row's true class, since a model that is sure can be wrong


@dataclass(frozen=True)
class Picks:
    rows: Indices  # in the order to check them, the two kinds mixed so that stopping early leaves a fair sample
    at_random: NDArray[np.bool_]


def count_likeliest(aim: Aim, count: int, n_flagged: int, n_doubtful: int) -> int:
    """How many of a review's rows go to the highest scores. For both aims, none that nothing speaks against."""
    if aim == "both":
        wanted = np.clip(n_flagged, np.ceil(MIN_LIKELIEST * count), np.ceil(MAX_LIKELIEST * count))
        return int(min(wanted, max(n_flagged, n_doubtful)))
    return count if aim == "errors" else 0


def by_score(score: Floats, among: NDArray[np.bool_]) -> Indices:
    """The highest first."""
    return np.flatnonzero(among)[np.argsort(-score[among], kind="stable")]


def choose_among_flagged(
    score: Floats,
    is_flagged: NDArray[np.bool_],
    is_known: NDArray[np.bool_],
    n_places: int,
    kernel: Kernel,
    true: Floats,
    rng: np.random.Generator,
) -> Indices:
    """Of more flagged rows than `n_places`, those to check: the highest scores, and then the most instructive."""
    top = by_score(score, is_flagged)[: max(int(np.ceil(TOP_SHARE * n_places)), n_places - MAX_TEACHERS)]
    is_top = np.isin(np.arange(len(score)), top)
    others = _most_instructive(kernel, true, is_flagged & ~is_top, is_known | is_top, n_places - len(top), rng)
    return np.concatenate([top, others])


def pick_rows(
    score: Floats,
    open_rows: NDArray[np.bool_],
    count: int,
    likeliest: Indices,
    rng: np.random.Generator,
    likeness: Callable[[Indices], Indices] | None = None,
) -> Picks:
    """The `likeliest` errors, and a sample of the rest in which a row's chance follows how uncertain it is.

    Without `likeness` the sample is the best for the rate. With it, as `order_by_likeness`, it also teaches a model.
    """
    ranked, n_likeliest = by_score(score, open_rows), len(likeliest)
    rest, n_drawn = ranked[~np.isin(ranked, likeliest)], min(count, len(ranked)) - n_likeliest
    if likeness and 0 < n_drawn <= MAX_CANDIDATES / 2:
        rest = likeness(rng.permutation(rest)[:MAX_CANDIDATES])
        is_calm = score[rest] <= np.median(score[rest])
        rest, is_calm = np.r_[rest[~is_calm], rest[is_calm]], np.sort(is_calm)
        weights = _variances(score[rest], HIDDEN_SHARE / 2)
        weights[is_calm] *= max(1, weights[~is_calm].sum() / weights[is_calm].sum() * CALM_DRAWS / (1 - CALM_DRAWS))
    else:
        weights = np.sqrt(_variances(score[rest], HIDDEN_SHARE))  # Neyman's allocation
    drawn = rng.permutation(rest[_at_equal_steps(weights, n_drawn, rng)])
    turns = np.concatenate([np.linspace(0, 1, n, endpoint=False) for n in (n_likeliest, len(drawn))])
    order = np.argsort(turns, kind="stable")
    return Picks(np.concatenate([likeliest, drawn])[order], order >= n_likeliest)


def _most_instructive(
    kernel: Kernel,
    true: Floats,
    is_candidate: NDArray[np.bool_],
    is_known: NDArray[np.bool_],
    count: int,
    rng: np.random.Generator,
) -> Indices:
    """One by one, the candidates whose check takes most variance out of a Gaussian process of the true classes.

    `true` is P(true class) of each row. A row counts by the doubt about that, both as a teacher and as a pupil.
    """
    candidates, known, pupils = (
        rng.permutation(np.flatnonzero(kind))[:MAX_TAUGHT] for kind in (is_candidate, is_known, ~is_known)
    )
    rows = np.unique(np.concatenate([candidates, known, pupils]))
    alike = kernel(rows, rows)
    alike -= alike.mean(axis=0)
    alike -= alike.mean(axis=1, keepdims=True)
    doubt = (1 - np.square(true[rows]).sum(axis=1) + LEAST_DOUBT).astype(np.float32)
    ours, seen, theirs = (np.searchsorted(rows, each) for each in (candidates, known, pupils))
    theirs = np.concatenate([ours, theirs])
    weights = np.where(np.arange(len(theirs)) < len(ours), 0, doubt[theirs])

    # A check has as much noise as the kernel has variance, about 1.
    explained = np.linalg.solve(
        alike[np.ix_(seen, seen)] + np.eye(len(seen), dtype=np.float32), alike[np.ix_(seen, theirs)]
    )
    covariance = alike[np.ix_(ours, theirs)] - alike[np.ix_(ours, seen)] @ explained
    picked: list[int] = []
    for _ in range(min(count, len(ours))):
        variances = covariance.diagonal() + 1
        worth = doubt[ours] * (np.square(covariance) @ weights) / variances
        worth[picked] = -np.inf
        picked.append(best := int(worth.argmax()))
        covariance -= np.outer(covariance[:, best], covariance[best] / variances[best])
    return candidates[picked]


def _variances(score: Floats, hidden_share: float) -> Floats:
    probs = hidden_share + (1 - 2 * hidden_share) * score
    return probs * (1 - probs)


def _at_equal_steps(weights: Floats, count: int, rng: np.random.Generator) -> Indices:
    """A systematic sample from a random start, so that even a small one has rows from all along their order."""
    if count * weights.max(initial=0) > weights.sum():  # a row would be drawn twice, so all move toward the mean
        even = weights.mean()
        weights = even + (weights - even) * (weights.sum() / count - even) / max(weights.max() - even, 1e-12) * 0.99
    marks = (np.arange(count) + rng.random()) * weights.sum() / max(count, 1)
    return np.searchsorted(weights.cumsum(), marks)
