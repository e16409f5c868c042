"""The moments in a column that says when a row was labelled, however they are written."""

import pandas as pd

from truthgap.base.io import natural_order
from truthgap.tables import Table

# Ways to write a moment as a number, each with the range that lies between about 1980 and 2100.
_UNIX = (("s", 3e8, 4e9), ("ms", 3e11, 4e12), ("us", 3e14, 4e15))
_SERIAL_DAYS, _SERIAL_ORIGIN = (29_000, 73_000), "1899-12-30"  # of a spreadsheet
_PACKED_DAYS = (1980_01_01, 2100_01_01)
MIN_READ = 0.9  # of the filled cells. The others are such as a 0 for "unknown"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAMED_MONTH = rf"(?i)(?<![a-z])(?:{'|'.join(_MONTHS)})"
_ZONE = r"\b(?:[A-Z]{1,3}[SD]T|CET|UTC|GMT)\b"  # as Mechanical Turk writes it. Hours do not matter to a period


def as_dates(table: Table, column: str, *, in_days: bool) -> pd.Series | None:
    """None unless nearly all its cells are dates. Small numbers are taken for days only `in_days`."""
    kind, n_filled = table.kind(column), table.words(column).count()
    if kind == "date":
        return table.dates(column, strict=False).dt.tz_localize(None)
    dates = _of_numbers(table.numbers(column, strict=False), in_days) if kind == "number" else _of_words(table, column)
    return dates if dates.count() >= max(MIN_READ * n_filled, 1) else None


def in_order(table: Table, column: str) -> pd.Series | None:
    """Numbers, months, or words that differ in one number alone, such as "week 3". Other words have no known order."""
    if table.kind(column) == "number":
        return table.numbers(column, strict=False)
    words = table.words(column)
    names = pd.Series(words.dropna().unique(), dtype="str")
    months = names.str[:3].str.casefold()
    if names.str.isalpha().all() and months.isin(_MONTHS).all():
        ordered = names[months.map(_MONTHS.index).argsort()].tolist()
    elif _differ_in_a_number(names):
        ordered = sorted(names, key=natural_order)
    else:
        return None
    return words.astype(pd.CategoricalDtype(ordered, ordered=True))


def _differ_in_a_number(names: pd.Series) -> bool:
    """Or in several, of which the first is a year, as in 2024-Q3."""
    if names.str.replace(r"\d+", "0", regex=True).nunique() > 1:
        return False
    return bool((names.str.count(r"\d+") == 1).all() or names.str.match(r"\D*\d{4}\D").all())


def _of_numbers(numbers: pd.Series, in_days: bool) -> pd.Series:
    """By the way of writing that explains most of them."""
    numbers = numbers.astype(float)
    ways = [pd.to_datetime(numbers.where(numbers.between(*ends)), unit=unit) for unit, *ends in _UNIX]
    if in_days:
        ways.append(pd.to_datetime(numbers.where(numbers.between(*_SERIAL_DAYS)), unit="D", origin=_SERIAL_ORIGIN))
        packed = numbers.where(numbers.between(*_PACKED_DAYS)).round().astype("Int64").astype("str")
        ways.append(pd.to_datetime(packed, format="%Y%m%d", errors="coerce"))
    return max(ways, key=pd.Series.count).dt.round("s")


def _of_words(table: Table, column: str) -> pd.Series:
    """Only texts with a month's name and a year, in which the day cannot be taken for the month."""
    codes, names = pd.factorize(table.words(column))
    texts = pd.Series([*names, None], dtype="str")
    is_plain = texts.str.contains(_NAMED_MONTH, na=False) & texts.str.contains(r"\d{4}", na=False)
    texts = texts.where(is_plain).str.replace(_ZONE, "", regex=True)
    dates = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    return dates.dt.tz_localize(None).iloc[codes].reset_index(drop=True)
