"""MLflow's UI, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

import psutil
import requests

from truthgap.base.errors import UserError, setting
from truthgap.store.connection import HOME_VARIABLE, STUDIES, TOKEN_VARIABLE, UI_PORT, Store
from truthgap.store.folder import artifact_root

# Without these the server takes 2.4 GB instead of 0.4, and calls home.
LEAN_SERVER = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_ENABLE_ASSISTANT_SANDBOX": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_START_SECONDS = 180


def runs_links(store: Store, port: int | None = None, token: str = "") -> dict[str, str]:
    """Experiment -> a link to its runs, the latest sweep first."""
    experiments = sorted(store.experiments().items(), key=lambda each: each[0] == STUDIES)
    return {name: store.link(found, port=port, token=token) for name, found in experiments if name != "Default"}


def free_port(wanted: int | None, usual: int = UI_PORT) -> int:
    """The wanted port; without one the usual port or, if that is taken, any."""
    for port in [usual, 0] if wanted is None else [wanted]:
        with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise UserError(f"Port {wanted} is not free. Choose another with {setting('port')}.", "port_taken")


@contextmanager
def serving(store: Store, port: int, token: str) -> Iterator[subprocess.Popen[bytes]]:
    """The UI of a store, for those who have the `token`, from when it answers until the block ends."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--artifacts-destination", artifact_root(store.home), "--app-name", "truthgap"]
    environment = {**os.environ, **LEAN_SERVER, "MLFLOW_BACKEND_STORE_URI": store.uri}  # keeps a password out of `ps`
    environment[HOME_VARIABLE] = next(iter(runs_links(store).values()), "").partition("#")[2]
    environment[TOKEN_VARIABLE] = token
    with TemporaryFile() as log:
        server = psutil.Popen(command, env=environment, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise UserError(
                        f"MLflow's server did not start:\n{log.read().decode(errors='replace')[-1000:]}",
                        "server_failed",
                    )
                time.sleep(0.2)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    process.terminate()
            server.wait()


def _answers(port: int) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # no proxy for loopback
        return session.get(f"http://127.0.0.1:{port}/health", timeout=2).ok
    return False
