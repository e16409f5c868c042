"""Open each file format and hand its cells on."""

import codecs
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pyarrow
import pyarrow.parquet
import python_calamine
from bs4 import UnicodeDammit

from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.io import expanded
from truthgap.tables.arff import arff_table
from truthgap.tables.compressed import COMPRESSED, unpacked
from truthgap.tables.csv import separated_rows
from truthgap.tables.layout import Row, filled_places, table_in
from truthgap.tables.records import is_libsvm, json_table, libsvm_table
from truthgap.tables.table import MAX_CELLS, SAMPLE_ROWS, Merge, SourceFile, Table, TableOptions, check_size
from truthgap.tables.workbooks import ods_merges

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".parquet", ".pq", ".arff", *_WORKBOOKS)
_JSON, _LIBSVM = (".jsonl", ".ndjson", ".json"), (".libsvm", ".svm", ".svmlight")
_UNPACKED = (*TABLE_SUFFIXES, *_JSON, *_LIBSVM)
# The further ones are read if a file is named, but not looked for in a folder, where they are seldom tables.
READABLE_SUFFIXES = (*_UNPACKED, *COMPRESSED)


def read_table(path: str | Path, options: TableOptions | None = None, *, max_cells: int = MAX_CELLS) -> Table:
    """Read a table as people save them. What was left out or assumed is in the table's `notes`."""
    path, options = expanded(path), options or TableOptions()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(
            f"{path} {'is a folder, not a table' if path.is_dir() else 'does not exist'}.", "missing_file", path=path
        )
    check_size(path.name, n_bytes=path.stat().st_size)
    source = SourceFile(path.read_bytes(), suffix, "separated")
    if suffix in COMPRESSED:
        content, inner = unpacked(source.content, path.name, _UNPACKED)
        source = SourceFile(content, Path(inner).suffix.lower(), "separated", packed_as=(suffix, inner))
    # LibSVM's own files have suffixes such as .t and .scale.
    if source.suffix and source.suffix not in _UNPACKED and not is_libsvm(source.content[: 1 << 20].decode("latin-1")):
        raise UserError(
            f"{path.name} is not a table that can be read. Save it as {listing(READABLE_SUFFIXES, 30)}.",
            "unsupported_file",
        )
    if not source.content:
        raise UserError(f"{path.name} is empty.", "no_rows")
    if source.suffix in _WORKBOOKS:
        return _read_workbook(replace(source, format="workbook"), path, options, max_cells)
    if source.suffix in (".parquet", ".pq"):
        return _read_parquet(replace(source, format="parquet"), path, options, max_cells)
    return _read_text(source, path, options, max_cells)


def _read_text(source: SourceFile, path: Path, options: TableOptions, max_cells: int) -> Table:
    text, encoding = _decoded(source.content, path, options.encoding)
    source, notes = replace(source, encoding=encoding), []
    if encoding != "utf-8" and not options.encoding:
        _check_guess(text, encoding, path)
        remedy = f"If letters look wrong, name its encoding with {setting('encoding')}."
        notes = [
            Note(f"Read as {encoding}, since it is not valid UTF-8. {remedy}", "other_encoding", encoding=encoding)
        ]
    if source.suffix == ".arff":
        return arff_table(text, path.name, options, notes, replace(source, format="arff"))
    if source.suffix in _JSON or re.match(r'\s*\{\s*"[^"\n]*"\s*:', text):
        return json_table(text, path.name, options, notes, replace(source, format="json"), max_cells)
    if source.suffix in _LIBSVM or is_libsvm(text):
        return libsvm_table(text, path.name, options, notes, replace(source, format="libsvm"), max_cells)
    rows, separator, on_quotes = separated_rows(text, path.name, guess=options.guess, max_cells=max_cells)
    return table_in(rows, path.name, options, replace(source, separator=separator), [*notes, *on_quotes])


def read_rows(path: Path) -> list[Row]:
    """The cells of a file of separated values as they stand, for one that is no table of named columns."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.", "missing_file", path=path)
    check_size(path.name, n_bytes=path.stat().st_size)
    return separated_rows(_decoded(path.read_bytes(), path)[0], path.name)[0]


def _decoded(content: bytes, path: Path, named: str | None = None) -> tuple[str, str]:
    """The text, and its encoding."""
    if named:
        return _decoded_as(named, content, path)
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if text[:1000].count("\0") > 10:
        raise UserError(
            f"{path.name} is not plain text. Give it the suffix of its format, or save it as UTF-8.", "unsupported_file"
        )
    return text, decoded.original_encoding or "utf-8"


def _decoded_as(named: str, content: bytes, path: Path) -> tuple[str, str]:
    """The encoding that is returned writes no byte-order mark of its own, so that a copy can be spliced in it."""
    try:
        encoding = codecs.lookup(named).name.removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        return content.decode(encoding).removeprefix("\ufeff"), encoding
    except LookupError:
        raise UserError(
            f'There is no encoding "{named}". Name one such as utf-8, cp1251, gbk or shift_jis.', "bad_setting"
        ) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path.name}, line {line} is not valid {named}. Name another with {setting('encoding')}.",
            "wrong_encoding",
            line=line,
        ) from None


def _check_guess(text: str, encoding: str, path: Path) -> None:
    """Western words have an accent here and there. Runs of them, or whole words, are another script, misread."""
    if encoding.startswith("utf"):
        return
    runs = re.findall(r"[^\x00-\x7f]+", text[: 1 << 20])
    words = re.findall(r'[^\x00-\x7f]{4,}|(?<![^\s,;"])[^\x00-\x7f]{2,3}(?![^\s,;"])', text[: 1 << 20])
    long_runs = [word for word in words if len(set(word)) > 1]
    if sum(map(len, long_runs)) > sum(map(len, runs)) / 2:
        raise UserError(
            f'{path.name} is not UTF-8, and as {encoding} it holds words such as "{long_runs[0][:20]}". Name its '
            f"encoding with {setting('encoding')}, such as gbk, shift_jis or cp1251, or save it as UTF-8.",
            "ambiguous_encoding",
        )


def _read_workbook(source: SourceFile, path: Path, options: TableOptions, max_cells: int) -> Table:
    try:
        if zipfile.is_zipfile(io.BytesIO(source.content)):
            with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
                check_size(path.name, n_bytes=sum(part.file_size for part in archive.infolist()))
        with python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.content)) as book:
            names = _sheets_to_read(book, path, options.sheet)
            sheets, merges = {}, {}
            for name in names:
                sheet = book.get_sheet_by_name(name)
                merges[name] = ods_merges(source, name) if source.suffix == ".ods" else _merges(sheet)
                sheets[name] = _read_rows_of_sheet(sheet, merges[name], path, max_cells)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        remedy = "Delete any stray cell far from the table" if "Cell limit" in str(error) else "Save it again"
        raise UserError(f"{path.name} is not a readable workbook ({error}). {remedy}.", "unreadable_file") from None

    size = {name: sum(len(filled_places(row)) for row in rows[:2000]) for name, rows in sheets.items()}
    wide = [name for name, rows in sheets.items() if sum(len(filled_places(r)) > 1 for r in rows[:SAMPLE_ROWS]) > 1]
    largest = max(wide or sheets, key=size.__getitem__)
    rivals = [name for name in wide if size[name] > size[largest] / 2]
    if len(rivals) > 1:
        raise UserError(
            f'{path.name} has tables on several sheets: {listing(rivals)}. Choose one with "sheet".', "ambiguous_sheet"
        )
    table = table_in(sheets[largest], path.name, options, replace(source, sheet=largest, merges=merges[largest]))
    if len(sheets) > 1:
        table.note(Note(f'Read the sheet "{largest}", the largest of {len(sheets)}.', "sheet_chosen"))
    return table


def _sheets_to_read(book: python_calamine.CalamineWorkbook, path: Path, asked: str | None) -> list[str]:
    """A hidden sheet is read only when it is named."""
    if asked and asked not in book.sheet_names:
        raise UserError(
            f'{path.name} has no sheet "{asked}". {suggestion(asked, book.sheet_names, "Sheets")}', "missing_sheet"
        )
    shown = (python_calamine.SheetVisibleEnum.Visible, python_calamine.SheetTypeEnum.WorkSheet)
    names = [asked] if asked else [sheet.name for sheet in book.sheets_metadata if (sheet.visible, sheet.typ) == shown]
    if not names:
        raise UserError(
            f'{path.name} has only hidden sheets: {listing(book.sheet_names)}. Choose one with "sheet".',
            "ambiguous_sheet",
        )
    return names


def _merges(sheet: python_calamine.CalamineSheet) -> list[Merge]:
    ranges = sheet.merged_cell_ranges or []
    return [Merge(top + 1, bottom + 1, column) for (top, column), (bottom, _) in ranges if bottom > top]


def _read_rows_of_sheet(
    sheet: python_calamine.CalamineSheet, merges: list[Merge], path: Path, max_cells: int
) -> list[Row]:
    """A cell that is merged down over several rows is the value of each that has any other."""
    last_row, last_column = sheet.end or (0, 0)
    check_size(path.name, n_rows=last_row + 1, n_columns=last_column + 1, max_cells=max_cells)
    grid = sheet.to_python(skip_empty_area=False)
    is_filled = [any(cell != "" for cell in cells) for cells in grid] if merges else []
    for top, bottom, column in merges:
        for index in range(top, min(bottom, len(grid))):
            if is_filled[index] and column <= last_column:
                grid[index][column] = grid[top - 1][column]
    return [Row(line, cells) for line, cells in enumerate(grid, 1)]


def _read_parquet(source: SourceFile, path: Path, options: TableOptions, max_cells: int) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.content)) as file:
            shape = file.metadata
            check_size(path.name, n_rows=shape.num_rows, n_columns=shape.num_columns, max_cells=max_cells)
            stored = file.read()
            frame = stored.to_pandas(integer_object_nulls=True)  # as floats, long ids would be rounded
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path.name} is not a readable Parquet file: {error}", "unreadable_file") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    # An index comes first here and last there, and has no place at all if it only counts the rows.
    places = {name: place for place, name in enumerate(stored.column_names)}
    source = replace(source, places=[places.get(str(name), -1) for name in frame.columns])
    return Table(path.name, frame, options, source=source)
