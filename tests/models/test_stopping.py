"""The stopping epoch, on small runs that are really trained, and on planted curves. All noise is simulated."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from plain_stopping import plain_weights
from scipy.stats import skew
from sklearn.datasets import load_digits

from truthgap import TrainingDynamics
from truthgap.label_quality.epoch import Epoch, Seen
from truthgap.label_quality.shared_gain import Slopes
from truthgap.label_quality.stopping import find_stop


def test_an_epochs_measures_follow_their_definitions():
    labels, predicted, before = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [-1, 0, 1, 1]])
    certainty, probs = np.array([[0.6, 0.9, 0.8, 0.7], [0.6, 0.1, 0.8, 0.7]])
    margins, aum, steps = np.array([[1, -2, 2, 1], [9, 9, 9, 9], [0, 0, 90, 90]])
    found = Epoch.of(Seen(labels, predicted, before, certainty, probs, margins, aum, probs, steps), Slopes())._asdict()
    expected = {"prediction_changes": 1 / 3, "agreement": 0.75, "sure_disagreement": 0.5, "surest_disagreement": 1}
    expected |= {"commonest_class": 0.75, "confidence": 0.55, "dispute": 0.2}
    expected |= {"chance_agreement": 0.5, "class_mismatch": 0.25, "certainty_lead": -0.2 / certainty.std()}
    expected |= {
        "class_dispute_spread": np.std([0, 1 / 3, 1 / 3, 1 / 3]),
        "margin_size": 1.5,
        "margin_skew": skew(margins),
    }
    slips = 1 - np.tanh(3 * margins)  # the second row slips, at the epoch's start
    expected |= {
        "near_border": np.exp(-2 * abs(margins) / 1.5).mean(),
        "opening_slip": sum((slips - slips.mean())[:2]) / 34,
    }
    expected["closing_slip"] = -expected["opening_slip"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_drift_is_that_of_the_quarter_with_the_lowest_aum():
    rng, zeros = np.random.default_rng(0), np.zeros(12, int)
    aum, margins, probs = np.arange(12.0), rng.normal(size=12), np.r_[0.1, 0.5, 0.9, rng.random(9)]
    epoch = Epoch.of(Seen(zeros, zeros, zeros, probs, probs, margins, aum, np.full(12, 0.3), zeros), Slopes())
    assert (epoch.suspects_gain, epoch.suspects_losing) == pytest.approx((0.2, 1 / 3))
    assert epoch.catching_up == pytest.approx(np.corrcoef(-aum, margins - aum)[0, 1], abs=1e-4)


@pytest.mark.parametrize("half_life", [1, np.inf])
def test_a_gain_that_lasts_shows_no_fading(half_life):
    """Each visit lifts a row by 0.1, which wears off with this half-life in epochs."""
    rng, dynamics, lifts = np.random.default_rng(0), TrainingDynamics(), np.zeros(400)
    for _ in range(6):
        for rows in np.split(rng.permutation(400), 10):
            dynamics.update(rows, np.log((0.2 + lifts[rows]) / (0.8 - lifts[rows])), np.ones(40))
            lifts[rows] += 0.1
            lifts *= 0.5 ** (0.1 / half_life)
        dynamics.end_epoch()
    fading = dynamics.epochs[-1].fading
    assert fading > 0.02 if half_life == 1 else fading == pytest.approx(0, abs=1e-5)


def recovered(dynamics, accuracies):
    """Of what the last epoch loses."""
    return (accuracies[dynamics.stop_epoch - 1] - accuracies[-1]) / (accuracies.max() - accuracies[-1])


def digits_run(noise, is_shuffled=True):
    torch.manual_seed(0)
    order = torch.randperm(1797)
    x, true = (torch.tensor(each)[order] for each in load_digits(return_X_y=True))
    x, given = (x.float() - 5) / 6, (true + (torch.rand(1797) < noise) * torch.randint(1, 10, (1797,))) % 10
    return torch_run(x, given, true, 0.005, is_shuffled)


def torch_run(x, given, true, rate, is_shuffled, hidden=(256,)):
    """The dynamics of a loop on 800 rows, and each epoch's accuracy on the others."""
    layers = [torch.nn.Linear(*sizes) for sizes in pairwise([x.shape[1], *hidden, true.max() + 1])]
    network = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU())))[:-1]
    optimizer, dynamics, accuracies = torch.optim.Adam(network.parameters(), rate), TrainingDynamics(), []
    for _ in range(35):
        for rows in (torch.randperm(800) if is_shuffled else torch.arange(800)).split(80):
            dynamics.update(rows, logits := network(x[rows]), given[rows])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, given[rows]).backward()
            optimizer.step()
        dynamics.end_epoch()
        accuracies.append((network(x[800:]).argmax(dim=1) == true[800:]).float().mean().item())
    return dynamics, np.array(accuracies)


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_a_network_that_memorises_digits_is_stopped_in_time(is_shuffled):
    dynamics, accuracies = digits_run(0.4, is_shuffled)
    assert accuracies.max() > accuracies[-1] + 0.15
    assert recovered(dynamics, accuracies) > 0.8


def test_on_their_clean_labels_it_is_not_stopped():
    assert digits_run(0)[0].summary.code == "no_memorising"


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_a_clean_run_that_starts_on_the_commonest_class_is_not_stopped(is_shuffled):
    """Boards of nine fields, with a line of one kind or, half as often, of the other. The lines take some epochs."""
    torch.manual_seed(0)
    fields = torch.randint(3, (6000, 3, 3))
    first, second = (((fields == kind).all(1) | (fields == kind).all(2)).any(1) for kind in (0, 1))
    is_taken = (first ^ second) & (first | (torch.rand(6000) < 0.5))
    x, true = torch.eye(3)[fields[is_taken]].flatten(1), first[is_taken].long()
    dynamics, accuracies = torch_run(x, true, true, 0.001, is_shuffled)
    assert dynamics.epochs[0].disputes_labels
    assert accuracies[-1] > accuracies[0] + 0.15
    assert dynamics.stop_epoch is None
    assert find_stop(dynamics.epochs, weights=plain_weights()).epoch is None  # whatever a later fit makes of it


@pytest.mark.parametrize("is_shuffled", [True, False])
@pytest.mark.parametrize(
    "is_exception",
    [
        pytest.param(lambda x: x[:, 1:4].prod(dim=1) > 0.3, id="product"),
        pytest.param(
            lambda x: (4 * x[:, 1]).sin() > 0.7,
            id="wave",
            marks=pytest.mark.xfail(raises=AssertionError, reason="a known fault: it is stopped, see docs/dynamics.md"),
        ),
    ],
)
def test_a_clean_run_that_slowly_learns_the_exceptions_to_a_rule_is_not_stopped(is_exception, is_shuffled):
    torch.manual_seed(0)
    x = torch.randn(3000, 5)
    true = ((x[:, 0] > 0) ^ is_exception(x)).long()
    dynamics, accuracies = torch_run(x, true, true, 0.005, is_shuffled, hidden=(128, 128))
    (turn,) = find_stop(dynamics.epochs, weights=plain_weights()).candidates  # no guard keeps it from stopping
    assert accuracies[-1] > accuracies[turn - 1] + 0.02
    assert dynamics.stop_epoch is None


def logistic_run(x, true, noise, rate, n_epochs):
    """Train on the first 600 rows. The dynamics, and each epoch's accuracy on the other rows."""
    rng, weights = np.random.default_rng(0), np.zeros(x.shape[1])
    given, dynamics, accuracies = true ^ (rng.random(len(x)) < noise), TrainingDynamics(), []
    for _ in range(n_epochs):
        for rows in np.split(rng.permutation(600), 10):
            logits = x[rows] @ weights
            dynamics.update(rows, logits, given[rows])
            weights += rate * x[rows].T @ (given[rows] - 1 / (1 + np.exp(-logits))) / len(rows)
        dynamics.end_epoch()
        accuracies.append(np.mean((x[600:] @ weights > 0) == true[600:]))
    return dynamics, np.array(accuracies)


def test_a_slow_learners_plateau_on_clean_labels_is_no_stop():
    """One column is learnt at once, and is wrong on 3 rows in 10. The other is always right, and takes long."""
    rng = np.random.default_rng(1)
    true = rng.random(1600) < 0.5
    quick = np.where(true ^ (rng.random(1600) < 0.3), 1, -1) * rng.uniform(0.5, 1.5, size=1600)
    dynamics, accuracies = logistic_run(np.c_[quick, np.where(true, 0.07, -0.07)], true, 0, 1, 30)
    assert dynamics.epochs[3].disputes_labels
    assert dynamics.prediction_changes[2:5] == [0, 0, 0]
    assert accuracies[-1] > accuracies[3] + 0.15
    assert dynamics.stop_epoch is None


def test_a_wide_table_that_is_memorised_from_the_start_is_stopped_there():
    rng = np.random.default_rng(1)
    true = rng.random(1600) < 0.5
    x = rng.normal(size=(1600, 500)) + np.where(true, 0.2, -0.2)[:, None]
    dynamics, accuracies = logistic_run(x, true, 0.35, 0.1, 15)
    assert dynamics.stop_epoch <= 2
    assert accuracies[dynamics.stop_epoch - 1] > accuracies[-1] + 0.15


def planted(changes=0.1, fitted=0.03, later_shared=(-0.03,) * 9, sure=0.3):
    """The dispute is firmest in the pass after epoch 3, until which rows gain from each other."""
    shared = [np.nan, 0.05, 0.05, *later_shared]
    return [
        Epoch(
            1000,
            changes,
            0.5 + fitted * n,
            sure,
            0.2,
            0.3 + 0.03 * n,
            gain,
            0.001,
            0.2 - 0.02 * abs(n - 3),
            *[0.1] * 15,
        )
        for n, gain in enumerate(shared)
    ]


@pytest.mark.parametrize(
    ("curves", "stop"),
    [
        ({}, 3),
        ({"changes": 0.4}, None),
        ({"fitted": 0}, None),
        ({"later_shared": [0.03] * 9}, None),
        ({"later_shared": [0.1, 0.1, *[-0.03] * 7]}, None),
        ({"sure": 0.01}, None),
    ],
    ids=[
        "memorising",
        "it churns",
        "no more labels are fitted",
        "it learns on",
        "it learnt on for a while",
        "only unsure rows are disputed",
    ],
)
def test_not_even_a_judge_that_always_agrees_stops_a_run_that_is_not_memorising(curves, stop):
    assert find_stop(planted(**curves), weights=plain_weights(1000)).epoch == stop


@pytest.mark.parametrize(("n_disputing", "stop"), [(7, 3), (6, None)])
def test_without_a_shared_gain_the_dispute_must_last(n_disputing, stop):
    epochs = [each._replace(shared_gain=np.nan, shared_gain_error=np.nan) for each in planted()]
    epochs[n_disputing:] = [each._replace(sure_disagreement=0) for each in epochs[n_disputing:]]
    assert find_stop(epochs, weights=plain_weights(1000)).epoch == stop


@pytest.mark.parametrize(("mismatch", "stop"), [(0.05, 3), (0.3, 4)])
def test_a_network_that_is_still_leaving_the_commonest_class_is_not_at_its_turn(mismatch, stop):
    epochs = planted(later_shared=[0.06, *[-0.03] * 8])
    epochs[3] = epochs[3]._replace(class_mismatch=mismatch)
    epochs[2] = epochs[2]._replace(dispute=0.1)
    assert find_stop(epochs, weights=plain_weights()).epoch == stop


@pytest.mark.parametrize(("shared", "stop"), [(-0.03, 3), (0.005, None)])
def test_a_hesitant_judge_stops_only_a_run_whose_rows_cost_each_other(shared, stop):
    assert find_stop(planted(later_shared=[shared] * 9), weights=plain_weights(1.5)).epoch == stop


def test_a_turn_is_a_candidate_while_the_judge_or_the_patience_holds_it_back():
    willing, unwilling = plain_weights(1000), plain_weights(-1000)
    assert find_stop(planted(), weights=unwilling) == find_stop(planted()[:8], weights=willing) == (None, (3,), None)
    assert find_stop([Epoch(), *planted()[:9]], weights=willing).epoch == 4  # after an epoch that nobody watched
