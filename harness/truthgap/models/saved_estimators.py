"""Save and load fitted scikit-learn estimators, under any supported version of it.

Its trees change their stored form between minor versions, and follow their indices without a check. So a tree is
loaded as plain arrays, checked, and built anew for the version that is installed.
"""

import io
import json
import pickle
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.tree._tree import NODE_DTYPE, Tree

from truthgap.base.errors import UserError, listing

# What a saved estimator may hold, beside the scikit-learn and NumPy types that skops itself allows.
ALLOWED_TYPES = frozenset(
    {
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "truthgap.models.auto.Auto",
        "truthgap.models.catboost_trees.CatBoostTrees",
    }
)
# Indexes of nearest neighbours, which only speed up a search of the rows that are saved beside them.
_SEARCH_TREES = ("KDTree", "BallTree")
_SCHEMA = "schema.json"  # in skops' archive


def dump_estimator(estimator: Any) -> bytes:
    import skops.io

    return skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED)


def load_estimator(content: bytes, where: str, own_package: str | None) -> Any:
    """From skops' format. Of users' code, only the types of `own_package` are loaded."""
    with suppress(_NotOfAuto), warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return _restored(_read_auto(content))
    import skops.io

    content = _with_trees_as_arrays(content)
    types = skops.io.get_untrusted_types(data=content)
    if refused := [name for name in types if name not in ALLOWED_TYPES and name.split(".")[0] != own_package]:
        raise UserError(
            f"{where} names code that is not loaded unasked: {listing(refused, 3)}. Pass its recipe file as recipe=, "
            "with the code as it was when the model was saved.",
            "needs_recipe_file",
        )
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return _restored(skops.io.loads(content, trusted=types))


def unpickle_estimators(content: bytes) -> Any:
    """Only for the part of a pickle that the user is already loading."""
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return _restored(_TreesAsArrays(io.BytesIO(content)).load())


def holds_rows(estimator: Any, features: NDArray[np.floating]) -> bool:
    """Whether it has kept rows of the `features` that it was fitted on, as nearest neighbours and kernels do."""
    for array in (part for part, _ in _parts(estimator) if isinstance(part, np.ndarray)):
        if array.dtype.kind == "f" and array.ndim == 2 and array.shape[1] == features.shape[1] and len(array) > 1:
            is_row = [(features == row.astype(features.dtype)).all(axis=1).any() for row in array[:20]]
            if all(is_row) and np.ptp(array, axis=0).any():
                return True
    return False


class _NotOfAuto(Exception):
    """An archive holds something that no fitted `Auto` does."""


def _read_auto(content: bytes) -> Any:
    """Read the few kinds of value in `auto`, the audit's usual model, as skops would.

    Importing skops imports all of scikit-learn, and torch, which takes longer than all else that predicting does.
    """
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    from truthgap.models.auto import Auto

    kinds = (Auto, RandomForestClassifier, DecisionTreeClassifier)
    estimators: dict[tuple[str, str], Any] = {(kind.__module__, kind.__name__): kind for kind in kinds}

    def value(node: dict[str, Any]) -> Any:
        match node["__loader__"], node["__module__"], node["__class__"]:
            case "JsonNode", _, _:
                return json.loads(node["content"])
            case "ListNode", "builtins", "list":
                return [value(each) for each in node["content"]]
            case "TupleNode", "builtins", "tuple":
                return tuple(value(each) for each in node["content"])
            case "DictNode", "builtins", "dict" if all(k["__class__"] == "str" for k in node["key_types"]["content"]):
                return {key: value(each) for key, each in node["content"].items()}
            case "NdArrayNode", "numpy", name if node["type"] == "numpy":
                array = np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)
                return array if name == "ndarray" else array[()]
            case "TreeNode", _, _:
                return value(node["content"])
            case "ObjectNode", module, name if kind := estimators.get((module, name)):
                estimator = kind.__new__(kind)
                estimator.__setstate__(value(node["content"]))
                return estimator
        raise _NotOfAuto

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return value(json.loads(archive.read(_SCHEMA)))


class _TreeArrays(dict[str, Any]):
    """Takes the place of a `Tree` in a pickle."""

    def __init__(self, *_: object) -> None:
        super().__init__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state)


class _TreesAsArrays(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _TreeArrays if (module, name) == ("sklearn.tree._tree", "Tree") else super().find_class(module, name)


def _with_trees_as_arrays(content: bytes) -> bytes:
    """The same archive, in which each tree is the dictionary of its arrays."""

    def replaced(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("__loader__") == "TreeNode":
            return node["content"] | {"__id__": node.get("__id__")}
        if node.get("__class__") in _SEARCH_TREES and node.get("__module__", "").startswith("sklearn.neighbors."):
            return {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode", "content": "null"}
        return node

    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            part = source.read(name)
            target.writestr(name, json.dumps(json.loads(part, object_hook=replaced)) if name == _SCHEMA else part)
    return changed.getvalue()


def _restored(loaded: Any) -> Any:
    for part, owner in list(_parts(loaded)):
        if type(part).__name__ == "TreePredictor":
            splits = part.nodes["is_leaf"] == 0
            _check_splits(part.nodes, splits, ("left", "right", "feature_idx"), _width(owner))
            categorical = part.nodes[splits & (part.nodes["is_categorical"] != 0)]
            if (categorical["bitset_idx"] >= len(part.raw_left_cat_bitsets)).any():
                raise ValueError("A split names a set of levels that is missing.")
        elif isinstance(part, BaseEstimator) and type(part).__module__.startswith("sklearn."):
            _add_missing_attributes(part)
            if isinstance(arrays := vars(part).get("tree_"), dict):
                part.tree_ = _checked_tree(arrays, _width(part, owner))
            if getattr(part, "_fit_method", "") in ("kd_tree", "ball_tree") and part._tree is None:
                part._fit_method = "brute"
    return loaded


def _width(*estimators: Any) -> int:
    """The fewest columns that one of them checks its input for. An ensemble's trees do not check theirs."""
    widths = [vars(each).get("n_features_in_") for each in estimators if type(each).__module__.startswith("sklearn.")]
    return min(int(width) for width in widths if width is not None)


def _check_splits(nodes: NDArray[Any], splits: NDArray[np.bool_], fields: tuple[str, str, str], width: int) -> None:
    """`fields` name the two children and the feature. A child comes after its parent, so every path ends."""
    left, right, feature = (nodes[field][splits].astype(np.int64) for field in fields)
    children = np.stack([left, right])
    is_tree = len(nodes) > 0 and ((children > np.flatnonzero(splits)) & (children < len(nodes))).all()
    if not is_tree or not ((feature >= 0) & (feature < width)).all():
        raise ValueError("A tree points outside itself or its rows.")


def _checked_tree(arrays: dict[str, Any], width: int) -> Tree:
    stored, values = arrays["nodes"], np.ascontiguousarray(arrays["values"], dtype=np.float64)
    splits = stored["left_child"] != -1
    _check_splits(stored, splits, ("left_child", "right_child", "feature"), width)
    if "split_kind" in stored.dtype.names and stored["split_kind"][splits].any():
        raise ValueError("A tree splits on levels, but truthgap gives it numbers.")
    n_nodes, n_outputs, n_classes = values.shape
    # Of the arguments that 1.10 adds, the first is each feature's number of levels, and -1 for a number.
    levels = [np.full(width, -1, dtype=np.intp)] if "split_kind" in NODE_DTYPE.names else []
    tree = Tree(width, np.full(n_outputs, n_classes, dtype=np.intp), n_outputs, *levels)
    nodes = np.zeros(len(stored), dtype=NODE_DTYPE)
    for field in set(nodes.dtype.names or ()) & set(stored.dtype.names):
        nodes[field] = stored[field]
    tree.__setstate__({"max_depth": int(arrays["max_depth"]), "node_count": n_nodes, "nodes": nodes, "values": values})
    return tree


def _add_missing_attributes(estimator: BaseEstimator) -> None:
    """Another version may expect settings and switches that the saving one did not have."""
    kind: type = type(estimator)
    for name, value in _default_attributes(kind).items():
        vars(estimator).setdefault(name, value)


@cache
def _default_attributes(kind: type) -> dict[str, Any]:
    """The default settings, and what fitting on plain numbers leaves as None, such as an encoder of levels."""
    defaults: dict[str, Any] = {}
    # Some need an argument, or other data. They get what is known by then.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        blank = kind()
        defaults |= vars(blank)
        if kind.__module__.startswith(("sklearn.tree.", "sklearn.ensemble._forest", "sklearn.ensemble._gb")):
            few = {name: value for name, value in (("n_estimators", 1), ("random_state", 0)) if name in defaults}
            fitted = blank.set_params(**few).fit([[0.0], [1.0]], [0, 1])
            defaults |= {name: None for name, value in vars(fitted).items() if value is None and name not in few}
    return defaults


def _parts(thing: Any) -> Iterator[tuple[Any, Any]]:
    """Each object that it holds at any depth, itself first, with the nearest estimator that holds that."""
    pending, seen = [(thing, None)], set()
    while pending:
        part, owner = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield part, owner
        if isinstance(part, BaseEstimator):
            pending += [(child, part) for child in vars(part).values()]
        elif isinstance(part, dict):
            pending += [(child, owner) for child in part.values()]
        elif isinstance(part, list | tuple):
            pending += [(child, owner) for child in part]
        elif isinstance(part, np.ndarray) and part.dtype == object:
            pending += [(child, owner) for child in part.flat]
