"""The audit against mistakes planted in simulated data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.metrics import average_precision_score

import truthgap.audit
from truthgap.audit.result import Curves
from truthgap.audit.training import USUAL_RECIPES, Fold, FoldedRows, FoldRun, predicted_at_stop
from truthgap.datasets.access import data_access
from truthgap.datasets.noise import draw_labels, transition_matrix
from truthgap.datasets.openml import load_openml
from truthgap.datasets.splits import grouped_folds
from truthgap.label_quality.noise_model import NoiseModel, fit_posteriors
from truthgap.stats import mean_interval, mean_over_groups


@pytest.fixture(scope="module")
def planted(simulate):
    frame, true = simulate(400, noise=0.2)
    # Columns of no use give a network something to memorise by.
    frame = frame.join(pd.DataFrame(np.random.default_rng(1).normal(size=(400, 20))).add_prefix("other"))
    return truthgap.audit(frame, "kind"), frame["kind"].to_numpy() != true, true


def test_planted_mistakes_are_flagged_and_corrected(planted):
    result, wrong, true = planted
    suspects = result.suspects.sort_values("row")
    assert (suspects["flagged"] != wrong).sum() <= 8
    assert (suspects["suggested_label"] == true).mean() > 0.97
    assert result.disputed_rate == pytest.approx(0.2, abs=0.02)
    assert result.suspects["score"].is_monotonic_decreasing
    assert result.warnings == []


def test_confusions_are_the_planted_ones_in_their_direction(planted):
    result, wrong, _ = planted
    top = result.confusions.head(3)
    pairs = set(zip(top["given_label"], top["suggested_label"], strict=True))
    assert pairs == {("birch", "ash"), ("cedar", "birch"), ("ash", "cedar")}
    assert top["estimated_rows"].sum() == pytest.approx(wrong.sum(), rel=0.1)


def test_a_network_memorises_the_mistakes_and_is_stopped_before_the_end(planted):
    result, *_ = planted
    curves = result.curves.table()
    # A fifth of the labels are wrong, so only memorising gets training accuracy much above 0.8.
    assert curves["train_acc"].iloc[-1] > 0.9 > 0.81 > curves["noisy_val_acc"].max()
    assert not result.values["t_star_censored"]
    assert curves["noisy_val_acc"][result.stop_epoch - 1] > curves["noisy_val_acc"].iloc[-1] + 0.03


def test_right_labels_raise_no_flag(simulate):
    result = truthgap.audit(simulate()[0], "kind", epochs=20, folds=3)
    assert result.n_flagged == 0
    assert result.disputed_rate < 0.01
    assert "No row is doubtful" in repr(result)


def test_overlapping_classes_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    chance = expit(2 * rng.normal(size=4000))
    labels = (rng.random(4000) < chance).astype(np.int64)
    posteriors = fit_posteriors(np.stack([1 - chance, chance], axis=1)[None], labels)
    assert ((chance > 0.5) != labels).mean() > 0.2
    assert 1 - posteriors.true[np.arange(4000), labels].mean() < 0.06


def test_a_rare_class_is_ranked_nearly_as_by_bayes_rule():
    rng = np.random.default_rng(0)
    chance = expit(2.5 * rng.normal(size=4000) - 6.3)  # of the class, which is about 2% of the rows
    wrong = rng.random(4000) < 0.01
    labels = ((rng.random(4000) < chance) ^ wrong).astype(np.int64)
    of_given = 0.01 + 0.98 * chance
    true = fit_posteriors([np.stack([1 - of_given, of_given], axis=1)], labels).true
    best = average_precision_score(wrong, np.where(labels, 1 - chance, chance))
    assert average_precision_score(wrong, 1 - true[np.arange(4000), labels]) > best - 0.02


def test_the_noise_models_gradient_is_the_numerical_one():
    rng = np.random.default_rng(0)
    pred_probs, labels = rng.dirichlet(np.ones(3), (2, 30)), np.arange(30) % 3
    vector = NoiseModel.starting_at(2, transition_matrix("symmetric", 0.2, 3)).vector + rng.normal(0, 0.2, 17)
    commonness = np.array([1, 0.2, 1])
    numerical = approx_fprime(vector, lambda near: NoiseModel(near, 3, commonness).loss(pred_probs, labels)[0])
    assert NoiseModel(vector, 3, commonness).loss(pred_probs, labels)[1] == pytest.approx(numerical, abs=1e-5)


def test_noise_in_one_class_alone_is_laid_to_that_class(simulate):
    shares_found = []
    for seed in range(3):  # in one table, the mistakes may lie together by chance and pass for a border
        frame, true = simulate(600, seed=seed)
        missed = (true == "cedar") & (np.random.default_rng(seed).random(600) < 0.3)
        result = truthgap.audit(frame[["length", "width"]], np.where(missed, "ash", true), epochs=10, folds=3)
        commonest, *others = result.confusions.itertuples()
        assert (commonest.given_label, commonest.suggested_label) == ("ash", "cedar")
        assert sum(other.estimated_rows for other in others) < 6
        shares_found.append(commonest.estimated_rows / missed.sum())
    assert np.mean(shares_found) == pytest.approx(1, abs=0.2)


def test_a_group_column_keeps_related_rows_from_vouching_for_each_other():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(40), 5)
    features = rng.normal(size=(40, 8))[patient] + rng.normal(scale=0.01, size=(200, 8))
    apart, together = (
        truthgap.audit(features, patient % 2, groups=groups, epochs=20, folds=3) for groups in (None, patient)
    )
    assert together.values["noisy_val_acc"] < 0.7 < apart.values["noisy_val_acc"]
    assert any("little or nothing" in warning for warning in together.warnings)
    assert (together.has_signal, apart.has_signal) == (False, True)


def test_the_seed_decides_the_result(simulate):
    frame, _ = simulate(60, noise=0.1)
    first, again, other = (truthgap.audit(frame, "kind", epochs=2, folds=2, seed=seed).suspects for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    assert not first.equals(other)


def test_real_data_with_simulated_noise(shared_data):
    segment = load_openml(36, data_access(shared_data), 700)
    labels = draw_labels(transition_matrix("symmetric", 0.2, 7)[segment.true], segment.true, np.random.default_rng(0))
    scores = truthgap.audit(segment.features, labels, epochs=15, folds=3).suspects.sort_index()["score"]
    assert average_precision_score(labels != segment.true, scores) > 0.9


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 15)), min_size=1, max_size=80), st.integers(2, 6))
def test_folds_keep_groups_whole_and_spread_single_rows_evenly(rows, n_folds):
    labels, names = np.array(rows).T
    groups = np.unique(names, return_inverse=True)[1]
    assert (
        pd.Series(grouped_folds(labels, groups, n_folds, np.random.default_rng(0))).groupby(groups).nunique().max() == 1
    )
    folds = grouped_folds(labels, np.arange(len(labels)), n_folds, np.random.default_rng(0))
    assert all(np.ptp(np.bincount(folds[labels == label], minlength=n_folds)) <= 1 for label in set(labels))


def test_compare_ranks_the_usual_recipes_with_intervals(simulate, tmp_path, no_figures):
    result = truthgap.audit(simulate(90, noise=0.2)[0], "kind", compare=True, epochs=3, folds=2, out=tmp_path)
    table = result.comparison
    assert sorted(table["recipe"]) == sorted(["dense", *USUAL_RECIPES])
    both = (table["noisy_val_acc"] + table["balanced_acc"]) / 2
    assert both.round(9).is_monotonic_decreasing
    assert ((table["low"] < table["noisy_val_acc"]) & (table["noisy_val_acc"] < table["high"])).all()
    assert table["behind_best"].to_numpy() == pytest.approx(both[0] - both)
    assert f'RobustClassifier("{table["recipe"][0]}")' in (tmp_path / "audit.html").read_text()


def test_a_fold_is_not_scored_at_the_epoch_that_suits_it():
    rows = FoldedRows(np.eye(4), np.array([0, 1, 0, 1]), 2, [Fold([2, 3], [0, 1]), Fold([0, 1], [2, 3])], 0)
    predicted = np.array([[0, 1, 1, 0], [1, 0, 0, 1]])  # each epoch is right on one fold
    run = FoldRun(Curves(np.eye(2), np.eye(2)), predicted, np.empty(0))
    assert predicted_at_stop(run, rows).tolist() == [1, 0, 1, 0]


def test_copies_of_a_row_in_one_group_do_not_narrow_an_interval():
    values = np.random.default_rng(0).random(20)
    copied = mean_over_groups(np.repeat(values, 7), np.repeat(np.arange(20), 7))
    assert vars(copied) == pytest.approx(vars(mean_interval(values)))
