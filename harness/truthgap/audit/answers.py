"""Read a reviewer's answers, and place each on its row."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truthgap.audit.answer_log import KEPT, Answer, AnswerFile, AnswerLog
from truthgap.audit.inputs import FILE_ROW, ROW, Inputs, TableColumn, free_name, resolve_column, side_table
from truthgap.audit.labels import meant_by
from truthgap.audit.row_identity import MAX_KEPT_CELLS, RowFinder, SeenRow, is_same, loosely
from truthgap.base.errors import Note, UserError, counted, listing, setting, suggestion
from truthgap.base.hashing import digest
from truthgap.base.io import expanded, natural_order
from truthgap.base.outputs import checksum, written_files
from truthgap.results.formatting import runs_as_formula
from truthgap.tables import TABLE_SUFFIXES, Table, TableOptions, cells, read_table
from truthgap.tables.workbooks import broken_formulas

# --- What a typed answer means: a class, that the given label is right, or that the reviewer cannot tell.

OK, UNSURE = "ok", "unsure"
LIKELY_WRONG, AT_RANDOM = "likely wrong", "at random"  # how a row of a review was picked
# These mean the same whatever the classes are called.
RIGHT, CANNOT_TELL, CLASS_PREFIX = "(right)", "(unsure)", "label: "
OTHER_WORDS_FOR_UNSURE = ("-", "–", "skip", "?", "??", "n/a", "not sure", "don't know")
# These may speak of the label or of the flag, or say that a label is wrong without saying what is right.
_NO_CLASS = {
    *("yes", "no", "y", "n", "x", "true", "false", "ja", "nein", "oui", "non", "✓", "✔", "✗", "+"),
    *(OK, "o.k", "okay", "right", "correct", "same", "fine", "good", "keep", "agree", "confirmed", "valid", "richtig"),
    *("unchanged", "no change", "as is", "checked", "done", "wrong", "incorrect", "bad", "delete", "remove", "falsch"),
    *(
        UNSURE,
        "idk",
        "dunno",
        "unknown",
        "unclear",
        "uncertain",
        "maybe",
        "no idea",
        "can't tell",
        "cannot tell",
        "tbd",
    ),
}


def offered_words(classes: Sequence[object]) -> tuple[str, str]:
    """How to say that the given label is right, and that one cannot tell."""
    taken = {cells.level_key(str(label)) for label in classes}
    return RIGHT if OK in taken else OK, CANNOT_TELL if UNSURE in taken else UNSURE


def as_answer(label: object) -> object:
    """How to answer with a class."""
    is_reserved = cells.level_key(str(label)) in (OK, UNSURE, RIGHT, CANNOT_TELL)
    return f"{CLASS_PREFIX}{label}" if is_reserved else label


def read_column(table: Table, column: str, given: pd.Series, known: list[str], *, is_review: bool) -> pd.Series:
    """For each row that has an answer, its class, or an empty text if it is unsure.

    `given` is each row's label. Whatever could be a slip is refused, not counted as wrong.
    """
    shown = table.shown(column)
    typed = table.words(column).fillna(shown.where(shown.str.casefold().isin(OTHER_WORDS_FOR_UNSURE))).dropna()
    typed = typed.mask(shown.isin(known), shown)  # the code 250.0 may be a class beside 250
    loose = pd.Series(known, index=[loosely(label) for label in known])
    spellings = dict(loose[~loose.index.duplicated(keep=False)]) | {cells.level_key(label): label for label in known}

    def class_named(text: str) -> str | None:
        return spellings.get(cells.level_key(text)) or spellings.get(loosely(text))

    found, new = pd.Series("", index=typed.index, dtype="str"), dict[str, str]()
    for text, rows in typed.groupby(typed, sort=False).groups.items():
        key, label = cells.level_key(text), class_named(text)
        where = f'{table.where(rows[0])}, column "{column}"'
        if key == RIGHT or (key == OK and not label):
            found[rows] = given[rows].fillna("")
        elif key == CANNOT_TELL or (not label and key.casefold() in (UNSURE, *OTHER_WORDS_FOR_UNSURE)):
            continue
        elif label:
            doubtful = [row for row in rows if key == UNSURE or (key == OK and given[row] != label)]
            if doubtful and (is_review or not _spells_out_classes(typed, given, label)):
                raise UserError(
                    _ambiguity(f'{table.where(doubtful[0])}, column "{column}"', label),
                    "ambiguous_answer",
                    column=column,
                )
            found[rows] = label
        elif text.casefold().startswith(CLASS_PREFIX.strip()):
            named = text[len(CLASS_PREFIX.strip()) :].strip()
            found[rows] = class_named(named) or new.setdefault(cells.level_key(named), _as_data(named, where))
        else:
            found[rows] = new.setdefault(key, _as_data(text, where))
            _validate_not_mistyped(text, known, where)
    if (n_new := found.isin(list(new.values())).sum()) > max(2, len(found) / 2):
        raise UserError(
            f'{table.name}, column "{column}": {n_new} of {len(found)} checked labels are none of the classes, '
            f"such as {listing(new.values(), 3)}. Write them as the labels are written: {listing(known)}.",
            "not_a_class",
            column=column,
        )
    return found


def _spells_out_classes(typed: pd.Series, given: pd.Series, label: str) -> bool:
    """Whether a column is plainly one of true labels: it confirms most rows of the other classes by their names."""
    others = typed[given[typed.index].notna() & (given[typed.index] != label)]
    confirmed = [is_same(text, given[row]) or text == RIGHT for row, text in others.items()]
    return sum(confirmed) > len(confirmed) / 2


def _ambiguity(where: str, label: str) -> str:
    meaning, word = (
        ("the given label is right", RIGHT) if label.casefold().startswith(OK) else ("you cannot tell", CANNOT_TELL)
    )
    return (
        f'{where}: "{label}" is a class, but could also mean that {meaning}. Write "{word}" for that, and '
        f'"{as_answer(label)}" for the class.'
    )


def _validate_not_mistyped(text: str, known: list[str], where: str) -> None:
    is_a_flag = cells.is_number(text) and not any(map(cells.is_number, known))  # as 0 and 1 for unchecked and checked
    bare = text.casefold().strip("()[].!? ")
    is_a_remark = not bare or bare in _NO_CLASS or text.endswith("?") or meant_by(bare, (UNSURE, "correct", "wrong"))
    if is_a_remark or meant_by(text, known) or is_a_flag:
        raise UserError(
            f'{where}: "{text}" is not a class. Write the right label, or "{offered_words(known)[0]}" if the given one '
            f'is right, and leave unchecked rows empty. For a new class, write "{CLASS_PREFIX}{text}". '
            f"{suggestion(text, known, 'Classes')}",
            "not_a_class",
        )


def _as_data(text: str, where: str) -> str:
    """A new class goes into the corrected copy as it is, so it must be harmless there."""
    if not text or runs_as_formula(text.removeprefix("'")) or (text.startswith("#") and text.endswith(("?", "!"))):
        raise UserError(
            f'{where}: "{text}" is not a class, and a spreadsheet takes it for a formula. Write a label.',
            "formula",
            text=text,
        )
    return text


# --- A person's checks: read from reviews or from a column, and each placed on the row that has its content.

VERIFIED, ROW_KEY, ANSWERED_AT = "verified", "row_key", "answered_at"
ON_THE_PAGE = "answer_on_page"  # in the page's download, so that an edit of `verified` shows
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
    notes: list[Note] = field(default_factory=list)
    mended: dict[int, str] = field(default_factory=dict)  # rows that have their checked label by now, and the old one
    aimed: list[int] = field(default_factory=list)  # checked rows that a review is known to have picked as likely wrong


def get_sources(verified: Any, inputs: Inputs, log: AnswerLog) -> list[TableColumn | Path]:
    """`verified` is a column's name, a file, a list of those, or a value for every row.

    A column that held answers in an earlier round is read again unasked.
    """
    is_list = isinstance(verified, list | tuple) and len(verified) != len(inputs.table)
    is_list = is_list and all(isinstance(each, str | PathLike) for each in verified)
    sources: list[TableColumn | Path] = []
    for each in [] if verified is None else verified if is_list else [verified]:
        is_column = isinstance(each, str) and inputs.table.find(each)
        if isinstance(each, str | PathLike) and not is_column and Path(each).suffix.lower() in TABLE_SUFFIXES:
            sources.append(expanded(each).absolute())
        else:
            sources.append(resolve_column(each, VERIFIED, inputs))
    named, label = own_columns(sources, inputs), inputs.own_column(inputs.label)
    if label in named:
        raise UserError(
            f'"{label}" is the label itself. Put the checked labels in a column of their own.', "label_as_answers"
        )
    earlier = dict.fromkeys(answer.column for answer in log.answers if answer.column in inputs.table.columns)
    return [*(TableColumn(inputs.table, column) for column in earlier if column not in (*named, label)), *sources]


def _mended(placed: Sequence[tuple[Answer, int | None]], words: pd.Series, given: pd.Series) -> dict[int, str]:
    """The label that a row had at its first check, where the table has been corrected since."""
    first = {row: answer.row.given for answer, row in reversed(placed) if row is not None and answer.row.given}
    return {row: old for row, old in first.items() if words[row] == given[row] and not is_same(old, given[row])}


def own_columns(sources: list[TableColumn | Path], inputs: Inputs) -> list[str]:
    return [column for source in sources if isinstance(source, TableColumn) and (column := inputs.own_column(source))]


def read_answers(
    sources: list[TableColumn | Path],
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
        raise UserError(
            f'{out} holds answers on the column "{log.label_column}". Name another folder to write to.', "other_label"
        )

    placed = [(answer, rows.find(answer.row, answer.label)) for answer in log.answers]
    contents: dict[AnswerFile, bytes] = {}
    for path, file, table in _unread_files(named, out, log, inputs.table.options):
        assert table.source is not None
        contents[file] = table.source.content
        placed += _from_file(table, file, _earlier_suspects(path, file, out, log), rows, given, known, log)
    for place in [source for source in sources if isinstance(source, TableColumn)]:
        placed += _from_column(place, inputs, rows, given, known, placed)

    latest, unplaced = _latest(placed, rows, columns)
    if unplaced and not skip_unplaced:
        raise UserError(
            f"Could not place {counted(len(unplaced), 'answer')}: {listing(unplaced, 8)}. In {inputs.table.name}, "
            "the rows that were reviewed are gone, or have other cells or another label now. Restore them, or go on "
            f"without those answers with {setting('skip_unplaced')}. Another table needs a folder of its own.",
            "unplaced_answers",
            answers=unplaced,
        )
    words = pd.Series({row: answer.label or np.nan for row, answer in latest.items()}, dtype="str").reindex(given.index)
    unsure = [row for row, answer in latest.items() if answer.label == ""]
    named_files = {checksum(path) for path in named}
    overruled = [
        answer.where
        for answer, row in placed
        if answer.file in named_files and row in latest and latest[row].label != answer.label
    ]
    revised = [
        latest[row].where
        for answer, row in placed[: len(log.answers)]
        if row in latest
        and latest[row].file in {file.checksum for file in contents}
        and latest[row].label != answer.label
    ]
    notes = [
        (
            Note(
                f"These answers replace different, earlier ones: {listing(dict.fromkeys(revised), 5)}.",
                "revised_answers",
            ),
            revised,
        ),
        (Note(f"Also counted the answers of earlier rounds, from {out}/{KEPT}.", "earlier_answers"), log.answers),
        (
            Note(
                f"Left out {counted(len(unplaced), 'answer')} on rows that are not in this table.", "unplaced_answers"
            ),
            unplaced,
        ),
        (
            Note(
                f"Other answers, given later, count in place of these: {listing(dict.fromkeys(overruled), 5)}.",
                "overruled_answers",
            ),
            overruled,
        ),
        (
            Note(
                f"Answered as unsure, and not asked again: {counted(len(unsure), 'row')}. The noise rate's "
                "interval allows for their being all right or all wrong.",
                "unsure_answers",
            ),
            unsure,
        ),
        (Note("No row has been checked yet: the checked labels are all empty.", "no_answers"), sources and not latest),
    ]
    if new := sorted(set(words.dropna()) - set(given.dropna())):
        notes.append((Note(f"Checked labels that are new classes: {listing(new)}.", "new_classes", names=new), new))
    is_same_table = log.answers or any(rows.find(seen) is not None for seen in list(log.asked.values())[-20:])
    log = replace(log, label_column=label_column, answers=[answer for answer, _ in placed])
    log = replace(log, review_id=log.review_id if is_same_table else "")
    applying = [note for note, applies in notes if applies]
    aimed = [row for row, answer in latest.items() if answer.label and log.aimed.get(answer.row.key)]
    return Answers(words, unsure, columns, log, contents, named, applying, _mended(placed, words, given), aimed)


def with_review(answers: Answers, rows: RowFinder, review: pd.DataFrame) -> Answers:
    """With the rows of a new review in its log."""
    log, seen = answers.log, {each.key: each for each in map(rows.seen, review[ROW].tolist())}
    aimed = dict(zip(seen, (review["picked"] == LIKELY_WRONG).tolist(), strict=True))
    review_id = log.review_id or digest(rows.fingerprint, log.label_column)
    return replace(answers, log=replace(log, review_id=review_id, asked=log.asked | seen, aimed=log.aimed | aimed))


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
        elif rivals := _on_other_copies(answer, answers):
            unplaced += [each.where for each in (*rivals, answer)]
        elif answer.label is not None:
            latest[row] = answer
    return latest, list(dict.fromkeys(unplaced))


def _on_other_copies(answer: Answer, answers: list[Answer]) -> list[Answer]:
    """Different answers of the same file on this row's copies, of which too few are left to tell them apart."""
    of_file = [each for each in answers if each.file and each.file == answer.file and each.label]
    return [each for each in of_file if each.row.place != answer.row.place and each.label != answer.label]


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
    """The answers in one review, each with its row in today's table."""
    if not (column := table.find(VERIFIED)):
        raise UserError(
            f'{file.name} has no column "{VERIFIED}", so it is not a review. Give review.xlsx or review.csv with that '
            f"column filled in, or the file that review.html saves. It has: {listing(table.columns)}.",
            "not_a_review",
        )
    assert table.source is not None
    if broken := broken_formulas(table.source, table.source.places[table.columns.index(column)]):
        raise UserError(
            f'{file.name}, line {broken[0]}, column "{column}" holds a formula. Type the label as text.',
            "formula",
            column=column,
        )
    stamps = _texts(table, ANSWERED_AT)
    answered = np.flatnonzero((table.shown(column) != "") | (stamps != ""))
    if table.find(ON_THE_PAGE):
        is_edited = table.shown(column).map(loosely) != _texts(table, ON_THE_PAGE).map(loosely)
        stamps = stamps.mask(is_edited, pd.Timestamp(file.saved, unit="s", tz="UTC").isoformat())
    table, stamps = (
        table.take(answered),
        pd.to_datetime(stamps[answered].array, errors="coerce", utc=True, format="ISO8601"),
    )
    if not len(table):
        return []
    seen = _seen_rows(table, suspects, rows, log)
    found = [rows.find(each, text) for each, text in zip(seen, table.shown(column), strict=True)]
    labels_then = [
        _known_spelling(each.given, known) or (None if row is None else given[row])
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
    _validate_consistent(placed)
    return placed


def _known_spelling(text: str | None, known: list[str]) -> str | None:
    if text is None or text in known:
        return text
    return next((label for label in known if is_same(label, text)), text)


def _seen_rows(review: Table, suspects: Path | None, rows: RowFinder, log: AnswerLog) -> list[SeenRow]:
    """What a file of answers, the log and the earlier list of suspects tell of each row that was reviewed."""
    columns = _texts(review, ROW_KEY), _own_cells(review, rows, _OF_A_REVIEW), _texts(review, "given_label")
    written = [SeenRow(key, texts, label or None) for key, texts, label in zip(*columns, strict=True)]
    seen = [log.asked.get(each.key, each) for each in written]
    _validate_keys(review, written, seen)
    if all(each.key or len(each.cells) >= min(len(rows.columns), MAX_KEPT_CELLS) for each in seen):
        return seen
    if suspects and review.find(ROW):
        earlier = read_table(suspects, TableOptions(guess=False))
        places = pd.Index(_texts(earlier, ROW)).get_indexer(review.words(review.column(ROW)))
        earlier = earlier.take(places)
        whole = zip(_own_cells(earlier, rows, _OF_THE_SUSPECTS), _texts(earlier, "given_label"), strict=True)
        for index, (texts, label) in enumerate(whole):
            own = seen[index]
            agrees = all(is_same(text, texts.get(name)) for name, text in own.cells.items())
            if not own.key and places[index] >= 0 and agrees and (own.given is None or is_same(own.given, label)):
                seen[index] = SeenRow("", texts, label or None)
    if not any(each.key or each.cells for each in seen):
        raise UserError(
            f"{review.name} does not say which rows its answers are on: a row's number changes when a table is sorted. "
            f'Keep the review\'s column "{ROW_KEY}", or your column of ids.',
            "unidentified_rows",
        )
    return seen


def _validate_keys(review: Table, written: list[SeenRow], asked: list[SeenRow]) -> None:
    """Refuse a review that was sorted without its last column, so that keys stand beside other rows' answers."""
    for index, (own, then, number) in enumerate(zip(written, asked, _texts(review, ROW), strict=True)):
        if number and then.place:
            is_moved = not is_same(number, str(then.place[1]))
        else:
            shared = own.cells.keys() & then.cells.keys()
            is_moved = sum(not is_same(own.cells[name], then.cells[name]) for name in shared) > len(shared) / 2
        if is_moved:
            raise UserError(
                f'{review.where(index)}: its "{ROW_KEY}" is that of another row. Was the review sorted without that '
                "column? Delete the column, and the answers are placed by the rows' cells.",
                "misplaced_key",
            )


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


def _validate_consistent(placed: Placed) -> None:
    first: dict[object, Answer] = {}
    for answer, row in placed:
        if row is not None and (other := first.setdefault((row, answer.time), answer)).label != answer.label:
            raise UserError(
                f"{other.where} and {answer.where} are two different answers on one row. Keep one.",
                "conflicting_answers",
            )


def _from_column(
    place: TableColumn, inputs: Inputs, rows: RowFinder, given: pd.Series, known: list[str], earlier: Placed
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
