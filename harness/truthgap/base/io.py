"""Files and their names: written whole or not at all, named harmlessly, and sorted as people would."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from truthgap.base.hashing import digest


def expanded(path: str | os.PathLike[str]) -> Path:
    """A user's path with `~` spelled out. As in a shell, `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises there


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def natural_order(name: str) -> str:
    """A sort key that puts s2 before s10."""
    return re.sub(r"\d+", lambda number: f"\0{number[0]:0>20}", name) + f"\0\0{name}"


def file_name(text: str) -> str:
    """A user's text as one harmless part of a path, or as an MLflow key. Different texts stay different."""
    safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$", "_", text)[:120]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"
