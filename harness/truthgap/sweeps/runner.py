"""The one writer: it finds what is missing, has it trained, and stores it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from truthgap.base.errors import Note, describe_error
from truthgap.base.parallel import Pool, Shared
from truthgap.base.progress import ProgressMeter
from truthgap.datasets.dataset import Dataset
from truthgap.models.model_file import holds_rows_note
from truthgap.results.record import HOLDS_ROWS_TAG, Record
from truthgap.store.connection import Store, StoredRun
from truthgap.store.reading import TRIAL_TAG, completed, get_slot, read_curves
from truthgap.store.selection import record_data_notes
from truthgap.store.writing import FILES_TAG, attach_files, attach_metrics, clear_unfinished, write_stack
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.pack import pack
from truthgap.sweeps.plan import Run
from truthgap.sweeps.remote import work
from truthgap.sweeps.saved_models import add_mlflow_model

# Less work than this is done before workers would have started.
_WORTH_WORKERS_SECONDS = 12
_COPIES_A_STACK = 200
_PROVENANCE_TAGS = tuple(f"truthgap.{name}" for name in ("version", "torch", "source", "data", "device", "engine"))


class Runner:
    """Holds an experiment's lock and a pool of workers. Get one from `open_runner`."""

    def __init__(
        self,
        store: Store,
        experiment_id: str,
        datasets: Sequence[Dataset],
        hardware: Hardware,
        pool: Pool,
        progress: ProgressMeter,
    ) -> None:
        self.store, self.experiment_id = store, experiment_id
        self._datasets = {dataset.name: dataset for dataset in datasets}
        self._shared = {dataset.name: Shared(dataset) for dataset in datasets}
        self._hardware, self._pool, self._progress = hardware, pool, progress
        found = store.search([experiment_id])
        clear_unfinished(store, found)
        self._stored = {get_slot(run): run for run in completed(found)}
        self._by_hash = {slot[0]: run for slot, run in self._stored.items()}
        self._searched_data: set[str] = set()
        self._seconds_planned = 0.0
        self.n_trained = 0
        self.notes: list[Note] = []  # on the models that it saved
        self.failures: dict[str, str] = {}
        self.errors: dict[str, str] = {}  # the hash of each run that failed -> the cause

    def stored(self, run: Run) -> StoredRun | None:
        return self._stored.get((run.hash, dict(run.tags).get(TRIAL_TAG)))

    def results(self, runs: Sequence[Run]) -> list[StoredRun]:
        return [found for run in runs if (found := self.stored(run))]

    def complete(
        self, runs: Sequence[Run], *, save_models: bool = False, apart: bool = False, needs: Sequence[str] = ()
    ) -> None:
        """Store every run that is missing. One that the store has under another name is copied, not trained.

        `apart` gives each recipe stacks of its own, so that its CPU time and its errors are its own. A run that an
        earlier release stored without a result that the caller `needs` is trained again, and gains it.
        """
        missing = [run for run in runs if self.lacks(run, save_models, needs)]
        if not save_models:
            self._copy_known([run for run in missing if not self.stored(run)])
        else:
            self._add_mlflow_models(runs)
        waiting = defaultdict(list)
        for run in missing:
            if self.lacks(run, save_models, needs):
                waiting[run.hash].append(run)
        if not waiting:
            return
        hardware = self._hardware
        stacks = pack(
            [same[0] for same in waiting.values()],
            self._datasets,
            device=hardware.device,
            memory_bytes=hardware.memory_bytes,
            workers=self._pool.size,
            engine=hardware.engine_used,
            apart=apart,
        )
        seconds = sum(stack.seconds for stack in stacks)
        how = hardware.device, save_models, hardware.engine_used
        jobs = [(self._shared[stack.runs[0].dataset], stack.runs, *how) for stack in stacks]
        self._progress.add_work(len(waiting), seconds)
        self._seconds_planned += seconds
        small = hardware.workers is None and self._seconds_planned < _WORTH_WORKERS_SECONDS
        for index, outcomes in self._pool.map(work, jobs, here=small):
            stack = stacks[index]
            if isinstance(outcomes, Exception):
                outcomes = [describe_error(outcomes)] * len(stack.runs)
            for run, outcome in zip(stack.runs, outcomes, strict=True):
                if isinstance(outcome, str):
                    self.failures[f"{run.dataset} ({run.recipe.name})"] = self.errors[run.hash] = outcome
            records = [outcome for outcome in outcomes if isinstance(outcome, Record)]
            self._write([(run, record) for record in records for run in waiting[record.hash]])
            self.n_trained += len(records)
            self._progress.advance(len(stack.runs), stack.seconds)

    def lacks(self, run: Run, save_models: bool = False, needs: Sequence[str] = ()) -> bool:
        found = self.stored(run)
        if found is None or found.status != "FINISHED":
            return found is None
        return (save_models and FILES_TAG not in found.tags) or any(name not in found.metrics for name in needs)

    def _add_mlflow_models(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if found := self.stored(run):
                found = add_mlflow_model(self.store, found, run.recipe, self._datasets[run.dataset])
                self._stored[get_slot(found)] = found

    def _write(self, pairs: Sequence[tuple[Run, Record]]) -> None:
        new = []
        for run, record in pairs:
            note = holds_rows_note(run.recipe.name)
            if HOLDS_ROWS_TAG in record.tags and note not in self.notes:
                self.notes.append(note)
                self._progress(note)
            if found := self.stored(run):
                found = attach_files(self.store, found, record.files) if record.files else found
                found = attach_metrics(self.store, found, record.metrics)
                self._stored[get_slot(found)] = self._by_hash[run.hash] = found
            else:
                new.append(replace(record, tags={**record.tags, **dict(run.tags)}))
        for written in write_stack(self.store, self.experiment_id, new) if new else []:
            self._stored[get_slot(written)] = self._by_hash[get_slot(written)[0]] = written

    def _copy_known(self, runs: Sequence[Run]) -> None:
        others = [found for found in self.store.experiments().values() if found != self.experiment_id]
        for data_hash in {run.data_hash for run in runs} - self._searched_data:
            self._by_hash |= {get_slot(run)[0]: run for run in completed(self.store.search(others, data=data_hash))}
            self._searched_data.add(data_hash)
        known = [run for run in runs if run.hash in self._by_hash]
        if known:
            self._progress(f"Copying {len(known):,} runs that the store already has, instead of training them.")
        for start in range(0, len(known), _COPIES_A_STACK):
            part = known[start : start + _COPIES_A_STACK]
            originals = [self._by_hash[run.hash] for run in part]
            curves = read_curves(self.store, originals)
            self._write([(run, _copy(run, old, curves[old.run_id])) for run, old in zip(part, originals, strict=True)])


@contextmanager
def open_runner(
    store: Store, experiment: str, datasets: Sequence[Dataset], hardware: Hardware, progress: ProgressMeter
) -> Iterator[Runner]:
    experiment_id = store.experiment(experiment)
    with (
        hardware.pool() as pool,
        store.lock(experiment_id, lambda: progress(f'Waiting for another sweep of "{experiment}" to end.')),
    ):
        record_data_notes(store, experiment_id, {dataset.content_hash: dataset.notes for dataset in datasets})
        yield Runner(store, experiment_id, datasets, hardware, pool, progress)


def _copy(run: Run, original: StoredRun, curves: Any) -> Record:
    tags = {name: original.tags[name] for name in _PROVENANCE_TAGS if name in original.tags}
    return Record(
        run.name,
        run.hash,
        {**original.params, "variant": run.recipe.variant},
        {name: value for name, value in original.metrics.items() if name not in curves},
        curves,
        {**tags, "truthgap.copied_from": original.run_id},
        diverged=original.status == "FAILED",
    )
