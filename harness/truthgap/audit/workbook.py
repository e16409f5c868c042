"""An audit and a review as Excel workbooks, in which text is stored as text and so never runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from truthgap.audit.answers import VERIFIED, as_answer, offered_words
from truthgap.audit.result import LISTS, AuditFacts, findings

# A workbook is for reading, and takes about five seconds a million cells to write. suspects.csv has everything.
MAX_CELLS = 1_000_000
MAX_LISTED = 10_000
EXCEL_COLUMNS = 16_384
EXCEL_DIGITS = 15
# Only what a spreadsheet shows again as it was typed: not 007, 1.50 or a long account number.
_SURVIVES_AS_NUMBER = re.compile(r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.\d*[1-9])", re.ASCII)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_TIME_FORMATS = {datetime: "yyyy-mm-dd h:mm:ss", date: "yyyy-mm-dd", time: "h:mm:ss"}  # a datetime is a date too
FIRST_EXCEL_YEAR = 1901  # Excel shows no date before 1900, and takes that for a leap year


def write_workbook(result: AuditFacts, path: Path) -> None:
    suspects = result.suspects.iloc[:, :EXCEL_COLUMNS]
    suspects = suspects.head(MAX_CELLS // suspects.shape[1])
    remarks = [*findings(result), *result.warnings, *result.notes]
    if suspects.shape != result.suspects.shape:
        n_rows, n_columns = suspects.shape
        remarks.append(f"This workbook has the worst {n_rows:,} rows and {n_columns:,} columns; suspects.csv has all.")
    sheets = {
        "suspects" if len(suspects) == result.n_rows else f"worst {len(suspects)} suspects": suspects,
        "findings": pd.DataFrame({"finding": remarks}),
        "classes": result.classes,
        "confusions": result.confusions,
        "columns": result.columns,
        "curves": None if result.curves is None else result.curves.table(),
        "recipes": result.comparison,
    }
    for name in LISTS:
        if (frame := getattr(result, name)) is not None and len(frame):
            sheets[name.replace("_", " ")] = frame.head(MAX_LISTED)
    with _workbook(path) as book:
        for title, frame in sheets.items():
            if frame is not None:
                _add_sheet(book, title, frame)


def write_review(result: AuditFacts, path: Path) -> None:
    """One sheet to fill in, whose column of answers offers the classes."""
    assert result.review is not None
    review = result.review.drop(columns=result.review.columns[EXCEL_COLUMNS - 1 : -1])  # the last is the row's key
    right, unsure = offered_words(result.class_names)
    choices = [right, *map(as_answer, result.class_names), unsure]
    column = review.columns.get_loc(VERIFIED)
    answers = (1, column, len(review), column)
    offer = {
        "validate": "list",
        "source": f"=classes!$A$2:$A${len(choices) + 1}",
        "input_message": f'The right label, "{right}" if the given one is right, or "{unsure}". Answer every row.',
        "show_error": False,  # the right label may be none of the table's
    }
    with _workbook(path) as book:
        sheet = _add_sheet(book, "review", review, typed_in=VERIFIED)
        _add_sheet(book, "classes", pd.DataFrame({"answer": choices})).hide()
        sheet.data_validation(*answers, offer)
        sheet.conditional_format(*answers, {"type": "blanks", "format": book.add_format({"bg_color": "#FFF2CC"})})


@contextmanager
def _workbook(path: Path) -> Iterator[Workbook]:
    """Rows go to a temporary file as they come, so memory does not grow with them."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as rows:
        try:
            with Workbook(path, {"constant_memory": True, "tmpdir": rows}) as book:
                yield book
        except FileCreateError as error:
            raise OSError(str(error)) from error


def _add_sheet(book: Workbook, title: str, frame: pd.DataFrame, typed_in: str | None = None) -> Worksheet:
    """The column `typed_in` is formatted as text, so that a label such as -ve is not taken for a formula."""
    sheet, bold = book.add_worksheet(title), book.add_format({"bold": True})
    time_formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(frame), frame.shape[1] - 1)
    for place, (name, column) in enumerate(frame.head(50).items()):
        longest = max([len(str(name)) + 2, *(len(str(cell)) for cell in column if isinstance(cell, str | date))])
        width = min(max(longest + 2, 10), 160 // min(frame.shape[1], 4))
        sheet.set_column(place, place, width, book.add_format({"num_format": "@"}) if name == typed_in else None)
        sheet.write_string(0, place, _text(name), bold)
    # Each kind of cell has its own call, because `write` would take a leading "=" for a formula.
    for row, values in enumerate(frame.to_numpy(dtype=object), 1):
        for place, cell in enumerate(map(_cell, values)):
            if isinstance(cell, float):
                sheet.write_number(row, place, cell)
            elif isinstance(cell, str):
                sheet.write_string(row, place, cell)
            elif isinstance(cell, bool):
                sheet.write_boolean(row, place, cell)
            elif cell is not None:
                kind = next(kind for kind in time_formats if isinstance(cell, kind))
                sheet.write_datetime(row, place, cell, time_formats[kind])
    return sheet


def _cell(value: Any) -> float | bool | str | date | time | None:
    if isinstance(value, str):
        if len(value) <= EXCEL_DIGITS and _SURVIVES_AS_NUMBER.fullmatch(value):
            return float(value)
        return _text(value) or None
    if pd.isna(value) is True:
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, bool) or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, int) and abs(value) < 10**EXCEL_DIGITS:
        return float(value)
    in_calendar = isinstance(value, time) or (isinstance(value, date) and value.year >= FIRST_EXCEL_YEAR)
    return value if in_calendar and getattr(value, "tzinfo", None) is None else _text(value)


def _text(value: object) -> str:
    return _NOT_IN_XML.sub("\ufffd", str(value))
