"""Save a long run after each epoch, so that it goes on from there and ends as if it had never stopped."""

import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from truthgap.base.io import atomic_path
from truthgap.models.learner import Learner
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.rule import Setup


class CannotResume(Exception):
    """A user's code holds state that a checkpoint cannot. Such a run starts again, which gives the same result."""


class Resumable(Protocol):
    def checkpoint(self) -> dict[str, Any]: ...

    def resume(self, saved: dict[str, Any]) -> None: ...


class Checkpoint(pl.Callback):
    """Of a learner and of the callbacks before it. It is written at most every `interval` seconds."""

    def __init__(self, path: Path, learner: Learner, callbacks: Sequence[Resumable], interval: float = 0) -> None:
        self._path, self._learner, self._callbacks, self._interval = path, learner, callbacks, interval
        self._started, self._written = time.process_time(), time.monotonic()
        self.resumed_epochs, self.earlier_seconds = 0, 0.0

    def resume(self) -> int:
        """Put the started learner and the callbacks where they were, and return the number of epochs done."""
        try:
            saved = torch.load(self._path, weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # none, or a damaged one
            return 0
        self._learner.resume(saved["learner"])
        for callback, state in zip(self._callbacks, saved["callbacks"], strict=True):
            callback.resume(_from_plain(state))
        self.resumed_epochs, self.earlier_seconds = saved["epochs"], saved["seconds"]
        return self.resumed_epochs

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        done = trainer.current_epoch + 1
        if done == trainer.max_epochs or trainer.should_stop or time.monotonic() - self._written < self._interval:
            return
        # A full or read-only disk costs the checkpoint, and not the run.
        with suppress(CannotResume, OSError):
            saved = {
                "epochs": done,
                "seconds": self.earlier_seconds + time.process_time() - self._started,
                "learner": self._learner.checkpoint(),
                "callbacks": [_to_plain(callback.checkpoint()) for callback in self._callbacks],
            }
            with atomic_path(self._path) as partial, partial.open("wb") as file, _as_os_error():
                torch.save(saved, file)
        self._written = time.monotonic()

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


@contextmanager
def _as_os_error() -> Iterator[None]:
    """torch reports a failed write as a RuntimeError, and a state that it cannot write as pickle does."""
    try:
        yield
    except (RuntimeError, AttributeError, pickle.PicklingError) as error:
        raise OSError(error) from error


# --- All that changes in a module while it trains: its tensors, and the plain attributes of users' classes.

_LIBRARIES = ("torch", "torchmetrics", "timm", "truthgap")
_CONSTANT = (Setup, NoiseKnowledge, Path, torch.device, torch.dtype)
_PLAIN = (Tensor, np.ndarray, np.generic, np.random.Generator, bool, int, float, str, bytes, type(None))


def snapshot_module(module: nn.Module, saved_elsewhere: Iterable[object]) -> dict[str, Any]:
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    known = {id(each) for each in (*tensors.values(), *module.modules(), *saved_elsewhere)}

    def is_known(value: object) -> bool:
        is_function = callable(value) and not isinstance(value, nn.Module)
        return id(value) in known or is_function or isinstance(value, _CONSTANT)

    attributes = {}
    for prefix, owner in module.named_modules():
        if type(owner).__module__.split(".")[0] in _LIBRARIES:
            continue
        for name, value in vars(owner).items():
            leaves = list(_leaves(value))
            if name in _inherited_names() or name.startswith("_hparams") or (leaves and all(map(is_known, leaves))):
                continue
            if any(is_known(leaf) or not isinstance(leaf, _PLAIN) for leaf in leaves):
                raise CannotResume(name)
            attributes[f"{prefix}.{name}"] = _to_plain(value)
    return {"tensors": {name: tensor.detach() for name, tensor in tensors.items()}, "attributes": attributes}


@torch.no_grad()
def restore_module(module: nn.Module, saved: dict[str, Any]) -> None:
    for path, value in (saved["tensors"] | _from_plain(saved["attributes"])).items():
        prefix, _, name = path.rpartition(".")
        owner = module.get_submodule(prefix)
        current = getattr(owner, name, None)
        # In place, since an optimiser or a rule may hold the same object.
        if isinstance(current, Tensor) and isinstance(value, Tensor):
            current.data = value
        elif isinstance(current, np.random.Generator) and isinstance(value, np.random.Generator):
            current.bit_generator.state = value.bit_generator.state
        elif path in saved["tensors"]:
            owner.register_buffer(name, value)
        else:
            setattr(owner, name, value)


@cache
def _inherited_names() -> frozenset[str]:
    return frozenset(vars(pl.LightningModule()))


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple, dict):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _to_plain(value: Any) -> Any:
    """NumPy's objects as what torch loads without unpickling."""
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return {"numpy generator": value.bit_generator.state}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"numpy array" if isinstance(value, np.ndarray) else "numpy number": torch.from_numpy(np.array(value))}
    if isinstance(value, np.ndarray | np.generic | np.random.Generator):
        raise CannotResume(type(value).__name__)
    if isinstance(value, dict):
        return {key: _to_plain(each) for key, each in value.items()}
    return type(value)(map(_to_plain, value)) if type(value) in (list, tuple) else value


def _from_plain(value: Any) -> Any:
    match value:
        case {"numpy generator": state}:
            rng = np.random.default_rng()
            rng.bit_generator.state = state
            return rng
        case {"numpy array": tensor}:
            return tensor.numpy()
        case {"numpy number": tensor}:
            return tensor.numpy()[()]
        case dict():
            return {key: _from_plain(each) for key, each in value.items()}
    return type(value)(map(_from_plain, value)) if type(value) in (list, tuple) else value
