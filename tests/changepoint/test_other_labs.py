"""Change-point tasks as other labs run them. The learners are delta rules, so their rates are known."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from advice import follow

from truthgap import analyze
from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.measures import locked_gaps, measure, reliability
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import MagnitudeTask, apparent_learning_rate, delta_rule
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


def test_angles_are_asked_about_and_analysed_on_the_circle(run):
    frame = played(0.06, circular=True)
    frame[["outcome", "hidden", "estimate"]] *= 360
    result = follow(partial(run, frame), "sessions.check_geometry:circular", {"scale": (0, 360)})
    assert rates(result) == pytest.approx(RATES)
    assert result.values["magnitude.noise"] == pytest.approx(0.06, rel=0.06)


def test_groups_are_compared_without_a_hidden_value_and_the_note_says_how_to_name_one(run):
    frame, results = played(), []
    frame = frame.assign(age=np.where(frame.subject < 3, "adult", "child"), jump=frame.hidden.diff() != 0)

    def compared(**flags):
        results.append(run(frame.rename(columns={"hidden": "mu"}), **flags))
        return results[-1]

    follow(
        compared, "analysis._notes:hidden analysis._notes:change", {"group": "age"}, {"hidden": "mu", "change": "jump"}
    )
    assert results[0].values["group.magnitude.learning_rate_difference"] == pytest.approx(0.3)
    assert [result.values["magnitude.gap.aug_pos"] is None for result in results] == [True, False]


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
    assert result.source == "Your table of 900 rows"


def reader(frame):
    def read(**flags):
        (sessions,), trials = read_sessions(Table("trials", frame), Settings(**from_keywords(Settings, flags)))
        return SimpleNamespace(sessions=sessions, notes=trials.notes)

    return read


def drifting_second_half(frame):
    drift = 0.5 + 0.2 * np.sin(frame.trial / 9)
    drifting = frame.assign(block=2, trial=frame.trial + 150, hidden=drift, outcome=drift, estimate=drift)
    return pd.concat([frame.assign(block=1), drifting[frame.trial < 40]])


def restarting(frame):
    return frame.assign(half=frame.trial // 75, trial=frame.trial % 75)


def with_holes(frame):
    return frame.assign(hidden=frame.hidden.mask(frame.trial % 9 == 4)).drop(columns="trial")


def predictions(frame):
    return frame.assign(estimate=frame.groupby("subject").estimate.shift(fill_value=0.5))


def drifting(frame):
    jumps = frame.groupby("subject").hidden.diff() != 0
    return frame.assign(jump=jumps, mu=frame.hidden, hidden=frame.hidden + 1e-4 * np.sin(frame.trial))


def in_units(times):
    return lambda frame: frame.assign(**{role: frame[role] * times for role in ("outcome", "hidden", "estimate")})


def unnumbered(frame):
    return restarting(frame).drop(columns="trial")


@pytest.mark.parametrize(
    ("offers", "rewrite", "given", "answers", "n_sessions"),
    [
        ("data._check_drift:drop", drifting_second_half, {}, {}, 6),
        ("data._check_drift:hidden", drifting, {}, {"hidden": "mu"}, 6),
        ("data._check_drift:change", drifting, {}, {"change": "jump"}, 6),
        (
            "data._check_drift:change#2",
            lambda f: drifting_second_half(f).assign(jump=False).eval("estimate = estimate.where(block == 1)"),
            {},
            {"change": "jump"},
            6,
        ),
        ("data._times:restarts_with", restarting, {}, {}, 12),
        ("data.read_rows:drop", with_holes, {}, {}, 6),
        ("data.read_rows:session", unnumbered, {}, {"session": "half"}, 12),
        (
            "data.read_rows:trial",
            lambda f: f.rename(columns={"trial": "n"})[::-1],
            {"accept_design": True},
            {"trial": "n"},
            6,
        ),
        (
            "data._sessions:session",
            lambda f: pd.concat([f.assign(half=n) for n in (1, 2)]).drop(columns="trial"),
            {},
            {"session": "half"},
            12,
        ),
        ("data._sessions:trial", lambda f: f.assign(n=f.trial, trial=2 * f.trial), {}, {"trial": "n"}, 6),
        ("data._on_unit_scale:scale", in_units(300), {}, {"scale": (0, 300)}, 6),
        (
            "sessions.check_geometry:scale",
            in_units(6),
            {"circular": True, "scale": (0, 360)},
            {"scale": (0, 6), "circular": None},
            6,
        ),
        ("sessions.check_timing:estimate_timing", predictions, {}, {}, 6),
        ("sessions.check_timing:estimate_timing#3", lambda f: f, {"estimate_timing": "before"}, {}, 6),
        ("columns.match_columns:*", lambda f: f.assign(hidden_parameter=0.5), {}, {"hidden": "hidden"}, 6),
    ],
)
def test_following_the_advice_gives_the_planted_rates(offers, rewrite, given, answers, n_sessions, monkeypatch):
    monkeypatch.setattr("truthgap.analyses.changepoint.data.LONGEST_SESSION", 200)
    sessions = follow(reader(rewrite(played())), offers, given, answers).sessions
    found = apparent_learning_rate(sessions.estimate, sessions.outcome)[:, 1:]  # a later session starts elsewhere
    assert (sessions.person_means(found), len(sessions.person)) == (pytest.approx(RATES), n_sessions)


def test_estimates_that_lag_are_left_in_their_rows_if_the_user_says_so():
    frame = predictions(played())
    sessions = follow(reader(frame), "sessions.check_timing:estimate_timing#2").sessions
    assert sessions.estimate.ravel() == pytest.approx(frame.estimate.to_numpy())


def test_the_noise_comes_from_a_column_that_must_fit_the_outcomes():
    noise = np.where(np.arange(150) < 75, 0.02, 0.06)
    frame = played(noise).assign(sd=np.tile(noise, 6), variance=np.tile(noise**2, 6))
    told = follow(reader(frame), "sessions.with_noise:noise_column#2", answers={"noise_column": "sd"}).sessions
    assert told.noise[0] == pytest.approx(noise)
    given, answers = {"noise_column": "variance"}, {"noise_column": None}
    estimated = follow(reader(frame), "sessions.with_noise:noise_column", given, answers).sessions
    assert estimated.noise.mean() == pytest.approx(np.sqrt(np.mean(noise**2)), rel=0.1)


def test_the_observer_is_told_each_conditions_own_hazard_unless_one_is_stated():
    often = MagnitudeTask(hazard=0.3, shortest_run=1).generate(6, 150).hidden.ravel()
    frame = played()
    volatile = frame.assign(hidden=often, outcome=often + frame.outcome - frame.hidden)
    volatile["estimate"] = delta_rule(volatile.outcome.to_numpy().reshape(6, -1), RATES).clip(0, 1).ravel()
    read, given = reader(pd.concat([frame.assign(pace="calm"), volatile.assign(pace="wild")])), {"condition": "pace"}
    sessions = read(**given).sessions
    for rows, task in ((slice(0, None, 2), MagnitudeTask()), (slice(1, None, 2), MagnitudeTask(hazard=0.3))):
        assert sessions.observe().cpp[rows] == pytest.approx(task.observe(sessions.outcome[rows]).cpp, abs=0.03)
    stated = follow(read, "sessions.with_hazard:*", given, {"magnitude.hazard": 0.2}).sessions
    assert (stated.hazard, stated.task.hazard) == (None, 0.2)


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
