"""An audit's input as one table, and the names of its rows."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from truthgap.base.errors import UserError
from truthgap.base.io import expanded
from truthgap.tables import Table, TableOptions, read_table
from truthgap.tables.encoder import ID_NAME

# --- A file, a DataFrame or an array, with its labels and groups, as one table.

# Of the table, and of its features. The base models make copies, so these are lower than the reader's and encoder's.
MAX_CELLS, MAX_VALUES = 50_000_000, 100_000_000


@dataclass(frozen=True)
class TableColumn:
    """A column. Labels or groups that are given apart from the features have a table of their own."""

    table: Table
    column: str

    @property
    def cells(self) -> pd.Series:
        return self.table.cells[self.column]


@dataclass(frozen=True)
class Inputs:
    table: Table
    label: TableColumn | None  # there may be votes instead
    group: TableColumn | None
    index: pd.Index
    path: Path | None
    # If the file has a row for each annotation, and `table` one for each item: the file, and its rows' items, or -1.
    annotation_rows: tuple[Table, NDArray[np.int64]] | None = None

    def own_column(self, place: TableColumn | None) -> str | None:
        """Its name, if it is a column of the table itself."""
        return place.column if place and place.table is self.table else None


def gather(X: Any, y: Any, groups: Any, options: TableOptions) -> Inputs:
    if isinstance(X, str | PathLike):
        path, table = expanded(X).absolute(), read_table(Path(X), options, max_cells=MAX_CELLS)
        index = table.cells.index
    else:
        frame = _as_frame(X)
        path, table, index = None, Table("X", frame, options), frame.index
    check_size(table.name, *table.cells.shape)
    inputs = Inputs(table, None, None, index, path)
    label, group = (
        None if given is None else resolve_column(given, name, inputs) for given, name in ((y, "y"), (groups, "groups"))
    )
    return replace(inputs, label=label, group=group)


def side_table(given: Any, name: str, options: TableOptions) -> Table:
    """A second file or a DataFrame, with the main table's decimals, missing values and, unless UTF-8, encoding."""
    shared = TableOptions(decimal=options.decimal, missing=options.missing)
    if isinstance(given, pd.DataFrame):
        return Table(name, given, shared)
    if not isinstance(given, str | PathLike):
        raise UserError(f"{name} must be a table's path or a DataFrame, not {type(given).__name__}.", "bad_argument")
    if options.encoding:
        with suppress(UserError):  # which the second reading reports
            return read_table(Path(given), shared.changed({"encoding": "utf-8"}))
    return read_table(Path(given), shared.changed({"encoding": options.encoding}))


def check_size(name: str, n_rows: int, width: int) -> None:
    if n_rows * width > MAX_VALUES:
        raise UserError(
            f"{name} makes {n_rows:,} rows of {width:,} values, over an audit's limit of {MAX_VALUES:,} in all. "
            "Audit a part of the rows, or ignore some columns.",
            "over_limit",
        )


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if sparse.issparse(X):
        check_size("X", *X.shape)
        X = X.toarray()
    values = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if values.ndim != 2:
        raise UserError(
            f"X must be a path, a DataFrame or an array of rows by columns, not of shape {values.shape}.",
            "bad_argument",
        )
    return pd.DataFrame(values, columns=[f"x{n}" for n in range(values.shape[1])]).infer_objects()


def resolve_column(given: Any, name: str, inputs: Inputs) -> TableColumn:
    """A column's name, or a value for every row."""
    table, index = inputs.table, inputs.index
    if isinstance(given, str | int):
        return TableColumn(table, table.column(str(given)))
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if np.shape(given) not in ((len(table),), (len(table), 1)):
        raise UserError(
            f"{name} must be a column's name, or a value for each of the {len(table):,} rows, "
            f"not of shape {np.shape(given)}.",
            "bad_argument",
        )
    if isinstance(given, pd.Series) and inputs.path is None:
        reordered = not given.index.equals(index) and given.index.isin(index).all()
        if reordered and index.isin(given.index).all():
            raise UserError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to match rows by index, "
                f"or {name}.to_numpy() to match them by position.",
                "bad_argument",
            )
    values = given if isinstance(given, pd.Series) else pd.Series(np.asarray(given, dtype=object).ravel())
    return TableColumn(Table(name, values.infer_objects().to_frame(name), table.options), name)


# --- Rows as the user sees them: the number beside them in a spreadsheet, and their id.

ROW, FILE_ROW = "row", "file_row"


@dataclass(frozen=True)
class RowNames:
    file_rows: NDArray[np.int64] | None = None  # None if there is no file
    id_column: str | None = None
    ids: pd.Series | None = None

    @classmethod
    def of(cls, table: Table, candidates: Iterable[str], *, from_file: bool) -> Self:
        """The id is the first of the `candidates` whose values mostly differ; one that is called so goes first."""
        ranked = sorted(candidates, key=lambda column: not ID_NAME.fullmatch(column))
        column = next((name for name in ranked if table.words(name).nunique() > 0.4 * len(table)), None)
        return cls(table.row_numbers if from_file else None, column, table.shown(column) if column else None)

    def name(self, row: int) -> str:
        """`row 125 of the file (tag 20240067)`."""
        number = f"row {row}" if self.file_rows is None else f"row {self.file_rows[row]} of the file"
        return number if self.ids is None or not self.ids[row] else f"{number} ({self.id_column} {self.ids[row]})"

    def frame(self, rows: ArrayLike, facts: Mapping[str, Any]) -> pd.DataFrame:
        """A list of these rows: their names, then the `facts`, each of which has a value for each of them."""
        rows = np.asarray(rows, dtype=np.int64)
        columns: dict[str, Any] = {ROW: rows}
        if self.file_rows is not None:
            columns[FILE_ROW] = self.file_rows[rows]
        if self.ids is not None and self.id_column is not None:
            columns[free_name(self.id_column, [*columns, *facts])] = self.ids.iloc[rows]
        return pd.DataFrame({name: pd.Series(values).array for name, values in (columns | dict(facts)).items()})


def free_name(name: str, taken: Iterable[str]) -> str:
    """For a user's column among ours."""
    taken = set(taken)
    while name in taken:
        name += " (input)"
    return name


def with_own_columns(ours: pd.DataFrame, own: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Side by side, and the new names of the user's columns that had to give way."""
    renamed = {name: free_name(name, [*ours, *own]) for name in ours.columns.intersection(own.columns)}
    return pd.concat([ours, own.rename(columns=renamed).set_axis(ours.index)], axis=1), renamed
