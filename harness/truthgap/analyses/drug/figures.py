"""The figures of the drug study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import t as student

from truthgap.analyses.drug.data import Crossover, DrugSession, Floats
from truthgap.analyses.drug.measures import MEASURES, SHOWN_TIMES, Specification, by_condition
from truthgap.analyses.trials.measures import get_range
from truthgap.metrics import gap
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    SERIES,
    Figure,
    band,
    legend,
    literal,
    mean_with_bar,
    name_columns,
    panels,
    zero_line,
)
from truthgap.stats import ANY, SIGNED_SHARE, SIGNIFICANCE, Range

_CONDITIONS = (SERIES[4], SERIES[2])
_TITLES = {"slope": "Slope", "aug": "AUG_pos"}


def _means(ax: Axes, samples: Floats, color: str, within: Range = ANY) -> None:
    """Each column's mean with its 95% interval."""
    x = range(samples.shape[1])
    mean_with_bar(ax, x, samples, color, within=within, marker="s", linestyle="", capsize=3, zorder=3)


def gap_curves(crossover: Crossover, specification: Specification) -> tuple[np.ndarray, Floats]:
    """The trials, and the smoothed gap on them: (trials, conditions, people)."""
    # Sessions that go on are those of slow learners, so a mean over them would change whom it is about.
    length = int(np.quantile([len(specification.trials(s, crossover)[0]) for s in crossover.sessions], 0.25))
    trial = np.arange(1 if specification.partial_windows else specification.window, length + 1)

    def curve(session: DrugSession) -> Floats:
        correct, reward = specification.trials(session, crossover)
        smoothed = specification.smooth(gap(reward, correct))[: len(trial)]
        return np.pad(smoothed, (0, len(trial) - len(smoothed)), constant_values=np.nan)

    return trial, by_condition(crossover, curve)


def effects(crossover: Crossover, specification: Specification, measured: Floats) -> Figure:
    """The gap under both conditions, and each person's measures."""
    course, *paired = axes = panels(3)
    trial, curves = gap_curves(crossover, specification)
    for arm, (condition, color) in enumerate(zip(crossover.conditions, _CONDITIONS, strict=True)):
        band(course, trial, curves[:, arm].T, color, literal(condition), within=SIGNED_SHARE)
    zero_line(course)
    course.set(title="The gap within a session", xlabel="Trial", ylabel="Reward minus accuracy, smoothed")
    legend(course)
    for ax, (key, label), own in zip(paired, MEASURES.items(), measured, strict=True):
        ax.plot(own * SHOWN_TIMES[key], color=NULL, linewidth=0.6, marker="o", markersize=2.5)
        _means(ax, own.T * SHOWN_TIMES[key], INK, get_range(key))
        name_columns(ax, crossover.conditions)
        ax.set(title=_TITLES[key], xlabel="Condition", ylabel=label, xlim=(-0.4, 1.4))
    caption = (
        "The time course, as far as three quarters of the sessions last, and each person's two values. "
        "Bands and bars are 95% intervals of the mean."
    )
    return Figure.of(axes, caption)


def pairs(changes: Mapping[str, Floats], noise: pd.Series) -> Figure:
    axes = panels(2)
    for index, (ax, (key, label)) in enumerate(zip(axes, MEASURES.items(), strict=True)):
        own = np.array([change[index] for change in changes.values()]) * SHOWN_TIMES[key]
        ax.plot(own, color=NULL, linestyle="", marker="o", markersize=2.5)
        _means(ax, own.T, GAP)
        zero_line(ax)
        name_columns(ax, [f"{pair}\n{noise[pair]:.0%}" for pair in changes])
        ax.set(title=_TITLES[key], xlabel="Stimulus pair and its noise rate", ylabel=f"{label}, difference")
        ax.set_xlim(-0.5, len(own) - 0.5)
    return Figure.of(axes, "Treatment minus control within each pair: each person, and the mean with its 95% interval.")


def specification_curve(frame: pd.DataFrame) -> Figure:
    axes = panels(2, height=1.7)
    choices = [(column, level) for column in ("window", "edges", "trials") for level in frame[column].unique()]
    for top, (key, label) in zip(axes, MEASURES.items(), strict=True):
        depth = 0.09 * len(choices)
        bottom = top.inset_axes((0, -0.05 - depth, 1, depth))  # one panel, so that the two stay together
        ranked = frame.dropna(subset=f"{key}_p").sort_values(f"{key}_p", ignore_index=True)
        x, mean, n = ranked.index.to_numpy() + 1, ranked[f"{key}_mean"] * SHOWN_TIMES[key], ranked[f"{key}_n"]
        half = student.ppf(0.975, n - 1) * ranked[f"{key}_sd"] * SHOWN_TIMES[key] / np.sqrt(n)
        colors = np.where(ranked[f"{key}_p"] < SIGNIFICANCE, GAP, FEEDBACK)
        top.vlines(x, mean - half, mean + half, colors=colors.tolist(), linewidth=0.8, alpha=0.6)
        top.scatter(x, mean, s=9, c=colors)
        top.scatter(x[ranked.is_main], mean[ranked.is_main], s=60, facecolors="none", edgecolors=INK)
        zero_line(top)
        top.set(title=_TITLES[key], ylabel=f"{label}, difference", xticks=[])
        for row, (column, level) in enumerate(choices):
            made = (ranked[column] == level).to_numpy()
            bottom.scatter(x[made], np.full(made.sum(), row), s=7, c=colors[made], marker="s")
        names = [f"window {level}" if column == "window" else level for column, level in choices]
        bottom.set_yticks(range(len(choices)), names, fontsize=8)
        bottom.set(xlabel="By rising p", ylim=(len(choices) - 0.5, -0.5), xlim=top.get_xlim())
    caption = (
        "Treatment minus control under each specification, with two-sided 95% intervals, above the choices that make "
        f"it. Orange has p < {SIGNIFICANCE}, with the sides of the main tests; the ring marks the main analysis."
    )
    return Figure.of(axes, caption)
