"""What a user says of their trials: which rows count, whom to compare, and how columns are named and coded."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from truthgap.base.config import Config, OneOrMore, find, merged, read_yaml, validate
from truthgap.base.settings import Flag, pairs
from truthgap.tables import TableOptions


def _code(value: Any) -> Any:
    if isinstance(value, bool):  # YAML reads yes, no, on and off so, and which word it was is lost
        raise ValueError("put quotes around a code such as yes, no or true.")
    return value


Code = Annotated[str, BeforeValidator(_code)]
CodeList = Annotated[
    tuple[Code, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


THRESHOLD = re.compile(r"([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


def _filters(given: Any) -> Any:
    """`COLUMN=VALUE` or `COLUMN<NUMBER`, several of them, or a mapping of columns to one value or more."""
    if isinstance(given, Mapping):
        values = {name: own if isinstance(own, list | tuple | set) else [own] for name, own in given.items()}
        return {name: ["" if each is None else str(each) for each in own] for name, own in values.items()}
    filters: dict[str, list[str]] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        name, equals, value = str(text).partition("=")
        if by_threshold := re.fullmatch(rf"([^=]+?)({THRESHOLD.pattern})\s*", str(text)):
            name, value = by_threshold[1], by_threshold[2]
        elif not equals or not name.strip() or name.endswith(("<", ">")):
            raise ValueError(
                f'give COLUMN=VALUE, such as phase=practice, or a plain number as a threshold, such as "rt<200" (in '
                f'quotes), not "{text}".'
            )
        filters.setdefault(name.strip(), []).append(value)
    return filters


Filters = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_filters)]
Names = Annotated[tuple[str, ...], OneOrMore, BeforeValidator(lambda given: () if given is None else given)]


def column(meaning: str) -> Flag:
    """The flag that names the column of a role."""
    return Flag(meaning, metavar="COLUMN", panel="Columns, by name or by place from 1")


def _code_flag(meaning: str, name: str | None = None, metavar: str = "CODE") -> Flag:
    return Flag(meaning, name, metavar, panel="Codes, if they are ambiguous")


def _rows_flag(meaning: str) -> Flag:
    forms = 'No value means an empty cell. A threshold needs quotes: "rt<200", or "accuracy<0.6" for whole people.'
    return Flag(f"{meaning} {forms}", metavar="COLUMN=VALUE", panel="Which rows count")


def _comparison_flag(meaning: str) -> Flag:
    return Flag(meaning, metavar="COLUMN", panel="Comparisons")


class TrialFileOptions(TableOptions):
    """With the answers for a MATLAB file that is not plainly a table."""

    variables: Annotated[
        Names,
        Flag("A MATLAB struct or matrix to read; NAME=PATH names a column.", "variable", "PATH", "Reading the table"),
    ] = ()
    trial_dimension: Annotated[
        int | None, Flag("The dimension of MATLAB matrices that counts trials, from 1.", panel="Reading the table")
    ] = Field(None, ge=1, le=8)


class PeopleSettings(Config):
    """What every study of people takes."""

    keep: Annotated[Filters, _rows_flag("Only rows with this value.")] = {}
    drop: Annotated[Filters, _rows_flag("Leave out rows with this value.")] = {}
    group: Annotated[str | None, _comparison_flag("Compare groups of people, such as patients and controls.")] = None
    condition: Annotated[str | None, _comparison_flag("Compare conditions within people.")] = None
    covariate: Annotated[Names, _comparison_flag("Test, and adjust for, a value a person.")] = ()
    accept_design: Annotated[bool, Flag("Go on although the design, as it was read, looks implausible.")] = False


class Columns(Config):
    """The file's name for each column, or its place from 1. One left out is looked for under its usual names."""

    subject: Annotated[str | None, column("Who did the trial.")] = None
    session: Annotated[Names, column("The sitting or visit; nothing is learnt across two.")] = ()
    trial: Annotated[str | None, column("The trial's number, by which rows are sorted.")] = None
    choice: Annotated[str | None, column("The option chosen.")] = None
    best: Annotated[str | None, column("The option most likely to pay.")] = None
    correct: Annotated[str | None, column("Whether the choice was the best option; stands in for --best.")] = None
    reward: Annotated[str | None, column("The outcome.")] = None
    forced: Annotated[str | None, column("Marks forced trials, which teach and are not scored. Or COLUMN=VALUE.")] = (
        None
    )
    rt: Annotated[str | None, column("The response time.")] = None
    answered: str | None = None  # a column that is empty on missed trials, where `choice` is not
    age: Annotated[str | None, column("Age in years.")] = None
    condition: Annotated[str | None, column("Drug or placebo, or any two conditions.")] = None
    pair: Annotated[str | None, column("The stimulus pair shown.")] = None
    onset: str | None = None  # only copied to the regressors


class Codes(Config):
    """Answers for what a coding leaves open. None is needed until a message asks for it."""

    rewarded: Annotated[CodeList, _code_flag("The outcome that is a reward.")] = ()
    correct: Annotated[CodeList, _code_flag("What marks a correct choice in --correct.", "correct_code")] = ()
    missed: Annotated[CodeList, _code_flag("The choice that marks a missed trial.")] = ()
    options: Annotated[
        dict[Code, Code],
        pairs("CHOICE=BEST, such as L=left"),
        _code_flag("A choice, and the same option's code in --best.", "option", "CHOICE=BEST"),
    ] = {}


class Layout(Config):
    columns: Columns = Columns()
    codes: Codes = Codes()


class Reading(Layout, PeopleSettings):
    """The settings of a study that reads trials. Its own columns and codes are laid over the mapping's."""

    mapping: Annotated[str | None, Flag("A YAML file with the columns and codes, or a built-in one's name.")] = None
    table: TrialFileOptions = TrialFileOptions()
    file_order: Annotated[bool, Flag("Take rows as they stand, whatever a trial column says.")] = False
    reward_row: Annotated[
        Literal["same", "next", "previous"], Flag("The row in which a choice's outcome stands: same, next or previous.")
    ] = "same"

    def over(self, mapping: Layout) -> Layout:
        base, own = (part.model_dump(include={"columns", "codes"}, exclude_defaults=True) for part in (mapping, self))
        return validate(Layout, merged(base, own), "mapping")


def read_mapping(name: str) -> tuple[dict[str, Any], str]:
    """A mapping's content, and its path for messages."""
    path = find("datasets/mappings", name, "mapping")
    return read_yaml(path), str(path)
