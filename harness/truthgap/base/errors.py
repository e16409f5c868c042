"""Errors and notes. Each has a code and fields for programs, beside its sentence for people."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any, Self

# While a command runs, its flags by the names of their settings.
_flags: ContextVar[Mapping[str, str]] = ContextVar("flags", default={})  # noqa: B039 - it is never changed


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy.

    Attributes
    ----------
    code : str
        The kind of mistake, such as `"missing_column"`.
    fields : dict
        What it is about, such as `{"column": "reward"}`.
    """

    code = ""  # a subclass for one kind of mistake states it here

    def __init__(self, message: str, code: str = "", /, **fields: Any) -> None:
        super().__init__(message)
        self.code, self.fields = code or self.code, fields


class Note(str):
    """A sentence on what was left out or assumed, with a `code` and `fields` like those of a `UserError`."""

    code: str
    fields: dict[str, Any]

    def __new__(cls, text: str, code: str = "", /, **fields: Any) -> Self:
        note = super().__new__(cls, text)
        note.code, note.fields = code, fields
        return note

    def reworded(self, text: str) -> "Note":
        """The same note in other words, such as with its file's name before it."""
        return Note(text, self.code, **self.fields)

    def to_json(self) -> dict[str, Any]:
        return {"text": str(self), "code": self.code, "fields": json.loads(json.dumps(self.fields, default=_plain))}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | str) -> Self:
        """Earlier releases stored the sentence alone."""
        return cls(stored) if isinstance(stored, str) else cls(stored["text"], stored["code"], **stored["fields"])


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def setting(name: str, value: object = None, *, capital: bool = False) -> str:
    """How a message names a setting: as its flag, ready to paste, if it is for the user of a command."""
    flags, shown = _flags.get(), None if value is None else shlex.quote(str(value))
    if name in flags:
        return flags[name] if shown is None else f"{flags[name]} {shown}"
    if "set" in flags:
        return f"--set {name}={shown or '...'}"
    return f"{'The' if capital else 'the'} setting `{name if shown is None else f'{name}={shown}'}`"


def current_flags() -> Mapping[str, str]:
    return _flags.get()


@contextmanager
def spelled_as_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Within it, messages name each of these settings by its flag."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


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
