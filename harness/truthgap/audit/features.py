"""The features of an audit, and the columns that leak the label."""

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from truthgap.audit.inputs import check_size
from truthgap.audit.labels import Labels
from truthgap.base.errors import Note, counted, listing, setting
from truthgap.base.hashing import generator
from truthgap.label_quality.base_models import ModelInputs, forest
from truthgap.label_quality.scores import find_copies, score_labels, shows_signal
from truthgap.tables import Table, cells
from truthgap.tables.encoder import Column, NothingToLearn, TableEncoder
from truthgap.tables.scaling import Scaling

# --- The features of an audit, and what was done with each column.

Uses = dict[str, tuple[str, str]]  # by column: its use, and a remark
IGNORED = "ignored, as asked"
GIVES_AWAY = ("left out", "gives the label away")


@dataclass(frozen=True)
class AuditFeatures:
    values: NDArray[np.float32]  # (rows, width), scaled by all rows, which takes no label
    copies: NDArray[np.int64]  # a number that the copies of a row share
    duplicates: NDArray[np.int64]  # likewise, but only where chance is unlikely to have made them equal
    uses: Uses
    planned: list[Column] = field(default_factory=list)
    spans: dict[str, slice] = field(default_factory=dict)  # the values that each used column became
    words: Any = None  # a sparse matrix of all texts


def make_features(table: Table, set_aside: Uses, types: dict[str, str], *, needed: bool) -> AuditFeatures:
    """Unless they are `needed`, there may be none."""
    encoder = TableEncoder(types=types, ignore=list(set_aside))
    try:
        encoded = encoder.fit_features(table)
    except NothingToLearn:
        if needed:
            raise
        uses = dict.fromkeys(table.columns, ("left out", "has nothing to learn from")) | set_aside
        alone = np.arange(len(table))
        return AuditFeatures(np.empty((len(table), 0), dtype=np.float32), alone, alone, uses)
    check_size(table.name, *encoded.values.shape)
    uses = {
        column.name: (column.use, _remark(column, encoded.values[:, encoded.spans.get(column.name, slice(0))]))
        for column in encoder.columns_
    }
    # Different texts can have the same components, if none of their words is known.
    texts = [pd.factorize(table.words(column))[0] for column in encoded.words]
    compared = np.column_stack([encoded.values[:, ~encoded.from_text], *texts]) if texts else encoded.values
    copies = find_copies(compared)
    duplicates = copies if texts else find_copies(compared, few=1)
    words = sparse.hstack(list(encoded.words.values()), format="csr") if texts else None
    values = Scaling.fit(encoded.values, encoded.numeric).apply(encoded.values)
    return AuditFeatures(values, copies, duplicates, uses | set_aside, encoder.columns_, encoded.spans, words)


def _remark(column: Column, block: NDArray[np.float64]) -> str:
    if column.use == "text":
        return f"its words and character n-grams are used one by one, and as {block.shape[1]} components"
    if column.use == "nominal":
        n_without = int((~block.any(axis=1)).sum())
        parts = [column.remark or f"levels: {listing(column.levels, 4)}"]
        parts += [f"none of them in {counted(n_without, 'row')}"] if n_without else []
    else:
        n_missing = int(np.isnan(block).sum())
        parts = [column.remark, f"{n_missing:,} missing, and marked as such" if n_missing else ""]
    return "; ".join(filter(None, parts))


# --- Columns that would make an audit, or any model, mislead: those that repeat the label and its mistakes.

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

    levels = {column: _levels(block) for column, block in blocks.items()}
    levels = {column: codes for column, codes in levels.items() if codes.max() < max(MAX_LEVELS, given.max() + 2)}
    echoes = [column for column in levels if _echoes(table, column, labels)]
    # Annotators' columns give it away if it is always taken from one of them, whichever.
    among = np.any([_same(table, column, labels.words)[rows] for column in echoes], axis=0)
    votes_decide = len(echoes) > 1 and np.sum(~among) < allowed
    together = echoes if votes_decide else _deciding(levels, given, allowed)
    return Leakage(together, together, echoes, together=True, nearly=list(_nearly_codes(table, features, labels)))


def find_edited_codes(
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
