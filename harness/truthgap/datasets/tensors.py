"""Rows that are arrays of one shape, such as images. Many of them lie in a file, and are read batch by batch."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod
from pathlib import Path
from typing import IO, Any, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from truthgap.base.errors import UserError
from truthgap.base.hashing import digest
from truthgap.tables.scaling import Scaling

Shape = tuple[int, ...]  # of one row as a network gets it: (features,), or (channels, height, width)

MAX_BYTES_IN_MEMORY = 256 << 20
THUMBNAIL_SIDE = 32
_MAX_FLAT_VALUES = 500_000_000
_VALUES_A_CHUNK = 1 << 22
_MAX_ROWS_FOR_SCALING = 2000
_CHANNELS = (1, 3, 4)


def channels_first(rows: NDArray[Any]) -> NDArray[Any]:
    """Rows in the layout that networks take, and as uint8 or float32.

    Bytes are pixels, with their channels last or with none. Floats keep their layout, unless only their last axis
    can be the channels of an image.
    """
    is_pixels = rows.dtype.kind == "u"
    if rows.ndim == 3 and is_pixels:
        rows = rows[:, None]
    elif rows.ndim == 4 and rows.shape[3] in _CHANNELS and (is_pixels or rows.shape[1] not in _CHANNELS):
        rows = rows.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(rows, dtype=np.uint8 if rows.dtype == np.uint8 else np.float32)


def rows_a_chunk(shape: Shape) -> int:
    return max(1, _VALUES_A_CHUNK // max(1, prod(shape)))


@dataclass(frozen=True, eq=False)
class Tensors:
    """All rows of a dataset, channels first: in `array`, or else one after another in `file`."""

    shape: Shape
    dtype: str
    content_hash: str
    array: NDArray[Any] | None = None
    file: Path | None = None

    @classmethod
    def collect(cls, chunks: Iterable[NDArray[Any]], folder: Path) -> Self:
        """From chunks that `channels_first` gave, all of one shape and type. If many, they go to a file in `folder`."""
        held: list[NDArray[Any]] = []
        state, n_bytes = hashlib.sha256(), 0
        partial = folder / f".{uuid4().hex}"
        spilt: IO[bytes] | None = None
        with ExitStack() as cleanup:
            for chunk in chunks:
                shape, dtype = chunk.shape[1:], chunk.dtype.name
                state.update(chunk.data)
                held.append(chunk)
                n_bytes += chunk.nbytes
                if n_bytes > MAX_BYTES_IN_MEMORY and spilt is None:
                    folder.mkdir(parents=True, exist_ok=True)
                    cleanup.callback(partial.unlink, missing_ok=True)
                    spilt = cleanup.enter_context(partial.open("wb"))
                if spilt:
                    spilt.writelines(each.data for each in held)
                    held.clear()
            content_hash = digest(shape, dtype, state.hexdigest())
            if spilt is None:
                return cls(shape, dtype, content_hash, np.concatenate(held))
            spilt.close()
            return cls(shape, dtype, content_hash, file=partial.replace(folder / f"{content_hash}.rows"))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        if self.array is not None:
            return self.array[rows]
        assert self.file is not None
        batch = np.empty((len(rows), *self.shape), self.dtype)
        try:
            # Not mapped, since pages that were read once would count as this process's memory.
            with self.file.open("rb") as file:
                for values, row in zip(batch, rows.tolist(), strict=True):
                    file.seek(row * values.nbytes)
                    if file.readinto(values.data) < values.nbytes:
                        raise OSError("it is cut short")
        except OSError as error:
            raise UserError(
                f"The rows in {self.file} cannot be read: {error.strerror or error}. Delete the file if it is there. "
                "On a cluster, put TRUTHGAP_CACHE on a file system that the workers share.",
                "unreadable_file",
            ) from None
        return batch

    def chunks(self, rows: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        size = rows_a_chunk(self.shape)
        return (self.read(rows[start : start + size]) for start in range(0, len(rows), size))


@dataclass(frozen=True)
class ChannelScaling:
    """Standardises each channel of an image by the training rows. A row of another rank counts as one channel."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    row_shape: NDArray[np.int64]
    of_bytes: NDArray[np.bool_]  # whether it was fitted on uint8 pixels

    @classmethod
    def fit(cls, tensors: Tensors, rows: NDArray[np.int64]) -> Self:
        sample = rows[:: ceil(len(rows) / _MAX_ROWS_FOR_SCALING)]
        n_channels = tensors.shape[0] if len(tensors.shape) == 3 else 1

        def by_channel() -> Iterator[NDArray[Any]]:
            return (chunk.reshape(len(chunk), n_channels, -1) for chunk in tensors.chunks(sample))

        n_values = len(sample) * prod(tensors.shape) // n_channels
        mean = np.sum([chunk.sum(axis=(0, 2), dtype=float) for chunk in by_channel()], axis=0) / n_values
        squares = [np.square(chunk - mean[:, None]).sum(axis=(0, 2)) for chunk in by_channel()]
        spread = np.sqrt(np.sum(squares, axis=0) / n_values)
        return cls(mean, np.where(spread > 0, spread, 1), np.array(tensors.shape), np.array(tensors.dtype == "uint8"))

    @property
    def shape(self) -> Shape:
        return tuple(self.row_shape.tolist())

    def apply(self, given: NDArray[Any]) -> "ScaledTensors":
        """New rows, as a user has them."""
        rows = np.asarray(given)
        if rows.shape[1:] != self.shape:
            is_pixels = self.of_bytes and rows.dtype.kind == "i" and rows.size and 0 <= rows.min() <= rows.max() <= 255
            rows = channels_first(rows.astype(np.uint8) if is_pixels else rows)
        elif rows.dtype.kind == "u":  # 3 x 3 x 3 fits both ways
            rows = channels_first(rows)
        if rows.shape[1:] != self.shape:
            wanted = (*self.shape[1:], self.shape[0]) if self.of_bytes and len(self.shape) == 3 else self.shape
            raise UserError(
                f"The model takes an array of rows of the shape {wanted}, not the shape {np.shape(given)}.",
                "bad_argument",
            )
        is_other_range = rows.dtype.kind == "f" and (rows % 1).any() if self.of_bytes else rows.dtype == np.uint8
        if is_other_range:
            kind = "uint8 pixels, from 0 to 255" if self.of_bytes else "floats"
            raise UserError(f"The model was trained on {kind}. Pass rows in that form.", "bad_argument")
        values = np.ascontiguousarray(rows, dtype=np.uint8 if rows.dtype == np.uint8 else np.float32)
        return ScaledTensors(Tensors(self.shape, values.dtype.name, "", values), np.arange(len(values)), self)

    def made_up_rows(self, n_rows: int) -> NDArray[Any]:
        """Rows such as `apply` takes, to try a model on."""
        waves = np.sin(np.outer(range(1, n_rows + 1), range(prod(self.shape)))).reshape(n_rows, len(self.mean), -1)
        rows = (self.mean[:, None] + self.scale[:, None] * waves).reshape(n_rows, *self.shape)
        return rows.round() if self.of_bytes else rows


def stored_scaling(arrays: Mapping[str, Any]) -> Scaling | ChannelScaling:
    """From the fields of either."""
    return ChannelScaling(**arrays) if "row_shape" in arrays else Scaling(**arrays)


@dataclass(frozen=True, eq=False)
class ScaledTensors:
    """Some rows of a dataset, with the scaling that they get once they are read."""

    tensors: Tensors
    rows: NDArray[np.int64]
    scaling: ChannelScaling

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def flat(self) -> NDArray[np.float32]:
        """Shape (rows, features), for what needs all rows at once. Large images are averaged down to thumbnails."""
        parts = []
        for chunk in self.tensors.chunks(self.rows):
            small = _thumbnails(chunk) if chunk.ndim == 4 else chunk
            if len(self) * small[0].size > _MAX_FLAT_VALUES:
                raise UserError(
                    f"An estimator, an estimate of the noise and instance noise need all rows in memory, and "
                    f"{len(self):,} of {small[0].size:,} values are too many. Lower max_rows.",
                    "over_limit",
                )
            by_channel = small.reshape(len(small), len(self.scaling.mean), -1)
            scaled = (by_channel - self.scaling.mean[:, None]) / self.scaling.scale[:, None]
            parts.append(scaled.reshape(len(small), -1).astype(np.float32))
        return np.concatenate(parts)


def _thumbnails(images: NDArray[Any]) -> NDArray[Any]:
    for axis in (2, 3):
        if (side := images.shape[axis]) > THUMBNAIL_SIDE:
            edges = np.arange(THUMBNAIL_SIDE + 1) * side // THUMBNAIL_SIDE
            sums = np.add.reduceat(images, edges[:-1], axis=axis, dtype=float)
            images = sums / np.diff(edges).reshape(-1, *[1] * (3 - axis))
    return images
