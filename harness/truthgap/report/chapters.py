"""The report's chapters: one for each study and experiment, and the opening."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from truthgap import stats
from truthgap.analyses.claims import CLOSEST_FIRST, Verdict, judge
from truthgap.analyses.networks.analysis import foreign_gaps, is_current, overview, search_results
from truthgap.analyses.networks.comparisons import against_early_stopping, recipes_compared
from truthgap.analyses.networks.data import Experiment, get_unit, under
from truthgap.analyses.networks.paper import share
from truthgap.analyses.run import Analysis, Archived, archived, prepare
from truthgap.analyses.study import Request, StudyDeclaration, builtin_studies, compute, get_study_code
from truthgap.analyses.systems import SYSTEMS, System, closest_to_paper
from truthgap.base.errors import Note, UserError, counted, listing
from truthgap.base.parallel import Pool
from truthgap.base.progress import Progress
from truthgap.datasets.access import DataAccess
from truthgap.results.comparison import MEASURABLE_GAP, TOLD_NOTE, condition_name
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    legend,
    name_rows,
    panels,
    zero_line,
)
from truthgap.results.formatting import show_interval
from truthgap.results.result import Basis, ResultTable, Section, StudyResult
from truthgap.stats.ranks import MIN_FOR_MEDIAN_INTERVAL, median_interval
from truthgap.store.connection import Store, StoredRun
from truthgap.store.selection import Selection
from truthgap.sweeps.leaderboard.run import leaderboard_among

# --- The studies' results for a report: the stored ones, and the quick ones whose data is at hand.

_OLD_VERSION = Note(
    "Outdated: another version of this study made the result, so it settles no claim. Analyse the data again.",
    "outdated",
)


@dataclass(frozen=True)
class StudySection:
    declaration: StudyDeclaration
    results: list[tuple[StudyResult, Archived | None]]  # the closest to the paper's data first; None if not stored
    verdicts: list[Verdict]
    outdated: list[tuple[StudyResult, Archived | None]] = field(default_factory=list)  # shown, and used for nothing


@dataclass
class Refreshed:
    problems: list[str] = field(default_factory=list)  # what could not be computed or read, and why
    unkept: list[tuple[str, StudyResult]] = field(default_factory=list)  # by study, since the store is read-only


def refresh(store: Store, found: Mapping[str, Selection], access: DataAccess, progress: Progress) -> Refreshed:
    """Compute and store what is missing, damaged or outdated."""
    declared = {study.study: study for study in builtin_studies()}
    of_files = [
        prepare(study, Request(path, access), {})
        for study in declared.values()
        if not study.reads_store
        for path in get_study_code(study).inputs_at_hand(access)
    ]
    done = Refreshed()
    _compute_missing(store, of_files, progress, done)
    has_runs = any(run.status == "FINISHED" for selection in found.values() for run in selection.runs)
    # In this order: the theory is fitted to the other studies' curves.
    for name in ("networks", "theory") if has_runs else ("theory",):
        _compute_missing(store, [prepare(declared[name], Request(None, access, store=store), {})], progress, done)
    return done


def _compute_missing(store: Store, analyses: list[Analysis], progress: Progress, done: Refreshed) -> None:
    wanted = {analysis.origin for analysis in analyses}
    known = {each.origin for each in archived(store) if each.origin in wanted and _is_readable(store, each)}
    missing = [analysis for analysis in analyses if analysis.origin not in known]
    if missing:
        progress(f"Computing {', '.join(dict.fromkeys(each.origin.study for each in missing))}")

    with Pool() as pool:
        results = dict(pool.map(compute, [(each.declaration, each.request, each.settings) for each in missing]))
    # Last to first, since of two results the later one leads, and a study lists its best data first.
    for index, analysis in reversed(list(enumerate(missing))):
        if isinstance(result := results[index], Exception):
            done.problems.append(f"The {analysis.origin.study} study could not be computed: {result}")
        elif store.is_read_only:
            done.unkept.insert(0, (analysis.origin.study, result))
        else:
            analysis.keep(store, result)


def _is_readable(store: Store, stored: Archived) -> bool:
    try:
        stored.result(store)
    except UserError:
        return False
    return True


def study_sections(store: Store, found: Mapping[str, Selection], done: Refreshed) -> list[StudySection]:
    """Adds to `done.problems` each stored result that is left out and that no report will compute again."""
    order = [*CLOSEST_FIRST, "own", "simulated"]
    stored = archived(store)
    sections = []
    for declaration in builtin_studies():
        results: list[tuple[StudyResult, Archived | None]] = [
            (result, None) for study, result in done.unkept if study == declaration.study
        ]
        outdated: list[tuple[StudyResult, Archived | None]] = []
        fresh = {result.source for result, _ in results}
        for each in [each for each in stored if each.origin.study == declaration.study]:
            if each.origin.is_default and each.run.params["source"] in fresh:
                continue
            name = f'The {declaration.study} result of "{each.run.params["source"]}"'
            try:
                result = each.result(store)
            except UserError as error:
                done.problems.append(f"{name} is left out: analyse it again. {error}")
                continue
            is_outdated = each.origin.version != get_study_code(declaration).version
            if declaration.study != "networks" and is_outdated:
                findings = [" ".join([_OLD_VERSION, *result.findings[:1]]), *result.findings[1:]]
                outdated.append((replace(result, findings=findings, notes=[_OLD_VERSION, *result.notes]), each))
            elif declaration.study != "networks" or (not is_outdated and is_current(result, found)):
                results.append((result, each))
            elif not each.origin.is_default:
                done.problems.append(f"{name} is left out, as its runs or the analysis changed: analyse it again.")
        results.sort(key=lambda pair: order.index(pair[0].basis))
        verdicts = judge(declaration.claims, [result for result, _ in results], declaration.needs)
        sections.append(StudySection(declaration, results, verdicts, outdated))
    return sections


# --- The gap in networks, choices and EEG side by side (the paper's Figures 1, 2 and 3c).


def across_systems(results: Sequence[tuple[str, StudyResult]]) -> Section:
    """The gap in networks, choices and EEG, side by side."""
    found = {system: result for system in SYSTEMS if (result := closest_to_paper(system, results))}
    section = Section(
        notes=[
            Note(f"{system.title}: needs data, so not shown.", "needs_data")
            for system in SYSTEMS
            if system not in found
        ]
    )
    if not found:
        return section
    units = {
        system: result.tables[system.units].frame.set_index("unit").astype(float) for system, result in found.items()
    }
    measurable = {system: share(own["gap"] > MEASURABLE_GAP) for system, own in units.items()}
    above_null = {system: share(own["gap"] > own["null"]) for system, own in units.items()}
    rhos = {system: stats.spearman(own["gap"], own["outcome"]) for system, own in units.items()}
    outcomes = {system: stats.Interval(rho.r, rho.low, rho.high) for system, rho in rhos.items()}
    table = pd.DataFrame(
        {
            "system": system.title,
            "data": f"{len(own)} {system.unit} ({found[system].source})",
            "mean gap": own["gap"].mean(),
            "mean null": own["null"].mean(),
            "the null": system.null,
            "excess": show_interval(stats.mean_interval(own["gap"] - own["null"])),
        }
        for system, own in units.items()
    )
    section.tables["systems"] = ResultTable(
        table, "Each system's gap beside its null. The units differ between systems."
    )
    shares = (
        f"{system.title}: {measurable[system].value:.0%} of {system.unit} have a gap, and "
        f"{above_null[system].value:.0%} have one above their null."
        for system in found
    )
    section.findings.append(" ".join(shares))

    axes = panels(len(found))
    for ax, (system, result) in zip(axes, found.items(), strict=True):
        curve = result.tables[system.curve].frame.astype(float)
        ax.plot(curve["x"], curve["mean"], color=GAP)
        ax.fill_between(curve["x"], curve["low"], curve["high"], color=GAP, alpha=0.2, linewidth=0)
        ax.set(title=system.title, xlabel=system.time, ylabel="feedback minus truth")
        zero_line(ax)
    section.figures["curves"] = Figure.of(axes, "The gap over time in each system: mean and 95% interval.")

    prevalence, forest = axes = panels(2)
    _dots(prevalence, measurable, NULL, -0.15, "gap above 0.005")
    _dots(prevalence, above_null, GAP, 0.15, "gap above its null")
    prevalence.set(xlim=(0, 1.02), xlabel="share of datasets or people", title="Prevalence")
    name_rows(prevalence, [system.title for system in found], spacing=0.5)
    legend(prevalence)
    _dots(forest, outcomes, INK)
    forest.set(xlim=(-1, 1), xlabel="Spearman's rho", title="Gap against outcome")
    name_rows(forest, [f"{system.title}: {system.outcome}" for system in found], spacing=0.5)
    zero_line(forest, vertical=True)
    caption = (
        "How common the gap is and what it goes with, with 95% intervals. A longer recovery time is a slower recovery."
    )
    section.figures["prevalence"] = Figure.of(axes, caption)
    return section


def _dots(
    ax: Axes, intervals: dict[System, stats.Interval], color: str, shift: float = 0, label: str | None = None
) -> None:
    value, low, high = np.array([(each.value, each.low, each.high) for each in intervals.values()]).T
    rows = shift + np.arange(len(value))
    ax.hlines(rows, low, high, color=color)
    ax.plot(value, rows, "o", color=color, label=label)


# --- The folded details: a chapter for each result of a study and for each experiment.

# The runs of other code have their curves read one by one.
MAX_FOREIGN_RUNS = 100
# With the claims and every chapter's sentences, the page then stays under 5 MB, which mail servers take.
ROOM = 4_200_000
_MARKUP_OF_A_CELL = 90


@dataclass(frozen=True)
class Chapter:
    title: str
    made_from: str
    content: Section
    link: str | None = None  # into MLflow
    basis: Basis | None = None  # of a study
    made_by_user: int | None = None  # when, in ms; None for what the report computes by itself
    experiment: Experiment | None = None  # of a sweep

    @property
    def is_outdated(self) -> bool:
        return any(note.code == "outdated" for note in self.content.notes)


def study_chapters(store: Store, studies: Sequence[StudySection]) -> list[Chapter]:
    chapters = []
    for study in studies:
        for result, stored in [*study.results, *study.outdated]:
            content = Section({}, result.findings, dict(result.tables), dict(result.figures), result.notes)
            chapter = Chapter(f"{study.declaration.title}: {result.source}", "", content, basis=result.basis)
            if stored:
                run, changed = stored.run, stored.origin.changed_settings
                day = datetime.fromtimestamp(run.started / 1000, UTC)
                settings = f"changed settings ({changed})" if changed else "the default settings"
                is_users = result.basis in ("own", "simulated") and not study.declaration.reads_store
                chapter = replace(
                    chapter,
                    made_from=f"Computed on {day:%Y-%m-%d} from input {stored.origin.input_hash[:12]}, with {settings}",
                    link=store.link(run.experiment_id, run.run_id),
                    made_by_user=run.started if is_users else None,
                )
            chapters.append(chapter)
    return chapters


def experiment_chapters(store: Store, found: Mapping[str, Selection]) -> list[Chapter]:
    """A chapter for each set of runs that belong together, an experiment's leading one first."""
    experiments = store.experiments()
    return [
        replace(
            chapter,
            title=f"{name} ({chapter.title})" if place else name,
            link=store.link(experiments[name]),
            made_by_user=None if place else selection.swept,
        )
        for name, selection in found.items()
        for place, chapter in enumerate(_of_experiment(store, name, selection))
    ]


def _of_experiment(store: Store, name: str, selection: Selection) -> Iterator[Chapter]:
    for number, part in enumerate(selection.parts, 1):
        experiment = Experiment(store, name, selection, part.runs, part.notes)
        title, made_from = f"part {number}", _made_from(part.title, part.runs)
        if len(experiment.finished):
            yield Chapter(title, made_from, overview(experiment), experiment=experiment)
        else:
            yield Chapter(title, made_from, Section(findings=["Every run diverged."]))
    if (searches := search_results(store, selection)) != Section():
        title = "leaderboard" if leaderboard_among(selection.stored) else "search"
        yield Chapter(title, _made_from(counted(len(selection.searched), "run"), selection.searched), searches)
    if selection.foreign:
        try:
            content = foreign_gaps(store, name, selection.foreign, "train_acc", "val_acc", MAX_FOREIGN_RUNS)
        except UserError as error:
            note = Note(
                f"Other code logged runs here; `truthgap analyze networks` measures their gap. {error}", "foreign_runs"
            )
            content = Section(notes=[note])
        yield Chapter("other code", f"{counted(len(selection.foreign), 'run')} of other code", content)


def _made_from(title: str, runs: list[StoredRun]) -> str:
    if not runs:
        return "Its runs are those of a sweep, or were deleted"
    versions = sorted({run.tags.get("truthgap.version", "") for run in runs} - {""})
    swept = Counter(dataset for dataset, _ in {(run.params["dataset"], run.params["seed"]) for run in runs})
    fewest, most = min(swept.values()), max(swept.values())
    seeds = (f"{fewest} to " if fewest < most else "") + counted(most, "seed")
    data = listing(sorted(swept)) if len(swept) <= 4 else counted(len(swept), "dataset")
    return f"{title}, with {seeds} on {data}, by truthgap {listing(versions)}"


def within_room(chapters: Sequence[Chapter], room: int) -> list[Chapter]:
    """Every chapter gets its first table and figure before any gets its second. One that loses some says so."""
    parts = []
    for number, chapter in enumerate(chapters):
        content = chapter.content
        tables = {name: table.frame.head(200).size for name, table in content.tables.items() if table.in_report}
        parts += [(n, number, "table", name, size * _MARKUP_OF_A_CELL) for n, (name, size) in enumerate(tables.items())]
        figures = enumerate(content.figures.items())
        parts += [(n, number, "figure", name, figure.pictures.size) for n, (name, figure) in figures]
    fitted = [replace(chapter, content=Section().add(chapter.content)) for chapter in chapters]
    lost = [0] * len(chapters)
    for _, number, kind, name, size in sorted(parts):
        if size <= room:
            room -= size
        else:
            content = fitted[number].content
            del (content.tables if kind == "table" else content.figures)[name]
            lost[number] += 1
    for chapter, n_lost in zip(fitted, lost, strict=True):
        if n_lost:
            chapter.content.notes.append(
                Note(
                    f"Left out to keep this page small: {n_lost} of its figures and tables. "
                    "The command that made the result, or `truthgap analyze networks`, writes them all with `--out`.",
                    "page_too_large",
                    n=n_lost,
                )
            )
    return fitted


# --- How the report opens: the user's latest result in a few findings and a figure, and a line for the others.

# Of the opening's 300 words, what its headings, its fixed sentences and its line on the papers leave.
WORDS = 215
MAX_FINDINGS = 3
MAX_RECIPES = 12


@dataclass(frozen=True)
class Opening:
    lead: int  # the place of its chapter
    findings: list[str]
    figure: Figure | None
    others: list[tuple[int, str]]  # the place of a chapter, and its first finding if there is room
    n_unnamed: int


def make_opening(chapters: Sequence[Chapter], of_paper: Sequence[str]) -> Opening | None:
    """`of_paper` names the paper's experiments, which follow whatever else the user made, in that order."""

    def precedence(place: int) -> tuple[int, int]:
        chapter = chapters[place]
        if chapter.is_outdated:
            return 3, -(chapter.made_by_user or 0)
        if chapter.basis == "simulated":
            return 2, -(chapter.made_by_user or 0)
        return (1, of_paper.index(chapter.title)) if chapter.title in of_paper else (0, -(chapter.made_by_user or 0))

    made = [place for place, each in enumerate(chapters) if each.made_by_user is not None and each.content.findings]
    if not made:
        return None
    first, *rest = sorted(made, key=precedence)
    lead = chapters[first]
    figure: Figure | None
    if lead.experiment:
        candidates, figure = _findings(lead.experiment, lead), _recipes_compared(lead.experiment)
    else:
        drawn = (each for name, each in lead.content.figures.items() if name not in lead.content.design)
        candidates, figure = lead.content.findings, next(drawn, None)

    left = WORDS - _n_words(lead.title, lead.made_from, figure.caption if figure else "")
    findings: list[str] = []
    for finding in candidates[:MAX_FINDINGS]:
        if _n_words(finding) <= left or not findings:
            findings.append(finding)
            left -= _n_words(finding)
    others = []
    for place in rest:
        title, finding = chapters[place].title, chapters[place].content.findings[0]
        if title in of_paper or _n_words(title, finding) > left:
            finding = ""
        if _n_words(title) <= left:
            others.append((place, finding))
            left -= _n_words(title, finding)
    return Opening(first, findings, figure, others, len(rest) - len(others))


def _n_words(*texts: str) -> int:
    return sum(len(text.split()) for text in texts)


def _findings(experiment: Experiment, chapter: Chapter) -> list[str]:
    """Who is ahead in the leading condition, whether that beats stopping early, and how sure the order is."""
    analyses = (against_early_stopping, recipes_compared)
    sections = [analysis(experiment, experiment.noisiest) for analysis in analyses]
    return [chapter.content.findings[0], *(finding for section in sections for finding in section.findings)]


def _recipes_compared(experiment: Experiment) -> Figure:
    runs = under(experiment.finished, experiment.noisiest)
    unit = get_unit(runs)
    means = runs.groupby(["variant", unit])[["test_acc", "test_acc_best", "memorised", "aug_norm"]].mean()
    # As in the findings and tables.
    summary, name = (np.median, "Medians") if unit == "dataset" else (np.mean, "Means")
    accuracy = means["test_acc_best"].groupby("variant").agg(lambda values: summary(values))
    order = accuracy.sort_values(ascending=False, kind="stable").index[:MAX_RECIPES]
    series = {
        "test accuracy": {"test_acc_best": ("stopped early", TRUTH), "test_acc": ("last epoch", INK)},
        "memorisation": {"memorised": ("wrong labels memorised", FEEDBACK), "aug_norm": ("AUG_norm", GAP)},
    }
    axes = panels(len(series))
    for ax, (label, results) in zip(axes, series.items(), strict=True):
        for number, (result, (meaning, color)) in enumerate(results.items()):
            samples = [means.loc[variant, result] for variant in order]
            intervals = [
                median_interval(each) if unit == "dataset" else stats.mean_interval(each, within=(0, 1))
                for each in samples
            ]
            rows = np.arange(len(order)) + 0.3 * (number - 0.5)
            ax.hlines(
                rows, [each.low for each in intervals], [each.high for each in intervals], color=color, alpha=0.45
            )
            ax.plot([each.value for each in intervals], rows, "os"[number], color=color, markersize=5, label=meaning)
        name_rows(ax, map(experiment.label, order), spacing=0.28)
        ax.set_xlabel(label)
        ax.locator_params(axis="x", nbins=3)
        legend(ax)
    n_units = runs[unit].nunique()
    has_intervals = n_units >= (MIN_FOR_MEDIAN_INTERVAL if unit == "dataset" else 2)
    spread = ", with 95% intervals," if has_intervals else ", too few for an interval,"
    caption = f"{name} over {counted(n_units, unit)}{spread}" if n_units > 1 else "One seed"
    caption += f" at {condition_name(*experiment.noisiest)}."
    caption += f" The first {MAX_RECIPES} of {len(accuracy)} recipes." if len(accuracy) > MAX_RECIPES else ""
    return Figure.of(axes, caption + (f" {TOLD_NOTE}" if experiment.told & set(order) else ""))
