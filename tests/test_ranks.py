import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from truthgap.stats.ranks import against_baseline, holm, least_datasets, median_interval, rank, rank_intervals


def test_holm_multiplies_by_the_tests_that_remain():
    assert holm([0.01, 0.04, 0.03, np.nan]) == pytest.approx([0.04, 0.09, 0.09, 1])
    p = np.random.default_rng(0).random(40).round(2) ** 4
    assert (holm(p), holm([])) == (pytest.approx(multipletests(p, method="holm")[1]), [])


def test_ranks_ties_and_friedmans_test_by_hand():
    scores = pd.DataFrame({"c": [0.1, 0.1, 0.2], "a": [0.9, 0.8, 0.7], "b": [0.5, 0.4, 0.3]})
    ranking = rank(scores)
    assert ranking.ranks.to_dict() == {"a": 1, "b": 2, "c": 3}
    assert ranking.friedman_p == pytest.approx(np.exp(-6 / 2))  # chi-squared is 6, on two degrees of freedom
    assert (ranking.ties, ranking.can_tell, ranking.better_than("a")) == ([(0, 2)], False, [])
    assert rank(pd.DataFrame({"a": [0.1 + 0.2, 1], "b": [0.3, 1], "c": [0, 0]})).leaders == ["a", "b"]


@pytest.mark.parametrize("n_methods", [2, 3, 8])
def test_the_least_number_of_datasets_is_where_winning_everywhere_starts_to_pass(n_methods):
    least = least_datasets(n_methods * (n_methods - 1) // 2)
    for n in (least - 1, least):
        ranking = rank(pd.DataFrame(np.outer(np.arange(1, n + 1), np.arange(n_methods)) / 100))
        assert ranking.can_tell == (ranking.pairs["holm_p"] < 0.05).any() == (n == least)


@given(st.integers(0, 1000))
def test_no_method_is_called_better_without_its_own_test(seed):
    rng = np.random.default_rng(seed)
    ranking = rank(pd.DataFrame(rng.normal(np.arange(4), rng.uniform(0.1, 2, 4), (16, 4)), columns=list("abcd")))
    for pair in ranking.pairs.itertuples():
        first, second = (ranking.ranks.index.get_loc(name) for name in (pair.first, pair.second))
        joined = any(start <= first and second <= end for start, end in ranking.ties)
        assert (pair.second in ranking.better_than(pair.first)) != joined
        assert joined or pair.holm_p < 0.05


def test_against_a_baseline_only_those_tests_are_corrected_for():
    steps = np.arange(1, 9) / 100
    scores = pd.DataFrame({"base": 0.5, "up": 0.5 + steps, "down": 0.5 - steps, "same": 0.5})
    table = against_baseline(scores, "base")
    assert table["holm_p"].tolist() == pytest.approx([3 * 2 / 2**8, 3 * 2 / 2**8, 1])
    assert table["verdict"].to_dict() == {"up": 1, "down": -1, "same": 0}
    assert table.loc["up", ["lead", "wins", "ties", "losses"]].tolist() == pytest.approx([0.045, 8, 0, 0])


def test_a_constant_lead_on_ten_seeds_is_as_rare_as_ten_heads():
    scores = pd.DataFrame({"base": np.linspace(0.5, 0.8, 10), "up": np.linspace(0.6, 0.9, 10)})
    assert against_baseline(scores, "base", "seed").at["up", "holm_p"] == pytest.approx(2 / 2**10)


@pytest.mark.parametrize(("n", "ends"), [(5, [np.nan] * 2), (6, [1, 6]), (10, [2, 9]), (30, [10, 21])])
def test_a_medians_interval_is_that_of_the_sign_tests_table(n, ends):
    interval = median_interval(range(1, n + 1))
    np.testing.assert_equal([interval.low, interval.high], ends)


def test_a_ranks_interval_stays_among_the_ranks_and_a_few_equal_ranks_give_none():
    scores = pd.DataFrame({"a": [3, 3, 3, 2], "b": [2, 2, 2, 3], "c": 1})
    half = 3.182 * 0.5 / 2  # t on 3 degrees of freedom; the ranks 1, 1, 1, 2 have a standard deviation of 0.5
    np.testing.assert_allclose(rank_intervals(scores), [[1, 1.25 + half], [1, 1.75 + half], [np.nan] * 2], atol=1e-3)
