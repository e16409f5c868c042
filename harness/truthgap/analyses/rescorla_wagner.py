"""Rescorla-Wagner learners, simulated and fitted by maximum likelihood, all people at once.

Values start at 0.5. The chosen one moves toward the reward by `alpha` (or by `alpha_gain` after a reward and
`alpha_loss` after none), and the others back toward 0.5 by `decay`. Choices are a softmax of `beta` times the
values, with `perseveration` added for the previous choice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from scipy.stats import qmc

Floats = NDArray[np.float64]
Parameters = Mapping[str, Floats]  # a value a person for each name

MODELS = {
    "plain": ("alpha", "beta"),
    "perseveration": ("alpha", "beta", "perseveration"),
    "asymmetric": ("alpha_gain", "alpha_loss", "beta"),
    "decay": ("alpha", "beta", "decay"),
}
BOUNDS = {
    **dict.fromkeys(("alpha", "alpha_gain", "alpha_loss", "decay"), (0.0, 1.0)),
    "beta": (0.0, 20.0),
    "perseveration": (-5.0, 5.0),
}
INITIAL_VALUE = 0.5
_MAX_STEPS = 200
_CONVERGED = 1e-5  # gain in log-likelihood
_BATCH_CELLS = 200_000  # trials x starts in one batch: larger arrays fall out of the processor's cache


@dataclass(frozen=True)
class Choices:
    """Arrays of shape (people, trials). A choice counts from 0; -1 pads the end of a shorter row."""

    choice: NDArray[np.int64]
    reward: Floats  # 0 or 1
    restart: NDArray[np.bool_]  # a session's first trial, where the learner starts afresh
    n_options: int = 2

    @classmethod
    def of(
        cls, choice: Sequence[ArrayLike], reward: Sequence[ArrayLike], session: Sequence[ArrayLike] | None = None
    ) -> Self:
        """From each person's answered trials, in order; their numbers may differ."""
        lengths = np.array([np.size(row) for row in choice])
        answered = np.arange(lengths.max()) < lengths[:, None]
        options, rewards, restart = np.full(answered.shape, -1), np.zeros(answered.shape), np.zeros_like(answered)
        options[answered], rewards[answered] = np.concatenate(choice), np.concatenate(reward)
        if session is not None:
            labels = np.concatenate(session)
            restart[answered] = labels != np.roll(labels, 1)
        restart[:, 0] = True
        return cls(options, rewards, restart, max(2, int(options.max()) + 1))

    def __getitem__(self, people: NDArray[np.intp]) -> Self:
        return type(self)(self.choice[people], self.reward[people], self.restart[people], self.n_options)


@dataclass(frozen=True)
class Fit:
    """Every array has a value a person."""

    parameters: dict[str, Floats]
    log_likelihood: Floats
    bic: Floats


def fit(choices: Choices, model: str = "plain", *, starts: int = 5, plain: Fit | None = None) -> Fit:
    """The best of several bounded climbs for each person.

    Given the `plain` fit, one more climb starts there, so that a larger model never fits worse than it.
    """
    names = MODELS[model]
    low, high = np.array([BOUNDS[name] for name in names]).T
    n_people, n_trials = choices.choice.shape
    # Spread evenly, and the same for everyone, so that a person's fit does not depend on the others.
    spread = low + (high - low) * qmc.Halton(len(names), scramble=False).random(starts + 1)[1:]
    first = np.repeat(spread[None], n_people, axis=0)
    if plain is not None:
        nested = np.stack([_named(plain.parameters, name) for name in names], axis=-1)
        first = np.concatenate([first, nested[:, None]], axis=1)
    person = np.repeat(np.arange(n_people), first.shape[1])
    points, heights = _climb(choices, person, names, first.reshape(-1, len(names)))
    best = heights.reshape(n_people, -1).argmax(axis=1) + first.shape[1] * np.arange(n_people)
    bic = len(names) * np.log((choices.choice >= 0).sum(axis=1).clip(1, n_trials)) - 2 * heights[best]
    return Fit(dict(zip(names, points[best].T, strict=True)), heights[best], bic)


def option_values(choices: Choices, parameters: Parameters) -> Floats:
    """What each option was worth before each choice. Shape (people, trials, options)."""
    return _learn(choices, parameters, ())[0].transpose(2, 0, 1) + INITIAL_VALUE


def simulate(
    parameters: Parameters, payoff: Floats, rng: np.random.Generator, restart: NDArray[np.bool_] | None = None
) -> Choices:
    """Learners facing `payoff`, each option's chance of a reward. Shape (people, trials, options)."""
    n_people, n_trials, n_options = payoff.shape
    if restart is None:
        restart = np.tile(np.arange(n_trials) == 0, (n_people, 1))
    gain, loss, beta, perseveration, decay = (
        _named(parameters, name)[:, None] for name in ("alpha_gain", "alpha_loss", "beta", "perseveration", "decay")
    )
    choice, reward = np.zeros((n_people, n_trials), dtype=np.int64), np.zeros((n_people, n_trials))
    values, chosen = np.full((n_people, n_options), INITIAL_VALUE), np.zeros((n_people, n_options), dtype=bool)
    for trial in range(n_trials):
        values[restart[:, trial]], chosen[restart[:, trial]] = INITIAL_VALUE, False
        choice[:, trial] = (beta * values + perseveration * chosen + rng.gumbel(size=values.shape)).argmax(axis=1)
        chosen = choice[:, trial, None] == np.arange(n_options)
        reward[:, trial] = rng.random(n_people) < payoff[:, trial][chosen]
        outcome = reward[:, trial, None]
        learned = np.where(outcome > 0, gain, loss) * (outcome - values)
        values += np.where(chosen, learned, decay * (INITIAL_VALUE - values))
    return Choices(choice, reward, restart, n_options)


def _named(parameters: Parameters, name: str) -> Floats:
    """A parameter, or what it amounts to in a model that lacks it."""
    if name in parameters:
        return np.asarray(parameters[name], dtype=float)
    return _named(parameters, "alpha") if name.startswith("alpha_") else np.zeros(np.shape(parameters["beta"]))


def _learn(choices: Choices, parameters: Parameters, names: Sequence[str]) -> tuple[Floats, dict[str, Floats]]:
    """Values less their initial value, and their derivatives by the rates among `names`: (trials, options, people)."""
    chosen = np.ascontiguousarray(choices.choice.T)[:, None] == np.arange(choices.n_options)[:, None]
    reward = np.ascontiguousarray(choices.reward.T)[:, None]
    carried = np.roll(~np.ascontiguousarray(choices.restart.T), -1, axis=0)[:, None]
    rate = chosen * np.where(reward > 0, _named(parameters, "alpha_gain"), _named(parameters, "alpha_loss"))
    kept = (1 - rate - ~chosen * _named(parameters, "decay")) * carried

    def accumulated(added: Floats) -> Floats:
        total = np.zeros(kept.shape)
        total[1:] = (added * carried)[:-1]
        for trial in range(1, len(total)):
            total[trial] += kept[trial - 1] * total[trial - 1]
        return total

    values = accumulated(rate * (reward - INITIAL_VALUE))
    error = chosen * (reward - INITIAL_VALUE - values)
    pulls = {
        "alpha": lambda: error,
        "alpha_gain": lambda: error * reward,
        "alpha_loss": lambda: error * (1 - reward),
        "decay": lambda: ~chosen * -values,
    }
    return values, {name: accumulated(pulls[name]()) for name in names if name in pulls}


def _evaluate(choices: Choices, names: Sequence[str], points: Floats) -> tuple[Floats, Floats, Floats]:
    """Log-likelihood, gradient and Fisher information at `points` (people, parameters)."""
    parameters = dict(zip(names, points.T, strict=True))
    values, by_rate = _learn(choices, parameters, names)
    chosen = np.ascontiguousarray(choices.choice.T)[:, None] == np.arange(choices.n_options)[:, None]
    answered = chosen.any(axis=1, keepdims=True)
    previous = np.roll(chosen, 1, axis=0) & ~choices.restart.T[:, None]
    chance = softmax(parameters["beta"] * values + _named(parameters, "perseveration") * previous, axis=1)
    height = np.log((chance * chosen).sum(axis=1, keepdims=True) + ~answered).sum(axis=(0, 1))
    chance *= answered
    direct = {"beta": values, "perseveration": previous}
    slopes = np.stack([direct[name] if name in direct else parameters["beta"] * by_rate[name] for name in names])
    slopes -= np.einsum("ptkn,tkn->ptn", slopes, chance)[:, :, None]
    gradient = np.einsum("ptkn,tkn->np", slopes, chosen.astype(float))
    return height, gradient, np.einsum("ptkn,qtkn->npq", slopes * chance, slopes)


def _climb(choices: Choices, person: NDArray[np.intp], names: Sequence[str], points: Floats) -> tuple[Floats, Floats]:
    """Fisher scoring within the bounds, damped as in Levenberg-Marquardt, from each of `points`.

    scipy's optimisers take one problem at a time, and would spend their time in the loop over trials.
    """
    low, high = np.array([BOUNDS[name] for name in names]).T

    def evaluate(rows: NDArray[np.intp], at: Floats) -> list[Floats]:
        n_batches = min(len(rows), 1 + len(rows) * choices.choice.shape[1] // _BATCH_CELLS)
        batches = np.array_split(np.arange(len(rows)), n_batches)
        parts = [_evaluate(choices[person[rows[batch]]], names, at[batch]) for batch in batches]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    points, climbing = points.copy(), np.arange(len(points))
    height, gradient, information = evaluate(climbing, points)
    damping = np.ones(len(points))
    for _ in range(_MAX_STEPS):
        here, uphill = points[climbing], gradient[climbing]
        free = ~((here <= low) & (uphill < 0) | (here >= high) & (uphill > 0))
        curvature = information[climbing] * free[:, :, None] * free[:, None, :]
        scale = np.einsum("npp->np", curvature) + 1 / (high - low) ** 2
        curvature += (damping[climbing, None] * scale)[:, :, None] * np.eye(len(names))
        step = np.linalg.solve(curvature, (uphill * free)[..., None])[..., 0]
        unfinished = (step * uphill).sum(axis=1) > _CONVERGED
        climbing, proposal = climbing[unfinished], (here + step).clip(low, high)[unfinished]
        if not len(climbing):
            break
        found = evaluate(climbing, proposal)
        better = found[0] > height[climbing]
        for kept, new in zip((points, height, gradient, information), (proposal, *found), strict=True):
            kept[climbing[better]] = new[better]
        damping[climbing] = np.maximum(damping[climbing] * np.where(better, 0.25, 6.0), 1e-8)
    return points, height
