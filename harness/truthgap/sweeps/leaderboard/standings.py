"""The standings under each condition, as numbers, tables and sentences.

The unit is the dataset: seeds are averaged first. Accuracy rewards a recipe that gives up the rare classes, so every
condition is ranked by balanced accuracy too, and a verdict must hold on both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from truthgap.base.errors import counted, listing
from truthgap.results.comparison import BASELINE, MIN_SEEDS
from truthgap.results.formatting import show
from truthgap.results.result import ResultTable, Section
from truthgap.stats.ranks import Ranking, against_baseline, least_datasets, rank, rank_intervals
from truthgap.sweeps.leaderboard.plan import MAJORITY, Condition

_VERDICTS = {1: "better", -1: "worse"}


@dataclass(frozen=True)
class Measure:
    score: str  # its column among the scores
    title: str
    prefix: str  # of its rank, its tests and its files

    @property
    def rank(self) -> str:
        return f"{self.prefix}rank"


ACCURACY = Measure("test_acc", "test accuracy", "")
BALANCED = Measure("balanced_acc", "balanced accuracy", "balanced_")
MEASURES = (ACCURACY, BALANCED)


@dataclass(frozen=True)
class Standings:
    condition: Condition
    by_dataset: Mapping[Measure, pd.DataFrame]  # a row a dataset, a column a recipe
    rankings: Mapping[Measure, Ranking]
    table: pd.DataFrame  # a row a recipe, the most accurate first
    n_seeds: int
    collapsed: pd.DataFrame  # like those of `by_dataset`: whether it collapsed in half of the seeds or more

    @property
    def datasets(self) -> list[str]:
        return list(self.by_dataset[ACCURACY].index)

    @property
    def has_seeds(self) -> bool:
        return self.n_seeds >= MIN_SEEDS

    @property
    def caveat(self) -> str:
        """Why no test against dense can pass, if none can."""
        if len(self.datasets) < (least := least_datasets(len(self.table) - 1)):
            return f"That is only a description: the tests against {BASELINE} need at least {least} datasets."
        return "" if self.has_seeds else f"That is only a description: a verdict needs at least {MIN_SEEDS} seeds."

    @property
    def can_tell(self) -> bool:
        return not self.caveat

    @property
    def where(self) -> str:
        return f"{self.condition.title}, {counted(len(self.datasets), 'dataset')}, {counted(self.n_seeds, 'seed')}"

    def with_verdict(self, verdict: int, column: str = "verdict") -> list[str]:
        return list(self.table.index[self.table[column] == verdict])


def make_standings(scores: pd.DataFrame, condition: Condition) -> Standings:
    """`scores` has a row for each task and recipe."""
    own = scores[scores["condition"] == condition.key]
    n_seeds, recipes = own["seed"].nunique(), own["recipe"].unique()
    results = ["test_acc", "balanced_acc", "test_acc_last", "cpu_seconds", "ceiling", "collapsed"]
    means = own.groupby(["dataset", "recipe"], sort=False)[results].mean()
    by_dataset = {measure: means[measure.score].unstack()[recipes] for measure in MEASURES}
    rankings = {measure: rank(by_dataset[measure]) for measure in MEASURES}

    parts = [means.drop(columns="collapsed").groupby("recipe").mean(skipna=False)]
    for measure in MEASURES:
        tests = against_baseline(by_dataset[measure], BASELINE).rename(columns={"verdict": "test"})
        tests["test"] *= n_seeds >= MIN_SEEDS
        by_seed = own.groupby(["recipe", "seed"])[measure.score].mean()
        parts += [
            by_seed.groupby("recipe").std().rename(f"{measure.score}_sd"),
            rankings[measure].ranks.rename(measure.rank),
            rank_intervals(by_dataset[measure]).add_prefix(f"{measure.rank}_"),
            tests.add_prefix(measure.prefix),
        ]
    collapsed = means["collapsed"].unstack() >= 0.5
    parts.append(collapsed.sum().rename("n_collapsed"))
    parts.append(own.groupby("recipe")[["n_runs", "n_published", "n_failed"]].sum())
    table = pd.concat(parts, axis=1).loc[rankings[ACCURACY].ranks.index]
    table["verdict"] = table["test"].where(table["test"] == table["balanced_test"], 0)
    return Standings(condition, by_dataset, rankings, table, n_seeds, collapsed)


# --- Who wins.


def _leaders(table: pd.DataFrame, measure: Measure, told: Sequence[str]) -> list[str]:
    """A recipe that is told the noise is ranked, but cannot win."""
    ranks = table[measure.rank].drop(list(told))
    return list(ranks.index[ranks == ranks.min()])


def _winners(table: pd.DataFrame, told: Sequence[str]) -> list[str]:
    return [name for name in _leaders(table, ACCURACY, told) if name in _leaders(table, BALANCED, told)]


def _best(table: pd.DataFrame, told: Sequence[str]) -> dict[str, str | None]:
    return {
        "best": ", ".join(_winners(table, told)) or None,
        "best_by_accuracy": ", ".join(_leaders(table, ACCURACY, told)),
        "best_by_balanced_acc": ", ".join(_leaders(table, BALANCED, told)),
    }


def _who_leads(table: pd.DataFrame, told: Sequence[str]) -> str:
    """Leaders are by mean rank, and need not have the highest mean score."""
    winners = _winners(table, told)
    if not winners:
        first, second = (_leaders_and_rank(table, measure, told) for measure in MEASURES)
        return (
            f"no recipe wins both rankings. The best mean rank by accuracy goes to {first}, and by balanced accuracy "
            f"to {second}"
        )
    own = table.loc[winners[0]]
    ranks = f"({own['rank']:.1f} and {own['balanced_rank']:.1f} of {len(table)})"
    ties = "".join(
        f", level with {listing(level, 5)} by {measure.title}"
        for measure in MEASURES
        if (level := [name for name in _leaders(table, measure, told) if name not in winners])
    )
    if len(winners) > 1:
        return f"{listing(winners, 5)} tie for the best mean rank by accuracy and by balanced accuracy {ranks}{ties}"
    return (
        f"{winners[0]} has the best mean rank by accuracy and by balanced accuracy {ranks}{ties}, and scores "
        f"{own['test_acc']:.3f} and {own['balanced_acc']:.3f}"
    )


def _leaders_and_rank(table: pd.DataFrame, measure: Measure, told: Sequence[str]) -> str:
    leaders = _leaders(table, measure, told)
    own = table.loc[leaders[0]]
    # Recipes that share a rank need not share a score.
    score = f", scoring {own[measure.score]:.3f}" if len(leaders) == 1 else ""
    return f"{listing(leaders, 5)} ({own[measure.rank]:.1f} of {len(table)}{score})"


def _baselines(table: pd.DataFrame, told: Sequence[str]) -> str:
    dense, majority = table.loc[BASELINE], table.loc[MAJORITY]
    of_dense = f"{BASELINE} stopped early has {dense['test_acc']:.3f} and {dense['balanced_acc']:.3f}, and "
    of_majority = f"the commonest class alone {majority['test_acc']:.3f} and {majority['balanced_acc']:.3f}"
    return of_majority if BASELINE in _winners(table, told) else of_dense + of_majority


def _finding(standings: Standings, told: Sequence[str]) -> str:
    table = standings.table
    best_rank = table["rank"].drop(list(told)).min()
    ahead = [name for name in told if table.at[name, "rank"] < best_rank]
    sentences = [f"{_opening(standings.where)}: {_who_leads(table, told)}; {_baselines(table, told)}."]
    if ahead:
        sentences.append(f"Told the noise, and ahead by accuracy: {listing(ahead)}.")
    if not standings.can_tell:
        return " ".join([*sentences, standings.caveat])
    better = standings.with_verdict(1)
    sentences.append(f"Reliably better than {BASELINE} by both: {listing(better) or 'none'}.")
    for measure in MEASURES:
        if alone := [name for name in standings.with_verdict(1, f"{measure.prefix}test") if name not in better]:
            sentences.append(f"By {measure.title} alone: {listing(alone)}.")
    if worse := [name for name in standings.with_verdict(-1) if name != MAJORITY]:
        sentences.append(f"Reliably worse: {listing(worse)}.")
    return " ".join(sentences)


def _headline(conditions: Sequence[Standings], overall: pd.DataFrame, told: Sequence[str]) -> str:
    n_datasets = len({name for each in conditions for name in each.datasets})
    opening = f"Over {counted(n_datasets, 'dataset')} and {len(conditions)} conditions"
    sentence = f"{opening}, {_who_leads(overall, told)}; {_baselines(overall, told)}."
    winners, tested = _winners(overall, told), [each for each in conditions if each.can_tell]
    if not tested:
        return f"{sentence} {conditions[0].caveat}"
    if len(winners) != 1 or winners == [BASELINE]:
        return sentence
    n_won = sum(winners[0] in each.with_verdict(1) for each in tested)
    return f"{sentence} It is reliably better than {BASELINE} in {n_won} of {counted(len(tested), 'tested condition')}."


# --- The tables.

_SPREAD = "± is the standard deviation over seeds."
_COLLAPSED = "Collapsed counts the datasets on which a recipe answers one class nearly always."
_CPU = "CPU seconds are for all settings on one dataset."
_PUBLISHED = "Published is the share of a recipe's runs that came with truthgap, and were not trained here."
_COUNTS = ["n_runs", "n_published", "n_failed"]
_VALUES = (
    *("rank", "rank_low", "rank_high", "test_acc", "test_acc_sd", "lead", "holm_p"),
    *("balanced_rank", "balanced_rank_low", "balanced_rank_high", "balanced_acc", "balanced_acc_sd"),
    *("balanced_lead", "balanced_holm_p", "n_collapsed", "cpu_seconds", "n_published", "n_failed"),
)


def standings_section(standings: Standings, told: Sequence[str]) -> Section:
    key, table = standings.condition.key, standings.table
    section = Section(findings=[_finding(standings, told)])
    section.record(
        f"{key}.",
        n_datasets=len(standings.datasets),
        n_seeds=standings.n_seeds,
        **_best(table, told),
        friedman_p=standings.rankings[ACCURACY].friedman_p,
        n_beat_dense=len(standings.with_verdict(1)) if standings.can_tell else None,
    )
    kept = [*_VALUES, "ceiling"] if table["ceiling"].notna().any() else _VALUES
    section.values |= {f"{key}.{recipe}.{name}": table.at[recipe, name] for recipe in table.index for name in kept}
    for measure in MEASURES:
        name, where = f"{key}_{measure.prefix}".removesuffix("_"), f"{measure.title}: {standings.where}"
        by_dataset = standings.by_dataset[measure][table.index].T.rename_axis(columns=None)
        section.tables |= {
            name: ResultTable(_readable(standings, measure), _caption(standings, measure)),
            f"{name}_by_dataset": ResultTable(by_dataset.reset_index(allow_duplicates=True), _opening(where), False),
            f"{name}_pairs": ResultTable(standings.rankings[measure].pairs, f"Every pair, by {where}", False),
        }
    return section


def _caption(standings: Standings, measure: Measure) -> str:
    sentences = [
        f"{_opening(standings.where)}: mean {measure.title} over datasets, with the setting and epoch that are best "
        "by that measure on noisy validation labels.",
        standings.caveat,
        "Brackets are 95% intervals over datasets." if len(standings.datasets) > 1 else "",
        _SPREAD if standings.has_seeds else "",
    ]
    if measure == ACCURACY:
        has_ceiling = standings.table["ceiling"].notna().any()
        sentences += [_COLLAPSED, "The ceiling is the same recipe on true labels." if has_ceiling else ""]
    return " ".join(filter(None, sentences))


def _readable(standings: Standings, measure: Measure) -> pd.DataFrame:
    table, prefix = standings.table.loc[standings.rankings[measure].ranks.index], measure.prefix
    others = table.drop(BASELINE)
    record = others[[f"{prefix}{name}" for name in ("wins", "ties", "losses")]].astype(int).astype(str)
    lead = _with_interval(others[f"{prefix}lead"], others[f"{prefix}low"], others[f"{prefix}high"], "+.3f")
    rank_ends = table[f"{measure.rank}_low"], table[f"{measure.rank}_high"]
    columns = {
        "mean rank": _with_interval(table[measure.rank], *rank_ends, ".1f"),
        measure.title: _with_spread(table, measure),
        f"lead over {BASELINE}": lead.reindex(table.index, fill_value="baseline"),
        "won/tied/lost": record.agg("/".join, axis=1),
    }
    if standings.can_tell:
        columns["Holm p"] = others[f"{prefix}holm_p"].map(show)
        columns["reliably, by both"] = others["verdict"].map(_VERDICTS)
    if measure == ACCURACY:
        columns |= {"collapsed": table["n_collapsed"], "last epoch": table["test_acc_last"]}
        columns |= {"ceiling": table["ceiling"].map(show)} if table["ceiling"].notna().any() else {}
        if table["n_failed"].any():
            columns["failed runs"] = table["n_failed"].astype(str) + " of " + table["n_runs"].astype(str)
    return pd.DataFrame(columns).loc[table.index].fillna("").rename_axis("recipe").reset_index()


def overview_section(conditions: Sequence[Standings], told: Sequence[str]) -> Section:
    """Every condition side by side, and the sentence that sums them up. Each dataset of each counts once."""
    averaged = ["rank", "balanced_rank", "test_acc", "balanced_acc", "cpu_seconds"]
    weighted = pd.concat([each.table[averaged] * len(each.datasets) for each in conditions])
    n_cases = sum(len(each.datasets) for each in conditions)
    overall = (weighted.groupby(level=0, sort=False).sum(skipna=False) / n_cases).round(12)
    overall = overall.sort_values("rank", kind="stable")
    counts = pd.concat([each.table[_COUNTS] for each in conditions]).groupby(level=0).sum()

    columns = {"mean rank": overall["rank"].map("{:.1f}".format)} if len(conditions) > 1 else {}
    for each in conditions:
        marks = each.table["verdict"].map({1: " +", -1: " -"}).fillna("")
        columns[each.condition.title] = (
            _with_spread(each.table, ACCURACY) + each.table["rank"].map(" ({:.1f})".format) + marks
        )
    columns["balanced"] = overall["balanced_acc"].map("{:.3f}".format) + overall["balanced_rank"].map(
        " ({:.1f})".format
    )
    collapsed = pd.concat([each.collapsed for each in conditions]).groupby("dataset").any()
    columns |= {"collapsed": collapsed.sum(), "CPU s": _seconds(overall["cpu_seconds"])}
    columns |= _published_column(counts)
    if counts["n_failed"].any():
        columns["failed runs"] = counts["n_failed"]
    marks_meaning = f"+ and - mark what is reliably better and worse than {BASELINE} by both accuracies."
    if untested := [each.condition.title for each in conditions if not each.can_tell]:
        marks_meaning += f" The datasets or seeds are too few for a mark under {listing(untested)}."
    sentences = [
        "Mean test accuracy (mean rank) over datasets, all stopped early; then balanced accuracy.",
        marks_meaning if any(each.can_tell for each in conditions) else conditions[0].caveat,
        _SPREAD if any(each.has_seeds for each in conditions) else "",
        f"{_COLLAPSED.removesuffix('.')}, under any condition." if len(conditions) > 1 else _COLLAPSED,
        _CPU,
        _PUBLISHED if counts["n_published"].any() else "",
    ]
    frame = pd.DataFrame(columns).loc[overall.index].rename_axis("recipe").reset_index()
    findings = [_headline(conditions, overall, told)] if len(conditions) > 1 else []
    return Section(_best(overall, told), findings, {"overview": ResultTable(frame, " ".join(filter(None, sentences)))})


def _published_column(counts: pd.DataFrame) -> dict[str, pd.Series]:
    """Rounded down, so that only a row with no run of this machine has 100%."""
    percent = 100 * counts["n_published"] // counts["n_runs"]
    return {"published": percent.map("{}%".format)} if counts["n_published"].any() else {}


def _with_spread(table: pd.DataFrame, measure: Measure) -> pd.Series:
    spread = table[f"{measure.score}_sd"].map(lambda sd: "" if pd.isna(sd) else f" ± {sd:.3f}")
    return table[measure.score].map("{:.3f}".format) + spread


def _with_interval(values: pd.Series, lows: pd.Series, highs: pd.Series, form: str) -> pd.Series:
    cells = [
        f"{value:{form}}" + ("" if pd.isna(low) else f" [{low:{form}}, {high:{form}}]")
        for value, low, high in zip(values, lows, highs, strict=True)
    ]
    return pd.Series(cells, index=values.index)


def _seconds(seconds: pd.Series) -> pd.Series:
    return seconds.map("{:.2f}".format, na_action="ignore").fillna(show(None))


def _opening(text: str) -> str:
    return text[0].upper() + text[1:]
