"""Each shipped rule against its definition, on values worked out by hand or row by row in plain NumPy."""

import numpy as np
import pytest
import torch
from numpy import log
from toys import blobs, dataset_of

from truthgap.datasets.noise import draw_labels, transition_matrix
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import load_recipe
from truthgap.models.rule import Batch, Setup
from truthgap.models.rules.dividemix import chance_of_clean
from truthgap.models.training import fit

T = np.array([[0.8, 0.2], [0.3, 0.7]])


def started(name, given=(0, 0, 0), n_classes=2, rate=0.4, transition=T, **settings):
    recipe = load_recipe(name, settings)
    rule, noise = recipe.rule_class([recipe.rule.declared]), NoiseKnowledge(rate, transition)
    rule.start([Setup(1, n_classes, len(given), 50, torch.tensor(given), np.random.default_rng(0), noise)])
    return rule


def logits_of(*networks):
    """From each network's probabilities (rows, classes)."""
    return torch.tensor(np.array(networks), dtype=torch.float32).log().mT.contiguous().requires_grad_()


def batch_of(rule, labels, rows=None, epoch=1, features=None):
    labels, rows = (torch.tensor([list(each)] * rule.n_networks) for each in (labels, rows or range(len(labels))))
    return Batch(features, labels, rows, epoch)


def loss_of(rule, labels, *networks, **options):
    return pytest.approx(rule.loss(logits_of(*networks), batch_of(rule, labels, **options)).item(), rel=1e-4)


def rows_that_train(rule, *probs, epoch):
    """Of each network, from its probability of each row's given label."""
    logits = logits_of(*([[p, 1 - p] for p in own] for own in probs))
    rule.loss(logits, batch_of(rule, [0] * len(probs[0]), epoch=epoch)).backward()
    return [torch.nonzero(gradient[0]).flatten().tolist() for gradient in logits.grad]


@pytest.mark.parametrize(
    ("name", "settings", "first", "second"),
    [
        ("gce", {"q": 0.5}, (1 - 0.8) / 0.5, (1 - 0.6) / 0.5),
        ("symmetric_ce", {}, -0.1 * log(0.64) + 4 * 0.36, -0.1 * log(0.36) + 4 * 0.64),
        ("nce_rce", {}, log(0.64) / log(0.2304) + 4 * 0.36, log(0.36) / log(0.2304) + 4 * 0.64),
        ("bootstrapping", {}, -0.95 * log(0.64) + 0.05 * 0.653418, -0.95 * log(0.36) + 0.05 * 0.653418),
        # The inverse of T has the rows (1.4, -0.4) and (-0.6, 1.6).
        ("backward_correction", {}, -1.4 * log(0.64) + 0.4 * log(0.36), 0.6 * log(0.64) - 1.6 * log(0.36)),
        ("backward_correction", {"shrinkage": 1}, -log(0.64), -log(0.36)),
        ("forward_correction", {}, -log(0.62), -log(0.38)),
    ],
)
def test_a_loss_is_its_formula(name, settings, first, second):
    rule, p = started(name, **settings), [0.64, 0.36]
    assert loss_of(rule, [0], [p]) == first
    assert loss_of(rule, [0, 1, 1], [p] * 3) == (first + 2 * second) / 3


def test_bootstrapping_sharpens_a_prediction_through_its_entropy():
    rule, logits = started("bootstrapping", label_weight=0.5), logits_of([[0.8, 0.2]])
    rule.loss(logits, batch_of(rule, [0])).backward()
    assert logits.grad[0, 0, 0] == pytest.approx(0.5 * (0.8 - 1) - 0.5 * 0.8 * 0.2 * log(4), rel=1e-5)


def test_backward_correction_is_on_average_the_loss_of_the_true_label():
    rule, p = started("backward_correction"), [0.64, 0.36]
    assert loss_of(rule, [0] * 3 + [1] * 7, [p] * 10) == -log(0.36)


def test_backward_correction_is_finite_where_labels_say_nothing():
    assert loss_of(started("backward_correction", transition=np.full((2, 2), 0.5)), [0], [[0.5, 0.5]]) == log(2)


def test_elr_moves_the_visited_rows_target_toward_its_prediction():
    rule = started("elr")
    # The target goes to (0.24, 0.06), then to (0.318, 0.192).
    assert loss_of(rule, [1], [[0.8, 0.2]], rows=[2]) == -log(0.2) + 3 * log(1 - 0.204)
    assert loss_of(rule, [1], [[0.5, 0.5]], rows=[2]) == -log(0.5) + 3 * log(1 - 0.255)
    np.testing.assert_allclose(rule.targets[0].T, [[0, 0], [0, 0], [0.318, 0.192]], atol=1e-6)


def test_self_adaptive_moves_labels_only_after_its_warm_up_and_weighs_rows_by_their_largest_entry():
    rule, p = started("self_adaptive", given=[0, 0, 1]), [[0.8, 0.2]] * 2
    assert loss_of(rule, [0, 1], p, rows=[0, 2], epoch=10) == -(log(0.8) + log(0.2)) / 2
    first, second = -0.98 * log(0.8) - 0.02 * log(0.2), -0.08 * log(0.8) - 0.92 * log(0.2)
    assert loss_of(rule, [0, 1], p, rows=[0, 2], epoch=11) == (0.98 * first + 0.92 * second) / 1.9
    np.testing.assert_allclose(rule.targets[0].T, [[0.98, 0.02], [1, 0], [0.08, 0.92]], atol=1e-6)


def test_mixup_blends_labels_as_it_blends_rows_by_a_share_from_the_beta_distribution():
    rule, shares = started("mixup", alpha=2), []
    batch = batch_of(rule, range(4), features=torch.eye(4)[None])  # the rows are their own one-hot labels
    logits = torch.randn(1, 4, 4, generator=torch.manual_seed(0))
    for _ in range(300):
        blend = rule.inputs(batch)
        torch.testing.assert_close(rule.loss(logits, batch), torch.nn.functional.cross_entropy(logits, blend))
        shares += [share for share in blend[0].diagonal().tolist() if share < 0.9999][:1]
    assert (np.mean(shares), np.var(shares)) == (pytest.approx(0.5, abs=0.03), pytest.approx(1 / 20, abs=0.01))


def test_co_teaching_trains_each_network_on_the_rows_that_the_other_finds_easy():
    falling = np.linspace(0.95, 0.05, 10)
    both = falling, falling[::-1]
    assert rows_that_train(started("co_teaching"), *both, epoch=10) == [[4, 5, 6, 7, 8, 9], [0, 1, 2, 3, 4, 5]]
    assert rows_that_train(started("co_teaching"), *both, epoch=5) == [[*range(2, 10)], [*range(8)]]
    assert rows_that_train(started("co_teaching", rate=1.0), *both, epoch=30) == [[9], [0]]


def test_small_loss_averages_its_own_easiest_rows():
    p = [[each, 1 - each] for each in (0.1, 0.9, 0.3, 0.6, 0.8)]
    assert loss_of(started("small_loss"), [0] * 5, p, epoch=10) == -log(0.9 * 0.8 * 0.6) / 3


def test_co_teaching_plus_selects_among_disputed_rows_once_warm():
    rule = started("co_teaching_plus", rate=0.5, ramp_epochs=1)
    first, second = [0.99, 0.9, 0.8, 0.4, 0.3, 0.98], [0.99, 0.1, 0.2, 0.6, 0.7, 0.98]
    assert rows_that_train(rule, first, second, epoch=6) == [[3, 4], [1, 2]]
    assert rows_that_train(rule, first, second, epoch=5) == [[0, 4, 5], [0, 1, 5]]
    assert rows_that_train(rule, first, first, epoch=6) == [[0, 1, 5], [0, 1, 5]]


def test_jocor_trains_both_networks_on_the_rows_of_least_joint_loss():
    rule = started("jocor", rate=0.5, agreement=0.75)
    # The first row has the smaller cross-entropies, but the networks disagree on it.
    first, second = [[0.99, 0.01], [0.6, 0.4]], [[0.5, 0.5], [0.5, 0.5]]
    kl = 0.6 * log(0.6 / 0.5) + 0.4 * log(0.4 / 0.5) + 0.5 * log(0.5 / 0.6) + 0.5 * log(0.5 / 0.4)
    assert loss_of(rule, [0, 0], first, second, epoch=10) == -0.25 * log(0.6 * 0.5) + 0.75 * kl
    assert rows_that_train(rule, [0.99, 0.6], [0.5, 0.5], epoch=10) == [[1], [1]]


def test_volminnet_starts_from_the_authors_matrix_and_penalises_its_volume():
    flip = 1 / (2 + np.e**2)  # sigmoid(-2) / (1 + sigmoid(-2))
    given = 0.64 * flip + 0.36 * (1 - flip)
    assert loss_of(started("volminnet", volume_weight=0.5), [1], [[0.64, 0.36]]) == -log(given / (1 - 2 * flip) ** 0.5)


def trained(name, features, given, epochs, weights=None, **settings):
    learner = build_learner([Member(load_recipe(name, settings), (), None, weights)], features.shape[1], max(given) + 1)
    fit(learner, Rows([features.astype(np.float32)]), [given], epochs)
    return learner


def test_volminnet_learns_a_planted_matrix():
    data, planted = dataset_of(blobs(900)), transition_matrix("pair", 0.3, 3)
    given = draw_labels(planted[data.true], data.true, np.random.default_rng(0))
    stack = trained("volminnet", data.features, given, 25, hidden=[], batch_size=100, learning_rate=0.02)
    np.testing.assert_allclose(stack.rules[0].transition()[0].detach(), planted, atol=0.08)


def test_dividemix_finds_the_lower_of_two_planted_groups_of_losses():
    rng = np.random.default_rng(0)
    clean = chance_of_clean(np.r_[rng.normal(0.3, 0.1, 30), rng.normal(3, 0.4, 70)])
    assert clean.round().tolist() == [1] * 30 + [0] * 70
    assert chance_of_clean(np.full(5, 0.7)).tolist() == [1] * 5


def test_dividemix_refines_the_labels_that_the_other_network_trusts_and_guesses_the_rest(monkeypatch):
    rule = started("dividemix", given=[0, 0, 0, 1], jitter=0, warmup_epochs=1, unlabelled_weight=32)
    first, second = (np.array([[p, 1 - p] for p in own]) for own in ([0.9, 0.9, 0.2, 0.1], [0.9, 0.2, 0.9, 0.1]))
    rows = torch.eye(4).expand(2, -1, -1)
    assert rule.inputs(batch_of(rule, [0, 0, 0, 1], features=rows)).equal(rows)
    assert loss_of(rule, [0, 0, 0, 1], first, second) == -2 * log(0.9**3 * 0.2) / 4

    monkeypatch.setattr(f"{chance_of_clean.__module__}.chance_of_clean", lambda losses: np.where(losses < 1, 0.75, 0.1))
    rule.after_epoch(logits_of(first, second).detach(), 1)
    blends, expected = rule.inputs(batch_of(rule, [0, 0, 0, 1], features=rows, epoch=2)).mT.numpy(), 0
    for p, blend, unlabelled, targets in (
        (first, blends[0], 1, [0.975, 0.55, 0.8, 0.025]),
        (second, blends[1], 2, [0.975, 0.8, 0.55, 0.025]),
    ):
        squares = np.array([[each, 1 - each] for each in targets]) ** 2
        mixed = blend @ (squares / squares.sum(axis=1, keepdims=True))
        assert 0.5 <= blend.diagonal().min() < 1
        expected -= np.delete((mixed * log(p)).sum(axis=1), unlabelled).mean()
        expected += 32 / 16 * ((p - mixed)[unlabelled] ** 2).mean()
        expected += [0.75, 0.25] @ log([0.75, 0.25] / p.mean(axis=0))
    assert loss_of(rule, [0, 0, 0, 1], first, second, epoch=2) == expected


def test_weight_averaging_predicts_with_the_moving_average_of_denses_weights():
    data = dataset_of(blobs(30))  # one step an epoch
    options = {"learning_rate": 0.1, "hidden": [4]}
    steps = [trained("dense", data.features, data.true, epochs, **options).state_of(0) for epochs in (1, 2, 3, 4)]
    averaged = trained("weight_averaging", data.features, data.true, 4, decay=0.6, **options).state_of(0)
    for name, weights in averaged.items():
        shares = zip([0.18, 0.18, 0.24, 0.4], steps, strict=True)  # the mean of the first two, then two moves of 0.4
        torch.testing.assert_close(weights, sum(share * step[name] for share, step in shares))


def test_rows_are_drawn_as_often_as_they_weigh():
    member = Member(load_recipe("dense"), (), weights=np.array([0, 3, 1, 6, 2, 0.0]))
    counts = np.array([np.bincount(member.drawn_rows(6, np.random.default_rng(n)), minlength=6) for n in range(300)])
    assert (abs(counts - member.weights / 2) < 1).all()
    np.testing.assert_allclose(counts.mean(axis=0), member.weights / 2, atol=0.1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dense", {"learning_rate": 0.01}), ("logistic", {}), ("nearest_neighbours", {"n_neighbors": 200})],
)
def test_weights_move_a_prediction_to_the_weighted_share(name, settings):
    features, given = np.zeros((200, 1)), np.arange(200) % 2
    learner = trained(name, features, given, 10, 1 + 3.0 * given, **settings)
    assert learner.probabilities(Rows([features[:1].astype(np.float32)]))[0][0, 1] == pytest.approx(0.8, abs=0.05)
