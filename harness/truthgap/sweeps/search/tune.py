"""A search, from its config to its recipe file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial

from truthgap.base.errors import Note
from truthgap.base.hashing import digest
from truthgap.base.io import file_name
from truthgap.base.outputs import free_path, write_file
from truthgap.base.progress import Progress, ProgressMeter, as_meter, silent
from truthgap.datasets.access import data_access
from truthgap.models.recipes import Recipe
from truthgap.results.result import StudyResult, Value
from truthgap.store.connection import Store
from truthgap.sweeps.config import SearchConfig, read_job
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.plan import (
    PROTOCOL,
    check_plan,
    data_notes,
    hash_data_files,
    hash_user_files,
    load_datasets,
    make_recipes,
)
from truthgap.sweeps.runner import open_runner
from truthgap.sweeps.search.outcome import compare_tuned, failure_notes, make_outcome
from truthgap.sweeps.search.space import get_ends, make_grid, make_space, ranges_for
from truthgap.sweeps.search.trials import Evaluation, best_trial, open_journal, open_study, run_trials
from truthgap.sweeps.summaries import write_summary

_CAVEAT = (
    "A search. Its trials share their seeds, so the best one is flattered by luck, and choosing a run here by test "
    "accuracy would spoil the test rows. The SUMMARY runs hold the result, checked on fresh seeds: trust a winner "
    "only where makes_difference is 1. Where oracle is 1, true labels steered the search."
)


@dataclass(frozen=True)
class SearchResult:
    values: dict[str, Value]  # what `--json` prints
    studies: dict[str, StudyResult]  # by the name of the Optuna study: one, or one for each recipe and dataset
    recipe_files: dict[str, Path]
    journal: Path | None
    failures: dict[str, str]
    notes: list[Note]  # on the data


def tune(
    config: str | Path | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> SearchResult:
    """Bring a search to its number of trials, and check the best on fresh seeds.

    Each recipe of `models` gets a study of its own, with the same number of trials, and their best are compared.

    Parameters
    ----------
    config
        A shipped name, a YAML file or a mapping.
    settings
        Changes to the config, nested as in its file.
    progress
        Is called with a line of text at each step.
    **keywords
        Any flag of `truthgap tune`, or key of the config, such as `trials=50`, which extends a search. `scheduler`
        also takes a Dask client or cluster.

    Returns
    -------
    SearchResult
        The `values`, `studies` (findings, tables and figures, by name), `recipe_files`, `journal`, `failures`, and
        `notes` on the data.

    Examples
    --------
    >>> tune("alpha", trials=64).values["best.alpha"]
    >>> tune("alpha", name="losses", models=["gce", "elr"]).values["best_recipe"]
    """
    job = read_job(SearchConfig, config, keywords, settings)
    chosen, base, progress = job.config, job.base, as_meter(progress)
    recipes = make_recipes(chosen, base)
    sources = hash_user_files(chosen.models, recipes, base) | hash_data_files(chosen, base)
    configs = [chosen.model_copy(update={"search": ranges}) for ranges in ranges_for(chosen, recipes)]
    extremes = [each for own, recipe in zip(configs, recipes, strict=True) for each in _extremes(own, recipe, base)]
    hardware = Hardware.from_settings(job.options)
    datasets, failures = load_datasets(chosen, base, data_access(job.options.data, job.options.offline), progress)
    check_plan(chosen, datasets, extremes)
    if job.options.dry_run:
        return SearchResult({}, {}, {}, None, failures, data_notes(datasets))

    opened = Store(job.options.store)
    journal = opened.home / "searches" / f"{file_name(chosen.name)}.log"
    groups = {d.name: [d] for d in datasets} if chosen.per_dataset else {"": datasets}
    values: dict[str, Value] = {}
    studies, recipe_files = {}, {}
    with open_runner(opened, chosen.name, datasets, hardware, progress) as runner:
        opened.describe(runner.experiment_id, _CAVEAT)
        storage = open_journal(journal, progress)
        for dataset, group in groups.items():
            winners = []
            for own, recipe in zip(configs, recipes, strict=True):
                path = list(filter(None, [dataset, recipe.variant if len(recipes) > 1 else ""]))
                name = "-".join([chosen.name, *path])
                evaluation = Evaluation(name, own, recipe, base, group, runner)
                recipe_file = journal.with_name(f"{file_name(name)}.yaml")
                studies[name], best = _search(evaluation, storage, recipe_file, sources, progress)
                values |= {".".join([*path, key]): value for key, value in studies[name].values.items()}
                if best:
                    winners.append((evaluation, best))
                    recipe_files[name] = recipe_file
                else:
                    failures[name] = "Every trial failed."
            if len(winners) > 1:
                name = f"{chosen.name}-{dataset}" if dataset else chosen.name
                studies[name] = compare_tuned(name, winners)
                values |= {f"{dataset}.{key}" if dataset else key: v for key, v in studies[name].values.items()}
                write_summary(runner, studies[name], digest("search", name), {"objective": chosen.objective}, sources)
    values["n_trials"] = sum(int(study.values.get("n_trials") or 0) for study in studies.values())
    return SearchResult(
        values, studies, recipe_files, journal, failures | runner.failures, [*data_notes(datasets), *runner.notes]
    )


def _extremes(config: SearchConfig, recipe: Recipe, base: Path) -> list[Recipe]:
    """The recipe, then its variant at each end of each range: so a range that it refuses is found before any trial."""
    space = make_space(config.search, recipe)
    if config.sampler == "grid":
        make_grid(space)
    return [recipe, *(recipe.changed({name: end}, base) for name, span in space.items() for end in get_ends(span))]


def _search(
    evaluation: Evaluation,
    storage: JournalStorage,
    recipe_file: Path,
    sources: Mapping[str, str],
    progress: ProgressMeter,
) -> tuple[StudyResult, FrozenTrial | None]:
    """Run or continue one recipe's search, and store its outcome."""
    config, recipe, name = evaluation.config, evaluation.recipe({}), evaluation.study
    fields = {"noise", "seeds", "epochs", "sampler", "objective", "pareto", "halving"}
    definition = {
        "the search space": {key: span.model_dump(exclude_defaults=True) for key, span in config.search.items()},
        "the recipe": {key: value for key, value in recipe.settings.items() if key not in config.search},
        "the code version": f"{PROTOCOL}.{recipe.version}",
        "the data": [f"{dataset.name} {dataset.content_hash[:8]}" for dataset in evaluation.datasets],
        **config.model_dump(include=fields),
    }
    study = open_study(storage, name, ["maximize", "minimize"][: 1 + config.pareto], definition)
    for done in run_trials(storage, study, make_space(config.search, recipe), config, evaluation, evaluation.n_rungs):
        best = best_trial(study)
        progress(f"{name}: {done} trials" + (f", best value {best.values[0]:.4f}" if best else ""))

    if (best := best_trial(study)) is None:
        empty = {"n_trials": len(study.trials), "best_value": None, **{f"best.{key}": None for key in config.search}}
        values = empty | {"n_failed": len(study.trials)}
        return StudyResult(name, "own", values, ["Every trial failed."], notes=failure_notes(study.trials)), None
    result = make_outcome(study, best, evaluation)
    result.notes.extend(data_notes(evaluation.datasets))
    text = _recipe_text(evaluation.recipe(best.params), result.findings[0], config.uses_true_labels)
    earlier = free_path(recipe_file.with_stem(f"{recipe_file.stem}.earlier"))
    if write_file(recipe_file, text, kind="search", aside=earlier):
        progress(f"{recipe_file.name} was not as this search last wrote it, so it is kept as {earlier}.")
    params = {"recipe": recipe.variant, "sampler": config.sampler, "objective": config.objective}
    files = {"best_recipe.yaml": text.encode()}
    write_summary(evaluation.runner, result, digest("search", name), params, sources, files)
    return result, best


def _recipe_text(recipe: Recipe, verdict: str, oracle: bool) -> str:
    # The new recipe file lies elsewhere than the old.
    settings = recipe.settings | {
        str(role): part.own.absolute_reference for role, part in recipe.parts.items() if part.own
    }
    name = f"{recipe.name}_{'oracle' if oracle else 'tuned'}"
    return yaml.safe_dump({"name": name, "description": verdict, **settings}, sort_keys=False, allow_unicode=True)
