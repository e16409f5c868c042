"""Read a MATLAB file as a table of trials. Where it is not plainly one, list its variables and let the user choose."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.trials.columns import SUBJECT, TRIAL
from truthgap.analyses.trials.settings import TrialFileOptions
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.io import natural_order
from truthgap.tables import Table
from truthgap.tables.cells import name_key

MAX_DEPTH = 8
MIN_TRIALS = 8  # a shorter side of a matrix counts something else, such as blocks
ENTRY = "entry"  # the column that numbers a struct array's elements, or a matrix's series
_SUBJECT_NAMES = {*map(name_key, ("subject", "subjects", "subs", "id", "ids", *SUBJECT.names))}
_TRIAL_NAMES = {*map(name_key, ("trial", *TRIAL.names))}
_MEASURED_NAMES = {"choice", "chosen", "action", "reward", "rewarded", "outcome", "feedback", "estimate", "prediction"}

Place = tuple[int | str, ...]  # within cell and struct arrays, from the outermost and counted from 1
Array = NDArray[Any]


# --- A file's variables, each under its path through the structs.


@dataclass(frozen=True)
class Variable:
    """One array or, within a cell or struct array, an array for each element."""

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


def _variables(content: dict[str, Any]) -> list[Variable]:
    arrays: dict[str, dict[Place, Array]] = defaultdict(dict)
    for name, value in content.items():
        for path, place, array in () if name.startswith("__") else _leaves(value, name, ()):
            arrays[path][place] = array
    return [Variable(path, _with_scalars_joined(own), path.rpartition(".")[2]) for path, own in arrays.items()]


def _leaves(value: Any, path: str, place: Place) -> Iterator[tuple[str, Place, Array]]:
    if path.count(".") + len(place) > MAX_DEPTH:
        return
    is_cell_array = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim)
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _leaves(field, f"{path}.{name}", place)
    elif is_cell_array and len(value):
        for number, element in enumerate(value, 1):
            yield from _leaves(element, path, (*place, number))
    elif value is None or np.asarray(value).dtype.names:  # an object, such as a table
        yield path, place, np.empty(0)
    else:
        yield path, place, np.asarray(value)


def _with_scalars_joined(arrays: dict[Place, Array]) -> dict[Place, Array]:
    """A single value in each element makes a vector. An empty element, as of a missed trial, is a missing value."""
    if () in arrays or any(array.size > 1 for array in arrays.values()):
        return arrays
    cells: dict[Place, dict[int, Any]] = defaultdict(dict)
    for place, array in arrays.items():
        cells[place[:-1]][int(place[-1])] = array.item() if array.size else np.nan
    return {
        place: np.array([own.get(number + 1, np.nan) for number in range(max(own))], dtype=object)
        for place, own in cells.items()
    }


# --- The variables that the user chose.


def _chosen(variables: Sequence[Variable], requests: Sequence[str], file_name: str) -> list[Variable]:
    """Each request is PATH or NAME=PATH. A struct stands for its fields, and a `*` stacks all that it matches."""
    if len(requests) > 1 and (pattern := _as_one_series(requests, variables)):  # a variable a person, named one by one
        variables = [own for own in variables if any(_fields_of(path, [own]) for path in requests)]
        requests = [pattern]
    chosen: dict[str, Variable] = {}
    for request in requests:
        name, _, path = (part.strip() for part in request.rpartition("="))
        matched = _matching(variables, path)
        if not matched or (name and len(matched) > 1):
            problem = f'"{path}" is a struct, so name one of its fields' if matched else f'no variable is "{path}"'
            raise UserError(f"{file_name}: {problem}. {_described(variables)}", "missing_variable", path=path)
        for variable in matched:
            if variable.is_required or variable.path not in chosen:
                chosen[variable.path] = replace(variable, name=name or variable.name)
    return list(chosen.values())


def _matching(variables: Sequence[Variable], path: str) -> list[Variable]:
    pattern = re.compile("([^.]*)".join(map(re.escape, path.split("*"))) + r"(\..+)?")
    arrays: dict[str, dict[Place, Array]] = defaultdict(dict)
    for variable in sorted(variables, key=lambda own: natural_order(own.path)) if "*" in path else variables:
        if found := pattern.fullmatch(variable.path):
            *labels, field = found.groups(default="")
            arrays[path + field] |= {(*labels, *place): array for place, array in variable.arrays.items()}
    return [Variable(own, arrays[own], own.rpartition(".")[2], is_required=own == path) for own in arrays]


def _series(path: str) -> str:
    """The same for the variables of a series, such as s01 and s12."""
    return re.sub(r"\d+", "*", path)


def _fields_of(path: str, variables: Sequence[Variable]) -> frozenset[str]:
    """The paths within a struct; an empty one for an array; none if there is no such variable."""
    return frozenset(own.path.removeprefix(path) for own in variables if f"{own.path}.".startswith(f"{path}."))


def _as_one_series(paths: Sequence[str], variables: Sequence[Variable]) -> str | None:
    """A pattern for variables that differ only in a number, or for structs side by side with the same fields."""
    fields = {_fields_of(path, variables) for path in paths}
    if not all(fields):
        return None
    if len(set(map(_series, paths))) == 1:
        return _series(paths[0])
    siblings = {re.sub(r"[^.]+$", "*", path) for path in paths}
    return siblings.pop() if len(siblings) == len(fields) == 1 and "" not in fields.pop() else None


def _described(variables: Sequence[Variable]) -> str:
    return f"Its variables, with their shapes: {listing(variables, 40) or 'none'}."


def _how_to_choose(variables: Sequence[Variable]) -> str:
    advice = (
        f"Name the struct or matrix of the trials with {setting('variable', 'PATH')}, or each column with "
        f"{setting('variable', 'NAME=PATH')}."
    )
    paths = [own.path for own in variables if own.size > 1]
    numbered = Counter(map(_series, sorted({found[0] for path in paths if (found := re.match(r".*\d[^.]*", path))})))
    structs = sorted({path.rpartition(".")[0] for path in paths})
    pattern = next((series for series, count in numbered.most_common(1) if count > 1), None)
    if pattern is None and len(structs) > 2:
        pattern = _as_one_series(structs, variables)
    if pattern:
        flags = f"{setting('variable', pattern)} and {setting('subject', ENTRY)}"
        advice += f" If each of {pattern} is one person's, use {flags}."
    if any(not own.size for own in variables):
        advice += " A MATLAB table or other object cannot be read: save it with writetable."
    return advice


# --- Which variables make the table, and along which dimension their trials run.


def _main_variable(variables: Sequence[Variable]) -> Variable | None:
    """A variable with a value a trial, whose shape the others share. None if that is not plain."""
    groups: dict[object, list[Variable]] = defaultdict(list)
    for variable in variables:
        if variable.longest_side > 1:
            groups[variable.layout].append(variable)
    measured = [group for group in groups.values() if any(own.key in _MEASURED_NAMES for own in group)]
    candidates = [group for group in groups.values() if len(group) > 1 or any(group is own for own in measured)]
    candidates = [group for group in candidates if group[0].longest_side >= MIN_TRIALS] or candidates
    if not candidates:
        return None
    main = max(measured or candidates, key=lambda group: group[0].size)[0]
    for group in candidates:
        other = group[0]
        if other.layout == main.layout or all(own.is_required for own in group):
            continue
        if not measured and not any(map(_lists_people, group)):
            return None
        if _spread(other, main) is None and _spread(main, other) is None:
            return None
    return main


def _lists_people(variable: Variable) -> bool:
    vector = variable.arrays.get((), np.empty(0))
    return variable.key in _SUBJECT_NAMES and vector.ndim == 1 and 0 < len(vector) == len(set(vector))


def _with_matrix_as_columns(variables: Sequence[Variable], dimension: int | None, file_name: str) -> list[Variable]:
    """A matrix that stands alone is a table without a header: its columns are named by their place."""
    large = [own for own in variables if own.longest_side >= MIN_TRIALS]
    matrices = [own for own in large if own.is_matrix]
    is_alone = len(matrices) == 1 and (matrices[0].is_required or _main_variable(large) is None)
    if not is_alone or matrices[0].key in _MEASURED_NAMES:
        return list(variables)
    (matrix,) = matrices
    tables = {place: np.atleast_2d(array) for place, array in matrix.arrays.items() if array.size}
    n_rows, n_columns = np.max([table.shape for table in tables.values()], axis=0)
    is_plain = dimension is None and n_rows > n_columns  # a row a trial, as tables are
    if not is_plain and _trial_axis(matrix, variables, dimension, file_name) == 1:
        tables = {place: table.T for place, table in tables.items()}
    widths = {table.shape[1] for table in tables.values()}
    if len(widths) > 1:
        return list(variables)
    columns = [
        Variable(f"{matrix.path}({n + 1})", {place: table[:, n] for place, table in tables.items()}, str(n + 1), True)
        for n in range(widths.pop())
    ]
    return [*columns, *(own for own in variables if own is not matrix)]


def _with_cells_as_columns(variables: Sequence[Variable]) -> list[Variable]:
    """A cell array that stands alone and has a row a trial, perhaps under a row of names."""
    large = [own for own in variables if own.size >= MIN_TRIALS]
    rows = list(large[0].arrays.values()) if len(large) == 1 else []
    is_table = len(rows) >= MIN_TRIALS and all(row.dtype == object and row.shape == rows[0].shape for row in rows)
    if not is_table or rows[0].ndim != 1 or any(len(place) != 1 for place in large[0].arrays):
        return list(variables)
    is_text = [all(isinstance(cell, str) for cell in row) for row in rows[:2]]
    has_header = is_text == [True, False]
    names = rows[0] if has_header else range(1, len(rows[0]) + 1)
    cells = np.array(rows[has_header:])
    columns = [
        Variable(f"{large[0].path}({n + 1})", {(): cells[:, n]}, str(name), True) for n, name in enumerate(names)
    ]
    return [*columns, *(own for own in variables if own is not large[0])]


def _trial_axis(main: Variable, variables: Sequence[Variable], dimension: int | None, file_name: str) -> int:
    """As the user says, or the one side that can count trials: it is long enough, and is not that of the people."""
    shape = max((shape for _, shape in main.layout), key=lambda own: (len(own), np.prod(own)))
    if len(shape) == 1:
        return 0
    if dimension and dimension <= len(shape):
        return dimension - 1
    axes = [axis for axis, side in enumerate(shape) if side >= MIN_TRIALS]
    for variable in variables:
        vector = variable.arrays.get((), np.empty(0))
        if () in main.arrays and vector.ndim == 1 and shape.count(len(vector)) == 1:
            if _lists_people(variable):
                axes = [axis for axis in axes if shape[axis] != len(vector)]
            elif variable.key in _TRIAL_NAMES:
                axes = [shape.index(len(vector))]
    if len(axes) == 1 and not dimension:
        return axes[0]
    readings = [
        f"{setting('trial_dimension', axis + 1)} for {np.prod(shape) // side} series of {side} trials"
        for axis, side in enumerate(shape)
    ]
    raise UserError(
        f"{file_name}: which side of {main} counts the trials? Use {', or '.join(readings)}. If a series is a "
        f"person, add {setting('subject', ENTRY)}. {_described(variables)}",
        "ambiguous_layout",
        shape=shape,
    )


def _spread(variable: Variable, main: Variable, axis: int | None = None) -> list[Array] | None:
    """The variable's value at each trial of each of the main variable's arrays. None if its shape does not fit."""
    n_elements = Counter(place[:-1] for place in {own[:n] for own in main.arrays for n in range(1, len(own) + 1)})
    spread = []
    for place, shape in main.layout:
        within = next((place[:n] for n in range(len(place), -1, -1) if place[:n] in variable.arrays), None)
        if within is None:
            return None
        array = variable.arrays[within]
        if within != place and array.ndim and len(array) == n_elements[within]:  # a value for each element
            number = place[len(within)]
            if not isinstance(number, int) or number > len(array) or (len(array) in shape and array.ndim == 1):
                return None
            array = np.asarray(array[number - 1])
        if array.size == 0:
            array = np.array(np.nan)
        elif array.ndim == 1 and len(shape) > 1:
            sides = [n for n, side in enumerate(shape) if side == len(array)]
            if len(sides) > 1 and variable.key in _SUBJECT_NAMES:
                sides = [n for n in sides if n != axis]
            if len(sides) != 1:
                return None
            array = array.reshape([-1 if n == sides[0] else 1 for n in range(len(shape))])
        elif array.ndim and array.shape != shape:
            return None
        spread.append(np.broadcast_to(array, shape))
    return spread


def _in_trial_order(arrays: Sequence[Array], axis: int) -> pd.Series:
    series = [np.moveaxis(array, axis, -1) if array.ndim > axis else array for array in arrays]
    return pd.Series(np.concatenate([array.astype(object).ravel() for array in series])).infer_objects()


def _entries(main: Variable, axis: int) -> dict[str, pd.Series]:
    """Columns that number what lies around the trials: `entry` the innermost, then `outer_entry`."""
    n_dimensions = max(len(shape) for _, shape in main.layout)
    parts = []
    for place, shape in main.layout:
        indices = [index + 1 for n, index in enumerate(np.indices(shape)) if n != axis and len(shape) > 1]
        labels = [*place, *indices, *[1] * (n_dimensions - 1 - len(indices))]
        parts.append([np.broadcast_to(label, shape) for label in labels])
    levels = [_in_trial_order(level, axis) for level in zip(*parts, strict=False)]
    return {"outer_" * depth + ENTRY: level for depth, level in enumerate(reversed(levels))}


def read_matlab(path: Path, options: TrialFileOptions) -> Table:
    """Variables of one shape become columns, and those with a value a person, block or trial are repeated to fit."""
    everything = _variables(_load(path))
    requests = options.variables or ([options.sheet] if options.sheet else [])
    variables = _chosen(everything, requests, path.name) if requests else everything
    variables = _with_matrix_as_columns(_with_cells_as_columns(variables), options.trial_dimension, path.name)
    contents = f"{_described(everything)} {_how_to_choose(everything)}"
    main = _main_variable(variables)
    if main is None:
        fields = {"variables": [own.path for own in everything]}
        raise UserError(f"{path.name} is not plainly one table of trials. {contents}", "ambiguous_layout", **fields)
    axis = _trial_axis(main, variables, options.trial_dimension, path.name)
    fitting, left_out = [], []
    for variable in variables:
        if variable.size and (arrays := _spread(variable, main, axis)):
            fitting.append((variable, _in_trial_order(arrays, axis)))
        elif variable.is_required:
            raise UserError(
                f"{path.name}: {variable} does not fit the trials of {main}. {contents}", "ambiguous_layout"
            )
        else:
            left_out.append(variable)
    # Of two fields with one name, each goes by its path, unless the user named it.
    names = Counter(variable.name for variable, _ in fitting)
    if twice := [own.name for own, _ in fitting if sum(v.is_required and v.name == own.name for v, _ in fitting) > 1]:
        raise UserError(
            f'{path.name}: several variables would be the column "{twice[0]}". Give each a name of its own with '
            f"{setting('variable', 'NAME=PATH')}.",
            "ambiguous_column",
        )
    columns = {own.name if names[own.name] == 1 or own.is_required else own.path: cells for own, cells in fitting}
    people = [variable.name for variable, _ in fitting if _lists_people(variable) and variable.layout != main.layout]
    if len(people) == 1 and people[0] in columns and not any(name_key(name) == "subject" for name in columns):
        columns["subject"] = columns[people[0]]
    frame = pd.DataFrame(columns | {name: own for name, own in _entries(main, axis).items() if name not in columns})
    read = f"Read as columns: {listing((variable for variable, _ in fitting), 20)}."
    if any(len(shape) > 1 for _, shape in main.layout):
        read += f" Trials run along dimension {axis + 1}."
    if left_out:
        read += f" Left out for their shapes: {listing(left_out, 10)}."
    note = Note(read, "columns_read", contents=contents)
    return Table(path.name, frame, options, notes=[note], has_header="1" not in frame)


def _load(path: Path) -> dict[str, Any]:
    from pymatreader import read_mat

    try:
        with warnings.catch_warnings(action="ignore"):  # of objects, which are listed as empty
            return read_mat(path)
    except Exception as error:  # scipy and h5py raise many kinds for a damaged file
        raise UserError(
            f"{path.name} is not a readable MATLAB file ({error}). Save it again.", "unreadable_file"
        ) from None
