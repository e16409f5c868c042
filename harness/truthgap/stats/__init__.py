"""Tests and intervals that the studies share."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from truthgap.base.hashing import generator

# --- Tests and intervals that the studies share. Missing values are left out; too little data gives NaN.

Alternative = Literal["two-sided", "greater", "less"]
SIGNIFICANCE = 0.05
MIN_TO_RESAMPLE = 15  # a bootstrap interval of fewer values is far too narrow
# Where a measure's values can lie, and so where its intervals end.
Range = tuple[float, float]
ANY: Range = (-inf, inf)
NOT_NEGATIVE: Range = (0, inf)
SHARE: Range = (0, 1)
SIGNED_SHARE: Range = (-1, 1)  # a difference of shares, or a correlation
_BATCH_CELLS = 2_000_000  # of resampled values that are in memory at once


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class MeanTest:
    """A t-test of a mean, or a difference of means, against zero. `d` is Cohen's."""

    n: int
    mean: float
    sd: float
    t: float
    d: float
    p: float


@dataclass(frozen=True)
class Correlation:
    n: int
    r: float
    low: float
    high: float
    p: float


@dataclass(frozen=True)
class NullTest:
    """A statistic beside the same statistic on data with the effect removed."""

    value: float
    null_mean: float
    excess: float
    p: float


def mean_band(
    samples: ArrayLike, *, within: Range = ANY
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Mean and 95% t interval over the first axis. Shape (units, ...) -> three of (...)."""
    values = np.asarray(samples, dtype=float)
    n = np.isfinite(values).sum(axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # fewer than two values: NaN
        mean = np.nanmean(values, axis=0)
        half = stats.t.ppf(0.975, n - 1) * np.nanstd(values, axis=0, ddof=1) / np.sqrt(n)
    return mean, np.clip(mean - half, *within), np.clip(mean + half, *within)


def mean_interval(values: ArrayLike, *, within: Range = ANY) -> Interval:
    """Mean with its t interval, which ends where the quantity does: `within=(0, 1)` for an accuracy."""
    return Interval(*map(float, np.clip(mean_band(values), *within)))


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[..., NDArray[np.float64]] = np.mean, *, resamples: int = 5000
) -> Interval:
    """Percentile interval of `statistic`, which must take `axis`. The same input gives the same interval."""
    (sample,) = _complete(values)
    if len(sample) < MIN_TO_RESAMPLE:
        return Interval(float(statistic(sample)) if len(sample) else nan, nan, nan)
    low, high = stats.bootstrap(
        (sample,),
        statistic,
        n_resamples=resamples,
        batch=1 + _BATCH_CELLS // len(sample),
        method="percentile",
        rng=generator("bootstrap"),
    ).confidence_interval
    return Interval(float(statistic(sample)), float(low), float(high))


def share_interval(successes: int, n: int) -> Interval:
    """A proportion with its Wilson interval."""
    if n == 0:
        return Interval(nan, nan, nan)
    low, high = stats.binomtest(int(successes), int(n)).proportion_ci(method="wilson")
    return Interval(successes / n, float(low), float(high))


def one_sample(values: ArrayLike, alternative: Alternative = "two-sided") -> MeanTest:
    """t-test against zero. Pass differences for a paired test."""
    (sample,) = _complete(values)
    n = len(sample)
    if n < 2 or np.ptp(sample) == 0:
        return MeanTest(n, float(sample[0]) if n else nan, 0.0 if n > 1 else nan, nan, nan, nan)
    mean, sd = float(sample.mean()), float(sample.std(ddof=1))
    test = stats.ttest_1samp(sample, 0, alternative=alternative)
    return MeanTest(n, mean, sd, float(test.statistic), mean / sd, float(test.pvalue))


def two_sample(first: ArrayLike, second: ArrayLike) -> MeanTest:
    """Student's t-test of first minus second, with the pooled standard deviation."""
    (a,), (b,) = _complete(first), _complete(second)
    n = len(a) + len(b)
    if min(len(a), len(b)) < 2 or np.ptp(a) + np.ptp(b) == 0:
        return MeanTest(n, nan, nan, nan, nan, nan)
    mean = float(a.mean() - b.mean())
    sd = float(np.sqrt((a.var() * len(a) + b.var() * len(b)) / (n - 2)))
    test = stats.ttest_ind(a, b)
    return MeanTest(n, mean, sd, float(test.statistic), mean / sd, float(test.pvalue))


def wilcoxon_p(differences: ArrayLike, alternative: Alternative = "two-sided") -> float:
    """Signed-rank test of paired differences against zero."""
    (sample,) = _complete(differences)
    if not sample.any():
        return 1.0 if len(sample) else nan
    if len(sample) <= 13:  # where scipy, given ties, tries every sign too, but a thousand times more slowly
        moved = sample[sample != 0]
        ranks = stats.rankdata(np.abs(moved))
        sums = (np.arange(2 ** len(moved))[:, None] >> np.arange(len(moved)) & 1) @ ranks
        greater, less = np.mean(sums >= ranks[moved > 0].sum()), np.mean(sums <= ranks[moved > 0].sum())
        return float({"greater": greater, "less": less, "two-sided": min(1, 2 * min(greater, less))}[alternative])
    return float(stats.wilcoxon(sample, alternative=alternative).pvalue)


def paired_p(differences: ArrayLike, alternative: Alternative = "two-sided") -> float:
    """Of a t-test of paired differences; of the signed-rank test if they are all alike, and so have no spread."""
    (sample,) = _complete(np.round(np.asarray(differences, dtype=float), 12))
    return wilcoxon_p(sample, alternative) if len(set(sample)) < 2 else one_sample(sample, alternative).p


def sign_flip_p(
    values: NDArray[np.float64], statistic: Callable[[NDArray[np.float64]], ArrayLike], flips: int = 9999
) -> float:
    """How often `statistic`, of shape (..., units) -> (...), is as large with the signs of `values` flipped at random.

    All flips are tried if they are no more than `flips`.
    """
    if len(values) < 2:
        return nan
    test = stats.permutation_test(
        (values,),
        lambda flipped, axis: statistic(flipped),
        permutation_type="samples",
        vectorized=True,
        n_resamples=flips,
        batch=1 + _BATCH_CELLS // len(values),
        alternative="greater",
        rng=generator("sign flips"),
    )
    return float(test.pvalue)


def within_slope(x: ArrayLike, y: ArrayLike, groups: ArrayLike) -> tuple[Interval, float]:
    """The slope of y on x with an intercept for each group, and its p. The interval leaves out each group in turn.

    A group counts as much as x varies in it, which sets the degrees of freedom. If that makes fewer than two
    groups there is no interval: the usual clustered error would shrink to nothing there.
    """
    *values, numbers = _complete(x, y, np.unique(np.asarray(groups), return_inverse=True)[1])
    codes = np.unique(numbers, return_inverse=True)[1]
    across, along = (each - (np.bincount(codes, each) / np.bincount(codes))[codes] for each in values)
    squares, products = np.bincount(codes, across**2), np.bincount(codes, across * along)
    if squares.sum() < 1e-20:
        return Interval(nan, nan, nan), nan
    value, n_effective = float(products.sum() / squares.sum()), squares.sum() ** 2 / (squares**2).sum()
    if n_effective < 2:
        return Interval(value, nan, nan), nan
    without = (products.sum() - products) / (squares.sum() - squares)
    error = np.sqrt((1 - 1 / len(without)) * ((without - value) ** 2).sum())
    if error <= 1e-9 * abs(value):
        return Interval(value, nan, nan), nan
    half = float(stats.t.ppf(0.975, n_effective - 1) * error)
    return Interval(value, value - half, value + half), float(2 * stats.t.sf(abs(value) / error, n_effective - 1))


def pearson(x: ArrayLike, y: ArrayLike, *controls: ArrayLike) -> Correlation:
    """Pearson's r, partial if there are `controls`, with Fisher's interval."""
    return _correlation(_complete(x, y, *controls), variance=1.0)


def spearman(x: ArrayLike, y: ArrayLike, *controls: ArrayLike) -> Correlation:
    """Spearman's rho, partial if there are `controls`, with Fieller's interval."""
    return _correlation(_ranks(x, y, *controls), variance=1.06)


def spearman_rho(x: ArrayLike, y: ArrayLike, *controls: ArrayLike) -> float:
    """The coefficient alone, for many draws: its interval and p take longer than it does."""
    return _coefficient(_ranks(x, y, *controls))


def residuals(values: ArrayLike, *controls: ArrayLike) -> NDArray[np.float64]:
    """What a least-squares fit on the controls and a constant leaves. No value may be missing."""
    target = np.asarray(values, dtype=float)
    design = np.column_stack([np.ones(len(target)), *(np.asarray(c, dtype=float) for c in controls)])
    return target - design @ np.linalg.lstsq(design, target)[0]


def slope(curves: ArrayLike) -> NDArray[np.float64]:
    """Least-squares slope a step. Shape (..., time) -> (...)."""
    values = np.asarray(curves, dtype=float)
    time = np.arange(values.shape[-1]) - (values.shape[-1] - 1) / 2
    return values @ time / (time @ time)


def against_null(value: float, null_draws: ArrayLike) -> NullTest:
    """One-sided permutation test that `value` exceeds the null. It counts itself, so p is never 0."""
    (draws,) = _complete(null_draws)
    if not len(draws) or np.isnan(value):
        return NullTest(float(value), nan, nan, nan)
    p = (1 + np.sum(draws >= value - 1e-12)) / (1 + len(draws))
    return NullTest(float(value), float(draws.mean()), float(value - draws.mean()), float(p))


def _complete(*columns: ArrayLike) -> list[NDArray[np.float64]]:
    table = np.array([np.asarray(column, dtype=float) for column in columns])
    return list(table[:, np.isfinite(table).all(axis=0)])


def _ranks(*columns: ArrayLike) -> list[NDArray[np.float64]]:
    return list(stats.rankdata(_complete(*columns), axis=1))


def _coefficient(columns: list[NDArray[np.float64]]) -> float:
    """Of the first two columns, given the others. NaN for too few rows, or if either does not vary."""
    x, y, *controls = columns
    if len(x) <= len(columns):
        return nan
    left_x, left_y = residuals(x, *controls), residuals(y, *controls)
    if any(left.std() <= 1e-12 * np.abs(raw).max() for left, raw in ((left_x, x), (left_y, y))):
        return nan
    return float(np.corrcoef(left_x, left_y)[0, 1])


def _correlation(columns: list[NDArray[np.float64]], variance: float) -> Correlation:
    n, r = len(columns[0]), np.float64(_coefficient(columns))
    if np.isnan(r):
        return Correlation(n, nan, nan, nan, nan)
    df = n - len(columns)
    with np.errstate(divide="ignore", invalid="ignore"):  # r = 1, or three points
        p = 2 * stats.t.sf(abs(r) * np.sqrt(df / (1 - r**2)), df)
        half = stats.norm.ppf(0.975) * np.sqrt(np.divide(variance, df - 1))
        low, high = np.tanh(np.arctanh(r) + np.array([-half, half]))
    return Correlation(n, float(r), float(low), float(high), float(p))


# --- Intervals for rows that come in groups.


def group_equivalents(values: NDArray[np.float64], groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """A value for each group, with the rows' mean and the standard error that it has if only groups are independent."""
    numbers = np.unique(groups, return_inverse=True)[1]
    deviations = np.bincount(numbers, values - values.mean())
    return values.mean() + deviations * len(deviations) / len(values)


def mean_over_groups(values: NDArray[np.float64], groups: NDArray[np.int64]) -> Interval:
    """The rows' mean, with an interval that takes groups, not rows, to be independent."""
    return mean_interval(group_equivalents(values, groups))
