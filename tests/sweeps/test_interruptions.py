"""Whatever stops a sweep or a search, finished runs are kept and none is doubled."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psutil
import pytest
import sqlalchemy
from processes import config_file, forked, n_finished, wait_until
from refusals import refused
from sweeps.test_search import load
from toys import config

import truthgap
from truthgap.store.ui import free_port
from truthgap.sweeps.hardware import versions

# Eight stacks, since the members of one share a learning rate. Wide enough to be caught between two.
WIDE = [{"name": "dense", "hidden": [512, 384], "learning_rate": n / 1000} for n in range(1, 9)]
# Workers also get a user's loss, from a file that they have never seen, and an estimator.
OWN_LOSS = {"name": "floored", "rule": f"{Path(__file__).parents[2] / 'examples/own_method/my_loss.py'}:floored"}
MANY = config(models=[*WIDE, OWN_LOSS, {"name": "random_forest", "n_estimators": 5}], seeds=3, epochs=16)
N_RUNS = 30
RESULTS = ["variant", "seed", "aug_norm", "val_acc", "test_acc", "matched_aug_norm"]
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, new_store):
    folder = new_store(tmp_path_factory.mktemp("undisturbed") / "store")
    truthgap.sweep(MANY, store=folder, workers=1)
    return truthgap.load_runs(store=folder)[RESULTS]


def assert_whole(store, undisturbed):
    pd.testing.assert_frame_equal(truthgap.load_runs()[RESULTS], undisturbed, check_exact=True)
    assert [run.status for run in store.search([store.experiment("toy")], kind="run")] == ["FINISHED"] * N_RUNS


def test_a_stopped_sweep_resumes(store, tmp_path, undisturbed):
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before = n_finished(store)
        with forked("sweep", config_file(tmp_path, MANY), "--workers", 1) as sweep:
            wait_until(lambda before=before: n_finished(store) > before, sweep)
            os.killpg(sweep.pid, stop)
            assert "Traceback" not in sweep.stdout.read()
            assert sweep.wait() == status
    kept = set(truthgap.load_runs()["run_id"])
    description = store.client.get_experiment_by_name("toy").tags["mlflow.note.content"]
    assert ("was killed" if stop == signal.SIGKILL else f"are of {len(kept)} runs") in description
    assert truthgap.sweep(MANY, workers=1).n_trained == N_RUNS - len(kept) > 0
    assert kept < set(truthgap.load_runs()["run_id"])
    assert_whole(store, undisturbed)


def test_a_dead_worker_and_a_second_sweep_do_no_harm(store, tmp_path, undisturbed):
    with forked("sweep", config_file(tmp_path, MANY), "--workers", 2) as sweep:
        wait_until(lambda: n_finished(store) >= 1, sweep)
        next(child for child in psutil.Process(sweep.pid).children() if "spawn_main" in str(child.cmdline())).kill()
        assert truthgap.sweep(config(name="beside", datasets=["sklearn:wine"]), workers=1).n_trained == 2
        assert truthgap.sweep(MANY).n_trained == 0  # it waits for the first, and finds all done
        assert sweep.wait() == 0, sweep.stdout.read()
    store.client.delete_experiment(store.experiment("beside"))
    assert_whole(store, undisturbed)


def test_a_full_disk_is_one_message_and_loses_nothing(store, truthgap_cli, tmp_path, undisturbed):
    def limit(connection, *_):
        """SQLite then fails as it does on a full disk."""
        connection.execute(f"PRAGMA max_page_count = {(store.folder / 'mlflow.db').stat().st_size // 4096 + 150}")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", limit)
    try:
        status, _, err = truthgap_cli("sweep", config_file(tmp_path, MANY), "--workers", 1)
    finally:
        sqlalchemy.event.remove(sqlalchemy.pool.Pool, "checkout", limit)
        store.client._tracking_client.store.engine.dispose()
    assert (status, "disk is full" in err) == (2, True)
    assert 0 < truthgap.sweep(MANY, workers=1).n_trained < N_RUNS
    assert_whole(store, undisturbed)


def test_a_dask_cluster_gives_the_same_results_through_every_mishap(
    store, new_store, tmp_path, undisturbed, monkeypatch
):
    from distributed import Client

    def start_worker(name):
        with monkeypatch.context() as patch:
            patch.setenv("TRUTHGAP_STORE", str(tmp_path / "not for workers"))
            own = ["--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
            return processes.enter_context(forked("worker", address, *own, *loopback, module="dask"))

    address, loopback = (
        f"tcp://127.0.0.1:{free_port(0)}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    command = ["sweep", config_file(tmp_path, MANY), "--scheduler", address]
    with ExitStack() as processes:
        processes.enter_context(forked("scheduler", *loopback, "--port", address.rpartition(":")[2], module="dask"))
        first = start_worker("first")
        client = processes.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(1, timeout=120)
        with forked(*command) as coordinator:  # which is killed as the block ends
            wait_until(lambda: n_finished(store) >= 1, coordinator)
        with forked(*command) as coordinator:
            before = n_finished(store)
            wait_until(lambda: n_finished(store) > before, coordinator)
            first.kill()
            assert n_finished(store) < N_RUNS
            start_worker("added")
            assert coordinator.wait() == 0, coordinator.stdout.read()
        assert_whole(store, undisturbed)
        assert not (tmp_path / "not for workers").exists()

        search = config(name="search", models=["sparse_residual"], search={"alpha": [0, 1]}, trials=2, fresh_seeds=2)
        local = truthgap.tune(search, store=new_store(tmp_path / "local"))
        assert truthgap.tune(search, scheduler=address).values == local.values

        monkeypatch.setitem(versions(), "source", "edited")
        with refused("worker_mismatch"):
            truthgap.sweep(MANY, scheduler=address)


def test_a_killed_search_continues_extends_and_refuses_another_space(store, tmp_path):
    slow = config(
        models=["sparse_residual"], search={"alpha": [0.01, 1.0]}, trials=8, batch=2, fresh_seeds=3, epochs=30
    )
    with forked("tune", config_file(tmp_path, slow)) as search:
        wait_until(lambda: n_finished(store) >= 5, search)
    journal = store.folder / "searches" / "toy.log"
    with journal.open("ab") as file:
        file.write(b'{"op_code": 5, "wor')  # as a kill in mid-write leaves it
    journal.with_suffix(".log.lock").touch()

    resumed, whole = truthgap.tune(slow), truthgap.tune(slow, name="whole")
    assert [(t.state, t.params, t.value) for t in load(resumed).trials] == [
        (t.state, t.params, t.value) for t in load(whole, "whole").trials
    ]
    assert truthgap.load_runs("toy").groupby("trial").size().tolist() == [2] * 8

    extended = truthgap.tune(slow, trials=10)
    assert len({trial.params["alpha"] for trial in load(extended).trials}) == extended.values["n_trials"] == 10
    assert extended.values["best_value"] == load(extended).best_value >= resumed.values["best_value"]
    with pytest.raises(truthgap.UserError, match=r"search space was .*1\.0.* is now .*2\.0"):
        truthgap.tune(slow, search={"alpha": [0.01, 2]})


def test_a_missing_scheduler_is_a_clear_error(store, monkeypatch):
    monkeypatch.setattr("truthgap.base.parallel.CONNECT_SECONDS", 0.3)
    with refused("scheduler_unreachable"):
        truthgap.sweep(config(), scheduler=f"tcp://127.0.0.1:{free_port(0)}")
