"""A sweep: every recipe on every dataset, noise and seed of a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.base.errors import Note
from truthgap.base.hashing import digest
from truthgap.base.progress import Progress, as_meter, silent
from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import Dataset
from truthgap.models.recipes import Recipe
from truthgap.results.comparison import caveats, compare
from truthgap.store.connection import Store
from truthgap.store.outdated import keep_origin, record_sources
from truthgap.store.reading import run_table
from truthgap.store.selection import (
    HASH_LENGTH,
    USUAL_MAX_ROWS,
    Plan,
    PlannedDataset,
    Selection,
    record_plan,
    select,
    select_runs,
)
from truthgap.sweeps.config import SweepConfig, read_job
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.plan import (
    PROTOCOL,
    Run,
    check_plan,
    data_notes,
    get_identity,
    get_noises,
    hash_data_files,
    hash_user_files,
    load_datasets,
    make_recipes,
    plan_runs,
)
from truthgap.sweeps.runner import Runner, open_runner
from truthgap.sweeps.summaries import mark_under_way, write_description, write_seed_means, write_summaries


@dataclass(frozen=True)
class SweepResult:
    experiment: str
    runs: pd.DataFrame  # a row for each of the config's runs that is now stored, as `export` writes them
    n_planned: int
    n_trained: int  # in this call; the others were in the store
    failures: dict[str, str]  # dataset -> why it failed
    notes: list[Note] = field(default_factory=list)  # on the comparison, the experiment's other runs, and the data

    @property
    def comparison(self) -> pd.DataFrame:
        """A row for each recipe and noise: medians over datasets of the mean over seeds."""
        return compare(self.runs) if len(self.runs) else pd.DataFrame()


def sweep(
    config: str | Path | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> SweepResult:
    """Train and store the config's runs that the store lacks.

    Parameters
    ----------
    config
        A shipped name, a YAML file or a mapping.
    settings
        Changes to the config, nested as in its file.
    progress
        Is called with a line of text at each step.
    **keywords
        Any flag of `truthgap sweep`, or key of the config, such as `seeds=10` or `store="runs"`. `scheduler` also
        takes a Dask client or cluster.

    Returns
    -------
    SweepResult
        The config's `runs`, their `comparison`, `notes` on it and on the data, `n_trained` and `failures`.

    Examples
    --------
    >>> sweep("bundled", models=["dense", "co_teaching"], epochs=20).comparison
    """
    job = read_job(SweepConfig, config, keywords, settings)
    chosen, base, progress = job.config, job.base, as_meter(progress)
    recipes = make_recipes(chosen, base)
    sources = hash_user_files(chosen.models, recipes, base) | hash_data_files(chosen, base)
    hardware = Hardware.from_settings(job.options)
    places: dict[str, Path | str] = {}
    datasets, failures = load_datasets(
        chosen, base, data_access(job.options.data, job.options.offline), progress, places
    )
    check_plan(chosen, datasets, recipes)
    runs = plan_runs(chosen, datasets, recipes, chosen.seeds)
    if job.options.dry_run:
        return SweepResult(chosen.name, run_table([]), len(runs), 0, failures, data_notes(datasets))
    with open_runner(Store(job.options.store), chosen.name, datasets, hardware, progress) as runner:
        origins = {each.content_hash: _origin(runner.store, each, places.get(each.content_hash)) for each in datasets}
        plan = _make_plan(chosen, datasets, origins, recipes, runs)
        record_plan(runner.store, runner.experiment_id, plan)
        record_sources(runner.store, plan.key, sources)
        if len(runner.results(runs)) < len(runs):
            mark_under_way(runner.store, runner.experiment_id)
        try:
            runner.complete(runs, save_models=chosen.save_models)
        except KeyboardInterrupt:
            _summarise(runner, select_runs(runner.store, runner.experiment_id), "")
            raise
        own = select(runner.results(runs), [(0, plan)])
        whole = select_runs(runner.store, runner.experiment_id)
        # A config's description is of the runs in its file.
        is_as_written = job.changed <= {"name", "save_models", "description"} and _ids(whole) == _ids(own)
        _summarise(runner, whole, chosen.description if is_as_written else "")
    place = {run.hash: number for number, run in enumerate(runs)}
    table = run_table(own.runs).sort_values("run_hash", key=lambda hashes: hashes.map(place), ignore_index=True)
    notes = []
    if len(table) and whole.parts:
        notes = caveats(table)
        notes += _place_in(whole, own, notes)
    notes += [*data_notes(datasets), *runner.notes]
    return SweepResult(chosen.name, table, len(runs), runner.n_trained, failures | runner.failures, notes)


def _summarise(runner: Runner, selection: Selection, opening: str) -> None:
    write_summaries(runner.store, runner.experiment_id, selection)
    write_seed_means(runner.store, runner.experiment_id, selection)
    write_description(runner.store, runner.experiment_id, selection, opening)


def _origin(store: Store, dataset: Dataset, place: Path | str | None) -> str:
    """What tells an edit of a dataset from another dataset of the same name."""
    origin = dataset.name if place is None else digest(str(place), dataset.name)[:12]
    return keep_origin(store, place, dataset.name, origin) if isinstance(place, Path) else origin


def _make_plan(
    config: SweepConfig,
    datasets: Sequence[Dataset],
    origins: Mapping[str, str],
    recipes: Sequence[Recipe],
    runs: Sequence[Run],
) -> Plan:
    """The record of which runs this sweep consists of."""
    most_rows = max(dataset.n_rows for dataset in datasets)
    is_as_usual = most_rows != config.max_rows and most_rows <= USUAL_MAX_ROWS  # a limit that cuts nothing
    return Plan(
        epochs=config.epochs,
        max_rows=USUAL_MAX_ROWS if is_as_usual else config.max_rows,
        datasets=tuple(
            PlannedDataset(
                name=dataset.name,
                data_hash=dataset.content_hash,
                origin=origins[dataset.content_hash],
                noises=tuple(
                    digest(noise.matrix) if noise.matrix else "" for noise in get_noises(config.noise, dataset)
                ),
            )
            for dataset in datasets
        ),
        recipes=tuple((recipe.variant, digest(PROTOCOL, get_identity(recipe))) for recipe in recipes),
        n_seeds=len(set(config.seeds)),
        hashes="".join(run.hash[:HASH_LENGTH] for run in runs),
    )


def _ids(selection: Selection) -> set[str]:
    return {run.run_id for run in selection.runs}


def _place_in(whole: Selection, own: Selection, own_caveats: Sequence[Note]) -> list[Note]:
    """What the report will show, if that is more than this sweep's runs, or others."""
    ours, leading = _ids(own), whole.parts[0]
    if not ours <= _ids(whole):
        return [
            Note(f"These runs are kept apart from the experiment's {leading.title}, also in the report.", "kept_apart")
        ]
    if len(leading.runs) == len(ours):
        return whole.notes
    more = Note(
        f"The report and the SUMMARY runs take in earlier sweeps of this experiment too: {leading.title} in all.",
        "earlier_sweeps",
    )
    return [
        more,
        *(note.reworded(f"There: {note}") for note in caveats(run_table(whole.runs)) if note not in own_caveats),
        *whole.notes,
    ]
