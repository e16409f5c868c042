"""Find out whether a user's loss function gives each row a loss from that row alone, with no state or randomness.

One call of such a function can serve a whole stack. Whatever leaves a doubt counts as a no, which costs only speed.
"""

import io
import pickle
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from truthgap.base.hashing import generator
from truthgap.models.rule import LossFunction
from truthgap.models.user_code import is_users_file

Loss = Callable[[Tensor, Tensor], Tensor]

# Torch rounds the values past a tensor's last whole pair of vectors differently. So only batches of a multiple of
# this many rows get the same bits in one call as in a call each.
WHOLE_VECTORS = 32
_SPREADS = (0.1, 3.0, 30.0)  # of the logits in a trial: as at the start of training, later, and after memorising
_READS_VALUES = {"tolist", "numpy", "__array__", "__dlpack__", "equal", "allclose", "__contains__"}
_TAKES_ONLY_TYPE = ("to", "type_as")  # as in `weights.to(logits)`; so do the methods `new_*`


def reachable_state(rules: Sequence[LossFunction]) -> bytes | None:
    """All that these functions could change, the global random generators included. None if some of it is hidden."""
    file = io.BytesIO()
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    packages = {str(getattr(rule.function, "__module__", "")).partition(".")[0] for rule in rules}
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        _StatePickler(file, packages - {"torch"}).dump([generators, [(r.function, r.arguments) for r in rules]])
        return file.getvalue()
    return None


class _StatePickler(pickle.Pickler):
    """Looks into the user's functions, classes and modules, of which `pickle` would only note the names."""

    def __init__(self, file: io.BytesIO, packages: set[str]) -> None:
        super().__init__(file)
        self._packages = packages

    def reducer_override(self, value: Any) -> Any:
        if value is str or not isinstance(value, FunctionType | ModuleType | type | staticmethod | classmethod):
            return NotImplemented
        held: list[Any] = []
        if isinstance(value, FunctionType) and self._is_own(value.__globals__):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            held = [_variables(value.__globals__), vars(value), value.__defaults__, value.__kwdefaults__, cells]
        elif isinstance(value, FunctionType):  # a library's decorator may have wrapped one of the user's
            held = [getattr(value, "__wrapped__", None)]
        elif isinstance(value, ModuleType) and self._is_own(vars(value)):
            held = [_variables(vars(value))]
        elif isinstance(value, type) and (home := sys.modules.get(value.__module__)) and self._is_own(vars(home)):
            held = [_variables(vars(value)), value.__bases__]
        return str, (str(id(value)),), held or None

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        package = str(namespace.get("__name__")).partition(".")[0]
        return package in self._packages or is_users_file(namespace.get("__file__") or "")


def _variables(namespace: Any) -> dict[str, Any]:
    """Without Python's own names, and without what only describes an attribute."""
    return {
        name: value
        for name, value in namespace.items()
        if not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__set__")
    }


def is_row_wise(loss: Loss, n_members: int, n_rows: int, n_classes: int) -> bool:
    """Whether one call for all members' rows gives the losses and gradients, to the bit, of a call for each."""
    rng = generator("row-wise trial")
    try:
        with warnings.catch_warnings(action="ignore"):
            # Trials cannot reach every branch that a batch statistic might choose, so none may be computed at all.
            n_watched = next(n for n in (7, 11, 13) if n not in (n_classes - 1, n_classes, n_classes + 1))
            with _KeepsRows(n_watched):
                loss(torch.zeros(n_watched, n_classes).requires_grad_(), torch.arange(n_watched) % n_classes)
            for spread in _SPREADS:
                logits = torch.from_numpy(rng.normal(0, spread, (n_members, n_rows, n_classes)).astype(np.float32))
                labels = torch.from_numpy(rng.integers(n_classes, size=(n_members, n_rows)))
                labels[0] = 0  # a batch need not hold every class
                together = _losses_and_gradients(loss, [logits.flatten(0, 1)], [labels.flatten()])
                if together != _losses_and_gradients(loss, logits, labels):
                    return False
    except (Exception, SystemExit):  # training will tell of it, if it happens there too
        return False
    return True


def _losses_and_gradients(loss: Loss, logits: Iterable[Tensor], labels: Iterable[Tensor]) -> list[bytes]:
    leaves = [own.clone().requires_grad_() for own in logits]
    losses = torch.cat([loss(leaf, own.clone()) for leaf, own in zip(leaves, labels, strict=True)])
    gradients = torch.cat(torch.autograd.grad(losses.sum(), leaves))
    return [values.detach().numpy().tobytes() for values in (losses, gradients)]


class _KeepsRows(TorchFunctionMode):
    """Raises at a torch operation that sums the rows up, picks some of them, or hands their values to Python."""

    def __init__(self, n_rows: int) -> None:
        super().__init__()
        self._n_rows = n_rows

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if any(self._n_rows in tensor.shape for tensor in _tensors([args, list((kwargs or {}).values())])):
            keeps_rows = all(tensor.shape.count(self._n_rows) == 1 for tensor in _tensors(result))
            if name in _READS_VALUES or not (keeps_rows or name in _TAKES_ONLY_TYPE or name.startswith("new_")):
                raise ValueError(f"{name} may mix rows")
        return result


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []
