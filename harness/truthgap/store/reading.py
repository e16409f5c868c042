"""Read runs back as tables, curves and files."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from numpy.typing import NDArray

from truthgap.results.record import CURVES
from truthgap.store.connection import Store, StoredRun, StoreError
from truthgap.store.writing import CURVES_FILE, CURVES_TAG, HASH_TAG

TRIAL_TAG = "truthgap.trial"
LEADING_COLUMNS = (
    *("dataset", "model", "noise_type", "noise_rate", "seed"),
    *("aug_norm", "t_star", "t_star_censored", "val_acc", "test_acc"),
)
_TEXT_PARAMS = ("dataset", "model", "variant", "data_source", "data_hash", "recipe_version", "hidden")

Curves = dict[str, NDArray[np.float64]]


def get_slot(run: StoredRun) -> tuple[str, str | None]:
    """What makes a run one of a kind in its experiment: two trials of a search may share a result."""
    return run.tags.get(HASH_TAG, run.run_id), run.tags.get(TRIAL_TAG)


def completed(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Finished and diverged runs, each once, and the finished runs of other code. No summaries."""
    kept: dict[object, StoredRun] = {}
    for run in runs:
        if (run.kind, run.status) in (("run", "FINISHED"), ("run", "FAILED"), ("foreign", "FINISHED")):
            kept.setdefault((run.experiment_id, get_slot(run)), run)
    return list(kept.values())


def run_table(runs: Sequence[StoredRun]) -> pd.DataFrame:
    """A row a run: the leading columns, then the other results and settings, then what identifies it."""
    metrics = pd.DataFrame([run.metrics for run in runs], index=range(len(runs)))
    params = pd.DataFrame([run.params for run in runs], index=range(len(runs)))
    for name in params.columns.difference(_TEXT_PARAMS):
        numbers = pd.to_numeric(params[name], errors="coerce")
        if numbers.count() == params[name].count():
            params[name] = params[name].astype(float) if numbers.dtype.kind == "f" else numbers
    identity = pd.DataFrame(
        {
            "status": ["diverged" if run.status == "FAILED" else "finished" for run in runs],
            "trial": pd.array([get_slot(run)[1] for run in runs], dtype="string").astype("Int64"),
            "run_hash": [get_slot(run)[0] for run in runs],
            "run_id": [run.run_id for run in runs],
        }
    )
    table = pd.concat([identity, metrics.sort_index(axis=1), params.sort_index(axis=1)], axis=1)
    table = table.loc[:, ~table.columns.duplicated()]
    rest = [name for name in table.columns if name not in LEADING_COLUMNS and name not in identity]
    table = table.reindex(columns=[*LEADING_COLUMNS, *rest, *identity.columns])
    return table.assign(t_star_censored=table["t_star_censored"].map({0: False, 1: True}).astype("boolean"))


def read_file(store: Store, run: StoredRun, name: str) -> bytes:
    with store.errors():
        if run.artifact_uri.startswith("file:"):  # spares a copy of each of thousands of files
            return Path(local_file_uri_to_path(run.artifact_uri), name).read_bytes()
        with TemporaryDirectory() as folder:
            repository = get_artifact_repository(run.artifact_uri, tracking_uri=store.uri)
            return Path(repository.download_artifacts(name, folder)).read_bytes()


def read_curves(store: Store, runs: Sequence[StoredRun], nearby: Sequence[StoredRun] = ()) -> dict[str, Curves]:
    """Run id -> its curves. From each stack's one file; from MLflow's own history where that file is gone.

    `nearby` are other runs that are at hand, which spares looking up those that hold the files.
    """
    known = {run.run_id: run for run in (*nearby, *runs)}
    stacks: dict[str, dict[str, Curves]] = {}
    curves = {}
    for run in runs:
        holder = run.tags.get(CURVES_TAG, run.run_id)
        if holder not in stacks:
            stacks[holder] = _stack_curves(store, holder, known) if run.kind == "run" else {}
        curves[run.run_id] = stacks[holder].get(get_slot(run)[0]) or {
            name: np.array(list(read_history(store, run, name).values())) for name in CURVES if _has_curve(run, name)
        }
    return curves


def _has_curve(run: StoredRun, name: str) -> bool:
    """Releases that logged no loss kept only the last value of `noisy_val_acc`."""
    return name in run.metrics and (name != "noisy_val_acc" or "train_loss" in run.metrics)


def read_history(store: Store, run: StoredRun, metric: str) -> dict[int, float]:
    """Step -> value, in order; the last value where a step was logged twice."""
    with store.errors():
        points = store.client.get_metric_history(run.run_id, metric)
    return {point.step: point.value for point in sorted(points, key=lambda point: (point.step, point.timestamp))}


def _stack_curves(store: Store, holder: str, known: Mapping[str, StoredRun]) -> dict[str, Curves]:
    try:
        content = read_file(store, known.get(holder) or store.run(holder), CURVES_FILE)
        table = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read(use_threads=False)
        hashes = table["hash"].to_numpy()
    except (StoreError, pyarrow.ArrowException, OSError, KeyError):  # Arrow raises OSError for damaged pages
        return {}
    names = [name for name in dict.fromkeys([*CURVES, *table.column_names]) if name not in ("hash", "step")]
    columns = {name: table[name].to_numpy() for name in names if name in table.column_names}
    rows = {key: hashes == key for key in set(hashes)}
    # Only some runs have further curves: of a test set, or what a user's module logged.
    return {
        key: {name: each[own] for name, each in columns.items() if name in CURVES or np.isfinite(each[own]).any()}
        for key, own in rows.items()
    }
