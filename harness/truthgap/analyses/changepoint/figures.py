"""The study's figures. A row a task."""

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
from truthgap.analyses.trials.measures import get_range
from truthgap.results import figures as style
from truthgap.results.figures import Figure, band, legend, name_columns, panels, scatter_with_fit, zero_line
from truthgap.results.formatting import show
from truthgap.stats import NOT_NEGATIVE, mean_band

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
        ylim=(-0.05, 1.05),
        yticks=[0, 0.5, 1],
    )
    legend(ax)


def label_lags(ax: Axes, quantity: str) -> None:
    zero_line(ax, vertical=True)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(xlabel="lag from the change point (observations)", ylabel=quantity)


def _example(tasks: Sequence[Measures]) -> Figure:
    axes = panels(2 * len(tasks), columns=2, height=1.7)
    for measures, played, observer in zip(tasks, axes[::2], axes[1::2], strict=True):
        sessions, beliefs = measures.sessions, measures.beliefs
        draw_session(played, sessions, 0, beliefs.estimate[0], "person")
        played.set_title(f"{measures.name.capitalize()} task")
        time = np.arange(1, sessions.outcome.shape[1] + 1)
        observer.plot(time, measures.adaptation["observer"].rates[0], color=OBSERVER, label="learning rate")
        observer.plot(time, beliefs.cpp[0], color=style.SERIES[4], linewidth=1, label="change-point probability")
        observer.plot(time, beliefs.uncertainty[0], color=style.SERIES[5], linewidth=1, label="prior uncertainty")
        observer.set(
            xlabel="observation", ylabel="the observer's value", title=f"{measures.name.capitalize()}: observer"
        )
        legend(observer)
    return Figure.of(axes, "The first person's first session, and the observer's rate with its determinants.")


def _learning_rate(tasks: Sequence[Measures]) -> Figure:
    """The learning rate around change points, of people and of the artificial learners."""
    axes = panels(2 * len(tasks), columns=2)
    rows = (("people", "observer"), ("updates_only", "constant_noise", "scaled_noise"))
    for index, ax in enumerate(axes):
        measures, learners = tasks[index // 2], rows[index % 2]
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
        low, high = ax.get_ylim()
        ax.set_ylim(low - 0.15 * (high - low), high)  # room for the bars
        ax.set_title(f"{measures.name.capitalize()}{': controls' if index % 2 else ' task'}")
        label_lags(ax, "apparent learning rate")
        legend(ax)
    return Figure.of(
        axes,
        "Learning rate around change points: mean over people with its 95% interval. Bars mark lags above (solid) or "
        "below (dotted) the two before the change, by a cluster permutation test at p < 0.05.",
    )


def _determinants(tasks: Sequence[Measures]) -> Figure:
    """The learning rate against change-point probability and against uncertainty."""
    axes = panels(3 * len(tasks))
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
            ax.set(
                xlabel="prior uncertainty (s.d.)", ylabel="learning rate", title=f"{measures.name.capitalize()}: {name}"
            )
            legend(ax)
            ax.xaxis.set_major_locator(MaxNLocator(4))
        lines[1].sharey(lines[0])
        lines[1].autoscale()
        zero_line(bars)
        name_columns(bars, ["change-point probability", "prior uncertainty", "interaction"])
        bars.set(ylabel="standardised weight", title=f"{measures.name.capitalize()} task", xlim=(-0.6, 2.6))
        legend(bars)
    return Figure.of(
        axes,
        "The two determinants of the learning rate: their regression weights, and the rate in six "
        "quantiles of prior uncertainty, split at the median change-point probability. Means with 95% intervals.",
    )


def _accuracy(tasks: Sequence[Measures]) -> Figure:
    against, stability, shares = axes = panels(3)
    against.plot([0, 1], [0, 1], color=style.NULL, linewidth=0.8)
    for index, (measures, color) in enumerate(zip(tasks, style.SERIES, strict=False)):
        centres, estimates = binned(measures.sessions.estimate, measures.beliefs.estimate, measures.sessions)
        band(against, centres, estimates, color, measures.name, marker=".")
        band(
            stability,
            np.arange(measures.errors.shape[1]) + 1,
            measures.errors,
            color,
            measures.name,
            within=NOT_NEGATIVE,
            marker=".",
        )
        shares.bar(index, 1.0 if measures.bias.sequences else 0.0, 0.6, color=style.NULL, label="variance")
        shares.bar(index, measures.bias.value, 0.6, yerr=measures.bias.se, color=OBSERVER, label="bias")
    against.set(xlabel="observer's estimate", ylabel="people's estimate", title="Accuracy")
    legend(against)
    stability.set(xlabel="session", ylabel="mean absolute error", title="Stability", ylim=(0, None))
    stability.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    names = [measures.name + ("" if measures.bias.sequences else " (no shared sequence)") for measures in tasks]
    name_columns(shares, names)
    shares.set(
        ylabel="share of the squared deviation", title="Bias and variance", ylim=(0, 1), xlim=(-0.6, index + 0.6)
    )
    legend(shares, shares.get_legend_handles_labels()[0][:2], ["variance", "bias"])
    legend(stability)
    return Figure.of(
        axes,
        "Estimates against the observer's, in six quantiles; error by session (both with 95% intervals over people); "
        "and the deviation from the observer as bias that people share and variance, with a bootstrap standard error.",
    )


def _gap(tasks: Sequence[Measures]) -> Figure:
    axes = panels(3 * len(tasks))
    for index, measures in enumerate(tasks):
        own, excess, theory = axes[3 * index : 3 * index + 3]
        gap = measures.gaps["people"]
        band(own, measures.lags, gap.curves, PEOPLE, "people")
        band(own, measures.lags, gap.null_curves, style.FEEDBACK, "null", linestyle="--")
        style.shade_gap(own, measures.lags, mean_of_known(gap.curves), mean_of_known(gap.null_curves))
        legend(own, own.get_legend_handles_labels()[0], ["people", "null", "excess"])
        own.set_title(f"{measures.name.capitalize()} task")
        label_lags(own, "gap (slider lengths)")
        for (name, other), color in zip(measures.gaps.items(), (PEOPLE, OBSERVER, *style.SERIES[3:]), strict=False):
            band(excess, measures.lags, other.curves - other.null_curves, color, gap_learner(name), linewidth=1.2)
        label_lags(excess, "gap minus its null")
        excess.set_title("Each learner's excess")
        legend(excess)
        scatter_with_fit(theory, measures.people.mean_rate, gap.aug_pos_by_person, PEOPLE, within=NOT_NEGATIVE)
        theory.set(xlabel="mean learning rate", ylabel="AUG_pos", title="Faster, so a larger gap?")
    return Figure.of(
        axes,
        "Exploratory, this project's own. The gap is how much closer an estimate lies to the last outcome than to the "
        "hidden value; its null keeps the estimates and draws fresh outcomes. A dot is a person. 95% intervals.",
    )


def _between(people: pd.DataFrame) -> Figure:
    axes = panels(3)
    for ax, (trait, label) in zip(axes, TRAITS.items(), strict=False):
        scatter_with_fit(ax, *paired(people, trait), PEOPLE, within=get_range(trait))
        title = f"{label.capitalize()}\nr = {show(between_tasks(people, trait).r)}"
        ax.set(xlabel="in the magnitude task", ylabel="in the probability task", title=title)
    return Figure.of(axes, "Individual differences: a dot a person, with the least-squares line and its 95% interval.")
