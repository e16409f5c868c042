"""Load what the setting `save_models` kept, and bring what earlier releases kept up to date."""

import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import ArrayLike, NDArray

from truthgap.base.errors import Note, UserError, setting
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.image_files import read_as_trained
from truthgap.models.mlflow_model import ENCODER_FILE, MODEL_FILE, MODEL_FOLDER, model_folders
from truthgap.models.model_file import ModelFile, read_first_run_model, read_model, with_encoder
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.results.record import PREDICTIONS_FILES
from truthgap.store.connection import Store, StoredRun, StoreError
from truthgap.store.reading import read_file
from truthgap.store.writing import FILES_TAG, MODEL_TAG, attach_files

_FIRST_MODEL_FILE = "model.pt"
_REMEDY = "If the file is lost, delete the run in MLflow's UI and sweep again with save_models."


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    feature_names: list[str]  # a nominal column has one for each level: "colour=red"
    _predictions_file: bytes = field(repr=False)
    _model: ModelFile = field(repr=False)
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

    def read_images(self, paths: Iterable[str | Path] | str | Path) -> NDArray[np.uint8]:
        """Image files as the run read its own: upright, at its size and its depth. Its MLflow model takes these too."""
        dtype, shape = self._model.input_array
        if dtype != "uint8" or len(shape) != 3 or shape[2] != 3:
            raise UserError(
                f"The model was not trained on image files: its rows are {dtype} of the shape {shape}.", "bad_argument"
            )
        files = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
        return read_as_trained(files, (shape[1], shape[0]), self._model.facts.get("span"))

    def predict_proba(self, features: pd.DataFrame | ArrayLike) -> NDArray[np.float32]:
        """Shape (rows, classes), from a DataFrame with the table's own columns, as they were written.

        An array has the unscaled features in the order of `feature_names`, and NaN where one is missing. A
        model of images takes an array of them, such as uint8 of the shape (rows, height, width, 3) from
        `read_images`.
        """
        return self._model.predict_proba(features, self._epoch).astype(np.float32)

    def predict(self, features: pd.DataFrame | ArrayLike) -> NDArray[np.str_]:
        return np.asarray(self._model.classes[self.predict_proba(features).argmax(axis=1)])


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
        With `classes`, `feature_names`, `predict` and `predict_proba` for the table's raw rows or for an array of
        its features, and that epoch's `predictions` for every row.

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
    saved = _read(opened, run, load_recipe(recipe) if recipe else None)
    predictions = _content(opened, run, PREDICTIONS_FILES[epoch])
    is_of_other_epoch = not predictions and epoch == "best"
    if is_of_other_epoch:
        predictions = _content(opened, run, PREDICTIONS_FILES["last"])
    classes, feature_names = saved.classes.tolist(), saved.facts["feature_names"]
    return SavedModel(classes, feature_names, predictions, saved, epoch, is_of_other_epoch)


def add_mlflow_model(store: Store, run: StoredRun, recipe: Recipe, dataset: Dataset) -> StoredRun:
    """Give a run that an earlier release saved the MLflow model of its weights. Its own files stay as they are."""
    if FILES_TAG not in run.tags or MODEL_TAG in run.tags:
        return run
    try:
        saved = _read(store, run, recipe)
    except UserError:  # `load_model` says what is wrong with it
        return run
    if saved.facts["feature_names"] != dataset.feature_names:  # the same values, under other headings or levels
        return run
    return attach_files(store, run, model_folders(dataset, [saved.fitted])[0])


def _read(store: Store, run: StoredRun, own: Recipe | None) -> ModelFile:
    where = f"The model of run {run.run_id}"
    if MODEL_TAG in run.tags:
        if content := _content(store, run, f"{MODEL_FOLDER}/{MODEL_FILE}"):
            encoder_file = _content(store, run, f"{MODEL_FOLDER}/{ENCODER_FILE}")
            return with_encoder(read_model(content, where, own), encoder_file, where)
    elif content := _content(store, run, MODEL_FILE):
        return read_model(content, where, own)
    elif content := _content(store, run, _FIRST_MODEL_FILE):
        return read_first_run_model(content, where, own)
    raise UserError(f"{where} is missing, empty or out of reach. {_REMEDY}", "damaged_file")


def _content(store: Store, run: StoredRun, name: str) -> bytes:
    try:
        return read_file(store, run, name)
    except StoreError:
        return b""
