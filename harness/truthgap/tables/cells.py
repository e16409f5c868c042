"""What a cell means, however it was typed: its text, its number, its date."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from math import isnan
from typing import Literal

Mark = Literal[".", ","]

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# Among words these can be real values, such as the outcome "none"; among numbers they cannot.
MISSING_NUMBER = MISSING | {
    *("none", "missing", "-", "--", "–", "—", ".", "n.a.", "inf", "-inf", "+inf", "infinity", "-infinity"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}

# As programs write them, and Excel in German, French and Spanish.
TRUE_WORDS = frozenset({"1", "true", "yes", "t", "y", "wahr", "vrai", "verdadero"})
FALSE_WORDS = frozenset({"0", "false", "no", "f", "n", "falsch", "faux", "falso"})
_TRUTH_VALUES = dict.fromkeys(TRUE_WORDS, 1) | dict.fromkeys(FALSE_WORDS, 0)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])?(?P<currency>[$€£¥₹] ?)?(?P<late_sign>-)?"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<end_sign>-)?(?(open)\)) ?(?P<unit>[^\d\s.,()+-][^\s]{0,9})?"
)
_SPELLING = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),  # the last as in India
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. '’]\d{3})+)(,\d*)?"),
}
NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?:[ T,].*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
UNAMBIGUOUS_DATE = re.compile(
    rf"(?:\d{{4}}([./-])\d{{1,2}}\1\d{{1,2}}|\d{{1,2}}\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
    r"(?:[ T,].*)?",
    re.IGNORECASE,
)
# One mark before three digits: 1.234 is a fraction in England and over a thousand in Germany.
EITHER_WAY = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([.,])\d{3}(?![\d.,])")


def tidy(cell: object) -> str:
    """The text of a cell without what the eye cannot tell apart: padding, Unicode forms, control codes."""
    if isinstance(cell, float):
        return "" if isnan(cell) else str(int(cell)) if cell.is_integer() else str(cell)
    text = str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def word(cell: object, missing: Collection[str] = MISSING) -> str | None:
    """A cell as a name or a code, `12.0` being `12`; None if it is missing."""
    text = tidy(cell)
    if text.lower() in missing:
        return None
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def words(distinct: Collection[object], missing: Collection[str] = MISSING) -> list[str | None]:
    """`word` for the different cells of a column. Beside a code such as 401.9, 250.0 and 250.00 stay two codes."""
    names = [word(cell, missing) for cell in distinct]
    if len(set(names)) == len(names) or all(name is None or name.lstrip("-").isdecimal() for name in names):
        return names
    texts = [tidy(cell) if isinstance(cell, str) else None for cell in distinct]
    n_spellings = Counter(name for name, text in set(zip(names, texts, strict=True)) if name and text)
    has_decimals = any(name and re.search(r"\d\.\d+$", name) for name in names)
    return [
        text if has_decimals and text and n_spellings[name or ""] > 1 else name
        for name, text in zip(names, texts, strict=True)
    ]


def truth_value(text: str) -> int | None:
    """1 for the spellings of true, 0 for those of false."""
    return _TRUTH_VALUES.get(text.casefold())


def level_key(text: str) -> str:
    """What the spellings of one level share. In a single letter, case tends to carry meaning."""
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def name_key(name: str) -> str:
    """What is left of a column's name without its case, spaces and joining marks."""
    return re.sub(r"[\s_.-]+", "", tidy(name).casefold())


def _match_number(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text.replace("−", "-").replace("–", "-")) if len(text) < 80 else None


def marks_that_fit(text: str) -> set[Mark]:
    """The decimal marks under which the text is a number."""
    match = _match_number(text)
    marks: tuple[Mark, ...] = (".", ",")
    return {mark for mark in marks if match and _SPELLING[mark].fullmatch(match["digits"])}


def is_number(cell: object) -> bool:
    return bool(marks_that_fit(tidy(cell)))


def proven_mark(cells: Iterable[object]) -> Mark | None:
    """The decimal mark that most cells prove: `12,5` proves the comma, `1,234` and `12` prove nothing."""
    marked = [cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell)]
    joined = "".join(marked)
    if "," not in joined and joined.count(".") == len(marked):  # none can prove the comma, so one proof will do
        return "." if any(marks_that_fit(tidy(cell)) == {"."} for cell in marked) else None
    fits = [marks_that_fit(tidy(cell)) for cell in marked]
    points, commas = fits.count({"."}), fits.count({","})
    return None if points == commas else "." if points > commas else ","


def parse_number(text: str, mark: Mark) -> tuple[float, str] | None:
    """The value and the unit or currency beside it; None if the text is not a number."""
    match = _match_number(text)
    if not match or not _SPELLING[mark].fullmatch(match["digits"]):
        return None
    digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    negative = match["open"] or "-" in (match["sign"], match["late_sign"], match["end_sign"])
    return -value if negative else value, (match["currency"] or match["unit"] or "").strip()
