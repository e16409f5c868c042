"""From held-out predictions to the chance that each given label is wrong.

The learners' log-probabilities are blended into P(true class | row), and a transition matrix takes true classes to
given ones. Both are fitted to the given labels. Disagreement with the learners that are surest is then explained as
noise, and disagreement where classes overlap as doubt, which keeps hard rows from being counted as wrong ones.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.models.training import one_quiet_core

# Added before the logarithm, so that no learner can veto a class.
FLOOR = 0.02
# The priors, each of which a few hundred telling rows outweigh.
PRIOR_RIGHT, PRIOR_WRONG = 8, 4  # rows with a right and a wrong label, shared among the classes
PRIOR_DESTINATIONS = 2  # wrong labels of each class, spread evenly over the others
RATE_SPREAD = 0.03  # how far the classes' noise rates usually differ; the tails are heavy
SHARPNESS = 3  # the weights' sum: learners trained on noisy labels are less sure than they could be


@dataclass(frozen=True)
class Beliefs:
    """Each of shape (rows, classes)."""

    true: NDArray[np.float64]  # P(true class | row, given label)
    given: NDArray[np.float64]  # P(given class | row)


def beliefs_from(predictions: NDArray[np.floating], given: NDArray[np.int64]) -> Beliefs:
    """`predictions` are held-out probabilities (learners, rows, classes). A missing label is -1."""
    judged = given >= 0
    evidence, labels = torch.from_numpy(np.log(predictions + FLOOR)), torch.from_numpy(given[judged])
    model = _NoiseModel(len(predictions), predictions.shape[2])
    with one_quiet_core():
        model.fit(evidence[:, judged], labels)
        with torch.no_grad():
            true = model.true_probabilities(evidence)
            expected = true @ model.transition()
            true[judged] = model.posterior(true[judged], labels)
    return Beliefs(true.numpy(), expected.numpy())


class _NoiseModel(nn.Module):
    def __init__(self, n_learners: int, n_classes: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(torch.full((n_learners,), 2 / n_learners).log())
        self.biases = nn.Parameter(torch.zeros(n_classes))
        self.rate_logits = nn.Parameter(torch.full((n_classes,), -0.4))
        self.destination_logits = nn.Parameter(torch.zeros(n_classes, n_classes))
        self.same = torch.eye(n_classes, dtype=torch.bool)
        self.prior_count = PRIOR_DESTINATIONS / (n_classes - 1)
        self.double()

    def true_probabilities(self, evidence: Tensor) -> Tensor:
        return (torch.tensordot(self.log_weights.exp(), evidence, 1) + self.biases).softmax(dim=1)

    def rates(self) -> Tensor:
        """Below a half: were most of a class's labels wrong, nothing would say which class it is."""
        return self.rate_logits.sigmoid() / 2

    def log_destinations(self) -> Tensor:
        """log P(given class | true class, the label is wrong)."""
        return self.destination_logits.masked_fill(self.same, -1e3).log_softmax(dim=1)

    def transition(self) -> Tensor:
        rates = self.rates()[:, None]
        return torch.where(self.same, 1 - rates, rates * self.log_destinations().exp())

    def log_prior(self) -> Tensor:
        rates, weights = self.rates(), self.log_weights.exp()
        return (
            (PRIOR_RIGHT * (1 - rates).log() + PRIOR_WRONG * rates.log()).mean()
            - 2 * ((rates - rates.mean()) / RATE_SPREAD).square().log1p().sum()
            + self.prior_count * self.log_destinations()[~self.same].sum()
            - 2.5 * (weights - weights.mean()).square().sum()
            - 1.5 * (weights.sum() / SHARPNESS).log().square()
            - 1.5 * self.biases.square().sum()
        )

    def fit(self, evidence: Tensor, given: Tensor) -> None:
        """To the mode of the posterior."""
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=150, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            likelihoods = (self.true_probabilities(evidence) * self.transition().T[given]).sum(dim=1)
            value = -(likelihoods.log().sum() + self.log_prior()) / len(given)
            value.backward()
            return value.detach()

        with torch.enable_grad():
            optimizer.step(loss)

    def posterior(self, true: Tensor, given: Tensor) -> Tensor:
        """Bayes' rule. Each row is left out of the count of where wrong labels go, or it would vouch for itself."""
        own, rates = self.same[given], self.rates()
        joint = true * self.transition().T[given]
        wrong = (joint / joint.sum(dim=1, keepdim=True)).masked_fill(own, 0)
        counts = (~self.same).double().mul(self.prior_count).index_add(0, given, wrong)  # (given class, true class)
        joint = true * torch.where(own, 1 - rates, rates * (counts[given] - wrong) / (counts.sum(dim=0) - wrong))
        return joint / joint.sum(dim=1, keepdim=True)
