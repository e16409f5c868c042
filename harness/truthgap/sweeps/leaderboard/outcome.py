"""What a leaderboard found, put together with its failures and its method."""

from collections.abc import Sequence

import pandas as pd

from truthgap.base.errors import Note, listing
from truthgap.results.comparison import BASELINE, MIN_SEEDS
from truthgap.results.figures import house_style
from truthgap.results.result import ResultTable, Section, StudyResult, joined
from truthgap.sweeps.config import LeaderboardConfig
from truthgap.sweeps.leaderboard import figures
from truthgap.sweeps.leaderboard.gap import gap_and_accuracy
from truthgap.sweeps.leaderboard.plan import MAJORITY, REAL_ERRORS, TOLD, Condition, Method, Task
from truthgap.sweeps.leaderboard.standings import (
    MEASURES,
    Standings,
    make_standings,
    overview_section,
    standings_section,
)


def get_conditions(tasks: Sequence[Task]) -> list[Condition]:
    return list(dict.fromkeys(task.condition for task in tasks))


def make_outcome(
    scores: pd.DataFrame,
    config: LeaderboardConfig,
    tasks: Sequence[Task],
    methods: Sequence[Method],
    missing: Sequence[Note],
) -> StudyResult:
    """`scores` has a row for each task and method; `missing` says what could not be had."""
    conditions = get_conditions(tasks)
    standings = [make_standings(scores, condition) for condition in conditions]
    told = [method.name for method in methods if method.is_told]
    counts = {"n_recipes": len(methods), "n_datasets": scores["dataset"].nunique(), "budget": config.budget}
    sections = [Section(counts, notes=_method(config, tasks, methods)), overview_section(standings, told)]
    with house_style():
        for each in standings:
            drawn = {f"{each.condition.key}_{measure.rank}s": figures.ranks(each, measure) for measure in MEASURES}
            sections += [standings_section(each, told), Section(figures=drawn | figures.accuracy_against_time(each))]
            if each.condition == REAL_ERRORS:
                sections.append(_ceilings(scores, each, tasks, told))
        sections.append(gap_and_accuracy(scores, conditions, methods))
    numbers = pd.concat({each.condition.key: each.table for each in standings}, names=["condition", "recipe"])
    exported = {
        "standings": ResultTable(numbers.reset_index(), "The standings, unrounded", in_report=False),
        "scores": ResultTable(scores, "What was chosen for each recipe, dataset, noise and seed", in_report=False),
    }
    return joined(config.name, "own", [*sections, _failures(scores), Section(tables=exported, notes=list(missing))])


def _ceilings(scores: pd.DataFrame, standings: Standings, tasks: Sequence[Task], told: Sequence[str]) -> Section:
    """For each dataset with real errors: their kind, and what they cost dense and the recipe that ranks first."""
    own = scores[scores["condition"] == REAL_ERRORS.key]
    means = own.groupby(["dataset", "recipe"])[["test_acc", "ceiling"]].mean(skipna=False)
    leader = standings.table["rank"].drop([*told, MAJORITY]).idxmin()
    rows = []
    for name, task in {task.dataset.name: task for task in tasks if task.condition == REAL_ERRORS}.items():
        kinds = [note.fields["kind"] for note in task.dataset.notes if note.code == "label_errors"]
        row = {"dataset": name, "given labels": kinds[0] if kinds else None, "wrong": f"{task.noise.rate:.0%}"}
        row[MAJORITY] = means.at[(name, MAJORITY), "test_acc"]
        for recipe in dict.fromkeys([BASELINE, leader]):
            row[recipe], row[f"ceiling of {recipe}"] = means.loc[name, recipe]
        rows.append(row)
    section = Section()
    caption = "Real errors: mean test accuracy on each dataset. A ceiling is the same recipe trained on true labels."
    section.add_table("ceilings", rows, caption, hide_empty=True)
    return section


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
    real = listing(dict.fromkeys(each.dataset.name for each in tasks if each.condition == REAL_ERRORS), 20)
    rows = f"{config.max_rows:,}" if config.max_rows else "all"
    notes = [
        Note(
            f"Settings a recipe: {config.budget}, its default and a fixed spread over its own search space and a "
            f"network's learning rate. Epochs: {config.epochs}. Seeds: {seeds[False] or seeds[True]}. Most rows a "
            f"dataset: {rows}, split 60/20/20.",
            "budget",
        ),
        Note(
            "For each dataset, noise and seed, a recipe's setting and epoch are those of its best accuracy on noisy "
            f"validation labels, and for the second ranking those of its best balanced accuracy there. So {BASELINE} "
            "is stopped early. True labels only score the result, on the test rows.",
            "selection_rule",
        ),
        Note(
            "Reliably means p < 0.05 in a two-sided signed-rank test over datasets, Holm-corrected within the "
            f"condition, with at least {MIN_SEEDS} seeds. A winner, too, must hold on both accuracies.",
            "significance",
        ),
    ]
    two_classes = {
        each.dataset.name for each in tasks if len(each.dataset.classes) == 2 and each.noise.type == "symmetric"
    }
    if two_classes and {"pair", "symmetric"} <= {kind for kind in config.noise.types if isinstance(kind, str)}:
        notes.append(
            Note(
                f"With two classes pair noise is symmetric noise, so it leaves out {listing(sorted(two_classes), 4)}.",
                "two_classes",
                names=sorted(two_classes),
            )
        )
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
    fewer = [each for each in methods if len(each.settings) < config.budget and each.name != MAJORITY]
    if short := [f"{each.name} ({len(each.settings)})" for each in fewer]:
        notes.append(
            Note(
                f"With fewer settings, since their key `search` offers no more: {listing(short)}.",
                "fewer_settings",
                names=short,
            )
        )
    return notes
