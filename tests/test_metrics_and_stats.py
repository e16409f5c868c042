import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference
from statsmodels.stats.proportion import proportion_confint

import truthgap
from truthgap import stats
from truthgap.metrics import has_collapsed, trailing_mean

X, Y, Z = np.random.default_rng(0).multivariate_normal([0.3, 0, 0], [[1, 0.5, 0.4], [0.5, 1, 0.6], [0.4, 0.6, 1]], 40).T


def test_aug_norm_is_the_mean_positive_gap():
    assert truthgap.aug_norm([[-0.4, 0.1, 0.3, 0.0], [-1, -1, -1, -1]]) == pytest.approx([0.1, 0])


@pytest.mark.parametrize(
    ("gap", "onset"),
    [
        ([0.1, 0.1, 0, 0.06, 0.06, 0.06, 0], (4, False)),
        ([0.1, 0.1, 0.1], (1, False)),
        ([0, 0, 0.1, 0.1], (4, True)),
        ([0.1, 0.1], (2, True)),
        ([0.55 - 0.5] * 3, (3, True)),  # exactly the threshold, though a little above it in floating point
    ],
)
def test_t_star_is_the_first_of_three_epochs_above_the_threshold(gap, onset):
    assert truthgap.t_star(gap) == onset


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.integers(1, 40))
def test_trailing_mean_is_pandas_rolling_mean(values, window):
    assert trailing_mean(values, window) == pytest.approx(pd.Series(values).rolling(window, min_periods=1).mean())


def test_intervals_agree_with_scipy_and_statsmodels():
    interval, share = stats.mean_interval([*X, np.nan]), stats.share_interval(28, 30)
    assert (interval.low, interval.high) == pytest.approx(reference.ttest_1samp(X, 0).confidence_interval())
    assert (share.low, share.high) == pytest.approx(proportion_confint(28, 30, method="wilson"))
    ours, theirs = stats.bootstrap_interval(X), reference.bootstrap((X,), np.mean, method="percentile", rng=0)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.03)


def test_effect_sizes_agree_with_their_t():
    one, two = stats.one_sample(X), stats.two_sample(X, Y[:25])
    assert one.d == pytest.approx(reference.ttest_1samp(X, 0).statistic / np.sqrt(40))
    assert two.d == pytest.approx(reference.ttest_ind(X, Y[:25]).statistic * np.sqrt(1 / 40 + 1 / 25))


def test_correlations_agree_with_scipy_and_statsmodels():
    r, rho, expected = stats.pearson(X, Y), stats.spearman(X, Y), reference.pearsonr(X, Y)
    assert (r.r, r.p, r.low, r.high) == pytest.approx((*expected, *expected.confidence_interval()))
    assert (rho.r, rho.p) == pytest.approx(tuple(reference.spearmanr(X, Y)))
    regression = sm.OLS(X, sm.add_constant(np.column_stack([Y, Z]))).fit()
    assert stats.pearson(X, Y, Z).p == pytest.approx(regression.pvalues[1])
    assert np.isnan(stats.spearman(X, np.ones(40)).r)


def test_a_permutation_p_counts_the_observed_value():
    assert stats.against_null(5, [1, 2, 3, 6]) == stats.NullTest(5, 3, 2, 2 / 5)


def test_a_model_has_collapsed_if_it_misses_the_rare_class_and_not_because_that_is_rare():
    true = (np.arange(400) < 4).astype(int)
    false_alarms = np.roll(true, 4)
    assert [has_collapsed(each, true) for each in (0 * true, false_alarms, true, 1 - true)] == [True, True, False, True]
