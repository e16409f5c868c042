"""What is measured around reversals, on people and on artificial learners."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import nan
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from truthgap.analyses.learning_models import INITIAL_VALUE, Choices, Model, Parameters, Task, padded
from truthgap.analyses.reversal.data import Person
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials.measures import accuracy_null, chance_null, stay_and_shift
from truthgap.metrics import first_streak, gap, trailing_mean
from truthgap.stats import slope

# --- Curves locked to reversals, and what is read from them. Trials or lags are the last axis.

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Smoothing:
    kind: Literal["trailing", "gaussian"]
    width: float  # the window in trials, or sigma

    def __call__(self, values: Floats) -> Floats:
        if self.kind == "gaussian":
            return gaussian_filter1d(values, self.width, axis=-1)
        return trailing_mean(values, int(self.width))

    def __str__(self) -> str:
        return f"Gaussian, sigma {self.width:g}" if self.kind == "gaussian" else f"trailing, {self.width:g} trials"


def main_smoother(settings: Settings) -> Smoothing:
    return Smoothing(settings.smoother, settings.sigma if settings.smoother == "gaussian" else settings.window)


def get_lags(settings: Settings) -> NDArray[np.int64]:
    return np.arange(-settings.lags_before, settings.lags_after + 1)


class Locking:
    """Cuts one person's sessions around their reversals."""

    def __init__(self, person: Person, lags: NDArray[np.int64]) -> None:
        self.lags = lags
        self._sessions = person.sessions
        own = [(at, part.start, part.stop) for part, reversals in person.reversals_by_session for at in reversals]
        at, start, stop = np.array(own, dtype=np.intp).reshape(-1, 3).T[..., None]
        self._inside = (at + lags >= start) & (at + lags < stop)
        self._trials = np.where(self._inside, at + lags, 0)
        counts = np.zeros((len(person.session), len(lags)))
        np.add.at(counts, (self._trials, np.arange(len(lags))), self._inside)
        with np.errstate(invalid="ignore"):  # a lag that no reversal reaches is NaN
            self._weights = counts / counts.sum(axis=0)

    def windows(self, values: Floats) -> Floats:
        """Shape (trials) -> (reversals, lags), with NaN beyond a session."""
        return np.where(self._inside, values[self._trials], nan)

    def mean(self, values: Floats) -> Floats:
        """Averaged over reversals. Shape (..., trials) -> (..., lags)."""
        return values @ self._weights

    def smoothed(self, values: Floats, smoother: Smoothing) -> Floats:
        return np.concatenate([smoother(values[..., part]) for part in self._sessions], axis=-1)

    def curve(self, values: Floats, smoother: Smoothing) -> Floats:
        """Smoothed within sessions, then averaged over reversals. Shape (..., trials) -> (..., lags)."""
        return self.mean(self.smoothed(values, smoother))

    def gap_curve(self, gap: Floats, smoother: Smoothing) -> Floats:
        """Like `curve`, less its mean before the reversal."""
        curve = self.curve(gap, smoother)
        return curve - np.nanmean(curve[..., self.lags < 0], axis=-1, keepdims=True)


def aug_pos(gap_curve: Floats, lags: NDArray[np.int64]) -> Floats:
    """The paper's equation 20, which divides the 26 lags from 0 to 25 by 25. Shape (..., lags) -> (...)."""
    return np.nansum(gap_curve[..., lags >= 0].clip(min=0), axis=-1) / lags[-1]


# --- Everything that is measured on each person, with the same measures under both nulls.

# Beside the headline, a null's mean and a p to two decimals are enough, and there are many such tests.
SIDE_DRAWS = 199


class WithNulls(NamedTuple):
    """A measure (people, ...), and its draws under each null (people, draws) or their mean (people, ...)."""

    observed: Floats
    chance: Floats
    accuracy: Floats


@dataclass(frozen=True)
class MeasuredPeople:
    """Those who met a reversal."""

    people: Sequence[Person]  # their free choices
    indices: list[int]  # their places among everyone
    lockings: Sequence[Locking]
    table: pd.DataFrame  # a row a person
    feedback: Floats  # locked curves, (people, lags)
    truth: Floats
    gap: WithNulls
    aug_pos: dict[Smoothing, WithNulls]
    early_gap: WithNulls


def measure(everyone: Sequence[Person], settings: Settings) -> MeasuredPeople:
    """Someone must have a reversal."""
    indices = [index for index, person in enumerate(everyone) if len(person.free.reversals)]
    people = [everyone[index].free for index in indices]
    lags, main = get_lags(settings), main_smoother(settings)
    windows = [Smoothing("trailing", window) for window in settings.sensitivity_windows]
    smoothers = dict.fromkeys([*windows, Smoothing("gaussian", settings.sigma), main])
    lockings = [Locking(person, lags) for person in people]
    is_early = (lags >= 0) & (lags < settings.early_lags)
    areas: dict[Smoothing, list[list[Floats]]] = {smoother: [] for smoother in smoothers}
    curves, early = [], []
    for person, locking in zip(people, lockings, strict=True):
        gaps = _gap_with_nulls(person, settings.permutations)
        locked = [locking.gap_curve(draws, main) for draws in gaps]
        curves.append([draws.mean(axis=0) for draws in locked])
        early.append([np.nanmean(draws[:, is_early], axis=1) for draws in locked])
        for smoother in smoothers:
            own = locked if smoother == main else [locking.gap_curve(draws[:SIDE_DRAWS], smoother) for draws in gaps]
            areas[smoother].append([aug_pos(draws, lags) for draws in own])

    def stacked(rows: list[list[Floats]]) -> WithNulls:
        observed, chance, accuracy = map(np.array, zip(*rows, strict=True))
        return WithNulls(observed[:, 0], chance, accuracy)

    gap_curves = WithNulls(*map(np.array, zip(*curves, strict=True)))
    area, early_gap = stacked(areas[main]), stacked(early)
    table = without_nulls([everyone[index] for index in indices], settings)
    after = list(table).index("aug_pos") + 1
    table.insert(after, "aug_pos_accuracy_null", area.accuracy.mean(axis=1))
    table.insert(after, "aug_pos_null", area.chance.mean(axis=1))
    feedback, truth = np.array(
        [locking.curve(np.stack([p.reward, p.correct]), main) for p, locking in zip(people, lockings, strict=True)]
    ).swapaxes(0, 1)
    by_smoother = {smoother: stacked(rows) for smoother, rows in areas.items()}
    return MeasuredPeople(people, indices, lockings, table, feedback, truth, gap_curves, by_smoother, early_gap)


def without_nulls(people: Sequence[Person], settings: Settings) -> pd.DataFrame:
    """A row for each of `people`, with what their trials allow: some may lack a reversal, or all the truth."""
    table = pd.DataFrame([_description(person) | _around_reversals(person.free, settings) for person in people])
    if not people[0].has_truth:
        return table.drop(columns=["n_reversals", "accuracy", "noise_rate"])
    return table.astype({"t_recovery_censored": "boolean"}) if "t_recovery" in table else table


def _around_reversals(person: Person, settings: Settings) -> dict[str, object]:
    if not len(person.reversals):
        return {}
    lags = get_lags(settings)
    locking, recovery = Locking(person, lags), t_recovery(person, settings)
    curve = locking.gap_curve(gap(person.reward, person.correct), main_smoother(settings))
    row: dict[str, object] = {
        "aug_pos": float(aug_pos(curve, lags)),
        "gap_slope": _gap_slope(curve[lags >= 0]),
        "early_gap": np.nanmean(curve[lags >= 0][: settings.early_lags]),
        "later_perseveration": later_perseveration(person, settings),
        "t_recovery": recovery,
        "t_recovery_censored": bool(np.isnan(recovery)),
    }
    if person.rt is not None:
        row["rt_after_reversal"] = float(slowing(locking.windows(person.rt), settings))
    return row


def _gap_slope(curve: Floats) -> float:
    reached = curve[np.isfinite(curve)]
    return float(slope(reached)) if len(reached) > 1 else nan


def median(values: Floats, axis: int | tuple[int, int] = -1) -> Floats:
    """Of the values that are there; NaN if none is."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values, axis=axis)


def slowing(times: Floats, settings: Settings) -> Floats:
    """The median time on the early lags less that before. Lag 0 is neither: its outcome is still to come.

    Shape (..., reversals, lags) -> (...).
    """
    lags = get_lags(settings)
    early, before = times[..., (lags > 0) & (lags <= settings.early_lags)], times[..., lags < 0]
    return median(early, (-2, -1)) - median(before, (-2, -1))


def times_by_outcome(person: Person) -> tuple[Floats, Floats]:
    """The times of free choices that follow a reward, and of those that follow none, with NaN on the other trials."""
    assert person.rt is not None
    following = np.where(np.isnan(person.next_choice), nan, np.roll(person.rt, -1))
    return np.where(person.reward == 1, following, nan), np.where(person.reward == 0, following, nan)


def t_recovery(person: Person, settings: Settings) -> float:
    """Trials from a reversal until smoothed accuracy stays high, averaged over the reversals after which it does.

    NaN, and so censored, if it never does.
    """
    lags = []
    for session, reversals in person.reversals_by_session:
        if _never_switches(person.choice[session], person.best[session], settings):
            continue
        high = main_smoother(settings)(person.correct[session]) > settings.recovery_accuracy
        for reversal in reversals:
            lag, found = first_streak(high[reversal - session.start :], settings.recovery_trials)
            if found:
                lags.append(lag)
    return float(np.mean(lags)) if lags else nan


def _never_switches(choice: NDArray[np.int64], best: NDArray[np.int64], settings: Settings) -> bool:
    """Who keeps to one option is accurate whenever the task comes back to it, and has recovered from nothing."""
    another_is_best = best != np.bincount(choice).argmax()
    return bool(another_is_best.sum() >= settings.recovery_trials and (choice == best)[another_is_best].mean() < 0.1)


def later_perseveration(person: Person, settings: Settings) -> float:
    """How often the formerly best option is chosen after the early lags and before the next reversal."""
    stayed: list[bool] = []
    for session, reversals in person.reversals_by_session:
        for reversal, end in zip(reversals, [*reversals[1:], session.stop], strict=False):
            later = slice(reversal + settings.early_lags, min(end, reversal + settings.lags_after + 1))
            stayed.extend(person.choice[later] == person.best[reversal - 1])
    return _share(np.array(stayed))


def _gap_with_nulls(person: Person, draws: int) -> list[Floats]:
    sessions = [(person.correct[part], person.reward[part]) for part in person.sessions]
    nulls = [np.hstack([null(*session, draws) for session in sessions]) for null in (chance_null, accuracy_null)]
    return [gap(person.reward, person.correct)[None], *nulls]


def _share(holds: np.ndarray) -> float:
    return float(holds.mean()) if len(holds) else nan


def _description(person: Person) -> dict[str, object]:
    win_stay, lose_shift = stay_and_shift(person.choice, person.next_choice, person.reward)
    free = person.free
    row = {
        "subject": person.name,
        "age": person.age,
        "n_trials": len(person.choice),
        "n_missed": person.n_missed,
        "n_reversals": len(free.reversals),
        "accuracy": free.correct.mean(),
        "noise_rate": np.mean(free.reward != free.correct),
        "win_stay": win_stay,
        "lose_shift": lose_shift,
    }
    if free.rt is not None:
        after_win, after_loss = times_by_outcome(person)
        row |= {"rt_median": median(free.rt), "rt_after_loss": median(after_loss) - median(after_win)}
    return row


# --- People's trials as the models take them.


class Scale(NamedTuple):
    """Puts amounts where rewards of 0 and 1 are, so that the same starting value and bounds serve both."""

    start: float  # the amount that is expected at first
    unit: float

    @classmethod
    def of(cls, people: Sequence[Person]) -> "Scale | None":
        """Learners start at zero between gains and losses, or else midway. Rewards of 0 and 1 have an SD of 1/2."""
        if people[0].amount is None:
            return None
        amounts = np.concatenate([person.amount for person in people])
        low, high = amounts.min(), amounts.max()
        return cls(0.0 if low < 0 < high else (low + high) / 2, 2 * amounts.std() or 1.0)

    def to_values(self, amounts: Floats) -> Floats:
        return INITIAL_VALUE + (amounts - self.start) / self.unit

    def to_amounts(self, values: Floats) -> Floats:
        return self.start + (values - INITIAL_VALUE) * self.unit


def get_choices(people: Sequence[Person], scale: Scale | None = None) -> Choices:
    return Choices.of(
        [person.choice for person in people],
        [person.reward for person in people],
        [person.session for person in people],
        forced=[person.is_forced for person in people],
        amount=None if scale is None else [scale.to_values(np.asarray(person.amount)) for person in people],
    )


# --- Artificial learners on the people's own schedules: an ideal observer, and Rescorla-Wagner models.


@dataclass(frozen=True)
class Schedules:
    """Which option was best when, (people, trials), and the task's rates as the whole sample met them."""

    best: NDArray[np.int64]  # -1 after a person's last trial
    choices: Choices  # the people's own
    n_options: int
    pays_if_best: float
    pays_otherwise: float
    hazard: float

    @classmethod
    def of(cls, people: Sequence[Person], scale: Scale | None = None) -> Self:
        best, choices = padded([person.best for person in people], -1), get_choices(people, scale)
        correct, reward = np.concatenate([(p.correct, p.reward) for p in people], axis=1)
        if_best, otherwise = (reward[alike].sum() / max(alike.sum(), 1) for alike in (correct == 1, correct == 0))
        hazard = sum(len(p.reversals) for p in people) / len(reward)
        return cls(best, choices, max(choices.n_options, best.max() + 1), if_best, otherwise, hazard)

    @property
    def forced(self) -> NDArray[np.int64]:
        """The option that had to be taken, or -1."""
        return np.where(self.choices.scored, -1, self.choices.choice)

    @property
    def payoff(self) -> Floats:
        return np.where(self.best[..., None] == np.arange(self.n_options), self.pays_if_best, self.pays_otherwise)

    def played_by_model(self, model: Model, parameters: Parameters, rng: np.random.Generator) -> Choices:
        task = Task(self.payoff, self.choices.restart, self.forced, self._amounts(rng))
        played = model.simulate(parameters, task, rng)
        return replace(played, choice=np.where(self.best < 0, -1, played.choice))

    def _amounts(self, rng: np.random.Generator) -> Floats | None:
        """Drawn from those that people got for a choice as correct and as rewarded."""
        own = self.choices
        if own.amount is None:
            return None
        is_best = self.best[..., None] == np.arange(self.n_options)
        amounts = np.zeros((*is_best.shape, 2))
        for correct, won in product((False, True), (0, 1)):
            pool = own.amount[(own.choice >= 0) & ((own.choice == self.best) == correct) & (own.reward == won)]
            if len(pool):
                amounts[is_best == correct, won] = rng.choice(pool, (is_best == correct).sum())
        return amounts

    def played_by_ideal_observer(self, rng: np.random.Generator) -> Choices:
        """It knows the task's rates but not the reversal times, and takes the option most likely to be best."""
        choice, reward, payoff = np.zeros_like(self.best), np.zeros(self.best.shape), self.payoff
        belief = np.ones((len(self.best), self.n_options))
        forced, restart = self.forced, self.choices.restart
        for trial in range(self.best.shape[1]):
            belief[restart[:, trial]] = 1 / self.n_options
            likeliest = (belief + 1e-9 * rng.random(belief.shape)).argmax(axis=1)
            choice[:, trial] = np.where(forced[:, trial] < 0, likeliest, forced[:, trial])
            chosen = choice[:, trial, None] == np.arange(self.n_options)
            reward[:, trial] = rng.random(len(belief)) < payoff[:, trial][chosen]
            expected = np.where(chosen, self.pays_if_best, self.pays_otherwise).clip(1e-9, 1 - 1e-9)
            belief *= np.where(reward[:, trial, None] == 1, expected, 1 - expected)
            belief /= belief.sum(axis=1, keepdims=True)
            belief += self.hazard * ((1 - belief) / (self.n_options - 1) - belief)
        return Choices(choice, reward, restart, self.n_options)

    def gap_curves(self, plays: list[Choices], sample: MeasuredPeople, smoother: Smoothing) -> Floats:
        """Each play measured like its person. Shape (people, plays, lags)."""
        gaps = np.stack([gap(play.reward, play.choice == self.best) for play in plays], axis=1)
        return np.array([locking.gap_curve(own, smoother) for locking, own in self.by_person(gaps, sample)])

    def by_person(self, values: Floats, sample: MeasuredPeople) -> list[tuple[Locking, Floats]]:
        """Values of shape (people, ..., trials), on the free trials of each person of the sample."""
        scored = self.choices.scored
        return [
            (locking, values[n][..., scored[n]]) for n, locking in zip(sample.indices, sample.lockings, strict=True)
        ]
