"""Other labs' designs, and what the EEG study's messages advise for them."""

import numpy as np
import pandas as pd
import pytest
from advice import advised

from eeg.making import WIN_LOSS, feature_table, read, settings
from truthgap import UserError, analyze
from truthgap.analyses.eeg.behaviour import split_half_section
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.eeg.measures import people_in
from truthgap.tables import Table


def write_events(root, codes, name="task-t", folder="sub-1", **columns):
    (root / folder / "eeg").mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text("{}")
    events = pd.DataFrame({"onset": range(len(codes)), "duration": 0, "value": codes, **columns})
    events.to_csv(root / folder / "eeg" / f"sub-1_{name}_events.tsv", sep="\t", index=False)


def test_three_options_give_win_stay_and_lose_shift_and_no_model_of_two(tmp_path):
    write_events(tmp_path, ["c", "win", "c", "loss", "b", "win", "a", "loss", "c", "win", "c", "win"])
    mapping = {"tasks": {"reward": WIN_LOSS["tasks"]["reward"] | {"choices": ["a", "b", "c"]}}}
    (person,) = people_in(read(tmp_path, tmp_path, mapping=mapping), settings())
    assert (person.win_stay, person.lose_shift, person.fitted) == (pytest.approx(2 / 3), 1, {})


def test_a_threshold_chooses_trials_by_a_column_of_the_events(tmp_path):
    write_events(tmp_path, ["win", "loss"] * 5, rt=np.arange(10) / 10)
    sample = read(tmp_path, tmp_path, keep=["rt>0.2", "rt<0.85"])
    assert sample.frame["onset"].tolist() == [3, 4, 5, 6, 7, 8]
    assert sample.exclusions_sentence == ["We left out 4 trials where rt is not both above 0.2 and below 0.85."]


@pytest.mark.parametrize(
    ("flag", "n_trials"),
    [("keep", {"reward": 4}), ("pool", {"reward": 10}), ("condition", {"reward.a": 4, "reward.b": 6})],
)
def test_each_answer_on_sessions_does_what_it_says(tmp_path, flag, n_trials):
    for session, n in (("a", 2), ("b", 3)):
        write_events(tmp_path, ["win", "loss"] * n, f"ses-{session}_task-t", f"sub-1/ses-{session}")
    with pytest.raises(UserError) as raised:
        read(tmp_path, tmp_path)
    assert read(tmp_path, tmp_path, **advised(raised.value, flag)).frame["task"].value_counts().to_dict() == n_trials


@pytest.mark.parametrize("flag", ["pool", "condition"])
def test_each_answer_on_a_tables_sessions_keeps_every_trial(flag):
    frame = feature_table(2, 20)
    table = Table("features", frame.assign(visit=(frame.trial - 1) // 10, trial=(frame.trial - 1) % 10))
    with pytest.raises(UserError) as raised:
        read_feature_table(table, settings())
    sample = read_feature_table(table, settings(**advised(raised.value, flag)))
    assert sample.frame["theta"].tolist() == frame.theta.tolist()


@pytest.mark.usefixtures("store", "no_figures")
def test_three_people_in_a_dataframe_are_too_few_for_a_correlation():
    result = analyze("eeg", feature_table(3, 40), permutations=20, workers=1)
    assert (result.source, result.values["reward.n_trials"]) == ("DataFrame", 120)
    assert any("3 people are too few for a test" in finding for finding in result.findings)


def test_the_reliability_of_an_effect_is_its_share_of_true_variance():
    frame = feature_table(15, 80, feedback_rate=0.5).drop(columns=["expectation", "choice"])
    planted = np.linspace(-1, 1, 15)
    frame["theta"] += planted.repeat(80) * frame.feedback
    sample = read_feature_table(Table("features", frame), settings())
    values = split_half_section({"reward": people_in(sample, settings())}, sample, settings()).values
    expected = planted.var() / (planted.var() + 4 / 80)
    assert values["reward.theta_by_feedback_difference_reliability"] == pytest.approx(expected, abs=0.1)
    assert values["reward.beta_by_feedback_difference_reliability"] < 0.5
