"""Whether the stored result of a search or a leaderboard is still what the same command would give."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from truthgap.base.errors import Note, listing
from truthgap.store.connection import Store, StoredRun, StoreError
from truthgap.store.reading import read_file

# Raised whenever a search or a leaderboard would conclude otherwise from the same runs. The first had no tag: its
# searches compared last epochs, and its leaderboards accuracy alone.
METHOD = "2"
METHOD_TAG = "truthgap.method"
SOURCES_FILE = "sources.json"  # the path of each recipe file and file of code of the user's -> its hash


def hash_source(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def sources_file(hashes: Mapping[str, str]) -> dict[str, bytes]:
    return {SOURCES_FILE: json.dumps(hashes).encode()} if hashes else {}


def why_outdated(store: Store, summary: StoredRun) -> Note | None:
    """A file that is no longer where it was may have been moved with its folder, and so counts as unchanged."""
    if summary.tags.get(METHOD_TAG) != METHOD:
        text = "Outdated: another release of truthgap made this result, by another method. Run its command again."
        return Note(text, "outdated", names=[])
    edited = []
    with suppress(StoreError, ValueError, OSError):  # most results have no such file
        for name, then in json.loads(read_file(store, summary, SOURCES_FILE)).items():
            if Path(name).is_file() and hash_source(Path(name).read_bytes()) != then:
                edited.append(Path(name).name)
    text = f"Outdated: this result is from before an edit of {listing(edited)}. Run its command again."
    return Note(text, "outdated", names=edited) if edited else None
