"""Keep users' text from running in a spreadsheet."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"\s*[+-]?[\d.,]*([eE][+-]?\d+)?%?\s*")


def runs_as_formula(cell: object) -> bool:
    """Whether a spreadsheet would run it."""
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and not _PLAIN_NUMBER.fullmatch(cell)


def spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an apostrophe before each text, headings too, that a spreadsheet would run as a formula."""

    def safe(cell: object) -> object:
        return f"'{cell}" if runs_as_formula(cell) else cell

    columns = [column.map(safe) if column.dtype.kind == "O" else column for _, column in frame.items()]
    return pd.concat(columns, axis=1).rename(columns=safe) if columns else frame
