"""Write files safely: whole or not at all, and under harmless names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from truthgap.hashing import digest


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_name(text: str) -> str:
    """A user's text as one harmless part of a path, or as an MLflow key. Different texts stay different."""
    safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$", "_", text)[:120]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"
