"""The study's figures. A column, or a row, a task."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from truthgap.analyses.changepoint.measures import (
    LEARNERS,
    TRAITS,
    Measures,
    between_tasks,
    binned,
    gap_learner,
    joint_pattern,
    paired,
)
from truthgap.analyses.changepoint.sessions import Floats, Sessions, mean_of_known
from truthgap.results import figures as style
from truthgap.results.figures import Figure, band, panels, scatter_with_fit, zero_line
from truthgap.results.formatting import show
from truthgap.stats import mean_band

PEOPLE, OBSERVER = style.INK, style.SERIES[2]
_COLORS = dict(zip(LEARNERS, (PEOPLE, OBSERVER, *style.SERIES[3:]), strict=False))


def study_figures(tasks: Sequence[Measures], people: pd.DataFrame) -> dict[str, Figure]:
    drawn = {
        "example": _example(tasks),
        "learning_rate": _learning_rate(tasks),
        "determinants": _determinants(tasks),
        "accuracy": _accuracy(tasks),
    }
    if with_truth := [measures for measures in tasks if measures.sessions.has_truth]:
        drawn["gap"] = _gap(with_truth)
    if between_tasks(people, "update_frequency").n > 2:
        drawn["between_tasks"] = _between(people)
    return drawn


def draw_session(ax: Axes, sessions: Sessions, row: int, normative: Floats, label: str) -> None:
    """One session's outcomes, hidden values and estimates, beside the observer's."""
    time = np.arange(1, sessions.outcome.shape[1] + 1)
    ax.plot(time, sessions.outcome[row], ".", color=style.FEEDBACK, markersize=4, label="outcome")
    ax.plot(time, sessions.hidden[row], color=style.TRUTH, drawstyle="steps-mid", label="hidden value")
    ax.plot(time, normative, color=OBSERVER, linewidth=1, label="observer")
    ax.plot(time, sessions.estimate[row], color=PEOPLE, linewidth=1, label=label)
    ax.set(
        xlabel="observation",
        ylabel="turns of the circle" if sessions.circular else "position on the slider",
        ylim=(-0.05, 1.3),
        yticks=[0, 0.5, 1],
    )
    ax.legend(ncols=4, loc="upper center", columnspacing=0.9, handlelength=1.1, borderaxespad=0)


def label_lags(ax: Axes, quantity: str) -> None:
    zero_line(ax, vertical=True)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(xlabel="lag from the change point (observations)", ylabel=quantity)


def _make_room(ax: Axes, *, above: float, below: float = 0) -> None:
    """Widen the vertical range by these shares of it, so that a legend or marks do not cover the data."""
    low, high = ax.get_ylim()
    ax.set_ylim(low - below * (high - low), high + above * (high - low))


def _example(tasks: Sequence[Measures]) -> Figure:
    axes = panels(2 * len(tasks), columns=len(tasks), height=2.4)
    for measures, top, bottom in zip(tasks, axes, axes[len(tasks) :], strict=False):
        sessions, beliefs = measures.sessions, measures.beliefs
        draw_session(top, sessions, 0, beliefs.estimate[0], "person")
        top.set_title(f"{measures.name.capitalize()} task")
        time = np.arange(1, sessions.outcome.shape[1] + 1)
        bottom.plot(time, measures.adaptation["observer"].rates[0], color=OBSERVER, label="learning rate")
        bottom.plot(time, beliefs.cpp[0], color=style.SERIES[4], linewidth=1, label="change-point probability")
        bottom.plot(time, beliefs.uncertainty[0], color=style.SERIES[5], linewidth=1, label="prior uncertainty")
        bottom.set(xlabel="observation", ylabel="the observer's value")
        _make_room(bottom, above=0.3)
        bottom.legend(ncols=2, loc="upper center", borderaxespad=0)
    return Figure.of(axes, "The first person's first session, and below it the observer's rate with its determinants.")


def _learning_rate(tasks: Sequence[Measures]) -> Figure:
    """The learning rate around change points, of people and of the artificial learners."""
    axes = panels(2 * len(tasks), columns=len(tasks), height=2.6)
    rows = (("people", "observer"), ("updates_only", "constant_noise", "scaled_noise"))
    for index, ax in enumerate(axes):
        measures, learners = tasks[index % len(tasks)], rows[index // len(tasks)]
        for level, name in enumerate(learners):
            adaptation = measures.adaptation[name]
            band(ax, measures.lags, adaptation.curves, _COLORS[name], LEARNERS[name])
            for cluster in adaptation.clusters.significant:
                ax.plot(
                    [cluster.first_lag - 0.3, cluster.last_lag + 0.3],
                    [0.03 + 0.04 * level] * 2,
                    color=_COLORS[name],
                    linestyle="-" if cluster.raised else ":",
                    linewidth=2.5,
                    transform=ax.get_xaxis_transform(),
                )
        _make_room(ax, above=0.3, below=0.15)
        ax.set_title(f"{measures.name.capitalize()}{': controls' if index >= len(tasks) else ' task'}")
        label_lags(ax, "apparent learning rate")
        ax.legend(loc="upper right", borderaxespad=0)
    return Figure.of(
        axes,
        "Learning rate around change points: mean over people with its 95% interval. Bars mark lags above (solid) or "
        "below (dotted) the two before the change, by a cluster permutation test at p < 0.05.",
    )


def _determinants(tasks: Sequence[Measures]) -> Figure:
    """The learning rate against change-point probability and against uncertainty."""
    axes = panels(3 * len(tasks), height=2.6)
    for index, measures in enumerate(tasks):
        bars, *lines = axes[3 * index : 3 * index + 3]
        for offset, name, ax in zip((-0.2, 0.2), ("people", "observer"), lines, strict=True):
            adaptation = measures.adaptation[name]
            mean, low, _ = mean_band(np.transpose(adaptation.weights))
            bars.bar(
                np.arange(3) + offset, mean, 0.4, yerr=mean - low, color=_COLORS[name], ecolor=style.GAP, label=name
            )
            centres, rates = joint_pattern(adaptation.rates, measures.beliefs, measures.sessions)
            band(ax, centres, rates[:, 0], _COLORS[name], "high change-point probability", marker=".")
            band(ax, centres, rates[:, 1], _COLORS[name], "low change-point probability", marker=".", linestyle="--")
            ax.set(xlabel="prior uncertainty (s.d.)", ylabel="learning rate", title=name.capitalize())
            ax.xaxis.set_major_locator(MaxNLocator(4))
        lines[1].sharey(lines[0])
        lines[1].autoscale()
        _make_room(lines[0], above=0.25)
        _make_room(bars, above=0.25)
        lines[0].legend(loc="upper left", borderaxespad=0)
        zero_line(bars)
        bars.set_xticks(range(3), ["change-point\nprobability", "prior\nuncertainty", "interaction"])
        bars.set(ylabel="standardised weight", title=f"{measures.name.capitalize()} task", xlim=(-0.6, 2.6))
        bars.legend(ncols=2, loc="upper center", borderaxespad=0)
    return Figure.of(
        axes,
        "The two determinants of the learning rate. Left: regression weights. Middle and right: the rate in six "
        "quantiles of prior uncertainty, split at the median change-point probability. Means with 95% intervals.",
    )


def _accuracy(tasks: Sequence[Measures]) -> Figure:
    against, stability, shares = axes = panels(3)
    against.plot([0, 1], [0, 1], color=style.NULL, linewidth=0.8)
    for index, (measures, color) in enumerate(zip(tasks, style.SERIES, strict=False)):
        centres, estimates = binned(measures.sessions.estimate, measures.beliefs.estimate, measures.sessions)
        band(against, centres, estimates, color, measures.name, marker=".")
        band(stability, np.arange(measures.errors.shape[1]) + 1, measures.errors, color, marker=".")
        shares.bar(index, 1.0 if measures.bias.sequences else 0.0, 0.6, color=style.NULL, label="variance")
        shares.bar(index, measures.bias.value, 0.6, yerr=measures.bias.se, color=OBSERVER, label="bias")
    against.set(xlabel="observer's estimate", ylabel="people's estimate", title="Accuracy")
    against.legend()
    stability.set(xlabel="session", ylabel="mean absolute error", title="Stability", ylim=(0, None))
    stability.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    names = [measures.name + ("" if measures.bias.sequences else "\n(no shared\nsequence)") for measures in tasks]
    shares.set_xticks(range(len(tasks)), names)
    shares.set(
        ylabel="share of the squared deviation", title="Bias and variance", ylim=(0, 1.2), xlim=(-0.6, index + 0.6)
    )
    shares.legend(handles=shares.get_legend_handles_labels()[0][:2], ncols=2, loc="upper center", borderaxespad=0)
    return Figure.of(
        axes,
        "Estimates against the observer's, in six quantiles; error by session (both with 95% intervals over people); "
        "and the deviation from the observer as bias that people share and variance, with a bootstrap standard error.",
    )


def _gap(tasks: Sequence[Measures]) -> Figure:
    axes = panels(3 * len(tasks), height=2.7)
    for index, measures in enumerate(tasks):
        own, excess, theory = axes[3 * index : 3 * index + 3]
        gap = measures.gaps["people"]
        band(own, measures.lags, gap.curves, PEOPLE, "people")
        band(own, measures.lags, gap.null_curves, style.FEEDBACK, "null", linestyle="--")
        style.shade_gap(own, measures.lags, mean_of_known(gap.curves), mean_of_known(gap.null_curves))
        own.legend(own.get_legend_handles_labels()[0], ["people", "null", "excess"])
        own.set_title(f"{measures.name.capitalize()} task")
        label_lags(own, "gap (slider lengths)")
        for (name, other), color in zip(measures.gaps.items(), (PEOPLE, OBSERVER, *style.SERIES[3:]), strict=False):
            band(excess, measures.lags, other.curves - other.null_curves, color, gap_learner(name), linewidth=1.2)
        label_lags(excess, "gap minus its null")
        _make_room(excess, above=0.45)
        excess.set_title("Each learner's excess")
        excess.legend(ncols=2, loc="upper right", columnspacing=0.8, handlelength=1.1, borderaxespad=0)
        scatter_with_fit(theory, measures.people.mean_rate, gap.aug_pos_by_person, PEOPLE)
        theory.set(xlabel="mean learning rate", ylabel="AUG_pos", title="Faster, so a larger gap?")
    return Figure.of(
        axes,
        "Exploratory, this project's own. The gap is how much closer an estimate lies to the last outcome than to the "
        "hidden value; its null keeps the estimates and draws fresh outcomes. Right: a dot a person. 95% intervals.",
    )


def _between(people: pd.DataFrame) -> Figure:
    axes = panels(3)
    for ax, (trait, label) in zip(axes, TRAITS.items(), strict=False):
        scatter_with_fit(ax, *paired(people, trait), PEOPLE, f"r = {show(between_tasks(people, trait).r)}")
        ax.set(xlabel="in the magnitude task", ylabel="in the probability task", title=label.capitalize())
        ax.legend(markerscale=0, handlelength=0)
    return Figure.of(axes, "Individual differences: a dot a person, with the least-squares line and its 95% interval.")
