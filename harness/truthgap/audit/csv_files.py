"""The CSV files that an audit and `predict` write."""

from collections.abc import Container, Iterator
from pathlib import Path

import pandas as pd

from truthgap.results.formatting import spreadsheet_safe

CELLS_A_PASS = 500_000


def csv_text(frame: pd.DataFrame, verbatim: Container[str] = ()) -> str:
    """Text that a spreadsheet would run is guarded, but for the `verbatim` columns.

    Whole numbers keep no decimals: a workbook's ids arrive as floats.
    """
    return "".join(_csv_parts(frame, verbatim))


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """`csv_text`, without holding all of it."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_csv_parts(frame, ()))


def _csv_parts(frame: pd.DataFrame, verbatim: Container[str]) -> Iterator[str]:
    def whole(cell: object) -> object:
        return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell

    frame = frame.reset_index(drop=True)
    for name, column in frame.items():
        if column.dtype == object:
            frame[name] = pd.Series([whole(cell) for cell in column], dtype=object)
        elif (
            column.dtype.kind == "f"
            and name != "score"
            and ((column.dropna() % 1 == 0) & (column.abs() < 2**53)).sum() == column.count()
        ):
            frame[name] = column.astype("Int64")
    step = max(1000, CELLS_A_PASS // max(frame.shape[1], 1))
    for start in range(0, max(len(frame), 1), step):
        part = frame.iloc[start : start + step]
        guarded = spreadsheet_safe(part).assign(**{name: part[name] for name in part if name in verbatim})
        yield guarded.to_csv(index=False, header=not start, lineterminator="\r\n")
