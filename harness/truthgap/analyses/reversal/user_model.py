"""A learning model that the user wrote, as `FILE.py:NAME`.

It is a class that stands for many learners at once, a row each, so that a fit spends its time in NumPy. Each session
of each person gets a row, and derivatives are taken by finite differences.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from truthgap.analyses.learning_models import MODELS, Choices, Floats, Model, Parameters, Task, play
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.hashing import generator

MAX_PARAMETERS = 12
_STEP = 1e-6  # of a finite difference, as a share of the parameter's range
_BATCH_CELLS = 4_000_000
_FORM = "It needs `bounds`, `__init__(self, shape, ...)`, `logits(self)` and `learn(self, chosen, reward)`."


class _Sessions(NamedTuple):
    """The sessions of some rows of trials, each as a row of its own."""

    owner: NDArray[np.intp]  # (sessions)
    trial: NDArray[np.intp]  # (sessions, the longest one's trials)
    inside: NDArray[np.bool_]

    @classmethod
    def of(cls, restart: NDArray[np.bool_], n_trials: NDArray[np.intp]) -> "_Sessions":
        owner, start = np.nonzero(restart)
        is_last = np.diff(owner, append=-1) != 0
        stop = np.where(is_last, n_trials[owner], np.roll(start, -1))
        trial = start[:, None] + np.arange((stop - start).max())
        return cls(owner, np.minimum(trial, stop[:, None] - 1), trial < stop[:, None])

    def take(self, values: np.ndarray) -> np.ndarray:
        return values[self.owner[:, None], self.trial]

    def put_back(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        whole = np.zeros(shape + values.shape[2:], dtype=values.dtype)
        whole[self.owner[np.nonzero(self.inside)[0]], self.trial[self.inside]] = values[self.inside]
        return whole


@dataclass(frozen=True)
class UserModel(Model):
    learner: Any  # the user's class

    def evaluate(self, choices: Choices, person: NDArray[np.intp], points: Floats) -> tuple[Floats, Floats, Floats]:
        n_cells = len(person) * (len(self.bounds) + 1) * choices.choice.shape[1] * choices.n_options
        batches = np.array_split(np.arange(len(person)), min(len(person), 1 + n_cells // _BATCH_CELLS))
        parts = [self._evaluate_batch(choices, person[rows], points[rows]) for rows in batches]
        log_likelihood, gradient, information = map(np.concatenate, zip(*parts, strict=True))
        return log_likelihood, gradient, information

    def trial_by_trial(self, choices: Choices, parameters: Parameters) -> tuple[Floats, Floats]:
        """The values are NaN unless the class keeps them in `values`."""
        logits, values = self._run(
            choices, np.arange(len(choices.choice)), self.to_points(parameters), with_values=True
        )
        return values, softmax(logits, axis=-1)

    def simulate(self, parameters: Parameters, task: Task, rng: np.random.Generator) -> Choices:
        shape, n_options = task.restart.shape, task.payoff.shape[2]
        sessions = _Sessions.of(task.restart, np.full(shape[0], shape[1]))
        forced, amounts = (None if own is None else sessions.take(own) for own in (task.forced, task.amounts))
        apart = Task(sessions.take(task.payoff), sessions.take(task.restart), forced, amounts)
        with self._blamed(), np.errstate(all="ignore"):
            played = play(self._start(self.to_points(parameters)[sessions.owner], n_options), apart, rng)
        arrays = {name: getattr(played, name) for name in ("choice", "reward", "forced", "amount")}
        whole: dict[str, Any] = {name: sessions.put_back(own, shape) for name, own in arrays.items() if own is not None}
        return replace(played, restart=task.restart, **whole)

    def _evaluate_batch(self, choices: Choices, person: NDArray[np.intp], points: Floats) -> list[Floats]:
        low, high = self.limits
        steps = _STEP * (high - low) * np.where(points < (low + high) / 2, 1, -1)  # inward
        moved = points + steps * np.eye(len(low) + 1, len(low), -1)[:, None]
        logits = self._run(choices, np.tile(person, len(moved)), moved.reshape(-1, len(low)))[0]
        log_probs = log_softmax(logits, axis=-1).reshape(len(moved), len(person), *logits.shape[1:])
        slopes = (log_probs[1:] - log_probs[0]) / steps.T[..., None, None]
        scored = choices.scored[person, :, None]
        chosen = scored & (choices.choice[person, :, None] == np.arange(choices.n_options))
        information = np.einsum("pntk,qntk->npq", slopes * (np.exp(log_probs[0]) * scored), slopes)
        return [(log_probs[0] * chosen).sum(axis=(1, 2)), (slopes * chosen).sum(axis=(2, 3)).T, information]

    def _run(
        self, choices: Choices, person: NDArray[np.intp], points: Floats, *, with_values: bool = False
    ) -> tuple[Floats, Floats]:
        """The logits and values before each choice. Shape (rows, trials, options)."""
        choice = choices.choice[person]
        sessions = _Sessions.of(choices.restart[person], (choice >= 0).sum(axis=1))
        chosen = sessions.take(choice).T[..., None] == np.arange(choices.n_options)
        outcome = sessions.take(choices.outcome[person]).T[..., None].copy()
        logits, values = np.empty(chosen.shape), np.full(chosen.shape, np.nan)
        with self._blamed(), np.errstate(all="ignore"):
            learner = self._start(points[sessions.owner], choices.n_options)
            for trial in range(len(chosen)):
                logits[trial] = learner.logits()
                if with_values:
                    values[trial] = getattr(learner, "values", np.nan)
                learner.learn(chosen[trial], outcome[trial])
        logits, values = logits.swapaxes(0, 1), values.swapaxes(0, 1)
        if (wrong := (~np.isfinite(logits).all(axis=2) & sessions.inside).any(axis=1)).any():
            point = points[sessions.owner[wrong.argmax()]]
            where = listing(f"{name} = {value:g}" for name, value in zip(self.bounds, point, strict=True))
            raise UserError(
                f"The model {self.name} gives a logit that is no finite number at {where}. Narrow its bounds, or "
                "keep its logarithms, divisions and powers finite there.",
                "bad_model",
            )
        return sessions.put_back(logits, choice.shape), sessions.put_back(
            values, choice.shape
        ) if with_values else values

    def _start(self, points: Floats, n_options: int) -> Any:
        columns = {name: column[:, None].copy() for name, column in self.to_parameters(points).items()}
        return self.learner((len(points), n_options), **columns)

    def _blamed(self) -> AbstractContextManager[None]:
        from truthgap.models.user_code import wrap_user_errors

        return wrap_user_errors(f"The model {self.name} failed")


def load_models(references: Sequence[str]) -> list[Model]:
    """The user's models, under the names of their classes."""
    models: list[Model] = []
    for reference in references:
        if reference in MODELS:
            raise UserError(
                f"The shipped models are always fitted, and {setting('model')} adds one as FILE.py:NAME. For the "
                f"regressors of {reference}, use {setting('regressors_model', reference)}.",
                "bad_setting",
            )
        models.append(_load(reference))
        if models[-1].name in (*MODELS, *(model.name for model in models[:-1])):
            raise UserError(f"Two models are called {models[-1].name}. Rename the class.", "bad_model")
    return models


def _load(reference: str) -> UserModel:
    from truthgap.models.user_code import UserCode  # which imports torch

    learner = UserCode.find(reference, Path()).load()
    name = reference.replace(":", ".").rpartition(".")[2]
    if lacking := [part for part in ("bounds", "logits", "learn") if not hasattr(learner, part)]:
        raise UserError(f"The model {name} has no {listing(lacking)}. {_FORM}", "bad_model")
    try:
        limits = np.array(list(learner.bounds.values()), dtype=float) if isinstance(learner.bounds, Mapping) else None
    except (TypeError, ValueError):
        limits = None
    is_table = limits is not None and limits.shape[1:] == (2,) and len(limits) <= MAX_PARAMETERS
    if limits is None or not (is_table and np.isfinite(limits).all() and (limits[:, 0] < limits[:, 1]).all()):
        raise UserError(
            f"The `bounds` of the model {name} must give each of 1 to {MAX_PARAMETERS} parameters a finite low and "
            'high, as in {"alpha": (0, 1)}.',
            "bad_model",
        )
    return UserModel(
        name, {str(key): (low, high) for key, (low, high) in zip(learner.bounds, limits, strict=True)}, learner
    )


def check_model(model: Model, choices: Choices) -> list[Note]:
    """Refuse a model whose learners are not independent, and say which parameters the choices cannot tell apart."""
    low, high = model.limits
    names, n_rows = list(model.bounds), 5
    points = low + (high - low) * generator("check of a model").uniform(0.15, 0.6, (n_rows, len(names)))
    person = np.argsort(-choices.scored.sum(axis=1), kind="stable")[np.arange(n_rows) % len(choices.choice)]
    try:
        heights, _, information = model.evaluate(choices, person, points)
    except UserError as error:
        if error.code != "user_code_failed":
            raise
        shapes = "Each parameter and `reward` is an array of shape (learners, 1), and `chosen` of (learners, options)"
        raise UserError(f"{error} {shapes}; use np.where in place of `if`.", error.code) from None
    if not np.isclose(model.evaluate(choices, person[1:2], points[1:2])[0][0], heights[1], rtol=1e-9):
        raise UserError(
            f"In the model {model.name}, a learner's choices depend on the other learners or on chance. Each row is a "
            "learner, so sum or average over options alone, with axis=1 and keepdims=True, and draw no random numbers.",
            "bad_model",
        )
    scaled = information * (high - low) * (high - low)[:, None]
    strengths, directions = np.linalg.eigh(scaled)
    confused = []
    if (strengths[:, 0] <= 1e-9 * strengths[:, -1]).all():
        confused = [name for name, weight in zip(names, directions[0, :, 0], strict=True) if abs(weight) > 0.02]
    for pair in map(list, combinations(range(len(names)), 2)):
        exchanged = points.copy()
        exchanged[:, pair] = points[:, pair[::-1]]
        is_within = ((low <= exchanged) & (exchanged <= high)).all()
        if is_within and np.allclose(model.evaluate(choices, person, exchanged)[0], heights, rtol=1e-9):
            confused += [names[index] for index in pair]
    if not confused:
        return []
    said = (
        f"The model {model.name} is not identified on these trials: other values of {listing(dict.fromkeys(confused))} "
        "give the same likelihood, so those estimates, and regressors made from them, mean nothing."
    )
    return [Note(said, "unidentified_model", model=model.name)]
