"""A leaderboard's figures."""

import numpy as np
import pandas as pd

from truthgap.results.comparison import BASELINE
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    critical_difference,
    legend,
    log_scale,
    name_columns,
    name_rows,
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
    table, colours = table.sort_values("test_acc", ascending=False, kind="stable"), _colours(standings)
    lead, time = axes = panels(2)
    rows, seconds = np.arange(len(table)), table["cpu_seconds"]
    colour = [colours.get(name, FEEDBACK) for name in table.index]
    lead.hlines(rows, table["low"], table["high"], NULL, lw=1)
    lead.scatter(table["lead"].fillna(0), rows, s=18, c=colour, zorder=3)
    zero_line(lead, vertical=True)
    lead.set_xlabel(f"lead over {BASELINE} in test accuracy")
    lead.locator_params(axis="x", nbins=3)
    is_best = (seconds == seconds.cummin()).to_numpy()  # whatever is more accurate takes longer
    time.scatter(seconds, rows, s=18, c=colour, zorder=3)
    time.scatter(seconds[is_best], rows[is_best], s=70, facecolors="none", edgecolors=INK, label="best for its time")
    log_scale(time)
    time.set_xlabel("CPU seconds for all settings on one dataset")
    legend(time)
    for ax in axes:
        name_rows(ax, table.index)
        ax.grid(axis="y", color=NULL, alpha=0.25)
    caption = f"Accuracy and CPU time: {standings.where}. A line is the 95% interval of the lead, over datasets."
    return {f"{standings.condition.key}_time": Figure.of(axes, caption)}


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
    legend(axes[0])
    names = {"last_epoch": "last epoch", "stopped": "stopped early", "beyond_validation": "matched, given validation"}
    spread = np.linspace(-0.25, 0.1, len(rhos))
    for place, key in enumerate(names):
        mean, low, high = np.clip(mean_band(rhos[key]), -1, 1)
        axes[2].scatter(place + spread, rhos[key], s=9, color=NULL)
        axes[2].plot([place + 0.22] * 2, [low, high], [place + 0.22], [mean], "o", color=INK, ms=4)
    name_columns(axes[2], names.values())
    axes[2].set(title="Within each dataset", ylabel="rho of gap and accuracy", xlim=(-0.5, 2.5), ylim=(-1.05, 1.05))
    zero_line(axes[2])
    return Figure.of(
        axes,
        "Gap against accuracy. A point is a recipe, or in the last panel a dataset, beside the mean's 95% interval.",
    )


def _colours(standings: Standings) -> dict[str, str]:
    better, worse = (dict.fromkeys(standings.with_verdict(sign), colour) for sign, colour in ((1, TRUTH), (-1, GAP)))
    return {BASELINE: INK} | better | worse
