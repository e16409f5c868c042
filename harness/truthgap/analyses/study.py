"""What a study is: a declaration in `analyses/NAME.yaml` and a package `truthgap.analyses.NAME`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from truthgap.analyses.claims import Claim
from truthgap.analyses.result import StudyResult
from truthgap.datasets.access import DataAccess
from truthgap.declarations import Declaration, find, read_yaml, validate

Progress = Callable[[str], None]


class StudyDeclaration(Declaration):
    study: str  # the package that computes it
    title: str
    paper: str
    needs: str  # the command that gets its data
    settings: dict[str, Any] = {}
    claims: tuple[Claim, ...] = ()


@dataclass(frozen=True)
class Request:
    """What to analyse: the data at `path`, or without one the study's simulated example."""

    path: Path | None
    access: DataAccess
    progress: Progress = lambda message: None


class StudyCode(Protocol):
    """The names that a study's package exports."""

    Settings: type[Declaration]
    VERSION: int  # raised whenever the same input would give other results, which outdates stored ones

    def inputs_at_hand(self, access: DataAccess) -> list[Path]:
        """Public data in the mirror or cache that is quick to analyse, the closest to the paper's first."""

    def analyze(self, request: Request, settings: Any) -> StudyResult: ...


def read_study(name: str | Path) -> StudyDeclaration:
    path = find("analyses", name, "study")
    return validate(StudyDeclaration, read_yaml(path), str(path))


def code_of(declaration: StudyDeclaration) -> StudyCode:
    return import_module(f"truthgap.analyses.{declaration.study}")
