"""A leaderboard's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from truthgap.results.comparison import BASELINE
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    critical_difference,
    literal,
    panels,
    zero_line,
)
from truthgap.stats import mean_band
from truthgap.sweeps.leaderboard.plan import MAJORITY
from truthgap.sweeps.leaderboard.standings import Measure, Standings


def ranks(standings: Standings, measure: Measure) -> Figure:
    ranking = standings.rankings[measure]
    ties = ranking.ties if standings.has_seeds else [(0, len(ranking.ranks) - 1)]
    if not standings.has_seeds:
        bars = "One seed cannot tell any pair apart."
    elif not ranking.can_tell:
        bars = "The datasets are too few to tell any pair apart."
    else:
        tests = f"signed-rank tests of all {len(ranking.pairs)} pairs, Holm-corrected"
        bars = f"Recipes that share no bar differ reliably ({tests})."
    colours = (
        f" Teal and orange names are reliably better and worse than {BASELINE} by both accuracies, in the tables' "
        "tests, which are corrected for those comparisons alone."
        if standings.table["verdict"].abs().sum()
        else ""
    )
    caption = f"Mean ranks by {measure.title}: {standings.where}. {bars}{colours}"
    return critical_difference(ranking.ranks, ties, caption, _colours(standings))


def accuracy_against_time(standings: Standings) -> dict[str, Figure]:
    """Empty if no run has its time recorded."""
    table = standings.table[standings.table["cpu_seconds"] > 0].drop(MAJORITY, errors="ignore")
    if table.empty:
        return {}
    (ax,) = panels(height=max(3.2, 0.9 + 0.17 * len(table)), width=8.2)
    seconds, accuracy, colours = table["cpu_seconds"], table["test_acc"], _colours(standings)
    ax.vlines(
        seconds, accuracy - (table["lead"] - table["low"]), accuracy + (table["high"] - table["lead"]), NULL, lw=1
    )
    ax.axhline(standings.table.at[BASELINE, "test_acc"], color=FEEDBACK, linestyle="--", linewidth=0.8, label=BASELINE)
    by_cost = table.sort_values("cpu_seconds")
    front = by_cost[by_cost["test_acc"] >= by_cost["test_acc"].cummax()]
    ax.step(front["cpu_seconds"], front["test_acc"], where="post", color=TRUTH, lw=1, label="best for the time")
    ax.scatter(seconds, accuracy, s=22, c=[colours.get(name, FEEDBACK) for name in table.index], zorder=3)
    ax.set(xscale="log", xlabel="CPU seconds for all settings on one dataset", ylabel="mean test accuracy")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    _name_at_the_side(ax, seconds, accuracy, colours)
    caption = (
        f"Accuracy against CPU time: {standings.where}. A vertical line is the 95% interval of the difference from "
        f"{BASELINE}."
    )
    return {f"{standings.condition.key}_time": Figure.of(ax, caption)}


def gap(by_recipe: pd.DataFrame, rhos: pd.DataFrame) -> Figure:
    """`rhos` has a row a dataset."""
    axes = panels(3)
    for ax, column, title in zip(axes, ("test_acc_last", "test_acc"), ("Last epoch", "Stopped early"), strict=False):
        for is_network, own in by_recipe.groupby("is_network"):
            style = (GAP, "o", "networks") if is_network else (INK, "s", "estimators")
            ax.scatter(own["aug_norm"], own[column], s=18, color=style[0], marker=style[1], label=style[2], alpha=0.8)
        ax.set(title=title, xlabel="mean AUG_norm", ylabel="mean test accuracy")
    axes[1].sharey(axes[0])
    axes[0].autoscale()
    axes[1].legend()
    names = {
        "last_epoch": "last\nepoch",
        "stopped": "stopped\nearly",
        "beyond_validation": "matched, given\nvalidation",
    }
    spread = np.linspace(-0.25, 0.1, len(rhos))
    for place, key in enumerate(names):
        mean, low, high = np.clip(mean_band(rhos[key]), -1, 1)
        axes[2].scatter(place + spread, rhos[key], s=9, color=NULL)
        axes[2].plot([place + 0.22] * 2, [low, high], [place + 0.22], [mean], "o", color=INK, ms=4)
    axes[2].set_xticks(range(len(names)), names.values())
    axes[2].set(title="Within each dataset", ylabel="rho of gap and accuracy", ylim=(-1.05, 1.05))
    zero_line(axes[2])
    return Figure.of(
        axes,
        "Gap against accuracy. Left and middle: a point a recipe. Right: a point a dataset, with the mean's interval.",
    )


def _colours(standings: Standings) -> dict[str, str]:
    better, worse = (dict.fromkeys(standings.with_verdict(sign), colour) for sign, colour in ((1, TRUTH), (-1, GAP)))
    return {BASELINE: INK} | better | worse


def _name_at_the_side(ax: Axes, x: pd.Series, y: pd.Series, colours: Mapping[str, str]) -> None:
    """In one column, in the order of `y`, since dozens of names beside their points would cover each other."""
    line = {"arrowstyle": "-", "color": NULL, "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 3}
    for name, height in zip(y.sort_values().index, np.linspace(0.02, 0.98, len(y)), strict=True):
        ax.annotate(
            literal(name),
            (x[name], y[name]),
            (1.06, height),
            textcoords="axes fraction",
            va="center",
            color=colours.get(name, INK),
            weight="bold" if name in colours else "normal",
            arrowprops=line,
        )
