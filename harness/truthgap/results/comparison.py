"""Compare recipes on a table of runs, on the datasets and seeds that they share. Seeds are averaged first."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from truthgap.base.errors import Note, counted, listing
from truthgap.results.formatting import show, show_interval
from truthgap.stats import SHARE, Interval, mean_band

BASELINE = "dense"
MEASURABLE_GAP = 0.005
MIN_DATASETS = 3  # for ranks
MIN_SEEDS = 2  # for calling a difference reliable
CONDITION = ["noise_type", "noise_rate"]
RESULTS = [
    *("aug_norm", "t_star", "val_acc", "test_acc", "test_acc_best", "test_acc_oracle"),
    *("gap", "matched_gap", "matched_aug_norm", "memorised", "macs", "t_star_censored"),
    *("test_acc_lost", "test_balanced_acc", "test_balanced_acc_best", "collapsed", "collapsed_best", "majority_acc"),
]
# Earlier releases did not record these. An average of the runs that have them would be of other runs than the rest.
_OF_ALL_OR_NONE = ("test_balanced_acc", "test_balanced_acc_best", "collapsed", "collapsed_best", "majority_acc")
TOLD_MARK = "*"
TOLD_NOTE = f"{TOLD_MARK} Told the true noise, which the other recipes are not."
T_STAR_NOTE = (
    'T* is "none" if the gap never stayed above 0.05, and "> x" if it did in only some of the runs that decide it. '
    "A network can memorise much before that."
)
COLUMNS_NOTE = (
    "Memorised: the share of wrong training labels that the last epoch predicts. Test accuracy is given at the last "
    "epoch and stopped early on noisy validation; lost is what not stopping costs. Balanced: the mean recall of the "
    "classes, stopped early. Beats dense: the share of datasets, with both stopped early."
)
BY_DATASET_NOTE = "Means over seeds, the best first. Brackets are 95% intervals over seeds of test accuracy."
_CELL = ["dataset", "seed"]
_MAX_CASES = 4

Cells = frozenset[tuple[object, ...]]


def comparable(runs: pd.DataFrame) -> pd.DataFrame:
    """The finished runs by which each recipe is judged, with the columns `complete` and `told_noise`.

    In each condition the complete recipes keep just the datasets and seeds that they share. An incomplete one
    keeps all its own, and is to be compared with no other.
    """
    return _comparable(_finished(runs))


def _comparable(finished: pd.DataFrame) -> pd.DataFrame:
    variants = finished["variant"].tolist()
    cells = list(zip(finished["dataset"].tolist(), finished["seed"].tolist(), strict=True))
    complete, kept = np.zeros(len(finished), dtype=bool), np.ones(len(finished), dtype=bool)
    for rows in finished.groupby(CONDITION).indices.values():
        by_variant: dict[str, set[tuple[object, ...]]] = defaultdict(set)
        for row in rows:
            by_variant[variants[row]].add(cells[row])
        shared = _shared([frozenset(own) for own in by_variant.values()])
        is_complete = {variant: own >= shared for variant, own in by_variant.items()}
        complete[rows] = [is_complete[variants[row]] for row in rows]
        kept[rows] = [not complete[row] or cells[row] in shared for row in rows]
    table = finished.assign(complete=complete)[kept]
    for name in _OF_ALL_OR_NONE:
        if table[name].hasnans:
            is_whole = table[name].notna().groupby([table[key] for key in (*CONDITION, "variant")]).transform("all")
            table[name] = table[name].where(is_whole)
    return table


def _finished(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs[runs["status"] == "finished"].reset_index(drop=True)
    table = table.reindex(columns=table.columns.union([*RESULTS, "seed", "knows_noise"], sort=False))
    dtypes = table.dtypes.to_dict()
    for name in (*RESULTS, "noise_rate"):
        if dtypes[name] != np.float64:  # the table's own `astype` would take all its columns apart
            table[name] = table[name].astype(float)
    table["seed"] = table["seed"].fillna(0)
    # Natural noise is one condition, whatever share of each dataset's labels is wrong.
    natural = table["noise_type"] == "natural"
    if natural.any():
        table.loc[natural, "noise_rate"] = round(table[natural].groupby("dataset")["noise_rate"].first().mean(), 4)
    lost = (table["test_acc_best"] - table["test_acc"]).round(12)
    return table.assign(told_noise=table["knows_noise"] == "told", test_acc_lost=lost)


def _cells(runs: pd.DataFrame) -> Cells:
    return frozenset(zip(runs["dataset"], runs["seed"], strict=True))


def _n_datasets(cells: Cells) -> int:
    return len({dataset for dataset, _ in cells})


def _shared(recipes: list[Cells]) -> Cells:
    """The datasets and seeds that most recipes have, where a recipe has a vote for each dataset that it ran on."""
    voters = _voters(recipes)
    votes: Counter[tuple[object, ...]] = Counter()
    for cells in voters:
        votes.update(dict.fromkeys(cells, _n_datasets(cells)))
    half = sum(map(_n_datasets, voters)) / 2
    usual = frozenset(cell for cell, count in votes.items() if count > half)
    first, *others = sorted(voters, key=lambda cells: (-len(cells & usual), -len(cells), sorted(map(str, cells))))
    # Should fewer than two have them all, the two that come nearest decide, unless that gives up more than it gains.
    both = usual & first & others[0] if others else frozenset()
    n_rivals = sum(cells >= both for cells in others) if _n_datasets(both) >= MIN_DATASETS else 1
    return both if n_rivals * _n_datasets(both) > _n_datasets(usual or first) / 2 else first


def _voters(recipes: list[Cells]) -> list[Cells]:
    """Recipes that have too few runs to be ranked or tested do not outvote those that have enough."""
    ranked = [cells for cells in recipes if _n_datasets(cells) >= MIN_DATASETS]
    tested = [cells for cells in recipes if len(cells) > 1]
    return next((group for group in (ranked, tested) if len(group) > 1), recipes)


def dataset_means(runs: pd.DataFrame) -> pd.DataFrame:
    """Of `comparable` runs, a row for each condition, variant and dataset: the mean over seeds."""
    by_dataset = runs.groupby([*CONDITION, "variant", "dataset"], sort=False)
    means, marks = by_dataset[RESULTS].mean(), by_dataset[["complete", "told_noise"]].all()
    return pd.concat([means, marks], axis=1).reset_index()


def rank_on_each_dataset(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each dataset, condition and variant: means over seeds, in the order of their `place`.

    That is by test accuracy stopped early, whose interval is `low` to `high`. A recipe with fewer seeds than most may
    have been lucky, so it comes after the others.
    """
    cell = ["dataset", *CONDITION]
    finished = _finished(runs)
    by_recipe = finished.groupby([*cell, "variant"])
    table = by_recipe[RESULTS].mean().assign(seeds=by_recipe.size(), told_noise=by_recipe["told_noise"].all())
    by_seed = finished.groupby([*cell, "variant", "seed"])["test_acc_best"].mean().unstack()
    _, table["low"], table["high"] = mean_band(by_seed.T, within=SHARE)
    table["has_few_seeds"] = table["seeds"] < table["seeds"].groupby(cell).transform("median")
    merit = table["test_acc_best"].round(12).fillna(0) - 2 * table["has_few_seeds"]
    table["place"] = merit.groupby(cell).rank(method="min", ascending=False).astype(int)
    return table.reset_index().sort_values([*cell, "place"], kind="stable", ignore_index=True)


def readable_by_dataset(ranked: pd.DataFrame) -> pd.DataFrame:
    """`rank_on_each_dataset`'s table as people read it."""
    rows = list(ranked.itertuples())
    shown = {
        "dataset": ranked["dataset"],
        "noise": [condition_name(row.noise_type, row.noise_rate) for row in rows],
        "recipe": [marked(row.variant, row.told_noise) for row in rows],
        "seeds": ranked["seeds"],
        "stopped early": [show_interval(Interval(row.test_acc_best, row.low, row.high)) for row in rows],
        "balanced": ranked["test_balanced_acc_best"],
        "last epoch": ranked["test_acc"],
        "memorised": ranked["memorised"].map("{:.0%}".format, na_action="ignore"),
        "AUG norm": ranked["aug_norm"].round(3),
    }
    return pd.DataFrame(shown).dropna(axis=1, how="all")


def compare(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition and variant, the complete ones first: medians over datasets, and shares of datasets."""
    finished = _finished(runs)
    judged, keys = _comparable(finished), [*CONDITION, "variant"]
    means = dataset_means(judged)
    means["has_gap"] = means["aug_norm"] > MEASURABLE_GAP
    # A censored T* is only a lower bound. The median is one too, if it would move with them.
    means["t_star_most"] = means["t_star"] + (means["t_star_censored"] > 0)
    means["collapsed_best"] = (means["collapsed_best"] >= 0.5).where(means["collapsed_best"].notna()).astype(float)
    accuracies = ["test_acc", "test_acc_best", "test_acc_lost", "test_balanced_acc", "test_balanced_acc_best"]
    over_datasets, by_recipe = means.groupby(keys, sort=False), judged.groupby(keys, sort=False)
    table = over_datasets[["aug_norm", "t_star", "t_star_most", "memorised", "val_acc", *accuracies]].median()
    above = _above_baseline(judged, finished, ["test_acc_best", "test_acc"]).reindex(table.index)
    table = table.assign(
        datasets=over_datasets.size(),
        has_gap=over_datasets["has_gap"].mean(),
        complete=over_datasets["complete"].all(),
        told_noise=over_datasets["told_noise"].all(),
        above_dense=above["test_acc_best"],
        above_dense_last=above["test_acc"],
        n_collapsed=over_datasets["collapsed_best"].sum(min_count=1),
        t_star_censored=table["t_star_most"] > table["t_star"],
        runs=by_recipe.size(),
        seeds=by_recipe["seed"].nunique(),
        epochs=by_recipe["epochs"].max() if "epochs" in judged else np.nan,
    )
    columns = ["datasets", "aug_norm", "t_star", "has_gap", "memorised", "val_acc", *accuracies]
    columns += ["above_dense", "above_dense_last", "n_collapsed"]
    table = table[[*columns, "t_star_censored", "complete", "told_noise", "runs", "seeds", "epochs"]].reset_index()
    return table.sort_values([*CONDITION, "complete"], ascending=[True, True, False], kind="stable", ignore_index=True)


def _above_baseline(judged: pd.DataFrame, finished: pd.DataFrame, results: list[str]) -> pd.DataFrame:
    """The share of datasets on which each recipe is ahead, over the seeds that it shares with the baseline."""
    keys = [*CONDITION, *_CELL]
    others = judged.loc[judged["variant"] != BASELINE, [*keys, "variant", *results]]
    if others.empty:
        return pd.DataFrame(columns=results, dtype=float)
    baseline = finished[finished["variant"] == BASELINE].groupby(keys)[results].mean().add_prefix("baseline_")
    pairs = others.merge(baseline.reset_index(), on=keys)
    leads = pairs.assign(**{name: pairs[name] - pairs[f"baseline_{name}"] for name in results})
    is_ahead = leads.groupby([*CONDITION, "variant", "dataset"])[results].mean() > 1e-9
    return is_ahead.groupby([*CONDITION, "variant"]).mean()


def caveats(runs: pd.DataFrame) -> list[Note]:
    """Which runs diverged; and for each condition, which recipes collapsed or are incomplete, and what is left out."""
    finished = _finished(runs)
    n_finished, notes = finished.groupby(CONDITION).size(), []
    if len(diverged := runs[runs["status"] == "diverged"]):
        names = listing(sorted(set(diverged["variant"] + " on " + diverged["dataset"])), 6)
        notes.append(
            Note(
                f"{counted(len(diverged), 'run')} diverged, marked failed: {names}. Try a lower learning_rate.",
                "diverged",
            )
        )
    judged = _comparable(finished)
    if "run_hash" in runs and (n_old := int(finished["test_balanced_acc"].isna().sum())):
        notes.append(
            Note(
                f"An earlier release stored {counted(n_old, 'run')} without balanced accuracy, so their recipes show "
                "none. To get it, sweep into a new store.",
                "no_balanced_accuracy",
                n=n_old,
            )
        )
    for condition, own in judged.groupby(CONDITION):
        where, shared = f"At {condition_name(*condition)}", _cells(own[own["complete"]])
        if own["collapsed"].any() or own["collapsed_best"].any():
            notes += _collapse_notes(dataset_means(own), where)
        for variant, rows in own[~own["complete"]].groupby("variant"):
            notes.append(
                Note(
                    f"{where}, {spoken(variant, rows['told_noise'].all())} is incomplete: it has "
                    f"{len(_cells(rows) & shared)} of the {counted(len(shared), 'run')} on which recipes are compared. "
                    "It is not ranked.",
                    "incomplete_recipe",
                )
            )
        if n_unshared := n_finished[condition] - len(own):
            notes.append(
                Note(
                    f"{where}, left out for a dataset or seed that others lack: {counted(n_unshared, 'run')}.",
                    "unshared_runs",
                )
            )
    return notes


def _collapse_notes(means: pd.DataFrame, where: str) -> list[Note]:
    """The recipes that answer one class nearly always, in half of a dataset's seeds or more. Accuracy hides that."""
    notes, remaining = [], means
    for result, when in (("collapsed_best", "stopped early"), ("collapsed", "at the last epoch")):
        has_collapsed = remaining[result] >= 0.5
        collapsed, remaining = remaining[has_collapsed], remaining[~has_collapsed]
        cases = [
            f"{listing(own['variant'], 4)} on {dataset} (where the commonest class has {own['majority_acc'].max():.3f})"
            for dataset, own in collapsed.groupby("dataset")
        ]
        if cases:
            rest = f"; and on {counted(len(cases) - _MAX_CASES, 'more dataset')}" if cases[_MAX_CASES:] else ""
            notes.append(
                Note(
                    f"{where}, {when}, these answer one class nearly always: {'; '.join(cases[:_MAX_CASES])}{rest}.",
                    result,
                    names=sorted(set(collapsed["variant"])),
                )
            )
    return notes


def condition_name(noise_type: str, noise_rate: float) -> str:
    return "natural noise" if noise_type == "natural" else f"{noise_rate * 100:.3g}% {noise_type} noise"


def describe_basis(comparison: pd.DataFrame) -> str:
    """What the figures of one condition's complete recipes are: `median over 4 datasets`."""
    first = comparison.iloc[0]
    if first["datasets"] > 1:
        return f"median over {first['datasets']} datasets"
    return f"mean over {first['seeds']} seeds" if first["seeds"] > 1 else "one seed"


def marked(variant: str, told_noise: bool) -> str:
    return f"{variant} {TOLD_MARK}" if told_noise else variant


def spoken(variant: str, told_noise: bool) -> str:
    """`marked`, for a sentence."""
    return f"{variant} (told the noise)" if told_noise else variant


def show_t_star(epoch: float, censored: bool, epochs: float) -> str:
    """A censored T* stands at the last epoch, which is not when anything happened."""
    if censored:
        return "none" if epoch >= epochs else f"> {epoch:.1f}"
    return show(epoch) if pd.isna(epoch) else f"{epoch:.1f}"


def readable(comparison: pd.DataFrame) -> pd.DataFrame:
    """`compare`'s table with headings, marks and shares as people read them."""
    rows = list(comparison.itertuples())
    shares = {
        name: comparison[name].map("{:.0%}".format, na_action="ignore").astype(object)
        for name in ("has_gap", "memorised", "above_dense", "above_dense_last")
        if name in comparison
    }
    table = comparison.assign(
        variant=[marked(row.variant, row.told_noise) + ("" if row.complete else " (incomplete)") for row in rows],
        t_star=[show_t_star(row.t_star, row.t_star_censored, row.epochs) for row in rows],
        **shares,
    ).round({"aug_norm": 3, "test_acc_lost": 3})
    headings = {
        "noise_type": "noise",
        "noise_rate": "rate",
        "variant": "recipe",
        "datasets": "datasets",
        "aug_norm": "AUG norm",
        "t_star": "T*",
        "has_gap": "with gap",
        "memorised": "memorised",
        "val_acc": "val acc",
        "test_acc": "last epoch",
        "test_acc_best": "stopped early",
        "test_acc_lost": "lost",
        "test_balanced_acc_best": "balanced",
        "above_dense": "beats dense",
        "above_dense_last": "beats dense, last epochs",
    }
    return table[[name for name in headings if name in table]].rename(columns=headings)


def legend(comparison: pd.DataFrame) -> list[str]:
    """What the columns and marks in `readable`'s table mean."""
    notes = {"t_star_censored": T_STAR_NOTE, "told_noise": TOLD_NOTE}
    return [COLUMNS_NOTE, *(note for column, note in notes.items() if comparison[column].any())]
