"""The one format of saved models: a NumPy .npz file of arrays, with a JSON header that describes them.

Reading it unpickles nothing, and imports no code that the file names.
"""

import io
import json
import pickle
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray

from truthgap.base.errors import Note, UserError, listing
from truthgap.datasets.tensors import ChannelScaling, stored_scaling
from truthgap.models.fitted import Fitted
from truthgap.models.recipes import ROLES, Part, Recipe, is_users_part, recipe_from
from truthgap.models.saved_estimators import dump_estimator, load_estimator
from truthgap.models.user_code import isolated_random_state, isolated_without_torch
from truthgap.tables import Table, TableOptions
from truthgap.tables.encoder import TableEncoder, under

# In version 2, the kernels of `auto` were made of training rows, and gaps had no indicators.
FORMAT, VERSION = "truthgap.model", 3
MAX_BYTES = 1 << 30
_PROBE_TOLERANCE = 1e-3

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ModelFile:
    fitted: Fitted
    classes: NDArray[Any]
    facts: dict[str, Any]  # plain values, such as `feature_names`
    encoder: TableEncoder | None = None

    @property
    def input_columns(self) -> list[str | int]:
        """The columns of a table that it predicts from, by their headings as the table had them."""
        assert self.encoder
        headings = self.facts.get("headings") or {}
        return [headings.get(column.name, column.name) for column in self.encoder.columns_ if column.use != "left out"]

    @property
    def input_array(self) -> tuple[str, tuple[int, ...]]:
        """Without an encoder: the type of the array that it was trained on, and the shape of a row."""
        shape = self.facts.get("row_shape") or [len(self.fitted.scaling.mean)]
        return self.facts.get("dtype") or "float64", tuple(shape)

    def predict_proba(self, rows: Any, epoch: str) -> NDArray[np.float64]:
        """From a DataFrame with the table's own columns, unscaled features, or images. -> (rows, classes)"""
        if epoch not in self.fitted.states:
            raise UserError(f"epoch must be one of {listing(self.fitted.states)}, not {epoch!r}.", "bad_argument")
        if isinstance(self.fitted.scaling, ChannelScaling):
            return self.fitted.predict_proba(rows, epoch)
        features = self._from_frame(rows) if isinstance(rows, pd.DataFrame) else rows
        width = len(self.fitted.scaling.mean)
        try:
            values = np.asarray(features, dtype=float)
        except (TypeError, ValueError) as error:
            remedy = "Pass a DataFrame with the table's columns." if self.encoder else "It has no table's encoder."
            raise UserError(f"The model takes {width} numbers a row: {error}. {remedy}", "bad_argument") from None
        if values.ndim != 2 or values.shape[1] != width:
            raise UserError(f"The model takes rows of {width} features, not shape {values.shape}.", "bad_argument")
        return self.fitted.predict_proba(values, epoch)

    def _from_frame(self, frame: pd.DataFrame) -> Any:
        """Columns are found by name. Those without names, or with the features' own, are features already."""
        given, names = set(frame.columns), self.facts.get("feature_names") or []
        if self.encoder is None:
            return frame[names] if names and given.issuperset(names) else frame
        if not given.issuperset(self.input_columns):
            if isinstance(frame.columns, pd.RangeIndex):
                return frame
            names = self.encoder.unscaled_names()
            if given.issuperset(names) and any(column.use in ("nominal", "text") for column in self.encoder.columns_):
                return frame[names]
        table = Table("The DataFrame", frame, TableOptions(missing=self.facts.get("missing")))
        features = self.encoder.features(table).values
        for note in table.unread.values():
            warnings.warn(note, stacklevel=4)
        return features


def model_bytes(model: ModelFile) -> bytes:
    """The content of a model's file."""
    fitted, recipe = model.fitted, model.fitted.recipe
    header = {
        "format": FORMAT,
        "version": VERSION,
        "name": recipe.name,
        "recipe": recipe.settings,
        "facts": model.facts,
        "scikit-learn": sklearn.__version__,
    }
    arrays: dict[str, Any] = {
        "header": json.dumps(header, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)),
        "classes": model.classes.astype(str) if model.classes.dtype == object else model.classes,
        **{f"scaling.{name}": array for name, array in vars(fitted.scaling).items()},
    }
    if model.encoder:
        arrays |= {f"encoder.{name}": array for name, array in model.encoder.state().items()}
    for epoch, state in fitted.states.items():
        arrays |= {f"{epoch}.{name}": array for name, array in state.items() if name != "estimator"}
    if recipe.is_estimator:
        arrays["estimator"] = np.frombuffer(dump_estimator(fitted.states["best"]["estimator"]), dtype=np.uint8)
        arrays["probe"] = _probe(fitted)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_model(content: bytes, where: str, own: Recipe | None = None) -> ModelFile:
    """`own` is the recipe that holds the user's code, for a model that needs some to predict."""
    with _as_damage(where):
        _check_size(content, where)
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(str(arrays["header"]))
        if (header["format"], header["version"]) == ("truthgap.RobustClassifier", 1):
            header, arrays = _from_first_classifier(header, arrays)
        return _rebuild(header, arrays, where, own)


def encoder_bytes(encoder: TableEncoder) -> bytes:
    """An encoder's own file, for the models that share it."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **encoder.state())
    return file.getvalue()


def with_encoder(model: ModelFile, content: bytes, where: str) -> ModelFile:
    """Join a model with the file that `encoder_bytes` gave, if it was saved with one."""
    if model.encoder or "headings" not in model.facts:
        return model
    with _as_damage(where):
        _check_size(content, where)
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            return replace(model, encoder=_checked_encoder(dict(file), model.fitted))


def read_first_run_model(content: bytes, where: str, own: Recipe | None = None) -> ModelFile:
    """Version 1 of a sweep's saved model, which torch wrote."""
    import torch

    with _as_damage(where):
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        groups = {"scaling": saved["scaling"], **saved["weights"]}
        arrays = {
            f"{group}.{name}": each.numpy() for group, tensors in groups.items() for name, each in tensors.items()
        }
        header = {"format": FORMAT, "version": VERSION, "name": saved["recipe"], "recipe": saved["settings"]}
        header["facts"] = {"feature_names": saved["feature_names"]}
        return _rebuild(header, arrays | {"classes": np.array(saved["classes"])}, where, own)


def _from_first_classifier(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    facts = {key: header[key] for key in ("parameters", "stop_epoch", "feature_names")}
    facts["validation_scores"] = arrays["validation_scores"].tolist()
    current = {"format": FORMAT, "version": VERSION, "name": "fitted", "recipe": header["network"], "facts": facts}
    return current, arrays | {f"best.{name}": array for name, array in under(arrays, "weights").items()}


def _rebuild(header: dict[str, Any], arrays: Arrays, where: str, own: Recipe | None) -> ModelFile:
    """The fitted model that a file's header and arrays describe."""
    if header["format"] != FORMAT or header["version"] not in (2, VERSION):
        raise UserError(
            f"{where} is version {header['version']} of {header['format']}, and this truthgap reads {FORMAT} up to "
            f"version {VERSION}. Upgrade truthgap.",
            "newer_format",
        )
    name, settings, scaling = header["name"], header["recipe"], stored_scaling(under(arrays, "scaling"))
    states: dict[str, Any] = {epoch: found for epoch in ("best", "last") if (found := under(arrays, epoch))}
    if "estimator" in settings:
        given = own.parts.get("estimator") if own and is_users_part(str(settings["estimator"])) else None
        # The name is never imported. Code that the caller gave stays with the model, to be saved with it again.
        part = Part("estimator", str(settings["estimator"]), given.own if given else None, settings["arguments"])
        recipe = Recipe(name, name, {"estimator": part})
        content = arrays["estimator"].tobytes()
        _check_size(content, where)
        own_package = own.parts["estimator"].code.__module__.split(".")[0] if own and own.is_estimator else None
        estimator = load_estimator(content, where, own_package)
        states = {epoch: state | {"estimator": estimator} for epoch, state in states.items()}
    else:
        recipe = _network_recipe(name, settings, where, own).for_predicting()
    fitted = Fitted(recipe, len(arrays["classes"]), scaling, states)
    # Weights that do not fit the network fail here, not in use.
    fitted.predict_proba(scaling.made_up_rows(1) if isinstance(scaling, ChannelScaling) else scaling.mean[None])
    if "probe" in arrays and not np.allclose(_probe(fitted), arrays["probe"], rtol=0, atol=_PROBE_TOLERANCE):
        raise UserError(
            f"{where} does not predict as it did when it was saved, under scikit-learn {header['scikit-learn']}. "
            f"This is {sklearn.__version__}. Install that version, with the recipe's code as it was, or fit it again.",
            "other_sklearn",
        )
    encoder = _checked_encoder(state, fitted) if (state := under(arrays, "encoder")) else None
    return ModelFile(fitted, arrays["classes"], header["facts"], encoder)


def _checked_encoder(state: Arrays, fitted: Fitted) -> TableEncoder:
    encoder = TableEncoder.from_state(state)
    if len(encoder.unscaled_names()) != len(fitted.scaling.mean):
        raise ValueError("The encoder does not fit the model.")
    return encoder


def _network_recipe(name: str, settings: Mapping[str, Any], where: str, own: Recipe | None) -> Recipe:
    parts = {}
    for role in ROLES:
        if is_users_part(settings.get(role, "")):
            if own is None or role not in own.parts:
                raise UserError(
                    f"{where} names code of your own, {settings[role]}. Pass its recipe file as recipe=.",
                    "needs_recipe_file",
                )
            parts[role] = replace(own.parts[role], settings={})
    rest = {key: value for key, value in settings.items() if key not in parts}
    return Recipe(name, name, parts).changed(rest) if parts else recipe_from(name, rest)


def _probe(fitted: Fitted) -> NDArray[np.float64]:
    """Predictions for a few made-up rows, which show whether an estimator was loaded as it was saved."""
    scaling = fitted.scaling
    with isolated_random_state(0) if "torch" in sys.modules else isolated_without_torch(0):
        if isinstance(scaling, ChannelScaling):
            return fitted.predict_proba(scaling.made_up_rows(4))
        return fitted.predict_proba(
            scaling.mean + scaling.scale * np.sin(np.outer(range(1, 5), range(len(scaling.mean))))
        )


def _check_size(content: bytes, where: str) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UserError(f"{where} is over the limit of 1 GB for a saved model.", "over_limit")


@contextmanager
def _as_damage(where: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, LookupError, TypeError, ValueError, RuntimeError):
        raise UserError(f"{where} is damaged, or was not written by truthgap. Save it again.", "damaged_file") from None


def holds_rows_note(recipe: object) -> Note:
    return Note(
        f"The saved model of the recipe {recipe} holds its training rows, which it needs to predict. Whoever gets the "
        "file can read them.",
        "holds_rows",
        recipe=recipe,
    )
