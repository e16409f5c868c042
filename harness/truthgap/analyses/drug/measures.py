"""A session's smoothed gap, its slope and its AUG_pos, under one specification of the analysis."""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from typing import Self

import numpy as np

from truthgap.analyses.drug.data import MIN_TRIALS, Crossover, DrugSession, Floats
from truthgap.analyses.drug.settings import Alignment, Inclusion, Settings
from truthgap.metrics import aug_norm, gap, trailing_mean
from truthgap.stats import slope

MEASURES = {"slope": "Slope per 100 trials", "aug": "AUG_pos"}
# Tables and figures show slopes in readable numbers; values and exported rows keep them per trial.
SHOWN_TIMES = {"slope": 100, "aug": 1}


@dataclass(frozen=True)
class Specification:
    window: int
    alignment: Alignment
    partial_windows: bool
    inclusion: Inclusion

    @classmethod
    def of(cls, settings: Settings) -> Self:
        # Without partial windows both alignments give the same means, only at other trials.
        alignment = settings.alignment if settings.partial_windows else "trailing"
        return cls(settings.window, alignment, settings.partial_windows, settings.inclusion)

    @property
    def edges(self) -> str:
        return self.alignment if self.partial_windows else "full windows only"

    def smooth(self, values: Floats) -> Floats:
        """Shape (..., trials) -> (..., windows)."""
        if not self.partial_windows:
            return trailing_mean(values, self.window)[..., self.window - 1 :]
        if self.alignment == "trailing":
            return trailing_mean(values, self.window)
        # A centred mean is a trailing one, read later and taken over those trials that exist.
        ahead = (self.window - 1) // 2
        total, count = (
            trailing_mean(np.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, ahead)]), self.window)[..., ahead:]
            for part in (values, np.ones(values.shape[-1]))
        )
        return total / count

    def trials(self, session: DrugSession, crossover: Crossover, pair: str | None = None) -> tuple[Floats, Floats]:
        """`correct` and `reward` of the trials that count."""
        kept = np.ones(len(session.reward), dtype=bool) if self.inclusion == "missed_as_wrong" else session.answered
        if self.inclusion == "equal_length":
            shortest = min(other.answered.sum() for arm in crossover.people[session.subject] for other in arm)
            kept &= kept.cumsum() <= shortest
        if pair is not None:
            kept &= session.pair == pair
        return np.nan_to_num(session.correct[kept]), np.nan_to_num(session.reward[kept])

    def measures(self, raw_gap: Floats) -> Floats:
        """Slope and AUG_pos. Shape (..., trials) -> (2, ...); NaN for a session that is too short."""
        curve = self.smooth(raw_gap)
        if curve.shape[-1] < MIN_TRIALS:
            return np.full((len(MEASURES), *curve.shape[:-1]), nan)
        return np.array([slope(curve), aug_norm(curve)])


def by_condition(crossover: Crossover, of_session: Callable[[DrugSession], Floats]) -> Floats:
    """Each person's mean over sessions. Shape (..., 2, people): treatment, then control."""
    means = [
        [np.mean([of_session(session) for session in arm], axis=0) for arm in arms]
        for arms in crossover.people.values()
    ]
    return np.moveaxis(np.array(means), (1, 0), (-2, -1))


def observed(crossover: Crossover, specification: Specification, pair: str | None = None) -> Floats:
    """Shape (measures, 2, people)."""

    def of_session(session: DrugSession) -> Floats:
        correct, reward = specification.trials(session, crossover, pair)
        return specification.measures(gap(reward, correct))

    return by_condition(crossover, of_session)


def under_null(
    crossover: Crossover,
    specification: Specification,
    null: Callable[[Floats, Floats, int], Floats],
    draws: int,
    pair: str | None = None,
) -> Floats:
    """Shape (measures, draws, 2, people)."""
    return by_condition(
        crossover, lambda session: specification.measures(null(*specification.trials(session, crossover, pair), draws))
    )


def difference(values: Floats) -> Floats:
    """Treatment minus control. Shape (..., 2, people) -> (..., people)."""
    return values[..., 0, :] - values[..., 1, :]
