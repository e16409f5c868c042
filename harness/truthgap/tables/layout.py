"""Find the table in a grid of cells: its header, and the rows that are data."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.base.errors import Note, UserError, listing
from truthgap.tables.cells import MISSING_NUMBER, Mark, is_number, level_key, parse_number, proven_mark, tidy
from truthgap.tables.table import FEW_ROWS, MAJORITY, SAMPLE_ROWS, SourceFile, Table, TableOptions, check_size

# --- A row of a file's cells, and what it looks like beside others.

# Guesses at a wide table's layout go by its first columns and its last, where the label tends to be.
_COLUMNS_AT_EACH_END = 25


class Row(NamedTuple):
    line: int
    cells: Sequence[object]

    def text(self, at: int) -> str:
        return tidy(self.cells[at]) if at < len(self.cells) else ""


class PackedCells(Sequence[str]):
    """A row's cells as one text, in a third of the memory. Far down a long file, they are seldom looked at."""

    __slots__ = ("_length", "_text")
    JOINT = "\0"  # which no cell may hold

    def __init__(self, cells: list[str]) -> None:
        self._text, self._length = self.JOINT.join(cells), len(cells)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self._text.split(self.JOINT) if self._length else ())

    def __getitem__(self, at: Any) -> Any:
        return list(self)[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def filled(row: Row) -> list[str]:
    return [text for cell in row.cells if (text := tidy(cell))]


def filled_places(row: Row) -> list[int]:
    return [at for at, cell in enumerate(row.cells) if cell != "" and not str(cell).isspace()]


def is_blank(row: Row) -> bool:
    return not any(str(cell).strip() for cell in row.cells)


def has_number(row: Row) -> bool:
    return any(is_number(row.cells[at]) for at in ends(len(row.cells)))


def ends(width: int) -> list[int]:
    return sorted({*range(min(width, _COLUMNS_AT_EACH_END)), *range(max(0, width - _COLUMNS_AT_EACH_END), width)})


def get_column(rows: Sequence[Row], at: int) -> list[str]:
    """Without its missing cells."""
    return [text for row in rows if (text := row.text(at)).lower() not in MISSING_NUMBER]


def holds_numbers(rows: Sequence[Row], at: int) -> bool:
    texts = get_column(rows, at)
    return bool(texts) and sum(map(is_number, texts)) >= MAJORITY * len(texts)


class Pattern:
    """What some rows have in common: the columns of numbers, and the words of the columns with few of them."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self.numbers = {at for at in ends(width) if holds_numbers(rows, at)}
        words = {at: Counter(map(level_key, get_column(rows, at))) for at in ends(width) if at not in self.numbers}
        self.words = {at: set(seen) for at, seen in words.items() if 0 < len(seen) <= seen.total() / 2}

    def fits(self, row: Row) -> bool:
        """Whether the row could be one of them, and something speaks for it."""
        verdicts = [
            is_number(text) if at in self.numbers else level_key(text) in self.words[at]
            for at in (*self.numbers, *self.words)
            if (text := row.text(at)).lower() not in MISSING_NUMBER
        ]
        return bool(verdicts) and all(verdicts)


# --- Tell the rows that are provably not data: sums that add up, and lone words in a column of numbers.

_SUM = r"(?:grand |sub[ -]?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?|sous-total"
_MEAN = r"mean|average|mittelwert|moyenne"
_TOTAL = re.compile(rf"(?:{_SUM}):?", re.IGNORECASE)
_IS_MEAN = re.compile(rf"(?:{_MEAN}):?", re.IGNORECASE)
# Excel writes "Plot A Total", and people "Subtotal plot A".
_SUBTOTAL = re.compile(rf"(?:.{{1,40}} )??({_SUM}|{_MEAN})\b:?(?: .{{1,40}})?", re.IGNORECASE)
_HINTS = ("total", "sum", "gesamt", "mean", "average", "mittelwert", "moyenne")
_MOSTLY = 0.8
_ROUNDING = 0.005
_COLUMNS_TO_ADD_UP = 5


def subtotals(body: list[Row], width: int) -> tuple[list[Row], list[Row]]:
    """The rows that say that they are sums or means and are, and those that say so and seem to be but are not.

    Arithmetic proves the first, so there may be any number. A class that is called "average" does not add up.
    """
    words = {at: word for at, row in enumerate(body) if (word := _summary_word(row))}
    if not words or len(words) > len(body) / 2:
        return [], []
    stating = [body[at] for at in islice(words, SAMPLE_ROWS)]
    places = [at for at in ends(width) if any(is_number(row.text(at)) for row in stating)][:_COLUMNS_TO_ADD_UP]
    mark = proven_mark(row.text(at) for row in body[:SAMPLE_ROWS] for at in places) or "."
    values = np.array([[_value(row, at, mark) for at in places] for row in body[: max(words) + 1]])
    data = values.copy()
    data[list(words)] = np.nan
    with np.errstate(all="ignore"):
        sums = np.vstack([np.zeros(len(places)), np.nancumsum(data, axis=0)])
        counts = np.vstack([np.zeros(len(places)), np.cumsum(~np.isnan(data), axis=0)])
        ordinary = pd.DataFrame(data).ffill().to_numpy()
        starts, agreeing, proven, by_word = [0], set(), set(), defaultdict(list)
        for at, word in words.items():
            # Zeros prove nothing. Nor does a number that the row above has too, as every year is near the mean year.
            stated = ~np.isnan(values[at]) & (values[at] != 0)
            stands_out = stated & ~np.isclose(values[at], ordinary[at], rtol=3 * _ROUNDING, atol=3 * _ROUNDING)
            # Straight below another, it may sum up several blocks.
            for start in {0, *starts[-(50 if at - 1 in words else 1) :]}:
                n_summed = counts[at] - counts[start]
                agree = _sums_up(values[at], sums[at] - sums[start], n_summed, word)
                if _most(agree[stated & (n_summed > 0)]):
                    agreeing.add(at)
                    if _most(agree[stands_out & (n_summed > 1)]):
                        proven.add(at)
            starts.append(at + 1)
            by_word[word].append(at)
    sure, doubtful = [], []
    for word, own in by_word.items():
        add_up = len(agreeing.intersection(own)) >= _MOSTLY * len(own) and len(proven.intersection(own)) >= len(own) / 2
        if add_up and not (len(own) == 1 and _may_be_chance(body, own[0])):
            sure += [at for at in own if at in agreeing]
        if not _IS_MEAN.fullmatch(word[1]):
            doubtful += [at for at in own if len(filled(body[at])) < len(filled(body[at - 1]))]
    return [body[at] for at in sorted(sure)], [body[at] for at in sorted(set(doubtful) - set(sure))]


def _may_be_chance(body: list[Row], index: int) -> bool:
    """A single number that adds up proves little in a row that has further words, and as many as the row above."""
    texts = [body[index].text(place) for place in filled_places(body[index])]
    n_numbers = sum(map(is_number, texts))
    return n_numbers == 1 and len(texts) > 2 and len(texts) >= len(filled(body[index - 1]))


def remarks(body: list[Row]) -> list[Row]:
    """Notes and headings of sections: words alone in a column of numbers, so that the row has no value to lose."""
    alone = {
        index: places[0]
        for index, row in enumerate(body)
        if len(places := list(islice(_filled(row), 2))) == 1
        and row.text(places[0]).lower() not in MISSING_NUMBER
        and not is_number(row.text(places[0]))
    }
    others = list(islice((row for index, row in enumerate(body) if index not in alone), SAMPLE_ROWS))
    if not any(len(filled_places(row)) > 1 for row in others):
        return []
    below_units = others[1:] or others
    of_numbers = {place for place in set(alone.values()) if holds_numbers(below_units, place)}
    return [body[index] for index, place in alone.items() if place in of_numbers or body[index].text(place) == "```"]


def footer(body: list[Row]) -> list[Row]:
    """The last rows, if they look like totals or notes. That proves nothing, so they are only pointed out."""
    is_wide = any(len(filled_places(row)) > 2 for row in body[:SAMPLE_ROWS])
    start = len(body)
    while start > 1 and _is_total_or_note(body[start - 1], is_wide=is_wide):
        start -= 1
    words = [[(at, row.text(at)) for at in filled_places(row) if not is_number(row.cells[at])] for row in body[start:]]
    # A word that stands in its column twice is a label, and its rows are data.
    places = {at for own in words for at, _ in own}
    times = Counter((at, row.text(at)) for at in places for row in body)
    labelled = [n for n, own in enumerate(words, start + 1) if any(times[word] > 1 for word in own)]
    return body[max(labelled, default=start) :]


def _filled(row: Row) -> Iterator[int]:
    return (place for place, cell in enumerate(row.cells) if str(cell).strip())


def _summary_word(row: Row) -> tuple[int, str] | None:
    """The place and the word by which a row says that it sums up others."""
    texts = [cell for cell in row.cells if isinstance(cell, str)]
    joined = " ".join(texts).lower()
    if any(hint in joined for hint in _HINTS):
        for at, cell in enumerate(row.cells):
            if isinstance(cell, str) and len(cell) < 100 and (found := _SUBTOTAL.fullmatch(row.text(at))):
                return at, found[1].lower()
    return None


def _value(row: Row, at: int, mark: Mark) -> float:
    return (parse_number(row.text(at), mark) or (np.nan,))[0]


def _sums_up(
    stated: NDArray[np.float64], sums: NDArray[np.float64], counts: NDArray[np.float64], word: tuple[int, str]
) -> NDArray[np.bool_]:
    """Which of the stated numbers are the block's sums or means, but for rounding."""
    meant = [sums / counts] if _IS_MEAN.fullmatch(word[1]) else [sums, sums / counts, counts]
    return np.any([np.isclose(stated, each, rtol=_ROUNDING, atol=_ROUNDING) for each in meant], axis=0)


def _most(verdicts: NDArray[np.bool_]) -> bool:
    return bool(verdicts.sum() > len(verdicts) / 2)


def _is_total_or_note(row: Row, *, is_wide: bool) -> bool:
    texts = filled(row)
    words = [text for text in texts if not is_number(text)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]) or (len(texts) == 1 and is_wide))


# --- Find the table in a grid of cells: below any title, above any total, without empty rows.

_NO_UNIT = {"-", "–", "[-]"}
_MAX_PADDING = 10_000_000  # cells that short rows may lack, if that is most of the table
_CELLS_A_PASS = 500_000


def table_in(
    rows: list[Row], name: str, options: TableOptions, source: SourceFile, notes: Sequence[Note] = ()
) -> Table:
    """Find the header and the rows of data in a file's rows."""
    all_lines, rows = [row.line for row in rows], [row for row in rows if not is_blank(row)]
    if not rows:
        raise UserError(f"{name} is empty.", "no_rows")
    above, header, body = _split_at_header(rows, name, options)
    notes = list(notes)
    if header is None and options.header is None:
        notes.append(
            Note(
                f"Line {body[0].line} looks like data, so the columns are named by position: 1, 2 and so on. If it "
                f'holds their names, set "header" to {body[0].line}.',
                "no_header",
            )
        )
    if above:
        notes.append(Note(f"Left out rows above the {'header' if header else 'data'}: {_lines(above)}.", "rows_above"))
    left_out: dict[str, list[Row]] = {}
    if options.guess and body:
        body = _without_what_is_no_data(header, body, left_out, notes)
    if not body:
        raise UserError(f"{name} has column names but no rows of data.", "no_rows")
    notes += [Note(f"Left out rows {why}: {_lines(some)}.", "rows_left_out") for why, some in left_out.items() if some]
    if any(left_out.values()):
        notes[-1] = notes[-1].reworded(f'{notes[-1]} To keep every row, set "guess" to false.')
    cells, places = _frame(header, body, name, notes)
    lines: Sequence[int] = [row.line for row in body]
    if isinstance(body[-1].cells, PackedCells):  # as objects, the numbers would keep the rows' memory from the system
        lines = array("q", lines)
    source = replace(source, places=places, header_line=header.line if header else None)
    table = Table(name, cells, options, lines=lines, notes=notes, source=source, has_header=header is not None)
    table.header_cells = header.cells if header else ()
    table.row_numbers = np.searchsorted(all_lines, lines) + 1
    return table


def _lines(rows: list[Row]) -> str:
    return f"line {listing((row.line for row in rows), FEW_ROWS)}"


def _frame(header: Row | None, body: list[Row], name: str, notes: list[Note]) -> tuple[pd.DataFrame, list[int]]:
    """The cells, and the place of each of their columns in the file."""
    names = [tidy(cell) for cell in header.cells] if header else [""] * max(len(row.cells) for row in body)
    if _has_row_names(body, len(names)):
        names.insert(0, "")
        notes.append(
            Note("Each row has one field more than the header, so the first is taken for the row's name.", "row_names")
        )
    check_size(name, n_rows=len(body), n_columns=len(names))
    n_present = sum(len(row.cells) for row in body)
    if len(body) * len(names) > max(_MAX_PADDING, 10 * n_present):
        raise UserError(
            f"{name} has a line of {len(names):,} fields, but its rows have about {n_present // len(body)}. "
            'Mend that line, or set "header" to the line of the column names.',
            "ragged_rows",
        )
    for row in body:
        if header and len(row.cells) > len(names) and any(tidy(cell) for cell in row.cells[len(names) :]):
            raise UserError(
                f"{name}, line {row.line} has {len(row.cells)} fields, but the header on line {header.line} "
                f"has {len(names)}. Put quotes around values that hold the separator.",
                "ragged_rows",
            )
    grid = _grid(body, len(names))
    used = [index for index, text in enumerate(names) if text or any(map(tidy, grid[index]))]
    if header is None:
        names = [str(index + 1) for index in range(len(names))]
    n_named = max((index + 1 for index in used if names[index]), default=0)
    if short := [row for row in body if len(row.cells) < n_named]:
        notes.append(Note(f"Rows end early, so their last cells count as missing: {_lines(short)}.", "short_rows"))
    grid = grid if len(used) == len(names) else grid[used]
    return grid.set_axis([names[index] for index in used], axis=1), used


def _grid(body: list[Row], width: int) -> pd.DataFrame:
    """Short rows are padded. Those of a long file become columns of text, in which a cell is no object of its own."""

    def of_objects(rows: list[Row]) -> pd.DataFrame:
        grid = np.full((len(rows), width), "", dtype=object)
        for index, row in enumerate(rows):
            grid[index, : len(row.cells)] = row.cells[:width]
        return pd.DataFrame(grid, dtype=object, copy=False)

    if not isinstance(body[-1].cells, PackedCells):
        return of_objects(body)
    step = max(SAMPLE_ROWS, _CELLS_A_PASS // width)
    parts = [of_objects(body[start : start + step]).astype("str") for start in range(0, len(body), step)]
    return pd.concat(parts, ignore_index=True)


def _has_row_names(body: list[Row], n_headings: int) -> bool:
    """R writes them without a heading. They differ, or count from 1 in each of several files that were joined."""
    if any(len(row.cells) != n_headings + 1 for row in body) or not any(row.text(n_headings) for row in body):
        return False
    names = [row.text(0) for row in body]
    return len(set(names)) == len(names) or names[:3] == ["1", "2", "3"]


def _without_what_is_no_data(
    header: Row | None, body: list[Row], left_out: dict[str, list[Row]], notes: list[Note]
) -> list[Row]:
    """The body without repeated headers, units, remarks and totals that add up."""

    def leave_out(why: str, some: list[Row]) -> list[Row]:
        left_out[why], gone = some, {row.line for row in some}
        return [row for row in body if row.line not in gone] if gone else body

    width = filled_places(header or body[0])[-1] + 1
    body = leave_out("that repeat the header", [row for row in body if header and row.cells == header.cells])
    if len(body) < 2:
        return body
    sure, doubtful = subtotals(body, width)
    body = leave_out("of totals, which add up", sure)
    body = leave_out("that have nothing but words in a column of numbers", remarks(body))
    body = leave_out("of units", body[:1] if header and _is_units_row(body) else [])
    staying = {row.line for row in body}
    if doubtful := sorted({row.line: row for row in (*doubtful, *footer(body)) if row.line in staying}.values()):
        notes.append(
            Note(
                f"Kept rows that look like notes or totals, but do not add up: {_lines(doubtful)}. If they are no "
                "data, delete them.",
                "doubtful_totals",
            )
        )
    return body


def _split_at_header(rows: list[Row], name: str, options: TableOptions) -> tuple[list[Row], Row | None, list[Row]]:
    """What stands above the header, the header if there is one, and the rest."""
    given = options.header
    if given is True or (given is None and not options.guess):
        at = 0
    elif given:
        at = next((at for at, row in enumerate(rows) if row.line == given), -1)
        if at < 0:
            raise UserError(
                f'{name} has no row that starts on line {given}. Set "header" to the column names\' line.', "bad_header"
            )
    elif given is not None:
        at = _after_comments(rows) if options.guess else 0
        return rows[:at], None, rows[at:]
    else:
        at = _guessed_header(rows, name)
        if _is_data(rows[at], rows[at + 1 : at + SAMPLE_ROWS]):
            if not (at and _names_last_columns(rows[at - 1], rows[at])):
                return rows[:at], None, rows[at:]
            at -= 1
    return rows[:at], rows[at], rows[at + 1 :]


def _guessed_header(rows: list[Row], name: str) -> int:
    start = _after_comments(rows)
    sample = rows[start : start + SAMPLE_ROWS]
    at = _widest(sample)
    # Data above it and below it: this is a row with a field too many, or fuller than those before.
    while at > 1 and at + 1 < len(sample) and _continues(sample[:at], sample[at:]):
        at = _widest(sample[:at])
    width = len(filled_places(sample[at]))
    may_be_data = [row for row in sample[:at] if len(filled_places(row)) > 2 - (width < 5) and not _is_comment(row)]
    if len(may_be_data) > FEW_ROWS:
        raise UserError(
            f"{name} seems to have its column names on line {sample[at].line}, but {len(may_be_data)} rows above them "
            'could be data too. Set "header" to the line of the names, or keep one table in the file.',
            "bad_header",
        )
    return start + at


def _after_comments(rows: list[Row]) -> int:
    """A line that starts with # is a comment, unless it has the table's fields: a column may be called #."""
    width = Counter(len(row.cells) for row in rows[-SAMPLE_ROWS:]).most_common(1)[0][0]
    n_marked = next((at for at, row in enumerate(rows) if not _is_comment(row)), len(rows))
    full = [len(row.cells) == width and len(filled_places(row)) > width / 2 for row in rows[:n_marked]]
    start = n_marked
    while start and full[start - 1]:
        start -= 1
    if n_marked == len(rows) or start == n_marked:
        return start % len(rows)
    # Above other rows, they are comments all the same if a header follows them.
    rest = rows[n_marked : n_marked + SAMPLE_ROWS]
    if not has_number(rest[0]) and _words_over_numbers(rest):
        return n_marked
    marked = rows[start:n_marked]
    are_data = len(marked) > FEW_ROWS or any(map(has_number, marked)) or Pattern(rest, width).fits(marked[-1])
    return start if are_data else n_marked - 1


def _widest(rows: list[Row]) -> int:
    """The first row about as wide as the table; the next one, if the first only names groups of columns."""
    places = [filled_places(row) for row in rows]
    width, end = max(map(len, places)), max(own[-1] for own in places)
    for index, (row, own) in enumerate(zip(rows, places, strict=True)):
        count, below = len(own), rows[index + 1 :]
        above_row_names = count == len(row.cells) == width - 1 > 1 and any(map(has_number, below[:1]))
        if count >= 0.75 * width or (count > width / 2 and own[-1] == end) or above_row_names:
            names_below = (
                len(below) > 1
                and not has_number(below[0])
                and len(set(filled(below[0]))) > len(set(filled(row)))
                and _words_over_numbers(below)
            )
            return index + 1 if names_below else index
    return 0


def _continues(above: list[Row], rest: list[Row]) -> bool:
    """Whether the rows above a supposed header are of one kind with it, or with the rows below it."""
    width = len(above[-1].cells)
    if len(filled_places(above[-1])) < 2 or width != len(rest[1].cells):
        return False
    if len(rest[0].cells) > width:
        return True
    return has_number(above[-1]) and _is_data(rest[0], rest[1:])


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether a first row is like the others. Headings can be numbers too, like years, but are then in order."""
    if len(below) < 2 or not has_number(row):
        return False
    pattern, places = Pattern(below, len(row.cells)), [at for at in ends(len(row.cells)) if row.text(at)]
    if not pattern.fits(row):
        return _is_data_with_a_slip(row, pattern, places)
    has_known_word = any(at in pattern.words and not is_number(row.text(at)) for at in places)
    # A column of ids or texts has no words to know its rows by. An id is known by its form.
    free = [at for at in places if at not in pattern.numbers and at not in pattern.words]
    if free and any(row.cells == other.cells for other in below):  # a header again, as in files that were joined
        return False
    if has_known_word:
        return True
    if not all(_has_form_of(row.text(at), get_column(below, at)) for at in free):
        return False
    texts = [row.text(at) for at in places if is_number(row.text(at))]
    steps = np.diff([(parse_number(text, ".") or parse_number(text, ",") or (0,))[0] for text in texts])
    if not ((steps > 0).all() or (steps < 0).all()):
        return True
    return all(row.text(at) in get_column(below, at) for at in places) and not (steps == 1).all()


def _is_data_with_a_slip(row: Row, pattern: Pattern, places: list[int]) -> bool:
    """Whether a row has one of the table's own words, and numbers in all but one of the columns of numbers."""
    numbers = [is_number(row.text(at)) for at in places if at in pattern.numbers]
    blanked = row._replace(
        cells=[cell if at not in pattern.numbers or is_number(cell) else "" for at, cell in enumerate(row.cells)]
    )
    has_word = any(at in pattern.words and not is_number(row.text(at)) for at in places)
    return has_word and numbers.count(False) == 1 and sum(numbers) >= 2 and pattern.fits(blanked)


def _has_form_of(text: str, others: list[str]) -> bool:
    """Whether it has digits, and letters and marks between them as another has: P007_A and Q12_B."""
    form, *forms = (re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", each)) for each in (text, *others))
    return "0" in form and form in forms


def _names_last_columns(row: Row, below: Row) -> bool:
    """Like a header that leaves most columns unnamed, such as those of an index. A title stands at the left."""
    return filled_places(row)[-1] == filled_places(below)[-1] > 0 and not _is_comment(row)


def _is_comment(row: Row) -> bool:
    return row.text(0).startswith(("#", "```"))


def _words_over_numbers(rows: list[Row]) -> bool:
    """Whether the first row has a word where the rows below have only numbers, but for a unit."""
    columns = (get_column(rows[1:20], at) for at in ends(len(rows[0].cells)) if get_column(rows[:1], at))
    return any(column and all(map(is_number, column[1:] or column)) for column in columns)


def _is_units_row(body: list[Row]) -> bool:
    """Whether the first row cannot be data: it has no number where the others do, and no name or label."""
    first, others = body[0], body[1:SAMPLE_ROWS]
    words = [first.text(at) for at in filled_places(first) if not holds_numbers(others, at)]
    return (
        bool(others)
        and not any(map(is_number, first.cells))
        and (_words_over_numbers(body) or set(filled(first)) <= _NO_UNIT)
        and all(word in _NO_UNIT or (word[0], word[-1]) in (("(", ")"), ("[", "]")) for word in words)
    )
