"""Terminal output. Results go to standard output, progress to standard error."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from truthgap.base.progress import ProgressMeter

if TYPE_CHECKING:
    import pandas as pd

    from truthgap.results.result import StudyResult

MAX_PRINTED_ROWS = 30

# Without markup, users' text stays text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


_said: set[str] = set()


def unsaid(notes: Iterable[str]) -> list[str]:
    """Without those that this command has already shown as progress."""
    return [note for note in notes if note not in _said]


def say(message: str) -> None:
    _said.add(message)
    stderr.print((message), style="dim", soft_wrap=True)


def print_json(values: Mapping[str, object]) -> None:
    print(json.dumps(values, indent=2, allow_nan=False))


def print_frame(frame: "pd.DataFrame", title: str | None = None) -> None:
    from truthgap.results.formatting import show

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, dtype in frame.dtypes.items():
        # A first column of names stays whole; headings and other text give way to it.
        whole = not table.columns and frame[name].astype(str).str.len().max() <= 36
        table.add_column(str(name), justify="right" if dtype.kind in "iuf" else "left", overflow="fold", no_wrap=whole)
    for row in frame.itertuples(index=False):
        table.add_row(*map(show, row))
    if title:
        stdout.print(title, style="bold")
    # A log file has no width, so nothing is folded there.
    wide = stdout if stdout.is_terminal else Console(markup=False, highlight=False, emoji=False, width=200)
    wide.print(table)


def print_result(heading: str, result: "StudyResult", only: Collection[str] | None = None) -> None:
    """Of the tables, `only` those of these names are printed, for each source. The others are named."""
    label = " (simulated data)" if result.basis == "simulated" else ""
    stdout.print(f"\n{heading}{label}\n", style="bold")
    others = []
    for key, table in result.tables.items():
        name = key.rpartition(".")[2]
        if table.in_report and (only is None or name in only) and len(table.frame) <= MAX_PRINTED_ROWS:
            print_frame(table.frame, table.caption)
        elif table.in_report and only is not None:
            others.append(name)
    if others:
        stdout.print(f"More tables, which --out writes: {', '.join(dict.fromkeys(others))}.", style="dim")
    for note in result.notes:
        stdout.print((f"Note: {note}"), style="dim")
    for finding in result.findings[len(result.answers) :]:
        stdout.print(f"\n{finding}")
    if result.answers:  # last, since a terminal is read from its end
        stdout.print("\nYour comparison", style="bold")
    for answer in result.answers:
        stdout.print(f"- {answer}")


_LOG_EVERY_SECONDS = 30


class _Bar(ProgressMeter):
    """Shows the runs that are done, and the time left."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(say)
        self._bar = progress
        self._task = progress.add_task("Preparing", total=None)
        self._runs, self._runs_done, self._work, self._work_done = 0, 0, 0.0, 0.0
        self._started = self._logged = time.monotonic()

    def add_work(self, runs: int, seconds: float) -> None:
        if not self._runs:
            self._started = time.monotonic()
        self._runs, self._work = self._runs + runs, self._work + seconds
        self.advance(0, 0)

    def advance(self, runs: int, seconds: float) -> None:
        self._runs_done, self._work_done = self._runs_done + runs, self._work_done + seconds
        text, now = f"{self._runs_done:,} of {self._runs:,} runs", time.monotonic()
        if 0 < self._runs_done < self._runs:
            text += (
                f", about {timedelta(seconds=round((now - self._started) * (self._work / self._work_done - 1)))} left"
            )
        self._bar.update(self._task, description=text, total=self._work, completed=self._work_done)
        if not stderr.is_terminal and now - self._logged > _LOG_EVERY_SECONDS:  # a log file shows no bar
            self._logged = now
            say(text)


@contextmanager
def progress_bar() -> Iterator[ProgressMeter]:
    columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=stderr, transient=True, refresh_per_second=4, disable=not stderr.is_terminal
    ) as bar:
        yield _Bar(bar)
