import numpy as np
import pandas as pd
import pytest

from eeg.making import settings
from truthgap import UserError
from truthgap.analyses.eeg.events import Events, read_events, trials_in
from truthgap.analyses.eeg.extraction import numbered
from truthgap.analyses.eeg.measures import win_stay_and_lose_shift
from truthgap.analyses.eeg.settings import read_mapping

PAPER = read_mapping("ds004295")


def trials_of(*codes):
    return trials_in(Events(np.arange(len(codes), dtype=float), list(codes)), PAPER)


@pytest.mark.parametrize("code", ["S 61", "S_61", "s61", "Stimulus/S 61"])
def test_a_code_is_known_however_it_is_spelled(code):
    assert trials_of(code)[["task", "feedback"]].values.tolist() == [["reward", 1]]


def test_a_trial_takes_the_last_choice_and_rating_and_passes_none_on():
    trials = trials_of("S 51", "S 52", "S 53", "S 55", "S150", "S 60", "S 51", "S 61", "S 52", "S 81")
    expected = [[0, 1, 1], [1, np.nan, 0], [1, np.nan, np.nan]]
    np.testing.assert_array_equal(trials[["feedback", "expectation", "choice"]], expected)


def test_events_are_taken_in_order_of_time_from_the_column_that_has_the_codes(tmp_path):
    file = tmp_path / "events.tsv"
    file.write_text("onset\tvalue\ttrial_type\n2.5\t3\tS 61\n1.5\t1\tS 52\nn/a\t3\tS 60\n")
    events = read_events(file, PAPER)
    assert trials_in(events, PAPER)[["onset", "choice"]].values.tolist() == [[2.5, 1]]
    assert "without an onset: 1" in events.notes[0]


def test_staying_is_counted_within_runs():
    trials = pd.DataFrame({"run": list("aaaabb"), "choice": [0, 0, 1, 1, 0, 0], "feedback": [1, 0, 0, 1, 1, 0]})
    assert win_stay_and_lose_shift(numbered(trials.assign(subject="1", task="t", whole_task="t"), ["t"])) == (1.0, 0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mapping": {"tasks": {"t": {"positive": ["S 1"], "negative": ["s_1"]}}}}, "two meanings"),
        ({"mapping": "ds00429"}, 'Did you mean "ds004295"'),
        ({"mapping": {"chanels": {}}}, 'Did you mean "channels"'),
        ({"signal": {"p300_window": [250, 450]}}, "p300_window"),
        ({"signal": {"power_window": [0.5, 0.7]}}, "within the epoch"),
        ({"signal": {"beta": {"band": [13, 45]}}}, "within the passband"),
        ({"folds": 10}, "min_class_trials"),
    ],
)
def test_wrong_settings_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        settings(**changes)


def test_changing_one_channel_keeps_the_rest_of_the_papers_mapping():
    mapping = settings(mapping={"channels": {"theta": ["Cz"]}}).mapping
    assert (mapping.channels.theta, mapping.channels.p300, mapping.tasks) == (("Cz",), ("Pz",), PAPER.tasks)
