"""A consensus of several annotators' votes: Dawid and Skene's model, with the features as its prior.

Most annotators give too few votes for a confusion matrix of their own, so each one's is shrunk toward the pattern of
errors that all share, at that annotator's own accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import softmax

from truthgap.label_quality.base_models import Indices, as_probs, one_hot
from truthgap.label_quality.scores import LabelScores, flags

Floats = NDArray[np.float64]

ROUNDS = 30
LESSONS = 2  # times that the base models learn the consensus, and it learns from them
# In votes: how firmly an annotator is expected to be as accurate as the others, and to err as they do in each class.
PRIOR_ACCURACY, PRIOR_PATTERN = 5, 10
# No model is sure enough to outvote several people who agree.
PRIOR_FLOOR = 0.01
# A hard item misleads everyone alike, so n votes count as n / (1 + this * (n - 1)) independent ones.
CORRELATION = 0.2


@dataclass(frozen=True)
class Votes:
    """A vote is the same place in the three arrays."""

    row: Indices
    annotator: Indices  # numbered from 0
    label: Indices
    n_rows: int
    n_classes: int

    def tally(self) -> Floats:
        """Shape (rows, classes)."""
        return _sums(self.row, self.n_rows) @ one_hot(self.label, self.n_classes)


@dataclass(frozen=True)
class Consensus:
    label_scores: LabelScores
    right: Floats  # for each vote, the chance that it is right


def fit_consensus(votes: Votes, given: Indices, predict: Callable[[Floats], list[Floats]] | None) -> Consensus:
    """`predict` gives the base models' held-out predictions of targets (rows, classes), if there are features."""
    voted = votes.tally().sum(axis=1) > 0
    true, prior = _weigh(votes, None), as_probs(np.ones((votes.n_rows, votes.n_classes)))
    if predict is not None:
        for _ in range(LESSONS):
            pred_probs = np.stack(predict(true * voted[:, None]), axis=-1)
            weights = nnls(pred_probs[voted].reshape(-1, pred_probs.shape[-1]), true[voted].ravel())[0]
            prior = as_probs(pred_probs @ weights + PRIOR_FLOOR)
            # The classes' sizes come from the same votes. At full weight, the crowd's favourite would grow each time.
            true = _weigh(votes, as_probs(prior / np.sqrt(prior.mean(axis=0))))
    true = np.where(voted[:, None], true, prior)
    score = np.where(given >= 0, 1 - true[np.arange(len(given)), given], np.nan)
    label_scores = LabelScores(
        score=score,
        flagged=flags(true, given, asked=True)[0],
        suggested=true.argmax(axis=1),
        true=true,
        prior=prior,
        disputed_rate=float(np.nanmean(score)),
        agreement=float(np.mean(prior.argmax(axis=1) == given, where=given >= 0)),
        has_signal=True,
        spared=np.array([], dtype=np.int64),
    )
    return Consensus(label_scores, true[votes.row, votes.label])


def _weigh(votes: Votes, prior: Floats | None) -> Floats:
    """Expectation-maximisation. A vote is left out of the counts that weigh it, or it would vouch for itself."""
    n_classes, n_annotators = votes.n_classes, int(votes.annotator.max()) + 1
    said, same = one_hot(votes.label, n_classes), np.eye(n_classes)
    pair = np.unique(votes.annotator * n_classes + votes.label, return_inverse=True)[1]
    by_row, by_annotator = _sums(votes.row, votes.n_rows), _sums(votes.annotator, n_annotators)
    by_pair, n_votes = _sums(pair, pair.max() + 1), np.bincount(votes.annotator)[votes.annotator]
    worth = 1 / (1 + CORRELATION * (votes.tally().sum(axis=1, keepdims=True) - 1))
    true = as_probs((votes.tally() + 0.1 / n_classes) * (1 if prior is None else prior), 1e-12)
    # The classes' sizes are the raw votes': estimated ones would let a large class swallow a small one.
    before = np.log(as_probs(said.sum(axis=0) + 1) if prior is None else prior)
    for _ in range(ROUNDS):
        believed = true[votes.row]
        right = (believed * said).sum(axis=1)
        # Like every annotator taken together, and never worse than guessing.
        usual = np.clip(right.mean(), 1.2 / n_classes, 0.99)
        own_right = (by_annotator @ right)[votes.annotator] - right
        accuracy = (own_right + PRIOR_ACCURACY * usual) / (n_votes - 1 + PRIOR_ACCURACY)
        errors = as_probs((believed.T @ said + 1 / n_classes) * (1 - same), 1e-12)  # (true class, vote)
        expected = np.where(said, accuracy[:, None], (1 - accuracy[:, None]) * errors.T[votes.label])
        seen, probs = (by_pair @ believed)[pair] - believed, (by_annotator @ believed)[votes.annotator] - believed
        likelihoods = (seen.clip(min=0) + PRIOR_PATTERN * expected) / (probs.clip(min=0) + PRIOR_PATTERN)
        support = by_row @ np.log(likelihoods)
        # With no features to hold them apart, discounted votes blur two classes, round by round, into one.
        true = (true + softmax(before + (1 if prior is None else worth) * support, axis=1)) / 2
    return softmax(before + worth * support, axis=1)


def _sums(places: Indices, length: int) -> sparse.csr_array:
    """The matrix that adds up the votes with the same place."""
    return sparse.csr_array((np.ones(len(places)), (places, np.arange(len(places)))), shape=(length, len(places)))
