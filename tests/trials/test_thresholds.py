"""Rows and people are left out by thresholds, and counted."""

import numpy as np
import pytest
from refusals import refused

from truthgap.base.errors import UserError


@pytest.fixture
def timed(clean):
    """Each person's response times are 10, 20, ... 800, and their last one is missing."""
    return clean.assign(rt=(clean.trial * 10.0).where(clean.trial < 80), age=clean.index // 80 + 16)


@pytest.mark.parametrize(
    ("filters", "n_gone", "reason"),
    [
        ({"drop": "rt<200"}, 19 * 6, "rows where rt is below 200"),
        ({"drop": "rt=<200"}, 19 * 6, "rows where rt is below 200"),
        ({"drop": ["rt <= 200", "rt>700"]}, 29 * 6, "rows where rt is at most 200 or above 700"),
        ({"keep": ["rt>=200", "rt<700"]}, 30 * 6, "rows where rt is not both at least 200 and below 700"),
        ({"drop": {"rt": ">3e3"}}, 0, "rows where rt is above 3000"),
        ({"drop": "age<18"}, 160, "rows where age is below 18 (all rows of 2 participants)"),
    ],
)
def test_a_threshold_takes_rows_and_the_methods_count_them(read, timed, filters, n_gone, reason):
    source = read(timed, **filters)
    assert sum(len(person.choice) for person in source.people) == 480 - n_gone
    assert source.exclusions_sentence == [f"We left out {n_gone} {reason}."]


@pytest.mark.parametrize("column", [None, "accuracy", "hit"])
def test_a_threshold_of_accuracy_takes_people_and_never_their_wrong_trials(read, clean, column):
    correct = (clean.choice == clean.best).astype(int)
    accuracy = correct.groupby(clean.subject).mean()
    limit = np.mean(sorted(set(accuracy))[1:3])
    source = read(clean.assign(**{column: correct}) if column else clean, drop=f"{column or 'accuracy'}<{limit}")
    assert {person.name: len(person.choice) for person in source.people} == dict.fromkeys(
        accuracy.index[accuracy > limit], 80
    )
    assert sum(source.dropped.values()) == 80 * (accuracy < limit).sum()


def test_forced_trials_have_no_part_in_a_persons_accuracy(read, clean):
    is_forced = (clean.subject == "p1") & (clean.choice != clean.best)
    source = read(clean.assign(forced=is_forced), columns={"forced": "forced"}, drop="accuracy<0.99")
    assert [person.name for person in source.people] == ["p1"]


def test_a_cell_that_looks_like_a_threshold_is_still_a_value(read, clean):
    assert len(read(clean.assign(band=np.where(clean.index < 80, "<18", "18+")), drop="band=<18").people) == 5


def test_decimal_commas_are_numbers(read, timed, tmp_path):
    timed.assign(rt=timed.rt / 1000).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    assert list(read(tmp_path / "t.csv", drop="rt<0.2").dropped.values()) == [19 * 6]


def test_words_and_wrong_units_are_refused(read, timed):
    with refused("bad_threshold", column="subject"):
        read(timed, drop="subject<3")
    with pytest.raises(UserError, match=r"runs from 0\.01 to 0\.79"):
        read(timed.dropna().assign(rt=timed.rt / 1000), drop="rt<200")
    with pytest.raises(ValueError, match="plain number"):
        read(timed, drop="rt<200ms")
