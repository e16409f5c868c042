"""The figures of the network study."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from truthgap import stats
from truthgap.analyses.networks.data import Experiment, get_unit, under, where
from truthgap.results.comparison import BASELINE, TOLD_NOTE, condition_name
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

MAX_PANELS = 12
MAX_LINES = 9
MAX_FOREIGN_RUNS = 50

T_STAR_LABEL = "T*, or the last epoch if none"


def _epoch_axis(ax: Axes, n_epochs: int) -> None:
    ax.set_xlabel("epoch")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if n_epochs == 1:  # a line of one point draws nothing
        for line in ax.lines:
            line.set_marker("o")


def accuracy_curves(experiment: Experiment, condition: tuple[str, float]) -> Figure:
    """Training and validation accuracy by epoch, a panel a recipe."""
    runs = under(experiment.finished, condition)
    experiment.curves(runs, "gap")  # read once for all recipes, which share their stacks' files
    groups = list(runs.groupby("variant"))
    axes = panels(min(len(groups), MAX_PANELS), height=1.5, sharey=True)
    for ax, (variant, own) in zip(axes, groups, strict=False):
        train, val = experiment.unit_curves(own, "train_acc"), experiment.unit_curves(own, "val_acc")
        epochs = np.arange(1, train.shape[1] + 1)
        band(ax, epochs, train, FEEDBACK, "training, given labels", within=stats.SHARE)
        band(ax, epochs, val, TRUTH, "validation, true labels", within=stats.SHARE)
        shade_gap(ax, epochs, train.mean(axis=0), val.mean(axis=0))
        _epoch_axis(ax, len(epochs))
        ax.set(title=literal(experiment.label(variant)), ylabel="accuracy")
        ax.grid(axis="y", color=NULL, alpha=0.3)
    low, high = axes[0].get_ylim()
    axes[0].set_ylim(max(low, 0), min(high, 1))
    legend(axes[0])
    rest = f" The first {MAX_PANELS} of {len(groups)} recipes." if len(groups) > MAX_PANELS else ""
    rest += f" {TOLD_NOTE}" if experiment.told & set(runs["variant"]) else ""
    spread = f"mean and 95% interval over {get_unit(runs)}s" if len(train) > 1 else "one seed"
    return Figure.of(axes, f"Accuracy at {condition_name(*condition)}: {spread}.{rest}")


def memorisation(experiment: Experiment, runs: pd.DataFrame, caption: str) -> Figure:
    axes = panels(2)
    for ax, name, label in zip(axes, ("matched_gap", "memorised"), ("matched gap", "memorised share"), strict=True):
        for variant, own in list(runs.groupby("variant"))[:MAX_LINES]:
            band_of = stats.mean_band(experiment.unit_curves(own, name))
            mean, low, high = np.clip(band_of, 0 if name == "memorised" else -1, 1)
            epochs = np.arange(1, len(mean) + 1)
            (line,) = ax.plot(epochs, mean, label=literal(experiment.label(variant)))
            ax.fill_between(epochs, low, high, color=line.get_color(), alpha=0.07, linewidth=0)
        _epoch_axis(ax, len(epochs))
        ax.set_ylabel(label)
        legend(ax)
    zero_line(axes[0])
    n_recipes = runs["variant"].nunique()
    if n_recipes > MAX_LINES:
        caption += f" The first {MAX_LINES} of {n_recipes} recipes."
    return Figure.of(axes, caption)


def gap_against_accuracy(means: pd.DataFrame, within: pd.DataFrame, remark: str) -> Figure:
    overall, own = axes = panels(2)
    # A dataset's points go together, so the usual interval of a line would be far too narrow.
    scatter_with_fit(overall, means["aug_norm"], means["val_acc"], INK, within=stats.SHARE, independent=False)
    overall.set(xlabel="AUG_norm", ylabel="validation accuracy", title="Across datasets")
    scatter_with_fit(own, within["aug_norm"], within["val_acc"], GAP, independent=False)
    own.set(xlabel="AUG_norm minus the dataset's mean", ylabel="accuracy, likewise", title="Within datasets")
    return Figure.of(axes, f"A point for each recipe on each dataset, seeds averaged; lines are fitted.{remark}")


def prevalence(means: pd.DataFrame, counts: pd.DataFrame) -> Figure:
    bars, lines = axes = panels(2)
    rates, below = [f"{rate:.0%}" for rate in counts.index], np.zeros(len(counts))
    for name, color in (("strong", GAP), ("weak", "#f0c9a0"), ("absent", NULL)):
        bars.bar(rates, counts[name], bottom=below, color=color, label=name)
        below = below + counts[name].to_numpy()
    bars.set(xlabel="noise rate", ylabel="conditions")
    legend(bars)
    for variant, own in means.groupby("variant"):
        mean = own.groupby("noise_rate")["aug_norm"].mean()
        lines.plot(mean.index, mean, "o-", ms=3, label=variant)
    lines.set(xlabel="noise rate", ylabel="mean AUG_norm", xticks=counts.index)
    legend(lines)
    return Figure.of(axes, f"The gap in {len(means)} conditions: strong from an AUG_norm of 0.05, weak from 0.005.")


def alpha_grid(runs: pd.DataFrame, forms: Sequence[str], results: Mapping[str, str]) -> Figure:
    axes, dense = panels(3), where(runs, variant=BASELINE)
    for form, color, shift in zip(forms, SERIES[1:], (0.97, 1.03), strict=False):
        for ax, result in zip(axes, results, strict=True):
            by_seed = where(runs, model=form).pivot_table(index="seed", columns="alpha", values=result)
            if len(by_seed):
                within = stats.NOT_NEGATIVE if result == "t_star" else stats.SHARE
                mean_with_bar(ax, by_seed.columns * shift, by_seed, color, within=within, fmt="o-", ms=4, label=form)
    alphas = sorted(runs["alpha"].dropna().unique())
    for ax, (result, label) in zip(axes, results.items(), strict=True):
        ax.axhline(dense[result].mean(), color=FEEDBACK, linestyle="--", label=BASELINE)
        ax.set(xscale="log", xlabel="alpha", ylabel=T_STAR_LABEL if result == "t_star" else label)
        ax.set_xticks(alphas, map("{:g}".format, alphas))
        ax.minorticks_off()
    legend(axes[0])
    return Figure.of(axes, "The alpha grid: means over the five datasets, with 95% intervals over seeds.")


def win_rates(by_form: Mapping[str, Mapping[float, stats.Interval]]) -> Figure:
    (ax,) = panels()
    for shift, (form, wins) in zip((-0.004, 0.004), by_form.items(), strict=True):
        value, low, high = np.array([(w.value, w.low, w.high) for w in wins.values()]).T
        ax.errorbar(np.array(list(wins)) + shift, value, np.abs([value - low, high - value]), fmt="o-", label=form)
    ax.axhline(0.5, color="grey", linestyle=":")
    ax.set(xlabel="noise rate", ylabel="share of datasets won against dense", ylim=(0, 1), xticks=list(wins))
    legend(ax)
    return Figure.of(
        ax, "How often each sparse-residual form beats dense at the last epoch, with 95% Wilson intervals."
    )


def image_noise(means: pd.DataFrame, caption: str) -> Figure:
    axes = panels(2, sharey=True)
    for ax, result, label in zip(axes, ("aug_norm", "t_star"), ("AUG_norm", T_STAR_LABEL), strict=True):
        for (kind, rate, dataset), own in means.groupby(["noise_type", "noise_rate", "dataset"]):
            name = dataset if kind == "natural" else condition_name(kind, rate)
            ax.scatter(own[result], own["val_acc"], s=20, label=literal(name))
        ax.set(xlabel=label, ylabel="validation accuracy")
    legend(axes[0])
    return Figure.of(axes, caption)


def foreign_curves(runs: Sequence[pd.DataFrame]) -> Figure:
    """Each run has a row an epoch, with `train`, `val` and `gap`."""
    accuracy, gaps = axes = panels(2)
    for run in runs[:MAX_FOREIGN_RUNS]:
        accuracy.plot(run.index, run["train"], color=FEEDBACK, alpha=0.5)
        accuracy.plot(run.index, run["val"], color=TRUTH, alpha=0.5)
        gaps.plot(run.index, run["gap"], color=GAP, alpha=0.5)
    for ax, label in zip(axes, ("accuracy", "gap"), strict=True):
        _epoch_axis(ax, max(map(len, runs)))
        ax.set_ylabel(label)
    legend(accuracy, accuracy.lines[:2], ["training", "validation"])
    zero_line(gaps)
    return Figure.of(axes, f"A line a run, for up to {MAX_FOREIGN_RUNS} runs.")
