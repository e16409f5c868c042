"""Turn a recording's events into trials, and select among them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.eeg.recordings import LABELS, Recording
from truthgap.analyses.eeg.settings import EventMapping, Pooled, Settings
from truthgap.analyses.trials.columns import fact
from truthgap.analyses.trials.filters import filters_in, selected
from truthgap.analyses.trials.vocabulary import event_key
from truthgap.base.errors import Note, UserError, suggestion
from truthgap.tables import Table, read_table

# --- From a stream of events to trials.

TRIAL_COLUMNS = ["task", "onset", "feedback", "expectation", "choice"]
TRIGGER_BITS = 0xFFFF  # BioSemi's bits above these carry the amplifier's state
_FIRST_EIGHT_LINES = 0xFF
# As EEGLAB (also by number), MNE, BrainVision and clinical systems mark the place where a recording was cut or paused.
_CUT = re.compile(
    r"(\w+/)?((bad[ _])?boundary|edge(?![a-z])|new segment|dc correction|discontinuit|bad_acq_skip|-99(\.0*)?$"
    r"|recording[ _](paused|resumed))",
    re.IGNORECASE,
)
_BAD = re.compile(r"(comment/)?bad(?![a-z])", re.IGNORECASE)
_CODE_COLUMNS = ("value", "trial_type", "event_type", "event_value", "type", "marker", "description")


@dataclass(frozen=True)
class Interruptions:
    """Where a recording is cut, and the start and end of each stretch that is marked bad, in seconds."""

    cuts: tuple[float, ...] = ()
    bad: tuple[tuple[float, float], ...] = ()

    def __add__(self, other: "Interruptions") -> "Interruptions":
        return Interruptions(self.cuts + other.cuts, self.bad + other.bad)


@dataclass(frozen=True)
class Events:
    onsets: NDArray[np.float64]  # seconds from the first sample
    codes: list[str]
    notes: tuple[Note, ...] = ()
    breaks: Interruptions = field(default_factory=Interruptions)
    columns: pd.DataFrame | None = None  # whatever else is known of each event

    def unmasked(self, mapping: EventMapping) -> Self:
        """Without BioSemi's status bits and resting lines, which converters copy into the codes."""
        known = mapping.meanings()
        numbers = {code: int(code) for code in set(self.codes) if code.isdecimal() and len(code) < 9}
        are_plain = max(numbers.values(), default=0) <= _FIRST_EIGHT_LINES or not known.keys().isdisjoint(numbers)
        if not numbers or (are_plain and not mapping.trigger_mask):
            return self
        mask, notes = trigger_mask(np.array(list(numbers.values())) & TRIGGER_BITS, mapping)
        codes = [str(numbers[code] & mask) if code in numbers else code for code in self.codes]
        return replace(self, codes=codes, notes=self.notes + notes)


def trigger_mask(values: NDArray[np.int64], mapping: EventMapping) -> tuple[int, tuple[Note, ...]]:
    """The trigger lines that carry the codes, and a note if that is not all. Unconnected lines rest high."""
    resting = int(np.bitwise_and.reduce(values, initial=TRIGGER_BITS)) & ~_FIRST_EIGHT_LINES if len(values) else 0
    feedback = {code for code, meanings in mapping.meanings().items() if meanings[0].column == "feedback"}
    masks = (TRIGGER_BITS, TRIGGER_BITS & ~resting, _FIRST_EIGHT_LINES) if resting else (TRIGGER_BITS,)
    fitting = (mask for mask in masks if not feedback.isdisjoint(map(str, values & mask)))
    mask = mapping.trigger_mask or next(fitting, TRIGGER_BITS & ~resting)
    note = Note(
        f"Some trigger lines rest high, so the codes are read through the mask {mask} (trigger_mask in the mapping).",
        "trigger_mask",
        mask=mask,
    )
    return mask, () if mask in (TRIGGER_BITS, mapping.trigger_mask) else (note,)


def is_cut(text: str) -> bool:
    return bool(_CUT.match(text))


def interruptions(
    onsets: Iterable[float], durations: Iterable[float], texts: Iterable[str], mapping: EventMapping
) -> Interruptions:
    known, bad = mapping.meanings(), []
    cuts: list[float] = []
    for onset, duration, text in zip(onsets, np.nan_to_num(list(durations)), texts, strict=True):
        if event_key(text) in known:
            continue
        if is_cut(text):  # a boundary's duration is what was cut out, but a skip's was filled with zeros
            cuts += [onset, onset + duration] if "skip" in text.casefold() else [onset]
        if _BAD.match(text) and "boundary" not in text.casefold():
            bad.append((onset, onset + duration))
    return Interruptions(tuple(cuts), tuple(bad))


def read_events(path: Path, mapping: EventMapping) -> Events:
    """A BIDS events.tsv. An event without an onset is left out."""
    table = read_table(path)
    onsets = table.numbers(table.column("onset"))
    if mapping.event_column:
        names = [table.column(mapping.event_column)]
    else:
        names = [found for name in ("value", "trial_type") if (found := table.find(name))]
    if not names:
        raise UserError(
            f'{table.name} has no column "value" or "trial_type". Set event_column in the mapping.', "missing_column"
        )
    known = mapping.meanings()
    columns = [table.words(name).fillna("") for name in names]
    codes = max(columns, key=lambda column: column.map(event_key).isin(known).sum())
    timed = onsets.notna()
    if n_untimed := (~timed & codes.map(event_key).isin(known)).sum():
        table.note(Note(f"Left out events without an onset: {n_untimed}.", "events_without_onset", n=n_untimed))
    duration = table.find("duration")
    durations = table.numbers(duration, strict=False) if duration else onsets * 0
    unknown = timed & ~codes.map(event_key).isin(known)
    breaks = Interruptions()
    for name in dict.fromkeys(filter(None, [*names, *map(table.find, _CODE_COLUMNS)])):
        breaks += interruptions(onsets[unknown], durations[unknown], table.words(name).fillna("")[unknown], mapping)
    if (uncoded := timed & (codes == "")).any():  # elsewhere the word may name a condition
        for name in table.columns:
            breaks += Interruptions(tuple(onsets[uncoded & (table.words(name).str.casefold() == "boundary")]))
    notes = tuple(note.reworded(f"{table.name}: {note}") for note in table.notes)
    others = table.cells[timed].reset_index(drop=True)
    return Events(onsets[timed].to_numpy(), list(codes[timed]), notes, breaks, others).unmasked(mapping)


def trials_in(events: Events, mapping: EventMapping) -> pd.DataFrame:
    """A row for each feedback, with the last choice and rating that its task had since the feedback before.

    Its index is the feedback's place among the events.
    """
    meanings = mapping.meanings()
    rows = {}
    pending: dict[tuple[str, str], int] = {}
    for index in np.argsort(events.onsets, kind="stable"):
        for task, column, value in meanings.get(event_key(events.codes[index]), ()):
            if column != "feedback":
                pending[task, column] = value
                continue
            expectation, choice = (pending.get((task, name), np.nan) for name in ("expectation", "choice"))
            rows[index] = (task, events.onsets[index], value, expectation, choice)
            pending = {}
    trials = pd.DataFrame(list(rows.values()), list(rows), TRIAL_COLUMNS)
    return trials.astype(dict.fromkeys(TRIAL_COLUMNS[1:], float))


def commonest_codes(events: Events) -> list[str]:
    return [code for code, _ in Counter(events.codes).most_common(24) if code]


# --- The events that a recording itself holds: annotations, trigger pulses, and what each ready epoch is locked to.

_NEW_EPOCH_BIT = 1 << 16  # BioSemi raises it when saving goes on after a pause
_ERPLAB_BIN = re.compile(r"B[\d,]+\((.+)\)")

Marks = list[tuple[float, str]]  # seconds from an epoch's zero, and the code


def markers(raw: mne.io.BaseRaw, file: Path, mapping: EventMapping) -> Events:
    """The file's own annotations, and the pulses of its trigger channel."""
    onsets, codes = list(raw.annotations.onset - raw.first_time), [str(code) for code in raw.annotations.description]
    breaks = interruptions(onsets, raw.annotations.duration, codes, mapping)
    notes: tuple[Note, ...] = ()
    if "stim" in raw.get_channel_types():
        samples, before, after = mne.find_stim_steps(raw, pad_start=None).T
        times = (samples - raw.first_samp) / raw.info["sfreq"]
        if file.suffix.lower() == ".bdf":
            breaks += Interruptions(tuple(times[after & ~before & _NEW_EPOCH_BIT != 0]))
        mask, notes = trigger_mask(np.union1d(before, after) & TRIGGER_BITS, mapping)
        pulses = (after & mask != before & mask) & (after & mask != 0)
        annotated = set(zip(np.round(onsets, 3), codes, strict=True))
        for onset, code in zip(times[pulses], map(str, after[pulses] & mask), strict=True):
            if (np.round(onset, 3), code) not in annotated:
                onsets.append(onset)
                codes.append(code)
    return Events(np.array(onsets, dtype=float), codes, notes, breaks).unmasked(mapping)


def epoch_markers(epochs: mne.BaseEpochs, file: Path, mapping: EventMapping) -> Events:
    """Events whose onset is their epoch's number: its feedback, after the choice and rating that led to it."""
    roles = {code: meanings[0].column for code, meanings in mapping.meanings().items()}
    from_eeglab = file.suffix.lower() == ".set"
    nearby = _eeglab_marks(epochs, file) if from_eeglab else _annotations_near(epochs)
    names = {number: name for name, number in epochs.event_id.items()}
    sample = 1.01 / epochs.info["sfreq"]
    numbers: list[int] = []
    codes: list[str] = []
    cuts = []
    for index, (number, marks) in enumerate(zip(epochs.events[:, 2], nearby, strict=True)):
        if from_eeglab:  # where MNE's name joins all the epoch's events, and its number is invented
            own = [code for time, code in sorted(marks, key=lambda mark: abs(mark[0])) if abs(time) < sample]
        else:
            own = [*_from_metadata(epochs, index, mapping), names[number], str(number)]
        spellings = [part for code in own for part in _spellings(code)]
        feedback = next((code for code in spellings if roles.get(event_key(code)) == "feedback"), None)
        led_to: list[str] = []
        for code in [code for time, code in marks if time < -sample]:
            led_to = [] if roles.get(event_key(code)) == "feedback" else [*led_to, code]
        context = [code for code in [*led_to, *spellings] if roles.get(event_key(code), "feedback") != "feedback"]
        found = [*context, feedback] if feedback else [code for code in own[:1] if event_key(code) not in roles]
        numbers += [index] * len(found)
        codes += found
        inside = [code for time, code in marks if epochs.tmin + sample < time < epochs.tmax - sample]
        if any(is_cut(code) and event_key(code) not in roles for code in inside):
            cuts.append(float(index))
    columns = None if epochs.metadata is None else epochs.metadata.iloc[numbers].reset_index(drop=True)
    return Events(np.array(numbers, dtype=float), codes, breaks=Interruptions(tuple(cuts)), columns=columns)


def _spellings(code: str) -> list[str]:
    """A name, the tags of MNE's `win/sure`, and the code inside ERPLAB's `B1(11)`."""
    return [code, *code.split("/"), *_ERPLAB_BIN.findall(code)]


def _from_metadata(epochs: mne.BaseEpochs, index: int, mapping: EventMapping) -> list[str]:
    metadata = epochs.metadata
    if metadata is None or not mapping.event_column:
        return []
    if mapping.event_column not in metadata:
        hint = suggestion(mapping.event_column, map(str, metadata.columns), "Columns")
        raise UserError(f'The metadata of the epochs has no column "{mapping.event_column}". {hint}', "missing_column")
    return [str(metadata[mapping.event_column].iloc[index]).removesuffix(".0")]


def _eeglab_marks(epochs: mne.BaseEpochs, file: Path) -> list[Marks]:
    """EEGLAB times its events as if the epochs were laid end to end."""
    marks: list[Marks] = [[] for _ in range(len(epochs))]
    rate, length = epochs.info["sfreq"], len(epochs.times)
    for mark in mne.read_annotations(file):
        index = int((mark["onset"] * rate + 0.5) // length)
        if 0 <= index < len(marks):
            marks[index].append((mark["onset"] - index * length / rate + epochs.tmin, str(mark["description"])))
    return marks


def _annotations_near(epochs: mne.BaseEpochs) -> list[Marks]:
    """MNE's epochs keep their recording's annotations. Each gets those from the epoch before up to its own end."""
    if not epochs.annotations:
        return [[] for _ in range(len(epochs))]
    onsets, texts = epochs.annotations.onset, epochs.annotations.description
    # Events count samples at the recording's rate, which MNE keeps only privately once epochs are resampled.
    zeros = epochs.events[:, 0] / float(np.ravel(getattr(epochs, "_raw_sfreq", epochs.info["sfreq"]))[0])
    earliest = np.minimum(np.append(-np.inf, zeros[:-1]), zeros + epochs.tmin)
    return [
        [(onsets[n] - zero, str(texts[n])) for n in np.flatnonzero((onsets >= start) & (onsets <= zero + epochs.tmax))]
        for start, zero in zip(earliest, zeros, strict=True)
    ]


# --- The columns that the settings `keep`, `drop`, `condition` and `session` name, in a dataset of recordings. A name
# is first looked for among what is known of whole recordings: their names' labels and participants.tsv. Any other is a
# column of the events, which only the worker that reads a recording sees.

_NAMES = {"sub": "subject", "participant_id": "subject", **LABELS}
_EVENT = "event:"  # before the name of a column of the events, among those of the trials


def chosen_recordings(
    recordings: Sequence[Recording], facts: pd.DataFrame, settings: Settings
) -> tuple[list[Recording], Settings, dict[Note, int]]:
    """Those that stay, each with its condition; the settings left for the events; and how many went, and why."""
    known = pd.DataFrame([{"subject": run.subject, "file": run.name, **run.labels} for run in recordings], dtype="str")

    def column(name: str) -> pd.Series | None:
        if (own := fact(known, _NAMES.get(name.casefold(), name))) is not None:
            return own
        stated = fact(facts, name)
        return None if stated is None else Table(name, known["subject"].map(stated).to_frame(name)).words(name)

    def is_of_recordings(name: str, values: Sequence[str] = ()) -> bool:
        # "task" means the mapping's tasks, unless the mapping has one or the values are the dataset's own.
        tasks = settings.mapping.tasks
        means_mapping = name == "task" and (set(values) <= set(tasks) if values else len(tasks) > 1)
        return column(name) is not None and not means_mapping

    def filters(of_recordings: bool) -> dict[str, dict[str, tuple[str, ...]]]:
        return {
            kind: {name: values for name, values in own.items() if is_of_recordings(name, values) == of_recordings}
            for kind, own in (("keep", settings.keep), ("drop", settings.drop))
        }

    stays, dropped, _ = selected(len(known), column, settings.model_copy(update=filters(True)), "recordings")
    left: dict[str, object] = {**filters(False), "session": [n for n in settings.session if not is_of_recordings(n)]}
    # Naming the sessions is asking for a person's to be joined, as it is in the other studies.
    named = [_NAMES.get(name.casefold(), name.casefold()) for name in settings.session]
    left["pool"] = (*settings.pool, *(kind for kind in get_args(Pooled) if kind in named))
    if settings.condition and is_of_recordings(settings.condition):
        conditions = pd.Series(column(settings.condition)).fillna("")
        recordings = [replace(run, condition=name) for run, name in zip(recordings, conditions, strict=True)]
        left["condition"] = None
    kept = [run for run, own in zip(recordings, stays, strict=True) if own]
    return kept, settings.model_copy(update=left), dropped


def event_columns(settings: Settings) -> list[str]:
    return list(dict.fromkeys(filter(None, [*settings.keep, *settings.drop, settings.condition, *settings.session])))


def with_event_columns(trials: pd.DataFrame, events: Events, settings: Settings) -> pd.DataFrame:
    """The trials with their feedback's cell in each column that the settings name, missing where there is none."""
    names = event_columns(settings)
    table = Table("the events", events.columns) if names and events.columns is not None else None
    cells = {}
    for name in names:
        found = table and table.find(name)
        own = table.words(found)[trials.index] if table and found else None
        if name == "task":
            own = trials["task"]
        if own is not None:
            cells[_EVENT + name] = own
    return trials.assign(**cells)


def is_chosen(trials: pd.DataFrame, settings: Settings) -> NDArray[np.bool_]:
    """Of one recording's trials, in which a value may rightly match nothing."""
    stays = np.ones(len(trials), dtype=bool)
    for rule in filters_in(settings) if len(trials) else ():
        stays &= rule.stays(trials.reindex(columns=[_EVENT + rule.heading]).iloc[:, 0])
    return stays


def chosen_trials(trials: pd.DataFrame, settings: Settings) -> tuple[pd.DataFrame, dict[Note, int]]:
    """Of everyone's trials: those that stay, with their condition and session, and how many went, and why."""

    def column(name: str) -> pd.Series:
        if _EVENT + name not in trials:
            raise UserError(
                f'There is no column "{name}". Name one of events.tsv, participants.tsv or the epochs\' metadata, '
                "or a label in the recordings' names, such as subject, session, task or run.",
                "missing_column",
                column=name,
            )
        return trials[_EVENT + name]

    stays, dropped, _ = selected(len(trials), column, settings, "trials")
    named = {"condition": column(settings.condition)} if settings.condition else {}
    if settings.session:
        named["session"] = (
            pd.concat(map(column, settings.session), axis=1).fillna("").astype(str).agg(", ".join, axis=1)
        )
    return trials.assign(**named)[stays], dropped
