"""A table whose columns are read as words, numbers or dates on request, so an unused one never causes a refusal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from pydantic import BeforeValidator, NonNegativeInt, StrictBool

from truthgap.base.config import Config
from truthgap.base.errors import Note, UserError, listing, suggestion
from truthgap.base.settings import Flag
from truthgap.tables import cells

# --- How large a table may be, and how much of it may be left out on a guess.

MAX_BYTES = 1 << 30
MAX_CELLS = 100_000_000
MAX_COLUMNS = 1_000_000
SAMPLE_ROWS = 200  # what guesses at a file's layout go by
FEW_ROWS = 8


def check_size(name: str, *, n_bytes: int = 0, n_rows: int = 1, n_columns: int = 1, max_cells: int = MAX_CELLS) -> None:
    if n_bytes > MAX_BYTES or n_rows * n_columns > max_cells:
        raise UserError(
            f"{name} is over the limit of 1 GB or {max_cells / 1e6:g} million cells. Use a sample of its rows.",
            "over_limit",
        )
    if n_columns > MAX_COLUMNS:
        raise UserError(f"{name} is over the limit of a million columns. Has it lost its line breaks?", "over_limit")


# --- Parse one column: its kind, words, levels and numbers.

Kind = Literal["empty", "number", "date", "word"]
# A column is numeric, or dates, when this share of its cells is; the others are then taken for typing errors.
MAJORITY = 0.9
MAX_KEPT_DISTINCT = 20_000


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where a cell is missing or stray
    stray: NDArray[np.bool_]  # cells that hold something else
    mark: cells.Mark | None  # of decimals, where it is known
    unit: str  # or currency, written beside the numbers


class Levels(NamedTuple):
    codes: NDArray[np.intp]  # for each row; -1 where it is missing
    names: list[str]  # in the order in which they first occur

    def commonest_first(self) -> list[tuple[str, int]]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))
        return [(self.names[at], int(counts[at])) for at in np.argsort(-counts, kind="stable")]

    def renamed(self, names: Sequence[str | None]) -> "Levels":
        """Levels that get one name become one, and those that get None become missing."""
        places: dict[str, int] = {}
        codes = [-1 if name is None else places.setdefault(name, len(places)) for name in names]
        return Levels(np.array([*codes, -1])[self.codes], list(places))

    def series(self, name: str) -> pd.Series:
        return pd.Series(np.array([*self.names, None], dtype=object)[self.codes], name=name, dtype="str")


class ParsedColumn:
    """What is worked out about a column, each thing once and for each different cell once."""

    def __init__(self, series: pd.Series, missing: Sequence[str] | None = None) -> None:
        """`missing` replaces the usual words for a missing cell."""
        self.missing = cells.MISSING if missing is None else frozenset({""})
        if missing:
            series = series.mask(_is_among(series, missing))
        if series.dtype.kind == "m" or (series.dtype == object and types.infer_dtype(series) == "timedelta"):
            series = pd.to_timedelta(series).dt.total_seconds().astype(float)
        elif isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        self.series = series
        self.declared = isinstance(series.dtype, pd.CategoricalDtype)
        self.numbers: dict[cells.Mark | None, Numbers] = {}

    @cached_property
    def distinct(self) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
        """Code -1 marks a missing cell."""
        try:
            return pd.factorize(self.series.to_numpy(dtype=object))
        except TypeError:  # lists, which Parquet can hold
            return pd.factorize(self.series.map(str, na_action="ignore").to_numpy(dtype=object))

    def forget_distinct(self, *, plain_too: bool = False) -> None:
        """If they are many: as objects they take more memory than the column, and they can be found again."""
        if "distinct" in vars(self) and len(self.distinct[1]) > MAX_KEPT_DISTINCT:
            del self.distinct
            if plain_too:
                vars(self).pop("plain", None)

    @cached_property
    def plain(self) -> NDArray[np.float64]:
        """The different cells that are numbers as a program writes them; NaN for the others."""
        return np.asarray(pd.to_numeric(self.distinct[1], errors="coerce"), dtype=float)

    @cached_property
    def kind(self) -> Kind:
        if types.is_numeric_dtype(self.series) and not types.is_bool_dtype(self.series):
            return "number" if self.series.notna().to_numpy().any() else "empty"
        codes, distinct = self.distinct
        if not len(distinct):
            return "empty"
        if self.declared or all(isinstance(cell, bool | np.bool_) or cell == "" for cell in distinct):
            return "word" if self.words.names else "empty"
        codes = codes[codes >= 0]
        counts = self._count_kinds(codes[:: len(codes) // 2000 + 1]) or self._count_kinds(codes)
        if not counts:
            return "word" if self.words.names else "empty"
        (kind, _), most = counts.most_common(1)[0]
        return kind if most >= MAJORITY * counts.total() else "word"

    def _count_kinds(self, codes: NDArray[np.intp]) -> Counter[tuple[Kind, str]]:
        """Of the cells that are not missing. Numbers are counted by their unit."""
        distinct, times = self.distinct[1], np.bincount(codes, minlength=len(self.plain))
        is_plain = np.isfinite(self.plain)
        counts = +Counter[tuple[Kind, str]]({("number", ""): int(times[is_plain].sum())})
        for at in np.flatnonzero(~is_plain & (times > 0)):
            text = cells.tidy(distinct[at])
            if cells.NUMERIC_DATE.fullmatch(text) or cells.UNAMBIGUOUS_DATE.fullmatch(text):
                counts["date", ""] += times[at]
            elif number := cells.parse_number(text, ".") or cells.parse_number(text, ","):
                counts["number", number[1]] += times[at]
            elif text.lower() not in cells.MISSING_NUMBER:
                counts["word", ""] += times[at]
        return counts

    @cached_property
    def words(self) -> Levels:
        codes, distinct = self.distinct
        names = [cells.tidy(cell) for cell in distinct] if self.declared else cells.words(distinct, self.missing)
        return Levels(codes, []).renamed(names)

    @cached_property
    def levels(self) -> tuple[Levels, list[str]]:
        """And the spellings that were merged, in words."""
        if self.declared:
            return self.words, []
        commonest: dict[str, str] = {}
        kept = {text: commonest.setdefault(cells.level_key(text), text) for text, _ in self.words.commonest_first()}
        merged = [f'"{text}" as "{spelling}"' for text, spelling in kept.items() if text != spelling]
        return self.words.renamed([kept[text] for text in self.words.names]), merged

    @property
    def sample_of_numbers(self) -> list[str]:
        """Some of each spelling, since in a sorted column the first thousands may come late."""
        distinct, odd = self.distinct[1], np.isnan(self.plain)
        is_whole = np.isfinite(self.plain) & (np.floor(self.plain) == self.plain)
        parts = (distinct[odd], distinct[is_whole], distinct[~odd & ~is_whole])
        return [cell for part in parts for cell in part[:: len(part) // 1000 + 1] if isinstance(cell, str)]

    def numbers_with(self, mark: cells.Mark) -> tuple[NDArray[np.float64], NDArray[np.bool_], str]:
        """Each row's value, whether it is stray, and the column's unit."""
        (codes, distinct), values = self.distinct, self.plain.copy()
        odd = np.isnan(values)
        if mark == ",":
            odd |= np.array([isinstance(cell, str) and "." in cell for cell in distinct], dtype=bool)
        units = np.full(len(distinct), "", dtype=object)
        stray = np.zeros(len(distinct), dtype=bool)
        for at in np.flatnonzero(odd):
            text = cells.tidy(distinct[at])
            values[at], units[at] = cells.parse_number(text, mark) or (np.nan, "")
            stray[at] = np.isnan(values[at]) and text.lower() not in cells.MISSING_NUMBER
        unit = ""
        if odd.any() and (present := Counter(units[~np.isnan(values)])):
            unit = present.most_common(1)[0][0]
            stray |= ~np.isnan(values) & (units != unit)
        return np.append(np.where(stray, np.nan, values), np.nan)[codes], np.append(stray, False)[codes], unit


def _is_among(series: pd.Series, values: Sequence[str]) -> NDArray[np.bool_]:
    """Whatever their case, and `-999.0` for `-999`."""
    if series.dtype.kind in "iuf":
        return series.isin(pd.to_numeric(pd.Series(values), errors="coerce").dropna()).to_numpy()
    keys = {(cells.word(value, ()) or "").casefold() for value in values}
    codes, distinct = ParsedColumn(series).distinct
    return np.array([*((cells.word(cell, ()) or "").casefold() in keys for cell in distinct), False])[codes]


# --- A table's columns, read as words, numbers or dates on request, so an unused column never causes a refusal.


class TableOptions(Config):
    """Answers for what a file leaves open. None is needed until a message asks for it."""

    sheet: Annotated[
        str | None, Flag("The sheet of a workbook that has several tables.", panel="Reading the table")
    ] = None
    decimal: Annotated[
        cells.Mark | None, Flag('The mark of decimals, "." or ",", if unclear.', panel="Reading the table")
    ] = None
    day_first: Annotated[
        bool | None, Flag("How to read 01/02/2024, if unclear.", opposite="month_first", panel="Reading the table")
    ] = None
    header: Annotated[
        StrictBool | NonNegativeInt | None,
        Flag("The line of the column names; 0 if there is none.", takes=int, panel="Reading the table"),
    ] = None
    guess: Annotated[
        bool,
        Flag(
            "Look for the header, and leave out rows that are no data.", opposite="no_guess", panel="Reading the table"
        ),
    ] = True
    encoding: Annotated[
        str | None, Flag("Of a text file that is not UTF-8, such as gbk.", metavar="NAME", panel="Reading the table")
    ] = None
    missing: Annotated[
        tuple[str, ...] | None,
        BeforeValidator(lambda given: given if given is None or isinstance(given, list | tuple) else [given]),
        Flag(
            "A value that means missing, in place of NA, null and the like.",
            metavar="VALUE",
            takes=list[str],
            panel="Reading the table",
        ),
    ] = None


class Merge(NamedTuple):
    """A workbook's cell that spans several rows."""

    top: int  # as the sheet numbers its rows
    bottom: int
    column: int  # counted from 0


@dataclass(frozen=True)
class SourceFile:
    """A file as it was read, and where its table lies in it: enough to write a corrected copy."""

    content: bytes = field(repr=False)
    suffix: str
    format: Literal["separated", "workbook", "parquet", "arff", "json", "libsvm"]
    places: Sequence[int] = ()  # of the table's columns among the file's, counted from 0
    header_line: int | None = None
    encoding: str = "utf-8"
    separator: str = ","
    sheet: str = ""
    merges: Sequence[Merge] = ()
    keys: Sequence[str] = ()  # of the table's columns in JSON, as they are written
    packed_as: tuple[str, str] | None = None  # the suffix of a compressed file, and the name of this one in it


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
        notes: Sequence[Note] = (),
        source: SourceFile | None = None,
        has_header: bool = True,
    ) -> None:
        if frame.empty:
            raise UserError(f"{name} has no rows of data.", "no_rows")
        self.name = name
        self.options = options or TableOptions()
        self.lines = lines
        self.source = source
        self.row_numbers = np.arange(1, len(frame) + 1) if lines is None else np.asarray(lines)
        self.notes = list(notes)
        self.unread: dict[str, Note] = {}  # by column: the note on cells that had to count as missing
        self.has_header = has_header
        self.aliases: dict[str, str] = {}  # further names of columns
        self._noted = set(notes)
        self._separator = source.separator if source and source.format == "separated" else None
        self._columns_parsed: dict[str, ParsedColumn] = {}
        self._headings = [cells.tidy(heading) or f"unnamed {n}" for n, heading in enumerate(frame.columns, 1)]
        self.columns = _told_apart(self._headings)
        self.header_cells: Sequence[object] = frame.columns.tolist()  # before they were tidied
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

    @property
    def written_headings(self) -> dict[str, str | int]:
        """For each column whose heading was tidied or is a number, the heading that another reader would give it."""
        written: dict[str, str | int] = {}
        for cell in self.header_cells:
            heading = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
            if isinstance(heading, str | int):
                written.setdefault(cells.tidy(heading), heading)
        return {name: written[name] for name in self.columns if written.get(name, name) != name}

    def note(self, text: Note) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.notes.append(text)

    def where(self, row: int) -> str:
        """The place of a data row, for a message."""
        return f"{self.name}, line {self.lines[row]}" if self.lines else f"{self.name}, row {self.row_numbers[row]}"

    def find(self, name: str) -> str | None:
        """The column that a user means by `name`, whatever its case and spacing."""
        by_heading, by_key = self._lookup
        matches = by_heading.get(self.aliases.get(name, name)) or by_key.get(cells.name_key(name), [])
        if len(matches) > 1:
            raise UserError(
                f'{self.name} has {len(matches)} columns called "{name}". Rename all but one.',
                "ambiguous_column",
                column=name,
            )
        return matches[0] if matches else None

    def column(self, name: str) -> str:
        """Like `find`, but a missing column is an error."""
        found = self.find(name)
        if found is None:
            unnamed = "" if self.has_header else "It has no header, so its columns are named by position. "
            raise UserError(
                f'{self.name} has no column "{name}". {unnamed}{suggestion(name, self.columns, "Columns")}',
                "missing_column",
                column=name,
            )
        return found

    def kind(self, column: str) -> Kind:
        """What most of a column's cells are. A column that the file declares nominal holds words."""
        parsed = self._parsed(column)
        kind = parsed.kind
        parsed.forget_distinct()
        return kind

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
            self.note(Note(f'Column "{column}": read {listing(merged, 5)}.', "merged_levels", column=column))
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
                stray, mark, unit = np.zeros(len(values), dtype=bool), None, ""
            else:
                mark = self._decimal_mark(column, parsed.sample_of_numbers, usual)
                values, stray, unit = parsed.numbers_with(mark or ".")
                parsed.forget_distinct(plain_too=True)
            # Under its own mark too, by which the encoder asks next.
            numbers = Numbers(np.where(np.isfinite(values), values, np.nan), stray, mark, unit)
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
            'could come first. Set "day_first", or write dates as 2024-01-31.',
            "ambiguous_date",
            column=column,
        )

    def report_strays(self, column: str, stray: NDArray[np.bool_], expected: str, *, strict: bool) -> None:
        if not stray.any():
            return
        row = int(stray.argmax())
        text = cells.tidy(self.cells[column].iloc[row])[:60]
        cause = f'{self.where(row)}, column "{column}": "{text}" is not {expected} like the others.'
        if strict:
            raise UserError(f"{cause} Correct it or leave the cell empty.", "bad_cell")
        self.unread[column] = Note(
            f"{cause} Such cells ({stray.sum()}) count as missing.", "stray_cells", column=column
        )
        self.note(self.unread[column])

    def _parsed(self, column: str) -> ParsedColumn:
        if column not in self._columns_parsed:
            self._columns_parsed[column] = ParsedColumn(self.cells[column], self.options.missing)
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
                    'thousands. Set "decimal" to the mark of decimals, "," or ".".',
                    "ambiguous_decimal",
                    column=column,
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
