import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
from eeglabio.raw import export_set
from refusals import refused

from eeg.making import CHANNELS, WIN_LOSS, in_bids, make_features, read, recording, save
from truthgap import UserError

FEATURES = ["theta", "beta", "p300"]


def test_features_are_those_of_mne_on_the_whole_recording(tmp_path):
    raw = recording(n_trials=30, gap=10, theta=10, p300=5)  # long enough to be read in two stretches
    found = make_features(save(raw, tmp_path / "a.set"), tmp_path)

    raw.filter(1, 40, verbose="error").set_eeg_reference(verbose="error")
    events, _ = mne.events_from_annotations(raw, verbose="error")
    epochs = mne.Epochs(raw, events, tmin=-2, tmax=2, baseline=(-26 / 128, 0), preload=True, verbose="error")

    def power(picks, low, high, cycles):
        spectra = epochs.compute_tfr("morlet", np.arange(low, high + 1), n_cycles=cycles, picks=picks, verbose="error")
        first, last = epochs.time_as_index([0.2, 0.4], use_rounding=True)
        return spectra.data[..., first : last + 1].mean(axis=(1, 2, 3)) * 1e12 / 128

    p300 = epochs.copy().crop(0.25, 0.45).get_data("Pz", units="uV")[:, 0].mean(axis=1)
    expected = np.column_stack([power("FCz", 4, 8, 4), power(CHANNELS[:5], 13, 30, 7), p300])
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_power_is_a_density_whatever_the_rate(tmp_path):
    raw = recording(rate=512)
    fast = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    slow = make_features(save(raw.resample(256, verbose="error"), tmp_path / "b.set"), tmp_path)
    assert slow[:, :2] == pytest.approx(fast[:, :2], rel=0.05)


@pytest.mark.parametrize(("effect", "column"), [("theta", 0), ("beta", 1), ("p300", 2)])
def test_a_planted_effect_moves_its_own_feature_alone(tmp_path, effect, column):
    features = make_features(save(recording(n_trials=80, **{effect: 25}), tmp_path / "a.set"), tmp_path)
    size = np.abs(features[1::2].mean(axis=0) - features[::2].mean(axis=0)) / features.std(axis=0)
    assert size[column] > 1.2
    assert np.delete(size, column).max() < 0.6


@pytest.mark.parametrize("suffix", [".vhdr", ".edf", ".bdf", ".fif", ".fif.gz", "v7.3"])
def test_every_format_gives_the_features_of_eeglab(tmp_path, suffix):
    raw = recording()
    expected = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    if suffix == "v7.3":
        file, notes = tmp_path / "b.set", raw.annotations
        annotations = [list(notes.description), notes.onset, notes.duration]
        export_set(str(file), raw.get_data(), 128, raw.ch_names, annotations=annotations, fmt="v7.3")
    else:
        file = save(raw, tmp_path / f"b{suffix}")
    assert make_features(file, tmp_path) == pytest.approx(expected, rel=0.01, abs=0.01)


def test_a_dataset_written_by_mne_bids_is_read_with_its_bad_channels_and_runs(tmp_path):
    raw = recording()
    expected = make_features(save(raw.copy().drop_channels("T7"), tmp_path / "a.set"), tmp_path)
    raw.apply_function(lambda volts: volts * 100, picks="T7").info["bads"] = ["T7"]
    for run in (1, 2):
        path = mne_bids.BIDSPath("01", "a", "bandit", run=run, datatype="eeg", root=tmp_path / "bids")
        mne_bids.write_raw_bids(raw, path, allow_preload=True, format="BrainVision", verbose="error")
    sample = read(tmp_path / "bids", tmp_path)
    assert sample.frame[FEATURES].to_numpy() == pytest.approx(np.vstack([expected, expected]), abs=1e-3)
    assert list(sample.frame["trial"]) == list(range(1, 25))
    assert sample.basis == "own"
    assert make_features(path.update(suffix="eeg", extension=".vhdr").fpath, tmp_path) == pytest.approx(
        expected, abs=1e-3
    )


def test_channels_of_unstated_type_are_eeg_but_for_the_eyes(tmp_path):
    raw = recording(channels=[*CHANNELS, "EOG1"])
    expected = make_features(save(raw.copy().drop_channels("EOG1"), tmp_path / "a.set"), tmp_path)
    file = in_bids(tmp_path / "bids", "1", raw.apply_function(lambda volts: volts * 100, picks="EOG1"))
    channels = pd.DataFrame({"name": raw.ch_names, "type": "n/a", "units": "n/a"})
    channels.to_csv(file.with_name("sub-1_task-t_channels.tsv"), sep="\t", index=False)
    assert make_features(tmp_path / "bids", tmp_path) == pytest.approx(expected)


def test_rejection_looks_at_the_epoch_and_not_its_padding(tmp_path):
    raw = recording()
    spikes = np.zeros(raw.n_times)
    for second in (5.3, 9.9):  # 300 ms into the second trial, 900 ms into the fourth
        spikes[round(second * 128) :][:3] = 400e-6
    raw.apply_function(lambda volts: volts + spikes, picks="Oz")
    raw.annotations.append([13.1, 17.2, 200], [0.1, 30, 0], ["BAD_blink", "boundary", "win"])
    file = in_bids(tmp_path / "bids", "1", raw)
    events = file.with_name("sub-1_task-t_events.tsv")
    events.write_text(events.read_text().replace("17.2\t0", "17.2\t30"))
    sample = read(tmp_path / "bids", tmp_path)
    rejected = sample.frame.set_index("trial")["rejected"]
    marked = "in a stretch marked bad or cut"
    assert dict(rejected[rejected != ""]) == {2: "over 150 µV", 6: marked, 8: marked, 13: "outside the recording"}
    assert sample.signals["1"][0].health["reward"].too_large == {"Oz": 1}


def test_a_reference_electrode_is_restored_whether_it_is_absent_or_flat(tmp_path):
    raw = recording()
    expected = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    raw.set_eeg_reference(["FCz"], verbose="error")
    flat, absent = save(raw, tmp_path / "b.set"), save(raw.copy().drop_channels("FCz"), tmp_path / "c.set")
    assert "set channels.reference if it was the reference" in read(flat, tmp_path).notes[-1]
    for file in (flat, absent):
        found = make_features(file, tmp_path, mapping=WIN_LOSS | {"channels": {"reference": "FCz"}})
        assert found == pytest.approx(expected, abs=1e-3)


def test_missing_samples_cost_only_the_trials_near_them(tmp_path):
    raw = recording(n_trials=60)
    raw[3, 640:650] = np.nan
    rejected = read(save(raw, tmp_path / "a.set"), tmp_path).frame["rejected"]
    assert dict(rejected[rejected != ""]) == {1: "samples are missing"}


def test_each_fault_is_named_and_the_other_people_go_on(tmp_path):
    root = tmp_path / "bids"
    in_bids(root, "good", recording())
    in_bids(root, "garbage", recording()).write_bytes(b"<html>Not found</html>" * 50)
    cut = in_bids(root, "cut", recording())
    cut.write_bytes(cut.read_bytes()[:20_000])
    in_bids(root, "absent", recording()).unlink()
    in_bids(root, "noevents", recording()).with_name("sub-noevents_task-t_events.tsv").write_text("")
    sample = read(root, tmp_path)
    reasons = {e.subject: f"{e.left_out_of}: {e.reason}" for e in sample.exclusions}
    expected = {
        "garbage": "EEG: sub-garbage_task-t_eeg.set cannot be read",
        "cut": "EEG: sub-cut_task-t_eeg.set cannot be read",
        "absent": "EEG: There are events but no signals",
        "noevents": "everything: sub-noevents_task-t_events.tsv is empty",
    }
    assert {subject: reason[: len(expected[subject])] for subject, reason in reasons.items()} == expected
    assert list(sample.signals) == ["good"]
    assert sample.frame["subject"].nunique() == 4


def test_one_recording_in_two_formats_is_not_counted_twice(tmp_path):
    for name in ("a.set", "a.edf"):
        save(recording(), tmp_path / name)
    with refused("repeated_file"):
        read(tmp_path, tmp_path)


def test_unknown_codes_are_listed(tmp_path):
    with pytest.raises(UserError, match=r"`mapping`\. Codes found: loss, win"):
        read(save(recording(), tmp_path / "a.set"), tmp_path, mapping="ds004295")
