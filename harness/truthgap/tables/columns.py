"""Decide what each column of a table is used as, and turn numbers, dates and levels into features."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from truthgap.base.errors import UserError, listing, suggestion
from truthgap.tables.cells import Mark, is_number, level_key, truth_value
from truthgap.tables.table import Table
from truthgap.tables.text import is_prose

Use = Literal["number", "date", "nominal", "text", "left out"]

MOST_LEVELS = 100
MOST_LEVELS_IF_ASKED = 1000
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key)|index|row|no\.?|nr\.?|#|unnamed.*)|.*[a-z](Id|ID)")
_KINDS: dict[Use, tuple[str, ...]] = {
    "number": ("number", "numbers", "numeric", "numerical", "float", "int", "integer", "real", "continuous"),
    "date": ("date", "dates", "datetime", "time"),
    "nominal": ("nominal", "category", "categorical", "level", "levels", "factor", "word", "words", "bool"),
    "text": ("text", "string", "free text"),
    "left out": ("ignore", "id", "identifier", "drop", "skip", "left out"),
}
_NANOSECONDS_A_DAY = 86_400e9


class NothingToLearn(UserError):
    """No column can serve as a feature."""


@dataclass(frozen=True)
class Column:
    """How one column becomes features. `remark` says why, where that is not plain."""

    name: str
    use: Use
    levels: tuple[str, ...] = ()
    remark: str = ""
    is_identifier: bool = False
    # How it was written, for new rows that are too few to show it.
    decimal: Mark | None = None
    day_first: bool | None = None

    @property
    def feature_names(self) -> list[str]:
        """Not those of text, which depend on its words."""
        return [self.name] if self.use in ("number", "date") else [f"{self.name}={level}" for level in self.levels]


def plan_columns(table: Table, leave_out: Iterable[str] = (), types: Mapping[str, str] | None = None) -> list[Column]:
    """Decide each column's use from the whole table, so that every split has the same width."""
    skipped = set(leave_out)
    asked = {own_name(table, name): _use_of(name, kind) for name, kind in (types or {}).items()}
    columns = [
        _as_asked(table, name, asked[name]) if name in asked else _plan(table, name)
        for name in table.columns
        if name not in skipped
    ]
    check_any_used(table, columns)
    return columns


def check_any_used(table: Table, columns: list[Column]) -> None:
    if all(column.use == "left out" for column in columns):
        reasons = listing(f'"{column.name}" {column.remark}' for column in columns)
        remedy = ' To use one all the same, give its kind in "types".' if columns else ""
        raise NothingToLearn(
            f"{table.name} has no column to learn from: {reasons or 'there is only the label'}.{remedy}"
        )


def own_name(table: Table, name: object) -> str:
    """Like `Table.column`, but the first of several columns with one heading can be named."""
    return str(name) if str(name) in table.cells.columns else table.column(str(name))


def write_features(table: Table, column: Column, rows: NDArray[np.int64], out: NDArray[np.float64]) -> None:
    """Into zeros of shape (rows, the column's features). A missing number is NaN, a missing or new level all zeros."""
    name = own_name(table, column.name)
    if column.use == "number":
        numbers = table.parse_numbers(name, column.decimal)
        values, stray = numbers.values, numbers.stray
        if stray.any() and np.isnan(values).all():  # learnt as 0 and 1, perhaps, and now written as words
            values = table.words(name).map(truth_value, na_action="ignore").to_numpy(dtype=float, na_value=np.nan)
            stray = stray & np.isnan(values)
        table.report_strays(name, stray, "a number", strict=False)
        out[:, 0] = values[rows]
    elif column.use == "date":
        times = table.dates(name, strict=False, usually_day_first=column.day_first).dt.tz_localize(None).to_numpy()
        # As floats, since whole nanoseconds end in the year 2262.
        out[:, 0] = np.where(np.isnat(times), np.nan, times.view(np.int64) * 1000.0 / _NANOSECONDS_A_DAY)[rows]
    else:
        levels = table.levels(name)
        exact = {level: at for at, level in enumerate(column.levels)}
        alike = {level_key(level): at for level, at in exact.items()}
        places = [exact.get(level, alike.get(level_key(level), -1)) for level in levels.names]
        by_truth = {truth_value(level): at for level, at in exact.items()}
        if None not in by_truth and len(by_truth) == len(exact):  # so True, yes and 1 mean the same here
            places = [by_truth.get(truth_value(level), -1) for level in levels.names]
        codes = np.array([*places, -1])[levels.codes[rows]]
        out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        new = [level for level, at in zip(levels.names, places, strict=True) if at < 0]
        if new and len(column.levels) < MOST_LEVELS:
            note = f'Column "{name}" has levels that were not learnt, and count as missing: {listing(new, 5)}.'
            table.note(note)
            if len(new) == len(places):  # a few are to be expected; if all are new, the column is written another way
                table.unread[name] = note


def check_written_alike(table: Table, column: Column, values: NDArray[np.float64]) -> None:
    """Refuse new rows whose column is written so differently that its `values` say nothing of it."""
    name = own_name(table, column.name)
    if name not in table.unread:
        return
    words = table.words(name).dropna()
    if column.use == "nominal":
        # Levels that are all new may be new months or sites. Codes in place of words are not.
        is_foreign = words.map(is_number).all() != all(map(is_number, column.levels))
        learnt = f"the levels {listing(column.levels, 5)}"
    else:
        is_foreign, learnt = np.isfinite(values).sum() < len(words) / 2, f"{column.use}s"
    if is_foreign:
        raise UserError(
            f'{table.name}, column "{name}" was learnt as {learnt}, but holds such as {listing(words.unique(), 3)}. '
            "Write it as it was written then, or leave the cells empty whose values are unknown."
        )


def in_code_order(words: Iterable[str]) -> list[str]:
    """The order in which classes and levels are numbered: whole numbers by value, then words whatever their case.

    Every stored run's hash depends on it, so it cannot become `natural_order`.
    """
    return sorted(words, key=lambda w: (0, int(w), w) if re.fullmatch(r"-?\d{1,18}", w) else (1, w.casefold(), w))


def _use_of(name: str, kind: str) -> Use:
    for use, spellings in _KINDS.items():
        if str(kind).strip().lower() in spellings:
            return use
    hint = suggestion(str(kind).lower(), [spellings[0] for spellings in _KINDS.values()], "Kinds")
    raise UserError(f'"{kind}", given for "{name}", is not a kind of column. {hint}')


def _as_asked(table: Table, name: str, use: Use) -> Column:
    if use == "left out":
        return Column(name, use, remark="is ignored, as asked")
    if table.kind(name) == "empty":
        return Column(name, "left out", remark="is empty")
    if use == "text":
        return Column(name, use)
    if use == "nominal":
        return _nominal(table, name, MOST_LEVELS_IF_ASKED)
    column = _number(table, name) if use == "number" else _date(table, name)
    values = np.zeros((len(table), 1))
    write_features(table, column, np.arange(len(table)), values)
    if np.isnan(values).all():
        example = table.words(name).dropna().iloc[0][:60]
        raise UserError(f'{table.name}, column "{name}" is to hold {use}s, but has none, only such as "{example}".')
    return column


def _plan(table: Table, name: str) -> Column:
    kind = table.kind(name)
    if kind == "empty":
        return Column(name, "left out", remark="is empty")
    if kind == "date":
        return _date(table, name)
    if kind == "number":
        if _numbers_identify(table, name):
            return Column(name, "left out", remark="looks like an identifier", is_identifier=True)
        return _number(table, name)
    levels = table.levels(name, noted=False).commonest_first()
    n_filled = sum(count for _, count in levels)
    mostly_distinct = len(levels) > max(10, n_filled / 2)
    mostly_rare = sum(count for _, count in levels[:MOST_LEVELS]) < n_filled / 2
    seldom_repeated = len(levels) > max(10, n_filled / 5)  # as when each text is listed twice
    if (seldom_repeated or mostly_rare) and is_prose([text for text, _ in levels]):
        return Column(name, "text")
    if mostly_distinct:
        return Column(name, "left out", remark="looks like an identifier or a name", is_identifier=True)
    return _nominal(table, name, MOST_LEVELS)


def _numbers_identify(table: Table, name: str) -> bool:
    values = table.parse_numbers(name).values
    values = values[~np.isnan(values)]
    if len(values) < 2 or (values % 1).any():
        return False
    counts_rows = len(values) >= 10 and (values[:-1] + 1 == values[1:]).all() and abs(values[0]) < 2**53
    # By their digits, since long ids that are neighbours round to one float.
    return counts_rows or bool(ID_NAME.fullmatch(name) and table.words(name).nunique() > 0.9 * len(values))


def _number(table: Table, name: str) -> Column:
    return Column(name, "number", decimal=table.parse_numbers(name).mark)


def _date(table: Table, name: str) -> Column:
    return Column(name, "date", remark="holds dates, used as a count of days", day_first=table.day_comes_first(name))


def _nominal(table: Table, name: str, most: int) -> Column:
    levels = [level for level, _ in table.levels(name).commonest_first()]
    remark = f"has {len(levels)} levels; the {most} commonest are told apart" if len(levels) > most else ""
    return Column(name, "nominal", tuple(in_code_order(levels[:most])), remark)
