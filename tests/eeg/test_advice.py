"""Other labs' designs, and what the EEG study's messages advise for them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from advice import follow

from eeg.making import WIN_LOSS, feature_table, read, settings
from truthgap import analyze
from truthgap.analyses.eeg.behaviour import comparison_section, split_half_section
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.eeg.measures import decode_person, people_in
from truthgap.analyses.eeg.settings import Settings
from truthgap.base.settings import from_keywords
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
    ("offer", "n_trials"),
    [
        ("recordings._question:keep", {"reward": 4}),
        ("recordings._question:pool#2", {"reward": 10}),
        ("recordings._question:condition", {"reward.a": 4, "reward.b": 6}),
    ],
)
def test_each_answer_on_sessions_does_what_it_says(tmp_path, offer, n_trials):
    for session, n in (("a", 2), ("b", 3)):
        write_events(tmp_path, ["win", "loss"] * n, f"ses-{session}_task-t", f"sub-1/ses-{session}")
    assert follow(partial(read, tmp_path, tmp_path), offer).frame["task"].value_counts().to_dict() == n_trials


def test_tasks_that_share_their_codes_are_joined_as_advised(tmp_path):
    for task, n in (("a", 2), ("b", 3)):
        write_events(tmp_path, ["win", "loss"] * n, f"task-{task}")
    assert len(follow(partial(read, tmp_path, tmp_path), "recordings._question:pool").frame) == 10


def test_a_mapping_is_asked_for_where_no_code_is_known(tmp_path):
    write_events(tmp_path, ["win", "loss"] * 3)
    given, answers = {"mapping": "ds004295"}, {"mapping": WIN_LOSS}
    sample = follow(partial(read, tmp_path, tmp_path), "extraction._usable_trials:mapping", given, answers)
    assert sample.frame["feedback"].tolist() == [1, 0] * 3


TABLE = feature_table(2, 20)[["subject", "trial", "feedback", "expectation", "theta"]]
HALVES = TABLE.assign(half=(TABLE.trial - 1) // 10, trial=(TABLE.trial - 1) % 10)
THETA = {"feature": "theta"}


def read_table(frame, **flags):
    return read_feature_table(Table("features", frame), settings(**from_keywords(Settings, flags)))


@pytest.mark.parametrize(
    ("offers", "frame", "answers"),
    [
        ("recordings._question:pool#2", HALVES.rename(columns={"half": "visit"}), {}),
        ("recordings._question:condition", HALVES.rename(columns={"half": "visit"}), {}),
        ("feature_table._check_rows:session feature_table._name_it:session", HALVES, {"session": "half"}),
        ("feature_table._check_rows:task", HALVES, {"column": "half"}),
        ("feature_table._name_it:column", TABLE.rename(columns={"feedback": "won"}), {"column": "won"}),
        ("rows._check_people_by_path:subject#2", TABLE.rename(columns={"subject": "who"}), {"column": "who"}),
        ("feature_table._feature_columns:feature", TABLE.assign(beta_flag=TABLE.trial), THETA),
        ("feature_table._feature_columns:feature#2", TABLE.rename(columns={"theta": "fm"}), {"feature": "fm"}),
        ("feature_table._feature_columns:feature#3", TABLE.assign(**{f"beta{n}": 1 for n in range(40)}), THETA),
        ("feature_table._feature_columns:feature#4", TABLE.assign(beta=np.nan), THETA),
        ("feature_table._feedback:positive", TABLE.assign(feedback=2 - TABLE.feedback), {"positive": "1"}),
        (
            "feature_table._expectation:table.expects_from",
            TABLE.assign(expectation=4 * TABLE.expectation + 2),
            {"table.expects_from": 5},
        ),
    ],
)
def test_each_answer_on_a_table_of_features_gives_every_trial(offers, frame, answers):
    sample = follow(partial(read_table, frame), offers, answers=answers)
    found = sample.frame[["subject", "feedback", "expectation", *sample.features]].to_numpy().tolist()
    assert sorted(found) == sorted(TABLE.drop(columns="trial").to_numpy().tolist())


@pytest.mark.usefixtures("no_figures")
def test_a_fifth_feature_is_compared_once_it_is_chosen():
    frame = feature_table(2, 20).assign(
        group=lambda own: own.subject, frn=lambda own: -own.beta, rewp=lambda own: -own.theta
    )

    def compared(**flags):
        sample, chosen = read_table(frame, **flags), settings(permutations=20)
        decoded = [decode_person(person, sample.features, chosen) for person in people_in(sample, chosen)]
        return comparison_section(decoded, [], sample, chosen)

    values = follow(compared, "behaviour.comparison_section:feature", answers={"feature": "rewp"}).values
    means = frame[frame.subject == "p1"].groupby("feedback").rewp.mean()
    assert values["reward.group.p1.rewp_by_feedback_difference_mean"] == pytest.approx(means[1] - means[0])


def test_a_table_with_three_options_gives_win_stay():
    frame = pd.DataFrame({"subject": 1, "choice": [*"ccbacc"], "feedback": [1, 0, 1, 0, 1, 1], "theta": range(6)})
    (person,) = people_in(read_table(frame), settings())
    assert (person.win_stay, person.lose_shift) == (pytest.approx(2 / 3), 1)


@pytest.mark.usefixtures("store", "no_figures")
def test_three_people_in_a_dataframe_are_too_few_for_a_correlation():
    result = analyze("eeg", feature_table(3, 40), permutations=20, workers=1)
    assert (result.source, result.values["reward.n_trials"]) == ("Your table of 120 rows", 120)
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
