"""An implausible design stops with a question, and the setting that it names gives the right trials."""

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused

from truthgap import analyze
from truthgap.analyses.reversal.data import simulated_source
from truthgap.base.errors import UserError

QUICK = {"permutations": 19, "sensitivity_windows": [], "fit_models": False}


def on_sides(frame):
    swapped = np.random.default_rng(0).integers(2, size=len(frame))
    return frame.assign(choice=np.array(["left", "right"])[frame.choice ^ swapped])


def sides_swap(frame):
    right = (frame.choice == frame.best).astype(int)
    return on_sides(frame).drop(columns="best").assign(correct=right, good=frame.best.map({0: "owl", 1: "fox"}))


def test_groups_that_each_number_their_people_from_one_are_not_joined(read, clean):
    with pytest.raises(UserError, match='several values of "group"'):
        read(clean.assign(group=clean.index // 240, subject=clean.index // 80 % 3).drop(columns="trial"))


def test_a_column_that_numbers_the_blocks_between_reversals_raises_no_question(read, clean, assert_clean):
    assert_clean(read(clean.assign(phase=(clean.trial - 1) // 20)))


def test_a_file_that_lies_twice_in_a_folder_is_refused(read, clean):
    with refused("repeated_file"):
        read({"p1.csv": clean[:80], "p2.csv": clean[80:160], "old/p1.csv": clean[:80]})


@pytest.mark.usefixtures("store", "no_figures")
def test_the_command_stops_with_flags_and_one_flag_overrides_it(truthgap_cli, save, clean, tmp_path):
    command = "analyze", "reversal", save(sides_swap(clean)), "--set", "fit_models=false", "--set", "permutations=19"
    status, out, err = truthgap_cli(*command)
    assert (status, out) == (2, "")
    assert "--best good and --correct correct" in " ".join(err.split())
    status, out, _ = truthgap_cli(*command, "--accept-design", "--out", tmp_path / "out")
    assert status == 0
    assert out.index("The design, as it was read") < out.index("AUG_pos")
    assert "Accepted as it is" in out
    assert "More tables, which --out writes: smoothers" in out
    page = (tmp_path / "out" / "index.html").read_text()
    assert page.index(">Conclusions<") < page.index("The design, as it was read") < page.index("19 permutations")


@pytest.mark.usefixtures("store", "no_figures")
def test_without_the_truth_what_needs_none_is_given(save, clean):
    result = analyze("reversal", save(clean.drop(columns="best")), settings={"starts": 1, "simulations": 2})
    before = clean.groupby("subject").shift()
    stays = (clean.choice == before.choice)[before.reward == 1].groupby(clean.subject).mean()
    assert result.values["win_stay"] == pytest.approx(stays.mean())
    assert result.values["aug_pos_mean"] is None
    assert 0 < result.values["plain_alpha_median"] < 1
    assert any("No column says which option was best" in finding for finding in result.findings)


@pytest.mark.usefixtures("store", "no_figures")
def test_three_people_get_no_p_of_zero_and_short_blocks_a_note(save, clean):
    result = analyze("reversal", save(clean[(clean.trial % 20).between(1, 12)][:144]), settings=QUICK)
    assert result.values["block_length_median"] == 12
    assert any("too short to recover" in note for note in result.notes)
    assert min(value for key, value in result.values.items() if key.endswith("_p") and value is not None) > 0
    assert result.tables["behaviour"].frame.set_index("Measure")["95% high"]["Win-stay"] <= 1


def long_sessions():
    """Twenty simulated learners with 200 trials."""
    return simulated_source(20, 200).frame[["subject", "trial", "choice", "best", "reward"]]


@pytest.mark.parametrize(("fault", "code"), [("inverted", "swapped_coding"), ("late", "late_outcomes")])
def test_a_fault_in_a_few_peoples_outcomes_is_asked_about(read, fault, code):
    trials, names = long_sessions(), [f"simulated {n}" for n in range(1, 8)]
    trials = trials.assign(site=np.where(trials.subject.isin(names), "north", "south"))
    spoilt = 1 - trials.reward if fault == "inverted" else trials.reward.shift(fill_value=0)
    with refused("doubtful_design") as raised:
        read(trials.assign(reward=spoilt.where(trials.subject.isin(names), trials.reward)))
    (doubt,) = noted(raised.value.fields["warnings"], code)
    assert doubt["names"] == names


@pytest.mark.parametrize("known", [["choice", "best"], ["best", "accuracy"], ["choice"]])
def test_one_persons_late_outcomes_are_asked_about(read, known):
    trials = simulated_source(1, 300).frame
    trials = trials.assign(accuracy=trials.choice == trials.best)[["subject", "reward", *known]]
    read(trials)
    with refused("doubtful_design") as raised:
        read(trials.assign(reward=trials.reward.shift(fill_value=0)))
    assert noted(raised.value.fields["warnings"], "late_outcomes") == [{}]


@pytest.mark.parametrize("step", [1, -1])
def test_outcomes_in_another_row_in_one_session_are_asked_about(read, step):
    trials = simulated_source(4, 400).frame[["subject", "trial", "choice", "best", "reward"]]
    trials = trials.assign(session=1 + (trials.trial > 200))
    is_spoilt = (trials.subject == "simulated 2") & (trials.session == 2)
    with refused("doubtful_design") as raised:
        read(trials.assign(reward=trials.reward.mask(is_spoilt, trials.reward.shift(step, fill_value=0))))
    assert noted(raised.value.fields["warnings"], "late_outcomes") == [{"names": ["simulated 2"]}]
    assert ("a row late" if step == 1 else "a row early") in str(raised.value)


def test_empty_cells_show_late_outcomes_where_the_choices_cannot(read):
    trials = pd.DataFrame({"subject": 1, "choice": [*"a" * 30, None], "reward": [*[1, 0, 1] * 10, None]})
    read(trials)
    with refused("doubtful_design") as raised:
        read(trials.assign(reward=trials.reward.shift()))
    assert noted(raised.value.fields["warnings"], "late_outcomes")


def test_rows_from_last_to_first_are_not_taken_for_late_outcomes(read, clean):
    assert len(read(clean.drop(columns="best")[::-1]).people) == 6


def test_no_choice_is_paired_across_a_filtered_trial_and_whoever_loses_all_is_named(clean, read):
    is_quick = (clean.trial % 10 == 5) | (clean.subject == "p6")
    source = read(clean.assign(rt=np.where(is_quick, 100, 500)), drop="rt<200")
    person = source.people[0]
    assert person.labels.trial[np.isnan(person.next_choice)].tolist() == [*range(4, 80, 10), 80]
    assert list(source.excluded) == ["p6"]
