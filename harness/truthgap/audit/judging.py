"""Judge every row of an encoded table."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from truthgap.audit.curves import Curves
from truthgap.audit.folds import FoldedRows
from truthgap.audit.learners import LEARNERS, held_out_probabilities
from truthgap.audit.networks import train_folds
from truthgap.audit.noise_model import Beliefs, beliefs_from
from truthgap.models.recipes import load_recipe

RECIPE = "dense"
# Below a half, because checking a right label costs less than keeping a wrong one.
FLAG_ABOVE = 1 / 3


@dataclass(frozen=True)
class Judgement:
    score: NDArray[np.float64]  # the chance that the given label is wrong; NaN for a row that is not judged
    flagged: NDArray[np.bool_]
    suggested: NDArray[np.int64]
    beliefs: Beliefs
    curves: Curves

    @property
    def noise_rate(self) -> float:
        return float(np.nanmean(self.score))


def judge(rows: FoldedRows, epochs: int, threads: int, progress: Callable[[str], None]) -> Judgement:
    progress(f"Training {len(rows.folds)} networks for {epochs} epochs.")
    networks = train_folds(rows, load_recipe(RECIPE), epochs)
    predictions = [networks.probabilities]
    for name, learner in LEARNERS.items():
        progress(f"Fitting {name}.")
        # A fit that stops short is still a usable witness: the blend weighs it by how well it does.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            predictions.append(held_out_probabilities(learner, rows, threads))
    beliefs = beliefs_from(np.stack(predictions), rows.given)

    others = np.where(np.arange(rows.n_classes) == rows.given[:, None], 0, beliefs.true)
    score = np.where(rows.judged, others.sum(axis=1), np.nan)
    flagged = score > FLAG_ABOVE
    suggested = np.where(flagged, others.argmax(axis=1), beliefs.true.argmax(axis=1))
    return Judgement(score, flagged, suggested, beliefs, networks.curves)
