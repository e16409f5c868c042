"""What is measured around reversals, on people and on artificial learners."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from truthgap.analyses.learning_models import Choices, Parameters, simulate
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
        counts = np.zeros((len(person.session), len(lags)))
        for session, reversals in person.reversals_by_session:
            for reversal in reversals:
                inside = (reversal + lags >= session.start) & (reversal + lags < session.stop)
                counts[reversal + lags[inside], inside] += 1
        with np.errstate(invalid="ignore"):  # a lag that no reversal reaches is NaN
            self._weights = counts / counts.sum(axis=0)

    def curve(self, values: Floats, smoother: Smoothing) -> Floats:
        """Smoothed within sessions, then averaged over reversals. Shape (..., trials) -> (..., lags)."""
        return np.concatenate([smoother(values[..., part]) for part in self._sessions], axis=-1) @ self._weights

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
    people: Sequence[Person]
    lockings: Sequence[Locking]
    table: pd.DataFrame  # a row a person
    feedback: Floats  # locked curves, (people, lags)
    truth: Floats
    gap: WithNulls
    aug_pos: dict[Smoothing, WithNulls]
    early_gap: WithNulls


def measure(people: Sequence[Person], settings: Settings) -> MeasuredPeople:
    """Each of `people` must have a reversal."""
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
    recovery = np.array([t_recovery(person, settings) for person in people])
    table = pd.DataFrame([_description(person) for person in people]).assign(
        aug_pos=area.observed,
        aug_pos_null=area.chance.mean(axis=1),
        aug_pos_accuracy_null=area.accuracy.mean(axis=1),
        gap_slope=[_gap_slope(curve[lags >= 0]) for curve in gap_curves.observed],
        early_gap=early_gap.observed,
        later_perseveration=[later_perseveration(person, settings) for person in people],
        t_recovery=recovery,
        t_recovery_censored=np.isnan(recovery),
    )
    feedback, truth = np.array(
        [locking.curve(np.stack([p.reward, p.correct]), main) for p, locking in zip(people, lockings, strict=True)]
    ).swapaxes(0, 1)
    by_smoother = {smoother: stacked(rows) for smoother, rows in areas.items()}
    return MeasuredPeople(people, lockings, table, feedback, truth, gap_curves, by_smoother, early_gap)


def without_nulls(people: Sequence[Person], settings: Settings) -> pd.DataFrame:
    """A row for each of `people`, with what their trials allow: some may lack a reversal, or all the truth."""
    table = pd.DataFrame([_description(person) for person in people])
    if not people[0].has_truth:
        return table.drop(columns=["n_reversals", "accuracy", "noise_rate"])
    lags, smoother = get_lags(settings), main_smoother(settings)
    curves = (
        Locking(p, lags).gap_curve(gap(p.reward, p.correct), smoother) if len(p.reversals) else None for p in people
    )
    return table.assign(
        aug_pos=[nan if curve is None else float(aug_pos(curve, lags)) for curve in curves],
        t_recovery=[t_recovery(person, settings) for person in people],
    )


def t_recovery(person: Person, settings: Settings) -> float:
    """Trials from a reversal until smoothed accuracy stays high, averaged over the reversals after which it does.

    NaN, and so censored, if it never does.
    """
    lags = []
    for session, reversals in person.reversals_by_session:
        high = main_smoother(settings)(person.correct[session]) > settings.recovery_accuracy
        for reversal in reversals:
            lag, found = first_streak(high[reversal - session.start :], settings.recovery_trials)
            if found:
                lags.append(lag)
    return float(np.mean(lags)) if lags else nan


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


def _gap_slope(curve: Floats) -> float:
    reached = curve[np.isfinite(curve)]
    return float(slope(reached)) if len(reached) > 1 else nan


def _share(holds: np.ndarray) -> float:
    return float(holds.mean()) if len(holds) else nan


def _description(person: Person) -> dict[str, object]:
    win_stay, lose_shift = stay_and_shift(person.choice, person.next_choice, person.reward)
    return {
        "subject": person.name,
        "age": person.age,
        "n_trials": len(person.choice),
        "n_missed": person.n_missed,
        "n_reversals": len(person.reversals),
        "accuracy": person.correct.mean(),
        "noise_rate": np.mean(person.reward != person.correct),
        "win_stay": win_stay,
        "lose_shift": lose_shift,
    }


# --- Artificial learners on the people's own schedules: an ideal observer, and Rescorla-Wagner models.


@dataclass(frozen=True)
class Schedules:
    """Which option was best when, (people, trials), and the task's rates as the whole sample met them."""

    best: NDArray[np.int64]  # -1 after a person's last trial
    restart: NDArray[np.bool_]
    n_options: int
    pays_if_best: float
    pays_otherwise: float
    hazard: float

    @classmethod
    def of(cls, sample: MeasuredPeople) -> Self:
        people = sample.people
        padded = Choices.of([p.best for p in people], [p.reward for p in people], [p.session for p in people])
        correct, reward = np.concatenate([(p.correct, p.reward) for p in people], axis=1)
        if_best, otherwise = (reward[alike].sum() / max(alike.sum(), 1) for alike in (correct == 1, correct == 0))
        n_options = max(padded.n_options, *(p.choice.max() + 1 for p in people))
        hazard = sum(len(p.reversals) for p in people) / len(reward)
        return cls(padded.choice, padded.restart, n_options, if_best, otherwise, hazard)

    @property
    def payoff(self) -> Floats:
        return np.where(self.best[..., None] == np.arange(self.n_options), self.pays_if_best, self.pays_otherwise)

    def played_by_model(self, parameters: Parameters, rng: np.random.Generator) -> Choices:
        played = simulate(parameters, self.payoff, rng, self.restart)
        return Choices(np.where(self.best < 0, -1, played.choice), played.reward, self.restart, self.n_options)

    def played_by_ideal_observer(self, rng: np.random.Generator) -> Choices:
        """It knows the task's rates but not the reversal times, and takes the option most likely to be best."""
        choice, reward, payoff = np.zeros_like(self.best), np.zeros(self.best.shape), self.payoff
        belief = np.ones((len(self.best), self.n_options))
        for trial in range(self.best.shape[1]):
            belief[self.restart[:, trial]] = 1 / self.n_options
            choice[:, trial] = (belief + 1e-9 * rng.random(belief.shape)).argmax(axis=1)
            chosen = choice[:, trial, None] == np.arange(self.n_options)
            reward[:, trial] = rng.random(len(belief)) < payoff[:, trial][chosen]
            expected = np.where(chosen, self.pays_if_best, self.pays_otherwise).clip(1e-9, 1 - 1e-9)
            belief *= np.where(reward[:, trial, None] == 1, expected, 1 - expected)
            belief /= belief.sum(axis=1, keepdims=True)
            belief += self.hazard * ((1 - belief) / (self.n_options - 1) - belief)
        return Choices(choice, reward, self.restart, self.n_options)

    def gap_curves(self, plays: list[Choices], sample: MeasuredPeople, smoother: Smoothing) -> Floats:
        """Each play measured like its person. Shape (people, plays, lags)."""
        gaps = np.stack([gap(play.reward, play.choice == self.best) for play in plays], axis=1)
        return np.array(
            [
                locking.gap_curve(own[:, : len(person.choice)], smoother)
                for own, person, locking in zip(gaps, sample.people, sample.lockings, strict=True)
            ]
        )
