"""The recipes that an audit trains: to watch them memorise, to rank them, and to end with a model."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from truthgap.audit.data import AuditData
from truthgap.audit.result import Curves
from truthgap.base.errors import Note, UserError
from truthgap.base.hashing import generator
from truthgap.base.parallel import Pool, Shared
from truthgap.base.progress import Progress
from truthgap.label_quality.base_models import ModelInputs
from truthgap.models.classifier import RobustClassifier
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner, dry_run
from truthgap.models.model_file import holds_rows_note
from truthgap.models.noise_knowledge import NoiseKnowledge, estimate_noise
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.training import Scorer, Watched, fit
from truthgap.results.comparison import BASELINE
from truthgap.stats import mean_over_groups
from truthgap.stats.ranks import compare_methods

# --- The folds on which recipes train: each row is predicted by a member that never saw its group.


@dataclass(frozen=True)
class Fold:
    train: NDArray[np.int64]
    held_out: NDArray[np.int64]


@dataclass(frozen=True)
class FoldedRows:
    """What every learner is given. A row whose given label is -1 is predicted, but never trained on or scored."""

    features: NDArray[np.float32]
    given: NDArray[np.int64]
    n_classes: int
    folds: list[Fold]
    seed: int

    @classmethod
    def of(cls, model_inputs: ModelInputs, given: NDArray[np.int64], n_classes: int) -> Self:
        folds = [Fold(*rows) for rows in model_inputs.folds(given >= 0)]
        return cls(model_inputs.features, given, n_classes, folds, model_inputs.seed)

    @property
    def judged(self) -> NDArray[np.bool_]:
        return self.given >= 0

    def parts(self) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32]]]:
        """Each fold's training rows, their given labels, and its held-out rows."""
        for fold in self.folds:
            yield self.features[fold.train], self.given[fold.train], self.features[fold.held_out]

    def in_row_order(self, by_fold: list[NDArray[np.floating]]) -> NDArray[np.float64]:
        """Join the values of each fold's held-out rows."""
        order = np.argsort(np.concatenate([fold.held_out for fold in self.folds]))
        return np.concatenate(by_fold)[order].astype(float)


# --- Train recipes with a member for each fold, and watch them on the given labels of the held-out rows.

# Training accuracy is measured on a sample of at most this many rows a fold.
WATCHED_ROWS = 5000
# Predictions are averaged over recent epochs, which removes the jitter of single steps.
MEMORY = 0.7


@dataclass(frozen=True)
class FoldRun:
    curves: Curves
    hits: NDArray[np.bool_]  # (epochs, rows): whether the held-out prediction was the given label
    probabilities: NDArray[np.float64]  # (rows, classes), held out, at the epoch of least held-out loss


def train_folds(
    rows: FoldedRows, recipe: Recipe, epochs: int, noise: Sequence[NoiseKnowledge] | None = None
) -> FoldRun:
    """`noise` is what each fold knows of it, for the rules that need that."""
    trains, givens, held_outs = zip(*rows.parts(), strict=True)
    members = [Member(recipe, ("audit", rows.seed, n), noise[n] if noise else None) for n in range(len(trains))]
    learner = build_learner(members, rows.features.shape[1], rows.n_classes)
    samples = [np.linspace(0, len(train) - 1, min(len(train), WATCHED_ROWS)).astype(int) for train in trains]
    sampled = [(train[sample], given[sample]) for train, given, sample in zip(trains, givens, samples, strict=True)]
    scorer = Scorer(
        learner,
        train=Watched(Rows([train for train, _ in sampled]), [given for _, given in sampled]),
        held_out=Watched(Rows(held_outs), [rows.given[fold.held_out] for fold in rows.folds]),
    )
    predictions, train_rows = _HeldOutPredictions(scorer, rows), Rows(trains)
    del trains, held_outs, sampled  # the largest arrays of an audit, and Rows has copied them
    fit(learner, train_rows, givens, epochs, [scorer, predictions])
    return FoldRun(
        Curves(scorer.curve("train"), scorer.curve("held_out")), np.array(predictions.hits), predictions.best
    )


class _HeldOutPredictions(pl.Callback):
    def __init__(self, scorer: Scorer, rows: FoldedRows) -> None:
        self._scorer, self._rows = scorer, rows
        self.hits: list[NDArray[np.bool_]] = []
        self.best = self._recent = np.full((len(rows.given), rows.n_classes), 1 / rows.n_classes)
        self._least_loss = np.inf

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        now, given = self._rows.in_row_order(self._scorer.probabilities("held_out")), self._rows.given
        self.hits.append(now.argmax(axis=1) == given)
        self._recent = MEMORY * self._recent + (1 - MEMORY) * now if trainer.current_epoch else now
        loss = -np.log(self._recent[np.arange(len(given)), given] + 1e-4).mean(where=self._rows.judged)
        if loss < self._least_loss:
            self._least_loss, self.best = loss, self._recent


# --- Rank the recipes by noisy validation: accuracy on held-out given labels.

# Beside the baseline, one of each family: a robust loss, selection, an architecture, scikit-learn's, and the blend.
USUAL_RECIPES = ("gce", "co_teaching", "sparse_residual_wide", "logistic", "random_forest", "boosted_trees", "auto")
NOISE_SAMPLE = 10_000
# Rows times epochs below which starting workers takes longer than it saves.
WORTH_WORKERS = 200_000


def recipes_to_compare(names: Sequence[str | Path], rows: FoldedRows) -> dict[str | Path, Recipe]:
    recipes = {name: load_recipe(name) for name in [BASELINE, *(names or USUAL_RECIPES)]}
    if len({recipe.name for recipe in recipes.values()}) < len(recipes):
        raise UserError("Two of the recipes to compare have the same name. Give one another.", "repeated_name")
    for recipe in recipes.values():
        if recipe.has_user_code:
            dry_run(recipe, rows.features.shape[1], rows.n_classes)
    return recipes


def compare_recipes(
    recipes: Sequence[Recipe], rows: FoldedRows, groups: NDArray[np.int64], epochs: int, progress: Progress
) -> pd.DataFrame:
    """A row a recipe, best first, with 95% intervals for its accuracy and its distance from the best."""
    noise, shared = None, Shared(rows)
    if any(recipe.needs_noise for recipe in recipes):
        progress("Estimating the noise within each fold, for the recipes that need it.")
        noise = _noise_of_folds(rows)
    jobs = [(shared, recipe, epochs, noise if recipe.needs_noise else None) for recipe in recipes]
    runs: dict[int, FoldRun] = {}
    with Pool() as pool:
        for index, run in pool.map(train_folds, jobs, here=len(rows.given) * epochs < WORTH_WORKERS):
            if isinstance(run, Exception):
                raise run
            runs[index] = run
            progress(f"Compared {recipes[index].name} ({len(runs)} of {len(recipes)}).")

    hits = {index: hits_at_stop(runs[index], rows)[rows.judged] for index in sorted(runs)}
    ranked = sorted(hits, key=lambda index: -hits[index].mean())
    pairs = [(ranked[0], index) for index in ranked]
    tests = compare_methods(pd.DataFrame(hits), pairs, "row", groups=groups[rows.judged])
    lines = []
    for index, behind in zip(ranked, tests.itertuples(), strict=True):
        accuracy = mean_over_groups(hits[index], groups[rows.judged])
        lines.append(
            {
                "recipe": recipes[index].name,
                "noisy_val_acc": accuracy.value,
                "low": max(accuracy.low, 0.0),
                "high": min(accuracy.high, 1.0),
                "behind_best": behind.lead,
                "behind_low": behind.low,
                "behind_high": behind.high,
                "clearly_worse": behind.low > 0,
                "stop_epoch": runs[index].curves.stop_epoch,
            }
        )
    return pd.DataFrame(lines)


def hits_at_stop(run: FoldRun, rows: FoldedRows) -> NDArray[np.float64]:
    """Each fold is scored at the epoch that the other folds choose: its own best would flatter jumpy recipes."""
    hits, accuracy = np.zeros(len(rows.given)), run.curves.noisy_val_acc
    for n, fold in enumerate(rows.folds):
        stop_epoch = np.delete(accuracy, n, axis=0).mean(axis=0).argmax()
        hits[fold.held_out] = run.hits[stop_epoch, fold.held_out]
    return hits


def _noise_of_folds(rows: FoldedRows) -> list[NoiseKnowledge]:
    """From training rows alone, so that no recipe is told anything about the labels that score it."""
    known = []
    for train, given, _ in rows.parts():
        sample = generator("audit", "noise", rows.seed).permutation(len(train))[:NOISE_SAMPLE]
        known.append(estimate_noise(train[sample], given[sample], rows.n_classes))
    return known


# --- The model with which an audit can end, trained on the best labels that it knows.

DEFAULT_RECIPE = "auto"
# A suggestion replaces an unchecked label only above this score. Below it, doubt lowers the row's weight.
RELABEL_ABOVE = 0.8


def train_model(
    data: AuditData, scored: pd.DataFrame, recipe: str | Path, epochs: int
) -> tuple[RobustClassifier, list[Note]]:
    """The model, and warnings on it."""
    is_open_suspect = scored["flagged"] & scored["checked"].isna() & (scored["corrected"] == scored["given"])
    doubt = scored["score"].where(is_open_suspect, 0)
    relabelled = doubt > RELABEL_ABOVE
    words = scored["corrected"].mask(relabelled, scored["suggested"])
    weights = doubt.where(relabelled, 1 - doubt).where(words.notna(), 0)
    labels = data.labels.as_given(words.ffill().bfill())  # the rows that are filled in here have no weight
    uses = {column.name: column.use for column in data.features.planned if column.use != "left out"}
    types = dict.fromkeys(data.inputs.table.columns, "ignore") | uses
    model = RobustClassifier(recipe, types=types, epochs=epochs, random_state=data.labels.seed)
    y = np.array(labels.tolist()) if labels.dtype != object else words.fillna("").to_numpy(dtype=str)
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as raised:
        model.fit(data.inputs.table, y, weights.to_numpy(), data.labels.groups)
    on_rows = [holds_rows_note(recipe)] if model.holds_training_rows else []
    return model, [*(Note(str(warning.message), "not_converged") for warning in raised), *on_rows]
