"""OpenML datasets: from the mirror, from the cache, or from the server that the openml client is set to.

The client's own transfers have no time-out, cannot resume, and alter a file's bytes on Windows, so files come
through `downloads/`, into a cache laid out as the client's. The one table reader parses them, with no pickles.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlparse
from xml.etree import ElementTree

import requests
from filelock import FileLock

from truthgap.base.config import Config
from truthgap.base.errors import Note, UserError, setting
from truthgap.base.io import write_atomically
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset, dataset_from_table
from truthgap.datasets.download import download
from truthgap.datasets.manifest import RemoteFile
from truthgap.datasets.retry import RetrySession, Unavailable, describe_error
from truthgap.tables import Table, read_table

DESCRIPTION, ARFF, PARQUET = "description.xml", "dataset.arff", "dataset.parquet"
_MIRROR_LAYOUT = "openml/org/openml/www/datasets"
_MAX_SILENCES = 5  # datasets in a row with no answer, after which only the mirror and the cache are tried
_TRY_AGAIN = "107"  # OpenML's code for a database under load

Fields = dict[str, list[str]]


class OpenMLSource(Config):
    openml: int
    label: str | None = None  # in place of the dataset's default target
    test: Path | None = None  # a table


class Silent(Unavailable):
    """OpenML gave no answer at all."""

    code = "no_answer"


class _OpenMLSession(RetrySession):
    def is_busy(self, response: requests.Response) -> bool:
        if super().is_busy(response):
            return True
        return response.status_code == 412 and _fields(response.content).get("code") == [_TRY_AGAIN]


def during(outage: Sequence[Unavailable], access: DataAccess) -> DataAccess:
    """How to ask after these failures in a row. Each dataset is still asked, but not for minutes each."""
    if is_given_up(outage):
        return replace(access, offline=True)
    return replace(access, retries=1) if len(outage) >= 2 else access


def is_given_up(outage: Sequence[Unavailable]) -> bool:
    return sum(isinstance(error, Silent) for error in outage) >= _MAX_SILENCES


def load_openml(
    dataset_id: int, access: DataAccess, max_rows: int | None, label: str | None = None, test: Table | None = None
) -> Dataset:
    """A dataset by its OpenML id, from the mirror, the cache or the service."""
    described, table, file = _mirrored(dataset_id, access) or _fetched(dataset_id, access)
    name, targets = described["name"][0], _names(described, "default_target_attribute")
    table.name = f"OpenML dataset {dataset_id} ({name})"
    if not label and len(targets) != 1:
        raise UserError(
            f"{table.name} has {len(targets) or 'no'} default targets. Name its label column with "
            f"{setting('label')}, or in a config as {{openml: {dataset_id}, label: COLUMN}}.",
            "missing_setting",
        )
    notes = []
    if (status := described.get("status", ["active"])[0]) != "active":
        notes.append(
            Note(
                f"OpenML marks this dataset as {status.replace('_', ' ')}. Look there for a later version.",
                "dataset_status",
            )
        )
    if file == PARQUET:
        notes.append(
            Note(
                "Read from OpenML's Parquet file, which has no published checksum, since the ARFF file failed.",
                "no_checksum",
            )
        )
    label = label or targets[0]
    ignored = [
        column
        for column in _names(described, "ignore_attribute", "row_id_attribute")
        if table.find(column) not in (None, table.find(label))
    ]
    source = f"openml:{dataset_id} version {described['version'][0]}" + (
        f", label {label}" if [label] != targets else ""
    )
    dataset = dataset_from_table(table, label, name=name, source=source, max_rows=max_rows, ignore=ignored, test=test)
    return replace(dataset, notes=(*notes, *dataset.notes))


def _mirrored(dataset_id: int, access: DataAccess) -> tuple[Fields, Table, str] | None:
    if not access.mirror or not (folder := access.mirror / _MIRROR_LAYOUT / str(dataset_id)).is_dir():
        return None
    if found := _read(folder):
        return found
    raise UserError(
        f"{folder} is incomplete or fails OpenML's checksum. Restore it or remove it.", "damaged_file", folder=folder
    )


def _fetched(dataset_id: int, access: DataAccess) -> tuple[Fields, Table, str]:
    import openml

    server = openml.config.server.rstrip("/")
    host = urlparse(server).netloc.replace(":", "_")  # a port's colon is no part of a Windows path
    folder = access.cache.joinpath("openml", *reversed(host.split(".")), "datasets", str(dataset_id))
    if access.offline:
        if found := _read(folder):
            return found
        raise Unavailable(
            "Neither in a mirror nor in the cache, and OpenML is not asked when offline or long silent. "
            f"Give a mirror with {setting('data')}, go online, or use the suite `bundled`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), _OpenMLSession(access) as session:
        try:
            if found := _read(folder):
                return found
        except UserError:  # a file that cannot be parsed; the other format may do
            pass
        described = _describe(session, server, dataset_id, folder)
        access.note(f"Downloading {described['name'][0]} from OpenML.")
        return _download(session, described, folder)


def _describe(session: requests.Session, server: str, dataset_id: int, folder: Path) -> Fields:
    remedy = f"Try again later, give a mirror with {setting('data')}, or use the suite `bundled`."
    try:
        response = session.get(f"{server}/data/{dataset_id}")
    except requests.RequestException as error:
        raise Silent(f"OpenML does not answer at {server}: {describe_error(error)}. {remedy}") from None
    described = _fields(response.content)
    if response.ok and {"name", "version"} <= described.keys():
        write_atomically(folder / DESCRIPTION, response.content)
        return described
    if "message" in described and described.get("code") != [_TRY_AGAIN]:
        raise UserError(f"OpenML did not give dataset {dataset_id}: {described['message'][0][:300]}", "service_failed")
    raise Unavailable(f"OpenML at {server} is busy or down (it answered {response.status_code}). {remedy}")


def _download(session: requests.Session, described: Fields, folder: Path) -> tuple[Fields, Table, str]:
    """Either file, if the other fails. ARFF comes first because OpenML's checksum is its."""
    checksum = next((f"md5:{digits}" for digits in described.get("md5_checksum", [])), None)
    files = [RemoteFile(ARFF, url, checksum=checksum, is_text=True) for url in described.get("url", [])]
    files += [RemoteFile(PARQUET, url) for url in described.get("parquet_url", [])]
    errors = []
    for file in files:
        try:
            download(session, file, folder / file.path, lambda n_bytes: None)
            return described, read_table(folder / file.path), file.path
        except UserError as error:
            (folder / file.path).unlink(missing_ok=True)
            errors.append(error)
    kind = Unavailable if any(isinstance(error, Unavailable) for error in errors) else UserError
    raise kind(" ".join(map(str, errors)) or "OpenML gives no address for its data.")


def _read(folder: Path) -> tuple[Fields, Table, str] | None:
    """The description, the table and the name of its file, if the folder has them whole."""
    described = _fields((folder / DESCRIPTION).read_bytes()) if (folder / DESCRIPTION).exists() else {}
    if "name" not in described:
        return None
    if (folder / ARFF).exists():
        with (folder / ARFF).open("rb") as file:
            found = [hashlib.file_digest(file, "md5").hexdigest()]
        if described.get("md5_checksum", found) == found:
            return described, read_table(folder / ARFF), ARFF
    return (described, read_table(folder / PARQUET), PARQUET) if (folder / PARQUET).exists() else None


def _fields(document: bytes) -> Fields:
    """The elements of one of OpenML's flat XML documents that have text; none, if it is something else."""
    try:
        root = ElementTree.fromstring(document)
    except ElementTree.ParseError:
        return {}
    fields: Fields = {}
    for element in root:
        if text := (element.text or "").strip():
            fields.setdefault(element.tag.rpartition("}")[2], []).append(text)
    return fields


def _names(described: Fields, *fields: str) -> list[str]:
    """Column names, which OpenML gives as repeated elements or as one list with commas."""
    parts = (part for field in fields for text in described.get(field, []) for part in text.split(","))
    return [name for part in parts if (name := part.strip(" \"'"))]
