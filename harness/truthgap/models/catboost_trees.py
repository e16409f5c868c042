"""CatBoost as an estimator. It keeps the fitted trees as plain arrays, so a saved model loads without the library."""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data


class CatBoostTrees(ClassifierMixin, BaseEstimator):
    """The arguments are those of `catboost.CatBoostClassifier`, but for `max_features`.

    Each level of a tree is chosen among about that many random features (CatBoost's `rsm`), so that a wide table costs
    little more than a narrow one.
    """

    def __init__(
        self,
        n_estimators: int = 300,
        depth: int = 6,
        learning_rate: float = 0.05,
        l2_leaf_reg: float = 3.0,
        border_count: int = 32,
        max_features: int = 24,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.depth = depth
        self.learning_rate = learning_rate
        self.l2_leaf_reg = l2_leaf_reg
        self.border_count = border_count
        self.max_features = max_features
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        from catboost import CatBoostClassifier

        features, labels = validate_data(self, X, y, dtype=np.float32)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        arguments = self.get_params()
        arguments["rsm"] = min(1, arguments.pop("max_features") / features.shape[1])
        booster = CatBoostClassifier(**arguments, thread_count=1, verbose=False, allow_writing_files=False)
        booster.fit(features, codes, sample_weight=sample_weight)
        with TemporaryDirectory() as folder:
            booster.save_model(file := str(Path(folder, "model.json")), format="json")
            model = json.loads(Path(file).read_text(encoding="utf-8"))
        self.bias_ = np.array(model["scale_and_bias"][1], dtype=float)
        self.trees_ = [_as_arrays(tree, len(self.bias_)) for tree in model["oblivious_trees"]]
        return self

    def staged_predict_proba(self, X: ArrayLike) -> Iterator[NDArray[np.float64]]:
        """After each round, shape (rows, classes)."""
        features = validate_data(self, X, reset=False, dtype=np.float32)
        scores = np.tile(self.bias_, (len(features), 1))
        for columns, borders, leaves in self.trees_:
            # A level of a tree asks all rows the same question, and its answer is one bit of the leaf's index.
            scores += leaves[(features[:, columns] > borders) @ 2 ** np.arange(len(columns))]
            yield softmax(scores if len(self.bias_) > 1 else np.hstack([np.zeros_like(scores), scores]), axis=1)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        return deque(self.staged_predict_proba(X), maxlen=1)[0]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def _as_arrays(
    tree: dict[str, Any], n_scores: int
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float64]]:
    splits = tree["splits"] or []
    columns = np.array([split["float_feature_index"] for split in splits], dtype=np.int64)
    borders = np.array([split["border"] for split in splits], dtype=np.float32)
    return columns, borders, np.reshape(tree["leaf_values"], (-1, n_scores)).astype(float)
