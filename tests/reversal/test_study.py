import json

import numpy as np
import pandas as pd
import pytest

from truthgap.analyses.reversal import analysis as reversal_study
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.study import Request, read_study
from truthgap.datasets.access import data_access
from truthgap.results.result import Section

QUICK = {"permutations": 19, "sensitivity_windows": [], "simulations": 2, "starts": 1}
# From a separate implementation: eckstein2022, fitzgerald2017, reiter2017.
REFERENCE = {
    "n_subjects": (31, 79, 22),
    "n_missed": (0, 295, 23),
    "aug_pos_mean": (0.03568, 0.04546, 0.05094),
    "aug_pos_sd": (0.01437, 0.02584, 0.04097),
    "noise_rate": (0.17435, 0.15891, 0.20141),
    "win_stay": (0.95253, 0.88109, 0.95815),
    "lose_shift": (0.53418, 0.46963, 0.42696),
}
REFERENCE_NULLS = {"aug_pos_null_mean": (0.020, 0.022, 0.030), "aug_pos_accuracy_null_mean": (0.027, 0.043, 0.052)}


def analyze(path, **settings):
    return reversal_study.analyze(Request(path, data_access()), Settings(**QUICK | settings))


@pytest.mark.usefixtures("no_figures")
def test_the_three_public_sources_give_the_reference_values(shared_data, monkeypatch):
    monkeypatch.setattr(reversal_study, "reliability", lambda *_: Section())  # which has none, and takes longest
    values = analyze(shared_data / "prl", permutations=99, fit_models=False).values
    for reference, tolerance in ((REFERENCE, 6e-6), (REFERENCE_NULLS, 0.002)):
        for key, expected in reference.items():
            found = [values[f"{name}.{key}"] for name in ("eckstein2022", "fitzgerald2017", "reiter2017")]
            assert found == pytest.approx(expected, abs=tolerance), key
    assert values["eckstein2022.t_recovery_mean"] == pytest.approx(16, abs=0.5)
    assert values["eckstein2022.aug_pos_accuracy_null_p"] < 0.05 < values["reiter2017.aug_pos_accuracy_null_p"]


def test_the_simulated_example_is_labelled_finds_its_own_model_and_answers_every_claim():
    result = analyze(None, simulations=10)
    assert result.basis == "simulated"
    assert result.values["best_model"] == "plain"
    assert result.values["plain_explained_share"] == pytest.approx(1, abs=0.35)
    assert result.values["plain_alpha_recovery_rho"] > 0.7
    assert result.values["predicted_win_stay"] == pytest.approx(result.values["win_stay"], abs=0.01)
    claims = read_study("reversal").claims
    assert {key for claim in claims for key in (claim.result, claim.null_p) if key} <= set(result.values)
    assert list(result.tables["system_curve"].frame) == ["x", "mean", "low", "high"]
    units = result.tables["system_units"].frame
    assert units.null.mean() == pytest.approx(result.values["aug_pos_accuracy_null_mean"])


@pytest.mark.usefixtures("store", "no_figures")
def test_the_command_takes_flags_and_keeps_a_person_without_a_reversal(trials, tmp_path, truthgap_cli):
    trials.loc[trials.subject == "s4", "best"] = 0
    trials.assign(reward=trials.reward + 1).rename(columns={"subject": "who"}).to_excel(tmp_path / "lab.xlsx")
    command = ["analyze", "reversal", tmp_path / "lab.xlsx", "--subject", "who", "--json", "--out", tmp_path / "out"]
    command += [f"--set={key}={value}" for key, value in (QUICK | {"fit_models": False}).items()]
    status, _, err = truthgap_cli(*command)
    assert status == 2
    assert "--rewarded" in err
    status, out, err = truthgap_cli(*command, "--rewarded", 2)
    assert (json.loads(out)["n_subjects"], json.loads(out)["n_without_reversal"]) == (4, 1)
    assert "count in all else: s4" in " ".join(err.split())
    people = pd.read_csv(tmp_path / "out/people.csv")
    assert people.n_reversals.tolist() == [2, 2, 2, 0]
    assert people.win_stay.notna().all()
    assert people.aug_pos.mean() == pytest.approx(json.loads(out)["aug_pos_mean"])


@pytest.mark.usefixtures("no_figures")
def test_one_person_with_three_options_and_few_trials_gets_nulls_for_what_needs_more(tmp_path):
    best = np.repeat(list("abc"), 4)
    choice = np.roll(best, 1)
    pd.DataFrame({"subject": 1, "choice": choice, "best": best, "reward": choice == best}).to_csv(tmp_path / "one.csv")
    values = analyze(tmp_path / "one.csv").values
    assert (values["n_reversals"], values["aug_pos_mean"], values["aug_pos_t"]) == (2, 0, None)


@pytest.mark.usefixtures("no_figures")
def test_a_bandit_without_reversals_gets_all_that_needs_none(trials, tmp_path):
    flat = trials[trials.trial <= 20]
    flat.to_csv(tmp_path / "flat.csv")
    result = analyze(tmp_path / "flat.csv")
    correct = flat.choice == flat.best
    assert (result.values["accuracy"], result.values["aug_pos_mean"]) == (pytest.approx(correct.mean()), None)
    assert result.tables["raw_curves"].frame.accuracy.tolist() == correct.groupby(flat.trial).mean().tolist()
    assert len(result.tables["regressors"].frame) == len(flat)
