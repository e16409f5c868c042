"""Bulk access to a store's SQL tables, through MLflow's own table definitions.

MLflow builds an object for every value, which costs more than training a small run does. A tracking server
hides its database, and is used through the client alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from uuid import uuid4

import sqlalchemy
from mlflow.store.tracking.dbmodels.models import (
    SqlDataset,
    SqlInput,
    SqlInputTag,
    SqlLatestMetric,
    SqlMetric,
    SqlParam,
    SqlRun,
    SqlTag,
)

_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_RUNS_A_QUERY = 500
# Alembic's revisions. Add a later MLflow's once tests/store/test_writing.py passes with it.
_KNOWN_SCHEMAS = ("f4a9b2c7d1e6", "a8f7c2d654e9")
_UNUSED_FIELDS = {
    **{"source_type": "UNKNOWN", "source_name": "", "entry_point_name": "", "source_version": ""},
    **{"user_id": "unknown", "lifecycle_stage": "active", "deleted_time": None},
}
INPUT_TAG = ("mlflow.data.context", "training")


class DatasetRow(NamedTuple):
    """The fields of MLflow's `Dataset`."""

    name: str
    digest: str
    source_type: str
    source: str


class NewRun(NamedTuple):
    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[tuple[str, float, int]]  # metric, finite value and step
    dataset: DatasetRow | None
    files: Mapping[str, bytes]
    milliseconds: int = 0  # that it took
    run_id: str = ""
    artifact_uri: str = ""


class Database:
    def __init__(self, uri: str) -> None:
        waits = {"timeout": 60} if uri.startswith("sqlite") else {}
        self._engine = sqlalchemy.create_engine(uri, connect_args=waits, pool_pre_ping=True)

    @staticmethod
    def is_at(uri: str) -> bool:
        return uri.startswith(_SCHEMES)

    @cached_property
    def has_known_schema(self) -> bool:
        """Whether its tables are those that `add_runs` was written for."""
        with self._engine.connect() as connection:
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() in _KNOWN_SCHEMAS

    def add_runs(self, experiment_id: str, runs: Sequence[NewRun], started: int) -> None:
        """In one transaction, the rows that MLflow's client would write for each."""
        experiment, ids = int(experiment_id), [run.run_id for run in runs]
        of_all = {"experiment_id": experiment, "start_time": started, **_UNUSED_FIELDS}
        of_points = {"timestamp": started, "is_nan": False}
        # In the order of the table's key, which fills its pages one after another.
        points = sorted((key, step, run.run_id, value) for run in runs for key, value, step in run.points)
        latest = {(key, run_id): (key, step, run_id, value) for key, step, run_id, value in points}
        with self._engine.begin() as connection:
            fields = [(run.run_id, run.name, run.status, run.artifact_uri, started + run.milliseconds) for run in runs]
            _insert(connection, SqlRun, ("run_uuid", "name", "status", "artifact_uri", "end_time"), fields, of_all)
            for model, pairs in ((SqlParam, [run.params for run in runs]), (SqlTag, [run.tags for run in runs])):
                rows = [
                    (key, run_id, value) for run_id, own in zip(ids, pairs, strict=True) for key, value in own.items()
                ]
                _insert(connection, model, ("key", "run_uuid", "value"), rows)
            for table, values in ((SqlMetric, points), (SqlLatestMetric, list(latest.values()))):
                _insert(connection, table, ("key", "step", "run_uuid", "value"), values, of_points)
            _add_inputs(connection, experiment, [run for run in runs if run.dataset])

    def runs(self, experiment_ids: Sequence[str], tags: Mapping[str, str]) -> Iterator[tuple[Any, ...]]:
        """For each active run with these tags, oldest first, the fields of a `StoredRun`."""
        run = SqlRun.__table__.c
        query = (
            sqlalchemy.select(run.run_uuid, run.experiment_id, run.status, run.start_time, run.artifact_uri)
            .where(run.experiment_id.in_([int(each) for each in experiment_ids]), run.lifecycle_stage == "active")
            .order_by(run.start_time, run.run_uuid)
        )
        for key, value in tags.items():
            tag = SqlTag.__table__.alias().c
            query = query.where(
                sqlalchemy.exists().where(tag.run_uuid == run.run_uuid, tag.key == key, tag.value == value)
            )
        with self._engine.connect() as connection:
            found = connection.execute(query).all()
            for start in range(0, len(found), _RUNS_A_QUERY):
                part = found[start : start + _RUNS_A_QUERY]
                ids = [row.run_uuid for row in part]
                values = [_values(connection, model.__table__, ids) for model in (SqlParam, SqlLatestMetric, SqlTag)]
                for run_id, experiment_id, status, started, artifact_uri in part:
                    yield run_id, str(experiment_id), status, started, *(each[run_id] for each in values), artifact_uri


def _insert(
    connection: sqlalchemy.Connection,
    model: Any,
    columns: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
    of_all: Mapping[str, Any] | None = None,
) -> None:
    """`of_all` has the other columns' values."""
    names, shared = (*columns, *(of_all or ())), tuple((of_all or {}).values())
    if not rows:
        return
    if connection.dialect.name == "sqlite":  # SQLAlchemy would take longer over each row than SQLite does
        query = f"INSERT INTO {model.__tablename__} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        connection.exec_driver_sql(query, [row + shared for row in rows])
    else:
        values = [dict(zip(names, row + shared, strict=True)) for row in rows]
        connection.execute(sqlalchemy.insert(model.__table__), values)


def _add_inputs(connection: sqlalchemy.Connection, experiment: int, runs: Sequence[NewRun]) -> None:
    table, uuids = SqlDataset.__table__.c, {}
    for dataset in {run.dataset[:2]: run.dataset for run in runs if run.dataset}.values():
        same = table.experiment_id == experiment, table.name == dataset.name, table.digest == dataset.digest
        if (found := connection.scalar(sqlalchemy.select(table.dataset_uuid).where(*same))) is None:
            columns = ("dataset_uuid", "experiment_id", "name", "digest", "dataset_source_type", "dataset_source")
            _insert(connection, SqlDataset, columns, [(found := uuid4().hex, experiment, *dataset)])
        uuids[dataset[:2]] = found
    edges = [(uuid4().hex, uuids[run.dataset[:2]], run.run_id) for run in runs if run.dataset]
    kinds = {"source_type": "DATASET", "destination_type": "RUN", "step": 0}
    _insert(connection, SqlInput, ("input_uuid", "source_id", "destination_id"), edges, kinds)
    _insert(connection, SqlInputTag, ("input_uuid", "name", "value"), [(edge[0], *INPUT_TAG) for edge in edges])


def _values(connection: sqlalchemy.Connection, table: sqlalchemy.Table, ids: list[str]) -> dict[str, dict[str, Any]]:
    query = sqlalchemy.select(table.c.run_uuid, table.c.key, table.c.value).where(table.c.run_uuid.in_(ids))
    if "is_nan" in table.c:  # MLflow stores NaN as 0 with this flag
        query = query.where(table.c.is_nan == sqlalchemy.false())
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for run_id, key, value in connection.execute(query).all():
        values[run_id][key] = value
    return values
