"""Reduce each batch of a training loop to a few numbers a row, where its logits are and without waiting for them.

A visit is one row's passage through one training step.
"""

from collections.abc import Iterator
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.base.errors import UserError

IGNORED_LABEL = -100  # as torch's losses and Hugging Face mark a row without one
# Visits are written into blocks. Small tensors that outlive the large logits between them would fragment the heap.
BLOCK_VISITS = 1 << 16
MAX_CLASSES = 1 << 24  # which single precision holds exactly
NAMES_POOL = pa.system_memory_pool()  # Arrow's own keeps what is freed, out of numpy's reach


class Visits(NamedTuple):
    """In the order in which they were made, on the host."""

    keys: NDArray[np.int64]  # the rows' ids or, if those are strings, their hashes
    names: pa.Array | None  # those strings
    steps: NDArray[np.int32]  # the batches' numbers, counted from the last fetch
    labels: NDArray[np.float32]  # not yet checked
    rivals: NDArray[np.float32]  # the other class with the largest logit
    margins: NDArray[np.float32]  # the given class's logit minus the rival's
    log_probs: NDArray[np.float32]  # of the given class

    def take(self, indices: NDArray[np.intp]) -> "Visits":
        return Visits._make(None if values is None else values.take(indices) for values in self)


class _Block:
    def __init__(self, size: int, ids_on: torch.device, logits_on: torch.device) -> None:
        self.keys = torch.empty(size, dtype=torch.int64, device=ids_on)
        self.measures = torch.empty(4, size, dtype=torch.float32, device=logits_on)
        self.steps = np.empty(size, dtype=np.int32)
        self.names: list[str] | pa.Array = []
        self.n_visits = 0

    def fits(self, n_visits: int, ids_on: torch.device, logits_on: torch.device) -> bool:
        return self.n_visits + n_visits <= len(self.keys) and (self.keys.device, self.measures.device) == (
            ids_on,
            logits_on,
        )

    def close(self) -> None:
        """Hash all names at once, and pack them into a third of what Python's strings take."""
        if isinstance(self.names, list) and self.names:
            hashes = pd.util.hash_array(np.array(self.names, dtype=object), categorize=False)
            self.keys = torch.from_numpy(hashes.view(np.int64))
            self.names = pa.array(self.names, pa.large_string(), memory_pool=NAMES_POOL)

    def to_host(self) -> Visits:
        self.close()
        keys, measures = self.keys[: self.n_visits].cpu().numpy(), self.measures[:, : self.n_visits].cpu().numpy()
        return Visits(keys, self.names if len(self.names) else None, self.steps[: self.n_visits], *measures)


class VisitBuffer:
    """The visits that have not been fetched from the device yet."""

    def __init__(self) -> None:
        self.n_classes = self.largest_batch = self._n_steps = 0
        self.are_probabilities: Tensor | None = None  # whether the first batch's logits looked so
        self.has_one_output = False
        self._blocks: list[_Block] = []

    def __bool__(self) -> bool:
        return bool(self._blocks)

    @torch.inference_mode()
    def add(self, rows: Any, logits: Any, labels: Any) -> None:
        logits = _as_logits(logits)
        self.has_one_output = logits.shape[1] == 1
        if self.has_one_output:  # the logit of class 1
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        ids, labels = _as_ids(rows), _as_labels(labels, logits)
        if len(ids) != len(logits):
            raise UserError(
                f"The batch has {len(ids)} row ids and {len(logits)} rows of logits. Give one id for each row.",
                "unequal_lengths",
            )
        if not len(ids):
            return
        if self.n_classes not in (0, logits.shape[1]):
            raise UserError(
                f"The logits have {logits.shape[1]} classes, and earlier ones had {self.n_classes}. "
                "Watch each task with an object of its own, and give logits as (rows, classes).",
                "bad_logits",
            )
        if not self.n_classes:
            self.are_probabilities = (logits >= 0).all() & ((logits.sum(dim=1) - 1).abs() < 0.01).all()
        self.n_classes, self.largest_batch = logits.shape[1], max(self.largest_batch, len(ids))

        block = self._block_for(ids, logits.device)
        places = slice(block.n_visits, block.n_visits + len(ids))
        block.measures[:, places] = _measure(logits, labels)
        if isinstance(ids, Tensor):
            block.keys[places] = ids
        else:
            block.names += ids
        block.steps[places] = self._n_steps
        block.n_visits += len(ids)
        self._n_steps += 1

    def fetch(self) -> Iterator[Visits]:
        """Empty the buffer. This is the only place that waits for the device."""
        self._n_steps = 0
        while self._blocks:
            yield self._blocks.pop(0).to_host()

    def _block_for(self, ids: Tensor | list[str], logits_on: torch.device) -> _Block:
        ids_on = ids.device if isinstance(ids, Tensor) else torch.device("cpu")
        if self._blocks:
            last = self._blocks[-1]
            if last.fits(len(ids), ids_on, logits_on) and bool(len(last.names)) == isinstance(ids, list):
                return last
            last.close()
        self._blocks.append(_Block(max(BLOCK_VISITS, len(ids)), ids_on, logits_on))
        return self._blocks[-1]


def _measure(logits: Tensor, labels: Tensor) -> Tensor:
    """The last four fields of `Visits`, as (4, rows)."""
    # A label that is no class is refused later, on the host. Here it would end a GPU's process.
    given = labels.long().clamp(0, logits.shape[1] - 1)[:, None]
    own = logits.gather(1, given)[:, 0]
    largest_other, rivals = logits.scatter(1, given, -torch.inf).max(dim=1)
    log_probs = logits.log_softmax(dim=1).gather(1, given)[:, 0]
    return torch.stack([labels.float(), rivals.float(), own - largest_other, log_probs])


def _as_tensor(values: Any) -> Tensor:
    # A copy, since torch takes no array that is read-only or reversed.
    return values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))


def _as_logits(given: Any) -> Tensor:
    """Shape (rows, outputs), in single precision."""
    try:
        logits = _as_tensor(given).float()
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            f"The logits must be a tensor or an array, not {type(given).__name__}. "
            "Of a Hugging Face model's outputs, give `outputs.logits`.",
            "bad_logits",
        ) from None
    if logits.ndim > 2 or (logits.ndim == 2 and not 0 < logits.shape[1] <= MAX_CLASSES):
        raise UserError(
            f"The logits must have the shape (rows, classes), or (rows,) for one binary output, not "
            f"{tuple(logits.shape)}. For tokens or pixels, flatten them and give each an id.",
            "bad_logits",
        )
    return logits if logits.ndim == 2 else logits.reshape(-1, 1)


def _as_labels(given: Any, logits: Tensor) -> Tensor:
    """Shape (rows,), where the logits are."""
    if isinstance(given, tuple | list) and any(isinstance(part, Tensor) and part.numel() > 1 for part in given):
        raise soft_labels("are several tensors")
    try:
        labels = _as_tensor(given)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            "The labels must be the classes' numbers, from 0, as the loss gets them. Their names go in `classes`.",
            "bad_labels",
        ) from None
    if labels.ndim > 1 and labels.numel() != len(labels):
        raise soft_labels(f"have the shape {tuple(labels.shape)}")
    if labels.numel() != len(logits):
        raise UserError(
            f"The batch has {labels.numel()} labels and {len(logits)} rows of logits. Give one label for each row.",
            "unequal_lengths",
        )
    # Only a copy to an accelerator may run on unwatched: one from it would be read before it had arrived.
    return labels.reshape(-1).to(logits.device, non_blocking=logits.device.type != "cpu")


def soft_labels(fault: str) -> UserError:
    return UserError(
        f"The labels {fault}, as soft or mixed labels do. Training dynamics need one given class a row. With one-hot "
        "or smoothed labels, give the class itself. With mixup or CutMix, give the logits of the unmixed rows.",
        "soft_labels",
    )


def _as_ids(given: Any) -> Tensor | list[str]:
    """Whole numbers as a tensor (rows,), wherever they are, or else strings."""
    if not isinstance(given, Tensor):
        values = given.tolist() if hasattr(given, "tolist") else given
        values = list(values) if isinstance(values, list | tuple | range) else [values]
        if values and all(isinstance(value, str | PathLike) for value in values):
            return [str(value) for value in values]
        try:
            given = torch.tensor(values) if values else torch.empty(0, dtype=torch.int64)
        except (TypeError, ValueError, RuntimeError):
            given = None
    # Floats are refused even if whole: half precision rounds ids above 256 into each other.
    if given is None or given.is_floating_point() or given.dtype == torch.bool or given.squeeze().ndim > 1:
        raise UserError(
            "Row ids must be all whole numbers or all strings, one for each row, such as the index that the "
            "dataset's __getitem__ was given, or a file's name.",
            "bad_row_ids",
        )
    return given.detach().reshape(-1)
