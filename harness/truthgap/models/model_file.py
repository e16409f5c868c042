"""The one format of saved models: a NumPy .npz file of arrays, with a JSON header that describes them.

Reading it unpickles nothing, and imports no code that the file names.
"""

import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn
import torch
from numpy.typing import NDArray

from truthgap.base.errors import Note, UserError
from truthgap.models.fitted import Fitted
from truthgap.models.recipes import ROLES, Part, Recipe, recipe_from
from truthgap.models.saved_estimators import dump_estimator, load_estimator
from truthgap.models.user_code import is_reference, isolated_random_state
from truthgap.tables.encoder import TableEncoder, under
from truthgap.tables.scaling import Scaling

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


def read_first_run_model(content: bytes, where: str, own: Recipe | None = None) -> ModelFile:
    """Version 1 of a sweep's saved model, which torch wrote."""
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
    name, settings, scaling = header["name"], header["recipe"], Scaling(**under(arrays, "scaling"))
    states: dict[str, Any] = {epoch: found for epoch in ("best", "last") if (found := under(arrays, epoch))}
    if "estimator" in settings:
        part = Part("estimator", str(settings["estimator"]), settings=settings["arguments"])  # never imported
        recipe = Recipe(name, name, {"estimator": part})
        content = arrays["estimator"].tobytes()
        _check_size(content, where)
        own_package = own.parts["estimator"].code.__module__.split(".")[0] if own and own.is_estimator else None
        estimator = load_estimator(content, where, own_package)
        states = {epoch: state | {"estimator": estimator} for epoch, state in states.items()}
    else:
        recipe = _network_recipe(name, settings, where, own).for_predicting()
    fitted = Fitted(recipe, len(arrays["classes"]), scaling, states)
    fitted.predict_proba(scaling.mean[None])  # weights that do not fit the network fail here, not in use
    if "probe" in arrays and not np.allclose(_probe(fitted), arrays["probe"], rtol=0, atol=_PROBE_TOLERANCE):
        raise UserError(
            f"{where} does not predict as it did when it was saved, under scikit-learn {header['scikit-learn']}. "
            f"This is {sklearn.__version__}. Install that version, with the recipe's code as it was, or fit it again.",
            "other_sklearn",
        )
    encoder = TableEncoder.from_state(state) if (state := under(arrays, "encoder")) else None
    if encoder and len(encoder.unscaled_names()) != len(scaling.mean):
        raise ValueError("The encoder does not fit the model.")
    return ModelFile(fitted, arrays["classes"], header["facts"], encoder)


def _network_recipe(name: str, settings: Mapping[str, Any], where: str, own: Recipe | None) -> Recipe:
    parts = {}
    for role in ROLES[:2]:
        if is_reference(settings.get(role, "")):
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
    with isolated_random_state(0):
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
