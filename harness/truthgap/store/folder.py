"""A store that is a folder: `mlflow.db` beside `artifacts`."""

import atexit
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import psutil
from filelock import FileLock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import URL

DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
# The experiment tag that records where the folder's artifacts were when it was last opened.
ROOT_TAG = "truthgap.artifact_root"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse", "9p", "afs")


def database_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def artifact_root(folder: Path) -> str:
    return (folder / ARTIFACTS).as_uri()


def create_if_missing(folder: Path) -> None:
    if not (folder / DATABASE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".create.lock"):
            if not (folder / DATABASE).exists():
                _create(folder)


def is_read_only(database: Path) -> bool:
    return database.exists() and not all(os.access(path, os.W_OK) for path in (database, database.parent))


def private_copy(database: Path) -> Path:
    """A copy to read in place of a database that may not be changed. It is kept until the program ends."""
    scratch = Path(mkdtemp(prefix="truthgap-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    copy = scratch / database.name
    if is_read_only(database):  # even to read, SQLite writes beside a database
        for path in (database, *(database.with_name(database.name + end) for end in ("-wal", "-journal"))):
            if path.exists():
                shutil.copyfile(path, scratch / path.name)
    else:
        with closing(sqlite3.connect(database, timeout=60)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    return copy


def _create(folder: Path) -> None:
    # A kill during MLflow's first migration ruins a database, so it gets its name only when whole.
    with TemporaryDirectory(dir=folder, prefix=".new-") as scratch:
        partial = Path(scratch) / DATABASE
        SqlAlchemyStore(database_uri(partial), artifact_root(folder)).engine.dispose()
        if not _on_network_disk(folder):
            with closing(sqlite3.connect(partial)) as database:
                database.execute("PRAGMA journal_mode = WAL")  # lets the UI read during a sweep
        partial.rename(folder / DATABASE)


def _on_network_disk(folder: Path) -> bool:
    """SQLite's WAL needs shared memory, which a network file system does not give."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)


def earlier_roots(database: Path, folder: Path) -> list[str]:
    """Where the artifacts were before the folder was moved or copied."""
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        query = "SELECT DISTINCT value FROM experiment_tags WHERE key = ? AND value != ?"
        return [root for (root,) in connection.execute(query, (ROOT_TAG, artifact_root(folder)))]


def repoint_artifacts(database: Path, folder: Path) -> None:
    """MLflow stores absolute artifact paths, and has no call that changes them."""
    new = artifact_root(folder)
    for old in earlier_roots(database, folder):
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": new},
                )
            connection.execute("UPDATE experiment_tags SET value = ? WHERE key = ? AND value = ?", (new, ROOT_TAG, old))
