"""The labels of an audit: their spellings, classes, groups and folds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from truthgap.audit.inputs import Inputs, TableColumn
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, UserError, listing
from truthgap.base.hashing import generator
from truthgap.datasets.splits import grouped_folds
from truthgap.tables.encoder import in_code_order

# --- Labels that are one class, spelt in several ways.

# A label with more rows than a tiny class is a slip only if the class that it resembles is this many times larger.
TIMES_COMMONER = 20


def misspellings(counts: pd.Series, smallest_class: int) -> dict[str, str]:
    """Rare labels that are one slip of the keyboard from a common one. `counts` has the commonest first."""
    found = {}
    for label, count in counts.items():
        fewest = max(smallest_class, count * (3 if count < smallest_class else TIMES_COMMONER))
        if meant := meant_by(label, (other for other in counts.index[counts >= fewest] if other not in found)):
            found[label] = meant
    return found


def meant_by(text: str, labels: Iterable[str]) -> str | None:
    """The first of the labels of which `text` may be a mistyping."""
    return next((label for label in labels if _is_slip(text.casefold(), label.casefold())), None)


def _is_slip(typed: str, meant: str) -> bool:
    """A letter dropped, added, replaced or swapped with the next. Codes such as "type 2" differ so on purpose."""
    start = _shared_start(typed, meant)
    end = _shared_start(typed[start:][::-1], meant[start:][::-1])
    put, due = typed[start : len(typed) - end], meant[start : len(meant) - end]
    swapped = len(put) == 2 and put == due[::-1]
    if not (swapped or max(len(put), len(due)) == 1) or not (put + due).replace(" ", "a").isalpha():
        return False
    word = meant[:start].rpartition(" ")[2] + meant[start:].partition(" ")[0]
    if set(word) <= set("ivx") or not word.isalpha():
        return False
    # Short words are near each other anyway: "bat" is no slip for "cat".
    return len(word) >= (3 if swapped or not (put and due) else 5) and (start > 0 or swapped or len(word) >= 5)


def _shared_start(one: str, other: str) -> int:
    shortest = min(len(one), len(other))
    return next((place for place in range(shortest) if one[place] != other[place]), shortest)


def spelling_warnings(cells: pd.Series, words: pd.Series) -> list[Note]:
    def alike(spellings: pd.Series, keys: pd.Series) -> list[str]:
        sets = spellings.groupby(keys).unique()
        return [" and ".join(f'"{spelling}"' for spelling in sorted(found)) for found in sets if len(found) > 1]

    typed = cells.astype(object).map(lambda cell: cell if isinstance(cell, str) else None).dropna()
    warnings = []
    if merged := alike(typed, words):
        warnings.append(
            Note(
                f"Labels that differ only in case or spacing, or as 1 and 1.0 do, were read as one class: "
                f"{listing(merged, 5)}.",
                "merged_labels",
            )
        )
    if kept := alike(words, words.str.casefold().str.replace(r"[\s_]+", "", regex=True)):
        warnings.append(
            Note(
                f"Labels that differ only in case or spacing were kept as separate classes: {listing(kept, 5)}. "
                "If they mean the same, spell them the same.",
                "similar_labels",
                names=kept,
            )
        )
    return warnings


# --- The classes, the groups, the folds, and which rows can be judged.

# No model can learn a smaller class, so all its rows would look wrong.
SMALLEST_JUDGED_CLASS = 5
MAX_PROBABILITIES = 10_000_000


@dataclass(frozen=True)
class Labels:
    words: pd.Series  # each row's label as tidy text, NaN where it has none
    classes: list[str]  # those that are judged
    given: NDArray[np.int64]  # places in `classes`; -1 for a row that is not judged
    misspelt: dict[str, str]  # labels that look like slips, and the class that each was meant to be
    groups: NDArray[np.int64]  # numbered from 0: the user's groups, joined by the copies of a row
    fold_of: NDArray[np.int64]
    seed: int
    own_values: dict[str, object]  # each label as the user has it: 3 for "3"
    warnings: list[Note]
    notes: list[Note]

    def named(self, places: NDArray[np.int64]) -> pd.Series:
        return pd.Series(np.array(self.classes, dtype=object)[places], dtype="str")

    def as_given(self, words: Iterable[object]) -> pd.Series:
        values = [self.own_value(word) if isinstance(word, str) else None for word in words]
        return pd.Series(values, dtype=object).infer_objects()

    def own_value(self, word: str) -> object:
        """A label as the user's table has it. A new class among numbers is a number too."""
        if word in self.own_values:
            return self.own_values[word]
        are_numbers = self.own_values and not any(isinstance(value, str) for value in self.own_values.values())
        return int(word) if are_numbers and word.removeprefix("-").isdecimal() else word


def make_labels(
    inputs: Inputs, words: pd.Series, copies: NDArray[np.int64], settings: AuditSettings, votes: pd.Series | None
) -> Labels:
    """With `votes`, a class needs enough of those, however few rows it wins."""
    groups = _joined(_group_numbers(inputs.group), copies) if inputs.group else copies
    counts = (words if votes is None else pd.concat([votes, words[~words.isin(votes)]])).value_counts()
    misspelt = misspellings(counts, SMALLEST_JUDGED_CLASS)
    tiny = in_code_order(set(counts.index[counts < SMALLEST_JUDGED_CLASS]) - set(misspelt))
    fold_of = grouped_folds(pd.factorize(words)[0], groups, settings.folds, generator("audit", "folds", settings.seed))
    spread = pd.Series(fold_of).groupby(words).nunique()
    confined = in_code_order(set(spread.index[spread < 2]) - {*tiny, *misspelt}) if votes is None else []
    classes = in_code_order(set(counts.index) - {*tiny, *confined, *misspelt})
    given = pd.Index(classes).get_indexer(words).astype(np.int64)
    in_use = np.unique(fold_of[given >= 0])
    if len(classes) < 2 or len(in_use) < 2:
        apart = "Name a finer group column, or none." if inputs.group else "Copies of a row count as one."
        raise UserError(
            f"{inputs.table.name} needs two classes of at least {SMALLEST_JUDGED_CLASS} rows each"
            + (f", each in at least two groups. {apart}" if confined or len(classes) > 1 else ". Add rows."),
            "too_few_classes",
        )
    if len(words) * len(classes) > MAX_PROBABILITIES:
        raise UserError(
            f"{inputs.table.name} has {len(words):,} rows and {len(classes)} classes, over the limit of "
            f"{MAX_PROBABILITIES:,} for their product. Audit a part of the rows.",
            "over_limit",
        )

    cells = inputs.label.cells if inputs.label else words
    warnings = spelling_warnings(cells, words)
    if misspelt:
        slips = listing(f'"{slip}" ({counts[slip]}) for "{meant}"' for slip, meant in misspelt.items())
        warnings.append(Note(f"Labels that look misspelt: {slips}.", "misspelt_labels"))
    if tiny:
        described = listing(f'"{label}" ({counts[label]})' for label in tiny)
        unit = "rows" if votes is None else "votes"
        warnings.append(
            Note(
                f"Classes of fewer than {SMALLEST_JUDGED_CLASS} {unit} are too small to judge: {described}.",
                "small_classes",
            )
        )
    if confined:
        warnings.append(
            Note(
                f"Classes whose groups all fall in one fold cannot be judged from the rest: {listing(confined)}.",
                "confined_classes",
                names=confined,
            )
        )
    fold_of = np.where(np.isin(fold_of, in_use), fold_of, in_use[0])
    notes = _unlabelled_notes(cells[words.isna()])
    return Labels(
        words, classes, given, misspelt, groups, fold_of, settings.seed, _own_values(cells, words), warnings, notes
    )


def _group_numbers(group: TableColumn) -> NDArray[np.int64]:
    """A row without a group is a group of its own."""
    numbers, names = pd.factorize(group.table.words(group.column))
    alone = numbers < 0
    numbers[alone] = len(names) + np.arange(alone.sum())
    return numbers.astype(np.int64)


def _joined(groups: NDArray[np.int64], copies: NDArray[np.int64]) -> NDArray[np.int64]:
    """Groups that hold copies of one row become one."""
    n_rows = len(groups)
    links = sparse.coo_array((np.ones(n_rows), (groups, n_rows + copies)), shape=(2 * n_rows, 2 * n_rows))
    return pd.factorize(connected_components(links, directed=False)[1][groups])[0].astype(np.int64)


def _own_values(cells: pd.Series, words: pd.Series) -> dict[str, object]:
    """The commonest way in which each label is written."""
    pairs = pd.DataFrame({"word": words, "cell": cells.astype(object)}).value_counts()
    return dict(reversed(list(pairs.index)))


def _unlabelled_notes(cells: pd.Series) -> list[Note]:
    if cells.empty:
        return []
    # "NA" may be somebody's class, so say that it was not taken for one.
    spelled = [f'"{text}"' for text in cells.dropna().astype(str).str.strip().unique() if text]
    how = f" (empty, or {listing(spelled)})" if spelled else ""
    return [Note(f"Rows without a label{how} get a suggested label but no score: {len(cells):,}.", "unlabelled_rows")]
