"""A study of trials is made of sections, each with its own values, tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from truthgap.analyses.figures import Figure
from truthgap.analyses.result import Basis, ResultTable, StudyResult


@dataclass(frozen=True)
class Section:
    values: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    tables: dict[str, ResultTable] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def joined(source: str, basis: Basis, sections: Sequence[Section]) -> StudyResult:
    return StudyResult(
        source,
        basis,
        values={key: value for section in sections for key, value in section.values.items()},
        findings=[finding for section in sections for finding in section.findings],
        tables={key: table for section in sections for key, table in section.tables.items()},
        figures={key: figure for section in sections for key, figure in section.figures.items()},
        notes=[note for section in sections for note in section.notes],
    )
