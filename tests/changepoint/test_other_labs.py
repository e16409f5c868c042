"""Change-point tasks as other labs run them. The learners are delta rules, so their rates are known."""

import numpy as np
import pandas as pd
import pytest
from advice import advised
from refusals import refused

from truthgap import analyze
from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.measures import locked_gaps, measure, reliability
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import MagnitudeTask, apparent_learning_rate, delta_rule
from truthgap.base.errors import UserError
from truthgap.base.settings import from_keywords
from truthgap.tables import Table

pytestmark = pytest.mark.usefixtures("no_figures", "store")
QUICK = {"permutations": 20, "bootstraps": 20, "null_draws": 20}
RATES = np.array([0.2, 0.3, 0.4, 0.5, 0.6, 0.7])


def played(noise=10 / 300, circular=False):
    hidden = MagnitudeTask().generate(6, 150).hidden
    outcome = hidden + noise * np.random.default_rng(0).standard_normal(hidden.shape)
    if circular:
        hidden, outcome = (hidden + 0.5) % 1, (outcome + 0.5) % 1
    estimate = delta_rule(outcome, RATES, circular=circular).clip(0, 1)
    subject, trial = np.indices(hidden.shape)
    columns = {"subject": subject, "trial": trial, "outcome": outcome, "hidden": hidden, "estimate": estimate}
    return pd.DataFrame({name: own.ravel() for name, own in columns.items()})


@pytest.fixture
def run(tmp_path):
    def run(frame, **flags):
        frame.to_csv(tmp_path / "trials.csv", index=False)
        return analyze("changepoint", tmp_path / "trials.csv", settings=QUICK, **flags)

    return run


def rates(result):
    return result.tables["people"].frame.learning_rate.to_numpy()


def test_predictions_made_before_the_outcome_are_asked_about_and_shifted(run):
    after = played()
    before = after.assign(estimate=after.groupby("subject").estimate.shift(fill_value=0.5))
    with pytest.raises(UserError, match="`estimate_timing=before`"):
        run(before)
    assert rates(run(before, estimate_timing="before")) == pytest.approx(RATES)
    with pytest.raises(UserError, match="`estimate_timing=after`"):
        run(after, estimate_timing="before")


def test_angles_are_asked_about_and_analysed_on_the_circle(run):
    frame = played(0.06, circular=True)
    frame[["outcome", "hidden", "estimate"]] *= 360
    with pytest.raises(UserError, match="`circular`"):
        run(frame, scale=(0, 360))
    result = run(frame, scale=(0, 360), circular=True)
    assert rates(result) == pytest.approx(RATES)
    assert result.values["magnitude.noise"] == pytest.approx(0.06, rel=0.06)


def test_the_noise_comes_from_a_column_that_must_fit_the_outcomes(run):
    frame = played(0.05).assign(sd=0.05, variance=0.05**2)
    assert run(frame, noise_column="sd").values["magnitude.noise"] == pytest.approx(0.05)
    with refused("doubtful_design"):
        run(frame, noise_column="variance")


def test_groups_are_compared_without_a_hidden_value(run):
    frame = played().drop(columns="hidden")
    result = run(frame.assign(age=np.where(frame.subject < 3, "adult", "child")), group="age")
    assert result.values["group.magnitude.learning_rate_difference"] == pytest.approx(0.3)
    assert result.values["magnitude.gap.aug_pos"] is None


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_learners_blind_to_the_noise_stay_within_the_null_at_any_noise(tmp_path, noise):
    frame = played(noise)
    frame["estimate"] = delta_rule(frame.hidden.to_numpy().reshape(6, -1), RATES).ravel()
    frame.to_csv(tmp_path / "trials.csv", index=False)
    (sessions,), _ = read_sessions(tmp_path / "trials.csv", Settings())
    gaps = locked_gaps(sessions, {"blind": sessions.estimate, "seeing": delta_rule(sessions.outcome, RATES)}, 8, 199)
    assert 0.01 < gaps["blind"].mean.p < 0.99
    assert gaps["seeing"].mean.p == 0.005


@pytest.mark.parametrize(("times", "mirrors"), [(1, False), (1.06, True)])
def test_the_null_draws_the_tasks_noise_only_where_the_scatter_is_just_that(tmp_path, times, mirrors):
    frame = played(10 / 300)
    scatter = frame.outcome - frame.hidden
    frame["outcome"] = frame.hidden + scatter * times * 10 / 300 / np.sqrt(np.mean(scatter**2))
    frame.to_csv(tmp_path / "trials.csv", index=False)
    (sessions,), _ = read_sessions(tmp_path / "trials.csv", Settings())
    assert (sessions.noise, sessions.mirrors_noise) == (None, mirrors)


def test_no_rate_is_computed_across_a_row_that_a_threshold_took(run):
    frame = played()
    frame = frame.assign(rt=np.where(frame.trial % 7 == 3, 150, 600)).drop(columns="trial")
    result = run(frame, drop="rt<200")
    assert rates(result) == pytest.approx(RATES)
    assert "We left out 126 rows where rt is below 200." in result.methods


def test_the_index_of_a_dataframe_counts_as_columns():
    result = analyze("changepoint", played().set_index(["subject", "trial"])[::-1], settings=QUICK)
    assert rates(result) == pytest.approx(RATES)


def planted_rates_in(frame, **flags):
    (sessions,), _ = read_sessions(Table("trials", frame), Settings(**from_keywords(Settings, flags)))
    return sessions.person_means(apparent_learning_rate(sessions.estimate, sessions.outcome))


def drifting_second_half(frame):
    drift = 0.5 + 0.2 * np.sin(frame.trial / 9)
    drifting = frame.assign(block=2, trial=frame.trial + 150, hidden=drift, outcome=drift, estimate=drift)
    return pd.concat([frame.assign(block=1), drifting[frame.trial < 40]])


def restarting(frame):
    return frame.assign(half=frame.trial // 75, trial=frame.trial % 75)


def with_holes(frame):
    return frame.assign(hidden=frame.hidden.mask(frame.trial % 9 == 4)).drop(columns="trial")


@pytest.mark.parametrize(
    ("rewrite", "flag"), [(drifting_second_half, "drop"), (restarting, "session"), (with_holes, "drop")]
)
def test_following_the_advice_gives_the_planted_rates(rewrite, flag):
    frame = rewrite(played())
    with pytest.raises(UserError) as raised:
        planted_rates_in(frame)
    # A second session is taken to start at the centre, which costs its first rate.
    tolerance = 0.01 if flag == "session" else 1e-6
    assert planted_rates_in(frame, **advised(raised.value, flag)) == pytest.approx(RATES, abs=tolerance)


@pytest.mark.parametrize(("n_people", "is_tested"), [(4, False), (6, True)])
def test_too_few_people_for_a_test_is_said(n_people, is_tested):
    task = MagnitudeTask()
    outcome, hidden, _ = task.generate(n_people, 200)
    columns = {"subject": np.indices(outcome.shape)[0], "outcome": outcome, "hidden": hidden}
    ideal = pd.DataFrame({name: own.ravel() for name, own in columns.items()})
    ideal["estimate"] = task.observe(outcome).estimate.ravel()
    result = analyze("changepoint", ideal, settings=QUICK | {"permutations": 100})
    assert result.values["magnitude.cluster_p"] == (2 / 2**n_people if is_tested else None)
    assert ("too few people for a test" in result.findings[1]) != is_tested
    assert "no significant rise" not in result.findings[1]
    assert ("too few for a test" in result.findings[-1]) == (n_people < 5)


def test_a_rate_is_reliable_only_where_people_differ_in_it():
    outcome, hidden, _ = MagnitudeTask().generate(20, 80)
    columns = {"subject": np.indices(outcome.shape)[0], "outcome": outcome, "hidden": hidden}
    frame = pd.DataFrame({name: own.ravel() for name, own in columns.items()})
    found = []
    for planted in (np.linspace(0.2, 0.7, 20), np.full(20, 0.45)):
        estimate = delta_rule(outcome, planted, noise=np.full(20, 0.2), error_scaled=True).clip(0, 1)
        (sessions,), _ = read_sessions(Table("t", frame.assign(estimate=estimate.ravel())), Settings())
        found.append(reliability([measure(sessions, Settings(**QUICK))]).values["magnitude.learning_rate_reliability"])
    assert found[0] > 0.95
    assert found[1] < 0.5
