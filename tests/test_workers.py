"""The pool of local workers."""

import time
from concurrent.futures import ThreadPoolExecutor

import dask

from truthgap.base.parallel import Pool


def test_a_worker_that_answers_nothing_for_a_while_is_kept():
    """As one does while it imports torch, with more data waiting for it than a socket holds."""
    shortest_timeout = {"distributed.comm.timeouts.tcp": "11s"}
    with dask.config.set(shortest_timeout), Pool(2) as pool, ThreadPoolExecutor() as threads:
        assert dict(pool.map(abs, [(-1,), (-2,)])) == {0: 1, 1: 2}
        client = pool._client
        slow, _ = client.nthreads()
        silence = threads.submit(client.run, time.sleep, 17, workers=[slow])
        time.sleep(1)
        waiting = client.submit(len, bytes(9_000_000), workers=[slow])
        silence.result()
        assert waiting.result(timeout=60) == 9_000_000
