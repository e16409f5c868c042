"""What the gap says about memorisation, and about accuracy."""

import numpy as np
import pandas as pd
from statsmodels.api import OLS

from truthgap import stats
from truthgap.analyses.figures import GAP, INK, Figure, literal, panels, scatter_with_fit, zero_line
from truthgap.analyses.networks.experiment import Experiment, under
from truthgap.analyses.networks.ranking import LEAST_DATASETS
from truthgap.analyses.result import ResultTable, prefixed
from truthgap.analyses.sections import Section
from truthgap.comparison import condition_name
from truthgap.formatting import show_interval

MOST_LINES = 9


def hidden_memorisation(experiment: Experiment) -> Section:
    """A network that has learnt the truth has a gap near minus the noise rate, so clipping hides what these show."""
    runs = under(experiment.finished, experiment.noisiest)
    headings = {"aug_norm": "AUG norm", "gap": "last gap", "matched_gap": "last matched gap", "memorised": "memorised"}
    medians = under(experiment.means, experiment.noisiest).groupby("variant")[list(headings)].median()
    axes = panels(2, height=3.2, width=9.6)
    for ax, name, label in zip(axes, ("matched_gap", "memorised"), ("matched gap", "memorised share"), strict=True):
        for variant, own in list(runs.groupby("variant"))[:MOST_LINES]:
            mean, low, high = stats.mean_band(experiment.unit_curves(own, name))
            epochs = np.arange(1, len(mean) + 1)
            (line,) = ax.plot(epochs, mean, label=literal(variant))
            ax.fill_between(epochs, low, high, color=line.get_color(), alpha=0.07, linewidth=0)
        ax.set(xlabel="epoch", ylabel=label)
    zero_line(axes[0])
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
    caption = (
        f"At {condition_name(*experiment.noisiest)}: the gap against equally noisy validation labels, and the share of "
        "flipped training rows predicted as their wrong label"
    )
    table = medians.rename(columns=headings).rename_axis("recipe").reset_index()
    return Section(
        {
            f"{variant}.{name}": medians.at[variant, name]
            for variant in medians.index
            for name in ("matched_gap", "memorised")
        },
        tables={"memorisation": ResultTable(table, f"{caption}. Medians over datasets.")},
        figures={"memorisation": Figure.of(axes, f"{caption}. Means and 95% intervals.")},
    )


def fixed_effects(means: pd.DataFrame, outcome: str) -> tuple[stats.Interval, float]:
    """The slope of `outcome` on AUG_norm within datasets and its p, with errors clustered by dataset."""
    design = np.column_stack([means["aug_norm"], pd.get_dummies(means["dataset"], dtype=float)])
    clusters = {"groups": pd.factorize(means["dataset"])[0]}
    fit = OLS(means[outcome].to_numpy(), design).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    with np.errstate(invalid="ignore"):  # the errors of the datasets' own intercepts are not defined
        return stats.Interval(float(fit.params[0]), *map(float, fit.conf_int()[0])), float(fit.pvalues[0])


def gap_against_accuracy(experiment: Experiment) -> Section:
    means = under(experiment.means, experiment.noisiest)
    within = means[["aug_norm", "val_acc"]] - means.groupby("dataset")[["aug_norm", "val_acc"]].transform("mean")
    if means["dataset"].nunique() < LEAST_DATASETS or np.allclose(within["aug_norm"], 0):
        return Section()
    (slope, p), (test_slope, test_p) = fixed_effects(means, "val_acc"), fixed_effects(means, "test_acc")
    rho = stats.spearman(means["aug_norm"], means["val_acc"])
    overall, own = axes = panels(2)
    scatter_with_fit(overall, means["aug_norm"], means["val_acc"], INK)
    overall.set(xlabel="AUG_norm", ylabel="validation accuracy", title="Across datasets")
    scatter_with_fit(own, within["aug_norm"], within["val_acc"], GAP)
    own.set(xlabel="AUG_norm minus the dataset's mean", ylabel="accuracy, likewise", title="Within datasets")
    values = prefixed("gap_slope", slope) | prefixed("gap_slope_test", test_slope) | prefixed("gap_spearman", rho)
    return Section(
        values | {"gap_slope_p": p, "gap_slope_test_p": test_p},
        [
            f"Within a dataset, validation accuracy changes by {show_interval(slope)} for each unit of AUG_norm. "
            "The gap contains validation accuracy, so test accuracy is the fairer outcome: "
            f"{show_interval(test_slope)}."
        ],
        figures={"gap_against_accuracy": Figure.of(axes, "A point for each recipe on each dataset, seeds averaged.")},
    )
