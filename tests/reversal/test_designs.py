"""Designs beyond the paper's, and what a lab needs for its own: each against what was planted or counted by hand."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused
from scipy import stats

from truthgap import power
from truthgap.analyses.learning_models import Choices, Task, get_model
from truthgap.analyses.reversal import analysis
from truthgap.analyses.reversal.data import Person, follows_performance, read_sources
from truthgap.analyses.reversal.power import p_values
from truthgap.analyses.reversal.reliability import split_halves
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.reversal.user_model import check_model, load_models
from truthgap.analyses.study import Request
from truthgap.analyses.trials.reliability import split_half_reliability
from truthgap.datasets.access import data_access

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
def analyze(tmp_path):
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


@pytest.mark.parametrize(
    ("name", "codes", "answer"),
    [("kind", ["free", "forced"], "kind"), ("free_choice", [1, 0], "free_choice"), ("forced", [1, 2], "forced=2,3")],
)
def test_other_marks_of_forced_trials_are_asked_about_and_the_answer_mends_it(tmp_path, name, codes, answer):
    frame = learners(forced=0.3)
    frame.drop(columns="forced").assign(**{name: np.take(codes, frame.forced)}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=f"`forced={name}"):
        read_sources(tmp_path / "t.csv", Settings())
    (source,) = read_sources(tmp_path / "t.csv", Settings(columns={"forced": answer}))
    assert np.concatenate([person.forced for person in source.people]).tolist() == (frame.forced == 1).tolist()


def test_amounts_are_learnt_and_exported_as_amounts(analyze):
    frame = learners(4, 200, alpha=0.4, beta=0.4, points=True)
    result = analyze(frame, codes={"rewarded": ">0"}, fit_models=True, regressors_model="plain")
    assert result.values["plain_alpha_median"] == pytest.approx(0.4, abs=0.08)
    errors = result.tables["regressors"].frame.prediction_error - (frame.reward - frame.value)
    assert errors.abs().mean() < 1

    # The note offers the way back to wins and losses.
    assert noted(result.notes, "amounts_learnt")
    binary = analyze(frame, codes={"rewarded": ">0"}, fit_models=True, amounts=False)
    assert set(binary.tables["regressors"].frame.reward) == {0, 1}


@pytest.mark.parametrize("lacking", [[], ["best"]])
def test_outcomes_a_row_late_are_asked_about_and_the_answer_mends_it(analyze, lacking):
    frame = learners(4, 200)
    late = frame.assign(reward=frame.groupby("subject").reward.shift()).drop(columns=lacking)
    with pytest.raises(ValueError, match="`reward_row=next`"):
        analyze(late)
    all_but_the_last = frame[frame.index % 200 < 199]
    assert analyze(late, reward_row="next").values["win_stay"] == pytest.approx(win_stay(all_but_the_last))


def test_people_below_an_accuracy_are_left_out_named_and_counted(analyze):
    frame = learners(5, beta=[0, 8, 8, 8, 8]).assign(group=lambda own: np.where(own.subject % 2, "a", "b"))
    accuracy = (frame.choice == frame.best).groupby(frame.subject).mean()
    assert (accuracy < 0.6).tolist() == [True, False, False, False, False]
    result = analyze(frame, drop="accuracy<0.6")
    assert result.values["accuracy"] == pytest.approx(accuracy[1:].mean())
    assert "100 answered trials of 1 participant whose mean accuracy is below 0.6" in result.methods
    assert any("0 (b)" in answer for answer in result.answers)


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
        ("self.beta * self.values", "np.log(-self.values)", "user_code_failed"),
        ("(0, 20)", "(0, np.inf)", "bad_model"),
    ],
)
def test_a_faulty_model_is_refused(tmp_path, old, new, code):
    (tmp_path / "mine.py").write_text(DELTA.replace(old, new))
    with refused(code):
        check_model(load_models([f"{tmp_path}/mine.py:Delta"])[0], two_sessions())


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


def test_power_takes_a_pilots_model_and_task_and_grows_with_the_difference(analyze):
    pilot = analyze(learners(6, 60, beta=4), fit_models=True)
    small = {"model": "plain", "trials": 60, "learners": 150, "settings": {"studies": 200}}
    some, none = (power(pilot, difference={"alpha": size}, **small) for size in (-0.3, 0))
    assert some.values["trials_60.alpha_power_40"] > 0.8
    assert none.values["trials_60.alpha_power_40"] < 0.12
    assert none.values["trials_60.alpha_people"] is None
    assert "every 20 trials" in some.tables["design"].frame["As simulated"].tolist()
    with refused("bad_setting"):
        power(pilot, difference={"alpha": 2}, **small)
