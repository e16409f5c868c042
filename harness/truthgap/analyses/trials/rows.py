"""Read people's trials: from a file or folder to a row a trial."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from truthgap.analyses.trials.columns import (
    Role,
    fact,
    find_column,
    get_person_facts,
    match_columns,
    missing_column,
    subject_column,
    typed,
)
from truthgap.analyses.trials.files import MAX_TRIALS, Folder, TrialFile, get_notes, name_pattern
from truthgap.analyses.trials.filters import selected
from truthgap.analyses.trials.matlab import ENTRY, FILE_ENTRY
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.tables import Table
from truthgap.tables.cells import name_key

# --- The one reader of people's trials: from a file or folder to a row a trial, with a column for each role.

Named = Mapping[str, str | Sequence[str] | None]
MAX_LEVELS = 60  # of a column that could mark blocks, phases or stimuli
MAX_FACTS = 30
MISSED = Note("missed trials", "missed_trials")
OTHER_SCREENS = Note("rows of other screens, such as instructions", "other_screens", were_trials=False)
_MAYBE_PEOPLE = r"(?i)^(u|user|person|worker|player|patient)?[ _.]?id$|^(person|user|player|name|code|vp|pp)$"
_OF_THE_PATH_TOO = ("subject", "session", "condition", "task")


class TrialRows:
    """The rows that `keep` and `drop` leave of the tables that hold trials.

    `frame` has a column for each role that was found, and always `subject`, `session`, `file` and `row`. Its index
    stays the same as rows are left out, so `where` and `cells` serve any part of it. `dropped` counts rows by why they
    went. `warnings` collects what is implausible, for `design.ask`. `remedy` words how to name a role's column,
    and takes the column's name too if that is known.
    """

    def __init__(
        self,
        folder: Folder,
        roles: Mapping[str, Role],
        named: Named,
        settings: PeopleSettings,
        remedy: Callable[..., str] = setting,
    ) -> None:
        self.settings, self._roles, self._remedy = settings, dict(roles), remedy
        self.warnings: list[Note] = []
        self._notes: list[Note] = []
        self._named = {role: (own,) if isinstance(own, str) else tuple(own) for role, own in named.items() if own}
        if settings.condition:
            self._named["condition"] = (settings.condition,)
            self._roles.setdefault("condition", Role())
        self.files, self._beside = self._sorted_out(folder)
        self.n_read = sum(len(file.table) for file in self.files)
        if self.n_read > MAX_TRIALS:
            raise UserError(
                f"{self.name} holds more than {MAX_TRIALS:,} rows, the limit. Analyse it in parts.", "over_limit"
            )
        self._subjects = [self._subjects_of(file) for file in self.files]
        subjects = pd.concat(self._subjects, ignore_index=True)
        stays, self.dropped, gaps = selected(self.n_read, self.cells, settings, "rows", subjects, self.numbers)
        # For each row that stays, how many of its person's trials the filters have taken so far.
        self.n_taken = pd.Series(gaps).groupby(subjects, dropna=False).cumsum()[stays].reset_index(drop=True)
        parts = np.split(stays, np.cumsum([len(file.table) for file in self.files])[:-1])
        self._unfiltered = [each for each in zip(self.files, self._subjects, parts, strict=True) if each[2].any()]
        if not stays.all():
            self._subjects = [own[part] for own, part in zip(self._subjects, parts, strict=True) if part.any()]
            self.files = [
                replace(file, table=file.table.take(np.flatnonzero(part)))
                for file, part in zip(self.files, parts, strict=True)
                if part.any()
            ]
        self._columns = [self._match(file) for file in self.files]
        self.frame = self._gathered()

    @property
    def name(self) -> str:
        """For the start of a sentence."""
        return self.files[0].name if len(self.files) == 1 else f"The folder of {len(self.files):,} files"

    @property
    def notes(self) -> list[Note]:
        left_out = [
            why.reworded(f"Left out {why}: {count:,} of {self.n_read:,}.") for why, count in self.dropped.items()
        ]
        return [*get_notes(self.files), *left_out, *self._notes]

    @property
    def has_other_screens(self) -> bool:
        return OTHER_SCREENS in self.dropped

    def note(self, text: Note) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def leave_out(self, rows: pd.Series, why: Note) -> None:
        self.count(rows, why)
        self.frame = self.frame[~rows]

    def count(self, rows: pd.Series, why: Note) -> None:
        """Record rows that stay in the frame but are not analysed."""
        if rows.any():
            self.dropped[why] = self.dropped.get(why, 0) + int(rows.sum())

    def columns_read(self, roles: Sequence[str]) -> str:
        return "; ".join(f'{role}: "{heading}"' for role in roles if (heading := self.heading(role)))

    def is_named(self, role: str) -> bool:
        return role in self._named

    def heading(self, role: str) -> str | None:
        """What the files call a role's column; None if they have none."""
        found = next((columns[role] for columns in self._columns if role in columns), None)
        return " and ".join(self._named[role]) if role in _OF_THE_PATH_TOO and role in self._named else found

    def where(self, rows: pd.DataFrame, role: str | None = None) -> str:
        """The place of the first of these rows of the frame."""
        first = rows.loc[rows.index.min()]
        file = self.files[first.file]
        place = file.table.where(first.row).replace(file.table.name, file.name, 1)
        return f'{place}, column "{self.heading(role) or role}"' if role else place

    def refuse(self, wrong: pd.Series, role: str, message: str) -> None:
        """Stop at the first row that is `wrong`. `{cell}` in the message stands for its cell."""
        if wrong.any():
            rows = self.frame.loc[wrong.index[wrong]]
            first = rows.loc[rows.index.min()]
            column = self._columns[first.file].get(role)
            cell = self.files[first.file].table.cells[column].iloc[first.row] if column else ""
            raise UserError(
                f"{self.where(rows, role)}: {message.replace('{cell}', f'{chr(34)}{cell!s:.60}{chr(34)}')}", "bad_cell"
            )

    def filtered_neighbours(self, role: str, step: int) -> pd.Series:
        """For the rows whose person's row `step` further on was taken by a filter, that row's cell of this role."""
        found = []
        for (file, subjects, stays), columns in zip(self._unfiltered, self._columns, strict=True):
            whole = pd.DataFrame({"cell": self._read(file.table, role, columns[role]), "is_taken": ~stays})
            found.append(whole.groupby(subjects.to_numpy(), dropna=False).shift(-step)[stays])
        neighbours = pd.concat(found, ignore_index=True)
        return neighbours.cell[neighbours.is_taken.eq(True)]

    def cells(self, name: str) -> pd.Series:
        """Any column as words: of the trials, of their paths, or of a table of participants."""
        parts = [self._cells_of(file, name) for file in self.files]
        if all(part is None for part in parts):
            subjects = pd.concat(self._subjects, ignore_index=True)
            if name_key(name) == "subject":
                return subjects
            stated = fact(self._facts_beside(subjects.dropna().unique()), name)
            if stated is None:
                known = dict.fromkeys([*self.files[0].table.columns, *self._facts_beside([]), *self.files[0].facts])
                raise UserError(
                    f'{self.name} has no column "{name}". {suggestion(name, known, "Columns")}',
                    "missing_column",
                    column=name,
                )
            return Table(name, subjects.map(stated).to_frame(name)).words(name)
        empty = [pd.Series(index=range(len(file.table)), dtype="str") for file in self.files]
        return pd.concat(
            [none if own is None else own for own, none in zip(parts, empty, strict=True)], ignore_index=True
        )

    def numbers(self, name: str) -> pd.Series:
        """Any column as numbers, each file's by its own mark of decimals. A word counts as missing."""
        columns = [find_column(file.table, name) for file in self.files]
        if not all(columns):
            return Table(self.name, self.cells(name).to_frame(name), self.files[0].table.options).numbers(
                name, strict=False
            )
        parts = [file.table.numbers(str(own), strict=False) for file, own in zip(self.files, columns, strict=True)]
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def _unused(self) -> Table | None:
        """The columns that have no role, of all files at once: reading them file by file would take far longer."""
        parts = [
            file.table.cells.drop(columns=[*set(columns.values())]).astype(object)
            for file, columns in zip(self.files, self._columns, strict=True)
        ]
        whole = pd.concat(parts, ignore_index=True)
        return None if whole.empty else Table(self.name, whole, self.files[0].table.options)

    @cached_property
    def labels(self) -> dict[str, pd.Series]:
        """The columns without a role that hold few values, among which may be what tells blocks or phases apart."""
        table = self._unused
        if table is None:
            return {}
        used = {name_key(name) for names in self._named.values() for name in names}
        few = [name for name in table.columns if _n_values(table.cells[name]) <= MAX_LEVELS]
        return {name: table.categories(name) for name in few if name_key(name) not in used}

    def filled(self, pattern: str) -> dict[str, pd.Series]:
        """Where each column without a role whose name matches has a value."""
        return {name: own.notna() for name, own in self._matching(pattern).items()}

    def _matching(self, pattern: str) -> dict[str, pd.Series]:
        table = self._unused
        return {name: table.words(name) for name in table.cells.filter(regex=pattern)} if table else {}

    def people(self) -> pd.DataFrame:
        """A row a subject, with each column that has one value a person, and those of the tables beside."""
        subjects = self.frame.subject.dropna()
        facts = self._facts_beside(subjects.unique())
        asked = [name for name in (self.settings.group, *self.settings.covariate) if name]
        table = self._unused
        for name in table.columns if table else ():
            assert table is not None
            if len(facts.columns) < MAX_FACTS and _n_values(table.cells[name]) <= 2 * len(facts) + 2:
                by_person = typed(table, name)[subjects.index].groupby(subjects)
                if by_person.nunique().max() == 1 and by_person.first().nunique() > 1:
                    facts[name] = by_person.first()
        for name in asked:
            if fact(facts, name) is None:
                by_person = self.cells(name)[subjects.index].groupby(subjects)
                if (several := by_person.nunique() > 1).any():
                    raise UserError(
                        f'"{name}" has several values for {several.idxmax()}, but a group or a covariate has one a '
                        f"person. If it changes within people, name it with {setting('condition', name)} instead.",
                        "not_per_person",
                        column=name,
                    )
                facts[name] = typed(Table(name, by_person.first().reindex(facts.index).to_frame(name)), name).to_numpy()
        return facts

    def _facts_beside(self, subjects: Sequence[str]) -> pd.DataFrame:
        return get_person_facts(list(subjects), [file.table for file in self._beside], self._single.get("subject"))

    @property
    def _single(self) -> dict[str, str]:
        return {role: names[0] for role, names in self._named.items()}

    def _sorted_out(self, folder: Folder) -> tuple[list[TrialFile], list[TrialFile]]:
        """The tables of trials, and those of participants."""
        marks = {role: own for role, own in self._roles.items() if own.marks_trials}
        scores = [len(match_columns(file.table, marks, self._single, strict=False)) for file in folder.files]
        best = max(scores)
        questions = [error for error in folder.unreadable.values() if error.code == "ambiguous_layout"]
        if best < 2 and questions:  # the trials are in those files
            raise questions[0]
        if best == 0:  # reading one of them says which column is missing
            return [max(folder.files, key=lambda file: len(file.table))], []
        series = {name_pattern(file.name) for file, score in zip(folder.files, scores, strict=True) if score == best}
        trials, beside, unused = [], list[TrialFile](), list[TrialFile]()
        for file, score in zip(folder.files, scores, strict=True):
            column = subject_column(file.table, self._single.get("subject")) if len(folder.files) > 1 else None
            is_list = column is not None and len(file.table) > 1 and file.table.words(column).dropna().is_unique
            # One of a series that lacks a column is refused later, not passed over.
            if not is_list and (score >= min(2, best) or name_pattern(file.name) in series):
                trials.append(file)
            else:
                (beside if column else unused).append(file)
        for name, error in folder.unreadable.items():
            if name_pattern(name) in series:
                raise UserError(f"{error} Mend {name}, or move it out of the folder.", "unreadable_file", name=name)
        if others := [*(file.name for file in unused), *folder.unreadable]:
            self.note(
                Note(
                    f"Left out files that hold neither trials nor facts by subject: {listing(others, 5)}.",
                    "other_files",
                    names=others,
                )
            )
        return (trials, beside) if trials else (beside[:1], [])

    def _cells_of(self, file: TrialFile, name: str) -> pd.Series | None:
        if column := find_column(file.table, name):
            return file.table.categories(column)
        if name == FILE_ENTRY and file.table.find(ENTRY):
            return f"{file.facts['path']} " + file.table.categories(ENTRY)
        said = file.facts.get(name.casefold())
        return None if said is None else pd.Series(said or None, index=range(len(file.table)), dtype="str")

    def _subjects_of(self, file: TrialFile) -> pd.Series:
        table, named = file.table, self._single.get("subject")
        if named:
            cells = self._cells_of(file, named)
            return table.categories(table.column(named)) if cells is None else cells
        if column := match_columns(table, self._roles, self._single, strict=False).get("subject"):
            return table.categories(column)
        return pd.Series(file.person, index=range(len(table)), dtype="str")

    def _match(self, file: TrialFile) -> dict[str, str]:
        """A role that the user gave to a path's part, or to several columns, is read apart."""
        apart = {
            role
            for role, names in self._named.items()
            if (
                role in _OF_THE_PATH_TOO and (role in ("session", "condition") or not find_column(file.table, names[0]))
            )
            or (role == "age" and not file.table.find(names[0]))
        }
        roles = {role: own for role, own in self._roles.items() if role not in apart}
        return match_columns(file.table, roles, self._single, self._remedy)

    def _gathered(self) -> pd.DataFrame:
        """All files' rows as one frame, with a column for each role."""
        parts = []
        for index, (file, columns) in enumerate(zip(self.files, self._columns, strict=True)):
            part = {role: self._read(file.table, role, column) for role, column in columns.items() if role != "subject"}
            # Each file is a sitting of its own, unless its columns say how it belongs with others.
            sitting = {} if "session" in part else {"session": file.name}
            parts.append(pd.DataFrame({**part, **sitting, "file": index, "row": np.arange(len(file.table))}))
        for role in (role for role, own in self._roles.items() if own.marks_trials or role == "trial"):
            has = [role in columns for columns in self._columns]
            if any(has) and not all(has):
                lacking, other = self.files[has.index(False)].name, self.files[has.index(True)].name
                raise UserError(
                    f'{other} has a column for "{role}" and {lacking} has none. Give all files the same columns, or '
                    f"leave one out with {setting('drop', f'file={PurePosixPath(lacking).stem}')}.",
                    "missing_column",
                    role=role,
                )
        frame = pd.concat(parts, ignore_index=True)
        frame["subject"] = pd.concat(self._subjects, ignore_index=True)
        for role in ("session", "condition", "task"):
            if role in self._named and role in self._roles:
                first, *others = (self.cells(name) for name in self._named[role])
                frame[role] = first.str.cat(others, sep=", ") if others else first
        if not self.is_named("subject") and any("subject" not in columns for columns in self._columns):
            self._check_people_by_path(frame)
        return frame

    def _read(self, table: Table, role: str, column: str) -> pd.Series:
        kind = self._roles[role].kind
        return table.categories(column) if kind == "word" else table.numbers(column, strict=kind == "number")

    def _check_people_by_path(self, frame: pd.DataFrame) -> None:
        """Question the reading of each file as one person."""
        files = [file for file, columns in zip(self.files, self._columns, strict=True) if "subject" not in columns]
        if all("sub" in file.facts for file in files):
            return
        for name, own in self._matching(_MAYBE_PEOPLE).items():
            if 1 < own.groupby(frame.file).nunique().max() < len(frame) / 10 and files[0].is_one_person:
                self.warnings.append(
                    Note(
                        f'Each file was taken for one person, but "{name}" has several values within one. If those are '
                        f"people, use {self._remedy('subject', name)}.",
                        "several_people_in_file",
                        column=name,
                    )
                )
        # A column in long unbroken stretches may well be the people, under a name that is not known.
        stretches = [name for name, own in self.labels.items() if 1 < own.nunique() == (own != own.shift()).sum()]
        is_numbered_once = "trial" in frame and frame.trial.dropna().is_unique
        is_plain = not files[0].table.has_header or (
            (is_numbered_once or files[0].is_named_like_a_person) and not stretches
        )
        has_entries = self._check_entries(files[0])
        if not (files[0].is_one_person or is_plain or has_entries or self.settings.accept_design):
            remedy = f"{self._remedy('subject')} or, if the file is one person's, use {setting('accept_design')}"
            raise missing_column(files[0].table, "subject", remedy)
        people = dict.fromkeys(file.person for file in files)
        self.note(
            Note(
                f"No column of subjects, so people go by the names of their files: {listing(people, 4)}.",
                "subjects_from_files",
            )
        )
        folders = Counter(PurePosixPath(person).parent for person in people)
        names = Counter(PurePosixPath(person).name for person in people)
        if len(folders) > 1 and max(folders.values()) > 1 and max(names.values()) > 1:
            self.warnings.append(
                Note(
                    f'Several folders hold a file "{names.most_common(1)[0][0]}", and each was taken for another '
                    f"person. Is a folder one person ({self._remedy('subject', 'folder')}), or a file's name "
                    f"({self._remedy('subject', 'file')} and {setting('session', 'folder')})?",
                    "namesakes",
                )
            )

    def _check_entries(self, file: TrialFile) -> bool:
        """Whether a MATLAB file has entries that may be people, in which case it asks."""
        named = {name for names in self._named.values() for name in names}
        entries = [name for name in file.table.columns if name.replace("outer_", "") == ENTRY and name not in named]
        if not entries or file.is_named_like_a_person:
            return False
        outermost, *inner = sorted(entries, key=len, reverse=True)

        def flags(subject: str, sessions: list[str]) -> str:
            sessions = [*self._named.get("session", ()), *sessions]
            return " and ".join([self._remedy("subject", subject), *(setting("session", name) for name in sessions)])

        people = FILE_ENTRY if len(self.files) > 1 and outermost == ENTRY else outermost
        said = (
            f'No column says who the people are. If each "{outermost}" is another person, use '
            f"{flags(people, inner)}; if they are the sessions of the file's one person, "
            f"{flags('file', [outermost, *inner])}."
        )
        self.warnings.append(Note(said, "entries_unnamed", column=outermost))
        return True


def _n_values(cells: pd.Series) -> int:
    try:
        return cells.nunique()
    except TypeError:  # lists, which Parquet can hold
        return len(cells) + MAX_LEVELS


# --- PsychoPy, jsPsych and BIDS events write a row a screen: instructions, fixations, the choice, its feedback.


def join_screens(rows: TrialRows, first: str, then: str, roles: Sequence[str]) -> None:
    """Where a trial takes two rows, such as an answer and `then` its outcome, put it all on the `first`."""
    frame = rows.frame
    answered, paid = frame[first].notna(), frame[then].notna()
    if not answered.any() or not paid.any() or (answered & paid).sum() > 0.05 * min(answered.sum(), paid.sum()):
        return
    sitting = frame[["file", "subject"]].ffill()
    new_sitting = (sitting != sitting.shift()).any(axis=1)
    trial = (answered | new_sitting).cumsum()
    # Only the first outcome after an answer is its own: a second belongs to a missed trial.
    is_first = paid & (paid.groupby(trial).cumsum() == 1) & answered.groupby(trial).transform("first")
    is_feedback = is_first & ~answered
    for role in roles:
        later = frame[role].where(is_feedback).groupby(trial).transform("first")
        frame[role] = frame[role].fillna(later.where(answered))
    rows.note(
        Note(f"Each {then} stands on a row of its own, and was joined to the {first} before it.", "screens_joined")
    )
    rows.leave_out(is_feedback, OTHER_SCREENS)


def leave_out_other_screens(rows: TrialRows, roles: Sequence[str]) -> None:
    """Rows that are no trials, and so no missed trials either."""
    frame = rows.frame
    filled = frame[list(roles)].notna()
    complete, empty = filled.all(axis=1), ~filled.any(axis=1)
    if complete.all() or not complete.any():
        return
    many = complete.sum() / 2  # no one misses so many, but a task shows at least one other screen a trial
    other = pd.Series(False, index=frame.index)
    for name, own in rows.labels.items():
        kind = own[frame.index]
        never_a_trial = ~kind.isin(set(kind[complete]))
        if kind[complete].notna().all() and (name == "trial_type" or (never_a_trial & kind.notna()).sum() >= many):
            other |= never_a_trial & (kind.notna() if name != "trial_type" else True)
    loops = [own[frame.index] for own in rows.filled(r"\.thisN$").values()]
    if loops:
        other |= ~complete & ~pd.concat(loops, axis=1).any(axis=1)
    # An empty row with a trial's number is a missed trial, unless every screen is numbered.
    is_numbered = frame.trial.notna() if "trial" in frame else pd.Series(len(loops) == 0, index=frame.index)
    other |= empty & ((empty & ~other).sum() >= many or other.any() or ~is_numbered)
    rows.leave_out(other, OTHER_SCREENS)
