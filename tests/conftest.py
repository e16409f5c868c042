import gc
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# Test processes run side by side, where threads within each only wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(20_000)  # as the command line does

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# What libraries read from the installation anew for each Trainer and each store, in 30 ms or more.
ASKED_AGAIN_AND_AGAIN = {
    "lightning_fabric.utilities.registry": "entry_points",
    "mlflow.store.db.utils": "_get_latest_schema_revision",
}


def pytest_collection_finish():
    for name, function in ASKED_AGAIN_AND_AGAIN.items():
        if hasattr(module := sys.modules.get(name), function):
            setattr(module, function, cache(getattr(module, function)))
    gc.freeze()  # the libraries' millions of objects, which each full collection would visit


@pytest.fixture(scope="session", autouse=True)
def _sealed_environment(tmp_path_factory, pytestconfig):
    """No test fetches data, or touches the developer's own store, cache or mirror."""
    home = tmp_path_factory.mktemp("home")
    # In pytest's cache, so that its workers and subprocesses, and later test runs, share one compilation.
    kernels = pytestconfig.cache.mkdir("kernels") if hasattr(pytestconfig, "cache") else home / "kernels"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(kernels))
        patch.delenv("TRUTHGAP_DATA", raising=False)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("TRUTHGAP_ENGINE", raising=False)
        patch.setenv("TRUTHGAP_OFFLINE", "1")
        patch.setenv("TRUTHGAP_CACHE", str(home / "cache"))
        patch.setenv("TRUTHGAP_STORE", str(home / "store"))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


@pytest.fixture(autouse=True)
def _no_tracking_uri(monkeypatch):
    """`mlflow.set_tracking_uri` in an earlier test leaves it in the environment."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def truthgap_cli(monkeypatch, capsys):
    """Run the command line in this process: `status, out, err = truthgap_cli("list")`."""
    from truthgap.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["truthgap", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def _chromium():
    """Not for the session: while Playwright runs, this thread can start no other event loop."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    from playwright.sync_api import sync_playwright

    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def browser(_chromium):
    """Pages share nothing with those of an earlier test, since each has a context of its own."""
    yield _chromium
    for context in _chromium.contexts:
        context.close()


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    from truthgap.store.connection import Store

    return Store(tmp_path_factory.mktemp("empty")).folder


@pytest.fixture(scope="session")
def new_store(_empty_store):
    """Makes a store in a folder, and gives that back. Copied, since MLflow takes seconds to make a database."""

    def make(folder):
        folder.mkdir()
        shutil.copy(_empty_store / "mlflow.db", folder)
        return folder

    return make


@pytest.fixture
def store(new_store, tmp_path, monkeypatch):
    """A new store that is also the default one."""
    from truthgap.store.connection import Store

    monkeypatch.setenv("TRUTHGAP_STORE", str(new_store(tmp_path / "store")))
    return Store()


@pytest.fixture
def no_figures(monkeypatch):
    """Skip rendering, which is most of a small study's time."""
    monkeypatch.setattr(
        "truthgap.results.figures.Figure.of", classmethod(lambda cls, axes, caption: cls(caption, "<svg></svg>", b""))
    )
