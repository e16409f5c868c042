"""What MLflow's UI shows above the trained runs: SUMMARY runs, means over seeds, and a description."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pandas as pd

from truthgap.base.errors import counted, listing
from truthgap.base.hashing import digest
from truthgap.results.comparison import (
    CONDITION,
    caveats,
    comparable,
    compare,
    condition_name,
    rank_on_each_dataset,
    spoken,
)
from truthgap.results.formatting import markdown_list, markdown_text, shortened
from truthgap.results.record import CURVES, Record
from truthgap.results.result import StudyResult
from truthgap.store.connection import DESCRIPTION_TAG, MEAN_ACCURACY, SEED_MEAN, Store, StoredRun
from truthgap.store.outdated import METHOD, METHOD_TAG, record_sources
from truthgap.store.reading import Curves, read_curves, run_table
from truthgap.store.results import as_record
from truthgap.store.selection import STUDY_TAG, Selection
from truthgap.store.writing import HASH_TAG, delete_runs, write_in_order, write_record
from truthgap.sweeps.runner import Runner

# --- Summary runs and their description. MLflow's UI groups only the runs that it has loaded, so it cannot make these.

_NAME_IN_VIEW = 24  # signs of a dataset's name that leave room for the recipe in the UI's column of run names
_OF_TAG = "truthgap.summary_of"
_LAYOUT = 4  # raised to have stored summaries written again
_RESULTS = (
    *("aug_norm", "t_star", "t_star_censored", "test_acc", "test_acc_best", "test_acc_lost"),
    *("test_balanced_acc", "test_balanced_acc_best"),
)
_GUIDE = (
    "For a dataset's best recipe, see its BEST run, or filter by params.dataset = 'NAME': its recipes then come first, "
    f"by their mean over seeds. Sort by {MEAN_ACCURACY} to keep it so; by any other metric, a lucky seed comes first."
)
_LEGEND = (
    "A SUMMARY is a recipe's median over datasets of its mean over seeds. Compare recipes by test_acc_best, the test "
    "accuracy at the best epoch by noisy validation, and by test_balanced_acc_best, the mean recall of the classes. "
    "test_acc is that at the last epoch, and test_acc_lost what not stopping lost. memorised is the share of wrong "
    "training labels that are predicted. aug_norm is the mean positive part of the gap between training and "
    "validation accuracy. t_star is the epoch from which that gap is above 0.05; where t_star_censored is 1 it is "
    "only a lower bound. A network can memorise much while its gap stays below zero."
)


def mark_under_way(store: Store, experiment_id: str) -> None:
    """`write_description` replaces this, so it stays only where a sweep was killed."""
    text = "A sweep is under way or was killed, so the SUMMARY runs lack its runs. Run it to its end to renew them."
    store.describe(experiment_id, text, subject="sweeps")


def write_description(store: Store, experiment_id: str, selection: Selection, opening: str) -> None:
    """What the UI says above the runs: which of them the summaries take, with the caveats first."""
    if not selection.parts:
        store.describe(experiment_id, "The last sweep stored no run.", subject="sweeps")
        return
    table = run_table(selection.runs)
    told = sorted({run.params["variant"] for run in selection.runs if run.params.get("knows_noise") == "told"})
    sentences = [
        f"The SUMMARY runs are of {selection.parts[0].title}.",
        f"Told the true noise: {listing(told)}." if told else "",
        _GUIDE if _has_choice(table) else "",
        *caveats(table),
        *selection.notes,
        _LEGEND,
        *selection.data_notes(selection.runs),
    ]
    text = markdown_text(" ".join(filter(None, sentences)))
    store.describe(experiment_id, f"{opening} {text}".strip(), subject="sweeps")


def write_summaries(store: Store, experiment_id: str, selection: Selection) -> None:
    """For each recipe and noise of the runs that count: medians over datasets of the seeds' mean results and curves."""
    earlier = [run for run in selection.stored if run.kind == "summary" and _OF_TAG in run.tags]
    made_of = {run.tags[HASH_TAG]: run.tags[_OF_TAG] for run in earlier if run.status == "FINISHED"}
    finished = [run for run in selection.runs if run.status == "FINISHED"]
    keys, curves = set(), None
    if finished:
        table = run_table(finished)
        rows = compare(table).set_index([*CONDITION, "variant"])
        for (noise_type, noise_rate, variant), group in comparable(table).groupby([*CONDITION, "variant"], sort=False):
            row = rows.loc[noise_type, noise_rate, variant]
            remarks = (", told the noise" if row["told_noise"] else "") + (
                ", incomplete" if not row["complete"] else ""
            )
            key = digest("summary", noise_type, noise_rate, variant)
            of = digest(_LAYOUT, sorted(group["run_id"]), remarks, int(group["test_balanced_acc"].count()))
            keys.add(key)
            if made_of.get(key) == of:
                continue
            curves = curves or read_curves(store, finished, selection.stored)
            name = f"SUMMARY {variant}, {condition_name(noise_type, noise_rate)}{remarks}"
            params = {"variant": variant, "noise_type": noise_type, "noise_rate": noise_rate, **_params(group)}
            has_epochs = pd.notna(row["t_star"])
            results = {each: float(row[each]) for each in _RESULTS if has_epochs or not each.startswith("t_star")}
            results |= {MEAN_ACCURACY: results["test_acc_best"]} if row["complete"] else {}
            record = Record(name, key, params, results, _median_curves(group, curves), {_OF_TAG: of})
            write_record(store, experiment_id, record, "summary")
    delete_runs(store, [run for run in earlier if run.tags[HASH_TAG] not in keys and run.status == "FINISHED"])


def _params(runs: pd.DataFrame) -> dict[str, object]:
    """With a source and a hash, the UI's Dataset column says what a summary is of."""
    datasets, first = sorted(set(runs["dataset"])), runs.iloc[0]
    return {
        "dataset": f"median of {len(datasets)} datasets" if datasets[1:] else f"mean of seeds on {datasets[0]}",
        "data_source": listing(datasets),
        "data_hash": digest(datasets),
        "epochs": first["epochs"],
        "knows_noise": first["knows_noise"] if pd.notna(first["knows_noise"]) else None,
    }


def _median_curves(runs: pd.DataFrame, curves: dict[str, Curves]) -> dict[str, list[float]]:
    medians = {}
    for name in CURVES:
        datasets = [[curves[run_id].get(name) for run_id in ids] for _, ids in runs.groupby("dataset")["run_id"]]
        if all(curve is not None for seeds in datasets for curve in seeds):
            medians[name] = np.median([np.mean(np.array(seeds), axis=0) for seeds in datasets], axis=0).tolist()
    return medians


# --- Each recipe's mean over seeds on each dataset, so that the UI leads to the best recipe and not to a lucky seed.

_MEAN_RESULTS = ("test_acc_best", "test_balanced_acc_best", "test_acc", "memorised", "aug_norm")


def write_seed_means(store: Store, experiment_id: str, selection: Selection) -> None:
    """A dataset's runs are written together, the best first, and anew only if one of them has changed."""
    wanted: dict[str, list[Record]] = {}
    names = shortened({run.params["dataset"] for part in selection.parts for run in part.runs}, _NAME_IN_VIEW)
    for part in selection.parts:
        if not part.earlier_data and _has_choice(table := run_table(part.runs)):
            for dataset, own in rank_on_each_dataset(table).groupby("dataset"):
                wanted.setdefault(dataset, _mean_records(own, part.runs, names[str(dataset)]))
    stored: dict[str, list[StoredRun]] = defaultdict(list)
    for run in selection.stored:
        if (run.kind, run.status) == (SEED_MEAN, "FINISHED"):
            stored[run.params["dataset"]].append(run)
    for dataset, records in list(wanted.items()):
        if sorted(run.tags[HASH_TAG] for run in stored[dataset]) == sorted(record.hash for record in records):
            del wanted[dataset], stored[dataset]
    if by_place := [record for records in zip_longest(*wanted.values()) for record in records if record]:
        by_place.sort(key=lambda record: not record.name.startswith("BEST"))  # a tie gives a dataset several
        write_in_order(store, experiment_id, by_place, SEED_MEAN)
    delete_runs(store, [run for runs in stored.values() for run in runs])


def _has_choice(runs: pd.DataFrame) -> bool:
    """Whether there are recipes to choose from, and seeds that could mislead."""
    finished = runs[runs["status"] == "finished"]
    return finished["variant"].nunique() > 1 and finished["seed"].nunique() > 1


def _mean_records(ranked: pd.DataFrame, runs: Sequence[StoredRun], dataset: str) -> list[Record]:
    """`ranked` is one dataset's part of `rank_on_each_dataset`."""
    example = next(run for run in runs if run.params["dataset"] == ranked["dataset"].iloc[0])
    of_data = {key: example.params.get(key) for key in ("dataset", "data_source", "data_hash", "epochs")}
    records = []
    for row in ranked.sort_values("place", kind="stable").to_dict("records"):
        place = "BEST" if row["place"] == 1 else f"#{row['place']}"
        name = f"{place} on {dataset}: {spoken(row['variant'], row['told_noise'])}, "
        name += f"mean of {counted(row['seeds'], 'seed')}, {condition_name(row['noise_type'], row['noise_rate'])}"
        params = of_data | {key: row[key] for key in ("variant", *CONDITION)}
        results = {key: row[key] for key in _MEAN_RESULTS}
        results |= {} if row["has_few_seeds"] else {MEAN_ACCURACY: row["test_acc_best"]}
        records.append(Record(name, digest(name, params, str(results)), params, results))
    return records


# --- The SUMMARY run of a search or a leaderboard. MLflow's UI shows its findings and caveats as its description.

_MAX_DESCRIBED = 5000  # characters, which every MLflow server takes in a tag


def write_summary(
    runner: Runner,
    result: StudyResult,
    key: str,
    params: Mapping[str, object],
    sources: Mapping[str, str],
    files: Mapping[str, bytes] | None = None,
) -> StoredRun:
    """In place of any earlier one with this `key`. `sources` are the hashes of the user's files that it rests on."""
    tags = {STUDY_TAG: result.source, DESCRIPTION_TAG: _description(result), METHOD_TAG: METHOD}
    record = as_record(result, f"SUMMARY {result.source}", key, params, tags)
    record = replace(record, files={**record.files, **(files or {})})
    written = write_record(runner.store, runner.experiment_id, record, "summary")
    record_sources(runner.store, written.run_id, sources)
    return written


def _description(result: StudyResult) -> str:
    """The verdict and its caveats come first, so that a cut takes only details."""
    text = markdown_list([*result.findings[:1], *result.notes, *result.findings[1:]])
    return text if len(text) <= _MAX_DESCRIBED else f"{text[: _MAX_DESCRIBED - 1]}…"
