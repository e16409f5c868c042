"""The classes, the groups, the folds, and which rows can be judged."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from truthgap.audit.reading.inputs import Inputs, Place
from truthgap.audit.reading.spelling import misspellings, spelling_warnings
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import UserError, listing
from truthgap.base.hashing import generator
from truthgap.datasets.splits import grouped_folds
from truthgap.tables.columns import in_code_order

# No model can learn a smaller class, so all its rows would look wrong.
SMALLEST_JUDGED_CLASS = 5
MOST_PROBABILITIES = 10_000_000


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
    warnings: list[str]
    notes: list[str]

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


def labels_of(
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
            + (f", each in at least two groups. {apart}" if confined or len(classes) > 1 else ". Add rows.")
        )
    if len(words) * len(classes) > MOST_PROBABILITIES:
        raise UserError(
            f"{inputs.table.name} has {len(words):,} rows and {len(classes)} classes, over the limit of "
            f"{MOST_PROBABILITIES:,} for their product. Audit a part of the rows."
        )

    cells = inputs.label.cells if inputs.label else words
    warnings = spelling_warnings(cells, words)
    if misspelt:
        slips = listing(f'"{slip}" ({counts[slip]}) for "{meant}"' for slip, meant in misspelt.items())
        warnings.append(f"Labels that look misspelt: {slips}.")
    if tiny:
        described = listing(f'"{label}" ({counts[label]})' for label in tiny)
        unit = "rows" if votes is None else "votes"
        warnings.append(f"Classes of fewer than {SMALLEST_JUDGED_CLASS} {unit} are too small to judge: {described}.")
    if confined:
        warnings.append(
            f"Classes whose groups all fall in one fold cannot be judged from the rest: {listing(confined)}."
        )
    fold_of = np.where(np.isin(fold_of, in_use), fold_of, in_use[0])
    notes = _unlabelled_notes(cells[words.isna()])
    return Labels(
        words, classes, given, misspelt, groups, fold_of, settings.seed, _own_values(cells, words), warnings, notes
    )


def _group_numbers(group: Place) -> NDArray[np.int64]:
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


def _unlabelled_notes(cells: pd.Series) -> list[str]:
    if cells.empty:
        return []
    # "NA" may be somebody's class, so say that it was not taken for one.
    spelled = [f'"{text}"' for text in cells.dropna().astype(str).str.strip().unique() if text]
    how = f" (empty, or {listing(spelled)})" if spelled else ""
    return [f"Rows without a label{how} get a suggested label but no score: {len(cells):,}."]
