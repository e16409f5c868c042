"""The gap in networks, choices and EEG side by side (the paper's Figures 1, 2 and 3c)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from truthgap import stats
from truthgap.analyses.claims import CLOSEST_FIRST
from truthgap.analyses.networks.data import Experiment, get_unit, under
from truthgap.analyses.networks.paper import share
from truthgap.analyses.systems import SYSTEMS, System, closest_to_paper
from truthgap.base.errors import Note, counted
from truthgap.results.comparison import BASELINE, MEASURABLE_GAP, condition_name
from truthgap.results.figures import GAP, INK, NULL, SERIES, Figure, legend, literal, name_rows, panels, zero_line
from truthgap.results.formatting import show_interval
from truthgap.results.result import ResultTable, Section, StudyResult

# --- The figure near the report's top.

# By study: the panel's title, and what the gap is there.
_PANELS = {
    "networks": ("Networks", "training − validation accuracy"),
    "reversal": ("People's choices", "reward − accuracy, less baseline"),
    "eeg": ("EEG", "feedback − expectation decoder"),
}


@dataclass(frozen=True)
class _Curve:
    system: System
    label: str
    frame: pd.DataFrame  # x, mean, low and high
    sample: str  # `31 people, eckstein2022`
    is_simulated: bool = False


def side_by_side(results: Sequence[tuple[str, StudyResult]], experiments: Sequence[Experiment]) -> Figure | None:
    """A panel for each kind of learner that is at hand, if two are.

    Public data comes first, then the user's, then simulated. Without the paper's runs, `experiments` stand in.
    """
    curves = [curve for system in SYSTEMS if (curve := _of_study(system, results))]
    if not any(curve.system.study == "networks" for curve in curves):
        of_sweep = next(filter(None, map(_of_sweep, experiments)), None)
        curves = [of_sweep, *curves] if of_sweep else curves
    studies = list(dict.fromkeys(curve.system.study for curve in curves))
    if len(studies) < 2:
        return None

    axes, samples = panels(len(studies), height=1.8), []
    for ax, study in zip(axes, studies, strict=True):
        own, (title, meaning) = [curve for curve in curves if curve.system.study == study], _PANELS[study]
        for curve, color in zip(own, (GAP, SERIES[2]), strict=False):
            x, mean, low, high = curve.frame[["x", "mean", "low", "high"]].to_numpy(float).T
            ax.plot(x, mean, color=color, label=literal(curve.label))
            ax.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)
        ax.set(title=title + (" (simulated)" if own[0].is_simulated else ""), xlabel=own[0].system.time, ylabel=meaning)
        zero_line(ax)
        if study == "networks":
            legend(ax)
        samples.append(f"{title}: {own[0].sample}.")
    samples += [f"{title}: needs data." for study, (title, _) in _PANELS.items() if study not in studies]
    return Figure.of(axes, f"The gap over time: means with 95% intervals. {' '.join(samples)}")


def _of_study(system: System, results: Sequence[tuple[str, StudyResult]]) -> _Curve | None:
    own = [result for study, result in results if study == system.study and system.curve in result.tables]
    if not own:
        return None
    result = min(own, key=lambda each: [*CLOSEST_FIRST, "own", "simulated"].index(each.basis))
    source = "" if system.study == "networks" else f" ({result.source})"
    sample = f"{len(result.tables[system.units].frame)} {system.unit}{source}"
    return _Curve(system, system.title, result.tables[system.curve].frame, sample, result.basis == "simulated")


def _of_sweep(experiment: Experiment) -> _Curve | None:
    """Of dense, or else of the first recipe that has epochs."""
    runs = under(experiment.finished, experiment.noisiest).dropna(subset="t_star")
    if runs.empty:
        return None
    variant = BASELINE if BASELINE in set(runs["variant"]) else runs["variant"].iloc[0]
    gaps = experiment.unit_curves(runs[runs["variant"] == variant], "gap")
    mean, low, high = stats.mean_band(gaps, within=stats.SIGNED_SHARE)
    frame = pd.DataFrame({"x": np.arange(1, len(mean) + 1), "mean": mean, "low": low, "high": high})
    label = f"{experiment.spoken(variant)}, {condition_name(*experiment.noisiest)}"
    return _Curve(SYSTEMS[0], label, frame, f"{counted(len(gaps), get_unit(runs))} ({experiment.name})")


# --- Its chapter in the details.


def across_systems(results: Sequence[tuple[str, StudyResult]]) -> Section:
    """How common the gap is in each system and what it goes with, on public data alone."""
    found = {system: result for system in SYSTEMS if (result := closest_to_paper(system, results))}
    section = Section(
        notes=[
            Note(f"{system.title}: needs data, so not shown.", "needs_data")
            for system in SYSTEMS
            if system not in found
        ]
    )
    if not found:
        return section
    units = {
        system: result.tables[system.units].frame.set_index("unit").astype(float) for system, result in found.items()
    }
    measurable = {system: share(own["gap"] > MEASURABLE_GAP) for system, own in units.items()}
    above_null = {system: share(own["gap"] > own["null"]) for system, own in units.items()}
    rhos = {system: stats.spearman(own["gap"], own["outcome"]) for system, own in units.items()}
    outcomes = {system: stats.Interval(rho.r, rho.low, rho.high) for system, rho in rhos.items()}
    table = pd.DataFrame(
        {
            "system": system.title,
            "data": f"{len(own)} {system.unit} ({found[system].source})",
            "mean gap": own["gap"].mean(),
            "mean null": own["null"].mean(),
            "the null": system.null,
            "excess": show_interval(stats.mean_interval(own["gap"] - own["null"], within=stats.SIGNED_SHARE)),
        }
        for system, own in units.items()
    )
    section.tables["systems"] = ResultTable(
        table, "Each system's gap beside its null. The units differ between systems."
    )
    shares = (
        f"{system.title}: {measurable[system].value:.0%} of {system.unit} have a gap, and "
        f"{above_null[system].value:.0%} have one above their null."
        for system in found
    )
    section.findings.append(" ".join(shares))

    prevalence, forest = axes = panels(2)
    _dots(prevalence, measurable, NULL, -0.15, "gap above 0.005")
    _dots(prevalence, above_null, GAP, 0.15, "gap above its null")
    prevalence.set(xlim=(0, 1.02), xlabel="share of datasets or people", title="Prevalence")
    name_rows(prevalence, [system.title for system in found], spacing=0.5)
    legend(prevalence)
    _dots(forest, outcomes, INK)
    forest.set(xlim=(-1, 1), xlabel="Spearman's rho", title="Gap against outcome")
    name_rows(forest, [f"{system.title}: {system.outcome}" for system in found], spacing=0.5)
    zero_line(forest, vertical=True)
    caption = (
        "How common the gap is and what it goes with, with 95% intervals. A longer recovery time is a slower recovery."
    )
    section.figures["prevalence"] = Figure.of(axes, caption)
    return section


def _dots(
    ax: Axes, intervals: dict[System, stats.Interval], color: str, shift: float = 0, label: str | None = None
) -> None:
    value, low, high = np.array([(each.value, each.low, each.high) for each in intervals.values()]).T
    rows = shift + np.arange(len(value))
    ax.hlines(rows, low, high, color=color)
    ax.plot(value, rows, "o", color=color, label=label)
