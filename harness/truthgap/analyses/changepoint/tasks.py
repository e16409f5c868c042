"""The two change-point tasks, their normative observers, and delta-rule learners."""

from abc import abstractmethod
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from truthgap.base.config import Config
from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.base.settings import Flag

# --- The normative observers. Time is the last axis; a missing outcome (NaN) leaves the belief as it was.

CENTRE = 0.5  # where every learner's estimate starts


class Beliefs(NamedTuple):
    """What an observer holds at each observation. Each field has the shape of the outcomes."""

    estimate: NDArray[np.float64]  # after the observation
    cpp: NDArray[np.float64]  # change-point probability: that the hidden value changed just before it
    uncertainty: NDArray[np.float64]  # standard deviation of the belief before it


def wrapped(differences: NDArray[np.float64], circular: bool = True) -> NDArray[np.float64]:
    """On a circle of length 1, the shorter way round."""
    return (differences + 0.5) % 1 - 0.5 if circular else differences


def magnitude_observer(outcomes: ArrayLike, *, hazard: ArrayLike, noise: ArrayLike, circular: bool = False) -> Beliefs:
    """The reduced Bayesian model of Nassar et al. (2012), which keeps two moments of the posterior.

    `hazard` and `noise` are numbers, or one for each outcome. A circle has no centre to start from, so there the first
    outcome counts as a change.
    """
    sequences = as_sequences(outcomes)
    beliefs = np.empty((3, *sequences.shape))
    mean = np.full(sequences.shape[:-1], CENTRE)
    noises = np.broadcast_to(np.asarray(noise, dtype=float) ** 2, sequences.shape)
    hazards = np.broadcast_to(np.asarray(hazard, dtype=float), sequences.shape)
    variance = np.full_like(mean, np.nan)  # of the belief; unknown until an outcome is seen
    for time, outcome in enumerate(np.moveaxis(sequences, -1, 0)):
        error, scatter, is_first = wrapped(outcome - mean, circular), noises[..., time], np.isnan(variance)
        predictive_variance = scatter + np.where(is_first, scatter, variance)
        relative_uncertainty = 1 - scatter / predictive_variance
        density = np.exp(-(error**2) / (2 * predictive_variance)) / np.sqrt(2 * np.pi * predictive_variance)
        chance = hazards[..., time]
        cpp = np.where(is_first & circular, 1, chance / (chance + density * (1 - chance)))
        rate = relative_uncertainty + (1 - relative_uncertainty) * cpp
        moved = (mean + rate * error) % 1 if circular else mean + rate * error
        beliefs[..., time] = moved, cpp, np.sqrt(relative_uncertainty * predictive_variance)

        seen = ~np.isnan(outcome)
        mean = np.where(seen, moved, mean)
        spread = rate * scatter + cpp * (1 - cpp) * (error * (1 - relative_uncertainty)) ** 2
        variance = np.where(seen, spread, variance)
    return Beliefs(*np.where(np.isnan(sequences), np.nan, beliefs))


def probability_observer(outcomes: ArrayLike, *, hazard: ArrayLike, grid: int, limits: tuple[float, float]) -> Beliefs:
    """Bayesian filtering over those of `grid` points from 0 to 1 that lie within `limits`."""
    sequences = as_sequences(outcomes)
    if not np.isin(sequences[~np.isnan(sequences)], (0, 1)).all():
        raise UserError("The outcomes of the probability task must be 0 or 1.", "bad_argument")
    points = grid_points(grid, limits)
    beliefs = np.empty((3, *sequences.shape))
    posterior = np.full((*sequences.shape[:-1], len(points)), 1 / len(points))
    hazards = np.broadcast_to(np.asarray(hazard, dtype=float), sequences.shape)
    mean = posterior @ points
    uncertainty = np.full_like(mean, (limits[1] - limits[0]) / np.sqrt(12))
    for time, outcome in enumerate(np.moveaxis(sequences, -1, 0)):
        chance = hazards[..., time]
        cpp = 0.5 * chance / (0.5 * chance + np.where(outcome == 1, mean, 1 - mean) * (1 - chance))
        prior = (1 - chance[..., None]) * posterior + chance[..., None] * (1 - posterior) / (len(points) - 1)
        joint = prior * np.where(outcome[..., None] == 1, points, 1 - points)
        seen = ~np.isnan(outcome)
        posterior = np.where(seen[..., None], joint / joint.sum(axis=-1, keepdims=True), posterior)
        mean = posterior @ points
        beliefs[..., time] = mean, cpp, uncertainty
        uncertainty = np.where(seen, np.sqrt(posterior @ points**2 - mean**2), uncertainty)
    return Beliefs(*np.where(np.isnan(sequences), np.nan, beliefs))


def grid_points(grid: int, limits: tuple[float, float]) -> NDArray[np.float64]:
    points = np.linspace(0, 1, grid).round(12)  # so that a point on a limit is not lost to rounding
    return points[(points >= limits[0]) & (points <= limits[1])]


def as_sequences(values: ArrayLike) -> NDArray[np.float64]:
    sequences = np.asarray(values, dtype=float)
    if sequences.ndim == 0:
        raise UserError("Give a sequence of observations, not a single number.", "bad_argument")
    return sequences


# --- The two tasks: how each generates its sequences, and which observer is normative for it.

SESSION_LENGTH = 75


class Sequences(NamedTuple):
    """Each field has the shape (sequences, observations)."""

    outcome: NDArray[np.float64]
    hidden: NDArray[np.float64]
    change: NDArray[np.bool_]  # true on the first observation after a change, and on a sequence's first


class Task(Config):
    """A hidden value that jumps at random times, seen through noisy outcomes. All values are on a 0 to 1 slider."""

    name: ClassVar[str]

    hazard: float = Field(gt=0, lt=1)
    shortest_run: int = Field(ge=1)  # observations before the hidden value can change again
    limits: tuple[float, float] = (0.1, 0.9)  # of the hidden value

    @model_validator(mode="after")
    def _limits_are_ordered(self) -> Self:
        if not 0 <= self.limits[0] < self.limits[1] <= 1:
            raise ValueError("limits must be a low and a high value within 0 to 1.")
        return self

    def generate(self, n: int, length: int = SESSION_LENGTH, *, seed: int = 0) -> Sequences:
        """`n` independent sequences of `length` observations."""
        if n < 1 or length < 1:
            raise UserError(f"Ask for at least one sequence of one observation, not {n} of {length}.", "bad_argument")
        rng = generator("changepoint", self.name, seed)
        hidden, change = np.empty((n, length)), np.ones((n, length), dtype=bool)
        hidden[:, 0] = rng.uniform(*self.limits, n)
        run = np.ones(n)
        for time in range(1, length):
            change[:, time] = (run >= self.shortest_run) & (rng.random(n) < self.hazard)
            hidden[:, time] = np.where(change[:, time], self._jump(hidden[:, time - 1], rng), hidden[:, time - 1])
            run = np.where(change[:, time], 1, run + 1)
        return Sequences(self.draw_outcomes(hidden, rng), hidden, change)

    @abstractmethod
    def observe(self, outcomes: ArrayLike) -> Beliefs:
        """The normative observer's beliefs. Shape (..., observations) -> three of the same."""

    @abstractmethod
    def draw_outcomes(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        """One outcome for each hidden value."""

    @abstractmethod
    def _jump(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        """The values that follow `hidden` at a change point."""


class MagnitudeTask(Task):
    """Outcomes are positions, scattered normally around a hidden mean."""

    name: ClassVar[str] = "magnitude"

    hazard: float = Field(default=0.1, gt=0, lt=1)
    shortest_run: int = Field(default=3, ge=1)
    noise: float = Field(default=10 / 300, gt=0, le=1)  # standard deviation of an outcome

    def observe(self, outcomes: ArrayLike) -> Beliefs:
        return magnitude_observer(outcomes, hazard=self.hazard, noise=self.noise)

    def draw_outcomes(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        return (hidden + self.noise * rng.standard_normal(hidden.shape)).clip(0, 1)

    def _jump(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.uniform(*self.limits, hidden.shape)


class ProbabilityTask(Task):
    """Outcomes are 1 (blue) with a hidden probability, else 0 (yellow)."""

    name: ClassVar[str] = "probability"

    hazard: float = Field(default=0.05, gt=0, lt=1)
    shortest_run: int = Field(default=6, ge=1)
    odds_change: float = Field(default=4, ge=1)  # the least factor by which a change point moves the odds
    grid: Annotated[int, Flag("Points of the probability observer's posterior. 401 is fine-grained.")] = Field(
        default=20, ge=2, le=2001
    )

    @model_validator(mode="after")
    def _grid_has_points(self) -> Self:
        if len(grid_points(self.grid, self.limits)) < 2:
            raise ValueError("fewer than two points of the grid lie within the limits. Raise grid.")
        return self

    def observe(self, outcomes: ArrayLike) -> Beliefs:
        return probability_observer(outcomes, hazard=self.hazard, grid=self.grid, limits=self.limits)

    def draw_outcomes(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        return (rng.random(hidden.shape) < hidden).astype(float)

    def _jump(self, hidden: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        # Uniform over the two stretches that are far enough away, laid end to end.
        low, high = self.limits
        down, up = (hidden / (hidden + (1 - hidden) * factor) for factor in (self.odds_change, 1 / self.odds_change))
        below, above = (down - low).clip(min=0), (high - up).clip(min=0)
        if not (below + above).all():
            raise UserError(
                f"The limits leave no room to change the odds {self.odds_change:g}-fold. Widen them.", "bad_setting"
            )
        along = rng.uniform(0, below + above)
        return np.where(along < below, low + along, up + along - below)


# --- Delta-rule learners, and the learning rate that any learner's estimates imply. Time is the last axis.

RATE_LIMITS = (-0.6, 1.3)
# A slider at rest is logged with rounding errors near 1e-16; its smallest real step is near 1e-3.
SMALLEST_UPDATE = 1e-8


def delta_rule(
    outcomes: ArrayLike,
    rate: ArrayLike,
    *,
    noise: ArrayLike = 0,
    error_scaled: bool = False,
    seed: int = 0,
    circular: bool = False,
) -> NDArray[np.float64]:
    """Estimates that move by `rate` times the error, plus normal noise. Shape (..., observations) -> the same.

    `noise` is the standard deviation of each update or, if `error_scaled`, its ratio to the size of the error.
    `rate` and `noise` are single numbers, or one for each sequence. Estimates are not kept within 0 to 1.
    If `circular`, 0 and 1 are the same place, and the learner starts at the first outcome.
    """
    sequences, rates, noises = as_sequences(outcomes), np.asarray(rate), np.asarray(noise)
    if (noises < 0).any():
        raise UserError("The noise of a delta rule cannot be negative.", "bad_argument")
    rng = generator("delta rule", error_scaled, seed)
    estimate = np.full(np.broadcast_shapes(sequences.shape[:-1], rates.shape, noises.shape), CENTRE)
    if circular:
        estimate = np.broadcast_to(np.nan_to_num(sequences[..., 0], nan=CENTRE), estimate.shape)
    estimates = np.empty((*estimate.shape, sequences.shape[-1]))
    for time, outcome in enumerate(np.moveaxis(sequences, -1, 0)):
        error = wrapped(outcome - estimate, circular)
        spread = noises * np.abs(error) if error_scaled else noises
        estimates[..., time] = estimate + rates * error + spread * rng.standard_normal(estimate.shape)
        estimate = np.where(np.isnan(outcome), estimate, estimates[..., time])
    return estimates % 1 if circular else estimates


def apparent_learning_rate(
    estimates: ArrayLike,
    outcomes: ArrayLike,
    *,
    limits: tuple[float, float] = RATE_LIMITS,
    start: ArrayLike = CENTRE,
    circular: bool = False,
) -> NDArray[np.float64]:
    """Each update as a share of the error before it; NaN outside `limits`. Shape (..., observations) -> the same.

    `start` is the estimate before the first outcome: one number, or one for each sequence.
    """
    with np.errstate(divide="ignore", invalid="ignore"):  # an error of zero implies no rate
        rate = updates(estimates, start, circular) / errors(estimates, outcomes, start, circular)
    return np.where((rate >= limits[0]) & (rate <= limits[1]), rate, np.nan)


def updates(estimates: ArrayLike, start: ArrayLike = CENTRE, circular: bool = False) -> NDArray[np.float64]:
    """How far the estimate moved at each observation."""
    return errors(estimates, estimates, start, circular)


def errors(
    estimates: ArrayLike, outcomes: ArrayLike, start: ArrayLike = CENTRE, circular: bool = False
) -> NDArray[np.float64]:
    """Each outcome minus the estimate before it."""
    before = np.insert(as_sequences(estimates), 0, np.asarray(start, dtype=float), axis=-1)[..., :-1]
    return wrapped(as_sequences(outcomes) - before, circular)
