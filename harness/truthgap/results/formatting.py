"""Write values, sentences and tables for people, so that a user's text stays text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from numbers import Real

import numpy as np
import pandas as pd

from truthgap.base.spreadsheets import runs_as_formula as runs_as_formula
from truthgap.base.spreadsheets import spreadsheet_safe as spreadsheet_safe
from truthgap.stats import Interval

# --- How values are written for people.


def show(value: object) -> str:
    """A value to three decimals, or to what its size calls for; a dash for a missing one."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA or value != value:
        return "–"
    if isinstance(value, int | np.integer) or not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    if 0 < size < 0.001:
        return f"{value:.1e}"
    return f"{value:.0f}" if size >= 1000 else f"{value:.1f}" if size >= 10 else f"{value:.3f}"


def show_interval(interval: Interval) -> str:
    """`0.642 [0.610, 0.674]`, or the value alone if it has no interval."""
    low, high = interval.low, interval.high
    return show(interval.value) + (f" [{show(low)}, {show(high)}]" if np.isfinite(low) else "")


def show_p(p: float) -> str:
    """`p = 0.015` or `p < 0.001`."""
    return "p < 0.001" if p < 0.001 else f"p = {show(p)}"


def shortened(names: Iterable[str], most: int) -> dict[str, str]:
    """Each name in at most `most` signs, with its middle left out.

    Names that would become equal keep the stretch where they first differ, and stay whole if that is not enough.
    """
    head, tail = most // 2, (most - 1) // 2
    short = {name: name if len(name) <= most else f"{name[:head]}…{name[-tail:]}" for name in names}
    alike = defaultdict(list)
    for name, cut in short.items():
        alike[cut].append(name)
    for group in [group for group in alike.values() if len(group) > 1]:
        kept = most - head - 2
        parting = next((n for n, signs in enumerate(zip(*group, strict=False)) if len(set(signs)) > 1), head)
        start = max(head, parting - kept // 2)
        short |= {name: f"{name[:head]}…{name[start : start + kept]}…" for name in group}
    counts = Counter(short.values())
    return {name: cut if counts[cut] == 1 else name for name, cut in short.items()}


# --- Sentences and tables as Markdown, in which a user's names stay text.

# An underscore inside a word, and a bracket that opens no link, mean nothing in Markdown.
_SIGNS = re.compile(r"[\\`*>|&~$]|<(?! )|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")


class Bold(str):
    """A cell that `markdown_table` stresses."""


def markdown_text(text: str) -> str:
    """Text that stays text, on one line."""
    return _SIGNS.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_list(sentences: Iterable[str]) -> str:
    return "".join(f"- {markdown_text(sentence)}\n" for sentence in sentences)


def markdown_table(frame: pd.DataFrame) -> str:
    rows = [list(frame.columns), ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(_markdown_cell, row))} |\n" for row in rows)


def _markdown_cell(cell: object) -> str:
    text = markdown_text(show(cell))
    return f"**{text}**" if isinstance(cell, Bold) else text
