"""The epoch to stop at, from what a run's training pass shows of its own rows.

A network that has learnt the pattern and not yet the wrong labels disputes those most firmly. That epoch is the turn,
and a small network rates each epoch's merit as one. Runs on clean labels have turns too, where a network rests before
it learns something harder, and no single curve tells the two apart. So a second one, the judge, reads the curves around
the turn and says whether memorising followed. benchmarks/dynamics_fit.py fits both; docs/dynamics.md says on what.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truthgap.label_quality.epoch import MAX_OF_ONE_CLASS, Epoch

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Curves = dict[str, Floats]  # a value for each epoch
Network = Mapping[str, Floats]  # of one hidden layer
Weights = Mapping[str, Network]  # of the `merit` and the `judge`

PATIENCE, NO_TURN = 5, -1
WEIGHTS_FILE = "stopping_weights.json"

# A network starts on the commonest class, and so disputes the others. It is still on its way while its predictions
# miss the classes' shares by so much, and rows gain so much from each other.
STARTING_MISMATCH, STARTING_GAIN = 0.1, 0.04
# Added to the fitted merit, so that in a run unlike any of the fit, a firm and calm dispute still decides.
DISPUTE_WEIGHT, CHANGES_WEIGHT = 40, -15

# The judge is asked only where these hold, so that it cannot stop a run that is plainly not memorising.
MIN_AGREEMENT_GAIN = 0.03  # since the turn
# While its predictions churn, a network's weights are noisy, and later epochs gain by calming them, as in a
# convolutional network with a decaying rate. So in one of so many epochs after the turn, at most this share may change.
SETTLING_EPOCHS, MAX_SETTLED_CHANGES = 3, 0.2
# Of the confidence gained since the turn, at least this share must be the rows' own, and not owed to each other.
MIN_OWN_SHARE = 0.25
# And if they have at any time gained this much from each other, the network was still learning the pattern.
MAX_SHARED_RISE = 0.15
# Unshuffled rows show no shared gain. Then the dispute must last so many epochs, as one over a pattern seldom does.
LASTING_EPOCHS = 4

# The judge learns from single moments, but is asked after every epoch. So its log-odds must exceed a margin.
MARGIN = 2
# After a firm dispute, what the rows cost each other lowers that, if its error is small. Only a little, since they do
# so too as a network slowly learns the exceptions to a rule.
MAX_SHARED_ERROR, SHARED_LOSS_WEIGHT, LEAST_MARGIN = 0.02, 4, 1
# The judge counts harm to a clean run three times, so about here a stop is as likely to gain as to cost.
EVEN_ODDS = -1

# The curves that both networks read. They see none further than so many deviations out.
READ = (
    *("root_changes", "agreement", "confidence", "root_dispute", "commonest_class", "sure_ratio", "surest_ratio"),
    *("confidence_spread", "certainty_lead", "kappa", "class_mismatch"),
)
# These tell wrong labels from hard rows, and add nothing to the choice of a turn.
JUDGED = (
    *(*READ, "class_dispute_ratio", "log_margin", "margin_skew", "near_border"),
    *("suspects_gain", "suspects_losing", "catching_up"),
)
MAX_DEVIATIONS = 4

# Without a stop, a run is still suspicious if it disputed labels firmly in so many epochs, and then fitted so many.
# Any dispute will do if its rows came to cost each other so much confidence.
MIN_DISPUTING_EPOCHS, MIN_GIVEN_IN, MIN_SHARED_LOSS = 3, 0.1, 0.3


class Stop(NamedTuple):
    """Epochs count from 1."""

    epoch: int | None = None  # once it is found, later epochs change nothing
    candidates: tuple[int, ...] = ()  # of the epochs before the last, those that are or may yet become the stop
    doubtful: int | None = None  # without a stop, a turn that only a look at the suspects' labels can decide on

    @property
    def turn(self) -> int | None:
        """The epoch to keep if the suspects' labels are wrong."""
        return self.epoch or self.doubtful


def find_stop(epochs: Sequence[Epoch], patience: int = PATIENCE, weights: Weights | None = None) -> Stop:
    """The first turn that has stood for `patience` epochs, and that the judge finds memorising to have followed."""
    numbers = [number for number, epoch in enumerate(epochs, 1) if epoch.n_rows]
    if len(numbers) < 2:
        return Stop()
    weights, curves = weights or fitted_weights(), as_curves([epochs[number - 1] for number in numbers])
    turns = turns_so_far(curves, weights["merit"])
    moments = moments_to_judge(curves, turns, patience)
    log_odds = output(weights["judge"], evidence(curves, turns[moments], moments))
    if (is_memorising := log_odds > margins(curves, turns[moments], moments)).any():
        stop = numbers[turns[moments[is_memorising.argmax()]]]
        return Stop(stop, (stop,))
    if turns[-1] == NO_TURN:
        return Stop()
    turn, is_doubtful = numbers[turns[-1]], (log_odds[moments == len(numbers) - 1] > EVEN_ODDS).any()
    return Stop(None, (turn,), turn if is_doubtful else None)


@cache
def fitted_weights() -> Weights:
    stored = json.loads((files(__package__) / WEIGHTS_FILE).read_bytes())
    return {role: {name: np.array(values) for name, values in network.items()} for role, network in stored.items()}


def as_curves(epochs: Sequence[Epoch]) -> Curves:
    """The epochs' fields, and what follows from them. None depends on a later epoch."""
    whole = Epoch._make(np.fromiter(chain.from_iterable(epochs), float).reshape(len(epochs), -1).T)
    curves: Curves = whole._asdict()
    changes = np.nan_to_num(curves["prediction_changes"], nan=1)
    disagreement = 1.02 - curves["agreement"]  # never zero
    number = np.arange(1, len(epochs) + 1)
    return curves | {
        "disputes_labels": 1.0 * whole.disputes_labels,
        "disputes_firmly": 1.0 * whole.disputes_firmly,
        "changes": changes,
        "root_changes": np.sqrt(changes),
        "root_dispute": np.sqrt(curves["dispute"]),
        "sure_ratio": curves["sure_disagreement"] / disagreement,
        "surest_ratio": curves["surest_disagreement"] / disagreement,
        "class_dispute_ratio": curves["class_dispute_spread"] / disagreement,
        "log_margin": np.log(curves["margin_size"] + 0.01),
        "kappa": (curves["agreement"] - curves["chance_agreement"]) / (1.01 - curves["chance_agreement"]),
        "log_epoch": np.log(number),
        "shared": np.nancumsum(curves["shared_gain"]),
        "faded": np.nancumsum(curves["fading"]),
        "own": curves["confidence"] - np.nancumsum(curves["shared_gain"]),
        "shared_error": np.sqrt(np.nancumsum(curves["shared_gain_error"] ** 2) / number),
    }


def merit_terms(curves: Curves) -> Floats:
    """Shape (epochs but the last, terms). An epoch's final weights show best in the pass that follows it."""
    own = [curves[name][:-1] for name in (*READ, "shared", "log_epoch", "closing_slip")]
    following = [curves[name][1:] for name in (*READ, "shared", "shared_error", "dispute", "changes", "opening_slip")]
    return np.column_stack([*own, *following])


def may_be_turn(curves: Curves) -> NDArray[np.bool_]:
    """Of the epochs but the last. A first pass begins with random weights, so only the next shows a one-class model."""
    is_gaining = curves["shared_gain"] - curves["shared_gain_error"] > STARTING_GAIN
    is_starting = is_gaining & (curves["class_mismatch"] > STARTING_MISMATCH)
    is_starting |= curves["commonest_class"] >= MAX_OF_ONE_CLASS
    return np.asarray((curves["disputes_labels"][:-1] > 0) & ~is_starting[1:])


def turns_so_far(curves: Curves, merit: Network) -> Indices:
    """After each epoch, the index of the earlier one with most merit, of those that dispute labels."""
    plain = DISPUTE_WEIGHT * curves["dispute"][1:] + CHANGES_WEIGHT * curves["changes"][1:]
    merits = np.nan_to_num(output(merit, merit_terms(curves)) + plain, nan=-np.inf, neginf=-np.inf)
    merits[~may_be_turn(curves)] = -np.inf
    is_record = merits > np.maximum.accumulate(np.r_[-np.inf, merits[:-1]])
    return np.maximum.accumulate(np.r_[NO_TURN, np.where(is_record, np.arange(len(merits)), NO_TURN)])


def moments_to_judge(curves: Curves, turns: Indices, patience: int = PATIENCE) -> Indices:
    """The epochs by which the turn has stood long enough, the predictions have settled, and rows are memorised."""
    now = np.flatnonzero((turns != NO_TURN) & (np.arange(len(turns)) - turns > patience))
    settling = np.minimum(turns[now] + np.arange(1, SETTLING_EPOCHS + 1)[:, None], now)
    has_settled = curves["changes"][settling].min(axis=0) <= MAX_SETTLED_CHANGES
    gained = [curves[name][now] - curves[name][turns[now]] for name in ("agreement", "confidence", "own")]
    agreement, confidence, own = gained
    doubt = _shared_error_since(curves, turns[now], now)  # of which the run has the benefit
    shared_rise = _most_since(curves["shared"], turns[now], now, lambda since: since - since[0])
    is_own = (own + doubt >= MIN_OWN_SHARE * confidence) & (shared_rise - doubt < MAX_SHARED_RISE)
    lasts = (doubt > 0) | (curves["disputes_labels"][np.minimum(turns[now] + LASTING_EPOCHS, now)] > 0)
    return now[has_settled & (agreement >= MIN_AGREEMENT_GAIN) & is_own & lasts]


def margins(curves: Curves, turns: Indices, now: Indices) -> Floats:
    shared_loss = curves["shared"][turns] - curves["shared"][now]  # none without a shuffle
    is_plain = (curves["disputes_firmly"][turns] > 0) & (curves["shared_error"][now] < MAX_SHARED_ERROR)
    return np.asarray((MARGIN - SHARED_LOSS_WEIGHT * shared_loss * is_plain).clip(LEAST_MARGIN, MARGIN))


def evidence(curves: Curves, turns: Indices, now: Indices) -> Floats:
    """Shape (moments, terms): the curves at each turn, in the next epoch, over the next five, and now."""
    soon, shared = np.minimum(turns + PATIENCE, now), curves["shared"]
    terms = [curves["log_epoch"][turns], curves["log_epoch"][now], curves["shared_error"][now]]
    terms += [shared[turns], shared[soon] - shared[turns], shared[now] - shared[turns]]
    faded = curves["faded"][now] - curves["faded"][turns]
    terms += [faded, faded / (now - turns), faded / (_shared_error_since(curves, turns, now) + 1e-6)]
    # A network that finds something new to learn, as when its layers are unfrozen, stirs again.
    terms += [_rise_since(shared, turns, now), _rise_since(curves["root_changes"], turns + 1, now)]
    for curve in (curves[name] for name in JUDGED):
        sums = np.nancumsum(curve)
        terms += [curve[turns], curve[turns + 1], (sums[soon] - sums[turns]) / (soon - turns), curve[now]]
    return np.column_stack(terms)


def _shared_error_since(curves: Curves, starts: Indices, now: Indices) -> Floats:
    """The standard error of the shared gains' sum between each start and now."""
    return np.asarray(curves["shared_error"][now] * np.sqrt(now - starts))


def _rise_since(curve: Floats, starts: Indices, now: Indices) -> Floats:
    """The most that the curve has risen, from any epoch to a later one, between each start and now."""
    return _most_since(curve, starts, now, lambda since: since - np.minimum.accumulate(since))


def _most_since(curve: Floats, starts: Indices, now: Indices, measure: Callable[[Floats], Floats]) -> Floats:
    """The highest value up to now of a measure, which gets the curve from each start on."""
    most = np.empty(len(now))
    for start in np.unique(starts):
        most[starts == start] = np.maximum.accumulate(measure(curve[start:]))[now[starts == start] - start]
    return most


def output(network: Network, terms: Floats) -> Floats:
    """The merit of each epoch, or the judge's log-odds that stopping at the turn gains more than it risks."""
    standard = ((terms - network["means"]) / network["deviations"]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    hidden = np.tanh(standard @ network["hidden"] + network["biases"])
    return np.asarray(hidden @ network["output"] + standard @ network["direct"] + network["offset"])


def share_given_in(epochs: Sequence[Epoch]) -> float | None:
    """Of the labels, those that the network kept disputing and then fitted, if many. It may have missed its stop."""
    curves = as_curves(epochs)
    shared_loss, error = curves["shared"].max() - curves["shared"][-1], curves["shared_error"][-1] * len(epochs) ** 0.5
    is_costly = shared_loss > MIN_SHARED_LOSS + 2 * error
    agreements = np.sort(curves["agreement"][curves["disputes_labels" if is_costly else "disputes_firmly"] > 0])
    if len(agreements) < MIN_DISPUTING_EPOCHS:
        return None
    last = next(epoch for epoch in reversed(epochs) if epoch.n_rows)
    share = float(last.agreement - agreements[-MIN_DISPUTING_EPOCHS])
    return share if share >= MIN_GIVEN_IN else None


def min_epochs(patience: int) -> int:
    """That a run needs to be sure of a turn: that epoch, the one that shows its weights, and the patience."""
    return 2 + patience
