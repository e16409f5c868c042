"""Split text into rows of cells: find the separator, and see that no stray quote swallows rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise

from truthgap.base.errors import Note, UserError
from truthgap.tables.layout import PackedCells, Pattern, Row, is_blank
from truthgap.tables.table import FEW_ROWS, MAX_BYTES, MAX_CELLS, MAX_COLUMNS, SAMPLE_ROWS, check_size

_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LETTERS = 1 << 20
PACKED_FROM_LINE = 50_000

Span = tuple[int, int]  # the first line of a row, and that of the next


def separated_rows(
    text: str, name: str, *, guess: bool = True, max_cells: int = MAX_CELLS
) -> tuple[list[Row], str, list[Note]]:
    """The rows, the separator, and notes."""
    csv.field_size_limit(MAX_BYTES)  # the module's own limit is below the length of a long document
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    declared = re.match(r'"?sep=(.)"?(?=\n)', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() :]
    separator = declared[1] if declared else _find_separator(text[:_SAMPLE_LETTERS])
    if (n_separators := text.count(separator)) >= MAX_COLUMNS:
        check_size(name, n_columns=1 + max(line.count(separator) for line in text.split("\n")))
    # Before a cell is made of it. The slack is for the header, and for separators within quotes.
    check_size(name, n_rows=(n_separators + text.count("\n")) * 99 // 100, max_cells=max_cells)
    if '\\"' in text and not _is_well_quoted(text.split("\n"), separator):  # as Spark and MySQL write them
        doubled = re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), text)
        if _is_well_quoted(doubled.split("\n"), separator):
            text = doubled
    rows: list[Row] = []
    never_closed = None
    try:
        rows.extend(_split(text, separator))
    except _OpenQuote as error:
        never_closed = error.line
    starts = [*(row.line for row in rows), never_closed or text.count("\n") + 2]
    spans = [(start, end) for start, end in pairwise(starts) if end > start + 1]
    lines = text.split("\n") if spans else []
    suspect = _swallowing(rows, spans, lines, separator) if spans else None
    strays = (suspect if guess else None, _badly_closed(spans, lines, separator), never_closed)
    stray = min(filter(None, strays), default=None)
    if stray is None:
        note = f"A quote on line {suspect} joins lines into one row that look like rows of their own."
        return rows, separator, [Note(note, "long_quote")] if suspect else []
    if separator == "\t" and (rows := _split_at_every_tab(text, stray)):
        return (
            rows,
            separator,
            [
                Note(
                    f"A quote on line {stray} does not enclose a value, so each line was read as a row.",
                    "stray_quote",
                    line=stray,
                )
            ],
        )
    raise UserError(
        f"{name}, line {stray} has a quote left open, which would swallow the rows below it. Remove it, or write the "
        'value in quotes and double those inside it: """Great"" indeed".'
        + (' If these lines are one value, set "guess" to false.' if stray not in strays[1:] else ""),
        "open_quote",
    )


class _OpenQuote(csv.Error):
    def __init__(self, line: int) -> None:
        self.line = line


def _split(text: str, separator: str) -> Iterator[Row]:
    # A quote left open would swallow the rest of the file, so a last row that must come out whole is added.
    last, line = "\x03", 1
    reader = csv.reader(chain(_lines(text), [last]), delimiter=separator, skipinitialspace=True)
    n_lines, can_pack = text.count("\n") + 2, PackedCells.JOINT not in text
    for cells in reader:
        if reader.line_num == n_lines:
            if cells == [last]:
                return
            raise _OpenQuote(line)
        yield Row(line, PackedCells(cells) if can_pack and line >= PACKED_FROM_LINE else cells)
        line = reader.line_num + 1


def _lines(text: str) -> Iterator[str]:
    """One at a time, since a StringIO would take four bytes a letter."""
    start = 0
    while end := text.find("\n", start) + 1:
        yield text[start:end]
        start = end
    yield f"{text[start:]}\n"


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """Whether each quote that opens a value is closed at the value's end."""
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    unpadded = (padding.sub('"', line) for line in lines)
    try:
        deque(csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _badly_closed(spans: list[Span], lines: list[str], separator: str) -> int | None:
    """The first span whose quote is closed in the middle of a value, as by the next stray one."""
    return next((start for start, end in spans if not _is_well_quoted(lines[start - 1 : end - 1], separator)), None)


def _swallowing(rows: list[Row], spans: list[Span], lines: list[str], separator: str) -> int | None:
    """The first span of which most lines would be rows by themselves."""
    # The others show what a row looks like. If there are hardly any, the lines that were swallowed must.
    starts = {start for start, _ in spans}
    whole = [row for row in rows if row.line not in starts and not is_blank(row)]
    width = Counter(len(row.cells) for row in whole or rows).most_common(1)[0][0]
    if len(whole) < 12 and len(spans) < 3:
        whole = [Row(0, line.split(separator)) for line in lines if line]
    whole = [row for row in whole if len(row.cells) == width][1:]
    pattern = Pattern(whole[:: len(whole) // SAMPLE_ROWS + 1], width)

    def as_row(line: str) -> Row | None:
        for cells in (line.split(separator), next(csv.reader([line], delimiter=separator))):
            if len(cells) == width > 1:
                return Row(0, [cell.strip('"') for cell in cells])
        return None

    for start, end in spans:
        own = [as_row(line) for line in lines[start - 1 : end - 1] if line.strip()]
        fitting = [row for row in own if row and (separator == "\t" or pattern.fits(row))]
        # Many lines need not fit: in a sorted table, they may be all there is of a class.
        if len(fitting) > max(1, len(own) / 2) or (len(own) > FEW_ROWS and all(own)):
            return start
    return None


def _split_at_every_tab(text: str, stray: int) -> list[Row]:
    """Many programs write tab-separated text without quoting. Nothing, unless the lines from `stray` on agree."""

    def unquoted(cell: str) -> str:
        return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell

    rows = [Row(number, list(map(unquoted, line.split("\t")))) for number, line in enumerate(text.split("\n"), 1)]
    return rows if len({len(row.cells) for row in rows[stray - 1 :] if not is_blank(row)}) == 1 else []


def _find_separator(text: str) -> str:
    """The separator that gives most rows the same number of fields. Spaces are the last resort."""

    def agreement(separator: str) -> float:
        rows: list[Row] = []
        with suppress(csv.Error):  # judge by the rows before the broken one
            rows.extend(islice(_split(text, separator), SAMPLE_ROWS))
        widths = Counter(len(row.cells) for row in rows if not is_blank(row))
        split = [count for width, count in widths.items() if width > 1]
        return max(split, default=0) / max(widths.total(), 1)

    if len(text) == _SAMPLE_LETTERS:
        text = text.rpartition("\n")[0] or text
    agreements = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(agreements, key=agreements.__getitem__)
    return " " if agreements[best] < 0.3 and agreement(" ") > 0.8 else best
