"""Any scikit-learn classifier as a learner. Its boosting rounds, if it has them, are spread over the epochs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from math import ceil
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.base.sklearn_versions import installed_keywords
from truthgap.models.estimator_logits import UNSEEN_LOGIT, Stages, logits_of, on_one_thread, staged_method
from truthgap.models.learner import Labels, Learner, Member, Rows, State
from truthgap.models.recipes import missing_extra
from truthgap.models.saved_estimators import holds_rows
from truthgap.models.user_code import WriteToData, read_only_copy, wrap_user_errors

_ROUNDS = ("n_estimators", "max_iter")  # what scikit-learn's boosters call their number


class Estimators(Learner):
    def __init__(self, members: Sequence[Member], n_classes: int) -> None:
        self.members, self._n_classes = list(members), n_classes
        self._part = members[0].recipe.parts["estimator"]
        self._states: list[State] = [{} for _ in members]
        self._stages: WeakKeyDictionary[Rows, dict[int, Stages]] = WeakKeyDictionary()

    @cached_property
    def has_epochs(self) -> bool:
        return staged_method(self._unfitted()) is not None

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        if extra := missing_extra(self._part.name):
            raise UserError(
                f'The estimator "{self._part.name}" needs a library: pip install ".[{extra}]".', "missing_extra"
            )
        self._epochs, self._n_rounds = epochs, []
        for index, member in enumerate(self.members):
            estimator = self._unfitted()
            known = estimator.get_params()
            rounds = next((name for name in _ROUNDS if name in known), None) if self.has_epochs else None
            seed = int(generator(*member.names, "estimator").integers(2**31))
            chosen = {name: seed for name in known if name.endswith("random_state") and known[name] is None}
            chosen |= {rounds: epochs} if rounds and rounds not in self._part.arguments else {}
            features, labels, keywords = _weighted(estimator, member, rows.of(index), given[index])
            if member.beliefs is not None:
                keywords["beliefs"] = member.beliefs
            classes, renumbered = np.unique(labels, return_inverse=True)
            with self._running():
                estimator.set_params(**chosen).fit(read_only_copy(features), renumbered, **keywords)
                self._n_rounds.append(_count_rounds(estimator, rounds, features) if self.has_epochs else 0)
            state = {"estimator": estimator, "classes": classes, "round": 0}
            self._states[index] = state | {"holds_rows": holds_rows(estimator, features)}

    def dry_run(self, rows: Rows, given: Labels) -> None:
        """A plain ValueError may be about these few random rows, so it is left for the real ones to raise."""
        self._unfitted()
        try:
            self.start(rows, given, 1)
            self.logits(rows)
        except UserError as error:
            if isinstance(error, WriteToData) or type(error.__cause__) is not ValueError:
                raise

    def train_epoch(self, epoch: int) -> None:
        if self.has_epochs:
            rounds = [ceil(epoch * total / self._epochs) for total in self._n_rounds]
            self._states = [state | {"round": own} for state, own in zip(self._states, rounds, strict=True)]

    def logits(self, rows: Rows) -> Tensor:
        logits = np.full((len(self.members), self._n_classes, max(rows.counts)), UNSEEN_LOGIT)
        for index, state in enumerate(self._states):
            with self._running():
                own = self._staged(rows, index) if state["round"] else logits_of(state["estimator"], rows.of(index))
            logits[index, np.asarray(state["classes"])] = np.pad(
                own.T, [(0, 0), (0, logits.shape[2] - len(own))], "edge"
            )
        return torch.from_numpy(logits)

    def state_of(self, member: int) -> State:
        return self._states[member]

    def load_state_of(self, member: int, state: State) -> None:
        self._states[member] = state

    def _unfitted(self) -> Any:
        with wrap_user_errors(f'The estimator "{self._part.name}" cannot be made'):
            from sklearn.base import is_classifier

            estimator = self._part.code(**installed_keywords(self._part.code, self._part.arguments))
            with suppress(AttributeError, TypeError):  # no estimator at all
                if is_classifier(estimator):
                    return estimator
        raise UserError(
            f'The estimator "{self._part.name}" is not a scikit-learn classifier. Name one, or a class of your own '
            "with the bases ClassifierMixin and BaseEstimator, in that order.",
            "wrong_model_kind",
        )

    def _staged(self, rows: Rows, member: int) -> NDArray[np.float64]:
        """Each epoch goes on from the round before, so scoring all costs one prediction."""
        state, known = self._states[member], self._stages.setdefault(rows, {})
        if member not in known or known[member].round > state["round"]:
            known[member] = Stages(state, rows.of(member))
        return known[member].at(int(state["round"]))

    @cached_property
    def _threads(self) -> ThreadpoolController:
        return ThreadpoolController()

    def _running(self) -> AbstractContextManager[None]:
        return on_one_thread(self._part.name, self._threads)


def _count_rounds(fitted: Any, setting: str | None, features: NDArray[np.floating]) -> int:
    """From the setting that holds their number or, if a booster calls it otherwise, by going through them."""
    if setting and (declared := fitted.get_params()[setting]):
        return int(declared)
    return sum(1 for _ in getattr(fitted, staged_method(fitted) or "")(read_only_copy(features[:2])))


def _weighted(
    estimator: Any, member: Member, features: NDArray[np.floating], given: NDArray[np.int64]
) -> tuple[NDArray[np.floating], NDArray[np.int64], dict[str, Any]]:
    """The rows, labels and keywords to fit with. An estimator that takes no weights gets rows drawn by them."""
    from sklearn.utils.validation import has_fit_parameter

    if member.weights is None or (member.weights == 1).all():
        return features, given, {}
    if has_fit_parameter(estimator, "sample_weight"):
        return features, given, {"sample_weight": member.weights.copy()}
    drawn = np.sort(member.drawn_rows(len(given), generator(*member.names, "order")))
    return features[drawn], given[drawn], {}
