"""What any sweep shows in depth: which recipes are better, and what the gap says of them."""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from truthgap import stats
from truthgap.analyses.networks import figures
from truthgap.analyses.networks.data import Condition, Experiment, averaging, get_unit, under
from truthgap.base.errors import Note, counted, listing
from truthgap.metrics import ONSET_THRESHOLD, aug_norm
from truthgap.results.comparison import BASELINE, MIN_DATASETS, MIN_SEEDS, TOLD_NOTE, condition_name
from truthgap.results.figures import critical_difference
from truthgap.results.formatting import show, show_interval, show_p
from truthgap.results.result import Keyed, ResultTable, Section, prefixed
from truthgap.stats import SIGNIFICANCE, slope
from truthgap.stats.ranks import against_baseline, compare_methods, least_datasets, rank

# --- Which recipes are reliably better in one condition: over datasets or, on a single dataset, over seeds. All are
# stopped early on noisy validation.

MAX_RECIPES = 30
_ONE_SEED = "With one seed, that is only a description."


def recipes_compared(experiment: Experiment, condition: Condition) -> Section:
    runs = under(experiment.finished, condition)
    scores, balanced = _scores(runs, "test_acc_best"), _scores(runs, "test_balanced_acc_best")
    if scores.shape[1] < 2:
        return Section()
    where = f"At {condition_name(*condition)}"
    if scores.shape[1] > MAX_RECIPES:
        return Section(
            notes=[Note(f"{where} there are no ranks: they take at most {MAX_RECIPES} recipes.", "too_many_recipes")]
        )
    if get_unit(runs) == "seed":
        return _over_seeds(experiment, scores, balanced, f"{where} on {runs['dataset'].iloc[0]}")
    if len(scores) < MIN_DATASETS:
        return Section(
            notes=[Note(f"{where} there are no ranks: they take {MIN_DATASETS} datasets or more.", "too_few_datasets")]
        )
    section = _over_datasets(experiment, scores, balanced, where, runs["seed"].nunique())
    last_ranks = rank(_scores(runs, "test_acc")).ranks
    section.values |= {f"{variant}.last_epoch_rank": value for variant, value in last_ranks.items()}
    return section


def _scores(runs: pd.DataFrame, result: str) -> pd.DataFrame:
    """A row a dataset, or a seed if there is one dataset; a column a recipe."""
    return runs.pivot_table(index=get_unit(runs), columns="variant", values=result, dropna=False)


def _holds_when_balanced(balanced: pd.DataFrame, first: str, second: str) -> bool:
    """A lead in accuracy may come from answering the commonest class. It counts unless balanced accuracy turns it."""
    return not round((balanced[first] - balanced[second]).mean(), 12) < 0


def _over_datasets(
    experiment: Experiment, scores: pd.DataFrame, balanced: pd.DataFrame, where: str, n_seeds: int
) -> Section:
    ranking = rank(scores)
    leaders, overall = ranking.leaders, "Friedman" if scores.shape[1] > 2 else "Wilcoxon"
    values = {"friedman_p": ranking.friedman_p, **{f"{name}.rank": value for name, value in ranking.ranks.items()}}
    names = listing(map(experiment.spoken, leaders))
    place = "share first rank" if leaders[1:] else "has the best mean rank"
    finding, ties = f"{where}, over {len(scores)} datasets, {names} {place}", ranking.ties
    if not ranking.can_tell:
        bars = f"Telling these recipes apart takes {least_datasets(len(ranking.pairs))} datasets or more."
        finding += f". That is not tested. {bars}"
    elif n_seeds < MIN_SEEDS:
        bars, ties = _ONE_SEED, [(0, scores.shape[1] - 1)]
        finding += f". {bars}"
    else:
        beaten = [
            name
            for name in ranking.ranks.index
            if all(name in ranking.better_than(each) and _holds_when_balanced(balanced, each, name) for each in leaders)
        ]
        finding += f" ({overall} {show_p(ranking.friedman_p)})." if ranking.friedman_p <= 1 else "."
        finding += f" Reliably worse: {listing(map(experiment.spoken, beaten), MAX_RECIPES) or 'no recipe'}."
        bars = "Recipes that share no bar differ reliably, by Holm-corrected Wilcoxon tests."
    if balanced.notna().all(axis=None):
        by_balanced = rank(balanced)
        values |= {f"{name}.balanced_rank": value for name, value in by_balanced.ranks.items()}
        if not set(by_balanced.leaders) & set(leaders):
            finding += f" By balanced accuracy, {listing(map(experiment.spoken, by_balanced.leaders))} ranks first."
    caption = f"{where}: mean rank by test accuracy, stopped early, over {len(scores)} datasets. {bars}"
    diagram = critical_difference(ranking.ranks.rename(experiment.label), ties, caption + _told(experiment, scores))
    tests = _pairwise(experiment, ranking.pairs, "Wilcoxon tests of test accuracy, stopped early.")
    return Section(values, [finding], tests, {"critical_difference": diagram})


def _over_seeds(experiment: Experiment, scores: pd.DataFrame, balanced: pd.DataFrame, where: str) -> Section:
    if len(scores) < MIN_SEEDS:
        return Section(
            notes=[Note(f"{where}, one seed allows no test of the differences. Sweep more seeds.", "one_seed")]
        )
    order = scores.mean().sort_values(ascending=False, kind="stable").index
    tests = compare_methods(scores, list(combinations(order, 2)), "seed")
    pairs = tests[["first", "second", "lead", "p", "holm_p"]].rename(columns={"lead": "mean_difference"})
    behind = pairs.loc[(pairs["first"] == order[0]) & (pairs["holm_p"] < SIGNIFICANCE), "second"]
    beaten = [name for name in behind if _holds_when_balanced(balanced, order[0], name)]
    best, worse = experiment.spoken(order[0]), listing(map(experiment.spoken, beaten), MAX_RECIPES)
    verdict = f"{best} is reliably better than {worse}" if worse else "the best mean is not reliably above any other"
    if turned := [name for name in behind if name not in beaten]:
        verdict += f"; by balanced accuracy it is behind {listing(map(experiment.spoken, turned), MAX_RECIPES)}"
    finding = (
        f"{where}, {verdict}. With one dataset "
        f"the tests are over its {len(scores)} seeds (paired t, Holm-corrected), and say nothing of other data."
    )
    caption = "Paired t-tests over seeds of test accuracy, stopped early."
    return Section({}, [finding], _pairwise(experiment, pairs, caption))


def _pairwise(experiment: Experiment, pairs: pd.DataFrame, caption: str) -> dict[str, ResultTable]:
    told = experiment.told_among([*pairs["first"], *pairs["second"]])
    return {"pairwise_tests": ResultTable(pairs, caption + told, in_report=False)}


def against_early_stopping(experiment: Experiment, condition: Condition) -> Section:
    """Each recipe against the cheapest remedy, dense stopped on noisy validation, when it is stopped that way too."""
    runs = under(experiment.finished, condition)
    if BASELINE not in set(runs["variant"]):
        return Section()
    last, stopped, unit = _scores(runs, "test_acc"), _scores(runs, "test_acc_best"), get_unit(runs)
    gain = round((stopped[BASELINE] - last[BASELINE]).mean(), 12) + 0.0  # never -0.0
    units, where = counted(len(stopped), unit), f"At {condition_name(*condition)}"
    finding = f"{where}, stopping dense early on noisy validation changes its test accuracy by {show(gain)} on average."
    section = Section({"early_stopping_gain": gain, "n_beat_early_stopping": None})
    if stopped.shape[1] == 1:
        return section.add(Section(findings=[finding]))

    balanced, tests = _scores(runs, "test_balanced_acc_best"), against_baseline(stopped, BASELINE, unit)
    least = least_datasets(len(tests)) if unit == "dataset" else MIN_SEEDS
    is_tested = len(stopped) >= least and runs["seed"].nunique() >= MIN_SEEDS
    if is_tested:
        ahead = [name for name in tests.index[tests["verdict"] > 0] if _holds_when_balanced(balanced, name, BASELINE)]
        better = listing(map(experiment.spoken, ahead), MAX_RECIPES) or "no recipe"
        finding += f" Reliably better than that when stopped too, tested over {units}: {better}."
        section.values["n_beat_early_stopping"] = len(ahead)
    elif len(stopped) < least:
        finding += f" Whether a recipe beats that cannot be tested on {units}: it takes {least}."
    else:
        finding += " One seed cannot show whether a recipe beats that."

    def lead(scores: pd.DataFrame, variant: str) -> str:
        return show_interval(stats.mean_interval(scores[variant] - scores[BASELINE], within=(-1, 1)))

    rows = [
        {
            "recipe": experiment.label(variant),
            "both stopped early": lead(stopped, variant),
            f"{unit}s ahead": f"{tests.at[variant, 'wins']} of {len(stopped)}",
            **({"Holm p": tests.at[variant, "holm_p"]} if is_tested else {}),
            "balanced, both stopped": lead(balanced, variant),
            "both at the last epoch": lead(last, variant),
        }
        for variant in tests.index
    ]
    caption = f"{where}: lead over dense in test accuracy. Mean and 95% interval over {units}."
    section.add_table("early_stopping", rows, caption + _told(experiment, last))
    section.findings.append(finding)
    return section


def _told(experiment: Experiment, scores: pd.DataFrame) -> str:
    return f" {TOLD_NOTE}" if experiment.told & set(scores) else ""


# --- What the gap says about memorisation, and about accuracy.


def hidden_memorisation(experiment: Experiment) -> Section:
    """A network that has learnt the truth has a gap near minus the noise rate, so clipping hides what these show."""
    runs = under(experiment.finished, experiment.noisiest)
    headings = {"aug_norm": "AUG norm", "gap": "last gap", "matched_gap": "last matched gap", "memorised": "memorised"}
    medians = under(experiment.means, experiment.noisiest).groupby("variant")[list(headings)].median()
    caption = (
        f"At {condition_name(*experiment.noisiest)}: the gap against equally noisy validation labels, and the share of "
        "flipped training rows predicted as their wrong label"
    )
    table = medians.round(3).rename(index=experiment.label, columns=headings).rename_axis("recipe").reset_index()
    told = f" {TOLD_NOTE}" if experiment.told & set(medians.index) else ""
    spread = "Means and 95% intervals" if runs[get_unit(runs)].nunique() > 1 else "One seed"
    return Section(
        {
            f"{variant}.{name}": medians.at[variant, name]
            for variant in medians.index
            for name in ("matched_gap", "memorised")
        },
        tables={"memorisation": ResultTable(table, f"{caption}. {averaging(runs)}{told}")},
        figures={"memorisation": figures.memorisation(experiment, runs, f"{caption}. {spread}.{told}")},
    )


def gap_against_accuracy(experiment: Experiment) -> Section:
    means = under(experiment.means, experiment.noisiest)
    within = means[["aug_norm", "val_acc"]] - means.groupby("dataset")[["aug_norm", "val_acc"]].transform("mean")
    if means["dataset"].nunique() < MIN_DATASETS or np.allclose(within["aug_norm"], 0):
        return Section()
    (slope, p), (test_slope, test_p) = (
        stats.within_slope(means["aug_norm"], means[outcome], means["dataset"]) for outcome in ("val_acc", "test_acc")
    )
    rho = stats.spearman(means["aug_norm"], means["val_acc"])
    values = prefixed("gap_slope", slope) | prefixed("gap_slope_test", test_slope) | prefixed("gap_spearman", rho)
    section = Section(values | {"gap_slope_p": p, "gap_slope_test_p": test_p})
    if np.isnan(p):
        section.notes.append(
            Note("Recipes differ in AUG_norm on too few datasets to say how accuracy goes with it.", "too_few_datasets")
        )
        return section
    section.findings.append(
        f"Within a dataset, validation accuracy changes by {show_interval(slope)} for each unit of AUG_norm. "
        f"The gap contains validation accuracy, so test accuracy is the fairer outcome: {show_interval(test_slope)}."
    )
    told = experiment.told_among(means["variant"])
    section.figures["gap_against_accuracy"] = figures.gap_against_accuracy(means, within, told)
    return section


# --- Predict a run's late regime from its first epochs.

EARLY_EPOCHS = 15
LATE_FROM = 35
FOLDS = 5

Floats = NDArray[np.float64]


def early_features(train: Floats, val: Floats) -> pd.DataFrame:
    """The 14 features, from accuracies of shape (runs, epochs). The paper does not list its own."""
    train, val = train[:, :EARLY_EPOCHS], val[:, :EARLY_EPOCHS]
    gap = train - val
    features: dict[str, Floats] = {}
    for name, curve in {"gap": gap, "train": train, "val": val}.items():
        features |= {f"{name}_last": curve[:, -1], f"{name}_mean": curve.mean(axis=1), f"{name}_slope": slope(curve)}
    return pd.DataFrame(features).assign(
        gap_max=gap.max(axis=1),
        gap_sd=gap.std(axis=1),
        gap_aug=aug_norm(gap),
        val_drop=val.max(axis=1) - val[:, -1],
        val_best_epoch=val.argmax(axis=1) + 1,
    )


def memorises_late(train: Floats, val: Floats) -> NDArray[np.bool_]:
    return (train - val)[:, LATE_FROM - 1 :].mean(axis=1) > ONSET_THRESHOLD


def out_of_fold(features: pd.DataFrame, late: NDArray[np.bool_], groups: pd.Series | None = None) -> Floats:
    """Each run's predicted chance, from a logistic regression that saw neither it nor, with `groups`, its group."""
    folds = (
        StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(features, late)
        if groups is None
        else GroupKFold(min(FOLDS, groups.nunique())).split(features, groups=groups)
    )
    values, probs = features.to_numpy(), np.zeros(len(late))
    for seen, held in folds:
        if late[seen].all() or not late[seen].any():
            probs[held] = late[seen].mean()
        else:
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(values[seen], late[seen])
            probs[held] = model.predict_proba(values[held])[:, 1]
    return probs


def early_prediction(experiment: Experiment, runs: pd.DataFrame, name: str) -> Section:
    """How well a run's first epochs predict that it memorises late."""
    runs = runs[runs["t_star"].notna()]  # a learner without epochs has no early ones
    if not len(runs) or runs["epochs"].iloc[0] < LATE_FROM:
        return Section(
            notes=[Note(f"Predicting the late regime needs runs of {LATE_FROM} epochs or more.", "too_few_epochs")]
        )
    train, val = experiment.curves(runs, "train_acc"), experiment.curves(runs, "val_acc")
    features, late = early_features(train, val), memorises_late(train, val)
    if min(late.sum(), (~late).sum()) < FOLDS:
        return Section(
            notes=[
                Note(
                    f'In "{experiment.name}" nearly all runs end in one regime, so there is none to predict.',
                    "one_regime",
                )
            ]
        )
    trials = {
        "": ("14 features", "runs", features, None),
        "_slope": ("gap slope alone", "runs", features[["gap_slope"]], None),
    }
    if runs["dataset"].nunique() > 1:
        trials["_new_datasets"] = ("14 features", "datasets", features, runs["dataset"])
        trials["_slope_new_datasets"] = ("gap slope alone", "datasets", features[["gap_slope"]], runs["dataset"])
    section, rows = Section(), list[dict[str, object]]()
    for suffix, (predictors, held_out, columns, groups) in trials.items():
        probs = out_of_fold(columns, late, groups)
        auc = Keyed(f"early_auc{suffix}", roc_auc_score(late, probs))
        brier = Keyed(f"early_brier{suffix}", brier_score_loss(late, probs))
        rows.append({"predictors": predictors, "held out": held_out, "AUC": auc, "Brier score": brier})
    rows.append({"predictors": "the base rate alone", "held out": "nothing", "AUC": 0.5, "Brier score": late.var()})
    caption = f"Predicting a mean gap above 0.05 from epoch {LATE_FROM} on: "
    caption += f'{late.sum()} of {len(late)} runs of "{experiment.name}".'
    section.add_table(name, rows, caption)
    section.record(early_n=len(late))
    unseen = f", and {show(section.values['early_auc_new_datasets'])} on unseen datasets" if len(trials) > 2 else ""
    section.findings.append(
        f'In "{experiment.name}", epochs 1 to {EARLY_EPOCHS} predict which runs memorise late with an AUC of '
        f"{show(section.values['early_auc'])}{unseen}."
    )
    return section
