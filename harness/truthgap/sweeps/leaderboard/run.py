"""Run a leaderboard, from its config to its stored result and its page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.base.errors import Note, setting
from truthgap.base.hashing import digest
from truthgap.base.io import expanded, file_name
from truthgap.base.outputs import Content, check_folder, write_folder
from truthgap.base.progress import Progress, as_meter, silent
from truthgap.datasets.access import data_access
from truthgap.models.recipes import missing_extra
from truthgap.results.export import latex_table, latex_text, result_files
from truthgap.results.formatting import markdown_list, markdown_table, markdown_text
from truthgap.results.pages import render
from truthgap.results.result import StudyResult, Value
from truthgap.store.connection import Store, StoredRun
from truthgap.sweeps.config import ALL_BUILTIN, LeaderboardConfig, read_job
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.leaderboard.outcome import get_conditions, make_outcome
from truthgap.sweeps.leaderboard.plan import (
    CHOSEN_BY,
    Condition,
    Method,
    RunResults,
    choose,
    load_field,
    make_methods,
    plan_method_runs,
    plan_tasks,
)
from truthgap.sweeps.leaderboard.published import Published, Results, draw_sample, take_published
from truthgap.sweeps.plan import Run, check_plan, data_notes, hash_data_files, hash_user_files
from truthgap.sweeps.runner import Runner, open_runner
from truthgap.sweeps.summaries import write_summary

# --- An experiment keeps one leaderboard, its largest, so that a quick trial never hides an hour's work.

_KIND = "leaderboard"


def leaderboard_among(runs: Iterable[StoredRun]) -> StoredRun | None:
    """Of an experiment's runs, oldest first, the one from which `read_result` reads its leaderboard."""
    finished = [run for run in runs if (run.kind, run.status, run.params.get("kind")) == ("summary", "FINISHED", _KIND)]
    return finished[-1] if finished else None


def keep_unless_smaller(runner: Runner, result: StudyResult, total_epochs: int, sources: Mapping[str, str]) -> bool:
    """Whether the result was stored."""
    earlier = leaderboard_among(runner.store.search([runner.experiment_id], kind="summary"))
    if earlier and int(earlier.params["total_epochs"]) > total_epochs:
        return False
    write_summary(runner, result, digest(_KIND), {"kind": _KIND, "total_epochs": total_epochs}, sources)
    return True


# --- A leaderboard as files: a page, and its tables in Markdown, LaTeX and CSV.

PAGE = "index.html"
_LATEX_HEAD = r"""\documentclass{article}
\usepackage[landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\raggedright
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""


def leaderboard_files(result: StudyResult, conditions: Sequence[Condition]) -> dict[str, Content]:
    shown = {name: table for name, table in result.tables.items() if table.in_report}
    markdown = {name: f"{markdown_text(each.caption)}\n\n{markdown_table(each.frame)}" for name, each in shown.items()}
    findings, notes = markdown_list(result.findings), markdown_list(result.notes)
    floats = [
        f"\\begin{{table}}[p]\n\\centering\\small\n\\caption{{{latex_text(each.caption)}}}\n"
        f"\\fitted{{%\n{latex_table(each.frame).strip()}}}\n\\end{{table}}\n"
        for name, each in shown.items()
        if name != "failures"  # a cause can be longer than a page is wide
    ]
    files = {name: content for name, content in result_files(result).items() if name != "scores.tex"}
    # A table that is copied into a paper takes its caveats along.
    files |= {f"{name}.tex": f"% {latex_text(each.caption)}\n{latex_table(each.frame)}" for name, each in shown.items()}
    text = [f"{latex_text(sentence)}\n\n" for sentence in (*result.findings, *result.notes)]
    return files | {
        **{f"{name}.md": text for name, text in markdown.items()},
        "leaderboard.md": "\n".join([f"# {markdown_text(result.source)}\n", findings, *markdown.values(), notes]),
        "leaderboard.tex": "".join([_LATEX_HEAD, *text, *floats, "\\end{document}\n"]),
        PAGE: render("truthgap.sweeps.leaderboard", "leaderboard.html", result=result, conditions=conditions),
    }


# --- A leaderboard, from its config to its page.

_CAVEAT = (
    "A leaderboard. These runs are every setting that was tried, and choosing among them by test accuracy would spoil "
    "the test rows. The SUMMARY run holds the ranking, with setting and epoch chosen on noisy validation labels."
)


@dataclass(frozen=True)
class LeaderboardResult:
    values: dict[str, Value]  # what `--json` prints
    failures: dict[str, str]  # what could not be loaded or trained, and why
    notes: list[Note]  # on the data
    study: StudyResult | None = None  # findings, tables and figures; None after a dry run
    page: Path | None = None
    standings: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each condition and recipe
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each dataset and seed of those


def leaderboard(
    config: str | Path | Mapping[str, Any] = "leaderboard",
    *,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> LeaderboardResult:
    """Rank recipes on equal terms, training only the runs that neither the store nor the published results have.

    Every recipe gets the same number of settings from its own search space. Setting and epoch are chosen on noisy
    validation labels, and no recipe is told the noise unless its row says so. Recipes are ranked by accuracy and by
    balanced accuracy, and a winner must lead both.

    Parameters
    ----------
    config
        A shipped name, a YAML file or a mapping.
    out
        The folder for the page, tables and figures. By default `leaderboards/NAME` in the store.
    settings
        Changes to the config, nested as in its file.
    progress
        Is called with a line of text at each step.
    **keywords
        Any flag of `truthgap leaderboard`, or key of the config, such as `add=["mine.yaml"]`. `scheduler` also takes a
        Dask client or cluster.

    Returns
    -------
    LeaderboardResult
        The `standings` and `scores` as data frames, `values`, `study` (findings, tables and figures), `page`,
        `failures`, and `notes` on the data.

    Examples
    --------
    >>> result = leaderboard(add=["mine.yaml"])
    >>> result.values["symmetric_40.mine.rank"]
    """
    job = read_job(LeaderboardConfig, config, keywords, settings)
    chosen, base, progress = job.config, job.base, as_meter(progress)
    methods = make_methods(chosen, base)
    sources = hash_user_files([*chosen.models, *chosen.add], [method.settings[0] for method in methods], base)
    sources |= hash_data_files(chosen, base)
    hardware = Hardware.from_settings(job.options)
    if out:
        check_folder(out, [PAGE], kind=_KIND)
    datasets, failures, missing = load_field(chosen, base, data_access(job.options.data, job.options.offline), progress)
    tasks = plan_tasks(chosen, datasets, methods)
    # A published result has no model to save.
    published = Published() if chosen.retrain or chosen.save_models else Published.read()
    planned = {method.name: plan_method_runs(chosen, tasks, method) for method in methods}
    methods, uninstalled = _without_uninstalled(chosen, methods, planned, published)
    runs = [run for method in methods for run in planned[method.name]]
    to_train = [method for method in methods if any(run.hash not in published.results for run in planned[method.name])]
    check_plan(chosen, datasets, [method.settings[0] for method in to_train])
    notes = [*data_notes(datasets), *uninstalled, *missing]
    if job.options.dry_run:
        counts: dict[str, Value] = {"n_runs": len(runs), "n_recipes": len(methods), "n_datasets": len(datasets)}
        counts["n_published"] = sum(run.hash in published.results for run in runs)
        return LeaderboardResult(counts, failures, notes)

    with open_runner(Store(job.options.store), chosen.name, datasets, hardware, progress) as runner:
        runner.store.describe(runner.experiment_id, _CAVEAT)
        found, origin = _complete(runner, runs, published, chosen.save_models, progress)
        notes += origin
        scores = choose(found, chosen, tasks, methods)
        study = make_outcome(scores, chosen, tasks, methods, notes)
        is_kept = keep_unless_smaller(runner, study, len(runs) * chosen.epochs, sources)
    if not is_kept:
        progress(
            f'The report and the page of "{chosen.name}" keep its larger leaderboard. To have this one in the report '
            f"too, give it {setting('name')}."
        )
    usual = runner.store.home / "leaderboards" / f"{file_name(chosen.name)}{'' if is_kept else '-smaller'}"
    folder = expanded(out) if out else usual
    for note in write_folder(folder, leaderboard_files(study, get_conditions(tasks)), kind=_KIND):
        progress(note)
    values = {"n_runs": len(runs), "n_trained": runner.n_trained, "n_published": len(found.published), **study.values}
    standings = study.tables["standings"].frame
    return LeaderboardResult(
        values, failures | runner.failures, [*notes, *runner.notes], study, folder / PAGE, standings, scores
    )


def _without_uninstalled(
    config: LeaderboardConfig, methods: Sequence[Method], planned: Mapping[str, Sequence[Run]], published: Published
) -> tuple[list[Method], list[Note]]:
    """`all` leaves out a recipe whose library is missing, unless every run of it is published."""
    listed = [*config.models, *config.add]
    kept, notes = [], []
    for method in methods:
        extra = missing_extra(method.name) if ALL_BUILTIN in listed and method.name not in listed else None
        if extra and any(run.hash not in published.results for run in planned[method.name]):
            sentence = f'{method.name} takes no part. To add it: pip install ".[{extra}]".'
            notes.append(Note(sentence, "missing_extra", name=method.name))
        else:
            kept.append(method)
    return kept, notes


def _complete(
    runner: Runner, runs: Sequence[Run], published: Published, save_models: bool, progress: Progress
) -> tuple[RunResults, list[Note]]:
    """Train what is neither stored nor published. The sample that checks the published results comes first."""

    def stored() -> dict[str, Results]:
        return {run.hash: found.metrics for run in runs if (found := runner.stored(run))}

    def replaceable() -> list[Run]:
        return [run for run in runs if run.hash in published.results and runner.lacks(run, needs=CHOSEN_BY)]

    if count := len(stored()):
        progress(f"{count:,} of the {len(runs):,} runs are in the store already.")
    taken: dict[str, Results] = {}
    notes = []
    if replaceable():
        sample = draw_sample(runs, published)
        runner.complete([run for group in sample for run in group], apart=True, needs=CHOSEN_BY)
        taken, note = take_published(replaceable(), stored(), sample, published)
        if taken:
            progress(note)
            notes.append(note)
    rest = [run for run in runs if run.hash not in taken]
    runner.complete(rest, save_models=save_models, apart=True, needs=CHOSEN_BY)
    return RunResults(stored(), taken, runner.errors), notes
