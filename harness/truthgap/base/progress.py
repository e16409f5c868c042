"""How long work tells of its progress: a function that is called with a line of text at each step."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(_message: str) -> None:
    """The progress of a caller who wants none."""


class ProgressMeter:
    """A `Progress` that is also told how much training there is, and how much is done. The terminal draws a bar."""

    def __init__(self, progress: Progress = silent) -> None:
        self._progress = progress

    def __call__(self, message: str) -> None:
        self._progress(message)

    def add_work(self, runs: int, seconds: float) -> None:
        """Runs that are about to train, and an estimate of their cost."""

    def advance(self, runs: int, seconds: float) -> None:
        """That much of the work is done."""


def as_meter(progress: Progress) -> ProgressMeter:
    return progress if isinstance(progress, ProgressMeter) else ProgressMeter(progress)
