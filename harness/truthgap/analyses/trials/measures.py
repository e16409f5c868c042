"""What every study of choices measures: win-stay and lose-shift, and the two nulls of the gap."""

from math import nan

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truthgap.base.hashing import generator
from truthgap.metrics import gap

Floats = NDArray[np.float64]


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
