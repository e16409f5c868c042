"""The figures that all studies of people share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from truthgap.analyses.trials.measures import get_range
from truthgap.base.hashing import generator
from truthgap.results.figures import (
    FEEDBACK,
    INK,
    NULL,
    SERIES,
    TRUTH,
    Figure,
    band,
    legend,
    literal,
    mean_with_bar,
    name_columns,
    name_rows,
    panels,
    scatter_with_fit,
    zero_line,
)
from truthgap.stats import ANY, SHARE

LEVEL_COLORS = [SERIES[n] for n in (2, 4, 5, 3, 6, 7)]  # those that differ most come first
_ROOM_FOR_NAMES = 40  # letters under one panel
MAX_TRIALS_SHOWN = 150


@dataclass(frozen=True)
class Curve:
    """A measure over time. Each frame has a column for each value of x."""

    x_label: str
    y_label: str
    by_person: pd.DataFrame  # indexed by subject
    by_condition: pd.DataFrame | None = None  # indexed by subject and condition
    is_share: bool = False  # so its intervals end at 0 and 1


def curves_by_level(curves: Sequence[Curve], rows: pd.DataFrame, levels: Sequence[str], kind: str) -> Figure | None:
    """A panel a curve, with a line for each `level` of the rows, which are groups or conditions."""
    keys = rows.subject if kind == "group" else pd.MultiIndex.from_frame(rows[["subject", "level"]])
    frames = [(curve, curve.by_person if kind == "group" else curve.by_condition) for curve in curves]
    shown = [(curve, frame.reindex(keys)) for curve, frame in frames if frame is not None]
    if not shown:
        return None
    axes = panels(len(shown))
    for ax, (curve, frame) in zip(axes, shown, strict=True):
        x = frame.columns.to_numpy(dtype=float)
        for level, color in zip(levels, LEVEL_COLORS, strict=False):
            members = frame[(rows.level == level).to_numpy()].to_numpy(dtype=float)
            band(ax, x, members, color, within=SHARE if curve.is_share else ANY)
        if x.min() < 0:
            zero_line(ax, vertical=True)
        ax.set(xlabel=curve.x_label, ylabel=literal(curve.y_label))
        legend_of_levels(ax, levels)
    return Figure.of(axes, f"Means over the people of each {kind}, with 95% intervals.")


def legend_of_levels(ax: Axes, names: Sequence[str]) -> None:
    marks = [Line2D([], [], color=color, linewidth=4) for color in LEVEL_COLORS[: len(names)]]
    legend(ax, marks, [literal(name) for name in names])


def each_person(
    rows: pd.DataFrame, measures: Mapping[str, str], *, levels: Sequence[str] = (), along: pd.Series | None = None
) -> Figure:
    """A panel a measure: a dot a row, either by its `level` or `along` a covariate."""
    axes = panels(len(measures), height=1.7)
    is_lettered = sum(map(len, levels)) > _ROOM_FOR_NAMES
    ticks = [chr(ord("A") + n) if is_lettered else level for n, level in enumerate(levels)]
    for ax, (key, label) in zip(axes, measures.items(), strict=True):
        if along is None:
            _by_level(ax, rows, key, levels)
            name_columns(ax, ticks)
        else:
            scatter_with_fit(ax, along, rows[key], INK, within=ANY if f"{key}_censored" in rows else get_range(key))
            ax.set_xlabel(literal(along.name))
        ax.set_ylabel(literal(label))
    if is_lettered:
        legend_of_levels(axes[0], [f"{tick}: {level}" for tick, level in zip(ticks, levels, strict=True)])
    if along is not None:
        return Figure.of(axes, "A dot a person, with the unadjusted least-squares line and its 95% interval.")
    joined = "" if rows.subject.is_unique else ", joined across conditions"
    has_censored = any(rows[name].any() for key in measures if (name := f"{key}_censored") in rows)
    never = " A triangle at the top is a time that never ended." if has_censored else ""
    return Figure.of(axes, f"A dot a person{joined}. Beside them, the mean with its 95% interval.{never}")


def _by_level(ax: Axes, rows: pd.DataFrame, key: str, levels: Sequence[str]) -> None:
    def wide(column: str) -> np.ndarray:
        table = rows.astype({column: float}).pivot(index="subject", columns="level", values=column)
        return table.reindex(columns=list(levels)).to_numpy(dtype=float)

    values = wide(key)
    censored = wide(f"{key}_censored") == 1 if f"{key}_censored" in rows else np.zeros(values.shape, dtype=bool)
    top = 1.2 * np.nanmax(values, initial=1)
    x = np.arange(values.shape[1]) + generator("jitter").uniform(-0.12, 0.12, (len(values), 1))
    paired = np.isfinite(values).sum(axis=1) > 1
    ax.plot(x[paired].T, values[paired].T, color=NULL, linewidth=0.5, zorder=0)
    for place, color in zip(range(values.shape[1]), LEVEL_COLORS, strict=False):
        ax.scatter(x[:, place], values[:, place], s=12, color=color, alpha=0.7, linewidths=0)
        if (never := censored[:, place]).any():
            ax.scatter(x[never, place], np.full(never.sum(), top), s=18, color=color, marker="^", linewidths=0)
            continue  # the mean of the others would flatter
        mean_with_bar(ax, place + 0.26, values[:, place], INK, within=get_range(key), marker="o", markersize=3)
    ax.set_xlim(-0.5, len(levels) - 0.4)


def choices_of_session(
    who: str, choice: np.ndarray, reward: np.ndarray, best: np.ndarray | None, options: Sequence[str]
) -> Figure:
    """`choice` and `best` index `options`."""
    (ax,) = panels()
    shown = slice(MAX_TRIALS_SHOWN)
    trial, won = np.arange(1, len(choice) + 1)[shown], reward[shown] == 1
    if best is not None:
        ax.plot(trial, best[shown], color=TRUTH, drawstyle="steps-mid", label="best option")
    ax.scatter(trial[won], choice[shown][won] - 0.15, s=8, color=FEEDBACK, label="rewarded choice")
    ax.scatter(trial[~won], choice[shown][~won] + 0.15, s=8, color=INK, marker="x", linewidths=0.8, label="unrewarded")
    name_rows(ax, options, spacing=0.6)
    ax.set(xlabel="Answered trial", ylabel="Option")
    legend(ax)
    part = f"The first {MAX_TRIALS_SHOWN} trials of a session" if len(choice) > MAX_TRIALS_SHOWN else "A session"
    return Figure.of(ax, f"{part} of {who}, as it was read. Check that it looks like your task.")
