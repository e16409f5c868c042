"""A table's columns, read as words, numbers or dates on request, so an unused column never causes a refusal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from pydantic import NonNegativeInt, StrictBool

from truthgap.base.declarations import Declaration
from truthgap.base.errors import UserError, listing, suggestion
from truthgap.tables import cells
from truthgap.tables.parsing import Kind, Levels, Numbers, ParsedColumn


class TableOptions(Declaration):
    """Answers for what a file leaves open. None is needed until a message asks for it."""

    sheet: str | None = None
    decimal: cells.Mark | None = None
    day_first: bool | None = None
    header: StrictBool | NonNegativeInt | None = None  # its line; true for the first row; false or 0 for none
    guess: bool = True  # if false, every row below the header is data, and the header is the first unless given


@dataclass(frozen=True)
class SourceFile:
    """A file as it was read, and where its table lies in it: enough to write a corrected copy."""

    content: bytes = field(repr=False)
    suffix: str
    format: Literal["separated", "workbook", "parquet", "arff"]
    places: Sequence[int] = ()  # of the table's columns among the file's, counted from 0
    header_line: int | None = None
    encoding: str = "utf-8"
    separator: str = ","
    sheet: str = ""


class Table:
    """`cells` holds the values as the file has them, and is not to be changed: a column is parsed only once.

    `lines` says on which line of the file each row starts. `row_numbers` is what a spreadsheet shows beside it,
    which differs below a cell of several lines; where there is no file, rows count from 1.
    """

    def __init__(
        self,
        name: str,
        frame: pd.DataFrame,
        options: TableOptions | None = None,
        *,
        lines: Sequence[int] | None = None,
        notes: Sequence[str] = (),
        source: SourceFile | None = None,
        has_header: bool = True,
    ) -> None:
        if frame.empty:
            raise UserError(f"{name} has no rows of data.")
        self.name = name
        self.options = options or TableOptions()
        self.lines = lines
        self.source = source
        self.row_numbers = np.arange(1, len(frame) + 1) if lines is None else np.asarray(lines)
        self.notes = list(notes)
        self.unread: dict[str, str] = {}  # by column: the note on cells that had to count as missing
        self.has_header = has_header
        self._noted = set(notes)
        self._separator = source.separator if source and source.format == "separated" else None
        self._columns_parsed: dict[str, ParsedColumn] = {}
        self._headings = [cells.tidy(heading) or f"unnamed {n}" for n, heading in enumerate(frame.columns, 1)]
        self.columns = _told_apart(self._headings)
        self.cells = frame.set_axis(self.columns, axis=1).reset_index(drop=True)

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: NDArray[np.integer]) -> "Table":
        """These rows alone, in their places in the file. The two tables share their notes."""
        part = copy(self)
        part.cells, part.row_numbers = self.cells.iloc[rows].reset_index(drop=True), self.row_numbers[rows]
        part.lines = self.lines and [self.lines[row] for row in rows]
        part._columns_parsed = {}
        return part

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.notes.append(text)

    def where(self, row: int) -> str:
        """The place of a data row, for a message."""
        return f"{self.name}, line {self.lines[row]}" if self.lines else f"{self.name}, row {self.row_numbers[row]}"

    def find(self, name: str) -> str | None:
        """The column that a user means by `name`, whatever its case and spacing."""
        by_heading, by_key = self._lookup
        matches = by_heading.get(name) or by_key.get(cells.name_key(name), [])
        if len(matches) > 1:
            raise UserError(f'{self.name} has {len(matches)} columns called "{name}". Rename all but one.')
        return matches[0] if matches else None

    def column(self, name: str) -> str:
        """Like `find`, but a missing column is an error."""
        found = self.find(name)
        if found is None:
            unnamed = "" if self.has_header else "It has no header, so its columns are named by position. "
            raise UserError(f'{self.name} has no column "{name}". {unnamed}{suggestion(name, self.columns, "Columns")}')
        return found

    def kind(self, column: str) -> Kind:
        """What most of a column's cells are. A column that the file declares nominal holds words."""
        return self._parsed(column).kind

    def shown(self, column: str) -> pd.Series:
        """A column as the user sees it, as text: an id keeps all its digits, and an empty cell is empty."""
        codes, distinct = self._parsed(column).distinct
        days = [cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell for cell in distinct]
        return pd.Series(np.array([*map(cells.tidy, days), ""], dtype=object)[codes], name=column, dtype="str")

    def words(self, column: str) -> pd.Series:
        """A column as tidy text, with missing cells as NaN."""
        return self._parsed(column).words.series(column)

    def categories(self, column: str) -> pd.Series:
        """Like `words`, with spellings that differ only in case or a final full stop merged and noted.

        Single letters keep their case, as do levels that the file declares: there it tends to carry meaning.
        """
        return self.levels(column).series(column)

    def levels(self, column: str, *, noted: bool = True) -> Levels:
        """`categories` as codes."""
        levels, merged = self._parsed(column).levels
        if merged and noted:
            self.note(f'Column "{column}": read {listing(merged, 5)}.')
        return levels

    def numbers(self, column: str, *, strict: bool = True) -> pd.Series:
        """A column as floats. A cell that is no number is an error or, unless `strict`, missing and noted."""
        parsed = self.parse_numbers(column)
        self.report_strays(column, parsed.stray, "a number", strict=strict)
        return pd.Series(parsed.values, name=column, copy=True)

    def parse_numbers(self, column: str, usual: cells.Mark | None = None) -> Numbers:
        """`numbers` without a word about stray cells. The `usual` decimal mark serves if the table proves none."""
        parsed = self._parsed(column)
        if usual not in parsed.numbers:
            if types.is_numeric_dtype(parsed.series):
                values = parsed.series.to_numpy(dtype=float, na_value=np.nan)
                stray, mark = np.zeros(len(values), dtype=bool), None
            else:
                mark = self._decimal_mark(column, parsed.sample_of_numbers, usual)
                values, stray = parsed.numbers_with(mark or ".")
            # Under its own mark too, by which the encoder asks next.
            numbers = Numbers(np.where(np.isfinite(values), values, np.nan), stray, mark)
            parsed.numbers[usual] = parsed.numbers[mark or usual] = numbers
        return parsed.numbers[usual]

    def dates(self, column: str, *, strict: bool = True, usually_day_first: bool | None = None) -> pd.Series:
        """A column as times in UTC. Day and month are told apart by the column's own values, never guessed."""
        words = self._parsed(column).words
        day_first = bool(self.day_comes_first(column, usually_day_first))
        # One time in nanoseconds would have all parsed so, and those end in the year 2262.
        texts = pd.Series([*words.names, None], dtype="str").str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
        numeric = texts.str.fullmatch(cells.NUMERIC_DATE).to_numpy(dtype=bool)
        parts = [
            pd.to_datetime(part, format="mixed", dayfirst=first, utc=True, errors="coerce").dt.as_unit("us")
            for part, first in ((texts[numeric], day_first), (texts[~numeric], False))
        ]
        times = pd.concat(parts).sort_index().iloc[words.codes].reset_index(drop=True).rename(column)
        self.report_strays(column, times.isna().to_numpy() & (words.codes >= 0), "a date", strict=strict)
        return times

    def day_comes_first(self, column: str, usual: bool | None = None) -> bool | None:
        """In dates such as 01/02/2024; None if the column has none. The `usual` order serves if it proves none."""
        words = self._parsed(column).words
        dates = [found for text in words.names if (found := cells.NUMERIC_DATE.fullmatch(text))]
        if not dates or self.options.day_first is not None:
            return self.options.day_first
        days_lead, days_follow = (any(int(date[group]) > 12 for date in dates) for group in (1, 3))
        if days_lead != days_follow:
            return days_lead
        if not days_follow and all(date[2] == "." for date in dates):  # no country writes month.day.year
            return True
        if not days_follow and usual is not None:
            return usual
        row = int((words.codes == words.names.index(dates[0][0])).argmax())
        raise UserError(
            f'{self.where(row)}, column "{column}": in {dates[0][0]} either the day or the month '
            'could come first. Set "day_first", or write dates as 2024-01-31.'
        )

    def report_strays(self, column: str, stray: NDArray[np.bool_], expected: str, *, strict: bool) -> None:
        if not stray.any():
            return
        row = int(stray.argmax())
        text = cells.tidy(self.cells[column].iloc[row])[:60]
        cause = f'{self.where(row)}, column "{column}": "{text}" is not {expected} like the others.'
        if strict:
            raise UserError(f"{cause} Correct it or leave the cell empty.")
        self.unread[column] = f"{cause} Such cells ({stray.sum()}) count as missing."
        self.note(self.unread[column])

    def _parsed(self, column: str) -> ParsedColumn:
        if column not in self._columns_parsed:
            self._columns_parsed[column] = ParsedColumn(self.cells[column])
        return self._columns_parsed[column]

    @cached_property
    def _lookup(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        by_heading, by_key = defaultdict(list), defaultdict(list)
        for column, heading in zip(self.columns, self._headings, strict=True):
            by_heading[heading].append(column)
            by_key[cells.name_key(column)].append(column)
        return by_heading, by_key

    def _decimal_mark(self, column: str, sample: list[str], usual: cells.Mark | None) -> cells.Mark | None:
        if mark := self.options.decimal or cells.proven_mark(sample) or self._mark_of_whole_table or usual:
            return mark
        unclear = {found[1]: cell for cell in sample[::-1] if (found := cells.EITHER_WAY.search(cell))}
        unclear = {mark: cell for mark, cell in unclear.items() if cells.is_number(cell)}
        # Whoever keeps three decimals writes 903.000, so 903 beside 3.492 speaks for thousands.
        whole = (cells.parse_number(cells.tidy(cell), ".") for cell in sample if "." not in cell)
        beside_whole = "." in unclear and any(0 < abs(number[0]) < 1000 for number in whole if number)
        for written, name, is_open in (
            (",", "comma", self._separator != ","),
            (".", "point", self._separator == ";" or beside_whole),
        ):
            if written in unclear and is_open:
                raise UserError(
                    f'{self.name}, column "{column}": the {name} in {unclear[written]} could mark decimals or '
                    'thousands. Set "decimal" to the mark of decimals, "," or ".".'
                )
        return "." if unclear else None

    @cached_property
    def _mark_of_whole_table(self) -> cells.Mark | None:
        return cells.proven_mark(self.cells.iloc[:100, :100].to_numpy().ravel())


def _told_apart(headings: list[str]) -> list[str]:
    """A repeated heading gets a number: the next that no other heading has."""
    taken, seen, columns = set(headings), Counter[str](), []
    for heading in headings:
        seen[heading] += 1
        while seen[heading] > 1 and f"{heading} ({seen[heading]})" in taken:
            seen[heading] += 1
        columns.append(heading if seen[heading] == 1 else f"{heading} ({seen[heading]})")
    return columns
