"""Find and open EEG recordings, and decide which belong together."""

import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, get_args

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pymatreader import read_mat

from truthgap.analyses.eeg.settings import EventMapping as EventMapping
from truthgap.analyses.eeg.settings import Pooled
from truthgap.analyses.trials.files import applies_to, inherited_table
from truthgap.analyses.trials.vocabulary import entities
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.io import natural_order

# --- Which files are recordings, and opening one with MNE.

Opened: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs

# The file that stands for a recording, in each format of `mne.io.read_raw` that can hold EEG.
MAIN_SUFFIXES = (
    *(".set", ".vhdr", ".edf", ".bdf", ".fif", ".fif.gz", ".ahdr", ".gdf", ".cnt", ".cdt", ".mff", ".nxe", ".nedf"),
    *(".lay", ".ns3", ".mefd", ".ds", ".sqd", ".con"),
)
# These are also the names of tables, or of other formats' data files. Each is known by a file beside it.
_COMPANIONS = {".eeg": (".21e", ".pnt", ".log"), ".dat": (".dap",), ".data": (".head",)}
# MNE's other products, and the later parts of a recording that the first part leads to.
_NO_RECORDING = re.compile(r"[-_](ave|cov|ica|eve|annot|proj|trans|fwd|inv|src|bem)\.fif|_split-0*(?!0*1_)\d+_")
# MNE's warnings of markers after the last sample, and of an EDF or BDF of another length than its header says.
_CUT_SHORT = re.compile(r"Omitted \d+ annotation|Number of records from the header does not match")


class AbsentDataError(UserError):
    """A header without the data file that it names."""

    code = "absent_data"


def get_stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def recordings_among(files: Sequence[Path]) -> list[Path]:
    found = [file for file in files if _is_recording(file)]
    # A MATLAB file must be loaded to be known, and beside other recordings it is their log.
    found = found or [file for file in files if file.suffix.lower() == ".mat" and _fieldtrip(file)]
    return [file for file in found if not _continues(file)]


def _is_recording(file: Path) -> bool:
    name, suffix = file.name.lower(), file.suffix.lower()
    if name.startswith(".") or _NO_RECORDING.search(name):
        return False
    if name.endswith(MAIN_SUFFIXES):
        return True
    if not file.is_file():
        return False
    if any(file.with_suffix(s).exists() for other in _COMPANIONS.get(suffix, ()) for s in (other, other.upper())):
        return True
    return suffix == ".dat" and b"HeaderLen=" in _first_bytes(file, 64)  # BCI2000


def _continues(file: Path) -> bool:
    """MNE goes on from a_raw.fif in a_raw-1.fif when it reaches 2 GB."""
    part = re.fullmatch(r"(.+)-\d+(\.fif(\.gz)?)", file.name)
    return bool(part and file.with_name(part[1] + part[2]).exists())


def _first_bytes(file: Path, n: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(n)


def _fieldtrip(file: Path) -> tuple[str, bool] | None:
    """The variable that holds FieldTrip's data in a MATLAB file, and whether that is cut into trials."""
    try:
        with warnings.catch_warnings(action="ignore"):
            variables = read_mat(file)
    except Exception:  # whatever it is, it is no recording
        return None
    for name, data in variables.items():
        if isinstance(data, dict) and {"trial", "time", "label"} <= data.keys():
            return name, np.ndim(data["trial"][0]) == 2
    return None


@contextmanager
def reading(file: Path) -> Iterator[list[warnings.WarningMessage]]:
    """Collect MNE's warnings, and name the file if it cannot be read: a damaged one raises errors of every type."""
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            yield warned
    except UserError:
        raise
    except FileNotFoundError:
        raise AbsentDataError(f"A data file that {file.name} names is not beside it. Fetch it, by that name.") from None
    except MemoryError:
        raise UserError(f"{file.name} does not fit in memory. Lower {setting('workers')}.", "out_of_memory") from None
    except Exception as error:
        cause = " ".join(str(error).split()).replace(f"{file.parent.absolute()}/", "")[:240] or type(error).__name__
        needs_package = isinstance(error, ImportError) or "pip install" in str(error)
        # Any other error is the reader stumbling over what is not there, and its words mean nothing to a user.
        if not (needs_package or isinstance(error, ValueError | OSError | RuntimeError)):
            cause = "it is cut short, damaged, or not of the format that its name says"
        remedy = "Install the package that MNE needs for it" if needs_package else "Fetch or export it again"
        raise UserError(
            f"{file.name} cannot be read ({cause.rstrip('.')}). {remedy}.", "unreadable_recording"
        ) from None


def open_recording(file: Path) -> tuple[Opened, list[Note]]:
    """The header, with the signals only if the format cannot be read in parts; and a doubt if the file is not whole."""
    # MNE warns only at this level, at which it also logs to standard output.
    with reading(file) as warned, mne.use_log_level("warning"), redirect_stdout(io.StringIO()):
        opened = _opened(file)
    doubt = "The file's length does not fit its header or markers. If its download was cut short, fetch it again."
    return opened, [Note(doubt, "cut_short")] if any(
        _CUT_SHORT.match(str(warning.message)) for warning in warned
    ) else []


def _opened(file: Path) -> Opened:
    name = file.name.lower()
    if name.endswith(".mat") and (found := _fieldtrip(file)):
        read = mne.read_epochs_fieldtrip if found[1] else mne.io.read_raw_fieldtrip
        return read(file, None, found[0])
    try:
        raw = mne.io.read_raw(file)
    except (TypeError, ValueError) as error:  # only its content says whether a file is continuous
        if name.endswith(".set") and "read_epochs" in str(error):
            return mne.read_epochs_eeglab(file)
        if ".fif" in name and "No raw data" in str(error):
            return mne.read_epochs(file, proj=True)
        raise
    return _with_gaps_marked(raw, file) if name.endswith((".edf", ".bdf")) else raw


def data_files(opened: Opened, file: Path) -> list[Path]:
    """The other files that the header `file` points to."""
    named = [Path(name) for name in getattr(opened, "filenames", ()) if name]
    others = {*named, file.with_suffix(".fdt"), file.with_name(f"{get_stem(file)}-1.fif")}
    return [other for other in others if other.name != file.name and (file.parent / other.name).is_file()]


def _with_gaps_marked(raw: mne.io.BaseRaw, file: Path) -> mne.io.BaseRaw:
    """MNE joins the records of a discontinuous EDF+ end to end, but leaves its annotations in the clock's time."""
    if _first_bytes(file, 197)[193:] != b"DF+D":
        return raw
    starts, length = _record_starts(file)
    gaps = np.flatnonzero(np.diff(starts) - length > 0.5 / raw.info["sfreq"]) + 1
    marks = mne.read_annotations(file)
    record = (np.searchsorted(starts, marks.onset, side="right") - 1).clip(0)
    marks.onset = record * length + np.minimum(marks.onset - starts[record], length)
    marks.append(gaps * length, np.zeros(len(gaps)), ["boundary"] * len(gaps))
    return raw.set_annotations(marks)


def _record_starts(file: Path) -> tuple[NDArray[np.float64], float]:
    """When each data record starts, and their length, in seconds (section 2.2.4 of the EDF+ specification)."""
    head = _first_bytes(file, 256)
    n_signals, size = int(head[252:256]), int(head[184:192])
    signals = _first_bytes(file, size)[256:]
    labels = [signals[16 * n :][:16] for n in range(n_signals)]
    widths = [int(signals[216 * n_signals + 8 * n :][:8]) * (3 if head[0] == 255 else 2) for n in range(n_signals)]
    notes = next(n for n, label in enumerate(labels) if b"DF Annotations" in label)
    starts = []
    with file.open("rb") as stream:
        for record in range((file.stat().st_size - size) // sum(widths)):
            stream.seek(size + record * sum(widths) + sum(widths[:notes]))
            starts.append(float(stream.read(widths[notes]).partition(b"\x14")[0]))
    return np.array(starts) - starts[0], float(head[244:252])


# --- Find the recordings at a path: a BIDS dataset, folders of recordings, or one.

# What a file's name says of a recording besides whose it is, by BIDS's abbreviation.
LABELS = {"task": "task", "ses": "session", "acq": "acquisition", "run": "run", "proc": "processing", "desc": "version"}
_EPOCHS_ENDING = re.compile(r"[-_](epo|epochs|epoched)$", re.IGNORECASE)
_RAW_ENDING = re.compile(r"[-_](raw|eeg)$", re.IGNORECASE)
# Later in a name, s2 and 02 are as likely a session as a person.
_PERSON = re.compile(
    r"(^(?P<number>s?\d{1,3})|(?<![a-z\d])(?!p300)(sub(j|ject)?|participant|pp?|vp|id)[ _-]?\d+)(?![a-z\d])",
    re.IGNORECASE,
)
# A name without a code is still a person's, if a word for a sitting follows it.
_BEFORE_SITTING = re.compile(
    r"^.+?(?=[ _-](pre|post|before|after|follow.?up|(day|ses|sess|session|visit|run|block|part)[ _-]?\d+)$)",
    re.IGNORECASE,
)
_RUN = re.compile(r"(?<![a-z\d])(?:run|block|part)[ _-]?(\d+)", re.IGNORECASE)


def note_on_paths() -> Note:
    return Note(
        "Person and session were read from the files' paths. If each file is another person, say so with "
        f"{setting('one_file_a_person', 'true')}.",
        "people_from_paths",
    )


@dataclass(frozen=True)
class Recording:
    """One run of one person. Without `events`, the events are the markers in `signals`."""

    subject: str
    name: str
    signals: Path | None  # None where they were not downloaded
    events: Path | None = None
    channels: Path | None = None  # BIDS's channels.tsv
    labels: dict[str, str] = field(default_factory=dict)  # by the values of LABELS
    notes: tuple[Note, ...] = ()
    condition: str | None = None  # where the setting `condition` names what is known of whole recordings


def recordings_at(path: Path, *, one_file_a_person: bool = False) -> list[Recording]:
    path = path.absolute()
    root = dataset_root(path)
    if recordings_among([path]):
        return [_in_dataset(path, root) if root else _loose(path)]
    if not path.is_dir():
        return []
    return _in_bids(root or path, below=path) or _in_folders(path, one_file_a_person)


def find_recordings(path: Path, *, one_file_a_person: bool = False) -> list[Recording]:
    """In order. It is an error if there is none."""
    recordings = recordings_at(path, one_file_a_person=one_file_a_person)
    if not recordings:
        raise UserError(
            f"{path} holds no EEG. Give the top folder of a BIDS dataset (the one with sub-*/eeg/), recordings "
            f"({listing(MAIN_SUFFIXES, 6)}) or a table of features.",
            "no_recordings",
            path=path,
        )
    if twice := [name for name, count in Counter(recording.name for recording in recordings).items() if count > 1]:
        raise UserError(
            f"{path} holds {twice[0]} in two formats. Keep one, or its trials would count twice.",
            "repeated_file",
            path=path,
        )
    return sorted(recordings, key=lambda recording: (natural_order(recording.subject), natural_order(recording.name)))


def dataset_root(path: Path) -> Path | None:
    """The top folder of the BIDS dataset in one of whose people's folders `path` lies."""
    for folder in [path, *path.parents[:3]]:
        if re.fullmatch(r"sub-[^_.]+", folder.name) and (any(folder.glob("eeg")) or any(folder.glob("ses-*/eeg"))):
            return folder.parent
    return None


def chosen_subjects(wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    """Those of `present` that are `wanted`, with or without `sub-`; all of them if none is."""
    labels = {name.removeprefix("sub-"): name for name in present}
    for name in wanted:
        if name.removeprefix("sub-") not in labels:
            raise UserError(
                f'There is no subject "{name}". {suggestion(name, labels, "Subjects")}', "unknown_subject", name=name
            )
    return [labels[name.removeprefix("sub-")] for name in wanted] or list(labels.values())


def other_names(subject: str) -> list[str]:
    """What a list of participants may call someone who is named after a file: p1_clean-epo is p1_clean, or p1."""
    return [_bare(subject), *(found[0] for found in [_PERSON.search(subject)] if found)]


def _labels(file: Path) -> dict[str, str]:
    return {LABELS[key]: value for key, value in entities(file).items() if key in LABELS}


def _in_bids(root: Path, below: Path) -> list[Recording]:
    recordings = []
    for folder in (*root.glob("sub-*/eeg/"), *root.glob("sub-*/ses-*/eeg/")):
        if not folder.is_relative_to(below):
            continue
        files = [file for file in folder.iterdir() if "sub" in entities(file)]
        runs = _without_copies(recordings_among(files))
        # A sidecar that describes no recording here stands for one that was not downloaded.
        sidecars = [file for file in files if file.name.endswith(("_eeg.json", "_events.tsv"))]
        for sidecar in sorted(sidecars, key=lambda file: (-len(entities(file)), file.name)):
            if not any(applies_to(sidecar, run) for run in runs):
                runs[sidecar] = ()
        recordings += [replace(_in_dataset(file, root), notes=notes) for file, notes in runs.items()]
    return recordings


def _in_dataset(file: Path, root: Path) -> Recording:
    if "sub" not in entities(file):
        return _loose(file)
    return Recording(
        entities(file)["sub"],
        "_".join(f"{key}-{value}" for key, value in entities(file).items()),
        # DataLad leaves a dangling link in the place of a file that it has not fetched.
        signals=file if file.suffix not in (".json", ".tsv") and file.exists() else None,
        events=inherited_table(file, "events", root),
        channels=inherited_table(file, "channels", root),
        labels=_labels(file),
    )


def _in_folders(path: Path, one_file_a_person: bool) -> list[Recording]:
    """The recordings at the first depth that has any, which leaves out a folder of backups beside them."""
    for pattern in ("*", "[!.]*/*", "[!.]*/[!.]*/*", "[!.]*/[!.]*/[!.]*/*"):
        if files := _without_copies(recordings_among(list(path.glob(pattern)))):
            break
    recordings = {file: replace(_loose(file), notes=notes) for file, notes in files.items()}
    names = {file: "/".join([*file.relative_to(path).parts[:-1], get_stem(file)]) for file in files}
    names_differ = len(set(names.values())) == len(set(map(get_stem, files)))
    if one_file_a_person:
        own = {file: get_stem(file) if names_differ else name for file, name in names.items()}
        return [replace(found, subject=own[file], name=own[file]) for file, found in recordings.items()]
    if names_differ and all("sub" in entities(file) for file in files):
        return list(recordings.values())
    placed = [_by_code(found, names[file]) for file, found in recordings.items()]
    coded = [found for found in placed if found]
    if len({found.subject for found in coded}) < len({found.name for found in coded}):
        return [own or found for own, found in zip(placed, recordings.values(), strict=True)]
    if names_differ:
        return list(recordings.values())
    return [_by_folder(found, names[file]) for file, found in recordings.items()]


def _by_code(found: Recording, name: str) -> Recording | None:
    """Of the person whose code its path holds, as in p1_pre, post/P1 or sub01/day2_run1. The rest is the session."""
    parts = _bare(name).split("/")
    code = min(filter(None, map(_PERSON.search, parts)), key=lambda code: bool(code["number"]), default=None)
    if code is None and len(parts) == 1:  # in a folder of its own, the name may be the task's
        code = _BEFORE_SITTING.search(parts[0])
    if code is None:
        return None
    rest = "/".join(re.sub(rf"{re.escape(code[0])}(?!\d)", "", part, count=1, flags=re.IGNORECASE) for part in parts)
    run = _RUN.search(rest)
    session = re.sub(r"[\W_]+", "_", _RUN.sub("", rest)).strip("_")
    labels = {"session": session} | ({"run": run[1]} if run else {}) | found.labels
    subject = code[0].casefold().removeprefix("sub-")
    return replace(found, subject=subject, name=name, labels=labels, notes=(*found.notes, note_on_paths()))


def _by_folder(found: Recording, name: str) -> Recording:
    """For files of one name in several folders: the folders say whose they are, and of which session."""
    person, *inner = name.split("/")[:-1]
    labels = {"session": "/".join(inner), "acquisition": found.name} | found.labels
    return replace(found, subject=person, name=name, labels=labels, notes=(*found.notes, note_on_paths()))


def _loose(file: Path) -> Recording:
    """A file outside a dataset is one person, unless its name says whose it is."""
    stem = get_stem(file)
    beside = {
        suffix: next(
            (table for name in (stem, _bare(stem)) if (table := file.with_name(f"{name}_{suffix}.tsv")).is_file()), None
        )
        for suffix in ("events", "channels")
    }
    return Recording(entities(file).get("sub", stem), stem, file, beside["events"], beside["channels"], _labels(file))


def _bare(name: str) -> str:
    return _RAW_ENDING.sub("", _EPOCHS_ENDING.sub("", name))


def _without_copies(files: Sequence[Path]) -> dict[Path, tuple[Note, ...]]:
    """Each file with its notes, less the epochs that were cut from another: p1-epo.fif beside p1_raw.fif."""
    sources = {file: (file.parent, _bare(get_stem(file))) for file in files}
    continuous = {sources[file]: file for file in files if not _EPOCHS_ENDING.search(get_stem(file))}
    kept: dict[Path, tuple[Note, ...]] = dict.fromkeys(files, ())
    for file in files:
        if _EPOCHS_ENDING.search(get_stem(file)) and (source := continuous.get(sources[file])):
            del kept[file]
            kept[source] = (
                Note(
                    "The epochs that lie beside it are left out. To use them, give them a folder of their own.",
                    "epochs_left_out",
                ),
            )
    return kept


# --- Which recordings belong together. Runs do; tasks, sessions and other variants only when that is asked for.


def with_tasks_matched(mapping: EventMapping, recordings: Sequence[Recording]) -> EventMapping:
    """A task that is called as one of the dataset's is looked for in those recordings alone."""
    labels = {label.casefold(): label for recording in recordings if (label := recording.labels.get("task"))}
    tasks = {}
    for name, codes in mapping.tasks.items():
        meant = [labels.get(label.casefold(), label) for label in codes.bids_tasks]
        meant = meant or ([labels[name.casefold()]] if name.casefold() in labels else [])
        tasks[name] = codes.model_copy(update={"bids_tasks": tuple(meant)})
    return mapping.model_copy(update={"tasks": tasks})


def conditions_apart(trials: pd.DataFrame) -> pd.DataFrame:
    """Where a person's conditions are whole recordings, each becomes a task of its own: `reward.pre`, `reward.post`.

    `whole_task` keeps the name from before.
    """
    trials = trials.assign(whole_task=trials["task"])
    if "condition" not in trials:
        return trials
    in_a_run, in_a_task = (trials.groupby(["subject", part])["condition"].nunique().max() for part in ("run", "task"))
    if in_a_run == 1 < in_a_task:
        return trials.assign(task=trials["task"] + "." + trials["condition"].fillna("unnamed"))
    return trials


def check_pooling(
    trials: pd.DataFrame,
    labels: Mapping[str, Mapping[str, str]],
    asked: Collection[str],
    *,
    mapped: Collection[str] = (),
    headings: Mapping[str, str] = {},
    aside: str = "",
) -> list[Note]:
    """Ask before runs whose `labels` differ are joined, unless that kind is `asked` for. Returns a note on each kind.

    `mapped` are the tasks whose recordings the mapping names. `headings` says what a table calls a kind.
    `aside` ends the question.
    """
    found: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for subject, task, whole, run in trials[["subject", "task", "whole_task", "run"]].drop_duplicates().to_numpy():
        for kind in (*get_args(Pooled), "run"):
            # Two people who did different tasks are no more one sample than one person's two tasks are.
            found[kind, task, whole, "" if kind == "task" else subject].add(labels[run].get(kind, ""))
    notes = []
    for (kind, _, task, subject), values in found.items():
        if len(values) == 1:
            continue
        if kind not in ("run", *asked) and not (kind == "task" and task in mapped):
            question = _question(kind, headings.get(kind, kind), task, subject, sorted(values, key=natural_order))
            raise UserError(f"{question} {aside}".strip(), "ambiguous_pooling")
        notes.append(Note(f"A person's {kind}s are joined, in the order of their names.", "joined_recordings"))
    sessions = {frozenset(values) for (kind, *_), values in found.items() if kind == "session"}
    if len(sessions) > 1 and max(map(len, sessions)) == 1 and not (headings or "condition" in trials):
        shown = listing(sorted((name or "(unnamed)" for (name,) in sessions), key=natural_order), 5)
        notes.append(
            Note(
                f"People were recorded in different sessions ({shown}), and are analysed as one sample.",
                "pooled_sessions",
            )
        )
    return list(dict.fromkeys(notes))


def _question(kind: str, column: str, task: str, subject: str, names: list[str]) -> str:
    shown = listing(name or "(unnamed)" for name in names)
    choose = setting("keep", f"{column}={next(filter(None, names))}")
    if kind == "task":
        return (
            f'Which task is "{task}"? Its feedback codes occur in the recordings of {len(names)} tasks: {shown}. '
            f"Choose with {choose} or with bids_tasks in the mapping, or join them with {setting('pool', kind)}."
        )
    return (
        f"Which {kind} is meant? Subject {subject} has {len(names)}: {shown}. Choose with {choose}, compare them with "
        f"{setting('condition', column)}, or join them with {setting('pool', kind)}."
    )
