"""Run the command line as its own process, to interrupt or kill it."""

import multiprocessing
import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import yaml


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "truthgap", *map(str, arguments)]
    # A shell's background job ignores Ctrl-C, and so would its children.
    hear_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, preexec_fn=hear_interrupts, **output) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def forked(*arguments, module="truthgap"):
    """As `running`, from a process that has done nothing but import the libraries, which takes ten seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    folders = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(folders)):
        forkserver.ensure_running()
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_run_module, args=(module, list(map(str, arguments)), dict(os.environ), writer))
    with writer:
        process.start()
    with reader, open(reader.fileno(), closefd=False) as output:
        try:
            yield _Forked(process, output)
        finally:
            process.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()


def _run_module(module, arguments, environment, output):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.stdout, sys.stderr = (os.fdopen(stream, "w", buffering=1) for stream in (1, 2))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


class _Forked:
    """What the tests use of `subprocess.Popen`."""

    def __init__(self, process, output):
        self._process, self.pid, self.kill, self.stdout = process, process.pid, process.kill, output

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()


def wait_until(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def n_finished(store):
    """Asked for again and again, so in one small query."""
    query = """SELECT count(*) FROM runs JOIN tags USING (run_uuid)
        WHERE status = 'FINISHED' AND lifecycle_stage = 'active' AND key = 'truthgap.kind' AND value = 'run'"""
    with closing(sqlite3.connect(store.folder / "mlflow.db", timeout=60)) as database:
        return database.execute(query).fetchone()[0]


def config_file(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"
