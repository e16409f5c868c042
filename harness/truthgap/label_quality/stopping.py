"""The epoch to stop at, from what a run's training pass shows of its own rows.

There are two ways to find the turn from learning to memorising. Where rows are shuffled, it is where they stop gaining
from each other (`shared_gain.py`). Otherwise it is a minimum of the prediction changes (after Label Wave, 2024).
Runs on clean labels have such turns too, so one counts only if the network disputed labels there, and then memorised.
docs/dynamics.md says on which runs the thresholds were chosen.
"""

from collections.abc import Iterator, Sequence
from math import inf, isnan, nan, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

PATIENCE = 5
# A network that has not learnt yet rests too: it gives one class for all rows, or is wrong where it is surest.
MAX_OF_ONE_CLASS, MAX_SURE_DISAGREEMENT = 0.98, 0.45
# Hard rows lie near a border, and wrong labels anywhere. So a network disputes wrong labels even where it is surest:
# in its surest half at least this often, and at least `MAX_SURE_RATIO` as often as in all rows. Few hard rows reach
# into that half less than many do, so below that the ratio asked for is `SURE_SLOPE` times the share in dispute.
MIN_SURE_DISAGREEMENT, MAX_SURE_RATIO, SURE_SLOPE = 0.02, 0.65, 3.0

# An epoch's merit is the shared gain so far, less these multiples of its confidence and of the changes that follow it.
# So an epoch helps if that share of its gain in confidence is shared, and weights that have not settled count for less.
CONFIDENCE_WEIGHT, CHANGES_WEIGHT = 0.4, 0.5
# If a later epoch that disputes no labels has so much more merit, learning went on. A network that only grows surer of
# what it knows earns some too, so that epoch's gain in confidence is charged at a higher rate.
MAX_FORGONE_MERIT, SHARPENING_WEIGHT = 0.03, 0.1
MIN_ORDER_EVIDENCE = 3.0  # standard deviations by which the shared gains must exceed chance, to be used
MIN_FALL = 0.1  # of the changes, for a new minimum. A smaller fall is a plateau's wobble
# A slow learner's predictions rest too, and it disputes labels, while its confidence is still gathering pace. Wrong
# labels cap the confidence. So without the order, some epoch that disputes labels must show it levelling off: its pace
# in the last third of the epochs until then is at most this share of its pace in all of them.
MAX_LEVELLED_PACE = 0.6
# A minimum came before the learning if a later epoch fits this much more of the labels, and still disputes the rest.
MAX_DISPUTING_RISE = 0.2

# While its predictions churn, a network's weights are noisy, and later epochs gain by calming them, as in a
# convolutional network with a decaying rate. So in one of so many epochs after the turn, at most this share may change.
SETTLING_EPOCHS, MAX_SETTLED_CHANGES = 3, 0.2

# After the turn, more labels must get fitted, and the rows must gain confidence that they do not owe to each other.
# A slow learner's plateau passes every other test. Where the order does not show what they owe, more is asked.
MIN_AGREEMENT_GAIN, MIN_OWN_GAIN, MIN_WHOLE_GAIN = 0.05, 0.12, 0.15

# Without a stop, a run is still suspicious if it disputed labels in so many epochs, and then fitted so many.
# That only draws a warning, so a weaker dispute counts: by this ratio and slope.
MIN_DISPUTING_EPOCHS, MIN_GIVEN_IN, WEAK_DISPUTE = 3, 0.1, (0.6, 1.75)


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

    @classmethod
    def of(
        cls,
        labels: NDArray[np.integer],
        predicted: NDArray[np.integer],
        predicted_before: NDArray[np.integer],
        certainty: NDArray[np.floating],
        probs: NDArray[np.floating],
        shared_gain: tuple[float, float],
    ) -> Self:
        """`predicted_before` is negative for a row's first visit."""
        if not len(labels):
            return cls()
        is_compared, is_sure = predicted_before >= 0, certainty >= np.median(certainty)
        return cls(
            len(labels),
            float(np.mean(predicted != predicted_before, where=is_compared)) if is_compared.any() else nan,
            float(np.mean(predicted == labels)),
            float(np.mean(predicted != labels, where=is_sure)),
            float(np.bincount(predicted).max() / len(labels)),
            float(probs.mean(dtype=np.float64)),
            *shared_gain,
        )

    @property
    def has_learnt(self) -> bool:
        return self.commonest_class < MAX_OF_ONE_CLASS and self.sure_disagreement <= MAX_SURE_DISAGREEMENT

    @property
    def disputes_labels(self) -> bool:
        """Whether its disagreement looks like wrong labels, not like hard rows."""
        return self.disputes_by(MAX_SURE_RATIO, SURE_SLOPE)

    def disputes_by(self, max_ratio: float, slope: float) -> bool:
        disagreement = 1 - self.agreement
        ratio = min(max_ratio, slope * disagreement)
        return self.has_learnt and self.sure_disagreement >= max(MIN_SURE_DISAGREEMENT, ratio * disagreement)


class Stop(NamedTuple):
    """Epochs count from 1."""

    epoch: int | None = None  # once it is found, later epochs change nothing
    candidates: tuple[int, ...] = ()  # of the epochs before the last, those that are or may yet become the stop


def find_stop(epochs: Sequence[Epoch], patience: int = PATIENCE) -> Stop:
    """The first turn that has stood for `patience` epochs, and that memorising has followed."""
    numbers = [number for number, epoch in enumerate(epochs, 1) if epoch.n_rows]
    seen = [epochs[number - 1] for number in numbers]
    shared = np.nancumsum([epoch.shared_gain for epoch in seen])
    peak = minimum = None
    findings = zip(_peaks(seen, shared), _minima(seen), _has_levelled(seen), _order_is_telling(seen), strict=False)
    for now, (peak, minimum, has_levelled, is_telling) in enumerate(findings):
        turn = peak if is_telling else minimum if has_levelled else None
        if turn is None or now - turn <= patience:
            continue
        following = seen[turn + 1 : now + 1][:SETTLING_EPOCHS]
        has_settled = any(epoch.prediction_changes <= MAX_SETTLED_CHANGES for epoch in following)
        fits_more = seen[now].agreement - seen[turn].agreement >= MIN_AGREEMENT_GAIN
        gain = seen[now].confidence - seen[turn].confidence
        has_memorised = gain - (shared[now] - shared[turn]) >= MIN_OWN_GAIN if is_telling else gain >= MIN_WHOLE_GAIN
        if has_settled and fits_more and has_memorised:
            return Stop(numbers[turn], (numbers[turn],))
    return Stop(None, tuple(numbers[turn] for turn in (peak, minimum) if turn is not None))


def _peaks(epochs: Sequence[Epoch], shared: NDArray[np.float64]) -> Iterator[int | None]:
    """After each epoch, the index of the earlier one with most merit, of those that dispute labels."""
    peak, its_merit, is_outdone = None, -inf, False
    yield None
    for index in range(len(epochs) - 1):
        epoch, following = epochs[index : index + 2]
        changes = 1 if isnan(following.prediction_changes) else following.prediction_changes
        merit = shared[index] - CONFIDENCE_WEIGHT * epoch.confidence - CHANGES_WEIGHT * changes
        if merit > its_merit and epoch.disputes_labels:
            peak, its_merit, is_outdone = index, merit, False
        elif peak is not None and epoch.has_learnt:
            sharpening = SHARPENING_WEIGHT * (epoch.confidence - epochs[peak].confidence)
            is_outdone |= merit - sharpening - its_merit > MAX_FORGONE_MERIT
        yield None if is_outdone else peak


def _minima(epochs: Sequence[Epoch]) -> Iterator[int | None]:
    """After each epoch, the index of the last that disputes labels, of those amid three with the fewest changes yet.

    Memorising can be so quiet that the changes sink on through it, to a minimum at which the dispute is over.
    """
    lowest, least, disputing = None, inf, None
    for now in range(len(epochs)):
        changes = sum(epoch.prediction_changes for epoch in epochs[now - 2 : now + 1]) / 3 if now > 1 else nan
        if not isnan(changes) and (lowest is None or changes < (1 - MIN_FALL) * least or not epochs[lowest].has_learnt):
            lowest, least = now - 1, changes
            if epochs[lowest].disputes_labels:
                disputing = lowest
        if disputing is not None and epochs[now].disputes_labels:
            has_lapsed = epochs[now].agreement - epochs[disputing].agreement > MAX_DISPUTING_RISE
            disputing = None if has_lapsed else disputing
        yield disputing


def _has_levelled(epochs: Sequence[Epoch]) -> Iterator[bool]:
    """After each epoch, whether the confidence has ever levelled off while the network disputed labels."""
    has_levelled = False
    for now, epoch in enumerate(epochs):
        if now > 1 and epoch.disputes_labels:
            third = round(now / 3)
            pace = (epoch.confidence - epochs[now - third].confidence) / third
            has_levelled |= pace <= MAX_LEVELLED_PACE * (epoch.confidence - epochs[0].confidence) / now
        yield has_levelled


def _order_is_telling(epochs: Sequence[Epoch]) -> Iterator[bool]:
    """After each epoch, whether the shared gains so far are more than chance, by a chi-squared test.

    They are not with few rows, or with logits that come from a pass of their own, in which no weight moves.
    """
    n_gains, chi_squared = 0, 0.0
    for epoch in epochs:
        if not isnan(epoch.shared_gain):
            n_gains += 1
            chi_squared += (epoch.shared_gain / epoch.shared_gain_error) ** 2
        yield chi_squared > n_gains + MIN_ORDER_EVIDENCE * sqrt(2 * n_gains)


def share_given_in(epochs: Sequence[Epoch]) -> float | None:
    """Of the labels, those that the network kept disputing and then fitted, if many. It may have missed its stop."""
    agreements = sorted(epoch.agreement for epoch in epochs if epoch.disputes_by(*WEAK_DISPUTE))
    if len(agreements) < MIN_DISPUTING_EPOCHS:
        return None
    last = next(epoch for epoch in reversed(epochs) if epoch.n_rows)
    share = last.agreement - agreements[-MIN_DISPUTING_EPOCHS]
    return share if share >= MIN_GIVEN_IN else None


def min_epochs(patience: int) -> int:
    """That a run needs to be sure of a first minimum: one without changes, three for a mean, and the patience."""
    return 4 + patience
