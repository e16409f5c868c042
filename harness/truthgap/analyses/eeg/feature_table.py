"""Read a ready table of per-trial features."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truthgap.analyses.eeg.extraction import COLUMNS, DECODED_COLUMNS, FURTHER_COLUMNS, EEGTrials, numbered
from truthgap.analyses.eeg.recordings import check_pooling, chosen_subjects, conditions_apart
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.trials.columns import SESSION, SUBJECT, Role
from truthgap.analyses.trials.design import ask, check_practice
from truthgap.analyses.trials.files import open_tables, source_name
from truthgap.analyses.trials.rows import TrialRows
from truthgap.analyses.trials.vocabulary import YES, as_binary, as_codes
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.io import natural_order
from truthgap.tables import Table

MAX_FEATURES = 32
MAX_TASKS = 8
MAX_TRIALS = 20_000  # of one person in one task
DEFAULT_TASK = "reward"

_ROLES = {
    "subject": SUBJECT,
    "session": SESSION,
    "task": Role(),
    "trial": Role(kind="number"),
    "feedback": Role(("reward",), needed=True, marks_trials=True),
    "expectation": Role(("rating",)),
    "choice": Role(),
}
_FEATURE_NAME = re.compile(r"theta|beta|p300|rewp|frn", re.IGNORECASE)
_PAPER_SCALE, _PAPER_EXPECTS_FROM = {0, 1, 2, 3}, 2


def read_feature_table(path: Path | Table, settings: Settings) -> EEGTrials:
    """A table, or a folder of them."""
    named: dict[Any, Any] = {**settings.table.columns, "session": settings.session}
    rows = TrialRows(open_tables(path, settings.table), _ROLES, named, settings, remedy=_name_it)
    frame, features = rows.frame, _feature_columns(rows, settings.table.features)
    rows.frame = frame.assign(
        task=frame["task"].str.casefold() if "task" in frame else DEFAULT_TASK,
        run=frame["session"].fillna(""),
        feedback=_feedback(rows, settings.table.positive),
        expectation=_expectation(rows, settings.table.expects_from),
        choice=_choice(rows),
        trial=frame["trial"] if "trial" in frame else np.arange(len(frame)),
        **{name: _numbers(rows, column) for name, column in features.items()},
    ).drop(columns="session")
    _leave_out_incomplete(rows)
    check_practice(rows, rows.frame.assign(session=rows.frame["run"]))
    ask(rows, f"{len(rows.frame):,} trials of {rows.frame['subject'].nunique()} people")

    subjects = chosen_subjects(settings.subjects, sorted(rows.frame["subject"].unique(), key=natural_order))
    trials = conditions_apart(rows.frame[rows.frame["subject"].isin(subjects)])
    runs = sorted(trials["run"].unique(), key=natural_order)
    pooled = check_pooling(
        trials,
        {run: {"session": run} for run in runs},
        ["session"] if settings.session else settings.pool,
        headings={"session": rows.heading("session") or "file"},
    )
    _check_rows(rows, trials)
    places = [pd.Categorical(trials[name], order).codes for name, order in (("run", runs), ("subject", subjects))]
    trials = trials.iloc[np.lexsort([trials["trial"], *places])]
    # Someone who lacks a feature altogether is decoded from the others.
    lacking = trials[list(features)].isna()
    has = ~lacking.groupby([trials["subject"], trials["task"]]).transform("all")
    trials["rejected"] = np.where((lacking & has).any(axis=1) | lacking.all(axis=1), "a feature is missing", "")

    tasks = sorted(trials["whole_task"].unique(), key=lambda task: (task != DEFAULT_TASK, natural_order(task)))
    simulated, sides = (_is_marked(rows, name) for name in ("simulated", "choices_are_sides"))
    return EEGTrials(
        source_name(path),
        "simulated" if simulated else "own",
        numbered(trials, tasks),
        features=tuple(features),
        choices_are_sides=sides,
        notes=[*rows.notes, *pooled],
        facts=rows.people(),
        dropped=rows.dropped,
    )


def _name_it(role: str, name: str = "NAME") -> str:
    return setting("session") if role == "session" else setting("column", f"{role}={name}")


def _numbers(rows: TrialRows, column: str) -> pd.Series:
    return pd.concat([file.table.numbers(file.table.column(column)) for file in rows.files], ignore_index=True)


def _feature_columns(rows: TrialRows, named: tuple[str, ...]) -> dict[str, str]:
    """The column of each feature, by the name that its results get."""
    table, taken = rows.files[0].table, [rows.heading(role) for role in _ROLES]
    columns = [table.column(name) for name in named]
    if not columns:
        columns = [column for column in table.columns if _FEATURE_NAME.search(column) and column not in taken]
        rows.note(
            Note(
                f"Features, found by their names: {listing(columns)}. Choose others with {setting('feature')}.",
                "features_found",
            )
        )
    if not columns:
        others = listing(column for column in table.columns if column not in taken) or "none"
        raise UserError(
            f"{table.name} has no column theta, beta or p300. Name yours with {setting('feature')}. Columns: {others}.",
            "missing_column",
        )
    if len(columns) > MAX_FEATURES:
        raise UserError(
            f"{len(columns)} features are over the limit of {MAX_FEATURES}. Choose some with {setting('feature')}.",
            "over_limit",
        )
    features: dict[str, str] = {}
    for column in dict.fromkeys(columns):
        name = re.sub(r"\W+", "_", column.casefold()).strip("_")
        if column in taken or name in (*COLUMNS, *FURTHER_COLUMNS, *rows.frame, *DECODED_COLUMNS.values(), *features):
            raise UserError(
                f'"{column}" cannot be a feature: that name has another use. Rename it or leave it out.',
                "reserved_name",
                column=column,
            )
        n_values = _numbers(rows, column).nunique()
        if n_values == 0:
            raise UserError(
                f'{rows.name}, column "{column}" is empty. Choose the features with {setting("feature")}.',
                "empty_column",
                column=column,
            )
        if n_values == 1:
            rows.note(
                Note(
                    f'Column "{column}" has one value throughout, so it tells the decoders nothing.',
                    "constant_feature",
                    column=column,
                )
            )
        features[name] = column
    return features


def _feedback(rows: TrialRows, positive: str | None) -> pd.Series:
    words = rows.frame["feedback"]
    levels = list(words.value_counts().index)
    binary = as_binary(words) if positive is None else None
    if binary is not None:
        return binary
    if len(levels) > 2:
        rows.refuse(
            words == levels[-1],
            "feedback",
            f"feedback must have two values, but {{cell}} is one of {len(levels)} ({listing(levels, 6)}). "
            "Write 1 for positive and 0 for negative.",
        )
    if positive is None or positive.casefold() not in map(str.casefold, levels):
        raise UserError(
            f'{rows.name}, column "{rows.heading("feedback")}" holds {listing(levels)}. Name the good one with '
            f"{setting('positive')}.",
            "ambiguous_codes",
        )
    return (words.str.casefold() == positive.casefold()).astype(float).where(words.notna())


def _expectation(rows: TrialRows, expects_from: float | None) -> pd.Series | float:
    """1 where a person expected to be correct, from words or from a rating."""
    column = rows.heading("expectation")
    if column is None:
        return np.nan
    binary = as_binary(rows.frame["expectation"]) if expects_from is None else None
    if binary is not None:
        return binary
    ratings = _numbers(rows, column)
    if expects_from is None:
        levels = set(ratings.dropna())
        if levels <= {0, 1}:  # with a mark for missing that only numbers have, such as a dash
            return ratings
        if not {0, 3} <= levels <= _PAPER_SCALE:
            raise UserError(
                f'{rows.name}, column "{column}" runs from {ratings.min():g} to {ratings.max():g}. Say from which '
                f"rating a person expects to be correct, with {setting('table.expects_from', 'NUMBER')}.",
                "ambiguous_codes",
                column=column,
            )
        expects_from = _PAPER_EXPECTS_FROM
        rows.note(
            Note(
                f'Column "{column}": a rating of {expects_from} or more counts as expecting to be correct.',
                "rating_threshold",
                column=column,
            )
        )
    return (ratings >= expects_from).astype(float).where(ratings.notna())


def _choice(rows: TrialRows) -> pd.Series | float:
    if "choice" not in rows.frame:
        return np.nan
    options = sorted(rows.frame["choice"].dropna().unique())
    if len(options) > 2:
        said = (
            f'Column "{rows.heading("choice")}" has more than two options ({listing(options, 5)}). They give win-stay '
            "and lose-shift, and no HMM or RL truth."
        )
        rows.note(Note(said, "many_options"))
    return rows.frame["choice"].map({option: float(index) for index, option in enumerate(options)}).astype(float)


def _leave_out_incomplete(rows: TrialRows) -> None:
    for role in ("subject", "task", "trial", "feedback", "choice"):
        lacking = rows.frame[role].isna()
        if role == "choice":  # an unanswered trial, unless the person's choices are not recorded at all
            lacking &= rows.frame.groupby(["subject", "task"])["choice"].transform("count") > 0
        if lacking.any():
            reason, first = f"rows without a {role}", rows.where(rows.frame[lacking])
            rows.leave_out(lacking, Note(f"{reason} (first at {first})", "incomplete_trials", reason=reason))
    if rows.frame.empty:
        raise UserError(f"{rows.name} has no row with both a subject and a feedback.", "too_few_trials")


def _is_marked(rows: TrialRows, name: str) -> bool:
    is_there = any(file.table.find(name) for file in rows.files)
    return is_there and bool(as_codes(rows.cells(name)).isin(YES).any())


def _check_rows(rows: TrialRows, trials: pd.DataFrame) -> None:
    if (twice := trials.duplicated(["subject", "task", "run", "trial"])).any():
        row = trials[twice].iloc[0]
        raise UserError(
            f"{rows.where(trials[twice])} repeats trial {row['trial']:g} of {row['subject']}. Name the column in which "
            f"the count restarts with {_name_it('session')}, or that of tasks with {_name_it('task')}.",
            "repeated_trial",
        )
    if trials["task"].nunique() > MAX_TASKS:
        raise UserError(
            f"{rows.name} has {trials['task'].nunique()} tasks, over the limit of {MAX_TASKS}. Split it.", "over_limit"
        )
    if trials.groupby(["subject", "task"]).size().max() > MAX_TRIALS:
        raise UserError(
            f"{rows.name} is over the limit of {MAX_TRIALS:,} trials a person and task. Split it.", "over_limit"
        )
