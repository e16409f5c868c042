"""What was understood of a study's design, and the questions to ask where that is implausible."""

import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truthgap.analyses.trials.files import get_notes
from truthgap.analyses.trials.rows import TrialRows
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.tables.cells import FALSE_WORDS, name_key

MIN_PEOPLE_TO_CORRELATE = 5  # even four in perfect order have a two-sided p of 2 / 24
_PRACTICE = r"(?i)(?<![a-z])(pract?(list|proc|block|trial)?s?|warm.?up|tutorial|demo|übung|uebung)(?![a-z])|practi[cs]e"
_TRAINING = r"(?i)train(ing)?"  # practice only where it is short: in many tasks it is the main phase
_MIN_TO_BE_A_COPY = 50  # trials; two people can do fewer alike by chance
# Columns whose values a learner hardly carries anything across, and those across which they often do.
_APART = {"condition", "cond", "drug", "treatment", "day", "phase", "task", "stage", "entry", "game", "environment"}
_GROUPS = {"group", "diagnosis", "cohort", "site", "genotype"}
_PERHAPS_APART = {"run", "block", "runnumber", "blocknumber", "blocknr", "blockid", "round"}


def ask(rows: TrialRows, understood: str) -> None:
    """Stop at the reader's doubts, or keep them as notes if the user has accepted the design."""
    warnings, rows.warnings = [*get_notes(rows.files, doubts=True), *rows.warnings], []
    if warnings and not rows.settings.accept_design:
        raise UserError(
            "\n".join([f"{rows.name} was read as {understood}.", *warnings, ""])
            + f"If it was read rightly, go on with {setting('accept_design')}.",
            "doubtful_design",
            warnings=warnings,
        )
    for doubt in warnings:
        rows.note(doubt.reworded(f"Accepted as it is: {doubt}"))


def check_practice(rows: TrialRows, trials: pd.DataFrame) -> None:
    """Practice among `trials`, as a value, a column or a file's name marks it; or two of PsychoPy's loops."""
    files = pd.Series([file.facts["file"] for file in rows.files], dtype="str").take(trials.file).set_axis(trials.index)
    marks = {name: own[trials.index] for name, own in rows.labels.items()} | {"file": files}
    if (heading := rows.heading("session")) and " and " not in heading:
        marks[heading] = trials.session
    found: list[tuple[pd.Series, str]] = []
    for name, own in marks.items():
        for value in (value for value in own.dropna().unique() if re.search(_PRACTICE, value)):
            pattern = f"*{match[0]}*" if name == "file" and (match := re.search(_PRACTICE, value)) else value
            matches = own.str.contains(pattern.strip("*"), regex=False) if name == "file" else own == value
            found.append((matches, setting("drop", f"{name}={pattern}")))
        for value in (value for value in own.dropna().unique() if re.fullmatch(_TRAINING, value)):
            if (own == value).mean() < 0.25:
                found.append((own == value, setting("drop", f"{name}={value}")))
        is_yes = own.notna() & ~own.str.casefold().isin(FALSE_WORDS)
        if re.search(_PRACTICE, name) and own.nunique() == 2 and own.notna().all() and own[is_yes].nunique() == 1:
            found.append((is_yes, setting("drop", f"{name}={own[is_yes].iloc[0]}")))
    found += [(own[trials.index], setting("keep", f"{name}=")) for name, own in rows.filled(_PRACTICE).items()]
    if "trial" in trials:
        found.append((trials.trial < 0, setting("drop", f"{rows.heading('trial')}=-*")))
    for is_practice, remedy in found:
        if 0 < is_practice.sum() < len(trials):
            rows.warnings.append(
                Note(
                    f"{is_practice.sum():,} trials look like practice, the first at {rows.where(trials[is_practice])}. "
                    f"Leave them out with {remedy}.",
                    "practice",
                )
            )
            return
    loops = {name: own[trials.index] for name, own in rows.filled(r"\.thisN$").items()}
    loops = {name: own for name, own in loops.items() if 0 < own.sum() < len(trials)}
    if loops:
        main = max(loops, key=lambda name: loops[name].sum())
        rows.warnings.append(
            Note(
                f'{(~loops[main]).sum():,} trials lie outside the loop of "{main}". If they are practice or another '
                f"task, leave them out with {setting('drop', f'{main}=')}.",
                "other_loop",
            )
        )


def check_joined(rows: TrialRows, trials: pd.DataFrame, session: ArrayLike, changes: ArrayLike) -> None:
    """Conditions, days or tasks that were joined into one session.

    `trials` are in order, `session` numbers their sessions, and `changes` marks where the truth changes: a column that
    changes just there describes the schedule.
    """
    within = np.diff(np.asarray(session), prepend=-1) == 0
    for name, own in rows.labels.items():
        key, values = name_key(name), own[trials.index].ffill()
        moves = within & (values != values.shift()).to_numpy() & values.shift().notna().to_numpy()
        if key not in _APART | _PERHAPS_APART or not moves.any():
            continue
        at_changes = np.asarray(changes) & within
        if (moves & at_changes).sum() >= 0.8 * max(moves.sum(), at_changes.sum()):
            continue
        said = f'The column "{name}" ({listing(values.dropna().unique(), 4)}) changes within sessions'
        if key in _APART:
            rows.warnings.append(
                Note(
                    f"{said}, which were analysed as one run of trials. Compare its values with "
                    f"{setting('condition', name)}, or only keep them apart with {as_sessions(rows, [name])}.",
                    "joined_conditions",
                )
            )
        else:
            rows.note(Note(f"{said}. If each starts afresh, say so with {as_sessions(rows, [name])}.", "joined_blocks"))
    joins_files = within & (trials.file != trials.file.shift()).to_numpy()
    if joins_files.any() and (not rows.heading("trial") or (joins_files & (trials.trial.diff() <= 0)).any()):
        second = int(joins_files.argmax())
        names = [rows.files[file].name for file in trials.file.iloc[[second - 1, second]]]
        rows.warnings.append(
            Note(
                f"{names[0]} and {names[1]} were joined into one session, though no trial numbers say that one "
                f"continues the other. If each file starts afresh, use {as_sessions(rows, ['path'])}.",
                "joined_files",
            )
        )
    tasks = sorted({file.facts["task"] for file in rows.files if "task" in file.facts})
    if len(tasks) > 1 and "task" not in (rows.heading("condition"), rows.heading("task")):
        rows.warnings.append(
            Note(
                f"The files are of several tasks ({listing(tasks)}), which would be pooled. Choose one with "
                f"{setting('keep', f'task={tasks[0]}')}, or compare them with {setting('condition', 'task')}.",
                "several_tasks",
            )
        )
    _check_namesakes(rows, trials)


def _check_namesakes(rows: TrialRows, trials: pd.DataFrame) -> None:
    """Groups that each number their people from 1, so that two people were taken for one."""
    for name, own in rows.labels.items():
        if name_key(name) in _GROUPS and (several := own[trials.index].groupby(trials.subject).nunique() > 1).any():
            rows.warnings.append(
                Note(
                    f'The subject "{several.idxmax()}" has several values of "{name}". If those are different people, '
                    f"give each a name of their own; if not, use {setting('condition', name)}.",
                    "namesakes",
                    column=name,
                )
            )
    if rows.heading("session") or rows.heading("condition") or "sub" in rows.files[0].facts:
        return
    # A folder with a number in its name is a day or a person.
    folders = pd.Series([re.sub(r".*\d.*", "", file.facts["folder"]) or None for file in rows.files], dtype="str")
    by_subject = folders.take(trials.file).set_axis(trials.index).groupby(trials.subject)
    if (several := by_subject.nunique() > 1).any():
        names = listing(by_subject.get_group(several.idxmax()).dropna().unique(), 4)
        rows.warnings.append(
            Note(
                f'The subject "{several.idxmax()}" is in several folders ({names}). '
                f"If each file is another person, use {setting('subject', 'path')}; if the folders are conditions or "
                f"sittings, {setting('condition', 'folder')} or {setting('session', 'folder')}.",
                "several_folders",
            )
        )


def validate_no_copies(rows: TrialRows, trials: pd.DataFrame, answer: str, outcome: str) -> None:
    """A folder often holds a file twice: as a backup, perhaps of the first people alone, or in two formats."""
    if len(rows.files) == 1:
        return
    seen: dict[bytes, int] = {}
    for (file, _), part in [*trials.groupby(["file", "file"]), *trials.groupby(["file", "subject"])]:
        first = seen.setdefault(
            pd.util.hash_pandas_object(part[[answer, outcome]], index=False).to_numpy().tobytes(), file
        )
        if first != file and len(part) >= _MIN_TO_BE_A_COPY and part[[answer, outcome]].nunique().min() > 1:
            names = rows.files[first].name, rows.files[file].name
            raise UserError(
                f"{names[0]} and {names[1]} hold the same trials. Move one out of the folder.", "repeated_file"
            )


def restarts_with(rows: TrialRows, trials: pd.DataFrame, keys: list[str]) -> str:
    """The remedy for trial numbers that repeat within `keys`: the columns that would tell them apart, if any do."""
    labels = {name: own[trials.index] for name, own in rows.labels.items()}
    runs = {name: (own != own.shift()).sum() for name, own in labels.items()}
    names = sorted((name for name in labels if 1 < runs[name] < len(trials) / 4), key=runs.__getitem__)[:6]
    for some in [*([name] for name in names), *([a, b] for n, a in enumerate(names) for b in names[n + 1 :])]:
        if not trials[keys].assign(**{f"by {name}": labels[name] for name in some}).duplicated().any():
            return as_sessions(rows, some)
    if not trials.duplicated([*keys, "file"]).any():
        return as_sessions(rows, ["path"])
    return setting("session")


def as_sessions(rows: TrialRows, names: list[str]) -> str:
    """The flags that split the present sessions by these columns too. Named alone, they would replace them."""
    earlier = heading.split(" and ") if (heading := rows.heading("session")) else []
    if not earlier and rows.frame.groupby("subject").file.nunique().max() > 1:
        earlier = ["path"]
    return " and ".join(setting("session", name) for name in dict.fromkeys((*earlier, *names)))


def spread(values: ArrayLike) -> str:
    """`12`, or `median 12 (8 to 20)`."""
    own = np.asarray(values)
    if not len(own):
        return "none"
    low, middle, high = np.percentile(own, [0, 50, 100])
    return f"{middle:,g}" if low == high else f"median {middle:,g} ({low:,g} to {high:,g})"


def validate_no_row_filters(settings: PeopleSettings) -> None:
    """A simulated example has no columns of the user's."""
    for name in (name for name in ("keep", "drop", "condition") if getattr(settings, name)):
        raise UserError(
            f"The simulated example has no columns for {setting(name)} to name. Give a path.", "bad_setting"
        )
