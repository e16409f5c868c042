"""Keep a long job's peak memory near what it holds."""

import pyarrow


def release_memory() -> None:
    """Allocators keep what is freed, in pieces that the next step's arrays do not fit. Hand that to the system."""
    for pool in (pyarrow.default_memory_pool(), pyarrow.system_memory_pool()):
        pool.release_unused()
