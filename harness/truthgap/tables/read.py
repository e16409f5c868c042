"""Open each file format and hand its cells on."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path

import pyarrow
import pyarrow.parquet
import python_calamine
from bs4 import UnicodeDammit

from truthgap.base.errors import Note, UserError, listing, suggestion
from truthgap.base.io import expanded
from truthgap.tables.arff import arff_table
from truthgap.tables.csv import separated_rows
from truthgap.tables.layout import Row, filled_places, table_in
from truthgap.tables.table import MAX_CELLS, SAMPLE_ROWS, SourceFile, Table, TableOptions, check_size

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".parquet", ".pq", ".arff", *_WORKBOOKS)


def read_table(path: str | Path, options: TableOptions | None = None, *, max_cells: int = MAX_CELLS) -> Table:
    """Read a table as people save them. What was left out or assumed is in the table's `notes`."""
    path, options = expanded(path), options or TableOptions()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(
            f"{path} {'is a folder, not a table' if path.is_dir() else 'does not exist'}.", "missing_file", path=path
        )
    if suffix and suffix not in TABLE_SUFFIXES:
        raise UserError(
            f"{path.name} is not a table that can be read. Save it as {listing(TABLE_SUFFIXES, 20)}.",
            "unsupported_file",
        )
    check_size(path.name, n_bytes=path.stat().st_size)
    if not (content := path.read_bytes()):
        raise UserError(f"{path.name} is empty.", "no_rows")
    if suffix in _WORKBOOKS:
        return _read_workbook(SourceFile(content, suffix, "workbook"), path, options, max_cells)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(SourceFile(content, suffix, "parquet"), path, options, max_cells)
    text, encoding = _decoded(content, path)
    note = Note(
        f"Read as {encoding}, since it is not valid UTF-8. If letters look wrong, save it as UTF-8.",
        "other_encoding",
        encoding=encoding,
    )
    notes = [] if encoding == "utf-8" else [note]
    if suffix == ".arff":
        return arff_table(text, path.name, options, notes, SourceFile(content, suffix, "arff", encoding=encoding))
    rows, separator, on_quotes = separated_rows(text, path.name, guess=options.guess, max_cells=max_cells)
    source = SourceFile(content, suffix, "separated", encoding=encoding, separator=separator)
    return table_in(rows, path.name, options, source, [*notes, *on_quotes])


def read_rows(path: Path) -> list[Row]:
    """The cells of a file of separated values as they stand, for one that is no table of named columns."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.", "missing_file", path=path)
    check_size(path.name, n_bytes=path.stat().st_size)
    return separated_rows(_decoded(path.read_bytes(), path)[0], path.name)[0]


def _decoded(content: bytes, path: Path) -> tuple[str, str]:
    """The text, and its encoding."""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if text[:1000].count("\0") > 10:
        raise UserError(
            f"{path.name} is not plain text. Give it the suffix of its format, or save it as UTF-8.", "unsupported_file"
        )
    return text, decoded.original_encoding or "utf-8"


def _read_workbook(source: SourceFile, path: Path, options: TableOptions, max_cells: int) -> Table:
    try:
        if zipfile.is_zipfile(io.BytesIO(source.content)):
            with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
                check_size(path.name, n_bytes=sum(part.file_size for part in archive.infolist()))
        with python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.content)) as book:
            names = _sheets_to_read(book, path, options.sheet)
            sheets = {name: _read_rows_of_sheet(book.get_sheet_by_name(name), path, max_cells) for name in names}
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
    table = table_in(sheets[largest], path.name, options, replace(source, sheet=largest))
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


def _read_rows_of_sheet(sheet: python_calamine.CalamineSheet, path: Path, max_cells: int) -> list[Row]:
    last_row, last_column = sheet.end or (0, 0)
    check_size(path.name, n_rows=last_row + 1, n_columns=last_column + 1, max_cells=max_cells)
    return [Row(line, cells) for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1)]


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
