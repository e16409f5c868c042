"""The time that an audit has left: a guess from the table's size, corrected by how long its steps have taken."""

import time
from collections.abc import Callable
from os import PathLike
from typing import Any, NamedTuple

from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import counted
from truthgap.base.io import expanded
from truthgap.base.progress import Progress

SHOWN_FROM_SECONDS = 30  # a shorter audit says nothing of its time
PRIOR_SECONDS = 20  # the guess counts as much as this long an observation
MIN_SHARE_LEFT = 0.2  # of a step that takes longer than was thought
_SAMPLE_BYTES, _USUAL_COLUMNS, _BYTES_A_PACKED_CELL = 1 << 18, 20, 6


class Size(NamedTuple):
    n_rows: int
    n_columns: int
    is_text: bool = False  # whether its cells must be parsed


def guess_size(X: Any) -> Size:
    """Before the table is read. What cannot be read is for the reader to report."""
    if not isinstance(X, str | PathLike):
        shape = getattr(X, "shape", ())
        return Size(*shape) if len(shape) == 2 else Size(0, 0)
    if not (path := expanded(X)).is_file():
        return Size(0, 0)
    with path.open("rb") as file:
        start, n_bytes = file.read(_SAMPLE_BYTES), path.stat().st_size
    n_lines = start.count(b"\n")
    if b"\0" in start or not n_lines:  # compressed, or no text
        return Size(n_bytes // (_USUAL_COLUMNS * _BYTES_A_PACKED_CELL), _USUAL_COLUMNS, is_text=True)
    n_separators = max(start.count(mark) for mark in b",;\t|")
    return Size(n_lines * n_bytes // len(start), 1 + n_separators // n_lines, is_text=True)


def step_seconds(size: Size, settings: AuditSettings, *, has_checks: bool = False) -> dict[str, float]:
    """Each step's rough cost, in their order, as benchmarks/audit_speed.py shows it on one core."""
    rows = size.n_rows / 1e6
    cells, fitted = rows * size.n_columns, min(rows / 0.02, 1)
    networks = settings.folds * settings.epochs * min(rows, 0.1) * (0.8 + size.n_columns / 200)
    n_compared = len(settings.models) + 1 if settings.models else 8 * settings.compare
    has_model = bool(settings.save_model or settings.recipe)
    return {
        "reading": 2.2 * cells * size.is_text,
        "encoding": 10 * rows + (2.2 if size.is_text else 0.3) * cells,
        "networks": 5 + networks,
        "comparison": 3 * networks * n_compared,
        "scores": 12 * fitted + 20 * min(rows / 0.2, 1) + (35 + 30 * has_checks) * rows,
        "model": has_model * (45 * min(rows / 0.05, 1) + has_checks * (45 * fitted + 15 * rows)),
        "lists": 25 * rows + 0.5 * cells,
        "writing": 6 * min(cells, 1) + 2.5 * cells,
    }


class Countdown:
    """A `Progress` that adds the time left to each line, if the audit is a long one."""

    def __init__(
        self, progress: Progress, settings: AuditSettings, size: Size, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._progress, self._settings, self._is_text, self._clock = progress, settings, size.is_text, clock
        self.expected = step_seconds(size, settings)
        self._taken: dict[str, float] = {}
        self._step, self._started = "", clock()

    def revise(self, shape: tuple[int, int], *, has_checks: bool = False) -> None:
        """Once the table has been read."""
        self.expected = step_seconds(Size(*shape, self._is_text), self._settings, has_checks=has_checks)

    def start(self, step: str, message: str = "") -> None:
        """The steps before it are over. A short audit does without the `message`."""
        now = self._clock()
        if self._step:
            self._taken[self._step] = now - self._started
        self._step, self._started = step, now
        if message and self._is_long:
            self(message)

    def __call__(self, message: str) -> None:
        if self._is_long and self._step in self.expected:
            message = f"{message} About {_in_words(self._seconds_left())} left."
        self._progress(message)

    @property
    def _is_long(self) -> bool:
        return sum(self.expected.values()) >= SHOWN_FROM_SECONDS

    def _seconds_left(self) -> float:
        timed = [step for step in self._taken if step in self.expected]
        taken, foreseen = (sum(seconds[step] for step in timed) for seconds in (self._taken, self.expected))
        pace = (PRIOR_SECONDS + taken) / (PRIOR_SECONDS + foreseen)
        current, *later = list(self.expected.values())[list(self.expected).index(self._step) :]
        of_current = max(pace * current - (self._clock() - self._started), MIN_SHARE_LEFT * pace * current)
        return of_current + pace * sum(later)


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return counted(max(10, 10 * round(seconds / 10)), "second")
    return counted(round(seconds / 60), "minute")
