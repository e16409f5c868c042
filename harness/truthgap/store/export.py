"""The store's runs as one table, and as a file."""

from functools import partial
from pathlib import Path

import pandas as pd

from truthgap.base.errors import UserError, setting
from truthgap.base.io import expanded
from truthgap.base.outputs import check_file, write_file
from truthgap.results.formatting import spreadsheet_safe
from truthgap.store.connection import Store
from truthgap.store.reading import completed, read_curves, run_table
from truthgap.store.selection import select_runs

_CURVE_KEYS = ("dataset", "model", "noise_type", "noise_rate", "seed", "variant", "experiment", "run_id")


def load_runs(experiment: str | None = None, *, store: str | Path | None = None, curves: bool = False) -> pd.DataFrame:
    """A row a run, of one experiment or of all; with `curves`, a row for each epoch of each run.

    Parameters
    ----------
    experiment, store
        By default every experiment of the default store.
    curves
        Whether to give each epoch's accuracies and gaps instead.

    Returns
    -------
    pandas.DataFrame
        Every stored run. The column `counts` marks those of each experiment's leading part, which may be compared.

    Examples
    --------
    >>> load_runs("methods").query("counts").groupby("variant")["test_acc"].mean()
    """
    opened = Store(store, read_only=True)
    names = {experiment: opened.existing_experiment(experiment)} if experiment else opened.experiments()
    by_id = {experiment_id: name for name, experiment_id in names.items()}
    selections = [select_runs(opened, experiment_id) for experiment_id in by_id]
    counting = {run.run_id: run for selection in selections for run in selection.runs}
    runs = [counting.get(run.run_id, run) for selection in selections for run in completed(selection.stored)]
    table = run_table(runs).assign(
        experiment=[by_id[run.experiment_id] for run in runs], counts=[run.run_id in counting for run in runs]
    )
    order = [
        name
        for name in ("experiment", "dataset", "model", "variant", "noise_type", "noise_rate", "seed")
        if name in table
    ]
    table = table.sort_values(order, kind="stable", ignore_index=True)
    if not curves or not runs:
        return table
    points = pd.DataFrame(
        {"run_id": run_id, "epoch": epoch, **dict(zip(own, values, strict=True))}
        for run_id, own in read_curves(opened, runs).items()
        for epoch, values in enumerate(zip(*own.values(), strict=False), 1)
    )
    keys = table[[name for name in _CURVE_KEYS if name in table]]
    return keys.merge(points, on="run_id") if len(points) else keys.iloc[:0]


def export(
    out: str | Path, experiment: str | None = None, *, store: str | Path | None = None, curves: bool = False
) -> pd.DataFrame:
    """Write the stored runs to a file.

    Parameters
    ----------
    out
        A .csv or .parquet file.
    experiment, store, curves
        As for `load_runs`.

    Returns
    -------
    pandas.DataFrame
        What was written.

    Examples
    --------
    >>> export("runs.csv", "methods")
    """
    path = expanded(out)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(
            f"{setting('out', capital=True)} must end in .csv or .parquet, not {path.name}.", "wrong_suffix"
        )
    check_file(path, kind="export")
    table = load_runs(experiment, store=store, curves=curves)
    is_csv = path.suffix.lower() == ".csv"
    write_file(
        path, partial(spreadsheet_safe(table).to_csv if is_csv else table.to_parquet, index=False), kind="export"
    )
    return table


def count_runs(store: str | Path | None = None) -> dict[str, int]:
    """Experiment -> the number of its runs, for those that have any."""
    opened = Store(store, read_only=True)
    counts = {name: len(completed(opened.search([found]))) for name, found in opened.experiments().items()}
    return {name: count for name, count in counts.items() if count}
