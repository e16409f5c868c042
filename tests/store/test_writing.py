"""A batch written in one transaction is what MLflow's client would have written, as a server does."""

import math
import re
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import mlflow.data
import pandas as pd
import pytest
from refusals import refused
from round_trip import sweep_and_read_back

import truthgap
from truthgap.results.record import Record
from truthgap.store.connection import Store
from truthgap.store.reading import read_curves, read_file
from truthgap.store.ui import free_port, serving
from truthgap.store.writing import write_stack

DATA = {"dataset": "irisé 'x'", "data_source": "openml:61", "data_hash": "0123abc"}
FINE = Record(
    "fine",
    "a",
    {**DATA, "hidden": [3, 4], "rule_arguments.q": 0.7, "none": None},
    {"test_acc": 0.25, "undefined": math.nan},
    {"gap": [0.5, 0.25, 0.125], "memorised": [0.75, math.nan, math.nan]},
    {"truthgap.engine": "compiled"},
    {"model.npz": b"weights"},
    cpu_seconds=1.5,
)
RECORDS = [
    FINE,
    Record("diverged", "b", DATA, {"realised_noise_rate": 0.4}, diverged=True),
    replace(FINE, name="own table", hash="c", params={**DATA, "dataset": "mine", "data_source": "mine.csv"}, files={}),
]


@pytest.fixture(scope="module")
def served(new_store, tmp_path_factory):
    """A store and the port of its server, for tests that each keep to experiments of their own."""
    store, port = Store(new_store(tmp_path_factory.mktemp("served") / "store")), free_port(0)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as running:
        patch.setenv("PATH", str(Path(sys.executable).parent))  # or the server calls docker
        running.enter_context(serving(store, port, "secret"))
        patch.undo()
        yield store, port


def write_both_ways(store):
    """The experiments "batch" and "client", each with the same records."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.client, "create_run", None)
        written = {"batch": write_stack(store, store.experiment("batch"), RECORDS)}
        patch.setattr("truthgap.store.database._KNOWN_SCHEMAS", ())
        patch.setattr("truthgap.store.database.Database.add_runs", None)
        return written | {"client": write_stack(Store(store.folder), store.experiment("client"), RECORDS)}


def test_the_client_sees_the_same_runs_either_way(store):
    both_ways = write_both_ways(store)

    def seen(name):
        runs, found = both_ways[name], []
        for stored in runs:
            run = store.client.get_run(stored.run_id)
            assert (stored.status, stored.params, stored.metrics) == (
                run.info.status,
                run.data.params,
                run.data.metrics,
            )
            assert run.info.end_time - run.info.start_time == 1000 * stored.metrics.get("cpu_seconds", 0)
            whole = run.to_dictionary()
            whole["info"] |= dict.fromkeys(("start_time", "end_time", "experiment_id"))
            for key in run.data.metrics:
                whole[key] = sorted(
                    (each.step, each.value) for each in store.client.get_metric_history(stored.run_id, key)
                )
            for part in ("params", "metrics", "tags"):
                whole["data"][part] = sorted(whole["data"][part].items())
            whole["files"] = sorted(file.path for file in store.client.list_artifacts(stored.run_id))
            text = str(sorted(whole.items())).replace(
                store.client.get_experiment(stored.experiment_id).artifact_location, ""
            )
            found.append(text.replace(runs[0].run_id, "first").replace(stored.run_id, "own"))
        return found

    assert seen("batch") == seen("client")
    first = both_ways["batch"][0]
    assert first.metrics == {"test_acc": 0.25, "cpu_seconds": 1.5, "gap": 0.125, "memorised": 0.75}
    assert read_file(store, first, "model.npz") == b"weights"
    assert read_curves(store, both_ways["batch"])[first.run_id]["gap"].tolist() == FINE.curves["gap"]
    (given,) = store.client.get_run(first.run_id).inputs.dataset_inputs
    assert (given.dataset.name, given.dataset.digest) == (DATA["dataset"], DATA["data_hash"])
    assert mlflow.data.get_source(given).url == "https://www.openml.org/d/61"
    found = store.client.search_runs([first.experiment_id], "dataset.name = 'mine' and metrics.gap < 0.2")
    assert [run.info.run_name for run in found] == ["own table"]


def test_both_ways_fill_the_same_tables_and_columns(store, monkeypatch):
    def filled():
        with closing(sqlite3.connect(store.folder / "mlflow.db")) as database:
            query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
            columns = database.execute(query).fetchall()
            return {
                each: database.execute('SELECT count("{1}") FROM "{0}"'.format(*each)).fetchone()[0] for each in columns
            }

    experiments, counts = [store.experiment(name) for name in ("batch", "client")], [filled()]
    for experiment in experiments:
        write_stack(Store(), experiment, RECORDS)
        counts.append(filled())
        monkeypatch.setattr("truthgap.store.database._KNOWN_SCHEMAS", ())
    before, between, after = counts
    assert {key: between[key] - before[key] for key in before} == {key: after[key] - between[key] for key in before}


def test_a_tracking_server_holds_the_same_as_a_folder(served, tmp_path, monkeypatch):
    expected, (_, port) = sweep_and_read_back(tmp_path / "odd name #1 é"), served
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "secret")
    pd.testing.assert_frame_equal(sweep_and_read_back(f"http://127.0.0.1:{port}"), expected)


def test_the_ui_shows_the_same_runs_either_way(served, browser):
    (store, port), page, shown = served, browser.new_page(viewport={"width": 1600, "height": 1000}), {}
    page.set_default_timeout(120_000)
    for name, runs in write_both_ways(store).items():
        page.goto(store.link(runs[0].experiment_id, port=port, token="secret"))
        row = page.locator(f'.ag-row:has(a[href*="{runs[2].run_id}"])').first
        row.wait_for()
        cells = page.locator('.ag-cell[col-id*="Run Name"], .ag-cell[col-id*="Dataset"]').all_inner_texts()
        # A run's colour follows its id, and a cell is cut only once it has been laid out.
        shown[name] = sorted(re.sub("#[0-9a-f]{6}|…", "", cell).split() for cell in cells)
    assert shown["batch"] == shown["client"]
    assert ["own", "table"] in shown["batch"]
    assert any("(0123abc)" in cell for cell in shown["batch"])


def test_a_kill_inside_the_transaction_leaves_no_part_of_the_batch(store):
    script = """
import os, signal, sqlalchemy
from truthgap.results.record import Record
from truthgap.store.connection import Store
from truthgap.store.writing import write_stack

store = Store()
batch = [Record("run", str(n), curves={"gap": [0.5] * 1000}) for n in range(30)]  # more than SQLite keeps in memory
write_stack(store, store.experiment("toy"), batch[:2])
sqlalchemy.event.listen(store.database._engine, "commit", lambda _: os.kill(os.getpid(), signal.SIGKILL))
write_stack(store, store.experiment("toy"), batch[2:])
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    assert [run.tags["truthgap.hash"] for run in store.search([store.experiment("toy")])] == ["0", "1"]
    with closing(sqlite3.connect(store.folder / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM metrics").fetchone() == (2000,)


def test_what_mlflow_would_shorten_or_refuse_is_left_to_its_client(store):
    (run,) = write_stack(store, store.experiment("toy"), [replace(FINE, params={"long": "x" * 9000})])
    assert len(store.run(run.run_id).params["long"]) == 6000
    with pytest.raises(truthgap.UserError, match="a,b"):
        write_stack(store, store.experiment("toy"), [replace(FINE, params={"a,b": 1})])


def test_an_experiment_deleted_meanwhile_takes_no_runs(store):
    experiment = store.experiment("toy")
    store.client.delete_experiment(experiment)
    with refused("store_failed"):
        write_stack(store, experiment, RECORDS)
