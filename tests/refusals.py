"""Expect a refusal or a note by its code and fields, so that its sentence may be reworded."""

from contextlib import contextmanager

import pytest

from truthgap import UserError


@contextmanager
def refused(code, **fields):
    with pytest.raises(UserError) as raised:
        yield raised
    error = raised.value
    assert (error.code, {name: error.fields.get(name) for name in fields}) == (code, fields), str(error)


def noted(notes, code):
    """The fields of each note with this code."""
    return [note.fields for note in notes if getattr(note, "code", None) == code]
