"""The contract that every study keeps."""

import json

import pytest
from refusals import refused

from truthgap import analyze
from truthgap.analyses.drug.data import simulated_source as simulated_crossover
from truthgap.analyses.run import archived
from truthgap.base.config import builtin_names

# For each study, figures that follow from what its simulated example plants, with the range that they must lie in.
PLANTED = {
    "reversal": {"n_subjects": (40, 40), "reward_rate_correct": (0.77, 0.83), "plain_alpha_median": (0.35, 0.65)},
    "drug": {
        "n_subjects": (30, 30),
        "pair.AB.noise_rate": (0.17, 0.23),
        "condition.accuracy_difference": (-0.2, -0.02),
    },
    "changepoint": {"magnitude.learning_rate": (0.1, 0.7), "magnitude.rise_p": (0, 0.01)},
    "eeg": {"reward.feedback_auroc": (0.6, 1), "reward.neural_aug_pos_p": (0, 0.01)},
    "networks": {"early_stopping_gain": (0, 0.5)},
    "theory": {"peak_r2": (0.95, 1), "peak_at_equal_rates.slow_sees_feedback": (0, 0)},
}

# Enough for a p below 0.01. A tutorial runs the reversal study with its defaults.
FEWER_DRAWS = {
    "eeg": ["--set=permutations=199"],
    "reversal": ["--set=permutations=199", "--set=simulations=2", "--set=starts=2"],
}


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("study", builtin_names("analyses"))
def test_a_study_finds_what_its_simulated_example_plants_and_is_stored(study, store, truthgap_cli):
    status, out, _ = truthgap_cli("analyze", study, "--simulated", "--json", *FEWER_DRAWS.get(study, []))
    values = json.loads(out)
    assert status == 0
    assert [key for key, value in values.items() if isinstance(value, dict | list)] == []
    assert sum(value is None for value in values.values()) <= len(values) / 5
    assert {key: values[key] for key, (low, high) in PLANTED[study].items() if not low <= values[key] <= high} == {}

    (result,) = (each.result(store) for each in archived(store))
    assert result.values == values
    assert result.findings
    assert result.figures
    assert [note for note in result.notes if not note.code] == []
    assert result.basis == ("paper" if study == "theory" else "simulated")  # the theory's claims are of simulations


@pytest.mark.usefixtures("store", "no_figures")
def test_a_dataframe_is_read_as_its_file_is(tmp_path):
    frame = simulated_crossover(4).frame.drop(columns=["session", "visit"])
    frame.to_csv(tmp_path / "trials.csv", index=False)
    quick = {"permutations": 19, "sign_flips": 19, "curve_windows": [20]}
    assert analyze("drug", frame, **quick).values == analyze("drug", tmp_path / "trials.csv", **quick).values
    with refused("unsupported_file"):
        analyze("networks", frame)
