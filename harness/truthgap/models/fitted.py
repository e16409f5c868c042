"""A fitted model: all that predicting needs, whoever trained it. Only a network needs torch to be imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from truthgap.datasets.tensors import ChannelScaling, stored_scaling
from truthgap.models.estimator_logits import on_one_thread, probabilities
from truthgap.models.recipes import Part, Recipe
from truthgap.models.saved_estimators import unpickle_estimators
from truthgap.models.user_code import UserCode
from truthgap.tables.scaling import Scaling

if TYPE_CHECKING:
    from truthgap.models.learner import Inputs, Learner, State


@dataclass(frozen=True)
class Fitted:
    recipe: Recipe
    n_classes: int
    scaling: Scaling | ChannelScaling  # the second for images
    states: Mapping[str, "State"]  # by the name of an epoch: "best", and for a sweep's run "last" too

    @classmethod
    def of(cls, recipe: Recipe, n_classes: int, scaling: Scaling | ChannelScaling, **states: "State") -> "Fitted":
        import torch

        arrays = {
            epoch: {name: value.cpu().numpy() if torch.is_tensor(value) else value for name, value in state.items()}
            for epoch, state in states.items()
        }
        return cls(recipe.for_predicting(), n_classes, scaling, arrays)

    @property
    def holds_rows(self) -> bool:
        """Whether training rows can be read from it."""
        state = self.states["best"]
        if "holds_rows" in state or "estimator" not in state:
            return bool(state.get("holds_rows"))
        # Version 2 of saved models did not record it.
        return any(hasattr(state["estimator"], name) for name in ("_fit_X", "support_vectors_", "parts_"))

    def predict_proba(self, features: NDArray[Any], epoch: str = "best") -> NDArray[np.float64]:
        """Unscaled features, NaN where missing, or images as they were given. Shape (rows, ...) -> (rows, classes)."""
        scaled = self.scaling.apply(features)
        # A table in double precision, so that a row's prediction does not depend on which rows come with it.
        inputs = scaled.astype(np.float64) if isinstance(scaled, np.ndarray) else scaled
        if not self.recipe.is_estimator:
            return self._by_network(inputs, epoch)
        with on_one_thread(self.recipe.parts["estimator"].name, self._threads):
            flat = inputs if isinstance(inputs, np.ndarray) else inputs.flat
            return probabilities(self.states[epoch], flat, self.n_classes)

    def _by_network(self, inputs: "Inputs", epoch: str) -> NDArray[np.float64]:
        from truthgap.models.learner import Member, make_rows
        from truthgap.models.learners import build_learner

        if epoch not in self._learners:
            shape = self.scaling.width if isinstance(self.scaling, Scaling) else self.scaling.shape
            learner = build_learner([Member(self.recipe, ())], shape, self.n_classes)
            learner.load_state_of(0, self.states[epoch])
            self._learners[epoch] = learner
        return np.ascontiguousarray(self._learners[epoch].probabilities(make_rows([inputs]))[0], dtype=np.float64)

    @cached_property
    def _learners(self) -> dict[str, "Learner"]:
        return {}

    @cached_property
    def _threads(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain values, so that users' pickles name one function of ours. A user's own files go in with them."""
        parts = [
            (part.role, part.name, part.settings, part.own and (part.own.version, str(part.own.root), part.own.files))
            for part in self.recipe.parts.values()
        ]
        return unpickle, (self.recipe.name, parts, self.n_classes, vars(self.scaling), cloudpickle.dumps(self.states))


def unpickle(name: str, parts: list[Any], n_classes: int, scaling: dict[str, Any], states: bytes) -> Fitted:
    """Called by `pickle` alone, on what `Fitted.__reduce__` gave. Stored pickles rely on its name and arguments."""
    rebuilt = {}
    for role, reference, settings, own in parts:
        code = None
        if own and own[2]:
            code = UserCode(reference, own[0], Path(own[1]), own[2])
            code.load()  # before the states, which may hold an instance of it
        elif own:
            code = UserCode.find(reference, Path())
        rebuilt[role] = Part(role, reference, code, settings)
    return Fitted(Recipe(name, name, rebuilt), n_classes, stored_scaling(scaling), unpickle_estimators(states))
