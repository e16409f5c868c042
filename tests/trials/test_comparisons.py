import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused
from scipy import stats

from truthgap import analyze
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.base.errors import UserError
from truthgap.results.export import study_page
from truthgap.stats.groups import along_covariate, between_groups, correlation, intraclass_r, within_people

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"permutations": 19, "sensitivity_windows": [], "fit_models": False}


def test_small_groups_get_scipys_exact_p_and_welchs_interval():
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, 2, 4), rng.normal(0, 1, 6)
    effect = between_groups([*first, *second], [1] * 4 + [0] * 6)

    def welch(a, b, axis):
        return abs(stats.ttest_ind(a, b, equal_var=False, axis=axis).statistic)

    assert effect.p == pytest.approx(stats.permutation_test((first, second), welch, alternative="greater").pvalue)
    interval = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(interval)
    t, scale = stats.ttest_ind(first, second).statistic, np.sqrt(1 / 4 + 1 / 6)
    assert effect.size == pytest.approx(t * scale * (1 - 3 / 31), rel=2e-3)
    tails = stats.nct.cdf(t, 8, np.array([effect.size_low, effect.size_high]) / scale)
    assert tails == pytest.approx([0.975, 0.025], abs=1e-3)


def test_paired_differences_and_slopes_agree_with_scipy():
    x, y = np.random.default_rng(1).normal(0.5, 1, (2, 7))
    assert within_people(y).p == pytest.approx(stats.permutation_test((y,), np.mean, permutation_type="samples").pvalue)
    slope, line = along_covariate(y, x), stats.linregress(x, y)
    assert (slope.value, slope.size, slope.parametric_p) == pytest.approx((line.slope, line.rvalue, line.pvalue))


def test_three_people_in_perfect_order_have_a_p_of_a_third():
    assert correlation([1, 2, 3], [4, 5, 9]).p == pytest.approx(1 / 3)


def test_a_difference_that_a_covariate_makes_goes_when_it_is_adjusted_for():
    rng = np.random.default_rng(2)
    group = np.repeat([0, 1], 20)
    iq = 2 * group + rng.normal(size=40)
    score = iq + rng.normal(0, 0.3, 40)
    adjusted = between_groups(score, group, iq[:, None])
    assert between_groups(score, group).p < 0.001
    assert adjusted.value == pytest.approx(np.linalg.lstsq(np.column_stack([group, iq, 1 + 0 * iq]), score)[0][0])
    assert adjusted.low < 0 < adjusted.high


@pytest.mark.parametrize(
    "test",
    [lambda y: between_groups(y, np.arange(10) < 4), within_people, lambda y: along_covariate(y[:6], np.arange(6))],
    ids=["groups", "conditions", "covariate"],
)
def test_about_one_in_twenty_rejects_without_an_effect(test):
    samples = np.random.default_rng(3).standard_t(3, (200, 10))
    low, high = stats.binom.interval(0.99, 200, 0.05)
    assert low <= sum(test(sample).p <= 0.05 for sample in samples) <= high


@pytest.mark.parametrize(("n_each", "said"), [(1, "too few people for a test"), (3, "6 people are too few")])
def test_too_few_people_are_said_to_be(n_each, said):
    people = pd.DataFrame({"subject": list("abcdef")[: 2 * n_each], "score": np.arange(2.0 * n_each)})
    facts = pd.DataFrame({"arm": np.repeat(["x", "y"], n_each)}, index=people.subject)
    assert said in compare(people, {"score": "Score"}, facts, PeopleSettings(group="arm")).answers[0]


@pytest.mark.usefixtures("store")
def test_groups_and_covariates_come_from_a_table_beside_the_trials(save, clean):
    facts = pd.DataFrame({"subject": clean.subject.unique(), "dx": ["ocd", "Control"] * 3, "iq": [9, 7, 3, 8, 1, 4]})
    folder = save({"trials.csv": clean, "people.csv": facts})
    result = analyze("reversal", folder, group="dx", settings=QUICK)
    accuracy = (clean.choice == clean.best).groupby(clean.subject).mean().to_numpy()
    assert result.values["group.accuracy_difference"] == pytest.approx(accuracy[::2].mean() - accuracy[1::2].mean())
    assert result.values["group.accuracy_holm_p"] > result.values["group.accuracy_p"] >= 0.1
    assert result.tables["people"].frame.iq.tolist() == facts.iq.tolist()
    assert {"by_group", "curves_by_group"} <= set(result.comparison)
    assert "Control, n = 3; ocd, n = 3" in result.findings[0]
    page = study_page(result)
    assert page.index("Control, n = 3") < page.index("Hedges") < page.index('id="conclusions"')
    slope = analyze("reversal", folder, covariate="IQ", settings=QUICK).values["covariate.IQ.accuracy_slope"]
    assert slope == pytest.approx(stats.linregress(facts.iq, accuracy).slope)


@pytest.mark.usefixtures("store")
def test_conditions_are_compared_within_people_and_are_no_groups(save, clean):
    path = save(clean.assign(subject=clean.index // 160, arm=np.where(clean.index // 80 % 2, "placebo", "ldopa")))
    result = analyze("reversal", path, condition="arm", settings=QUICK)
    accuracy = (clean.choice == clean.best).groupby(clean.subject).mean().to_numpy()
    assert result.values["condition.accuracy_difference"] == pytest.approx((accuracy[::2] - accuracy[1::2]).mean())
    with pytest.raises(UserError, match="`condition=arm`"):
        analyze("reversal", path, group="arm", file_order=True, settings=QUICK)


@pytest.mark.usefixtures("store")
def test_a_drugs_effect_is_compared_between_groups(save):
    rng = np.random.default_rng(4)
    subject, on_drug, _ = np.indices((12, 2, 100)).reshape(3, -1)
    correct = rng.random(len(subject)) < 0.6 + 0.3 * on_drug * (subject % 2)
    frame = pd.DataFrame({"subject": subject, "condition": np.where(on_drug, "ldopa", "placebo"), "correct": correct})
    frame = frame.assign(reward=correct ^ (rng.random(len(frame)) < 0.2), dx=np.where(subject % 2, "pd", "control"))
    values = analyze("drug", save(frame), group="dx", settings={"permutations": 19, "curve_windows": [20]}).values
    assert values["group.accuracy_effect_low"] < 0.3 < values["group.accuracy_effect_high"]
    assert values["group.accuracy_effect_holm_p"] < 0.05
    means = frame.groupby(["condition", frame.index % 2, "subject"]).correct.mean()
    r = np.corrcoef((means["ldopa"] - means["placebo"]).unstack())[0, 1]
    assert values["accuracy_effect_reliability"] == pytest.approx(2 * r / (1 + r))


def compared(groups, settings=None, **columns):
    people = pd.DataFrame({"subject": [f"s{n}" for n in range(len(groups))], **columns})
    measures = {key: key for key in columns if not key.endswith("_censored")}
    facts = pd.DataFrame({"group": groups}, index=people.subject)
    return compare(people, measures, facts, PeopleSettings(**settings or {}))


def test_a_time_that_never_ends_stays_in_its_test_and_ranks_last():
    time = np.array([*range(10, 18), 3, 4, *[np.nan] * 6])
    section = compared(["control"] * 8 + ["patient"] * 8, time=time, time_censored=np.isnan(time))
    ranks = stats.rankdata(np.nan_to_num(time, nan=99))
    assert section.values["group.time_difference"] == pytest.approx(ranks[8:].mean() - ranks[:8].mean())
    assert (section.values["group.time_n"], section.values["group.patient.time_n_censored"]) == (16, 6)


def test_the_answer_names_every_measure_and_who_lacks_one():
    rng = np.random.default_rng(5)
    apart = {f"apart{n}": np.repeat([0, 9], 8) + rng.normal(size=16) for n in range(4)}
    section = compared(np.repeat([0.0, 1.0], 8), **apart, alike=[np.nan, *np.tile([1, 2, 3], 5)])
    assert [answer.split()[0] for answer in sorted(section.answers) if "differs" in answer] == list(apart)
    assert any(answer.startswith("No reliable") and "alike" in answer for answer in section.answers)
    assert any('1 of 8 in "0"' in answer and "s0" in answer for answer in section.answers)
    assert not noted(section.notes, "unused_covariates")


def test_a_group_in_another_case_is_joined_and_a_misspelt_one_asked_about():
    names = ["control"] * 4 + ["patient"] * 3
    assert compared([*names, "Patient"], score=range(8)).values["group.patient.score_n"] == 4
    with refused("misspelt_group"):
        compared([*names, "pateint"], score=range(8))
    assert compared([*names, "pateint"], {"accept_design": True}, score=range(8)).values["group.pateint.score_n"] == 1


def test_the_intraclass_correlation_counts_a_shift_between_sessions():
    # Mean squares by hand: people 2, sessions 1.5, error 0.
    assert intraclass_r([1, 2, 3], [2, 3, 4]) == pytest.approx(2 / (2 + 2 * 1.5 / 3))
