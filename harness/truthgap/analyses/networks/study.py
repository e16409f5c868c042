"""Which experiments the network study pulls, and what it computes on each."""

from collections.abc import Callable, Mapping

import pandas as pd

from truthgap.analyses.networks import breadth, core, memorisation, natural, ranking
from truthgap.analyses.networks.foreign import foreign_gaps
from truthgap.analyses.networks.overview import key_prefix, overview
from truthgap.analyses.networks.prediction import early_prediction
from truthgap.analyses.networks.reading import Experiment, fingerprint_of, part_of, selections, store_of, under
from truthgap.analyses.networks.searches import search_results
from truthgap.analyses.networks.settings import Settings
from truthgap.analyses.networks.shipped import shipped_runs
from truthgap.analyses.networks.simulated import simulated_experiment
from truthgap.analyses.study import READ_TABLE, Request
from truthgap.base.errors import UserError
from truthgap.results.result import ResultTable, Section, StudyResult, joined
from truthgap.store.connection import Store
from truthgap.store.selection import Selection, select_runs

VERSION = 2


def analyze(request: Request, settings: Settings) -> StudyResult:
    if request.simulated:
        with simulated_experiment() as example:
            return joined("simulated runs", "simulated", [in_depth(example)])
    store = store_of(request)
    if name := settings.experiment:
        return _of_one(store, name, select_runs(store, store.existing_experiment(name)), settings)
    found = selections(store)
    complete, left_out = [], []
    for name in [name for name in _PAPER_SECTIONS if name in found and name in settings.pulls]:
        runs, n_planned = shipped_runs(name, found[name])
        if len(runs) == n_planned:
            complete.append(Experiment(store, name, found[name], runs))
        else:
            left_out.append(f'"{name}" settles no claim: it has {len(runs):,} of the {n_planned:,} runs of its config.')
    if complete:
        return _of_paper(complete, left_out, request)
    candidates = [name for name in found if any(run.status == "FINISHED" for run in found[name].runs)]
    candidates += [name for name in found if found[name].searched] + [name for name in found if found[name].foreign]
    if not candidates:
        raise UserError(f"{store.title} has no finished runs. Run `truthgap sweep methods` or another sweep first.")
    result = _of_one(store, candidates[0], found[candidates[0]], settings)
    result.notes.extend(left_out)
    return result


def is_current(result: StudyResult, found: Mapping[str, Selection]) -> bool:
    """Whether the experiments from which a stored result was made are still as they were."""
    read = result.tables[READ_TABLE].frame.itertuples(index=False) if READ_TABLE in result.tables else ()
    return all(name in found and fingerprint_of(found[name]) == then for name, then in read)


def in_depth(experiment: Experiment) -> Section:
    """All that any sweep allows."""
    section = overview(experiment)
    for condition in experiment.conditions:
        prefix = key_prefix(experiment, condition)
        for analysis in (ranking.recipes_compared, ranking.against_early_stopping):
            found = analysis(experiment, condition)
            found.tables = {prefix + name: table for name, table in found.tables.items()}
            found.figures = {prefix + name: figure for name, figure in found.figures.items()}
            section.add(found, prefix)
    section.add(memorisation.hidden_memorisation(experiment)).add(memorisation.gap_against_accuracy(experiment))
    return section.add(
        early_prediction(experiment, under(experiment.finished, experiment.noisiest), "early_prediction")
    )


_PAPER_SECTIONS: dict[str, Callable[[Experiment], Section]] = {
    "methods": lambda experiment: in_depth(experiment).add(breadth.methods(experiment)),
    "breadth": breadth.win_rates,
    "noise_types": breadth.noise_types,
    "topology": breadth.topology,
    "prevalence": core.prevalence,
    "alpha_grid": core.alpha_grid,
    "cifar_synthetic": natural.image_noise,
    "cifar_natural": natural.image_noise,
}


def _of_paper(experiments: list[Experiment], left_out: list[str], request: Request) -> StudyResult:
    whole = _what_was_read({experiment.name: experiment.selection for experiment in experiments})
    for experiment in experiments:
        request.progress(f"Analysing {experiment.name}: {len(experiment.runs):,} runs")
        whole.add(_PAPER_SECTIONS[experiment.name](experiment), prefix=f"{experiment.name}.")
    whole.values |= natural.strength_against_synthetic(whole.values)
    whole.notes += left_out
    whole.values["n_runs"] = sum(len(experiment.runs) for experiment in experiments)
    return joined("the paper's designs, on its core datasets and our substitutes", "paper", [whole])


def _of_one(store: Store, name: str, selection: Selection, settings: Settings) -> StudyResult:
    experiment = part_of(store, name, selection, settings.part) if selection.parts else None
    if experiment and len(experiment.finished):
        section = in_depth(experiment)
        section.values["n_runs"] = len(experiment.runs)
    elif selection.searched:
        section = search_results(store, selection)
        section.values["n_runs"] = len(selection.searched)
    elif selection.foreign:
        section = foreign_gaps(store, name, selection.foreign, settings.train_metric, settings.val_metric)
    else:
        raise UserError(f'The experiment "{name}" has no finished runs.')
    source = name if settings.part == 1 else f"{name}, part {settings.part}"
    return joined(source, "own", [section, _what_was_read({name: selection})])


def _what_was_read(found: Mapping[str, Selection]) -> Section:
    table = pd.DataFrame({"experiment": list(found), "hash_of_runs": map(fingerprint_of, found.values())})
    return Section(tables={READ_TABLE: ResultTable(table, "What this result was made from", in_report=False)})
