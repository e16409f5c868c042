"""A leaderboard's methods, the tasks that they are compared on, and each method's score on each task."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd

from truthgap.base.config import builtin_names
from truthgap.base.errors import Note, UserError, setting
from truthgap.base.io import file_name
from truthgap.base.progress import ProgressMeter
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.datasets.sources import resolve
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.results.comparison import BASELINE, condition_name
from truthgap.store.selection import STUDY_TAG
from truthgap.sweeps.config import ALL_BUILTIN, LeaderboardConfig, Range
from truthgap.sweeps.leaderboard.published import Results
from truthgap.sweeps.plan import MAX_RUNS, Run, describe_failures, get_noises, load_datasets, make_recipe
from truthgap.sweeps.search.space import declared_ranges, make_space, spread_over

# --- A leaderboard's rows: each a recipe with the settings that it may choose among.

TOLD = "(told)"
MAJORITY = "majority"  # the recipe that always answers the commonest class
_LEARNING_RATE_SPAN = 10  # a network may try this many times less or more than its own


@dataclass(frozen=True)
class Method:
    name: str
    settings: tuple[Recipe, ...]  # the recipe as it is written comes first, and so wins ties

    @property
    def is_told(self) -> bool:
        return self.settings[0].settings.get("knows_noise") == "told"

    def setting_name(self, index: int) -> str:
        return self.settings[index].variant.removeprefix(self.settings[0].variant).strip() or "default"


def make_methods(config: LeaderboardConfig, base: Path) -> list[Method]:
    """Dense is always the first, and `majority` always among them."""
    methods: dict[str, Method] = {}
    of_tables = [name for name in builtin_names("models") if not load_recipe(name).needs_images]  # others join by name
    for listed in [BASELINE, *config.models, *config.add, MAJORITY]:
        for entry in of_tables if listed == ALL_BUILTIN else [listed]:
            method = _make_method(entry, base, config.budget)
            if _identity(methods.setdefault(method.name, method)) != _identity(method):
                raise UserError(
                    f'Two different recipes are both called "{method.name}". Give yours another `name` in its file.',
                    "repeated_name",
                )
    if methods.keys() <= {BASELINE, MAJORITY}:
        raise UserError(
            f"A leaderboard needs a recipe besides {BASELINE}. Name one with {setting('models')}.", "bad_setting"
        )
    return list(methods.values())


def _make_method(entry: Any, base: Path, budget: int) -> Method:
    """Only the entry itself can have a recipe told the noise; what its file says is overruled."""
    fixed = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    knows = fixed.pop("knows_noise", None)
    recipe = make_recipe(fixed, base)
    name = recipe.variant
    if knows or recipe.needs_noise:
        recipe = recipe.changed({"knows_noise": knows or "estimated"}, base)
    # A setting that the entry changes in a recipe stays as the entry has it.
    changed = {label.partition("=")[0] for label in name.removeprefix(recipe.name).split()}
    offered = declared_ranges(recipe)
    if rate_key := _learning_rate_key(recipe):
        rate = recipe.value_of(rate_key)
        around = Range(low=rate / _LEARNING_RATE_SPAN, high=rate * _LEARNING_RATE_SPAN, log=True)
        offered = offered | {rate_key: offered.get(rate_key, around)}
    ranges = {
        key: span
        for key, span in offered.items()
        if not changed & {key, key.rpartition(".")[2]} and key.rpartition(".")[2] != "knows_noise"
    }
    default = {key: recipe.value_of(key) for key in ranges}
    # Were the rates to differ between networks, a lead over dense could be the rate's.
    others = (point for point in spread_over(make_space(ranges, recipe), shared=rate_key) if point != default)
    settings = (recipe, *(recipe.changed(point, base) for point in islice(others, budget - 1)))
    return Method(f"{name} {TOLD}" if knows == "told" else name, settings)


def _learning_rate_key(recipe: Recipe) -> str | None:
    """A LightningModule's is its argument of one of the two usual names."""
    if not recipe.is_module:
        return "learning_rate" if recipe.is_network else None
    arguments = recipe.parts["module"].defaults | recipe.parts["module"].settings
    return next((key for key in ("learning_rate", "lr") if type(arguments.get(key)) is float and arguments[key]), None)


def _identity(method: Method) -> list[tuple[object, str]]:
    return [(recipe.settings, recipe.version) for recipe in method.settings]


# --- What the recipes compete on. A task is one dataset, noise and seed; a condition is a noise over datasets.

REAL_ERRORS_SUITE = "real_errors"


@dataclass(frozen=True)
class Condition:
    key: str  # in the names of files and values
    title: str


REAL_ERRORS = Condition("real_errors", "real errors")
CLEAN = Condition("clean", "clean labels")


def condition_title(key: str) -> str:
    """For stored scores, which hold only the key."""
    if named := re.fullmatch(r"(.+)_([\d.]+)", key):
        return condition_name(named[1], float(named[2]) / 100)
    return {each.key: each.title for each in (REAL_ERRORS, CLEAN)}.get(key, key.replace("_", " "))


@dataclass(frozen=True)
class Task:
    condition: Condition
    dataset: Dataset
    noise: Noise
    seed: int

    def runs(self, method: Method, config: LeaderboardConfig) -> list[Run]:
        """One for each of the method's settings."""
        data, tags = self.dataset, ((STUDY_TAG, config.name),)
        return [
            Run(data.name, data.content_hash, recipe, self.noise, self.seed, config.epochs, tags)
            for recipe in method.settings
        ]

    @property
    def ceiling(self) -> "Task | None":
        """For real errors, the same task on true labels."""
        return replace(self, noise=Noise("symmetric", 0)) if self.condition == REAL_ERRORS else None


def load_field(
    config: LeaderboardConfig, base: Path, access: DataAccess, progress: ProgressMeter
) -> tuple[list[Dataset], dict[str, str], list[Note]]:
    """The datasets; why others failed; and notes on what is missing.

    The shipped suite of real errors names data that a user may never have, so its absence is no failure.
    """
    # Unlike a sweep's, these datasets need not all have labels of their own.
    types = tuple(kind for kind in config.noise.types if kind != "natural")
    lenient = config.model_copy(update={"noise": config.noise.model_copy(update={"types": types})})
    datasets, failures = load_datasets(lenient, base, access, progress)
    notes = (
        [Note(f"Left out, since they could not be loaded: {describe_failures(failures)}", "failed_datasets")]
        if failures
        else []
    )
    suites = [entry for entry in config.datasets if isinstance(entry, str) and entry == REAL_ERRORS_SUITE]
    optional = {source.title for source in resolve(suites, base)}
    return datasets, {title: cause for title, cause in failures.items() if title not in optional}, notes


def plan_tasks(config: LeaderboardConfig, datasets: Sequence[Dataset], methods: Sequence[Method]) -> list[Task]:
    """With natural noise among the types, a dataset that has errors of its own competes on those alone."""
    tasks = []
    fixed = {kind.name for kind in config.noise.own if kind.matrix}  # their rate may differ between datasets
    for dataset in datasets:
        noises, seeds = get_noises(config.noise, dataset), list(dict.fromkeys(config.seeds))
        if natural := [noise for noise in noises if noise.type == "natural"]:
            noises, seeds = natural, list(range(config.real_error_seeds or 0)) or seeds
        if len(dataset.classes) == 2:  # where pair noise is symmetric noise, which is not to count twice
            noises = [each for each in noises if each.type != "pair" or Noise("symmetric", each.rate) not in noises]
        by_condition = {_condition(noise, fixed): _plainest(noise, dataset) for noise in noises}
        tasks += [Task(key, dataset, noise, seed) for key, noise in by_condition.items() for seed in seeds]
    if not tasks:
        raise UserError(
            "Natural noise needs a dataset's own given and true labels: cifar10n, or a table with true_label. "
            f"Name one, or another noise with {setting('noise.types')}.",
            "conflicting_settings",
        )
    if (count := len(tasks) * sum(len(method.settings) for method in methods)) > MAX_RUNS:
        raise UserError(
            f"The config asks for {count:,} runs, over the limit of {MAX_RUNS:,}. Split it by noise.", "over_limit"
        )
    return tasks


def plan_method_runs(config: LeaderboardConfig, tasks: Sequence[Task], method: Method) -> list[Run]:
    """Each once, and with those of the ceilings."""
    with_ceilings = [*tasks, *(task.ceiling for task in tasks if task.ceiling)]
    return list({run.hash: run for task in with_ceilings for run in task.runs(method, config)}.values())


def _condition(noise: Noise, fixed: set[str]) -> Condition:
    if noise.type == "natural":
        return REAL_ERRORS
    if noise.type in fixed:
        return Condition(file_name(f"{noise.type}_noise"), f"{noise.type} noise")
    if noise.rate == 0:
        return CLEAN
    return Condition(file_name(f"{noise.type}_{noise.rate * 100:g}"), condition_name(noise.type, noise.rate))


def _plainest(noise: Noise, dataset: Dataset) -> Noise:
    """Noises that draw the same labels share their runs: any at rate 0, and pair and symmetric for two classes."""
    if noise.type == "natural":
        return noise
    if noise.rate == 0 or (noise.type == "pair" and len(dataset.classes) == 2):
        return replace(noise, type="symmetric", matrix=None)
    return noise


# --- Each method's score on each task. Accuracy and balanced accuracy each choose their own setting and epoch, by
# their value on noisy validation labels.

DIVERGED = "diverged"
CHOSEN_BY = ("noisy_val_acc_best", "noisy_val_balanced_acc_best")
# A column of the scores -> the result of the chosen run that it holds.
_BY_ACCURACY = {
    "epoch": "best_epoch",
    "noisy_val_acc": "noisy_val_acc_best",
    "aug_norm": "aug_norm",
    "matched_aug_norm": "matched_aug_norm",
    "test_acc": "test_acc_best",
    "test_acc_last": "test_acc",
    "collapsed": "collapsed_best",
}
_BY_BALANCED = {
    "balanced_epoch": "balanced_best_epoch",
    "noisy_val_balanced_acc": "noisy_val_balanced_acc_best",
    "balanced_acc": "test_balanced_acc_best",
}
# Of a recipe that failed in every setting. It ranks last there, so failing on a hard dataset cannot pay.
_FAILED = {"test_acc_best": 0.0, "test_acc": 0.0, "test_balanced_acc_best": 0.0}


@dataclass(frozen=True)
class RunResults:
    """What became of the runs, each by its hash."""

    own: Mapping[str, Results]  # from the store
    published: Mapping[str, Results]
    errors: Mapping[str, str]


def choose(
    found: RunResults, config: LeaderboardConfig, tasks: Sequence[Task], methods: Sequence[Method]
) -> pd.DataFrame:
    """A row for each task and method."""
    rows = []
    for task, method in product(tasks, methods):
        row = {"condition": task.condition.key, "dataset": task.dataset.name, "seed": task.seed, "recipe": method.name}
        row |= _score(found, method, task.runs(method, config))
        clean = _score(found, method, task.ceiling.runs(method, config)) if task.ceiling else None
        rows.append(row | {"ceiling": clean["test_acc"] if clean and clean["setting"] else nan})
    return pd.DataFrame(rows).astype({"epoch": "Int64", "balanced_epoch": "Int64"})


def _score(found: RunResults, method: Method, runs: Sequence[Run]) -> dict[str, Any]:
    results: dict[str, Results] = {}  # by the setting's name
    causes, seconds = [], 0.0
    for index, run in enumerate(runs):
        metrics = found.published.get(run.hash) or found.own.get(run.hash, {})
        if all(name in metrics for name in CHOSEN_BY):
            results[method.setting_name(index)] = metrics
            seconds += metrics.get("cpu_seconds", nan)  # a run from before it was recorded has none
        else:
            causes.append(found.errors.get(run.hash, DIVERGED))
            seconds += metrics.get("cpu_seconds", 0)
    score: dict[str, Any] = {}
    for prefix, criterion, columns in zip(("", "balanced_"), CHOSEN_BY, (_BY_ACCURACY, _BY_BALANCED), strict=True):
        validation = {name: round(own[criterion], 12) for name, own in results.items()}
        setting_name = max(validation, key=validation.__getitem__, default=None)
        chosen = results[setting_name] if setting_name else _FAILED
        score[f"{prefix}setting"] = setting_name
        score |= {column: chosen.get(result, nan) for column, result in columns.items()}
    cause = "; ".join(dict.fromkeys(causes)) or None
    counts = {"n_runs": len(runs), "n_published": sum(run.hash in found.published for run in runs)}
    return score | {"cpu_seconds": seconds, **counts, "n_failed": len(causes), "cause": cause}
