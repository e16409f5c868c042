"""Which rows count: the settings `keep` and `drop`."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.trials.layout import PeopleSettings, setting
from truthgap.base.errors import UserError, listing
from truthgap.base.files import natural_order
from truthgap.tables.cells import MISSING, parse_number, tidy


def code(text: object) -> str:
    """One spelling for each code: `+1`, `1.0` and `01` are `1`; `No_Reward` is `no reward`."""
    text = tidy(text).casefold()
    if whole := re.fullmatch(r"\+?(-?\d{1,100})(?:[.,]0{1,2})?", text):  # digit by digit: a float would round a long id
        return str(int(whole[1]))
    number = parse_number(text, ".") or parse_number(text, ",")
    if number and not number[1]:
        return str(int(number[0])) if number[0].is_integer() else f"{number[0]:.15g}"
    return re.sub(r"(?<=[a-z])[_-](?=[a-z])|(?<=[a-z])[.!]$", " ", text).strip()


def selected(
    n_rows: int, column: Callable[[str], pd.Series], settings: PeopleSettings, unit: str = "rows"
) -> tuple[NDArray[np.bool_], dict[str, int]]:
    """Which rows stay, and how many each filter took, by its reason. `column` gives a column's cells by its name.

    A value may hold `*` for any text. One that matches nothing is refused: it is most likely mistyped.
    """
    stays, dropped = np.ones(n_rows, dtype=bool), {}
    for name, filters in (("keep", settings.keep), ("drop", settings.drop)):
        for heading, values in filters.items():
            cells = column(heading)
            matches = np.zeros(n_rows, dtype=bool)
            for value in values:
                own = matching(cells, value)
                if not own.any():
                    found = sorted(map(tidy, cells.dropna().unique()), key=natural_order)
                    raise UserError(
                        f'Nothing matches {setting(name, f"{heading}={value}")}. "{heading}" holds: '
                        f"{listing(found) or 'only empty cells'}."
                    )
                matches |= own
            goes = stays & (matches if name == "drop" else ~matches)
            verb = "is" if name == "drop" else "is not"
            dropped[f"{unit} where {heading} {verb} {' or '.join(value or 'empty' for value in values)}"] = goes.sum()
            stays &= ~goes
    if not stays.any():
        raise UserError(f"No {unit} are left by {setting('keep')} and {setting('drop')}. Loosen them.")
    return stays, {reason: int(count) for reason, count in dropped.items() if count}


def matching(cells: pd.Series, value: str) -> NDArray[np.bool_]:
    """Which cells hold `value`, in any spelling."""
    if value.strip().lower() in MISSING:
        return cells.isna().to_numpy()
    wanted = code(value).removeprefix("sub-").lstrip("0")
    pattern = tidy(value).casefold().replace("[", "[[]").replace("?", "[?]")

    def is_meant(cell: object) -> bool:
        same = code(cell).removeprefix("sub-").lstrip("0") == wanted
        return same or ("*" in value and fnmatchcase(tidy(cell).casefold(), pattern))

    return cells.isin([cell for cell in cells.dropna().unique() if is_meant(cell)]).to_numpy()
