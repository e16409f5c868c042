"""Join the table of a training run's dynamics to the audited table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.answers import Answers
from truthgap.audit.features import Uses
from truthgap.audit.inputs import Inputs, side_table
from truthgap.audit.labels import Labels
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.io import expanded
from truthgap.base.spreadsheets import runs_as_formula
from truthgap.label_quality.run_scores import score_run
from truthgap.label_quality.scores import LabelScores
from truthgap.tables import Table, TableOptions, cells
from truthgap.tables.encoder import ID_NAME, own_name

IMAGE_FILE = r"(?i).+\.(?:png|jpe?g|bmp|gif|tiff?|webp)"
_NEEDED = ("row", "given_label", "suggested_label", "aum")
_MEASURES = ("suggested_label", "aum", "confidence", "variability", "forgotten")
# Of the rows, whose label may have been edited since the run. With more, the two tables are taken not to match.
MAX_RELABELLED = 0.01
_SORTED_STRETCH = 5  # a table is sorted by class if three in four stretches of one label have so many rows
_SAMPLED_CELLS = 500  # of a column, to see whether it may hold the ids


@dataclass(frozen=True)
class TrainingRun:
    """Each series and array has a value for each row of the audited table, missing where the run has none."""

    name: str
    matched_by: str  # in words
    id_column: str | None
    aum: NDArray[np.float64]
    given: pd.Series  # the label that it trained on, as the table spells it
    suggested: pd.Series
    uses: Uses  # of the columns that are no features because of it
    notes: list[Note]
    file: Path | None

    def label_scores(self, labels: Labels, held_out: LabelScores | None) -> LabelScores:
        suggested = pd.Index(labels.classes).get_indexer(self.suggested)
        return score_run(self.aum, suggested, labels.given, len(labels.classes), held_out)


def as_own_table(keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The table and keywords of an audit that was given no table: the run's own is audited."""
    if keywords.get("dynamics") is None:
        raise UserError(f"Give the table to audit, or a training run's with {setting('dynamics')}.", "missing_setting")
    label = keywords.get("label")
    return _as_given(keywords["dynamics"]), keywords | {"label": "given_label" if label is None else label}


def read_run(inputs: Inputs, words: pd.Series, settings: AuditSettings) -> TrainingRun | None:
    """Find the run's rows and classes in the table. The labels show which way of matching the rows is right."""
    if settings.dynamics is None:
        return None
    if settings.votes is not None or settings.annotators or inputs.annotation_rows:
        raise UserError(
            f"{setting('dynamics', capital=True)} judges the one label that a row was trained on, so it takes no "
            f"votes. Give a table with that label, and name it with {setting('label')}.",
            "conflicting_settings",
        )
    source, table = _as_given(settings.dynamics), inputs.table
    # Written by a program, so the table's decimal mark and missing values are not its own.
    run = side_table(source, "dynamics", TableOptions())
    if absent := [name for name in _NEEDED if not run.find(name)]:
        raise UserError(
            f"{run.name} has no column {listing(absent)}. Give the `table` of a TrainingDynamics or DynamicsCallback, "
            f"which they save as dynamics.csv. It has: {listing(run.columns)}.",
            "missing_column",
            column=absent[0],
        )
    ids, given, suggested = (_unguarded(run.shown(run.column(name))) for name in _NEEDED[:3])
    if not ids.is_unique:
        raise UserError(
            f'{run.where(int(ids.duplicated().argmax()))} repeats the row "{ids[ids.duplicated()].iloc[0]}". '
            "Give the table of one run.",
            "unmatched_rows",
        )
    match = _best_match(list(_matches(inputs, pd.Index(ids), given, words, settings)), table, run, ids)

    def for_table(values: pd.Series) -> pd.Series:
        return values.reindex(match.places).reset_index(drop=True)

    notes = list(run.notes)
    if n_gone := len(run) - len(np.unique(match.places[match.places >= 0])):
        notes.append(Note(f"{run.name} has {counted(n_gone, 'row')} that {table.name} lacks.", "run_rows_absent"))
    notes += _misnamed_classes(match.classes, run.name)
    uses = _uses(inputs, match.column, notes)
    aum = for_table(run.numbers(run.column("aum"))).to_numpy()
    # The top of a run's table may suggest a class that none of its rows has. If the others keep their names, it does.
    keeps_names = all(name == spelling for name, spelling in match.classes.items())
    given, suggested = (for_table(each if keeps_names else each.map(match.classes)) for each in (given, suggested))
    file = expanded(source).absolute() if isinstance(source, str | PathLike) else None
    return TrainingRun(run.name, match.way, match.column, aum, given, suggested, uses, notes, file)


def reconciled(
    run: TrainingRun, labels: Labels, checked: Answers, table: Table, *, is_alone: bool
) -> tuple[TrainingRun, Labels]:
    """A row whose label has changed since the run loses its margin. If the run `is_alone`, only its rows are judged."""
    is_compared = (run.given.notna() | ~np.isnan(run.aum)) & labels.words.notna()
    # A row that a check has corrected is judged under the label that it had, or no check would seem to find an error.
    as_reviewed = pd.Series(checked.mended, dtype=object).reindex(labels.words.index)
    differs = is_compared & (run.given != labels.words) & (run.given != as_reviewed)
    unexplained = differs & (checked.words != labels.words)  # a corrected copy may have replaced the table
    by_class = unexplained[is_compared].groupby(labels.words).agg(["mean", "size"])
    # Where rows are sorted by class, a shift that misplaces them all changes only the labels at the classes' borders.
    trained_on = run.given[is_compared]
    stretches = (trained_on != trained_on.shift()).cumsum().value_counts()
    is_sorted = run.id_column is None and stretches.quantile(0.25) >= _SORTED_STRETCH
    present = labels.words[is_compared]
    is_shifted = unexplained[is_compared] & ((present == trained_on.shift(1)) | (present == trained_on.shift(-1)))
    if (
        (is_sorted and is_shifted.any())
        or unexplained.sum() > MAX_RELABELLED * is_compared.sum()
        or ((by_class["mean"] > 0.5) & (by_class["size"] > 4)).any()
    ):
        raise UserError(
            f"{run.name} does not fit {table.name}: matched by {run.matched_by}, {unexplained.sum():,} of "
            f"{is_compared.sum():,} rows were trained on another label ({table.where(int(unexplained.argmax()))}). "
            "Audit the table that was trained on, in its order. If that was a part of this one, train with ids that "
            "this table has.",
            "unmatched_rows",
        )
    aum = np.where(differs, np.nan, run.aum)
    is_seen = ~np.isnan(aum) & (labels.given >= 0)
    if len(np.unique(labels.given[is_seen])) < 2:
        raise UserError(f"{run.name} has rows of fewer than two of the classes in {table.name}.", "too_few_classes")
    notes = [Note(f"The rows of {run.name} were matched by {run.matched_by}.", "run_matched", column=run.id_column)]
    if is_sorted and run.matched_by == "position":
        text = (
            f"{table.name} is sorted by class, so its labels cannot confirm that the run had each class's rows in "
            "this order. ImageFolder, for one, puts 10.png before 2.png. If in doubt, train with the table's ids."
        )
        notes.append(Note(text, "order_unconfirmed"))
    if n_unseen := int(np.sum(~is_seen & (labels.given >= 0))):
        fate = "have no score" if is_alone else "are scored by the columns alone"
        text = f"Rows that the run never saw with their present label {fate}: {n_unseen:,}."
        notes.append(Note(text, "unseen_rows", n_rows=n_unseen))
    if is_alone:
        labels = replace(labels, given=np.where(is_seen, labels.given, -1))
    return replace(run, aum=aum, notes=[*notes, *run.notes]), labels


def image_path(name: str) -> Path:
    """Without the apostrophe that guards a name such as `-x4Tq.jpg` in a run's table."""
    name = name.strip()
    return expanded(name[1:] if name.startswith("'") and runs_as_formula(name[1:]) else name)


def image_folder(source: Path | None, names: Iterable[str]) -> Path:
    """From which the names count. A run's table lies in a folder of its own, and names images as the training did."""
    folders = [source.parent, Path.cwd(), source.parent.parent] if source else [Path.cwd()]
    files = [image_path(name) for name in names]
    return max(folders, key=lambda folder: sum((folder / file).is_file() for file in files))


def _as_given(dynamics: Any) -> Any:
    """A path or a DataFrame. The folder that a run saved stands for its table, and so does the object that has it."""
    if isinstance(dynamics, str | PathLike):
        return expanded(dynamics) / "dynamics.csv" if expanded(dynamics).is_dir() else dynamics
    return dynamics if isinstance(dynamics, pd.DataFrame) else getattr(dynamics, "table", dynamics)


def _unguarded(texts: pd.Series) -> pd.Series:
    """Without the apostrophe that kept a spreadsheet from running an id such as `-x4Tq`."""
    guarded = [text for text in texts[texts.str.startswith("'")].unique() if runs_as_formula(text[1:])]
    return texts.mask(texts.isin(guarded), texts.str[1:])


class _Match(NamedTuple):
    way: str
    column: str | None
    places: NDArray[np.intp]  # for each row of the table, its row in the run's, or -1
    classes: dict[str, str]  # the run's labels, which may be numbers, as the table spells them
    n_agreeing: int


def _matches(
    inputs: Inputs, ids: pd.Index, given: pd.Series, words: pd.Series, settings: AuditSettings
) -> Iterator[_Match]:
    """Each way in which the ids name the table's rows."""
    for way, column, names in _possible_ids(inputs, ids, settings):
        places = ids.get_indexer(names)
        n_found = len(np.unique(places[places >= 0]))
        # Rows may have been deleted since, but then the others' positions have changed.
        if n_found < (len(ids) if way == "position" else min(len(ids), len(names)) / 2):
            continue
        pairs = pd.DataFrame({"run": given.reindex(places).array, "table": words.array}).value_counts()
        one_to_one = pairs.reset_index().drop_duplicates("run").drop_duplicates("table")
        classes = dict(zip(one_to_one["run"], one_to_one["table"], strict=True))
        yield _Match(way, column, places, classes, int(one_to_one["count"].sum()))


def _possible_ids(inputs: Inputs, ids: pd.Index, settings: AuditSettings) -> Iterator[tuple[str, str | None, Any]]:
    table = inputs.table
    if settings.item:
        columns = [table.column(settings.item)]
    else:
        left_out = {inputs.own_column(inputs.label), *(own_name(table, name) for name in settings.ignore)}
        sample, wanted = table.cells.iloc[:: len(table) // _SAMPLED_CELLS + 1], set(ids)
        # An ignored column of strings may still hold the ids: only numbers can be taken for positions.
        columns = [name for name in table.columns if name not in left_out or table.kind(name) == "word"]
        columns = [name for name in columns if ID_NAME.fullmatch(name) or wanted & set(map(cells.tidy, sample[name]))]
    for column in columns:
        yield f'the column "{column}"', column, _unguarded(table.shown(column))
    if not settings.item:
        yield "position", None, np.arange(len(table)).astype(str)
        if inputs.path is None:
            yield "the index", None, inputs.index.map(cells.tidy)


def _best_match(matches: list[_Match], table: Table, run: Table, ids: pd.Series) -> _Match:
    if not matches:
        raise UserError(
            f"The rows of {run.name} ({listing(ids.head(3))}) are neither positions in {table.name}, counted from 0, "
            f"nor the values of one of its columns. Add a column with these ids, and name it with {setting('item')}.",
            "unmatched_rows",
        )
    best = max(matches, key=lambda match: match.n_agreeing)
    for other in matches:
        if other.n_agreeing == best.n_agreeing and not np.array_equal(other.places, best.places):
            raise UserError(
                f"The rows of {run.name} fit {table.name} as well by {best.way} as by {other.way}. Name the column of "
                f"ids with {setting('item')}, or leave out one that is none with {setting('ignore')}.",
                "ambiguous_rows",
            )
    return best


def _misnamed_classes(classes: dict[str, str], run: str) -> list[Note]:
    """Where the run has the table's own words for other classes, its `classes` were in the wrong order."""
    swapped = [name for name, own in classes.items() if name != own and name in classes.values()]
    if not swapped or all(map(str.isdecimal, classes)):  # numbers are the logits' places
        return []
    text = (
        f'{run} says "{swapped[0]}" where the table says "{classes[swapped[0]]}", so the audit goes by the table. '
        "The names in that file are wrong: give the run its `classes` in the order of the logits."
    )
    return [Note(text, "misnamed_classes", classes=swapped)]


def _uses(inputs: Inputs, id_column: str | None, notes: list[Note]) -> Uses:
    """Ids, image files and the run's own measures are no features. A file's name often holds its label."""
    table, uses = inputs.table, Uses()
    if id_column:
        uses[id_column] = ("item", "names the rows")
    if all(table.find(name) for name in _NEEDED):
        uses |= {column: ("left out", "comes from the run") for column in map(table.find, _MEASURES) if column}
    for column in table.columns:
        names = table.words(column).dropna() if table.kind(column) == "word" else None
        if names is None or column == inputs.own_column(inputs.label) or names.str.fullmatch(IMAGE_FILE).mean() <= 0.5:
            continue
        uses[column] = ("images", "shown in the review")
        sample = names.iloc[:: len(names) // _SAMPLED_CELLS + 1]
        folder = image_folder(inputs.path, sample)
        if absent := [name for name in sample if not (folder / image_path(name)).is_file()]:
            text = f'The review cannot show images such as {absent[0]}, from "{column}". Paths count from {folder}.'
            notes.append(Note(text, "missing_images", column=column))
    return uses
