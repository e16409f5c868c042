"""Curves locked to reversals, and what is read from them. Trials or lags are the last axis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from truthgap.analyses.reversal.people import Person
from truthgap.analyses.reversal.settings import Settings
from truthgap.metrics import trailing_mean

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Smoother:
    kind: Literal["trailing", "gaussian"]
    width: float  # the window in trials, or sigma

    def __call__(self, values: Floats) -> Floats:
        if self.kind == "gaussian":
            return gaussian_filter1d(values, self.width, axis=-1)
        return trailing_mean(values, int(self.width))

    def __str__(self) -> str:
        return f"Gaussian, sigma {self.width:g}" if self.kind == "gaussian" else f"trailing, {self.width:g} trials"


def main_smoother(settings: Settings) -> Smoother:
    return Smoother(settings.smoother, settings.sigma if settings.smoother == "gaussian" else settings.window)


def lags_of(settings: Settings) -> NDArray[np.int64]:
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

    def curve(self, values: Floats, smoother: Smoother) -> Floats:
        """Smoothed within sessions, then averaged over reversals. Shape (..., trials) -> (..., lags)."""
        return np.concatenate([smoother(values[..., part]) for part in self._sessions], axis=-1) @ self._weights

    def gap_curve(self, gap: Floats, smoother: Smoother) -> Floats:
        """Like `curve`, less its mean before the reversal."""
        curve = self.curve(gap, smoother)
        return curve - np.nanmean(curve[..., self.lags < 0], axis=-1, keepdims=True)


def aug_pos(gap_curve: Floats, lags: NDArray[np.int64]) -> Floats:
    """The paper's equation 20, which divides the 26 lags from 0 to 25 by 25. Shape (..., lags) -> (...)."""
    return np.nansum(gap_curve[..., lags >= 0].clip(min=0), axis=-1) / lags[-1]
