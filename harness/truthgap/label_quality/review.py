"""Pick the rows that a person should check, and learn from the answers."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from scipy.stats import rankdata

from truthgap.label_quality.base_models import (
    Indices,
    ModelInputs,
    as_probs,
    distance_kernel,
    held_out_probs,
    one_hot,
    sparse_linear,
)
from truthgap.label_quality.scores import LabelScores, flags
from truthgap.stats import Interval
from truthgap.stats.intervals import checked_rate

Floats = NDArray[np.float64]

UNCHECKED = -1
# The share of a review that goes to the likeliest errors: as much as leaves the interval narrow, within these limits.
MIN_LIKELIEST, MAX_LIKELIEST = 0.1, 0.7
VARIANCE_TO_BEAT = 0.8  # as a share of a simple random sample's
HIDDEN_SHARE = 0.03  # of labels that are wrong although nothing speaks against them, for planning only

# Priors, in log-odds: a mean and a standard deviation, or the latter alone.
OVERALL, SCORE_SLOPE, SECOND_OPINION, BY_CLASS, STEP = 2.0, (0.8, 0.4), (0.2, 0.3), 0.7, 0.3
STRATA = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_CLASS_TERMS = 50
CHECKS_OF_A_CLASS = 5  # after which it may be flagged whole
MIN_FOR_SECOND_OPINION = 20
MIN_CALM_CHECKS = 3  # among the half of the rows that look least doubtful
WIDEST_RELIABLE = 0.2


@dataclass(frozen=True)
class Picks:
    rows: Indices  # in the order to check them, the two kinds mixed so that stopping early leaves a fair sample
    at_random: NDArray[np.bool_]


@dataclass(frozen=True)
class ReviewUpdate:
    label_scores: LabelScores
    rate: Interval  # of the judged rows, hidden errors included
    is_spread: bool  # whether rows that look right were checked too


def pick_rows(score: Floats, open_rows: NDArray[np.bool_], count: int, rng: np.random.Generator) -> Picks:
    """The likeliest errors, and a sample of the rest in which a row's chance follows how uncertain it is."""
    ranked = np.flatnonzero(open_rows)[np.argsort(-score[open_rows], kind="stable")]
    count, probs = min(count, len(ranked)), score[ranked] + HIDDEN_SHARE * (1 - score[ranked])
    spreads = np.sqrt(probs * (1 - probs) + 1e-4)
    n_likeliest = _affordable(probs, spreads, count) if count < len(ranked) else count
    # Ordering by a uniform number over the weight gives each row nearly its share of the sample (Pareto sampling).
    rest = spreads[n_likeliest:]
    inclusion = (rest * (count - n_likeliest) / rest.sum()).clip(1e-9, 0.999) if len(rest) else rest
    lots = logit(rng.random(len(rest))) - logit(inclusion)
    drawn = rng.permutation(ranked[n_likeliest:][np.argsort(lots)[: count - n_likeliest]])
    turns = np.concatenate([np.linspace(0, 1, n, endpoint=False) for n in (n_likeliest, len(drawn))])
    order = np.argsort(turns, kind="stable")
    return Picks(np.concatenate([ranked[:n_likeliest], drawn])[order], order >= n_likeliest)


def _affordable(probs: Floats, spreads: Floats, count: int) -> int:
    """The most rows to take from the top, given the variance that Neyman's allocation then leaves."""
    taken = np.arange(int(np.ceil(MIN_LIKELIEST * count)), int(MAX_LIKELIEST * count) + 1)
    if not len(taken):
        return count
    sums, squares = (np.cumsum(each[::-1])[::-1][taken] for each in (spreads, spreads**2))
    n_rows, mean = len(probs), probs.mean()
    simple = n_rows**2 * mean * (1 - mean) * (1 / count - 1 / n_rows)
    return int(taken[sums**2 / (count - taken) - squares <= VARIANCE_TO_BEAT * simple].max(initial=taken[0]))


def learn(blind: LabelScores, model_inputs: ModelInputs | None, given: Indices, verified: Indices) -> ReviewUpdate:
    """`verified` is a class, `UNCHECKED`, or the number of classes for one that is not among them."""
    n_classes, judged, checked = blind.true.shape[1], given >= 0, verified != UNCHECKED
    own, answers = one_hot(given, n_classes), one_hot(verified, n_classes)
    opinion = _second_opinion(model_inputs, answers)
    design, offset = _terms(blind.score[judged], (opinion * own).sum(axis=1)[judged], given[judged])
    found = checked_rate(design, offset, np.where(checked, verified != given, np.nan)[judged])
    score = np.full(len(given), np.nan)
    score[judged] = found.probs

    # Where the wrong labels of a class belong: as believed before, corrected by what the checks found.
    others = as_probs((as_probs(blind.true * (1 - own), 1e-12) + 0.2 / n_classes) * (1 - own), 1e-12)
    wrong = checked & judged & (verified != given)
    surprise = (own[wrong].T @ answers[wrong] + 0.5) / (own[wrong].T @ others[wrong] + 0.5)
    others = as_probs(others * np.where(judged[:, None], surprise[given], 1) * np.sqrt(opinion), 1e-12)
    true = np.where(judged[:, None], own * (1 - score[:, None]) + others * score[:, None], others)
    true = np.where(answers.any(axis=1, keepdims=True), answers, true)
    flagged, suggested, spared = flags(true, given, asked=checked @ own >= CHECKS_OF_A_CLASS)
    flagged = np.where(checked, wrong, flagged)
    suggested = np.where(answers.any(axis=1), verified, suggested)
    learnt = replace(blind, score=score, flagged=flagged, suggested=suggested, true=true, spared=spared)
    rate, calm = found.rate, judged & (blind.score <= np.nanmedian(blind.score))
    is_spread = bool(checked[calm].sum() >= min(MIN_CALM_CHECKS, calm.sum()))
    if not is_spread:  # then nothing but the prior says that any unchecked label is wrong
        rate = replace(rate, low=float(wrong.sum() / judged.sum()))
    reliable = is_spread and rate.high - rate.low <= WIDEST_RELIABLE
    return ReviewUpdate(replace(learnt, noise_rate=rate.value, reliable=reliable), rate, is_spread)


def _second_opinion(model_inputs: ModelInputs | None, answers: NDArray[np.float32]) -> Floats:
    """Models of the checked labels alone, which see mistakes that follow the features. Each row is held out."""
    if model_inputs is None or answers.sum() < MIN_FOR_SECOND_OPINION:
        return as_probs(np.ones(answers.shape))
    views = [view for view in (model_inputs.features, model_inputs.embeddings) if view is not None]
    opinions = [held_out_probs(distance_kernel(view, "laplace"), answers, model_inputs) for view in views]
    if model_inputs.words is not None:
        opinions.append(sparse_linear(model_inputs, answers))
    return as_probs(np.mean(opinions, axis=0), least=0.1 / answers.shape[1])


def _terms(score: Floats, opinion: Floats, given: Indices) -> tuple[Floats, Floats]:
    """The regression's terms, each scaled by its prior's standard deviation, and the priors' mean."""
    log_odds, against = logit(score.clip(0.002, 0.998)), -logit(opinion.clip(0.01, 0.99))
    against -= against.mean()
    commonest = np.argsort(-np.bincount(given), kind="stable")[:MAX_CLASS_TERMS]
    steps = (rankdata(score) / len(score))[:, None] > np.array(STRATA)
    terms = [
        np.full(len(score), OVERALL),
        SCORE_SLOPE[1] * (log_odds - log_odds.mean()),
        SECOND_OPINION[1] * against,
        BY_CLASS * (given[:, None] == commonest),
        STEP * (steps - steps.mean(axis=0)),
    ]
    return np.column_stack(terms), SCORE_SLOPE[0] * log_odds + SECOND_OPINION[0] * against
