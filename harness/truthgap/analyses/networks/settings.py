"""The settings of the network study."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from truthgap.base.config import Config
from truthgap.base.settings import Flag


class Settings(Config):
    experiment: str | None = None  # analyse this one alone, instead of the paper's
    part: Annotated[PositiveInt, Flag("Of an experiment whose runs differ in length or data.")] = 1
    train_metric: Annotated[str, Flag("For runs that other code logged.")] = "train_acc"
    val_metric: Annotated[str, Flag("For runs that other code logged.")] = "val_acc"
    # The experiments of the paper's designs. Of a mapping the keys count: a config says what completes it.
    pulls: Annotated[tuple[str, ...], BeforeValidator(lambda v: list(v) if isinstance(v, Mapping) else v)] = ()
