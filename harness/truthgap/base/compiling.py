"""Where numba keeps machine code. Left alone, it would write beside the source."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from truthgap.base.hashing import digest_path
from truthgap.base.io import write_atomically


def cache_folder(name: str) -> Path | None:
    """In the first cache that can be written. Never in the installation, which may be read-only or shared."""
    for root in (os.environ.get("NUMBA_CACHE_DIR"), user_cache_path("truthgap"), os.environ.get("TRUTHGAP_CACHE")):
        if root:
            with suppress(OSError):
                path = Path(root, "compiled", name).absolute()
                path.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=path).close()
                return path
    return None


@contextmanager
def numba_setting(name: str, value: str) -> Iterator[None]:
    """For our functions alone: the user's program may compile its own."""
    from numba import config

    config.reload_config()  # which numba would do while compiling, and so forget the value
    before = getattr(config, name)
    setattr(config, name, value)
    try:
        yield
    finally:
        setattr(config, name, before)


@contextmanager
def checked_cache(folder: Path) -> Iterator[bool]:
    """Hold a folder of machine code while it is loaded or compiled, and yield whether it has any.

    numba runs whatever it finds, so one damaged page would crash every later start. Files that do not match their
    recorded checksums are deleted first. Processes that start together wait for the first.
    """

    def checksums() -> str:
        return json.dumps({str(file.relative_to(folder)): digest_path(file) for file in sorted(folder.rglob("*.nb?"))})

    record = folder / "checksums.json"
    with FileLock(folder / "lock"):
        found = checksums()
        is_whole = record.is_file() and record.read_bytes() == found.encode()
        if not is_whole:
            for file in folder.rglob("*.nb?"):
                file.unlink()
        yield is_whole and found != "{}"
        if (compiled := checksums()) != found or not is_whole:
            with suppress(OSError):  # the disk is full, so the next process compiles again
                write_atomically(record, compiled)
