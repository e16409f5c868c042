"""How a sweep or a search tells of its progress."""


class Observer:
    """Hears and ignores. The command line overrides these to draw a bar."""

    def note(self, message: str) -> None:
        """Something that the user should know, such as what was done with a column."""

    def add_work(self, runs: int, seconds: float) -> None:
        """Runs that are about to train, and an estimate of their cost."""

    def advance(self, runs: int, seconds: float) -> None:
        """That much of the work is done."""
