"""Match a study's roles to a table's columns, and gather what they say of each person."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import pandas as pd

from truthgap.analyses.trials.vocabulary import person_key
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.tables import Table
from truthgap.tables.cells import name_key

# --- The one matcher of a study's roles to a table's columns.


@dataclass(frozen=True)
class Role:
    """What a study reads from a column, which is looked for under the role's name and then under `names`."""

    names: tuple[str, ...] = ()
    kind: Literal["word", "number", "lenient number"] = "word"  # where lenient, a word counts as missing
    needed: bool = False
    only_if_named: bool = False
    marks_trials: bool = False  # a table with such columns holds trials, and is not one that lies beside them
    published: str | None = None  # a name as good as the role's own, so that a table with both is ambiguous


# Overlooking one of these columns would silently join people or sessions, so their usual names are known.
SUBJECT = Role(
    (
        *("subject_id", "subj", "subj_id", "sub", "participant", "participant_id", "sub_id", "subject_nr", "subj_idx"),
        *("subject_number", "subject_code", "participant_code", "participant_number", "prolific_pid", "worker_id"),
        *("subject_num", "subject_no", "subj_num", "subj_nr", "sub_num", "participant_nr", "pid", "ppt", "ppt_id"),
        *("animal", "animal_id", "mouse", "mouse_id", "rat", "rat_id", "monkey", "participant_private_id"),
    )
)
SESSION = Role(("session_id", "session_number", "ses", "sess", "visit"))
TRIAL = Role(
    ("trial_number", "trial_num", "trial_nr", "trial_no", "trial_id", "trial_index", "trial_idx"), kind="number"
)


_key = lru_cache(4096)(name_key)  # a folder has the same headings in each of its files


def find_column(table: Table, name: str) -> str | None:
    """The column of that name or, for a whole number, at that place counted from 1."""
    found = table.find(name)
    if name.isdecimal() and found is None and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    return found


def match_columns(
    table: Table,
    roles: Mapping[str, Role],
    named: Mapping[str, str | None],
    remedy: Callable[[str], str] = setting,
    *,
    strict: bool = True,
) -> dict[str, str]:
    """Role -> column, for the roles that the table has. `named` holds the user's own names, by role.

    `remedy` words how to name a role's column. Unless `strict`, nothing is refused or noted.
    """
    found = {}
    for role in roles:
        if name := named.get(role):
            if column := find_column(table, name):
                found[role] = column
            elif strict:
                raise UserError(
                    f'{table.name} has no column "{name}". {suggestion(name, table.columns, "Columns")}',
                    "missing_column",
                    column=name,
                )
    if strict and len(set(found.values())) < len(found):
        twice = [role for role, column in found.items() if list(found.values()).count(column) > 1]
        raise UserError(
            f"One column of {table.name} is given for several roles: {listing(twice)}. Give each its own.",
            "ambiguous_column",
        )
    open_roles = {role: own for role, own in roles.items() if not named.get(role) and not own.only_if_named}
    present = set(map(_key, table.columns))
    for by_own_name in (True, False):  # so that no role's other name takes the column of another
        for role, own in open_roles.items():
            names = dict.fromkeys(filter(None, (role, own.published))) if by_own_name else own.names
            known = (name for name in names if _key(name) in present)
            free = [column for name in known if (column := table.find(name)) and column not in found.values()]
            if role in found or not free:
                continue
            if strict and by_own_name and len(free) > 1:
                raise UserError(
                    f"{table.name} has both {' and '.join(free)}. Choose one with {remedy(role)}.", "ambiguous_column"
                )
            if strict and not by_own_name:
                table.note(Note(f'Took the column "{free[0]}" as the {role}.', "column_assumed", role=role))
            found[role] = free[0]
    for role, own in roles.items():
        if strict and own.needed and role not in found:
            raise missing_column(table, role, remedy(role))
    return found


def missing_column(table: Table, role: str, remedy: str) -> UserError:
    # The column may be among the variables of a MATLAB file that were not read.
    contents = "".join(f" {note.fields['contents']}" for note in table.notes if note.code == "columns_read")
    if not table.has_header:
        first = listing((str(cell) for cell in table.cells.iloc[0]), 8)
        return UserError(
            f'{table.name} has no header, so no column is called "{role}". Name each column by its place, counted '
            f"from 1: this one with {remedy}, as a number from 1 to {len(table.columns)}. A row reads: {first}."
            + contents,
            "missing_column",
            role=role,
        )
    return UserError(
        f'{table.name} has no column "{role}". {suggestion(role, table.columns, "Columns")} Name it with {remedy}.'
        + contents,
        "missing_column",
        role=role,
    )


# --- What is known of each person apart from their trials: `participants.tsv`, or any such table beside the trials.


def subject_column(table: Table, named: str | None = None) -> str | None:
    return next(filter(None, map(table.find, (named or "subject", "subject", *SUBJECT.names, "id"))), None)


def typed(table: Table, column: str) -> pd.Series:
    """Numbers as numbers, anything else as words."""
    return table.numbers(column, strict=False) if table.kind(column) == "number" else table.categories(column)


def get_person_facts(subjects: Sequence[str], tables: Sequence[Table], named: str | None = None) -> pd.DataFrame:
    """A row for each of `subjects`, with those columns of the tables that have one value a person.

    `named` is the user's name for the column of subjects. A person whom no table lists has missing values.
    """
    keys = [person_key(subject) for subject in subjects]
    facts: dict[str, pd.Series] = {}
    for table in tables:
        column = subject_column(table, named)
        if column is None:
            continue
        listed = table.words(column).map(person_key, na_action="ignore")
        # A file without a column of subjects is named by its path, but listed by its own name.
        known, last = set(listed), [person_key(key.rpartition("/")[2]) for key in keys]
        own = [key if key in known or last.count(name) > 1 else name for key, name in zip(keys, last, strict=True)]
        for name in (name for name in table.columns if name != column):
            by_person = typed(table, name).groupby(listed)
            if by_person.nunique().max() <= 1:
                values = by_person.first().reindex(own).set_axis(subjects)
                same = next((other for other in facts if name_key(other) == name_key(name)), name)
                facts[same] = facts[same].combine_first(values).reindex(subjects) if same in facts else values
    return pd.DataFrame(facts, index=pd.Index(subjects, name="subject"))


def fact(facts: pd.DataFrame, name: str) -> pd.Series | None:
    """The column that a user means by `name`, whatever its case and spacing."""
    matches = [column for column in facts if column == name] or [c for c in facts if name_key(c) == name_key(name)]
    if len(matches) > 1:
        raise UserError(f'Several columns are called "{name}". Rename all but one.', "ambiguous_column", column=name)
    return facts[matches[0]] if matches else None
