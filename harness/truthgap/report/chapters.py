"""The report's chapters: one for each study and experiment, and the opening."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import inf

import numpy as np

from truthgap import stats
from truthgap.analyses.claims import CLOSEST_FIRST, Verdict, judge
from truthgap.analyses.networks.analysis import (
    foreign_gaps,
    in_depth,
    paper_experiments,
    search_results,
    search_summaries,
    why_search_outdated,
)
from truthgap.analyses.networks.comparisons import against_early_stopping, recipes_compared
from truthgap.analyses.networks.data import Experiment, get_unit, is_current, part_notes, under
from truthgap.analyses.run import Analysis, Archived, archived, prepare
from truthgap.analyses.study import READ_TABLE, Request, StudyDeclaration, builtin_studies, compute, get_study_code
from truthgap.base.errors import Note, UserError, counted, listing
from truthgap.base.parallel import Pool
from truthgap.base.progress import Progress
from truthgap.datasets.access import DataAccess
from truthgap.results.comparison import TOLD_NOTE, condition_name
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    TRUTH,
    Figure,
    legend,
    name_rows,
    panels,
)
from truthgap.results.result import Basis, Section, StudyResult, mark_outdated
from truthgap.stats.ranks import MIN_FOR_MEDIAN_INTERVAL, median_interval
from truthgap.store.connection import Store, StoredRun
from truthgap.store.outdated import outdated
from truthgap.store.selection import Selection
from truthgap.sweeps.leaderboard.run import leaderboard_among

# --- The studies' results for a report: the stored ones, and the quick ones whose data is at hand.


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
    incomplete: list[Note] = field(default_factory=list)  # on the paper's experiments that lack runs
    inputs: dict[str, str] = field(
        default_factory=dict
    )  # by study that reads the store: the hash of what it would read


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
    # Any other sweep has all its findings in its own chapter.
    complete, done.incomplete = paper_experiments(store, found, declared["networks"].settings["pulls"])
    # In this order: the theory is fitted to the other studies' curves.
    for name in ("networks", "theory") if complete else ("theory",):
        analysis = prepare(declared[name], Request(None, access, store=store), {})
        done.inputs[name] = analysis.origin.input_hash
        _compute_missing(store, [analysis], progress, done)
    return done


def _compute_missing(store: Store, analyses: list[Analysis], progress: Progress, done: Refreshed) -> None:
    wanted = {analysis.origin for analysis in analyses}
    known = {each.origin for each in archived(store) if each.origin in wanted and _is_usable(store, each)}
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


def _is_usable(store: Store, stored: Archived) -> bool:
    try:
        stored.result(store)
    except UserError:
        return False
    return not stored.why_outdated(store)


def study_sections(store: Store, found: Mapping[str, Selection], done: Refreshed) -> list[StudySection]:
    """Adds to `done.problems` each stored result that is left out and that no report will compute again."""
    order = [*CLOSEST_FIRST, "own", "simulated"]
    stored = archived(store)
    sections = []
    for declaration in builtin_studies():
        results: list[tuple[StudyResult, Archived | None]] = [
            (result, None) for study, result in done.unkept if study == declaration.study
        ]
        old: list[tuple[StudyResult, Archived | None]] = []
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
            why = each.why_outdated(store) or _why_stale(each, result, found, done)
            if READ_TABLE in result.tables and _has_own_chapter(each, result, is_outdated=bool(why)):
                continue
            if why:
                old.append((mark_outdated(result, why), each))
            else:
                results.append((result, each))
        results.sort(key=lambda pair: order.index(pair[0].basis))
        verdicts = judge(declaration.claims, [result for result, _ in results], declaration.needs)
        sections.append(StudySection(declaration, results, verdicts, old))
    return sections


def _why_stale(stored: Archived, result: StudyResult, found: Mapping[str, Selection], done: Refreshed) -> Note | None:
    """Of a result that was made from what the store held."""
    if not is_current(result, found):
        return outdated("the runs of this result have changed")
    if stored.origin.study == "theory" and "fits" in result.tables and result.basis != "own":
        is_same = stored.origin.input_hash == done.inputs.get("theory")
        return None if is_same else outdated("this result may be fitted to curves that have changed")
    return None


def _has_own_chapter(stored: Archived, result: StudyResult, *, is_outdated: bool) -> bool:
    """Of a network study of this store: whether the experiments' chapters show the same, or what has replaced it."""
    is_plain = set(stored.origin.changed_settings.split(", ")) <= {"", "experiment", "part"}
    return is_plain and (result.basis == "own" or is_outdated)


# --- The folded details: a chapter for each result of a study and for each experiment.

# The runs of other code have their curves read one by one.
MAX_FOREIGN_RUNS = 100
_OTHER_DATA = "other data"
# With the claims and every chapter's sentences, the page then stays under 5 MB, which mail servers take.
ROOM = 4_200_000
MARKUP_OF_A_CELL = 90


@dataclass(frozen=True)
class Chapter:
    title: str
    made_from: str
    content: Section
    link: str | None = None  # into MLflow
    basis: Basis | None = None  # of a study
    made_by_user: int | None = None  # when, in ms; None for what the report computes by itself
    experiment: Experiment | None = None  # of a sweep
    datasets: tuple[str, ...] = ()  # of its runs
    study: str | None = None
    source: str | None = None  # of its study's result

    @property
    def is_outdated(self) -> bool:
        return any(note.code == "outdated" for note in self.content.notes)


def study_chapters(store: Store, studies: Sequence[StudySection], incomplete: Sequence[Note] = ()) -> list[Chapter]:
    """A study without a result on public data gets a chapter that says so, for its claims to link to."""
    chapters = []
    for study in studies:
        declared = study.declaration
        if not any(result.basis in CLOSEST_FIRST for result, _ in study.results):
            needs = f"No result on public data is at hand, so its claims are open. Run `{declared.needs}`."
            content = Section(findings=[needs], notes=list(incomplete) if declared.study == "networks" else [])
            chapters.append(Chapter(f"{declared.title}: needs data", "", content, study=declared.study))
        for result, stored in [*study.results, *study.outdated]:
            content = Section({}, result.findings, dict(result.tables), dict(result.figures), result.notes)
            content.design, content.comparison = list(result.design), list(result.comparison)
            title = f"{declared.title}: {result.source}"
            chapter = Chapter(title, "", content, basis=result.basis, study=declared.study, source=result.source)
            if stored:
                run, changed = stored.run, stored.origin.changed_settings
                day = datetime.fromtimestamp(run.started / 1000, UTC)
                settings = f"changed settings ({changed})" if changed else "the default settings"
                is_users = result.basis in ("own", "simulated") and not declared.reads_store
                chapter = replace(
                    chapter,
                    made_from=f"Computed on {day:%Y-%m-%d} from input {stored.origin.input_hash[:12]}, with {settings}",
                    link=store.link(run.experiment_id, run.run_id),
                    made_by_user=run.started if is_users else None,
                )
            chapters.append(chapter)
    return chapters


def find_chapter(chapters: Sequence[Chapter], study: str, verdict: Verdict) -> int:
    """The place of the result that gave the verdict, or else of the study's first chapter."""
    own = [place for place, chapter in enumerate(chapters) if chapter.study == study]
    return next((place for place in own if chapters[place].source == verdict.source), own[0])


def experiment_chapters(store: Store, found: Mapping[str, Selection]) -> list[Chapter]:
    """A chapter for each set of runs that belong together, an experiment's leading one first."""
    experiments = store.experiments()
    return [
        replace(chapter, title=_title(name, chapter, place), link=store.link(experiments[name]))
        for name, selection in found.items()
        for place, chapter in enumerate(_of_experiment(store, name, selection))
    ]


def _title(name: str, chapter: Chapter, place: int) -> str:
    if chapter.title == _OTHER_DATA:
        return f"{name} on {listing(chapter.datasets, 3)}"
    return f"{name} ({chapter.title})" if place else name


def _of_experiment(store: Store, name: str, selection: Selection) -> Iterator[Chapter]:
    for number, part in enumerate(selection.parts, 1):
        experiment = Experiment(store, name, selection, part.runs, part_notes(store, part))
        # The largest part on the shipped config's data may open the report, and so may that on other data.
        leads = part is next(each for each in selection.parts if each.other_data == part.other_data)
        has_results = bool(len(experiment.finished))
        yield Chapter(
            _OTHER_DATA if leads and part.other_data else f"part {number}",
            _made_from(part.title, part.runs),
            in_depth(experiment) if has_results else Section(findings=["Every run diverged."]),
            made_by_user=part.swept if leads else None,
            experiment=experiment if has_results else None,
            datasets=_datasets(part.runs),
        )

    summaries = search_summaries(selection)
    old = [run for run in summaries if why_search_outdated(store, selection, run)]
    groups = [group for group in ([run for run in summaries if run not in old], old) if group] or [[]]
    for group in groups:
        if (searches := search_results(store, selection, group)) != Section():
            yield Chapter(
                "leaderboard" if leaderboard_among(group) else "search",
                _made_from(counted(len(selection.searched), "run"), selection.searched),
                searches,
                made_by_user=max(run.started for run in group or selection.searched),
                datasets=_datasets(selection.searched),
            )
    if selection.foreign:
        try:
            content = foreign_gaps(store, name, selection.foreign, "train_acc", "val_acc", MAX_FOREIGN_RUNS)
        except UserError as error:
            note = Note(
                f"Other code logged runs here; `truthgap analyze networks` measures their gap. {error}", "foreign_runs"
            )
            content = Section(notes=[note])
        swept = max(run.started for run in selection.foreign)
        yield Chapter(
            "other code", f"{counted(len(selection.foreign), 'run')} of other code", content, made_by_user=swept
        )


def _datasets(runs: Sequence[StoredRun]) -> tuple[str, ...]:
    return tuple(sorted({run.params["dataset"] for run in runs}))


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
    """The chapters take turns, each with its next table and figure. One that loses some says so.

    Those that the claims rest on get two turns for one. Last come the figures that an earlier chapter has too, and
    those that only show how the data was read.
    """
    parts: list[tuple[float, int, str, str, int]] = []
    drawn: set[str] = set()
    for number, chapter in enumerate(chapters):
        content, pace = chapter.content, 0.5 if chapter.basis in CLOSEST_FIRST else 1.0
        tables = {name: table.frame.head(200).size for name, table in content.tables.items() if table.in_report}
        for n, (name, cells) in enumerate(tables.items()):
            parts.append((n * pace, number, "table", name, cells * MARKUP_OF_A_CELL))
        fresh = [name for name, each in content.figures.items() if name not in content.design and each.svg not in drawn]
        for name, figure in content.figures.items():
            turn = fresh.index(name) * pace if name in fresh else inf
            parts.append((turn, number, "figure", name, figure.pictures.size))
        drawn |= {figure.svg for figure in content.figures.values()}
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
WORDS = 205
MAX_FINDINGS = 3
MAX_RECIPES = 12


@dataclass(frozen=True)
class Opening:
    lead: int  # the place of its chapter
    findings: list[str]
    figure: Figure | None
    others: list[tuple[int, str]]  # the place of a chapter, and its first finding if there is room
    n_unnamed: int


def make_opening(chapters: Sequence[Chapter], of_paper: Sequence[str], besides: Sequence[str] = ()) -> Opening | None:
    """`of_paper` names the paper's experiments, which follow whatever else the user made, in that order.

    The words of the texts `besides` are taken from the opening's.
    """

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
        candidates, figure = lead.content.findings, _leading_figure(lead.content)

    left = WORDS - _n_words(lead.title, lead.made_from, figure.caption if figure else "", *besides)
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


def _leading_figure(content: Section) -> Figure | None:
    """That of the user's own comparison, as the first findings are; never the check of how the data was read."""
    names = (name for name in (*content.comparison, *content.figures) if name not in content.design)
    return next((content.figures[name] for name in names if name in content.figures), None)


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
