"""Decide which of an experiment's runs count, from the plans and notes that its sweeps recorded."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH
from pydantic import BaseModel, ConfigDict

from truthgap.base.config import BUILTIN, builtin_names, read_yaml
from truthgap.base.errors import Note, UserError, counted, listing
from truthgap.base.hashing import digest
from truthgap.datasets.sources import resolve
from truthgap.store.connection import Store, StoredRun
from truthgap.store.reading import completed, get_slot

# --- What each sweep of an experiment asked for. Plans are experiment tags, so they add no run and need no artifact.

FORMAT = 1
HASH_LENGTH = 12  # of a run's hash, as a plan keeps it
USUAL_MAX_ROWS = 10_000
_PLAN_TAG = "truthgap.plan."
_LONGEST_TAG = 5000  # MLflow's limit


class PlannedDataset(BaseModel):
    name: str
    data_hash: str
    origin: str  # a hash of where it was read from, which an edit leaves the same
    noises: tuple[str, ...]  # for each, a hash of its matrix, or "" for a shipped type


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    epochs: int
    max_rows: int | None
    datasets: tuple[PlannedDataset, ...]
    recipes: tuple[tuple[str, str], ...]  # each variant, and a hash of its settings and code
    n_seeds: int
    hashes: str  # the start of each run's hash: by dataset, then noise, then recipe, then seed

    @property
    def n_runs(self) -> int:
        return len(self.hashes) // HASH_LENGTH

    @cached_property
    def key(self) -> str:
        return digest(self.model_dump_json())

    def runs(self) -> Iterator[tuple[str, PlannedDataset, str, tuple[str, str]]]:
        """For each run: the start of its hash, its dataset, its noise and its recipe."""
        cases = [(dataset, noise) for dataset in self.datasets for noise in dataset.noises]
        for index, ((dataset, noise), recipe, _) in enumerate(product(cases, self.recipes, range(self.n_seeds))):
            yield self.hashes[index * HASH_LENGTH : (index + 1) * HASH_LENGTH], dataset, noise, recipe


def record_plan(store: Store, experiment_id: str, plan: Plan) -> None:
    """Make this the experiment's latest plan. Its text goes in pieces, and last the tag that makes it count."""
    known = read_plans(store, experiment_id)
    text = json.dumps(plan.model_dump(mode="json"), separators=(",", ":"))
    pieces = [text[start : start + _LONGEST_TAG] for start in range(0, len(text), _LONGEST_TAG)]
    is_new = all(each.key != plan.key for _, each in known)
    tags = {f"{_PLAN_TAG}{plan.key}.{number}": piece for number, piece in enumerate(pieces) if is_new}
    swept = max([int(time.time() * 1000), *(when + 1 for when, _ in known)])  # even if a clock is behind
    tags[f"{_PLAN_TAG}{plan.key}"] = json.dumps({"format": FORMAT, "swept": swept, "pieces": len(pieces)})
    with store.errors():
        for name, value in tags.items():
            store.client.set_experiment_tag(experiment_id, name, value)


def read_plans(store: Store, experiment_id: str) -> list[tuple[int, Plan]]:
    """Each plan with when it was last swept, in milliseconds since 1970; the latest first."""
    with store.errors():
        tags = store.client.get_experiment(experiment_id).tags
    plans = []
    for name in [name for name in tags if name.startswith(_PLAN_TAG) and "." not in name.removeprefix(_PLAN_TAG)]:
        is_newer = False
        with suppress(ValueError, KeyError, TypeError):  # a damaged plan's runs count as runs without one
            head = json.loads(tags[name])
            is_newer = head["format"] > FORMAT
            text = "".join(tags[f"{name}.{number}"] for number in range(head["pieces"]))
            plans.append((int(head["swept"]), Plan.model_validate_json(text)))
        if is_newer:
            raise UserError(
                f"{store.title} holds a sweep that a newer truthgap planned. Upgrade to read it.", "newer_format"
            )
    return sorted(plans, key=lambda pair: (-pair[0], pair[1].key))


# --- What was left out or assumed when a dataset was read, kept as a tag of each experiment that has runs on it.

_NOTES_TAG = "truthgap.data_notes."


def record_data_notes(store: Store, experiment_id: str, notes: Mapping[str, Sequence[Note]]) -> None:
    """`notes` are by the hash of each dataset's content."""
    stored = read_data_notes(store, experiment_id)
    for data_hash, own in notes.items():
        kept = [note.to_json() for note in own]
        while len(json.dumps(kept)) > MAX_EXPERIMENT_TAG_VAL_LENGTH - 200:  # those on rows come first
            kept.pop()
        if len(kept) < len(own):
            rest = Note(f"{len(own) - len(kept):,} more notes are not stored. A dry run prints them.", "more_notes")
            kept.append(rest.to_json())
        if kept != [note.to_json() for note in stored.get(data_hash, [])]:
            with store.errors():
                store.client.set_experiment_tag(experiment_id, f"{_NOTES_TAG}{data_hash}", json.dumps(kept))


def read_data_notes(store: Store, experiment_id: str) -> dict[str, list[Note]]:
    with store.errors():
        tags = store.client.get_experiment(experiment_id).tags
    return {
        name.removeprefix(_NOTES_TAG): list(map(Note.from_json, json.loads(value)))
        for name, value in tags.items()
        if name.startswith(_NOTES_TAG)
    }


# --- Which of an experiment's runs count. Every reader of results asks `select_runs`. Runs that differ in epochs, data
# or settings are never pooled. An edit replaces the earlier runs once it has been swept as widely as they were; until
# then they stay, apart, so that a small trial hides nothing. Under a shipped config's name, sweeps of other
# datasets than its own stay apart too: `truthgap sweep methods --datasets mine.csv` borrows only its recipes.

STUDY_TAG = "truthgap.study"
# The parameters of a run that are not its recipe's.
_OF_THE_CASE = {"dataset", "variant", "noise_type", "noise_rate", "seed", "epochs", "data_source", "data_hash"}
_OF_THE_CASE |= {"n_rows", "n_features", "n_classes", "parameters", "macs"}


@dataclass(frozen=True)
class RunSet:
    """Runs that may be compared: one length, one version of each dataset, one recipe under each name."""

    runs: list[StoredRun]  # whose `dataset` and `variant` are names that tell them apart
    epochs: int
    max_rows: int | None
    earlier_data: bool = False
    notes: list[Note] = field(default_factory=list)
    other_data: bool = False  # than that of the shipped config whose name the experiment has
    plans: tuple[str, ...] = ()  # the keys of those that its runs come from, the latest first
    swept: int = 0  # when it was last added to, in milliseconds since 1970

    @property
    def title(self) -> str:
        rows = f" on at most {self.max_rows:,} rows" if self.max_rows else " on all rows"
        return (
            f"{counted(len(self.runs), 'run')} of {counted(self.epochs, 'epoch')}"
            + ("" if self.max_rows == USUAL_MAX_ROWS else rows)
            + (", on other data than the shipped config's" if self.other_data else "")
            + (", from before the data or the noise was edited" if self.earlier_data else "")
        )


@dataclass(frozen=True)
class Selection:
    parts: list[RunSet]  # the first leads
    searched: list[StoredRun]  # of searches and leaderboards, which only their own results may rank
    foreign: list[StoredRun]  # of other code
    stored: list[StoredRun]  # all that the experiment holds, summaries too
    swept: int  # when it was last added to, in milliseconds since 1970
    sampled_otherwise: set[str]  # the ids of runs that no plan with the usual `max_rows` has
    notes_by_data: Mapping[str, list[Note]] = field(default_factory=dict)  # by the hash of a dataset's content

    def data_notes(self, runs: Iterable[StoredRun]) -> list[Note]:
        """What was left out or assumed when the datasets of these runs were read."""
        datasets = sorted({(run.params["dataset"], run.params["data_hash"]) for run in runs})
        return [
            note.reworded(f"{name}: {note}")
            for name, data_hash in datasets
            for note in self.notes_by_data.get(data_hash, [])
        ]

    @property
    def runs(self) -> list[StoredRun]:
        return self.parts[0].runs if self.parts else []

    @property
    def notes(self) -> list[Note]:
        """On the leading part, and what is kept apart from it."""
        apart = [Note(f"Kept apart from these: {part.title}.", "kept_apart") for part in self.parts[1:]]
        return [*self.parts[0].notes, *apart] if self.parts else []


class _Setup(NamedTuple):
    """What the runs of a part have in common."""

    epochs: int
    max_rows: int | None
    other_data: bool


@dataclass(frozen=True)
class _Entry:
    """A run, as a plan has it."""

    run: StoredRun
    age: int  # of its plan; 0 is the latest
    dataset: str
    origin: str | None
    noise: str
    variant: str
    recipe: str

    @property
    def data(self) -> str:
        return self.run.params["data_hash"]

    @property
    def condition(self) -> tuple[str, str, float]:
        kind = self.run.params["noise_type"]
        return self.dataset, kind, 0.0 if kind == "natural" else float(self.run.params["noise_rate"])

    @property
    def cell(self) -> tuple[object, ...]:
        return *self.condition, self.run.params["seed"]


def select_runs(store: Store, experiment_id: str) -> Selection:
    with store.errors():
        name = store.client.get_experiment(experiment_id).name
    selection = select(store.search([experiment_id]), read_plans(store, experiment_id), _builtin_sources(name))
    return replace(selection, notes_by_data=read_data_notes(store, experiment_id))


def _builtin_sources(name: str) -> list[str]:
    """The datasets of the shipped config of this name, if there is one."""
    if name not in builtin_names("configs"):
        return []
    return [source.title for source in resolve(read_yaml(BUILTIN / "configs" / f"{name}.yaml")["datasets"], Path())]


def _is_other_data(run: StoredRun, builtin: Sequence[str]) -> bool:
    """A source and a title go on after the dataset's name: "openml:59 version 1", "cifar10, pixels"."""
    own, *shipped = (re.split("[ ,]", text)[0] for text in (run.params["data_source"], *builtin))
    return bool(shipped) and own not in shipped


def select(stored: list[StoredRun], plans: Sequence[tuple[int, Plan]], builtin: Sequence[str] = ()) -> Selection:
    """`stored` is oldest first and `plans` latest first. A run without a plan is its own, older than any other.

    `builtin` are the datasets of the shipped config that has the experiment's name.
    """
    done = completed(stored)
    ours = [run for run in done if run.kind == "run"]
    by_hash = {get_slot(run)[0][:HASH_LENGTH]: run for run in ours if get_slot(run)[1] is None}
    groups: dict[_Setup, list[_Entry]] = defaultdict(list)
    missing: dict[_Setup, list[Note]] = {}
    recipes: dict[str, str] = {}  # a run's id -> its recipe
    for age, (_, plan) in enumerate(plans):
        entries = [
            _Entry(by_hash[key], age, dataset.name, dataset.origin, noise, *recipe)
            for key, dataset, noise, recipe in plan.runs()
            if key in by_hash
        ]
        recipes |= {entry.run.run_id: entry.recipe for entry in entries}
        if entries:
            setup = _Setup(plan.epochs, plan.max_rows, any(_is_other_data(entry.run, builtin) for entry in entries))
            groups[setup] += entries
            missing.setdefault(setup, _note_missing(plan.n_runs - len(entries), plan.n_runs))

    unplanned = [run for run in reversed(ours) if run.run_id not in recipes and STUDY_TAG not in run.tags]
    known = {_hash_settings(run): recipes[run.run_id] for run in ours if unplanned and run.run_id in recipes}
    for age, run in enumerate(unplanned, len(plans)):
        settings, params = _hash_settings(run), run.params
        entry = _Entry(run, age, params["dataset"], None, "", params["variant"], known.get(settings, settings))
        groups[_Setup(int(params["epochs"]), USUAL_MAX_ROWS, _is_other_data(run, builtin))].append(entry)

    chains = [
        _parts(entries, RunSet([], **setup._asdict(), notes=missing.get(setup, [])), plans)
        for setup, entries in groups.items()
    ]
    chains.sort(key=lambda chain: -len(chain[0].runs) * chain[0].epochs)  # of equals, the latest stays first
    usual = {
        entry.run.run_id for (_, rows, _), entries in groups.items() if rows == USUAL_MAX_ROWS for entry in entries
    }
    return Selection(
        [part for chain in chains for part in chain],
        [run for run in ours if run.run_id not in recipes and STUDY_TAG in run.tags],
        [run for run in done if run.kind == "foreign"],
        stored,
        max([0, *(when for when, _ in plans), *(run.started for run in done)]),
        set(recipes) - usual,
    )


def _hash_settings(run: StoredRun) -> str:
    return digest({name: value for name, value in run.params.items() if name not in _OF_THE_CASE})


def _note_missing(n_missing: int, n_planned: int) -> list[Note]:
    note = Note(
        f"The latest sweep lacks {n_missing:,} of its {counted(n_planned, 'run')}. Run it again to complete it.",
        "incomplete_sweep",
        n=n_missing,
    )
    return [note] if n_missing else []


def _parts(entries: list[_Entry], blank: RunSet, plans: Sequence[tuple[int, Plan]]) -> list[RunSet]:
    """The part of the latest data, then those of earlier data that it has not replaced."""
    parts: list[RunSet] = []
    while entries:
        current, outdated, notes = _by_data(entries)
        current, of_recipes = _by_recipe(current)
        runs: dict[object, StoredRun] = {}
        ages = set()
        for entry in current:
            if (entry.variant, entry.cell) not in runs:
                names = {"dataset": entry.dataset, "variant": entry.variant}
                runs[entry.variant, entry.cell] = replace(entry.run, params=entry.run.params | names)
                ages.add(entry.age)
        used = [pair for age, pair in enumerate(plans) if age in ages]
        swept = max([*(when for when, _ in used), *(run.started for run in runs.values())])
        wider = {entry.dataset for entry in outdated if (entry.variant, entry.cell) not in runs}
        if edited := sorted({entry.dataset for entry in outdated}):
            notes.append(
                Note(
                    f"The data or the noise of {listing(edited)} was edited. Only the version swept last counts.",
                    "edited_data",
                    names=edited,
                )
            )
        entries = [entry for entry in outdated if entry.dataset in wider]
        notes = [*([] if parts else blank.notes), *notes, *of_recipes]
        part = replace(blank, runs=list(runs.values()), earlier_data=bool(parts), notes=notes)
        parts.append(replace(part, plans=tuple(plan.key for _, plan in used), swept=swept))
    return parts


def _by_data(entries: Iterable[_Entry]) -> tuple[list[_Entry], list[_Entry], list[Note]]:
    """The entries on each dataset's latest data and noise, the others, and notes. Each under its dataset's name."""
    versions: dict[tuple[str, str], tuple[str, bool]] = {}  # name and data -> the name to show, and if it is current
    latest: list[_Entry] = []  # an entry for each current dataset
    matrices: dict[object, str] = {}
    current: list[_Entry] = []
    outdated: list[_Entry] = []
    notes = []
    for entry in entries:
        if (key := (entry.dataset, entry.data)) not in versions:
            later = [each for each in latest if each.age < entry.age]
            renamed = [each for each in later if each.data == entry.data and entry.origin]
            edited = [each for each in later if _is_same_source(each, entry)]
            if renamed or edited:
                versions[key] = (renamed or edited)[0].dataset, bool(renamed)
            else:
                is_taken = any(each.dataset == entry.dataset for each in latest)
                name = f"{entry.dataset}-{entry.data[:6]}" if is_taken else entry.dataset
                if is_taken:
                    notes.append(
                        Note(
                            f"Two files are called {entry.dataset}. Both count; the one swept earlier is {name}.",
                            "same_name",
                        )
                    )
                versions[key] = name, True
                latest.append(replace(entry, dataset=name))
        name, is_current = versions[key]
        named = entry if name == entry.dataset else replace(entry, dataset=name)
        is_current = is_current and matrices.setdefault(named.condition, entry.noise) == entry.noise
        (current if is_current else outdated).append(named)
    return current, outdated, notes


def _is_same_source(one: _Entry, other: _Entry) -> bool:
    return one.origin == other.origin if one.origin and other.origin else one.dataset == other.dataset


def _by_recipe(entries: list[_Entry]) -> tuple[list[_Entry], list[Note]]:
    """Without the recipes that an edit has replaced; one that it has not yet replaced gets a name of its own."""
    by_recipe: dict[object, list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_recipe[entry.recipe].append(entry)
    versions: dict[str, list[set[object]]] = defaultdict(list)  # a variant -> the cells of each version that stays
    kept, replaced, notes = [], set(), []
    for own in by_recipe.values():
        variant, cells = own[0].variant, {entry.cell for entry in own}
        if any(cells <= later for later in versions[variant]):
            replaced.add(variant)
            continue
        count = len(versions[variant])
        name = variant if not count else f"{variant} (earlier{f' {count}' if count > 1 else ''})"
        if count:
            notes.append(
                Note(
                    f'{variant} was edited, then swept less widely. Its runs from before stay, as "{name}".',
                    "edited_recipe",
                    variant=variant,
                )
            )
        versions[variant].append(set(cells))
        kept += [entry if entry.variant == name else replace(entry, variant=name) for entry in own]
    if replaced:
        notes.append(Note(f"Runs from before an edit of {listing(sorted(replaced))} are left out.", "edited_runs"))
    return kept, notes
