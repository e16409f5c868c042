"""Every study of people reads the same words in the same way. All trials are simulated."""

import numpy as np
import pandas as pd
import pytest
from eeg.making import settings as eeg_settings
from refusals import refused

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.settings import Settings as ChangepointSettings
from truthgap.analyses.drug.data import Crossover, read_source
from truthgap.analyses.drug.settings import Settings as DrugSettings
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.reversal.data import read_sources
from truthgap.analyses.reversal.settings import Settings as ReversalSettings
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.analyses.trials.vocabulary import path_entities
from truthgap.tables import Table

YES_AND_NO = [
    *(("1", "0"), ("+1", "-1"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("Yes", "no"), ("y", "n"), ("WAHR", "FALSCH")),
    *(("won", "lost"), ("win", "loss"), ("Reward", "No_Reward"), ("pos", "neg"), ("correct", "wrong")),
]


def in_reversal(path):
    return read_sources(path, ReversalSettings())[0].frame.reward


def in_drug(path):
    return read_source(path, DrugSettings()).frame.reward


def in_eeg(path):
    return read_feature_table(path, eeg_settings()).frame.feedback


def in_changepoint(path):
    columns = {"outcome": "best", "estimate": "guess", "change": "reward"}
    return read_sessions(path, ChangepointSettings(columns=columns, accept_design=True))[1].frame.change


@pytest.fixture
def trials(clean):
    """With the columns of every study."""
    rng = np.random.default_rng(0)
    return clean.assign(condition="drug", theta=rng.normal(size=len(clean)), guess=rng.random(len(clean)))


@pytest.mark.parametrize(("yes", "no"), YES_AND_NO)
def test_yes_and_no(trials, yes, no):
    trials = trials[:40]
    table = Table("trials", trials.assign(reward=np.where(trials.reward, yes, no)))
    for read_outcomes in (in_reversal, in_drug, in_eeg, in_changepoint):
        assert read_outcomes(table).astype(int).tolist() == trials.reward.tolist()


@pytest.mark.parametrize("read_outcomes", [in_reversal, in_drug, in_eeg])
def test_codes_that_do_not_say_which_is_yes_are_asked_about(trials, save, read_outcomes):
    with refused("ambiguous_codes"):
        read_outcomes(save(trials.assign(reward=trials.reward + 1)))


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("control", ["Placebo", "saline", "OFF", "ctrl", "vehicle"])
def test_a_control_is_subtracted_in_every_comparison(trials, save, control):
    conditions = np.where(trials.trial <= 40, "active", control)
    sessions = read_source(save(trials.assign(condition=conditions)), DrugSettings()).sessions
    assert Crossover.of(sessions, DrugSettings()).conditions == ("active", control)

    people = pd.DataFrame({"subject": list("abcd"), "score": [3.0, 5.0, 1.0, 2.0]})
    facts = pd.DataFrame({"group": ["active", "active", control, control]}, index=list("abcd"))
    assert compare(people, {"score": "Score"}, facts, PeopleSettings()).values[
        "group.score_difference"
    ] == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("sub-01/ses-2/beh/sub-01_ses-2_task-go_events.tsv", {"sub": "01", "ses": "2", "task": "go"}),
        ("sub-pilot-a_run-1.csv", {"sub": "pilot-a", "run": "1"}),
        ("sub-01-ses-2.csv", {"sub": "01", "ses": "2"}),
    ],
)
def test_the_labels_of_a_bids_name(name, labels):
    assert path_entities(name) == labels


@pytest.mark.parametrize("person", ["1.1", "1.10", "01", "1"])
def test_dropping_a_person_spares_one_whose_name_is_the_same_number(clean, read, person):
    names = ["1.1", "1.10", "01", "1", "1e3", "1000"]
    source = read(clean.assign(subject=np.repeat(names, 80)), drop={"subject": person})
    assert {each.name for each in source.people} == set(names) - {person}
