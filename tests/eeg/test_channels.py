"""Faulty electrodes, wrong units, and features that a recording cannot give."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from advice import follow

from eeg.making import CHANNELS, WIN_LOSS, in_bids, make_features, neural_values, read, recording, save, settings
from truthgap.analyses.eeg.quality import quality_section


def noise(microvolts, seed=1):
    return lambda volts: np.random.default_rng(seed).normal(0, microvolts * 1e-6, volts.shape)


def health_of(sample, task="reward"):
    ((run,),) = sample.signals.values()
    return run.health[task]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (noise(3000), "noisy"),
        (noise(100), "noisy"),
        (noise(0.02), "dead"),
        (lambda volts: volts * 0, "dead"),
        (lambda volts: volts * 0 + 0.01, "dead"),
        (lambda volts: volts * np.nan, "missing samples"),
    ],
)
def test_a_faulty_electrode_is_named_and_the_features_are_those_without_it(tmp_path, change, fault):
    raw = recording()
    expected = make_features(save(raw.copy().drop_channels("T8"), tmp_path / "a.set"), tmp_path)
    sample = read(save(raw.apply_function(change, picks="T8"), tmp_path / "b.set"), tmp_path)
    assert health_of(sample).bad_channels == {"T8": fault}
    assert set(health_of(sample).too_large) <= {"T8"}
    assert sample.frame[["theta", "beta", "p300"]].to_numpy() == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_blinks_cost_their_epochs_and_blame_no_electrode(tmp_path):
    raw = recording(channels=[*CHANNELS, "Fp1", "Fp2"])
    blinks = sum(300e-6 * np.exp(-(((raw.times - onset - 0.2) / 0.08) ** 2)) for onset in raw.annotations.onset[:6])
    sample = read(save(raw.apply_function(lambda v: v + blinks, picks=["Fp1", "Fp2"]), tmp_path / "a.set"), tmp_path)
    assert health_of(sample).bad_channels == {}
    assert list(sample.frame["rejected"] != "") == [True] * 6 + [False] * 6


def test_each_task_has_its_own_bad_and_noisiest_channels(tmp_path):
    raw = recording(n_trials=24)
    raw.annotations.description[12:] = np.char.upper(np.char.replace(list(raw.annotations.description[12:]), "s", "x"))
    raw.annotations.rename({"WIN": "hit"})
    raw.apply_function(lambda volts: volts + noise(3000)(volts) * (raw.times > 26), picks="T8")
    raw.apply_function(lambda volts: volts + 1e-3 * (np.abs(raw.times - 5.2) < 0.03), picks="O1")
    tasks = {"a": {"positive": ["win"], "negative": ["loss"]}, "b": {"positive": ["hit"], "negative": ["loxx"]}}
    sample = read(save(raw, tmp_path / "a.set"), tmp_path, mapping={"tasks": tasks})
    tables = quality_section(sample, [], settings(mapping={"tasks": tasks})).tables
    assert list(tables["quality_epochs"].frame["Noisiest channel"]) == ["O1", "T8"]
    assert dict(tables["quality_summary"].frame[["Task", "Bad channels"]].values) == {"a": "", "b": "T8 (noisy)"}


def test_a_feature_that_cannot_be_had_is_left_out_and_the_rest_are_decoded(tmp_path):
    whole = recording(n_trials=20, p300=30)
    in_bids(tmp_path / "bids", "dead", whole.copy().apply_function(noise(0.02), picks="FCz"))
    in_bids(tmp_path / "bids", "slow", recording(n_trials=20, rate=50, p300=30))
    in_bids(tmp_path / "bids", "sparse", whole.copy().drop_channels(["FCz", "FC1"]))
    sample = read(tmp_path / "bids", tmp_path)
    measured = sample.frame.groupby("subject")[["theta", "beta", "p300"]].count()
    assert measured.T.to_dict("list") == {"dead": [0, 20, 20], "slow": [20, 0, 20], "sparse": [0, 20, 20]}
    for note in ("theta is left out: it needs FCz (dead)", "beta is left out: a sampling", "without FC1 (not in the"):
        assert note in " ".join(sample.notes)
    assert neural_values(sample)["reward.feedback_auroc"] > 0.9


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1e3])
def test_amplitudes_that_are_not_eeg_get_a_question_whose_answer_mends_them(tmp_path, factor):
    raw = recording()
    expected = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    in_bids(tmp_path / "bids", "1", raw.apply_function(lambda volts: volts * factor))
    run = partial(make_features, tmp_path / "bids", tmp_path)
    assert follow(run, "channels.get_scale:rescale") == pytest.approx(expected, rel=1e-3, abs=1e-3)
    if factor == 1e-3:  # taken as they are
        assert follow(run, "channels.get_scale:rescale#2")[:, 2] == pytest.approx(factor * expected[:, 2], abs=1e-5)


def test_a_wrong_gain_gets_a_question_and_its_answer_leaves_sound_recordings_alone(tmp_path):
    raw = recording()
    in_bids(tmp_path / "bids", "sound", raw)
    in_bids(tmp_path / "bids", "large", raw.apply_function(lambda volts: volts * 10))
    tables = quality_section(read(tmp_path / "bids", tmp_path), [], settings()).tables
    assert "Noisiest channel" not in tables["quality_epochs"].frame  # no electrode is to blame
    summary = tables["quality_summary"].frame
    assert ["`rescale=0.1`" in reason for reason in summary["Needs a look"]] == [True, False]
    sample = read(tmp_path / "bids", tmp_path, rescale=0.1)
    large, sound = sample.frame["p300"].to_numpy().reshape(2, -1)
    assert large == pytest.approx(sound, abs=1e-3)
    assert "sub-sound_task-t: Its values were not multiplied" in sample.notes[-1]


def test_channels_tsv_gives_the_unit_that_an_edf_lacks_and_names_bad_and_absent_channels(tmp_path):
    raw = recording()
    expected = make_features(save(raw.copy().drop_channels("T7"), tmp_path / "a.edf"), tmp_path)
    file = save(raw, tmp_path / "bids/sub-1/eeg/sub-1_task-t_eeg.edf")
    file.write_bytes(file.read_bytes().replace(b"uV      ", b" " * 8))
    listed = pd.DataFrame({"name": [*CHANNELS, "C4"], "type": "EEG", "units": "µV"})
    listed["status"] = np.where(listed["name"] == "T7", "bad", "good")
    listed.to_csv(tmp_path / "bids/task-t_channels.tsv", sep="\t", index=False)
    sample = read(tmp_path / "bids", tmp_path)
    assert sample.frame["p300"].to_numpy() == pytest.approx(expected[:, 2], abs=0.01)
    assert health_of(sample).bad_channels == {"T7": "marked bad", "C4": "not in the file"}
    assert "that of channels.tsv was taken" in sample.notes[0]


def test_channels_tsv_is_read_as_typed_and_refused_without_names(tmp_path):
    file = in_bids(tmp_path / "bids", "1", recording()).with_name("sub-1_task-t_channels.tsv")
    file.write_text("name\ttype\tstatus\nPz\tEEG.\tgood\nOz\teeg\tBad.\n")
    (signals,) = read(tmp_path / "bids", tmp_path).signals["1"]
    assert ("pz" in signals.channels, signals.health["reward"].bad_channels) == (True, {"Oz": "marked bad"})
    file.write_text("name\ttype\nOz\tEGG\nT7\tMISC\n")
    assert health_of(read(tmp_path / "bids", tmp_path)).bad_channels == {
        "Oz": 'of the unknown type "egg" in channels.tsv'
    }
    file.write_text("name\ttype\tstatus\n\tEEG\tgood\n\tEEG\tbad\n")
    assert '"name" is empty' in read(tmp_path / "bids", tmp_path).exclusions[0].reason


def summary_of(sample):
    return quality_section(sample, [], settings()).tables["quality_summary"].frame.iloc[0]


@pytest.mark.parametrize("pair", [["F3", "FC1"], ["O1", "Oz"]])
def test_neighbours_that_share_their_noise_are_named_and_cost_no_trial(tmp_path, pair):
    raw = recording().apply_function(lambda volts: volts + noise(100)(volts), picks=pair)
    sample = read(save(raw, tmp_path / "a.set"), tmp_path)
    assert health_of(sample).bad_channels == dict.fromkeys(pair, "noisy")
    assert summary_of(sample)["Kept"] == 12


@pytest.mark.parametrize(("change", "fault"), [(lambda volts: volts * 0, "dead"), (noise(300), "noisy")])
def test_a_channel_that_fails_for_the_last_fifth_needs_a_look_and_the_advice_saves_the_trials(tmp_path, change, fault):
    raw = recording(n_trials=20)
    raw.apply_function(lambda volts: np.where(raw.times > 34, change(volts), volts), picks="T8")
    file = save(raw, tmp_path / "a.set")
    row = summary_of(read(file, tmp_path))
    assert (row["Kept"], row["Bad channels"]) == (16, f"T8 ({fault} in 4 of 20 trials)")
    assert "channels.ignore" in row["Needs a look"]
    row = summary_of(read(file, tmp_path, mapping=WIN_LOSS | {"channels": {"ignore": ["T8"]}}))
    assert (row["Kept"], row["Needs a look"]) == (20, "")


def test_a_cut_file_is_called_cut_wherever_it_ends(tmp_path):
    file = in_bids(tmp_path / "bids", "1", recording())
    whole = file.read_bytes()
    for length in (128, 200, len(whole) // 2, whole.index(b"chanlocs") - 48):
        file.write_bytes(whole[:length])
        (exclusion,) = read(tmp_path / "bids", tmp_path).exclusions
        assert "cut short" in exclusion.reason
        assert "object has no" not in exclusion.reason
