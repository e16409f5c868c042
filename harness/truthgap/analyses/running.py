"""Run a study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truthgap.analyses.figures import house_style
from truthgap.analyses.result import StudyResult
from truthgap.analyses.study import Progress, Request, code_of, read_study
from truthgap.datasets.access import data_access
from truthgap.declarations import merged, validate
from truthgap.errors import UserError


def analyze(
    study: str,
    path: str | Path | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    simulated: bool = False,
    store: str | Path | None = None,
    data: str | Path | None = None,
    offline: bool = False,
    progress: Progress = lambda message: None,
) -> StudyResult:
    """Run a study on `path`, on the public data at hand, or on its simulated example, and store the result."""
    declaration = read_study(study)
    code = code_of(declaration)
    chosen = validate(code.Settings, merged(declaration.settings, settings or {}), f"{study} settings")
    access = data_access(data, offline)
    if path is not None and simulated:
        raise UserError("Give either a path or --simulated, not both.")
    source = Path(path).expanduser() if path is not None else None
    if source is not None and not source.exists():
        raise UserError(f"{path} does not exist.")
    if source is None and not simulated:
        source = next(iter(code.inputs_at_hand(access)), None)
        if source is None:
            raise UserError(
                f"No data for the {study} study is at hand. Give a path, run `{declaration.needs}`, "
                "or try it with --simulated."
            )
    with house_style():
        return code.analyze(Request(source, access, progress), chosen)
