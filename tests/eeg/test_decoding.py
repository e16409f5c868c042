import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from truthgap.analyses.eeg.measures import (
    can_train,
    decode,
    dominance,
    hmm_posterior,
    slow_average,
    smoothed_correlation,
    summaries,
    trial_orders,
)
from truthgap.analyses.eeg.neural import correlation_draws, null_test
from truthgap.datasets.splits import contiguous_folds, stratified_folds
from truthgap.stats import pearson, spearman


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([0, 1, 50]), st.sampled_from([1, 3, 100]))
def test_decoder_is_scikit_learn_scaled_inside_the_folds(seed, balanced, signal, tail_df):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(60) < rng.integers(5, 55))
    features = (rng.standard_t(tail_df, (60, 3)) + signal * labels[:, None]) * [1e-6, 1, 1e4] + [0, 50, 0]
    folds, orders = stratified_folds(labels, 3, rng), trial_orders(60, 2, rng)
    decoded = decode(features, labels, folds, orders, balanced=balanced)
    row = seed % 3
    model = LogisticRegression(class_weight="balanced" if balanced else None, solver="newton-cholesky", tol=1e-10)
    pipeline, split = make_pipeline(StandardScaler(), model), PredefinedSplit(folds)
    logits = cross_val_predict(pipeline, features[orders[row]], labels, cv=split, method="decision_function")
    assert decoded.probability[row] == pytest.approx(0.5 + 0.5 * np.tanh(logits / 2), abs=1e-5)
    by_fold = [roc_auc_score(labels[folds == fold], logits[folds == fold]) for fold in range(3)]
    assert decoded.auroc[row] == pytest.approx(np.mean(by_fold))


def test_constant_features_give_the_base_rate():
    labels, rng = np.arange(30) < 21, np.random.default_rng(0)
    decoded = decode(np.ones((30, 2)), labels, stratified_folds(labels, 3, rng), trial_orders(30, 0, rng))
    assert decoded.probability == pytest.approx(np.full((1, 30), 0.7))
    assert decoded.auroc == [0.5]


def test_p_values_of_noise_are_uniform():
    rng, p_values = np.random.default_rng(1), []
    for _ in range(150):
        labels = rng.random(60) < 0.6
        decoded = decode(rng.normal(size=(60, 3)), labels, stratified_folds(labels, 3, rng), trial_orders(60, 19, rng))
        p_values.append(null_test(decoded.auroc).p)
    assert np.mean(p_values) == pytest.approx(0.525, abs=0.06)
    assert np.mean(np.array(p_values) <= 0.05) < 0.1


def test_scattered_folds_decode_shared_drift_and_contiguous_folds_do_not():
    rng, scattered, contiguous = np.random.default_rng(2), [], []
    for _ in range(40):
        features = rng.normal(size=(180, 3)).cumsum(axis=0)
        labels = np.repeat(rng.permuted(np.tile([True, False], (3, 1)), axis=1).ravel(), 30)
        orders = trial_orders(180, 0, rng)
        scattered.append(decode(features, labels, stratified_folds(labels, 3, rng), orders).auroc)
        contiguous.append(decode(features, labels, contiguous_folds(180, 3), orders).auroc)
    assert np.mean(scattered) > 0.7
    assert np.mean(contiguous) == pytest.approx(0.5, abs=0.1)


def test_a_class_confined_to_one_contiguous_fold_cannot_be_trained():
    assert not can_train(np.arange(30) < 8, contiguous_folds(30, 3))
    assert can_train(np.arange(30) < 12, contiguous_folds(30, 3))


def test_summaries_of_a_gap_worked_by_hand():
    gap = np.array([[0.4, 0.2, -0.1, 0.0, 0.2, -0.3]])
    found = {name: draws[0] for name, draws in summaries(gap, 2).items()}
    expected = {"neural_aug_pos": 0.8 / 6, "odd_aug_pos": 0.2, "even_aug_pos": 0.2 / 3, "early_aug_pos": 0.3}
    expected |= {"late_aug_pos": 0.1, "dominance": 0.8 / 1.2, "block_1": 0.5 / 3, "block_2": -0.1 / 3, "decline": 0.2}
    assert found == pytest.approx(expected)
    assert dominance(np.zeros((1, 4))) == [0.5]


def test_rotation_null_keeps_its_error_rate_where_the_usual_test_of_smoothed_series_fails():
    rng, rotated, naive = np.random.default_rng(3), [], []
    for _ in range(100):
        first, second = rng.normal(size=(2, 280))
        rotated.append(null_test(smoothed_correlation(first, second, 15, 99, rng)).p < 0.05)
        naive.append(pearson(*(np.convolve(x, np.ones(15), "valid") for x in (first, second))).p < 0.05)
    assert np.mean(rotated) < 0.12
    assert np.mean(naive) > 0.4
    assert null_test(smoothed_correlation(first, first + 0.5 * second, 15, 99, rng)).p == 0.01


def test_correlations_of_all_draws_are_those_of_each():
    rng = np.random.default_rng(4)
    x, y = rng.integers(0, 5, (12, 3)).astype(float), rng.normal(size=(12, 1))
    y[2] = np.nan
    assert correlation_draws(x, y) == pytest.approx([spearman(draw, y[:, 0]).r for draw in x.T])
    assert correlation_draws(x, y, ranks=False) == pytest.approx([pearson(draw, y[:, 0]).r for draw in x.T])


def test_hmm_posterior_is_the_sum_over_every_path():
    choice, feedback = np.array([1, 1, 0, 1, 0, 0, 1]), np.array([1, 1, 0, 0, 1, 1, 1])
    paths = np.array(list(itertools.product([0, 1], repeat=7)))
    pays = np.where(paths == choice, 0.7, 0.3)
    weight = np.where(feedback, pays, 1 - pays).prod(axis=1) * np.where(np.diff(paths), 0.1, 0.9).prod(axis=1)
    assert hmm_posterior(choice, feedback, validity=0.7, switch=0.1) == pytest.approx(weight @ paths / weight.sum())


def test_slow_average_starts_at_the_mean():
    assert slow_average([1, 0, 0, 1], 0.5) == pytest.approx([0.75, 0.375, 0.1875, 0.59375])
