"""What one epoch's training pass shows of a network, without true labels."""

from math import nan
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from truthgap.label_quality.shared_gain import Slopes

# A network that has not learnt yet disagrees too: it gives one class for all rows, or is wrong where it is surest.
MAX_OF_ONE_CLASS, MAX_SURE_DISAGREEMENT = 0.98, 0.5
# Hard rows lie near a border, and wrong labels anywhere. So a network disputes wrong labels even in its surest half:
# at least this often, and at least `MIN_SURE_RATIO` as often as in all rows.
MIN_SURE_DISAGREEMENT, MIN_SURE_RATIO = 0.02, 0.3
# A firm dispute has this ratio. Few hard rows reach into that half less than many do, so where few rows are in dispute,
# the slope times their share is enough.
FIRM_RATIO, FIRM_SLOPE = 0.6, 1.75
# Weights jitter from step to step, so only the visits beside an epoch's end show those that a checkpoint would hold.
# A visit's weight falls by e over so many steps, and so many made-up visits pull the mean toward the whole epoch's.
BORDER_STEPS, BORDER_PRIOR = 3, 32
SLIP_SHARPNESS = 3  # a margin of 1 is as good as certain


class Seen(NamedTuple):
    """Of each row that an epoch visited, at its latest visit."""

    labels: NDArray[np.integer]
    predicted: NDArray[np.integer]
    predicted_before: NDArray[np.integer]  # in an earlier epoch, and negative if there was none
    certainty: NDArray[np.floating]  # the predicted class's probability
    probs: NDArray[np.floating]  # the given label's, in the mean over the epoch's visits
    margins: NDArray[np.floating]
    aum: NDArray[np.floating]
    confidences: NDArray[np.floating]  # the mean of `probs` over the epochs so far
    steps: NDArray[np.integer]  # of the run


class Epoch(NamedTuple):
    """Shares of the rows that an epoch visited, and their means. NaN where there are none to count."""

    n_rows: int = 0
    prediction_changes: float = nan  # of those visited before too: predicted otherwise than then
    agreement: float = nan  # predicted as their given label
    sure_disagreement: float = nan  # of the half with the surest predictions: not predicted as their given label
    commonest_class: float = nan  # predicted as the class that is predicted most
    confidence: float = nan  # the probability of the given label
    shared_gain: float = nan  # what an epoch of training on other rows adds to that
    shared_gain_error: float = nan
    dispute: float = nan  # by how much the predicted class's probability exceeds the given label's
    surest_disagreement: float = nan  # of the surest quarter
    confidence_spread: float = nan  # the standard deviation over the rows
    certainty_lead: float = nan  # of the rows predicted as given over the others, in standard deviations
    chance_agreement: float = nan  # if the same predictions were dealt to the rows at random
    class_mismatch: float = nan  # the predictions that would have to change for each class to have its given share
    class_dispute_spread: float = nan  # the standard deviation of the disagreement between the predicted classes
    margin_size: float = nan  # the mean of the absolute margins
    margin_skew: float = nan
    near_border: float = nan  # the mean of exp(-2 |margin| / margin_size)
    opening_slip: float = nan  # how much more the first steps' rows go against their own `aum` than all rows do
    closing_slip: float = nan  # and the last steps'
    fading: float = nan  # of what rows gained from their own earlier steps
    suspects_gain: float = nan  # of the quarter with the lowest `aum`: the given label's probability, less its mean
    suspects_losing: float = nan  # of those, the share for which that is negative
    catching_up: float = nan  # the correlation of the margin's lead over `aum` with how low `aum` is

    @classmethod
    def of(cls, seen: Seen, slopes: Slopes) -> Self:
        labels, predicted, predicted_before, certainty, probs, *_ = seen
        if not (n_rows := len(labels)):
            return cls()
        is_compared, differs = predicted_before >= 0, predicted != labels
        sure, surest = (certainty >= least for least in np.quantile(certainty, [0.5, 0.75]))
        n_classes = int(max(labels.max(), predicted.max())) + 1
        given_shares, predicted_shares = (
            np.bincount(each, minlength=n_classes) / n_rows for each in (labels, predicted)
        )
        lead = 0.0
        if differs.any() and not differs.all():
            lead = (certainty[~differs].mean() - certainty[differs].mean()) / (certainty.std() + 1e-6)
        measures = {
            "prediction_changes": np.mean(predicted != predicted_before, where=is_compared)
            if is_compared.any()
            else nan,
            "agreement": np.mean(~differs),
            "sure_disagreement": np.mean(differs, where=sure),
            "commonest_class": predicted_shares.max(),
            "confidence": probs.mean(dtype=np.float64),
            "dispute": (certainty[differs] - probs[differs]).clip(min=0).sum() / n_rows,
            "surest_disagreement": np.mean(differs, where=surest),
            "confidence_spread": probs.std(),
            "certainty_lead": lead,
            "chance_agreement": given_shares @ predicted_shares,
            "class_mismatch": np.abs(given_shares - predicted_shares).sum() / 2,
            "class_dispute_spread": _spread_between(predicted, differs),
        }
        measures |= slopes._asdict() | _shape(seen.margins) | _drift(seen) | _slips(seen)
        return cls(n_rows, **{name: float(value) for name, value in measures.items()})

    # These also take an `Epoch` whose fields are arrays, with a value for each epoch.

    @property
    def disputes_labels(self) -> NDArray[np.bool_]:
        """Whether its disagreement could be that of wrong labels."""
        return self._disputes_by(MIN_SURE_RATIO)

    @property
    def disputes_firmly(self) -> NDArray[np.bool_]:
        return self._disputes_by(np.minimum(FIRM_RATIO, FIRM_SLOPE * (1 - self.agreement)))

    def _disputes_by(self, ratio: float) -> NDArray[np.bool_]:
        least = np.maximum(MIN_SURE_DISAGREEMENT, ratio * (1 - self.agreement))
        has_learnt = (self.commonest_class < MAX_OF_ONE_CLASS) & (self.sure_disagreement <= MAX_SURE_DISAGREEMENT)
        return np.asarray(has_learnt & (self.sure_disagreement >= least))


def _spread_between(classes: NDArray[np.integer], differs: NDArray[np.bool_]) -> float:
    """Random errors are disputed alike in every predicted class, and hard rows are not."""
    sizes = np.bincount(classes)
    shares = np.bincount(classes[differs], minlength=len(sizes)) / sizes.clip(min=1)
    return float(np.sqrt(np.average((shares - differs.mean()) ** 2, weights=sizes)))


def _shape(margins: NDArray[np.floating]) -> dict[str, float]:
    """Wrong labels make a second hump of margins, where hard rows make a tail."""
    size = np.abs(margins).mean(dtype=np.float64)
    relative = margins / float(size + 1e-6)
    near_border = np.exp(-2 * np.abs(relative)).mean()
    relative -= relative.mean()
    skew = np.mean(np.square(relative) * relative) / (relative.std() ** 3 + 1e-6)
    return {"margin_size": size, "margin_skew": skew, "near_border": near_border}


def _drift(seen: Seen) -> dict[str, float]:
    """Memorising lifts each disputed row by its own steps. A rule lifts some far, and pushes others down."""
    is_suspect = seen.aum <= np.quantile(seen.aum, 0.25)
    gains = seen.probs[is_suspect] - seen.confidences[is_suspect]
    lowness, leads = _standard(-seen.aum), _standard(seen.margins - seen.aum)
    return {
        "suspects_gain": gains.mean(),
        "suspects_losing": np.mean(gains < 0),
        "catching_up": np.mean(lowness * leads),
    }


def _standard(values: NDArray[np.floating]) -> NDArray[np.floating]:
    values = values / float(np.abs(values).max() + 1e-6)  # or else the squares of masked logits overflow
    return (values - values.mean()) / (values.std() + 1e-6)


def _slips(seen: Seen) -> dict[str, float]:
    usual = np.tanh(SLIP_SHARPNESS * seen.aum)
    slips = usual * (usual - np.tanh(SLIP_SHARPNESS * seen.margins))
    slips -= slips.mean()

    def near(step: int) -> float:
        weights = np.exp(np.abs(seen.steps - step).astype(np.float32) / -BORDER_STEPS)
        return float(weights @ slips / (weights.sum() + BORDER_PRIOR))

    return {"opening_slip": near(seen.steps.min()), "closing_slip": near(seen.steps.max())}
