"""What a leaderboard found: its standings, figures and findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from truthgap import stats
from truthgap.base.errors import Note, counted, listing
from truthgap.results.comparison import BASELINE
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    critical_difference,
    house_style,
    literal,
    panels,
    zero_line,
)
from truthgap.results.formatting import show, show_interval
from truthgap.results.result import ResultTable, Section, StudyResult, joined, prefixed
from truthgap.stats import mean_band
from truthgap.stats.ranks import Ranking, against_baseline, least_datasets, rank
from truthgap.sweeps.config import LeaderboardConfig
from truthgap.sweeps.leaderboard.plan import CLEAN, REAL_ERRORS, TOLD, Condition, Method, Task

# --- The standings under each condition. The unit is the dataset: seeds are averaged first.

_VERDICTS = {1: "better", -1: "worse"}


@dataclass(frozen=True)
class Standings:
    condition: Condition
    accuracies: pd.DataFrame  # a row a dataset, a column a recipe
    ranking: Ranking
    table: pd.DataFrame  # a row a recipe, best first

    @property
    def can_tell(self) -> bool:
        """Whether the datasets are enough for a test against dense to pass."""
        return len(self.accuracies) >= least_datasets(len(self.table) - 1)

    @property
    def where(self) -> str:
        return f"{self.condition.title}, {counted(len(self.accuracies), 'dataset')}"

    def with_verdict(self, verdict: int) -> list[str]:
        return list(self.table.index[self.table["verdict"] == verdict])


def make_standings(scores: pd.DataFrame, condition: Condition) -> Standings:
    """`scores` has a row for each task and recipe."""
    own = scores[scores["condition"] == condition.key]
    results = ["test_acc", "test_acc_last", "cpu_seconds"]
    means = own.groupby(["dataset", "recipe"], sort=False)[results].mean()
    accuracies = means["test_acc"].unstack()[own["recipe"].unique()]
    ranking = rank(accuracies)
    parts = [
        ranking.ranks.rename("rank"),
        means.groupby("recipe").mean(),
        against_baseline(accuracies, BASELINE),
        own.groupby("recipe")[["n_runs", "n_failed"]].sum(),
    ]
    return Standings(condition, accuracies, ranking, pd.concat(parts, axis=1).loc[ranking.ranks.index])


def standings_section(standings: Standings, told: Sequence[str]) -> Section:
    key, table = standings.condition.key, standings.table
    values = {
        "n_datasets": len(standings.accuracies),
        "best": ", ".join(_leaders(standings.table, told)),
        "friedman_p": standings.ranking.friedman_p,
        "n_beat_dense": len(standings.with_verdict(1)) if standings.can_tell else None,
    }
    kept = ("rank", "test_acc", "lead", "holm_p", "cpu_seconds", "n_failed")
    values |= {f"{recipe}.{name}": table.at[recipe, name] for recipe in table.index for name in kept}
    caption = (
        f"{_opening(standings.where)}. Test accuracy is the mean over datasets, with setting and epoch chosen on noisy "
        f"validation labels; the lead over {BASELINE} stopped early has its 95% interval. CPU seconds are for all "
        "settings on one dataset."
    )
    by_dataset = standings.accuracies[table.index].T.rename_axis(columns=None).reset_index(allow_duplicates=True)
    tables = {
        key: ResultTable(_readable(standings), caption),
        f"{key}_by_dataset": ResultTable(by_dataset, f"Test accuracy: {standings.where}", in_report=False),
        f"{key}_pairs": ResultTable(standings.ranking.pairs, f"Every pair: {standings.where}", in_report=False),
    }
    return Section({f"{key}.{name}": value for name, value in values.items()}, [_finding(standings, told)], tables)


def overview_section(conditions: Sequence[Standings], told: Sequence[str]) -> Section:
    """Every condition side by side, and the sentence that sums them up. Each dataset of each counts once."""
    tables, weights = [each.table for each in conditions], [len(each.accuracies) for each in conditions]
    weighted = [table[["rank", "test_acc", "cpu_seconds"]] * n for table, n in zip(tables, weights, strict=True)]
    overall = (pd.concat(weighted).groupby(level=0, sort=False).sum(skipna=False) / sum(weights)).round(12)
    overall = overall.sort_values("rank", kind="stable")
    columns = {"mean rank": overall["rank"].map("{:.1f}".format)} if len(conditions) > 1 else {}
    for each, table in zip(conditions, tables, strict=True):
        marks = table["verdict"].map({1: " +", -1: " -"}).fillna("")
        columns[each.condition.title] = (
            table["test_acc"].map("{:.3f}".format) + table["rank"].map(" ({:.1f})".format) + marks
        )
    columns["CPU s"] = _seconds(overall["cpu_seconds"])
    if (failed := pd.concat([table["n_failed"] for table in tables], axis=1).sum(axis=1)).any():
        columns["failed runs"] = failed
    caption = (
        f"Mean test accuracy (mean rank) over datasets. + and - mark what is reliably better and worse than "
        f"{BASELINE}, which is stopped early like all the others. CPU seconds are for all settings on one dataset."
    )
    frame = pd.DataFrame(columns).loc[overall.index].rename_axis("recipe").reset_index()
    leaders = _leaders(overall, told)
    findings = [_headline(conditions, overall, leaders)] if len(conditions) > 1 else []
    return Section({"best": ", ".join(leaders)}, findings, {"overview": ResultTable(frame, caption)})


def _headline(conditions: Sequence[Standings], overall: pd.DataFrame, leaders: Sequence[str]) -> str:
    first, n_datasets = leaders[0], len({name for each in conditions for name in each.accuracies.index})
    opening = f"Over {counted(n_datasets, 'dataset')} and {len(conditions)} conditions, "
    place = f"the best mean rank ({overall.at[first, 'rank']:.1f} of {len(overall)})"
    if len(leaders) > 1:
        return f"{opening}{listing(leaders, 5)} tie for {place}."
    if first == BASELINE:
        return f"{opening}{BASELINE} stopped early has {place}."
    tested = [each for each in conditions if each.can_tell]
    won = sum(first in each.with_verdict(1) for each in tested)
    proof = (
        f"it is reliably better in {won} of {counted(len(tested), 'condition')} with enough datasets for a test"
        if tested
        else "the datasets are too few for a test"
    )
    return (
        f"{opening}{first} has {place} and a mean test accuracy of {overall.at[first, 'test_acc']:.3f}, against "
        f"{overall.at[BASELINE, 'test_acc']:.3f} for {BASELINE} stopped early; {proof}."
    )


def _leaders(table: pd.DataFrame, told: Sequence[str]) -> list[str]:
    """A recipe that is told the noise is ranked, but cannot win."""
    ranks = table["rank"].drop(list(told))
    return list(ranks.index[ranks == ranks.min()])


def _finding(standings: Standings, told: Sequence[str]) -> str:
    table, leaders = standings.table, _leaders(standings.table, told)
    first, dense = table.loc[leaders[0]], table.loc[BASELINE]
    ahead = [name for name in told if table.at[name, "rank"] < first["rank"]]
    if len(leaders) > 1:
        lead = f"{listing(leaders, 5)} tie for the best mean rank ({first['rank']:.1f} of {len(table)})"
    else:
        lead = (
            f"{leaders[0]} has the best mean rank ({first['rank']:.1f} of {len(table)}) and a mean test accuracy of "
            f"{first['test_acc']:.3f}"
        )
    sentence = f"{_opening(standings.where)}: {lead}{f', behind only {listing(ahead)}' if ahead else ''}"
    if BASELINE not in leaders:
        sentence += f"; {BASELINE} stopped early has {dense['rank']:.1f} and {dense['test_acc']:.3f}"
    if not standings.can_tell:
        return (
            f"{sentence}. That is only a description: the tests against {BASELINE} need at least "
            f"{least_datasets(len(table) - 1)} datasets before any can pass."
        )
    better, worse = standings.with_verdict(1), standings.with_verdict(-1)
    sentence += f". Reliably better than {BASELINE}: {listing(better) or 'none'}."
    return sentence + (f" Reliably worse: {listing(worse)}." if worse else "")


def _readable(standings: Standings) -> pd.DataFrame:
    table, others = standings.table, standings.table.drop(BASELINE)
    lead = others["lead"].map("{:+.3f}".format)
    if len(standings.accuracies) > 1:
        lead += others["low"].map(" [{:+.3f}, ".format) + others["high"].map("{:+.3f}]".format)
    record = others[["wins", "ties", "losses"]].astype(int).astype(str).agg("/".join, axis=1)
    columns = {
        "mean rank": table["rank"].map("{:.1f}".format),
        "test accuracy": table["test_acc"],
        f"lead over {BASELINE}": lead.reindex(table.index, fill_value="baseline"),
        "won/tied/lost": record,
    }
    if standings.can_tell:
        columns |= {"Holm p": others["holm_p"].map(show), "reliably": others["verdict"].map(_VERDICTS)}
    columns |= {"last epoch": table["test_acc_last"], "CPU s": _seconds(table["cpu_seconds"])}
    if table["n_failed"].any():
        columns["failed runs"] = table["n_failed"].astype(str) + " of " + table["n_runs"].astype(str)
    return pd.DataFrame(columns).loc[table.index].fillna("").rename_axis("recipe").reset_index()


def _seconds(seconds: pd.Series) -> pd.Series:
    return seconds.map("{:.2f}".format, na_action="ignore").fillna(show(None))


def _opening(text: str) -> str:
    return text[0].upper() + text[1:]


# --- A leaderboard's figures.


def ranks(standings: Standings) -> Figure:
    ranking = standings.ranking
    bars = (
        f"Recipes that share no bar differ reliably (signed-rank tests of all {len(ranking.pairs)} pairs, "
        "Holm-corrected)."
        if ranking.can_tell
        else "The datasets are too few to tell any pair apart."
    )
    colours = (
        f" Teal and orange names are reliably better and worse than {BASELINE}, by the table's tests, which are "
        "corrected for those comparisons alone."
        if standings.table["verdict"].abs().sum()
        else ""
    )
    caption = f"Mean ranks: {standings.where}. {bars}{colours}"
    return critical_difference(ranking.ranks, ranking.ties, caption, _colours(standings))


def accuracy_against_time(standings: Standings) -> dict[str, Figure]:
    """Empty if no run has its time recorded."""
    table = standings.table[standings.table["cpu_seconds"] > 0]
    if table.empty:
        return {}
    (ax,) = panels(height=max(3.2, 0.9 + 0.17 * len(table)), width=8.2)
    seconds, accuracy, colours = table["cpu_seconds"], table["test_acc"], _colours(standings)
    ax.vlines(
        seconds, accuracy - (table["lead"] - table["low"]), accuracy + (table["high"] - table["lead"]), NULL, lw=1
    )
    ax.axhline(standings.table.at[BASELINE, "test_acc"], color=FEEDBACK, linestyle="--", linewidth=0.8, label=BASELINE)
    by_cost = table.sort_values("cpu_seconds")
    front = by_cost[by_cost["test_acc"] >= by_cost["test_acc"].cummax()]
    ax.step(front["cpu_seconds"], front["test_acc"], where="post", color=TRUTH, lw=1, label="best for the time")
    ax.scatter(seconds, accuracy, s=22, c=[colours.get(name, FEEDBACK) for name in table.index], zorder=3)
    ax.set(xscale="log", xlabel="CPU seconds for all settings on one dataset", ylabel="mean test accuracy")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    _name_at_the_side(ax, seconds, accuracy, colours)
    caption = (
        f"Accuracy against CPU time: {standings.where}. A vertical line is the 95% interval of the difference from "
        f"{BASELINE}."
    )
    return {f"{standings.condition.key}_time": Figure.of(ax, caption)}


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
    axes[1].legend()
    names = {
        "last_epoch": "last\nepoch",
        "stopped": "stopped\nearly",
        "beyond_validation": "matched, given\nvalidation",
    }
    spread = np.linspace(-0.25, 0.1, len(rhos))
    for place, key in enumerate(names):
        mean, low, high = mean_band(rhos[key])
        axes[2].scatter(place + spread, rhos[key], s=9, color=NULL)
        axes[2].plot([place + 0.22] * 2, [low, high], [place + 0.22], [mean], "o", color=INK, ms=4)
    axes[2].set_xticks(range(len(names)), names.values())
    axes[2].set(title="Within each dataset", ylabel="rho of gap and accuracy", ylim=(-1.05, 1.05))
    zero_line(axes[2])
    return Figure.of(
        axes,
        "Gap against accuracy. Left and middle: a point a recipe. Right: a point a dataset, with the mean's interval.",
    )


def _colours(standings: Standings) -> dict[str, str]:
    better, worse = (dict.fromkeys(standings.with_verdict(sign), colour) for sign, colour in ((1, TRUTH), (-1, GAP)))
    return {BASELINE: INK} | better | worse


def _name_at_the_side(ax: Axes, x: pd.Series, y: pd.Series, colours: Mapping[str, str]) -> None:
    """In one column, in the order of `y`, since dozens of names beside their points would cover each other."""
    line = {"arrowstyle": "-", "color": NULL, "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 3}
    for name, height in zip(y.sort_values().index, np.linspace(0.02, 0.98, len(y)), strict=True):
        ax.annotate(
            literal(name),
            (x[name], y[name]),
            (1.06, height),
            textcoords="axes fraction",
            va="center",
            color=colours.get(name, INK),
            weight="bold" if name in colours else "normal",
            arrowprops=line,
        )


# --- The first paper's question on a wider field: among recipes, does a smaller gap go with a higher accuracy?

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
        | {heading: show_interval(stats.mean_interval(rhos[key])) for key, heading in _MEASURES.items()}
        for title, rhos in parts.items()
    )
    # As differences from the dataset's mean, so that a recipe gains nothing by having failed on a hard dataset.
    centred = means[results] - means[results].groupby(["condition", "dataset"]).transform("mean")
    by_recipe = (centred.groupby("recipe").mean() + means[results].mean()).assign(is_network=pd.Series(fair))
    across = {key: stats.spearman(by_recipe["aug_norm"], by_recipe[key]) for key in ("test_acc_last", "test_acc")}

    rhos = {key: stats.mean_interval(overall[key]) for key in _MEASURES}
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
    return Section(values, findings, {"gap": ResultTable(table, caption)}, {"gap": gap(by_recipe, overall)})


def _correlations(recipes: pd.DataFrame) -> pd.Series:
    networks = recipes[recipes["is_network"]]
    columns = {
        "last_epoch": recipes[["aug_norm", "test_acc_last"]],
        "stopped": recipes[["aug_norm", "test_acc"]],
        "networks": networks[["aug_norm", "test_acc"]],
        "matched": recipes[["matched_aug_norm", "test_acc"]],
        "beyond_validation": recipes[["matched_aug_norm", "test_acc", "noisy_val_acc"]],
    }
    return pd.Series({key: stats.spearman(*own.round(12).to_numpy().T).r for key, own in columns.items()})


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


# --- What a leaderboard found, with its failures and its method.


def get_conditions(tasks: Sequence[Task]) -> list[Condition]:
    return list(dict.fromkeys(task.condition for task in tasks))


def make_outcome(
    scores: pd.DataFrame,
    config: LeaderboardConfig,
    tasks: Sequence[Task],
    methods: Sequence[Method],
    missing: Sequence[Note],
) -> StudyResult:
    """`scores` has a row for each task and method; `missing` says which data could not be had."""
    conditions = get_conditions(tasks)
    standings = [make_standings(scores, condition) for condition in conditions]
    told = [method.name for method in methods if method.is_told]
    counts = {"n_recipes": len(methods), "n_datasets": scores["dataset"].nunique(), "budget": config.budget}
    sections = [Section(counts, notes=_method(config, tasks, methods)), overview_section(standings, told)]
    with house_style():
        for each in standings:
            drawn = {f"{each.condition.key}_ranks": ranks(each), **accuracy_against_time(each)}
            sections += [standings_section(each, told), Section(figures=drawn)]
        sections.append(gap_and_accuracy(scores, conditions, methods))
    numbers = pd.concat({each.condition.key: each.table for each in standings}, names=["condition", "recipe"])
    exported = {
        "standings": ResultTable(numbers.reset_index(), "The standings, unrounded", in_report=False),
        "scores": ResultTable(scores, "What was chosen for each recipe, dataset, noise and seed", in_report=False),
    }
    return joined(config.name, "own", [*sections, _failures(scores), Section(tables=exported, notes=list(missing))])


def _failures(scores: pd.DataFrame) -> Section:
    failed = scores[scores["n_failed"] > 0]
    if failed.empty:
        return Section({"n_failed": 0})
    table = pd.DataFrame(
        {
            "recipe": recipe,
            "failed runs": own["n_failed"].sum(),
            "counted as 0": own["setting"].isna().sum(),
            "datasets": listing(own["dataset"].unique(), 6),
            "cause": cause,
        }
        for (recipe, cause), own in failed.groupby(["recipe", "cause"], sort=False)
    )
    total = int(failed["n_failed"].sum())
    finding = (
        f"Failed runs: {total:,} of {scores['n_runs'].sum():,}, by {listing(failed['recipe'].unique())}. A recipe "
        "chooses among its other settings, and where none is left its accuracy counts as 0."
    )
    caption = "Failures. A diverged run is final; the same command tries any other again."
    return Section({"n_failed": total}, [finding], {"failures": ResultTable(table, caption)})


def _method(config: LeaderboardConfig, tasks: Sequence[Task], methods: Sequence[Method]) -> list[Note]:
    """How the leaderboard was made, in sentences."""
    seeds = {
        is_real: len({each.seed for each in tasks if (each.condition == REAL_ERRORS) == is_real})
        for is_real in (False, True)
    }
    real = listing(dict.fromkeys(each.dataset.name for each in tasks if each.condition == REAL_ERRORS))
    rows = f"{config.max_rows:,}" if config.max_rows else "all"
    notes = [
        Note(
            f"Settings a recipe: {config.budget}, its default and a fixed spread over its own search space. Epochs: "
            f"{config.epochs}. Seeds: {seeds[False] or seeds[True]}. Most rows a dataset: {rows}, split 60/20/20.",
            "budget",
        ),
        Note(
            "For each dataset, noise and seed, a recipe's setting and epoch are those of its best accuracy on noisy "
            f"validation labels. So {BASELINE} is stopped early. True labels only score the result, on the test rows.",
            "selection_rule",
        ),
        Note(
            "Reliably means p < 0.05 in a two-sided signed-rank test over datasets, Holm-corrected within the "
            "condition.",
            "significance",
        ),
    ]
    if real:
        notes.append(Note(f"Real errors: {real}. Seeds for these: {seeds[True]}.", "real_errors"))
    if any(method.settings[0].needs_noise for method in methods):
        marked = f", except in rows marked {TOLD}, which cannot win" if any(each.is_told for each in methods) else ""
        notes.append(
            Note(
                f"A recipe that needs the noise's rate or matrix estimates it from the given labels{marked}.",
                "estimated_noise",
            )
        )
    if short := [f"{each.name} ({len(each.settings)})" for each in methods if len(each.settings) < config.budget]:
        notes.append(
            Note(
                f"With fewer settings, since their key `search` offers no more: {listing(short)}.",
                "fewer_settings",
                names=short,
            )
        )
    return notes
