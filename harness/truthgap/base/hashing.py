"""Stable hashes: the identity of runs and inputs, and random generators seeded by names."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

_REMEMBERED_FROM_BYTES = 64 << 20


def digest(*parts: object) -> str:
    """A hash of arrays and of anything that JSON can hold; the same on every machine."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).tobytes())
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return state.hexdigest()[:24]


def digest_path(path: Path) -> str:
    """A hash of a file's whole content, or of the names and contents of a folder's visible files."""
    if path.is_dir():
        names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
        visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        return digest([(name.as_posix(), digest_path(path / name)) for name in visible])
    status = path.stat()
    if status.st_size <= _REMEMBERED_FROM_BYTES:
        return _digest_file(path)
    return _digest_large_file(path.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return digest(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


@cache
def _digest_large_file(path: Path, _state: tuple[int, ...]) -> str:
    """A process reads it once for as long as its `_state` shows no change."""
    return _digest_file(path)


def generator(*names: object) -> np.random.Generator:
    """A generator that depends on these names alone, so no draw depends on what ran before it."""
    return np.random.default_rng(int(digest(*names), 16))
