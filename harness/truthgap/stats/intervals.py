"""Intervals of two kinds that no library has: of a noise rate from checked rows, and of a replication."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from truthgap.base.hashing import generator
from truthgap.stats import Interval

# --- The share of wrong labels in a table, from checked rows that were not a simple random sample. Rows are picked by
# what is known of them, and a Bayesian logistic regression on those same things predicts the rest. Given them, a row's
# chance of being picked says nothing more about its label, so the posterior needs no record of the picking. A step for
# each tenth of the ranking lets the checks in a stratum overrule the fitted line, and leaves a stratum without checks
# wide open.

Floats = NDArray[np.float64]

DRAWS, THINNING = 1000, 3


@dataclass(frozen=True)
class CheckedRate:
    rate: Interval
    probs: Floats  # that each row is wrong: 0 or 1 where it was checked


def checked_rate(design: Floats, offset: Floats, wrong: Floats) -> CheckedRate:
    """Log-odds of a wrong label are `offset + design @ weights`, each weight standard normal beforehand.

    `design` is (rows, terms). `wrong` is 0 or 1 for a checked row, and NaN for the others.
    """
    checked, rng = ~np.isnan(wrong), generator("checked rate")
    weights = _posterior_draws(design[checked], offset[checked], wrong[checked], rng)
    probs, unchecked = wrong.copy(), np.flatnonzero(~checked)
    mean, variance = np.zeros(DRAWS), np.zeros(DRAWS)
    for part in np.array_split(unchecked, 1 + len(unchecked) // 2000):
        drawn = expit(offset[part, None] + design[part] @ weights.T)
        probs[part] = drawn.mean(axis=1)
        mean, variance = mean + drawn.sum(axis=0), variance + (drawn * (1 - drawn)).sum(axis=0)
    # The count of wrong rows among the unchecked, as the binomial with the same two moments.
    trials = np.ceil(mean**2 / np.maximum(mean - variance, 1e-12)).clip(0, len(unchecked)).astype(np.int64)
    counts = rng.binomial(trials, (mean / trials.clip(min=1)).clip(0, 1), (20, DRAWS))
    low, high = (wrong[checked].sum() + np.quantile(counts, [0.025, 0.975])) / len(wrong)
    value = float(probs.mean())
    return CheckedRate(Interval(value, min(float(low), value), max(float(high), value)), probs)


def _posterior_draws(design: Floats, offset: Floats, outcome: Floats, rng: np.random.Generator) -> Floats:
    """Elliptical slice sampling around Laplace's approximation, which alone is poor when few rows are wrong."""

    def loss(weights: Floats) -> float:
        log_odds = offset + design @ weights
        return float(np.logaddexp(0, log_odds).sum() - outcome @ log_odds + weights @ weights / 2)

    def gradient(weights: Floats) -> Floats:
        return design.T @ (expit(offset + design @ weights) - outcome) + weights

    n_terms = design.shape[1]
    mode = minimize(loss, np.zeros(n_terms), jac=gradient, method="L-BFGS-B").x
    fitted = expit(offset + design @ mode)
    curvature = (design.T * (fitted * (1 - fitted))) @ design + np.eye(n_terms)
    spread = solve_triangular(np.linalg.cholesky(curvature).T, np.eye(n_terms))

    def excess(standard: Floats) -> float:
        return loss(mode + spread @ standard) - float(standard @ standard) / 2

    draws, now = [], np.zeros(n_terms)
    height = excess(now)
    for _ in range(DRAWS * THINNING):
        ceiling, other, angle = height + rng.exponential(), rng.normal(size=n_terms), rng.uniform(0, 2 * np.pi)
        below, above = angle - 2 * np.pi, angle
        while (height := excess(proposed := now * np.cos(angle) + other * np.sin(angle))) > ceiling:
            below, above = (angle, above) if angle < 0 else (below, angle)
            angle = rng.uniform(below, above)
        now = proposed
        draws.append(now)
    return mode + np.array(draws[THINNING - 1 :: THINNING]) @ spread.T


# --- Where another sample's figure would lie, 19 times in 20, if both samples came from one population. Each interval
# counts the sampling error of both: ours, and the other one of `other_n` units.

Sample = NDArray[np.float64]
_Z = float(stats.norm.ppf(0.975))


def of_mean(sample: Sample, other_n: float) -> Interval:
    n, mean = len(sample), float(sample.mean())
    half = float(stats.t.ppf(0.975, n - 1) * sample.std(ddof=1)) * sqrt(1 / n + 1 / other_n)
    return Interval(mean, mean - half, mean + half)


def of_median(sample: Sample, other_n: float) -> Interval:
    """From ranks alone, since gaps pile up at zero and onsets at the last epoch."""
    half = _Z / 2 * sqrt(1 / (len(sample) + 2) + 1 / (other_n + 2))
    if 0.5 - half < 1 / (len(sample) + 1):  # even the sample's range is too narrow
        return Interval(float(np.median(sample)), nan, nan)
    low, high = np.quantile(sample, [0.5 - half, 0.5 + half], method="weibull")
    return Interval(float(np.median(sample)), float(low), float(high))


def of_sd(sample: Sample, other_n: float) -> Interval:
    """On the scale of the log variance, whose error grows with the kurtosis (estimated as Bonett does)."""
    n, sd = len(sample), float(sample.std(ddof=1))
    if n < 6 or sd == 0:
        return Interval(sd, nan, nan)
    centre = stats.trim_mean(sample, 0.5 / sqrt(n - 4))
    kurtosis = ((sample - centre) ** 4).mean() / sample.var() ** 2
    variance = sum((kurtosis - (size - 3) / size) / (size - 1) for size in (n, other_n))
    factor = float(np.exp(stats.t.ppf(0.975, n - 1) * sqrt(variance) / 2))
    lift = sqrt(n / (n - _Z))  # Bonett's too: a small sample's variance is more often too low than too high
    return Interval(sd, sd * lift / factor, sd * lift * factor)


def of_share(share: float, n: float, other_n: float) -> Interval:
    """The shares that the pooled test of two proportions does not tell from ours."""
    spread = _Z**2 * other_n / (n * (n + other_n))
    half = sqrt(spread * share * (1 - share) + spread**2 / 4)
    pooled = (share + spread / 2 + np.array([-half, half])) / (1 + spread)
    low, high = np.clip(share + (pooled - share) * (n + other_n) / other_n, 0, 1).round(12)
    return Interval(share, float(low), float(high))


def of_correlation(r: float, n: float, other_n: float) -> Interval:
    """On Fisher's scale, with Fieller's variance for ranks."""
    if min(n, other_n) <= 3 or abs(r) == 1:
        return Interval(r, nan, nan)
    half = _Z * sqrt(1.06 / (n - 3) + 1.06 / (other_n - 3))
    return Interval(r, *map(float, np.tanh(np.arctanh(r) + np.array([-half, half]))))


def of_d(d: float, n: float, other_n: float) -> Interval:
    """Of Cohen's d, on the scale where its variance is 1 / n. Two groups count as n1 n2 / (n1 + n2) units."""
    half = _Z * sqrt((1 / n + 1 / other_n) / 2)
    return Interval(d, *map(float, sqrt(2) * np.sinh(np.arcsinh(d / sqrt(2)) + np.array([-half, half]))))


def widened(own: Interval, n: float, other_n: float) -> Interval:
    """From the 95% interval of our sample alone, for an estimate whose variance falls as 1 / n."""
    factor = sqrt(1 + n / other_n)
    return Interval(own.value, *(own.value + factor * (end - own.value) for end in (own.low, own.high)))
