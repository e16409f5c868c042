"""From the base models' predictions to scores and flags, saying no more than they know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import hypergeom
from threadpoolctl import threadpool_limits

from truthgap.base.hashing import generator
from truthgap.datasets.splits import grouped_folds
from truthgap.label_quality.base_models import Indices, ModelInputs, cross_val_probabilities, one_hot
from truthgap.label_quality.noise_model import fit_posteriors
from truthgap.stats import mean_over_groups

# Below a half, because checking a right label costs less than keeping a wrong one.
FLAG_ABOVE = 1 / 3
# A class with a larger share of doubtful rows may just be one that the features cannot recognise.
MAX_OF_A_CLASS = 0.85
# Equal rows are copies if there are this few of them, or if chance would give their values fewer matches than this.
FEW_COPIES, MAX_CHANCE_MATCHES = 5, 0.01
MIN_GROUPS = 20  # to test for signal over groups; fewer are sites or batches, whose rows count
# The classes with under this share count as found if chance would do as well this seldom.
RARE_SHARE, RARE_SIGNIFICANCE = 0.15, 0.001


@dataclass(frozen=True)
class LabelScores:
    score: NDArray[np.float64]  # the chance that the given label is wrong; NaN for a row without one
    flagged: NDArray[np.bool_]
    suggested: Indices
    true: NDArray[np.float64]  # (rows, classes): P(true class | row, given label)
    prior: NDArray[np.float64]  # (rows, classes): P(true class | row)
    disputed_rate: float  # the mean score before any check. It is no estimate of the noise rate, and no bound on it
    agreement: float  # the share of labels that the blend predicts
    has_signal: bool  # if not, nothing is flagged, and the scores only order the rows
    spared: Indices  # classes that would have been flagged nearly whole, and so are not flagged at all
    may_spare: bool = True  # not among rows that were selected for being doubtful

    def take(self, rows: Indices) -> "LabelScores":
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    def updated(self, rows: Indices, theirs: "LabelScores") -> "LabelScores":
        """With other scores for these rows."""
        arrays = {name: getattr(self, name).copy() for name in _BY_ROW}
        for name, values in arrays.items():
            values[rows] = getattr(theirs, name)
        return replace(theirs, **arrays)


_BY_ROW = ("score", "flagged", "suggested", "true", "prior")


def fit_and_score_labels(
    features: NDArray[np.floating], given: Indices, n_classes: int, *, seed: int = 0, folds: int = 5
) -> LabelScores:
    """Score the labels `given` (rows,) by scaled `features` (rows, width), on one thread."""
    groups = find_copies(features)
    fold_of = grouped_folds(given, groups, folds, generator("audit", "folds", seed))
    model_inputs = ModelInputs(features.astype(np.float32), groups, fold_of, seed)
    with threadpool_limits(1):
        pred_probs = cross_val_probabilities(model_inputs, one_hot(given, n_classes))
        # A few hits in a rare class are reason enough to check rows, but not to drop them unseen, as a recipe does.
        return score_labels(pred_probs, given, groups, by_rare_classes=False)


def find_copies(features: NDArray[np.floating], few: int = FEW_COPIES) -> Indices:
    """Numbers from 0 that copies share: equal rows, unless there are more than a `few` and chance explains it.

    Where a few levels make up every row, keeping equal rows apart would leave nothing to learn from.
    """
    prints = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(features, copy=False), index=False))[0]
    if prints.max() + 1 == len(prints):
        return prints.astype(np.int64)
    expected_matches = np.full(len(prints), float(len(prints)))
    for column in features.T:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        expected_matches *= (np.bincount(values)[values] - 1) / len(values)  # among the other rows
    by_chance = (expected_matches > MAX_CHANCE_MATCHES) & (np.bincount(prints)[prints] > few)
    return pd.factorize(np.where(by_chance, -1 - np.arange(len(prints)), prints))[0].astype(np.int64)


def score_labels(
    pred_probs: Sequence[NDArray[np.floating]], given: Indices, groups: Indices, *, by_rare_classes: bool = True
) -> LabelScores:
    """`pred_probs` are held-out probabilities, each (rows, classes). A missing label is -1."""
    posteriors, judged = fit_posteriors(pred_probs, given), given >= 0
    own = one_hot(given, posteriors.true.shape[1])
    evidence = mean_probs(pred_probs)[judged], given[judged], groups[judged]
    has_signal = shows_signal(*evidence) or (by_rare_classes and finds_a_rare_class(*evidence))
    true = posteriors.true
    if not has_signal:  # shrunk, so that the scores order the rows but none reaches a flag
        true = np.where(judged[:, None], own + (true - own) * FLAG_ABOVE / 2, true)
    score = np.where(judged, (true * (1 - own)).sum(axis=1), np.nan)
    flagged, suggested, spared = flags(true, given)
    rate = float(score[judged].mean()) if has_signal else 0.0
    agreement = float(np.mean(posteriors.given_probs.argmax(axis=1) == given, where=judged))
    return LabelScores(score, flagged, suggested, true, posteriors.prior, rate, agreement, has_signal, spared)


def mean_probs(pred_probs: Sequence[NDArray[np.floating]]) -> NDArray[np.float64]:
    """Without the copy of them all that `np.mean` would make."""
    return sum(pred_probs, np.zeros(pred_probs[0].shape)) / len(pred_probs)


def flags(
    true: NDArray[np.float64], given: Indices, asked: NDArray[np.bool_] | bool = False
) -> tuple[NDArray[np.bool_], Indices, Indices]:
    """Flags, suggested labels and spared classes. A class that a person was `asked` about is not spared."""
    own = one_hot(given, true.shape[1])
    others = true * (1 - own)
    flagged = (others.sum(axis=1) > FLAG_ABOVE) & (given >= 0)
    spared = np.flatnonzero((flagged @ own > MAX_OF_A_CLASS * own.sum(axis=0)) & ~np.asarray(asked))
    flagged &= ~np.isin(given, spared)
    return flagged, np.where(flagged | (given < 0), others.argmax(axis=1), given), spared


def shows_signal(pred_probs: NDArray[np.float64], given: Indices, groups: Indices) -> bool:
    """Whether the predictions clearly follow the labels, and the surest quarter is right more often than not.

    Each class is taken to keep most of its labels, so surest predictions that miss most show overlap, not noise.
    """
    own = one_hot(given, pred_probs.shape[1])
    together = ((pred_probs - pred_probs.mean(axis=0)) * (own - own.mean(axis=0))).sum(axis=1)
    enough_groups = len(np.unique(groups)) >= MIN_GROUPS
    covariance = mean_over_groups(together, groups if enough_groups else np.arange(len(given)))
    surest = np.argsort(-pred_probs.max(axis=1), kind="stable")[: 1 + len(given) // 4]
    # Twice the usual margin: rows predict each other, so by chance alone they agree more than independent ones.
    follows = covariance.value > max(2 * (covariance.value - covariance.low), 1e-6)
    return bool(follows and np.mean(pred_probs[surest].argmax(axis=1) == given[surest]) > 0.5)


def finds_a_rare_class(pred_probs: NDArray[np.float64], given: Indices, groups: Indices) -> bool:
    """Whether a rare class's labels gather among the rows that look most like it. A mean over all rows misses that."""
    firsts = np.unique(groups, return_index=True)[1]
    if len(firsts) >= MIN_GROUPS:  # a group's rows are one piece of evidence
        pred_probs, given = pred_probs[firsts], given[firsts]
    sizes = np.bincount(given)
    rare = np.flatnonzero((sizes > 0) & (sizes < min(RARE_SHARE, 0.5 / len(sizes)) * len(given)))
    if sizes.max() <= len(given) / 2:  # then the surest predictions may well miss, which shows overlap and not noise
        return False
    for label in rare:
        n_taken = np.unique(np.geomspace(1, sizes[label], 10).astype(int))
        hits = np.cumsum(given[np.argsort(-pred_probs[:, label], kind="stable")] == label)[n_taken - 1]
        if hypergeom.sf(hits - 1, len(given), sizes[label], n_taken).min() * len(rare) < RARE_SIGNIFICANCE:
            return True
    return False
