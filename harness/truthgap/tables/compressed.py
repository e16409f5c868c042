"""Take a table's file out of a compressed one, and put its corrected copy back in."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from truthgap.base.errors import UserError, listing
from truthgap.tables.table import MAX_BYTES, check_size

_STREAMS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
COMPRESSED = (*_STREAMS, ".zip")


def unpacked(content: bytes, name: str, suffixes: Collection[str]) -> tuple[bytes, str]:
    """The content and the name of the file inside. A zip archive must hold one file with one of the `suffixes`."""
    path = PurePosixPath(name)
    try:
        if module := _STREAMS.get(path.suffix.lower()):
            inner, file = path.stem, module.open(io.BytesIO(content))
        else:
            archive = zipfile.ZipFile(io.BytesIO(content))
            inner = _only_table(archive, name, suffixes)
            file = archive.open(inner)
        with file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{name} cannot be unpacked ({error}). Unpack it yourself, or fetch it again.", "unreadable_file"
        ) from None
    check_size(name, n_bytes=len(content))
    return content, inner


def packed(content: bytes, suffix: str, inner: str) -> bytes:
    """With no time in it, so that the same content gives the same bytes."""
    if suffix == ".gz":
        return gzip.compress(content, mtime=0)
    if suffix in _STREAMS:
        return bytes(_STREAMS[suffix].compress(content))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(PurePosixPath(inner).name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def _only_table(archive: zipfile.ZipFile, name: str, suffixes: Collection[str]) -> str:
    files = [PurePosixPath(part.filename) for part in archive.infolist() if not part.is_dir()]
    files = [file for file in files if not file.name.startswith(".")]  # macOS adds one beside each
    tables = [file for file in files if file.suffix.lower() in suffixes and file.stem.lower() != "readme"] or files
    if len(tables) != 1:
        raise UserError(
            f"{name} must hold one table, but holds {listing(tables) or 'nothing'}. Unpack it, and name the file.",
            "ambiguous_archive",
        )
    return next(part for part in archive.namelist() if PurePosixPath(part) == tables[0])
