import shutil

import pandas as pd
import pytest

from eeg.making import in_bids, read, recording, save, settings
from truthgap.analyses.eeg import extraction as cache
from truthgap.analyses.eeg.extraction import extract
from truthgap.analyses.eeg.recordings import find_recordings


@pytest.fixture
def file(tmp_path):
    return save(recording(), tmp_path / "data" / "a.vhdr")


@pytest.fixture
def run(tmp_path):
    return lambda path, **changes: extract(find_recordings(path)[0], settings(**changes), tmp_path / "cache")


def test_a_copy_elsewhere_is_not_computed_again_and_gives_the_same(file, run, tmp_path):
    first = run(file)
    again = run(shutil.copytree(file.parent, tmp_path / "copy"), folds=4, seed=1)
    assert (first.from_cache, again.from_cache) == (False, True)
    pd.testing.assert_frame_equal(again.trials, first.trials, check_exact=True)
    assert (again.signals.erps == first.signals.erps).all()
    assert again.signals.conditions == first.signals.conditions


def test_other_settings_signals_or_markers_are_computed_anew(file, run):
    first = run(file)
    assert not run(file, signal={"reject_microvolts": 100}).from_cache
    markers = file.with_suffix(".vmrk")
    markers.write_text(markers.read_text().replace("win", "loss", 1))
    assert run(file).trials["feedback"].sum() == first.trials["feedback"].sum() - 1
    samples = file.with_suffix(".eeg")
    samples.write_bytes(samples.read_bytes()[480:] + bytes(480))
    assert not run(file).from_cache


def test_a_damaged_entry_or_another_format_is_replaced(file, run, tmp_path, monkeypatch):
    run(file)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:1000])
    assert [run(file).from_cache, run(file).from_cache] == [False, True]
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    assert not run(file).from_cache


def test_an_interrupted_analysis_goes_on_where_it_stopped(tmp_path):
    for subject in range(3):
        in_bids(tmp_path / "bids", subject, recording(seed=subject))

    def interrupt(message):
        if "sub-0" in message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        read(tmp_path / "bids", tmp_path / "cache", interrupt)
    messages = []
    read(tmp_path / "bids", tmp_path / "cache", messages.append)
    assert ["cache" in message for message in messages if "sub-" in message] == [True, False, False]


def test_workers_give_what_one_process_gives(tmp_path):
    for subject in range(3):
        in_bids(tmp_path / "bids", subject, recording(seed=subject))
    alone, together = (read(tmp_path / "bids", tmp_path / f"cache{n}", workers=n).frame for n in (1, 2))
    pd.testing.assert_frame_equal(alone, together)
