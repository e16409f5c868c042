"""The first paper's question on a wider field: among recipes, does a smaller gap go with a higher accuracy?"""

from collections.abc import Sequence

import pandas as pd

from truthgap import stats
from truthgap.base.errors import Note
from truthgap.results.formatting import show_interval
from truthgap.results.result import ResultTable, Section, prefixed
from truthgap.sweeps.leaderboard import figures
from truthgap.sweeps.leaderboard.plan import CLEAN, MAJORITY, Condition, Method

MIN_RECIPES, MIN_DATASETS = 5, 3
_STRENGTHS = ((0.6, "strongly"), (0.3, "moderately"), (0, "only weakly"))
# Key -> heading. A gap holds a validation accuracy, and so foretells test accuracy partly by its making: the last
# two ask what is left for someone without true labels.
_MEASURES = {
    "last_epoch": "at the last epoch",
    "stopped": "stopped early",
    "networks": "stopped, networks alone",
    "matched": "stopped, matched gap",
    "beyond_validation": "stopped, matched gap, given noisy validation",
}


def gap_and_accuracy(scores: pd.DataFrame, conditions: Sequence[Condition], methods: Sequence[Method]) -> Section:
    """Rank correlations over recipes within each dataset, then their mean over datasets."""
    fair = {each.name: not each.settings[0].is_estimator for each in methods if not each.is_told}
    fair.pop(MAJORITY, None)  # which has no gap since it learns nothing
    noisy = [condition for condition in conditions if condition != CLEAN]
    usable = scores[scores["recipe"].isin(fair) & scores["aug_norm"].notna() & (scores["condition"] != CLEAN.key)]
    if len(fair) < MIN_RECIPES or usable["dataset"].nunique() < MIN_DATASETS:
        return Section(
            notes=[
                Note(
                    f"Whether the gap predicts accuracy is asked only of {MIN_RECIPES} or more recipes on "
                    f"{MIN_DATASETS} or more noisy datasets.",
                    "too_few_recipes",
                )
            ]
        )
    results = ["aug_norm", "matched_aug_norm", "noisy_val_acc", "test_acc", "test_acc_last"]
    means = usable.groupby(["condition", "dataset", "recipe"], sort=False)[results].mean()
    means["is_network"] = means.index.get_level_values("recipe").map(fair)
    within = means.groupby(["condition", "dataset"]).apply(_correlations)
    # Conditions share their datasets, so they are averaged within each before anything is inferred.
    overall = within.groupby("dataset").mean()
    parts = {c.title: within.loc[c.key] for c in noisy if c.key in within.index} | {"all": overall}
    table = pd.DataFrame(
        {"condition": title, "datasets": len(rhos)}
        | {heading: show_interval(_mean_rho(rhos[key])) for key, heading in _MEASURES.items()}
        for title, rhos in parts.items()
    )
    # As differences from the dataset's mean, so that a recipe gains nothing by having failed on a hard dataset.
    centred = means[results] - means[results].groupby(["condition", "dataset"]).transform("mean")
    by_recipe = (centred.groupby("recipe").mean() + means[results].mean()).assign(is_network=pd.Series(fair))
    across = {key: stats.spearman(by_recipe["aug_norm"], by_recipe[key]) for key in ("test_acc_last", "test_acc")}

    rhos = {key: _mean_rho(overall[key]) for key in _MEASURES}
    values = {name: value for key, rho in rhos.items() for name, value in prefixed(f"gap.{key}_rho", rho).items()}
    values |= {"gap.across_last_epoch_rho": across["test_acc_last"].r, "gap.across_stopped_rho": across["test_acc"].r}
    last, stopped = (show_interval(stats.Interval(each.r, each.low, each.high)) for each in across.values())
    findings = [
        f"Within a dataset, a recipe's gap {_verdict(rhos['last_epoch'], 'its accuracy at the last epoch')}. Once "
        f"all are stopped early, it {_verdict(rhos['stopped'], 'accuracy')}. Among recipes of equal noisy validation "
        f"accuracy, the matched gap, which needs no true labels, {_verdict(rhos['beyond_validation'], 'accuracy')}.",
        f"Across the {len(by_recipe)} recipes' means, rho of gap and accuracy is {last} at the last epoch and "
        f"{stopped} when stopped early.",
    ]
    caption = (
        "Spearman's rho of AUG_norm and test accuracy over recipes, within a dataset: the mean and its 95% interval "
        "over datasets. Below zero, a smaller gap goes with a higher accuracy; with no relation it is zero."
    )
    return Section(values, findings, {"gap": ResultTable(table, caption)}, {"gap": figures.gap(by_recipe, overall)})


def _mean_rho(by_dataset: pd.Series) -> stats.Interval:
    return stats.mean_interval(by_dataset, within=(-1, 1))


def _correlations(recipes: pd.DataFrame) -> pd.Series:
    networks = recipes[recipes["is_network"]]
    columns = {
        "last_epoch": recipes[["aug_norm", "test_acc_last"]],
        "stopped": recipes[["aug_norm", "test_acc"]],
        "networks": networks[["aug_norm", "test_acc"]],
        "matched": recipes[["matched_aug_norm", "test_acc"]],
        "beyond_validation": recipes[["matched_aug_norm", "test_acc", "noisy_val_acc"]],
    }
    return pd.Series({key: stats.spearman_rho(*own.round(12).to_numpy().T) for key, own in columns.items()})


def _verdict(rho: stats.Interval, what: str) -> str:
    if pd.isna(rho.low):
        return f"cannot be held against {what}, since too few datasets show any difference between recipes"
    figure = f"mean rho {show_interval(rho)}"
    if rho.low <= 0 <= rho.high:
        return f"is not shown to predict {what} ({figure})"
    strength = next(word for least, word in _STRENGTHS if abs(rho.value) >= least)
    direction = (
        "a smaller gap, a higher accuracy" if rho.value < 0 else "the wrong way: a larger gap, a higher accuracy"
    )
    return f"{strength} predicts {what} ({direction}; {figure})"
