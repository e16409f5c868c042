"""The theory: a learner with a fast and a slow moving average, and where measured gaps fall in it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy.optimize import least_squares

from truthgap.analyses.networks.data import is_current, selections
from truthgap.analyses.run import Archived, archived
from truthgap.analyses.study import Request
from truthgap.analyses.systems import SYSTEMS, closest_to_paper
from truthgap.base.errors import Note, UserError
from truthgap.base.hashing import digest, generator
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    SERIES,
    TRUTH,
    Figure,
    legend,
    literal,
    log_scale,
    panels,
    zero_line,
)
from truthgap.results.formatting import show
from truthgap.results.result import ResultTable, StudyResult, Value
from truthgap.store.connection import Store
from truthgap.store.results import DamagedResult
from truthgap.tables import Table, TableOptions, read_table

# --- The settings of the theory's simulations and fits.


class Settings(TableOptions):
    alpha_slow: float = Field(0.02, ge=0.002, le=0.5)
    noise: float = Field(0.2, ge=0, le=0.5)
    seeds: int = Field(20, ge=1, le=1000)
    change: float = Field(1.0, gt=0)  # the size of the change that a fitted curve follows
    gap_column: str = "gap"


# --- A fast and a slow moving average after a change of state: closed forms, and a fit to a curve. `ratio` is
# alpha_fast / alpha_slow, at least 1. The change has size 1; the gap scales with it.

Floats = NDArray[np.float64]
# What the slow channel sees: the noisy feedback, as the fast one does, or the truth (the paper's equations 1 and 2).
Reading = Literal["feedback", "truth"]
GOOD_FIT_R2 = 0.8


def gap_at(time: ArrayLike, alpha_slow: float, ratio: ArrayLike) -> Floats:
    """Equation 5."""
    slow = alpha_slow * np.asarray(time, dtype=float)
    return np.exp(-slow) - np.exp(-slow * np.asarray(ratio))


def peak_time(alpha_slow: float, ratio: ArrayLike) -> Floats:
    """Equation 9, with its limit 1 / alpha_slow at a ratio of 1."""
    excess = np.asarray(ratio, dtype=float) - 1
    return np.divide(np.log1p(excess), excess, out=np.ones_like(excess), where=excess != 0) / alpha_slow


def peak_gap(ratio: ArrayLike) -> Floats:
    """Equation 13. r^(-1 / (r - 1)) is written as an exponential, which keeps the limit at a ratio of 1."""
    return np.exp(-peak_time(1.0, ratio)) * (1 - 1 / np.asarray(ratio))


def area(alpha_slow: float, ratio: ArrayLike) -> Floats:
    """Equation 16: the gap's integral over all time."""
    return (np.asarray(ratio) - 1.0) / (alpha_slow * np.asarray(ratio))


@dataclass(frozen=True)
class RateFit:
    alpha_slow: float
    alpha_fast: float
    ratio: float
    r2: float
    problem: str | None  # why the rates should not be trusted


def fit_rates(time: ArrayLike, gap: ArrayLike, change: float = 1.0) -> RateFit:
    """Least-squares rates of equation 5, for a gap observed at times since a change of size `change`."""
    t, observed = np.asarray(time, dtype=float), np.asarray(gap, dtype=float)
    known = np.isfinite(t) & np.isfinite(observed) & (t >= 0)
    t, observed = t[known], observed[known]
    if len(np.unique(t)) < 5:
        raise UserError("Fitting two rates needs the gap at five or more times from 0 on.", "bad_argument")
    span = t.max()

    def misfit(logs: Floats) -> Floats:
        return change * gap_at(t, np.exp(logs[0]) / span, np.exp(logs[1])) - observed

    starts = [(slow, ratio) for slow in (-3.0, 0.0, 2.0, 4.0) for ratio in (0.1, 1.0, 3.0)]
    best = min((least_squares(misfit, start, bounds=([-9, 0], [9, 9])) for start in starts), key=lambda fit: fit.cost)
    alpha_slow, ratio = float(np.exp(best.x[0]) / span), float(np.exp(best.x[1]))
    spread = float(((observed - observed.mean()) ** 2).sum())
    r2 = 1 - 2 * best.cost / spread if spread else float("nan")
    problem = None
    if observed.max() <= 0:
        problem = "the gap is never positive"
    elif not r2 >= GOOD_FIT_R2:
        problem = f"R² is below {GOOD_FIT_R2}"
    elif peak_time(alpha_slow, ratio) > span:
        problem = "the curve ends before its peak, which leaves the slow rate open"
    return RateFit(alpha_slow, alpha_slow * ratio, ratio, r2, problem)


# --- The two channels, simulated step by step on noisy feedback.


def simulate(
    alpha_slow: float, ratios: ArrayLike, noise: float, reading: Reading, *, n_seeds: int, rng: np.random.Generator
) -> Floats:
    """Fast minus slow estimate after the state goes from 0 to 1. Shape (ratios, seeds, time).

    Both channels first settle on the old state, for as long as they are then followed.
    """
    steps = int(np.ceil(6 / alpha_slow))
    alpha_fast = alpha_slow * np.asarray(ratios, dtype=float)[:, None]
    fast, slow = np.zeros((len(alpha_fast), n_seeds)), np.zeros(n_seeds)
    gaps = []
    states = np.repeat([0, 1], steps)
    feedbacks = ((rng.random((2 * steps, n_seeds)) < noise) != states[:, None]).astype(float)
    for state, feedback in zip(states.tolist(), feedbacks, strict=True):
        if state:
            gaps.append(fast - slow)
        fast = fast + alpha_fast * (feedback - fast)
        slow = slow + alpha_slow * ((feedback if reading == "feedback" else state) - slow)
    return np.stack(gaps, axis=-1)


# --- The gap curves that the theory is fitted to: those of the stored studies, or a user's own.

_TIME_COLUMNS = ("time", "t", "epoch", "lag", "trial", "step")

Curves = dict[str, tuple[str, pd.DataFrame]]  # by key: the title and the curve


def fingerprint(request: Request) -> str:
    return digest(sorted(each.run.run_id for each in _measured(request)))


def _measured(request: Request) -> list[Archived]:
    """The stored results that may hold a system's curve, without the outdated ones."""
    store, studies = request.store, {system.study for system in SYSTEMS}
    if store is None:
        return []
    return [each for each in archived(store) if each.origin.study in studies and _is_current(store, each)]


def _is_current(store: Store, stored: Archived) -> bool:
    if stored.why_outdated(store):
        return False
    with suppress(DamagedResult):  # of which `stored_curves` tells
        if (stored.origin.study, stored.run.params["basis"]) == ("networks", "paper"):
            return is_current(stored.result(store), selections(store))
    return True


def stored_curves(request: Request) -> tuple[Curves, list[Note]]:
    """Of each system that has a stored result on real data, and notes."""
    if request.store is None:
        return {}, []
    results, notes = [], []
    for each in _measured(request):
        try:
            results.append((each.origin.study, each.result(request.store)))
        except DamagedResult as error:
            notes.append(
                Note(f"{error} Its curve is left out: run the {each.origin.study} study again.", "damaged_result")
            )
    found = {system: closest_to_paper(system, results) for system in SYSTEMS}
    return {s.key: (s.title, result.tables[s.curve].frame) for s, result in found.items() if result}, notes


def own_curve(path: Path | Table, settings: Settings) -> tuple[Curves, list[Note]]:
    table = Table(path.name, path.cells, settings) if isinstance(path, Table) else read_table(path, settings)
    gap = table.numbers(table.column(settings.gap_column))
    column = next(filter(None, map(table.find, _TIME_COLUMNS)), None)
    if column is None:
        table.note(
            Note(
                f"No column is called {', '.join(_TIME_COLUMNS)}, so the rows count as steps from 0.", "no_time_column"
            )
        )
    time = table.numbers(column) if column else np.arange(len(table))
    curve = pd.DataFrame({"x": time, "mean": gap}).dropna().groupby("x", as_index=False).mean()
    return {"fit": (Path(path.name).stem, curve)}, table.notes


# --- The theory's figures.

READING_TITLES = {"feedback": "Both channels see the feedback", "truth": "The slow channel sees the truth"}


def agreement(alpha_slow: float, ratios: Floats, peaks: Floats, noisy: Mapping[str, Floats], noise: float) -> Figure:
    curve, peak = axes = panels(2)
    time = np.linspace(0, 4 / alpha_slow, 200)
    fast, slow = 1 - np.exp(-5 * alpha_slow * time), 1 - np.exp(-alpha_slow * time)
    curve.plot(time, fast, color=FEEDBACK, label="fast channel")
    curve.plot(time, slow, color=TRUTH, label="slow channel")
    curve.fill_between(time, slow, fast, color=GAP, alpha=0.3, linewidth=0, label="gap")
    curve.set(xlabel="steps since the change", ylabel="estimate of the state", title="A ratio of 5")
    peak.plot(ratios, peak_gap(ratios), color=INK, label="closed form")
    peak.plot(ratios, peaks, "o", color=GAP, ms=3, label="simulated, no noise")
    for (reading, values), color in zip(noisy.items(), (FEEDBACK, TRUTH), strict=True):
        peak.plot(ratios, values, "--", color=color, label=f"{noise:.0%} noise, slow sees {reading}")
    log_scale(peak)
    peak.set(xlabel="ratio of the rates", ylabel="peak gap", title="Closed form against simulation")
    legend(curve)
    legend(peak)
    return Figure.of(axes, "The two-timescale learner (simulated). With noise, a peak is the mean of the runs' peaks.")


def phase_diagram(ratios: Floats, noises: Floats, peaks: Mapping[str, Floats]) -> Figure:
    axes = panels(2, sharey=True)
    for ax, (reading, grid) in zip(axes, peaks.items(), strict=True):
        cells = ax.pcolormesh(ratios, noises, grid, cmap="Oranges", vmin=0, vmax=1, rasterized=True)
        log_scale(ax)
        ax.set(xlabel="ratio of the rates", ylabel="noise rate", title=READING_TITLES[reading])
        ax.figure.colorbar(cells, ax.inset_axes((1.04, 0, 0.05, 1)), label="peak of the mean gap")
    return Figure.of(axes, "The phase diagram (simulated), under both readings of the model.")


def placement(curves: Mapping[str, pd.DataFrame], fits: Mapping[str, RateFit], change: float) -> Figure:
    *axes, on_curve = panels(len(fits) + 1)
    ratios = np.geomspace(1, max(50, *(fit.ratio for fit in fits.values())), 100)
    on_curve.plot(ratios, change * peak_gap(ratios), color=FEEDBACK)
    for ax, (name, fit), color in zip(axes, fits.items(), SERIES, strict=False):
        curve = curves[name][curves[name]["x"] >= 0]
        if "low" in curve:
            ax.fill_between(curve["x"], curve["low"], curve["high"], color=GAP, alpha=0.18, linewidth=0)
        ax.plot(curve["x"], curve["mean"], color=GAP, label="observed")
        ax.plot(curve["x"], change * gap_at(curve["x"], fit.alpha_slow, fit.ratio), "--", color=INK, label="fitted")
        ax.set(xlabel="epochs or trials", ylabel="gap", title=literal(name) + (" (bad fit)" if fit.problem else ""))
        zero_line(ax)
        fill = "white" if fit.problem else color
        on_curve.plot(fit.ratio, curve["mean"].max(), "o", color=color, markerfacecolor=fill, label=literal(name))
    legend(axes[0])
    log_scale(on_curve)
    on_curve.set(xlabel="fitted ratio of the rates", ylabel="observed peak gap", title="On the ratio curve")
    legend(on_curve)
    return Figure.of(
        on_curve, "The two rates fitted to each gap curve. A hollow point is a bad fit: its ratio means little."
    )


# --- The theory's results: how the closed forms hold, and where measured curves fall on them.

VERSION = 2
READINGS: tuple[Reading, ...] = ("feedback", "truth")


def analyze(request: Request, settings: Settings) -> StudyResult:
    """Hold the closed forms against simulation, and fit the two rates to observed curves."""

    def runs(ratios: Floats, noise: float, reading: Reading) -> Floats:
        n_seeds = settings.seeds if noise else 1
        return simulate(settings.alpha_slow, ratios, noise, reading, n_seeds=n_seeds, rng=generator("theory", noise))

    most = 1 / settings.alpha_slow  # beyond it the fast rate passes 1, which exists only in continuous time
    ratios = np.geomspace(1, most, 40)
    values: dict[str, Value] = {}
    for key, spaced in (("peak_r2", ratios), ("peak_r2_linear", np.linspace(1, most, 40))):
        peaks = runs(spaced, 0, "feedback").max(axis=(1, 2))
        values[key] = 1 - ((peaks - peak_gap(spaced)) ** 2).sum() / ((peaks - peaks.mean()) ** 2).sum()
    clean = runs(ratios, 0, "feedback").max(axis=(1, 2))
    noisy = {reading: runs(ratios, settings.noise, reading).max(axis=2).mean(axis=1) for reading in READINGS}
    values |= {f"peak_at_equal_rates.slow_sees_{reading}": peaks[0] for reading, peaks in noisy.items()}
    values["least_peak_at_unequal_rates"] = clean[1:].min()

    grid_ratios, grid_noises = np.geomspace(1, most, 20), np.linspace(0, 0.475, 20)
    phases = {
        reading: np.array([runs(grid_ratios, noise, reading).mean(axis=1).max(axis=1) for noise in grid_noises])
        for reading in READINGS
    }
    # Of the mean curve: the peak of a single run rises with noise whatever the learner does.
    values["peak_change_with_noise"] = (phases["feedback"][-1] - phases["feedback"][0]).mean()
    phase_table = pd.DataFrame(
        {"slow_sees": reading, "noise": noise, "ratio": ratio, "peak_gap": grid[i, j]}
        for reading, grid in phases.items()
        for i, noise in enumerate(grid_noises)
        for j, ratio in enumerate(grid_ratios)
    )
    tables = {"phase_diagram": ResultTable(phase_table, "The phase diagram (simulated)", in_report=False)}
    drawn = {
        "agreement": agreement(settings.alpha_slow, ratios, clean, dict(noisy.items()), settings.noise),
        "phase_diagram": phase_diagram(grid_ratios, grid_noises, dict(phases.items())),
    }
    findings = [
        f"The closed form predicts the peak gap of the simulated learner with R² = {show(values['peak_r2'])} over "
        f"log-spaced ratios ({show(values['peak_r2_linear'])} over evenly spaced ones).",
        f"With equal rates and {settings.noise:.0%} noise, the simulated peak gap is {show(noisy['feedback'][0])} if "
        f"both channels see the feedback, and {show(noisy['truth'][0])} if the slow one sees the truth, as the "
        "paper's equations have it.",
    ]

    curves, notes = own_curve(request.path, settings) if request.path else stored_curves(request)
    fits = {key: fit_rates(curve["x"], curve["mean"], settings.change) for key, (_, curve) in curves.items()}
    for key, fit in fits.items():
        values |= {f"{key}.{name}": getattr(fit, name) for name in ("alpha_slow", "alpha_fast", "ratio", "r2")}
        values[f"{key}.fits"] = fit.problem is None
    if fits:
        named = {curves[key][0]: fit for key, fit in fits.items()}
        rows = [(name, f.alpha_slow, f.alpha_fast, f.ratio, f.r2, f.problem or "good") for name, f in named.items()]
        headings = ["curve", "slow rate", "fast rate", "ratio", "R²", "fit"]
        tables["fits"] = ResultTable(pd.DataFrame(rows, columns=headings), "The two rates, fitted to observed gaps")
        drawn["placement"] = placement(dict(curves.values()), named, settings.change)
        verdicts = (
            f"{name}: a bad fit, since {fit.problem}" if fit.problem else f"{name}: a ratio of {fit.ratio:.2f}"
            for name, fit in named.items()
        )
        findings.append(f"Fitted to observed gap curves. {'. '.join(verdicts)}.")
    source = request.path.name if request.path else "closed forms and simulation"
    return StudyResult(source, "own" if request.path else "paper", values, findings, tables, drawn, notes)
