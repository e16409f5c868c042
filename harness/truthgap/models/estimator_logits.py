"""Logits from whichever method a fitted estimator has. A saved one predicts through this alone, without torch."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from truthgap.models.recipes import STAGED_METHODS
from truthgap.models.user_code import read_only_copy, wrap_user_errors

UNSEEN_LOGIT = -1e4  # of a class that no training row had
_MIN_PROBABILITY = 1e-12


@contextmanager
def on_one_thread(name: str, threads: ThreadpoolController) -> Iterator[None]:
    """For an estimator's code, since parallel work is split by run. Nor does each of hundreds of fits warn."""
    blame = f'The estimator "{name}" failed'
    with threads.limit(limits=1), warnings.catch_warnings(action="ignore"), wrap_user_errors(blame):
        yield


def probabilities(state: Mapping[str, Any], features: NDArray[np.floating], n_classes: int) -> NDArray[np.float64]:
    """From the state of one member of `Estimators`. Shape (rows, features) -> (rows, classes)."""
    own = Stages(state, features).at(int(state["round"])) if state["round"] else logits_of(state["estimator"], features)
    logits = np.full((len(features), n_classes), UNSEEN_LOGIT)
    logits[:, np.asarray(state["classes"])] = own
    return np.asarray(softmax(logits, axis=1))


def logits_of(estimator: Any, features: NDArray[np.floating]) -> NDArray[np.float64]:
    method = next((name for name in ("predict_proba", "decision_function") if hasattr(estimator, name)), "predict")
    n_classes = len(estimator.classes_) if method == "predict" else 0
    return _as_logits(getattr(estimator, method)(read_only_copy(features)), method, n_classes)


def staged_method(estimator: Any) -> str | None:
    return next((name for name in STAGED_METHODS if hasattr(estimator, name)), None)


class Stages:
    """A booster's logits for some rows, round after round."""

    def __init__(self, state: Mapping[str, Any], features: NDArray[np.floating]) -> None:
        self._method, self._n_classes = staged_method(state["estimator"]) or STAGED_METHODS[0], len(state["classes"])
        self._stages = getattr(state["estimator"], self._method)(read_only_copy(features))
        self.round, self._latest = 1, next(self._stages)

    def at(self, wanted: int) -> NDArray[np.float64]:
        """A booster that stopped early stays at its last round."""
        for _ in range(self.round, wanted):
            self._latest = next(self._stages, self._latest)
        self.round = wanted
        return _as_logits(self._latest, self._method, self._n_classes)


def _as_logits(output: Any, method: str, n_classes: int) -> NDArray[np.float64]:
    """From what the method of this name returned. Shape (rows, classes)."""
    if method.endswith("predict_proba"):
        return _log(output)
    if method.endswith("decision_function"):
        scores = np.asarray(output, dtype=float)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])
    return _log(np.reshape(output, (-1, 1)) == np.arange(n_classes))


def _log(probs: NDArray[Any]) -> NDArray[np.float64]:
    return np.log(np.asarray(probs, dtype=float).clip(min=_MIN_PROBABILITY))
