"""A saved model as a folder that MLflow loads, serves and registers. Writing one needs no MLflow.

Stored folders name this module as their loader, so it must keep its name and `_load_pyfunc`.
"""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from truthgap.base.errors import UserError
from truthgap.datasets.dataset import Dataset
from truthgap.models.fitted import Fitted
from truthgap.models.model_file import ModelFile, encoder_bytes, model_bytes, read_model, with_encoder
from truthgap.models.recipes import Part, Recipe
from truthgap.models.user_code import UserCode

MODEL_FOLDER = "model"  # of a run, as in runs:/RUN_ID/model
MLMODEL, MODEL_FILE, ENCODER_FILE = "MLmodel", "model.npz", "encoder.npz"
_CODE_FILE, _REQUIREMENTS_FILE, _PYTHON_FILE = "own_code.json", "requirements.txt", "python_env.yaml"
_LIBRARIES = ("mlflow", "numpy", "pandas", "scikit-learn", "torch")
_LABEL_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


def mlflow_files(model: ModelFile, encoder_file: bytes | None = None) -> dict[str, bytes]:
    """The folder's files by name. A stack's runs share one `encoder_file`, since that of a text is large."""
    pyfunc = {
        "loader_module": __name__,
        "python_version": platform.python_version(),
        "env": {"virtualenv": _PYTHON_FILE},
    }
    description = {"flavors": {"python_function": pyfunc}, "signature": _signature(model)}
    files = {MLMODEL: yaml.safe_dump(description).encode(), **_environment_files()}
    if encoder_file:
        files[ENCODER_FILE], model = encoder_file, replace(model, encoder=None)
    if model.fitted.recipe.has_user_code:
        files[_CODE_FILE] = _code_file(model.fitted.recipe)
    return files | {MODEL_FILE: model_bytes(model)}


def model_folders(dataset: Dataset, models: Sequence[Fitted]) -> list[dict[str, bytes]]:
    """For each of these models of the dataset, the files of its MLflow model."""
    classes, facts = np.array(dataset.classes), {"feature_names": dataset.feature_names, **dataset.input_facts}
    encoder_file = encoder_bytes(dataset.encoder) if dataset.encoder else None
    folders = (mlflow_files(ModelFile(fitted, classes, facts, dataset.encoder), encoder_file) for fitted in models)
    return [{f"{MODEL_FOLDER}/{name}": content for name, content in files.items()} for files in folders]


def _signature(model: ModelFile) -> dict[str, str]:
    """In MLflow's JSON.

    Columns have the type `any`, and the encoder checks them. Under a stricter type MLflow would refuse rows that are
    right: whole numbers for `double`, and codes, categories or a column of gaps for `string`.
    """
    inputs: list[dict[str, Any]]
    if model.encoder:
        inputs = [{"type": "any", "name": name, "required": True} for name in model.input_columns]
    else:
        dtype, shape = model.input_array
        inputs = [{"type": "tensor", "tensor-spec": {"dtype": dtype, "shape": [-1, *shape]}}]
    outputs = [{"type": _LABEL_TYPES.get(model.classes.dtype.kind, "string"), "required": True}]
    params: list[dict[str, Any]] = [{"name": "probabilities", "type": "boolean", "default": False, "shape": None}]
    if "last" in model.fitted.states:
        params.append({"name": "epoch", "type": "string", "default": "last", "shape": None})
    return {"inputs": json.dumps(inputs), "outputs": json.dumps(outputs), "params": json.dumps(params)}


@cache
def _environment_files() -> dict[str, bytes]:
    # Listing truthgap would make MLflow install whatever has that name in a package index.
    lines = [f"# Also needs truthgap {version('truthgap')} or later, installed from its source."]
    lines += [f"{name}=={version(name).partition('+')[0]}" for name in _LIBRARIES]
    python = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": [f"-r {_REQUIREMENTS_FILE}"],
    }
    return {_REQUIREMENTS_FILE: "\n".join([*lines, ""]).encode(), _PYTHON_FILE: yaml.safe_dump(python).encode()}


def _code_file(recipe: Recipe) -> bytes:
    """The user's files that predicting needs, as they were when it trained."""
    parts = {
        role: {
            "reference": part.own.reference,
            "version": part.own.version,
            "files": {name: content.decode(errors="surrogateescape") for name, content in part.own.files},
        }
        for role, part in recipe.parts.items()
        if part.own
    }
    return json.dumps(parts, indent=2).encode()


def _read_code(folder: Path) -> Recipe | None:
    if not (folder / _CODE_FILE).exists():
        return None
    parts = {}
    for role, saved in json.loads((folder / _CODE_FILE).read_bytes()).items():
        reference = saved["reference"]
        files = tuple((name, text.encode(errors="surrogateescape")) for name, text in saved["files"].items())
        code = UserCode(reference, saved["version"], folder, files) if files else UserCode.find(reference, folder)
        parts[role] = Part(role, reference, code)
    return Recipe("saved", "saved", parts)


class ServedModel:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, model: ModelFile) -> None:
        self._model = model

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> NDArray[Any] | pd.DataFrame:
        """Each row's label; with the parameter `probabilities`, a table with a column `p_CLASS` for each class."""
        params, classes = params or {}, self._model.classes
        probs = self._model.predict_proba(rows, params.get("epoch", "best"))
        if not params.get("probabilities"):
            return np.asarray(classes[probs.argmax(axis=1)])
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(probs, index, [f"p_{name}" for name in classes])


def _load_pyfunc(path: str) -> ServedModel:
    """Called by MLflow. Like any MLflow model, the folder is trusted: the user's code in it is run."""
    folder, where = Path(path), f"The model in {path}"
    if not (folder / MODEL_FILE).is_file():
        raise UserError(f"{where} has lost its {MODEL_FILE}. Save it again.", "damaged_file")
    model = read_model((folder / MODEL_FILE).read_bytes(), where, _read_code(folder))
    encoder_file = (folder / ENCODER_FILE).read_bytes() if (folder / ENCODER_FILE).exists() else b""
    return ServedModel(with_encoder(model, encoder_file, where))
