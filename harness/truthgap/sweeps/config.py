"""A sweep's config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator

from truthgap.datasets.noise import NoiseType
from truthgap.declarations import Declaration, find, merged, read_yaml, validate

MOST_SEEDS = 10_000

OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])


class NoiseConfig(Declaration):
    types: Annotated[tuple[NoiseType, ...], OneOrMore, Field(min_length=1)] = ("symmetric",)
    rates: Annotated[tuple[float, ...], OneOrMore, Field(min_length=1)] = (0.4,)

    @field_validator("rates")
    @classmethod
    def _are_shares(cls, rates: tuple[float, ...]) -> tuple[float, ...]:
        for rate in rates:
            if not 0 <= rate <= 1:
                raise ValueError(f"a noise rate is a share between 0 and 1 (0.4 for 40%), not {rate:g}.")
        return rates


class SweepConfig(Declaration):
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
        if not str(seeds).isdecimal() or not 1 <= int(seeds) <= MOST_SEEDS:
            raise ValueError(f"give a number of seeds from 1 to {MOST_SEEDS:,}, or a list of seeds, not {seeds}.")
        return tuple(range(int(seeds)))


C = TypeVar("C", bound=SweepConfig)


def read_config(model: type[C], config: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[C, Path]:
    """A shipped name, a file or a mapping, with `changes`; and the folder that its paths count from."""
    if isinstance(config, Mapping):
        return validate(model, merged(config, changes), "The config"), Path()
    path = find("configs", config, "config")
    return validate(model, merged({"name": path.stem, **read_yaml(path)}, changes), path.name), path.parent
