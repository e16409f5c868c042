"""The figures of the reversal study."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from truthgap.analyses.reversal.measures import Floats, MeasuredPeople, WithNulls
from truthgap.analyses.trials.figures import LEVEL_COLORS, Curve, legend_of_levels
from truthgap.analyses.trials.measures import get_range
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    SERIES,
    TRUTH,
    Figure,
    band,
    legend,
    literal,
    mean_with_bar,
    panels,
    scatter_with_fit,
    shade_gap,
    zero_line,
)
from truthgap.stats import NOT_NEGATIVE, SHARE, mean_band

Lags = NDArray[np.int64]
LAG = "Trials since the reversal"
_OTHERS = SERIES[2:]


def _gap_axes(ax: Axes, title: str) -> None:
    zero_line(ax)
    zero_line(ax, vertical=True)
    ax.set(title=title, xlabel=LAG, ylabel="Gap less its baseline")
    legend(ax)


def locked_curves(sample: MeasuredPeople, lags: Lags, area: WithNulls, ideal: Floats) -> Figure:
    rates, gap, people = axes = panels(3)
    band(rates, lags, sample.truth, TRUTH, "truth: best option chosen", within=SHARE)
    band(rates, lags, sample.feedback, FEEDBACK, "feedback: rewarded", within=SHARE)
    feedback, truth = mean_band(sample.feedback)[0], mean_band(sample.truth)[0]
    if (feedback > truth).any():
        shade_gap(rates, lags, feedback, truth)
    zero_line(rates, vertical=True)
    rates.set(title="Feedback and truth", xlabel=LAG, ylabel="Share of trials", ylim=(0, 1))
    legend(rates)
    band(gap, lags, sample.gap.observed, GAP, "people")
    gap.plot(lags, mean_band(sample.gap.accuracy)[0], color=INK, linestyle="--", label="accuracy alone")
    gap.plot(lags, mean_band(sample.gap.chance)[0], color=FEEDBACK, linestyle=":", label="chance")
    gap.plot(lags, mean_band(ideal)[0], color=_OTHERS[0], linewidth=1, label="ideal observer")
    _gap_axes(gap, "The gap and its nulls")
    people.ecdf(area.observed, color=GAP, label="people")
    people.ecdf(area.accuracy[:, :20].ravel(), color=INK, linestyle="--", label="accuracy alone")
    people.ecdf(area.chance[:, :20].ravel(), color=FEEDBACK, linestyle=":", label="chance")
    people.set(title="Each person's AUG_pos", xlabel="AUG_pos", ylabel="Share of people at or below")
    legend(people)
    return Figure.of(
        axes, "Smoothed curves around a reversal, as means over people with 95% intervals, and the spread of AUG_pos."
    )


def smoothers(sample: MeasuredPeople) -> Figure:
    (ax,) = panels(1)
    windows = sorted((s for s in sample.aug_pos if s.kind == "trailing"), key=lambda smoother: smoother.width)
    gaussian = next(s for s in sample.aug_pos if s.kind == "gaussian")
    x = [smoother.width for smoother in windows]
    apart = 1.3 * max(x, default=2)
    styles = (("people", GAP, "-"), ("chance", FEEDBACK, ":"), ("accuracy alone", INK, "--"))
    for index, (label, color, line) in enumerate(styles):
        *trailing, alone = (
            sample.aug_pos[smoother][index].reshape(len(sample.people), -1).mean(axis=1)
            for smoother in (*windows, gaussian)
        )
        if index == 0 and trailing:
            band(ax, x, np.transpose(trailing), color, within=NOT_NEGATIVE)
        else:
            ax.plot(x, [values.mean() for values in trailing], color=color, linestyle=line)
        samples = alone.mean(keepdims=True) if index else alone  # a null gets no interval
        marks = {"linestyle": line, "marker": "o", "markersize": 4, "label": label}
        mean_with_bar(ax, apart + 0.3 * (index - 1), samples, color, within=NOT_NEGATIVE, **marks)
    ticks = x[:: 1 + len(x) // 6]
    ax.set_xticks([*ticks, apart], [*(f"{width:g}" for width in ticks), f"Gaussian\nσ = {gaussian.width:g}"])
    ax.set(xlabel="Trailing window (trials)", ylabel="Mean AUG_pos", ylim=(0, None))
    legend(ax)
    return Figure.of(ax, "AUG_pos under each smoother, with its 95% interval and the means of both nulls.")


def differences(sample: MeasuredPeople, lags: Lags, splits: Mapping[str, Mapping[str, NDArray[np.bool_]]]) -> Figure:
    """The gap against recovery and perseveration, and the locked gap of each split's groups.

    The split called `group` is the user's own, and alone has the colours that their groups have elsewhere.
    """
    table = sample.table
    never = table.t_recovery_censored.fillna(False).astype(bool)
    scatters = [
        ("Gap and recovery", "aug_pos", "AUG_pos", "t_recovery", "Recovery time (trials)"),
        (
            "Early gap and perseveration",
            "early_gap",
            "Early gap",
            "later_perseveration",
            "Later choices of the old option",
        ),
    ]
    if table.age.notna().any():
        scatters.append(("Win-stay and age", "age", "Age (years)", "win_stay", "Win-stay"))
    n_panels = len(scatters) + len(splits)
    axes = panels(n_panels)
    for ax, (title, x, x_label, y, y_label) in zip(axes, scatters, strict=False):
        if y == "t_recovery" and never.any():  # a line through the others alone would mislead
            ax.scatter(table[x], table[y], s=14, color=GAP, alpha=0.6, linewidths=0)
            top = np.full(never.sum(), 1.2 * np.nanmax(table[y].to_numpy(dtype=float), initial=1))
            ax.scatter(table[x][never], top, s=18, color=INK, marker="^", linewidths=0)
        else:
            scatter_with_fit(ax, table[x], table[y], GAP, within=get_range(y))
        ax.set(title=title, xlabel=x_label, ylabel=y_label)
    for ax, (split, groups) in zip(axes[len(scatters) :], splits.items(), strict=True):
        is_own = split == "group"
        names = [f"{name} ({members.sum()})" for name, members in groups.items()]
        for name, members, color in zip(names, groups.values(), LEVEL_COLORS if is_own else (INK, GAP), strict=False):
            band(ax, lags, sample.gap.observed[members], color, None if is_own else name)
            ax.plot(lags, mean_band(sample.gap.accuracy[members])[0], color=color, linestyle="--", linewidth=0.8)
        _gap_axes(ax, f"The gap by {split}")
        if is_own:
            legend_of_levels(ax, names)
    marked = f"; a triangle at the top is one who never recovers ({never.sum()})" if never.any() else ""
    caption = (
        f"A point is a person{marked}. Bands are 95% intervals; dashed lines are each group's accuracy-alone null."
    )
    return Figure.of(axes, caption)


def model_curves(sample: MeasuredPeople, lags: Lags, simulated: Mapping[str, Floats]) -> Figure:
    (ax,) = panels(1)
    band(ax, lags, sample.gap.observed, GAP, "people")
    for (model, curves), color in zip(simulated.items(), cycle(_OTHERS), strict=False):
        ax.plot(lags, mean_band(curves)[0], color=color, linewidth=1, label=literal(f"simulated: {model}"))
    _gap_axes(ax, "")
    return Figure.of(ax, "People's gap (95% interval), and that of learners simulated from each fitted model.")


def raw_curves(curves: Mapping[str, Curve], predicted: tuple[str, Floats] | None) -> Figure:
    """`predicted` is a model's name and the accuracy of its learners."""
    axes = panels(len(curves))
    for ax, (key, curve) in zip(axes, curves.items(), strict=True):
        x = curve.by_person.columns.to_numpy()
        color = {"accuracy": TRUTH, "reward": FEEDBACK}.get(key, INK)
        band(ax, x, curve.by_person, color, "people", within=NOT_NEGATIVE if key == "rt" else SHARE)
        if x.min() < 0:
            zero_line(ax, vertical=True)
        ax.set(xlabel=curve.x_label, ylabel=curve.y_label, ylim=None if key == "rt" else (0, 1))
        if key == "accuracy" and predicted:
            label = literal(f"simulated: {predicted[0]}")
            ax.plot(x, mean_band(predicted[1])[0], color=INK, linestyle="--", linewidth=1, label=label)
            legend(ax)
    model = " The dashed line is the prediction of the model that fits best." if predicted else ""
    return Figure.of(axes, f"Unsmoothed curves, as means over people with 95% intervals.{model}")


def parameter_recovery(model: str, pairs: Mapping[str, tuple[Floats, Mapping[str, Floats]]]) -> Figure:
    """For each parameter of the model: the planted values, and those found by each kind of fit."""
    axes = panels(len(pairs))
    for ax, (name, (planted, found)) in zip(axes, pairs.items(), strict=True):
        for (kind, again), color in zip(found.items(), (GAP, _OTHERS[0]), strict=False):
            ax.scatter(planted, again, s=10, color=color, alpha=0.6, linewidths=0, label=kind)
        ax.axline((planted.mean(), planted.mean()), slope=1, color=NULL, linewidth=0.8, zorder=0)
        ax.set(title=literal(name), xlabel=literal(f"Planted in {model}"), ylabel="Recovered")
    legend(axes[0])
    caption = f"Parameter recovery of {model}, which fits best, on simulated learners. On the line it is exact."
    return Figure.of(axes, caption)
