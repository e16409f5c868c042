"""Runs on a dataset that brings its own test set, reported as image benchmarks are: by epoch, and at the best one."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from truthgap.analyses.networks.data import Experiment, config_recipes, is_run_of, under
from truthgap.base.config import BUILTIN, read_yaml
from truthgap.datasets.images import ImageSource
from truthgap.results.comparison import condition_name
from truthgap.results.figures import Figure, legend, literal, panels
from truthgap.results.result import Keyed, Section

FULL_PROTOCOL = "cifar10n_full"
# Wei et al. (2022) on the labels `worst`, by rule: the best test accuracy over 100 epochs.
PUBLISHED = {
    "cross_entropy": 0.777,
    "forward_correction": 0.798,
    "co_teaching": 0.838,
    "elr": 0.836,
    "dividemix": 0.926,
}
_ALL_IMAGES, _ALL_TEST_IMAGES = 50_000, 10_000
_COLUMNS = {"last epoch": "test_acc", "stopped early": "test_acc_best", "best test epoch (oracle)": "test_acc_max"}
_MAX_PANELS = 6


def own_test_set(experiment: Experiment) -> Section:
    """Nothing, unless some runs of the leading condition were scored on such a set after each epoch."""
    section, runs = Section(), under(experiment.finished, experiment.noisiest)
    if "test_acc_max" not in runs or runs["test_acc_max"].isna().all():
        return section
    runs = runs[runs["test_acc_max"].notna()]
    comparable = _of_full_protocol(experiment)
    rows = []
    for (dataset, variant), own in runs.groupby(["dataset", "variant"]):
        prefix = f"own_test.{dataset}.{variant}." if runs["dataset"].nunique() > 1 else f"own_test.{variant}."
        row: dict[str, object] = {"dataset": dataset, "recipe": experiment.label(str(variant))}
        row |= {heading: Keyed(prefix + result, own[result].mean()) for heading, result in _COLUMNS.items()}
        if comparable:
            is_comparable = own["run_id"].isin(comparable).any()
            row["published (oracle)"] = PUBLISHED[own["rule"].iloc[0]] if is_comparable else np.nan
        rows.append(row)
    caption = (
        f"Accuracy on the dataset's own test set at {condition_name(*experiment.noisiest)}, as the mean over seeds. "
        "The oracle chooses its epoch on that test set, so it overstates what a method gives."
    )
    if comparable:
        caption += " The published figures are those of Wei et al. (2022), who hold no images out."
    section.add_table("own_test_set", rows, caption + experiment.told_among(runs["variant"]))
    section.figures["test_accuracy"] = _by_epoch(experiment, runs)
    return section


def _of_full_protocol(experiment: Experiment) -> set[str]:
    """The ids of the runs that follow CIFAR-10N's protocol. No other may stand beside its figures."""
    config = read_yaml(BUILTIN / "configs" / f"{FULL_PROTOCOL}.yaml")
    (source,) = (ImageSource(**entry) for entry in config["datasets"])
    wanted = {
        "data_source": source.title,
        "n_rows": _ALL_IMAGES,
        "n_test_rows": _ALL_TEST_IMAGES,
        "validation_share": source.validation,
        "noise_type": "natural",
        "epochs": config["epochs"],
    }
    runs = [run for run in experiment.selection.runs if all(run.params.get(k) == str(v) for k, v in wanted.items())]
    recipes = config_recipes(config) if runs else []
    return {run.run_id for run in runs if any(is_run_of(run, recipe) for recipe in recipes)}


def _by_epoch(experiment: Experiment, runs: pd.DataFrame) -> Figure:
    datasets = list(runs.groupby("dataset"))[:_MAX_PANELS]
    axes = panels(len(datasets), sharey=True)
    for ax, (dataset, of_dataset) in zip(axes, datasets, strict=False):
        for variant, own in of_dataset.groupby("variant"):
            curves = experiment.curves(own, "test_acc")
            epochs, label = np.arange(1, curves.shape[1] + 1), literal(experiment.label(str(variant)))
            (line,) = ax.plot(epochs, curves.mean(axis=0), label=label, marker="o" if len(epochs) == 1 else None)
            ax.fill_between(epochs, curves.min(axis=0), curves.max(axis=0), color=line.get_color(), alpha=0.15, lw=0)
        ax.set(xlabel="epoch", ylabel="test accuracy", title=literal(str(dataset)))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes[0])
    seeds = "The mean over seeds, with their range shaded." if runs["seed"].nunique() > 1 else "One seed."
    return Figure.of(axes, f"Test accuracy after each epoch. {seeds}{experiment.told_among(runs['variant'])}")
