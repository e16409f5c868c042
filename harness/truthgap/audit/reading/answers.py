"""A person's checks: read from reviews or from a column, and each placed on the row that has its content."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truthgap.audit.reading.answer_log import KEPT, Answer, AnswerFile, AnswerLog
from truthgap.audit.reading.answer_words import read_column
from truthgap.audit.reading.inputs import Inputs, Place, place_of, side_table
from truthgap.audit.reading.naming import FILE_ROW, ROW, free_name
from truthgap.audit.reading.row_identity import MAX_KEPT_CELLS, RowFinder, SeenRow, is_same
from truthgap.base.errors import UserError, counted, listing
from truthgap.base.files import expanded, natural_order
from truthgap.base.hashing import digest
from truthgap.base.outputs import checksum, written_files
from truthgap.tables import TABLE_SUFFIXES, Table, TableOptions, read_table
from truthgap.tables.workbooks import broken_formulas

VERIFIED, ROW_KEY, ANSWERED_AT = "verified", "row_key", "answered_at"
SUSPECTS = "suspects.csv"
REVIEW_PAGE, REVIEW_WORKBOOK, REVIEW_TABLE = REVIEWS = ("review.html", "review.xlsx", "review.csv")
_OF_A_REVIEW = (ROW, FILE_ROW, "given_label", "suggested_label", VERIFIED, "picked", ROW_KEY)
_OF_THE_SUSPECTS = (ROW, FILE_ROW, "given_label", "suggested_label", "score", "flagged")


@dataclass(frozen=True)
class Answers:
    words: pd.Series  # the checked label of each row, NaN where there is none
    unsure: list[int]  # the rows of which the reviewer could not tell
    columns: list[str]  # those of the table that hold checks
    log: AnswerLog  # with all that is new
    contents: dict[AnswerFile, bytes] = field(default_factory=dict)  # of the files that were read now
    named: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def sources_of(verified: Any, inputs: Inputs, log: AnswerLog) -> list[Place | Path]:
    """`verified` is a column's name, a file, a list of those, or a value for every row.

    A column that held answers in an earlier round is read again unasked.
    """
    is_list = isinstance(verified, list | tuple) and len(verified) != len(inputs.table)
    is_list = is_list and all(isinstance(each, str | PathLike) for each in verified)
    sources: list[Place | Path] = []
    for each in [] if verified is None else verified if is_list else [verified]:
        is_column = isinstance(each, str) and inputs.table.find(each)
        if isinstance(each, str | PathLike) and not is_column and Path(each).suffix.lower() in TABLE_SUFFIXES:
            sources.append(expanded(each).absolute())
        else:
            sources.append(place_of(each, VERIFIED, inputs))
    named, label = own_columns(sources, inputs), inputs.own_column(inputs.label)
    if label in named:
        raise UserError(f'"{label}" is the label itself. Put the checked labels in a column of their own.')
    earlier = dict.fromkeys(answer.column for answer in log.answers if answer.column in inputs.table.columns)
    return [*(Place(inputs.table, column) for column in earlier if column not in (*named, label)), *sources]


def own_columns(sources: list[Place | Path], inputs: Inputs) -> list[str]:
    return [column for source in sources if isinstance(source, Place) and (column := inputs.own_column(source))]


def read_answers(
    sources: list[Place | Path],
    inputs: Inputs,
    rows: RowFinder,
    given: pd.Series,
    known: list[str],
    log: AnswerLog,
    out: Path | None,
    *,
    skip_unplaced: bool = False,
) -> Answers:
    """All answers that are named now or that the folder `out` has. Of a row's answers, the latest counts."""
    label_column = inputs.label.column if inputs.label else ""
    columns, named = own_columns(sources, inputs), [source for source in sources if isinstance(source, Path)]
    known = list(dict.fromkeys([*known, *(answer.label for answer in log.answers if answer.label)]))
    if log.answers and log.label_column != label_column and log.label_column in inputs.table.columns:
        raise UserError(f'{out} holds answers on the column "{log.label_column}". Name another folder to write to.')

    placed = [(answer, rows.find(answer.row, answer.label)) for answer in log.answers]
    contents: dict[AnswerFile, bytes] = {}
    for path, file, table in _unread_files(named, out, log, inputs.table.options):
        assert table.source is not None
        contents[file] = table.source.content
        placed += _from_file(table, file, _earlier_suspects(path, file, out, log), rows, given, known, log)
    for place in [source for source in sources if isinstance(source, Place)]:
        placed += _from_column(place, inputs, rows, given, known, placed)

    latest, unplaced = _latest(placed, rows, columns)
    if unplaced and not skip_unplaced:
        raise UserError(
            f"{inputs.table.name} has no row that surely is the one of {counted(len(unplaced), 'answer')}: "
            f"{listing(unplaced, 8)}. Were those rows removed, edited or relabelled since? Restore them, or go on "
            "without their answers with the setting `skip_unplaced`. Another table needs a folder of its own."
        )
    words = pd.Series({row: answer.label or np.nan for row, answer in latest.items()}, dtype="str").reindex(given.index)
    unsure = [row for row, answer in latest.items() if answer.label == ""]
    named_files = {checksum(path) for path in named}
    overruled = [
        answer.where
        for answer, row in placed
        if answer.file in named_files and row in latest and latest[row].label != answer.label
    ]
    notes = [
        (f"Also counted the answers of earlier rounds, from {out}/{KEPT}.", log.answers),
        (f"Left out {counted(len(unplaced), 'answer')} on rows that are not in this table.", unplaced),
        (f"Other answers, given later, count in place of these: {listing(dict.fromkeys(overruled), 5)}.", overruled),
        (f"Answered as unsure, so neither counted nor asked again: {counted(len(unsure), 'row')}.", unsure),
        ("No row has been checked yet: the checked labels are all empty.", sources and not latest),
    ]
    if new := sorted(set(words.dropna()) - set(given.dropna())):
        notes.append((f"Checked labels that are new classes: {listing(new)}.", new))
    is_same_table = log.answers or any(rows.find(seen) is not None for seen in list(log.asked.values())[-20:])
    log = replace(log, label_column=label_column, answers=[answer for answer, _ in placed])
    log = replace(log, review_id=log.review_id if is_same_table else "")
    return Answers(words, unsure, columns, log, contents, named, [note for note, applies in notes if applies])


def with_review(answers: Answers, rows: RowFinder, asked: list[int]) -> Answers:
    """With the rows of a new review in its log."""
    seen = {each.key: each for each in map(rows.seen, asked)}
    review_id = answers.log.review_id or digest(rows.fingerprint, answers.log.label_column)
    return replace(answers, log=replace(answers.log, review_id=review_id, asked=answers.log.asked | seen))


Placed = list[tuple[Answer, int | None]]  # each answer, with its row in today's table


def _latest(placed: Placed, rows: RowFinder, live_columns: list[str]) -> tuple[dict[int, Answer], list[str]]:
    """Each row's latest answer, and where the answers are that have no row."""
    by_row, unplaced = defaultdict(list), []
    for answer, row in placed:
        if row is not None:
            by_row[row].append(answer)
        elif answer.label and answer.column not in live_columns:
            unplaced.append(answer.where)
    latest = {}
    for row, answers in by_row.items():
        *_, answer = sorted(answers, key=lambda answer: answer.time)
        # A label that is neither the one reviewed nor an answer was changed since, or is another row's.
        seen = [label for each in answers for label in (each.row.given, each.label)]
        has_label = rows.label(row) is not None and answer.column not in live_columns
        if answer.label and has_label and not any(is_same(rows.label(row), label) for label in seen):
            unplaced.append(answer.where)
        elif answer.label is not None:
            latest[row] = answer
    return latest, list(dict.fromkeys(unplaced))


def _unread_files(
    named: list[Path], out: Path | None, log: AnswerLog, options: TableOptions
) -> Iterator[tuple[Path, AnswerFile, Table]]:
    """Those left in `checked/` and the reviews filled in where they lie, then the named ones; unless `log` has them."""
    unasked = []
    if out:
        unasked = [path for path in (out / KEPT).glob("[!.~]*") if path.suffix.lower() in TABLE_SUFFIXES]
        unasked.sort(key=lambda path: natural_order(path.name))
        unchanged = written_files(out, "audit")
        unasked += [out / name for name in (REVIEW_WORKBOOK, REVIEW_TABLE) if unchanged.get(name) is False]
    read = {(file.checksum, round(file.saved, 3)) for file in log.files}
    for path in [*unasked, *named]:
        if not path.exists() and out and path.resolve() in [(out / name).resolve() for name in REVIEWS] and log.asked:
            continue  # a kill came between its moving to `checked/` and the next review
        if path not in named and checksum(path) in {file.checksum for file in log.files}:
            continue
        saved = min(path.stat().st_mtime, time.time()) if path.exists() else 0
        if out and path.parent == out / KEPT and not log.files and path.name.partition("-")[0].isdecimal():
            saved = int(path.name.partition("-")[0])  # in version 1, the number alone gave the order
        table = side_table(path, VERIFIED, options)
        assert table.source is not None
        file = AnswerFile(path.name, hashlib.sha256(table.source.content).hexdigest(), saved)
        if (file.checksum, round(saved, 3)) not in read:
            read.add((file.checksum, round(saved, 3)))
            yield path, file, table


def _earlier_suspects(path: Path, file: AnswerFile, out: Path | None, log: AnswerLog) -> Path | None:
    """The list of all rows that was written with the review in `path`, which says what its row numbers meant."""
    for folder in filter(None, [out, path.parent, path.parent.parent if path.parent.name == KEPT else None]):
        suspects = folder / SUSPECTS
        if written_files(folder, "audit").get(SUSPECTS) and (
            not log.review_id or suspects.stat().st_mtime <= file.saved
        ):
            return suspects
    return None


def _from_file(
    table: Table,
    file: AnswerFile,
    suspects: Path | None,
    rows: RowFinder,
    given: pd.Series,
    known: list[str],
    log: AnswerLog,
) -> Placed:
    if not (column := table.find(VERIFIED)):
        raise UserError(
            f'{file.name} has no column "{VERIFIED}", so it is not a review. Give review.xlsx or review.csv with that '
            f"column filled in, or the file that review.html saves. It has: {listing(table.columns)}."
        )
    assert table.source is not None
    if broken := broken_formulas(table.source, table.source.places[table.columns.index(column)]):
        raise UserError(f'{file.name}, line {broken[0]}, column "{column}" holds a formula. Type the label as text.')
    stamps = _texts(table, ANSWERED_AT)
    answered = np.flatnonzero((table.shown(column) != "") | (stamps != ""))
    table, stamps = (
        table.take(answered),
        pd.to_datetime(stamps[answered].array, errors="coerce", utc=True, format="ISO8601"),
    )
    if not len(table):
        return []
    seen = _seen_rows(table, suspects, rows, log)
    found = [rows.find(each, text) for each, text in zip(seen, table.shown(column), strict=True)]
    labels_then = [
        next((label for label in known if is_same(label, each.given)), each.given)
        or (None if row is None else given[row])
        for each, row in zip(seen, found, strict=True)
    ]
    labels = read_column(table, column, pd.Series(labels_then, dtype="str"), known, is_review=True)

    placed: Placed = []
    for index, (then, row, stamp) in enumerate(zip(seen, found, stamps, strict=True)):
        if index not in labels.index and pd.isna(stamp):
            continue
        own_id = then.cells.get(rows.id_column or "")
        name = f" ({rows.id_column} {own_id})" if own_id else ""
        when = (file.saved if pd.isna(stamp) else min(stamp.timestamp(), file.saved + 1), file.saved)
        if row is not None and (then.given is None or is_same(then.given, rows.label(row))):
            then = rows.seen(row)  # which has all the cells, unspoilt by a spreadsheet
        placed.append((Answer(then, labels.get(index), when, table.where(index) + name, file=file.checksum), row))
    _refuse_contradictions(placed)
    return placed


def _seen_rows(review: Table, suspects: Path | None, rows: RowFinder, log: AnswerLog) -> list[SeenRow]:
    """What a file of answers, the log and the earlier list of suspects tell of each row that was reviewed."""
    seen = [
        log.asked.get(key) or SeenRow(key, cells, label or None)
        for key, cells, label in zip(
            _texts(review, ROW_KEY), _own_cells(review, rows, _OF_A_REVIEW), _texts(review, "given_label"), strict=True
        )
    ]
    if all(each.key or len(each.cells) >= min(len(rows.columns), MAX_KEPT_CELLS) for each in seen):
        return seen
    if suspects and review.find(ROW):
        earlier = read_table(suspects, TableOptions(guess=False))
        places = pd.Index(_texts(earlier, ROW)).get_indexer(review.words(review.column(ROW)))
        earlier = earlier.take(places)
        whole = zip(_own_cells(earlier, rows, _OF_THE_SUSPECTS), _texts(earlier, "given_label"), strict=True)
        for index, (cells, label) in enumerate(whole):
            own = seen[index]
            agrees = all(is_same(text, cells.get(name)) for name, text in own.cells.items())
            if not own.key and places[index] >= 0 and agrees and (own.given is None or is_same(own.given, label)):
                seen[index] = SeenRow("", cells, label or None)
    if not any(each.key or each.cells for each in seen):
        raise UserError(
            f"{review.name} does not say which rows its answers are on: a row's number changes when a table is sorted. "
            f'Keep the review\'s column "{ROW_KEY}", or your column of ids.'
        )
    return seen


def _own_cells(table: Table, rows: RowFinder, ours: tuple[str, ...]) -> list[dict[str, str]]:
    """For each row of one of our files, the cells that it has of the user's table."""
    headings = {name: free_name(name, ours) for name in dict.fromkeys([rows.id_column, *rows.columns]) if name}
    found = {
        name: each for name, heading in headings.items() for each in (heading, f"'{heading}") if each in table.columns
    }
    texts = {name: table.shown(heading).tolist() for name, heading in list(found.items())[:MAX_KEPT_CELLS]}
    return [{name: column[row] for name, column in texts.items()} for row in range(len(table))]


def _texts(table: Table, name: str) -> pd.Series:
    return table.shown(column) if (column := table.find(name)) else pd.Series([""] * len(table), dtype="str")


def _refuse_contradictions(placed: Placed) -> None:
    first: dict[object, Answer] = {}
    for answer, row in placed:
        if row is not None and (other := first.setdefault((row, answer.time), answer)).label != answer.label:
            raise UserError(f"{other.where} and {answer.where} are two different answers on one row. Keep one.")


def _from_column(
    place: Place, inputs: Inputs, rows: RowFinder, given: pd.Series, known: list[str], earlier: Placed
) -> Placed:
    """The answers that are new since the column was last read. In the table's own, an emptied cell takes one back."""
    column = inputs.own_column(place) or ""
    labels = read_column(place.table, place.column, given, known, is_review=False)
    before = {
        row: answer for answer, row in earlier if (answer.column, answer.file) == (column, "") and row is not None
    }
    # An answer that is new in a file was given when that was saved, or at the earliest after the one that it replaces.
    saved = min(inputs.path.stat().st_mtime, time.time()) if column and inputs.path else time.time()
    placed: Placed = []
    for row in sorted({*labels.index, *(before if column else ())}):
        label, last = labels.get(row), before.get(row)
        if last is None or last.label != label:
            when, seen = max(saved, last.time[0] if last else 0), rows.seen(row, with_cells=len(labels) <= 10_000)
            where = f'{inputs.table.where(row)}, "{place.column}"'
            placed.append((Answer(seen, label, (when, time.time()), where, column=column), row))
    return placed
