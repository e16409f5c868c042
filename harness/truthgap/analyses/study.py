"""What a study is: a declaration in `analyses/NAME.yaml` and a package `truthgap.analyses.NAME`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from threadpoolctl import threadpool_limits

from truthgap.analyses.claims import Claim
from truthgap.analyses.figures import house_style
from truthgap.analyses.result import StudyResult
from truthgap.datasets.access import DataAccess
from truthgap.declarations import Declaration, find, read_yaml, validate

if TYPE_CHECKING:
    from truthgap.store.connection import Store

Progress = Callable[[str], None]


class StudyDeclaration(Declaration):
    study: str  # the package that computes it
    title: str
    paper: str
    needs: str  # the command that gets its data
    reads_store: bool = False  # its input, without a path, is what the store holds
    settings: dict[str, Any] = {}
    claims: tuple[Claim, ...] = ()


@dataclass(frozen=True)
class Request:
    """What to analyse: the data at `path`, or without one the store or the study's simulated example."""

    path: Path | None
    access: DataAccess
    progress: Progress = lambda message: None
    store: "Store | None" = None


class StudyCode(Protocol):
    """The names that a study's package exports: `fingerprint` if it reads the store, else `inputs_at_hand`."""

    Settings: type[Declaration]
    VERSION: int  # raised whenever the same input would give other results, which outdates stored ones

    def inputs_at_hand(self, access: DataAccess) -> list[Path]:
        """Public data in the mirror or cache that is quick to analyse, the closest to the paper's first."""

    def fingerprint(self, request: Request) -> str:
        """A hash of what it reads from the store."""

    def analyze(self, request: Request, settings: Any) -> StudyResult: ...


def read_study(name: str | Path) -> StudyDeclaration:
    path = find("analyses", name, "study")
    return validate(StudyDeclaration, read_yaml(path), str(path))


def code_of(declaration: StudyDeclaration) -> StudyCode:
    return import_module(f"truthgap.analyses.{declaration.study}")


def compute(declaration: StudyDeclaration, request: Request, settings: Declaration) -> StudyResult:
    code = code_of(declaration)
    # The studies multiply many small matrices, which threads slow tenfold on a busy machine.
    with house_style(), threadpool_limits(1):
        return code.analyze(request, settings)
