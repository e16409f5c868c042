"""What a download manifest, `datasets/downloads/NAME.yaml`, may say."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, Field

from truthgap.base.config import Config, find, read_yaml, validate
from truthgap.base.errors import UserError


def stays_inside(path: str) -> bool:
    """Whether a relative path names something inside the folder that it is joined to, on any system."""
    strictest = PureWindowsPath(path)
    return bool(strictest.parts) and not strictest.anchor and ".." not in strictest.parts


def _inside(path: str) -> str:
    if not stays_inside(path):
        raise ValueError(f'"{path}" must be a relative path without "..".')
    return path


def _checksum(text: str) -> str:
    algorithm, _, digits = text.lower().partition(":")
    if len(digits) != {"md5": 32, "sha256": 64}.get(algorithm):
        raise ValueError('write a checksum as "sha256:" and 64 digits, or "md5:" and 32.')
    return text.lower()


InsidePath = Annotated[str, AfterValidator(_inside)]


@dataclass(frozen=True)
class RemoteFile:
    path: str  # within the manifest's folder
    url: str
    size: int | None = None
    checksum: str | None = None  # "sha256:..." or "md5:..."
    etag_is_md5: bool = False
    is_text: bool = False  # so worth compressing on the way


class FileSelection(Config):
    """Shell patterns, each tried on a file's whole path and on its name."""

    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()

    def selects(self, path: str) -> bool:
        def matches(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(text, pattern) for text in (path, PurePosixPath(path).name) for pattern in patterns)

        return matches(self.include) and not matches(self.exclude)


class OsfSource(FileSelection):
    """Files of a public OSF project. They are saved side by side, whatever folders hold them there."""

    project: str = Field(pattern=r"^[a-z0-9]+$")


class OpenNeuroSource(FileSelection):
    """Files of one snapshot of an OpenNeuro dataset, in their BIDS layout."""

    dataset: str = Field(pattern=r"^ds\d+$")
    tag: str = Field(pattern=r"^[\w.]+$")


class UrlSource(Config):
    url: str = Field(pattern=r"^https?://")
    file: InsidePath
    checksum: Annotated[str, AfterValidator(_checksum)] | None = None
    size: int | None = Field(None, ge=0)


class Manifest(Config):
    title: str
    folder: InsidePath  # within the cache, and within a mirror
    terms: str | None = None  # licence and citation, shown before the download
    osf: tuple[OsfSource, ...] = ()
    openneuro: OpenNeuroSource | None = None
    urls: tuple[UrlSource, ...] = ()


def read_manifest(name: str | Path) -> Manifest:
    path = find("datasets/downloads", name, "download")
    manifest = validate(Manifest, read_yaml(path), str(path))
    if not (manifest.osf or manifest.openneuro or manifest.urls):
        raise UserError(
            f'{path} names nothing to download. Add "osf", "openneuro" or "urls".', "missing_setting", path=path
        )
    return manifest
