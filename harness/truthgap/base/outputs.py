"""The one writer of users' output files: all or nothing, and over nothing but a command's own earlier files.

A hidden list in the folder names each file that was written, with its checksum. A file that is not on the list, or
that has changed since, is the user's.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_state_path

from truthgap.base.errors import Note, UserError, listing
from truthgap.base.io import atomic_path, expanded, write_atomically

LIST_FILE = ".truthgap-files.json"
FORMAT, VERSION = "truthgap.folder", 1
_STAGE = ".truthgap-writing-"
_ABANDONED_SECONDS = 3600
_EMPTY = hashlib.sha256().hexdigest()
_ELSEWHERE = "name another place to write to"

Content = str | bytes | Callable[[Path], object]
Inputs = Iterable[str | Path | None]
# By kind of result and name of file. A file has two checksums only while it is being replaced.
Checksums = dict[str, dict[str, list[str]]]


def check_folder(folder: str | Path, names: Iterable[str] = (), *, kind: str, inputs: Inputs = ()) -> None:
    """Refuse now, before the work, what `write_folder` would refuse for files of these `names`."""
    folder, sources = expanded(folder).absolute(), _existing(inputs)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(
            f"{nearest} is a file, so results cannot be written into it. Move it, or {_ELSEWHERE}.", "cannot_write"
        )
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} cannot be written to. Change its permissions, or {_ELSEWHERE}.", "cannot_write")
    listed = _read_list(folder).get(kind)
    unlisted = _from_before_lists(folder, kind) if listed is None else []
    for name in names:
        path = folder / name
        if not _is_plain_name(name):
            raise UserError(
                f'"{name}" cannot be the name of a file of results. Use letters, digits and "_".',
                "bad_file_name",
                name=name,
            )
        if _is_among(path, sources):
            raise UserError(
                f"The {kind} would write over its own input, {path}. Move it, or {_ELSEWHERE}.",
                "would_replace_input",
                path=path,
            )
        if name not in unlisted:
            _validate_ours(path, checksum(path), (listed or {}).get(name), kind)


def check_file(path: str | Path, *, kind: str, inputs: Inputs = ()) -> None:
    """Refuse now, before the work, what `write_file` would refuse."""
    path = expanded(path)
    check_folder(path.parent, [path.name], kind=kind, inputs=inputs)


def write_folder(
    folder: str | Path, files: Mapping[str, Content], *, kind: str, inputs: Inputs = (), keep: Container[str] = ()
) -> list[Note]:
    """Put `files` in place of the folder's last result of this `kind`, and return notes for the user.

    A content is text, bytes, or a function that writes to the path that it is given. If anything fails, the folder
    is as it was. `inputs`, and the files named in `keep`, stay even where an earlier run wrote them.
    """
    folder, sources = expanded(folder), _existing(inputs)
    check_folder(folder, files, kind=kind, inputs=sources)
    with _staged(folder, files) as stage:
        return _swap(folder, stage, list(files), kind, sources, keep)


def write_file(
    path: str | Path, content: Content, *, kind: str, inputs: Inputs = (), aside: Path | None = None
) -> bool:
    """Write one file, in place of nothing but an unchanged one of this `kind`. The folder's other files stay.

    Any other file at `path` is refused or, with `aside`, moved there. Returns whether one was moved.
    """
    path = expanded(path)
    folder, name = path.parent, path.name
    if aside is None:
        check_file(path, kind=kind, inputs=inputs)
    with _staged(folder, {name: content}) as stage, ExitStack() as undo:
        lists = _read_list(folder)
        listed, new = lists.get(kind, {}), checksum(stage / "new" / name) or ""
        _write_list(folder, lists | {kind: listed | {name: [*listed.get(name, []), new]}})
        undo.callback(_write_list, folder, lists)
        # Moved first and looked at then, so that a save at the last moment is seen too.
        old, is_kept = aside or stage / "old" / name, False
        if os.path.lexists(path):
            _move(path, old, undo)
            is_kept = checksum(old) not in (*listed.get(name, []), new)
            if aside is None:
                _validate_ours(path, checksum(old), listed.get(name), kind)
        _move(stage / "new" / name, path, undo)
        _write_list(folder, lists | {kind: listed | {name: [new]}})
        undo.pop_all()
        if aside and not is_kept:
            aside.unlink(missing_ok=True)
            _remove_if_empty(aside.parent)
    return aside is not None and is_kept


def written_files(folder: Path, kind: str) -> dict[str, bool]:
    """The files that a result of this `kind` left in the folder, and whether each is still as it was written."""
    listed = _read_list(folder).get(kind, {})
    return {name: checksum(folder / name) in sums for name, sums in listed.items() if (folder / name).is_file()}


def listed_files(folder: Path) -> set[str]:
    """The names in the folder that any result of truthgap's has."""
    return {name for files in _read_list(folder).values() for name in files}


def _validate_ours(path: Path, found: str | None, listed: list[str] | None, kind: str) -> None:
    """`found` is the checksum of what is at `path`, and `listed` those of what was written there."""
    if found in (None, _EMPTY):  # an empty file, such as a temporary one, has nothing to lose
        return
    if listed is None:
        raise UserError(
            f"{path} is in the way, and no earlier {kind} wrote it. Move it, or {_ELSEWHERE}.",
            "foreign_file",
            path=path,
        )
    if found not in listed:
        raise UserError(
            f"{path} has been changed since the last {kind} wrote it, and the changes would be lost. "
            f"Rename or delete it, or {_ELSEWHERE}.",
            "changed_file",
            path=path,
        )


@contextmanager
def _staged(folder: Path, files: Mapping[str, Content]) -> Iterator[Path]:
    """Yields a hidden folder that has the files under `new`, while no other command changes a list."""
    try:
        with ExitStack() as undo:
            for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                missing.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, missing)
            _clear_abandoned(folder)
            with TemporaryDirectory(prefix=_STAGE, dir=folder, ignore_cleanup_errors=True) as stage:
                for name, content in files.items():
                    _write(Path(stage, "new", name), content)
                with one_writer():
                    yield Path(stage)
            undo.pop_all()
    except OSError as error:
        raise UserError(
            f"The results could not be written to {folder}, which is as it was: {error}. Close any of its files "
            f"that another program has open and see that the disk has room, or {_ELSEWHERE}.",
            "cannot_write",
            folder=folder,
        ) from error


@contextmanager
def one_writer() -> Iterator[None]:
    """For the moment in which a command changes a file that others of the user's commands may change too."""
    with ExitStack() as held:
        with suppress(OSError):  # without a home folder, as in some containers, there is nobody to wait for
            held.enter_context(FileLock(user_state_path("truthgap", ensure_exists=True) / "outputs.lock"))
        yield


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    """Never over a file, which somebody would have saved just now."""
    if os.path.lexists(target):
        raise FileExistsError(f"{target} was saved meanwhile")
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    undo.callback(lambda: os.path.lexists(source) or target.replace(source))


def _write(path: Path, content: Content) -> None:
    if callable(content):
        with atomic_path(path) as partial:
            content(partial)
    else:
        write_atomically(path, content)


def _swap(
    folder: Path, stage: Path, names: list[str], kind: str, sources: list[Path], keep: Container[str]
) -> list[Note]:
    """The old files all go before any new one comes, so not even a kill leaves two results mixed."""
    lists = _read_list(folder)
    old = {name: sums for name, sums in lists.get(kind, {}).items() if os.path.lexists(folder / name)}
    kept = {
        name: sums
        for name, sums in old.items()
        if name not in names
        and (name in keep or _is_among(folder / name, sources) or checksum(folder / name) not in sums)
    }
    new = {name: [checksum(stage / "new" / name) or ""] for name in names}
    unlisted = [] if kind in lists else _from_before_lists(folder, kind)
    unlisted = [name for name in unlisted if not _is_among(folder / name, sources)]
    aside = free_path(folder / "earlier")
    with ExitStack() as undo:
        undo.callback(_remove_if_empty, aside)
        _write_list(folder, lists | {kind: {name: old.get(name, []) + new.get(name, []) for name in old | new}})
        undo.callback(_write_list, folder, lists)
        for name in unlisted:
            _move(folder / name, aside / name, undo)
        for name in old | new:
            if name not in kept and os.path.lexists(folder / name):
                # Moved first and looked at then, so that a save while the new files were written is seen too.
                _move(folder / name, stage / "old" / name, undo)
                _validate_ours(folder / name, checksum(stage / "old" / name), old.get(name), kind)
        for name in names:
            _move(stage / "new" / name, folder / name, undo)
        _write_list(folder, lists | {kind: kept | new})
        undo.pop_all()
    notes = [Note(f"Moved what an earlier version of truthgap wrote to {aside}.", "moved_aside")] if unlisted else []
    if unasked := [name for name in kept if name not in keep]:
        notes.append(
            Note(
                f"Kept from an earlier {kind}, being changed since or read now: {listing(unasked)}.",
                "kept_files",
                names=unasked,
            )
        )
    return notes


def free_path(path: Path) -> Path:
    """The first of `NAME_1.SUFFIX`, `NAME_2.SUFFIX` and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in count(1))
    return next(each for each in numbered if not os.path.lexists(each))


def _read_list(folder: Path) -> Checksums:
    """A damaged list vouches for nothing, so that every file counts as the user's."""
    try:
        content = json.loads((folder / LIST_FILE).read_bytes())
        newer = content["version"] > VERSION
        lists = {
            kind: {name: list(sums) for name, sums in files.items() if _is_plain_name(name)}
            for kind, files in ({} if newer else content["files"]).items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    if newer:
        raise UserError(
            f"{folder} was written by a newer truthgap. Upgrade, or {_ELSEWHERE}.", "newer_format", folder=folder
        )
    return lists


def _write_list(folder: Path, lists: Checksums) -> None:
    if lists:
        write_atomically(
            folder / LIST_FILE, json.dumps({"format": FORMAT, "version": VERSION, "files": lists}, indent=1)
        )
    else:
        (folder / LIST_FILE).unlink(missing_ok=True)


def _from_before_lists(folder: Path, kind: str) -> list[str]:
    """The files that look like a result from before there were lists. Being a guess, they are moved, not deleted."""
    present = {path.name for path in folder.glob("*") if path.is_file()}
    if kind == "audit":
        names = {"suspects.csv", "suspects.xlsx", "summary.json", "audit.html"}
        return sorted(present & names) if {"summary.json", "audit.html"} <= present else []
    values = present & {"values.json", "simulated_values.json"}
    pairs = [
        name
        for first, second in ((".csv", ".tex"), (".svg", ".pdf"))
        for name in present
        if name.endswith((first, second)) and {Path(name).stem + first, Path(name).stem + second} <= present
    ]
    return sorted({*values, *pairs, *(present & {"quality.html"})}) if kind == "study" and values and pairs else []


def _is_plain_name(name: str) -> bool:
    """One file of the folder itself."""
    is_ours = name == LIST_FILE or name.startswith(_STAGE)
    return name == PurePath(name).name and name not in ("", "..") and not is_ours and "\0" not in name


def checksum(path: Path) -> str | None:
    """None if nothing is there, and empty for what is no readable file."""
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _existing(inputs: Inputs) -> list[Path]:
    return [path for given in inputs if given is not None and (path := expanded(given)).exists()]


def _is_among(path: Path, sources: list[Path]) -> bool:
    return path.exists() and any(path.samefile(source) for source in sources)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _clear_abandoned(folder: Path) -> None:
    for stage in folder.glob(f"{_STAGE}*"):
        if time.time() - stage.lstat().st_mtime > _ABANDONED_SECONDS:
            shutil.rmtree(stage, ignore_errors=True)
