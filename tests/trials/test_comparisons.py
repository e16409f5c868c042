import numpy as np
import pandas as pd
import pytest
from scipy import stats

from truthgap import analyze
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.base.errors import UserError
from truthgap.stats.groups import along_covariate, between_groups, correlation, within_people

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
    assert said in compare(people, {"score": "Score"}, facts, PeopleSettings(group="arm")).findings[0]


@pytest.mark.usefixtures("store")
def test_groups_and_covariates_come_from_a_table_beside_the_trials(save, clean):
    facts = pd.DataFrame({"subject": clean.subject.unique(), "dx": ["ocd", "Control"] * 3, "iq": [9, 7, 3, 8, 1, 4]})
    folder = save({"trials.csv": clean, "people.csv": facts})
    result = analyze("reversal", folder, group="dx", settings=QUICK)
    accuracy = (clean.choice == clean.best).groupby(clean.subject).mean().to_numpy()
    assert result.values["group.accuracy_difference"] == pytest.approx(accuracy[::2].mean() - accuracy[1::2].mean())
    assert result.values["group.accuracy_holm_p"] > result.values["group.accuracy_p"] >= 0.1
    assert result.tables["people"].frame.iq.tolist() == facts.iq.tolist()
    assert "by_group" in result.figures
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
