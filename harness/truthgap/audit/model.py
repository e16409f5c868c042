"""The model with which an audit can end: trained on the best labels that it knows, and judged by the checked rows."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from truthgap.audit.data import AuditData
from truthgap.audit.result import FinalModel
from truthgap.audit.scores import Assessment, after_checks, score_rows, verified_classes
from truthgap.base.errors import Note, listing, setting
from truthgap.base.hashing import generator
from truthgap.base.progress import Progress
from truthgap.datasets.splits import subsample
from truthgap.label_quality.review import UNCHECKED, true_accuracy
from truthgap.models.auto import Auto
from truthgap.models.classifier import RobustClassifier, predict_held_out, predict_rows
from truthgap.models.model_file import holds_rows_note
from truthgap.stats import Interval, share_interval

DEFAULT_RECIPE = "auto"
ALL_ROWS, CHECKED_ROWS = "all rows", "checked rows"
# Before checks, a suggestion replaces a label only above this score. Below it, doubt lowers the row's weight.
RELABEL_ABOVE = 0.8
CHECKED_WEIGHT = 3
MIN_CHECKS = 30  # for an accuracy on true labels
# The checked rows alone are chosen only if they lead by this much: by chance alone, they would now and then.
MIN_LEAD = 0.01
FOLD_ROWS = 5000  # the most unchecked rows that train a fold's model
SAMPLE_ROWS = 5000  # on which the classes that a model predicts are counted
# Classes are weighed by these powers of their rarity, in turn, until the model predicts more than one.
BALANCING = (0, 0.5, 1)


@dataclass(frozen=True)
class Targets:
    words: pd.Series  # each row's label to train on
    weights: NDArray[np.float64]  # 0 for a row to leave out

    def balanced(self, power: float) -> "Targets":
        sizes = pd.Series(self.weights).groupby(self.words.to_numpy()).transform("sum").fillna(0).to_numpy()
        return replace(self, weights=self.weights * (sizes.max() / np.where(sizes > 0, sizes, 1)) ** power)


def train_model(
    data: AuditData, assessment: Assessment, recipe: str | Path, epochs: int, progress: Progress, *, is_named: bool
) -> tuple[FinalModel | None, list[Note]]:
    """The model, and warnings on it. One that predicts a single class is kept only if its recipe `is_named`."""
    uses = {column.name: column.use for column in data.features.planned if column.use != "left out"}
    types = dict.fromkeys(data.inputs.table.columns, "ignore") | uses
    model = RobustClassifier(recipe, types=types, epochs=epochs, random_state=data.labels.seed)
    choices, chosen, accuracies = _targets(data, assessment), ALL_ROWS, {}
    can_judge = assessment.interval is not None and data.answers.words.count() >= MIN_CHECKS
    if can_judge:
        progress("Estimating the model's accuracy on true labels, fold by fold.")
        accuracies = _true_accuracies(model, data, assessment, list(choices), power=0)
        chosen = max(choices, key=lambda name: accuracies[name].value - MIN_LEAD * (name == CHECKED_ROWS))

    if recipe == DEFAULT_RECIPE:
        choices[chosen] = _within(Auto().max_rows, choices[chosen], data)
    progress(f"Training the recipe {recipe} on the corrected labels.")
    for power in BALANCING:
        notes = _fit(model, data, choices[chosen].balanced(power))
        if len(predicted := _predicted_classes(model, data, choices[chosen])) > 1:
            break
    if len(predicted) == 1:
        outcome = "It was saved, since you named it" if is_named else "No model was saved"
        text = f'The recipe {recipe} predicts "{predicted[0]}" for every row, even with the classes weighed equally.'
        notes = [Note(f"{text} {outcome}; {setting('compare')} tries other recipes.", "one_class_model")]
        if not is_named:
            return None, notes
    elif power:
        text = f"The recipe {recipe} predicted one class for every row, so it was trained again with more weight on"
        notes.append(Note(f"{text} rare classes. Its probabilities overstate those.", "rebalanced_model"))
    if len(predicted) > 1 and (never := [label for label in model.classes_ if label not in predicted]):
        notes.append(Note(f"The model predicts these classes for no row: {listing(never)}.", "unpredicted_classes"))
    if power and can_judge:
        accuracies = _true_accuracies(model, data, assessment, [chosen], power)
    if model.holds_training_rows:
        notes.append(holds_rows_note(recipe))
    return FinalModel(model, chosen, accuracies.get(chosen)), notes


def _targets(data: AuditData, assessment: Assessment) -> dict[str, Targets]:
    """What a model could learn from: all rows, and the checked ones alone if they have every class."""
    scored, labels, scores = score_rows(data, assessment), data.labels, assessment.label_scores
    is_checked = scored["checked"].notna().to_numpy()
    is_open = ~is_checked & (scored["corrected"] == scored["given"]).to_numpy()
    doubt = scored["score"].where(is_open & scored["flagged"], 0)
    words = scored["corrected"].mask(doubt > RELABEL_ABOVE, scored["suggested"])
    weights = doubt.where(doubt > RELABEL_ABOVE, 1 - doubt).where(words.notna(), 0).to_numpy()
    if assessment.blind is None:
        return {ALL_ROWS: Targets(words, weights)}

    # Checks make the scores fit to be believed: a row gets its likeliest class, and counts by that one's lead.
    is_scored = ~is_checked & (labels.given >= 0) & ~np.isin(labels.given, scores.spared)
    second, first = np.sort(scores.true, axis=1)[:, -2:].T
    words = words.mask(is_scored, labels.named(scores.true.argmax(axis=1)))
    weights = np.where(is_checked, CHECKED_WEIGHT, np.where(is_scored, first - second, weights))
    choices = {ALL_ROWS: Targets(words, weights)}
    if set(labels.classes) <= set(words[is_checked]):
        choices[CHECKED_ROWS] = Targets(words, is_checked.astype(float))
    return choices


def _within(max_rows: int, targets: Targets, data: AuditData) -> Targets:
    """The sample that the recipe would take itself, but with every checked row, and before all rows are encoded."""
    is_checked = data.answers.words.notna().to_numpy()
    spare = np.flatnonzero((targets.weights > 0) & ~is_checked)
    if len(spare) + is_checked.sum() <= max_rows or not len(spare):
        return targets
    rng = generator("audit", "model rows", data.labels.seed)
    taken = spare[subsample(pd.factorize(targets.words.iloc[spare])[0], max_rows - is_checked.sum(), rng)]
    weights = targets.weights * is_checked
    weights[taken] = targets.weights[taken]
    return replace(targets, weights=weights)


def _fit(model: RobustClassifier, data: AuditData, targets: Targets) -> list[Note]:
    labels = data.labels.as_given(targets.words.ffill().bfill())  # the rows that are filled in here have no weight
    y = np.array(labels.tolist()) if labels.dtype != object else targets.words.fillna("").to_numpy(dtype=str)
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as raised:
        model.fit(data.inputs.table, y, targets.weights, data.labels.groups)
    return [Note(str(warning.message), "not_converged") for warning in raised]


def _predicted_classes(model: RobustClassifier, data: AuditData, targets: Targets) -> list[object]:
    """On a sample of the table in which every class has rows."""
    order = generator("audit", "model sample").permutation(len(targets.words))
    words = targets.words.iloc[order].dropna()
    rows = np.sort(words.groupby(words).head(1 + SAMPLE_ROWS // words.nunique()).index)
    return list(np.unique(predict_rows(model, data.inputs.table, rows)))


def _true_accuracies(
    model: RobustClassifier, data: AuditData, assessment: Assessment, names: list[str], power: float
) -> dict[str, Interval]:
    """For each choice of targets. A fold's rows are predicted by a model that knows neither them nor their checks."""
    assert assessment.blind is not None
    data = data.as_reviewed
    labels, verified = data.labels, verified_classes(data)
    believed = np.empty(assessment.label_scores.true.shape)
    predicted = {name: np.empty(len(verified), dtype=np.int64) for name in names}
    for fold in np.unique(labels.fold_of):
        held_out = labels.fold_of == fold
        without = replace(data, answers=replace(data.answers, words=data.answers.words.mask(held_out)))
        learnt = after_checks(assessment.blind, without)
        believed[held_out] = learnt.label_scores.true[held_out]
        spare = generator("audit", "model folds").permutation(np.flatnonzero(~held_out & (verified == UNCHECKED)))
        choices = _targets(without, learnt)
        # Where the other folds' checks lack a class, the checked rows must do without it.
        choices.setdefault(CHECKED_ROWS, replace(choices[ALL_ROWS], weights=1.0 * (verified != UNCHECKED)))
        for name in names:
            weights = np.where(held_out, 0, choices[name].weights)
            weights[spare[FOLD_ROWS:]] = 0
            targets = replace(choices[name], weights=weights).balanced(power)
            classes = pd.Index(labels.classes).get_indexer(targets.words)
            predicted[name][held_out] = predict_held_out(
                model, data.features.values, classes, targets.weights * (classes >= 0), labels.groups, held_out
            )
    on_the_table = {name: true_accuracy(each, believed, labels.given, verified) for name, each in predicted.items()}
    return {name: on_new_rows(each, int(np.sum(labels.given >= 0))) for name, each in on_the_table.items()}


def on_new_rows(accuracy: Interval, n_rows: int) -> Interval:
    """Widen an interval for the table's own rows by their sampling error, which stays however many are checked."""
    sampled = share_interval(round(accuracy.value * n_rows), n_rows)
    below = np.hypot(accuracy.value - accuracy.low, sampled.value - sampled.low)
    above = np.hypot(accuracy.high - accuracy.value, sampled.high - sampled.value)
    return Interval(accuracy.value, max(float(accuracy.value - below), 0), min(float(accuracy.value + above), 1))
