"""What any sweep shows: its recipes compared, and their curves."""

import numpy as np

from truthgap.analyses.figures import FEEDBACK, NULL, TRUTH, Figure, band, literal, panels, shade_gap
from truthgap.analyses.networks.experiment import Experiment, under
from truthgap.analyses.result import ResultTable
from truthgap.analyses.sections import Section
from truthgap.comparison import BASELINE, compare, condition_name, readable
from truthgap.formatting import show

MOST_PANELS = 12


def overview(experiment: Experiment) -> Section:
    runs, condition = experiment.runs, experiment.noisiest
    comparison = compare(runs)
    shown = under(comparison, condition).set_index("variant")
    n_datasets = shown["datasets"].max()
    average = f"median over {n_datasets} datasets" if n_datasets > 1 else "mean over seeds"
    top = shown["test_acc"].idxmax()
    finding = (
        f"At {condition_name(*condition)}, {top} has the highest test accuracy, {show(shown.at[top, 'test_acc'])} "
        f"({average}), with an AUG_norm of {show(shown.at[top, 'aug_norm'])}"
    )
    if BASELINE in shown.index and top != BASELINE:
        dense = shown.loc[BASELINE]
        finding += f"; dense has {show(dense['test_acc'])} and {show(dense['aug_norm'])}"
    notes = []
    if n_diverged := (runs["status"] == "diverged").sum():
        notes.append(f"{n_diverged} runs diverged and are left out.")
    if experiment.n_outdated:
        notes.append(
            f"{experiment.n_outdated} runs are left out, as repeats or as made before the config or data changed."
        )
    caption = (
        "Medians over datasets of the mean over seeds. With gap: datasets with AUG_norm above 0.005. Stopped early: "
        "test accuracy at the best epoch by noisy validation. Beats dense: datasets with a higher test accuracy."
    )
    return Section(
        {f"{variant}.{key}": value for variant, row in shown.iloc[:, 2:].iterrows() for key, value in row.items()},
        [f"{finding}."],
        {"comparison": ResultTable(readable(comparison), caption)},
        {"curves": _curves(experiment, condition)},
        notes,
    )


def _curves(experiment: Experiment, condition: tuple[str, float]) -> Figure:
    runs = under(experiment.finished, condition)
    experiment.curves(runs, "gap")  # read once for all recipes, which share their stacks' files
    groups = list(runs.groupby("variant"))
    axes = panels(
        min(len(groups), MOST_PANELS), columns=3 if len(groups) in (3, 5, 6, 9) else 4, height=2.3, sharey=True
    )
    for ax, (variant, own) in zip(axes, groups, strict=False):
        train, val = experiment.unit_curves(own, "train_acc"), experiment.unit_curves(own, "val_acc")
        epochs = np.arange(1, train.shape[1] + 1)
        band(ax, epochs, train, FEEDBACK, "training, given labels")
        band(ax, epochs, val, TRUTH, "validation, true labels")
        shade_gap(ax, epochs, train.mean(axis=0), val.mean(axis=0))
        ax.set_xlabel("epoch")
        ax.set_title(literal(variant).replace(" ", "\n", 1), fontsize=9)
        ax.grid(axis="y", color=NULL, alpha=0.3)
        if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set_ylabel("accuracy")
    low, high = axes[0].get_ylim()
    axes[0].set_ylim(max(low, 0), min(high, 1))
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    units = "datasets" if runs["dataset"].nunique() > 1 else "seeds"
    rest = f" The first {MOST_PANELS} of {len(groups)} recipes." if len(groups) > MOST_PANELS else ""
    return Figure.of(axes, f"Accuracy at {condition_name(*condition)}: mean and 95% interval over {units}.{rest}")
