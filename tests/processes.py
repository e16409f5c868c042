"""Run the command line as its own process, to interrupt or kill it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import yaml


@contextmanager
def running(*arguments, module="truthgap"):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    # A shell's background job ignores Ctrl-C, and so would its children.
    hear_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, preexec_fn=hear_interrupts, **output) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def n_finished(store):
    return sum(run.status == "FINISHED" for run in store.search(list(store.experiments().values()), kind="run"))


def config_file(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"
