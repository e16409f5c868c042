"""Looking at a store changes nothing in it, and only a store that truthgap made is ever migrated."""

import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command
from mlflow import MlflowClient
from mlflow.store.db import utils as mlflow_db
from mlflow.store.tracking.dbmodels.initial_models import Base
from postgres import postgresql
from refusals import refused
from toys import config

import truthgap
from truthgap.analyses.run import archived
from truthgap.store.connection import Store

OF_MLFLOW_2_22, OF_MLFLOW_3_18 = "0584bdc529eb", "f4a9b2c7d1e6"
pytestmark = pytest.mark.usefixtures("no_figures")


def execute(uri, *statements):
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).begin() as connection:
        results = [connection.exec_driver_sql(statement) for statement in statements]
        return results[-1].scalar() if results[-1].returns_rows else None


def make_database(uri, revision, experiment_tag):
    """By MLflow's own migrations, with one experiment."""
    engine, settings = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool), mlflow_db._get_alembic_config(uri)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, revision)
    execute(
        uri,
        "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage) "
        "VALUES (0, 'Default', '/a/0', 'active'), (7, 'old', '/a/7', 'active')",
        f"INSERT INTO experiment_tags (key, value, experiment_id) VALUES ('{experiment_tag}', '', 7)",
    )


def schema_of(uri):
    tables = sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).get_table_names()
    return execute(uri, "SELECT version_num FROM alembic_version"), len(tables)


def content_of(folder):
    """A log that SQLite keeps beside a database while it is open is empty unless something was written."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm")]
    return {path: path.read_bytes() for path in files if path.stat().st_size}


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/mlflow.db"
    else:
        with postgresql() as uri:
            yield uri


@pytest.mark.parametrize("revision", [OF_MLFLOW_2_22, OF_MLFLOW_3_18])
def test_a_teams_older_database_is_refused_by_name_and_left_as_it_is(empty_database, revision, truthgap_cli, tmp_path):
    if revision == mlflow_db._get_latest_schema_revision():
        pytest.skip("the installed MLflow has this schema")
    make_database(empty_database, revision, "team")
    before = schema_of(empty_database)
    for arguments in (["list"], ["sweep", "bundled"], ["report", "--out", tmp_path / "r.html"], ["ui"]):
        _, out, err = truthgap_cli(*arguments, "--store", empty_database)
        assert revision in out + err
    assert schema_of(empty_database) == before


def test_a_database_that_only_truthgap_used_is_migrated_after_a_backup(empty_database):
    if mlflow_db._get_latest_schema_revision() == OF_MLFLOW_3_18:
        pytest.skip("the installed MLflow has this schema")
    make_database(empty_database, OF_MLFLOW_3_18, "truthgap.described")
    store = Store(empty_database)
    (backup,) = store.home.glob(f"*{OF_MLFLOW_3_18}.backup")
    assert (schema_of(empty_database)[0], "old" in store.experiments()) == (
        mlflow_db._get_latest_schema_revision(),
        True,
    )
    if store.folder:
        assert schema_of(f"sqlite:///{backup}")[0] == OF_MLFLOW_3_18
    else:
        assert backup.read_bytes().startswith(b"PGDMP")


def test_a_folder_of_the_last_release_is_shared_with_mlflows_own_client(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "release" / "43f866e" / "store.zip") as archive:
        archive.extractall(tmp_path)
    MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").create_experiment("by the server")  # which migrates it
    assert truthgap.sweep(config(name="after"), store=tmp_path).n_trained == 2
    assert {"toy", "by the server", "after"} <= Store(tmp_path).experiments().keys()


def test_a_store_of_a_newer_mlflow_is_refused_with_the_upgrade(store):
    execute(store.uri, "UPDATE alembic_version SET version_num = 'abcdef012345'")
    with pytest.raises(truthgap.UserError, match=r"abcdef012345.*pip install --upgrade mlflow"):
        truthgap.load_runs()


def test_no_tables_are_added_to_a_database_that_is_only_looked_at(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = content_of(tmp_path)
    with refused("missing_store"):
        truthgap.load_runs(store=f"sqlite:///{tmp_path}/shop.db")
    assert content_of(tmp_path) == before


def test_an_old_file_store_in_the_default_place_is_not_written_to(tmp_path, monkeypatch):
    (tmp_path / "mlruns" / "0").mkdir(parents=True)
    (tmp_path / "mlruns" / "0" / "meta.yaml").write_text("name: Default")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRUTHGAP_STORE")
    with pytest.raises(truthgap.UserError, match="file store"):
        truthgap.sweep(config())
    assert [path.name for path in (tmp_path / "mlruns").iterdir()] == ["0"]


def test_analysing_another_store_writes_only_to_ones_own(store, tmp_path, truthgap_cli):
    truthgap.sweep(config(), store=shutil.copytree(store.folder, tmp_path / "made"))
    execute(f"sqlite:///{tmp_path}/made/mlflow.db", "PRAGMA wal_checkpoint(TRUNCATE)")
    theirs = shutil.copytree(tmp_path / "made", tmp_path / "theirs")
    before = content_of(theirs)
    assert truthgap_cli("analyze", "networks", theirs, "--store", store.folder)[0] == 0
    assert [each.result(store).values["n_runs"] for each in archived(store)] == [2]
    assert content_of(theirs) == before


def test_a_report_of_other_peoples_runs_stores_nothing_among_them(store, tmp_path):
    store.client.create_run(store.client.create_experiment("theirs"))
    truthgap.write_report(tmp_path / "report.html")
    assert store.experiments().keys() == {"Default", "theirs"}
