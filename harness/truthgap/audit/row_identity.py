"""Recognise a row by its content, after its table has been sorted, extended, corrected or saved by another program."""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.base.hashing import digest
from truthgap.tables import Table, cells

MAX_KEPT_CELLS = 200
_ROWS_A_PASS = 20_000
# The content's hash; the row; which copy it is, of how many with its content and label; a hash of the rows' order.
_KEY = re.compile(r"k([0-9a-f]{16})-(\d+)-(\d+)of(\d+)-([0-9a-f]{8})")


@dataclass(frozen=True)
class SeenRow:
    """What is known of a row as it was when it was reviewed. Any of it may be missing."""

    key: str = ""
    cells: dict[str, str] = field(default_factory=dict)
    given: str | None = None
    n_alike: int = 1  # the rows that differed from it in nothing but an id or a count, itself included

    @property
    def place(self) -> tuple[str, int] | None:
        """A hash of its table's rows in their order, and its row there."""
        key = _KEY.fullmatch(self.key)
        return (key[5], int(key[2])) if key else None


class RowFinder:
    """The rows of today's table. Their content is every column but those of labels, votes and answers."""

    def __init__(
        self, table: Table, labels: pd.Series | None, excluded: Collection[str], id_column: str | None
    ) -> None:
        self.table, self.id_column = table, id_column
        self.columns = [name for name in table.columns if name not in excluded]
        self._labels = labels
        self._loose_columns: dict[str, NDArray[np.object_]] = {}

    def seen(self, row: int, *, with_cells: bool = True) -> SeenRow:
        copy, n_copies = self._copies[row]
        key = f"k{self._hashes[row].decode()}-{row}-{copy + 1}of{n_copies}-{self._order}"
        names = dict.fromkeys(filter(None, [self.id_column, *(self.columns[:MAX_KEPT_CELLS] if with_cells else [])]))
        return SeenRow(key, {name: self._text(row, name) for name in names}, self.label(row), int(self._n_alike[row]))

    def identity(self, row: int) -> str:
        """The same for the row wherever it stands."""
        return f"{self._hashes[row].decode()}-{self._copies[row][0]}-{self.label(row)}"

    def label(self, row: int) -> str | None:
        return None if self._labels is None or pd.isna(label := self._labels.iat[row]) else label

    @cached_property
    def fingerprint(self) -> str:
        """Of all rows, in any order."""
        return digest([each.decode() for each in self._hashes[self._by_hash]])

    def find(self, seen: SeenRow, answer: str | None = None) -> int | None:
        """The row today, or None if that is not certain. Its label may have been corrected to the `answer`."""
        key = _KEY.fullmatch(seen.key)
        content, then, copy, n_copies, order = key.groups() if key else ("", "-1", "1", "1", "")
        rows = self._rows_with(content) or self._alike(seen) or self._by_id(seen)
        if order == self._order and int(then) in rows:
            return int(then)
        as_given = [row for row in rows if is_same(self.label(row), seen.given)] if len(rows) > 1 else rows
        as_answered = [row for row in rows if answer and is_same(self.label(row), answer)]
        if len(as_given) < int(n_copies) and as_answered:
            as_given = as_answered
        if len({tuple(self._text(row, name) for name in self._stable_columns) for row in as_given[:50]}) != 1:
            return None
        return as_given[min(int(copy), len(as_given)) - 1]

    @cached_property
    def _hashes(self) -> NDArray[np.bytes_]:
        content, starts = self.table.cells[sorted(self.columns)], range(0, len(self.table), _ROWS_A_PASS)
        rows = (row for start in starts for row in content.iloc[start : start + _ROWS_A_PASS].to_numpy(dtype=object))
        texts = ("\0".join(map(str, row)).encode(errors="backslashreplace") for row in rows)
        return np.fromiter((hashlib.sha256(text).hexdigest()[:16] for text in texts), "S16", len(content))

    @cached_property
    def _order(self) -> str:
        return digest([each.decode() for each in self._hashes])[:8]

    @cached_property
    def _by_hash(self) -> NDArray[np.intp]:
        return np.argsort(self._hashes, kind="stable")

    def _rows_with(self, content: str) -> list[int]:
        first = bisect_left(self._by_hash, content.encode(), key=self._hashes.item)
        end = bisect_right(self._by_hash, content.encode(), key=self._hashes.item)
        return list(map(int, self._by_hash[first:end]))

    @cached_property
    def _copies(self) -> NDArray[np.int64]:
        """For each row, its number among those with its content and label, and how many they are."""
        labels = "" if self._labels is None else self._labels.fillna("").to_numpy()
        contents = np.unique(self._hashes, return_inverse=True)[1]
        groups = pd.DataFrame({"content": contents, "label": labels}).groupby(["content", "label"])
        return np.column_stack([groups.cumcount(), groups["content"].transform("size")])

    @cached_property
    def _n_alike(self) -> NDArray[np.int64]:
        content = self.table.cells[[name for name in self._stable_columns if name != self.id_column]]
        if content.empty:
            return np.ones(len(self.table), dtype=np.int64)
        sets = np.zeros(len(content), dtype=np.int64)
        for _, column in content.items():
            codes = pd.factorize(column.astype(str), use_na_sentinel=False)[0]
            sets = pd.factorize(sets * len(codes) + codes)[0]
            if sets.max() + 1 == len(sets):  # all rows differ already
                break
        return np.bincount(sets)[sets]

    @cached_property
    def _stable_columns(self) -> list[str]:
        """Without those that count the rows, which a sort may have numbered anew."""
        return [name for name in self.columns if not self._counts_rows(name)]

    def _counts_rows(self, column: str) -> bool:
        own = self.table.cells[column]
        return all((np.diff(_serial_numbers(part)) == 1).all() for part in (own[:3], own))

    def _alike(self, seen: SeenRow) -> list[int]:
        """The rows whose cells are the seen ones, but for their spelling."""
        shared = {name: text for name, text in seen.cells.items() if name in self.columns}
        stable = [name for name in shared if name in self._stable_columns]
        if not stable and not seen.key:  # a list of ids, which the user has chosen to go by
            stable = [name for name in shared if name == self.id_column]
        if not stable or len(shared) < len(seen.cells) / 2:
            return []
        rows = np.arange(len(self.table))
        for name in sorted(stable, key=lambda name: name != self.id_column):
            rows = rows[self._loose(name, rows) == loosely(shared[name])]
        same_number = rows
        for name in shared.keys() - set(stable):
            same_number = same_number[self._loose(name, same_number) == loosely(shared[name])]
        if len(same_number):
            return list(map(int, same_number))
        # With fewer rows of this content than there were, these may be the twins of a deleted row.
        return list(map(int, rows)) if len(rows) >= seen.n_alike else []

    def _by_id(self, seen: SeenRow) -> list[int]:
        """The row with the seen id, if few of its cells have been edited. Ids from 1 to n may have been dealt anew."""
        if self.id_column is None or not seen.cells.get(self.id_column) or self._ids_are_dense:
            return []
        rows = np.flatnonzero(
            self._loose(self.id_column, np.arange(len(self.table))) == loosely(seen.cells[self.id_column])
        )
        others = [name for name in seen.cells if name in self._stable_columns and name != self.id_column]
        if len(rows) != 1:
            return []
        n_edited = sum(not is_same(self._text(int(rows[0]), name), seen.cells[name]) for name in others)
        return [int(rows[0])] if n_edited <= len(others) / 2 else []

    @cached_property
    def _ids_are_dense(self) -> bool:
        numbers = _serial_numbers(self.table.cells[self.id_column])
        return bool(numbers.max() - numbers.min() < 2 * len(numbers) and numbers.min() < len(numbers))

    def _loose(self, column: str, rows: NDArray[np.int64]) -> NDArray[np.object_]:
        if column not in self._loose_columns:
            if len(rows) < 20:
                return np.array([loosely(self._text(int(row), column)) for row in rows], dtype=object)
            codes, texts = pd.factorize(self.table.shown(column))
            self._loose_columns[column] = np.array([loosely(text) for text in texts], dtype=object)[codes]
        return self._loose_columns[column][rows]

    def _text(self, row: int, column: str) -> str:
        cell = self.table.cells[column].iat[row]
        return "" if pd.isna(cell) is True else cells.tidy(cell)


def _serial_numbers(column: pd.Series) -> NDArray[np.float64]:
    """7 for `7` and for `S007`, and NaN where a cell is neither."""
    digits = column.astype(str).str.extract(r"^\D*(\d{1,15})(?:\.0+)?\s*$", expand=False)
    return np.asarray(pd.to_numeric(digits), dtype=float)


def is_same(one: str | None, other: str | None) -> bool:
    return loosely(one or "") == loosely(other or "")


def loosely(text: str) -> str:
    """What is left of a cell after a spreadsheet has saved it, which respells dates and drops zeros and digits."""
    text = (cells.word(text.removeprefix("'")) or "").casefold()
    if cells.NUMERIC_DATE.fullmatch(text) or cells.UNAMBIGUOUS_DATE.fullmatch(text):
        parts = sorted(int(part) % 100 for part in re.findall(r"\d+", text))
        return " ".join([*(str(part) for part in parts if part), *re.findall("[a-z]{3,}", text)])
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() and abs(number) < 1e11 else f"{number:.6g}"
