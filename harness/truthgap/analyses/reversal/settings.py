"""Every choice that the reversal study makes, with its default."""

from typing import Annotated, Literal

from pydantic import Field

from truthgap.analyses.trials.settings import Names, Reading
from truthgap.base.settings import Flag

Window = Annotated[int, Field(ge=1, le=200)]
# The measures of a person, by their names for readers.
MEASURES = {
    "aug_pos": "AUG_pos",
    "accuracy": "Accuracy",
    "noise_rate": "Noise rate",
    "win_stay": "Win-stay",
    "lose_shift": "Lose-shift",
    "t_recovery": "Recovery time",
    "gap_slope": "Gap slope",
    "early_gap": "Early gap",
    "later_perseveration": "Later perseveration",
    "rt_median": "Response time",
    "rt_after_loss": "Slowing after no reward",
    "rt_after_reversal": "Slowing after a reversal",
}
COMPARED = ("aug_pos", "accuracy", "win_stay", "lose_shift", "t_recovery", "rt_median")


class Settings(Reading):
    without_flags = ("columns.condition", "columns.pair")

    smoother: Literal["trailing", "gaussian"] = "trailing"
    window: Window = 8
    sigma: float = Field(2.0, gt=0, le=50)
    sensitivity_windows: tuple[Window, ...] = Field(tuple(range(4, 17)), max_length=30)
    lags_before: int = Field(8, ge=1, le=100)
    lags_after: int = Field(25, ge=2, le=200)
    early_lags: int = Field(8, ge=1, le=200)
    recovery_accuracy: float = Field(0.65, gt=0, lt=1)
    recovery_trials: int = Field(15, ge=1, le=200)
    adult_age: float = Field(18, gt=0)
    permutations: int = Field(999, ge=19, le=9999)
    fit_models: bool = True
    model: Annotated[
        Names, Flag("A learning model of your own, to fit beside the others.", metavar="FILE.py:NAME")
    ] = ()
    amounts: bool = True  # whether models learn outcomes that vary in size as amounts, or only as rewarded or not
    regressors_model: str | None = None  # default: the one that fits best
    compared: Names = ()  # any columns of people.csv. Default: `COMPARED`, and the best model's parameters
    starts: int = Field(5, ge=1, le=50)
    simulations: int = Field(20, ge=1, le=200)  # of each person, by each model and by the ideal observer
