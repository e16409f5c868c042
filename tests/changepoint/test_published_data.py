"""Against the authors' own output on their 96 people."""

from dataclasses import replace

import pandas as pd
import pytest

from truthgap.analyses.changepoint import analysis as study
from truthgap.analyses.changepoint.data import describe_basis, read_sessions
from truthgap.analyses.changepoint.measures import bias_share, regress
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import ProbabilityTask, apparent_learning_rate
from truthgap.analyses.study import Request
from truthgap.datasets.access import data_access

# Key -> its value in the magnitude and in the probability task, to the digits known.
REFERENCE = {
    "r": ("0.95984", "0.79750"),
    "cpp_weight": ("0.42559", "0.07084"),
    "uncertainty_weight": ("0.14316", "0.14905"),
    "bias_share": ("0.23484", "0.17267"),
    "bias_share_se": ("0.011", "0.007"),
    "weight_difference_t": ("17.09", "-4.41"),
    "curve_r": ("0.98966", "0.98572"),
    "update_interval": ("1.381", "1.423"),
    "updates_only.cpp_weight": ("0.40548", "0.04934"),
    "updates_only.uncertainty_weight": ("0.10182", "0.12187"),
}


@pytest.fixture(scope="module")
def published(shared_data):
    return read_sessions(shared_data / "ada-learn", Settings())


@pytest.fixture(scope="module")
def result(shared_data, published):
    settings = Settings(null_draws=20, permutations=200, bootstraps=2000, fixed_rates=())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "study_figures", lambda *_: {})  # the simulated example draws them
        patch.setattr(study, "read_sessions", lambda *_: published)
        return study.analyze(Request(shared_data / "ada-learn", data_access()), settings)


@pytest.mark.parametrize("key", REFERENCE)
def test_values_equal_the_authors(result, key):
    for task, expected in zip(("magnitude", "probability"), REFERENCE[key], strict=True):
        assert f"{result.values[f'{task}.{key}']:.{len(expected.partition('.')[2])}f}" == expected


def test_the_data_is_recognised_and_the_published_pattern_holds(result):
    assert (result.basis, result.source, result.values["n_subjects"]) == ("paper", "ada-learn", 96)
    assert result.values["between.update_frequency_r"] == pytest.approx(0.6314, abs=5e-5)
    assert result.values["probability.last_raised_observation"] == 8


def test_the_fine_grid_gives_its_reference_values(published):
    (_, sessions), _ = published
    beliefs = ProbabilityTask(grid=401).observe(sessions.outcome)
    rates = apparent_learning_rate(sessions.estimate, sessions.outcome)
    assert bias_share(sessions, beliefs.estimate, 20).value == pytest.approx(0.155, abs=5e-4)
    assert regress(rates, beliefs, sessions).cpp.mean() == pytest.approx(0.0745, abs=5e-5)


def test_renamed_and_rounded_people_are_a_subset_but_altered_ones_are_not(shared_data, tmp_path):
    two = pd.read_csv(shared_data / "ada-learn" / "data_outcome-level.csv", nrows=2 * 21 * 75)
    two.assign(subject="x" + two.subject).round(5).to_csv(tmp_path / "two.csv", index=False)
    (magnitude, probability), _ = read_sessions(tmp_path / "two.csv", Settings())
    assert describe_basis([magnitude, probability]) == "subset"
    assert describe_basis([replace(magnitude, estimate=magnitude.estimate * 0.99), probability]) == "own"
