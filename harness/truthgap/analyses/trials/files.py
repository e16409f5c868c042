"""Find and open the files that hold people's trials."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pandas as pd

from truthgap.analyses.trials.matlab import read_matlab
from truthgap.analyses.trials.settings import TrialFileOptions
from truthgap.analyses.trials.vocabulary import entities, path_entities
from truthgap.base.errors import Note, UserError, listing
from truthgap.base.io import natural_order
from truthgap.tables import TABLE_SUFFIXES, Table, TableOptions, read_table

# --- The Inheritance Principle of BIDS: which sidecar describes a file.


def applies_to(sidecar: Path, data_file: Path) -> bool:
    """Whether it lies in the data file's folder or above, and has no entity that the data file lacks."""
    return sidecar.parent in data_file.parents and entities(sidecar).items() <= entities(data_file).items()


def inherited_table(data_file: Path, suffix: str, root: Path) -> Path | None:
    """The `_SUFFIX.tsv` that describes a file of the dataset at `root`: of those that apply, the lowest alone.

    BIDS forbids two that apply in one folder. Datasets have them all the same, so one that names every entity of the
    others is taken.
    """
    for folder in data_file.parents:
        named = [*folder.glob(f"[!.]*_{suffix}.tsv"), *folder.glob(f"{suffix}.tsv")]
        # A name such as old_events.tsv has no entities, and yet is not meant for every recording.
        found = [file for file in named if applies_to(file, data_file) and file.name.count("_") == len(entities(file))]
        closest = [file for file in found if all(applies_to(other, file) for other in found)]
        if len(closest) == 1:
            return closest[0]
        if found:
            raise UserError(
                f"{listing(sorted(file.name for file in found))} all apply to {data_file.name}, and BIDS allows one "
                "in a folder. Remove or rename the others.",
                "ambiguous_sidecar",
            )
        if folder == root:
            break
    return None


# --- A table from jsPsych's JSON.

MAX_BYTES = 200 << 20


def read_json(path: Path, options: TableOptions) -> Table:
    """A list of records, a record a screen, alone or under a key such as `trials`."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path.name} is not valid JSON ({error}). Save it again, or as CSV.", "unreadable_file"
        ) from None
    shared = {}
    if isinstance(content, dict):
        shared = {key: value for key, value in content.items() if not isinstance(value, list | dict)}
        content = max((value for value in content.values() if isinstance(value, list)), key=len, default=[])
    if not isinstance(content, list) or not content or not all(isinstance(record, dict) for record in content):
        raise UserError(f"{path.name} holds no list of trials. Save a record a trial, as jsPsych does.", "no_table")
    cells = pd.DataFrame([shared | record for record in content], dtype=object)
    return Table(path.name, cells.map(lambda cell: "" if cell is None or cell != cell else str(cell)), options)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path.name} is over the limit of {MAX_BYTES >> 20} MB. Save the trials alone.", "over_limit")


# --- Find and open the tables in a file or in nested folders, and read what their paths say.

MAX_FILES = 5000
MAX_TRIALS = 1_000_000
_OTHER_FORMATS: dict[str, Callable[[Path, TrialFileOptions], Table]] = {".mat": read_matlab, ".json": read_json}
_NOT_DATA = re.compile(r"(readme|licen[cs]e|changes|dataset_description)\b|~\$", re.IGNORECASE)
_BIDS_TRIALS = re.compile(r"sub-.*_(events|beh)\.tsv")
_BIDS_ENTITIES = ("sub", "ses", "task", "acq", "run")
_PERSON_FOLDER = re.compile(r"(sub(j|ject)?|participant|pp?|s|vp|id|mouse|m|rat|animal)[ _-]?\d+", re.IGNORECASE)
_PERSON_FILE = re.compile(r"(sub(j|ject)?|participant|pp?|vp)[ _-]?\d+", re.IGNORECASE)  # s1 may be a study
_SITTING = re.compile(r"[ _-]+(day|ses|sess|session|run|block|visit|part)[ _-]?\d+", re.IGNORECASE)
_DATED = re.compile(
    rf"(?P<name>({_PERSON_FOLDER.pattern}|\d+)([ _-].*?)??)[ _-]+20\d\d[_-]?(\d\d|[a-z]{{3}})[_-]?\d\d.*", re.I
)


@dataclass(frozen=True)
class TrialFile:
    name: str  # its path within the folder
    table: Table
    is_one_person: bool  # whether it may do without a subject column

    @property
    def facts(self) -> dict[str, str]:
        return path_facts(self.name)

    @property
    def is_named_like_a_person(self) -> bool:
        return bool(_PERSON_FILE.fullmatch(PurePosixPath(self.name).stem))

    @property
    def person(self) -> str:
        """Whose trials these are, going by the path."""
        path = PurePosixPath(self.name)
        if label := path_entities(self.name).get("sub"):
            return f"sub-{label}"
        for depth, folder in enumerate(path.parts[:-1], 1):
            if _PERSON_FOLDER.fullmatch(folder):
                return "/".join(path.parts[:depth])
        # After a person's number, a date tells sittings apart. Without one, it may be all that tells people apart.
        name = dated["name"] if (dated := _DATED.fullmatch(path.stem)) else path.stem
        return (path.parent / (_SITTING.sub("", name) or name)).as_posix()


@dataclass(frozen=True)
class Folder:
    files: list[TrialFile]
    unreadable: dict[str, UserError]  # by name; whether that matters shows once the trials are found


def source_name(source: Path | Table) -> str:
    return source.name if isinstance(source, Table) else source.resolve().name


def table_of_frame(frame: pd.DataFrame) -> Table:
    """An index counts as a column if it has a name that no column has."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return Table("DataFrame", frame.reset_index(levels) if levels else frame)


def open_tables(path: Path | Table, options: TrialFileOptions) -> Folder:
    """The tables of a file or a folder, or the one that was given as a DataFrame."""
    if isinstance(path, Table):
        return Folder([TrialFile(path.name, Table(path.name, path.cells, options), is_one_person=False)], {})
    if not path.is_dir():
        return Folder([TrialFile(path.name, open_table(path, options), bool(_BIDS_TRIALS.fullmatch(path.name)))], {})
    folder, n_rows = Folder([], {}), 0
    for name in table_names(path):
        try:
            table = open_table(path / name, options)
        except UserError as error:
            folder.unreadable[name.as_posix()] = error
            continue
        folder.files.append(TrialFile(name.as_posix(), table, is_one_person=True))
        n_rows += len(table)
        if n_rows > MAX_TRIALS:
            raise UserError(
                f"{path} holds more than {MAX_TRIALS:,} rows, the limit. Analyse it in parts.", "over_limit", path=path
            )
    if not folder.files:
        raise next(iter(folder.unreadable.values()))
    return folder


def open_table(path: Path, options: TrialFileOptions) -> Table:
    if read := _OTHER_FORMATS.get(path.suffix.lower()):
        _check_size(path)
        return read(path, options)
    return read_table(path, options)


def table_names(folder: Path) -> list[Path]:
    """The tables within a folder. Of a BIDS dataset, only the participants and their events."""
    names = [
        name
        for name in (file.relative_to(folder) for file in folder.rglob("*") if not file.is_dir())
        if name.suffix.lower() in (*TABLE_SUFFIXES, *_OTHER_FORMATS)
        and not _NOT_DATA.match(name.name)
        and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    ]
    names.sort(key=lambda name: natural_order(name.as_posix()))
    # Beside a table of its name, a file of another format is that table's sidecar or its copy.
    tables = {name.with_suffix("") for name in names if name.suffix.lower() in TABLE_SUFFIXES}
    names = [name for name in names if name.suffix.lower() in TABLE_SUFFIXES or name.with_suffix("") not in tables]
    described = (file.parent.relative_to(folder) for file in folder.rglob("dataset_description.json"))
    for root in described:
        names = [name for name in names if not name.is_relative_to(root) or _is_bids_data(name.relative_to(root))]
    if not names:
        raise UserError(
            f"{folder} holds no tables ({listing(('.mat', '.json', *TABLE_SUFFIXES), 8)}).", "no_data", folder=folder
        )
    if len(names) > MAX_FILES:
        raise UserError(
            f"{folder} holds more than {MAX_FILES:,} tables, the limit. Name the folder of one study.",
            "over_limit",
            folder=folder,
        )
    return names


def _is_bids_data(name: Path) -> bool:
    of_a_person = name.parts[0].startswith("sub-") and _BIDS_TRIALS.fullmatch(name.name)
    return bool(of_a_person) or name.as_posix() == "participants.tsv"


def path_facts(name: str) -> dict[str, str]:
    """What a path says, which can be named like a column: `file`, `folder`, `path`, and BIDS's `ses`, `task`, `run`."""
    path = PurePosixPath(name)
    labels = path_entities(name)
    bids = {key: labels[key] for key in _BIDS_ENTITIES if key in labels}
    return {"file": path.stem, "folder": path.parent.name, "path": (path.parent / path.stem).as_posix(), **bids}


def name_pattern(name: str) -> str:
    """The same for the files of a series, such as p01_prl.csv and p12_prl.csv."""
    return re.sub(r"\d+", "0", PurePosixPath(name).name.casefold())


def get_notes(files: Sequence[TrialFile], *, doubts: bool = False) -> list[Note]:
    """What the reader left out or assumed, or else what it `doubts`: each thing once, with the files it concerns."""
    concerned = defaultdict(list)
    for file in files:
        for note in file.table.notes:
            if (note.code == "other_dimension") == doubts:
                concerned[note].append(file.name)
    return [note.reworded(f"{listing(names, 2)}: {note}") for note, names in concerned.items()]
