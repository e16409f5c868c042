"""A copy of a user's file, in its own format, in which some cells of one column differ and nothing else does."""

import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow
import pyarrow.parquet

from truthgap.base.errors import UserError
from truthgap.tables import arff, records, workbooks
from truthgap.tables.cells import tidy
from truthgap.tables.compressed import packed
from truthgap.tables.records import Edit
from truthgap.tables.table import SourceFile, Table

# A quoted value, for each way in which programs write a quote within it. The last never matches.
_QUOTED = (r'"(?:[^"]|"")*+"', r'"(?:[^"\\]|\\.|"")*+"', "(?!)")
_LINE_END = re.compile(r"\r\n?|\n")
_CHARACTERS_A_PASS = _MAX_BYTES_HELD = 1 << 24
Parts = list[bytes | memoryview]


def copy_suffix(table: Table) -> str:
    """That of the table's file, if its format can be written."""
    source = table.source
    assert source is not None
    if source.suffix in workbooks.READ_ONLY:
        return ".xlsx"
    if source.packed_as is None:
        return source.suffix
    return ".zip" if source.packed_as[0] == ".zip" else source.suffix + source.packed_as[0]


@contextmanager
def content_set_aside(table: Table) -> Iterator[None]:
    """Meanwhile a long file's bytes, which only a copy needs, wait in a nameless file. The user's own may change."""
    if table.source is None:
        yield
        return
    with SpooledTemporaryFile(_MAX_BYTES_HELD) as waiting:
        waiting.write(table.source.content)
        table.source = replace(table.source, content=b"")
        yield
        waiting.seek(0)
        table.source = replace(table.source, content=waiting.read())


def edited_copy(table: Table, column: str, values: Mapping[int, object]) -> bytes:
    """The table's file with these `values`, by row, in `column`. A column that the table lacks is added last."""
    source = table.source
    assert source is not None
    content = b"".join(_edited_parts(table, source, column, values))  # once the decoded text is freed
    if source.packed_as and source.suffix not in workbooks.READ_ONLY:
        return packed(content, *source.packed_as)
    return content


def _edited_parts(table: Table, source: SourceFile, column: str, values: Mapping[int, object]) -> Parts:
    place = source.places[table.columns.index(column)] if column in table.columns else None
    if source.format == "parquet":
        return [_edited_parquet(source.content, place, column, values)]
    if source.format == "json":
        text = source.content.decode(source.encoding, "surrogateescape")
        key = column if place is None else source.keys[place]
        return _spliced(source, text, records.json_edits(text, table.name, key, values), table.name)
    assert table.lines is not None
    if source.format == "workbook":
        cells = {table.lines[row]: value for row, value in values.items()}
        if place is not None:
            return [workbooks.edited_workbook(source, place, _merged_with(cells, table, column, place) | cells)]
        if source.header_line:
            cells[source.header_line] = column
        return [workbooks.edited_workbook(source, source.places[-1] + 1, cells)]
    text = source.content.decode(source.encoding, "surrogateescape")
    starts = [int(text.startswith("\ufeff")), *(end.end() for end in _LINE_END.finditer(text))]
    if source.format == "arff":
        by_line = {line: tidy(values[row]) if row in values else None for row, line in enumerate(table.lines)}
        edits = arff.edits(text, starts, place, column, by_line)
    elif source.format == "libsvm":  # whose one place for a label also takes a consensus
        labels = {table.lines[row]: tidy(value) for row, value in values.items()}
        edits = records.libsvm_edits(text, starts, table.name, labels)
    elif place is None:
        edits = _appended_fields(text, starts, table, column, values)
    else:
        edits = [_changed_field(text, starts, table, column, row, value) for row, value in values.items()]
    return _spliced(source, text, edits, table.name)


def _merged_with(lines: Collection[int], table: Table, column: str, place: int) -> dict[int, object]:
    """The values of the rows that share a merged cell with one of these `lines`. Each now needs a cell of its own."""
    assert table.source is not None
    assert table.lines is not None
    spans = [range(merge.top, merge.bottom + 1) for merge in table.source.merges if merge.column == place]
    shared = {line for span in spans if any(line in lines for line in span) for line in span}
    return {line: cell for line, cell in zip(table.lines, table.cells[column], strict=True) if line in shared}


def _spliced(source: SourceFile, text: str, edits: list[Edit], name: str) -> Parts:
    """Every byte outside the edits is the original's, even where the encoding was mistaken."""

    def n_bytes(start: int, end: int) -> int:
        pieces = (text[at : min(at + _CHARACTERS_A_PASS, end)] for at in range(start, end, _CHARACTERS_A_PASS))
        return sum(len(piece.encode(source.encoding, "surrogateescape")) for piece in pieces)

    parts: Parts = []
    original, done, offset = memoryview(source.content), 0, 0
    for start, end, new in sorted(edits):
        n_kept, n_replaced = n_bytes(done, start), n_bytes(start, end)
        try:
            parts += [original[offset : offset + n_kept], new.encode(source.encoding)]
        except UnicodeEncodeError:
            raise UserError(
                f'{name} is in {source.encoding}, which cannot hold "{new}". Save it as UTF-8.', "cannot_correct"
            ) from None
        done, offset = end, offset + n_kept + n_replaced
    return [*parts, original[offset:]]


def _fields(text: str, start: int, separator: str, quoted: str) -> list[re.Match[str]]:
    """Those of the row at `start`. Group 1 is each one's value as written, without its padding."""
    other = rf"[^{re.escape(separator)}\r\n]"
    field = re.compile(
        rf" *+((?:{quoted})?+(?:{other}*(?! ){other})?) *" if separator != " " else rf" *+((?:{quoted})?+{other}*)",
        re.DOTALL,
    )
    found = []
    while (match := field.match(text, start)) is not None:
        found.append(match)
        if not text.startswith(separator, match.end()):
            break
        start = match.end() + 1
    return found


def _fields_of_row(text: str, starts: list[int], table: Table, row: int) -> list[re.Match[str]]:
    """Split in the way that gives the cells that were read, so that no edit can land on another cell."""

    def bare(cell: object) -> str:
        return re.sub(r'["\\\s]', "", tidy(cell))

    source = table.source
    assert source is not None
    assert table.lines is not None
    cells = dict(zip(source.places, map(bare, table.cells.iloc[row]), strict=True))
    for quoted in _QUOTED:
        fields = _fields(text, starts[table.lines[row] - 1], source.separator, quoted)
        if all((bare(fields[place][1]) if place < len(fields) else "") == cell for place, cell in cells.items()):
            return fields
    raise UserError(
        f"{table.where(row)} has quotes or bytes that keep it from being corrected. Save the file again.",
        "cannot_correct",
    )


def _changed_field(text: str, starts: list[int], table: Table, column: str, row: int, value: object) -> Edit:
    assert table.source is not None
    separator, place = table.source.separator, table.source.places[table.columns.index(column)]
    fields = _fields_of_row(text, starts, table, row)
    if place >= len(fields):  # the row ends early
        end = fields[-1].end()
        return end, end, separator * (place + 1 - len(fields)) + _written(value, separator)
    return *fields[place].span(1), _written(value, separator, quote=fields[place][1].startswith('"'))


def _appended_fields(
    text: str, starts: list[int], table: Table, column: str, values: Mapping[int, object]
) -> list[Edit]:
    source = table.source
    assert source is not None
    rows = [(_fields_of_row(text, starts, table, row), values.get(row, "")) for row in range(len(table))]
    widths = [max(source.places[-1] + 1, *(len(fields) for fields, _ in rows))] * len(rows)
    if source.header_line:
        header = _fields(text, starts[source.header_line - 1], source.separator, _QUOTED[0])
        has_row_names = len(header) == source.places[-1]  # which R writes without a heading
        widths = [max(widths[0], len(header))] * len(rows)
        rows, widths = [(header, column), *rows], [widths[0] - has_row_names, *widths]
    edits = []
    for (fields, value), width in zip(rows, widths, strict=True):
        padding = source.separator * (width + 1 - len(fields))
        edits.append((fields[-1].end(), fields[-1].end(), padding + _written(value, source.separator)))
    return edits


def _written(value: object, separator: str, *, quote: bool = False) -> str:
    text = value if isinstance(value, str) else tidy(value)
    if quote or any(mark in text for mark in (separator, '"', "\r", "\n")):
        return '"' + text.replace('"', '""') + '"'
    return text


def _edited_parquet(content: bytes, place: int | None, column: str, values: Mapping[int, Any]) -> bytes:
    with pyarrow.parquet.ParquetFile(io.BytesIO(content)) as file:
        table, compression = file.read(), file.metadata.row_group(0).column(0).compression
    cells = [None] * len(table) if place is None else table.column(place).to_pylist()
    for row, value in values.items():
        cells[row] = value.item() if hasattr(value, "item") else value
    if place is None:
        table = table.append_column(column, pyarrow.array(cells))
    else:
        field = table.field(place)
        try:
            array = pyarrow.array(cells, field.type)
        except (pyarrow.ArrowException, OverflowError):  # a new class, which the column's type cannot hold
            texts = [None if cell is None else tidy(cell) for cell in cells]
            is_whole = pyarrow.types.is_integer(field.type) and all(
                re.fullmatch(r"-?\d{1,18}", t or "0") for t in texts
            )
            array = pyarrow.array(texts).cast("int64" if is_whole else "string")
            field = field.with_type(array.type)
        table = table.set_column(place, field, array)
    written = io.BytesIO()
    pyarrow.parquet.write_table(table, written, compression="none" if compression == "UNCOMPRESSED" else compression)
    return written.getvalue()
