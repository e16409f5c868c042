"""A fitted RobustClassifier as a NumPy .npz file: arrays, and one JSON text that describes them."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from truthgap.datasets.splits import Scaling
from truthgap.errors import UserError
from truthgap.files import written_whole
from truthgap.models.own_module import is_import_path
from truthgap.models.recipes import Recipe, recipe_from

if TYPE_CHECKING:
    from truthgap.audit.classifier import RobustClassifier

C = TypeVar("C", bound="RobustClassifier")
FORMAT, VERSION = "truthgap.RobustClassifier", 1
MAX_BYTES = 1 << 30


@dataclass(frozen=True)
class Network:
    """All that prediction needs."""

    settings: dict[str, Any]  # the architecture and its settings
    folder: Path  # where a user's own module is looked for
    weights: dict[str, NDArray[Any]]
    scaling: Scaling

    @property
    def recipe(self) -> Recipe:
        return recipe_from("fitted", self.settings, self.folder)


def write(path: Path, classifier: "RobustClassifier") -> None:
    network, classes = classifier._network, classifier.classes_
    if is_import_path(network.settings["architecture"]):
        raise UserError("A saved classifier holds no code, so it cannot hold your own module. Use pickle or joblib.")
    parameters = classifier.get_params()
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "parameters": parameters,
        "network": network.settings,
        "stop_epoch": classifier.stop_epoch_,
        "feature_names": getattr(classifier, "feature_names_in_", None),
    }
    arrays: dict[str, Any] = {
        "header": json.dumps(
            header, default=lambda value: np.asarray(value).tolist() if _is_numpy(value) else str(value)
        ),
        "classes": classes.astype(str) if classes.dtype == object else classes,
        "validation_scores": classifier.validation_scores_,
        **{f"scaling.{name}": array for name, array in asdict(network.scaling).items()},
        **{f"weights.{name}": array for name, array in network.weights.items()},
    }
    with written_whole(path.expanduser()) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def read(path: Path, kind: type[C]) -> C:
    path = path.expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} is over the limit of 1 GB for a saved classifier.")
        with np.load(path, allow_pickle=False) as arrays:
            return _rebuild(dict(arrays), path, kind)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, RuntimeError):
        raise UserError(f"{path} is damaged, or was not written by RobustClassifier.save. Save it again.") from None


def _rebuild(arrays: dict[str, NDArray[Any]], path: Path, kind: type[C]) -> C:
    def under(prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    header = json.loads(str(arrays["header"]))
    if (header["format"], header["version"]) != (FORMAT, VERSION):
        raise UserError(
            f"{path} is version {header['version']} of {header['format']}, and this truthgap reads version "
            f"{VERSION} of {FORMAT}. Upgrade truthgap."
        )
    if is_import_path(header["network"]["architecture"]):
        raise UserError(f"{path} names code to import, which a saved classifier may not. Fit and save it again.")
    classifier, scaling = kind(**header["parameters"]), Scaling(**under("scaling."))
    classifier._network = Network(header["network"], Path(), under("weights."), scaling)
    classifier.classes_ = arrays["classes"]
    classifier.stop_epoch_ = header["stop_epoch"]
    classifier.validation_scores_ = arrays["validation_scores"]
    classifier.n_features_in_ = len(scaling.mean)
    classifier.predict_proba(scaling.mean[None])  # weights that do not fit the network fail here, not in use
    if header["feature_names"] is not None:
        classifier.feature_names_in_ = np.array(header["feature_names"], dtype=object)
    return classifier


def _is_numpy(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)
