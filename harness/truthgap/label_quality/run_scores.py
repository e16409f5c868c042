"""From a training run's margins to the scores of an audit, alone or together with those from the features."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from truthgap.label_quality.base_models import Indices, as_probs, one_hot
from truthgap.label_quality.scores import FLAG_ABOVE, LabelScores, flags

# The log-odds of a wrong label, for a standard deviation of `aum`. On the development datasets, 1 to 2 fit best.
SLOPE = 2.0
SUGGESTED_SHARE = 0.8  # of a suspect's doubt, which goes to the label that the run suggests
_SUREST = 1e-6


def score_run(
    aum: NDArray[np.float64], suggested: Indices, given: Indices, n_classes: int, held_out: LabelScores | None = None
) -> LabelScores:
    """`aum` is NaN for a row that the run never saw, and `suggested` is -1 for a class that is not judged.

    Alone, the scores keep the run's order, and flag the rows for which it suggests another label. With scores from
    `held_out` predictions, a row that has both gets the mean of their log-odds.
    """
    judged, own = given >= 0, one_hot(given, n_classes)
    seen = judged & ~np.isnan(aum)
    log_odds = _log_odds(aum[seen], int(np.sum(suggested[seen] != given[seen])))
    destinations = _among_others(
        one_hot(suggested, n_classes) * SUGGESTED_SHARE + (1 - SUGGESTED_SHARE) / n_classes, own
    )
    if held_out and held_out.has_signal:
        log_odds = (log_odds + logit(held_out.score[seen].clip(_SUREST, 1 - _SUREST))) / 2
        destinations = (destinations + _among_others(held_out.true, own)) / 2

    score = held_out.score.copy() if held_out else np.full(len(given), np.nan)
    score[seen] = expit(log_odds)
    true = held_out.true.copy() if held_out else np.full(own.shape, 1 / n_classes)
    true[seen] = own[seen] * (1 - score[seen, None]) + destinations[seen] * score[seen, None]
    flagged, suggested, spared = flags(true, given)
    prior = held_out.prior if held_out and held_out.has_signal else true
    agreement = float(np.mean(prior.argmax(axis=1) == given, where=judged))
    return LabelScores(score, flagged, suggested, true, prior, float(score[judged].mean()), agreement, True, spared)


def _log_odds(aum: NDArray[np.float64], n_suspects: int) -> NDArray[np.float64]:
    """A line in `aum` that crosses the flag's threshold just past the last suspect, or at zero if there is none."""
    ranked = np.sort(aum)
    border = ranked[n_suspects - 1 : n_suspects + 1].mean() if n_suspects else min(0, ranked[0] - _SUREST)
    return logit(FLAG_ABOVE) + SLOPE * (border - aum) / (aum.std() or 1)


def _among_others(weights: NDArray[np.floating], own: NDArray[np.float32]) -> NDArray[np.float64]:
    others = as_probs(weights, least=1e-12) * (1 - own)
    return others / others.sum(axis=1, keepdims=True)
