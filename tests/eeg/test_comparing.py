"""The choices of rows and the comparisons that every study of people has, on EEG."""

import pandas as pd
import pytest

import truthgap
from eeg.making import WIN_LOSS, feature_table, in_bids, read, recording, save
from truthgap import UserError

pytestmark = pytest.mark.usefixtures("unrendered_figures")
QUICK = {"permutations": 20, "workers": 1}


def analyze(frame, tmp_path, **settings):
    frame.drop(columns=["choice", "beta", "p300"]).to_csv(tmp_path / "features.csv", index=False)
    return truthgap.analyze("eeg", tmp_path / "features.csv", settings=QUICK | settings)


def test_a_planted_difference_between_groups_is_found_and_the_methods_follow_the_settings(tmp_path):
    patients, controls = feature_table(5, 60, signal=0), feature_table(5, 60, signal=3, seed=1)
    frame = pd.concat([patients.assign(kind="patient"), controls.assign(kind="control")])
    result = analyze(frame.assign(subject=frame["kind"] + frame["subject"]), tmp_path, group="kind", folds=4)
    assert result.values["reward.group.theta_by_feedback_difference_difference"] == pytest.approx(-3, abs=0.5)
    assert result.values["reward.group.feedback_auroc_p"] == pytest.approx(2 / 252)  # of all ways to split ten people
    assert "patient minus control" in result.findings[1]
    assert "curves_by_group" in result.comparison
    for words in ("600 trials of 10 participants", "(n = 10)", "4 stratified folds", "20 permutations", "Welch"):
        assert words in result.methods


@pytest.mark.parametrize(("column", "prefix", "whole"), [("cue", "reward.", 720), ("task", "", None)])
def test_each_condition_is_decoded_by_itself(tmp_path, column, prefix, whole):
    weak, strong = feature_table(6, 60, signal=0), feature_table(6, 60, signal=3, seed=1)
    frame = pd.concat([weak.assign(**{column: "a"}), strong.assign(**{column: "b"}, trial=strong["trial"] + 0.5)])
    values = analyze(frame, tmp_path, condition=column).values
    assert values[f"{prefix}condition.b.feedback_auroc_mean"] > 0.95
    assert values[f"{prefix}condition.a.feedback_auroc_mean"] == pytest.approx(0.5, abs=0.1)
    assert values[f"{prefix}condition.feedback_auroc_p"] == pytest.approx(2 / 64)
    assert values["reward.n_trials"] == whole


def test_sessions_are_compared_and_never_pooled_for_it(tmp_path):
    for subject in range(3):
        for session, p300 in (("pre", 0), ("post", 40)):
            in_bids(tmp_path / "bids", str(subject), recording(seed=subject, p300=p300), session=session)
    settings = QUICK | {"mapping": WIN_LOSS, "condition": "session"}
    values = truthgap.analyze("eeg", tmp_path / "bids", settings=settings).values
    assert [values[f"reward.{part}n_trials"] for part in ("pre.", "post.", "")] == [36, 36, None]
    assert values["reward.condition.p300_by_feedback_difference_difference"] < -20


def test_recordings_and_trials_are_chosen_by_participants_and_by_events(tmp_path):
    root = tmp_path / "bids"
    for subject in "123":
        events = in_bids(root, subject, recording()).with_name(f"sub-{subject}_task-t_events.tsv")
        blocks = ["practice" if subject == "1" else "main"] * 4 + ["main"] * 8
        pd.read_csv(events, sep="\t").assign(block=blocks).to_csv(events, sep="\t", index=False)
    (root / "participants.tsv").write_text("participant_id\thand\nsub-1\tR\nsub-2\tR\nsub-3\tL\n")
    sample = read(root, tmp_path, keep="hand=R", drop="block=practice")
    assert dict(sample.frame["subject"].value_counts()) == {"1": 8, "2": 12}
    assert [n for _, _, n in sample.signals["1"][0].conditions] == [4, 4]  # the ERPs leave them out too
    assert len(read(root, tmp_path).frame) == 36
    for mistyped, message in (("block=practise", "main, practice"), ("blok=practice", 'no column "blok"')):
        with pytest.raises(UserError, match=message):
            read(root, tmp_path, drop=mistyped)


def test_loose_files_get_their_groups_from_a_list_or_their_folders(tmp_path):
    root = tmp_path / "loose"
    for name in ("ill/p1_raw.fif", "well/p2_clean_raw.fif"):
        save(recording(), root / name)
    (root / "participants.csv").write_text("Subject,age\nP2,31\nP1,24\n")
    sample = read(root, tmp_path, group="folder", covariate="age")
    assert (sample.facts.to_dict("list"), sample.notes) == ({"age": [24, 31], "folder": ["ill", "well"]}, [])
    with pytest.raises(UserError, match='Did you mean "age"'):
        read(root, tmp_path, lambda message: pytest.fail("signals were read first"), covariate="agee")
