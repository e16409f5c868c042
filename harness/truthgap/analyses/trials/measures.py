"""What every study of choices measures: win-stay and lose-shift, and the two nulls of the gap."""

from math import nan

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truthgap.base.hashing import generator
from truthgap.metrics import gap
from truthgap.stats import ANY, NOT_NEGATIVE, SHARE, SIGNED_SHARE, Range

Floats = NDArray[np.float64]

_RANGES = {
    SHARE: (
        *("accuracy", "noise_rate", "win_stay", "lose_shift", "later_perseveration"),
        *("auroc", "update_frequency", "alpha", "alpha_gain", "alpha_loss", "decay", "counterfactual", "hazard"),
    ),
    NOT_NEGATIVE: ("aug_pos", "aug", "t_recovery", "rt_median", "error", "beta"),
    SIGNED_SHARE: ("commitment", "accuracy_effect"),
}


def get_range(key: str) -> Range:
    """Where the values of a measure can lie. Its key may start with a task or a model: `plain_alpha`."""
    endings = {within: tuple(f"_{name}" for name in names) for within, names in _RANGES.items()}
    return next((within for within in endings if f"_{key}".replace(".", "_").endswith(endings[within])), ANY)


def stays(choice: ArrayLike, next_choice: ArrayLike, reward: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each rewarded choice was repeated, and each unrewarded one. `next_choice` is NaN at a session's end."""
    following, outcome = np.asarray(next_choice, dtype=float), np.asarray(reward)
    is_followed, stayed = ~np.isnan(following), following == np.asarray(choice)
    return stayed[is_followed & (outcome == 1)], stayed[is_followed & (outcome == 0)]


def stay_and_shift(choice: ArrayLike, next_choice: ArrayLike, reward: ArrayLike) -> tuple[float, float]:
    """Win-stay and lose-shift: the shares of rewarded choices that are repeated, and of the others that are changed."""
    after_win, after_loss = stays(choice, next_choice, reward)
    win_stay = float(after_win.mean()) if len(after_win) else nan
    lose_shift = float((~after_loss).mean()) if len(after_loss) else nan
    return win_stay, lose_shift


# --- Each null returns reward minus accuracy, shape (draws, trials). A session seeds its own draws, so they depend
# neither on its name nor on who else is analysed.


def chance_null(correct: Floats, reward: Floats, draws: int) -> Floats:
    """The trials in random order: nothing is tied to a moment of the session any more."""
    return generator("chance", correct, reward).permuted(np.tile(gap(reward, correct), (draws, 1)), axis=1)


def accuracy_null(correct: Floats, reward: Floats, draws: int) -> Floats:
    """The same choices, with rewards shuffled among the correct trials and among the wrong ones."""
    rng = generator("accuracy", correct, reward)
    shuffled = np.tile(reward, (draws, 1))
    for alike in (correct == 1, correct == 0):
        shuffled[:, alike] = rng.permuted(shuffled[:, alike], axis=1)
    return gap(shuffled, correct)
