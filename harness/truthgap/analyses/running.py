"""Run a study and store its result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from truthgap.analyses.archive import Origin, archive
from truthgap.analyses.study import READ_TABLE, Progress, Request, StudyDeclaration, code_of, compute, read_study
from truthgap.base.declarations import Declaration, merged, validate
from truthgap.base.errors import UserError
from truthgap.base.files import expanded
from truthgap.base.hashing import digest, digest_path
from truthgap.datasets.access import data_access
from truthgap.results.result import StudyResult
from truthgap.store.connection import Store

# The flags that are not named as their settings are.
_PLACES = {"correct_code": ("codes", "correct"), "option": ("codes", "options"), "feature": ("table", "features")}


@dataclass(frozen=True)
class Analysis:
    """A study with its settings and its input, ready to be computed or looked up."""

    declaration: StudyDeclaration
    settings: Declaration
    request: Request
    origin: Origin

    def keep(self, store: Store, result: StudyResult) -> None:
        # The store's content only ever replaces itself, while a user's files of one name may be different data.
        any_input = self.declaration.reads_store and self.request.path is None
        archive(store, self.origin, self.settings.model_dump(mode="json"), result, any_input=any_input)


def prepare(declaration: StudyDeclaration, request: Request, changes: Mapping[str, Any]) -> Analysis:
    code, name = code_of(declaration), declaration.study
    settings = validate(code.settings, merged(declaration.settings, changes), f"{name} settings")
    # Against the shipped study, so that a user's own study file counts as changed settings too.
    usual = validate(code.settings, read_study(name).settings, name).model_dump(mode="json")
    chosen = settings.model_dump(mode="json")
    if request.path:
        input_hash = digest_path(request.path)
    else:
        input_hash = code.fingerprint(request) if declaration.reads_store and not request.simulated else "simulated"
    changed = ", ".join(key for key in chosen if chosen[key] != usual[key])
    return Analysis(declaration, settings, request, Origin(name, code.version, digest(chosen), changed, input_hash))


def _is_store(name: str | Path) -> bool:
    path = expanded(name)
    return "://" in str(name) or path.name == "mlflow.db" or (path / "mlflow.db").is_file()


def _analyze_other_store(
    declaration: StudyDeclaration, request: Request, changes: Mapping[str, Any], store: str | Path | None
) -> StudyResult:
    """Read the runs of `request.store`, and keep the result in `store` if the user named one."""
    analysis = prepare(declaration, request, changes)
    result = compute(declaration, request, analysis.settings)
    assert request.store is not None
    if store is not None:
        # This store knows nothing of the other's experiments, so it cannot tell when the result is outdated.
        tables = {name: table for name, table in result.tables.items() if name != READ_TABLE}
        kept = replace(result, source=f"{result.source} in {Path(request.store.title).name}", tables=tables)
        analysis.keep(Store(store), kept)
    return result


def _as_settings(flags: Mapping[str, Any], model: type[Declaration]) -> dict[str, Any]:
    """A flag sets the setting of its name, or else the one of that name within `columns`, `codes` and so on."""
    parts = {name: getattr(field.annotation, "model_fields", {}) for name, field in model.model_fields.items()}
    changes: dict[str, Any] = {}
    for name, value in flags.items():
        if value is None:
            continue
        owner = next((part for part, fields in parts.items() if name in fields), None)
        part, key = _PLACES.get(name) or (None if name in parts else owner, name)
        changes = merged(changes, {part: {key: value}} if part else {key: value})
    return changes


def analyze(
    study: str | Path,
    path: str | Path | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    simulated: bool = False,
    store: str | Path | None = None,
    data: str | Path | None = None,
    offline: bool = False,
    progress: Progress = lambda message: None,
    **flags: Any,
) -> StudyResult:
    """Run a study on `path`, on the public data at hand, or on its simulated example, and store the result.

    Parameters
    ----------
    study
        A shipped name, such as `"reversal"`, or a YAML file of your own with other settings.
    path
        A file or folder; for `"networks"`, an experiment's name, or another store, which is only read. Default: the
        public data at hand, or what the store holds.
    settings
        Changes to the study's settings, nested as in its YAML file.
    simulated
        Run on the study's simulated example instead.
    store, data, offline
        Where to store the result, a read-only mirror of data, and whether to stay offline.
    progress
        Is called with a line of text at each stage.
    **flags
        Any flag of the study's command, such as `choice="key"`, `session=["day", "run"]`,
        `drop={"phase": "practice"}`, `group="diagnosis"` or `circular=True`.

    Returns
    -------
    StudyResult
        The values that `--json` prints, with the findings, tables, figures, notes and methods.

    Examples
    --------
    >>> result = analyze("reversal", "trials.csv", group="diagnosis", covariate="iq")  # doctest: +SKIP
    >>> result.values["group.win_stay_p"]  # doctest: +SKIP
    """
    declaration = read_study(study)
    access = data_access(data, offline)
    if path is not None and simulated:
        raise UserError("Give either a path or the setting `simulated`, not both.")
    model = code_of(declaration).settings
    changes = merged(_as_settings(flags, model), settings or {})
    if path is not None and "experiment" in model.model_fields:
        if _is_store(path):
            request = Request(None, access, progress, Store(path, read_only=True))
            return _analyze_other_store(declaration, request, changes, store)
        changes, path = changes | {"experiment": str(path)}, None
    source = expanded(path) if path is not None else None
    if source is not None and not source.exists():
        raise UserError(f"{path} does not exist.")
    if source is None and not simulated and not declaration.reads_store:
        source = code_of(declaration).usual_input(access)
        if source is None:
            raise UserError(
                f"No data for the {declaration.study} study is at hand. Give a path, run `{declaration.needs}`, "
                "or try it with the setting `simulated`."
            )
    opened = Store(store)
    analysis = prepare(declaration, Request(source, access, progress, opened, simulated), changes)
    result = compute(declaration, analysis.request, analysis.settings)
    if not (declaration.reads_store and opened.holds_only_runs_of_others()):  # which this only looks at
        analysis.keep(opened, result)
    return result
