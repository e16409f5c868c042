"""Open a store, and find its experiments and runs."""

import json
import logging
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH
from platformdirs import user_state_path
from sqlalchemy.exc import DatabaseError, SQLAlchemyError

from truthgap.base.errors import UserError, setting, suggestion
from truthgap.base.hashing import digest
from truthgap.base.io import write_atomically
from truthgap.store import folder as folders
from truthgap.store import schema
from truthgap.store.address import parse_address
from truthgap.store.database import Database

# --- What MLflow's table of runs shows: a saved view, kept as an experiment's tag. A link to a tracking server names
# it, and `truthgap ui` makes it the browser's own.

VIEW = "truthgap"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
HOME_VARIABLE = "TRUTHGAP_UI_HOME"  # tells the server where its bare address leads
TOKEN_VARIABLE = "TRUTHGAP_UI_TOKEN"
STUDIES = "truthgap-studies"
SEED_MEAN = "seed_mean"  # the kind of run that holds a recipe's means on one dataset
MEAN_ACCURACY = "mean_test_acc_best"  # which no single seed's run has

_NAME = "attributes.`Run Name`"
_FIRST_METRICS = ("test_acc_best", "test_balanced_acc_best", "test_acc", "aug_norm")
_OF_SWEEPS = {
    _NAME: 360,
    f"metrics.`{MEAN_ACCURACY}`": 150,
    **{f"metrics.`{name}`": 110 for name in _FIRST_METRICS},
    "attributes.`Dataset`": 220,
    **{f"metrics.`{name}`": 110 for name in ("memorised", "t_star", "t_star_censored")},
    **{f"params.`{name}`": 110 for name in ("knows_noise", "noise_type", "noise_rate", "seed")},
}
_OF_STUDIES = {_NAME: 400, "params.`basis`": 110, "attributes.`Description`": 600}


def make_view(experiment: str) -> str:
    widths = _OF_STUDIES if experiment == STUDIES else _OF_SWEEPS
    return json.dumps(
        {
            "selectedColumns": [column for column in widths if column != _NAME],
            "columnOrder": list(widths),
            "columnWidths": widths,
            "orderByKey": "tags.`truthgap.kind`",  # "summary", then "seed_mean", then "run"
            "orderByAsc": False,
        }
    )


# --- Open a store, and find its experiments and runs.

FORMAT = 1
FORMAT_TAG = "truthgap.format"
KIND_TAG = "truthgap.kind"
DESCRIPTION_TAG = "mlflow.note.content"
UI_PORT = 5000
_DESCRIBED_TAG = "truthgap.described"
_PAGE = 5000
_PORT_FILE = ".ui_port"


class StoreError(UserError):
    """The store cannot be read or written."""

    code = "store_failed"


@dataclass(frozen=True)
class StoredRun:
    run_id: str
    experiment_id: str
    status: str
    started: int  # milliseconds since 1970
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    artifact_uri: str

    def __post_init__(self) -> None:
        if int(self.tags.get(FORMAT_TAG, FORMAT)) > FORMAT:
            raise UserError(f"Run {self.run_id} was stored by a newer truthgap. Upgrade to read it.", "newer_format")

    @property
    def kind(self) -> str:
        """`run`, `seed_mean`, `summary` or `study`; `foreign` if other code logged it."""
        return self.tags.get(KIND_TAG, "foreign")


class Store:
    """A folder, or an MLflow tracking URI: see `parse_address`.

    With `create=False` it must exist. With `read_only`, nothing in it changes: what would need mending first, such as
    the paths in a moved folder, is read from a private copy.
    """

    def __init__(self, location: str | Path | None = None, *, create: bool = True, read_only: bool = False) -> None:
        # Its messages are progress of migrations, and tracebacks of errors that are raised anyway.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        self._address = address = parse_address(location)
        self.title, self.folder, self.uri = address.title, address.folder, address.uri
        self.is_server = address.is_server
        file = address.database_file
        self.is_read_only = read_only or (file is not None and folders.is_read_only(file))
        with self.errors():
            if Database.is_at(self.uri):
                self._prepare_database(file, create=create and not read_only)
            self.client = MlflowClient(self.uri)
            self.database = Database(self.uri) if Database.is_at(self.uri) else None

    def _prepare_database(self, file: Path | None, *, create: bool) -> None:
        """Leave `uri` at a database that a client can open without migrating it."""
        missing = f"There is no store in {self.title}. Run a sweep first, or name one with {setting('store')}."
        if file and not file.exists() and not create:
            raise UserError(missing, "missing_store")
        if self.folder:
            folders.create_if_missing(self.folder)
        is_copy = file is not None and folders.is_read_only(file)
        if file and is_copy:
            file = self._switch_to_copy(file)
        state = self._check_schema()
        if state == "empty":
            if not create:
                raise UserError(missing, "missing_store")
            return
        has_moved = bool(file and self.folder and folders.earlier_roots(file, self.folder))
        if file and self.is_read_only and not is_copy and (has_moved or state == "outdated"):
            file, is_copy = self._switch_to_copy(file), True
        if state == "outdated" and is_copy:
            schema.migrate(self.uri)
        elif state == "outdated":
            (self.home / "locks").mkdir(parents=True, exist_ok=True)
            with FileLock(self.home / "locks" / "schema"):
                if self._check_schema() == "outdated":  # or another process was first
                    schema.migrate_with_backup(self.uri, self.title, file, self.home)
        if file and self.folder and has_moved:
            folders.repoint_artifacts(file, self.folder)

    def _switch_to_copy(self, file: Path) -> Path:
        copy = folders.private_copy(file)
        self.uri = folders.database_uri(copy)
        return copy

    def _check_schema(self) -> schema.State:
        try:
            return schema.check_schema(self.uri, self.title)
        except DatabaseError as error:
            if self._address.database_file is None:
                raise
            raise StoreError(f"{self.title} cannot be opened as an MLflow database: {error.orig}.") from None

    def holds_only_runs_of_others(self) -> bool:
        """Whether other code has logged here, and truthgap never has."""
        used = [found for name, found in self.experiments().items() if name != "Default" or self.search([found])]
        return bool(used) and not any(self._get_view(found) or self._has_our_runs(found) for found in used)

    @property
    def home(self) -> Path:
        """Where locks and searches are kept: the store's folder, or one on this machine for a store elsewhere."""
        # The name must stay as it is for stored searches to be found, and be the same for every password.
        return self.folder or user_state_path("truthgap") / digest(re.sub(r"(?<=://)[^/@]*@", "", self._address.uri))

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
            cause = " ".join(self._address.scrubbed(str(error)).split("\n")[:2])[:300]
            if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
                raise StoreError(
                    f"The store {self.title} refused access ({error.get_http_status_code()}). Set "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
                ) from None
            raise StoreError(
                f"The store {self.title} failed: {cause}\nCheck that it is reachable, writable and has room. "
                "Finished runs are kept, and the same command continues from them."
            ) from None

    def experiments(self) -> dict[str, str]:
        """Name -> id, the latest first."""
        found: dict[str, str] = {}
        token = None
        with self.errors():
            while page := self.client.search_experiments(order_by=["creation_time DESC"], page_token=token):
                found |= {experiment.name: experiment.experiment_id for experiment in page}
                if not (token := page.token):
                    break
        return found

    def existing_experiment(self, name: str) -> str:
        known = self.experiments()
        if name not in known:
            raise UserError(
                f'{self.title} has no experiment "{name}". {suggestion(name, known, "Experiments")}',
                "unknown_name",
                name=name,
            )
        return known[name]

    def experiment(self, name: str) -> str:
        """The id of the experiment, which is made if it is missing. Every writer asks for it first."""
        if self.is_read_only:
            raise StoreError(f"The store {self.title} is read-only. Copy it, or name another with {setting('store')}.")
        self._address.check_experiment(name)
        (self.home / "locks").mkdir(parents=True, exist_ok=True)
        with self.errors(), FileLock(self.home / "locks" / "experiments"):
            found = self.client.get_experiment_by_name(name)
            if found and found.lifecycle_stage == "active":
                return found.experiment_id
            if found:  # a deleted experiment keeps its name, and only an active one can give it up
                self.client.restore_experiment(found.experiment_id)
                self.client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
                self.client.delete_experiment(found.experiment_id)
            # The UI then opens on runs, not traces.
            tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: make_view(name)}
            if self.is_server:
                return self.client.create_experiment(name, tags=tags)
            root = folders.artifact_root(self.home)
            owned = {folders.ROOT_TAG: root} if self.folder else {}
            return self.client.create_experiment(name, f"{root}/{uuid4().hex[:12]}", tags | owned)

    def describe(self, experiment_id: str, text: str, *, subject: str = "") -> None:
        """Describe the experiment in the UI. Only an earlier text on this `subject`, left unedited, is replaced."""
        description = text[:MAX_EXPERIMENT_TAG_VAL_LENGTH]
        with self.errors():
            tags = self.client.get_experiment(experiment_id).tags
            earlier = tags.get(DESCRIPTION_TAG)
            if not earlier or tags.get(_DESCRIBED_TAG) == digest(subject, earlier):
                self.client.set_experiment_tag(experiment_id, DESCRIPTION_TAG, description)
                self.client.set_experiment_tag(experiment_id, _DESCRIBED_TAG, digest(subject, description))

    def add_views(self) -> None:
        """To those of our experiments that an earlier release made, with another view or none."""
        for name, experiment_id in self.experiments().items():
            if self._get_view(experiment_id) != make_view(name) and self._has_our_runs(experiment_id):
                with self.errors():
                    self.client.set_experiment_tag(experiment_id, VIEW_TAG, make_view(name))

    def _has_our_runs(self, experiment_id: str) -> bool:
        return any(self.search([experiment_id], kind=kind) for kind in ("summary", "study", "run"))

    def _get_view(self, experiment_id: str) -> str | None:
        with self.errors():
            return self.client.get_experiment(experiment_id).tags.get(VIEW_TAG)

    @contextmanager
    def lock(self, experiment_id: str, waiting: Callable[[], None]) -> Iterator[None]:
        """One writer an experiment. The system frees the lock when its holder dies."""
        lock = FileLock(self.home / "locks" / digest(experiment_id))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            waiting()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def search(self, experiment_ids: Sequence[str], **tags: str) -> list[StoredRun]:
        """Runs with these `truthgap.` tags, oldest first. Pass hashes and slugs, never users' text."""
        wanted = {f"truthgap.{key}": value for key, value in tags.items()}
        with self.errors():
            if self.database:
                return [StoredRun(*fields) for fields in self.database.runs(experiment_ids, wanted)]
            condition = " and ".join(f"tags.`{key}` = '{value}'" for key, value in wanted.items())
            found: dict[str, StoredRun] = {}
            token = None
            while experiment_ids:
                page = self.client.search_runs(
                    list(experiment_ids), condition, max_results=_PAGE, order_by=["start_time ASC"], page_token=token
                )
                found |= {run.info.run_id: _stored(run) for run in page}
                if not (token := page.token):
                    break
            return list(found.values())

    def run(self, run_id: str) -> StoredRun:
        with self.errors():
            try:
                return _stored(self.client.get_run(run_id))
            except MlflowException as error:
                if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                    raise
        raise StoreError(f'{self.title} has no run "{run_id}". `truthgap export` lists each run_id.')

    @property
    def ui_port(self) -> int:
        """That of the latest `truthgap ui`, which the next tries first, so that links in reports keep working."""
        try:
            return int((self.home / _PORT_FILE).read_text())
        except (OSError, ValueError):
            return UI_PORT

    def remember_ui_port(self, port: int) -> None:
        with suppress(OSError):
            if not self.is_read_only and (self.home / "locks").is_dir():  # so truthgap has written here
                write_atomically(self.home / _PORT_FILE, str(port))

    def link(self, experiment_id: str, run_id: str | None = None, port: int | None = None, token: str = "") -> str:
        """An address in MLflow's UI: the server's own, or that of `truthgap ui`, whose `token` signs a browser in."""
        base = self.title.rstrip("/") if self.is_server else f"http://127.0.0.1:{port or self.ui_port}"
        sign_in = f"?token={token}" if token else ""
        page = f"/{run_id}" if run_id else ""
        view = f"&viewStateShareKey={VIEW}" if self.is_server and not run_id and self._get_view(experiment_id) else ""
        return f"{base}/{sign_in}#/experiments/{experiment_id}/runs{page}?workflowType=machine_learning{view}"


def _stored(run: Run) -> StoredRun:
    info, data = run.info, run.data
    return StoredRun(
        info.run_id,
        info.experiment_id,
        info.status,
        info.start_time,
        data.params,
        data.metrics,
        data.tags,
        info.artifact_uri,
    )
