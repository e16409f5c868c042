"""The picture of a run's training dynamics: its data map (Swayamdipta et al. 2020), and its curves."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from truthgap.base.style import FEEDBACK, GAP, INK, NULL, house_style

MAX_POINTS = 20_000


def plot_dynamics(table: pd.DataFrame, curves: pd.DataFrame, stop_epoch: int | None) -> Figure:
    with house_style():
        figure = Figure((9.0, 5.2), layout="constrained")
        panels = ["changes", "dispute", *(["gain"] if curves["shared_gain"].notna().any() else []), "agreement"]
        axes = figure.subplot_mosaic([["map", panel] for panel in panels])
        _plot_map(axes["map"], table)
        _plot_curves({panel: axes[panel] for panel in panels}, curves, stop_epoch)
    return figure


def _plot_map(ax: Axes, table: pd.DataFrame) -> None:
    step = max(1, -(-len(table) // MAX_POINTS))
    shown = table.iloc[::step]  # evenly along the ranking
    is_suspect = shown["suggested_label"] != shown["given_label"]
    size = 12 if len(shown) < 3000 else 4
    for rows, color, label in ((~is_suspect, NULL, "label kept"), (is_suspect, GAP, "another label suggested")):
        points = shown[rows]
        ax.scatter(points["variability"], points["confidence"], size, color, alpha=0.7, linewidths=0, label=label)
    ax.set(
        title=f"{len(table):,} training rows" + (f", one in {step} shown" if step > 1 else ""),
        xlabel="Variability: its standard deviation over the epochs",
        ylabel="Confidence: mean probability of the given label",
        xlim=(0, None),
        ylim=(-0.02, 1.02),
    )
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.11), ncols=2, markerscale=1.6)


def _plot_curves(axes: dict[str, Axes], curves: pd.DataFrame, stop_epoch: int | None) -> None:
    changes, agreement = axes["changes"], axes["agreement"]
    epochs, shares = curves["epoch"], curves["prediction_changes"].astype(float)
    changes.plot(epochs, shares, color=INK)
    changes.set(
        title=f"Stop at epoch {stop_epoch}" if stop_epoch else "No stopping epoch", ylabel="Predictions\nchanged"
    )
    # The first epochs change most rows, which would flatten the rest.
    highest_later = shares.iloc[len(shares) // 10 + 3 :].max()
    changes.set_ylim(0, min(1, 1.8 * highest_later) if highest_later > 0 else None)
    axes["dispute"].plot(epochs, curves["dispute"], color=INK)
    axes["dispute"].set(ylabel="Dispute", ylim=(0, None))
    agreement.plot(epochs, curves["agreement"], color=FEEDBACK)
    agreement.set(xlabel="Epoch", ylabel="Predicted\nas given")
    if gain := axes.get("gain"):
        gain.axhline(0, color=NULL, linewidth=1)
        gain.plot(epochs, curves["shared_gain"], color=INK)
        gain.set(ylabel="Shared\ngain")
    for ax in axes.values():
        if ax is not changes:
            ax.sharex(changes)
        ax.tick_params(labelbottom=ax is agreement)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        if stop_epoch:
            ax.axvline(stop_epoch, color=GAP, linestyle="--", linewidth=1)
