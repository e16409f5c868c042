"""What a study or a search returns, and the sections from which it is put together."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from truthgap.base.errors import Note
from truthgap.results.figures import Figure

Value = float | int | bool | str | None

# How the analysed data stands to the paper's: the same, part of it, other public data in its place,
# a user's own, or simulated. Claims are held against the first three only.
Basis = Literal["paper", "subset", "substitute", "own", "simulated"]


@dataclass(frozen=True)
class ResultTable:
    """A tidy table. Its index is not kept, so everything that matters is a column."""

    frame: pd.DataFrame
    caption: str
    in_report: bool = True  # False for long tables that are meant for export, such as a row a person


@dataclass(frozen=True)
class Keyed:
    """A cell of a table that is also one of the flat values, under `key`."""

    key: str
    value: Any


def keyed_under(prefix: str) -> Callable[[str, Any], Keyed]:
    """Makes the cells of one row, whose keys start alike."""
    return lambda key, value: Keyed(prefix + key, value)


@dataclass(frozen=True)
class StudyResult:
    """What `analyze` returns, and `export_result` writes to a folder.

    Attributes
    ----------
    source
        A short name of the data, never a whole path.
    basis
        Whose data it is, or that it is simulated.
    values
        The flat summary that `--json` prints.
    findings
        The same in plain sentences.
    tables, figures
        By name. A table has a `frame` and a `caption`; a figure has its `svg`.
    notes
        What was left out, assumed or substituted.
    methods
        A paragraph for a paper, made from the settings used.
    design, quality
        The names of the tables and figures that show the design as it was read, and of those that make a page of their
        own on the quality of the data.
    answers, comparison
        Of the groups, conditions and covariates that were asked for: the sentences, with which `findings` starts, and
        the names of the tables and figures.
    """

    source: str
    basis: Basis
    values: Mapping[str, Value]
    findings: list[str]
    tables: Mapping[str, ResultTable] = field(default_factory=dict)
    figures: Mapping[str, Figure] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    methods: str = ""
    design: tuple[str, ...] = ()
    quality: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    comparison: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", {key: plain(value) for key, value in self.values.items()})


@dataclass
class Section:
    """A part of a result, while it is put together."""

    values: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    tables: dict[str, ResultTable] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)  # sentences
    design: list[str] = field(default_factory=list)  # names of its tables and figures, as in `StudyResult`
    quality: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)  # sentences on the user's own question, which stand first
    comparison: list[str] = field(default_factory=list)

    def record(self, prefix: str = "", /, **values: Any) -> None:
        """Add flat values that no table shows."""
        self.values |= {prefix + key: value for key, value in values.items()}

    def record_cells(self, row: Mapping[str, Any]) -> None:
        self.values |= {cell.key: cell.value for cell in row.values() if isinstance(cell, Keyed)}

    def add_table(
        self,
        name: str,
        rows: Iterable[Mapping[str, Any]],
        caption: str,
        *,
        in_report: bool = True,
        hide_empty: bool = False,
    ) -> None:
        """Add a table, unless it has no rows. A row gives its cells by heading; each `Keyed` one is also a value."""
        shown = []
        for row in rows:
            self.record_cells(row)
            shown.append({heading: cell.value if isinstance(cell, Keyed) else cell for heading, cell in row.items()})
        if shown:
            frame = pd.DataFrame(shown)
            self.tables[name] = ResultTable(
                frame.dropna(axis=1, how="all") if hide_empty else frame, caption, in_report
            )

    def add(self, other: "Section", prefix: str = "") -> Self:
        self.values |= {f"{prefix}{key}": value for key, value in other.values.items()}
        self.findings += other.findings
        self.tables |= other.tables
        self.figures |= other.figures
        self.notes += other.notes
        self.design += other.design
        self.quality += other.quality
        self.answers += other.answers
        self.comparison += other.comparison
        self.methods += [sentence for sentence in other.methods if sentence not in self.methods]
        return self


def joined(source: str, basis: Basis, sections: Sequence[Section]) -> StudyResult:
    whole = Section()
    for section in sections:
        whole.add(section)
    methods = " ".join(whole.methods)
    return StudyResult(
        source,
        basis,
        whole.values,
        [*whole.answers, *whole.findings],
        whole.tables,
        whole.figures,
        whole.notes,
        methods,
        tuple(whole.design),
        tuple(whole.quality),
        tuple(whole.answers),
        tuple(whole.comparison),
    )


def mark_outdated(result: StudyResult, why: Note) -> StudyResult:
    """So that none of its parts can be taken for current, wherever it is shown."""
    return replace(
        result,
        findings=[" ".join([why, *result.findings[:1]]), *result.findings[1:]],
        tables={name: replace(each, caption=f"Outdated. {each.caption}") for name, each in result.tables.items()},
        figures={name: replace(each, caption=f"Outdated. {each.caption}") for name, each in result.figures.items()},
        notes=[why, *result.notes],
    )


def prefixed(prefix: str, statistic: Any) -> dict[str, Value]:
    """The fields of a statistic as values: `slope_t`, `slope_p`; its field `value` takes the prefix alone."""
    return {prefix if key == "value" else f"{prefix}_{key}": value for key, value in asdict(statistic).items()}


def plain(value: object) -> Value:
    """A value as JSON holds it: None for what could not be computed."""
    item: Any = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return None if item is pd.NA or (isinstance(item, float) and not math.isfinite(item)) else item
