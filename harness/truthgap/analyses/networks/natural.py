"""The boundary between synthetic noise and people's errors."""

import pandas as pd

from truthgap import stats
from truthgap.analyses.figures import Figure, panels
from truthgap.analyses.networks.experiment import Experiment
from truthgap.analyses.result import prefixed
from truthgap.analyses.sections import Section
from truthgap.comparison import condition_name


def image_noise(experiment: Experiment) -> Section:
    """Across recipes, within each noise: how well AUG_norm and T* go with accuracy."""
    means = experiment.means[experiment.means["noise_rate"] > 0]
    noises = pd.get_dummies(means["noise_rate"], drop_first=True, dtype=float).to_numpy().T
    section, axes = Section(), panels(2, sharey=True)
    for ax, result, label in zip(axes, ("aug_norm", "t_star"), ("AUG_norm", "T* (epochs)"), strict=True):
        section.values |= prefixed(result, stats.pearson(means[result], means["val_acc"], *noises))
        for condition, own in means.groupby(["noise_type", "noise_rate"]):
            ax.scatter(own[result], own["val_acc"], s=20, label=condition_name(*condition))
        ax.set_xlabel(label)
    axes[0].set_ylabel("validation accuracy")
    axes[0].legend()
    kind = "CIFAR-10N's human labels" if experiment.noisiest[0] == "natural" else "CIFAR-10 with synthetic noise"
    section.figures[experiment.name] = Figure.of(
        axes,
        f"{kind}: a point a recipe, seeds averaged. The recipes see features of the images: not the paper's network.",
    )
    return section
