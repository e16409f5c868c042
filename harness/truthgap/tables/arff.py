"""ARFF as Weka writes and reads it, dense or sparse. liac-arff cuts integers short, and knows no dates or weights."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truthgap.base.errors import Note, UserError, listing
from truthgap.tables.table import SourceFile, Table, TableOptions, check_size

# Commas and white space alike separate values. The last choice is a quote that is left open.
_TOKEN = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|[{}]|%.*|[^\s,{}%'"][^\s,{}%]*|['"]""")
_NOT_PLAIN = re.compile(r"""[\s{}%'"]""")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|([0-7]{1,3})|(.))")
_NUMERIC = ("numeric", "real", "integer")
# Java's SimpleDateFormat, with the longer spelling of a field first.
_DATE_FIELDS = {"y{3,}|y(?!y)": "%Y", "yy": "%y", "M{4,}": "%B", "MMM": "%b", "M+": "%m", "d+": "%d", "D+": "%j"}
_DATE_FIELDS |= {"H+": "%H", "h+": "%I", "m+": "%M", "s+": "%S", "S+": "%f", "a+": "%p", "E{4,}": "%A", "E+": "%a"}
_DATE_FIELDS |= {"[ZX]+": "%z", "z+": "%Z", "%": "%%"}
_DATE_FIELD = re.compile("|".join([*(f"({field})" for field in _DATE_FIELDS), "'([^']*)'"]))


class _Attribute(NamedTuple):
    name: str
    kind: str  # numeric, nominal, string or date
    details: list[str]  # the levels, or a date's format

    @property
    def zero(self) -> str | None:
        """What a sparse row means by leaving it out."""
        return "0" if self.kind == "numeric" else self.details[0] if self.kind == "nominal" and self.details else None


def arff_table(
    text: str, name: str, options: TableOptions, notes: list[Note], source: SourceFile | None = None
) -> Table:
    lines = ((number, line) for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1) if (line := raw.strip()))
    attributes = _read_header(lines, name)
    data = [(number, line) for number, line in lines if not line.startswith("%")]
    check_size(name, n_rows=len(data), n_columns=len(attributes))  # a sparse file is small, but its table need not be
    grid = np.empty((len(data), len(attributes)), dtype=object)
    grid[:] = [attribute.zero for attribute in attributes]
    has_weights = False
    for row, (number, line) in enumerate(data):
        try:
            places, values, weight = _read_row(line, len(attributes))
        except ValueError as error:
            raise UserError(f"{name}, line {number} is not a valid row of ARFF: {error}.", "unreadable_file") from None
        grid[row, places] = values
        has_weights |= weight != 1
    if has_weights:
        notes = [*notes, Note("Its rows have weights, which are not used.", "ignored_weights")]
    numbers = [number for number, _ in data]
    frame = pd.DataFrame({at: _column(grid[:, at], each, name, numbers) for at, each in enumerate(attributes)})
    frame = frame.set_axis([each.name for each in attributes], axis=1)
    source = source and replace(source, places=range(len(attributes)))
    return Table(name, frame, options, lines=numbers, notes=notes, source=source)


def edits(
    text: str, starts: Sequence[int], place: int | None, column: str, values: Mapping[int, str | None]
) -> list[tuple[int, int, str]]:
    """The spans of the `text` to replace, and by what, to put `values` in the attribute at `place`, or in a new one.

    `starts` says where each line begins. `values` has every row, by its line, and None for one that stays.
    """

    def tokens(line: int) -> list[re.Match[str]]:
        found = _TOKEN.finditer(text, starts[line - 1], starts[line] if line < len(starts) else len(text))
        own = [token for token in found if not token[0].startswith("%")]
        has_weight = len(own) > 4 and (own[-3][0], own[-1][0]) == ("{", "}")
        return own[:-3] if has_weight and line in values else own

    header = [own for line in range(1, min(values)) if (own := tokens(line))]
    attributes = [own for own in header if own[0][0].lower() == "@attribute"]
    levels = dict.fromkeys(value for value in values.values() if value is not None)
    changes = []
    if place is None:
        at, line_end = header[-1][0].start(), "\r\n" if "\r\n" in text[: starts[1]] else "\n"
        changes.append((at, at, f"@attribute {_quoted(column)} {{{','.join(map(_quoted, levels))}}}{line_end}"))
    elif (declared := attributes[place])[2][0] == "{":
        known = {_unquoted(token[0]) for token in declared[3:-1]}
        at = declared[-2].end()
        changes.append((at, at, "".join(f",{_quoted(level)}" for level in levels if level not in known)))
    for line, value in values.items():
        if place is None or value is not None:
            own = tokens(line)
            changes.append(_edit_of_row(text, own, place, len(attributes), "?" if value is None else _quoted(value)))
    return changes


def _edit_of_row(
    text: str, tokens: list[re.Match[str]], place: int | None, width: int, value: str
) -> tuple[int, int, str]:
    if tokens[0][0] == "{":  # pairs of a place and a value, in the order of the places
        place = width if place is None else place
        for at, old in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
            if int(at[0]) >= place:
                return (*old.span(), value) if int(at[0]) == place else (at.start(), at.start(), f"{place} {value},")
        end = tokens[-2].end()
        return end, end, f"{',' if len(tokens) > 2 else ''}{place} {value}"
    if len(tokens) != width:
        line = text[tokens[0].start() : tokens[-1].end()]
        raise UserError(
            f'The row "{line[:60]}" leaves values empty, so it cannot be corrected. Write those as "?".',
            "cannot_correct",
        )
    return (tokens[-1].end(), tokens[-1].end(), f",{value}") if place is None else (*tokens[place].span(), value)


def _quoted(value: str) -> str:
    is_plain = not _NOT_PLAIN.search(value) and "," not in value and value != "?"
    return value if is_plain else "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"


def _read_header(lines: Iterator[tuple[int, str]], name: str) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        keyword, *rest = _tokens(line) or ["@relation"]
        if len(rest) > 4 and (rest[-3], rest[-1]) == ("{", "}"):  # the attribute's weight
            rest = rest[:-3]
        kind = rest[1].lower().partition("[")[0] if keyword.lower() == "@attribute" and len(rest) > 1 else ""
        if keyword.lower() == "@data" and attributes:
            return attributes
        if kind == "{" and rest[-1] == "}":
            levels = dict.fromkeys(_unquoted(level) for level in rest[2:-1])
            attributes.append(_Attribute(_unquoted(rest[0]), "nominal", list(levels)))
        elif kind in (*_NUMERIC, "string", "date"):
            details = [" ".join(map(_unquoted, rest[2:]))] if rest[2:] else []
            attributes.append(_Attribute(_unquoted(rest[0]), "numeric" if kind in _NUMERIC else kind, details))
        elif keyword.lower() != "@relation":
            raise UserError(
                f'{name} is not a valid ARFF file, or has a relational attribute: line {number} is "{line[:60]}". '
                "An attribute must be numeric, string, date or a list of levels.",
                "unreadable_file",
            )
    raise UserError(f"{name} is not a valid ARFF file: it has no line @data.", "unreadable_file")


def _read_row(line: str, width: int) -> tuple[slice | list[int], list[str | None], float]:
    """The places of the values that it gives, the values, and its weight."""
    plain = not _NOT_PLAIN.search(line)
    tokens, weight = line.split(",") if plain else _tokens(line), 1.0
    if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
        tokens, weight = tokens[:-3], float(tokens[-2])
    if not plain and ("'" in tokens or '"' in tokens):
        raise ValueError("a quote is left open")
    places: slice | list[int] = slice(None)
    if tokens[:1] == ["{"]:
        places, closed, tokens = [int(at) for at in tokens[1:-1:2]], tokens[-1] == "}", tokens[2:-1:2]
        if not closed or len(places) != len(tokens) or not all(0 <= at < width for at in places):
            raise ValueError(f"a sparse row holds pairs of a place, from 0 to {width - 1}, and a value")
    elif len(tokens) != width:
        if line.endswith(",") and len(tokens) == width + 1:
            return _read_row(line[:-1], width)
        if (tokens := _TOKEN.findall(re.sub(r"(?:^|(?<=,))\s*(?=,|$)", "?", line))) and len(tokens) == width > 1:
            return _read_row(" ".join(tokens), width)  # programs other than Weka leave a missing value empty
        raise ValueError(
            f"it does not have a value for each of the {width} attributes, or one with spaces lacks quotes"
        )
    if plain and "?" not in line and "" not in tokens:
        return places, list(tokens), weight
    return places, [None if token in ("?", "") else _unquoted(token) for token in tokens], weight


def _tokens(line: str) -> list[str]:
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _unquoted(token: str) -> str:
    def meant(escape: re.Match[str]) -> str:
        if escape[3]:
            return {"n": "\n", "r": "\r", "t": "\t"}.get(escape[3], escape[3])
        return chr(int(escape[1], 16) if escape[1] else int(escape[2], 8))

    return _ESCAPE.sub(meant, token[1:-1]) if token[0] in "'\"" else token


def _column(cells: Any, attribute: _Attribute, name: str, lines: list[int]) -> Any:
    """An attribute's cells, in the type that it declares."""
    values: Any
    if attribute.kind == "numeric":
        try:
            return cells.astype(float)
        except ValueError:
            values, expected = pd.to_numeric(cells, errors="coerce"), "a number"
    elif attribute.kind == "nominal":
        levels = pd.Index(attribute.details, dtype=object)
        values = pd.Categorical.from_codes(levels.get_indexer(cells), levels)
        expected = f"among its declared levels ({listing(attribute.details)})"
    elif attribute.kind == "date" and attribute.details:
        expected = f"a date of the form {attribute.details[0]}"
        try:
            values = pd.to_datetime(cells, format=_strptime_format(attribute.details[0]), errors="coerce", utc=True)
        except (ValueError, re.error):
            raise UserError(f'{name}, attribute "{attribute.name}": {expected} cannot be read.', "bad_cell") from None
    else:
        return cells  # a date without a format is in ISO 8601, which is recognised as in any other file
    if (wrong := pd.isna(values) & ~pd.isna(cells)).any():
        row = int(wrong.argmax())
        raise UserError(
            f'{name}, line {lines[row]}, attribute "{attribute.name}": "{cells[row][:60]}" is not {expected}.',
            "bad_cell",
        )
    return values


def _strptime_format(java: str) -> str:
    codes = list(_DATE_FIELDS.values())

    def code(field: re.Match[str]) -> str:
        group = field.lastindex or 0
        return codes[group - 1] if group <= len(codes) else field[group].replace("%", "%%") or "'"

    return _DATE_FIELD.sub(code, java)
