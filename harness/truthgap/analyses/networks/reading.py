"""An experiment's runs as the analyses take them."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.archive import EXPERIMENT as STUDIES
from truthgap.analyses.study import Request
from truthgap.base.errors import UserError, counted, listing
from truthgap.base.hashing import digest
from truthgap.results.comparison import CONDITION, comparable, dataset_means, marked, spoken
from truthgap.store.connection import Store, StoredRun
from truthgap.store.reading import Curves, read_curves, run_table
from truthgap.store.selection import Selection, select_runs

Condition = tuple[str, float]


class Experiment:
    """One set of an experiment's runs that may be compared, as a table."""

    def __init__(
        self, store: Store, name: str, selection: Selection, runs: Sequence[StoredRun], notes: Iterable[str] = ()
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
        return pd.DataFrame(self.curves(runs, name)).groupby(runs[unit_of(runs)].to_numpy()).mean().to_numpy()


def part_of(store: Store, name: str, selection: Selection, number: int = 1) -> Experiment:
    """One part of an experiment, counted from 1, with a note of the others."""
    if number > len(selection.parts):
        raise UserError(f'"{name}" has {counted(len(selection.parts), "part")}, so the setting `part` cannot be more.')
    part = selection.parts[number - 1]
    others = [
        f"Kept apart: {other.title}. To analyse that instead, give the setting `part={place}`."
        for place, other in enumerate(selection.parts, 1)
        if other is not part
    ]
    return Experiment(store, name, selection, part.runs, [*part.notes, *others])


def unit_of(runs: pd.DataFrame) -> str:
    """What tests and intervals are over."""
    return "dataset" if runs["dataset"].nunique() > 1 else "seed"


def averaging(runs: pd.DataFrame) -> str:
    """What a table of medians holds, for its caption."""
    if unit_of(runs) == "dataset":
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


def fingerprint_of(selection: Selection) -> str:
    """A hash of all that an analysis of the experiment reads."""
    parts = [
        (part.notes, sorted((run.run_id, run.params["dataset"], run.params["variant"]) for run in part.runs))
        for part in selection.parts
    ]
    return digest(parts, [run.run_id for run in selection.stored if run.status != "RUNNING" and run.kind != "summary"])


def fingerprint(request: Request) -> str:
    return digest([(name, fingerprint_of(selection)) for name, selection in selections(store_of(request)).items()])


def store_of(request: Request) -> Store:
    assert request.store is not None
    return request.store
