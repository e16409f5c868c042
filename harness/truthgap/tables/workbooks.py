"""Change cells of a workbook in its XML. Libraries that load and save one drop its charts and computed values."""

import io
import posixpath
import zipfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from datetime import date, time, timedelta
from numbers import Real
from typing import Any

import numpy as np
import python_calamine
from lxml import etree
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name

from truthgap.tables.cells import tidy
from truthgap.tables.table import Merge, SourceFile

READ_ONLY = (".xls", ".xlsb")  # binary formats, of which a copy is an .xlsx workbook with the same values
Cells = Mapping[int, object]  # of one column, by the row's number in the sheet
Element = Any
_ODF = "{{urn:oasis:names:tc:opendocument:xmlns:{}:1.0}}"
_TABLE, _OFFICE, _TEXT = (_ODF.format(name) for name in ("table", "office", "text"))
_ROWS_SPANNED = f"{_TABLE}number-rows-spanned"


def edited_workbook(source: SourceFile, column: int, cells: Cells) -> bytes:
    """With these `cells` in a `column`, counted from 0, of the sheet that was read."""
    if source.suffix in READ_ONLY:
        return _rewritten(source, column, cells)
    with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        if source.suffix == ".ods":
            document = _parsed(archive, "content.xml")
            _edit_ods(document, source.sheet, column, cells)
            return _with_parts(archive, {"content.xml": document})
        name = _sheet_part(archive, source.sheet)
        sheet = _parsed(archive, name)
        lost_formulas = _edit_xlsx(sheet, column, cells)
        return _with_parts(archive, {name: sheet} | (_without_calculation_order(archive) if lost_formulas else {}))


def broken_formulas(source: SourceFile, column: int) -> list[int]:
    """The rows whose cell in `column` reads as empty, but is an error or a formula without a value."""
    if source.suffix not in (".xlsx", ".xlsm"):
        return []
    with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        rows = _numbered(_parsed(archive, _sheet_part(archive, source.sheet)).iter("{*}row"), int, 1)
    return [
        number
        for number, row in rows.items()
        if (cell := _cells_of(row).get(column)) is not None
        and (
            cell.get("t") == "e"
            or (cell.find("{*}f") is not None and not cell.findtext("{*}v") and cell.get("t") != "str")
        )
    ]


def ods_merges(source: SourceFile, sheet: str) -> list[Merge]:
    """The cells that span several rows, which calamine reports only of Excel's formats."""
    with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        if b"number-rows-spanned" not in archive.read("content.xml"):
            return []
        table = _ods_table(_parsed(archive, "content.xml"), sheet)
    merges, line = [], 1
    for row in table.iter(f"{_TABLE}table-row"):
        column = 0
        for cell in row:
            if (n_rows := int(cell.get(_ROWS_SPANNED, 1))) > 1:
                merges.append(Merge(line, line + n_rows - 1, column))
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        line += int(row.get(f"{_TABLE}number-rows-repeated", 1))
    return merges


def _ods_table(document: Element, sheet: str) -> Element:
    return next(each for each in document.iter(f"{_TABLE}table") if each.get(f"{_TABLE}name") == sheet)


def _parsed(archive: zipfile.ZipFile, name: str) -> Element:
    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False, huge_tree=True))


def _with_parts(archive: zipfile.ZipFile, parts: Mapping[str, Element | None]) -> bytes:
    """A copy of the archive with these parts replaced or, if None, left out."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for part in archive.infolist():
            if part.filename not in parts:
                copy.writestr(part, archive.read(part))
            elif (root := parts[part.filename]) is not None:
                copy.writestr(part, etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True))
    return file.getvalue()


def _sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    sheet = next(each for each in _parsed(archive, "xl/workbook.xml").iter("{*}sheet") if each.get("name") == name)
    link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    target = next(
        each.get("Target") for each in _parsed(archive, "xl/_rels/workbook.xml.rels") if each.get("Id") == link
    )
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _numbered(elements: Any, number_of: Callable[[str], int], first: int) -> dict[int, Element]:
    """A row or a cell without the attribute `r` follows the one before it."""
    found, number = {}, first - 1
    for element in elements:
        number = number_of(element.get("r")) if element.get("r") else number + 1
        found[number] = element
    return found


def _cells_of(row: Element) -> dict[int, Element]:
    return _numbered(row.iterfind("{*}c"), lambda reference: xl_cell_to_rowcol(reference)[1], 0)


def _edit_xlsx(sheet: Element, column: int, cells: Cells) -> bool:
    """Returns whether a formula was replaced by a value."""
    rows, space = _numbered(sheet.iter("{*}row"), int, 1), f"{{{etree.QName(sheet).namespace}}}"
    _unmerge(sheet, column, cells)
    lost_formulas = False
    for number, value in cells.items():
        row, existing = rows[number], _cells_of(rows[number])
        if (cell := existing.get(column)) is None:
            cell = row.makeelement(f"{space}c", r=f"{xl_col_to_name(column)}{number}")
            row.insert(sum(place < column for place in existing), cell)
            row.attrib.pop("spans", None)
            for size in sheet.findall("{*}dimension"):  # which is optional, and may no longer hold
                sheet.remove(size)
        if (formula := cell.find("{*}f")) is not None:
            lost_formulas = True
            _unshare(sheet, formula)
        cell[:] = []
        if isinstance(value, bool | np.bool_ | Real):
            cell.set("t", "b" if isinstance(value, bool | np.bool_) else "n")
            etree.SubElement(cell, f"{space}v").text = tidy(float(value))
        else:
            cell.set("t", "inlineStr")
            etree.SubElement(etree.SubElement(cell, f"{space}is"), f"{space}t").text = tidy(value)
    return lost_formulas


def _unmerge(sheet: Element, column: int, cells: Cells) -> None:
    """Split each merged cell over several rows in which one of the `cells` lies."""
    for merges in sheet.findall("{*}mergeCells"):
        for merge in list(merges):
            first, _, last = merge.get("ref").partition(":")
            (top, left), (bottom, _) = xl_cell_to_rowcol(first), xl_cell_to_rowcol(last or first)
            if left == column and bottom > top and any(row + 1 in cells for row in range(top, bottom + 1)):
                merges.remove(merge)
                merges.set("count", str(len(merges)))
        if not len(merges):  # Excel calls an empty list damaged
            sheet.remove(merges)


def _unshare(sheet: Element, formula: Element) -> None:
    """Cells that were filled down from a replaced formula keep their values, since it alone held their formula."""
    if formula.get("t") == "shared" and formula.get("ref"):
        for other in [each for each in sheet.iter("{*}f") if each.get("si") == formula.get("si")]:
            other.getparent().remove(other)


def _without_calculation_order(archive: zipfile.ZipFile) -> dict[str, Element | None]:
    """Excel calls a workbook damaged if this list names a cell without a formula, and makes it anew if it is gone."""
    parts: dict[str, Element | None] = {"xl/calcChain.xml": None}
    for name in ("[Content_Types].xml", "xl/_rels/workbook.xml.rels"):
        root = parts[name] = _parsed(archive, name)
        root[:] = [each for each in root if not each.get("PartName", each.get("Target", "")).endswith("calcChain.xml")]
    return parts


def _edit_ods(document: Element, sheet: str, column: int, cells: Cells) -> None:
    table = _ods_table(document, sheet)
    wanted = [number - 1 for number in cells]
    rows = _singled_out(list(table.iter(f"{_TABLE}table-row")), f"{_TABLE}number-rows-repeated", wanted)
    repeats = f"{_TABLE}number-columns-repeated"
    for number, value in cells.items():
        row = rows[number - 1]
        if (n_missing := column + 1 - sum(int(cell.get(repeats, 1)) for cell in row)) > 0:
            etree.SubElement(row, f"{_TABLE}table-cell", {repeats: str(n_missing)})
        cell = _singled_out(list(row), repeats, [column])[column]
        for name in [name for name in cell.attrib if "value" in name or name.endswith("}formula")]:
            del cell.attrib[name]
        cell.tag = f"{_TABLE}table-cell"  # no longer covered by a merged one
        cell.attrib.pop(_ROWS_SPANNED, None)
        cell[:] = cell.findall(f"{_OFFICE}annotation")
        if isinstance(value, bool | np.bool_):
            cell.attrib.update({f"{_OFFICE}value-type": "boolean", f"{_OFFICE}boolean-value": str(value).lower()})
        elif isinstance(value, Real):
            cell.attrib.update({f"{_OFFICE}value-type": "float", f"{_OFFICE}value": tidy(value)})
        else:
            cell.set(f"{_OFFICE}value-type", "string")
        etree.SubElement(cell, f"{_TEXT}p").text = tidy(value)


def _singled_out(elements: list[Element], repeats: str, wanted: list[int]) -> dict[int, Element]:
    """An element of its own for each `wanted` place. OpenDocument writes equal neighbours as one that `repeats`."""
    found, start, pending = {}, 0, sorted(wanted, reverse=True)
    for element in elements:
        end = start + int(element.get(repeats, 1))
        while pending and pending[-1] < end:
            place = pending.pop()
            for count, insert in ((place - start, element.addprevious), (end - place - 1, element.addnext)):
                if count:
                    insert(rest := deepcopy(element))
                    rest.set(repeats, str(count))
            element.attrib.pop(repeats, None)
            found[place], start = element, place + 1
            element = element.getnext() if start < end else element
        start = end
    return found


def _rewritten(source: SourceFile, column: int, cells: Cells) -> bytes:
    """Every sheet's values, without their formats."""
    file = io.BytesIO()
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with (
        python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.content)) as old,
        Workbook(file, options) as new,
    ):
        codes = {time: "h:mm:ss", timedelta: "[h]:mm:ss", date: "yyyy-mm-dd"}
        formats = {kind: new.add_format({"num_format": code}) for kind, code in codes.items()}
        with_time = new.add_format({"num_format": "yyyy-mm-dd h:mm:ss"})
        for name in old.sheet_names:
            sheet, grid = new.add_worksheet(name), old.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for number, row in enumerate(grid):
                for place, value in enumerate(row):
                    sheet.write(
                        number, place, value, formats.get(type(value), with_time if isinstance(value, date) else None)
                    )
            for top, bottom, place in source.merges if name == source.sheet else ():
                merged = grid[top - 1][place] if top <= len(grid) and place < len(grid[0]) else ""
                sheet.write_column(top, place, [merged] * (bottom - top))
            for number, new_value in cells.items() if name == source.sheet else ():
                sheet.write(number - 1, column, new_value)
    return file.getvalue()
