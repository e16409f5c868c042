"""From held-out predictions to the chance that each given label is wrong.

A transition matrix takes true classes to given ones. The base models predict given labels, so it is undone in their
predictions, which are then blended into P(true class | row). Matrix and blend are fitted together to the given
labels. Disagreement that remains where the base models are surest is thus explained as noise, and disagreement where
classes overlap as doubt, which keeps most hard rows from being counted as wrong ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from truthgap.base.hashing import generator
from truthgap.datasets.noise import transition_matrix

Floats = NDArray[np.float64]

# Added before the logarithm, so that no base model can veto a class.
FLOOR = 0.02
# Undoing the noise can give a negative probability, which a softplus of this width lifts above zero.
SOFTPLUS_WIDTH = 0.03
FITTED_ROWS = 10_000
# Of a class. Past a half nothing would say which class is which, and the matrix might have no inverse.
HIGHEST_RATE = 0.499
# The priors, each of which a few hundred telling rows outweigh.
PRIOR_RIGHT, PRIOR_WRONG = 8, 4  # rows with a right and a wrong label, shared among the classes
PRIOR_DESTINATIONS = 2  # wrong labels of each class, spread evenly over the others
RATE_SPREAD = 0.03  # how far the classes' noise rates usually differ
LOG_ODDS_UNRELATED = -6.0  # that they have nothing in common, as when only one class is mislabelled
SHARPNESS = 2  # the weights' sum: base models trained on noisy labels are less sure than they could be
WEIGHT_PRECISION, SHARPNESS_PRECISION, BIAS_PRECISION = 5, 3, 3  # of their normal priors
# A class with less than this part of an even share has a `commonness` below 1, which scales two things down. Its floor
# and softplus would exceed its probability in most rows, and flatten what the base models know of it. And its prior
# rows would outweigh its own, and call a third of them mislabelled: it takes the other classes' rate instead.
RARE_BELOW = 1 / 6
_BOUND = 12  # of every parameter, all being logarithms or log-odds


@dataclass(frozen=True)
class Posteriors:
    """Each of shape (rows, classes)."""

    true: Floats  # P(true class | row, given label)
    given_probs: Floats  # P(given class | row)
    prior: Floats  # P(true class | row)


def fit_posteriors(
    pred_probs: Sequence[NDArray[np.floating]] | Floats, given: NDArray[np.int64], *, all_common: bool = False
) -> Posteriors:
    """`pred_probs` are each base model's held-out probabilities (rows, classes). A missing label is -1."""
    judged = given >= 0
    sample = np.sort(generator("audit", "noise model").permutation(np.flatnonzero(judged))[:FITTED_ROWS])
    sampled, labels = _of_rows(pred_probs, sample).astype(float), given[sample]
    sizes = np.bincount(given[judged], minlength=sampled.shape[2]).clip(min=1)
    commonness = 1.0 if all_common else np.minimum(1, sizes / sizes.mean() / RARE_BELOW) ** 2
    # The posterior often has several modes: wrong labels, and classes that overlap. Each start finds the nearest.
    symmetric = transition_matrix("symmetric", 0.2, sampled.shape[2])
    starts = [symmetric, _from_anchors(sampled, labels), _from_confusions(sampled, labels)]
    fits = [NoiseModel.starting_at(len(pred_probs), start, commonness).fitted(sampled, labels) for start in starts]
    model = min(fits, key=lambda fit: fit.loss(sampled, labels)[0])
    parts = np.array_split(np.arange(len(given)), 1 + len(given) // FITTED_ROWS)
    prior = np.concatenate([model.true_probabilities(_of_rows(pred_probs, part)) for part in parts])
    true = prior.copy()
    true[judged] = model.posterior(prior[judged], given[judged])
    return Posteriors(true, prior @ model.transition, prior)


def _of_rows(pred_probs: Sequence[NDArray[np.floating]] | Floats, rows: NDArray[np.int64]) -> Floats:
    """Shape (base models, rows, classes)."""
    return np.stack([probs[rows] for probs in pred_probs])


def _from_anchors(pred_probs: Floats, given: NDArray[np.int64]) -> Floats:
    """A rough transition matrix: the given labels of the rows most surely in each class."""
    n_classes = pred_probs.shape[2]
    surest, sizes = np.argsort(-pred_probs.mean(axis=0).T, kind="stable"), np.bincount(given, minlength=n_classes)
    anchors = [rows[: max(1, size // 2)] for rows, size in zip(surest, sizes, strict=True)]
    counts = np.array([np.bincount(given[rows], minlength=n_classes) for rows in anchors]) + 0.5 / n_classes
    return counts / counts.sum(axis=1, keepdims=True)


def _from_confusions(pred_probs: Floats, given: NDArray[np.int64]) -> Floats:
    """Heavy noise, in which each class goes mostly to the one that it is most often given instead."""
    same = np.eye(pred_probs.shape[2])
    counts = (same[pred_probs.mean(axis=0).argmax(axis=1)].T @ same[given] + 0.5 / len(same)) ** 2 * (1 - same)
    return 0.65 * same + 0.35 * counts / counts.sum(axis=1, keepdims=True)


class NoiseModel:
    """`vector` holds the base models' log weights, the classes' biases and rates, and where their wrong labels go."""

    def __init__(self, vector: Floats, n_classes: int, commonness: Floats | float = 1.0) -> None:
        self.vector, self.same, self.commonness = vector, np.eye(n_classes, dtype=bool), commonness
        ends = np.cumsum([len(vector) - n_classes * (n_classes + 2), n_classes, n_classes])
        log_weights, self.biases, rate_logits, destination_logits = np.split(vector, ends)
        self.weights, self.rates = np.exp(log_weights), HIGHEST_RATE * expit(rate_logits)
        # log P(given class | true class, the label is wrong)
        self.log_destinations = log_softmax(np.where(self.same, -1e3, destination_logits.reshape(n_classes, -1)), 1)
        self.destinations = np.exp(self.log_destinations)
        self.transition = np.where(self.same, 1 - self.rates, self.rates[:, None] * self.destinations)
        self.inverse = np.linalg.inv(self.transition)
        self.prior_count = PRIOR_DESTINATIONS / (n_classes - 1)

    @classmethod
    def starting_at(cls, n_models: int, transition: Floats, commonness: Floats | float = 1.0) -> Self:
        log_weights = np.full(n_models, np.log(SHARPNESS / n_models))
        rate_logits = logit((1 - transition.diagonal()).clip(0.01, 0.45) / HIGHEST_RATE)
        parts = [log_weights, np.zeros(len(transition)), rate_logits, np.log(transition).ravel()]
        return cls(np.concatenate(parts), len(transition), commonness)

    def fitted(self, pred_probs: Floats, given: NDArray[np.int64]) -> "NoiseModel":
        """At the nearest mode of the posterior."""
        # The data curve the loss along each parameter about as much as there are rows that it bears on.
        n_classes = len(self.same)
        scales = np.concatenate(
            [
                np.ones(len(self.weights)),
                np.full(n_classes, n_classes**0.5),  # biases
                np.full(n_classes, 2 * n_classes**0.5),  # rates
                np.full(n_classes**2, 2 * n_classes),  # destinations
            ]
        )

        def model_at(scaled: Floats) -> NoiseModel:
            return NoiseModel((scaled * scales).clip(-_BOUND, _BOUND), n_classes, self.commonness)

        def loss(scaled: Floats) -> tuple[float, Floats]:
            value, gradient = model_at(scaled).loss(pred_probs, given)
            return value, gradient * scales

        options = {"maxiter": 100, "ftol": 1e-7, "gtol": 2e-5}
        found = minimize(loss, self.vector / scales, jac=True, method="L-BFGS-B", options=options)
        return model_at(found.x)

    def true_probabilities(self, pred_probs: NDArray[np.floating]) -> Floats:
        inverted, _ = self._invert_noise(pred_probs)
        return softmax(np.tensordot(self.weights, np.log(inverted), 1) + self.biases, axis=1)

    def loss(self, pred_probs: Floats, given: NDArray[np.int64]) -> tuple[float, Floats]:
        """Minus the log posterior a row, and its gradient. `d_x` is the derivative of the log posterior by x.

        With T the transition matrix and p_m the probabilities of base model m, a row's prior is
        softmax(sum_m weight_m log(softplus(p_m T^-1)) + biases), and its likelihood is (prior T)[given].
        """
        inverted, slopes = self._invert_noise(pred_probs)
        logs = np.log(inverted)
        prior = softmax(np.tensordot(self.weights, logs, 1) + self.biases, axis=1)
        joint = prior * self.transition.T[given]
        likelihoods = joint.sum(axis=1, keepdims=True)
        surprise = joint / likelihoods - prior

        slopes *= self.weights[:, None, None] * surprise / inverted
        d_inverse = np.tensordot(pred_probs, slopes, ([0, 1], [0, 1]))
        d_transition = (prior / likelihoods).T @ self.same[given] - self.inverse.T @ d_inverse @ self.inverse.T
        log_prior, d_weights, d_biases, d_rates = self._log_prior()
        d_weights += np.tensordot(logs, surprise, 2)
        d_biases += surprise.sum(axis=0)
        d_rates += (d_transition * self.destinations).sum(axis=1) - d_transition.diagonal()
        d_logs = np.where(self.same, 0, d_transition * self.transition + self.prior_count)
        gradient = [
            d_weights * self.weights,
            d_biases,
            d_rates * self.rates * (1 - self.rates / HIGHEST_RATE),
            (d_logs - self.destinations * d_logs.sum(axis=1, keepdims=True)).ravel(),
        ]
        return -(np.log(likelihoods).sum() + log_prior) / len(given), -np.concatenate(gradient) / len(given)

    def posterior(self, prior: Floats, given: NDArray[np.int64]) -> Floats:
        """Bayes' rule. Each row is left out of the count of where wrong labels go, or it would vouch for itself."""
        own, joint = self.same[given], prior * self.transition.T[given]
        wrong = np.where(own, 0, joint / joint.sum(axis=1, keepdims=True))
        counts = ~self.same * self.prior_count + own.T @ wrong  # (given class, true class)
        goes_here = (counts[given] - wrong) / (counts.sum(axis=0) - wrong)
        joint = prior * np.where(own, 1 - self.rates, self.rates * goes_here)
        return joint / joint.sum(axis=1, keepdims=True)

    def _invert_noise(self, pred_probs: NDArray[np.floating]) -> tuple[Floats, Floats]:
        """Each base model's probabilities of the true classes, and the slope of the softplus at each."""
        widths, floors = SOFTPLUS_WIDTH * self.commonness, FLOOR * self.commonness
        straight = pred_probs @ (self.inverse / widths)
        grown = np.exp(straight.clip(-40, 40))
        return widths * (np.log(1 + grown) + (straight - 40).clip(min=0)) + floors, grown / (1 + grown)

    def _log_prior(self) -> tuple[float, Floats, Floats, Floats]:
        """And its derivatives by the weights, the biases and the rates."""
        rates, weights, total = self.rates, self.weights, self.weights.sum()
        votes = self.commonness / np.mean(self.commonness)  # on the rate that the classes share
        apart = (rates - np.mean(votes * rates)) / RATE_SPREAD
        alike, pull = -2 * np.log1p(apart**2).sum(), -4 * apart / (1 + apart**2) / RATE_SPREAD
        value = (
            np.mean(self.commonness * (PRIOR_RIGHT * np.log1p(-rates) + PRIOR_WRONG * np.log(rates)))
            + np.logaddexp(alike, LOG_ODDS_UNRELATED)
            + self.prior_count * self.log_destinations[~self.same].sum()
            - WEIGHT_PRECISION / 2 * np.sum((weights - weights.mean()) ** 2)
            - SHARPNESS_PRECISION / 2 * np.log(total / SHARPNESS) ** 2
            - BIAS_PRECISION / 2 * np.sum(self.biases**2)
        )
        d_rates = self.commonness * (PRIOR_WRONG / rates - PRIOR_RIGHT / (1 - rates)) / len(rates)
        d_rates += expit(alike - LOG_ODDS_UNRELATED) * (pull - votes * pull.mean())
        d_weights = (
            -WEIGHT_PRECISION * (weights - weights.mean()) - SHARPNESS_PRECISION * np.log(total / SHARPNESS) / total
        )
        return float(value), d_weights, -BIAS_PRECISION * self.biases, d_rates
