"""Designs beyond the paper's, and what a lab needs for its own: each against what was planted or counted by hand."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from advice import follow
from refusals import noted, refused
from scipy import stats

from truthgap import power
from truthgap.analyses.learning_models import Choices, Task, get_model
from truthgap.analyses.reversal import analysis
from truthgap.analyses.reversal.data import Person, follows_performance
from truthgap.analyses.reversal.pilot import read_pilot
from truthgap.analyses.reversal.power import PowerSettings, _design, make_plan, p_values
from truthgap.analyses.reversal.reliability import split_halves
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.reversal.user_model import check_model, load_models
from truthgap.analyses.study import Request
from truthgap.analyses.trials.reliability import split_half_reliability
from truthgap.base.progress import silent
from truthgap.datasets.access import data_access
from truthgap.results.figures import Figure

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"permutations": 19, "sensitivity_windows": [], "simulations": 2, "starts": 1, "fit_models": False}


def learners(n_people=4, n_trials=100, *, alpha=0.6, beta=6.0, counterfactual=0.0, forced=0.0, points=False, seed=0):
    """The delta rule, written out. `value` is the planted worth of the option chosen."""
    rng, rows = np.random.default_rng(seed), []
    for person, sharpness in enumerate(np.broadcast_to(beta, n_people)):
        value = np.full(2, 0.0 if points else 0.5)
        for trial in range(n_trials):
            best, is_forced = trial // 20 % 2, rng.random() < forced
            choice = int(rng.random() < (0.5 if is_forced else 1 / (1 + np.exp(sharpness * (value[0] - value[1])))))
            reward = int(rng.random() < (0.8 if choice == best else 0.2))
            if points:
                reward = round(rng.normal(5 if choice == best else -5, 10))
            rows.append((person, choice, best, reward, int(is_forced), value[choice]))
            value[choice] += alpha * (reward - value[choice])
            value[1 - choice] += counterfactual * (1 - reward - value[1 - choice])
    return pd.DataFrame(rows, columns=["subject", "choice", "best", "reward", "forced", "value"])


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    monkeypatch.setattr("truthgap.analyses.reversal.models.MIN_RECOVERED", 10)  # test_study.py holds their recovery

    def analyze(frame, **settings):
        frame.to_csv(tmp_path / "trials.csv", index=False)
        return analysis.analyze(Request(tmp_path / "trials.csv", data_access()), Settings(**QUICK | settings))

    return analyze


def win_stay(frame):
    before = frame.groupby("subject").shift()
    counted = (before.reward == 1) & (frame.forced == 0)
    return (frame.choice == before.choice)[counted].groupby(frame.subject).mean().mean()


def test_counterfactual_values_follow_the_planted_ones(analyze):
    frame = learners(5, 200, alpha=0.7, counterfactual=0.15)
    result = analyze(frame.drop(columns="best"), fit_models=True, starts=3, regressors_model="counterfactual")
    assert np.corrcoef(result.tables["regressors"].frame.value_chosen, frame.value)[0, 1] > 0.95


def test_forced_trials_are_not_scored_even_where_their_truth_is_empty(analyze):
    frame = learners(forced=0.3)
    free = frame[frame.forced == 0]
    result = analyze(frame.assign(best=frame.best.where(frame.forced == 0)), fit_models=True, regressors_model="plain")
    assert result.values["win_stay"] == pytest.approx(win_stay(frame))
    assert result.values["accuracy"] == pytest.approx((free.choice == free.best).groupby(free.subject).mean().mean())
    assert np.corrcoef(result.tables["regressors"].frame.value_chosen, frame.value)[0, 1] > 0.95


def test_amounts_are_learnt_and_exported_as_amounts(analyze):
    frame = learners(4, 200, alpha=0.4, beta=0.4, points=True)
    results = []

    def run(**flags):
        results.append(analyze(frame, codes={"rewarded": ">0"}, fit_models=True, regressors_model="plain", **flags))
        return results[-1]

    binary, result = follow(run, "models.comparison:amounts"), results[0]
    assert result.values["plain_alpha_median"] == pytest.approx(0.4, abs=0.08)
    errors = result.tables["regressors"].frame.prediction_error - (frame.reward - frame.value)
    assert errors.abs().mean() < 1
    assert "amount" not in binary.tables["regressors"].frame
    assert set(binary.tables["regressors"].frame.reward) == {0, 1}


def test_people_below_an_accuracy_are_left_out_named_and_counted(analyze):
    frame = learners(5, beta=[0, 8, 8, 8, 8]).assign(group=lambda own: np.where(own.subject % 2, "a", "b"))
    accuracy = (frame.choice == frame.best).groupby(frame.subject).mean()
    assert (accuracy < 0.6).tolist() == [True, False, False, False, False]
    result = analyze(frame, drop="accuracy<0.6")
    assert result.values["accuracy"] == pytest.approx(accuracy[1:].mean())
    assert "100 answered trials of 1 participant whose mean accuracy is below 0.6" in result.methods
    assert any("0 (b)" in answer for answer in result.answers)


def test_those_who_never_recover_stay_in_every_correlation_but_the_papers(analyze):
    result = analyze(learners(6, 80, beta=[0, 0, 6, 7, 8, 9]))
    people, values = result.tables["people"].frame, result.values
    assert people.t_recovery.isna().sum() >= 2
    last = people.t_recovery.fillna(np.inf)
    assert values["gap_recovery_rho"] == pytest.approx(stats.spearmanr(people.aug_pos, last).statistic)
    assert values["early_recovery_rho"] == pytest.approx(stats.spearmanr(people.early_gap, last).statistic)
    assert (values["gap_recovery_partial_n"], values["paper_gap_recovery_n"]) == (6, people.t_recovery.count())
    assert result.tables["system_units"].frame.outcome.tolist() == stats.rankdata(last).tolist()


def test_response_times_are_summarised_by_person_and_around_reversals(analyze):
    frame = learners()
    lag = frame.index % 100 % 20
    slow = (frame.index % 100 >= 20) & (lag >= 1) & (lag <= 8)
    result = analyze(frame.assign(latency=400 + 10 * frame.subject + 100 * slow), columns={"rt": "latency"})
    assert result.tables["people"].frame.rt_median.tolist() == [400, 410, 420, 430]
    assert result.values["rt_after_reversal"] == 100
    assert result.tables["raw_curves"].frame.set_index("lag").rt[[0, 1]].tolist() == [415, 515]


def test_a_model_that_cannot_make_the_choices_is_said_to_mispredict(analyze):
    frame = learners(6, 100)
    foresees = np.where(np.random.default_rng(0).random(len(frame)) < 0.95, frame.best, 1 - frame.best)
    paid = (np.random.default_rng(1).random(len(frame)) < np.where(foresees == frame.best, 0.8, 0.2)).astype(int)
    values = analyze(frame.assign(choice=foresees, reward=paid), fit_models=True).values
    assert values["predicted_accuracy_early_difference"] < -0.2
    assert values["predicted_accuracy_early_holm_p"] < 0.05


def test_reversals_that_wait_for_a_correct_choice_are_told_from_fixed_ones():
    def people(wait):
        bests = [np.arange(100) // (10 + wait * n) % 2 for n in range(6)]
        return [Person("", 0 * best, np.roll(best, 2), best, np.zeros(100)) for best in bests]

    assert (follows_performance(people(wait=1)), follows_performance(people(wait=0))) == (True, False)


def test_split_halves_agree_only_as_far_as_people_differ():
    def reliabilities(beta):
        frame = learners(150, 140, beta=beta)
        people = [
            Person("", 0 * own.best.to_numpy(), *(own[name].to_numpy() for name in ("choice", "best", "reward")))
            for _, own in frame.astype({"reward": float}).groupby("subject")
        ]
        return {key: split_half_reliability(own)[1].value for key, own in split_halves(people, Settings()).items()}

    assert max(map(abs, reliabilities(5.0).values())) < 0.4
    assert reliabilities(np.linspace(1, 10, 150))["win_stay"] > 0.8


def test_two_sessions_give_a_retest_reliability(analyze):
    days = [learners(6, 60, beta=np.arange(1, 7), seed=day).assign(session=day) for day in (1, 2)]
    accuracies = [(day.choice == day.best).groupby(day.subject).mean() for day in days]
    assert analyze(pd.concat(days)).values["accuracy_retest_r"] == pytest.approx(np.corrcoef(*accuracies)[0, 1])


# --- A model of the user's.

DELTA = """
import numpy as np

class Delta:
    bounds = {"alpha": (0, 1), "beta": (0, 20)}

    def __init__(self, shape, alpha, beta):
        self.alpha, self.beta, self.values = alpha, beta, np.full(shape, 0.5)

    def logits(self):
        return self.beta * self.values

    def learn(self, chosen, reward):
        self.values += self.alpha * chosen * (reward - self.values)
"""


def two_sessions():
    frame = learners(2, 60, forced=0.2)[:-7]
    parts = [own for _, own in frame.groupby("subject")]
    sessions = [np.arange(len(own)) >= 25 for own in parts]
    return Choices.of([p.choice for p in parts], [p.reward for p in parts], sessions, forced=[p.forced for p in parts])


def test_the_delta_rule_as_a_users_model_is_the_plain_one(tmp_path):
    (tmp_path / "mine.py").write_text(DELTA)
    (mine,), plain, choices = load_models([f"{tmp_path}/mine.py:Delta"]), get_model("plain"), two_sessions()
    at = np.array([1, 0, 1]), np.array([[0.3, 4.0], [1.0, 20.0], [0.8, 1.0]])
    for own, expected in zip(mine.evaluate(choices, *at), plain.evaluate(choices, *at), strict=True):
        assert own == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert check_model(mine, choices) == []
    # Greedy learners with sure rewards find the best option in one trial of each session.
    best = np.tile(np.arange(60) >= 25, (2, 1))
    task = Task(1.0 * (best[..., None] == np.arange(2)), choices.restart)
    played = mine.simulate({"alpha": np.ones(2), "beta": np.full(2, 99.0)}, task, np.random.default_rng(0))
    assert (played.choice == best)[~choices.restart].all()


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("(reward - self.values)", "(reward - self.values.mean())", "bad_model"),
        ("self.alpha * chosen", "(self.alpha if reward else 0) * chosen", "user_code_failed"),
        ("self.beta * self.values", "np.log(-self.values)", "bad_model"),
        ("(0, 20)", "(0, np.inf)", "bad_model"),
    ],
)
def test_a_faulty_model_is_refused(tmp_path, old, new, code):
    (tmp_path / "mine.py").write_text(DELTA.replace(old, new))
    with refused(code) as raised:
        check_model(load_models([f"{tmp_path}/mine.py:Delta"])[0], two_sessions())
    assert ("np.where" in str(raised.value)) == (" if " in new)


def test_a_shipped_model_given_as_ones_own_is_offered_for_the_regressors(analyze):
    def run(**flags):
        return analyze(learners(1, 20).drop(columns="best"), fit_models=True, **flags)

    result = follow(run, "user_model.load_models:regressors_model", {"model": "decay"}, {"model": None})
    assert result.values["regressors_model"] == "decay"


def test_parameters_that_only_count_as_a_product_are_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        DELTA.replace("self.beta *", "self.beta * self.alpha *").replace("+= self.alpha", "+= 0.5")
    )
    assert noted(check_model(load_models([f"{tmp_path}/mine.py:Delta"])[0], two_sessions()), "unidentified_model")


def test_the_manuals_model_joins_every_part_of_the_study(tmp_path, analyze):
    manual = (Path(__file__).parents[2] / "docs/reversal.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(re.search(r'title="mine.py"\n(.*?)```', manual, re.DOTALL)[1])
    settings = {"model": f"{tmp_path}/mine.py:PearceHall", "regressors_model": "PearceHall"}
    frame = learners(5, 40)
    result = analyze(frame, fit_models=True, **settings)
    assert None not in [
        result.values[f"PearceHall_{key}"] for key in ("ibic_excess", "beta_recovery_rho", "aug_pos_mean")
    ]
    assert np.corrcoef(result.tables["regressors"].frame.value_chosen, frame.value)[0, 1] > 0.8


# --- Power.


@pytest.mark.parametrize("within", [False, True])
def test_studies_drawn_from_normal_pools_have_the_power_of_the_t_test(within):
    normal = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    pool = np.array([0 * normal if within else normal, normal + 0.5])
    found = (p_values(pool, within, 1000, np.random.default_rng(0))[:, 30 - 4] < 0.05).mean()
    df, shift = (29, 0.5 * 30**0.5) if within else (58, 0.5 * 15**0.5)
    assert found == pytest.approx(stats.nct.sf(stats.t.ppf(0.975, df), df, shift), abs=0.045)


def test_power_takes_a_pilots_trials_and_grows_with_the_difference():
    pilot = learners(6, 60, beta=4, forced=0.2).drop(columns="value")
    small = {"model": "plain", "trials": 60, "learners": 150, "settings": {"studies": 200}}
    some, none = (power(pilot, difference={"alpha": size}, **small) for size in (-0.3, 0))
    assert some.values["trials_60.alpha_power_40"] > 0.8
    assert none.values["trials_60.alpha_power_40"] < 0.12
    assert none.values["trials_60.alpha_people"] is None
    assert {"every 20 trials", f"{pilot.forced.mean():.0%}"} < set(some.tables["design"].frame["As simulated"])


PILOT = {"n_subjects": 5, "n_trials": 500, "n_sessions": 10, "n_forced": 100}
PILOT |= {"reward_rate_correct": 0.7, "reward_rate_wrong": 0.3, "block_length_median": 20}
PILOT |= {"plain_alpha_population_mean": 0.5, "plain_alpha_population_sd": 0.1}
PILOT |= {"plain_beta_population_mean": 5, "plain_beta_population_sd": 1}
LOWER = {"difference": "alpha=-0.1"}


def test_learners_play_the_pilots_sessions_and_forced_trials():
    task = make_plan(PILOT, PowerSettings(**LOWER)).task(100, 3, np.random.default_rng(0))
    assert np.flatnonzero(task.restart[0]).tolist() == [0, 50]
    assert (np.flatnonzero(np.diff(task.payoff[0, :, 0])) + 1).tolist() == [20, 40, 70, 90]
    assert (task.forced >= 0).sum(axis=1).tolist() == [20] * 3


@pytest.mark.parametrize(
    ("offers", "changes", "given", "answers"),
    [
        ("power.make_plan:difference", {}, {}, {}),
        ("power.make_plan:difference#2", {}, {"difference": "alpha=2"}, LOWER),
        ("power.make_plan:parameter", {"plain_alpha_population_sd": 0.6}, LOWER, {"parameter": "alpha=0.5,0.1"}),
        ("power._from_pilot:parameter", {"plain_alpha_population_sd": None}, LOWER, {"parameter": "0.5,0.1"}),
        (
            "power._design:parameter",
            {"plain_alpha_population_sd": 0.2, "group.n": 1},
            LOWER,
            {"parameter": "alpha=0.5,0.1"},
        ),
        (
            "power.make_plan:reward_rates power.make_plan:block_length",
            {"reward_rate_correct": None},
            LOWER,
            {"reward_rates": "0.7,0.3", "block_length": 20},
        ),
    ],
)
def test_the_advice_of_power_gives_the_planned_study(offers, changes, given, answers):
    def run(**flags):
        return _design(make_plan(PILOT | changes, PowerSettings(**flags)), PILOT | changes)

    planned = set(follow(run, offers, given, answers).tables["design"].frame["As simulated"])
    assert {"mean 0.5, SD 0.1; against 0.4", "70% of correct choices, 30% of wrong ones", "every 20 trials"} < planned


@pytest.mark.parametrize(("within", "expected"), [(True, ((30, 60), 1)), (False, ((60, 120), 2))])
def test_a_study_within_people_has_the_trials_of_one_of_the_pilots_conditions(analyze, within, expected):
    trials = learners(2, 60)
    trials["arm"] = np.where(trials.groupby("subject").cumcount() < 30, "placebo", "drug")
    values = analyze(trials, condition="arm", fit_models=False).values
    fitted = {key: value for key, value in PILOT.items() if "population" in key}
    plan = make_plan({**values, **fitted}, PowerSettings(**LOWER, within=within))
    assert (plan.trials, plan.n_sessions) == expected


def test_those_who_never_recover_are_drawn_above_the_others(analyze, monkeypatch):
    drawn = {}

    def keep(axes, caption):
        drawn.update({ax.get_title() or ax.get_title("left"): ax for ax in np.ravel(axes)})
        return Figure(caption, "<svg></svg>", b"")

    monkeypatch.setattr(Figure, "of", keep)
    trials = learners(8, 80)
    is_stuck = trials.subject.isin(trials.subject.unique()[:3])
    table = analyze(trials.assign(choice=trials.choice.mask(is_stuck, 0)), fit_models=False).tables["people"].frame
    recovered, never = (own.get_offsets() for own in drawn["Gap and recovery"].collections)
    assert never[:, 0].tolist() == table.aug_pos[table.t_recovery_censored].tolist()
    assert len(never) >= 3
    assert never[:, 1].min() > recovered[:, 1].max()


def test_the_advice_of_power_on_a_model_of_ones_own_and_on_its_folder(tmp_path):
    (tmp_path / "mine.py").write_text(DELTA)
    given = LOWER | {"model": "Delta", "parameter": ["alpha=0.5,0.1", "beta=5,1"]}
    answers = {"model": f"{tmp_path}/mine.py:Delta"}
    plan = follow(lambda **flags: make_plan({}, PowerSettings(**flags)), "power.make_plan:model", given, answers)
    assert plan.model.name == "Delta"

    (tmp_path / "pilot").mkdir()
    (tmp_path / "pilot/values.json").write_text(json.dumps(PILOT))
    small = LOWER | {"trials": 20, "learners": 100, "settings": {"studies": 100}, "out": tmp_path / "pilot"}
    follow(lambda **flags: power(tmp_path / "pilot", **flags), "power.power:out", small, {"out": tmp_path / "plan"})
    assert json.loads((tmp_path / "pilot/values.json").read_text()) == PILOT
    assert (tmp_path / "plan/index.html").is_file()


def test_a_pilot_with_amounts_is_refused_unless_they_were_not_learnt(analyze):
    def run(**flags):
        return read_pilot(analyze(learners(1, 20, points=True), codes={"rewarded": ">0"}, **flags), None, silent)

    assert follow(run, "pilot.read_pilot:amounts")["n_trials"] == 20
