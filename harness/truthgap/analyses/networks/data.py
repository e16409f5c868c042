"""The data of the network study: an experiment's stored runs, or simulated ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import metrics
from truthgap.analyses.run import EXPERIMENT as STUDIES
from truthgap.analyses.study import READ_TABLE, Request
from truthgap.base.config import BUILTIN, read_yaml
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.hashing import digest, generator
from truthgap.datasets.images import IMAGE_DATASETS, ImageSource
from truthgap.datasets.sources import resolve
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.results.comparison import BASELINE, CONDITION, comparable, dataset_means, marked, spoken
from truthgap.results.record import Record
from truthgap.results.result import StudyResult
from truthgap.stats.ranks import Unit
from truthgap.store.connection import SEED_MEAN, Store, StoredRun
from truthgap.store.outdated import why_outdated
from truthgap.store.reading import Curves, completed, read_curves, run_table
from truthgap.store.selection import STUDY_TAG, USUAL_MAX_ROWS, RunSet, Selection, select_runs
from truthgap.store.writing import write_stack

# --- An experiment's runs as the analyses take them.

Condition = tuple[str, float]


class Experiment:
    """One set of an experiment's runs that may be compared, as a table."""

    def __init__(
        self, store: Store, name: str, selection: Selection, runs: Sequence[StoredRun], notes: Iterable[Note] = ()
    ) -> None:
        self.store, self.name, self.selection, self.notes = (
            store,
            name,
            selection,
            [*notes, *selection.data_notes(runs)],
        )
        self._by_id = {run.run_id: run for run in runs}
        self.runs = run_table(runs).sort_values("variant", kind="stable") if runs else pd.DataFrame()
        self._curves: dict[str, Curves] = {}

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The finished runs that the comparison lists, those of incomplete recipes too."""
        return comparable(self.runs) if len(self.runs) else self.runs

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The runs of complete recipes, on the datasets and seeds that they share in each condition."""
        return self.judged[self.judged["complete"]] if len(self.judged) else self.judged

    @cached_property
    def means(self) -> pd.DataFrame:
        return dataset_means(self.finished)

    @cached_property
    def conditions(self) -> list[Condition]:
        """The noisiest first, and symmetric noise first among equals; last those that were only tried in small."""
        sizes = self.finished.groupby(CONDITION).size()
        return sorted(sizes.index, key=lambda c: (2 * sizes[c] <= sizes.max(), -c[1], c[0] != "symmetric"))

    @property
    def noisiest(self) -> Condition:
        """The condition that leads, and that figures of curves show."""
        return self.conditions[0]

    @cached_property
    def told(self) -> set[str]:
        return set(self.judged.loc[self.judged["told_noise"], "variant"])

    def label(self, variant: str) -> str:
        """For tables and figures."""
        return marked(variant, variant in self.told)

    def spoken(self, variant: str) -> str:
        """For sentences."""
        return spoken(variant, variant in self.told)

    def told_among(self, variants: Iterable[str]) -> str:
        """To end the caption of a table or figure that does not label its recipes."""
        told = sorted(self.told & set(variants))
        return f" Told the true noise: {listing(told)}." if told else ""

    def curves(self, runs: pd.DataFrame, name: str) -> NDArray[np.float64]:
        """Shape (runs, epochs); NaN for a run that lacks the curve, and level for one fitted in a single step."""
        missing = [self._by_id[run_id] for run_id in runs["run_id"] if run_id not in self._curves]
        self._curves |= read_curves(self.store, missing, self.selection.stored) if missing else {}
        blank = np.full(int(runs["epochs"].iloc[0]), np.nan)
        return np.array([np.resize(self._curves[run_id].get(name, blank), len(blank)) for run_id in runs["run_id"]])

    def unit_curves(self, runs: pd.DataFrame, name: str) -> NDArray[np.float64]:
        """A curve for each dataset, its seeds averaged; for each seed, if there is only one dataset."""
        return pd.DataFrame(self.curves(runs, name)).groupby(runs[get_unit(runs)].to_numpy()).mean().to_numpy()


def get_part(store: Store, name: str, selection: Selection, number: int = 1) -> Experiment:
    """One part of an experiment, counted from 1, with a note of the others."""
    if number > len(selection.parts):
        raise UserError(
            f'"{name}" has {counted(len(selection.parts), "part")}, so {setting("part")} cannot be more.',
            "bad_setting",
            name=name,
        )
    part = selection.parts[number - 1]
    others = [
        Note(f"Kept apart: {other.title}. To analyse that instead, give {setting('part', place)}.", "kept_apart")
        for place, other in enumerate(selection.parts, 1)
        if other is not part
    ]
    return Experiment(store, name, selection, part.runs, [*part_notes(store, part), *others])


def part_notes(store: Store, part: RunSet) -> list[Note]:
    """Its own, after the one on why it is outdated, if it is."""
    if part.earlier_data:
        return [Note("Outdated: the data or the noise was edited, and swept again.", "outdated", names=[]), *part.notes]
    outdated = why_outdated(store, part.plans, part.runs)
    return [outdated, *part.notes] if outdated else part.notes


def get_unit(runs: pd.DataFrame) -> Unit:
    """What tests and intervals are over."""
    return "dataset" if runs["dataset"].nunique() > 1 else "seed"


def averaging(runs: pd.DataFrame) -> str:
    """What a table of medians holds, for its caption."""
    if get_unit(runs) == "dataset":
        return "Medians over datasets of the mean over seeds."
    return f"{'Means over seeds' if runs['seed'].nunique() > 1 else 'One seed'}, on {runs['dataset'].iloc[0]}."


def where(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    return table[np.logical_and.reduce([table[column] == value for column, value in wanted.items()])]


def under(table: pd.DataFrame, condition: Condition) -> pd.DataFrame:
    return where(table, noise_type=condition[0], noise_rate=condition[1])


def selections(store: Store) -> dict[str, Selection]:
    """Of each experiment, the one that was added to last first."""
    found = {name: select_runs(store, each) for name, each in store.experiments().items() if name != STUDIES}
    return dict(sorted(found.items(), key=lambda item: -item[1].swept))


def hash_selection(selection: Selection) -> str:
    """A hash of all that an analysis of the experiment reads."""
    parts = [
        (part.notes, sorted((run.run_id, run.params["dataset"], run.params["variant"]) for run in part.runs))
        for part in selection.parts
    ]
    read = [run for run in selection.stored if run.status != "RUNNING" and run.kind not in ("summary", SEED_MEAN)]
    return digest(parts, [run.run_id for run in read])


def is_current(result: StudyResult, found: Mapping[str, Selection]) -> bool:
    """Whether the experiments from which a stored result was made are still as they were."""
    read = result.tables[READ_TABLE].frame.itertuples(index=False) if READ_TABLE in result.tables else ()
    return all(name in found and hash_selection(found[name]) == then for name, then in read)


def fingerprint(request: Request) -> str:
    return digest([(name, hash_selection(selection)) for name, selection in selections(get_store(request)).items()])


def get_store(request: Request) -> Store:
    assert request.store is not None
    return request.store


# --- The runs that a shipped config plans. A claim is judged on these, or not at all.


def builtin_config_runs(name: str, selection: Selection) -> tuple[list[StoredRun], int]:
    """Those that the experiment has, whatever else was swept under its name, and how many there should be.

    They are known by their parameters, which takes no data and works in a store without plans.
    """
    config = read_yaml(BUILTIN / "configs" / f"{name}.yaml")
    sources = [source.title for source in resolve(config["datasets"], Path())]
    recipes = config_recipes(config)
    noises = list(product(config["noise"]["types"], config["noise"].get("rates", [None])))
    cells = set(product([recipe.variant for recipe in recipes], noises, range(config["seeds"])))

    versions: dict[tuple[str, str], dict[object, StoredRun]] = defaultdict(dict)
    swept = {run.run_id for part in selection.parts for run in part.runs}
    for run in reversed(completed(selection.stored)):
        params = run.params
        if run.kind != "run" or (STUDY_TAG in run.tags and run.run_id not in swept):
            continue
        if run.run_id in selection.sampled_otherwise or int(params["epochs"]) != config["epochs"]:
            continue
        variant = next((recipe.variant for recipe in recipes if is_run_of(run, recipe)), None)
        noise = params["noise_type"], None if params["noise_type"] == "natural" else float(params["noise_rate"])
        if (cell := (variant, noise, int(params["seed"]))) in cells and int(params["n_rows"]) <= USUAL_MAX_ROWS:
            named = replace(run, params=params | {"variant": str(variant)})
            versions[_source_of(run), params["data_hash"]].setdefault(cell, named)
    runs = []
    for source in sources:
        own = [list(found.values()) for (title, _), found in versions.items() if title == source]
        runs += max(own, key=lambda found: (int(found[0].params["n_rows"]), len(found)), default=[])
    return runs, len(sources) * len(cells)


def config_recipes(config: Mapping[str, Any]) -> list[Recipe]:
    entries = [{"name": entry} if isinstance(entry, str) else dict(entry) for entry in config["models"]]
    return [load_recipe(entry.pop("name"), entry) for entry in entries]


def is_run_of(run: StoredRun, recipe: Recipe) -> bool:
    wanted = {**recipe.settings, "model": recipe.name, "recipe_version": recipe.version}
    return all(run.params.get(key) == (None if value is None else str(value)) for key, value in wanted.items())


def _source_of(run: StoredRun) -> str:
    """As a config names it: "openml:59" of "openml:59 version 1". Other features of images are other data."""
    source = run.params["data_source"]
    images, _, features = source.partition(", ")
    if images in IMAGE_DATASETS and features == f"{ImageSource(images=images).components} principal components":
        return images
    return source.rpartition(" version ")[0] if source.rpartition(" version ")[2].isdecimal() else source


# --- The simulated example: curves drawn from a formula, of a network that memorises and one that does so half as much.

EPOCHS, RATE, N_DATASETS = 50, 0.4, 8
MEMORISING = {BASELINE: 1.0, "steadier": 0.5}


@contextmanager
def simulated_experiment() -> Iterator[Experiment]:
    """In a store of its own, which is gone afterwards."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        store = Store(folder)
        found = store.experiment("simulated")
        write_stack(store, found, [_run(*each) for each in product(range(N_DATASETS), MEMORISING)])
        yield get_part(store, "simulated", select_runs(store, found))


def _run(dataset: int, variant: str) -> Record:
    rng, epochs = generator("simulated networks", dataset, variant), np.arange(1, EPOCHS + 1)
    memorised = MEMORISING[variant] * (dataset + 1) / N_DATASETS * (epochs / EPOCHS) ** 2
    learnt = 0.9 - 0.4 * np.exp(-epochs / 3)
    train, val = (1 - RATE) * learnt + RATE * memorised, learnt - 0.3 * memorised + rng.normal(0, 0.01, EPOCHS)
    gap, test = metrics.gap(train, val), val + rng.normal(0, 0.01)
    curves = {"train_acc": train, "val_acc": val, "gap": gap, "memorised": memorised}
    curves["matched_gap"] = metrics.gap(train, (1 - RATE) * val)
    onset = metrics.t_star(gap)
    results = {"aug_norm": metrics.aug_norm(gap), "t_star": onset.epoch, "t_star_censored": onset.censored}
    results |= {"test_acc": test[-1], "test_acc_best": test[val.argmax()]}
    results |= {"test_balanced_acc": test[-1], "test_balanced_acc_best": test[val.argmax()]}  # classes of equal size
    params = {"dataset": f"simulated {dataset + 1}", "model": variant, "variant": variant, "seed": 0, "epochs": EPOCHS}
    params |= {"noise_type": "symmetric", "noise_rate": RATE, "data_source": "simulated", "data_hash": "simulated"}
    return Record(
        f"{params['dataset']}, {variant}",
        digest(params),
        params,
        {name: float(value) for name, value in results.items()},
        {name: curve.tolist() for name, curve in curves.items()},
    )
