"""The settings of the change-point study."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from truthgap.analyses.changepoint.tasks import RATE_LIMITS, MagnitudeTask, ProbabilityTask, Task
from truthgap.analyses.trials.settings import Names, PeopleSettings, TrialFileOptions, column
from truthgap.base.config import Config
from truthgap.base.settings import Flag


class ObservationColumns(Config):
    """A table's own name for each role. A role left open is looked for under its own name and the published one."""

    subject: Annotated[str | None, column("The person.")] = None
    task: Annotated[str | None, column("The task: magnitude or probability.")] = None
    session: Annotated[Names, column("The session.")] = ()
    trial: Annotated[str | None, column("The observation's number.")] = None
    outcome: Annotated[str | None, column("What was seen: a position, or 0/1.")] = None
    estimate: Annotated[str | None, column("The person's estimate.")] = None
    hidden: Annotated[str | None, column("The true mean or probability.")] = None
    change: Annotated[str | None, column("True just after a change point.")] = None


class LastLags(Config):
    """Where each task's locked curves end."""

    magnitude: int = Field(default=8, ge=1, le=200)
    probability: int = Field(default=16, ge=1, le=200)


class Scales(Config):
    """The two ends of each task's slider, in the table's units."""

    magnitude: tuple[float, float] = (0, 1)
    probability: tuple[float, float] = (0, 1)


def _for_both_tasks(ends: object) -> object:
    return {"magnitude": ends, "probability": ends} if isinstance(ends, list | tuple) else ends


class Settings(PeopleSettings):
    columns: ObservationColumns = ObservationColumns()
    table: TrialFileOptions = TrialFileOptions()
    scale: Annotated[
        Scales,
        BeforeValidator(_for_both_tasks),
        Flag("The slider's two ends, if not 0 and 1.", metavar="LOW HIGH", takes=tuple[float, float]),
    ] = Scales()
    # If it is not given, "after" is assumed, and checked.
    estimate_timing: Annotated[
        Literal["before", "after"] | None,
        Flag("Whether a row's estimate was given before or after its outcome.", metavar="before|after"),
    ] = None
    circular: Annotated[bool, Flag("The two ends of the magnitude task's --scale meet, as angles do.")] = False
    noise_column: Annotated[str | None, column("The standard deviation of each outcome, in its units.")] = None
    magnitude: MagnitudeTask = MagnitudeTask()
    probability: ProbabilityTask = ProbabilityTask()
    rate_limits: tuple[float, float] = RATE_LIMITS
    last_lag: LastLags = LastLags()
    start_is_change: bool = True  # whether locked learning rates count a session's start as a change point
    permutations: int = Field(default=1000, ge=20, le=100_000)
    bootstraps: int = Field(default=10_000, ge=20, le=100_000)
    null_draws: int = Field(default=200, ge=20, le=10_000)
    fixed_rates: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(default=(0.1, 0.3, 0.7), max_length=5)

    @model_validator(mode="after")
    def _ranges_are_ordered(self) -> Self:
        ranges = {"rate_limits": self.rate_limits, **{f"scale.{name}": ends for name, ends in self.scale}}
        for name, (low, high) in ranges.items():
            if low >= high:
                raise ValueError(f"{name} must be a low and then a high value, not {low:g} and {high:g}.")
        return self

    @property
    def tasks(self) -> dict[str, Task]:
        return {task.name: task for task in (self.magnitude, self.probability)}
