"""Bulk access to a store's SQL tables, through MLflow's own table definitions.

MLflow builds an object for every value, which costs more than training a small run does. A tracking server
hides its database, and is used through the client alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy
from mlflow.store.tracking.dbmodels.models import SqlLatestMetric, SqlMetric, SqlParam, SqlRun, SqlTag

_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_RUNS_A_QUERY = 500


class Database:
    def __init__(self, uri: str) -> None:
        waits = {"timeout": 60} if uri.startswith("sqlite") else {}
        self._engine = sqlalchemy.create_engine(uri, connect_args=waits, pool_pre_ping=True)

    @staticmethod
    def is_at(uri: str) -> bool:
        return uri.startswith(_SCHEMES)

    def add_history(self, run_id: str, points: Sequence[tuple[str, float, int]], timestamp: int) -> None:
        """Finite points (metric, value, step). Each metric's last goes through MLflow, which indexes it."""
        rows = [
            {"run_uuid": run_id, "key": key, "value": value, "step": step, "timestamp": timestamp, "is_nan": False}
            for key, value, step in points
        ]
        with self._engine.begin() as connection:
            connection.execute(sqlalchemy.insert(SqlMetric.__table__), rows)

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


def _values(connection: sqlalchemy.Connection, table: sqlalchemy.Table, ids: list[str]) -> dict[str, dict[str, Any]]:
    query = sqlalchemy.select(table.c.run_uuid, table.c.key, table.c.value).where(table.c.run_uuid.in_(ids))
    if "is_nan" in table.c:  # MLflow stores NaN as 0 with this flag
        query = query.where(table.c.is_nan == sqlalchemy.false())
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for run_id, key, value in connection.execute(query).all():
        values[run_id][key] = value
    return values
