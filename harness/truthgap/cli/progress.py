"""The progress bar of sweeps and searches."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from truthgap.cli.printing import say, stderr
from truthgap.sweeps.plan import Observer

_LOG_EVERY_SECONDS = 30


class _Bar(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("Preparing", total=None)
        self._runs, self._runs_done, self._work, self._work_done = 0, 0, 0.0, 0.0
        self._started = self._logged = time.monotonic()

    def note(self, message: str) -> None:
        say(message)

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
        self._progress.update(self._task, description=text, total=self._work, completed=self._work_done)
        if not stderr.is_terminal and now - self._logged > _LOG_EVERY_SECONDS:  # a log file shows no bar
            self._logged = now
            say(text)


@contextmanager
def progress_bar() -> Iterator[Observer]:
    columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=stderr, transient=True, refresh_per_second=4, disable=not stderr.is_terminal
    ) as bar:
        yield _Bar(bar)
