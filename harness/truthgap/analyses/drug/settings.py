"""Every choice that the drug study makes, with its default."""

from typing import Annotated, Literal, Self

from pydantic import Field

from truthgap.analyses.trials.settings import Code, Reading
from truthgap.base.settings import Flag
from truthgap.stats import Alternative

Window = Annotated[int, Field(ge=1, le=500)]
Alignment = Literal["trailing", "centred"]
Inclusion = Literal["answered", "missed_as_wrong", "equal_length"]


class Settings(Reading):
    without_flags = ("condition", "columns.age", "columns.rt")

    treatment: Annotated[Code | None, Flag("The condition that is tested.", metavar="NAME")] = None
    control: Annotated[Code | None, Flag("The condition that it is compared with.", metavar="NAME")] = None
    window: Window = 20
    alignment: Alignment = "trailing"
    partial_windows: bool = True
    inclusion: Inclusion = "answered"
    curve_windows: tuple[Window, ...] = Field((10, 15, 20, 25, 30, 40), max_length=30)
    # Of treatment minus control. The paper expects a flatter fall of the gap, and less of it.
    slope_alternative: Alternative = "greater"
    aug_alternative: Alternative = "less"
    permutations: int = Field(999, ge=19, le=9999)
    sign_flips: int = Field(9999, ge=19, le=99_999)

    @property
    def alternatives(self) -> dict[str, Alternative]:
        return {"slope": self.slope_alternative, "aug": self.aug_alternative}

    def without_unstated_predictions(self) -> Self:
        """Two-sided for each measure whose direction the user did not set: the defaults are the paper's predictions."""
        unstated = {"slope_alternative", "aug_alternative"} - self.model_fields_set
        return self.model_copy(update=dict.fromkeys(unstated, "two-sided"))
