"""A study's result is put together from sections, each with its own values, tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from truthgap.analyses.figures import Figure
from truthgap.analyses.result import Basis, ResultTable, StudyResult


@dataclass
class Section:
    values: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    tables: dict[str, ResultTable] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Section", prefix: str = "") -> Self:
        self.values |= {f"{prefix}{key}": value for key, value in other.values.items()}
        self.findings += other.findings
        self.tables |= other.tables
        self.figures |= other.figures
        self.notes += other.notes
        return self


def joined(source: str, basis: Basis, sections: Sequence[Section]) -> StudyResult:
    whole = Section()
    for section in sections:
        whole.add(section)
    return StudyResult(source, basis, **vars(whole))
