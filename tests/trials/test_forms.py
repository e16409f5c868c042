"""The same trials, as different labs save them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from refusals import refused

from truthgap.analyses.reversal.data import read_sources
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials.filters import matching
from truthgap.base.errors import UserError

ROLES = ["choice", "best", "reward"]


def a_file_each(frame, name, without=("subject",)):
    return {name.format(who[1:]): own.drop(columns=list(without)) for who, own in frame.groupby("subject")}


@settings(max_examples=10)
@given(
    options=st.sampled_from([(0, 1), (1, 2), (-1, 1), ("f", "j"), ("Left", "Right"), ("owl.png", "fox.png")]),
    outcomes=st.sampled_from([(0, 1), (-25, 25), (0, 0.5), (False, True), ("loss", "WIN")]),
    heading=st.sampled_from([str.lower, str.upper, str.title]),
    person=st.sampled_from(["subject", "subjID", "participant", "mouse", None]),
    known=st.sampled_from([("choice", "best"), ("choice", "accuracy"), ("best", "accuracy")]),
    separator=st.sampled_from(",;\t"),
    seed=st.integers(0, 99),
)
def test_codes_headings_order_and_any_two_of_three_columns_give_the_same_trials(
    shared_trials, assert_clean, tmp_path_factory, options, outcomes, heading, person, known, separator, seed
):
    frame = shared_trials.assign(accuracy=(shared_trials.choice == shared_trials.best).astype(int), rt=0.5)
    for column, codes in (("choice", options), ("best", options), ("reward", outcomes)):
        frame[column] = frame[column].map(dict(enumerate(codes)))
    frame = frame[["subject", "trial", "reward", "rt", *known]].sample(frac=1, random_state=seed)
    frame = frame.sample(frac=1, axis=1, random_state=seed)
    files = {"all.csv": frame.rename(columns={"subject": person})} if person else a_file_each(frame, "p{}.csv")
    folder = tmp_path_factory.mktemp("lab")
    for name, table in files.items():
        table.rename(columns=heading).to_csv(folder / name, index=False, sep=separator)
    assert_clean(*read_sources(folder, Settings()))


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 159), st.integers(0, 4), st.text(max_size=4)), min_size=1, max_size=3))
def test_a_mistyped_cell_is_refused_or_every_row_is_accounted_for(shared_trials, tmp_path_factory, slips):
    frame = shared_trials[:160].astype(object)
    for row, column, text in slips:
        frame.iloc[row, column] = text
    path = tmp_path_factory.mktemp("slips") / "trials.csv"
    frame.to_csv(path, index=False)
    try:
        (source,) = read_sources(path, Settings())
    except UserError:
        return
    assert sum(len(person.choice) for person in source.people) + sum(source.dropped.values()) == 160


def test_nested_folders_with_other_tables_beside_the_trials(read, clean, assert_clean):
    files = a_file_each(clean, "raw/S0{}/behaviour/prl.csv") | {
        "raw/S01/eyes.csv": pd.DataFrame({"time": range(200), "pupil": 3.1}),
        "demographics.csv": pd.DataFrame({"ID": [f"S0{n}" for n in range(1, 7)], "iq": range(101, 107)}),
    }
    source = read(files)
    assert_clean(source)
    assert source.facts.iq.tolist() == list(range(101, 107))
    assert any("eyes.csv" in note for note in source.notes)


def test_bids_events_with_a_row_a_screen_and_participants(read, clean, assert_clean, tmp_path):
    rows = [
        clean.assign(trial_type="response", reward=None),
        clean.assign(trial_type="feedback", choice=None, best=None),
    ]
    events = pd.concat(rows).sort_index(kind="stable").fillna("n/a").assign(onset=np.arange(960) % 160)
    files = a_file_each(events, "sub-0{0}/beh/sub-0{0}_task-prl_events.tsv", ("subject", "trial"))
    files["participants.tsv"] = pd.DataFrame(
        {"participant_id": [f"sub-0{n}" for n in range(1, 7)], "age": range(20, 26)}
    )
    files["derivatives/all.tsv"] = clean
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "dataset_description.json").write_text("{}")
    source = read(files)
    assert_clean(source)
    assert [person.age for person in source.people] == list(range(20, 26))
    assert source.people[0].trials.onset.tolist() == list(range(0, 160, 2))


def test_psychopy_practice_is_asked_about_and_its_instructions_are_no_missed_trials(read, clean, assert_clean):
    files = {}
    for who, own in clean.drop(columns="trial").groupby("subject"):
        screen = pd.DataFrame({"subject": [who], "welcome.keys": "space"})
        loops = own[:6].assign(**{"warm.thisN": range(6)}), own.assign(**{"trials.thisN": range(80)})
        files[f"{who}_prl_2024-03-01.csv"] = pd.concat([screen, loops[0], screen, loops[1]])
    with pytest.raises(UserError, match=r"36 trials lie outside.*`drop=trials.thisN=`"):
        read(files)
    assert_clean(read(files, drop="trials.thisN="))


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_jspsych_screens_are_no_missed_trials(read, clean, assert_clean, tmp_path, suffix):
    for who, own in clean.groupby("subject"):
        screens = [{"trial_type": "instructions"}]
        for trial in own[ROLES].to_dict("records"):
            screens += [{"trial_type": "keys", "part": "fixation"}, {"trial_type": "keys", "part": "choice", **trial}]
        screens = [screen | {"trial_index": n} for n, screen in enumerate(screens)]
        text = json.dumps(screens) if suffix == "json" else pd.DataFrame(screens).to_csv(index=False)
        (tmp_path / f"{who}.{suffix}").write_text(text)
    assert_clean(read(tmp_path))


def test_files_without_a_header_are_read_by_place(read, clean, assert_clean, tmp_path):
    for name, own in a_file_each(clean, "m{}_day1.csv").items():
        own.to_csv(tmp_path / name, index=False, header=False)
    with refused("missing_column"):
        read(tmp_path)
    assert_clean(read(tmp_path, columns={"trial": 1, "choice": 2, "best": 3, "reward": 4}))


@pytest.mark.parametrize(
    ("name", "n_people"),
    [("p{}_prl_2024-03-0{}_10h22.csv", 6), ("{}_2020_Jan_0{}.csv", 6), ("prl_2024-0{}-0{}.csv", 12)],
)
def test_a_date_after_a_persons_number_names_a_sitting(read, clean, name, n_people):
    halves = clean.groupby([clean.index // 80 + 1, clean.index // 40 % 2 + 1])
    assert len(read({name.format(*key): own.drop(columns="subject") for key, own in halves}).people) == n_people


def test_several_columns_make_a_session(read, clean):
    frame = clean.assign(day=clean.index // 80 % 2, run=clean.trial > 40, trial=clean.index % 40)
    frame["subject"] = frame.index // 160
    with pytest.raises(UserError, match=r"already has a trial 0.*`session=day` and the setting `session=run`"):
        read(frame)
    people = read(frame, columns={"session": ["day", "run"]}).people
    assert [person.reversals.tolist() for person in people] == [[20, 60, 100, 140]] * 3


def test_keep_and_drop_choose_rows_count_them_and_refuse_a_mistyped_value(read, clean, assert_clean):
    frame = pd.concat([clean.assign(site="Bern", note=None), clean[:90].assign(site="Oslo", note="pilot")])
    for choice in ({"keep": "site=bern"}, {"drop": {"site": "O*"}}, {"keep": "note="}):
        source = read(frame, **choice)
        assert_clean(source)
        assert list(source.dropped.values()) == [90]
    with refused("no_match"):
        read(frame, drop="site=Olso")


@pytest.mark.parametrize("first", [1_700_000_000_001, 10**19 + 1])
def test_long_ids_are_compared_by_every_digit(first):
    ids = pd.Series([str(first + n) for n in range(6)])
    assert matching(ids, str(first)).tolist() == [True, *[False] * 5]
