import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from toys import config

import truthgap
from truthgap.analyses.run import archived
from truthgap.store.address import parse_address
from truthgap.store.connection import Store
from truthgap.store.results import DamagedResult


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def test_mlflows_variable_is_honoured_after_ours(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    monkeypatch.setenv("TRUTHGAP_STORE", "ours")
    assert [parse_address(given).title for given in ("given", None)] == ["given", "ours"]
    monkeypatch.delenv("TRUTHGAP_STORE")
    assert parse_address(None).uri == "http://127.0.0.1:9"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "s3://bucket")
    with pytest.raises(truthgap.UserError, match="comes from MLFLOW_TRACKING_URI"):
        parse_address(None)


@pytest.mark.parametrize(
    "given",
    ["my runs", "file:./my runs", "file:{}/my runs", "file://{}/my%20runs", "sqlite:///my runs/mlflow.db", "my runs/"],
)
def test_each_spelling_of_a_folder_is_that_folder(given, tmp_path):
    assert parse_address(given.format(tmp_path / "here")).folder == tmp_path / "here" / "my runs"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("127.0.0.1:5000", "Write http://127.0.0.1:5000"),
        ("localhost:5000/", "a host and a port"),
        ("arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/mine", "sagemaker-mlflow"),
        ("azureml://region/mlflow", "azureml-mlflow"),
        ("databricks-uc", "Unity Catalog"),
        ("s3://bucket/runs", "artifacts"),
        ("postgres://a:SECRET@host/db", "postgresql://"),
        ("gopher://a:SECRET@host", "no installed MLflow plugin"),
        ("sqlite://", "in memory"),
        ("http:/host", "names no host"),
        ("http://a:SE/CRET@host", "%2F"),
        ("http://a:12/CRET@host", "%2F"),
        ("postgresql://a:p@SECRET@host/db", "%40"),
    ],
)
def test_what_cannot_hold_runs_is_refused_by_name(given, cause):
    with pytest.raises(truthgap.UserError, match=cause) as refusal:
        parse_address(given)
    assert "CRET" not in str(refusal.value)


def test_a_file_store_is_refused_and_an_oddly_named_folder_of_the_release_still_opens(store, tmp_path):
    (tmp_path / "old" / "0").mkdir(parents=True)
    (tmp_path / "old" / "0" / "meta.yaml").touch()
    with pytest.raises(truthgap.UserError, match="migrate-filestore"):
        parse_address((tmp_path / "old").as_uri())
    shutil.copytree(store.folder, "127.0.0.1:5000")
    assert parse_address("127.0.0.1:5000").folder.name == "127.0.0.1:5000"


def test_databricks_places_its_own_artifacts_and_needs_a_path_for_a_name():
    address = parse_address("databricks://profile")
    address.check_experiment("/Users/someone/methods")
    assert (address.is_server, parse_address("databricks").folder) == (True, None)
    with pytest.raises(truthgap.UserError, match="/Users/"):
        address.check_experiment("methods")


@pytest.mark.parametrize(
    ("given", "title"),
    [
        ("postgresql://a:SE/CRET@host/db", "postgresql://host/db"),
        ("postgresql+psycopg://host:5432/db?user=a&password=SECRET", "postgresql+psycopg://host:5432/db"),
        ("mssql+pyodbc://?odbc_connect=PWD%3DSECRET", "mssql+pyodbc://"),
        ("http://a:p@SECRET@host:5000/mlflow", "http://host:5000/mlflow"),
        ("https://SECRET@host", "https://host"),
        ("https://host?token=SECRET", "https://host"),
    ],
)
def test_credentials_reach_no_title_and_no_message(given, title):
    address = parse_address(given)
    assert (address.title, address.uri) == (title, given)
    assert "CRET" not in address.scrubbed(f"Request to {given}/api failed for '{given[5:]}'")


def test_a_refusal_of_access_is_not_called_a_missing_run():
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(truthgap.UserError, match=r"refused access \(401\).*MLFLOW_TRACKING_TOKEN"):
            truthgap.load_model("0" * 32, store=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def test_a_read_only_store_is_read_after_a_move_and_left_untouched(store, tmp_path, monkeypatch):
    runs = truthgap.sweep(config(save_models=True)).runs
    moved = shutil.copytree(store.folder, tmp_path / "archive")
    shutil.rmtree(store.folder / "artifacts")
    before = {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()}
    access = os.access  # permissions would not stop a test that runs as root
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and "archive" not in str(path))
    assert sorted(truthgap.load_runs(store=moved)["run_id"]) == sorted(runs["run_id"])
    assert len(truthgap.load_model(runs["run_id"][0], store=moved).predictions) == 150
    with pytest.raises(truthgap.UserError, match="read-only"):
        truthgap.sweep(config(seeds=3), store=moved)
    assert {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()} == before


def test_a_damaged_figure_costs_only_itself(store, no_figures):
    whole = truthgap.analyze("theory")
    (stored,) = archived(Store())
    first, *others = whole.figures
    next(store.folder.rglob(f"{first}.svg")).write_text("")
    read = stored.result(store)
    assert (list(read.figures), read.values, first in read.notes[-1]) == (others, whole.values, True)
    next(store.folder.rglob("result.json")).unlink()
    with pytest.raises(DamagedResult):
        stored.result(store)
