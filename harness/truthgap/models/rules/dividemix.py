"""Each of two networks tells the other which labels to trust; the other rows count as unlabelled (Li et al., 2020).

Gaussian jitter of the features stands in for image augmentation. Labels are refined and guessed once an epoch, from
the rows as they are. A batch holds whichever rows the shuffle brings, not equally many of both kinds.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from truthgap.base.config import Config
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import Blend, for_each_class, one_hot_labels

VERSION = 1
RAMP_EPOCHS = 16  # over which the unlabelled rows come to their full weight
_MIN_VARIANCE = 5e-4


class Settings(Config):
    warmup_epochs: PositiveInt = 10
    threshold: float = Field(0.5, ge=0, le=1)  # of the chance that a label is clean
    temperature: float = Field(0.5, ge=0.01, le=1)
    alpha: PositiveFloat = 4.0
    unlabelled_weight: NonNegativeFloat = 25.0
    jitter: NonNegativeFloat = 0.1


class Rule(StackedRule):
    n_networks = 2
    one_hot: Tensor  # (members, classes, training rows)
    targets: Tensor  # (networks, classes, training rows)
    labelled: Tensor  # (networks, 1, training rows): 1 or 0
    prior: Tensor  # (networks, classes): the given labels' shares, where the paper's balanced data has equal ones
    penalty_weights: Tensor  # of the prior, and 0 in the warm-up
    unlabelled_weights: Tensor

    def start(self, setups: Sequence[Setup]) -> None:
        self._setups = list(setups)
        self.register_buffer("one_hot", one_hot_labels(setups))
        self.register_buffer("targets", self.one_hot.repeat_interleave(2, dim=0))
        self.register_buffer("labelled", torch.ones_like(self.targets[:, :1]))
        self.register_buffer("prior", torch.nn.functional.normalize(self.targets.sum(dim=2), p=1))
        self.register_buffer("penalty_weights", torch.zeros_like(self.prior))
        self.register_buffer("unlabelled_weights", torch.zeros(len(self.targets), 1, 1))

    def inputs(self, batch: Batch) -> Tensor:
        _, n_features, n_rows = batch.features.shape
        jitter = np.zeros((len(self.settings), 1, n_features, n_rows), dtype=np.float32)
        shares, partners = [1.0] * len(self.targets), [np.arange(n_rows)] * len(self.targets)
        for member, (each, setup) in enumerate(zip(self.settings, self._setups, strict=True)):
            if batch.epoch > each.warmup_epochs:
                rng = setup.generator
                jitter[member] = each.jitter * rng.standard_normal((n_features, n_rows), dtype=np.float32)
                for network in (2 * member, 2 * member + 1):
                    share = rng.beta(each.alpha, each.alpha)
                    shares[network], partners[network] = max(share, 1 - share), rng.permutation(n_rows)
        self.blend = Blend(shares, partners, batch.features)
        jittered = batch.features.unflatten(0, (-1, 2)) + batch.features.new_tensor(jitter)
        return self.blend.of(jittered.flatten(0, 1))

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        targets = self.blend.of(self.targets.gather(2, for_each_class(batch.rows, logits)))
        labelled = self.labelled.gather(2, batch.rows[:, None])
        log_all = logits.log_softmax(dim=1)
        predicted = log_all.exp()
        cross_entropy = -(_shares(labelled) * targets * log_all).sum()
        squared_error = (self.unlabelled_weights * _shares(1 - labelled) * (predicted - targets).square()).sum()
        log_ratios = self.prior.clamp_min(1e-12).log() - predicted.mean(dim=2).clamp_min(1e-12).log()
        return cross_entropy + squared_error + (self.penalty_weights * log_ratios).sum()

    def after_epoch(self, logits: Tensor, epoch: int) -> None:
        for member, (each, setup) in enumerate(zip(self.settings, self._setups, strict=True)):
            if epoch < each.warmup_epochs:
                continue
            pair, rows = slice(2 * member, 2 * member + 2), slice(setup.n_rows)
            log_all, one_hot = logits[pair, :, rows].contiguous().log_softmax(dim=1), self.one_hot[member, :, rows]
            losses, predicted = -(one_hot * log_all).sum(dim=1).cpu().numpy(), log_all.exp()
            clean = logits.new_tensor(np.stack([chance_of_clean(of_peer) for of_peer in losses[::-1]]))[:, None]
            labelled = clean > each.threshold
            targets = torch.where(labelled, clean * one_hot + (1 - clean) * predicted, predicted.mean(dim=0))
            self.targets[pair, :, rows] = (targets.log() / each.temperature).softmax(dim=1)
            self.labelled[pair, :, rows] = labelled
            self.penalty_weights[pair] = self.prior[pair]
            ramp = min((epoch + 1 - each.warmup_epochs) / RAMP_EPOCHS, 1)
            self.unlabelled_weights[pair] = ramp * each.unlabelled_weight / setup.n_classes

    def predict(self, logits: Tensor) -> Tensor:
        return (logits[::2] + logits[1::2]) / 2


def chance_of_clean(losses: NDArray[np.floating]) -> NDArray[np.float64]:
    """Each row's chance of belonging to the lower of two Gaussians, fitted to the losses scaled to 0 to 1."""
    from sklearn.mixture import GaussianMixture

    if not np.isfinite(losses).all() or np.ptp(losses) == 0:
        return np.ones(len(losses))
    scaled = (losses.astype(float) - losses.min()) / np.ptp(losses)
    sides = scaled[scaled <= scaled.mean()], scaled[scaled > scaled.mean()]
    mixture = GaussianMixture(
        2,
        covariance_type="spherical",
        max_iter=10,
        tol=1e-2,
        reg_covar=_MIN_VARIANCE,
        weights_init=[len(side) / len(scaled) for side in sides],
        means_init=[[side.mean()] for side in sides],
        precisions_init=[1 / (side.var() + _MIN_VARIANCE) for side in sides],
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):  # that ten steps, the authors' number, have not converged
        return mixture.fit(scaled[:, None]).predict_proba(scaled[:, None])[:, mixture.means_.argmin()]


def _shares(chosen: Tensor) -> Tensor:
    """The weights that average over the chosen rows."""
    return chosen / chosen.sum(dim=2, keepdim=True).clamp_min(1)
