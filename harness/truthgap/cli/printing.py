"""Terminal output. Results go to standard output, progress to standard error."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    import pandas as pd

# Without markup, users' text stays text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    stderr.print(message, style="dim", soft_wrap=True)


def print_json(values: Mapping[str, object]) -> None:
    print(json.dumps(values, indent=2, allow_nan=False))


def print_frame(frame: "pd.DataFrame", title: str | None = None) -> None:
    from truthgap.formatting import show

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, dtype in frame.dtypes.items():
        table.add_column(str(name), justify="right" if dtype.kind in "iuf" else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*map(show, row))
    if title:
        stdout.print(title, style="bold")
    # A log file has no width, so nothing is folded there.
    wide = stdout if stdout.is_terminal else Console(markup=False, highlight=False, emoji=False, width=200)
    wide.print(table)
