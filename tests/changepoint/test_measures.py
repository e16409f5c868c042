from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import zscore

from truthgap.analyses.changepoint.measures import (
    Windows,
    aug_pos,
    bias_share,
    cluster_test,
    errors_by_session,
    estimate_gap,
    locked_gaps,
    measure,
    noisy_twins,
    regress,
    trends,
)
from truthgap.analyses.changepoint.sessions import Sessions
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import MagnitudeTask, ProbabilityTask, apparent_learning_rate, delta_rule

QUICK = Settings(permutations=100, bootstraps=100, null_draws=20)


def played(task, n_people=12, each=4, rate=0.3, *, shared=False, seed=0):
    sequences = task.generate(each if shared else n_people * each, seed=seed)
    outcome, hidden, change = (np.tile(values, (n_people if shared else 1, 1)) for values in sequences)
    names, person = [f"p{n}" for n in range(n_people)], np.arange(n_people).repeat(each)
    return Sessions(task, names, person, outcome, delta_rule(outcome, rate), hidden, change)


@pytest.mark.parametrize(
    ("start_is_change", "expected"),
    [(True, [(2 + 8) / 2, (3 + 4 + 9) / 3, (0 + 4 + 5 + 10) / 4, (1 + 6) / 2]), (False, [5, 16 / 3, 19 / 3, 6])],
)
def test_windows_stop_at_neighbouring_changes_and_at_the_sessions_ends(start_is_change, expected):
    time = np.arange(11.0)[None]
    windows = Windows.around(np.isin(time, [0, 4, 5, 10]), np.array([0]), 1, start_is_change=start_is_change)
    assert list(windows.lags) == [-2, -1, 0, 1]
    assert windows.curves(time)[0] == pytest.approx(expected)


def test_cluster_test_finds_a_planted_rise_and_dip_despite_a_missing_value():
    curves = np.random.default_rng(1).normal(0, 0.1, (30, 12))
    curves[:, :2] = 0
    curves[:, 2:5] += 1
    curves[:, 8:10] -= 1
    curves[3, 6] = np.nan
    test = cluster_test(curves, 200)
    assert test.n == 29
    assert [(c.first_lag, c.last_lag, c.raised) for c in test.significant] == [(0, 2, True), (6, 7, False)]


def test_cluster_test_seldom_finds_anything_in_noise():
    noise = np.random.default_rng(0).normal(size=(60, 20, 11))
    assert np.mean([bool(cluster_test(curves, 50).significant) for curves in noise]) < 0.15


def test_weights_are_those_of_ordinary_least_squares():
    sessions = played(ProbabilityTask(), 2)
    beliefs = sessions.task.observe(sessions.outcome)
    rates = apparent_learning_rate(beliefs.estimate, sessions.outcome)
    rate, cpp, uncertainty = (zscore(values[4:].ravel()) for values in (rates, beliefs.cpp, beliefs.uncertainty))
    design = sm.add_constant(np.column_stack([cpp, uncertainty, zscore(cpp * uncertainty)]))
    expected = [*sm.OLS(rate, design[:, :3]).fit().params[1:], sm.OLS(rate, design).fit().params[3]]
    assert np.array(regress(rates, beliefs, sessions))[:, 1] == pytest.approx(expected)


def test_a_fixed_rate_has_no_rise_no_cluster_and_no_weights():
    people = measure(played(MagnitudeTask()), QUICK).people
    assert people.mean_rate == pytest.approx(0.3)
    assert people.rise == pytest.approx(0, abs=1e-9)
    assert not people.clusters.significant
    assert np.isnan(people.weights).all()


def test_updates_only_recovers_the_rate_of_one_who_moves_every_third_time():
    sessions = played(MagnitudeTask(), 3)
    lazy = np.full_like(sessions.outcome, 0.5)
    lazy[:, 2:] = delta_rule(sessions.outcome[:, 2::3], 0.6).repeat(3, axis=1)[:, :73]
    jitter = np.random.default_rng(0).normal(0, 1e-15, lazy.shape)
    measures = measure(replace(sessions, estimate=lazy + jitter), QUICK)
    assert measures.update_frequency == pytest.approx(1 / 3)
    assert set(measures.update_intervals) == {3}
    assert measures.people.mean_rate == pytest.approx(0.2)
    assert measures.adaptation["updates_only"].mean_rate == pytest.approx(0.6)


def test_bias_share_is_the_planted_one():
    sessions = played(MagnitudeTask(), 2, shared=True)
    offset = 0.1 + np.array([0.2, -0.2])[sessions.person, None]
    bias = bias_share(replace(sessions, estimate=sessions.hidden + offset), sessions.hidden, 100)
    assert (bias.value, bias.sequences) == (pytest.approx(0.1**2 / (0.1**2 + 0.2**2)), 4)


def test_a_sequence_that_one_person_saw_twice_is_not_shared():
    sessions = replace(played(MagnitudeTask(), 2, shared=True), subjects=["p"], person=np.zeros(8, dtype=int))
    assert bias_share(sessions, sessions.hidden, 100).sequences == 0


def test_trend_is_the_planted_change_in_error():
    sessions = played(MagnitudeTask(), 2)
    estimate = sessions.hidden + np.array([4, 3, 2, 1, 1, 3, 5, 7])[:, None] / 100
    assert trends(errors_by_session(replace(sessions, estimate=estimate))) == pytest.approx([-0.01, 0.02])


@pytest.mark.parametrize("twin", ["constant_noise", "scaled_noise"])
def test_noisy_twins_have_the_persons_rate_and_noise(twin):
    sessions = played(ProbabilityTask(), 1, 200)
    estimate = delta_rule(sessions.outcome, 0.25, noise=0.04, seed=5)
    copy = noisy_twins(replace(sessions, estimate=estimate))[twin]
    fit = sm.OLS(np.diff(copy).ravel(), (sessions.outcome[:, 1:] - copy[:, :-1]).ravel()).fit()
    assert (fit.params[0], fit.resid.std()) == pytest.approx((0.25, 0.04), rel=0.05)


def test_the_rate_limits_alone_give_a_noisy_fixed_rate_a_rise():
    outcome, _, change = MagnitudeTask().generate(2000)
    windows = Windows.around(change, np.zeros(2000, dtype=int), 1, start_is_change=False)
    estimate = delta_rule(outcome, 0.7, noise=0.04)

    def rise(limits):
        curve = windows.curves(apparent_learning_rate(estimate, outcome, limits=limits))[0]
        return curve[2] - curve[:2].mean()

    assert rise((-0.6, 1.3)) > 0.1
    assert abs(rise((0.1, 1.3))) < 0.02  # even about the true rate


def test_gap_is_positive_at_the_outcome_and_negative_at_the_truth():
    assert estimate_gap(np.array([0.7, 0.6, 0.5]), 0.7, 0.5) == pytest.approx([0.2, 0, -0.2])


def test_aug_pos_is_the_mean_positive_part_above_the_baseline():
    assert aug_pos(np.array([0.1, 0.3, 0.6, 0.0, 0.4])) == pytest.approx((0.4 + 0 + 0.2) / 3)


def test_a_learner_who_copies_each_outcome_has_the_closed_form_gap_and_null():
    sessions = played(MagnitudeTask(), 40)
    mean = locked_gaps(sessions, {"copier": sessions.outcome}, 8, 50)["copier"].mean
    distance = np.sqrt(2 / np.pi) / 30  # the mean size of the noise; two draws lie sqrt(2) times as far apart
    assert (mean.value, mean.null_mean) == pytest.approx((distance, distance * (1 - np.sqrt(2))), rel=0.05)
    assert mean.p == pytest.approx(1 / 51)


def test_a_learner_blind_to_the_feedback_seldom_beats_the_null_even_on_shared_sequences():
    p_values = []
    for seed in range(40):
        sessions = played(ProbabilityTask(), 20, 2, shared=True, seed=seed)
        gap = locked_gaps(sessions, {"blind": delta_rule(sessions.hidden, 0.2)}, 16, 39)["blind"]
        p_values.append((gap.aug_pos.p, gap.mean.p))
    assert (np.mean(np.array(p_values) <= 0.05, axis=0) < 0.15).all()
