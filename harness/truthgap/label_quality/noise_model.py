"""From held-out predictions to the chance that each given label is wrong.

A transition matrix takes true classes to given ones. The witnesses predict given labels, so it is undone in their
predictions, which are then blended into P(true class | row). Matrix and blend are fitted together to the given
labels. Disagreement that remains where the witnesses are surest is thus explained as noise, and disagreement where
classes overlap as doubt, which keeps most hard rows from being counted as wrong ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from truthgap.base.hashing import generator
from truthgap.datasets.noise import transition_matrix

Floats = NDArray[np.float64]

# Added before the logarithm, so that no witness can veto a class.
FLOOR = 0.02
# Undoing the noise can give a negative probability, which is bent up to zero over about this range.
BEND = 0.03
FITTED_ROWS = 10_000
# Of a class. Past a half nothing would say which class is which, and the matrix might have no inverse.
HIGHEST_RATE = 0.499
# The priors, each of which a few hundred telling rows outweigh.
PRIOR_RIGHT, PRIOR_WRONG = 8, 4  # rows with a right and a wrong label, shared among the classes
PRIOR_DESTINATIONS = 2  # wrong labels of each class, spread evenly over the others
RATE_SPREAD = 0.03  # how far the classes' noise rates usually differ
LOG_ODDS_UNRELATED = -6.0  # that they have nothing in common, as when only one class is mislabelled
SHARPNESS = 2  # the weights' sum: witnesses trained on noisy labels are less sure than they could be
_BOUND = 12  # of every parameter, all being logarithms or log-odds


@dataclass(frozen=True)
class Posteriors:
    """Each of shape (rows, classes)."""

    true: Floats  # P(true class | row, given label)
    given: Floats  # P(given class | row)
    prior: Floats  # P(true class | row)


def beliefs_from(predictions: NDArray[np.floating], given: NDArray[np.int64]) -> Posteriors:
    """`predictions` are held-out probabilities (witnesses, rows, classes). A missing label is -1."""
    judged = given >= 0
    sample = np.sort(generator("audit", "noise model").permutation(np.flatnonzero(judged))[:FITTED_ROWS])
    evidence, labels = predictions[:, sample].astype(float), given[sample]
    # The posterior often has several modes: wrong labels, and classes that overlap. Each start finds the nearest.
    symmetric = transition_matrix("symmetric", 0.2, predictions.shape[2])
    starts = [symmetric, _from_anchors(evidence, labels), _from_confusions(evidence, labels)]
    fits = [NoiseModel.starting_at(len(predictions), start).fitted(evidence, labels) for start in starts]
    model = min(fits, key=lambda fit: fit.loss(evidence, labels)[0])
    parts = np.array_split(predictions, 1 + len(given) // FITTED_ROWS, axis=1)
    prior = np.concatenate([model.true_probabilities(part) for part in parts])
    true = prior.copy()
    true[judged] = model.posterior(prior[judged], given[judged])
    return Posteriors(true, prior @ model.transition, prior)


def _from_anchors(predictions: Floats, given: NDArray[np.int64]) -> Floats:
    """A rough transition matrix: the given labels of the rows most surely in each class."""
    n_classes = predictions.shape[2]
    surest, sizes = np.argsort(-predictions.mean(axis=0).T, kind="stable"), np.bincount(given, minlength=n_classes)
    anchors = [rows[: max(1, size // 2)] for rows, size in zip(surest, sizes, strict=True)]
    counts = np.array([np.bincount(given[rows], minlength=n_classes) for rows in anchors]) + 0.5 / n_classes
    return counts / counts.sum(axis=1, keepdims=True)


def _from_confusions(predictions: Floats, given: NDArray[np.int64]) -> Floats:
    """Heavy noise, in which each class goes mostly to the one that it is most often given instead."""
    same = np.eye(predictions.shape[2])
    counts = (same[predictions.mean(axis=0).argmax(axis=1)].T @ same[given] + 0.5 / len(same)) ** 2 * (1 - same)
    return 0.65 * same + 0.35 * counts / counts.sum(axis=1, keepdims=True)


class NoiseModel:
    """`vector` holds the witnesses' log weights, the classes' biases and rates, and where their wrong labels go."""

    def __init__(self, vector: Floats, n_classes: int) -> None:
        self.vector, self.same = vector, np.eye(n_classes, dtype=bool)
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
    def starting_at(cls, n_witnesses: int, transition: Floats) -> Self:
        log_weights = np.full(n_witnesses, np.log(SHARPNESS / n_witnesses))
        rate_logits = logit((1 - transition.diagonal()).clip(0.01, 0.45) / HIGHEST_RATE)
        parts = [log_weights, np.zeros(len(transition)), rate_logits, np.log(transition).ravel()]
        return cls(np.concatenate(parts), len(transition))

    def fitted(self, evidence: Floats, given: NDArray[np.int64]) -> "NoiseModel":
        """At the nearest mode of the posterior."""
        # The data curve the loss along each parameter about as much as there are rows that it bears on.
        n_classes = len(self.same)
        steps = np.ones(len(self.vector))
        steps[-n_classes * (n_classes + 2) :], steps[-n_classes * (n_classes + 1) :] = (
            n_classes**0.5,
            2 * n_classes**0.5,
        )
        steps[-(n_classes**2) :] = 2 * n_classes

        def loss(scaled: Floats) -> tuple[float, Floats]:
            value, gradient = NoiseModel((scaled * steps).clip(-_BOUND, _BOUND), n_classes).loss(evidence, given)
            return value, gradient * steps

        options = {"maxiter": 100, "ftol": 1e-7, "gtol": 2e-5}
        found = minimize(loss, self.vector / steps, jac=True, method="L-BFGS-B", options=options)
        return NoiseModel((found.x * steps).clip(-_BOUND, _BOUND), n_classes)

    def true_probabilities(self, evidence: NDArray[np.floating]) -> Floats:
        bent, _ = self._undone(evidence)
        return softmax(np.tensordot(self.weights, np.log(bent), 1) + self.biases, axis=1)

    def loss(self, evidence: Floats, given: NDArray[np.int64]) -> tuple[float, Floats]:
        """Minus the log posterior a row, and its gradient."""
        bent, slopes = self._undone(evidence)
        logs = np.log(bent)
        true = softmax(np.tensordot(self.weights, logs, 1) + self.biases, axis=1)
        joint = true * self.transition.T[given]
        likelihoods = joint.sum(axis=1, keepdims=True)
        surprise = joint / likelihoods - true

        slopes *= self.weights[:, None, None] * surprise / bent
        by_inverse = np.tensordot(evidence, slopes, ([0, 1], [0, 1]))
        by_transition = (true / likelihoods).T @ self.same[given] - self.inverse.T @ by_inverse @ self.inverse.T
        log_prior, by_weights, by_biases, by_rates = self._log_prior()
        by_weights += np.tensordot(logs, surprise, 2)
        by_biases += surprise.sum(axis=0)
        by_rates += (by_transition * self.destinations).sum(axis=1) - by_transition.diagonal()
        by_logs = np.where(self.same, 0, by_transition * self.transition + self.prior_count)
        gradient = [
            by_weights * self.weights,
            by_biases,
            by_rates * self.rates * (1 - self.rates / HIGHEST_RATE),
            (by_logs - self.destinations * by_logs.sum(axis=1, keepdims=True)).ravel(),
        ]
        return -(np.log(likelihoods).sum() + log_prior) / len(given), -np.concatenate(gradient) / len(given)

    def posterior(self, true: Floats, given: NDArray[np.int64]) -> Floats:
        """Bayes' rule. Each row is left out of the count of where wrong labels go, or it would vouch for itself."""
        own, joint = self.same[given], true * self.transition.T[given]
        wrong = np.where(own, 0, joint / joint.sum(axis=1, keepdims=True))
        counts = ~self.same * self.prior_count + own.T @ wrong  # (given class, true class)
        goes_here = (counts[given] - wrong) / (counts.sum(axis=0) - wrong)
        joint = true * np.where(own, 1 - self.rates, self.rates * goes_here)
        return joint / joint.sum(axis=1, keepdims=True)

    def _undone(self, evidence: NDArray[np.floating]) -> tuple[Floats, Floats]:
        """Each witness's probabilities of the true classes, and the slope of their bend."""
        straight = evidence @ (self.inverse / BEND)
        grown = np.exp(straight.clip(-40, 40))
        return BEND * (np.log(1 + grown) + (straight - 40).clip(min=0)) + FLOOR, grown / (1 + grown)

    def _log_prior(self) -> tuple[float, Floats, Floats, Floats]:
        """And its derivatives by the weights, the biases and the rates."""
        rates, weights, total = self.rates, self.weights, self.weights.sum()
        apart = (rates - rates.mean()) / RATE_SPREAD
        alike, pull = -2 * np.log1p(apart**2).sum(), -4 * apart / (1 + apart**2) / RATE_SPREAD
        value = (
            np.mean(PRIOR_RIGHT * np.log1p(-rates) + PRIOR_WRONG * np.log(rates))
            + np.logaddexp(alike, LOG_ODDS_UNRELATED)
            + self.prior_count * self.log_destinations[~self.same].sum()
            - 2.5 * np.sum((weights - weights.mean()) ** 2)
            - 1.5 * np.log(total / SHARPNESS) ** 2
            - 1.5 * np.sum(self.biases**2)
        )
        by_rates = (PRIOR_WRONG / rates - PRIOR_RIGHT / (1 - rates)) / len(rates)
        by_rates += expit(alike - LOG_ODDS_UNRELATED) * (pull - pull.mean())
        by_weights = -5 * (weights - weights.mean()) - 3 * np.log(total / SHARPNESS) / total
        return float(value), by_weights, -3 * self.biases, by_rates
