"""The rules that hold claims against results. All values here are made up or simulated."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportions_ztest
from verdicts import FIGURES, share_differing

from truthgap.analyses.claims import Claim, MainClaim, judge
from truthgap.analyses.study import builtin_studies, read_study
from truthgap.report.claims import Conclusion, make_conclusions, make_plot, wording
from truthgap.results.result import ResultTable, StudyResult
from truthgap.stats import intervals

SHARE = {"statistic": "share", "n": ["n"], "paper_n": 30}
CORRELATION = {"statistic": "correlation", "n": ["n"], "paper_n": 300}


def verdict(value, basis="paper", **claim):
    result = StudyResult("some", basis, {"x": value, "n": 30, "fits": False, "p": 0.3}, [])
    return judge([Claim(text="", where="", **{"result": "x"} | claim)], [result], "get it")[0]


@pytest.mark.parametrize(
    ("claim", "value", "outcome"),
    [
        ({"published": "0.50"}, 0.54, "reproduced"),
        ({"published": "0.50"}, 0.56, "differs"),
        ({"published": "0.50"}, -0.5, "differs: reversed"),
        ({"published": "0.000"}, 0.0004, "reproduced"),
        ({"published": "0.000"}, -0.001, "differs"),
        ({"above": 0}, -0.02, "differs: reversed"),
        ({"below": 0.005}, 0.07, "differs"),
        ({"above": 3, "below": 5}, 5.5, "differs"),
        ({"above": 3, "requires": "fits"}, 4, "differs"),
        ({"published": "0.50", "restates": "participants.tsv"}, 0.5, "restated"),
        ({"above": 0.999, "restates": "participants.tsv"}, 0.96, "restated, not as published"),
        ({"below": 0.05}, float("nan"), "needs data"),
    ],
)
def test_the_papers_own_data_is_held_to_ten_percent(claim, value, outcome):
    assert wording(verdict(value, **claim)) == outcome


@pytest.mark.parametrize(
    ("claim", "value", "outcome"),
    [
        ({"published": "0.23", "sampling": SHARE}, 8 / 30, "reproduced"),  # one dataset more than the paper
        ({"published": "0.57", "sampling": SHARE, "no_effect": 0.5}, 0.6, "inconclusive"),
        ({"published": "0.93", "sampling": SHARE, "no_effect": 0.5}, 0.6, "differs"),
        ({"published": "0.93", "sampling": SHARE, "no_effect": 0.5}, 0.2, "differs: reversed"),
        ({"above": 0.999, "sampling": SHARE, "no_effect": 0.5}, 1.0, "reproduced"),
        ({"published": "0.20", "sampling": CORRELATION}, -0.05, "inconclusive"),
        ({"published": "0.85", "sampling": CORRELATION}, 0.1, "differs"),
        ({"below": 0, "sampling": CORRELATION}, -0.1, "inconclusive"),
        ({"below": 0, "sampling": CORRELATION}, -0.7, "reproduced"),
        ({"below": 0.05, "sampling": {"statistic": "p"}}, 0.01, "reproduced"),
        ({"below": 0.05, "sampling": {"statistic": "p"}}, 0.2, "inconclusive"),
        ({"above": 0.05, "sampling": {"statistic": "p"}}, 0.2, "inconclusive"),
        ({"above": 0.05, "sampling": {"statistic": "p"}}, 0.01, "differs"),
        ({"published": "9.9"}, 16, "inconclusive"),
        ({"published": "9.9", "sampling": {"statistic": "mean", "units": "absent"}}, 16, "inconclusive"),
    ],
)
def test_another_sample_is_held_against_an_interval(claim, value, outcome):
    assert wording(verdict(value, "subset", **claim)) == wording(verdict(value, other_data="ours", **claim)) == outcome


def test_stand_ins_and_nulls_are_marked_and_simulated_data_never_counts():
    for basis in ("simulated", "own"):
        without = verdict(1, basis, above=0)
        assert (without.outcome, without.command) == ("needs data", "get it")
    marked = verdict(1, "subset", above=0, null_p="p", substitute="our reading")
    assert (marked.stand_in, marked.within_null) == ("subset data (some); our reading", True)


@pytest.mark.parametrize("statistic", FIGURES)
def test_a_true_claim_differs_about_one_time_in_twenty_and_a_false_one_far_more_often(statistic):
    most = 0.14 if statistic == "sd" else 0.09  # the shortfall that docs/report.md states
    assert 0.02 <= share_differing(statistic, 31, 292, 400) <= most
    assert share_differing(statistic, 31, 292, 40, error=-2) > 0.75


def test_the_ends_of_a_shares_interval_are_where_the_test_of_two_proportions_turns():
    interval = intervals.of_share(0.6, 30, 90)
    for end in (interval.low, interval.high):
        assert proportions_ztest([18, 90 * end], [30, 90])[1] == pytest.approx(0.05)


def test_a_figures_units_come_from_the_results_table_of_people():
    people = ResultTable(pd.DataFrame({"gap": [1, 2, 3, np.nan]}), "")
    claim = Claim(
        text="", where="", result="x", published="7", sampling={"statistic": "mean", "units": "gap", "paper_n": 3}
    )
    result = StudyResult("some", "subset", {"x": 2}, [], {"people": people})
    (found,) = judge([claim], [result], "")
    assert found.interval.high == pytest.approx(2 + 4.3027 * (2 / 3) ** 0.5, abs=1e-3)  # t with 2 degrees of freedom
    assert (found.outcome, found.n) == ("differs", 3)
    assert claim.sampling.model_copy(update={"least": 0}).interval("x", 2, result).low == 0
    assert claim.sampling.model_copy(update={"statistic": "median"}).interval("x", 2, result) is None  # not the range


def test_a_main_claim_takes_its_worst_deciding_verdict_and_says_why():
    def main(*deciding):
        return Conclusion(read_study("drug"), MainClaim(text=""), list(deciding), [verdict(9, published="1")])

    claim = {
        "published": "0.50",
        "null_p": "p",
        "measure": "The slope",
        "sizes": {"unit": "people", "ours": "n", "paper": 32},
    }
    agrees, near, opposite = (verdict(value, **claim) for value in (0.5, 0.6, -0.5))
    assert (main(agrees).outcome, main(agrees, near).outcome) == ("reproduced", "differs")
    assert main(agrees, verdict(None, above=0)).outcome == "needs data"
    assert main(near, opposite).sentence == (
        "The slope is -0.500 on the same data (30 people), the opposite direction to the paper's 0.50 (32 people); "
        "the effect does not exceed its null."
    )
    at = make_plot(opposite)
    assert at.ours < at.no_effect < at.accepted[0] < at.paper < at.accepted[1]


def test_every_claim_supports_one_main_claim_which_rests_on_at_most_one_other_sample():
    for study in builtin_studies():
        conclusions = make_conclusions(study, judge(study.claims, [], study.needs))
        assert sum(len(main.deciding + main.supporting) for main in conclusions) == len(study.claims)
        for main in conclusions:
            deciding = [each.claim for each in main.deciding]
            assert deciding
            assert all(claim.measure and claim.sizes and (claim.sizes.ours or claim.sampling) for claim in deciding)
            assert not any(claim.restates for claim in deciding)
            # Or else a true main claim would differ more often than one time in twenty.
            assert sum(claim.sampling is not None for claim in deciding) <= 1
