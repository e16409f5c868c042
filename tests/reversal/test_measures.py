import numpy as np
import pandas as pd
import pytest

from truthgap.analyses.reversal.analysis import age_groups, null_tests
from truthgap.analyses.reversal.data import Person, simulated_source
from truthgap.analyses.reversal.measures import (
    Locking,
    Schedules,
    WithNulls,
    aug_pos,
    get_lags,
    later_perseveration,
    main_smoother,
    measure,
    t_recovery,
)
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials.measures import accuracy_null, chance_null

QUICK = Settings(permutations=19, sensitivity_windows=())
BEST = np.arange(80) // 20 % 2


def person(correct, reward=None, best=BEST, session=None, **more):
    reward = np.asarray(correct if reward is None else reward, dtype=float)
    return Person(
        "p", 0 * best if session is None else session, np.where(correct, best, 1 - best), best, reward, **more
    )


def test_aug_pos_is_its_definition_with_partial_windows_and_sessions_apart():
    rng = np.random.default_rng(0)
    best, session = np.repeat([0, 1, 0, 1, 0], [3, 20, 17, 30, 10]), np.repeat([0, 1], 40)
    own = person(rng.random(80) < 0.7, rng.random(80) < 0.6, best, session)
    smoothed = pd.Series(own.reward - own.correct).groupby(session).rolling(8, min_periods=1).mean()
    windows = [smoothed[session[at]].reindex(range(at - 8, at + 26)).to_numpy() for at in (3, 23, 70)]
    curve = np.nanmean(windows, axis=0)
    expected = np.maximum(0, curve[8:] - curve[:8].mean()).sum() / 25
    assert measure([own], QUICK).table.aug_pos[0] == pytest.approx(expected)


def test_recovery_is_the_first_lag_of_a_lasting_high_accuracy():
    best, trial = np.repeat([0, 1], [20, 60]), np.arange(80)
    # Four errors: accuracy over 8 trials is back at 6/8 when only two of them remain in the window, at lag 9.
    assert t_recovery(person((trial < 20) | (trial >= 24), best=best), QUICK) == 9
    never = person(trial < 20, best=best)
    assert measure([never], QUICK).table.t_recovery_censored[0]
    assert later_perseveration(never, QUICK) == 1


def test_win_stay_does_not_look_across_sessions():
    best = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    own = Person("p", np.repeat([0, 1], 4), np.repeat([0, 1], 4), best, np.ones(8))
    assert measure([own], QUICK).table.win_stay[0] == 1


def test_the_accuracy_null_keeps_the_rewards_of_correct_and_of_wrong_trials():
    correct, reward = np.random.default_rng(0).integers(0, 2, (2, 60)).astype(float)
    rewards = accuracy_null(correct, reward, 20) + correct
    assert set(rewards @ correct) == {reward @ correct}
    assert set(rewards.sum(axis=1)) == {reward.sum()}
    assert len(np.unique(rewards, axis=0)) == 20


def rejections(accuracy, extra_luck=0.0, n_studies=300):
    """How often each null gives p <= 0.05 in studies of five learners."""
    rng, lags = np.random.default_rng(1), get_lags(QUICK)
    locking = Locking(person(BEST == BEST), lags)
    p = []
    for _ in range(n_studies):
        correct = (rng.random((5, 80)) < accuracy).astype(float)
        reward = (rng.random((5, 80)) < 0.2 + 0.6 * correct + extra_luck).astype(float)
        nulls = [
            np.array([null(*own, 19) for own in zip(correct, reward, strict=True)])
            for null in (chance_null, accuracy_null)
        ]
        areas = (aug_pos(locking.gap_curve(gaps, main_smoother(QUICK)), lags) for gaps in (reward - correct, *nulls))
        p.append([test.p for test in null_tests(WithNulls(*areas))])
    return np.mean(np.array(p) <= 0.05, axis=0)


def test_each_null_rejects_one_study_in_twenty_without_its_effect_and_most_with_it():
    just_reversed = np.arange(80) % 20 < 5
    assert rejections(0.75) == pytest.approx([0.05, 0.05], abs=0.03)
    chance, accuracy = rejections(np.where(just_reversed, 0.1, 0.9))
    assert chance > 0.6
    assert accuracy == pytest.approx(0.05, abs=0.03)
    assert rejections(np.where(just_reversed, 0.1, 0.9), 0.7 * just_reversed, n_studies=30)[1] > 0.6


def test_with_sure_rewards_the_ideal_observer_errs_once_a_reversal():
    schedules = Schedules.of([person(np.arange(80) % 20 != 0)])
    played = schedules.played_by_ideal_observer(np.random.default_rng(0))
    assert (np.flatnonzero(played.choice[0, 1:] != BEST[1:]) + 1).tolist() == [20, 40, 60]


@pytest.mark.parametrize(
    ("ages", "names"),
    [([9, 12, 17.9, 18, 19, 60], ["minors", "adults"]), ([20, 25, 30, 60, 65, 70], ["under 60", "60 and over"])],
)
def test_ages_split_at_adulthood_or_else_between_their_clusters(ages, names):
    people = [person(p.correct, p.reward, age=age) for p, age in zip(simulated_source(6, 80).people, ages, strict=True)]
    assert age_groups(measure(people, QUICK), QUICK).labels.tolist() == np.repeat(names, 3).tolist()


def test_someone_who_keeps_to_one_option_has_not_recovered_when_the_task_comes_back_to_it():
    assert np.isnan(t_recovery(person(BEST == 0), QUICK))
