"""Read a dataset of recordings into a sample of people."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.analyses.eeg.channels import UnitsError
from truthgap.analyses.eeg.events import chosen_recordings, chosen_trials, event_columns
from truthgap.analyses.eeg.extraction import (
    NO_FEATURES,
    NO_SIGNALS,
    EEGTrials,
    Exclusion,
    Extraction,
    NoFeedbackError,
    extract,
    numbered,
)
from truthgap.analyses.eeg.recordings import (
    AbsentDataError,
    Recording,
    check_pooling,
    chosen_subjects,
    conditions_apart,
    dataset_root,
    find_recordings,
    note_on_paths,
    other_names,
    recordings_among,
    with_tasks_matched,
)
from truthgap.analyses.eeg.settings import PAPER_MAPPING, EventMapping, Settings, read_mapping
from truthgap.analyses.eeg.signals import FEATURES, Signals
from truthgap.analyses.trials.columns import fact, get_person_facts, subject_column
from truthgap.analyses.trials.vocabulary import person_key
from truthgap.base.errors import Note, UserError, listing, suggestion
from truthgap.base.io import natural_order
from truthgap.base.parallel import Pool
from truthgap.base.progress import Progress
from truthgap.datasets.access import DataAccess
from truthgap.results.result import Basis
from truthgap.tables import Table, read_table

# --- What a dataset's participants.tsv says of its people.


def read_participants(root: Path, settings: Settings) -> Table | None:
    """A file that cannot be read stops the analysis only if something is to be taken from it."""
    present, mapping = {file.name.lower(): file for file in root.glob("*") if file.is_file()}, settings.mapping
    file = next(filter(None, (present.get(f"participants.{ending}") for ending in ("tsv", "csv", "xlsx"))), None)
    if file is None:
        return None
    try:
        participants = read_table(file)
        subjects_in(participants)
    except UserError:
        is_mapped = mapping.remark_columns or any(codes.participant_columns for codes in mapping.tasks.values())
        if is_mapped or settings.group or settings.covariate:
            raise
        return None
    return participants


def facts_about(recordings: Sequence[Recording], participants: Table | None, settings: Settings) -> pd.DataFrame:
    """A row a subject. A group or covariate that is not there is refused now, not after the signals are read."""
    listed = _listed_as([run.subject for run in recordings], participants)
    facts = get_person_facts(list(listed.values()), [participants] if participants else [], "participant_id")
    facts.index = pd.Index(list(listed), name="subject")
    folders = {(run.subject, run.signals.parent.name) for run in recordings if run.signals}
    if settings.group == "folder" and "folder" not in facts and len(folders) == len(dict(folders)):
        facts["folder"] = pd.Series(dict(folders))
    for name in filter(None, (settings.group, *settings.covariate)):
        if fact(facts, name) is None:
            hint = suggestion(name, facts, "Its columns") if participants else "There is none beside the recordings."
            raise UserError(
                f'Groups and covariates come from participants.tsv, which needs a column "{name}". {hint}',
                "missing_column",
                column=name,
            )
    return facts


def not_recorded(participants: Table, recordings: Sequence[Recording]) -> set[str]:
    present = set(map(person_key, _listed_as([run.subject for run in recordings], participants).values()))
    return {name for name in subjects_in(participants) if name and person_key(name) not in present}


def _listed_as(subjects: Sequence[str], participants: Table | None) -> dict[str, str]:
    listed = set(map(person_key, subjects_in(participants))) if participants else set()
    return {
        subject: next((name for name in (subject, *other_names(subject)) if person_key(name) in listed), subject)
        for subject in subjects
    }


def subjects_in(participants: Table) -> list[str]:
    column = subject_column(participants, "participant_id") or participants.column("participant_id")
    names = participants.words(column).fillna("").str.removeprefix("sub-")
    if (twice := names.duplicated() & (names != "")).any():
        raise UserError(
            f"{participants.where(twice.argmax())} repeats {names[twice.argmax()]}. Keep one row a person.",
            "repeated_row",
        )
    return list(names)


def reported_measures(participants: Table, mapping: EventMapping) -> dict[tuple[str, str], dict[str, float]]:
    """The measures that participants.tsv gives, by subject and task."""
    reported: dict[tuple[str, str], dict[str, float]] = {}
    absent = []
    for task, codes in mapping.tasks.items():
        for measure, name in codes.participant_columns.items():
            column = participants.find(name)
            if column is None:
                absent.append(name)
                continue
            values = participants.numbers(column)
            if measure != "inverse_temperature" and (outside := (values < 0) | (values > 1)).any():
                raise UserError(
                    f'{participants.where(outside.argmax())}, column "{column}": {values[outside.argmax()]:g} is '
                    "not between 0 and 1. Give a share, not a percentage.",
                    "bad_cell",
                    column=column,
                )
            for subject, value in zip(subjects_in(participants), values, strict=True):
                reported.setdefault((subject, task), {})[measure] = value
    if absent:
        participants.note(
            Note(
                f"The mapping names columns that are not there: {listing(absent, 4)}.",
                "mapping_columns_absent",
                names=absent,
            )
        )
    return reported


def remarks_on(participants: Table, mapping: EventMapping) -> dict[str, str]:
    columns = [participants.words(found) for name in mapping.remark_columns if (found := participants.find(name))]
    texts = [" ".join(text for text in row if isinstance(text, str)) for row in zip(*columns, strict=True)]
    return {subject: text for subject, text in zip(subjects_in(participants), texts, strict=False) if text}


# --- Tell the paper's data from a part of it, from a user's own and from simulated signals.

PAPER_DATASET = "ds004295"
# The entry under GeneratedBy in the dataset_description.json of a simulated dataset.
SIMULATOR = {"Name": "truthgap", "Description": "The signals are simulated."}

_PAPER_PEOPLE = 25
_PAPER_TRIALS = 560
_PAPER_CHANNELS = 66
_PAPER_RATES = (512, 1024)
_PAPER_SHORTEST_SECONDS = 4400


def recognise(path: Path, extractions: Sequence[Extraction], mapping: EventMapping) -> tuple[str, Basis]:
    """A short name for the data, and how it stands to the paper's."""
    description = _description(path)
    name = path.resolve().name
    measured = [found.signals for found in extractions if found.signals]
    if SIMULATOR["Description"] in str(description.get("GeneratedBy")) or any(s.simulated for s in measured):
        return name, "simulated"
    people = [found.trials for found in extractions if found.trials is not None]
    # A description is easily copied, so the events and recordings must look the part too.
    if not (
        f"openneuro.{PAPER_DATASET}." in str(description.get("DatasetDOI"))
        and mapping.tasks == read_mapping(PAPER_MAPPING).tasks
        and mapping.choices_are_sides
        and all(len(trials) == _PAPER_TRIALS for trials in people)
        and all(s.n_recorded_channels == _PAPER_CHANNELS and s.rate in _PAPER_RATES for s in measured)
        and all(s.seconds > _PAPER_SHORTEST_SECONDS for s in measured)
    ):
        return name, "own"
    if len(people) == _PAPER_PEOPLE and len(measured) in (0, _PAPER_PEOPLE):
        return PAPER_DATASET if measured else f"{PAPER_DATASET}, events only", "paper"
    return f"{PAPER_DATASET}, events of {len(people)} and signals of {len(measured)}", "subset"


def _description(path: Path) -> dict[str, Any]:
    """Only provenance is read from it, so a dataset without a valid one is simply a user's own."""
    try:
        description = json.loads((path / "dataset_description.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return description if isinstance(description, dict) else {}


# --- Read recordings, in parallel, into a sample.

# Less than this is read sooner than workers start.
_WORTH_WORKERS_BYTES = 200e6


def read_dataset(path: Path, settings: Settings, cache_folder: Path, pool: Pool, progress: Progress) -> EEGTrials:
    """Find the recordings at `path`, extract each one's trials and features, and join them."""
    everything = find_recordings(path, one_file_a_person=settings.one_file_a_person)
    participants = read_participants(dataset_root(path.absolute()) or path, settings)
    subjects = chosen_subjects(settings.subjects, [recording.subject for recording in everything])
    settings = settings.model_copy(update={"mapping": with_tasks_matched(settings.mapping, everything)})
    recordings = [recording for recording in everything if recording.subject in subjects]
    facts = facts_about(recordings, participants, settings)
    recordings, settings, dropped = chosen_recordings(recordings, facts, settings)
    meant = [run for run in recordings if settings.mapping.of_recording(run.labels.get("task")).tasks]
    if not meant:
        present = listing(sorted({run.labels.get("task", "") for run in recordings} - {""})) or "none"
        raise UserError(
            f"No recording of {path} is of the mapping's bids_tasks. Tasks in the files' names: {present}.",
            "no_recordings",
            path=path,
        )
    may_ask = event_columns(settings) or len({tuple(run.labels.items()) for run in meant}) > 1
    if may_ask and all(run.events for run in meant):  # then ask before the signals are read
        events = [extract(replace(run, signals=None), settings, cache_folder) for run in meant]
        _check_usable(path, _of_tasks_with_feedback(events), settings)
        _joined(events, settings)

    extractions = _of_tasks_with_feedback(_extract_all(meant, settings, cache_folder, pool, progress))
    _check_usable(path, extractions, settings)
    trials, dropped_trials, notes = _joined(extractions, settings)
    if others := {run.labels.get("task") for run in recordings} - {e.recording.labels.get("task") for e in extractions}:
        notes.append(
            Note(
                f"Left out the recordings of other tasks: {listing(sorted(task or 'unnamed' for task in others))}.",
                "other_tasks",
            )
        )
    is_whole = not (settings.subjects or dataset_root(path))
    incomplete = _incomplete(
        extractions, not_recorded(participants, everything) if participants and is_whole else set()
    )

    signals = _signals_by_subject(extractions, trials)
    trials["rejected"] = trials["rejected"].fillna(NO_SIGNALS) if signals else NO_SIGNALS
    features = tuple(feature for feature in FEATURES if signals and trials[feature].notna().any())
    if signals:
        trials.loc[(trials["rejected"] == "") & trials[list(FEATURES)].isna().all(axis=1), "rejected"] = NO_FEATURES

    reported, remarks = {}, {}
    if participants:
        reported, remarks = (
            reported_measures(participants, settings.mapping),
            remarks_on(participants, settings.mapping),
        )
        notes += [note.reworded(f"{participants.name}: {note}") for note in participants.notes]
    return EEGTrials(
        *recognise(path, extractions, settings.mapping),
        trials,
        [*filter(None, [incomplete]), *notes, *_notes_on_recordings(extractions)],
        facts,
        dropped | dropped_trials,
        features=features,
        choices_are_sides=settings.mapping.choices_are_sides,
        signals=signals,
        reported=reported,
        remarks={
            subject: remark for subject, remark in remarks.items() if subject in {run.subject for run in recordings}
        },
        exclusions=_exclusions(extractions),
    )


def _joined(extractions: Sequence[Extraction], settings: Settings) -> tuple[pd.DataFrame, dict[Note, int], list[Note]]:
    """Everyone's chosen trials, how many were not chosen, and notes on what was pooled."""
    runs = []
    for found in extractions:
        if found.trials is not None:
            run = found.recording
            condition = {} if run.condition is None else {"condition": run.condition or None}
            runs.append(found.trials.assign(subject=run.subject, run=run.name, **condition))
    trials, dropped = chosen_trials(pd.concat(runs, ignore_index=True), settings)
    trials = conditions_apart(trials)
    labels = {found.recording.name: found.recording.labels for found in extractions}
    mapped = [name for name, codes in settings.mapping.tasks.items() if codes.bids_tasks]
    aside = note_on_paths() if any(note_on_paths() in found.recording.notes for found in extractions) else ""
    notes = check_pooling(trials, labels, settings.pool, mapped=mapped, aside=aside)
    return numbered(trials, list(settings.mapping.tasks)), dropped, notes


def _signals_by_subject(extractions: Sequence[Extraction], trials: pd.DataFrame) -> dict[str, list[Signals]]:
    """With their tasks named as in `trials`, where they may have been split by condition."""
    names = {(run, whole): task for run, whole, task in trials[["run", "whole_task", "task"]].drop_duplicates().values}
    signals: dict[str, list[Signals]] = {}
    for found in extractions:
        if own := found.signals:
            run = found.recording.name
            conditions = [(names[run, task], feedback, n) for task, feedback, n in own.conditions]
            health = {names[run, task]: health for task, health in own.health.items()}
            signals.setdefault(found.recording.subject, []).append(replace(own, conditions=conditions, health=health))
    return signals


def _of_tasks_with_feedback(extractions: list[Extraction]) -> list[Extraction]:
    """Without a dataset's other tasks, such as rest: that they have no feedback is nobody's fault."""
    tasks = {
        found.recording.labels.get("task") for found in extractions if not isinstance(found.error, NoFeedbackError)
    }
    return [found for found in extractions if found.recording.labels.get("task") in tasks] or extractions


def _check_usable(path: Path, extractions: Sequence[Extraction], settings: Settings) -> None:
    in_other_units = [found for found in extractions if isinstance(found.error, UnitsError)]
    if in_other_units and not any(found.signals for found in extractions):
        raise UserError(f"{in_other_units[0].recording.name}: {in_other_units[0].error}", "wrong_units")
    failed = [found for found in extractions if found.trials is None]
    most = max((len(found.trials) for found in extractions if found.trials is not None), default=0)
    # Another experiment's codes match a few events by chance.
    if not most or (most < 2 * settings.min_class_trials and len(failed) > len(extractions) / 2):
        causes = {str(found.error): found.recording.name for found in failed}
        some = [f"{name}: {reason}" for reason, name in causes.items()][:3]
        rest = f" Those that the mapping fits have {most} trials at most." if most else ""
        raise UserError("\n".join([f"No recording of {path} can be used.{rest}", *some]), "no_recordings", path=path)


def _exclusions(extractions: Sequence[Extraction]) -> list[Exclusion]:
    exclusions = [found.exclusion for found in extractions if found.exclusion]
    if any(found.recording.signals for found in extractions):
        exclusions += [
            Exclusion(found.recording.subject, found.recording.name, "EEG", "There are events but no signals.")
            for found in extractions
            if not (found.signals or found.error)
        ]
    return exclusions


def _incomplete(extractions: Sequence[Extraction], absent: set[str]) -> Note | None:
    """A sentence on what of the dataset is not here. Events without any signals are a dataset of their own kind."""
    n_here = sum(bool(e.recording.signals) and not isinstance(e.error, AbsentDataError) for e in extractions)
    lacks = []
    if 0 < n_here < len(extractions):
        lacks.append(f"signals are here for {n_here} of {len(extractions)} recordings")
    if absent:
        names = listing(sorted(absent, key=natural_order), 5)
        lacks.append(f"participants.tsv lists people of whom no recording is here ({names})")
    return (
        Note(
            f"The dataset seems partly downloaded, and is analysed as far as it goes: {'; '.join(lacks)}.",
            "partly_downloaded",
        )
        if lacks
        else None
    )


def _notes_on_recordings(extractions: Sequence[Extraction]) -> list[Note]:
    """Each note once, after the names of the recordings that have it."""
    names: dict[Note, dict[str, None]] = defaultdict(dict)
    for found in extractions:
        notes = list(found.recording.notes)
        if signals := found.signals:
            notes += [*signals.warnings, *signals.notes]
            for health in signals.health.values():
                notes += [
                    Note(f"{feature} is left out: {reason}.", "feature_left_out", feature=feature)
                    for feature, reason in health.left_out.items()
                ]
        for note in notes:
            names[note][found.recording.name] = None
    of_events = [note for found in extractions for note in found.notes]
    return [
        *dict.fromkeys(of_events),
        *(note.reworded(f"{listing(these, 3)}: {note}") for note, these in names.items()),
    ]


def _extract_all(
    recordings: Sequence[Recording], settings: Settings, cache_folder: Path, pool: Pool, progress: Progress
) -> list[Extraction]:
    with_signals = any(recording.signals for recording in recordings)
    jobs = [(recording, settings, cache_folder) for recording in recordings]
    done: dict[int, Extraction] = {}
    for index, found in pool.map(
        extract, jobs, here=settings.workers is None and _size(recordings) < _WORTH_WORKERS_BYTES
    ):
        recording = recordings[index]
        if isinstance(found, OSError):  # such as a cache that cannot be written, which is everyone's problem
            raise found
        if isinstance(found, Exception):
            found = Extraction(recording, error=UserError(f"Its processing failed: {found}", "unreadable_recording"))
        done[index] = found
        if with_signals:
            state = "left out" if found.exclusion else "from the cache" if found.from_cache else "read"
            progress(f"[{len(done)}/{len(jobs)}] {recording.name}: {state}")
    return [done[index] for index in range(len(jobs))]


def _size(recordings: Sequence[Recording]) -> int:
    """Bytes of the signals, with the data files that stand beside their headers."""
    headers = [recording.signals for recording in recordings if recording.signals]
    files = [header.with_suffix(suffix) for header in headers for suffix in (header.suffix, ".fdt", ".eeg", ".dat")]
    return sum(file.stat().st_size for file in files if file.is_file())


def inputs_at_hand(access: DataAccess) -> list[Path]:
    """Copies of ds004295 that hold events alone: with its signals, the analysis is not quick."""
    return [folder for folder in _copies(access) if not _n_recordings(folder)]


def usual_input(access: DataAccess) -> Path | None:
    """The copy of ds004295 of which most has been fetched."""
    return max(_copies(access), key=_n_recordings, default=None)


def _copies(access: DataAccess) -> list[Path]:
    folders = [root / PAPER_DATASET for root in (access.mirror, access.cache) if root]
    return [folder for folder in folders if any(folder.glob("sub-*/eeg/*_events.tsv"))]


def _n_recordings(folder: Path) -> int:
    return sum(file.exists() for file in recordings_among(list(folder.glob("sub-*/eeg/*"))))
