"""The configs of sweeps, searches and leaderboards, and the settings that say where they run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from truthgap.base.config import Config, OneOrMore, find, is_yaml_path, merged, read_yaml, validate
from truthgap.base.errors import UserError, setting, suggestion
from truthgap.base.io import expanded
from truthgap.base.settings import Flag, Mirror, Offline, StoreAddress, from_keywords, take_keywords
from truthgap.datasets.noise import NoiseType, Rate, UserNoise
from truthgap.tables import TableOptions

MAX_SEEDS, MAX_TRIALS = 10_000, 100_000
ALL_BUILTIN = "all"  # among a leaderboard's models
_MAY_NAME_YAML = ("models", "add", "datasets")
_HARDWARE = "Where to train"
_MODELS = Flag("Recipes, by name or file.", takes_commas=True)


def _builtin_or_users(given: Any) -> Any:
    if isinstance(given, Mapping):
        return validate(UserNoise, dict(given), str(given.get("name", "")))
    if not isinstance(given, UserNoise) and given not in (known := get_args(NoiseType)):
        hint = suggestion(str(given), known, "Types")
        raise ValueError(f'there is no noise "{given}". {hint} Give your own as {{name: mine, matrix: ...}}.')
    return given


def as_entries(datasets: Any) -> list[Any]:
    """One dataset or several. A tuple `(X, y)` is one."""
    is_one = isinstance(datasets, tuple) and len(datasets) == 2 and getattr(datasets[0], "ndim", 0) > 1
    is_one = is_one and not hasattr(datasets[1], "columns")
    return list(datasets) if isinstance(datasets, list | tuple) and not is_one else [datasets]


class NoiseConfig(Config):
    types: Annotated[
        tuple[Annotated[NoiseType | UserNoise, BeforeValidator(_builtin_or_users)], ...],
        OneOrMore,
        Field(min_length=1),
        Flag("symmetric, uniform, pair, instance or natural.", "noise_types", takes_commas=True),
    ] = ("symmetric",)
    rates: Annotated[
        tuple[Rate, ...], OneOrMore, Field(min_length=1), Flag("Noise rates, such as 0,0.2,0.4.", takes_commas=True)
    ] = (0.4,)

    @property
    def own(self) -> list[UserNoise]:
        return [kind for kind in self.types if isinstance(kind, UserNoise)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({kind.name for kind in self.own}) < len(self.own):
            raise ValueError("two noises of your own have the same name.")
        return self


class SweepConfig(Config):
    name: Annotated[str, Flag("The MLflow experiment.")] = Field(min_length=1, max_length=200)
    description: str = ""
    datasets: Annotated[
        list[Any],
        BeforeValidator(as_entries),
        Field(min_length=1),
        Flag("Suites, openml:ID, sklearn:NAME, a file with --label, an .npz or a folder of images.", takes_commas=True),
    ]
    models: Annotated[list[Any], OneOrMore, Field(min_length=1), _MODELS] = ["dense"]
    noise: NoiseConfig = NoiseConfig()
    seeds: Annotated[tuple[NonNegativeInt, ...], Flag("The number of seeds.", takes=int)] = Field(
        (0, 1, 2), min_length=1
    )
    epochs: Annotated[int, Flag("Epochs a run.")] = Field(50, ge=1, le=100_000)
    max_rows: int | None = Field(10_000, ge=10)
    save_models: Annotated[bool, Flag("Keep weights and predictions.")] = False

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple):
            return seeds
        if not str(seeds).isdecimal() or not 1 <= int(seeds) <= MAX_SEEDS:
            raise ValueError(f"give a number of seeds from 1 to {MAX_SEEDS:,}, or a list of seeds, not {seeds}.")
        return tuple(range(int(seeds)))


def _as_number(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


class Range(Config):
    low: float | None = None
    high: float | None = None
    log: bool = False
    values: tuple[bool | int | float | str | None, ...] | None = Field(None, min_length=1)

    @field_validator("values")
    @classmethod
    def _with_numbers(cls, values: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return values and tuple(dict.fromkeys(map(_as_number, values)))

    @model_validator(mode="after")
    def _is_interval_or_list(self) -> Self:
        if self.values is None and (self.low is None or self.high is None or self.low >= self.high):
            raise ValueError("give [low, high] with low below high, {low, high, log: true}, or {values: [...]}.")
        if self.values is not None and (self.low, self.high, self.log) != (None, None, False):
            raise ValueError("give either values, or low and high.")
        if self.log and self.low is not None and self.low <= 0:
            raise ValueError("a log range must start above 0.")
        return self


def _spelt_out(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    is_interval = len(given) == 2 and all(type(_as_number(end)) in (int, float) for end in given)
    return {"low": given[0], "high": given[1]} if is_interval else {"values": given}


Ranges = dict[str, Annotated[Range, BeforeValidator(_spelt_out)]]


class SearchConfig(SweepConfig):
    models: Annotated[list[Any], OneOrMore, Field(min_length=1), _MODELS] = ["sparse_residual"]
    search: Ranges = {}  # without it, each recipe's own
    sampler: Annotated[Literal["tpe", "random", "grid"], Flag("tpe, random or grid.")] = "tpe"
    sampler_seed: NonNegativeInt = 0
    trials: Annotated[int, Flag("The total to reach; a larger one extends a search.")] = Field(24, ge=1, le=MAX_TRIALS)
    batch: int = Field(8, ge=1, le=1000)
    objective: Annotated[Literal["noisy_val", "oracle"], Flag("noisy_val, or oracle for true validation labels.")] = (
        "noisy_val"
    )
    pareto: bool = False
    halving: Literal["seeds", "datasets"] | None = None
    per_dataset: bool = False
    fresh_seeds: int = Field(10, ge=2, le=1000)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.pareto and self.halving:
            raise ValueError("halving by accuracy would cut the Pareto front short. Use one or the other.")
        return self

    @property
    def accuracy(self) -> str:
        """The result of a run that the search raises: its validation accuracy at the epoch where that is best."""
        return "val_acc_oracle" if self.objective == "oracle" else "noisy_val_acc_best"

    @property
    def test_accuracy(self) -> str:
        """The result on the test rows at that epoch."""
        return "test_acc_oracle" if self.objective == "oracle" else "test_acc_best"

    @property
    def accuracy_label(self) -> str:
        return (
            "validation accuracy (oracle: true labels)" if self.objective == "oracle" else "noisy validation accuracy"
        )

    @property
    def uses_true_labels(self) -> bool:
        return self.objective == "oracle" or self.pareto  # AUG_norm is measured against true validation labels


class LeaderboardConfig(SweepConfig):
    models: Annotated[list[Any], OneOrMore, Field(min_length=1), _MODELS] = [ALL_BUILTIN]
    add: Annotated[list[Any], OneOrMore, Flag("A recipe file that joins the others.", takes_commas=True)] = []
    budget: Annotated[int, Flag("Settings a recipe. The shipped config gives 2.")] = Field(3, ge=1, le=1000)
    retrain: Annotated[bool, Flag("Take no published result: train every run that the store lacks.")] = False
    real_error_seeds: int | None = Field(None, ge=1, le=1000)  # such datasets are few, so they may get more


class TableSettings(TableOptions):
    """For the files and OpenML datasets that the keyword `datasets` names. A config has these beside each `path`."""

    label: Annotated[str | None, Flag("The label column of a file or OpenML dataset given with --datasets.")] = None


class RunSettings(Config):
    """Where a sweep, a search or a leaderboard trains and keeps its runs. No result depends on these."""

    dry_run: Annotated[bool, Flag("Check the config and its data; train nothing.")] = False
    workers: Annotated[int | None, Flag("Worker processes. Default: one a core.", panel=_HARDWARE)] = None
    device: Annotated[str, Flag("cpu or cuda.", panel=_HARDWARE)] = "cpu"
    # From Python also a Dask client or cluster.
    scheduler: Annotated[
        Any, Flag("Train on the Dask cluster with this scheduler.", metavar="ADDRESS", panel=_HARDWARE)
    ] = None
    memory_mb: Annotated[int | None, Flag("Budget of one stack. Default: 512.", "memory", "MB", _HARDWARE)] = None
    engine: Annotated[
        str | None,
        Flag(
            "What trains networks on a CPU: compiled or torch. Default: TRUTHGAP_ENGINE, or compiled.", panel=_HARDWARE
        ),
    ] = None
    store: StoreAddress = None
    data: Mirror = None
    offline: Offline = False


C = TypeVar("C", bound=SweepConfig)


@dataclass(frozen=True)
class Job(Generic[C]):
    """What was asked for: a config, and where to run it."""

    config: C
    base: Path  # the folder that its paths count from
    changed: frozenset[str]  # the keys that were given apart from it
    options: RunSettings


def read_job(
    model: type[C], config: str | Path | Mapping[str, Any], keywords: dict[str, Any], settings: Mapping[str, Any] | None
) -> Job[C]:
    """From a built-in name, a file or a mapping, with the `keywords` of its flags and nested `settings`."""
    keywords, settings = dict(keywords), dict(settings or {})
    run = validate(RunSettings, take_keywords(RunSettings, keywords), "")
    of_tables = take_keywords(TableSettings, keywords) | take_keywords(TableSettings, settings)
    changes = from_keywords(model, keywords, settings)
    if of_tables:
        changes["datasets"] = _with_table_settings(changes.get("datasets", []), of_tables)
    return Job(*read_config(model, config, changes), frozenset(changes), run)


def read_config(model: type[C], config: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[C, Path]:
    """A built-in name, a file or a mapping, with `changes`; and the folder that its paths count from."""
    if isinstance(config, Mapping):
        given, where, base = merged(config, changes), "The config", Path()
    else:
        path = find("configs", config, "config")
        changes = {
            key: _from_here(value, path.parent) if key in _MAY_NAME_YAML else value for key, value in changes.items()
        }
        given, where, base = merged({"name": path.stem, **read_yaml(path)}, changes), path.name, path.parent
    for key, command in (("search", "tune"), ("budget", "leaderboard")):
        if model is SweepConfig and key in given:
            raise UserError(
                f'{where} has "{key}", which no sweep has. Run it with `truthgap {command}`.', "bad_setting", key=key
            )
    chosen = validate(model, given, where)
    types = tuple(kind.with_file_read(base) if isinstance(kind, UserNoise) else kind for kind in chosen.noise.types)
    return chosen.model_copy(update={"noise": chosen.noise.model_copy(update={"types": types})}), base


def _from_here(given: Any, base: Path) -> Any:
    """A recipe or suite file that is named apart from the config counts from here, unless only `base` has it."""
    if isinstance(given, str | Path):
        path = expanded(given)
        is_from_here = is_yaml_path(given) and (path.is_file() or not (base / path).is_file())
        return str(path.absolute()) if is_from_here else given
    if isinstance(given, Mapping) and "name" in given:
        return {**given, "name": _from_here(given["name"], base)}
    if type(given) in (list, tuple):
        return type(given)(each if isinstance(each, list | tuple) else _from_here(each, base) for each in given)
    return given


def _with_table_settings(datasets: Any, settings: dict[str, Any]) -> list[Any]:
    """The entries of `datasets`, with the settings beside each file, or the label beside each OpenML dataset."""
    entries = as_entries(datasets)
    names = {index: str(entry) for index, entry in enumerate(entries) if isinstance(entry, str | Path)}
    frames = [index for index, entry in enumerate(entries) if hasattr(entry, "columns")]
    files = [index for index, name in names.items() if Path(name).suffix]
    online = [index for index, name in names.items() if name.startswith("openml:")]
    if (files or frames) and "label" in settings:
        for index in frames:
            entries[index] = {"data": entries[index], **settings}
        for index in files:
            entries[index] = {"path": names[index], **settings}
    elif entries and settings.keys() == {"label"}:
        for index in online:
            entries[index] = {"openml": names[index].removeprefix("openml:"), **settings}
    else:
        raise UserError(
            f"{setting(next(iter(settings)), capital=True)} goes with a file given by {setting('datasets')} and "
            f"{setting('label')}. In a config, write it beside the table's `path`.",
            "conflicting_settings",
        )
    return entries
