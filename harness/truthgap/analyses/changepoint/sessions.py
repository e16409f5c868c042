"""People's sessions of a change-point task, their design, and a simulated example."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import bartlett, median_abs_deviation

import truthgap
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import (
    CENTRE,
    Beliefs,
    MagnitudeTask,
    ProbabilityTask,
    Task,
    apparent_learning_rate,
    magnitude_observer,
    probability_observer,
    wrapped,
)
from truthgap.analyses.trials import Trials
from truthgap.analyses.trials.design import spread
from truthgap.analyses.trials.rows import TrialRows
from truthgap.base.errors import Note, counted, setting
from truthgap.base.hashing import generator
from truthgap.results.result import Section

# --- People's sessions of one task, as arrays.

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Sessions:
    """A row a session, by person and then in the order played. NaN pads short sessions and marks what is missing."""

    task: Task
    subjects: list[str]
    person: NDArray[np.intp]  # each session's index into `subjects`
    outcome: Floats
    estimate: Floats
    hidden: Floats
    change: NDArray[np.bool_]
    start: Floats | float = CENTRE  # each session's estimate before its first outcome
    circular: bool = False
    noise: Floats | None = None  # of each outcome, where it is not the task's own
    hazard: Floats | None = None  # likewise
    mirrors_noise: bool = False  # whether the gap's null must take the noise as it came, the task's not fitting it
    condition: NDArray[np.object_] | None = None  # of each observation

    @property
    def has_truth(self) -> bool:
        return bool(np.isfinite(self.hidden).any())

    def difference(self, first: Floats, second: Floats) -> Floats:
        return wrapped(first - second, self.circular)

    def observe(self) -> Beliefs:
        hazard = self.task.hazard if self.hazard is None else self.hazard
        if isinstance(self.task, ProbabilityTask):
            return probability_observer(self.outcome, hazard=hazard, grid=self.task.grid, limits=self.task.limits)
        assert isinstance(self.task, MagnitudeTask)
        noise = self.task.noise if self.noise is None else self.noise
        return magnitude_observer(self.outcome, hazard=hazard, noise=noise, circular=self.circular)

    @cached_property
    def rows_by_person(self) -> list[slice]:
        ends = np.bincount(self.person).cumsum()
        return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]

    @cached_property
    def sequence(self) -> NDArray[np.intp]:
        """A number for each session, shared by those that showed the same sequence."""
        shown = np.nan_to_num(np.hstack([self.outcome, self.hidden]), nan=-1)
        return pd.factorize(np.array([row.tobytes() for row in shown], dtype=object))[0]

    def person_means(self, values: Floats) -> Floats:
        """Each person's mean of what is not missing. Shape (sessions, observations) -> (people,)."""
        return grouped_means(values.ravel(), self.person.repeat(values.shape[1]), len(self.subjects))


def grouped_means(values: Floats, groups: NDArray[np.intp], n_groups: int) -> Floats:
    """The mean of each group's values that are not missing; NaN for a group without any."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, np.where(known, values, 0), n_groups) / np.bincount(groups, known, n_groups)


def mean_of_known(values: Floats, axis: int = 0) -> Floats:
    """Like `np.nanmean`, but silent where nothing is known, which is ordinary in a small study."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)


# --- How far a magnitude task's outcomes scatter: as the task states, as a column says, or as the data shows.

MIN_NOISE = 1e-3  # an observer cannot take outcomes to be exact
_STRETCH = 25  # observations
_UNEQUAL_P = 1e-4
_NULL_TOLERANCE = 0.02  # the observer bears a noise that is a little off, but the gap's null would reject too often


def with_noise(sessions: Sessions, rows: TrialRows, column: Floats | None, *, is_stated: bool) -> Sessions:
    """The task's own noise stands only where the data agrees with it, or for the observer if the user stated it."""
    task = sessions.task
    assert isinstance(task, MagnitudeTask)
    sessions = replace(sessions, mirrors_noise=sessions.circular)  # the task's own outcomes stop at a slider's ends
    distinct = np.unique(sessions.sequence, return_index=True)[1]
    scatter = sessions.difference(sessions.outcome, sessions.hidden)
    if column is not None:
        ratio = np.sqrt(mean_of_known((scatter / column).ravel() ** 2))
        if np.isfinite(scatter).sum() > 50 and not 0.6 < ratio < 1.6:
            rows.warnings.append(
                Note(
                    f'Outcomes scatter {ratio:.2g} times as far as "{rows.heading("noise")}" says. It must hold the '
                    f"standard deviation, in the outcomes' units. Without {setting('noise_column')}, it is estimated.",
                    "noise_units",
                )
            )
        return replace(sessions, noise=column, mirrors_noise=True)
    if sessions.has_truth:
        n = np.isfinite(scatter[distinct]).sum()
        noise = float(np.sqrt(mean_of_known(scatter[distinct].ravel() ** 2)))
        tolerance, is_even = 3 / np.sqrt(2 * n), _is_even(scatter[distinct])
    else:  # most steps between outcomes are noise alone
        steps = sessions.difference(sessions.outcome[:, 1:], sessions.outcome[:, :-1])
        noise = float(median_abs_deviation(steps[np.isfinite(steps)], scale="normal") / np.sqrt(2))
        tolerance, is_even = 0.25, True
    if not np.isfinite(noise) or (is_even and abs(noise / task.noise - 1) <= tolerance):
        return replace(sessions, mirrors_noise=sessions.circular or abs(noise / task.noise - 1) > _NULL_TOLERANCE)
    found = f"Outcomes scatter by {noise:.3f} of the {'circle' if sessions.circular else 'slider'}"
    if is_stated:
        rows.note(
            Note(
                f"{found}; the observer assumes the {task.noise:.3f} of {setting('magnitude.noise')}.", "noise_assumed"
            )
        )
        return replace(sessions, mirrors_noise=True)
    own = np.full(len(scatter), noise) if is_even else np.sqrt(mean_of_known(scatter**2, axis=1))
    uneven = f", unevenly. The observer is told each session's own; {setting('noise_column')} can give each outcome's"
    rows.note(Note(f"{found}{', which the observer is told' if is_even else uneven}.", "noise_estimated"))
    grid = np.broadcast_to(own.clip(min=MIN_NOISE)[:, None], scatter.shape)
    return replace(sessions, noise=grid, mirrors_noise=True)


def _is_even(scatter: Floats) -> bool:
    whole = scatter[:, : scatter.shape[1] // _STRETCH * _STRETCH].reshape(-1, _STRETCH)
    stretches = whole[np.isfinite(whole).all(axis=1)]
    stretches = stretches[stretches.std(axis=1) > 0][:: len(stretches) // 400 + 1]
    return len(stretches) < 2 or bartlett(*stretches).pvalue > _UNEQUAL_P


# --- How often the hidden value changes: as the task states, or as the data shows.

_HAZARD_TOLERANCE = 0.25
_MAX_HAZARD = 0.5


def with_hazard(sessions: Sessions, rows: TrialRows, *, is_stated: bool) -> Sessions:
    """The task's own hazard stands where the user stated it, or where the data of a condition agrees with it."""
    task, change = sessions.task, sessions.change
    if is_stated or not (sessions.has_truth or change[:, 1:].any()):
        return sessions
    time = np.arange(change.shape[1])
    run = time[1:] - np.maximum.accumulate(np.where(change, time, 0), axis=1)[:, :-1]
    is_counted = np.isfinite(sessions.outcome[:, 1:])
    conditions = np.full(change.shape, "") if sessions.condition is None else sessions.condition
    hazard = np.full(change.shape, task.hazard)
    for condition in pd.unique(conditions[:, 1:][is_counted]):
        here = is_counted & (conditions[:, 1:] == condition)
        # A sequence that several people saw is one draw from the task.
        first = pd.Series(sessions.sequence).where(here.any(axis=1)).drop_duplicates().index
        n_changes, n_seen = (change[:, 1:] & here)[first].sum(), here[first].sum()
        expected = task.hazard * (here & (run >= task.shortest_run))[first].sum()
        if abs(n_changes - expected) > max(_CLEAR_T * np.sqrt(max(expected, n_changes)), _HAZARD_TOLERANCE * expected):
            hazard[conditions == condition] = found = min(max(n_changes, 1) / n_seen, _MAX_HAZARD)
            said = (
                f"Going by its change points, the observer of the {task.name} task is told a hazard of {found:.3f}"
                f"{f' under {condition}' if condition else ''}. State another with {setting(f'{task.name}.hazard')}."
            )
            rows.note(Note(said, "hazard_estimated", hazard=found))
    return sessions if (hazard == task.hazard).all() else replace(sessions, hazard=hazard)


def _hazard(sessions: Sessions) -> str:
    told = [sessions.task.hazard] if sessions.hazard is None else sessions.hazard[np.isfinite(sessions.outcome)]
    return " or ".join(f"{value:.3g}" for value in np.unique(told))


# --- The design of a change-point task as it was read, what makes one implausible, and the methods of its analysis.

_CLEAR_T = 4


def check_timing(rows: TrialRows, as_saved: Sessions, stated: str | None) -> None:
    """Whether each step of the estimate follows its own row's outcome, or that of the row before."""
    estimate, outcome = as_saved.estimate, as_saved.outcome
    earlier = estimate[:, :-1]
    parts = [
        as_saved.difference(later, earlier).ravel() for later in (estimate[:, 1:], outcome[:, 1:], outcome[:, :-1])
    ]
    known = np.array(parts)[:, np.isfinite(parts).all(axis=0)]
    step, errors = known[0], known[1:].T
    if len(step) < 30 or np.linalg.matrix_rank(errors) < 2:
        return
    own, previous = weights = np.linalg.lstsq(errors, step)[0]
    contrast = np.array([1, -1])
    error = np.sqrt((step - errors @ weights).var() * contrast @ np.linalg.inv(errors.T @ errors) @ contrast)
    if abs(own - previous) <= _CLEAR_T * error:
        return
    name = as_saved.task.name
    if stated != "before" and previous > max(2 * own, 0):
        problem = (
            f"In the {name} task, estimates follow the outcome of the row before (weight {previous:.2f}) more than "
            f"that of their own row ({own:.2f}). If each is a prediction, made before its row's outcome, use "
            f"{setting('estimate_timing', 'before')}"
        )
        if stated:
            rows.note(Note(f"{problem}.", "estimate_timing"))
        else:
            rows.warnings.append(Note(f"{problem}; if not, {setting('estimate_timing', 'after')}.", "estimate_timing"))
    elif stated == "before" and own > max(2 * previous, 0):
        rows.warnings.append(
            Note(
                f"In the {name} task, estimates follow their own row's outcome (weight {own:.2f}, against "
                f"{previous:.2f} for the row before), so they cannot have come before it. Use "
                f"{setting('estimate_timing', 'after')}.",
                "estimate_timing",
            )
        )


def check_geometry(rows: TrialRows, sessions: Sessions) -> None:
    """Whether the slider's two ends meet."""
    if sessions.circular:
        seen = sessions.outcome[np.isfinite(sessions.outcome)]
        if len(seen) > 50 and np.ptp(wrapped(seen - seen[0])) < 0.3:
            rows.warnings.append(
                Note(
                    f"Outcomes cover little of the circle. Are they in the units of {setting('scale')}?", "scale_units"
                )
            )
        return
    if sessions.has_truth:
        across = np.abs(sessions.outcome - sessions.hidden)
    else:  # a learner does not land at the far end from both its last estimate and the outcome that it saw
        across = np.minimum(np.abs(np.diff(sessions.estimate)), np.abs(np.diff(sessions.outcome)))
    n_across, near = np.count_nonzero(across > 0.85), np.abs(wrapped(across))
    if n_across >= 3 and n_across > 2 * np.count_nonzero(near > 0.35) and np.nanmedian(near) < 0.15:
        rows.warnings.append(
            Note(
                f"{n_across:,} outcomes lie at the other end of the scale from where they are expected, as angles on "
                f"either side of zero do. If the two ends meet, use {setting('circular')}.",
                "circular_outcomes",
                n=n_across,
            )
        )


def summary(tasks: Sequence[Sessions], who: str = "participant") -> str:
    return "; ".join(
        f"a {own.task.name} task of {counted(len(own.subjects), who)} with {counted(len(own.person), 'session')} and "
        f"{np.isfinite(own.outcome).sum():,} observations"
        for own in tasks
    )


def _noise(sessions: Sessions) -> str:
    assert isinstance(sessions.task, MagnitudeTask)
    noise = [sessions.task.noise] if sessions.noise is None else sessions.noise[np.isfinite(sessions.outcome)]
    return f"{spread(np.round(noise, 3))} of the {'circle' if sessions.circular else 'slider'}"


def design(tasks: Sequence[Sessions], trials: Trials, settings: Settings) -> Section:
    facts: dict[str, object] = {"Estimates": f"given {settings.estimate_timing or 'after'} their row's outcome"}
    values: dict[str, object] = {"magnitude.noise": None}
    for sessions in tasks:
        name, seen = sessions.task.name.capitalize(), np.isfinite(sessions.outcome)
        facts |= {
            f"{name}: people": len(sessions.subjects),
            f"{name}: sessions a person": spread(np.bincount(sessions.person)),
            f"{name}: observations a session": spread(seen.sum(axis=1)),
        }
        if sessions.change[:, 1:].any():
            runs = [
                np.diff([*np.flatnonzero(row), n]) for row, n in zip(sessions.change, seen.sum(axis=1), strict=True)
            ]
            facts[f"{name}: change points a session"] = spread(sessions.change[:, 1:].sum(axis=1))
            facts[f"{name}: observations between them"] = spread(np.concatenate(runs).clip(min=1))
        facts[f"{name}: the observer's hazard"] = _hazard(sessions)
        if isinstance(sessions.task, MagnitudeTask):
            facts[f"{name}: noise"] = _noise(sessions)
            told = sessions.task.noise if sessions.noise is None else mean_of_known(sessions.noise[seen])
            values["magnitude.noise"] = told
    return Section(values).add(trials.design_section(facts))


def methods(tasks: Sequence[Sessions], trials: Trials, settings: Settings) -> Section:
    """The methods, in sentences for a paper."""
    described = summary(tasks, trials.who.removesuffix("s"))
    sentences = [f"We analysed {described}, with truthgap {truthgap.__version__}.", *trials.exclusions_sentence]
    if settings.estimate_timing == "before":
        sentences.append("Each prediction was taken as the estimate after the preceding outcome.")
    for sessions in tasks:
        task = sessions.task
        if isinstance(task, ProbabilityTask):
            sentences.append(
                f"The normative observer for probabilities was a Bayesian filter on a grid of {task.grid} points, "
                f"with a hazard of {_hazard(sessions)}."
            )
        else:
            sentences.append(
                "The normative observer for magnitudes was the reduced Bayesian model of Nassar et al. (2012), with a "
                f"hazard of {_hazard(sessions)} and outcome noise of {_noise(sessions)}"
                f"{'; all differences were taken on the circle' * sessions.circular}."
            )
    low, high = settings.rate_limits
    sentences += [
        f"The apparent learning rate was each update divided by the error before it, left out below {low:g} and above "
        f"{high:g}. For each participant it was regressed on the observer's change-point probability and prior "
        "uncertainty, all z-scored, and the weights were tested against zero by two-sided t-tests."
    ]
    if any(own.change[:, 1:].any() for own in tasks):
        sentences.append(
            "Rates locked to change points were compared with the two observations before by a cluster permutation "
            f"test ({settings.permutations:,} permutations)."
        )
    for own in (own for own in tasks if own.has_truth):
        null = "mirrored at random about the hidden value" if own.mirrors_noise else "drawn afresh"
        sentences.append(
            f"The exploratory feedback-truth gap of the {own.task.name} task was tested against "
            f"{settings.null_draws:,} draws of the same estimates with outcomes {null}."
        )
    return Section(methods=sentences)


# --- The simulated example: learners part way between a fixed rate and the observer's.

N_PEOPLE = 24
N_SESSIONS = 6
N_SEQUENCES = 20  # few, so that several people see each
RATE_NOISE = 0.08


def simulated_sessions(task: Task) -> Sessions:
    # Drawn without the task's name, so that a simulated person has the same traits in both tasks.
    adaptiveness, speed, diligence = generator("simulated traits").uniform(0.5, 1, (3, N_PEOPLE))
    rng = generator("simulated sessions", task.name)
    person = np.arange(N_PEOPLE).repeat(N_SESSIONS)
    seen = np.concatenate([rng.choice(N_SEQUENCES, N_SESSIONS, replace=False) for _ in range(N_PEOPLE)])
    outcome, hidden, change = (values[seen] for values in task.generate(N_SEQUENCES))

    normative = np.nan_to_num(apparent_learning_rate(task.observe(outcome).estimate, outcome))
    rate = speed[person, None] * (normative.mean() + adaptiveness[person, None] * (normative - normative.mean()))
    rate = (rate + rng.normal(0, RATE_NOISE, rate.shape)) * (rng.random(rate.shape) < diligence[person, None])
    estimate, current = np.empty_like(outcome), np.full(len(person), CENTRE)
    for time in range(outcome.shape[1]):
        current = estimate[:, time] = (current + rate[:, time] * (outcome[:, time] - current)).clip(0, 1)
    subjects = [f"simulated {number:02}" for number in range(1, N_PEOPLE + 1)]
    return Sessions(task, subjects, person, outcome, estimate, hidden, change)
