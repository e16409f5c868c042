"""Every choice that the reversal study makes, with its default."""

from typing import Annotated, Literal

from pydantic import Field

from truthgap.analyses.trials.settings import Names, Reading

Window = Annotated[int, Field(ge=1, le=200)]
Model = Literal["plain", "perseveration", "asymmetric", "decay", "counterfactual", "hidden_state"]
COMPARED = {
    "aug_pos": "AUG_pos",
    "accuracy": "Accuracy",
    "win_stay": "Win-stay",
    "lose_shift": "Lose-shift",
    "t_recovery": "Recovery time",
    "plain_alpha": "Learning rate (plain)",
    "plain_beta": "Inverse temperature (plain)",
}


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
    regressors_model: Model | None = None  # default: the one that fits best
    compared: Names = tuple(COMPARED)  # between groups and conditions: any columns of people.csv
    starts: int = Field(5, ge=1, le=50)
    simulations: int = Field(20, ge=1, le=200)  # of each person, by each model and by the ideal observer
