"""Measure how far a learner follows noisy feedback instead of the truth."""

import random
import sys
from importlib.metadata import version

import lazy_loader

from truthgap._moved import OldNames

# Bound now: the first import of the package `truthgap.audit` would otherwise take the function's name.
from truthgap.audit import audit as audit

__version__ = version("truthgap")
# The public names are in __init__.pyi. Each loads on first use, because torch and MLflow take seconds to import.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
sys.meta_path.append(OldNames())


def __getattr__(name: str) -> object:
    # Some libraries draw random numbers while they are imported, which would shift a stream that the caller has seeded.
    state = random.getstate()
    try:
        return _load(name)
    finally:
        random.setstate(state)
