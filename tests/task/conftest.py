import threading
from contextlib import ExitStack

import pytest

from truthgap.task import Design, task_server


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recordings"


@pytest.fixture
def serve(folder):
    """Start a server on `folder`. It has its address in `url`; `stop` ends it before the test does."""
    with ExitStack() as running:

        def start(port=0, **design):
            server = task_server(folder, port=port, design=Design(**design))
            thread = threading.Thread(target=server.serve_forever, args=(0.01,))
            thread.start()
            server.url = f"http://127.0.0.1:{server.port}"
            server.stop = lambda: (server.shutdown(), thread.join())
            running.callback(server.stop)
            return server

        yield start
