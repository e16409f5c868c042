"""Each dataset by its name, with its own results from every sweep and leaderboard."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from truthgap.base.io import natural_order
from truthgap.report.chapters import MARKUP_OF_A_CELL, Chapter
from truthgap.results.comparison import BASELINE, rank_on_each_dataset, readable_by_dataset
from truthgap.results.result import ResultTable
from truthgap.sweeps.leaderboard.plan import condition_title

MAX_ROWS = 300  # of one chapter, above which each dataset shows only its best recipe and dense


@dataclass(frozen=True)
class DatasetResult:
    place: int  # of the chapter that it comes from
    table: pd.DataFrame | None  # None for a search, whose result is of all its datasets
    is_abridged: bool = False


def index_datasets(chapters: Sequence[Chapter]) -> dict[str, list[DatasetResult]]:
    """In the order of their names."""
    index = defaultdict(list)
    for place, chapter in enumerate(chapters):
        table = _results(chapter.content.tables)
        if is_abridged := len(table) > MAX_ROWS:
            table = table[~table.duplicated(["dataset", "noise"]) | (table["recipe"] == BASELINE)]
        by_name = {str(name): own.drop(columns="dataset") for name, own in table.groupby("dataset")}
        for name in {*chapter.datasets, *by_name}:
            index[name].append(DatasetResult(place, by_name.get(name), is_abridged))
    return {name: index[name] for name in sorted(index, key=lambda name: natural_order(name.casefold()))}


def room_taken(index: Iterable[list[DatasetResult]]) -> int:
    return MARKUP_OF_A_CELL * sum(each.table.size for results in index for each in results if each.table is not None)


def _results(tables: Mapping[str, ResultTable]) -> pd.DataFrame:
    """Of a sweep's chapter, or of a leaderboard's, whose tables are named after it."""
    if "datasets" in tables:
        return tables["datasets"].frame
    scores = next((table.frame for name, table in tables.items() if name.endswith(" scores")), None)
    if scores is None:
        return pd.DataFrame(columns=["dataset"])
    names = {"recipe": "variant", "test_acc": "test_acc_best", "test_acc_last": "test_acc"}
    runs = scores.rename(columns=names | {"balanced_acc": "test_balanced_acc_best"})
    ranked = rank_on_each_dataset(runs.assign(status="finished", noise_type=runs["condition"], noise_rate=0))
    return readable_by_dataset(ranked).assign(noise=ranked["noise_type"].map(condition_title))
