"""Read all that an audit is given, and refuse what is wrong with it, before anything trains."""

import re
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit import answers
from truthgap.audit.annotations import Annotations, check_abstentions, read_annotations, with_a_row_an_item
from truthgap.audit.answer_log import AnswerLog
from truthgap.audit.dynamics import IMAGE_FILE, TrainingRun, read_run, reconciled
from truthgap.audit.features import IGNORED, AuditFeatures, Uses, make_features
from truthgap.audit.inputs import Inputs, RowNames, TableColumn, check_size, side_table
from truthgap.audit.labels import Labels, make_labels
from truthgap.audit.leakage import GIVES_AWAY, Leakage, can_do_without, earlier_outputs, find_leakage, find_repeaters
from truthgap.audit.provenance import ANNOTATOR, TIME, Source, find_sources, notes_on_sources, uses_of_sources
from truthgap.audit.row_identity import RowFinder, loosely
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.io import expanded
from truthgap.base.progress import Progress
from truthgap.datasets import embeddings
from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import read_labels
from truthgap.label_quality.base_models import ModelInputs, as_probs
from truthgap.tables import Table, cells
from truthgap.tables.encoder import ID_NAME, NothingToLearn, in_code_order, own_name

# --- What the user's own models add: held-out probabilities, and a pretrained model's embeddings.

_PREFIX = re.compile(r"(?i)(p|prob|proba|probability|pred|score|class)[\s_.:=(-]+(?P<label>.+?)\)?")
ROUNDING = 0.02  # by which a row's probabilities may miss a sum of 1


def read_probabilities(
    given: Any, inputs: Inputs, labels: Labels, id_column: str | None
) -> tuple[NDArray[np.float64], list[Note]]:
    """Shape (rows, judged classes), and notes on how they were matched."""
    every_class, notes = in_code_order(labels.words.dropna().unique()), []
    if isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".npy":
        try:
            given = np.load(expanded(given), allow_pickle=False)
        except (ValueError, EOFError):
            raise UserError(
                f"{given} is not a plain array of numbers. Save it with numpy.save, or as CSV.", "unreadable_file"
            ) from None
    if not isinstance(given, str | PathLike | pd.DataFrame):
        given = np.asarray(given)
        if given.ndim != 2 or given.shape[1] != len(every_class):
            raise UserError(
                f"The probabilities must be rows by {len(every_class)} classes ({listing(every_class)}), "
                f"not of shape {given.shape}.",
                "bad_argument",
            )
        # As scikit-learn orders its classes: numbers by value, and words with capitals first.
        numbers = pd.to_numeric(pd.Series(every_class), errors="coerce")
        order = [every_class[at] for at in numbers.argsort()] if numbers.notna().all() else sorted(every_class)
        given = pd.DataFrame(given, columns=order)
        notes.append(
            Note(
                f"The probabilities have no names, so their columns were taken to be: {listing(order)}.",
                "unnamed_probabilities",
            )
        )
    table = side_table(given, "probabilities", inputs.table.options)
    columns = _class_columns(table, every_class, labels.classes)
    if len(table) != len(inputs.table):
        raise UserError(
            f"{table.name} has {len(table):,} rows, and {inputs.table.name} {len(inputs.table):,}. "
            "Give probabilities for every row, in the same order.",
            "unmatched_rows",
        )
    values = pd.DataFrame({label: table.numbers(column) for label, column in columns.items()})
    totals = values.sum(axis=1, skipna=False)
    totals /= 100 if abs(totals.median() - 100) < 100 * ROUNDING else 1
    if (odd := ~((totals - 1).abs() <= ROUNDING + 0.002 * len(columns)) | (values < 0).any(axis=1)).any():
        raise UserError(
            f"{table.where(int(odd.argmax()))}: these are not probabilities that sum to 1 over the classes: "
            f"{listing(values[odd].iloc[0], 6)}. Fill in every class, and pass logits through a softmax first.",
            "bad_probabilities",
        )
    probs = as_probs(values[labels.classes].to_numpy() / values.sum(axis=1).to_numpy()[:, None], least=1e-9)
    return probs[_order(table, inputs.table, id_column)], [*table.notes, *notes]


def _class_columns(table: Table, every_class: list[str], needed: list[str]) -> dict[str, str]:
    """A heading is a class, alone or after a word such as `p_`."""
    bare = {column: found["label"] for column in table.columns if (found := _PREFIX.fullmatch(column))}
    headings = [*bare.items(), *((column, column) for column in table.columns)]
    by_key = {cells.level_key(cells.word(label, ()) or ""): column for column, label in headings}
    by_key |= {cells.level_key(label): column for column, label in headings}
    columns = {label: by_key[key] for label in every_class if (key := cells.level_key(label)) in by_key}
    if absent := [f'"{label}"' for label in needed if label not in columns]:
        raise UserError(
            f"{table.name} has no column for the classes {listing(absent, 6)}. Head each column with its class, "
            f'as "{needed[0]}" or "p_{needed[0]}". It has: {listing(table.columns)}.',
            "missing_column",
        )
    return columns


def _order(table: Table, main: Table, id_column: str | None) -> NDArray[np.int64]:
    """For each row of the main table, its place in the other: by id, by `row`, or else by position."""
    if id_column and (column := table.find(id_column)) and main.words(id_column).is_unique:
        wanted = main.words(id_column)
    elif column := table.find("row"):
        wanted = pd.Series(np.arange(len(main))).astype(str)
    else:
        return np.arange(len(main))
    keys = pd.Index(table.words(column))
    if not keys.is_unique or not wanted.isin(keys).all():
        raise UserError(
            f'{table.name}, column "{column}" does not name each row of {main.name} once '
            f"({listing(wanted, 3)}). Correct it, or remove it to match the rows by their order.",
            "unmatched_rows",
            column=column,
        )
    return keys.get_indexer(wanted)


def embed(inputs: Inputs, features: AuditFeatures, model: str) -> tuple[NDArray[np.float32], Uses]:
    """The table's texts, or the images that one of its columns names; centred, and on average of unit spread."""
    table, access = inputs.table, data_access()
    if embeddings.reads_text(model, access):
        columns = [column.name for column in features.planned if column.use == "text"]
        if not columns:
            raise UserError(
                f'"{model}" embeds text, and {table.name} has no column of text. '
                f"Name one with {setting('types', 'COLUMN=text')}.",
                "missing_column",
            )
        texts = table.words(columns[0]).fillna("")
        for column in columns[1:]:
            texts += "\n" + table.words(column).fillna("")
        places, distinct = pd.factorize(texts)
        found = embeddings.embed_texts(distinct.tolist(), model, access)
        uses = {column: ("text", f"{features.uses[column][1]}; also embedded by {model}") for column in columns}
    else:
        column, places, paths = _image_files(inputs, features, model)
        found = embeddings.embed_image_files(paths, model, access)
        uses = {column: ("images", f"embedded by {model}")}
    check_size(table.name, len(table), found.shape[1])
    found = (found - found.mean(axis=0)) / (np.sqrt(found.var(axis=0).mean()) or 1)
    return np.where(places[:, None] >= 0, found[places], 0), uses


def _image_files(inputs: Inputs, features: AuditFeatures, model: str) -> tuple[str, NDArray[np.int64], list[Path]]:
    table, folder = inputs.table, inputs.path.parent if inputs.path else Path()
    offered = (column for column, (_, remark) in features.uses.items() if remark != IGNORED)
    worded = (column for column in offered if table.kind(column) == "word")
    column = next((name for name in worded if table.words(name).dropna().str.fullmatch(IMAGE_FILE).mean() > 0.5), None)
    if column is None:
        raise UserError(
            f'"{model}" embeds images, and {table.name} has no column of image files, such as cat.png.',
            "missing_column",
        )
    places, names = pd.factorize(table.cells[column].where(table.words(column).notna()))
    paths = [folder / expanded(str(name).strip()) for name in names]
    if absent := [path for path in paths if not path.is_file()]:
        raise UserError(
            f'{table.name}, column "{column}" names images that do not exist: {listing(absent, 3)}. '
            "Paths count from the table's folder.",
            "missing_file",
            column=column,
        )
    return column, places, paths


# --- The audit's data, and how it is read.


@dataclass(frozen=True)
class AuditData:
    inputs: Inputs
    labels: Labels
    features: AuditFeatures
    names: RowNames
    rows: RowFinder
    answers: answers.Answers
    annotations: Annotations | None
    probabilities: NDArray[np.float64] | None
    other_files: list[Path]  # of votes and probabilities
    notes: list[Note]
    provenance: list[Source]
    warnings: list[Note]  # of columns that give the label away
    embeddings: NDArray[np.float32] | None = None
    run: TrainingRun | None = None
    vote_provenance: list[Source] = field(default_factory=list)  # by row of an export with a row for each annotation

    @property
    def as_reviewed(self) -> "AuditData":
        """With the labels that the checked rows had before they were corrected.

        Else no check of a corrected copy would seem to have found an error, and its other rows would pass for clean.
        """
        return replace(self, labels=_as_reviewed(self.labels, self.answers))

    @property
    def has_corrections(self) -> bool:
        """Whether a corrected copy is due."""
        return bool(self.annotations or self.answers.log.answers)

    @property
    def has_only_a_run(self) -> bool:
        return self.run is not None and self.model_inputs is None and self.probabilities is None

    @property
    def model_inputs(self) -> ModelInputs | None:
        """None if no column can be learnt from."""
        values, embeddings = self.features.values, self.embeddings
        if not values.shape[1]:
            if embeddings is None:
                return None
            values, embeddings = embeddings, None
        return ModelInputs(
            values, self.labels.groups, self.labels.fold_of, self.labels.seed, self.features.words, embeddings
        )


def read_audit_data(inputs: Inputs, settings: AuditSettings, out: Path | None) -> AuditData:
    """Read the labels, features, votes, answers and probabilities that go with the table."""
    inputs, votes = with_a_row_an_item(inputs, settings)
    verified, probabilities = settings.verified, settings.probabilities
    of_votes = list[Source]()
    if inputs.annotation_rows:  # its annotators are those of the votes
        own, of_votes = inputs.table, find_sources(inputs.annotation_rows[0], settings, ())
        ignore = [name for name in settings.ignore if own.find(name) or not inputs.annotation_rows[0].find(name)]
        time = settings.time if settings.time and own.find(settings.time) else None
        settings = settings.model_copy(update={"annotator": None, "time": time, "ignore": ignore})
    table, annotations = inputs.table, read_annotations(votes, inputs, settings)
    if annotations:
        words = annotations.words
    elif inputs.label:
        words = read_labels(inputs.label.table, inputs.label.column)
    else:
        raise UserError(
            f"Name the column of labels with {setting('label')}, or give votes with {setting('votes')} or "
            f"{setting('annotators')}.",
            "missing_setting",
        )
    log = AnswerLog.read(out)
    sources = answers.get_sources(verified, inputs, log)
    run = read_run(inputs, words, settings)
    set_aside = _set_aside(inputs, annotations, sources, settings) | (run.uses if run else {})
    asked = [own_name(table, name) for name in settings.types]
    outputs = earlier_outputs(table, words, [*set_aside, *asked])
    provenance = find_sources(table, settings, set_aside | outputs)
    if not annotations and table.options.missing is None and any(each.kind == ANNOTATOR for each in provenance):
        check_abstentions(set(words.dropna()), set())
    of_provenance = uses_of_sources(table, provenance, asked)
    features, labels, warnings = _features_and_labels(
        inputs, words, annotations, set_aside | outputs, of_provenance, settings
    )
    if not features.spans and (settings.save_model or settings.recipe or settings.compare or settings.models):
        raise UserError(
            f"{table.name} has no column that a recipe could learn from. Ask for no model or comparison.",
            "nothing_to_learn",
        )

    unused = [name for name, (use, _) in features.uses.items() if use == "left out" and name not in outputs]
    identifiers = {column.name for column in features.planned if column.is_identifier}
    candidates = [name for name in unused if name in identifiers or ID_NAME.fullmatch(name) or not features.spans]
    item = [own_name(table, settings.item)] if settings.item else [run.id_column] if run and run.id_column else []
    names = RowNames.of(table, item or candidates, from_file=inputs.path is not None)
    known = list(dict.fromkeys([*labels.classes, *words.dropna().unique()]))
    of_labels = [name for name, (use, _) in set_aside.items() if use in ("label", "votes", "checked labels")]
    rows = RowFinder(table, words if inputs.label else None, of_labels, names.id_column)
    checked = answers.read_answers(sources, inputs, rows, words, known, log, out, skip_unplaced=settings.skip_unplaced)
    if codes := find_repeaters(table, features, _as_reviewed(labels, checked), checked.words, asked):
        aside = {name: use for name, use in features.uses.items() if use == GIVES_AWAY} | set_aside | outputs
        earlier = [note for note in warnings if note.fields.get("left_out")]
        features, labels, warnings = _features_and_labels(
            inputs, words, annotations, aside | dict.fromkeys(codes, GIVES_AWAY), of_provenance, settings
        )
        warnings = [*earlier, *Leakage().warnings(codes), *warnings]
    probs, notes = None, list[Note]()
    if probabilities is not None:
        probs, notes = read_probabilities(probabilities, inputs, labels, names.id_column)
    files = [expanded(each).absolute() for each in (votes, probabilities) if isinstance(each, str | PathLike)]
    if run:
        is_alone = not (features.spans or settings.embedding) and probs is None
        run, labels = reconciled(run, labels, checked, table, is_alone=is_alone)
        notes, files = [*notes, *run.notes], [*files, *filter(None, [run.file])]
    notes += notes_on_sources(table, provenance, features.uses)
    notes += [*labels.notes, *(annotations.notes if annotations else []), *checked.notes]
    if checked.mended:
        text = f"{counted(len(checked.mended), 'checked row')} had a wrong label, which this table has corrected."
        notes.append(Note(f"{text} That still tells how often the unchecked rows are wrong.", "mended_since"))
    if outputs:
        notes.append(
            Note(
                f"This table holds an earlier audit's columns, which were left out: {', '.join(outputs)}.",
                "earlier_audit_columns",
            )
        )
    data = AuditData(
        inputs, labels, features, names, rows, checked, annotations, probs, files, notes, provenance, warnings
    )
    return replace(data, run=run, vote_provenance=of_votes)


def _as_reviewed(labels: Labels, checked: answers.Answers) -> Labels:
    places = {spelling(label): at for spelling in (loosely, str) for at, label in enumerate(labels.classes)}
    given = labels.given.copy()
    for row, old in checked.mended.items():
        if given[row] >= 0:
            given[row] = places.get(old, places.get(loosely(old), given[row]))
    return replace(labels, given=given)


def _features_and_labels(
    inputs: Inputs,
    words: pd.Series,
    annotations: Annotations | None,
    set_aside: Uses,
    of_provenance: Uses,
    settings: AuditSettings,
) -> tuple[AuditFeatures, Labels, list[Note]]:
    """Without the columns that give the label away, and with warnings of those."""
    table, votes = inputs.table, annotations.cast["label"] if annotations else None
    needed = not (
        annotations or settings.embedding or settings.probabilities is not None or settings.dynamics is not None
    )
    try:
        features = make_features(table, of_provenance | set_aside, settings.types, needed=needed)
    except NothingToLearn:  # then a date that nobody named is meant to be learnt from
        of_provenance = {name: use for name, use in of_provenance.items() if use[0] != TIME or settings.time}
        features = make_features(table, of_provenance | set_aside, settings.types, needed=needed)
    asked, warnings = {own_name(table, name) for name in settings.types}, list[Note]()
    while True:
        labels = make_labels(inputs, words, features.copies, settings, votes)
        leakage = find_leakage(table, features, labels)
        copied = [column for column in leakage.copied if column not in asked]
        # Once only for columns that decide it together: in a table made by a rule, the next few would too.
        if not copied or (leakage.together and warnings) or not can_do_without(copied, features, labels):
            return features, labels, [*warnings, *leakage.warnings()]
        warnings += leakage.warnings(copied)
        set_aside = set_aside | dict.fromkeys(copied, GIVES_AWAY)
        features = make_features(table, of_provenance | set_aside, settings.types, needed=needed)


def with_embeddings(data: AuditData, model: str, progress: Progress) -> AuditData:
    progress(f"Embedding with {model}, unless that is cached.")
    embeddings, uses = embed(data.inputs, data.features, model)
    return replace(data, embeddings=embeddings, features=replace(data.features, uses=data.features.uses | uses))


def _set_aside(
    inputs: Inputs, annotations: Annotations | None, sources: list[TableColumn | Path], settings: AuditSettings
) -> Uses:
    """The columns that have another part to play than that of a feature."""
    table = inputs.table
    parts = [
        *((own_name(table, name), "left out", IGNORED) for name in settings.ignore),
        (settings.item and own_name(table, settings.item), "item", "names the rows"),
        (inputs.own_column(inputs.group), "group", "rows that share a value stay in one fold"),
        *((column, "votes", "") for column in (annotations.columns if annotations else [])),
        *((inputs.own_column(source), "checked labels", "") for source in sources if isinstance(source, TableColumn)),
        (inputs.own_column(inputs.label), "label", ""),
    ]
    return {column: (use, remark) for column, use, remark in parts if column}
