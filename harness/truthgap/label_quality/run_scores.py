"""From a training run's margins to the scores of an audit, alone or together with those from the features."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from truthgap.label_quality.base_models import Indices, as_probs, one_hot
from truthgap.label_quality.scores import FLAG_ABOVE, LabelScores, flags

# The log-odds of a wrong label, for a standard deviation of `aum`. On the development datasets, 1 to 2 fit best.
SLOPE = 2.0
SUGGESTED_SHARE = 0.8  # of a suspect's doubt, which goes to the label that the run suggests
# Held-out predictions rank better than a run that had the same features. So the run's weight is a multiple of its lead
# over them in agreeing with the labels, within limits: for columns that show a signal, and for those that show none.
WEIGHT_BESIDE_SIGNAL, WEIGHT_BESIDE_NONE = (2, 0.1, 0.5), (4, 0.25, 1.0)
_SUREST = 1e-6


def score_run(
    aum: NDArray[np.float64], suggested: Indices, given: Indices, n_classes: int, held_out: LabelScores | None = None
) -> LabelScores:
    """`aum` is NaN for a row that the run never saw, and `suggested` is -1 for a class that is not judged.

    Alone, the scores keep the run's order, and flag the rows for which it suggests another label. With scores from
    `held_out` predictions, a row that has both gets a weighted mean of their log-odds.
    """
    judged, own = given >= 0, one_hot(given, n_classes)
    seen = judged & ~np.isnan(aum)
    n_suspects = int(np.sum(suggested[seen] != given[seen]))
    log_odds = _log_odds(aum[seen], n_suspects)
    destinations = _among_others(
        one_hot(suggested, n_classes) * SUGGESTED_SHARE + (1 - SUGGESTED_SHARE) / n_classes, own
    )
    if held_out:
        weight = _run_weight(n_suspects / seen.sum(), held_out)
        of_columns = logit(held_out.score[seen].clip(_SUREST, 1 - _SUREST))
        if held_out.has_signal:
            log_odds = weight * log_odds + (1 - weight) * of_columns
            destinations = weight * destinations + (1 - weight) * _among_others(held_out.true, own)
        elif weight < 1:  # their scores are only an order, so the run says how many rows are flagged
            blend = weight * log_odds + (1 - weight) * SLOPE * of_columns / (of_columns.std() or 1)
            log_odds[np.argsort(blend, kind="stable")] = np.sort(log_odds)

    score = held_out.score.copy() if held_out else np.full(len(given), np.nan)
    score[seen] = expit(log_odds)
    true = held_out.true.copy() if held_out else np.full(own.shape, 1 / n_classes)
    true[seen] = own[seen] * (1 - score[seen, None]) + destinations[seen] * score[seen, None]
    # Where most rows are suspects, they are the top of the run's table, and a class that is full of them is no oddity.
    may_spare = n_suspects <= judged.sum() / 2
    flagged, suggested, spared = flags(true, given, asked=not may_spare)
    prior = held_out.prior if held_out and held_out.has_signal else true
    agreement = float(np.mean(prior.argmax(axis=1) == given, where=judged))
    rate = float(score[judged].mean())
    return LabelScores(score, flagged, suggested, true, prior, rate, agreement, True, spared, may_spare)


def _run_weight(share_of_suspects: float, held_out: LabelScores) -> float:
    slope, least, most = WEIGHT_BESIDE_SIGNAL if held_out.has_signal else WEIGHT_BESIDE_NONE
    if share_of_suspects > 0.5:  # the top of a table, which does not show how well the run agreed
        return most
    return float(np.clip(slope * (1 - share_of_suspects - held_out.agreement), least, most))


def _log_odds(aum: NDArray[np.float64], n_suspects: int) -> NDArray[np.float64]:
    """A line in `aum` that crosses the flag's threshold past the last suspect: at zero, if none or all are."""
    ranked = np.sort(aum)
    if not n_suspects:
        border = min(0, ranked[0] - _SUREST)
    elif n_suspects == len(aum):
        border = max(0, ranked[-1] + _SUREST)
    else:
        border = ranked[n_suspects - 1 : n_suspects + 1].mean()
    return logit(FLAG_ABOVE) + SLOPE * (border - aum) / (aum.std() or 1)


def _among_others(weights: NDArray[np.floating], own: NDArray[np.float32]) -> NDArray[np.float64]:
    others = as_probs(weights, least=1e-12) * (1 - own)
    return others / others.sum(axis=1, keepdims=True)
