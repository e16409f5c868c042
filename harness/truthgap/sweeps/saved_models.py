"""Load what the setting `save_models` kept."""

import io
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import ArrayLike, NDArray

from truthgap.base.errors import Note, UserError, setting
from truthgap.models.fitted import Fitted
from truthgap.models.model_file import read_first_run_model, read_model
from truthgap.models.recipes import load_recipe
from truthgap.store.connection import Store, StoredRun, StoreError
from truthgap.store.reading import read_file
from truthgap.store.writing import FILES_TAG
from truthgap.sweeps.train import MODEL_FILE, PREDICTIONS_FILES

_FIRST_MODEL_FILE = "model.pt"
_REMEDY = "If the file is lost, delete the run in MLflow's UI and sweep again with save_models."


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    feature_names: list[str]  # a nominal column has one for each level: "colour=red"
    _predictions_file: bytes = field(repr=False)
    _fitted: Fitted
    _epoch: str
    _is_of_other_epoch: bool = False  # earlier releases kept only the last epoch's predictions

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Of the model's epoch, for every row of the dataset. Read on first use, so that the model can do without."""
        try:
            table = pd.read_parquet(io.BytesIO(self._predictions_file))
        except (pyarrow.ArrowException, OSError):
            raise UserError(f"The saved predictions of this run cannot be read. {_REMEDY}", "damaged_file") from None
        if not self._is_of_other_epoch:
            return table
        note = Note(
            "This run kept only its last epoch's predictions, so the best epoch's are missing. Use predict_proba.",
            "no_best_predictions",
        )
        warnings.warn(note, stacklevel=3)
        return table.assign(predicted_label=None, **{f"p_{name}": np.nan for name in self.classes})

    def predict_proba(self, features: ArrayLike) -> NDArray[np.float32]:
        """Unscaled features in the order of `feature_names`, NaN where missing. (rows, features) -> (rows, classes)."""
        values = np.asarray(features, dtype=float)
        if values.ndim != 2 or values.shape[1] != len(self.feature_names):
            raise UserError(
                f"The model takes rows of {len(self.feature_names)} features, not shape {values.shape}.", "bad_argument"
            )
        return self._fitted.predict_proba(values, self._epoch).astype(np.float32)


def load_model(
    run_id: str,
    *,
    store: str | Path | None = None,
    epoch: Literal["last", "best"] = "last",
    recipe: str | Path | None = None,
) -> SavedModel:
    """Load the model that a sweep with `save_models` kept for a run.

    Parameters
    ----------
    run_id
        As in the column `run_id` of a sweep's runs.
    store
        By default the default store.
    epoch
        The last epoch, or the best by noisy validation.
    recipe
        The recipe's file, for a model that predicts with your own code: none is imported because a store says so.

    Returns
    -------
    SavedModel
        With `classes`, `feature_names`, `predict_proba(features)` and that epoch's `predictions` for every row.

    Examples
    --------
    >>> runs = sweep("bundled", datasets=["sklearn:iris"], models=["dense"], save_models=True).runs
    >>> load_model(runs["run_id"][0], epoch="best").predict_proba([[5.1, 3.5, 1.4, 0.2]])
    """
    opened = Store(store, read_only=True)
    run = opened.run(run_id)
    if run.kind != "run" or FILES_TAG not in run.tags:
        raise UserError(
            f"Run {run_id} has no saved model. Run its sweep again with {setting('save_models')}.", "no_saved_model"
        )
    if epoch not in ("last", "best"):
        raise UserError(f'epoch must be "last" or "best", not {epoch!r}.', "bad_argument")
    where, own = f"The model of run {run_id}", load_recipe(recipe) if recipe else None
    if content := _content(opened, run, MODEL_FILE):
        saved = read_model(content, where, own)
    elif content := _content(opened, run, _FIRST_MODEL_FILE):
        saved = read_first_run_model(content, where, own)
    else:
        raise UserError(f"{where} is missing, empty or out of reach. {_REMEDY}", "damaged_file")
    predictions = _content(opened, run, PREDICTIONS_FILES[epoch])
    is_of_other_epoch = not predictions and epoch == "best"
    if is_of_other_epoch:
        predictions = _content(opened, run, PREDICTIONS_FILES["last"])
    classes, feature_names = saved.classes.tolist(), saved.facts["feature_names"]
    return SavedModel(classes, feature_names, predictions, saved.fitted, epoch, is_of_other_epoch)


def _content(store: Store, run: StoredRun, name: str) -> bytes:
    try:
        return read_file(store, run, name)
    except StoreError:
        return b""
