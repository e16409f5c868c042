"""Comparisons of people, and of the models that fit them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, permutations
from math import comb, factorial, lgamma, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp, nctdtrinc, softmax

from truthgap.base.hashing import generator
from truthgap.stats import Correlation, mean_interval, residuals, sign_flip_p, spearman

# --- Comparisons of people: between groups, within people, and along a covariate. Every p is two-sided and comes from
# permutations: all of them if there are few, else a seeded sample that counts the observed one, so it is never 0.
# Missing values are left out.

Floats = NDArray[np.float64]
MAX_ENUMERATED = 50_000
DRAWS = 9999
_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class Effect:
    """A difference or slope in the measure's units, and `size`, the same standardised, each with its 95% interval."""

    n: int
    value: float = nan
    low: float = nan
    high: float = nan
    size: float = nan
    size_low: float = nan
    size_high: float = nan
    p: float = nan
    smallest_p: float = nan  # that any data from so many people could give
    parametric_p: float = nan  # of the classical t-test, for comparison with other software
    exact: bool = False


def between_groups(values: ArrayLike, in_first: ArrayLike, controls: ArrayLike | None = None) -> Effect:
    """First group minus second, given `controls` (people, columns). The size is Hedges' g.

    The statistic is Welch's t, or with controls its regression form (HC2), so groups may differ in spread.
    """
    y, x, others = _complete(values, in_first, controls)
    sizes = int(x.sum()), int(len(x) - x.sum())
    fit = _Regression(y, x, others)
    if min(sizes) < 2 or not fit.is_testable:
        return Effect(len(y), fit.slope if min(sizes) else nan)
    shares = np.array([fit.left[x == side].var(ddof=1) / size for side, size in zip((1, 0), sizes, strict=True)])
    welch = shares.sum() ** 2 / (shares**2 / (np.array(sizes) - 1)).sum() if shares.any() else fit.df
    scale = 1 / np.sqrt(fit.left_x @ fit.left_x)
    sizes_d = _noncentral_interval(fit.classical_t, fit.df) * scale
    sizes_d[0] *= _hedges(fit.df)
    if others.shape[1] == 0 and comb(len(y), sizes[0]) <= MAX_ENUMERATED:
        orders, smallest = _assignments(x), (1 + (sizes[0] == sizes[1])) / comb(len(y), sizes[0])
        return fit.effect(min(welch, fit.df), sizes_d, orders, smallest)
    return fit.effect(min(welch, fit.df), sizes_d)


def along_covariate(values: ArrayLike, covariate: ArrayLike, controls: ArrayLike | None = None) -> Effect:
    """The least-squares slope on `covariate`, given `controls`. The size is the partial correlation."""
    y, x, others = _complete(values, covariate, controls)
    fit = _Regression(y, x, others)
    if not fit.is_testable:
        return Effect(len(y), fit.slope)
    with np.errstate(divide="ignore", invalid="ignore"):
        r = np.corrcoef(fit.left_x, fit.left_y)[0, 1]
        half = stats.norm.ppf(0.975) / np.sqrt(fit.df - 1)
        return fit.effect(fit.df, np.array([r, *np.tanh(np.arctanh(r) + np.array([-half, half]))]))


def within_people(differences: ArrayLike) -> Effect:
    """The mean of paired differences, by flipping their signs. The size is Cohen's dz."""
    given = np.asarray(differences, dtype=float)
    sample = given[np.isfinite(given)]
    n, mean = len(sample), mean_interval(sample)
    if n < 2:
        return Effect(n, mean.value)
    exact = 2**n <= MAX_ENUMERATED
    p = sign_flip_p(sample, lambda flipped: np.abs(flipped.sum(axis=-1)), MAX_ENUMERATED if exact else DRAWS)
    found = Effect(n, mean.value, mean.low, mean.high, p=p, exact=exact)
    found = replace(found, smallest_p=2 / 2**n if exact else 1 / (DRAWS + 1))
    if np.ptp(sample) <= 1e-12 * np.abs(sample).max():
        return found
    t = mean.value / sample.std(ddof=1) * np.sqrt(n)
    size, low, high = _noncentral_interval(t, n - 1) / np.sqrt(n)
    return replace(found, size=size, size_low=low, size_high=high, parametric_p=2 * stats.t.sf(abs(t), n - 1))


def correlation(
    x: ArrayLike, y: ArrayLike, *controls: ArrayLike, kind: Callable[..., Correlation] = spearman
) -> Correlation:
    """`spearman` or `pearson` across people, with an exact p for up to eight, where the t approximation gives 0."""
    found = kind(x, y, *controls)
    if np.isnan(found.r):
        return found
    if abs(found.r) > 1 - 1e-12:  # Fisher's interval has no width there
        found = replace(found, low=nan, high=nan)
    if factorial(min(found.n, 20)) > MAX_ENUMERATED:
        return replace(found, p=max(found.p, 2 / factorial(min(found.n, 100))))
    table = np.array([np.asarray(column, dtype=float) for column in (x, y, *controls)])
    table = table[:, np.isfinite(table).all(axis=0)]
    first, second, *rest = stats.rankdata(table, axis=1) if kind is spearman else table
    left, right = residuals(first, *rest), residuals(second, *rest)
    p = _p(float(left @ right), left[_orders(found.n)] @ right, exact=True)
    # Residuals are not exchangeable in so small a sample, so with controls the more cautious test decides.
    return replace(found, p=max(p, found.p) if controls else p)


def censored_last(times: ArrayLike, censored: ArrayLike) -> Floats:
    """Ranks of times, in which those that never ended share the last place. Other missing times stay missing."""
    return stats.rankdata(np.where(censored, np.inf, np.asarray(times, dtype=float)), nan_policy="omit")


def intraclass_r(first: ArrayLike, second: ArrayLike) -> float:
    """Absolute agreement of two single measurements: Shrout and Fleiss's ICC(2,1)."""
    a, b = _complete(first, second, None)[:2]
    if len(a) < 3 or np.ptp([a, b]) == 0:
        return nan
    people, error, occasions = (a + b).var(ddof=1) / 2, (a - b).var(ddof=1) / 2, len(a) * (a - b).mean() ** 2 / 2
    return float((people - error) / (people + error + 2 * (occasions - error) / len(a)))


def circular_r(x: ArrayLike, y: ArrayLike) -> float:
    """Fisher and Lee's (1983) correlation of angles, given in turns."""
    first, second = (np.exp(2j * np.pi * own) for own in _complete(x, y, None)[:2])
    spread = np.prod([len(own) ** 2 - abs((own**2).sum()) ** 2 for own in (first, second)])
    agreement = abs((first * second.conj()).sum()) ** 2 - abs((first * second).sum()) ** 2
    return float(agreement / np.sqrt(spread)) if spread > 1e-9 else nan


class _Regression:
    """Of y on x, given controls. Its test permutes what the controls leave of y (Freedman and Lane 1983)."""

    def __init__(self, y: Floats, x: Floats, controls: Floats) -> None:
        self.n, self.slope, self.is_testable = len(y), nan, False
        if self.n < 2:
            return
        self.left_x, self.left_y = residuals(x, *controls.T), residuals(y, *controls.T)
        if self.left_x.std() <= 1e-9 * np.abs(x).max():
            return
        vectors, lengths, _ = np.linalg.svd(np.column_stack([np.ones(self.n), x, controls]), full_matrices=False)
        self._basis = vectors[:, lengths > 1e-11 * lengths[0]]
        self._weights = self.left_x / (self.left_x @ self.left_x)
        self.df = self.n - self._basis.shape[1]
        self.slope = float(self._weights @ y)
        self.left = self.left_y - self._basis @ (self._basis.T @ self.left_y)
        self.is_testable = self.df > 0 and self.left_y.std() > 1e-12 * np.abs(y).max()

    @property
    def classical_t(self) -> float:
        with np.errstate(divide="ignore"):
            return self.slope / np.sqrt(self.left @ self.left / self.df * (self._weights @ self._weights))

    def _standard_error(self, y: Floats) -> Floats:
        """Shape (..., people) -> (...)."""
        left = y - y @ self._basis @ self._basis.T
        unexplained = (1 - (self._basis**2).sum(axis=1)).clip(min=1e-9)
        return np.sqrt(left**2 @ (self._weights**2 / unexplained)).clip(min=1e-7 * abs(self.slope) + 1e-300)

    def effect(self, df: float, sizes: Floats, orders: NDArray[np.intp] | None = None, smallest: float = nan) -> Effect:
        def robust_t(y: Floats) -> Floats:
            return y @ self._weights / self._standard_error(y)

        if orders is None and factorial(min(self.n, 20)) <= MAX_ENUMERATED:
            orders = _orders(self.n)
            distinct = np.unique(self._weights.round(12), return_counts=True)[1]
            smallest = np.prod([factorial(count) for count in distinct]) / len(orders)
        if orders is None:
            rng, smallest = generator("permutations"), 1 / (DRAWS + 1)
            shuffles = (rng.permuted(np.tile(self.left_y, (size, 1)), axis=1) for size in _batches(self.n))
            draws = np.concatenate([robust_t(shuffled) for shuffled in shuffles])
        else:
            draws = robust_t(self.left_y[orders])
        exact = orders is not None
        half = stats.t.ppf(0.975, df) * float(self._standard_error(self.left_y))
        p = _p(float(robust_t(self.left_y)), draws, exact)
        classical = 2 * stats.t.sf(abs(self.classical_t), self.df)
        size, low, high = map(float, sizes)
        interval = self.slope - half, self.slope + half
        return Effect(self.n, self.slope, *interval, size, low, high, p, smallest, classical or nan, exact)


def _complete(values: ArrayLike, predictor: ArrayLike, controls: ArrayLike | None) -> tuple[Floats, Floats, Floats]:
    y, x = np.asarray(values, dtype=float), np.asarray(predictor, dtype=float)
    table = np.column_stack([y, x] if controls is None else [y, x, np.asarray(controls, dtype=float)])
    table = table[np.isfinite(table).all(axis=1)]
    return table[:, 0], table[:, 1], table[:, 2:]


def _p(observed: float, draws: Floats, exact: bool) -> float:
    as_extreme = int(np.count_nonzero(np.abs(draws) >= abs(observed) * (1 - 1e-7) - 1e-12 * np.median(np.abs(draws))))
    return as_extreme / len(draws) if exact else (as_extreme + 1) / (len(draws) + 1)


def _batches(n_people: int) -> list[int]:
    return [len(part) for part in np.array_split(np.arange(DRAWS), 1 + DRAWS * n_people // _BATCH_CELLS)]


@cache
def _orders(n: int) -> NDArray[np.intp]:
    return np.array(list(permutations(range(n))), dtype=np.intp)


def _assignments(in_first: Floats) -> NDArray[np.intp]:
    """One order of the people for each way to fill the two groups."""
    smaller = in_first == (in_first.sum() <= len(in_first) / 2)
    return _members_first(len(smaller), int(smaller.sum()))[:, np.argsort(np.argsort(~smaller, kind="stable"))]


@cache
def _members_first(n: int, size: int) -> NDArray[np.intp]:
    chosen = np.array(list(combinations(range(n), size)))
    outside = np.ones((len(chosen), n), dtype=bool)
    np.put_along_axis(outside, chosen, False, axis=1)
    return np.argsort(outside, axis=1, kind="stable")


def _hedges(df: float) -> float:
    return float(np.exp(lgamma(df / 2) - lgamma((df - 1) / 2)) / np.sqrt(df / 2)) if df > 1 else nan


def _noncentral_interval(t: float, df: float) -> Floats:
    """t, and the 95% interval of its noncentrality, which scales to that of a standardised difference."""
    if not abs(t) < 1e6:  # no spread to standardise by
        return np.full(3, nan)
    return np.array([t, *nctdtrinc(df, [0.975, 0.025], t)])


# --- Which model is commonest among people, who need not all follow the same.


class ModelFrequencies(NamedTuple):
    expected: NDArray[np.float64]  # the share of people who follow each model
    exceedance: NDArray[np.float64]  # the probability that it is the commonest, protected against all being alike


def model_frequencies(log_evidence: ArrayLike) -> ModelFrequencies:
    """Random-effects selection (Stephan et al. 2009; Rigoux et al. 2014). Shape (people, models)."""
    evidence = np.asarray(log_evidence, dtype=float)
    n_models = evidence.shape[1]
    counts = np.ones(n_models)
    for _ in range(1000):
        before, counts = counts, 1 + softmax(evidence + digamma(counts), axis=1).sum(axis=0)
        if np.abs(counts - before).max() < 1e-6:
            break
    log_share = digamma(counts) - digamma(counts.sum())
    divergence = gammaln(counts.sum()) - gammaln(counts).sum() - gammaln(n_models) + (counts - 1) @ log_share
    if_different = logsumexp(evidence + log_share, axis=1).sum() - divergence
    if_alike = logsumexp(evidence - np.log(n_models), axis=1).sum()
    alike = softmax([if_alike, if_different])[0]
    winners = generator("model frequencies").dirichlet(counts, 100_000).argmax(axis=1)
    exceedance = np.bincount(winners, minlength=n_models) / len(winners)
    return ModelFrequencies(counts / counts.sum(), (1 - alike) * exceedance + alike / n_models)
