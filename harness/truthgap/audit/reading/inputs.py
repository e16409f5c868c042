"""A file, a DataFrame or an array, with its labels and groups, as one table."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from truthgap.base.errors import UserError
from truthgap.base.files import expanded
from truthgap.tables import Table, TableOptions, read_table

# Each fold's network holds its own copy of the features, so this is lower than the encoder's limit.
MOST_VALUES = 50_000_000


@dataclass(frozen=True)
class Place:
    """A column. Labels or groups that are given apart from the features have a table of their own."""

    table: Table
    column: str

    @property
    def cells(self) -> pd.Series:
        return self.table.cells[self.column]


@dataclass(frozen=True)
class Inputs:
    table: Table
    label: Place | None  # there may be votes instead
    group: Place | None
    index: pd.Index
    path: Path | None

    def own_column(self, place: Place | None) -> str | None:
        """Its name, if it is a column of the table itself."""
        return place.column if place and place.table is self.table else None


def gather(X: Any, y: Any, groups: Any, options: TableOptions) -> Inputs:
    if isinstance(X, str | PathLike):
        path, table = expanded(X).absolute(), read_table(Path(X), options, max_cells=MOST_VALUES)
        index = table.cells.index
    else:
        frame = _as_frame(X)
        path, table, index = None, Table("X", frame, options), frame.index
    check_size(table.name, *table.cells.shape)
    inputs = Inputs(table, None, None, index, path)
    label, group = (
        None if given is None else place_of(given, name, inputs) for given, name in ((y, "y"), (groups, "groups"))
    )
    return replace(inputs, label=label, group=group)


def side_table(given: Any, name: str, options: TableOptions) -> Table:
    """A second file, or a DataFrame. Of the main table's options, only the mark of decimals holds for it."""
    if isinstance(given, pd.DataFrame):
        return Table(name, given)
    if not isinstance(given, str | PathLike):
        raise UserError(f"{name} must be a table's path or a DataFrame, not {type(given).__name__}.")
    return read_table(Path(given), TableOptions(decimal=options.decimal))


def check_size(name: str, n_rows: int, width: int) -> None:
    if n_rows * width > MOST_VALUES:
        raise UserError(
            f"{name} makes {n_rows:,} rows of {width:,} values, over an audit's limit of {MOST_VALUES:,} in all. "
            "Audit a part of the rows, or ignore some columns."
        )


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if sparse.issparse(X):
        check_size("X", *X.shape)
        X = X.toarray()
    values = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if values.ndim != 2:
        raise UserError(f"X must be a path, a DataFrame or an array of rows by columns, not of shape {values.shape}.")
    return pd.DataFrame(values, columns=[f"x{n}" for n in range(values.shape[1])]).infer_objects()


def place_of(given: Any, name: str, inputs: Inputs) -> Place:
    """A column's name, or a value for every row."""
    table, index = inputs.table, inputs.index
    if isinstance(given, str | int):
        return Place(table, table.column(str(given)))
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if np.shape(given) not in ((len(table),), (len(table), 1)):
        raise UserError(
            f"{name} must be a column's name, or a value for each of the {len(table):,} rows, "
            f"not of shape {np.shape(given)}."
        )
    if isinstance(given, pd.Series) and inputs.path is None:
        reordered = not given.index.equals(index) and given.index.isin(index).all()
        if reordered and index.isin(given.index).all():
            raise UserError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to match rows by index, "
                f"or {name}.to_numpy() to match them by position."
            )
    values = given if isinstance(given, pd.Series) else pd.Series(np.asarray(given, dtype=object).ravel())
    return Place(Table(name, values.infer_objects().to_frame(name), table.options), name)
