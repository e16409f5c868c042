"""Extract one recording's trials and features, through a cache."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Literal, NamedTuple

import mne
import numpy as np
import pandas as pd

from truthgap.analyses.eeg.channels import get_cap
from truthgap.analyses.eeg.events import (
    Events,
    commonest_codes,
    epoch_markers,
    event_columns,
    is_chosen,
    markers,
    read_events,
    trials_in,
    with_event_columns,
)
from truthgap.analyses.eeg.recordings import Recording, data_files, open_recording, reading
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.eeg.signals import Health, Signals, measure
from truthgap.analyses.trials import Trials
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import atomic_path, natural_order

# --- The people of a study and their trials, whether they came from recordings or from a table.

# A trial has these columns, then its features. Feedback and expectation are 0 or 1, and options count from 0.
COLUMNS = ("subject", "task", "run", "trial", "rejected", "feedback", "expectation", "choice")
# The task's name before it was split by condition, and the choice that follows in the same sitting. The other two
# are there only if the settings name them.
FURTHER_COLUMNS = ("whole_task", "next_choice", "condition", "session")
NO_SIGNALS = "no signals"  # why a trial is rejected if its recording has none
NO_FEATURES = "no feature can be measured"
# What the exported table of trials calls each decoder's output.
DECODED_COLUMNS = {"feedback": "p_feedback", "expectation": "p_expectation", "gap": "neural_gap", "null": "null_gap"}


class Exclusion(NamedTuple):
    subject: str
    what: str  # a recording or a task
    left_out_of: Literal["everything", "EEG", "neural gap"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class EEGTrials(Trials):
    """Its frame has the `COLUMNS`, then the features."""

    features: tuple[str, ...]  # none where there are only events
    choices_are_sides: bool = False
    signals: dict[str, list[Signals]] = field(default_factory=dict)  # by subject
    reported: dict[tuple[str, str], dict[str, float]] = field(default_factory=dict)  # by subject and task
    remarks: dict[str, str] = field(default_factory=dict)
    exclusions: list[Exclusion] = field(default_factory=list)

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.frame["task"].cat.categories if (self.frame["task"] == task).any()]

    def of_task(self, task: str) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each person's trials of a task, in order."""
        for subject, trials in self.frame[self.frame["task"] == task].groupby("subject", sort=False):
            yield str(subject), trials


def numbered(trials: pd.DataFrame, tasks: list[str]) -> pd.DataFrame:
    """The trials counted from 1 within each person and task, with the tasks in the order given."""
    parts = trials[["whole_task", "task"]].drop_duplicates().to_numpy()
    ordered = [task for _, task in sorted(parts, key=lambda part: (tasks.index(part[0]), natural_order(part[1])))]
    trials = trials.reset_index(drop=True).assign(task=lambda frame: pd.Categorical(frame["task"], ordered))
    sittings = trials.groupby([name for name in ("subject", "task", "run", "session") if name in trials])
    return trials.assign(
        trial=trials.groupby(["subject", "task"]).cumcount() + 1, next_choice=sittings["choice"].shift(-1)
    )


# --- Keep each recording's features, under a hash of its content and of the settings that decide them.

# Raise this when an entry's layout changes, or when the same recording would give other features.
FORMAT = 6
_ARRAYS = ("times", "erps")


def entry_for(folder: Path, file: Path, recording: Recording, settings: Settings) -> Path:
    mapping = settings.mapping
    sources = [file, recording.events, recording.channels, _marker_file(file)]
    contents = [digest_path(source) if source and source.exists() else None for source in sources]
    codes: list[object] = [mapping.meanings(), mapping.event_column, mapping.trigger_mask]
    codes += [settings.max_feedback_without_choice, settings.keep, settings.drop, event_columns(settings)]
    channels = mapping.channels.model_dump(exclude={"frontal", "posterior"})
    processing = [settings.signal.model_dump(exclude={"scalp_window"}), settings.redo, settings.rescale]
    return folder / f"{digest(FORMAT, contents, codes, channels, processing)}.npz"


def load(entry: Path, file: Path) -> Signals | None:
    """The stored features, unless they are absent, damaged, or from a data file that has changed since."""
    try:
        with entry.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in _ARRAYS}
            facts = json.loads(stored["facts"].item())
        data_files = facts.pop("data_files")
        if facts.pop("format") != FORMAT or _digests(file, data_files) != data_files:
            return None
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None
    facts["trials"] = pd.DataFrame(facts["trials"])
    facts["conditions"] = [tuple(condition) for condition in facts["conditions"]]
    facts["health"] = {task: Health(**health) for task, health in facts["health"].items()}
    facts |= {kind: list(map(Note.from_json, facts[kind])) for kind in ("notes", "warnings")}
    return Signals(**arrays, **facts)


def save(entry: Path, signals: Signals, file: Path, data_files: Iterable[Path]) -> None:
    """`data_files` are those that the header `file` points to, which are known only once it has been opened."""
    facts = {field.name: getattr(signals, field.name) for field in fields(signals) if field.name not in _ARRAYS}
    facts["trials"] = signals.trials.to_dict("list")
    facts["health"] = {task: asdict(health) for task, health in signals.health.items()}
    facts |= {kind: [note.to_json() for note in facts[kind]] for kind in ("notes", "warnings")}
    facts["data_files"] = _digests(file, {path.name for path in data_files})
    with atomic_path(entry) as partial, partial.open("wb") as part:
        np.savez(part, facts=json.dumps(facts | {"format": FORMAT}), times=signals.times, erps=signals.erps)


def _digests(file: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: digest_path(file.parent / name) for name in names}


def _marker_file(file: Path) -> Path | None:
    """BrainVision keeps its events in a file that the header names."""
    named = file.suffix.lower() in (".vhdr", ".ahdr") and re.search(
        r"(?im)^MarkerFile=(.+)$", file.read_text("utf-8", "replace")
    )
    return file.parent / named[1].strip() if named else None


# --- Read one recording's trials and features, from the cache where they are in it. This is one worker's job.


class NoFeedbackError(UserError):
    """A recording without a trial: of another task, or read with the wrong mapping."""

    code = "no_feedback"


@dataclass(frozen=True)
class Extraction:
    """A recording whose signals fail still has its trials, if its events are in a file of their own."""

    recording: Recording
    trials: pd.DataFrame | None = None
    signals: Signals | None = None
    error: UserError | None = None
    from_cache: bool = False
    notes: tuple[Note, ...] = ()

    @property
    def exclusion(self) -> Exclusion | None:
        if self.error is None:
            return None
        subject, name = self.recording.subject, self.recording.name
        return Exclusion(subject, name, "everything" if self.trials is None else "EEG", str(self.error))


def extract(recording: Recording, settings: Settings, cache_folder: Path) -> Extraction:
    settings = settings.model_copy(update={"mapping": settings.mapping.of_recording(recording.labels.get("task"))})
    found, events = Extraction(recording), None
    try:
        if recording.events:
            events = read_events(recording.events, settings.mapping)
            found = replace(found, trials=_usable_trials(events, settings), notes=events.notes)
        if recording.signals:
            with mne.use_log_level("error"):
                return _with_signals(found, recording.signals, events, settings, cache_folder)
        if events is None:
            raise NoFeedbackError("Neither its signals nor its events are here. Fetch them.")
    except UserError as error:
        return replace(found, error=error)
    return found


def _with_signals(
    found: Extraction, file: Path, listed: Events | None, settings: Settings, cache_folder: Path
) -> Extraction:
    entry = entry_for(cache_folder, file, found.recording, settings)
    signals = stored = load(entry, file)
    if signals is None:
        opened, warnings = open_recording(file)
        with reading(file):
            if isinstance(opened, mne.BaseEpochs):  # to which the onsets of an events.tsv do not apply
                events = epoch_markers(opened, file, settings.mapping)
            else:
                events = markers(opened, file, settings.mapping)
                if listed:  # a cut counts whichever of the two marks it
                    events = replace(listed, breaks=listed.breaks + events.breaks, notes=())
        trials = _usable_trials(events, settings, may_lack_choices=isinstance(opened, mne.BaseEpochs))
        cap = get_cap(opened.info, found.recording.channels, settings.mapping.channels)
        signals = measure(opened, file, cap, trials, is_chosen(trials, settings), events.breaks, settings)
        signals = replace(signals, notes=[*events.notes, *signals.notes], warnings=[*warnings, *signals.warnings])
        save(entry, signals, file, data_files(opened, file))
    return replace(found, trials=signals.trials, signals=signals, from_cache=stored is not None)


def _usable_trials(events: Events, settings: Settings, *, may_lack_choices: bool = False) -> pd.DataFrame:
    trials = trials_in(events, settings.mapping)
    if trials.empty:
        raise NoFeedbackError(
            f"No event has a feedback code of the mapping. Name your codes in a file for {setting('mapping')}. "
            f"Codes found: {listing(commonest_codes(events)) or 'none'}."
        )
    trials = with_event_columns(trials, events, settings)
    with_choices = [task for task, codes in settings.mapping.tasks.items() if codes.choices]
    stray = trials["task"].isin(with_choices) & trials["choice"].isna()
    if may_lack_choices:  # an epoch need not reach back to the choice, and the one before it may have been rejected
        return trials.assign(choice=float("nan")) if stray.any() else trials
    if stray.mean() > settings.max_feedback_without_choice or stray.all():
        raise UserError(
            f"{stray.sum()} of {len(trials)} feedback events follow no choice, so the markers cannot be trusted. "
            "Check the mapping's choices, or raise max_feedback_without_choice to leave out only those events. "
            f"Codes found: {listing(commonest_codes(events))}.",
            "untrusted_markers",
        )
    return trials[~stray]
