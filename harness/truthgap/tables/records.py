"""Files that name each value within its row: JSON, JSON Lines and LibSVM."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truthgap.base.errors import Note, UserError
from truthgap.tables.table import SourceFile, Table, TableOptions, check_size

Edit = tuple[int, int, str]  # a span of the text, and what takes its place

# --- JSON: an object a row, one after another or in a list. A nested value's column is called `outer.inner`.
# pandas' reader would turn codes into numbers and round long ids, and tells neither lines nor places.

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_BETWEEN_ROWS = re.compile(r"[\s,\[\ufeff]*(?:\]\s*\Z)?")


def json_table(
    text: str, name: str, options: TableOptions, notes: Sequence[Note], source: SourceFile, max_cells: int
) -> Table:
    rows, lines, columns = [], [], dict[str, None]()
    line, counted_to = 1, 0
    for start, record in _json_rows(text, name):
        line, counted_to = line + text.count("\n", counted_to, start), start
        cells = dict(_flattened(record))
        columns |= dict.fromkeys(cells)
        rows.append([cells.get(column) for column in columns])
        lines.append(line)
        check_size(name, n_rows=len(rows), n_columns=len(columns), max_cells=max_cells)
    if len(rows) == 1 and all(isinstance(value, dict | list) for value in record.values()):
        raise UserError(
            f'{name} is one object, not one for each row. In pandas, save it with to_json(orient="records").',
            "unsupported_file",
        )
    for row in rows:
        row.extend([None] * (len(columns) - len(row)))
    frame = pd.DataFrame(rows, columns=list(columns), dtype=object)
    is_a_row_a_line = len(set(lines)) == len(lines)
    source = replace(source, places=range(len(columns)), keys=list(columns))
    return Table(name, frame, options, lines=lines if is_a_row_a_line else None, notes=notes, source=source)


def json_edits(text: str, name: str, key: str, values: Mapping[int, object]) -> list[Edit]:
    """Replace the value of `key` in these rows, or add it to a row that lacks it."""
    edits = []
    for row, (start, record) in enumerate(_json_rows(text, name)):
        if row not in values:
            continue
        value = values[row]
        written = json.dumps(value.item() if isinstance(value, np.generic) else value, ensure_ascii=False)
        if span := _value_spans(text, start).get(key):
            edits.append((*span, written))
        else:
            end = _DECODER.raw_decode(text, start)[1] - 1
            edits.append((end, end, f"{', ' if record else ''}{json.dumps(key, ensure_ascii=False)}: {written}"))
    return edits


def _json_rows(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's object, and where it starts."""
    start = _skip(_BETWEEN_ROWS, text, 0)
    while start < len(text):
        try:
            record, end = _DECODER.raw_decode(text, start)
            if not isinstance(record, dict):
                raise json.JSONDecodeError('Expecting a row, such as {"size": 3, "label": "oak"}', text, start)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{name}, line {error.lineno} is not a row of JSON ({error.msg}). Mend it or delete it.",
                "unreadable_file",
                line=error.lineno,
            ) from None
        except RecursionError:
            raise UserError(f"{name} is nested too deeply to be a table.", "unreadable_file") from None
        yield start, record
        start = _skip(_BETWEEN_ROWS, text, end)


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value[0] if _is_list_of_one(value) else value


def _is_list_of_one(value: Any) -> bool:
    """As labelling tools write a single choice."""
    return isinstance(value, list) and len(value) == 1 and not isinstance(value[0], dict | list)


def _value_spans(text: str, start: int, prefix: str = "") -> dict[str, tuple[int, int]]:
    """Where each value of the object at `start` is written, by its column."""
    spans, end = dict[str, tuple[int, int]](), start + 1
    while text[start := _skip(_BETWEEN, text, end)] != "}":
        key, end = _DECODER.raw_decode(text, start)
        start = _skip(_BETWEEN, text, end)
        value, end = _DECODER.raw_decode(text, start)
        if isinstance(value, dict):
            spans |= _value_spans(text, start, f"{prefix}{key}.")
        elif _is_list_of_one(value):
            inner = _skip(_BETWEEN, text, start + 1)
            spans[prefix + key] = inner, _DECODER.raw_decode(text, inner)[1]
        else:
            spans[prefix + key] = start, end
    return spans


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


# --- LibSVM: a label, then `index:value` for each value that is not zero.

LIBSVM_LABEL = "label"
_LIBSVM_LINE = re.compile(r"[-+]?\d[\d.,eE+-]*(?:\s+(?:qid|\d+):[-+.\d][\d.eE+-]*)*")
_LIBSVM_LABEL = re.compile(r"[ \t]*(\S+)")


def is_libsvm(text: str) -> bool:
    """By the first lines. Times of day, such as 12:30, look alike, but all have two digits after the colon."""
    lines = [data for line in text[: 1 << 20].splitlines()[:20] if (data := line.partition("#")[0].strip())]
    lines = lines[:-1] or lines  # the last may have been cut
    if not all(_LIBSVM_LINE.fullmatch(line) for line in lines):
        return False
    pairs = [pair for line in lines for pair in line.split()[1:]]
    return not all(re.fullmatch(r"[0-2]?\d:[0-5]\d", pair) for pair in pairs)


def libsvm_table(
    text: str, name: str, options: TableOptions, notes: Sequence[Note], source: SourceFile, max_cells: int
) -> Table:
    from sklearn.datasets import load_svmlight_file

    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    rows = {line: data for line, written in numbered if (data := written.partition("#")[0].strip())}
    labels = {line: data.split(maxsplit=1)[0] for line, data in rows.items()}
    if line := next((line for line, label in labels.items() if "," in label), None):
        raise UserError(
            f'{name}, line {line} has several labels ("{labels[line]}"). Multi-label data is not supported: keep one '
            "label to a row.",
            "multi_label",
        )
    try:
        values = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        raise UserError(f"{name} is not a readable LibSVM file: {error}", "unreadable_file") from None
    first = 0 if (values.indices == 0).any() else 1
    check_size(name, n_rows=values.shape[0], n_columns=values.shape[1], max_cells=max_cells)
    frame = pd.DataFrame(values[:, first:].toarray(), columns=[f"x{n}" for n in range(first, values.shape[1])])
    frame.insert(0, LIBSVM_LABEL, pd.Series(list(labels.values()), dtype=object))
    note = Note(f'Read as LibSVM: the column "{LIBSVM_LABEL}", then "x{first}" and so on for the indices.', "libsvm")
    source = replace(source, places=range(frame.shape[1]))
    table = Table(name, frame, options, lines=list(rows), notes=[*notes, note], source=source)
    table.aliases["1"] = LIBSVM_LABEL  # as in any file without a header
    return table


def libsvm_edits(text: str, starts: Sequence[int], name: str, labels: Mapping[int, str]) -> list[Edit]:
    """`labels` are by line, and `starts` says where each line starts."""
    edits = []
    for line, label in labels.items():
        if not re.fullmatch(r"[-+]?[\d.]+", label):
            raise UserError(
                f'{name} is LibSVM, which cannot hold the label "{label}". Give that class a number.', "cannot_correct"
            )
        old = _LIBSVM_LABEL.match(text, starts[line - 1])
        assert old is not None
        edits.append((*old.span(1), label))
    return edits
