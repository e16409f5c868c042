"""Tell the rows that are provably not data: sums that add up, and lone words in a column of numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.tables.cells import MISSING_NUMBER, Mark, is_number, parse_number, proven_mark
from truthgap.tables.limits import SAMPLE_ROWS
from truthgap.tables.rows import Row, ends, filled, filled_places, holds_numbers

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
        if len(agreeing.intersection(own)) >= _MOSTLY * len(own) and len(proven.intersection(own)) >= len(own) / 2:
            sure += [at for at in own if at in agreeing]
        if not _IS_MEAN.fullmatch(word[1]):
            doubtful += [at for at in own if len(filled(body[at])) < len(filled(body[at - 1]))]
    return [body[at] for at in sorted(sure)], [body[at] for at in sorted(set(doubtful) - set(sure))]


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
