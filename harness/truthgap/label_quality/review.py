"""Pick the rows that a person should check, and learn from the answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax
from scipy.stats import rankdata

from truthgap.label_quality.base_models import (
    Indices,
    ModelInputs,
    as_probs,
    distance_kernel,
    forest,
    held_out_probs,
    one_hot,
    sparse_linear,
)
from truthgap.label_quality.scores import LabelScores, flags
from truthgap.stats import Interval
from truthgap.stats.intervals import checked_rate

Floats = NDArray[np.float64]

# --- Pick rows: the likeliest errors, a random sample of the rest, or both.

Aim = Literal["both", "errors", "rate"]

# Of a review for both aims, the flagged rows take as much as they need, within these shares.
MIN_LIKELIEST, MAX_LIKELIEST = 0.3, 0.6
DOUBTFUL_ABOVE = 0.05  # a lower score is no reason to look at a row
HIDDEN_SHARE = 0.1  # of labels that are wrong although nothing speaks against them, for planning only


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


def pick_rows(
    score: Floats, open_rows: NDArray[np.bool_], count: int, n_likeliest: int, rng: np.random.Generator
) -> Picks:
    """The likeliest errors, and a sample of the rest in which a row's chance follows how uncertain it is."""
    ranked = np.flatnonzero(open_rows)[np.argsort(-score[open_rows], kind="stable")]
    count, n_likeliest = min(count, len(ranked)), min(n_likeliest, len(ranked))
    rest = ranked[n_likeliest:]
    probs = HIDDEN_SHARE + (1 - 2 * HIDDEN_SHARE) * score[rest]
    spreads = np.sqrt(probs * (1 - probs))  # Neyman's allocation
    n_drawn = count - n_likeliest
    if n_drawn * spreads.max(initial=0) > spreads.sum():  # a row would be drawn twice
        spreads = np.ones(len(rest))
    # Equal steps along the ranking from a random start, so that even a small sample has rows of every kind.
    marks = (np.arange(n_drawn) + rng.random()) * spreads.sum() / max(n_drawn, 1)
    drawn = rng.permutation(rest[np.searchsorted(spreads.cumsum(), marks)])
    turns = np.concatenate([np.linspace(0, 1, n, endpoint=False) for n in (n_likeliest, len(drawn))])
    order = np.argsort(turns, kind="stable")
    return Picks(np.concatenate([ranked[:n_likeliest], drawn])[order], order >= n_likeliest)


# --- Learn from the answers: a Bayesian logistic regression of which labels are wrong.

UNCHECKED = -1
# Priors, in log-odds: a mean and a standard deviation, or the latter alone.
OVERALL, SCORE_SLOPE, SECOND_OPINION, BY_CLASS, BY_SOURCE, STEP = 2.0, (0.8, 0.4), (0.3, 0.6), 1.0, 0.5, 0.3
STRATA = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_LEVEL_TERMS = 50
CHECKS_OF_A_CLASS = 5  # after which it may be flagged whole
MIN_FOR_SECOND_OPINION = 20
TRIED_SHARE = 0.3  # of the features, at each split: so few rows must find the few that matter
# Of the power of each opinion on where wrong labels belong: the prior means, and their standard deviation.
BLIND_POWER, SECOND_POWER, POWER_SPREAD = 1.0, 0.5, 0.5
# A rate needs this many checks, and this share of all, among the half of the rows that look least doubtful.
MIN_CALM_CHECKS, MIN_CALM_SHARE = 3, 0.08
OPINIONS_STEER_FROM = 50  # checks. With fewer, the second opinions are mostly chance
WIDEST_RELIABLE = 0.2


@dataclass(frozen=True)
class ReviewUpdate:
    label_scores: LabelScores
    rate: Interval | None  # of the judged rows, hidden errors included. None unless rows that look right were checked


def learn(
    blind: LabelScores,
    model_inputs: ModelInputs | None,
    given: Indices,
    verified: Indices,
    sources: Sequence[Indices] = (),
) -> ReviewUpdate:
    """`verified` is a class, `UNCHECKED`, or the number of classes for one that is not among them.

    `sources` number each row's annotator or period, with -1 where that is unknown.
    """
    n_classes, judged, checked = blind.true.shape[1], given >= 0, verified != UNCHECKED
    own, answers = one_hot(given, n_classes), one_hot(verified, n_classes)
    opinions = _second_opinions(model_inputs, blind, own, answers)
    supports = [(opinion * own).sum(axis=1)[judged] for opinion in opinions]
    design, offset = _terms(blind.score[judged], supports, given[judged], [source[judged] for source in sources])
    found = checked_rate(design, offset, np.where(checked, verified != given, np.nan)[judged])
    score = np.full(len(given), np.nan)
    score[judged] = found.probs

    wrong = checked & judged & (verified != given)
    others = _destinations(blind, opinions, own, answers * wrong[:, None])
    true = np.where(judged[:, None], own * (1 - score[:, None]) + others * score[:, None], others)
    true = np.where(answers.any(axis=1, keepdims=True), answers, true)
    is_asked = checked @ own >= CHECKS_OF_A_CLASS
    flagged, suggested, spared = flags(true, given, asked=is_asked if blind.may_spare else True)
    flagged = np.where(checked, wrong, flagged)
    suggested = np.where(answers.any(axis=1), verified, suggested)
    learnt = replace(blind, score=score, flagged=flagged, suggested=suggested, true=true, spared=spared)
    # A later round picks by the second opinions too, so the checks must be spread both with those and without.
    doubts = [blind.score[judged], offset] if checked.sum() >= OPINIONS_STEER_FROM else [blind.score[judged]]
    return ReviewUpdate(learnt, found.rate if _is_spread(checked[judged], doubts) else None)


def true_accuracy(predicted: Indices, believed: Floats, given: Indices, verified: Indices) -> Interval:
    """The share of the judged rows whose true class is the `predicted` one, carried over from the checked rows.

    `believed` (rows, classes) is P(true class). Neither it nor the prediction may have seen the row's own check.
    """
    judged = given >= 0
    log_odds = logit((1 - believed[np.arange(len(given)), predicted])[judged].clip(0.01, 0.99))
    differs = (predicted != given)[judged]
    terms = [
        np.full(len(log_odds), OVERALL),
        SCORE_SLOPE[1] * (log_odds - log_odds.mean()),
        BY_CLASS * (differs - differs.mean()),
        BY_SOURCE * _indicators(predicted[judged]),
    ]
    is_missed = np.where(verified == UNCHECKED, np.nan, verified != predicted)[judged]
    missed = checked_rate(np.column_stack(terms), SCORE_SLOPE[0] * log_odds, is_missed).rate
    return Interval(1 - missed.value, 1 - missed.high, 1 - missed.low)


def _destinations(blind: LabelScores, opinions: list[Floats], own: NDArray[np.float32], corrections: Floats) -> Floats:
    """P(true class | row, its label is wrong): the opinions' product, weighed by how they foretold `corrections`."""
    n_classes, wrong = own.shape[1], corrections.any(axis=1)
    logs = np.log([as_probs(blind.true * (1 - own), 1e-12) + 0.2 / n_classes, *opinions])
    means = np.array([BLIND_POWER, *[SECOND_POWER] * len(opinions)])
    logs_of_wrong, barred = logs[:, wrong], 100 * own

    def loss(powers: Floats) -> float:
        log_probs = log_softmax(np.tensordot(powers, logs_of_wrong, 1) - barred[wrong], axis=1)
        return float(np.square((powers - means) / POWER_SPREAD).sum() / 2 - (log_probs * corrections[wrong]).sum())

    powers = minimize(loss, means, bounds=[(0, 5)] * len(means)).x
    probs = softmax(np.tensordot(powers, logs, 1) - barred, axis=1)
    # What is left: pairs of classes that the checks found more or less often than was foretold.
    surprise = (own[wrong].T @ corrections[wrong] + 0.5) / (own[wrong].T @ probs[wrong] + 0.5)
    return as_probs(probs * np.where(own.any(axis=1, keepdims=True), own @ surprise, 1), 1e-12)


def _is_spread(checked: NDArray[np.bool_], doubts: list[Floats]) -> bool:
    """Whether enough of the checks are of rows that look right. If not, a rate would rest on the prior alone."""
    for doubt in doubts:
        calm = doubt <= np.median(doubt)
        if checked[calm].sum() < min(max(MIN_CALM_CHECKS, MIN_CALM_SHARE * checked.sum()), calm.sum()):
            return False
    return True


def _second_opinions(
    model_inputs: ModelInputs | None, blind: LabelScores, own: NDArray[np.float32], answers: NDArray[np.float32]
) -> list[Floats]:
    """Models of the checked labels, which see mistakes that follow the features. Each row is held out.

    A smooth one has the features alone. A forest also has the given label, and what was believed before the checks.
    """
    if model_inputs is None or answers.sum() < MIN_FOR_SECOND_OPINION:
        return []
    views = [view for view in (model_inputs.features, model_inputs.embeddings) if view is not None]
    smooth = [held_out_probs(distance_kernel(view, "laplace"), answers, model_inputs) for view in views]
    if model_inputs.words is not None:
        smooth.append(sparse_linear(model_inputs, answers))
    extended = replace(model_inputs, features=np.hstack([model_inputs.features, own, blind.prior], dtype=np.float32))
    verified = np.where(answers.any(axis=1), answers.argmax(axis=1), -1)
    trees = forest(extended, verified, answers.shape[1], tried=TRIED_SHARE)
    return [as_probs(opinion, least=0.1 / answers.shape[1]) for opinion in (np.mean(smooth, axis=0), trees)]


def _terms(score: Floats, supports: list[Floats], given: Indices, sources: list[Indices]) -> tuple[Floats, Floats]:
    """The regression's terms, each scaled by its prior's standard deviation, and the priors' mean.

    `supports` are the second opinions' probabilities of the given label.
    """
    log_odds = logit(score.clip(0.002, 0.998))
    steps = (rankdata(score) / len(score))[:, None] > np.array(STRATA)
    terms = [
        np.full(len(score), OVERALL),
        SCORE_SLOPE[1] * (log_odds - log_odds.mean()),
        STEP * (steps - steps.mean(axis=0)),
        BY_CLASS * _indicators(given),
        *(BY_SOURCE * _indicators(source) for source in sources),
    ]
    offset = SCORE_SLOPE[0] * log_odds
    for support in supports:
        against = -logit(support.clip(0.01, 0.99))
        against -= against.mean()
        terms.append(SECOND_OPINION[1] * against)
        offset += SECOND_OPINION[0] * against
    return np.column_stack(terms), offset


def _indicators(levels: Indices) -> NDArray[np.bool_]:
    commonest = np.argsort(-np.bincount(levels[levels >= 0]), kind="stable")[:MAX_LEVEL_TERMS]
    return levels[:, None] == commonest
