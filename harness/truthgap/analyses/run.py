"""Run a study, and keep its result in the store."""

import re
from ast import literal_eval
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.analyses.study import (
    READ_TABLE,
    Request,
    StudyCode,
    StudyDeclaration,
    compute,
    get_study_code,
    read_study,
)
from truthgap.analyses.trials.files import table_of_frame
from truthgap.base.config import Config, merged, validate
from truthgap.base.errors import Note, UserError, counted, setting
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import expanded
from truthgap.base.outputs import check_folder
from truthgap.base.progress import Progress, silent
from truthgap.base.settings import from_keywords
from truthgap.datasets.access import data_access
from truthgap.results.export import export_result
from truthgap.results.result import StudyResult
from truthgap.store.connection import Store, StoredRun
from truthgap.store.folder import DATABASE
from truthgap.store.outdated import hash_files, outdated, record_sources, why_outdated
from truthgap.store.results import as_record, read_result
from truthgap.store.writing import write_record
from truthgap.tables import Table

# --- The studies' results in the store, with what each was made from.

EXPERIMENT = "truthgap-studies"


@dataclass(frozen=True)
class Origin:
    """All that decides a result."""

    study: str
    version: int
    settings_hash: str
    changed_settings: str  # the names of those that differ from the study's own
    input_hash: str

    @property
    def is_default(self) -> bool:
        return not self.changed_settings


@dataclass(frozen=True)
class Archived:
    origin: Origin
    run: StoredRun

    def result(self, store: Store) -> StudyResult:
        return read_result(store, self.run)

    def why_outdated(self, store: Store) -> Note | None:
        if self.origin.version != StudyCode(self.origin.study).version:
            return outdated("another version of this study made the result")
        return why_outdated(store, [self.run.run_id])


def archive(
    store: Store, origin: Origin, settings: Mapping[str, object], result: StudyResult, *, any_input: bool
) -> StoredRun:
    """Store a result in place of the same analysis of the same input, or of `any_input`."""
    which = result.source if any_input else origin.input_hash
    record = as_record(
        result,
        f"{origin.study}: {result.source}",
        digest(origin.study, origin.settings_hash, which),
        {key: str(value)[:5000] for key, value in settings.items()},
        {
            "truthgap.study": origin.study,
            "truthgap.study_version": str(origin.version),
            "truthgap.settings": origin.settings_hash,
            "truthgap.changed_settings": origin.changed_settings,
            "truthgap.input": origin.input_hash,
        },
    )
    return write_record(store, store.experiment(EXPERIMENT), record, "study")


def archived(store: Store) -> list[Archived]:
    """For each study, source and settings the latest result; those with the study's own settings first."""
    found = store.experiments().get(EXPERIMENT)
    latest: dict[object, Archived] = {}
    for run in reversed(store.search([found] if found else [], kind="study")):
        if run.status == "FINISHED":
            tag = {key.removeprefix("truthgap."): value for key, value in run.tags.items()}
            origin = Origin(
                tag["study"], int(tag["study_version"]), tag["settings"], tag["changed_settings"], tag["input"]
            )
            latest.setdefault((origin.study, run.params["source"], _what_was_asked(origin, run)), Archived(origin, run))
    return sorted(latest.values(), key=lambda each: not each.origin.is_default)


def _what_was_asked(origin: Origin, run: StoredRun) -> str:
    """The same for the same changes of settings, whichever version stored them.

    The stored hash is not: it covers every setting, so each one that a study gains gives it another value.
    """
    if origin.is_default:
        return ""
    try:
        declaration = read_study(origin.study)
        changes = {name: _as_given(run.params[name]) for name in origin.changed_settings.split(", ")}
        settings = validate(get_study_code(declaration).settings, merged(declaration.settings, changes), origin.study)
    except (UserError, KeyError):  # a study or a setting that this version lacks
        return origin.settings_hash
    return digest(settings.model_dump(mode="json"))


def _as_given(param: str) -> object:
    try:
        return literal_eval(param)
    except (ValueError, SyntaxError):  # a string, which is stored without quotes
        return param


# --- Run a study and store its result.


@dataclass(frozen=True)
class Analysis:
    """A study with its settings and its input, ready to be computed or looked up."""

    declaration: StudyDeclaration
    settings: Config
    request: Request
    origin: Origin
    sources: Mapping[str, str]  # the hashes of the user's files that it reads

    def keep(self, store: Store, result: StudyResult) -> None:
        # The store's content only ever replaces itself, while a user's files of one name may be different data.
        any_input = self.declaration.reads_store and self.request.path is None
        run = archive(store, self.origin, self.settings.model_dump(mode="json"), result, any_input=any_input)
        record_sources(store, run.run_id, self.sources)


def prepare(declaration: StudyDeclaration, request: Request, changes: Mapping[str, Any]) -> Analysis:
    code, name = get_study_code(declaration), declaration.study
    settings = validate(code.settings, merged(declaration.settings, changes), f"{name} settings")
    # Against the shipped study, so that a user's own study file counts as changed settings too.
    usual = validate(code.settings, read_study(name).settings, name).model_dump(mode="json")
    chosen = settings.model_dump(mode="json")
    if isinstance(request.path, Table):
        cells = request.path.cells.astype(str)
        input_hash = digest(list(cells), pd.util.hash_pandas_object(cells).to_numpy())
    elif request.path:
        input_hash = digest_path(request.path)
    else:
        input_hash = code.fingerprint(request) if declaration.reads_store and not request.simulated else "simulated"
    changed = ", ".join(key for key in chosen if chosen[key] != usual[key])
    origin = Origin(name, code.version, digest(chosen), changed, input_hash)
    data = [request.path] if isinstance(request.path, Path) else []
    return Analysis(declaration, settings, request, origin, hash_files([*data, *_named_files(chosen)]))


def _named_files(settings: Mapping[str, Any]) -> list[Path]:
    """What the settings name that looks like a file, such as a mapping, or a model as FILE.py:NAME."""
    values = [each for value in settings.values() for each in (value if isinstance(value, list) else [value])]
    paths = [expanded(re.sub(r":\w+$", "", value)) for value in values if isinstance(value, str) and "." in value]
    return [path for path in paths if path.suffix]


def _is_store(name: str | Path) -> bool:
    path = expanded(name)
    return "://" in str(name) or path.name == DATABASE or (path / DATABASE).is_file() or any(path.glob("*/meta.yaml"))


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


def analyze(
    study: str | Path,
    path: str | Path | pd.DataFrame | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    simulated: bool = False,
    out: str | Path | None = None,
    store: str | Path | None = None,
    data: str | Path | None = None,
    offline: bool = False,
    progress: Progress = silent,
    **flags: Any,
) -> StudyResult:
    """Run a study on `path`, on the public data at hand, or on its simulated example, and store the result.

    Parameters
    ----------
    study
        A shipped name, such as `"reversal"`, or a YAML file of your own with other settings.
    path
        A file, a folder, or a DataFrame with the columns that a file would have; for `"networks"`, an experiment's
        name, or another store, which is only read. Default: the public data at hand, or what the store holds.
    settings
        Changes to the study's settings, nested as in its YAML file.
    simulated
        Run on the study's simulated example instead.
    out
        A folder to write the result to, as `export_result` does.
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
    changes = from_keywords(get_study_code(declaration).settings, flags, settings)
    if path is not None and simulated:
        raise UserError(f"Give either a path or {setting('simulated')}, not both.", "conflicting_settings")
    if out:
        check_folder(out, kind="study")
    if not issubclass(type(path), str | PathLike | pd.DataFrame | None):
        raise UserError(
            f"Give a path or one pandas DataFrame, not a {type(path).__name__}. Join several with `pandas.concat`.",
            "unsupported_file",
        )
    request = Request(None, data_access(data, offline), progress, simulated=simulated)
    if isinstance(path, pd.DataFrame):
        result = _analyze_and_keep(declaration, replace(request, path=_as_table(declaration, path)), changes, store)
    elif path is not None and declaration.reads_experiments and _is_store(path):
        result = _analyze_other_store(declaration, replace(request, store=Store(path, read_only=True)), changes, store)
    elif path is not None and declaration.reads_experiments:
        result = _analyze_and_keep(declaration, request, changes | {"experiment": str(path)}, store)
    else:
        request = replace(request, path=_find_input(declaration, path, request))
        result = _analyze_and_keep(declaration, request, changes, store)
    inputs = [request.path] if isinstance(request.path, Path) else []
    for note in export_result(result, out, inputs=inputs) if out else []:
        progress(note)
    return result


def _as_table(declaration: StudyDeclaration, frame: pd.DataFrame) -> Table:
    if declaration.reads_experiments:
        raise UserError(
            f"The {declaration.study} study reads runs, not a DataFrame. Give the name of an experiment, or a store.",
            "unsupported_file",
        )
    return table_of_frame(frame)


def _find_input(declaration: StudyDeclaration, path: str | Path | None, request: Request) -> Path | None:
    """The user's path, or else the public data at hand. None where the study needs no file."""
    if path is not None:
        if not expanded(path).exists():
            raise UserError(f"{path} does not exist.", "missing_file", path=path)
        return expanded(path)
    if request.simulated or declaration.reads_store:
        return None
    at_hand = get_study_code(declaration).usual_input(request.access)
    if at_hand is None:
        raise UserError(
            f"No data for the {declaration.study} study is at hand. Give a path, run `{declaration.needs}`, "
            f"or try it with {setting('simulated')}.",
            "no_data",
        )
    return at_hand


def _analyze_and_keep(
    declaration: StudyDeclaration, request: Request, changes: Mapping[str, Any], store: str | Path | None
) -> StudyResult:
    opened = Store(store)
    analysis = prepare(declaration, replace(request, store=opened), changes)
    result = compute(declaration, analysis.request, analysis.settings)
    if isinstance(request.path, Table) and result.source == request.path.name:  # which has no name of its own
        result = replace(result, source=f"Your table of {counted(len(request.path), 'row')}")
    if not (declaration.reads_store and opened.holds_only_runs_of_others()):  # which this only looks at
        analysis.keep(opened, result)
    return result
