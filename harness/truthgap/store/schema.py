"""Check a database's schema before MLflow sees it.

MLflow migrates a database for good as soon as a client opens it, which locks its owner's older MLflow out. So only a
store that truthgap made is migrated, after a backup, and any other revision is refused.
"""

import logging
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import mlflow
import sqlalchemy
from alembic.script import ScriptDirectory
from mlflow.store.db import utils as mlflow_db

from truthgap.base.errors import UserError, setting
from truthgap.base.io import atomic_path
from truthgap.store.folder import ROOT_TAG, database_uri

State = Literal["empty", "current", "outdated"]
# No release of truthgap has made a store of an earlier revision.
_FIRST_REVISION = "f4a9b2c7d1e6"
_OUR_EXPERIMENTS = """
    SELECT experiment_id FROM experiment_tags WHERE {key} LIKE '%truthgap%'
    UNION SELECT experiment_id FROM runs JOIN tags ON runs.run_uuid = tags.run_uuid WHERE tags.{key} = 'truthgap.kind'
"""


def check_schema(uri: str, title: str) -> State:
    """Read the database's revision, and change nothing. Only a store that truthgap made can be `outdated`."""
    with _engine(uri).connect() as connection:
        tables = set(sqlalchemy.inspect(connection).get_table_names())
        if not tables & {"alembic_version", "experiments", "runs"}:
            return "empty"
        if not {"alembic_version", "experiments", "runs"} <= tables:
            raise UserError(
                f"{title} holds the tables of another program. Name another place with {setting('store')}.",
                "foreign_database",
            )
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        known = _revisions()
        if revision == known[0]:
            return "current"
        if revision in known[: known.index(_FIRST_REVISION) + 1] and _made_by_truthgap(connection):
            return "outdated"
    ours = f"truthgap's MLflow {mlflow.__version__} uses {known[0]}"
    serve = (
        "serve it with the MLflow that wrote it (`mlflow server --backend-store-uri URI`), and give truthgap that "
        "server's address, such as http://127.0.0.1:5000"
    )
    if revision in known:
        raise UserError(
            f"{title} has the schema {revision} of an older MLflow, and {ours}. It was left as it is, since a "
            f"migration would lock the older MLflow out. To use it, {serve}. Or copy it, and migrate the copy "
            "with `mlflow db upgrade URI`.",
            "older_schema",
            revision=revision,
        )
    raise UserError(
        f"{title} has the schema {revision} of a newer MLflow, and {ours}. It was left as it is. "
        f"Run `pip install --upgrade mlflow` where truthgap is installed. Or {serve}.",
        "newer_schema",
        revision=revision,
    )


def migrate_with_backup(uri: str, title: str, file: Path | None, home: Path) -> None:
    """Bring an `outdated` store to the installed MLflow's schema. `file` is its database, if that is SQLite."""
    with _engine(uri).connect() as connection:
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    folder, name = (file.parent, file.name) if file else (home, "database")
    backup = folder / f"{name}.{revision}.backup"
    while backup.exists():
        backup = backup.with_name(f"{backup.name}.later")
    if file:
        _migrate_sqlite(file, backup, title)
    else:
        _dump_postgresql(uri, backup, title)
        migrate(uri)
    logging.getLogger("truthgap").warning(
        "Migrated the store %s to the schema of MLflow %s. Its backup is %s.", title, mlflow.__version__, backup
    )


def migrate(uri: str) -> None:
    """What `mlflow db upgrade` does."""
    mlflow_db._upgrade_db(_engine(uri))


def _migrate_sqlite(file: Path, backup: Path, title: str) -> None:
    """A kill during a migration ruins a database, so a copy is migrated, and copied back in one transaction."""
    with closing(sqlite3.connect(file, timeout=60)) as original, TemporaryDirectory(dir=file.parent) as scratch:
        (commits_before,) = original.execute("PRAGMA data_version").fetchone()
        with atomic_path(backup) as partial, closing(sqlite3.connect(partial)) as copy:
            original.backup(copy)
            shutil.copymode(file, partial)
        migrated = Path(shutil.copy(backup, scratch))
        migrate(database_uri(migrated))
        if original.execute("PRAGMA data_version").fetchone() != (commits_before,):
            raise UserError(
                f"{title} needs a migration, but another program is writing to it. Wait for it to end.", "store_busy"
            )
        with closing(sqlite3.connect(migrated)) as copy:
            copy.backup(original)


def _dump_postgresql(uri: str, backup: Path, title: str) -> None:
    url = sqlalchemy.make_url(uri)
    by_hand = f"{title} needs a migration. Back it up, then run `mlflow db upgrade URI`."
    if url.get_backend_name() != "postgresql" or not shutil.which("pg_dump"):
        raise UserError(by_hand, "backup_failed")
    # The password goes in the environment, where other users cannot see it.
    password = url.password or url.query.get("password")
    environment = os.environ | ({"PGPASSWORD": str(password)} if password else {})
    address = url._replace(drivername="postgresql", password=None).difference_update_query(["password"])
    with atomic_path(backup) as partial:
        partial.touch(0o600)
        command = ["pg_dump", "--no-password", "--format=custom", f"--file={partial}", f"--dbname={address}"]
        if subprocess.run(command, env=environment, capture_output=True, check=False).returncode:
            raise UserError(f"pg_dump failed. {by_hand}", "backup_failed")


def _made_by_truthgap(connection: sqlalchemy.Connection) -> bool:
    """Whether it is a folder that truthgap laid out, or a database that nothing else has used."""
    key = connection.dialect.identifier_preparer.quote("key")

    def column(query: str) -> set[object]:
        return set(connection.scalars(sqlalchemy.text(query.format(key=key))))

    default_location = column("SELECT artifact_location FROM experiments WHERE experiment_id = 0")
    roots = column(f"SELECT value FROM experiment_tags WHERE {{key}} = '{ROOT_TAG}'")
    if any(f"{root}/0" in default_location for root in roots):
        return True
    if any(str(location).startswith("mlflow-artifacts:") for location in default_location):  # a server made it
        return False
    used = column("SELECT experiment_id FROM experiments WHERE experiment_id != 0 UNION SELECT experiment_id FROM runs")
    if not used:
        return any(str(location).endswith("/artifacts/0") for location in default_location)
    return used <= column(_OUR_EXPERIMENTS) and not column("SELECT name FROM registered_models")


@cache
def _revisions() -> list[str]:
    """Those that the installed MLflow knows, its own first."""
    scripts = ScriptDirectory.from_config(mlflow_db._get_alembic_config(db_url=""))
    return [script.revision for script in scripts.walk_revisions()]


def _engine(uri: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
