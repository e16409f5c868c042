"""Write runs: to a SQL store a batch in one transaction, else one by one through MLflow's client.

A run counts once it is FINISHED or FAILED, which the client marks last.
"""

import io
import json
import math
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import pyarrow
import pyarrow.parquet
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.uri import append_to_uri_path
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from truthgap.base.hashing import digest
from truthgap.results.record import Record
from truthgap.store.connection import FORMAT, FORMAT_TAG, KIND_TAG, Store, StoredRun, StoreError
from truthgap.store.database import INPUT_TAG, DatasetRow, NewRun

CURVES_FILE = "stack_curves.parquet"
CURVES_TAG = "truthgap.curves"
HASH_TAG = "truthgap.hash"
FILES_TAG = "truthgap.files"
MODEL_TAG = "truthgap.mlflow_model"
_HOST_TAG = "truthgap.host"
# A run takes under a second to write, so one that another machine left open this long is dead.
_ABANDONED_SECONDS = 600
_PLAIN_KEY = re.compile(r"\w[\w.]{,200}")


def write_stack(store: Store, experiment_id: str, records: Sequence[Record]) -> list[StoredRun]:
    """Write trained runs. The first also holds the curves of all in one file, which is far quicker to read."""
    first, *others = (_new_run(store, record, "run") for record in records)
    first = first._replace(files={**first.files, CURVES_FILE: _curves_file(records)})
    return _write(store, experiment_id, [first, *others])


def write_record(store: Store, experiment_id: str, record: Record, kind: str) -> StoredRun:
    """Write a summary or a study's result in place of any earlier one with its hash."""
    earlier = store.search([experiment_id], kind=kind, hash=record.hash)
    (written,) = _write(store, experiment_id, [_new_run(store, record, kind)])
    delete_runs(store, earlier)
    return written


def write_in_order(store: Store, experiment_id: str, records: Sequence[Record], kind: str) -> None:
    """So that MLflow's UI lists them in this order: it puts the latest first, and a batch by its ids."""
    runs = [_new_run(store, record, kind) for record in records]
    with store.errors():
        if store.database and store.database.has_known_schema and all(map(_is_plain, runs)):
            _write_batch(store, experiment_id, runs)
        else:
            for run in reversed(runs):
                _write_by_client(store, experiment_id, run)


def attach_files(store: Store, run: StoredRun, files: Mapping[str, bytes]) -> StoredRun:
    """Add a record's files to a run that was stored without them."""
    with store.errors():
        _upload(files, partial(store.client.log_artifacts, run.run_id))
        for key, value in _file_tags(files).items():
            store.client.set_tag(run.run_id, key, value)
    return replace(run, tags={**run.tags, **_file_tags(files)})


def _file_tags(files: Mapping[str, bytes]) -> dict[str, str]:
    tags = {FILES_TAG: "true"} if files else {}
    if any(name.endswith("/MLmodel") for name in files):
        tags[MODEL_TAG] = "true"
    return tags


def attach_metrics(store: Store, run: StoredRun, metrics: Mapping[str, float]) -> StoredRun:
    """Add the results that a run of an earlier release lacks. Those that it has stay as they are."""
    added = {key: value for key, value in metrics.items() if key not in run.metrics and math.isfinite(value)}
    if added:
        with store.errors():
            store.client.log_batch(run.run_id, [Metric(key, value, run.started, 0) for key, value in added.items()])
    return replace(run, metrics={**run.metrics, **added})


def delete_runs(store: Store, runs: Sequence[StoredRun]) -> None:
    with store.errors():
        for run in runs:
            store.client.delete_run(run.run_id)


def clear_unfinished(store: Store, runs: Sequence[StoredRun]) -> None:
    """Delete what a killed writer left. Hold the experiment's lock, which covers this machine or a whole folder."""

    def abandoned(run: StoredRun) -> bool:
        locked_out = store.folder is not None or run.tags.get(_HOST_TAG) == _host()
        return locked_out or time.time() - _written(run) > _ABANDONED_SECONDS

    delete_runs(store, [run for run in runs if run.status == "RUNNING" and run.kind != "foreign" and abandoned(run)])


def _written(run: StoredRun) -> float:
    """When its writing began, in seconds since 1970."""
    return run.started / 1000 + run.metrics.get("cpu_seconds", 0)


def _new_run(store: Store, record: Record, kind: str) -> NewRun:
    tags = {**record.tags, FORMAT_TAG: str(FORMAT), KIND_TAG: kind, HASH_TAG: record.hash}
    tags |= _file_tags(record.files) | ({} if store.folder else {_HOST_TAG: _host()})
    params = {key: str(value) for key, value in record.params.items() if value is not None}
    metrics = {**record.metrics, **({} if record.cpu_seconds is None else {"cpu_seconds": record.cpu_seconds})}
    points = [(key, float(value), 0) for key, value in metrics.items()]
    points += [(key, float(value), step) for key, curve in record.curves.items() for step, value in enumerate(curve, 1)]
    points = [point for point in points if math.isfinite(point[1])]
    status = "FAILED" if record.diverged else "FINISHED"
    duration = math.ceil(1000 * metrics.get("cpu_seconds", 0))
    return NewRun(record.name[:250], status, params, tags, points, _make_dataset_row(params), record.files, duration)


def _make_dataset_row(params: Mapping[str, str]) -> DatasetRow | None:
    """The run's input, which MLflow's UI shows and filters by."""
    if not {"dataset", "data_source", "data_hash"} <= params.keys():
        return None
    source, where = params["data_source"], dict[str, object]()
    if openml := re.match(r"openml\W*(\d+)", source, re.IGNORECASE):
        kind, where["url"] = "http", f"https://www.openml.org/d/{openml[1]}"
    else:
        kind, where["tags"] = "code", {"truthgap.source": source}
    return DatasetRow(params["dataset"][:500], params["data_hash"][:36], kind, json.dumps(where))


def _curves_file(records: Sequence[Record]) -> bytes:
    distinct = {record.hash: record.curves for record in records}
    lengths = [max(map(len, curves.values()), default=0) for curves in distinct.values()]
    columns = {"hash": np.repeat(list(distinct), lengths), "step": np.concatenate([np.arange(n) for n in lengths])}
    for name in dict.fromkeys(name for curves in distinct.values() for name in curves):
        pairs = zip(distinct.values(), lengths, strict=True)
        columns[name] = np.concatenate([curves[name] if name in curves else np.full(n, np.nan) for curves, n in pairs])
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


def _write(store: Store, experiment_id: str, runs: Sequence[NewRun]) -> list[StoredRun]:
    """The later runs name the first as the holder of their curves."""
    with store.errors():
        if store.database and store.database.has_known_schema and all(map(_is_plain, runs)):
            return _write_batch(store, experiment_id, runs)
        first = _write_by_client(store, experiment_id, runs[0])
        return [first, *(_write_by_client(store, experiment_id, _held_by(first.run_id, run)) for run in runs[1:])]


def _is_plain(run: NewRun) -> bool:
    """Whether MLflow would surely store it as it is. Odd keys and long values are left to the client to judge."""
    keys = {*run.params, *run.tags, *(point[0] for point in run.points)}
    longest = max(map(len, [*run.params.values(), *run.tags.values()]))
    return all(map(_PLAIN_KEY.fullmatch, keys)) and longest <= MAX_PARAM_VAL_LENGTH


def _held_by(holder: str, run: NewRun) -> NewRun:
    return run._replace(tags={**run.tags, CURVES_TAG: holder})


def _write_batch(store: Store, experiment_id: str, runs: Sequence[NewRun]) -> list[StoredRun]:
    """The files go first, so that no run is ever seen without them."""
    assert store.database
    experiment = store.client.get_experiment(experiment_id)
    if experiment.lifecycle_stage != "active":
        raise StoreError(f'The experiment "{experiment.name}" was deleted while runs were being written to it.')
    ids, placed = sorted(uuid4().hex for _ in runs), []  # runs that started together are listed by their ids
    for run_id, run in zip(ids, [runs[0], *(_held_by(ids[0], run) for run in runs[1:])], strict=True):
        uri = append_to_uri_path(experiment.artifact_location, run_id, "artifacts")
        if run.files:
            _upload(run.files, get_artifact_repository(uri, tracking_uri=store.uri).log_artifacts)
        placed.append(run._replace(run_id=run_id, artifact_uri=uri, tags={**run.tags, "mlflow.runName": run.name}))
    started = _start_of(runs)
    store.database.add_runs(experiment_id, placed, started)
    return [_stored(run, experiment_id, started) for run in placed]


def _start_of(runs: Sequence[NewRun]) -> int:
    """Runs are written when they have ended, so they began as long ago as they took."""
    return int(time.time() * 1000) - max(run.milliseconds for run in runs)


def _write_by_client(store: Store, experiment_id: str, run: NewRun) -> StoredRun:
    client = store.client
    info = client.create_run(experiment_id, _start_of([run]), tags=run.tags, run_name=run.name).info
    metrics = [Metric(key, value, info.start_time, step) for key, value, step in run.points]
    client.log_batch(info.run_id, metrics, [Param(key, value) for key, value in run.params.items()])
    if run.dataset:
        client.log_inputs(info.run_id, [DatasetInput(Dataset(*run.dataset), [InputTag(*INPUT_TAG)])])
    _upload(run.files, partial(client.log_artifacts, info.run_id))
    client.set_terminated(info.run_id, run.status, info.start_time + run.milliseconds)
    return _stored(run._replace(run_id=info.run_id, artifact_uri=info.artifact_uri), experiment_id, info.start_time)


def _stored(run: NewRun, experiment_id: str, started: int) -> StoredRun:
    latest = {key: value for key, value, _ in run.points}
    return StoredRun(run.run_id, experiment_id, run.status, started, run.params, latest, run.tags, run.artifact_uri)


def _upload(files: Mapping[str, bytes], log_folder: Callable[[str], None]) -> None:
    if not files:
        return
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_bytes(content)
        log_folder(folder)


def _host() -> str:
    return digest(socket.gethostname())
