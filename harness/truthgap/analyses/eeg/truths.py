"""The paper's four readings of "the truth" on a trial, each as a label: was the choice a good one?"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.signal import lfilter

from truthgap.analyses.eeg.decoding import Floats
from truthgap.analyses.eeg.settings import Settings

TRUTHS = {"slow_average": "slow average", "expectation": "expectation", "hmm": "HMM", "rl": "RL values"}


def slow_average(feedback: ArrayLike, rate: float) -> Floats:
    """The exponential average of feedback up to and including each trial, started at its overall mean."""
    values = np.asarray(feedback, dtype=float)
    return lfilter([rate], [1, rate - 1], values - values.mean()) + values.mean()


def hmm_posterior(choice: ArrayLike, feedback: ArrayLike, *, validity: float, switch: float) -> Floats:
    """The chance that option 1 is the better one, given all trials (forward-backward).

    The better option pays with probability `validity`, the other with 1 - `validity`, and they swap with
    probability `switch` a trial. Shape (..., trials) -> the same.
    """
    favours_one = np.moveaxis(np.asarray(choice) == np.asarray(feedback), -1, 0)
    evidence = np.where(favours_one, validity / (1 - validity), (1 - validity) / validity)

    def odds_from_earlier(ratios: Floats) -> Floats:
        odds = np.ones(ratios.shape)
        for trial in range(1, len(odds)):
            seen = odds[trial - 1] * ratios[trial - 1]
            odds[trial] = ((1 - switch) * seen + switch) / (switch * seen + 1 - switch)
        return odds

    # The chain is symmetric, so the backward pass is the forward pass on the reversed trials.
    odds = odds_from_earlier(evidence) * evidence * odds_from_earlier(evidence[::-1])[::-1]
    return np.moveaxis(odds / (1 + odds), 0, -1)


def hmm_correct(choice: ArrayLike, feedback: ArrayLike, *, validity: float, switch: float) -> NDArray[np.bool_]:
    """Whether each choice was of the option that the HMM holds to be better."""
    return (hmm_posterior(choice, feedback, validity=validity, switch=switch) > 0.5) == (np.asarray(choice) == 1)


def truth_labels(trials: pd.DataFrame, option_values: Floats | None, settings: Settings) -> pd.DataFrame:
    """One person's labels under each truth; NaN where the trials lack what it needs."""
    average = slow_average(trials["feedback"], settings.slow_rate)
    labels = {"slow_average": average > np.median(average), "expectation": trials["expectation"]}
    if option_values is not None:
        choice = trials["choice"].to_numpy(dtype=int)
        steps = np.arange(len(choice))
        labels["hmm"] = hmm_correct(
            choice, trials["feedback"], validity=settings.hmm_validity, switch=settings.hmm_switch
        )
        labels["rl"] = option_values[steps, choice] > option_values[steps, 1 - choice]
    return pd.DataFrame(labels, index=trials.index).reindex(columns=list(TRUTHS)).astype(float)
