"""What a user says of their trials: which rows count, whom to compare, and how columns are named and coded."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from truthgap.base.config import Config, OneOrMore, find, merged, read_yaml, validate
from truthgap.tables import TableOptions


def _code(value: Any) -> Any:
    if isinstance(value, bool):  # YAML reads yes, no, on and off so, and which word it was is lost
        raise ValueError("put quotes around a code such as yes, no or true.")
    return value


Code = Annotated[str, BeforeValidator(_code)]
CodeList = Annotated[
    tuple[Code, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


def _filters(given: Any) -> Any:
    """`COLUMN=VALUE`, several of them, or a mapping of columns to one value or more."""
    if isinstance(given, Mapping):
        values = {name: own if isinstance(own, list | tuple | set) else [own] for name, own in given.items()}
        return {name: ["" if each is None else str(each) for each in own] for name, own in values.items()}
    filters: dict[str, list[str]] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        name, equals, value = str(text).partition("=")
        if not equals or not name.strip():
            raise ValueError(f'give COLUMN=VALUE, such as phase=practice, not "{text}".')
        filters.setdefault(name.strip(), []).append(value)
    return filters


Filters = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_filters)]
Names = Annotated[tuple[str, ...], OneOrMore, BeforeValidator(lambda given: () if given is None else given)]


def setting(name: str, value: object = None) -> str:
    """How a message names a remedy. The command line shows it as the flag, ready to paste."""
    return f"the setting `{name}`" if value is None else f"the setting `{name}={shlex.quote(str(value))}`"


class PeopleSettings(Config):
    """What every study of people takes."""

    keep: Filters = {}  # rows stay that have one of the values of each column; "" is an empty cell
    drop: Filters = {}  # rows go that have any of these values
    group: str | None = None  # differs between people
    condition: str | None = None  # differs within people
    covariate: Names = ()
    accept_design: bool = False  # turns questions about an implausible design into notes


class Columns(Config):
    """The file's name for each column, or its place from 1. One left out is looked for under its usual names."""

    subject: str | None = None
    session: Names = ()
    trial: str | None = None
    choice: str | None = None
    best: str | None = None
    correct: str | None = None  # whether the choice was the best option; stands in for `best`
    reward: str | None = None
    answered: str | None = None  # a column that is empty on missed trials, where `choice` is not
    age: str | None = None
    condition: str | None = None
    pair: str | None = None
    onset: str | None = None  # only copied to the regressors


class Codes(Config):
    """Answers for what a coding leaves open. None is needed until a message asks for it."""

    rewarded: CodeList = ()
    correct: CodeList = ()
    missed: CodeList = ()
    options: dict[Code, Code] = {}


class Layout(Config):
    columns: Columns = Columns()
    codes: Codes = Codes()


class Reading(Layout, PeopleSettings):
    """The settings of a study that reads trials. Its own columns and codes are laid over the mapping's."""

    mapping: str | None = None
    table: TableOptions = TableOptions()
    file_order: bool = False  # take the rows as they stand, whatever a trial column says

    def over(self, mapping: Layout) -> Layout:
        base, own = (part.model_dump(include={"columns", "codes"}, exclude_defaults=True) for part in (mapping, self))
        return validate(Layout, merged(base, own), "mapping")


def read_mapping(name: str) -> tuple[dict[str, Any], str]:
    """A mapping's content, and its path for messages."""
    path = find("datasets/mappings", name, "mapping")
    return read_yaml(path), str(path)
