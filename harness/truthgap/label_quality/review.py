"""Pick the rows that a person should check, and learn from the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list, ward
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax
from scipy.stats import rankdata

from truthgap.base.hashing import generator
from truthgap.label_quality.base_models import (
    MAX_ROWS,
    Indices,
    Kernel,
    Matrix,
    ModelInputs,
    as_probs,
    distance_kernel,
    forest,
    held_out_probs,
    one_hot,
    relevance,
    sparse_linear,
    word_kernel,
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
CALM_DRAWS = 0.4  # the least share of a sample that goes to the less doubtful half, on which the rate depends
MAX_CANDIDATES = 3000  # of a long table, drawn at random, which are put in order of likeness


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
    score: Floats,
    open_rows: NDArray[np.bool_],
    count: int,
    n_likeliest: int,
    rng: np.random.Generator,
    likeness: Callable[[Indices], Indices] | None = None,
) -> Picks:
    """The likeliest errors, and a sample of the rest in which a row's chance follows how uncertain it is.

    Without `likeness` the sample is the best for the rate. With it, as `order_by_likeness`, it also teaches a model.
    """
    ranked = np.flatnonzero(open_rows)[np.argsort(-score[open_rows], kind="stable")]
    count, n_likeliest = min(count, len(ranked)), min(n_likeliest, len(ranked))
    rest, n_drawn = ranked[n_likeliest:], count - n_likeliest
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
    return Picks(np.concatenate([ranked[:n_likeliest], drawn])[order], order >= n_likeliest)


def order_by_likeness(model_inputs: ModelInputs, given: Indices, rows: Indices) -> Indices:
    """The `rows`, class by class, with similar ones side by side. A sample at equal steps then misses no region."""
    features, labels = model_inputs.features[rows], given[rows]
    points = np.arcsinh(features) * _feature_scales(model_inputs.features, given)
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return rows[np.concatenate([own[leaves_list(ward(points[own]))] if len(own) > 1 else own for own in by_class])]


def _feature_scales(features: NDArray[np.float32], given: Indices) -> NDArray[np.floating]:
    sample = generator("review scales").permutation(np.flatnonzero(given >= 0))[:MAX_ROWS]
    labels = np.unique(given[sample], return_inverse=True)[1]
    return relevance(features[sample], one_hot(labels, labels.max() + 1)) if labels.any() else np.ones(1)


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


# --- Learn from the answers: a Bayesian logistic regression of which labels are wrong.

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
    others = as_probs(_stacked(blind, opinions, own, answers) * (1 - own), 1e-12)  # where a wrong label belongs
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


def _stacked(blind: LabelScores, opinions: list[Floats], own: Matrix, answers: Matrix) -> Floats:
    """P(true class | row, given label), by a multinomial regression of the `answers`.

    Its terms are the given label, the logarithms of every opinion, and each pair of a given and a true class.
    """
    n_classes, checked = own.shape[1], answers.any(axis=1)
    beliefs = [as_probs(probs, least=0.1 / n_classes) for probs in (blind.prior, blind.true)]
    terms = np.array([own, *np.log([*beliefs, *opinions])], dtype=np.float32)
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

    start = np.zeros(len(terms) + n_classes + n_classes**2)
    found = minimize(loss, start, (terms[:, checked], answers[checked]), jac=True, method="L-BFGS-B")
    return softmax(logits(found.x, terms), axis=1)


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

    One kernel regression has the features alone. Another, and a forest, also have the given label and what was
    believed before the checks.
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
    informed = held_out_probs(_informed_kernel(model_inputs, blind, own), answers, model_inputs)
    return [as_probs(opinion, least=0.1 / answers.shape[1]) for opinion in (np.mean(smooth, axis=0), trees, informed)]


def _informed_kernel(model_inputs: ModelInputs, blind: LabelScores, own: Matrix) -> Kernel:
    """Rows are alike by their features and by what was believed of them, and twice as much if given the same label."""
    features, given = model_inputs.features, np.where(own.any(axis=1), own.argmax(axis=1), -1)
    views = [distance_kernel(features, "laplace", _feature_scales(features, given))]
    if model_inputs.words is not None:
        views.append(word_kernel(model_inputs.words))
    if model_inputs.embeddings is not None:
        views.append(distance_kernel(model_inputs.embeddings, "laplace"))
    sample = generator("review kernel").permutation(len(own))[:100]
    scatters = [np.diagonal(alike).mean() - alike.mean() + 1e-6 for alike in (view(sample, sample) for view in views)]
    prior, true = ((probs - probs.mean(axis=0)).astype(np.float32) for probs in (blind.prior, blind.true))

    def kernel(rows: Indices, others: Indices) -> Matrix:
        alike = np.mean([view(rows, others) / scatter for view, scatter in zip(views, scatters, strict=True)], axis=0)
        alike += prior[rows] @ prior[others].T
        return alike * (1 + own[rows] @ own[others].T) / 2 + true[rows] @ true[others].T

    return kernel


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
