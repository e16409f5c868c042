"""Whatever stops a sweep, finished runs are kept and none is doubled."""

import os
import signal
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest
import sqlalchemy
from processes import config_file, n_finished, running, wait_until
from refusals import refused
from toys import config

import truthgap
from truthgap.store.ui import free_port
from truthgap.sweeps.hardware import versions

# Eight stacks, since the members of one share a learning rate. Wide enough to be caught between two.
WIDE = [{"name": "dense", "hidden": [768, 512], "learning_rate": n / 1000} for n in range(1, 9)]
MANY = config(models=WIDE, seeds=3, epochs=16)
RESULTS = ["variant", "seed", "aug_norm", "val_acc", "test_acc", "matched_aug_norm"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    truthgap.sweep(MANY, store=folder, workers=1)
    return truthgap.load_runs(store=folder)[RESULTS]


def assert_whole(store, undisturbed):
    pd.testing.assert_frame_equal(truthgap.load_runs()[RESULTS], undisturbed, check_exact=True)
    assert [run.status for run in store.search([store.experiment("toy")], kind="run")] == ["FINISHED"] * 24


def test_a_stopped_sweep_resumes(store, tmp_path, undisturbed):
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before = n_finished(store)
        with running("sweep", config_file(tmp_path, MANY), "--workers", 1) as sweep:
            wait_until(lambda before=before: n_finished(store) > before, sweep)
            os.killpg(sweep.pid, stop)
            assert "Traceback" not in sweep.stdout.read()
            assert sweep.wait() == status
    kept = set(truthgap.load_runs()["run_id"])
    description = store.client.get_experiment_by_name("toy").tags["mlflow.note.content"]
    assert ("was killed" if stop == signal.SIGKILL else f"are of {len(kept)} runs") in description
    assert truthgap.sweep(MANY, workers=1).n_trained == 24 - len(kept) > 0
    assert kept < set(truthgap.load_runs()["run_id"])
    assert_whole(store, undisturbed)


def test_a_dead_worker_and_a_second_sweep_do_no_harm(store, tmp_path, undisturbed):
    with running("sweep", config_file(tmp_path, MANY), "--workers", 2) as sweep:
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
    assert 0 < truthgap.sweep(MANY, workers=1).n_trained < 24
    assert_whole(store, undisturbed)


def test_a_dask_cluster_gives_the_same_results_through_every_mishap(store, tmp_path, undisturbed, monkeypatch):
    from distributed import Client

    def start_worker(name):
        with monkeypatch.context() as patch:
            patch.setenv("TRUTHGAP_STORE", str(tmp_path / "not for workers"))
            own = ["--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
            return processes.enter_context(running("worker", address, *own, *loopback, module="dask"))

    address, loopback = (
        f"tcp://127.0.0.1:{free_port(0)}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    command = ["sweep", config_file(tmp_path, MANY), "--scheduler", address]
    with ExitStack() as processes:
        processes.enter_context(running("scheduler", *loopback, "--port", address.rpartition(":")[2], module="dask"))
        first = start_worker("first")
        client = processes.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(1, timeout=120)
        with running(*command) as coordinator:  # which is killed as the block ends
            wait_until(lambda: n_finished(store) >= 1, coordinator)
        with running(*command) as coordinator:
            before = n_finished(store)
            wait_until(lambda: n_finished(store) > before, coordinator)
            first.kill()
            assert n_finished(store) < 24
            start_worker("added")
            assert coordinator.wait() == 0, coordinator.stdout.read()
        assert_whole(store, undisturbed)
        assert not (tmp_path / "not for workers").exists()

        search = config(name="search", models=["sparse_residual"], search={"alpha": [0, 1]}, trials=2, fresh_seeds=2)
        assert truthgap.tune(search, scheduler=address).values == truthgap.tune(search, store=tmp_path / "local").values

        monkeypatch.setitem(versions(), "source", "edited")
        with refused("worker_mismatch"):
            truthgap.sweep(MANY, scheduler=address)


def test_a_missing_scheduler_is_a_clear_error(store, monkeypatch):
    monkeypatch.setattr("truthgap.base.parallel.CONNECT_SECONDS", 0.3)
    with refused("scheduler_unreachable"):
        truthgap.sweep(config(), scheduler=f"tcp://127.0.0.1:{free_port(0)}")
