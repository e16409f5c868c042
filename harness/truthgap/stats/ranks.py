"""Say which method is better, and rank methods over datasets (Demšar, 2006; Benavoli et al., 2016).

Scores have a column a method and a row a unit, such as a dataset. None is missing, and higher is better.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import floor, inf, log2, nan
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom, friedmanchisquare, rankdata

from truthgap.stats import SIGNIFICANCE, Alternative, Interval, group_equivalents, mean_interval, paired_p, wilcoxon_p

Unit = Literal["dataset", "seed", "row"]
_DIGITS = 12  # means of equal accuracies must tie
MIN_FOR_MEDIAN_INTERVAL = 6  # the range of five values misses their median once in 16


@dataclass(frozen=True)
class Ranking:
    """Sentences take `leaders` and `better_than`, and the diagram `ties`, so the two cannot disagree."""

    ranks: pd.Series  # mean rank, best first
    friedman_p: float
    pairs: pd.DataFrame  # first, second, median_difference, p, holm_p
    ties: list[tuple[int, int]]  # spans of `ranks`. Two methods that share none differ reliably
    n_datasets: int

    @property
    def leaders(self) -> list[str]:
        """The methods with the best mean rank."""
        return list(self.ranks.index[self.ranks == self.ranks.iloc[0]])

    @property
    def can_tell(self) -> bool:
        """Whether the datasets are enough for any pair's test to pass."""
        return self.n_datasets >= least_datasets(len(self.pairs))

    def better_than(self, name: str) -> list[str]:
        """The methods that `name` is reliably better than: those below it with which it shares no span."""
        place = list(self.ranks.index).index(name)
        reach = max([place, *(end for start, end in self.ties if start <= place)])
        return list(self.ranks.index[reach + 1 :])


def holm(p_values: Iterable[float]) -> list[float]:
    """Holm's correction. A test that could not be made counts as one that found nothing."""
    given = np.nan_to_num(np.array(list(p_values), dtype=float), nan=1)
    # Not statsmodels' multipletests, which collects the whole process's garbage at each call.
    order = np.argsort(given, kind="stable")
    corrected = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()


def least_datasets(n_tests: int) -> int:
    """With fewer, no signed-rank test of so many can pass: winning on all n gives p = 2 / 2^n."""
    return floor(log2(2 * max(n_tests, 1) / SIGNIFICANCE)) + 1


def compare_methods(
    scores: pd.DataFrame,
    pairs: Sequence[tuple[Hashable, Hashable]],
    unit: Unit,
    *,
    alternative: Alternative = "two-sided",
    groups: NDArray[np.int64] | None = None,
) -> pd.DataFrame:
    """For each pair of methods, whether the first is better. Every comparison of methods is made here.

    Scores of different datasets are not commensurable, so they get the signed-rank test. Seeds get the paired t-test,
    and so do a table's rows, of which those in one of the `groups` count as one.

    A pair's row has `first` and `second`; the mean `lead`, its 95% interval `low` to `high`, and `median_difference`;
    `wins`, `ties` and `losses`; `p`, and `holm_p` among these pairs; and `verdict`, 1 or -1 if the first is reliably
    better or worse, else 0.
    """
    rows, directions = [], []
    is_share = not ((scores < 0) | (scores > 1)).any(axis=None)  # such as accuracies, whose differences end at 1
    for first, second in pairs:
        leads = (scores[first] - scores[second]).to_numpy(dtype=float).round(_DIGITS)
        independent = leads if groups is None else group_equivalents(leads, groups)
        mean = mean_interval(independent, within=(-1, 1) if is_share else (-inf, inf))
        test = wilcoxon_p if unit == "dataset" else paired_p
        directions.append(_direction(leads) if unit == "dataset" else np.sign(mean.value))
        counts = (leads > 0).sum(), (leads == 0).sum(), (leads < 0).sum()
        rows.append(
            (first, second, mean.value, mean.low, mean.high, np.median(leads), *counts, test(independent, alternative))
        )
    columns = ["first", "second", "lead", "low", "high", "median_difference", "wins", "ties", "losses", "p"]
    table = pd.DataFrame(rows, columns=columns)
    table["holm_p"] = holm(table["p"])
    table["verdict"] = np.where(table["holm_p"] < SIGNIFICANCE, directions, 0).astype(int)
    return table


def against_baseline(scores: pd.DataFrame, baseline: str, unit: Unit = "dataset") -> pd.DataFrame:
    """`compare_methods` for each other method and the baseline, indexed by the method."""
    others = scores.columns.drop(baseline)
    table = compare_methods(scores, [(name, baseline) for name in others], unit).set_axis(others)
    return table.drop(columns=["first", "second", "median_difference", "p"])


def rank(scores: pd.DataFrame) -> Ranking:
    """Mean ranks of two or more methods over datasets, with a test of every pair."""
    scores = scores.round(_DIGITS)
    ranks = scores.rank(axis=1, ascending=False).mean().round(_DIGITS).sort_values(kind="stable")
    ordered = scores[ranks.index].to_numpy(dtype=float)
    tests = compare_methods(scores, list(combinations(ranks.index, 2)), "dataset")
    pairs = tests[["first", "second", "median_difference", "p", "holm_p"]]

    reach = list(range(len(ranks)))
    for (first, second), verdict in zip(combinations(range(len(ranks)), 2), tests["verdict"], strict=True):
        if verdict <= 0:
            reach[first] = second
    ties: list[tuple[int, int]] = []
    for start, end in enumerate(reach):
        if end > start and not (ties and ties[-1][1] >= end):
            ties.append((start, end))
    with np.errstate(invalid="ignore", divide="ignore"):  # every score tied
        overall = friedmanchisquare(*ordered.T).pvalue if len(ranks) > 2 else pairs["p"].iloc[0]
    return Ranking(ranks, float(overall), pairs, ties, len(scores))


def rank_intervals(scores: pd.DataFrame) -> pd.DataFrame:
    """`low` and `high` for each method: the 95% t interval of its mean rank over datasets.

    A few datasets that give a method the same rank do not show that all would, so it then has none.
    """
    ranks = scores.round(_DIGITS).rank(axis=1, ascending=False)
    rows = {}
    for name, own in ranks.items():
        interval = mean_interval(own, within=(1, ranks.shape[1]))
        is_known = own.nunique() > 1 or len(own) >= least_datasets(1)
        rows[name] = (interval.low, interval.high) if is_known else (nan, nan)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["low", "high"])


def median_interval(values: Iterable[float]) -> Interval:
    """The median, with the two values that enclose the true one at least 95% of the time."""
    ordered = np.sort([value for value in values if np.isfinite(value)])
    n = len(ordered)
    n_outside = int((binom.cdf(np.arange(n), n, 0.5) <= SIGNIFICANCE / 2).sum())
    median = float(np.median(ordered)) if n else nan
    return Interval(median, ordered[n_outside - 1], ordered[-n_outside]) if n_outside else Interval(median, nan, nan)


def _direction(differences: np.ndarray) -> int:
    """The side on which the signed-rank statistic lies, which need not be that of the mean or the median."""
    moved = differences[differences != 0]
    return int(np.sign(np.sign(moved) @ rankdata(np.abs(moved))))
