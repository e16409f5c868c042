"""A sweep's config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from truthgap.base.config import Config, OneOrMore, find, merged, read_yaml, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.datasets.noise import NoiseType, Rate, UserNoise

MAX_SEEDS = 10_000


def _builtin_or_users(given: Any) -> Any:
    if isinstance(given, Mapping):
        return validate(UserNoise, dict(given), str(given.get("name", "")))
    if not isinstance(given, UserNoise) and given not in (known := get_args(NoiseType)):
        hint = suggestion(str(given), known, "Types")
        raise ValueError(f'there is no noise "{given}". {hint} Give your own as {{name: mine, matrix: ...}}.')
    return given


class NoiseConfig(Config):
    types: Annotated[
        tuple[Annotated[NoiseType | UserNoise, BeforeValidator(_builtin_or_users)], ...], OneOrMore, Field(min_length=1)
    ] = ("symmetric",)
    rates: Annotated[tuple[Rate, ...], OneOrMore, Field(min_length=1)] = (0.4,)

    @property
    def own(self) -> list[UserNoise]:
        return [kind for kind in self.types if isinstance(kind, UserNoise)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({kind.name for kind in self.own}) < len(self.own):
            raise ValueError("two noises of your own have the same name.")
        return self


class SweepConfig(Config):
    name: str = Field(min_length=1, max_length=200)
    description: str = ""
    datasets: Annotated[list[Any], OneOrMore, Field(min_length=1)]
    models: Annotated[list[Any], OneOrMore, Field(min_length=1)] = ["dense"]
    noise: NoiseConfig = NoiseConfig()
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    epochs: int = Field(50, ge=1, le=100_000)
    max_rows: int | None = Field(10_000, ge=10)
    save_models: bool = False

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple):
            return seeds
        if not str(seeds).isdecimal() or not 1 <= int(seeds) <= MAX_SEEDS:
            raise ValueError(f"give a number of seeds from 1 to {MAX_SEEDS:,}, or a list of seeds, not {seeds}.")
        return tuple(range(int(seeds)))


C = TypeVar("C", bound=SweepConfig)


def read_config(model: type[C], config: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[C, Path]:
    """A shipped name, a file or a mapping, with `changes`; and the folder that its paths count from."""
    if isinstance(config, Mapping):
        given, where, base = merged(config, changes), "The config", Path()
    else:
        path = find("configs", config, "config")
        given, where, base = merged({"name": path.stem, **read_yaml(path)}, changes), path.name, path.parent
    for key, command in (("search", "tune"), ("budget", "leaderboard")):
        if model is SweepConfig and key in given:
            raise UserError(f'{where} has "{key}", which no sweep has. Run it with `truthgap {command}`.')
    chosen = validate(model, given, where)
    types = tuple(kind.with_file_read(base) if isinstance(kind, UserNoise) else kind for kind in chosen.noise.types)
    return chosen.model_copy(update={"noise": chosen.noise.model_copy(update={"types": types})}), base
