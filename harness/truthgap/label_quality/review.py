"""Learn from the rows that a person has checked, by a Bayesian logistic regression of which labels are wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax
from scipy.stats import rankdata

from truthgap.label_quality.base_models import (
    MAX_ROWS,
    Indices,
    Matrix,
    ModelInputs,
    as_probs,
    distance_kernel,
    forest,
    held_out_probs,
    in_parts,
    one_hot,
    sparse_linear,
)
from truthgap.label_quality.likeness import informed_kernel
from truthgap.label_quality.scores import LabelScores, flags
from truthgap.stats import Interval
from truthgap.stats.intervals import checked_rate

Floats = NDArray[np.float64]

UNCHECKED = -1
# Priors, in log-odds: a mean and a standard deviation, or the latter alone.
OVERALL, SCORE_SLOPE, SECOND_OPINION, BY_CLASS, BY_SOURCE, STEP = 2.0, (0.8, 0.4), (0.3, 0.6), 1.0, 0.5, 0.3
STRATA = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_LEVEL_TERMS = 50
CHECKS_OF_A_CLASS = 5  # after which it may be flagged whole
MIN_FOR_SECOND_OPINION = 20
TRIED_SHARE = 0.3  # of the features, at each split: so few rows must find the few that matter
# Priors of the power of each opinion on the true class, as above, and of the terms for classes and their pairs.
POWER_ALONE, BLIND_POWER, OPINION_POWER, BY_PAIR = (0.5, 0.4), (0.1, 0.3), (0.3, 0.4), 0.7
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
    unsure: Sequence[int] = (),
) -> ReviewUpdate:
    """`verified` is a class, `UNCHECKED`, or the number of classes for one that is not among them.

    `sources` number each row's annotator or period, with -1 where that is unknown. `unsure` are rows that were asked
    about in vain.
    """
    n_classes, judged, checked = blind.true.shape[1], given >= 0, verified != UNCHECKED
    own, answers = one_hot(given, n_classes), one_hot(verified, n_classes)
    opinions = _second_opinions(model_inputs, blind, given, answers)
    supports = [(opinion * own).sum(axis=1)[judged] for opinion in opinions]
    design, offset = _terms(blind.score[judged], supports, given[judged], [source[judged] for source in sources])
    is_wrong = np.where(checked, verified != given, np.nan)[judged]
    found = checked_rate(design, offset, is_wrong)
    rate = found.rate
    # People are unsure of hard rows, which are no sample of the others. So the interval allows for either answer.
    if (is_unsure := np.isin(np.flatnonzero(judged), unsure)).any():
        least, most = (checked_rate(design, offset, np.where(is_unsure, answer, is_wrong)).rate for answer in (0, 1))
        rate = Interval(rate.value, min(least.low, rate.low), max(most.high, rate.high))
    score = np.full(len(given), np.nan)
    score[judged] = found.probs
    del design, supports

    wrong = checked & judged & (verified != given)
    others = as_probs(_stacked(blind, opinions, own, answers) * (1 - own), 1e-12)  # where a wrong label belongs
    true = np.where(judged[:, None], own * (1 - score[:, None]) + others * score[:, None], others)
    true = np.where(answers.any(axis=1, keepdims=True), answers, true)
    is_asked = checked @ own >= CHECKS_OF_A_CLASS
    flagged, suggested, spared = flags(true, given, asked=is_asked if blind.may_spare else True)
    flagged = np.where(checked, wrong, flagged)
    suggested = np.where(answers.any(axis=1), verified, suggested)
    learnt = replace(blind, score=score, flagged=flagged, suggested=suggested, true=true, spared=spared)
    # A later round picks by the second opinions too, so a row must look right both with those and without.
    doubts = [blind.score[judged], offset] if checked.sum() >= OPINIONS_STEER_FROM else [blind.score[judged]]
    return ReviewUpdate(learnt, rate if _is_spread(checked[judged], doubts) else None)


def true_accuracy(predicted: Indices, believed: Floats, score: Floats, given: Indices, verified: Indices) -> Interval:
    """The share of the judged rows whose true class is the `predicted` one, carried over from the checked rows.

    `believed` (rows, classes) is P(true class). Neither it nor the prediction may have seen the row's own check.
    `score` is that before any check: rows were picked by it, so the checked ones stand for others only given that.
    """
    judged = given >= 0
    log_odds = logit((1 - believed[np.arange(len(given)), predicted])[judged].clip(0.01, 0.99))
    differs = (predicted != given)[judged]
    terms = [
        np.full(len(log_odds), OVERALL),
        SCORE_SLOPE[1] * (log_odds - log_odds.mean()),
        BY_CLASS * (differs - differs.mean()),
        BY_SOURCE * _indicators(predicted[judged]),
        *_terms_of_score(score[judged]),
    ]
    is_missed = np.where(verified == UNCHECKED, np.nan, verified != predicted)[judged]
    missed = checked_rate(np.column_stack(terms), SCORE_SLOPE[0] * log_odds, is_missed).rate
    return Interval(1 - missed.value, 1 - missed.high, 1 - missed.low)


def _stacked(blind: LabelScores, opinions: list[Floats], own: Matrix, answers: Matrix) -> Floats:
    """P(true class | row, given label), by a multinomial regression of the `answers`.

    Its terms are the given label, the logarithms of every opinion, and each pair of a given and a true class.
    """
    n_classes, checked = own.shape[1], np.flatnonzero(answers.any(axis=1))

    def terms_of(rows: Indices) -> Matrix:
        beliefs = [as_probs(probs[rows], least=0.1 / n_classes) for probs in (blind.prior, blind.true)]
        return np.array([own[rows], *np.log([*beliefs, *(opinion[rows] for opinion in opinions)])], dtype=np.float32)

    # The priors' powers sum to about 1, which the opinions share once there are any.
    priors = [(0, OVERALL), *[BLIND_POWER if opinions else POWER_ALONE] * 2, *[OPINION_POWER] * len(opinions)]
    means, spreads = np.transpose(priors)

    def logits(vector: Floats, terms: Matrix) -> Floats:
        powers, biases, pairs = np.split(vector, [len(terms), len(terms) + n_classes])
        by_class = biases + terms[0] @ pairs.reshape(n_classes, n_classes)
        return np.tensordot(means + spreads * powers, terms, 1) + BY_PAIR * by_class

    def loss(vector: Floats, terms: Matrix, answers: Matrix) -> tuple[float, Floats]:
        log_probs = log_softmax(logits(vector, terms), axis=1)
        excess = np.exp(log_probs) - answers
        by_class = np.r_[excess.sum(axis=0), (terms[0].T @ excess).ravel()]
        gradient = vector + np.r_[spreads * np.tensordot(terms, excess, 2), BY_PAIR * by_class]
        return vector @ vector / 2 - (log_probs * answers).sum(), gradient

    start = np.zeros(len(priors) + n_classes + n_classes**2)
    found = minimize(loss, start, (terms_of(checked), answers[checked]), jac=True, method="L-BFGS-B")
    parts = in_parts(np.arange(len(own)), MAX_ROWS)
    return np.concatenate([softmax(logits(found.x, terms_of(part)), axis=1) for part in parts])


def _is_spread(checked: NDArray[np.bool_], doubts: list[Floats]) -> bool:
    """Whether enough of the checks are of rows that look right. If not, a rate would rest on the prior alone."""
    calm = np.all([doubt <= np.median(doubt) for doubt in doubts], axis=0)
    return bool(checked[calm].sum() >= min(max(MIN_CALM_CHECKS, MIN_CALM_SHARE * checked.sum()), calm.sum()))


def _second_opinions(
    model_inputs: ModelInputs | None, blind: LabelScores, given: Indices, answers: NDArray[np.float32]
) -> list[Floats]:
    """Models of the checked labels, which see mistakes that follow the features. Each row is held out.

    One kernel regression has the features alone. Another, and a forest, also have the given label and what was
    believed before the checks.
    """
    if model_inputs is None or answers.sum() < MIN_FOR_SECOND_OPINION:
        return []
    views = [view for view in (model_inputs.features, model_inputs.embeddings) if view is not None]
    smooth = [held_out_probs(distance_kernel(view, "laplace"), answers, model_inputs) for view in views]
    if model_inputs.words is not None:
        smooth.append(sparse_linear(model_inputs, answers))
    own = one_hot(given, answers.shape[1])
    extended = replace(model_inputs, features=np.hstack([model_inputs.features, own, blind.prior], dtype=np.float32))
    verified = np.where(answers.any(axis=1), answers.argmax(axis=1), -1)
    trees = forest(extended, verified, answers.shape[1], tried=TRIED_SHARE)
    del extended  # as large as the copy of the features that the next kernel makes
    informed = held_out_probs(informed_kernel(model_inputs, blind, given), answers, model_inputs)
    return [as_probs(opinion, least=0.1 / answers.shape[1]) for opinion in (np.mean(smooth, axis=0), trees, informed)]


def _terms(score: Floats, supports: list[Floats], given: Indices, sources: list[Indices]) -> tuple[Floats, Floats]:
    """The regression's terms, each scaled by its prior's standard deviation, and the priors' mean.

    `supports` are the second opinions' probabilities of the given label.
    """
    terms = [
        np.full(len(score), OVERALL),
        *_terms_of_score(score),
        BY_CLASS * _indicators(given),
        *(BY_SOURCE * _indicators(source) for source in sources),
    ]
    offset = SCORE_SLOPE[0] * _log_odds(score)
    for support in supports:
        against = -logit(support.clip(0.01, 0.99))
        against -= against.mean()
        terms.append(SECOND_OPINION[1] * against)
        offset += SECOND_OPINION[0] * against
    return np.column_stack(terms), offset


def _terms_of_score(score: Floats) -> list[Floats]:
    """A slope, and a step at each stratum of the ranking."""
    log_odds, steps = _log_odds(score), (rankdata(score) / len(score))[:, None] > np.array(STRATA)
    return [SCORE_SLOPE[1] * (log_odds - log_odds.mean()), STEP * (steps - steps.mean(axis=0))]


def _log_odds(score: Floats) -> Floats:
    return np.asarray(logit(score.clip(0.002, 0.998)))


def _indicators(levels: Indices) -> NDArray[np.bool_]:
    commonest = np.argsort(-np.bincount(levels[levels >= 0]), kind="stable")[:MAX_LEVEL_TERMS]
    return levels[:, None] == commonest
