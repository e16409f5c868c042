"""Read a table with a row an observation into the sessions of each change-point task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.changepoint.sessions import (
    Floats,
    Sessions,
    check_geometry,
    check_timing,
    summary,
    with_hazard,
    with_noise,
)
from truthgap.analyses.changepoint.settings import ObservationColumns, Settings
from truthgap.analyses.changepoint.tasks import CENTRE, MagnitudeTask, Task, wrapped
from truthgap.analyses.trials import Trials
from truthgap.analyses.trials.columns import SESSION, SUBJECT, TRIAL, Role
from truthgap.analyses.trials.design import ask, check_joined, check_practice, restarts_with, validate_no_copies
from truthgap.analyses.trials.files import open_tables, source_name
from truthgap.analyses.trials.rows import TrialRows, join_screens, leave_out_other_screens
from truthgap.analyses.trials.vocabulary import NO, YES, as_codes
from truthgap.base.config import Config, find, read_yaml, validate
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.hashing import digest
from truthgap.datasets.access import DataAccess
from truthgap.results.result import Basis
from truthgap.tables import Table

# --- The published table: where it is, what its columns are called, and how its people are recognised.

NAME = "ada-learn"
SLIDER_PIXELS = 640


class PublishedTable(Config):
    file: str
    columns: ObservationColumns
    tasks: dict[str, str]  # the table's code -> the task
    fingerprints: str  # one for each person and task, with spaces between


@cache
def source() -> PublishedTable:
    path = find("datasets/mappings/changepoint", NAME, "mapping")
    return validate(PublishedTable, read_yaml(path), str(path))


def fingerprints(sessions: Sessions) -> list[str]:
    """A hash of each person's data, whatever they are called and however many decimals were saved."""
    pixels = np.nan_to_num(sessions.estimate * SLIDER_PIXELS, nan=-1).round()
    coarse = np.stack([pixels, sessions.outcome > 0.5, sessions.change], axis=1).astype("<i2")
    return [digest(coarse[rows])[:8] for rows in sessions.rows_by_person]


def describe_basis(tasks: Sequence[Sessions]) -> Basis:
    found = [mark for sessions in tasks for mark in fingerprints(sessions)]
    published = set(source().fingerprints.split())
    if len(set(found)) < len(found) or not published.issuperset(found):
        return "own"
    return "paper" if len(found) == len(published) else "subset"


# --- The roles of a change-point table, and what is particular to recordings of the browser task.

RECORDING_VERSION = 1  # of the table that the browser task writes
_NO_FLAG = "is neither true nor false. Write true and false, or 1 and 0."


def roles() -> dict[str, Role]:
    theirs = source().columns
    return {
        "subject": SUBJECT,
        "task": Role(),
        "session": Role(SESSION.names, published=theirs.session[0]),
        "trial": Role(TRIAL.names, "number", published=theirs.trial),
        "outcome": Role(kind="number", needed=True, marks_trials=True),
        "estimate": Role(("prediction", "pred"), "number", needed=True, marks_trials=True),
        "hidden": Role(("true_mean", "dist_mean"), "number", marks_trials=True, published=theirs.hidden),
        "change": Role(("change_point", "is_change_point"), published=theirs.change),
        "noise": Role(kind="number", only_if_named=True),
    }


def _as_flags(words: pd.Series) -> pd.Series:
    """True and false, an empty cell being false; NaN for anything else."""
    return as_codes(words.fillna("false")).map(dict.fromkeys(YES, True) | dict.fromkeys([*NO, "-1"], False))


def flags(table: Table, column: str) -> pd.Series:
    words = table.words(column)
    values = _as_flags(words)
    if values.isna().any():
        row = int(values.isna().argmax())
        raise UserError(
            f'{table.where(row)}, column "{column}": "{words[row][:60]}" {_NO_FLAG}', "bad_cell", column=column
        )
    return values.astype(bool)


def read_changes(rows: TrialRows) -> None:
    marked = _as_flags(rows.frame.change)
    rows.refuse(marked.isna(), "change", f"{{cell}} {_NO_FLAG}")
    rows.frame["change"] = marked.astype(bool)


def is_recording(rows: TrialRows) -> bool:
    return all(file.table.find("recording_version") for file in rows.files)


def keep_finished_sessions(rows: TrialRows) -> None:
    """Of a recording. Notes say what was cut short, and where sessions were run with different settings."""
    version = rows.cells("recording_version")[rows.frame.index]
    if (unknown := version != str(RECORDING_VERSION)).any():
        raise UserError(
            f"{rows.where(rows.frame[unknown])}: this truthgap cannot read recordings of version "
            f'"{version[unknown].iloc[0]}". Upgrade it.',
            "newer_format",
        )
    marks = [flags(file.table, file.table.column("finished")) for file in rows.files]
    finished = pd.concat(marks, ignore_index=True)[rows.frame.index]
    if not finished.any():
        raise UserError(
            f"{rows.name} holds no finished session. Play one to its end with `truthgap task`.", "no_finished_session"
        )
    ids = rows.cells("session_id")[rows.frame.index]
    # A duplicated tab once stored a session as cut short, and then whole.
    if n_unfinished := ids[~finished & ~ids.isin(ids[finished])].nunique():
        rows.note(
            Note(
                f"Left out sessions that a reload or a closed tab cut short: {n_unfinished}.",
                "unfinished_sessions",
                n=n_unfinished,
            )
        )
    rows.leave_out(~finished, Note("rows of unfinished sessions", "unfinished_sessions", were_trials=False))
    _leave_out_copies(rows, ids)
    frame = rows.frame
    if n_paused := np.count_nonzero(pd.to_numeric(rows.cells("tab_hidden_ms")[frame.index], errors="coerce") > 0):
        rows.note(
            Note(
                f"Observations during which the tab was hidden and the task paused: {n_paused}. They are kept.",
                "paused",
                n=n_paused,
            )
        )
    described = frame.assign(interval=rows.cells("interval_ms"), sequence=rows.cells("sequence_id"))
    sessions = described.groupby(["task", "subject", "session"]).agg(
        interval=("interval", "first"), length=("row", "size"), pool=("sequence", "first")
    )
    sessions["pool"] = sessions.pool.str.partition("_")[0]
    for task, own in sessions.groupby("task"):
        for key, words in (("interval", "interval {} ms"), ("length", "{} observations"), ("pool", "seed {}")):
            counts = own[key].value_counts()
            if len(counts) > 1 and not (key == "interval" and rows.heading("condition") == "interval_ms"):
                kinds = listing(f"{words.format(value)} ({n} of {len(own)})" for value, n in counts.items())
                remedy = (
                    f" Take one kind with {setting('keep', f'interval_ms={counts.index[0]}')}, or compare them with "
                    f"{setting('condition', 'interval_ms')}."
                )
                rows.note(
                    Note(
                        f"The {task} sessions were run with different settings, and are pooled: {kinds}."
                        + (remedy if key == "interval" else ""),
                        "pooled_settings",
                        task=task,
                    )
                )


def _leave_out_copies(rows: TrialRows, session_ids: pd.Series) -> None:
    """A backup in the folder holds sessions again. Each counts once, and copies that disagree are refused."""
    frame = rows.frame.assign(id=session_ids)
    first_file = frame.groupby("id").file.transform("min")
    is_copy = frame.file > first_file
    if not is_copy.any():
        return
    # A spreadsheet that saves the copy may round it.
    content = frame[["id", "subject", "trial", "estimate"]].round(3)
    differs = frame.id.isin(frame.id[is_copy]) & ~content.duplicated(keep=False)
    concerned = frame.id == frame.id[differs].iloc[0] if differs.any() else frame.id.isin(frame.id[is_copy])
    names = [rows.files[file].name for file in frame.file[concerned].unique()]
    if differs.any():
        raise UserError(
            f"{listing(names)} hold the same session, but differ at {rows.where(frame[differs])}. Move the one that "
            "should not count out of the folder.",
            "repeated_file",
            names=names,
        )
    why = f"copies of rows that another file holds ({listing(names, 4)})"
    rows.leave_out(is_copy, Note(why, "copied_sessions", were_trials=False, names=names))


# --- Turn a table with a row an observation into the sessions of each task.

MAX_CELLS = 2_000_000  # a task's sessions times the length of its longest
LONGEST_SESSION = 10_000
_DRIFT_WINDOW = 20  # observations
_DRIFT_SHARE = 0.7  # of them with a move; a hazard of 0.2 gives that once in 6 million windows


def read_sessions(path: Path | Table, settings: Settings) -> tuple[list[Sessions], Trials]:
    """The sessions of each task at a path, and the trials that they were made from."""
    rows = read_rows(path, settings)
    played = sessions_in(rows, settings)
    basis = describe_basis(played)
    own_name = rows.files[0].table.name if len(rows.files) == 1 else source_name(path)
    columns = rows.columns_read(("subject", "condition", "session", "trial", "outcome", "estimate", "hidden"))
    name = NAME if basis == "paper" else own_name
    return played, Trials(name, basis, rows.frame, rows.notes, rows.people(), rows.dropped, columns)


def read_rows(path: Path | Table, settings: Settings) -> TrialRows:
    """A row an observation, in which only an estimate may be missing."""
    if isinstance(path, Path) and (path / source().file).is_file():
        path = path / source().file  # which lies among other tables of the same trials
    named = settings.columns.model_dump() | {"noise": settings.noise_column}
    rows = TrialRows(open_tables(path, settings.table), roles(), named, settings)
    if "hidden" in rows.frame and rows.frame.hidden.isna().all() and not rows.is_named("hidden"):
        del rows.frame["hidden"]
    measured = [role for role in ("outcome", "estimate", "hidden") if role in rows.frame]
    if is_recording(rows):
        keep_finished_sessions(rows)
    else:
        first, then = ("estimate", "outcome") if settings.estimate_timing == "before" else ("outcome", "estimate")
        join_screens(rows, first, then, measured)
        leave_out_other_screens(rows, measured)
        check_practice(rows, rows.frame)
        validate_no_copies(rows, rows.frame, "estimate", "outcome")
    if "change" in rows.frame:
        read_changes(rows)
    for role in (role for role in rows.frame if role not in ("estimate", "file", "row")):
        remedy = f"Fill it in, or leave such rows out with {setting('drop', f'{rows.heading(role)}=')}."
        rows.refuse(rows.frame[role].isna(), role, f"the value is missing. {remedy}")
    if not rows.heading("session") and len(rows.files) == 1:
        rows.note(
            Note(
                f"There is no session column, so each person's rows of a task are one session ({setting('session')}).",
                "no_session_column",
            )
        )
    if "trial" not in rows.frame:
        rows.note(
            Note(
                f"There is no trial column, so the rows are taken to be in the order seen ({setting('trial')}).",
                "no_trial_column",
            )
        )
    if n_missing := rows.frame.estimate.isna().sum():
        rows.note(
            Note(
                f"Missing estimates: {n_missing}. No learning rate is computed at or just after them.",
                "missing_estimates",
                n=n_missing,
            )
        )
    return rows


def sessions_in(rows: TrialRows, settings: Settings) -> list[Sessions]:
    frame = rows.frame.assign(
        **{role: own for role, own in (("task", ""), ("hidden", np.nan)) if role not in rows.frame}
    )
    names = {label: _task_name(rows, str(label), part.outcome, settings) for label, part in frame.groupby("task")}
    if "magnitude" not in names.values() and (settings.circular or settings.noise_column):
        raise UserError(
            f"{setting('circular')} and {setting('noise_column')} are for magnitudes. Here are none.",
            "conflicting_settings",
        )
    tasks = [
        _sessions(rows, _on_unit_scale(rows, frame[frame.task.map(names) == name], task, settings), task, settings)
        for name, task in settings.tasks.items()
        if name in names.values()
    ]
    if is_recording(rows):  # whose design is known, however oddly someone played
        rows.warnings.clear()
    ask(rows, summary(tasks))
    return tasks


def _task_name(rows: TrialRows, label: str, outcomes: pd.Series, settings: Settings) -> str:
    name = source().tasks.get(label.lower(), label.lower())
    if name in settings.tasks:
        return name
    # "Mostly", so that a mistyped outcome is refused instead of turning a probability task into the other.
    name = "probability" if outcomes.value_counts().head(2).sum() > 0.9 * len(outcomes) else "magnitude"
    which = f'the task "{label}"' if label else "the table"
    rows.note(Note(f"Going by its outcomes, read {which} as the {name} task.", "task_inferred"))
    return name


def _on_unit_scale(rows: TrialRows, frame: pd.DataFrame, task: Task, settings: Settings) -> pd.DataFrame:
    """The task's rows with positions from 0 to 1, after checking that they lie on the slider."""
    low, high = getattr(settings.scale, task.name)
    is_magnitude = isinstance(task, MagnitudeTask)
    if not is_magnitude:
        message = "{cell} is no outcome of the probability task. Code the outcome whose chance is estimated 1, else 0."
        rows.refuse(~frame.outcome.isin((0, 1)), "outcome", message)
    if frame.estimate.isna().all():
        raise UserError(
            f'{rows.name}, column "{rows.heading("estimate")}" is empty for the {task.name} task.', "empty_column"
        )
    circular, scaled = is_magnitude and settings.circular, {}
    for role in ("estimate", "hidden", "outcome") if is_magnitude else ("estimate", "hidden"):
        if high >= 10 and frame[role].notna().any() and frame[role].dropna().between(0, 1).all():
            rows.note(
                Note(
                    f'Column "{rows.heading(role)}" of the {task.name} task lies within 0 to 1, so it was not '
                    "rescaled.",
                    "not_rescaled",
                )
            )
            continue
        own = (frame[role] - low) / (high - low)
        margin = 0.5 if role == "outcome" or circular else 1e-6  # noise can carry an outcome past the slider's end
        remedy = f"Correct it, or give the slider's two ends, low and high, with {setting('scale')}."
        rows.refuse((own - 0.5).abs() > 0.5 + margin, role, f"{{cell}} is outside {low:g} to {high:g}. {remedy}")
        scaled[role] = own % 1 if circular else own
    if is_magnitude and "noise" in frame:
        rows.refuse(frame.noise <= 0, "noise", "{cell} is no standard deviation, which is above 0.")
        scaled["noise"] = frame.noise / (high - low)
    return frame.assign(**scaled)


def _session_keys(frame: pd.DataFrame) -> list[str]:
    """A condition is a session of its own, unless it comes and goes within one run of observations."""
    keys = ["subject", "task", "session"]
    if "condition" not in frame:
        return keys
    if "trial" in frame and frame.duplicated([*keys, "trial"]).any():
        return [*keys, "condition"]
    by_session = (frame.sort_values("trial") if "trial" in frame else frame).groupby(keys).condition
    n_stretches = (frame.condition != by_session.shift().reindex(frame.index)).sum()
    return keys if n_stretches > by_session.nunique().sum() else [*keys, "condition"]


def _sessions(rows: TrialRows, frame: pd.DataFrame, task: Task, settings: Settings) -> Sessions:
    """Lay one task's rows out as arrays of sessions by observations, and check their design."""
    # Numbered sessions go by number, others by first appearance.
    numbers = pd.to_numeric(frame.session.str.extract(r"^\D*(\d+)$", expand=False))
    keys = _session_keys(frame)
    frame = frame.assign(order=numbers if numbers.notna().all() else 0, seen=frame.groupby(keys, sort=False).ngroup())
    session = frame.groupby(["subject", "order", "seen"]).ngroup().to_numpy()
    time = _times(rows, frame, keys)
    in_order = np.lexsort([time, session])
    shape = (int(session.max()) + 1, int(time.max()) + 1)
    if shape[1] > LONGEST_SESSION or shape[0] * shape[1] > MAX_CELLS:
        raise UserError(
            f"{rows.name} has {shape[0]:,} sessions of up to {shape[1]:,} observations. The limits are "
            f"{LONGEST_SESSION:,} a session and {MAX_CELLS:,} a task. Name the sessions with {setting('session')}, "
            f"count observations without gaps in {setting('trial')}, or use a part.",
            "over_limit",
        )

    def grid(role: str) -> Floats:
        values = np.full(shape, np.nan) if role != "condition" else np.full(shape, None)
        values[session, time] = frame[role]
        return values

    is_magnitude = isinstance(task, MagnitudeTask)
    hidden, circular = grid("hidden"), is_magnitude and settings.circular
    change = np.abs(wrapped(pd.DataFrame(hidden).ffill(axis=1).diff(axis=1).to_numpy(), circular)) > 1e-9
    if "change" in frame:
        marked = grid("change") == 1
        _check_marks(rows, task, change, marked)
        change = marked
    else:
        _check_drift(rows, frame, task, pd.Series(change[session, time], frame.index).iloc[in_order])
    person, subjects = pd.factorize(frame.subject.groupby(session).first())
    change |= np.arange(shape[1]) == 0
    sessions = Sessions(task, list(subjects), person, grid("outcome"), grid("estimate"), hidden, change)
    sessions = replace(sessions, circular=circular, start=np.nan if circular else CENTRE)
    if "condition" in frame:
        sessions = replace(sessions, condition=grid("condition").astype(object))
    check_joined(rows, frame.iloc[in_order], session[in_order], change[session, time][in_order])
    check_timing(rows, sessions, settings.estimate_timing)
    if settings.estimate_timing == "before":
        after = np.column_stack([sessions.estimate[:, 1:], np.full(shape[0], np.nan)])
        sessions = replace(sessions, estimate=after, start=sessions.estimate[:, 0])
    if is_magnitude and not is_recording(rows):
        check_geometry(rows, sessions)
        column = grid("noise") if "noise" in frame else None
        sessions = with_noise(sessions, rows, column, is_stated="noise" in task.model_fields_set)
    if not is_magnitude:
        _check_coding(rows, sessions)
    if not is_recording(rows):
        sessions = with_hazard(sessions, rows, is_stated="hazard" in task.model_fields_set)
    _note_short_sessions(rows, sessions)
    return sessions


def _check_marks(rows: TrialRows, task: Task, moves: NDArray[np.bool_], marked: NDArray[np.bool_]) -> None:
    """A value may drift between the marked jumps. Marks on which it stands still are in the wrong rows."""
    if n_unmarked := np.count_nonzero(moves & ~marked):
        said = (
            f'In the {task.name} task the hidden value moves {n_unmarked} times where "{rows.heading("change")}" marks '
            "no change. That column is followed: it must be true on the first observation after a change."
        )
        note = Note(said, "unmarked_changes", n=n_unmarked)
        if 2 * np.count_nonzero(marked & moves) < np.count_nonzero(marked[:, 1:]):
            rows.warnings.append(note)
        else:
            rows.note(note)


def _check_drift(rows: TrialRows, frame: pd.DataFrame, task: Task, moves: pd.Series) -> None:
    """A hidden value that moves at nearly every observation, be it in one block alone, has no change points there."""
    drifts = _drifts(moves)
    if not drifts.any():
        return
    remedy = f"Check {setting('hidden')}; if the value drifts, name a column of jumps with {setting('change')}."
    named = {str(rows.heading(role)): frame[role] for role in ("condition", "session") if rows.heading(role)}
    for name, own in (named | rows.labels).items():
        by_value = moves.groupby(own[moves.index]).mean()
        drifting = by_value.index[by_value > _DRIFT_SHARE]
        others = moves[~own[moves.index].isin(drifting)]
        if " and " not in name and len(drifting) and len(others) and not _drifts(others).any():
            flags = " and ".join(setting("drop", f"{name}={value}") for value in drifting)
            remedy = f"Leave out what drifts with {flags}, or name a column of jumps with {setting('change')}."
            break
    rows.warnings.append(
        Note(
            f"{rows.where(frame.loc[[drifts.idxmax()]], 'hidden')}: the hidden value of the {task.name} task moves at "
            f"nearly every observation, and each step would count as a change point. {remedy}",
            "drifting_hidden_value",
        )
    )


def _drifts(moves: pd.Series) -> pd.Series:
    return moves.rolling(_DRIFT_WINDOW).mean() > _DRIFT_SHARE


def _times(rows: TrialRows, frame: pd.DataFrame, keys: list[str]) -> NDArray[np.intp]:
    """Each row's place in its session, from 0."""
    by_session = frame.groupby("seen")
    # jsPsych numbers every screen, so there the numbers give the order alone.
    if "trial" not in frame or (rows.has_other_screens and not frame.duplicated(["seen", "trial"]).any()):
        ranks = by_session.trial.rank() - 1 if "trial" in frame else by_session.cumcount()
        # An observation that a filter took was still seen, so the rows around it are no neighbours.
        n_taken = rows.n_taken[frame.index]
        return (ranks + n_taken - n_taken.groupby(frame.seen).transform("min")).to_numpy(dtype=np.intp)
    column = rows.heading("trial")
    countable = (frame.trial % 1 == 0) & (frame.trial.abs() < 1e9)
    rows.refuse(~countable, "trial", "{cell} is not a trial's number. Count a session's observations 1, 2, 3.")
    if (twice := frame.duplicated(["seen", "trial"])).any():
        remedy = f"Remove the copy, or tell sessions apart with {restarts_with(rows, frame, [*keys, 'trial'])}."
        if not rows.settings.accept_design:
            repeat = frame.loc[frame.index[twice].min()]
            first = rows.where(frame[(frame.seen == repeat.seen) & (frame.trial == repeat.trial)])
            problem = f"trial {{cell}} occurs twice in one session, first at {first}."
            rows.refuse(twice, "trial", " ".join([problem, remedy, *rows.warnings]))
        rows.warnings.append(
            Note(f"Trial numbers repeat within sessions, so rows were taken in order. {remedy}", "repeated_trial")
        )
        return by_session.cumcount().to_numpy()
    # Where counting restarts in each session, one that starts later has lost its first rows.
    restarts = frame.duplicated(["subject", "task", "trial"]).mean() > 0.25
    time = frame.trial - (frame.trial.min() if restarts else by_session.trial.transform("min"))
    if n_skipped := int((time.groupby(frame.seen).max() + 1).sum() - len(frame)):
        if n_skipped > len(frame):
            raise UserError(
                f'{rows.name}, column "{column}" skips most numbers. Count the observations 1, 2, 3.',
                "skipped_trials",
                column=column,
            )
        rows.note(
            Note(
                f'Column "{column}" skips {n_skipped} observations, which the observer therefore does not see.',
                "skipped_trials",
                column=column,
                n=n_skipped,
            )
        )
    return time.to_numpy(dtype=np.intp)


def _note_short_sessions(rows: TrialRows, sessions: Sessions) -> None:
    """A mistyped name or session number makes a session of its own."""
    lengths = np.count_nonzero(~np.isnan(sessions.outcome), axis=1)
    if short := [sessions.subjects[n] for n in np.unique(sessions.person[lengths < np.median(lengths) / 4])]:
        rows.note(
            Note(
                f"These have a {sessions.task.name} session far shorter than the others: {listing(short, 5)}. "
                "It is kept. Is a name or a session mistyped?",
                "short_session",
                names=short,
            )
        )


def _check_coding(rows: TrialRows, sessions: Sessions) -> None:
    """Outcomes of 1 must be commoner where the hidden probability is high."""
    agreement = (sessions.outcome - 0.5) * (sessions.hidden - 0.5)
    if np.nansum(agreement) < -3 * np.sqrt(np.nansum(agreement**2)):
        said = (
            "Outcomes of 1 are rarer where the hidden probability is high. If 0 and 1 are coded the other way, "
            "exchange them."
        )
        rows.warnings.append(Note(said, "swapped_coding"))


def inputs_at_hand(access: DataAccess) -> list[Path]:
    table = access.local(f"{NAME}/{source().file}")
    return [table] if table else []
