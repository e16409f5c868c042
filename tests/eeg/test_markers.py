"""Cuts, trigger channels and ready epochs."""

from functools import partial

import mne
import numpy as np
import pandas as pd
import pytest
from advice import follow
from scipy.io import savemat

from eeg.making import WIN_LOSS, in_bids, make_features, read, recording, save

CUT = "in a stretch marked bad or cut"
NUMBERED = {"tasks": {"reward": {"positive": [11], "negative": [12]}}}
RATED = {"tasks": {"reward": WIN_LOSS["tasks"]["reward"] | {"expected": ["sure"], "unexpected": ["unsure"]}}}


def rejected(sample):
    return dict(sample.frame["rejected"][sample.frame["rejected"] != ""])


@pytest.mark.parametrize(
    "mark", ["boundary", "-99", "New Segment/", "BAD boundary", "EDGE boundary", "STATUS", "remark"]
)
def test_no_epoch_spans_a_cut_whether_the_file_or_its_events_mark_it(tmp_path, mark):
    raw = recording()
    file = in_bids(tmp_path / "bids", "1", raw)
    events = file.with_name("sub-1_task-t_events.tsv")
    if mark == "remark":
        rows = pd.read_csv(events, sep="\t").assign(remark="boundary")  # which beside a code is no cut
        rows.loc[len(rows)] = [7.3, None, None, "Boundary"]
        rows.to_csv(events, sep="\t", index=False, na_rep="n/a")
    elif mark == "STATUS":
        rows = pd.read_csv(events, sep="\t").rename(columns={"value": "trial_type"}).assign(value="S 1")
        rows.loc[len(rows)] = [7.3, None, "STATUS", "boundary"]
        rows.to_csv(events, sep="\t", index=False, na_rep="n/a")
    else:
        raw.annotations.append(7.3, 0, mark)
        save(raw, file)
    assert rejected(read(tmp_path / "bids", tmp_path)) == {2: CUT}


def test_a_step_at_a_cut_reaches_no_epoch_through_the_filter(tmp_path):
    raw = recording()
    raw.annotations.append(7.75, 0, "boundary")
    expected = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    raw.apply_function(lambda volts: volts + 5e-3 * (raw.times >= 7.75), picks="FCz")
    assert make_features(save(raw, tmp_path / "b.set"), tmp_path) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_the_gap_of_a_discontinuous_edf_is_a_cut_and_moves_no_marker(tmp_path):
    raw = recording()
    raw.annotations.onset[:] -= 0.25
    expected = make_features(file := save(raw, tmp_path / "a.edf"), tmp_path)
    content = file.read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in range(29, 16, -1):  # all from second 17 on happened 50 s later
        for ending in (b"\x14", b".75"):
            content = content.replace(b"+%d%s" % (second, ending), b"+%d%s" % (second + 50, ending))
    file.write_bytes(content)
    sample = read(file, tmp_path)
    assert rejected(sample) == {7: CUT}
    assert sample.frame["p300"][9:].to_numpy() == pytest.approx(expected[9:, 2], abs=1e-3)


@pytest.mark.parametrize("resting", [0, 0xFF00, 0x1CFF00])
def test_biosemis_status_bits_and_resting_lines_are_masked(tmp_path, resting):
    raw = recording()
    status = np.full((1, raw.n_times), resting)
    for onset, name in zip(raw.annotations.onset, raw.annotations.description, strict=True):
        status[0, round(onset * 128) :][:4] |= 11 if name == "win" else 12
    status[0, 385] ^= 1 << 20  # the amplifier's state changes within a pulse
    status[0, 940:945] |= 1 << 16  # saving goes on after a pause
    trigger = mne.io.RawArray(status, mne.create_info(["Status"], 128, "stim"), verbose="error")
    raw.set_annotations(None).add_channels([trigger], force_update_info=True)
    file = save(raw, tmp_path / "a.fif")
    assert list(read(file, tmp_path, mapping=NUMBERED).frame["feedback"]) == [0, 1] * 6

    # The same in the numbers that a converter copies to events.tsv.
    rows = {"onset": 3 + 2 * np.arange(12), "value": np.tile([12, 11], 6) | resting}
    pd.DataFrame(rows).to_csv(tmp_path / "a_events.tsv", sep="\t", index=False)
    assert list(read(file, tmp_path, mapping=NUMBERED).frame["feedback"]) == [0, 1] * 6


def epochs_of(raw, tmin=-0.5, tmax=1.0, names=None):
    events, _ = mne.events_from_annotations(raw, {"win": 11, "loss": 12}, verbose="error")
    names = names or {"win": 11, "loss": 12}
    return mne.Epochs(raw, events, names, tmin, tmax, baseline=None, preload=True, verbose="error")


@pytest.mark.parametrize("name", ["p1-epo.fif", "p1.set"])
def test_ready_epochs_are_taken_as_they_are_unless_more_is_asked(tmp_path, name):
    raw = recording()
    raw.apply_function(lambda volts: volts + 20e-6 + 1e-3 * (np.abs(raw.times - 5.05) < 0.02), picks="Pz")
    epochs = epochs_of(raw).set_annotations(None)
    file = save(epochs, tmp_path / name)
    sample = read(file, tmp_path)
    assert (rejected(sample), sample.features) == ({}, ("theta", "beta", "p300"))
    assert list(sample.frame["feedback"]) == [0, 1] * 6

    def p300():
        return epochs.copy().crop(0.25, 0.45).get_data("Pz", units="uV").mean(axis=(1, 2))

    assert sample.frame["p300"].to_numpy() == pytest.approx(p300(), abs=1e-3)
    epochs.set_eeg_reference(verbose="error").apply_baseline((-26 / 128, 0), verbose="error")
    again = follow(
        partial(read, file, tmp_path / "new"), "signals.measure:redo", answers={"redo": ["reference", "baseline"]}
    )
    assert again.frame["p300"].to_numpy() == pytest.approx(p300(), abs=1e-3)
    assert rejected(read(file, tmp_path, signal={"reject_microvolts": 150})) == {1: "over 150 µV"}
    assert abs(make_features(file, tmp_path, redo="filter")[2:, 2].mean()) < 5


def test_power_in_ready_epochs_is_that_of_the_recording_and_short_ones_lose_theta_alone(tmp_path):
    raw = recording(theta=20)
    expected = make_features(save(raw, tmp_path / "a.set"), tmp_path)
    raw.filter(1, 40, verbose="error").set_eeg_reference(verbose="error")
    found = make_features(save(epochs_of(raw, -0.3, 0.9), tmp_path / "a-epo.fif"), tmp_path)
    assert found[:, :2] == pytest.approx(expected[:, :2], rel=0.02)
    short = read(save(epochs_of(raw, -0.2, 0.8), tmp_path / "b-epo.fif"), tmp_path)
    assert short.features == ("beta", "p300")
    assert "theta is left out: it needs epochs from -0.28 to 0.88 s" in short.notes[-1]


def test_ready_epochs_are_known_by_number_or_tag_and_keep_the_ratings_before_them(tmp_path):
    raw = recording()
    ratings = ["sure", "sure", "unsure"] * 4
    raw.annotations.append(raw.annotations.onset - 0.9, 0, ratings)
    epochs = epochs_of(raw, names={"feedback/win": 11, "feedback/loss": 12}).drop([1], verbose="error")
    file = save(epochs.resample(100, verbose="error"), tmp_path / "a-epo.fif")
    assert list(read(file, tmp_path, mapping=NUMBERED).frame["feedback"]) == [0, *[0, 1] * 5]
    assert list(read(file, tmp_path, mapping=RATED).frame["expectation"]) == [1, 0, *[1, 1, 0] * 3]


def test_fieldtrips_trials_are_read(tmp_path):
    epochs = epochs_of(recording())
    cells = {name: np.empty(len(epochs), dtype=object) for name in ("trial", "time")}
    cells["trial"][:], cells["time"][:] = list(epochs.get_data()), [epochs.times] * len(epochs)
    facts = {"label": np.array(epochs.ch_names, dtype=object), "fsample": 128.0, "trialinfo": epochs.events[:, 2:]}
    savemat(tmp_path / "p1.mat", {"clean": cells | facts | {"sampleinfo": epochs.events[:, :1] + [0, 192]}})
    expected = make_features(save(epochs, tmp_path / "a-epo.fif"), tmp_path)
    assert make_features(tmp_path / "p1.mat", tmp_path, mapping=NUMBERED) == pytest.approx(expected, rel=1e-3)
