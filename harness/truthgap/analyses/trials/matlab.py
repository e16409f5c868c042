"""Read a MATLAB file as a table of trials. Where it is not plainly one, list its variables and let the user choose."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from truthgap.analyses.trials.columns import SESSION, SUBJECT, TRIAL
from truthgap.analyses.trials.matlab_variables import Array, Place, Variable, read_variables
from truthgap.analyses.trials.settings import TrialFileOptions
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.io import natural_order
from truthgap.tables import Table
from truthgap.tables.cells import name_key

ENTRY = "entry"  # the column that numbers a struct array's elements, or a matrix's series
FILE_ENTRY = "file_entry"  # the same, told apart between files
_MAX_PARAMETERS = 7  # a vector so short and of no known name is not taken for a second table
_SURE_Z = 4
_MAX_LETTERS = 5  # different ones in a text that is a letter a trial
_SUBJECT_NAMES = {*map(name_key, ("subject", "subjects", "subs", "id", "ids", *SUBJECT.names))}
_SERIES_NAMES = {*_SUBJECT_NAMES, *map(name_key, ("block", "blocks", "run", "runs", "session", *SESSION.names))}
_TRIAL_NAMES = {*map(name_key, ("trial", "trials", *TRIAL.names))}
_N_TRIALS_NAMES = {*map(name_key, ("n_trials", "n_trial", "num_trials", "trials_per_block"))}
_CHOICE_NAMES, _ESTIMATE_NAMES = {"choice", "chosen", "action"}, {"estimate", "prediction"}
_OUTCOME_NAMES = {"reward", "rewarded", "outcome", "feedback"}
_MEASURED_NAMES = _CHOICE_NAMES | _ESTIMATE_NAMES | _OUTCOME_NAMES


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
    others = [group for group in groups.values() if len(group) > 1 and not any(group is own for own in measured)]
    candidates = measured + [group for group in others if group[0].longest_side > _MAX_PARAMETERS] or others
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
    """A matrix that stands alone is a table. Its columns are named by a first row of names, or else by their place."""
    large = [own for own in variables if own.longest_side > _MAX_PARAMETERS or own.is_required]
    matrices = [own for own in large if own.is_matrix]
    is_alone = len(matrices) == 1 and (matrices[0].is_required or _main_variable(large) is None)
    if not is_alone or matrices[0].key in _MEASURED_NAMES:
        return list(variables)
    (matrix,) = matrices
    tables = {place: np.atleast_2d(array) for place, array in matrix.arrays.items() if array.size}
    n_rows, n_columns = np.max([table.shape for table in tables.values()], axis=0)
    is_plain = dimension is None and (n_rows > n_columns or _header(tables))  # a row a trial, as tables are
    if not is_plain and _trial_axis(matrix, variables, dimension, file_name) == 1:
        tables = {place: table.T for place, table in tables.items()}
    widths = {table.shape[1] for table in tables.values()}
    if len(widths) > 1:
        return list(variables)
    header = _header(tables)
    if header:
        tables = {place: table[1:] for place, table in tables.items()}
    columns = [
        Variable(f"{matrix.path}({n + 1})", {place: table[:, n] for place, table in tables.items()}, str(name), True)
        for n, name in enumerate(header or range(1, widths.pop() + 1))
    ]
    return [*columns, *(own for own in variables if own is not matrix)]


def _header(tables: dict[Place, Array]) -> tuple[str, ...]:
    """The first row, if it is the same in every table and all text, and the second is not."""
    first_rows = {tuple(table[0]) for table in tables.values()}
    is_text = [all(isinstance(cell, str) for cell in row) for row in next(iter(tables.values()))[:2]]
    return first_rows.pop() if len(first_rows) == 1 and is_text == [True, False] else ()


def _trial_axis(main: Variable, variables: Sequence[Variable], dimension: int | None, file_name: str) -> int:
    """As the user says, or as the file itself shows. The lengths of the sides say nothing."""
    place, shape = max(main.layout, key=lambda own: (len(own[1]), np.prod(own[1])))
    if len(shape) == 1:
        return 0
    if dimension and dimension <= len(shape):
        return dimension - 1
    axes = set(range(len(shape))).intersection(*_axes_by_labels(variables, place, shape))
    if len(axes) > 1:
        axes &= _axes_of_learning([own for own in variables if own.layout == main.layout], len(shape))
    if len(axes) == 1 and not dimension:
        return axes.pop()
    readings = [
        f"{setting('trial_dimension', axis + 1)} for {np.prod(shape) // side} series of {side} trials"
        for axis, side in enumerate(shape)
    ]
    is_named = main.is_required or any(own.key in _MEASURED_NAMES for own in variables)
    contents = _described(variables) if is_named else f"{_described(variables)} {_how_to_choose(variables)}"
    raise UserError(
        f"{file_name}: which side of {main} counts the trials? Use {', or '.join(readings)}. {contents}",
        "ambiguous_layout",
        shape=shape,
    )


def _axes_by_labels(variables: Sequence[Variable], place: Place, shape: tuple[int, ...]) -> Iterator[set[int]]:
    """The sides that each variable which counts trials, people or blocks leaves possible."""
    for variable in (own for own in variables if own.key in _SERIES_NAMES | _TRIAL_NAMES | _N_TRIALS_NAMES):
        array = variable.arrays.get(place, variable.arrays.get((), np.empty(0)))
        if array.shape == shape:
            along = {axis for axis in range(len(shape)) if (array != array.take([0], axis)).any()}
        elif array.ndim == 1 and len(set(array)) == len(array):
            along = {axis for axis, side in enumerate(shape) if side == len(array)}
        elif array.ndim == 0 and variable.key in _N_TRIALS_NAMES:
            along = {axis for axis, side in enumerate(shape) if side == array.item()}
        else:
            continue
        if len(along) == 1 and array.shape == shape and variable.key in _SERIES_NAMES - _SUBJECT_NAMES:
            continue  # blocks may follow one another within a series
        if len(along) == 1:
            yield set(range(len(shape))) - along if variable.key in _SERIES_NAMES else along


def _axes_of_learning(variables: Sequence[Variable], n_sides: int) -> set[int]:
    """The side, if there is just one, along which answers follow the outcome before them and not the one after.

    Nothing tells before from after along a side of people or blocks, so there the sign test stays near zero.
    """
    answer = next((own for own in variables if own.key in _CHOICE_NAMES | _ESTIMATE_NAMES), None)
    outcome = next((own for own in variables if own.key in _OUTCOME_NAMES), None)
    if answer is None or outcome is None:
        return set()
    sums, counts = np.zeros((2, n_sides))
    for place in (place for place, shape in answer.layout if len(shape) == n_sides):
        for axis in range(n_sides):
            answers, outcomes = (np.moveaxis(own.arrays[place], axis, 0) for own in (answer, outcome))
            seen = _as_numbers(outcomes)
            if answer.key in _CHOICE_NAMES:  # a switch comes after the worse outcome
                lead = (seen[1:] - seen[:-1]) * (answers[1:] != answers[:-1])
            else:  # an estimate lies nearer to the outcome before it
                estimates = _as_numbers(answers)
                lead = np.abs(estimates[:-1] - seen[1:]) - np.abs(estimates[1:] - seen[:-1])
            signs = np.sign(np.nan_to_num(lead))
            sums[axis] += signs.sum()
            counts[axis] += np.abs(signs).sum()
    z = sums / np.sqrt(counts.clip(min=1))
    best = int(z.argmax())
    return {best} if z[best] > max(_SURE_Z, 2 * np.abs(np.delete(z, best)).max()) else set()


def _as_numbers(array: Array) -> Array:
    return pd.to_numeric(array.astype(object).ravel(), errors="coerce").astype(float).reshape(array.shape)


def _spread(variable: Variable, main: Variable, axis: int | None = None) -> list[Array] | None:
    """The variable's value at each trial of each of the main variable's arrays. None if its shape does not fit."""
    n_elements = Counter(place[:-1] for place in {own[:n] for own in main.arrays for n in range(1, len(own) + 1)})
    spread = []
    for place, shape in main.layout:
        within = next((place[:n] for n in range(len(place), -1, -1) if place[:n] in variable.arrays), None)
        if within is None:
            return None
        array = variable.arrays[within]
        while within != place and array.ndim and len(array) == n_elements[within]:  # a value for each element
            number = place[len(within)]
            if not isinstance(number, int) or number > len(array) or (len(array) in shape and array.ndim == 1):
                return None
            array, within = np.asarray(array[number - 1]), (*within, number)
        array = _as_letters(array, shape)
        if array.size == 0:
            array = np.array(np.nan)
        elif array.ndim == 2 and array.shape != shape and array.T.shape == shape:
            array = array.T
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


def _as_letters(array: Array, shape: tuple[int, ...]) -> Array:
    """A row of `char` such as 'LRRL' is read as one text. If its letters fill `shape`, each is a trial's."""
    if array.shape != shape[:-1] or shape[-1] <= _MAX_PARAMETERS:
        return array
    texts = array.ravel().tolist()
    if all(isinstance(text, str) and len(text) == shape[-1] and len(set(text)) <= _MAX_LETTERS for text in texts):
        return np.array([list(text) for text in texts]).reshape(shape)
    return array


def _uneven(variables: Sequence[Variable]) -> str:
    """Where two variables that have the same shapes in most entries part, as when a run broke off within a trial."""
    for first, second in combinations([own for own in variables if len(own.layout) > 2 and own.longest_side > 1], 2):
        others = dict(second.layout)
        apart = [(place, shape) for place, shape in first.layout if others.get(place, shape) != shape]
        if 0 < len(apart) < len(set(first.layout) & set(second.layout)):
            place, shape = apart[0]
            sizes = [" x ".join(map(str, own)) or "1" for own in (shape, others[place])]
            return (
                f" In entry {', '.join(map(str, place))}, {first.path} has {sizes[0]} values and {second.path} has "
                f"{sizes[1]}: make them equally long, with NaN for what is missing."
            )
    return ""


def _is_padding(variables: Sequence[Variable], main: Variable, axis: int) -> pd.Series:
    """The cells of a matrix that lie after the end of a shorter series, where every variable is NaN."""
    alike = [own for own in variables if own.layout == main.layout]
    parts = []
    for place, shape in main.layout:
        if len(shape) > max(1, axis):
            is_filled = np.any([pd.notna(own.arrays[place]) for own in alike], axis=0)
            is_over = np.flip(np.flip(is_filled, axis).cumsum(axis), axis) == 0
            parts.append(is_over & is_filled.any(axis, keepdims=True))  # who has no trial at all is named later
        else:
            parts.append(np.zeros(shape, dtype=bool))
    return _in_trial_order(parts, axis).astype(bool)


def _doubts(main: Variable, variables: Sequence[Variable], dimension: int | None) -> list[Note]:
    """The file may contradict the side that the user named, as when the flag was copied from another study."""
    n_sides = max(len(shape) for _, shape in main.layout)
    if not dimension or n_sides < 2:
        return []
    shown = _axes_of_learning([own for own in variables if own.layout == main.layout], n_sides) - {dimension - 1}
    return [
        Note(
            f"Answers follow the outcomes before them along dimension {axis + 1}, not along {dimension}. If that side "
            f"counts the trials, use {setting('trial_dimension', axis + 1)}.",
            "other_dimension",
        )
        for axis in shown
    ]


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
    everything = read_variables(path)
    requests = options.variables or ([options.sheet] if options.sheet else [])
    variables = _chosen(everything, requests, path.name) if requests else everything
    variables = _with_matrix_as_columns(variables, options.trial_dimension, path.name)
    contents = f"{_described(everything)} {_how_to_choose(everything)}"
    main = _main_variable(variables)
    if main is None:
        fields = {"variables": [own.path for own in everything]}
        said = f"{path.name} is not plainly one table of trials.{_uneven(variables)} {contents}"
        raise UserError(said, "ambiguous_layout", **fields)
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
        read += f" Left out for their shapes: {listing(left_out, 10)}.{_uneven([main, *left_out])}"
    notes = [Note(read, "columns_read", contents=contents), *_doubts(main, variables, options.trial_dimension)]
    if empty := [", ".join(map(str, place)) for place, array in main.arrays.items() if not array.size]:
        said = f"These entries of {main.path} are empty, and so left out: {listing(empty, 8)}."
        notes.append(Note(said, "empty_entries", entries=empty))
    if (is_padding := _is_padding(variables, main, axis)).any():
        frame = frame[~is_padding].reset_index(drop=True)
        notes.append(Note("Took NaN throughout the end of a series for padding, not for missed trials.", "padding"))
    return Table(path.name, frame, options, notes=notes, has_header="1" not in frame)
