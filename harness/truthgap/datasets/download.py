"""Download the public files that a manifest names into the cache: all of them, verified, or none."""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import requests
from filelock import FileLock
from rich.filesize import decimal

from truthgap.base.errors import UserError, setting, suggestion
from truthgap.base.hashing import digest
from truthgap.base.progress import Progress, silent
from truthgap.datasets.access import DataAccess, data_access
from truthgap.datasets.manifest import Manifest, OpenNeuroSource, OsfSource, RemoteFile, read_manifest, stays_inside
from truthgap.datasets.retry import RetrySession, Unavailable, describe_error, is_lasting

# --- List the files that OSF and OpenNeuro hold.

OSF_API = "https://api.osf.io/v2"
OPENNEURO_API = "https://openneuro.org/crn/graphql"
MAX_OSF_PAGES = 1000

_SNAPSHOT = 'query { snapshot(datasetId: "%s", tag: "%s") { id files(recursive: true) { filename urls size id } } }'


def osf_files(session: requests.Session, source: OsfSource) -> list[RemoteFile]:
    api = os.environ.get("TRUTHGAP_OSF_API", OSF_API).rstrip("/")
    folders = [f"{api}/nodes/{source.project}/files/osfstorage/"]
    files = []
    with _asking(f"OSF for project {source.project}"):
        for folder in folders:
            for entry in _osf_folder(session, folder):
                about = entry["attributes"]
                if about["kind"] == "folder":
                    inner = entry["relationships"]["files"]["links"]["related"]["href"]
                    if inner not in folders:
                        folders.append(inner)
                elif source.selects(about["materialized_path"].lstrip("/")):
                    hashes = about["extra"]["hashes"]
                    checksum = next((f"{name}:{hashes[name]}" for name in ("sha256", "md5") if hashes.get(name)), None)
                    files.append(RemoteFile(about["name"], entry["links"]["download"], about["size"], checksum))
    if not files:
        raise UserError(
            f"OSF project {source.project} has no file that matches {', '.join(source.include)}.", "no_remote_files"
        )
    return files


def _osf_folder(session: requests.Session, url: str | None) -> list[dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    # Unsorted, the pages repeat some files and skip others. The link to the next page keeps these parameters.
    parameters = {"sort": "name", "page[size]": "100"}
    for _ in range(MAX_OSF_PAGES):
        if url is None:
            break
        response = session.get(url, params=parameters)
        response.raise_for_status()
        page = response.json()
        entries |= {entry["id"]: entry for entry in page["data"]}
        url, parameters = page["links"]["next"], {}
    # Version 2.0 of the API counts under "links", later ones beside it.
    total = (page["links"].get("meta") or page["meta"])["total"]
    if len(entries) != total:
        raise UserError(
            f"OSF announced {total} files in a folder but listed {len(entries)}. Try again later.", "service_failed"
        )
    return list(entries.values())


def openneuro_files(session: requests.Session, source: OpenNeuroSource, subjects: Sequence[str]) -> list[RemoteFile]:
    """With `subjects`, the files of those people and the files that belong to nobody."""
    api = os.environ.get("TRUTHGAP_OPENNEURO_API", OPENNEURO_API)
    snapshot = f"{source.dataset} version {source.tag}"
    with _asking(f"OpenNeuro for {snapshot}"):
        response = session.post(api, json={"query": _SNAPSHOT % (source.dataset, source.tag)})
        response.raise_for_status()
        answer = response.json()
        if answer.get("errors"):
            raise UserError(f"OpenNeuro could not list {snapshot}: {answer['errors'][0]['message']}", "service_failed")
        entries = [entry for entry in answer["data"]["snapshot"]["files"] if source.selects(entry["filename"])]
        if subjects:
            entries = _of_subjects(entries, subjects, source.dataset)
        if unserved := [entry["filename"] for entry in entries if not entry["urls"]]:
            raise UserError(
                f"OpenNeuro gives no address for {unserved[0]} of {snapshot}. Try again later.", "service_failed"
            )
        files = [RemoteFile(entry["filename"], entry["urls"][0], entry["size"], etag_is_md5=True) for entry in entries]
    if not files:
        raise UserError(f"{snapshot} has no file that matches {', '.join(source.include)}.", "no_remote_files")
    return files


def _of_subjects(entries: list[dict[str, Any]], subjects: Sequence[str], dataset: str) -> list[dict[str, Any]]:
    owners = [
        next((part.removeprefix("sub-") for part in entry["filename"].split("/")[:-1] if part.startswith("sub-")), "")
        for entry in entries
    ]
    chosen = [subject.removeprefix("sub-") for subject in subjects]
    for subject in chosen:
        if subject not in owners:
            known = sorted(set(owners) - {""})
            raise UserError(
                f'{dataset} has no subject "{subject}". {suggestion(subject, known, "Subjects")}',
                "unknown_subject",
                subject=subject,
            )
    return [entry for entry, owner in zip(entries, owners, strict=True) if owner in ("", *chosen)]


@contextmanager
def _asking(whom: str) -> Iterator[None]:
    try:
        yield
    except (requests.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise UserError(
            f"Asked {whom}, and the answer was not a list of files. Try again later.", "service_failed"
        ) from None
    except requests.RequestException as error:
        remedy = "Check that it exists and is public" if is_lasting(error) else "Try again later"
        raise UserError(
            f"Could not ask {whom}: {describe_error(error)}. {remedy}, or give a copy with {setting('data')}.",
            "service_failed",
        ) from None


# --- Bring one file over HTTP: retried, resumed and verified.

ATTEMPTS = 4
_CHUNK = 1 << 16


def is_intact(path: Path, file: RemoteFile) -> bool:
    """Whether `path` has the size and the checksum of `file`, as far as they are known."""
    if not path.is_file() or file.size not in (None, path.stat().st_size):
        return False
    if file.checksum is None:
        return True
    algorithm, _, expected = file.checksum.partition(":")
    with path.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest() == expected


def download(session: requests.Session, file: RemoteFile, target: Path, on_bytes: Callable[[int], None]) -> None:
    """Write `target` whole and verified, or not at all. What came so far stays beside it, to be resumed."""
    part = target.with_name(f"{target.name}.part")
    part.touch()
    failures = 0
    longest = part.stat().st_size
    while failures < ATTEMPTS:
        try:
            announced = _continue(session, file, part, on_bytes)
        except requests.RequestException as error:  # the session has already tried again where that can help
            cause = describe_error(error)
            if is_lasting(error):
                remedy = "The file has moved or is not public; take it from its source, into a mirror."
                raise UserError(
                    f"Could not download {file.path} from {file.url}: {cause}. {remedy}", "download_failed"
                ) from None
            break
        if announced and is_intact(part, announced):
            part.replace(target)
            return
        if not announced or part.stat().st_size < (announced.size or 0):
            cause = "the transfer broke off"
        else:
            cause = "its size or checksum is not the published one"
            part.write_bytes(b"")
        # An attempt that got further than any before is no failure: a long file may break off many times.
        failures += part.stat().st_size <= longest
        longest = max(longest, part.stat().st_size)
    raise Unavailable(f"Could not download {file.path}: {cause}. Run the command again; it continues where it stopped.")


def _continue(
    session: requests.Session, file: RemoteFile, part: Path, on_bytes: Callable[[int], None]
) -> RemoteFile | None:
    """Append what `part` lacks. Returns `file` with what the response adds to its description; None if cut off."""
    have = part.stat().st_size
    # Offsets count plain bytes, and an archive sent as "gzip" would be unpacked on the way.
    headers = {"Accept-Encoding": "gzip" if file.is_text and not have else "identity"}
    headers |= {"Range": f"bytes={have}-"} if have else {}
    with session.get(file.url, headers=headers, stream=True) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            part.write_bytes(b"")
            return _continue(session, file, part, on_bytes)
        response.raise_for_status()
        resumed = response.status_code == requests.codes.partial_content
        with part.open("ab" if resumed else "wb") as out:
            try:
                for chunk in response.iter_content(_CHUNK):
                    out.write(chunk)
                    on_bytes(len(chunk))
            except requests.RequestException:
                return None
    # Only a bare ETag is an MD5: that of a file uploaded in parts ends in "-N".
    etag = re.fullmatch(r'"?([0-9a-f]{32})"?', response.headers.get("ETag", ""))
    return replace(file, checksum=f"md5:{etag[1]}") if etag and file.etag_is_md5 else file


# --- Plan a download, then carry it out so that the cache gains all of its files or none.

CONNECTIONS = 4


@dataclass(frozen=True)
class DownloadPlan:
    """What a fetch would do. Making it downloads nothing but lists of files."""

    manifest: Manifest
    access: DataAccess
    folder: Path  # where the files will be
    files: tuple[RemoteFile, ...]
    to_copy: tuple[RemoteFile, ...] = ()  # from the mirror
    to_download: tuple[RemoteFile, ...] = ()

    @property
    def n_bytes(self) -> int:
        """The size of the download, without files whose size is not stated."""
        return sum(file.size or 0 for file in self.to_download)

    def describe(self) -> str:
        if not self.to_download:
            return f"{self.manifest.title}: nothing to download, all files ({len(self.files)}) are at hand."
        unknown = sum(file.size is None for file in self.to_download)
        size = decimal(self.n_bytes) + (f" and {unknown} of unstated size" if unknown else "")
        return f"{self.manifest.title}: {len(self.to_download)} of {len(self.files)} files to download, {size}."

    def carry_out(self, on_bytes: Callable[[int], None] = lambda n: None) -> Path:
        """Get the missing files, and return the folder that holds them all."""
        if not (self.to_download or self.to_copy):
            return self.folder
        # Files wait here until all are verified, so that no study takes half a dataset for the whole.
        waiting = self.access.cache / ".incomplete" / digest(self.manifest.folder)
        waiting.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(waiting.with_suffix(".lock")):
            waiting.mkdir(exist_ok=True)
            version = self.manifest.openneuro.tag if self.manifest.openneuro else None
            staged = {
                file: waiting / digest(file.path, file.size, file.checksum, version)
                for file in (*self.to_copy, *self.to_download)
                if not is_intact(self.folder / file.path, file)  # another process may have held the lock
            }
            self._check_space(staged, waiting)
            for file in staged.keys() & self.to_copy:
                assert self.access.mirror is not None
                shutil.copyfile(self.access.mirror / self.manifest.folder / file.path, staged[file])
            _download_all({file: path for file, path in staged.items() if not path.exists()}, on_bytes, self.access)
            for file, path in staged.items():
                (self.folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.folder / file.path)
        return self.folder

    def _check_space(self, staged: dict[RemoteFile, Path], waiting: Path) -> None:
        begun = [
            path for done in staged.values() for path in (done, done.with_name(f"{done.name}.part")) if path.exists()
        ]
        needed = sum(file.size or 0 for file in staged) - sum(path.stat().st_size for path in begun)
        free = shutil.disk_usage(waiting).free
        if needed > free:
            raise UserError(
                f"The download needs {decimal(needed)}, but {self.access.cache} has {decimal(free)} free. "
                "Point TRUTHGAP_CACHE at a larger disk.",
                "no_disk_room",
            )


def fetch(
    name: str | Path,
    *,
    subjects: Sequence[str] = (),
    access: DataAccess | None = None,
    progress: Progress = silent,
) -> Path:
    """Get the files of a shipped manifest, or of one at a path, and return their folder.

    Parameters
    ----------
    name : a shipped download, such as `"ds004532"`, or the path of a manifest.
    subjects : narrows an OpenNeuro dataset to these people.
    access : the mirror and the cache; by default those of `TRUTHGAP_DATA` and `TRUTHGAP_CACHE`.
    progress : is told the size before the download starts, and of any wait for a busy service.

    Examples
    --------
    >>> result = truthgap.analyze("drug", truthgap.fetch("ds004532"))
    """
    plan = plan_fetch(name, subjects=subjects, access=replace(access or data_access(), note=progress))
    progress(plan.describe())
    return plan.carry_out()


def plan_fetch(name: str | Path, *, subjects: Sequence[str] = (), access: DataAccess | None = None) -> DownloadPlan:
    manifest, access = read_manifest(name), access or data_access()
    if subjects and not manifest.openneuro:
        raise UserError(
            f"Subjects can be chosen only in a dataset from OpenNeuro, which {name} is not.", "conflicting_settings"
        )
    if access.offline and (manifest.osf or manifest.openneuro):
        raise _offline(name, manifest, access)
    files = _listed(manifest, subjects, access)
    cached = access.cache / manifest.folder
    missing = [file for file in files if not is_intact(cached / file.path, file)]
    mirrored = access.mirror / manifest.folder if access.mirror and missing else None
    in_mirror = {file for file in files if mirrored and is_intact(mirrored / file.path, file)}
    if mirrored and len(in_mirror) == len(files):
        return DownloadPlan(manifest, access, mirrored, files)
    to_download = tuple(file for file in missing if file not in in_mirror)
    if access.offline and to_download:
        raise _offline(name, manifest, access)
    return DownloadPlan(
        manifest, access, cached, files, tuple(file for file in missing if file in in_mirror), to_download
    )


def _listed(manifest: Manifest, subjects: Sequence[str], access: DataAccess) -> tuple[RemoteFile, ...]:
    files = [RemoteFile(source.file, source.url, source.size, source.checksum) for source in manifest.urls]
    with RetrySession(access) as session:
        for project in manifest.osf:
            files += osf_files(session, project)
        if manifest.openneuro:
            files += openneuro_files(session, manifest.openneuro, subjects)
    by_path: dict[str, RemoteFile] = {}
    for file in files:
        if not stays_inside(file.path):
            raise UserError(
                f'The service lists a file "{file.path}", which would lie outside the cache.', "unsafe_listing"
            )
        first = by_path.setdefault(file.path, file)
        if first is not file and (file.checksum is None or file.checksum != first.checksum):
            raise UserError(
                f'Two different files would be saved as "{file.path}". Narrow the manifest\'s "include".',
                "unsafe_listing",
            )
    return tuple(by_path.values())


def _offline(name: str | Path, manifest: Manifest, access: DataAccess) -> UserError:
    copy = access.local(manifest.folder)
    at_hand = f" What is already in {copy} can be used without a fetch." if copy else ""
    return UserError(
        f"{name} cannot be fetched offline. Leave out {setting('offline')} and unset TRUTHGAP_OFFLINE.{at_hand}",
        "offline",
    )


def _download_all(targets: dict[RemoteFile, Path], on_bytes: Callable[[int], None], access: DataAccess) -> None:
    stopping = threading.Event()

    def count(n_bytes: int) -> None:
        if stopping.is_set():  # Ctrl-C or a failure must not wait for gigabytes in other threads
            raise CancelledError
        on_bytes(n_bytes)

    with RetrySession(access, stopping=stopping) as session, ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            for done in as_completed([pool.submit(download, session, *target, count) for target in targets.items()]):
                done.result()
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)
