from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from truthgap.analyses.changepoint.tasks import MagnitudeTask, ProbabilityTask, apparent_learning_rate, delta_rule
from truthgap.base.errors import UserError

both_tasks = pytest.mark.parametrize("task", [MagnitudeTask(), ProbabilityTask()], ids=lambda task: task.name)


@pytest.mark.parametrize(("task", "shortest", "hazard"), [(MagnitudeTask(), 3, 0.1), (ProbabilityTask(), 6, 0.05)])
def test_runs_have_the_papers_shortest_length_and_hazard(task, shortest, hazard):
    _, hidden, change = task.generate(50, 4000)
    runs = np.concatenate([np.diff(np.flatnonzero(row)) for row in change])
    assert runs.min() == shortest
    assert runs.mean() == pytest.approx(shortest - 1 + 1 / hazard, rel=0.03)
    assert change[:, 0].all()
    assert (change[:, 1:] == (np.diff(hidden) != 0)).all()
    assert 0.1 <= hidden.min() < 0.11
    assert 0.89 < hidden.max() <= 0.9


def test_outcomes_scatter_around_the_hidden_value():
    positions, colours = MagnitudeTask().generate(500), ProbabilityTask().generate(500)
    assert np.std(positions.outcome - positions.hidden) == pytest.approx(10 / 300, rel=0.02)
    fit = stats.linregress(colours.hidden.ravel(), colours.outcome.ravel())
    assert (fit.intercept, fit.slope) == pytest.approx((0, 1), abs=0.03)


def test_probability_jumps_are_those_of_redrawing_until_the_odds_move_fourfold():
    hidden = ProbabilityTask(hazard=0.999, shortest_run=1).generate(4000, 2).hidden
    before, after = hidden[hidden[:, 0] != hidden[:, 1]].T
    candidates = np.random.default_rng(0).uniform(0.1, 0.9, (len(before), 200))
    far = np.abs(np.log(candidates / (1 - candidates) * ((1 - before) / before)[:, None])) >= np.log(4)
    redrawn = candidates[np.arange(len(before)), far.argmax(axis=1)]
    assert np.abs(np.log(after / (1 - after) * (1 - before) / before)).min() >= np.log(4)
    assert stats.ks_2samp(after - before, redrawn - before).pvalue > 0.01


def test_limits_without_room_for_a_jump_are_refused():
    with pytest.raises(UserError, match="no room"):
        ProbabilityTask(limits=(0.4, 0.6)).generate(3)


@both_tasks
def test_the_seed_decides_the_sequences(task):
    assert np.array_equal(task.generate(3, seed=1).outcome, task.generate(3, seed=1).outcome)
    assert not np.array_equal(task.generate(3, seed=1).outcome, task.generate(3, seed=2).outcome)


@given(st.lists(st.sampled_from([0, 1]), min_size=1, max_size=5))
def test_probability_observer_equals_a_sum_over_all_paths(outcomes):
    points, hazard = np.array([0.25, 0.5, 0.75]), 0.2
    posterior = np.zeros(3)
    for path in product(range(3), repeat=len(outcomes)):
        prior = np.prod([1 - hazard if a == b else hazard / 2 for a, b in pairwise(path)])
        posterior[path[-1]] += prior * stats.bernoulli.pmf(outcomes, points[list(path)]).prod()
    belief = stats.rv_discrete(values=(points, posterior / posterior.sum()))

    beliefs = ProbabilityTask(hazard=hazard, grid=5).observe([*outcomes, 1])
    assert beliefs.estimate[-2] == pytest.approx(belief.mean())
    assert beliefs.uncertainty[-1] == pytest.approx(belief.std())
    assert beliefs.cpp[-1] == pytest.approx(0.1 / (0.1 + 0.8 * belief.mean()))


def test_magnitude_observer_without_changes_is_a_running_mean():
    outcomes = 0.5 + np.random.default_rng(0).normal(0, 1 / 30, 30)
    beliefs = MagnitudeTask(hazard=1e-15).observe(outcomes)
    # Its start, 0.5 with a relative uncertainty of 0.5, counts as one observation.
    assert beliefs.estimate == pytest.approx((0.5 + outcomes.cumsum()) / np.arange(2, 32))
    assert beliefs.uncertainty == pytest.approx(1 / 30 / np.sqrt(np.arange(1, 31)))


def test_magnitude_observer_jumps_to_a_far_outcome():
    beliefs = MagnitudeTask().observe([0.2] * 10 + [0.8])
    assert (beliefs.estimate[-1], beliefs.cpp[-1]) == pytest.approx((0.8, 1))
    assert beliefs.cpp[-2] < 0.02


@both_tasks
def test_a_sequence_is_observed_the_same_alone_and_among_others(task):
    outcomes = task.generate(6, 20).outcome.reshape(2, 3, 20)
    assert np.allclose(np.array(task.observe(outcomes))[:, 1, 2], task.observe(outcomes[1, 2]))


@both_tasks
def test_a_missing_outcome_leaves_the_belief_as_it_was(task):
    outcomes = task.generate(1, 20).outcome[0]
    with_hole = np.array(task.observe(np.insert(outcomes, 7, np.nan)))
    assert np.isnan(with_hole[:, 7]).all()
    assert np.allclose(np.delete(with_hole, 7, axis=1), task.observe(outcomes))


def test_probability_observer_refuses_other_outcomes():
    with pytest.raises(UserError, match="0 or 1"):
        ProbabilityTask().observe([1, 2, 1])


def test_delta_rule_approaches_a_constant_geometrically_at_each_rate():
    rates = np.array([0.1, 0.6])
    assert np.allclose(delta_rule(np.ones(8), rates), 1 - 0.5 * (1 - rates[:, None]) ** np.arange(1, 9))


@given(st.floats(0.01, 0.99), st.integers(0, 99))
def test_apparent_learning_rate_of_a_delta_rule_is_its_rate(rate, seed):
    outcomes = MagnitudeTask().generate(2, 20, seed=seed).outcome
    assert np.allclose(apparent_learning_rate(delta_rule(outcomes, rate), outcomes), rate)


def test_rates_outside_the_limits_or_without_an_error_are_missing():
    rates = apparent_learning_rate([0.6, 0.6, 0.9, 0.5], [0.7, 0.6, 0.7, 1.0])
    assert rates == pytest.approx([0.5, np.nan, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize("error_scaled", [False, True])
def test_delta_rule_noise_has_the_asked_size(error_scaled):
    outcomes = ProbabilityTask().generate(300).outcome
    estimates = delta_rule(outcomes, 0.2, noise=0.05, error_scaled=error_scaled)
    error = outcomes[:, 1:] - estimates[:, :-1]
    noise = (np.diff(estimates) - 0.2 * error) / (np.abs(error) if error_scaled else 1)
    for part in (np.abs(error) < 0.3, np.abs(error) > 0.6):
        assert noise[part].std() == pytest.approx(0.05, rel=0.05)
