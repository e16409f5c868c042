"""A leaderboard, from its config to its page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.base.files import expanded, file_name
from truthgap.base.outputs import check_folder, write_folder
from truthgap.base.workers import Scheduler
from truthgap.datasets.access import data_access
from truthgap.results.result import StudyResult, Value
from truthgap.store.connection import Store
from truthgap.sweeps.config import read_config
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.leaderboard.choosing import choose
from truthgap.sweeps.leaderboard.contests import contests_of, load_field
from truthgap.sweeps.leaderboard.entrants import LeaderboardConfig, entrants_of
from truthgap.sweeps.leaderboard.outcome import conditions_of, outcome_of
from truthgap.sweeps.leaderboard.stored import keep_unless_smaller
from truthgap.sweeps.leaderboard.writing import PAGE, leaderboard_files
from truthgap.sweeps.loading import data_notes
from truthgap.sweeps.observer import Observer
from truthgap.sweeps.plan import check_plan
from truthgap.sweeps.runner import open_runner

_KIND = "leaderboard"
_CAVEAT = (
    "A leaderboard. These runs are every setting that was tried, and choosing among them by test accuracy would spoil "
    "the test rows. The SUMMARY run holds the ranking, with setting and epoch chosen on noisy validation labels."
)


@dataclass(frozen=True)
class LeaderboardResult:
    values: dict[str, Value]  # what `--json` prints
    failures: dict[str, str]  # what could not be loaded or trained, and why
    notes: list[str]  # on the data
    study: StudyResult | None = None  # findings, tables and figures; None after a dry run
    page: Path | None = None
    standings: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each condition and recipe
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each dataset and seed of those


def leaderboard(
    config: str | Path | Mapping[str, Any] = "leaderboard",
    *,
    out: str | Path | None = None,
    store: str | Path | None = None,
    data: str | Path | None = None,
    offline: bool = False,
    workers: int | None = None,
    device: str = "cpu",
    scheduler: "Scheduler | None" = None,
    memory_mb: int | None = None,
    engine: str | None = None,
    dry_run: bool = False,
    observer: Observer | None = None,
    **changes: Any,
) -> LeaderboardResult:
    """Rank recipes on equal terms, training only the runs that the store lacks.

    Every recipe gets the same number of settings from its own search space. Setting and epoch are chosen on noisy
    validation labels, and no recipe is told the noise unless its row says so.

    Parameters
    ----------
    config
        A shipped name, a YAML file or a mapping.
    out
        The folder for the page, tables and figures. By default `leaderboards/NAME` in the store.
    store, data, offline, workers, device, scheduler, memory_mb, engine, observer
        As for `sweep`.
    dry_run
        Only check the config and load the data. `values` then holds the counts.
    **changes
        Changes to the config, such as `add=["mine.yaml"]`, `budget=10` or `datasets=["core5"]`.

    Returns
    -------
    LeaderboardResult
        The `standings` and `scores` as data frames, `values`, `study` (findings, tables and figures), `page`,
        `failures`, and `notes` on the data.

    Examples
    --------
    >>> result = leaderboard(add=["mine.yaml"])
    >>> result.values["symmetric_40.mine.rank"]
    """
    observer = observer or Observer()
    chosen, base = read_config(LeaderboardConfig, config, changes)
    entrants = entrants_of(chosen, base)
    hardware = Hardware(workers, device, scheduler, memory_mb, engine)
    if out:
        check_folder(out, [PAGE], kind=_KIND)
    datasets, failures, missing = load_field(chosen, base, data_access(data, offline), observer)
    check_plan(chosen, datasets, [entrant.settings[0] for entrant in entrants])
    contests = contests_of(chosen, datasets, entrants)
    runs = {run.hash: run for contest in contests for entrant in entrants for run in contest.runs(entrant, chosen)}
    notes = [*data_notes(datasets), *missing]
    if dry_run:
        counts: dict[str, Value] = {"n_runs": len(runs), "n_recipes": len(entrants), "n_datasets": len(datasets)}
        return LeaderboardResult(counts, failures, notes)

    with open_runner(Store(store), chosen.name, datasets, hardware, observer) as runner:
        runner.store.describe(runner.experiment_id, _CAVEAT)
        if stored := len(runner.results(list(runs.values()))):
            observer.note(f"{stored:,} of the {len(runs):,} runs are in the store already.")
        runner.complete(list(runs.values()), save_models=chosen.save_models, apart=True)
        scores = choose(runner, chosen, contests, entrants)
        study = outcome_of(scores, chosen, contests, entrants, notes)
        is_kept = keep_unless_smaller(runner, study, len(runs) * chosen.epochs)
    if not is_kept:
        observer.note(
            f'The report and the page of "{chosen.name}" keep its larger leaderboard. To have this one in the report '
            "too, give it the setting `name`."
        )
    usual = runner.store.home / "leaderboards" / f"{file_name(chosen.name)}{'' if is_kept else '-smaller'}"
    folder = expanded(out) if out else usual
    for note in write_folder(folder, leaderboard_files(study, conditions_of(contests)), kind=_KIND):
        observer.note(note)
    values = {"n_runs": len(runs), "n_trained": runner.n_trained, **study.values}
    standings = study.tables["standings"].frame
    return LeaderboardResult(
        values, failures | runner.failures, [*notes, *runner.notes], study, folder / PAGE, standings, scores
    )
