"""Seed the global random generators that users' code draws from, and give the caller's back afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def own_random_state(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Within it, the generators of Python, NumPy and torch start from `seed`. Of GPUs, only `device` is seeded."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # All that are in use, since users' code may call torch.manual_seed, which seeds every device.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=gpus, device_type="cuda"):
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed % 2**32)
                torch.default_generator.manual_seed(seed)
                if device is not None and device.type == "cuda":
                    torch.cuda.default_generators[device.index].manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
