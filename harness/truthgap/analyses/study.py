"""What a study is: a declaration in `analyses/NAME.yaml` and a package `truthgap.analyses.NAME`.

The package has `settings.py`, `data.py` and `analysis.py`, or is one module with all that they hold. The declaration
is all that registers it.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from truthgap.analyses.claims import Claim, MainClaim
from truthgap.base.config import Config, builtin_names, find, read_yaml, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.base.progress import Progress, silent
from truthgap.datasets.access import DataAccess
from truthgap.results.figures import house_style
from truthgap.results.result import StudyResult

if TYPE_CHECKING:
    from truthgap.store.connection import Store
    from truthgap.tables import Table

READ_TABLE = "experiments_read"  # of a study that reads the store: what it read, to tell when it is outdated


class StudyDeclaration(Config):
    study: str  # the package that computes it
    title: str
    paper: str
    needs: str  # the command that gets its data
    order: int = 0  # in the report
    reads_store: bool = False  # its input, without a path, is what the store holds
    command: dict[str, Any] = {}  # for `truthgap analyze`: its `help`, that of its `path`, and the tables `printed`
    settings: dict[str, Any] = {}
    credit: str = ""  # of its public data
    main_claims: dict[str, MainClaim] = {}
    claims: tuple[Claim, ...] = ()

    @property
    def reads_experiments(self) -> bool:
        """Whether its path names an experiment or a store, and no file."""
        return "experiment" in get_study_code(self).settings.model_fields


@dataclass(frozen=True)
class Request:
    """What to analyse: the data at `path`, the study's simulated example, or else what the store holds."""

    path: "Path | Table | None"  # a table is one that was given as a DataFrame
    access: DataAccess
    progress: Progress = silent
    store: "Store | None" = None
    simulated: bool = False  # which goes without saying for a study that has no path and reads no store


@dataclass(frozen=True)
class StudyCode:
    """The functions and classes that a study's modules provide."""

    study: str

    @property
    def settings(self) -> type[Config]:
        return self._module("settings").Settings

    @property
    def version(self) -> int:
        """Raised whenever the same input would give other results, which outdates stored ones."""
        return self._module("analysis").VERSION

    def inputs_at_hand(self, access: DataAccess) -> list[Path]:
        """Of a study of files: public data that is here and quick to analyse, the closest to the paper's first."""
        return self._module("data").inputs_at_hand(access)

    def usual_input(self, access: DataAccess) -> Path | None:
        """What to analyse when no path is given. A study may name data that is too slow for the report."""
        data = self._module("data")
        if hasattr(data, "usual_input"):
            return data.usual_input(access)
        return next(iter(self.inputs_at_hand(access)), None)

    def fingerprint(self, request: Request) -> str:
        """Of a study that reads the store: a hash of what it reads."""
        return self._module("data").fingerprint(request)

    def analyze(self, request: Request, settings: Config) -> StudyResult:
        return self._module("analysis").analyze(request, settings)

    def _module(self, role: str) -> Any:
        """A study is a package with these modules, or one module with all that they hold."""
        study = import_module(f"truthgap.analyses.{self.study}")
        return import_module(f"{study.__name__}.{role}") if hasattr(study, "__path__") else study


def builtin_studies() -> list[StudyDeclaration]:
    return sorted(map(read_study, builtin_names("analyses")), key=lambda declaration: declaration.order)


def read_study(name: str | Path) -> StudyDeclaration:
    path = find("analyses", name, "study")
    return validate(StudyDeclaration, read_yaml(path), str(path))


def get_study_code(declaration: StudyDeclaration) -> StudyCode:
    if declaration.study not in (known := builtin_names("analyses")):
        raise UserError(
            f'There is no study "{declaration.study}". {suggestion(declaration.study, known)}', "unknown_name"
        )
    return StudyCode(declaration.study)


def compute(declaration: StudyDeclaration, request: Request, settings: Config) -> StudyResult:
    code = get_study_code(declaration)
    # The studies multiply many small matrices, which threads slow tenfold on a busy machine.
    with house_style(), threadpool_limits(1):
        return code.analyze(request, settings)
