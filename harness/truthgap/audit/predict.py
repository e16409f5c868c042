"""Apply a saved model to new rows."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.csv_files import csv_text
from truthgap.audit.inputs import RowNames, gather, with_own_columns
from truthgap.audit.settings import MODEL
from truthgap.base.config import validate
from truthgap.base.errors import UserError, setting
from truthgap.base.io import expanded
from truthgap.base.outputs import check_file, write_file
from truthgap.base.progress import Progress
from truthgap.models.classifier import RobustClassifier
from truthgap.tables import Table, TableOptions

PREDICTED = "predicted_label"
_KIND = "prediction"


def predict(
    model: RobustClassifier | str | Path,
    X: Any,
    *,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Label new rows with the model that an audit saved, or with any `RobustClassifier`.

    Parameters
    ----------
    model
        The classifier, its file, or the folder of an audit that saved one.
    X
        A table's path, a DataFrame or an array. Columns are found by name: further ones make no difference, and a
        missing one is an error.
    out
        A CSV file to write the result to.
    recipe
        The recipe's file, if the model predicts with your own code.
    progress
        Is called with each note on how the table was read. Without it, the notes are warnings.
    **options
        The reader's `sheet`, `decimal`, `day_first`, `header`, `guess`, `encoding` and `missing`.

    Returns
    -------
    pandas.DataFrame
        A row for each row of `X`: `row`, `predicted_label`, `confidence`, a column `p_CLASS` for each class, then the
        table's own columns.

    Examples
    --------
    >>> truthgap.predict("tickets-audit", "new_tickets.csv")["predicted_label"]  # doctest: +SKIP
    """
    reading = validate(TableOptions, options, "predict")
    if isinstance(model, str | PathLike):
        model = _load(expanded(model), recipe)
    if reading.missing is None:
        reading = reading.changed({"missing": getattr(model, "missing_", None)})
    inputs = gather(X, None, None, reading)
    if out is not None:
        if Path(out).suffix.lower() != ".csv":
            raise UserError(
                f"{out} is not a CSV file. Name one, such as predictions.csv, with {setting('out')}.", "wrong_suffix"
            )
        check_file(out, kind=_KIND, inputs=[inputs.path])
    table = inputs.table
    probs = model.predict_proba(table if model.encoder_ else _as_numbers(table, model.n_features_in_))
    for note in table.notes:
        if progress:
            progress(note)
        else:
            warnings.warn(note, stacklevel=2)
    facts = {PREDICTED: model.classes_[probs.argmax(axis=1)], "confidence": probs.max(axis=1).round(6)}
    facts |= {f"p_{label}": column.round(6) for label, column in zip(model.classes_, probs.T, strict=True)}
    names = RowNames(table.row_numbers if inputs.path else None)
    frame = with_own_columns(names.frame(np.arange(len(table)), facts), inputs.table.cells)[0].set_axis(inputs.index)
    if out is not None:
        write_file(out, csv_text(frame, verbatim=[PREDICTED]), kind=_KIND, inputs=[inputs.path])
    return frame


def _load(path: Path, recipe: str | Path | None) -> RobustClassifier:
    file = path / MODEL if path.is_dir() else path
    if not file.is_file():
        raise UserError(
            f"{file} does not exist. An audit writes it if you ask with --save-model (`save_model=True`).",
            "missing_file",
        )
    return RobustClassifier.load(file, recipe=recipe)


def _as_numbers(table: Table, width: int) -> NDArray[np.float64]:
    """For a model that was fitted on an array, and so knows its columns only by their order."""
    if len(table.columns) != width:
        raise UserError(
            f"{table.name} has {len(table.columns)} columns, but the model was fitted on {width}.", "wrong_width"
        )
    return np.column_stack([table.numbers(column) for column in table.columns])
