"""The variables of a MATLAB file, each under its path through the structs.

pymatreader is not used here: it drops elements of a two-dimensional struct array, and flattens cells of version 7.3.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat
from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque, matfile_version
from scipy.sparse import issparse

from truthgap.base.errors import UserError, listing
from truthgap.tables.cells import name_key

MAX_DEPTH = 8
_HDF5_VERSION = 2  # scipy's number for version 7.3

Place = tuple[int | str, ...]  # within cell and struct arrays, from the outermost and counted from 1
Array = NDArray[Any]


@dataclass(frozen=True)
class Variable:
    """One array or, within a cell or struct array, an array for each element. Sides of length 1 are left out."""

    path: str
    arrays: dict[Place, Array]
    name: str = ""  # of its column
    is_required: bool = False  # the user named this very variable

    @cached_property
    def layout(self) -> tuple[tuple[Place, tuple[int, ...]], ...]:
        return tuple((place, array.shape) for place, array in self.arrays.items() if array.size)

    @cached_property
    def longest_side(self) -> int:
        return max((side for _, shape in self.layout for side in shape), default=1)

    @cached_property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())

    @property
    def key(self) -> str:
        return name_key(self.name.rpartition(".")[2])

    @property
    def is_matrix(self) -> bool:
        return max((len(shape) for _, shape in self.layout), default=0) == 2

    def __str__(self) -> str:
        shapes = list(dict.fromkeys(" x ".join(map(str, shape)) or "1" for _, shape in self.layout))
        entries = "" if () in self.arrays else f"{len(self.arrays)} entries of "
        return f"{self.path} ({entries}{listing(shapes, 2) or 'empty'})"


def read_variables(path: Path) -> list[Variable]:
    """Of a file of any version. An object, such as a table, is listed as empty."""
    arrays: dict[str, dict[Place, Array]] = defaultdict(dict)
    n_sides: dict[str, int] = defaultdict(int)
    for name, value in _load(path).items():
        for leaf, place, array, around in _leaves(value, name, (), 0):
            arrays[leaf][place] = array
            n_sides[leaf] = max(n_sides[leaf], around)
    return [
        Variable(leaf, _with_scalars_joined(own, n_sides[leaf]), leaf.rpartition(".")[2])
        for leaf, own in arrays.items()
    ]


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if matfile_version(file)[0] != _HDF5_VERSION:
                return {name: own for name, own in loadmat(file, squeeze_me=True).items() if not name.startswith("__")}
        import h5py

        with h5py.File(path) as file:
            return {name: _from_hdf5(node) for name, node in file.items() if not name.startswith("#")}
    except Exception as error:  # scipy and h5py raise many kinds for a damaged file
        raise UserError(
            f"{path.name} is not a readable MATLAB file ({error}). Save it again.", "unreadable_file"
        ) from None


def _from_hdf5(node: Any) -> Any:
    """A struct as a dict, and a cell array or a struct array's field as an array of objects."""
    kind = node.attrs.get("MATLAB_class")
    if {"MATLAB_object_decode", "MATLAB_sparse", "MATLAB_empty"} & set(node.attrs):
        return None
    if hasattr(node, "items"):
        return {name: _from_hdf5(field) for name, field in node.items()}
    array = np.atleast_2d(node[()]).T  # HDF5 has MATLAB's sides in reverse
    if array.dtype == object:
        references, array = array, np.empty(array.shape, dtype=object)
        for index, reference in np.ndenumerate(references):
            array[index] = _from_hdf5(node.file[reference])
    elif kind in (b"char", "char"):
        array = np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in array])
    return array.squeeze()


def _leaves(value: Any, path: str, place: Place, n_sides: int) -> Iterator[tuple[str, Place, Array, int]]:
    """Each array with its path, its place, and the number of sides of the cell or struct array that it lies in."""
    if path.count(".") + len(place) > MAX_DEPTH:
        return
    if value is None or issparse(value) or isinstance(value, MatlabFunction | MatlabObject | MatlabOpaque):
        yield path, place, np.empty(0), n_sides
        return
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _leaves(field, f"{path}.{name}", place, n_sides)
    elif isinstance(value, np.ndarray) and value.dtype == object and value.size:
        for index, element in np.ndenumerate(value):
            yield from _leaves(element, path, (*place, *(n + 1 for n in index)), value.ndim or n_sides)
    else:
        yield path, place, np.asarray(value), n_sides


def _with_scalars_joined(arrays: dict[Place, Array], n_sides: int) -> dict[Place, Array]:
    """A single value in each element makes one array. An empty element, as of a missed trial, is a missing value."""
    if not n_sides or any(array.size > 1 or len(place) < n_sides for place, array in arrays.items()):
        return arrays
    cells: dict[Place, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for place, array in arrays.items():
        index = tuple(int(number) - 1 for number in place[-n_sides:])
        cells[place[:-n_sides]][index] = array.item() if array.size else np.nan
    joined = {}
    for place, own in cells.items():
        joined[place] = np.full(np.max(list(own), axis=0) + 1, np.nan, dtype=object)
        for index, cell in own.items():
            joined[place][index] = cell
    return joined
