"""Load a config's datasets, and spell it out as runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from truthgap.base.errors import Note, UserError, listing
from truthgap.base.hashing import digest, generator
from truthgap.base.io import expanded
from truthgap.base.progress import ProgressMeter
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.datasets.own_data import locate
from truthgap.datasets.sources import Source, load_all, resolve
from truthgap.models.learners import check_shape, dry_run
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.stack import build_networks
from truthgap.models.user_code import running
from truthgap.results.comparison import condition_name
from truthgap.store.outdated import hash_files, hash_source
from truthgap.sweeps.config import NoiseConfig, SweepConfig

# --- Load a config's datasets before anything trains.


def load_datasets(
    config: SweepConfig,
    base: Path,
    access: DataAccess,
    progress: ProgressMeter,
    places: dict[str, Path | str] | None = None,
) -> tuple[list[Dataset], dict[str, str]]:
    """The datasets that load, and why each other one did not. It is an error if none does.

    `places` is filled in: a hash of each dataset's content -> its file or folder, or else its source's title.
    """
    named = resolve(config.datasets, base, running=running)
    sources = [_traced(source, base, {} if places is None else places) for source in named]
    datasets, failures = load_all(sources, access, config.max_rows, progress)
    if "natural" in config.noise.types:
        cause = "Natural noise needs a dataset's own given and true labels: cifar10n, or a table with true_label."
        failures |= {dataset.name: cause for dataset in datasets if dataset.given is None}
        if len(config.noise.types) == 1:
            datasets = [dataset for dataset in datasets if dataset.given is not None]
    for kind in config.noise.own:
        for dataset in datasets if kind.matrix and not kind.classes else ():
            progress(f'{dataset.name}: the rows of "{kind.name}" are the classes {listing(dataset.classes)}.')
    if not datasets:
        raise UserError(describe_failures(failures) or "The config names no dataset.", "no_datasets")
    if failures:
        progress(f"Going on without {describe_failures(failures)}")
    return datasets, failures


def _traced(source: Source, base: Path, places: dict[str, Path | str]) -> Source:
    def load(access: DataAccess, max_rows: int | None) -> Dataset:
        dataset = source.load(access, max_rows)
        path = locate(expanded(source.title), base)
        places.setdefault(dataset.content_hash, path.resolve() if path.exists() else source.title)
        return dataset

    return replace(source, load=load)


def describe_failures(failures: Mapping[str, str]) -> str:
    """A line a cause, with the datasets that share it."""
    by_cause = defaultdict(list)
    for name, cause in failures.items():
        by_cause[cause].append(name)
    return "\n".join(f"{listing(names, 50)}: {cause}" for cause, names in by_cause.items())


def data_notes(datasets: Iterable[Dataset]) -> list[Note]:
    """What was left out or assumed when they were read, as the terminal shows it."""
    return [note for dataset in datasets for note in dataset.named_notes]


# --- Spell a config out as runs, each with a hash of everything that decides its result.

# Raised whenever splits, noise, training or scoring change what a run gives.
PROTOCOL = 1
MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Run:
    dataset: str
    data_hash: str
    recipe: Recipe
    noise: Noise
    seed: int
    epochs: int
    tags: tuple[tuple[str, str], ...] = ()

    @cached_property
    def hash(self) -> str:
        noise = (self.noise.type, float(self.noise.rate), *(self.noise.matrix or ()))
        return digest(PROTOCOL, self.dataset, self.data_hash, get_identity(self.recipe), noise, self.seed, self.epochs)

    @property
    def name(self) -> str:
        noise = condition_name(self.noise.type, self.noise.rate).removesuffix(" noise")
        return f"{self.recipe.variant}, {self.dataset}, {noise}, seed {self.seed}"


def get_identity(recipe: Recipe) -> tuple[object, ...]:
    return recipe.name, recipe.settings, recipe.version


def make_recipe(entry: Any, base: Path) -> Recipe:
    """One entry of a config's `models`: a name or path, or a mapping of that (`name`) and changed settings."""
    settings = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    if "name" not in settings:
        raise UserError(
            f"The entry {entry} of models needs a name, as in {{name: sparse_residual, alpha: 0.5}}.", "bad_setting"
        )
    return load_recipe(str(settings.pop("name")), settings, base)


def make_recipes(config: SweepConfig, base: Path) -> list[Recipe]:
    recipes: dict[str, Recipe] = {}
    for entry in config.models:
        recipe = make_recipe(entry, base)
        if (
            recipes.setdefault(recipe.variant, recipe).settings != recipe.settings
            or recipes[recipe.variant].version != recipe.version
        ):
            raise UserError(
                f'Two different recipes are both called "{recipe.variant}". Give one another name.', "repeated_name"
            )
    return list(recipes.values())


def hash_user_files(entries: Iterable[Any], recipes: Iterable[Recipe], base: Path) -> dict[str, str]:
    """Path -> hash, for the recipe files among the entries of `models` and for the code that the recipes name."""
    contents = {}
    for entry in entries:
        name = expanded(str(entry.get("name") if isinstance(entry, Mapping) else entry))
        if file := next((each for each in (base / name, name) if each.is_file()), None):
            contents[file] = file.read_bytes()
    for code in (part.own for recipe in recipes for part in recipe.parts.values() if part.own):
        contents |= {code.root / name: content for name, content in code.files}
    return {str(path.resolve()): hash_source(content) for path, content in contents.items()}


def hash_data_files(config: SweepConfig, base: Path) -> dict[str, str]:
    """Path -> hash, for the user's files and folders among the config's datasets and noises."""
    places = [place for source in resolve(config.datasets, base) for place in source.places]
    return hash_files([*places, *(noise.read_from for noise in config.noise.own if noise.read_from)])


def get_noises(config: NoiseConfig, dataset: Dataset) -> list[Noise]:
    noises = [
        Noise(kind, rate)
        for kind in config.types
        if isinstance(kind, str) and kind != "natural"
        for rate in config.rates
    ]
    noises += [noise for kind in config.own for noise in kind.noises(dataset.name, dataset.classes, config.rates)]
    if "natural" in config.types and dataset.given is not None:
        noises.append(Noise("natural", round(float((dataset.given != dataset.true)[: dataset.n_rows].mean()), 4)))
    return list(dict.fromkeys(noises))


def check_plan(config: SweepConfig, datasets: Sequence[Dataset], recipes: Iterable[Recipe]) -> None:
    """Refuse, before anything trains, a noise or a user's code that does not fit a dataset."""
    for dataset in datasets:
        get_noises(config.noise, dataset)
    shapes = {(dataset.shape, len(dataset.classes)) for dataset in datasets}
    for recipe in recipes:
        for dataset in datasets:
            check_shape(recipe, dataset.shape, dataset.name)
        for shape in sorted(shapes)[: 1 if recipe.is_estimator else None]:
            dry_run(recipe, *shape, config.epochs)
            if recipe.needs_images and recipe.is_network:  # which finds a model that timm lacks
                build_networks([recipe], *shape, [generator("size")])


def plan_runs(
    config: SweepConfig, datasets: Sequence[Dataset], recipes: Sequence[Recipe], seeds: Iterable[int]
) -> list[Run]:
    conditions = [(dataset, noise) for dataset in datasets for noise in get_noises(config.noise, dataset)]
    distinct_seeds = list(dict.fromkeys(seeds))
    if (count := len(conditions) * len(recipes) * len(distinct_seeds)) > MAX_RUNS:
        raise UserError(f"The config asks for {count:,} runs, over the limit of {MAX_RUNS:,}. Split it.", "over_limit")
    return [
        Run(dataset.name, dataset.content_hash, recipe, noise, seed, config.epochs)
        for dataset, noise in conditions
        for recipe in recipes
        for seed in distinct_seeds
    ]
