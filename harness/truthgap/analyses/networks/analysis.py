"""The network study: which experiments it reads, and what it computes on each."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from truthgap import metrics
from truthgap.analyses.networks import figures
from truthgap.analyses.networks.comparisons import (
    against_early_stopping,
    early_prediction,
    gap_against_accuracy,
    hidden_memorisation,
    recipes_compared,
)
from truthgap.analyses.networks.data import (
    Condition,
    Experiment,
    averaging,
    builtin_config_runs,
    get_part,
    get_store,
    hash_selection,
    selections,
    simulated_experiment,
    under,
)
from truthgap.analyses.networks.own_test_set import own_test_set
from truthgap.analyses.networks.paper import (
    alpha_grid,
    image_noise,
    methods,
    noise_types,
    prevalence,
    strength_against_synthetic,
    topology,
    win_rates,
)
from truthgap.analyses.networks.settings import Settings
from truthgap.analyses.study import READ_TABLE, Request
from truthgap.base.errors import Note, UserError, counted, listing, setting, suggestion
from truthgap.results.comparison import (
    BASELINE,
    BY_DATASET_NOTE,
    TOLD_NOTE,
    caveats,
    compare,
    condition_name,
    describe_basis,
    legend,
    rank_on_each_dataset,
    readable,
    readable_by_dataset,
)
from truthgap.results.formatting import show
from truthgap.results.result import ResultTable, Section, StudyResult, joined, mark_outdated
from truthgap.store.connection import Store, StoredRun
from truthgap.store.outdated import why_summary_outdated
from truthgap.store.reading import read_history
from truthgap.store.results import read_result
from truthgap.store.selection import STUDY_TAG, Selection, select_runs

# --- What any sweep shows: its recipes compared, and their curves.

MAX_DATASET_ROWS = 40  # for the table of each dataset to be shown, and not only exported


def overview(experiment: Experiment) -> Section:
    runs, section = experiment.runs, Section()
    comparison = compare(runs)
    for condition in experiment.conditions:
        shown = under(comparison, condition).set_index("variant").iloc[:, 2:]
        values = {f"{variant}.{key}": value for variant, row in shown.iterrows() for key, value in row.items()}
        section.add(Section(values, [_finding(experiment, condition, shown)]), key_prefix(experiment, condition))
    section.notes += [*experiment.notes, *caveats(runs)]
    caption = [averaging(experiment.judged), "With gap: datasets with AUG_norm above 0.005.", *legend(comparison)]
    section.tables["comparison"] = ResultTable(readable(comparison), " ".join(caption))
    by_dataset = readable_by_dataset(rank_on_each_dataset(runs))
    is_shown = runs["dataset"].nunique() > 1 and len(by_dataset) <= MAX_DATASET_ROWS
    told = f" {TOLD_NOTE}" if experiment.told else ""
    section.tables["datasets"] = ResultTable(by_dataset, f"Each dataset. {BY_DATASET_NOTE}{told}", is_shown)
    section.figures["curves"] = figures.accuracy_curves(experiment, experiment.noisiest)
    if outdated := next((note for note in experiment.notes if note.code == "outdated"), None):
        section.findings[0] = f"{outdated} {section.findings[0]}"
    return section


def key_prefix(experiment: Experiment, condition: Condition) -> str:
    """Nothing for the leading condition; for another, such as `pair_20.`."""
    kind, rate = condition
    return "" if condition == experiment.noisiest else f"{kind}." if kind == "natural" else f"{kind}_{100 * rate:g}."


def _finding(experiment: Experiment, condition: Condition, shown: pd.DataFrame) -> str:
    """Who is ahead when all are stopped early, and what not stopping did to the baseline or the leader."""
    rivals, start = shown[shown["complete"]], f"At {condition_name(*condition)}, stopped early,"
    top, accuracy = _highest(rivals["test_acc_best"])
    names, figure = listing(map(experiment.spoken, top)), f"{accuracy} ({describe_basis(rivals)})"
    if len(top) > 1:
        finding = f"{start} {len(top)} recipes tie at a test accuracy of {figure}: {names}"
    else:
        claim = "the highest test accuracy," if len(rivals) > 1 else "a test accuracy of"
        finding = f"{start} {names} has {claim} {figure}"
    if BASELINE in rivals.index and BASELINE not in top:
        finding += f"; dense has {show(rivals.at[BASELINE, 'test_acc_best'])}"
    if rivals["test_balanced_acc_best"].notna().all():
        balanced, figure = _highest(rivals["test_balanced_acc_best"])
        if not set(balanced) & set(top):
            finding += f". By balanced accuracy {listing(map(experiment.spoken, balanced))} leads, with {figure}"
    name = BASELINE if BASELINE in rivals.index else top[0]
    own = rivals.loc[name]
    memorised = f"{own['memorised']:.0%} of the wrong labels memorised and " if pd.notna(own["memorised"]) else ""
    return (
        f"{finding}. Not stopped, {experiment.spoken(name)} ends at {show(own['test_acc'])}, with {memorised}an "
        f"AUG_norm of {own['aug_norm']:.3f}."
    )


def _highest(scores: pd.Series) -> tuple[list[str], str]:
    """The recipes that are highest as far as a table shows, and their score."""
    best = show(scores.max())
    return list(scores.index[scores.map(show) == best]), best


# --- Searches and leaderboards choose on validation data. Only their own stored results may rank their runs.


def search_summaries(selection: Selection) -> list[StoredRun]:
    """The runs that hold their results, the latest first."""
    summaries = [run for run in selection.stored if (run.kind, run.status) == ("summary", "FINISHED")]
    return [run for run in reversed(summaries) if STUDY_TAG in run.tags]


def search_results(store: Store, selection: Selection, only: Sequence[StoredRun] | None = None) -> Section:
    """Of all `search_summaries`, or `only` some."""
    section, stored = Section(), search_summaries(selection) if only is None else only
    for run in stored:
        try:
            found = read_result(store, run)
        except UserError as error:
            section.notes.append(
                Note(f'The result of "{run.tags[STUDY_TAG]}" is lost until it is run again. {error}', "damaged_result")
            )
            continue
        if outdated := why_search_outdated(store, selection, run):
            found = mark_outdated(found, outdated)
        section.values |= {f"{found.source}.{k}" if len(stored) > 1 else k: v for k, v in found.values.items()}
        section.findings += [f"{found.source}: {each}" if len(stored) > 1 else each for each in found.findings]
        section.notes += [note for note in found.notes if note not in section.notes]
        section.tables |= {f"{found.source} {name}": table for name, table in found.tables.items()}
        section.figures |= {f"{found.source} {name}": figure for name, figure in found.figures.items()}
    if selection.searched and not stored:
        section.findings.append(
            f"A search or a leaderboard has made {counted(len(selection.searched), 'run')} here, and has no result "
            "yet. Run it again to finish it."
        )
    return section


def why_search_outdated(store: Store, selection: Selection, summary: StoredRun) -> Note | None:
    # A comparison of several searches, and a leaderboard, may have runs under other names than their own.
    own = [run for run in selection.searched if run.tags[STUDY_TAG] == summary.tags[STUDY_TAG]]
    return why_summary_outdated(store, summary, own or selection.searched)


# --- The gap of runs that other code logged, from the names of two of their metrics.

_EPOCH, _GAP = "epoch", "gap"  # what Lightning and GapCallback log


def foreign_gaps(
    store: Store, name: str, runs: Sequence[StoredRun], train_metric: str, val_metric: str, most: int | None = None
) -> Section:
    """The gap of runs that other code logged, from two of their metrics."""
    logged = sorted({each for run in runs for each in run.metrics if not _is_of_one_batch(run, each)})
    for metric, key in ((train_metric, "train_metric"), (val_metric, "val_metric")):
        if not any(_logged_as(run, metric) for run in runs):
            hint = suggestion(metric, logged, "Metrics")
            raise UserError(
                f'No run of "{name}" has the metric "{metric}". Change {setting(key)}. {hint}',
                "missing_metric",
                name=name,
            )
    usable = [run for run in runs if _logged_as(run, train_metric) and _logged_as(run, val_metric)][-(most or 0) :]
    pairs = [(run, own) for run in usable if len(own := _by_epoch(store, run, train_metric, val_metric))]
    if not pairs:
        raise UserError(
            f'In "{name}", no run has "{train_metric}" and "{val_metric}" in the same epochs or steps.',
            "missing_metric",
            name=name,
        )

    table = pd.DataFrame(_summary(run, curves) for run, curves in pairs)
    censored, onset = table["t_star_censored"], table["t_star"].median()
    is_bound = (table["t_star"] + censored).median() > onset
    values = {"n_runs": len(table), "aug_norm": table["aug_norm"].median(), "t_star": onset}
    shown = table.assign(t_star=table["t_star"].astype("Int64").mask(censored))
    return Section(
        values | ({"t_star_censored": True} if is_bound else {}),
        [
            f"Over {counted(len(table), 'run')} logged by other code, the median AUG_norm is "
            f"{show(values['aug_norm'])}. Runs that reach an onset: {(~censored).sum()}."
        ],
        {"foreign_runs": ResultTable(shown, f"The gap between {train_metric} and {val_metric}.")},
        {"foreign_curves": figures.foreign_curves([curves for _, curves in pairs])},
        _notes(pairs, len(runs)),
    )


def _logged_as(run: StoredRun, metric: str) -> str | None:
    """With `on_step` and `on_epoch` both, Lightning logs NAME_step and NAME_epoch in place of NAME."""
    return next((name for name in (f"{metric}_epoch", metric) if name in run.metrics), None)


def _is_of_one_batch(run: StoredRun, metric: str) -> bool:
    return metric.endswith("_step") and f"{metric.removesuffix('_step')}_epoch" in run.metrics


def _by_epoch(store: Store, run: StoredRun, train_metric: str, val_metric: str) -> pd.DataFrame:
    """`train`, `val` and `gap` of each epoch that has them, as GapCallback takes them: the last value in it."""
    train, val = (read_history(store, run, _logged_as(run, name) or name) for name in (train_metric, val_metric))
    epochs = _epochs(store, run)
    curves = pd.DataFrame({"train": _last_in_epoch(train, epochs), "val": _last_in_epoch(val, epochs)}).dropna()
    if not len(curves):
        curves = _by_step(train, val)
    curves = curves[np.isfinite(curves).all(axis=1)].sort_index()
    curves[_GAP] = metrics.gap(curves["train"], curves["val"])
    if epochs and len(curves) and _GAP in run.metrics:
        # A resumed GapCallback logs the epochs of its checkpoint too. Its gap counts if it is of these metrics.
        recorded = _last_in_epoch(read_history(store, run, _GAP), epochs)
        both = curves.index.intersection(recorded.index)
        if len(both) and np.allclose(recorded[both], curves.loc[both, _GAP], atol=1e-5):
            curves = curves.combine_first(recorded.to_frame(_GAP))
    return curves


def _epochs(store: Store, run: StoredRun) -> dict[int, int]:
    """Step -> its epoch, counted from 1. Lightning counts from 0; other code that starts at 1 is taken at its word."""
    logged = read_history(store, run, _EPOCH) if _EPOCH in run.metrics else {}
    values = np.array(list(logged.values()))
    if not logged or not np.isfinite(values).all():
        return {}
    from_zero = (values == values.round()).all() and (values.min() != 1 or _GAP in run.metrics)
    return dict(zip(logged, (np.ceil(values) + from_zero).astype(int).tolist(), strict=True))


def _last_in_epoch(history: Mapping[int, float], epochs: Mapping[int, int]) -> pd.Series:
    return pd.Series({epochs[step]: value for step, value in history.items() if step in epochs}, dtype=float)


def _by_step(train: Mapping[int, float], val: Mapping[int, float]) -> pd.DataFrame:
    """Two metrics of equal length that share no step are paired in order."""
    steps = [step for step in val if step in train]
    in_order = not steps and len(train) == len(val)
    pairs = zip(train.values(), val.values(), strict=True) if in_order else ((train[s], val[s]) for s in steps)
    return pd.DataFrame(pairs, columns=["train", "val"], dtype=float).rename(index=lambda place: place + 1)


def _summary(run: StoredRun, curves: pd.DataFrame) -> dict[str, object]:
    onset = metrics.t_star(curves[_GAP], epochs=curves.index)
    return {
        "run": run.tags.get("mlflow.runName"),
        "epochs": len(curves),
        "aug_norm": float(metrics.aug_norm(curves[_GAP])),
        "t_star": int(onset.epoch),
        "t_star_censored": bool(onset.censored),
        "val_acc": curves["val"].dropna().iloc[-1],
        "run_id": run.run_id,
    }


def _notes(pairs: Sequence[tuple[StoredRun, pd.DataFrame]], n_runs: int) -> list[Note]:
    """What had to be assumed or left out in other code's runs."""
    notes = []
    if any(_EPOCH not in run.metrics for run, _ in pairs):
        notes.append(
            Note(
                'In a run that logs no "epoch", an epoch is a step at which both metrics were logged.',
                "steps_as_epochs",
            )
        )
    if left_out := n_runs - len(pairs):
        notes.append(
            Note(
                f"Left out, for lack of the metrics or past the limit: {left_out} of {counted(n_runs, 'run')}.",
                "runs_left_out",
            )
        )
    if late := sum(own.index[0] > np.diff(own.index).max(initial=1) for _, own in pairs if len(own) > 1):
        notes.append(
            Note(
                f"The first epochs of {counted(late, 'run')} are missing, as after resuming. T* may be earlier.",
                "missing_epochs",
            )
        )
    if any(own[["train", "val"]].max(axis=None) > metrics.MAX_ACCURACY for _, own in pairs):
        notes.append(Note(metrics.NOT_SHARES, "not_shares"))
    return notes


# --- Which experiments the network study pulls, and what it computes on each.

VERSION = 3


def analyze(request: Request, settings: Settings) -> StudyResult:
    """Analyse one experiment in depth, or else hold the paper's experiments against its tables."""
    if request.simulated:
        with simulated_experiment() as example:
            return joined("simulated runs", "simulated", [in_depth(example)])
    store = get_store(request)
    if name := settings.experiment:
        return _of_one(store, name, select_runs(store, store.existing_experiment(name)), settings)
    found = selections(store)
    complete, left_out = paper_experiments(store, found, settings.pulls)
    if complete:
        return _of_paper(complete, left_out, request)
    candidates = [name for name in found if any(run.status == "FINISHED" for run in found[name].runs)]
    candidates += [name for name in found if found[name].searched] + [name for name in found if found[name].foreign]
    if not candidates:
        raise UserError(
            f"{store.title} has no finished runs. Run `truthgap sweep methods` or another sweep first.", "no_runs"
        )
    result = _of_one(store, candidates[0], found[candidates[0]], settings)
    result.notes.extend(left_out)
    return result


def paper_experiments(
    store: Store, found: Mapping[str, Selection], pulls: Sequence[str]
) -> tuple[list[Experiment], list[Note]]:
    """Those that have all the runs of their config, and a note on each other one that was begun."""
    complete, left_out = [], []
    for name in [name for name in _PAPER_SECTIONS if name in found and name in pulls]:
        runs, n_planned = builtin_config_runs(name, found[name])
        if len(runs) == n_planned:
            complete.append(Experiment(store, name, found[name], runs))
        else:
            left_out.append(
                Note(
                    f'"{name}" settles no claim: it has {len(runs):,} of the {n_planned:,} runs of its config.',
                    "incomplete_experiment",
                    name=name,
                )
            )
    return complete, left_out


def in_depth(experiment: Experiment) -> Section:
    """All that any sweep allows."""
    section = overview(experiment)
    for condition in experiment.conditions:
        prefix = key_prefix(experiment, condition)
        for analysis in (recipes_compared, against_early_stopping):
            found = analysis(experiment, condition)
            found.tables = {prefix + name: table for name, table in found.tables.items()}
            found.figures = {prefix + name: figure for name, figure in found.figures.items()}
            section.add(found, prefix)
    section.add(hidden_memorisation(experiment)).add(gap_against_accuracy(experiment)).add(own_test_set(experiment))
    return section.add(
        early_prediction(experiment, under(experiment.finished, experiment.noisiest), "early_prediction")
    )


_PAPER_SECTIONS: dict[str, Callable[[Experiment], Section]] = {
    "methods": lambda experiment: in_depth(experiment).add(methods(experiment)),
    "breadth": win_rates,
    "noise_types": noise_types,
    "topology": topology,
    "prevalence": prevalence,
    "alpha_grid": alpha_grid,
    "cifar_synthetic": image_noise,
    "cifar_natural": image_noise,
    "cifar10n_small": lambda experiment: image_noise(experiment, on_pixels=True).add(own_test_set(experiment)),
}


def _of_paper(experiments: list[Experiment], left_out: list[Note], request: Request) -> StudyResult:
    whole = _what_was_read({experiment.name: experiment.selection for experiment in experiments})
    for experiment in experiments:
        request.progress(f"Analysing {experiment.name}: {len(experiment.runs):,} runs")
        whole.add(_PAPER_SECTIONS[experiment.name](experiment), prefix=f"{experiment.name}.")
        whole.values[f"{experiment.name}.n_datasets"] = experiment.runs["dataset"].nunique()
    whole.values |= strength_against_synthetic(whole.values)
    whole.notes += left_out
    whole.values["n_runs"] = sum(len(experiment.runs) for experiment in experiments)
    return joined("the paper's designs, on its core datasets and our substitutes", "paper", [whole])


def _of_one(store: Store, name: str, selection: Selection, settings: Settings) -> StudyResult:
    experiment = get_part(store, name, selection, settings.part) if selection.parts else None
    if experiment and len(experiment.finished):
        section = in_depth(experiment)
        section.values["n_runs"] = len(experiment.runs)
    elif selection.searched:
        section = search_results(store, selection)
        section.values["n_runs"] = len(selection.searched)
    elif selection.foreign:
        section = foreign_gaps(store, name, selection.foreign, settings.train_metric, settings.val_metric)
    else:
        raise UserError(f'The experiment "{name}" has no finished runs.', "no_runs", name=name)
    source = name if settings.part == 1 else f"{name}, part {settings.part}"
    return joined(source, "own", [section, _what_was_read({name: selection})])


def _what_was_read(found: Mapping[str, Selection]) -> Section:
    table = pd.DataFrame({"experiment": list(found), "hash_of_runs": map(hash_selection, found.values())})
    return Section(tables={READ_TABLE: ResultTable(table, "What this result was made from", in_report=False)})
