"""Each scientific setting of the studies does what its name says. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from eeg import making
from refusals import noted, refused
from scipy import stats

import truthgap
from truthgap.analyses.changepoint.measures import measure as measure_changepoint
from truthgap.analyses.changepoint.sessions import simulated_sessions
from truthgap.analyses.changepoint.settings import Settings as ChangepointSettings
from truthgap.analyses.drug import analysis as drug
from truthgap.analyses.drug.data import Crossover, simulated_source
from truthgap.analyses.drug.settings import Settings as DrugSettings
from truthgap.analyses.eeg import quality
from truthgap.analyses.eeg.events import Events, trials_in
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.eeg.measures import decode_person, people_in, truth_labels
from truthgap.analyses.eeg.neural import cross_modal_section, decoder_section, gap_section
from truthgap.analyses.reversal.analysis import age_groups
from truthgap.analyses.reversal.data import Person
from truthgap.analyses.reversal.measures import later_perseveration, measure, t_recovery
from truthgap.analyses.reversal.settings import Settings as ReversalSettings

pytestmark = pytest.mark.usefixtures("no_figures")

# --- Reversal

BEST = np.repeat([0, 1], [30, 50])


def reversal_settings(**changes):
    return ReversalSettings(permutations=19, sensitivity_windows=(), **changes)


def learner(n_errors, reward=None, age=np.nan):
    """Stays with the old option for `n_errors` trials after the reversal."""
    choice = np.repeat([0, 1], [30 + n_errors, 50 - n_errors])
    return Person("p", 0 * BEST, choice, BEST, (choice == BEST) * 1.0 if reward is None else reward, age=age)


def test_the_smoother_and_the_lags_define_aug_pos():
    person = learner(4, np.random.default_rng(0).integers(2, size=80) * 1.0)
    weights = stats.norm.pdf(np.subtract.outer(np.arange(80), np.arange(80)), scale=3)
    curve = (weights @ (person.reward - person.correct) / weights.sum(axis=1))[30 - 5 : 30 + 13]
    expected = np.maximum(curve[5:] - curve[:5].mean(), 0).sum() / 12
    settings = reversal_settings(smoother="gaussian", sigma=3, lags_before=5, lags_after=12)
    assert measure([person], settings).table.aug_pos[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("early_lags", "share"), [(2, 4 / 24), (6, 0)])
def test_perseveration_is_counted_after_the_early_lags(early_lags, share):
    assert later_perseveration(learner(6), reversal_settings(early_lags=early_lags)) == share


@pytest.mark.parametrize(("accuracy", "trials", "lag"), [(0.55, 15, 12), (0.9, 15, 15), (0.55, 45, np.nan)])
def test_recovery_needs_its_accuracy_for_its_trials(accuracy, trials, lag):
    # After 8 errors, 5 of the last 8 trials are correct from lag 12, and all from lag 15.
    settings = reversal_settings(recovery_accuracy=accuracy, recovery_trials=trials)
    np.testing.assert_equal(t_recovery(learner(8), settings), lag)


def test_adults_begin_at_the_adult_age():
    settings = reversal_settings(adult_age=21)
    sample = measure([learner(4, age=age) for age in (10, 15, 19, 21, 30, 40)], settings)
    assert age_groups(sample, settings).labels.tolist() == ["minors"] * 3 + ["adults"] * 3


# --- Drug


@pytest.mark.parametrize(
    ("changes", "rolling"),
    [
        ({}, {"min_periods": 1}),
        ({"alignment": "centred"}, {"min_periods": 1, "center": True}),
        ({"partial_windows": False}, {}),
        ({"slope_alternative": "less", "aug_alternative": "two-sided"}, {"min_periods": 1}),
    ],
)
def test_the_drug_tests_follow_their_window_and_their_side(changes, rolling):
    settings = DrugSettings(window=9, permutations=19, **changes)
    crossover = Crossover.of(simulated_source(6).sessions, settings)

    def slope_and_aug(session):
        gap = pd.Series(session.reward - session.correct).rolling(9, **rolling).mean().dropna()
        return np.array([np.polyfit(gap.index, gap, 1)[0], gap.clip(lower=0).mean()])

    slope, aug = np.transpose([slope_and_aug(on) - slope_and_aug(off) for (on,), (off,) in crossover.people.values()])
    values = drug.main_effects(crossover, settings).values
    for key, own, side in (("slope", slope, "greater"), ("aug", aug, "less")):
        expected = stats.ttest_1samp(own, 0, alternative=changes.get(f"{key}_alternative", side)).pvalue
        assert values[f"{key}_p"] == pytest.approx(expected)


# --- Change points


def test_a_change_point_moves_the_odds_by_at_least_the_odds_change():
    _, hidden, change = truthgap.ProbabilityTask(odds_change=6).generate(50, 75)
    steps = np.abs(np.diff(np.log(hidden / (1 - hidden)), axis=1))[change[:, 1:]]
    assert np.exp(steps.min()) == pytest.approx(6, rel=0.05)
    assert np.exp(steps.min()) >= 6 - 1e-9


def test_learning_rates_end_at_the_rate_limits():
    settings = ChangepointSettings(rate_limits=(0.1, 0.4), permutations=20, bootstraps=20, null_draws=20)
    rates = measure_changepoint(simulated_sessions(settings.magnitude), settings).people.rates
    assert (np.nanmin(rates), np.nanmax(rates)) == pytest.approx((0.1, 0.4), abs=0.005)


# --- EEG


def test_the_slow_average_has_the_slow_rate():
    feedback = pd.Series(np.random.default_rng(0).integers(2, size=60) * 1.0)
    average = pd.concat([pd.Series([feedback.mean()]), feedback]).ewm(alpha=0.3, adjust=False).mean()[1:]
    labels = truth_labels(
        pd.DataFrame({"feedback": feedback, "expectation": 1.0}), None, making.settings(slow_rate=0.3)
    )
    assert labels["slow_average"].tolist() == (average > average.median()).tolist()


@pytest.mark.parametrize(("validity", "switch", "n_wrong"), [(0.7, 0.05, 0), (0.7, 0.45, 1), (0.999, 0.05, 1)])
def test_one_loss_among_wins_is_a_switch_only_if_switches_are_common_or_feedback_is_sure(validity, switch, n_wrong):
    trials = pd.DataFrame({"feedback": np.arange(21) != 10, "expectation": 1, "choice": 1}).astype(float)
    labels = truth_labels(trials, np.zeros((21, 2)), making.settings(hmm_validity=validity, hmm_switch=switch))
    assert (labels["hmm"] == 0).sum() == n_wrong


def test_the_settings_of_the_neural_gap(tmp_path):
    """Two people expect to be right on 90% of trials, and four on half of them."""
    table = making.feature_table(n_trials=100, signal=1)
    table["expectation"] = (table.trial % 10 < np.where(table.subject.isin(["p1", "p2"]), 9, 5)).astype(int)
    table.to_csv(tmp_path / "features.csv", index=False)
    settings = making.settings(max_imbalance=0.7, imbalance_sweep=(0.6, 0.95), hmm_switch_sweep=(0.03,), smoothing=5)
    sample = read_feature_table(tmp_path / "features.csv", settings)
    people = [decode_person(person, sample.features, settings) for person in people_in(sample, settings)]

    assert gap_section({"reward": people}, settings).values["reward.dominance_n"] == 4
    sweep = cross_modal_section({"reward": people}, settings).tables["exclusion_sweep"].frame
    assert sweep[["Threshold", "N"]].to_numpy().tolist() == [[0.6, 4], [0.95, 6]]
    switches = decoder_section({"reward": people}, settings).tables["hmm_switch"].frame
    assert switches["Switch probability"].tolist() == [0.03]
    trials = people[-1].person.trials
    gaps = people[-1].curves["gap"], trials.feedback - trials.expectation
    neural, behavioural = (pd.Series(np.asarray(gap)).rolling(5).mean() for gap in gaps)
    assert people[-1].draws["trial_r"][0] == pytest.approx(neural.corr(behavioural))


def test_the_settings_of_the_scalp_map(tmp_path):
    file = making.save(making.recording(n_trials=24), tmp_path / "p1_raw.fif")

    def differences(**changes):
        return quality._differences(making.read(file, tmp_path / "cache"), "reward", making.settings(**changes))

    assert differences(min_scalp_trials=13).empty
    # Each epoch is corrected by its mean before the feedback, so over that time nothing differs.
    before = differences(min_scalp_trials=12, signal={"scalp_window": (-0.2, 0)})
    assert before.abs().to_numpy().max() < 0.1 * differences(min_scalp_trials=12).abs().to_numpy().max()


@pytest.mark.parametrize(("share", "needs_a_look"), [(0.5, False), (0.9, True)])
def test_someone_needs_a_look_below_the_least_kept_share(tmp_path, share, needs_a_look):
    table = making.feature_table(n_people=1, n_trials=100)
    table.assign(theta=table.theta.where(table.trial > 20)).to_csv(tmp_path / "features.csv", index=False)
    settings = making.settings(min_kept_share=share)
    section = quality.quality_section(read_feature_table(tmp_path / "features.csv", settings), [], settings)
    assert bool(noted(section.notes, "needs_a_look")) == needs_a_look


def write_events(folder, codes):
    path = folder / "sub-1" / "eeg" / "sub-1_task-t_events.tsv"
    path.parent.mkdir(parents=True)
    pd.DataFrame({"onset": range(len(codes)), "value": "other", "mine": codes}).to_csv(path, sep="\t", index=False)
    return path


def test_the_settings_of_a_mapping(tmp_path):
    write_events(tmp_path, ["left", "win", "right", "loss"] * 20 + ["win"] * 2)
    (tmp_path / "participants.tsv").write_text("participant_id\tcomment\nsub-1\tsleepy\n")
    codes = {"positive": ["win"], "negative": ["loss"], "choices": ["left", "right"]}
    mapping = {"tasks": {"reward": codes}, "event_column": "mine", "remark_columns": ["comment"]}
    with refused("no_recordings"):  # 2 of 42 feedback events follow no choice
        making.read(tmp_path, tmp_path / "cache", mapping=mapping)

    for are_sides, win_stay in ((False, 0), (True, np.nan)):
        changes = {"mapping": mapping | {"choices_are_sides": are_sides}, "max_feedback_without_choice": 0.05}
        sample = making.read(tmp_path, tmp_path / "cache", **changes)
        assert (len(sample.frame), sample.remarks) == (40, {"1": "sleepy"})
        np.testing.assert_equal(people_in(sample, making.settings(**changes))[0].win_stay, win_stay)


def test_codes_are_read_through_the_trigger_mask():
    tasks = {"reward": {"positive": ["1"], "negative": ["2"]}}
    mapping = making.settings(mapping={"tasks": tasks, "trigger_mask": 0b11}).mapping
    events = Events(np.arange(2.0), [str(0b0101), str(0b1010)]).unmasked(mapping)
    assert trials_in(events, mapping)["feedback"].tolist() == [1, 0]


# --- Theory


@pytest.mark.usefixtures("store")
def test_the_fitted_curve_is_that_of_the_gap_column(tmp_path):
    time = np.arange(120)
    curves = {"time": time, "gap": time, "mine": np.exp(-0.05 * time) - np.exp(-0.3 * time)}
    pd.DataFrame(curves).to_csv(tmp_path / "curve.csv", index=False)
    values = truthgap.analyze("theory", tmp_path / "curve.csv", gap_column="mine", seeds=1).values
    assert values["fit.ratio"] == pytest.approx(6, rel=0.01)
