import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from advice import follow
from hypothesis import given
from hypothesis import strategies as st
from refusals import refused
from scipy import stats

import truthgap
from truthgap.analyses.claims import judge
from truthgap.analyses.drug import analysis
from truthgap.analyses.drug import analysis as drug_study
from truthgap.analyses.drug.analysis import joint_p
from truthgap.analyses.drug.data import Crossover, DrugSession, read_source, simulated_source
from truthgap.analyses.drug.measures import Specification, difference, observed, under_null
from truthgap.analyses.drug.settings import Settings
from truthgap.analyses.study import Request, read_study
from truthgap.analyses.trials.measures import accuracy_null
from truthgap.base.settings import from_keywords
from truthgap.datasets.access import data_access
from truthgap.tables import Table

MAIN = Specification.of(Settings())


def analyze(path, **settings):
    return drug_study.analyze(Request(path, data_access()), Settings(permutations=99, sign_flips=999, **settings))


@pytest.fixture
def trials():
    return pd.concat(
        pd.DataFrame({"correct": s.correct, "reward": s.reward, "pair": s.pair}).assign(
            subject=s.subject, condition=s.condition, session=s.visit + 1
        )
        for s in simulated_source(6).sessions
    )


def crossover_in(frame, tmp_path, **settings):
    frame.to_csv(tmp_path / "trials.csv", index=False)
    chosen = Settings(**settings)
    return Crossover.of(read_source(tmp_path / "trials.csv", chosen).sessions, chosen)


@pytest.mark.usefixtures("no_figures")
def test_ds004532_gives_the_reference_values(shared_data):
    result = analyze(shared_data / "ds004532")
    reference = {"n_subjects": 27, "slope_t": 2.292, "slope_d": 0.441, "slope_p": 0.0151, "aug_t": -1.682}
    reference |= {"aug_d": -0.324, "aug_p": 0.0523, "slope_full_windows_t": 1.320, "slope_full_windows_p": 0.099}
    reference |= {"slope_centred_p": 0.030, "n_specifications": 54, "n_missed": 18}
    assert {key: result.values[key] for key in reference} == pytest.approx(reference, abs=5.1e-4)
    noise = [result.values[f"pair.{pair}.noise_rate"] for pair in ("AB", "CD", "EF")]
    assert noise == pytest.approx([0.2, 0.3, 0.4], abs=0.005)
    assert result.basis == "paper"
    assert {verdict.outcome for verdict in judge(read_study("drug").claims, [result], "")} == {"reproduced"}


@given(st.lists(st.integers(-1, 1), min_size=1, max_size=40), st.integers(1, 25), st.booleans(), st.booleans())
def test_smoothing_is_a_rolling_mean(gap, window, centred, partial):
    rolled = pd.Series(gap).rolling(window, center=centred, min_periods=1 if partial else None).mean().dropna()
    specification = Specification(window, "centred" if centred else "trailing", partial, "answered")
    assert specification.smooth(np.array(gap, dtype=float)) == pytest.approx(rolled.to_numpy())


@pytest.mark.parametrize(
    ("inclusion", "expected"), [("answered", [1, 0, 1]), ("missed_as_wrong", [1, 0, 0, 1]), ("equal_length", [1, 0])]
)
def test_inclusion_decides_which_trials_count(inclusion, expected):
    long, short = np.array([1, np.nan, 0, 1]), np.ones(2)
    sessions = [DrugSession("p", "drug", long, long), DrugSession("p", "placebo", short, short)]
    correct, _ = Specification(2, "trailing", True, inclusion).trials(sessions[0], Crossover.of(sessions, Settings()))
    assert correct.tolist() == expected


def test_the_joint_test_of_copies_of_one_specification_is_the_exact_sign_flip_test():
    changes = np.random.default_rng(0).normal(0.5, 1, 10)
    exact = stats.permutation_test((changes,), np.mean, permutation_type="samples", alternative="greater").pvalue
    assert joint_p(np.tile(changes, (5, 1)), "greater", 9999) == pytest.approx(exact, abs=0.01)
    assert joint_p(-np.tile(changes, (5, 1)), "less", 9999) == pytest.approx(exact, abs=0.01)


def test_the_joint_test_and_the_accuracy_null_reject_one_study_in_twenty_without_an_effect():
    rng, p = np.random.default_rng(0), []
    for _ in range(300):
        # The drug changes how fast accuracy rises, and nothing else.
        correct = (rng.random((2, 4, 60)) < np.linspace([0.5, 0.5], [0.6, 1], 60).T[:, None]).astype(float)
        reward = (rng.random(correct.shape) < 0.2 + 0.6 * correct).astype(float)
        sessions = [
            DrugSession(str(n), name, correct[arm, n], reward[arm, n])
            for arm, name in enumerate(("drug", "placebo"))
            for n in range(4)
        ]
        crossover = Crossover.of(sessions, Settings())
        change, draws = (
            difference(observed(crossover, MAIN)),
            difference(under_null(crossover, MAIN, accuracy_null, 19)),
        )
        dependent = rng.normal(size=20) + 0.5 * rng.normal(size=(9, 20))
        p.append([analysis.against_null(change[0], draws[0], "greater").p, joint_p(dependent, "greater", 99)])
    assert np.mean(np.array(p) <= 0.05, axis=0) == pytest.approx([0.05, 0.05], abs=0.03)


def test_a_planted_effect_of_the_second_visit_is_told_from_one_of_the_drug():
    rng, sessions = np.random.default_rng(0), []
    for n in range(12):
        for arm, name in enumerate(("drug", "placebo")):
            visit = (n + arm) % 2
            reward = rng.random(100) < (np.linspace(0.2, 0.8, 100) if visit else 0.5)
            sessions.append(DrugSession(str(n), name, np.ones(100), reward.astype(float), visit))
    section = analysis.order(Crossover.of(sessions, Settings()), Settings())
    assert section.values["slope_period_t"] > 4
    assert section.values["slope_adjusted_p"] > 0.05


@pytest.mark.usefixtures("store", "no_figures")
def test_the_command_gives_the_paired_test_of_a_users_table(trials, tmp_path, truthgap_cli):
    def slope(session):
        smoothed = (session.reward - session.correct).rolling(20, min_periods=1).mean()
        return np.polyfit(range(len(session)), smoothed, 1)[0]

    slopes = trials.groupby(["subject", "condition"]).apply(slope).unstack()
    expected = stats.ttest_rel(slopes.drug, slopes.placebo, alternative="greater")
    trials.rename(columns={"condition": "arm"}).replace({"drug": "$A$", "placebo": "B"}).to_csv(tmp_path / "own.csv")
    command = ["analyze", "drug", tmp_path / "own.csv", "--condition", "arm", "--json", "--set", "permutations=19"]
    status, _, err = truthgap_cli(*command)
    assert status == 2
    assert "Which is the treatment" in err
    values = json.loads(truthgap_cli(*command, "--control", "b")[1])
    assert (values["slope_t"], values["slope_p"]) == pytest.approx((expected.statistic, expected.pvalue))
    assert values["n_treatment_first"] == 3
    assert values["slope_two_sided_p"] == pytest.approx(stats.ttest_rel(slopes.drug, slopes.placebo).pvalue)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("prediction", "sided"), [({}, "two-sided"), ({"slope_alternative": "greater"}, "one-sided")])
def test_a_conclusion_is_one_sided_only_where_the_user_predicts(trials, prediction, sided):
    result = truthgap.analyze("drug", trials, settings={"permutations": 19, "curve_windows": [20], **prediction})
    conclusion = next(finding for finding in result.findings if "the gap's slope is" in finding)
    assert sided in conclusion.split("AUG_pos")[0]
    assert f"the slope ({sided}" in result.methods
    # Nobody predicted AUG_pos, and every other test of a measure has the sides of its conclusion.
    assert ("two-sided" in conclusion.split("AUG_pos")[1], "AUG_pos (two-sided)" in result.methods) == (True, True)
    on_slope = [finding for finding in result.findings if "shuffled rewards" in finding or "ways to smooth" in finding]
    assert [sided in finding for finding in on_slope] == [True, True]
    values, main = result.values, result.tables["specifications"].frame.query("is_main").iloc[0]
    expected = [values["slope_p" if prediction else "slope_two_sided_p"], values["aug_two_sided_p"]]
    assert [main.slope_p, main.aug_p] == pytest.approx(expected)
    assert list(result.tables["effects"].frame["p"]) == pytest.approx(expected)


def test_people_without_both_conditions_are_reported(trials, tmp_path):
    crossover = crossover_in(trials[(trials.subject != "simulated 2") | (trials.condition == "drug")], tmp_path)
    assert len(crossover.people) == 5
    assert crossover.notes == ["Left out people who lack one of the two conditions (1): simulated 2."]
    with refused("no_crossover"):
        crossover_in(trials.assign(subject=trials.subject + trials.condition), tmp_path)


def test_the_word_incorrect_is_not_read_as_correct(trials, tmp_path):
    worded = trials.assign(correct=trials.correct.map({1: "Correct", 0: "Incorrect"}))
    assert (observed(crossover_in(worded, tmp_path), MAIN) == observed(crossover_in(trials, tmp_path), MAIN)).all()


def test_events_pair_each_response_with_the_feedback_that_follows_it(tmp_path):
    (tmp_path / "participants.tsv").write_text(
        "participant_id\tsess1_Drug\tsess2_Drug\nsub-1\tCab\tPlacebo\nsub-2\tn/a\tn/a\n"
    )
    codes = ["S116", "S101", "S  8", "S125", "S103", "S134", "S  9", "S143", "S105", "S  7", "S161", "S104", "S_9"]
    for name in ("sub-1/ses-01/sub-1_ses-01", "sub-2/ses-01/sub-2_ses-01"):
        (tmp_path / name).parent.mkdir(parents=True)
        events = pd.DataFrame({"onset": range(len(codes)), "value": codes})
        events[::-1].to_csv(tmp_path / f"{name}_events.tsv", sep="\t", index=False)
    other = {
        "events": {"correct": "a", "wrong": "b", "reward": "c", "no_reward": "d"},
        "conditions": {"1": "sess1_Drug"},
    }
    (tmp_path / "other.yaml").write_text(json.dumps(other))
    given, answers = {"mapping": str(tmp_path / "other.yaml")}, {"mapping": None}
    source = follow(
        lambda **flags: read_source(tmp_path, Settings(**flags)), "data.read_events:mapping", given, answers
    )
    (session,) = source.sessions
    assert (source.basis, session.condition, session.pair.tolist()) == ("own", "cabergoline", ["AB", "EF", "AB"])
    np.testing.assert_equal([session.correct, session.reward], [[1, np.nan, 0], [1, np.nan, 0]])
    assert {"Left out responses without feedback: 1.", "Left out feedback without a response: 1."} < set(source.notes)


@pytest.mark.usefixtures("store")
def test_the_simulated_example_is_offered_without_data_and_is_labelled():
    quick = {"curve_windows": [], "permutations": 19, "sign_flips": 19}
    result = follow(partial(truthgap.analyze, "drug"), "run._find_input:simulated", {"settings": quick})
    assert result.basis == "simulated"
    assert result.notes[0].startswith("Simulated data")


def without_accuracy(trials):
    return trials.assign(choice=trials.correct, good=1.0).rename(columns={"correct": "hit"})


@pytest.mark.parametrize(
    ("offer", "rewrite", "answers"),
    [
        ("data._read_tables:condition", lambda t: t.rename(columns={"condition": "arm"}), {"condition": "arm"}),
        ("data._conditions:condition", lambda t: t.assign(arm=t.condition, condition="all"), {"condition": "arm"}),
        ("data._read_tables:correct", without_accuracy, {"correct": "hit"}),
        ("data._read_tables:best", without_accuracy, {"best": "good"}),
        ("data._conditions:treatment", lambda t: t.replace({"placebo": "sugar"}), {"treatment": "drug"}),
        ("data._conditions:control", lambda t: t.replace({"placebo": "sugar"}), {"control": "sugar"}),
    ],
)
def test_following_the_advice_gives_each_arm_its_trials(trials, offer, rewrite, answers):
    trials = trials[trials.subject == "simulated 1"].reset_index(drop=True)

    def run(**flags):
        settings = Settings(**from_keywords(Settings, flags))
        return Crossover.of(read_source(Table("trials", rewrite(trials)), settings).sessions, settings)

    treated, untreated = follow(run, offer, answers=answers).sessions
    assert [*treated.correct, *untreated.correct] == trials.correct.tolist()


@pytest.mark.usefixtures("no_figures")
def test_a_shorter_window_is_offered_and_an_effect_against_the_prediction_is_said():
    correct = np.ones(16)
    falling = [DrugSession(str(n), "drug", correct, 1.0 * (np.arange(16) < 6 + n)) for n in range(5)]
    level = [DrugSession(str(n), "placebo", correct, correct) for n in range(5)]

    def run(**flags):
        settings = Settings(partial_windows=False, permutations=19, **flags)
        return analysis.main_effects(Crossover.of(falling + level, settings), settings)

    section = follow(run, "analysis.main_effects:window", answers={"window": 4})
    assert section.values["n_subjects"] == 5
    assert "slope is lower, against the prediction" in section.findings[0]
