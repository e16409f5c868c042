"""Whether a stored result is still what the same command would give."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from truthgap.base.errors import Note, UserError, listing
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import file_name, write_atomically
from truthgap.base.outputs import listed_files
from truthgap.models.recipes import ROLES, recipe_from
from truthgap.store.connection import Store, StoredRun
from truthgap.store.folder import DATABASE

# Raised whenever a search or a leaderboard would conclude otherwise from the same runs. The first had no tag: its
# searches compared last epochs, and its leaderboards accuracy alone.
METHOD = "2"
METHOD_TAG = "truthgap.method"
_NOT_DATA = (".py", ".r", ".m", ".sh", ".ipynb", ".yaml", ".yml", ".md", ".html", ".pdf", ".svg", ".docx", ".tex")

# --- The user's files on which a result rests. Their paths mean something only on this machine, so they are kept in
# the store's home and never sent to a server. They count from there, and so survive a move of the project's folder.


def hash_source(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_files(paths: Iterable[Path]) -> dict[str, str]:
    """Path -> hash, of those that are files or folders."""
    hashes = {}
    for path in paths:
        with suppress(OSError, ValueError):
            if path.is_dir():
                files = _data_files(path)
                hashes[str(path.resolve())] = f"{_stamp(files)} {_hash_contents(files)}"
            elif path.is_file():
                hashes[str(path.resolve())] = _hash_file(path)
    return hashes


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _data_files(folder: Path) -> dict[str, Path]:
    """By their names within it. Scripts, documents, a store and truthgap's own results may lie among the data."""
    found = {}
    for place, subfolders, names in os.walk(folder):
        here = Path(place)
        subfolders[:] = [name for name in subfolders if _may_be_data(name) and not (here / name / DATABASE).exists()]
        for name in set(filter(_may_be_data, names)) - listed_files(here):
            found[(here / name).relative_to(folder).as_posix()] = here / name
    return dict(sorted(found.items()))


def _may_be_data(name: str) -> bool:
    return not name.startswith((".", "__", "~$")) and not name.lower().endswith(_NOT_DATA)


def _stamp(files: Mapping[str, Path]) -> str:
    """While this stays the same, a folder of recordings or images need not be read again."""
    return digest([(name, (status := path.stat()).st_size, status.st_mtime_ns) for name, path in files.items()])


def _hash_contents(files: Mapping[str, Path]) -> str:
    return digest([(name, digest_path(path)) for name, path in files.items()])


def _is_edited(path: Path, then: str) -> bool:
    """What is no longer where it was counts as unchanged."""
    with suppress(OSError, ValueError):
        if not path.is_dir():
            return _hash_file(path) != then
        files, (stamp, contents) = _data_files(path), then.split()
        return _stamp(files) != stamp and _hash_contents(files) != contents
    return False


def record_sources(store: Store, key: str, hashes: Mapping[str, str]) -> None:
    """`key` is that of a sweep's plan, or the id of a result's run."""
    if hashes:
        relative = {_from_home(store, path): then for path, then in hashes.items()}
        write_atomically(_sources_file(store, key), json.dumps(relative))


def keep_origin(store: Store, file: Path, name: str, origin: str) -> str:
    """The origin that this dataset was first swept under, so that it stays the same one after a move with its store."""
    kept = _sources_file(store, f"origin-{digest(_from_home(store, str(file)), name)}")
    with suppress(OSError, ValueError):
        return str(json.loads(kept.read_text()))
    write_atomically(kept, json.dumps(origin))
    return origin


def _from_home(store: Store, path: str) -> str:
    try:
        return os.path.relpath(path, store.home.resolve())
    except ValueError:  # on another drive
        return path


def _sources_file(store: Store, key: str) -> Path:
    return store.home / "sources" / f"{file_name(key)}.json"


def _edited_files(store: Store, keys: Iterable[str]) -> list[str]:
    recorded: dict[str, str] = {}
    for key in keys:
        with suppress(OSError, ValueError, TypeError):  # most results rest on no such file
            recorded = json.loads(_sources_file(store, key).read_text()) | recorded
    paths = {(store.home / name).resolve(): then for name, then in recorded.items()}
    return [path.name for path, then in paths.items() if _is_edited(path, then)]


# --- Why a result is outdated.


def why_outdated(store: Store, keys: Iterable[str], runs: Iterable[StoredRun] = ()) -> Note | None:
    """Of a result with these `keys` of `record_sources`, the latest first, that was made from these runs."""
    if edited := _edited_files(store, keys):
        return outdated(f"this result is from before an edit of {listing(edited)}", edited)
    if changed := _changed_recipes(runs):
        return outdated(
            f"another release of truthgap trained {listing(changed)}, and this one does so otherwise", changed
        )
    return None


def why_summary_outdated(store: Store, summary: StoredRun, runs: Iterable[StoredRun]) -> Note | None:
    """Of a search or a leaderboard."""
    if summary.tags.get(METHOD_TAG) != METHOD:
        return outdated("another release of truthgap made this result, by another method")
    return why_outdated(store, [summary.run_id], runs)


def outdated(cause: str, names: Iterable[str] = ()) -> Note:
    return Note(f"Outdated: {cause}. Run its command again.", "outdated", names=list(names))


def _changed_recipes(runs: Iterable[StoredRun]) -> list[str]:
    """Those of shipped parts whose runs are all of other versions than the installed ones."""
    versions = defaultdict(set)
    for run in runs:
        parts = tuple((role, run.params[role]) for role in ROLES if role in run.params)
        if parts and "recipe_version" in run.params and not any(":" in name for _, name in parts):
            versions[run.params["model"], parts].add(run.params["recipe_version"])
    changed = set()
    for (name, parts), stored in versions.items():
        with suppress(UserError):  # such as an extra that is not installed here
            if recipe_from(name, dict(parts)).version not in stored:
                changed.add(name)
    return sorted(changed)
