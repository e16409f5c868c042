"""Run a search's trials: its Optuna study, the runs of each trial, and the batches in which they train."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, log2
from pathlib import Path
from statistics import fmean, median
from typing import Any

import optuna
import pandas as pd
from optuna import Study, Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState, create_trial

from truthgap.base.errors import UserError, setting
from truthgap.base.io import write_atomically
from truthgap.base.progress import Progress, silent
from truthgap.datasets.dataset import Dataset
from truthgap.models.recipes import Recipe
from truthgap.store.reading import TRIAL_TAG, run_table
from truthgap.store.selection import STUDY_TAG
from truthgap.sweeps.config import SearchConfig
from truthgap.sweeps.plan import Run, plan_runs
from truthgap.sweeps.runner import Runner
from truthgap.sweeps.search.space import Space, make_grid

# --- A search's Optuna study, in a journal file that survives a kill.

FORMAT = 2  # in 1, a trial's value was that of its last epoch
_DEFINITION = "truthgap.definition"


def open_journal(path: Path, note: Progress = silent) -> JournalStorage:
    """Mends what a kill leaves behind, so hold the experiment's lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{path}.lock").unlink(missing_ok=True)
    if path.exists():
        _cut_at_damage(path, note)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Optuna's default lock is a symbolic link, which Windows lets few users make.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def _cut_at_damage(path: Path, note: Progress) -> None:
    """Lines after a broken one cannot be used, since Optuna numbers its trials by replaying the lines in order."""
    lines = path.read_bytes().splitlines(keepends=True)
    whole = next((index for index, line in enumerate(lines) if not _is_whole(line)), len(lines))
    if whole < len(lines) - 1:  # a torn last line is what any kill may leave
        damaged = path.with_suffix(".damaged")
        write_atomically(damaged, b"".join(lines))
        note(
            f"Line {whole + 1} of {path} is broken, so the search goes on from the line before it. Stored runs are "
            f"not trained again, and the journal as it was is kept in {damaged.name}."
        )
    if whole < len(lines):
        write_atomically(path, b"".join(lines[:whole]))


def _is_whole(line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and isinstance(json.loads(line)["op_code"], int)
    except (ValueError, TypeError, KeyError):
        return False


def open_study(
    journal: JournalStorage, name: str, directions: list[Any], definition: Mapping[str, Any]
) -> optuna.Study:
    """`definition` is all that gives a trial's value its meaning. Under one name, it never changes."""
    study = optuna.create_study(storage=journal, study_name=name, directions=directions, load_if_exists=True)
    current = json.loads(json.dumps({"format": FORMAT, **definition}))
    earlier = study.user_attrs.get(_DEFINITION)
    if earlier is None:
        study.set_user_attr(_DEFINITION, current)
    elif earlier["format"] > FORMAT:
        raise UserError(
            f'The search "{name}" was stored by a newer truthgap. Upgrade to continue it.', "newer_format", name=name
        )
    elif changed := [key for key in definition if earlier.get(key) != current[key]]:
        changes = "; ".join(f"{key} was {earlier.get(key)} and is now {current[key]}" for key in changed)
        raise UserError(
            f'The search "{name}" cannot continue, since old and new trials would not compare: {changes}. '
            f"Undo the change, or rename this search with {setting('name')}.",
            "search_changed",
            name=name,
        )
    return _rescored(journal, study, directions, current)


def _rescored(journal: JournalStorage, study: Study, directions: list[Any], definition: Mapping[str, Any]) -> Study:
    """A study of format 1 is kept under another name, and its trials are reopened to get today's values."""
    name, kept = study.study_name, f"{study.study_name} (by last epoch)"
    if study.user_attrs[_DEFINITION]["format"] == 1:
        if kept in optuna.get_all_study_names(journal):  # a copy that a kill cut short
            optuna.delete_study(study_name=kept, storage=journal)
        optuna.copy_study(from_study_name=name, from_storage=journal, to_storage=journal, to_study_name=kept)
        optuna.delete_study(study_name=name, storage=journal)
        study = optuna.create_study(storage=journal, study_name=name, directions=directions)
        study.set_user_attr(_DEFINITION, definition)
    if kept in optuna.get_all_study_names(journal):
        for old in optuna.load_study(study_name=kept, storage=journal).trials[len(study.trials) :]:
            study.add_trial(create_trial(state=TrialState.RUNNING, params=old.params, distributions=old.distributions))
    return study


# --- Turn a trial's settings into runs, and its runs into a value. Test accuracy is never read here.


@dataclass(frozen=True)
class Evaluation:
    study: str
    config: SearchConfig
    searched: Recipe  # read once, so that an edit to its files cannot come between two trials
    base: Path
    datasets: Sequence[Dataset]
    runner: Runner

    @property
    def n_rungs(self) -> int:
        """Each rung doubles the seeds or datasets of the one before, and the last has all."""
        size = {"seeds": len(self.config.seeds), "datasets": len(self.datasets), None: 1}[self.config.halving]
        return 1 + ceil(log2(size))

    def recipe(self, settings: Mapping[str, Any]) -> Recipe:
        return self.searched.changed(settings, self.base)

    def trial_runs(self, number: int, settings: Mapping[str, Any], rung: int | None = None) -> list[Run]:
        share = slice(None if rung is None else 2**rung)
        seeds = self.config.seeds[share] if self.config.halving == "seeds" else self.config.seeds
        datasets = self.datasets[share] if self.config.halving == "datasets" else self.datasets
        tags = ((STUDY_TAG, self.study), (TRIAL_TAG, str(number)))
        return [replace(run, tags=tags) for run in plan_runs(self.config, datasets, [self.recipe(settings)], seeds)]

    def other_runs(self, recipe: Recipe, seeds: Iterable[int]) -> list[Run]:
        runs = plan_runs(self.config, self.datasets, [recipe], seeds)
        return [replace(run, tags=((STUDY_TAG, self.study),)) for run in runs]

    def on_fresh_seeds(self, recipes: Mapping[str, Recipe]) -> dict[str, pd.DataFrame]:
        """For each recipe, a row for each of some seeds that the search did not use."""
        first = max(self.config.seeds) + 1
        seeds = range(first, first + self.config.fresh_seeds)
        groups = {role: self.other_runs(recipe, seeds) for role, recipe in recipes.items()}
        results = [self.config.test_accuracy, "test_balanced_acc_best", "test_acc", "memorised", "aug_norm"]
        return self.by_seed(groups, [self.config.accuracy, *results])

    def __call__(self, trials: Mapping[int, dict[str, Any]], rung: int) -> dict[int, list[float] | str | None]:
        runs = {number: self.trial_runs(number, settings, rung) for number, settings in trials.items()}
        self._complete(runs.values())
        objectives = [self.config.accuracy, "aug_norm"][: 1 + self.config.pareto]
        values: dict[int, list[float] | str | None] = {}
        for number, own in runs.items():
            stored = self.runner.results(own)
            if any(run.status != "FINISHED" for run in stored):
                values[number] = None
            elif len(stored) < len(own) or any(self.config.accuracy not in run.metrics for run in stored):
                values[number] = next(self.runner.errors[run.hash] for run in own if run.hash in self.runner.errors)
            else:
                values[number] = [fmean(run.metrics[name] for run in stored) for name in objectives]
        return values

    def by_seed(self, groups: Mapping[Any, Sequence[Run]], results: Sequence[str]) -> dict[Any, pd.DataFrame]:
        """For each group of runs, a row a seed: the mean over datasets, or NaN if any run of it failed."""
        self._complete(groups.values())
        tables = {}
        for key, runs in groups.items():
            seeds = sorted({run.seed for run in runs})
            by_seed = (
                run_table(self.runner.results(runs)).reindex(columns=["seed", *results]).astype(float).groupby("seed")
            )
            tables[key] = by_seed.mean().where(by_seed.count() == len(runs) // len(seeds)).reindex(seeds)
        return tables

    def _complete(self, groups: Iterable[Sequence[Run]]) -> None:
        runs = [run for own in groups for run in own]
        self.runner.complete(runs, save_models=self.config.save_models, needs=[self.config.accuracy])


# --- Ask Optuna for a batch of trials, have them evaluated together, and tell it the values.

# (trial number -> settings, rung) -> each trial's objectives; None if it diverged; or why it could not train
Evaluate = Callable[[Mapping[int, dict[str, Any]], int], Mapping[int, list[float] | str | None]]
_CAUSE = "truthgap.cause"


def run_trials(
    storage: BaseStorage, study: Study, space: Space, config: SearchConfig, evaluate: Evaluate, n_rungs: int = 1
) -> Iterator[int]:
    """Bring the study to `config.trials` trials, yielding their number after each batch.

    A diverged trial has failed for good. One that could not train is left running, so the next call tries it again.
    """
    grid = make_grid(space) if config.sampler == "grid" else None
    total = min(config.trials, len(grid)) if grid else config.trials
    study_id = storage.get_study_id_from_name(study.study_name)
    tried: set[int] = set()
    while True:
        known = study.get_trials(deepcopy=False)
        # Trials that a kill left running keep their numbers and settings, and their batch is filled up.
        running = [trial.number for trial in known if trial.state == TrialState.RUNNING and trial.number not in tried]
        batch = [Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, n)) for n in running]
        first = batch[0].number if batch else len(known)
        end = min(total, (first // config.batch + 1) * config.batch)
        for trial in batch:
            study.sampler = _sampler(config, trial.number, grid)
            _suggest(trial, space)
        for number in range(len(known), end):
            study.sampler = _sampler(config, number, grid)
            batch.append(study.ask(space))
        if not batch:
            return
        tried |= {trial.number for trial in batch}
        _evaluate_batch(study, batch, evaluate, n_rungs)
        yield max(len(known), end)


def best_trial(study: Study) -> FrozenTrial | None:
    """The first complete trial with the highest accuracy."""
    return max(study.get_trials(states=[TrialState.COMPLETE]), key=lambda trial: trial.values[0], default=None)


def failure_cause(trial: FrozenTrial) -> str | None:
    """Why the trial has no value, if it failed."""
    if trial.state == TrialState.FAIL:
        return "a run diverged"
    return trial.user_attrs.get(_CAUSE) if trial.state == TrialState.RUNNING else None


def worst_trial(study: Study) -> FrozenTrial:
    """By the first rung, which is all that a trial stopped by halving has."""
    scored = study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
    return min(scored, key=lambda trial: trial.intermediate_values.get(0, trial.values[0]))


def _evaluate_batch(study: Study, batch: list[Trial], evaluate: Evaluate, n_rungs: int) -> None:
    for rung in range(n_rungs):
        values = evaluate({trial.number: trial.params for trial in batch}, rung)
        scored = {trial: own for trial in batch if isinstance(own := values[trial.number], list)}
        for trial in batch:
            if values[trial.number] is None:
                study.tell(trial, state=TrialState.FAIL)
            elif trial not in scored:
                trial.set_user_attr(_CAUSE, values[trial.number])
        if rung == n_rungs - 1:
            for trial, own in scored.items():
                study.tell(trial, own)
        else:
            batch = _better_half(study, scored, rung)


def _better_half(study: Study, scored: Mapping[Trial, list[float]], rung: int) -> list[Trial]:
    """Stop the trials below the median of all that ever reached this rung."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # reported before a kill
        for trial, values in scored.items():
            trial.report(values[0], rung)
    reached = [t.intermediate_values[rung] for t in study.get_trials(deepcopy=False) if rung in t.intermediate_values]
    kept = [trial for trial, values in scored.items() if values[0] >= median(reached)]
    for trial in scored:
        if trial not in kept:
            study.tell(trial, state=TrialState.PRUNED)
    return kept


def _sampler(config: SearchConfig, number: int, grid: list[dict[str, Any]] | None) -> BaseSampler:
    seed = (config.sampler_seed + number) % 2**32  # with one seed, a resumed search would repeat its first trials
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        if grid:
            return PartialFixedSampler(grid[number], RandomSampler(seed))
        if config.sampler == "random":
            return RandomSampler(seed)
        # The constant liar keeps the trials of one batch apart.
        return TPESampler(seed=seed, n_startup_trials=8, constant_liar=True)


def _suggest(trial: Trial, space: Space) -> None:
    """Settings that a kill kept the trial from getting; those that it has stay."""
    for name, span in space.items():
        if isinstance(span, CategoricalDistribution):
            trial.suggest_categorical(name, span.choices)
        elif isinstance(span, IntDistribution):
            trial.suggest_int(name, span.low, span.high, log=span.log)
        elif isinstance(span, FloatDistribution):
            trial.suggest_float(name, span.low, span.high, log=span.log)
