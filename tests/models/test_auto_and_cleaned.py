import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from toys import blobs, dataset_of

import truthgap
from truthgap.datasets.noise import draw_labels, transition_matrix
from truthgap.label_quality.scores import fit_and_score_labels
from truthgap.models.auto import (
    EQUAL_WEIGHTS,
    Auto,
    KernelRidge,
    ShrunkForest,
    _blend_shares,
    _fourier_features,
    _symmetric_model,
    predict,
    random_frequencies,
)
from truthgap.models.recipes import load_recipe
from truthgap.models.rule import Batch, Setup
from truthgap.models.rules import cleaned


def noisy(n_rows, kind, rate, **options):
    data = dataset_of(blobs(n_rows, **options))
    probs = transition_matrix(kind, rate, len(data.classes))[data.true]
    return data.features.astype(np.float32), draw_labels(probs, data.true, np.random.default_rng(0)), data.true


def test_random_features_approximate_the_gaussian_kernel():
    points = np.random.default_rng(0).normal(0, 0.3, (30, 7))
    basis = _fourier_features(points, random_frequencies(7, 20_000, np.random.default_rng(0)))
    np.testing.assert_allclose(basis @ basis.T / 20_000, rbf_kernel(points, gamma=1), atol=0.02)


@pytest.mark.parametrize("n_frequencies", [8, 50])  # fewer features than rows, and more
def test_the_kernels_formula_equals_refitting_without_each_row(n_frequencies):
    features, given, _ = noisy(40, "symmetric", 0.3)
    targets, weights = np.eye(3)[given], np.linspace(0.5, 1.5, 40)
    kernel = KernelRidge(
        features, weights, random_frequencies(7, n_frequencies, np.random.default_rng(0)), 1, np.ones(7)
    )
    coordinates, penalty = kernel._coordinates, kernel.penalties[4]
    for row in (0, 17, 39):
        others = np.arange(40) != row
        refitted = Ridge(penalty).fit(coordinates[others], targets[others], weights[others])
        np.testing.assert_allclose(kernel.held_out(targets)[4, row], refitted.predict(coordinates[[row]])[0], atol=1e-4)
    whole = Ridge(penalty).fit(coordinates, targets, weights).predict(coordinates)
    np.testing.assert_allclose(predict(kernel.predictor(targets, penalty), features), whole, atol=1e-3)


def test_a_forest_without_a_penalty_is_scikit_learns_in_and_out_of_bag():
    features, given, _ = noisy(90, "symmetric", 0.3)
    plain = RandomForestClassifier(20, min_samples_leaf=3, oob_score=True, random_state=0).fit(features, given)
    expected, forest = plain.predict_proba(features), ShrunkForest(plain, features, np.ones(90))
    forest.penalties = np.zeros(1)
    np.testing.assert_allclose(forest.held_out(np.eye(3)[given])[0], plain.oob_decision_function_, atol=1e-5)
    np.testing.assert_allclose(predict(forest.predictor(np.eye(3)[given], 0), features), expected, atol=1e-5)


def test_a_penalty_equal_to_the_rows_halves_a_split():
    features, given = np.repeat([[0.0], [1.0]], [6, 2], axis=0), np.repeat([0, 1], [6, 2])
    forest = ShrunkForest(RandomForestClassifier(1, bootstrap=False).fit(features, given), features, np.ones(8))
    assert predict(forest.predictor(np.eye(2)[given], 8), features[[0, 7]])[:, 1].tolist() == [0.125, 0.625]


def test_the_blend_is_what_a_general_optimiser_finds_among_shares():
    rng = np.random.default_rng(0)
    targets = np.eye(3)[rng.integers(3, size=200)]
    held_out = np.stack([skill * targets + rng.normal(0, 0.3, targets.shape) for skill in (0.5, 0.4, -0.5)])
    variance = np.square(held_out.mean(axis=0) - targets).sum() / (200 * 2)

    def cost(shares):
        error = np.square(np.tensordot(shares, held_out, 1) - targets).sum() / variance
        return (error + EQUAL_WEIGHTS * np.square(shares - 1 / 3).sum()) / 100

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    best = minimize(cost, np.full(3, 1 / 3), bounds=[(0, 1)] * 3, constraints=whole, tol=1e-12).x
    assert best[2] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(_blend_shares(held_out, targets, np.ones(200)), best, atol=1e-5)


def test_autos_model_of_the_noise_recovers_a_planted_rate_and_sharpness():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 3))
    planted = softmax(4 * scores, axis=1)
    true = (rng.random((5000, 1)) > planted.cumsum(axis=1)).sum(axis=1)
    given = draw_labels(transition_matrix("symmetric", 0.3, 3)[true], true, rng)
    prior, likelihoods = _symmetric_model(scores, given, np.ones(5000))
    assert likelihoods[0, given[0]] == pytest.approx(0.7, abs=0.03)
    assert abs(prior - planted).mean() < 0.03


@pytest.mark.parametrize(("kind", "n_classes"), [("symmetric", 2), ("pair", 4)])
def test_auto_gives_the_chances_of_the_true_classes_not_of_the_given_ones(kind, n_classes):
    features, given, true = noisy(600, kind, 0.3, n_classes=n_classes)
    probs = Auto(20, random_state=0).fit(features[:400], given[:400]).predict_proba(features[400:])
    assert np.mean(probs.argmax(axis=1) == true[400:]) > 0.95
    assert probs[np.arange(200), true[400:]].mean() > 0.85  # a perfect model of the given labels has 0.7


def test_auto_predicts_the_weighted_shares_where_the_features_say_nothing():
    features, given = np.ones((60, 2)), np.arange(60) % 3
    model = Auto(20, random_state=0).fit(features, given, np.array([3.0, 1, 0])[given])
    assert model.classes_.tolist() == [0, 1]
    np.testing.assert_allclose(model.predict_proba(features[:1]), [[0.75, 0.25]], atol=0.03)


@pytest.mark.parametrize("given", [[0, 0], [0, 1], [0, 1, 1, 2]])
def test_auto_takes_a_handful_of_rows(given):
    features = np.arange(len(given))[:, None]
    assert Auto(5, random_state=0).fit(features, given).predict_proba(features).sum(axis=1) == pytest.approx(1)


def test_cleaned_drops_or_corrects_the_planted_errors_after_one_audit(monkeypatch):
    features, _, true = noisy(150, "symmetric", 0, spread=0.5)
    given, audits = np.r_[(true[:12] + 1) % 3, true[12:]], []
    monkeypatch.setattr(
        cleaned, "fit_and_score_labels", lambda *a, **k: audits.append(fit_and_score_labels(*a, **k)) or audits[-1]
    )
    rule = cleaned.Rule([load_recipe("cleaned", {"treatment": t}).rule.declared for t in ("drop", "correct", "soften")])
    rule.start([Setup(7, 3, 150, 1, torch.tensor(given), np.random.default_rng(0), None, features) for _ in range(3)])
    dropped, corrected, softened = rule.targets.mT.numpy()
    assert len(audits) == 1
    np.testing.assert_array_equal(dropped, np.eye(3)[true] * (np.arange(150) >= 12)[:, None])
    np.testing.assert_array_equal(corrected, np.eye(3)[true])
    np.testing.assert_allclose(softened, audits[0].true, atol=1e-6)
    # Whatever is dropped, each member's loss is a mean over the rows that it keeps.
    rows = torch.arange(8, 16).expand(3, -1)
    assert rule.loss(torch.zeros(3, 3, 8), Batch(None, rows, rows, 1)).item() == pytest.approx(3 * np.log(3))


def test_cleaned_says_why_it_cannot_train_under_a_users_trainer():
    with pytest.raises(truthgap.UserError, match="RobustClassifier"):
        truthgap.RecipeModule("cleaned", 7, 3, given=[0, 1, 2])
