"""The recipes that an audit trains: to watch them memorise, and to rank them."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
from numpy.typing import NDArray

from truthgap.audit.labels import Labels
from truthgap.audit.result import RECALL, Curves
from truthgap.base.errors import Note, UserError
from truthgap.base.hashing import generator
from truthgap.base.parallel import Pool, Shared
from truthgap.base.progress import Progress
from truthgap.datasets.splits import subsample
from truthgap.label_quality.base_models import ModelInputs, in_parts
from truthgap.models.learner import Learner, Member, Rows, State
from truthgap.models.learners import build_learner, dry_run
from truthgap.models.noise_knowledge import NoiseKnowledge, estimate_noise
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.training import Scorer, Watched, fit, one_quiet_core
from truthgap.results.comparison import BASELINE
from truthgap.stats import mean_over_groups
from truthgap.stats.ranks import compare_methods

# --- The folds on which recipes train: each row is predicted by a member that never saw its group.

MAX_ROWS = 100_000  # of a longer table, recipes train and are watched on a sample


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
    sample: NDArray[np.int64] | None = None  # which of the table's rows these are, if not all

    @classmethod
    def of(cls, model_inputs: ModelInputs, given: NDArray[np.int64], n_classes: int) -> Self:
        sample = None
        if len(given) > MAX_ROWS:
            # Every fold keeps rows of each class that it has, and rows without a label take no place from them.
            judged = np.flatnonzero(given >= 0)
            strata = model_inputs.fold_of[judged] * n_classes + given[judged]
            sample = judged[subsample(strata, MAX_ROWS, generator("audit", "networks", model_inputs.seed))]
            given, features = given[sample], model_inputs.features[sample]
            model_inputs = replace(model_inputs, features=features, fold_of=model_inputs.fold_of[sample])
        folds = [Fold(*rows) for rows in model_inputs.folds(given >= 0)]
        return cls(model_inputs.features, given, n_classes, folds, model_inputs.seed, sample)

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


def sample_note(rows: FoldedRows) -> list[Note]:
    if rows.sample is None:
        return []
    text = (
        f"Every row is scored, but the networks and any recipes that are compared train on {len(rows.sample):,} of "
        "them. Their epochs and accuracies are those of a table of that size."
    )
    return [Note(text, "networks_on_a_sample", n_rows=len(rows.sample))]


# --- Train recipes with a member for each fold, and watch them on the given labels of the held-out rows.

# Training accuracy is measured on a sample of at most this many rows a fold.
WATCHED_ROWS = 5000
# Predictions are averaged over recent epochs, which removes the jitter of single steps.
MEMORY = 0.7
REMEMBERED_EPOCHS, ROWS_A_PASS = 6, 20_000  # for the rows outside a sample


@dataclass(frozen=True)
class FoldRun:
    curves: Curves
    predicted: NDArray[np.int16]  # (epochs, rows): the held-out prediction
    probabilities: NDArray[np.float64]  # (rows, classes), held out, at the epoch of least held-out loss


def train_folds(
    rows: FoldedRows,
    recipe: Recipe,
    epochs: int,
    noise: Sequence[NoiseKnowledge] | None = None,
    whole: ModelInputs | None = None,
) -> FoldRun:
    """`noise` is what each fold knows of it, for the rules that need that.

    Given the `whole` table that the rows are a sample of, the probabilities are of all its rows.
    """
    whole = None if rows.sample is None else whole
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
    predictions, train_rows = _HeldOutPredictions(scorer, rows, keeps_states=whole is not None), Rows(trains)
    del trains, held_outs, sampled  # the largest arrays of an audit, and Rows has copied them
    fit(learner, train_rows, givens, epochs, [scorer, predictions])
    probabilities = predictions.best
    if whole is not None:
        with one_quiet_core():
            probabilities = _predict_whole(learner, predictions.best_states, whole)
    curves = Curves(scorer.curve("train"), scorer.curve("held_out"))
    return FoldRun(curves, np.array(predictions.predicted), probabilities)


def _predict_whole(learner: Learner, states: list[list[State]], whole: ModelInputs) -> NDArray[np.float64]:
    """Each row by the member of its fold, averaged over the `states` of the last epochs as the watched rows are."""
    by_fold = [np.flatnonzero(whole.fold_of == fold) for fold in np.unique(whole.fold_of)]
    n_passes = len(in_parts(min(by_fold, key=len), ROWS_A_PASS))
    passes = list(zip(*(np.array_split(own, n_passes) for own in by_fold), strict=True))
    in_order, recent = np.argsort(np.concatenate([part for parts in passes for part in parts])), None
    for of_members in states:
        for member, state in enumerate(of_members):
            learner.load_state_of(member, state)
        found = (learner.probabilities(Rows([whole.features[part] for part in parts])) for parts in passes)
        now = np.concatenate([own for of_pass in found for own in of_pass])
        recent = now if recent is None else MEMORY * recent + (1 - MEMORY) * now
    assert recent is not None
    return recent[in_order].astype(float)


class _HeldOutPredictions(pl.Callback):
    def __init__(self, scorer: Scorer, rows: FoldedRows, *, keeps_states: bool) -> None:
        self._scorer, self._rows, self._keeps_states = scorer, rows, keeps_states
        self._states = deque[list[State]](maxlen=REMEMBERED_EPOCHS)
        self.best_states: list[list[State]] = []  # (the epochs up to the best, members)
        self.predicted: list[NDArray[np.int16]] = []
        self.best = self._recent = np.full((len(rows.given), rows.n_classes), 1 / rows.n_classes)
        self._least_loss = np.inf

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        now, given = self._rows.in_row_order(self._scorer.probabilities("held_out")), self._rows.given
        self.predicted.append(now.argmax(axis=1).astype(np.int16))
        self._recent = MEMORY * self._recent + (1 - MEMORY) * now if trainer.current_epoch else now
        loss = -np.log(self._recent[np.arange(len(given)), given] + 1e-4).mean(where=self._rows.judged)
        if self._keeps_states:
            self._states.append([self._scorer.learner.state_of(member) for member in range(len(self._rows.folds))])
        if loss < self._least_loss:
            self._least_loss, self.best, self.best_states = loss, self._recent, list(self._states)


# --- Rank the recipes by noisy validation: accuracy and balanced accuracy on held-out given labels.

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
    recipes: Sequence[Recipe], rows: FoldedRows, labels: Labels, epochs: int, progress: Progress
) -> pd.DataFrame:
    """A row a recipe, best first, with 95% intervals for its accuracy and its distance from the best.

    They rank by the mean of accuracy and balanced accuracy, and those that predict one class come last.
    """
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

    groups = labels.groups if rows.sample is None else labels.groups[rows.sample]
    given, groups = rows.given[rows.judged], groups[rows.judged]
    predicted = {index: predicted_at_stop(runs[index], rows)[rows.judged] for index in sorted(runs)}
    is_constant = {index: bool(np.ptp(each) == 0) for index, each in predicted.items()}
    scores = pd.DataFrame({index: (each == given) * _row_weights(given) for index, each in predicted.items()})
    ranked = sorted(predicted, key=lambda index: (is_constant[index], -scores[index].mean()))
    tests = compare_methods(scores, [(ranked[0], index) for index in ranked], "row", groups=groups)
    lines = []
    for index, behind in zip(ranked, tests.itertuples(), strict=True):
        hits = (predicted[index] == given).astype(float)
        accuracy, recalls = mean_over_groups(hits, groups), pd.Series(hits).groupby(given).mean()
        lines.append(
            {
                "recipe": recipes[index].name,
                "noisy_val_acc": accuracy.value,
                "low": max(accuracy.low, 0.0),
                "high": min(accuracy.high, 1.0),
                "balanced_acc": recalls.mean(),
                "behind_best": behind.lead,
                "behind_low": behind.low,
                "behind_high": behind.high,
                "clearly_worse": behind.low > 0 or is_constant[index] > is_constant[ranked[0]],
                "one_class": is_constant[index],
                "stop_epoch": stop_epoch(runs[index], rows, rows.judged) + 1,
                **{f"{RECALL}{labels.classes[place]}": recall for place, recall in recalls.items()},
            }
        )
    return pd.DataFrame(lines)


def _row_weights(given: NDArray[np.int64]) -> NDArray[np.float64]:
    """With these, the mean of the hits is the mean of accuracy and balanced accuracy."""
    sizes = np.bincount(given)
    return (1 + len(given) / np.count_nonzero(sizes) / sizes[given]) / 2


def stop_epoch(run: FoldRun, rows: FoldedRows, voters: NDArray[np.bool_]) -> int:
    """The epoch, counted from 0, that does best on the rows in `voters`."""
    given, weights = rows.given[voters], _row_weights(rows.given[voters])
    return int(np.argmax([(each[voters] == given) @ weights for each in run.predicted]))


def predicted_at_stop(run: FoldRun, rows: FoldedRows) -> NDArray[np.int64]:
    """Each fold is scored at the epoch that the other folds choose: its own best would flatter jumpy recipes."""
    predicted = np.zeros(len(rows.given), dtype=np.int64)
    for fold in rows.folds:
        others = np.isin(np.arange(len(rows.given)), fold.train)
        predicted[fold.held_out] = run.predicted[stop_epoch(run, rows, others), fold.held_out]
    return predicted


def _noise_of_folds(rows: FoldedRows) -> list[NoiseKnowledge]:
    """From training rows alone, so that no recipe is told anything about the labels that score it."""
    known = []
    for train, given, _ in rows.parts():
        sample = generator("audit", "noise", rows.seed).permutation(len(train))[:NOISE_SAMPLE]
        known.append(estimate_noise(train[sample], given[sample], rows.n_classes))
    return known
