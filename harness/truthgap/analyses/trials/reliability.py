"""Whether a measure tells people apart, going by two halves of their trials."""

from collections.abc import Mapping
from math import nan

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import stats
from truthgap.results.result import Keyed, Section

MIN_PEOPLE = 5


def split_half_reliability(halves: NDArray[np.float64]) -> tuple[int, stats.Interval]:
    """How many people have both halves, and the reliability of the whole. Shape (people, 2, splits)."""
    n = _n_with_both(halves)
    r = pd.Series([stats.pearson(*split).r for split in halves.T])
    if n < MIN_PEOPLE or r.isna().all():
        return n, stats.Interval(nan, nan, nan)
    # Fisher's interval is that of one split, so for a mean of many it is cautious.
    z = np.arctanh(np.clip(r.mean(), -0.999999, 0.999999)) + np.array([0, -1.96, 1.96]) / np.sqrt(n - 3)
    return n, stats.Interval(*(2 * np.tanh(z) / (1 + np.tanh(z))).clip(min=-1).tolist())


def _n_with_both(halves: NDArray[np.float64]) -> int:
    return sum(bool(np.isfinite(own).all(axis=0).any()) for own in halves)


def reliability_row(key: str, label: str, halves: NDArray[np.float64]) -> dict[str, object]:
    n, found = split_half_reliability(halves)
    return {
        "Measure": label,
        "People": Keyed(f"{key}_reliability_n", n),
        "Split-half": Keyed(f"{key}_reliability", found.value),
        "95% low": Keyed(f"{key}_reliability_low", found.low),
        "95% high": Keyed(f"{key}_reliability_high", found.high),
    }


def reliability_section(halves: Mapping[str, NDArray[np.float64]], labels: Mapping[str, str], method: str) -> Section:
    """A row for each measure that enough people have. `method` ends the sentence for the methods."""
    section, rows = Section(), []
    for key, own in halves.items():
        row = reliability_row(key, labels[key], own)
        section.record_cells(row)
        if _n_with_both(own) >= MIN_PEOPLE:
            rows.append(row)
    if rows:
        caption = "Reliability across people: the Spearman-Brown corrected correlation between halves."
        section.add_table("reliability", rows, caption)
        section.methods.append(f"Reliability was the Spearman-Brown corrected correlation {method}.")
    return section
