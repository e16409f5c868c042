"""Columns that would make an audit, or any model, mislead: those that repeat the label and its mistakes."""

import re
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from truthgap.audit.features import AuditFeatures, Uses
from truthgap.audit.labels import Labels
from truthgap.base.errors import Note, listing, setting
from truthgap.base.hashing import generator
from truthgap.label_quality.base_models import ModelInputs, forest
from truthgap.label_quality.scores import score_labels, shows_signal
from truthgap.tables import Table, cells

GIVES_AWAY = ("left out", "gives the label away")
# Columns give the label away if they leave no more than this share of the errors of a constant guess.
GIVEAWAY_ERRORS = 0.02
GIVEAWAY_SAMPLE = 4000
# A column of few values that leaves this share may be a good feature, or a code of the label that was edited here and
# there. It is a code if it repeats this many of the label's mistakes, and this share.
NEARLY_ERRORS, MIN_REPEATED, REPEATED_SHARE = 0.25, 5, 0.5
# Before checks, a label with this score by the other columns stands in for a mistake, if those are strong: if they
# side with the column in this share of the rows where it differs from the label.
SURELY_WRONG, STRONG_SHARE = 0.8, 0.9
MAX_EDITED_CODES = 3  # if more columns tell nearly every label, the classes are just easy to tell apart
GLANCED_ROWS, MIN_LEVEL_ROWS = 200, 5
# A number is a code of the label, not a measure that tells the classes apart, if less of its variance lies within them.
MAX_WITHIN_CLASSES = 0.05
# A column that the label decides has at least this many rows that differ from its commonest value.
MIN_DECIDED_ROWS = 10
MAX_TOGETHER, MAX_LEVELS, MAX_CANDIDATES = 5, 30, 40
# Many a column holds these, so it says nothing that one has the same values as the label.
_COMMON_VALUES = {"yes", "no", "true", "false", "y", "n", "t", "f", "low", "medium", "high"}
_OUTPUTS = {"givenlabel", "suggestedlabel", "predictedlabel"}
_BESIDE_OUTPUTS = {"row", "filerow", "score", "flagged", "verified", "picked", "confidence"}


def earlier_outputs(table: Table, words: pd.Series, taken: Iterable[str]) -> Uses:
    """What an audit added, if this table is its output, and the labels that it was made from."""
    keys = {column: cells.name_key(column) for column in table.columns}
    if not _OUTPUTS & set(keys.values()):
        return {}
    free = [column for column in table.columns if column not in set(taken)]
    probs = {f"p_{label}" for label in words.dropna().unique()}
    ours = [column for column in free if keys[column] in _OUTPUTS | _BESIDE_OUTPUTS or column in probs]
    # The label column that was audited comes back among the user's own.
    given = table.find("given_label")
    others = [column for column in free if column not in ours]
    audited = [column for column in others if given and _agreement(table, column, table.words(given)) > 0.6]
    audited = [column for column in audited if given and _kappa(table, column, table.words(given)) > 0.5]
    return dict.fromkeys(ours, ("left out", "is the output of an earlier audit")) | dict.fromkeys(
        audited, ("left out", "holds the labels of an earlier audit")
    )


@dataclass(frozen=True)
class Leakage:
    columns: list[str] = field(default_factory=list)  # that give the label away
    copied: list[str] = field(default_factory=list)  # those of them that seem made from it, or it from them
    echoes: list[str] = field(default_factory=list)  # that look like other labels of the same rows
    together: bool = False
    nearly: list[str] = field(default_factory=list)  # of few values, that tell nearly every label

    def warnings(self, left_out: Collection[str] = ()) -> list[Note]:
        """Of the columns that were `left_out` or, without any, of those that are in use."""
        votes = f", or name them with {setting('annotators')} if they are people's votes" if self.echoes else ""
        remedy, columns = f"run again with {setting('ignore')} for each{votes}", list(left_out or self.columns)
        if columns:
            what = "Columns give the label away together" if self.together else "A column gives the label away"
            if left_out:
                advice = (
                    "That would hide the label's mistakes, so no model learnt from such a column. If new rows have it "
                    f"before they have a label, put it back with {setting('types', 'COLUMN=KIND')}{votes}."
                )
            else:
                advice = f"If one was made from the other, the label's mistakes are hidden from this audit; {remedy}."
            return [Note(f"{what}: {_quoted(columns)}. {advice}", "leakage", columns=columns, left_out=bool(left_out))]
        if self.echoes:
            text = f"Columns look like other labels of the same rows, and were learnt from: {_quoted(self.echoes)}."
            return [Note(f"{text} Unless new rows would have them too, {remedy}.", "other_labels", columns=self.echoes)]
        if self.nearly:
            text = (
                f"A column tells nearly every label, and was taken for a good feature: {_quoted(self.nearly)}. If it "
                f"was made from the label, {remedy}."
            )
            return [Note(text, "near_leakage", columns=self.nearly)]
        return []


def find_leakage(table: Table, features: AuditFeatures, labels: Labels) -> Leakage:
    """The columns that give the label away alone or, failing those, a few that do so together."""
    rows, spans = _sample(features, labels), features.spans
    given = labels.given[rows]
    allowed = GIVEAWAY_ERRORS * (len(rows) - np.bincount(given).max())
    blocks = {
        column: features.values[rows, span] for column, span in spans.items() if features.uses[column][0] != "text"
    }
    if alone := [column for column, block in blocks.items() if _errors_alone(block, given) < allowed]:
        filled = {column: table.words(column).notna().to_numpy()[rows] for column in alone}
        is_nominal = {column: features.uses[column][0] == "nominal" for column in alone}
        codes = [name for name, own in filled.items() if _is_code(blocks[name][own], given[own], is_nominal[name])]
        return Leakage(alone, codes)
    if named := [column for column in spans if column not in blocks and _names_the_label(table, column, labels, rows)]:
        return Leakage(named, named)
    decided = _decided_by_label(table, features, labels, rows)
    if made := _telling_every_class(decided):
        return Leakage(made, made, together=not _tells_every_class([decided[made[0]]]))

    levels = {column: _levels(block) for column, block in blocks.items()}
    levels = {column: codes for column, codes in levels.items() if codes.max() < max(MAX_LEVELS, given.max() + 2)}
    echoes = [column for column in levels if _echoes(table, column, labels)]
    # Annotators' columns give it away if it is always taken from one of them, whichever.
    among = np.any([_same(table, column, labels.words)[rows] for column in echoes], axis=0)
    votes_decide = len(echoes) > 1 and np.sum(~among) < allowed
    together = echoes if votes_decide else _deciding(levels, given, allowed)
    return Leakage(together, together, echoes, together=True, nearly=list(_nearly_codes(table, features, labels)))


def find_repeaters(
    table: Table, features: AuditFeatures, labels: Labels, checked: pd.Series, asked: Container[str]
) -> list[str]:
    """The columns that may be good features, but prove to repeat the label's mistakes."""
    found = (find(table, features, labels, checked, asked) for find in (_edited_codes, _parents))
    return list(dict.fromkeys(column for columns in found for column in columns))


def _parents(
    table: Table, features: AuditFeatures, labels: Labels, checked: pd.Series, asked: Container[str]
) -> list[str]:
    """Columns that the label decides, as a species its family, and that follow it even into the wrong family."""
    rows = _sample(features, labels)
    decided = {name: own for name, own in _decided_by_label(table, features, labels, rows).items() if name not in asked}
    if not decided or (pred_probs := _predict_without(decided, features, labels, rows)) is None:
        return []
    given, verified = labels.given, pd.Index(labels.classes).get_indexer(checked)
    wrong = np.flatnonzero((given >= 0) & (verified >= 0) & (verified != given))
    true = verified[wrong]
    if len(wrong) < MIN_REPEATED:
        scores = score_labels([pred_probs], given[rows], np.arange(len(rows)))
        is_sure = (scores.score > SURELY_WRONG) & (verified[rows] < 0)
        wrong, true = rows[is_sure], scores.suggested[is_sure]
    return [name for name, own in decided.items() if np.sum(own[true] != own[given[wrong]]) >= MIN_REPEATED]


def _decided_by_label(
    table: Table, features: AuditFeatures, labels: Labels, rows: NDArray[np.int64]
) -> dict[str, NDArray[np.int64]]:
    """Columns in whose filled cells each class has one value, and a number for that of each class."""
    found, n_classes = {}, len(labels.classes)
    for column, span in features.spans.items():
        if features.uses[column][0] == "text" or (levels := _levels(features.values[rows, span])).max() > 2 * n_classes:
            continue
        is_filled = table.words(column).notna().to_numpy()[rows]
        counts = np.zeros((n_classes, levels.max() + 1), dtype=int)
        np.add.at(counts, (labels.given[rows][is_filled], levels[is_filled]), 1)
        n_unusual, n_exceptions = counts.sum() - counts.sum(axis=0).max(), counts.sum() - counts.max(axis=1).sum()
        if n_unusual >= MIN_DECIDED_ROWS and n_exceptions < GIVEAWAY_ERRORS * n_unusual and counts.any(axis=1).all():
            found[column] = counts.argmax(axis=1)
    return found


def _telling_every_class(decided: dict[str, NDArray[np.int64]]) -> list[str]:
    """Codes of the label that have gaps or, failing those, a column for each class, as `get_dummies` makes them."""
    if codes := [name for name, by_class in decided.items() if _tells_every_class([by_class])]:
        return codes
    dummies = {name: own for name, own in decided.items() if np.sum(own != np.bincount(own).argmax()) == 1}
    return list(dummies) if dummies and _tells_every_class(list(dummies.values())) else []


def _tells_every_class(by_class: list[NDArray[np.int64]]) -> bool:
    return np.unique(by_class, axis=1).shape[1] == len(by_class[0])


def _names_the_label(table: Table, column: str, labels: Labels, rows: NDArray[np.int64]) -> bool:
    """Whether most of the texts name one class, and then all but always the row's own, as in "Filed as oak"."""
    names = sorted({name.casefold() for name in labels.classes}, key=len, reverse=True)
    pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])")
    found = [set(pattern.findall(text)) for text in table.words(column).iloc[rows].fillna("").str.casefold()]
    own = labels.named(labels.given[rows]).str.casefold()
    differs = [named != {name} for named, name in zip(found, own, strict=True) if len(named) == 1]
    n_unusual = len(rows) - np.bincount(labels.given[rows]).max()
    return bool(len(differs) > len(rows) - n_unusual / 2 and sum(differs) < GIVEAWAY_ERRORS * n_unusual)


def _edited_codes(
    table: Table, features: AuditFeatures, labels: Labels, checked: pd.Series, asked: Container[str]
) -> list[str]:
    """The columns that tell nearly every label, but for those that prove to follow the true class instead.

    A code of the label repeats its mistakes, and is the one at fault where the two differ. A good feature is neither.
    """
    nearly = {name: told for name, told in _nearly_codes(table, features, labels).items() if name not in asked}
    rows = _sample(features, labels)
    if not nearly or (pred_probs := _predict_without(nearly, features, labels, rows)) is None:
        return []
    given, echoes = labels.given[rows], [name for name in nearly if _echoes(table, name, labels)]
    found_wrong = np.flatnonzero((labels.given >= 0) & checked.notna() & (checked != labels.named(labels.given)))
    if len(found_wrong) >= MIN_REPEATED:
        return [name for name, told in nearly.items() if name in echoes or _repeats(told, labels.given, found_wrong)]
    if len(nearly) > MAX_EDITED_CODES:
        return echoes
    surely_wrong = rows[score_labels([pred_probs], given, np.arange(len(rows))).score > SURELY_WRONG]
    codes = []
    for name, told in nearly.items():
        differs = np.flatnonzero((told[rows] != given) & (told[rows] >= 0))
        leads = pred_probs[differs, told[rows][differs]] - pred_probs[differs, given[differs]]
        is_at_fault = leads.sum() <= 0
        # Weak columns take hard rows for mistakes, and a good feature repeats those too.
        can_tell = np.sum(leads > 0) >= STRONG_SHARE * len(leads)
        if name in echoes or is_at_fault or (can_tell and _repeats(told, labels.given, surely_wrong)):
            codes.append(name)
    return codes


def _repeats(told: NDArray[np.int64], given: NDArray[np.int64], wrong_rows: NDArray[np.int64]) -> bool:
    n_repeated = np.sum(told[wrong_rows] == given[wrong_rows])
    return bool(n_repeated >= max(MIN_REPEATED, REPEATED_SHARE * len(wrong_rows)))


def _nearly_codes(table: Table, features: AuditFeatures, labels: Labels) -> dict[str, NDArray[np.int64]]:
    """Columns whose few common values tell nearly every label, and the class that each row's tells, or else -1."""
    judged, n_classes, found = labels.given >= 0, len(labels.classes), {}
    given, glanced = labels.given[judged], features.values[:: len(judged) // GLANCED_ROWS + 1]
    allowed = NEARLY_ERRORS * (len(given) - np.bincount(given).max())
    for column, span in features.spans.items():
        use = features.uses[column][0]
        max_levels = max(MAX_LEVELS, 2 * n_classes) if use == "nominal" else 2 * n_classes
        if use == "text" or _levels(glanced[:, span]).max() > max_levels + len(glanced) / 3:
            continue
        levels = _levels(features.values[:, span])
        sizes = np.bincount(levels)
        common = np.argsort(-sizes, kind="stable")[: min(max_levels, np.sum(sizes >= MIN_LEVEL_ROWS))]
        told = np.full(len(levels), -1)
        for level in common:
            told[levels == level] = np.bincount(given[levels[judged] == level], minlength=1).argmax()
        if np.sum(told[judged] != given) >= allowed:
            continue
        if len(np.unique(told[(told >= 0) & table.words(column).notna()])) > 1:  # not by its gaps alone
            found[column] = told
    return found


def can_do_without(columns: Collection[str], features: AuditFeatures, labels: Labels) -> bool:
    """Whether the other columns say anything of the label. If not, these are all that there is to learn from."""
    return _predict_without(columns, features, labels, _sample(features, labels)) is not None


def _predict_without(
    columns: Collection[str], features: AuditFeatures, labels: Labels, rows: NDArray[np.int64]
) -> NDArray[np.float64] | None:
    """Held-out probabilities of the `rows` from the other columns, or None if those say nothing of the label."""
    others = [np.arange(span.start, span.stop) for column, span in features.spans.items() if column not in columns]
    if not others:
        return None
    given, alone = labels.given[rows], np.arange(len(rows))
    inputs = ModelInputs(features.values[np.ix_(rows, np.concatenate(others))], alone, labels.fold_of[rows])
    pred_probs = forest(inputs, given, len(labels.classes))
    return pred_probs if shows_signal(pred_probs, given, alone) else None


def _sample(features: AuditFeatures, labels: Labels) -> NDArray[np.int64]:
    """Judged rows, none a copy of another."""
    firsts = np.unique(features.copies, return_index=True)[1]
    return generator("audit", "giveaways").permutation(firsts[labels.given[firsts] >= 0])[:GIVEAWAY_SAMPLE]


def _is_code(block: NDArray[np.float32], given: NDArray[np.int64], is_nominal: bool) -> bool:
    """Whether the filled cells of a column that gives the label away stand for the classes. Its gaps alone do not."""
    n_classes = len(np.unique(given))
    if n_classes < 2:
        return False
    if is_nominal or _levels(block).max() < 2 * n_classes:
        return True
    values = pd.Series(block[:, 0])
    return bool((values - values.groupby(given).transform("mean")).var() < MAX_WITHIN_CLASSES * values.var())


def _quoted(columns: Iterable[str]) -> str:
    return listing(f'"{column}"' for column in columns)


def _same(table: Table, column: str, words: pd.Series) -> NDArray[np.bool_]:
    return (table.words(column).str.casefold() == words.str.casefold()).to_numpy(dtype=bool)


def _agreement(table: Table, column: str, words: pd.Series) -> float:
    """Over the rows in which the column is filled."""
    return float(_same(table, column, words).sum() / max(table.words(column).count(), 1))


def _kappa(table: Table, column: str, words: pd.Series) -> float:
    """Cohen's: the agreement beyond chance."""
    ours, theirs = (each.str.casefold().value_counts(normalize=True) for each in (words, table.words(column)))
    chance = float((ours * theirs).sum())
    return (_agreement(table, column, words) - chance) / max(1 - chance, 1e-9)


def _echoes(table: Table, column: str, labels: Labels) -> bool:
    """Whether a column holds the classes' own names, and often the row's."""
    if all(label.casefold() in _COMMON_VALUES or label.isdigit() for label in labels.classes):
        return _kappa(table, column, labels.words) > 0.6 and len(labels.classes) > 2
    return _kappa(table, column, labels.words) > 0.25


def _levels(block: NDArray[np.float32]) -> NDArray[np.int64]:
    """A number for each different value of a column: one number, or one-hot levels."""
    return np.unique(block @ np.arange(1, block.shape[1] + 1), return_inverse=True)[1]


def _deciding(levels: dict[str, NDArray[np.int64]], given: NDArray[np.int64], allowed: float) -> list[str]:
    """A few columns whose combinations each have one label, found one at a time; none if there are none."""
    chosen: list[str] = []
    cells_so_far = np.zeros(len(given), dtype=np.int64)
    for _ in range(min(MAX_TOGETHER, len(levels))):
        finer = {name: pd.factorize(cells_so_far * (codes.max() + 1) + codes)[0] for name, codes in levels.items()}
        lookups = {name: _lookup(codes, given) for name, codes in finer.items() if name not in chosen}
        ranked = sorted(lookups, key=lambda name: lookups[name])
        chosen.append(ranked[0])
        levels, cells_so_far = {name: levels[name] for name in ranked[:MAX_CANDIDATES]}, finer[ranked[0]]
        _, n_errors, n_alone = lookups[ranked[0]]
        if n_errors < allowed and n_alone < len(given) / 5:
            return chosen
    return []


def _lookup(combination: NDArray[np.int64], given: NDArray[np.int64]) -> tuple[float, int, int]:
    """Of telling each label by the other rows with its combination: the log loss, the errors, and the rows alone."""
    pair = pd.factorize(combination * (given.max() + 1) + given)[0]
    peers, agreeing = np.bincount(combination)[combination] - 1, np.bincount(pair)[pair] - 1
    loss = -np.log((agreeing + 0.5 * np.bincount(given)[given] / len(given)) / (peers + 0.5)).sum()
    return float(loss), int(np.sum((2 * agreeing <= peers) & (peers > 0))), int(np.sum(peers == 0))


def _errors_alone(values: NDArray[np.float32], given: NDArray[np.int64]) -> int:
    """A small tree's errors on each half of the rows, having learnt from the other."""
    leaves, errors = 2 * (given.max() + 1) + values.shape[1], 0
    for train, test in ((slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2))):
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(values[train], given[train])
        errors += int((tree.predict(values[test]) != given[test]).sum())
    return errors
