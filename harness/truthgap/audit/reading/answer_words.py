"""What a typed answer means: a class, that the given label is right, or that the reviewer cannot tell."""

from collections.abc import Sequence

import pandas as pd

from truthgap.audit.reading.row_identity import is_same, loosely
from truthgap.audit.reading.spelling import meant_by
from truthgap.base.errors import UserError, listing, suggestion
from truthgap.results.formatting import runs_as_formula
from truthgap.tables import Table, cells

OK, UNSURE = "ok", "unsure"
# These mean the same whatever the classes are called.
RIGHT, CANNOT_TELL, CLASS_PREFIX = "(right)", "(unsure)", "label: "
OTHER_WORDS_FOR_UNSURE = ("-", "–", "skip", "?", "??", "n/a", "not sure", "don't know")
# These may speak of the label or of the flag, or say that a label is wrong without saying what is right.
_NO_CLASS = {"yes", "no", "y", "n", "x", "true", "false", "right", "wrong", "correct", "incorrect", "✓", "✔", "✗"}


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
                raise UserError(_ambiguity(f'{table.where(doubtful[0])}, column "{column}"', label))
            found[rows] = label
        elif text.casefold().startswith(CLASS_PREFIX.strip()):
            named = text[len(CLASS_PREFIX.strip()) :].strip()
            found[rows] = class_named(named) or new.setdefault(cells.level_key(named), _as_data(named, where))
        else:
            _refuse_slip(text, known, where)
            found[rows] = new.setdefault(key, _as_data(text, where))
    if (n_new := found.isin(list(new.values())).sum()) > max(2, len(found) / 2):
        raise UserError(
            f'{table.name}, column "{column}": {n_new} of {len(found)} checked labels are none of the classes, '
            f"such as {listing(new.values(), 3)}. Write them as the labels are written: {listing(known)}."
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


def _refuse_slip(text: str, known: list[str], where: str) -> None:
    is_a_flag = cells.is_number(text) and not any(map(cells.is_number, known))  # as 0 and 1 for unchecked and checked
    if text.casefold() in _NO_CLASS or meant_by(text, known) or is_a_flag:
        raise UserError(
            f'{where}: "{text}" is not a class. Write the right label, or "{offered_words(known)[0]}" if the given one '
            f'is right, and leave unchecked rows empty. For a new class, write "{CLASS_PREFIX}{text}". '
            f"{suggestion(text, known, 'Classes')}"
        )


def _as_data(text: str, where: str) -> str:
    """A new class goes into the corrected copy as it is, so it must be harmless there."""
    if not text or runs_as_formula(text.removeprefix("'")) or (text.startswith("#") and text.endswith(("?", "!"))):
        raise UserError(f'{where}: "{text}" is not a class, and a spreadsheet takes it for a formula. Write a label.')
    return text
