"""Which files are found, which sidecars apply to them, what is pooled, and what the quality page says."""

from functools import partial

import numpy as np
import pytest
from advice import follow
from refusals import refused

from eeg.making import WIN_LOSS, in_bids, read, recording, save, settings
from truthgap import UserError
from truthgap.analyses.eeg.quality import quality_section
from truthgap.analyses.eeg.recordings import find_recordings, recordings_at
from truthgap.analyses.trials.files import inherited_table

CODES = WIN_LOSS["tasks"]["reward"]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        (["events.tsv"], 0),
        (["task-a_events.tsv", "task-b_events.tsv", "old_events.tsv"], 0),
        (["task-a_acq-x_events.tsv", "sub-1/sub-1_task-a_events.tsv"], 1),
        (["sub-1/ses-1/sub-1_ses-1_task-a_events.tsv", "sub-1/sub-1_task-a_events.tsv"], 0),
        (["sub-1/ses-1/eeg/sub-1_ses-1_task-a_run-1_events.tsv", "task-a_acq-y_events.tsv"], None),
        (["sub-1/ses-1/beh/sub-1_ses-1_task-a_events.tsv", "../task-a_events.tsv"], None),
        (["task-a_events.tsv", "task-a_acq-x_events.tsv"], 1),
    ],
)
def test_the_lowest_sidecar_with_no_foreign_entity_applies(tmp_path, present, expected):
    root = touch(tmp_path / "bids", "README", *present)
    found = inherited_table(root / "sub-1/ses-1/eeg/sub-1_ses-1_task-a_acq-x_eeg.set", "events", root)
    assert found == (None if expected is None else root / present[expected])


def test_two_sidecars_that_apply_equally_are_refused(tmp_path):
    touch(tmp_path, "task-a_events.tsv", "acq-x_events.tsv")
    with refused("ambiguous_sidecar"):
        inherited_table(tmp_path / "sub-1/eeg/sub-1_task-a_acq-x_eeg.set", "events", tmp_path)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (["a.vhdr", "a.eeg", "a.vmrk", "b.set", "b.fdt", "notes.dat", "old/a.set", "._b.set"], ["a", "b"]),
        (["a_raw.fif", "a_raw-1.fif", "a-epo.fif", "a-ica.fif", "a-ave.fif", "b-epo.fif"], ["a_raw", "b-epo"]),
        (["Ann/eeg.bdf", "Bo/eeg.bdf"], ["Ann", "Bo"]),
        (["p1_pre.set", "P1_post.set", "p10_pre.set", "pilot.set"], ["p1", "p1", "p10", "pilot"]),
        (["pre/sub-01.set", "post/sub-01.set", "pre/sub-02.set"], ["01", "01", "02"]),
        (
            ["ann_s1.set", "bo_s1.set", "20240101_cy.set", "20240101_di.set"],
            ["20240101_cy", "20240101_di", "ann_s1", "bo_s1"],
        ),
        (["01_raw/p1.set", "01_raw/p2.set"], ["p1", "p2"]),
        (["ann_P300.set", "bo_P300.set"], ["ann_P300", "bo_P300"]),
        (["raw/p1.cnt", "raw/p2.mff/info.xml", "raw/p3.EEG", "raw/p3.PNT"], ["p1", "p2", "p3"]),
        (["sub-1/eeg/sub-1_task-a_acq-x_eeg.edf", "sub-1/eeg/sub-1_task-a_events.tsv"], ["1"]),
        (["sub-1/eeg/sub-1_task-a_split-01_eeg.fif", "sub-1/eeg/sub-1_task-a_split-02_eeg.fif"], ["1"]),
        (["sub-1/eeg/sub-1_task-a_desc-clean_epo.fif", "sub-2/eeg/sub-2_task-a_eeg.json"], ["1", "2"]),
    ],
)
def test_each_recording_is_found_once(tmp_path, files, found):
    assert [run.subject for run in find_recordings(touch(tmp_path, *files))] == found


@pytest.fixture
def two_tasks(tmp_path):
    in_bids(tmp_path / "bids", "1", recording(), task="gamble")
    in_bids(tmp_path / "bids", "1", recording(n_trials=8), task="oddball")
    in_bids(tmp_path / "bids", "1", recording().set_annotations(None), task="rest", events=False)
    return tmp_path / "bids"


def test_tasks_that_share_codes_are_pooled_only_when_asked(two_tasks, tmp_path):
    def counts(**changes):
        sample = read(two_tasks, tmp_path, **changes)
        assert sample.exclusions == []
        return dict(sample.frame["task"].value_counts())

    with pytest.raises(UserError, match="2 tasks: gamble, oddball"):
        read(two_tasks, tmp_path)
    assert counts(keep="task=gamble") == {"reward": 12}
    assert counts(condition="task") == {"reward.gamble": 12, "reward.oddball": 8}
    assert counts(pool="task") == {"reward": 20}
    assert counts(mapping={"tasks": {"gamble": CODES}}) == {"gamble": 12}
    both = {"a": CODES | {"bids_tasks": "gamble"}, "b": CODES | {"bids_tasks": "oddball"}}
    assert counts(mapping={"tasks": both}) == {"a": 12, "b": 8}


def test_sessions_are_pooled_only_when_asked_even_without_events_files(tmp_path):
    for session in ("pre", "post"):
        in_bids(tmp_path / "bids", "1", recording(), session=session, events=False)
    with pytest.raises(UserError, match="Subject 1 has 2: post, pre"):
        read(tmp_path / "bids", tmp_path)
    sample = read(tmp_path / "bids", tmp_path, pool="session")
    assert (len(sample.frame), sample.notes) == (24, ["A person's sessions are joined, in the order of their names."])
    assert len(read(tmp_path / "bids/sub-1/ses-pre", tmp_path).frame) == 12


@pytest.mark.parametrize("pattern", ["{person}_{session}_raw.fif", "{session}/{person}.set"])
def test_loose_files_of_one_person_are_neither_two_people_nor_pooled(tmp_path, pattern):
    root, raw = tmp_path / "loose", recording()
    for person, session in (("p1", "pre"), ("p1", "post"), ("p2", "pre")):
        save(raw, root / pattern.format(person=person, session=session))
    with pytest.raises(UserError, match=r"Subject p1 has 2: post, pre.*one_file_a_person"):
        read(root, tmp_path)
    assert dict(read(root, tmp_path, pool="session").frame["subject"].value_counts()) == {"p1": 24, "p2": 12}
    apart = follow(partial(read, root, tmp_path), "recordings.note_on_paths:one_file_a_person")
    assert apart.frame["subject"].nunique() == 3
    assert (
        "different sessions (post, pre)"
        in read(root, tmp_path, drop="file=*p1_pre*" if "_" in pattern else "file=pre/p1").notes[0]
    )


def test_a_name_before_a_word_for_a_sitting_is_one_person(tmp_path):
    for name in ("ann_pre", "ann_post", "bo_pre", "cy"):
        (tmp_path / f"{name}.set").touch()
    found = {(own.subject, own.labels.get("session")) for own in recordings_at(tmp_path)}
    assert found == {("ann", "pre"), ("ann", "post"), ("bo", "pre"), ("cy", None)}


def test_a_header_without_its_data_and_a_file_cut_short_are_named(tmp_path):
    root, raw = tmp_path / "loose", recording()
    for name in ("whole", "absent", "short"):
        save(raw, root / f"{name}.vhdr")
    (root / "absent.eeg").unlink()
    (root / "short.eeg").write_bytes((root / "whole.eeg").read_bytes()[: 4 * 12 * 128 * 20])
    sample = read(root, tmp_path)
    assert "signals are here for 2 of 3 recordings" in sample.notes[0]
    summary = quality_section(sample, sample.exclusions, settings()).tables["quality_summary"].frame
    reasons = dict(summary[["Subject", "Needs a look"]].values)
    assert ("not beside it" in reasons["absent"], "cut short" in reasons["short"], reasons["whole"]) == (True, True, "")


def test_a_mapping_that_fits_a_few_events_by_chance_is_refused(tmp_path):
    in_bids(tmp_path / "bids", "1", recording(n_trials=3))
    other = recording()
    other.annotations.rename({"win": "left", "loss": "right"})
    for subject in "23":
        in_bids(tmp_path / "bids", subject, other)
    with pytest.raises(UserError, match=r"(?s)3 trials at most.*Codes found: right, left"):
        read(tmp_path / "bids", tmp_path)


@pytest.mark.usefixtures("unrendered_figures")
def test_the_quality_page_is_named_and_opens_with_who_needs_a_look(tmp_path, truthgap_cli):
    root, raw = tmp_path / "bids", recording(n_trials=20)
    in_bids(root, "1", raw)
    bursts = np.sin(60 * raw.times) * 300e-6 * (raw.times < 32) * np.resize([1, -1], (12, 1))
    in_bids(root, "2", raw.copy().apply_function(lambda volts: volts + bursts, channel_wise=False))
    in_bids(root, "3", raw.copy().apply_function(lambda volts: volts * 0, picks="Oz"))
    in_bids(root, "4", raw).unlink()
    (root / "participants.TSV").write_text("participant_id\n" + "".join(f"sub-{n}\n" for n in range(1, 6)))
    (tmp_path / "map.yaml").write_text(str(WIN_LOSS))
    flags = ("--mapping", tmp_path / "map.yaml", "--permutations", 20, "--workers", 1, "--out", tmp_path / "out")
    status, _, err = truthgap_cli("analyze", "eeg", root, "--json", *flags)
    assert status == 0
    assert str(tmp_path / "out" / "quality.html") in err
    assert (
        "signals are here for 3 of 4 recordings; participants.tsv lists people of whom no recording is here (5)" in err
    )
    summary = (tmp_path / "out" / "quality.html").read_text("utf-8").partition("</table>")[0]
    for text in ("3 of 4 people need a look", "Kept 5 of 20 trials", "Oz (dead)", "events but no signals"):
        assert text in summary
    assert "unit right" not in summary  # the bursts are in most epochs, but the rest show that the gain is right
    assert summary.count('<tr class="look">') == 3
    conclusions = (tmp_path / "out" / "index.html").read_text("utf-8").partition('<h2 id="design">')[0]
    assert "People whose data needs a look: 3" in conclusions
