"""A user's own `nn.Module` as an architecture, named `package.module:Class` or `file.py:Class`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import JsonValue
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from truthgap.declarations import Declaration
from truthgap.errors import UserError
from truthgap.hashing import digest_path
from truthgap.models.layers import Generators, Networks


class Settings(Declaration):
    arguments: dict[str, JsonValue] = {}


class OwnArchitecture:
    """Has what a module of `architectures` exports."""

    Settings = Settings
    PER_NETWORK = ()

    def __init__(self, path: str, folder: Path) -> None:
        self.path = path
        self.factory, source = _import(path, folder)
        self.VERSION = digest_path(source)  # an edit to the user's file makes its runs new ones

    def build(self, settings: Sequence[Any], n_features: int, n_classes: int, generators: Generators) -> Networks:
        modules = []
        try:
            for each, rng in zip(settings, generators, strict=True):
                with torch.random.fork_rng(devices=[]):
                    torch.manual_seed(int(rng.integers(2**63)))
                    modules.append(self.factory(n_features, n_classes, **each.arguments))
            return _OwnNetworks(modules, n_features, n_classes)
        except Exception as error:
            raise UserError(
                f"{self.path}({n_features}, {n_classes}) must give an nn.Module that maps rows of {n_features} "
                f"features to {n_classes} logits: {error}"
            ) from error


class _OwnNetworks(Networks):
    def __init__(self, modules: list[nn.Module], n_features: int, n_classes: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(modules).eval()
        with FlopCounterMode(display=False) as counter:
            shapes = [tuple(module(torch.zeros(2, n_features)).shape) for module in modules]
        if shapes[0] != (2, n_classes):
            raise ValueError(f"for 2 rows it returned the shape {shapes[0]}")
        self._multiply_accumulates = counter.get_total_flops() // (2 * 2 * len(modules))
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        # Batch normalisation refuses a last batch of one row, unless it uses its running statistics.
        if self.training and x.shape[2] == 1:
            try:
                return self.eval()(x)
            finally:
                self.train()
        return torch.stack([module(rows.T).T for module, rows in zip(self.each, x, strict=True)])

    def state_of(self, index: int) -> dict[str, Tensor]:
        return self.each[index].state_dict()

    def multiply_accumulates(self) -> int:
        return self._multiply_accumulates


def is_import_path(architecture: str) -> bool:
    return ":" in architecture or "." in architecture


def _import(path: str, folder: Path) -> tuple[Callable[..., nn.Module], Path]:
    place, _, name = path.rpartition(":" if ":" in path else ".")
    search = [str(folder), str(Path.cwd())]
    sys.path[:0] = search
    try:
        if place.endswith(".py"):
            spec = importlib.util.spec_from_file_location(Path(place).stem, folder / place)
            assert spec is not None
            assert spec.loader is not None
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
        return getattr(module, name), Path(module.__file__ or "")
    except Exception as error:
        raise UserError(
            f'Cannot import the architecture "{path}": {error}. Name it as module:Class or file.py:Class, '
            "beside the recipe or installed."
        ) from error
    finally:
        for entry in search:
            sys.path.remove(entry)
