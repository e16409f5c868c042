"""Compile the kernels once for all processes of a user, and load them from then on."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from truthgap.base.compiling import cache_folder, checked_cache, numba_setting
from truthgap.base.hashing import digest
from truthgap.models.adam import BETAS, EPSILON
from truthgap.models.compiled.layout import LAYER, Epoch, Objective, Training, Weights

_SOURCES = ("layout", "vectors", "passes", "gradients", "kernels")
_MESSAGE = "Compiling the training loop for this processor. That takes some seconds, once."
_IN_THIS_PROCESS = threading.Lock()


class Kernels(NamedTuple):
    run_forward: Callable[..., None]
    run_likeliest: Callable[..., None]
    run_step: Callable[..., None]
    run_epoch: Callable[..., None]


class Locator:
    """Tells numba where the kernels are kept.

    Its own locators notice a change only in the file of the function itself, and not in those that it calls.
    """

    @classmethod
    def from_function(cls, _function: object, _file: str) -> "Locator":
        return cls()

    def ensure_cache_path(self) -> None:
        """`folder` has made it."""

    def get_cache_path(self) -> str:
        return str(folder())

    def get_source_stamp(self) -> str:
        return _version()

    def get_disambiguator(self) -> str:
        return "kernel"


@cache
def kernels() -> Kernels:
    """Processes that start together wait for the first, and load what it has compiled."""
    if (kept := folder()) is None:
        _say(f"{_MESSAGE.removesuffix(', once.')}. Set NUMBA_CACHE_DIR to a folder that you can write to keep it.")
        return _build(keep=False)
    with _IN_THIS_PROCESS, checked_cache(kept) as is_compiled:
        if not is_compiled:
            _say(_MESSAGE)
        try:
            return _build(keep=True)
        except OSError:  # the disk is full
            return _build(keep=False)


@cache
def folder() -> Path | None:
    return cache_folder(_version())


@cache
def _version() -> str:
    """Of all that decides the machine code."""
    from numba.core.registry import cpu_target

    sources = [Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8") for name in _SOURCES]
    processor = cpu_target.target_context.codegen().magic_tuple()
    return digest(sources, BETAS, EPSILON, version("numba"), sys.implementation.cache_tag, processor)[:16]


def _build(*, keep: bool) -> Kernels:
    from numba import njit

    from truthgap.models.compiled import kernels as source

    options: dict[str, Any] = {"cache": keep, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with numba_setting("CACHE_LOCATOR_CLASSES", f"{__name__}.Locator"):
        return Kernels(**{name: njit(each, **options)(getattr(source, name)) for name, each in _signatures().items()})


def _signatures() -> dict[str, tuple[Any, ...]]:
    from numba import from_dtype, types

    def floats(axes: int) -> Any:
        return types.Array(types.float32, axes, "C")

    def integers(axes: int) -> Any:
        return types.Array(types.int64, axes, "C")

    def record(kind: type, *fields: Any) -> Any:
        return types.NamedTuple(fields, kind)

    whole, doubles = types.int64, types.Array(types.float64, 2, "C")
    weights = record(Weights, types.Array(from_dtype(LAYER), 1, "C"), floats(2), integers(2), floats(2))
    training = record(
        Training, floats(2), floats(2), floats(1), types.float64, floats(2), floats(1), floats(3), floats(3), floats(1)
    )
    epoch = record(Epoch, floats(2), integers(1), integers(2), integers(2), whole, whole)
    objective = record(Objective, whole, whole, doubles, floats(3), doubles, integers(2))
    return {
        "run_forward": (
            *(weights, integers(1), floats(2), integers(1), integers(1)),
            *(floats(3), integers(1), floats(1), floats(3)),
        ),
        "run_likeliest": (floats(3), integers(2), types.Array(types.bool_, 1, "C"), floats(1)),
        "run_step": (weights, training, floats(3), whole, floats(2), integers(2), floats(3)),
        "run_epoch": (weights, training, epoch, objective, whole),
    }


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
