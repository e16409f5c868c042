"""The one rule of scaling, fitted on training rows alone."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# In standard deviations. A new row's value beyond this would overflow the single precision that learners work in.
FARTHEST = 1e15
VALUES_A_PASS = 4_000_000  # each step makes a copy of those that it works on


def columns_with_gaps(features: NDArray[np.floating]) -> NDArray[np.int64]:
    """The indices of the columns that are missing in some rows, and not in all."""
    missing = np.isnan(features)
    return np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0))


@dataclass(frozen=True)
class Scaling:
    """Median imputation and standardisation of the numeric columns. Levels and components of text pass unchanged.

    That a cell is empty may say more than its value would. So each column with gaps gets a missing indicator, 1 where
    it was filled. The indicators follow all other columns, which keep their indices.
    """

    fill: NDArray[np.float64]
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    indicated: NDArray[np.int64] | tuple[()] = ()  # the columns with an indicator; earlier releases stored none

    @property
    def width(self) -> int:
        """The number of columns that `apply` returns."""
        return len(self.mean) + len(self.indicated)

    @classmethod
    def fit(
        cls, features: NDArray[np.floating], numeric: NDArray[np.bool_], indicated: NDArray[np.int64] | None = None
    ) -> Self:
        """By default the columns with gaps in these rows get indicators. Name them if splits must share a width."""
        indicated = columns_with_gaps(features) if indicated is None else indicated
        # Two columns at least, since NumPy would add up a single one in another order.
        n_passes = max(1, min(features.size // VALUES_A_PASS, features.shape[1] // 2))
        blocks = zip(np.array_split(features, n_passes, axis=1), np.array_split(numeric, n_passes), strict=True)
        fill, mean, scale = np.hstack([cls._statistics(*block) for block in blocks])
        return cls(fill, mean, scale, indicated)

    @staticmethod
    def _statistics(features: NDArray[np.floating], numeric: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Each column's fill, mean and scale."""
        # Squares of 1e200 overflow and those of 1e-200 vanish. Dividing by a power of two changes no digit.
        largest = np.nan_to_num(np.fmax.reduce(np.abs(features), axis=0))
        unit = np.where(numeric & (largest > 0), np.ldexp(0.5, np.frexp(largest)[1]), 1).astype(features.dtype)
        features, fill = features / unit, np.zeros(features.shape[1])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column with no value here
            fill[numeric] = np.nan_to_num(np.nanmedian(features[:, numeric], axis=0))
        filled = np.where(np.isnan(features), fill, features)
        spread = filled.std(axis=0) * unit
        varies = numeric & (np.ptp(filled, axis=0) > 0) & (spread > np.finfo(float).tiny)
        mean = np.where(numeric, filled.mean(axis=0) * unit, 0)
        return np.stack([fill * unit, mean, np.where(varies, spread, 1)])

    def apply(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        if (n_passes := min(features.size // VALUES_A_PASS, len(features))) > 1:
            return np.concatenate([self._scaled(part) for part in np.array_split(features, n_passes)])
        return self._scaled(features)

    def _scaled(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        missing = np.isnan(features)
        scaled = np.where(missing, self.fill, features)
        scaled /= 2  # so that the difference of two huge numbers is a number
        scaled -= self.mean / 2
        with np.errstate(over="ignore"):
            scaled /= self.scale / 2
        scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        return np.concatenate([scaled, missing[:, list(self.indicated)]], axis=1, dtype=np.float32)
