"""Audit the training rows once, then train by cross-entropy on what the audit leaves or corrects."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.base.config import Config
from truthgap.base.errors import UserError
from truthgap.base.hashing import digest
from truthgap.label_quality.scores import LabelScores, fit_and_score_labels
from truthgap.models.rule import Batch, Setup, StackedRule
from truthgap.models.rules import for_each_class, one_hot_labels

VERSION = 2  # raised with any change to the scores of `label_quality` too


class Settings(Config):
    # Flagged rows are dropped, or get the suggested label; or every row gets the audit's probabilities.
    treatment: Literal["drop", "correct", "soften"] = "drop"


class Rule(StackedRule):
    needs_features = True
    targets: Tensor  # (members, classes, training rows), zero for a dropped row

    def start(self, setups: Sequence[Setup]) -> None:
        self.register_buffer("targets", one_hot_labels(setups))
        label_scores: dict[str, LabelScores] = {}  # members that differ only in settings share theirs
        for each, setup, targets in zip(self.settings, setups, self.targets, strict=True):
            if setup.features is None:
                raise UserError(
                    "cleaned audits all training rows first, which it cannot under your own Trainer. Use "
                    'RobustClassifier("cleaned"), or drop the rows that truthgap.audit flags.',
                    "wrong_model_kind",
                )
            given, seed = setup.given.cpu().numpy(), int(setup.generator.integers(2**31))
            if (key := digest(setup.features, given, seed)) not in label_scores:
                label_scores[key] = fit_and_score_labels(setup.features, given, setup.n_classes, seed=seed)
            targets[:, : setup.n_rows] = torch.tensor(_treated(label_scores[key], given, each.treatment).T)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        targets = self.targets.gather(2, for_each_class(batch.rows, logits))
        n_kept = targets.sum(dim=(1, 2), keepdim=True).round().clamp_min(1)
        return -(targets / n_kept * logits.log_softmax(dim=1)).sum()


def _treated(label_scores: LabelScores, given: NDArray[np.int64], treatment: str) -> NDArray[np.float64]:
    """Shape (rows, classes)."""
    if treatment == "soften":
        return label_scores.true
    classes, flagged = np.eye(label_scores.true.shape[1]), label_scores.flagged[:, None]
    return np.where(flagged, classes[label_scores.suggested] if treatment == "correct" else 0, classes[given])
