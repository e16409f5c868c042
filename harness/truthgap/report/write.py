"""Put the report together."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pandas as pd

import truthgap
from truthgap.analyses.claims import MEANINGS
from truthgap.analyses.networks.data import selections
from truthgap.base.errors import UserError, setting
from truthgap.base.io import expanded
from truthgap.base.outputs import check_file, write_file
from truthgap.base.progress import Progress, silent
from truthgap.datasets.access import data_access
from truthgap.report.chapters import (
    ROOM,
    Chapter,
    experiment_chapters,
    find_chapter,
    make_opening,
    refresh,
    study_chapters,
    study_sections,
    within_room,
)
from truthgap.report.claims import (
    MARKS,
    as_markdown,
    claim_table,
    make_conclusions,
    make_plot,
    marks,
    ours,
    sizes,
    tally,
    wording,
)
from truthgap.report.datasets import index_datasets, room_taken
from truthgap.report.systems import across_systems, side_by_side
from truthgap.results.comparison import BY_DATASET_NOTE, TOLD_NOTE
from truthgap.results.figures import house_style
from truthgap.results.formatting import spreadsheet_safe
from truthgap.results.pages import render
from truthgap.store.connection import Store


def write_report(
    out: str | Path = "report.html",
    *,
    claims: str | Path | None = None,
    store: str | Path | None = None,
    data: str | Path | None = None,
    offline: bool = False,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Write the report of a store as one offline page, computing the studies' results that it lacks.

    Parameters
    ----------
    out
        An .html file.
    claims
        A .csv or .md file for the claims as well.
    store, data, offline
        The store, the mirror of data, and whether to stay off the network.
    progress
        Is called with a line for each step.

    Returns
    -------
    pandas.DataFrame
        The published claims, a row each: our value, its interval (`low`, `high`), the `verdict`, and the
        `main_claim` that it supports, with that one's `main_verdict`.

    Examples
    --------
    >>> claims = write_report("report.html", store="mlruns")
    """
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{setting('out', capital=True)} must end in .html, not {Path(out).name}.", "wrong_suffix")
    if claims and Path(claims).suffix.lower() not in (".csv", ".md"):
        raise UserError(
            f"{setting('claims', capital=True)} must end in .csv or .md, not {Path(claims).name}.", "wrong_suffix"
        )
    for path in filter(None, (out, claims)):
        check_file(path, kind="report")
    # A store that is named and does not exist is a slip, which would give an empty report.
    access, opened = data_access(data, offline), Store(store, create=store is None or expanded(store).is_dir())
    opened.is_read_only |= opened.holds_only_runs_of_others()
    found = selections(opened)
    done = refresh(opened, found, access, progress)
    studies = study_sections(opened, found, done)
    for problem in done.problems:
        progress(problem)
    declared = [each.declaration for each in studies]
    conclusions = [main for each in studies for main in make_conclusions(each.declaration, each.verdicts)]
    differing = [main for main in conclusions if main.outcome == "differs"]
    of_paper = [name for study in declared for name in study.settings.get("pulls", ())]
    results = [(each.declaration.study, result) for each in studies for result, _ in each.results]
    with house_style():
        experiments = experiment_chapters(opened, found)
        chapters = [*experiments, *study_chapters(opened, studies, done.incomplete)]
        if (systems := across_systems(results)).figures:
            chapters.append(Chapter("Networks, choices and EEG compared", "", systems))
        swept = [each.experiment for each in experiments if each.experiment and not each.is_outdated]
        gaps = side_by_side(results, swept)
        besides = [gaps.caption if gaps else "", *(main.claim.text for main in differing)]
        opening = make_opening(chapters, of_paper, besides)
    datasets = index_datasets(experiments)
    room = ROOM - room_taken(datasets.values())
    room -= sum(figure.pictures.size for figure in (gaps, opening.figure if opening else None) if figure)
    page = render(
        "truthgap.report",
        "report.html",
        opening=opening,
        conclusions=conclusions,
        differing=differing,
        gaps=gaps,
        gaps_first=opening is None or chapters[opening.lead].title in of_paper,
        chapters=within_room(chapters, room),
        find_chapter=partial(find_chapter, chapters),
        datasets=datasets,
        on_datasets=f"{BY_DATASET_NOTE} {TOLD_NOTE}",
        n_experiments=len(experiments),
        studies=declared,
        problems=done.problems,
        meanings=MEANINGS | MARKS,
        port=None if opened.is_server else opened.ui_port,
        version=truthgap.__version__,
        today=f"{datetime.now(UTC):%Y-%m-%d}",
        **{function.__name__: function for function in (marks, ours, make_plot, sizes, tally, wording)},
    )
    write_file(out, page, kind="report")
    table = claim_table(conclusions)
    if claims:
        is_csv = Path(claims).suffix.lower() == ".csv"
        text = spreadsheet_safe(table).to_csv(index=False) if is_csv else as_markdown(conclusions)
        write_file(claims, text, kind="report")
    return table
