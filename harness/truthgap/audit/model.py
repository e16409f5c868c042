"""The model with which an audit can end: trained on the best labels that it knows, and judged by the checked rows."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from truthgap.audit.data import AuditData
from truthgap.audit.result import FinalModel
from truthgap.audit.scores import Assessment, after_checks, score_rows, verified_classes, with_checked_classes
from truthgap.base.errors import Note, listing, setting
from truthgap.base.hashing import generator
from truthgap.base.memory import release_memory
from truthgap.base.progress import Progress
from truthgap.datasets.splits import subsample
from truthgap.label_quality.review import UNCHECKED, true_accuracy
from truthgap.models.auto import Auto
from truthgap.models.classifier import RobustClassifier, fit_to_beliefs, predict_held_out, predict_rows
from truthgap.models.model_file import holds_rows_note
from truthgap.stats import Interval, group_equivalents, share_interval

DEFAULT_RECIPE = "auto"
ALL_ROWS, CHECKED_ROWS = "all rows", "checked rows"
# Before checks, a suggestion replaces a label only above this score. Below it, doubt lowers the row's weight.
RELABEL_ABOVE = 0.8
CHECKED_WEIGHT = 3  # for the recipes that take one label a row
MIN_CHECKS = 30  # for an accuracy on true labels
# The checked rows alone are chosen only if they lead by this much: by chance alone, they would now and then.
MIN_LEAD = 0.01
FOLD_ROWS = 5000  # the most unchecked rows that train a fold's model
JUDGED_ROWS = 20_000  # beside the checked ones, that stand for a long table while its model is judged
SAMPLE_ROWS = 5000  # on which the classes that a model predicts are counted
# Classes are weighed by these powers of their rarity, in turn, while the model misses them.
BALANCING = (0.5, 1)
# A class of at least so many rows is missed below this recall. It gets more weight if it has less than this share.
MIN_CLASS_ROWS, MIN_RECALL, RARE_SHARE = 10, 0.2, 0.1


@dataclass(frozen=True)
class Balance:
    """More weight for some classes, by a power of their rarity."""

    classes: tuple[str, ...] = ()
    power: float = 0


@dataclass(frozen=True)
class Targets:
    words: pd.Series  # each row's label to train on
    weights: NDArray[np.float64]  # 0 for a row to leave out
    beliefs: pd.DataFrame | None = None  # P(true class), with a column a word. Zeros where the row's word is to count

    def take(self, rows: NDArray[np.int64]) -> "Targets":
        beliefs = None if self.beliefs is None else self.beliefs.iloc[rows]
        return Targets(self.words.iloc[rows].reset_index(drop=True), self.weights[rows], beliefs)

    def beliefs_by(self, y: NDArray[Any]) -> pd.DataFrame | None:
        """With each word's column under the name that its rows have in `y`."""
        if self.beliefs is None:
            return None
        words = self.words[(self.weights > 0) & self.words.isin(self.beliefs.columns)].drop_duplicates()
        return self.beliefs[words].set_axis(y[words.index], axis=1)

    def balanced(self, balance: Balance) -> "Targets":
        if not balance.classes:
            return self
        sizes = pd.Series(self.weights).groupby(self.words.to_numpy()).transform("sum").fillna(0).to_numpy()
        factors = (sizes.max() / np.where(sizes > 0, sizes, 1)) ** balance.power
        return replace(self, weights=self.weights * np.where(self.words.isin(balance.classes), factors, 1))


@dataclass(frozen=True)
class Trial:
    """How a model does on rows that it has not seen."""

    recalls: pd.Series  # of each class, by the best labels known
    sizes: pd.Series  # the rows of each
    accuracy: Interval | None = None  # on true labels
    balanced_on_checks: float = 0

    @property
    def merit(self) -> float:
        """The mean of accuracy and balanced accuracy, by which recipes are compared too."""
        return float(np.average(self.recalls, weights=self.sizes) + self.recalls.mean()) / 2

    @property
    def missed(self) -> pd.Index:
        return self.recalls.index[(self.recalls < MIN_RECALL) & (self.sizes >= MIN_CLASS_ROWS)]


def train_model(
    data: AuditData, assessment: Assessment, recipe: str | Path, epochs: int, progress: Progress, *, is_named: bool
) -> tuple[FinalModel | None, list[Note]]:
    """The model, and warnings on it. One that predicts a single class is kept only if its recipe `is_named`."""
    data, assessment = with_checked_classes(data, assessment)
    uses = {column.name: column.use for column in data.features.planned if column.use != "left out"}
    types = dict.fromkeys(data.inputs.table.columns, "ignore") | uses
    model = RobustClassifier(recipe, types=types, epochs=epochs, random_state=data.labels.seed)
    choices, chosen, balance, folds = _targets(data, assessment, recipe), ALL_ROWS, Balance(), None
    can_judge = assessment.interval is not None and data.answers.words.count() >= MIN_CHECKS
    if can_judge or _small_classes(choices[ALL_ROWS].words.value_counts(), below=1):
        progress("Trying the model on rows that it has not seen, fold by fold.")
        folds = Folds(model, data, assessment, choices[ALL_ROWS], can_judge=can_judge)
        chosen = CHECKED_ROWS if can_judge and CHECKED_ROWS in choices and _checks_alone_lead(folds) else ALL_ROWS
        balance = _choose_balance(folds, chosen)

    targets = _within(Auto().max_rows, choices[chosen], data) if recipe == DEFAULT_RECIPE else choices[chosen]
    progress(f"Training the recipe {recipe} on the corrected labels.")
    release_memory()
    every_class = tuple(targets.words.dropna().unique())
    balances = [balance, *(Balance(every_class, power) for power in BALANCING)]
    for balance in balances:
        notes = _fit(model, data, targets.balanced(balance))
        if len(predicted := _predicted_classes(model, data, targets)) > 1:
            break
    trial = folds.trial(chosen, balance) if folds else None
    if len(predicted) == 1:
        outcome = "It was saved, since you named it" if is_named else "No model was saved"
        text = f'The recipe {recipe} predicts "{predicted[0]}" for every row, even with the classes weighed equally.'
        notes = [Note(f"{text} {outcome}; {setting('compare')} tries other recipes.", "one_class_model")]
        if not is_named:
            return None, notes
    else:
        notes += _notes_on_classes(data, predicted, balance, trial)
    if model.holds_training_rows:
        notes.append(holds_rows_note(recipe))
    return FinalModel(model, chosen, trial.accuracy if trial else None, trial.recalls if trial else None), notes


def _small_classes(sizes: pd.Series, below: float) -> list[str]:
    """Those with less than half of an even share, and less than the share `below`."""
    return list(sizes.index[sizes / sizes.sum() < min(below, 0.5 / len(sizes))])


def _checks_alone_lead(folds: "Folds") -> bool:
    """In accuracy, and without losing more than that in balanced accuracy."""
    alone, with_others = folds.trial(CHECKED_ROWS, Balance()), folds.trial(ALL_ROWS, Balance())
    assert alone.accuracy is not None
    assert with_others.accuracy is not None
    lead = alone.accuracy.value - with_others.accuracy.value
    return lead > max(MIN_LEAD, with_others.balanced_on_checks - alone.balanced_on_checks)


def _choose_balance(folds: "Folds", name: str) -> Balance:
    """The least weight with which the model finds the rare classes that it misses, if that makes it a better one."""
    best, plain = Balance(), folds.trial(name, Balance())
    missed = plain.missed.intersection(_small_classes(plain.sizes, RARE_SHARE))
    for power in BALANCING:
        so_far = folds.trial(name, best)
        if so_far.missed.intersection(missed).empty:
            break
        if folds.trial(name, stronger := Balance(tuple(missed), power)).merit > so_far.merit:
            best = stronger
    return best


def _notes_on_classes(data: AuditData, predicted: list[object], balance: Balance, trial: Trial | None) -> list[Note]:
    notes, classes = [], data.labels.classes
    if balance.classes:
        text = "The model missed its rare classes, so it was trained with more weight on them."
        notes.append(Note(f"{text} Its probabilities overstate those.", "rebalanced_model"))
    as_given = zip(classes, data.labels.as_given(pd.Series(classes)), strict=True)
    never = [word for word, label in as_given if word not in predicted and label not in predicted]
    if missed := list(dict.fromkeys([*never, *(trial.missed if trial else [])])):
        text = f"The model seldom or never finds these classes: {listing(missed)}."
        notes.append(Note(f"{text} More rows of them, or other columns, may help.", "missed_classes", classes=missed))
    return notes


def _targets(data: AuditData, assessment: Assessment, recipe: str | Path) -> dict[str, Targets]:
    """What a model could learn from: all rows, and the checked ones alone if they have every class."""
    scored, labels, scores = score_rows(data, assessment), data.labels, assessment.label_scores
    is_checked = scored["checked"].notna().to_numpy()
    is_open = ~is_checked & (scored["corrected"] == scored["given"]).to_numpy()
    doubt = scored["score"].where(is_open & scored["flagged"], 0)
    words = scored["corrected"].mask(doubt > RELABEL_ABOVE, scored["suggested"])
    weights = doubt.where(doubt > RELABEL_ABOVE, 1 - doubt).where(words.notna(), 0).to_numpy()
    if assessment.blind is None:
        return {ALL_ROWS: Targets(words, weights)}

    # Checks make the scores fit to be believed.
    is_scored = ~is_checked & (labels.given >= 0) & ~np.isin(labels.given, scores.spared)
    words = words.mask(is_scored, labels.named(scores.true.argmax(axis=1)))
    if recipe == DEFAULT_RECIPE:
        beliefs = pd.DataFrame(np.where(is_scored[:, None], scores.true, 0), columns=labels.classes, dtype=np.float32)
        choices = {ALL_ROWS: Targets(words, np.where(is_checked | is_scored, 1, weights), beliefs)}
    else:  # a row gets its likeliest class, and counts by that one's lead
        second, first = np.sort(scores.true, axis=1)[:, -2:].T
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
        fit_to_beliefs(model, data.inputs.table, y, targets.weights, data.labels.groups, targets.beliefs_by(y))
    return [Note(str(warning.message), "not_converged") for warning in raised]


def _predicted_classes(model: RobustClassifier, data: AuditData, targets: Targets) -> list[object]:
    return list(np.unique(predict_rows(model, data.inputs.table, _sample_by_class(targets.words))))


def _sample_by_class(words: pd.Series) -> NDArray[np.int64]:
    """Rows of the table, as many of each class as far as it has them."""
    words = words.iloc[generator("audit", "model sample").permutation(len(words))].dropna()
    return np.sort(words.groupby(words).head(1 + SAMPLE_ROWS // words.nunique()).index)


class Folds:
    """Tries a model. A fold's rows are predicted by a copy that knows neither them nor, to judge it, their checks."""

    def __init__(
        self, model: RobustClassifier, data: AuditData, assessment: Assessment, best: Targets, *, can_judge: bool
    ) -> None:
        data, verified = data.as_reviewed, verified_classes(data)
        # The accuracy is carried over from the checks to a random sample. A recall needs a sample of each class.
        sample = generator("audit", "judged rows").permutation(len(verified))[:JUDGED_ROWS]
        sample, by_class = np.union1d(sample, np.flatnonzero(verified != UNCHECKED)), _sample_by_class(best.words)
        rows = np.union1d(sample, by_class)
        self._model, self._labels, self._can_judge = model, data.labels, can_judge
        self._features, self._groups = data.features.values[rows], data.labels.groups[rows]
        self._given, self._verified = data.labels.given[rows], verified[rows]
        self._best = pd.Index(data.labels.classes).get_indexer(best.words.iloc[rows])
        self._sizes, self._score = best.words.value_counts(), (assessment.blind or assessment).label_scores.score[rows]
        self._is_sampled, self._is_predicted = np.isin(rows, sample), can_judge | np.isin(rows, by_class)
        self._believed = np.empty((len(rows), len(data.labels.classes)))
        self._choices, self._trials = list[dict[str, Targets]](), dict[tuple[str, Balance], Trial]()
        self._held_out = list[NDArray[np.bool_]]()
        for fold in np.unique(data.labels.fold_of):
            self._held_out.append(held_out := data.labels.fold_of[rows] == fold)
            choices = {ALL_ROWS: best}
            if can_judge:
                choices, believed = _without_checks(data, assessment, model.recipe, data.labels.fold_of == fold, rows)
                self._believed[held_out] = believed[held_out]
            self._choices.append({name: targets.take(rows) for name, targets in choices.items()})

    def trial(self, name: str, balance: Balance) -> Trial:
        """With the targets of this name."""
        if (name, balance) not in self._trials:
            self._trials[name, balance] = self._judge(self._predict(name, balance))
        return self._trials[name, balance]

    def _predict(self, name: str, balance: Balance) -> NDArray[np.int64]:
        predicted = np.full(len(self._best), -1)
        for held_out, choices in zip(self._held_out, self._choices, strict=True):
            may_train = ~held_out & self._is_sampled
            unchecked = np.flatnonzero(may_train & (self._verified == UNCHECKED))
            weights = np.where(may_train, choices[name].weights, 0)
            weights[generator("audit", "model folds").permutation(unchecked)[FOLD_ROWS:]] = 0
            targets = replace(choices[name], weights=weights).balanced(balance)
            classes = pd.Index(self._labels.classes).get_indexer(targets.words)
            if (rows := held_out & self._is_predicted).any():
                learnt_from = classes, targets.weights * (classes >= 0), self._groups, targets.beliefs_by(classes)
                predicted[rows] = predict_held_out(self._model, self._features, *learnt_from, rows)
        return predicted

    def _judge(self, predicted: NDArray[np.int64]) -> Trial:
        words, verified = self._labels.named(self._best), self._verified
        recalls = pd.Series(predicted == self._best)[self._is_predicted & (self._best >= 0)].groupby(words).mean()
        trial = Trial(recalls, self._sizes[recalls.index])
        if not self._can_judge:
            return trial
        by_row: list[NDArray[Any]] = [predicted, self._believed, self._score, self._given, verified]
        on_the_table = true_accuracy(*(each[self._is_sampled] for each in by_row))
        on_checks = pd.Series(predicted == verified).groupby(verified).mean().drop(UNCHECKED, errors="ignore")
        is_judged = self._is_sampled & (self._given >= 0)
        accuracy = on_new_rows(
            on_the_table, _independent_rows((predicted == self._best)[is_judged], self._groups[is_judged])
        )
        return replace(trial, accuracy=accuracy, balanced_on_checks=on_checks.mean())


def _without_checks(
    data: AuditData, assessment: Assessment, recipe: str | Path, held_out: NDArray[np.bool_], rows: NDArray[np.int64]
) -> tuple[dict[str, Targets], NDArray[np.float64]]:
    """What a model could learn from without the `held_out` rows' checks, and P(true class) of the `rows`."""
    assert assessment.blind is not None
    without = replace(data, answers=replace(data.answers, words=data.answers.words.mask(held_out)))
    learnt = after_checks(assessment.blind, without, rows)
    choices = _targets(without, learnt, recipe)
    # Where the other folds' checks lack a class, the checked rows must do without it.
    alone = Targets(choices[ALL_ROWS].words, without.answers.words.notna().to_numpy(dtype=float))
    return {CHECKED_ROWS: alone} | choices, learnt.label_scores.true[rows]


def _independent_rows(is_hit: NDArray[np.bool_], groups: NDArray[np.int64]) -> int:
    """As how many the rows count, if those of a group tend to be hit or missed together."""
    by_group = group_equivalents(is_hit.astype(float), groups)
    alone, together = is_hit.var() / len(is_hit), by_group.var() / len(by_group)  # variances of the mean
    return round(len(is_hit) * alone / together) if together > alone else len(is_hit)


def on_new_rows(accuracy: Interval, n_rows: int) -> Interval:
    """Widen an interval for the table's own rows by their sampling error, which stays however many are checked."""
    sampled = share_interval(round(accuracy.value * n_rows), n_rows)
    below = np.hypot(accuracy.value - accuracy.low, sampled.value - sampled.low)
    above = np.hypot(accuracy.high - accuracy.value, sampled.high - sampled.value)
    return Interval(accuracy.value, max(float(accuracy.value - below), 0), min(float(accuracy.value + above), 1))
