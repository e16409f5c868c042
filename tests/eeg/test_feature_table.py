import pandas as pd
import pytest

from eeg.making import feature_table, settings
from truthgap import UserError
from truthgap.analyses.eeg.feature_table import read_feature_table

CLEAN = feature_table(n_people=2, n_trials=12)


@pytest.fixture
def read(tmp_path):
    def read(frame, csv=None, **table):
        frame.to_csv(tmp_path / "features.csv", index=False, **csv or {})
        return read_feature_table(tmp_path / "features.csv", settings(table=table))

    return read


@pytest.mark.parametrize(
    ("frame", "csv", "table"),
    [
        (CLEAN, {"sep": ";", "decimal": ",", "encoding": "utf-16"}, {}),
        (CLEAN.sample(frac=1, random_state=0), None, {}),
        (CLEAN.drop(columns="trial").rename(columns=str.upper), None, {}),
        (CLEAN.assign(feedback=2 * CLEAN["feedback"] - 1, expectation=CLEAN["expectation"] == 1), None, {}),
        (CLEAN.assign(feedback=CLEAN["feedback"].map({1: "Win", 0: "loss"})), None, {}),
        (CLEAN.assign(feedback=CLEAN["feedback"] * 10), None, {"positive": "10"}),
        (CLEAN.assign(expectation=2 * CLEAN["expectation"] + CLEAN["trial"] % 2), None, {}),
    ],
)
def test_other_spellings_give_the_same_trials(read, frame, csv, table):
    found, expected = (sample.frame.drop(columns="row") for sample in (read(frame, csv, **table), read(CLEAN)))
    pd.testing.assert_frame_equal(found, expected, check_like=True)


@pytest.mark.parametrize(
    ("frame", "table", "message"),
    [
        (CLEAN, {"features": ["thta"]}, 'Did you mean "theta"'),
        (CLEAN, {"features": ["feedback"]}, "cannot be a feature"),
        (CLEAN.assign(feedback=CLEAN["feedback"] - 1), {}, "`positive`"),
        (CLEAN.assign(feedback=CLEAN["feedback"].mask(CLEAN.index == 4, 9)), {}, "line 6.*two values"),
        (CLEAN.assign(expectation=CLEAN["trial"]), {}, "expects_from"),
        (CLEAN.assign(expectation=CLEAN["expectation"] + 1), {}, "expects_from"),
        (CLEAN.assign(trial=CLEAN["trial"] % 6), {}, "line 8 repeats trial 1 of p1"),
        (CLEAN.assign(task=CLEAN["trial"]), {}, "limit of 8"),
    ],
)
def test_what_is_unclear_is_refused_with_its_remedy(read, frame, table, message):
    with pytest.raises(UserError, match=message):
        read(frame, **table)


def test_an_unanswered_trial_is_left_out_but_not_a_person_without_choices(read):
    sample = read(CLEAN.assign(choice=CLEAN["choice"].mask((CLEAN.index == 1) | (CLEAN["subject"] == "p2"))))
    assert dict(sample.frame["subject"].value_counts()) == {"p1": 11, "p2": 12}


def test_a_dash_among_binary_expectations_does_not_make_them_ratings(read):
    sample = read(CLEAN.assign(expectation=["-", *CLEAN["expectation"][1:]]))
    assert list(sample.frame["expectation"][1:]) == list(CLEAN["expectation"][1:])


def test_rows_with_gaps_are_accounted_for(read):
    sample = read(CLEAN.assign(feedback=CLEAN["feedback"].mask(CLEAN.index == 1), p300=CLEAN["p300"].shift()))
    assert list(sample.frame["rejected"][:2]) == ["a feature is missing", ""]
    assert "Left out rows without a feedback (first at features.csv, line 3): 1 of 24." in sample.notes


def test_a_folder_of_peoples_tables_is_one_table(read, tmp_path):
    (tmp_path / "each").mkdir()
    for subject, rows in CLEAN.groupby("subject"):
        rows.drop(columns="subject").to_csv(tmp_path / "each" / f"{subject}.csv", index=False)
    columns = ["subject", "trial", "feedback", "expectation", "choice", "theta"]
    found = read_feature_table(tmp_path / "each", settings()).frame
    pd.testing.assert_frame_equal(found[columns], read(CLEAN).frame[columns])


def test_a_tables_sessions_are_joined_in_their_order(tmp_path):
    pd.concat([CLEAN.assign(visit=2), CLEAN.assign(visit=1)]).to_csv(tmp_path / "features.csv", index=False)
    trials = read_feature_table(tmp_path / "features.csv", settings(session="visit")).frame
    assert list(trials["run"][:24]) == ["1"] * 12 + ["2"] * 12
