"""The error for a user's mistake, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def describe_error(error: BaseException) -> str:
    """An error as one line of a list of failures."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def listing(items: Iterable[object], most: int = 12) -> str:
    """`a, b, c and 4 more`."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most} more"


def counted(n: int, noun: str) -> str:
    """`1 run`, `2,700 runs`."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def suggestion(wrong: str, choices: Iterable[str], heading: str = "Choices") -> str:
    """`Did you mean "reward"? Columns: subject, reward.`"""
    known = list(choices)
    nearest = get_close_matches(wrong, known, n=1)
    hint = f'Did you mean "{nearest[0]}"? ' if nearest else ""
    return f"{hint}{heading}: {listing(known, 24) or 'none'}."
