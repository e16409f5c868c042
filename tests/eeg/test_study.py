import json

import numpy as np
import pandas as pd
import pytest
from downloads.servers import serving

import truthgap
from eeg.making import feature_table, in_bids, neural_values, recording, settings
from truthgap.analyses.claims import judge
from truthgap.analyses.eeg.data import inputs_at_hand, usual_input
from truthgap.analyses.eeg.feature_table import read_feature_table
from truthgap.analyses.study import read_study
from truthgap.datasets.access import DataAccess
from truthgap.results.export import export_result

STUDY = read_study("eeg")
QUICK = {"permutations": 49, "workers": 1}


@pytest.fixture(scope="module")
def example():
    return truthgap.analyze("eeg", simulated=True, settings=QUICK)


def test_the_example_finds_what_was_planted_and_settles_no_claim(example):
    values = example.values
    assert values["reward.neural_aug_pos_p"] == values["reward.balanced_aug_pos_p"] == 1 / 50
    assert values["reward.frontal_auroc_gap"] > 0.05
    assert values["reward.posterior_auroc_gap"] < -0.05
    assert values["reward.learning_rate_mean"] == pytest.approx((0.15 + 0.6) / 2, abs=0.15)
    assert example.basis == "simulated"
    assert "simulated" in example.findings[0]
    assert 2 <= len(example.findings) <= 5
    assert {verdict.outcome for verdict in judge(STUDY.claims, [example], STUDY.needs)} == {"needs data"}


def test_the_tables_for_comparing_systems_agree_with_the_values(example):
    units, curve = (example.tables[name].frame for name in ("system_units", "system_curve"))
    expected = [example.values[f"reward.{key}"] for key in ("neural_aug_pos", "neural_aug_pos_null", "commitment_mean")]
    assert list(units[["gap", "null", "outcome"]].mean()) == pytest.approx(expected)
    assert list(curve.columns) == ["x", "mean", "low", "high"]
    assert curve["mean"].mean() == pytest.approx(example.tables["trials"].frame["neural_gap"].mean(), abs=0.005)


def test_exported_features_give_the_same_results_and_stay_simulated(example, tmp_path):
    export_result(example, tmp_path)
    sample = read_feature_table(tmp_path / "simulated_trials.csv", settings())
    again = neural_values(sample)
    assert again == pytest.approx({key: example.values[key] for key in again})
    assert sample.basis == "simulated"

    # Nor do a person's results depend on who else is analysed.
    alone = neural_values(read_feature_table(tmp_path / "simulated_trials.csv", settings(subjects=["sub-7"])))
    among = example.tables["people"].frame.set_index("subject").loc["7"]
    for key in ("neural_aug_pos", "neural_aug_pos_null", "rl_auroc"):
        assert alone[f"reward.{key}"] == pytest.approx(among[key])


@pytest.mark.parametrize("contiguous", [False, True])
def test_noise_has_a_gap_of_the_base_rates_which_its_null_explains(tmp_path, contiguous):
    frame = feature_table(n_people=8, n_trials=200, feedback_rate=0.8)
    frame.drop(columns="choice").to_csv(tmp_path / "features.csv", index=False)
    found = neural_values(read_feature_table(tmp_path / "features.csv", settings()), contiguous_folds=contiguous)
    values = {key.removeprefix("reward."): value for key, value in found.items()}
    assert values["neural_aug_pos"] == pytest.approx(frame["feedback"].mean() - frame["expectation"].mean(), abs=0.01)
    assert values["neural_aug_pos_null"] == pytest.approx(values["neural_aug_pos"], abs=0.005)
    assert values["dominance"] > 0.95
    assert values["balanced_dominance"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.usefixtures("unrendered_figures")
@pytest.mark.parametrize("signal", [0, 1])
def test_a_feature_that_only_drifts_while_people_improve_is_not_said_to_decode_feedback(signal):
    frame = feature_table(n_people=4, n_trials=160).drop(columns=["choice", "expectation"])
    time = frame["trial"] / 160
    frame["feedback"] = (np.random.default_rng(1).random(len(frame)) < 0.2 + 0.7 * time).astype(int)
    frame["theta"] += 4 * time + signal * frame["feedback"]
    result = truthgap.analyze("eeg", frame, settings=QUICK)
    assert result.values["reward.feedback_auroc_p"] == 1 / 50
    assert (result.values["reward.feedback_auroc_drift_p"] < 0.05) == bool(signal)
    assert ("decoded above chance" in result.findings[0]) == bool(signal)


@pytest.mark.usefixtures("unrendered_figures")
def test_a_planted_decline_and_trial_correlation_are_found_in_both_tasks_and_every_claim_has_a_value(tmp_path):
    tasks = []
    for seed, task in enumerate(["reward", "punishment"]):
        frame = feature_table(n_people=5, n_trials=150, signal=1.5, seed=seed).assign(task=task)
        tasks.append(frame.assign(theta=frame["theta"] - frame["trial"] / 150))
    pd.concat(tasks).to_csv(tmp_path / "features.csv", index=False)
    values = truthgap.analyze("eeg", tmp_path / "features.csv", settings=QUICK).values
    for task in ("reward", "punishment"):
        assert values[f"{task}.decline_p"] == values[f"{task}.trial_r_p"] == 1 / 50
        assert values[f"{task}.theta_by_feedback_difference"] == pytest.approx(1.5, abs=0.2)
    keys = {key for claim in STUDY.claims for key in (claim.result, claim.null_p) if key and "scalp" not in key}
    assert {key for key in keys if values.get(key) is None} == set()


@pytest.mark.usefixtures("unrendered_figures")
def test_one_class_only_is_named_and_the_others_go_on(tmp_path, truthgap_cli):
    frame = feature_table(n_people=3, n_trials=40, signal=2)
    frame.loc[frame["subject"] == "p1", "feedback"] = 1
    frame.loc[frame["subject"] == "p2", "expectation"] = 0
    frame.to_csv(tmp_path / "features.csv", index=False)
    status, out, err = truthgap_cli("analyze", "eeg", tmp_path / "features.csv", "--json", "--workers", 1)
    values = json.loads(out)
    assert (status, values["reward.neural_n"], values["reward.n_trials"]) == (0, 1, 120)
    assert values["punishment.neural_aug_pos"] is None
    assert "p1 out of EEG: Feedback has one class only" in err
    assert "p2 out of neural gap: Expectation has one class only" in err


@pytest.mark.parametrize(("name", "message"), [("a.fdt", "neither a recording nor a table"), ("", "holds no EEG")])
def test_a_wrong_path_is_one_message(tmp_path, truthgap_cli, name, message):
    (tmp_path / "a.fdt").write_bytes(bytes(8))
    status, _, err = truthgap_cli("analyze", "eeg", tmp_path / name)
    assert status == 2
    assert message in err


def test_only_events_without_signals_are_quick_enough_to_be_at_hand(tmp_path):
    for root in ("mirror", "cache"):
        file = in_bids(tmp_path / root / "ds004295", "s1", recording())
    file.unlink()
    access = DataAccess(tmp_path / "mirror", tmp_path / "cache", True)
    assert inputs_at_hand(access) == [file.parents[2]]
    assert usual_input(access) == tmp_path / "mirror" / "ds004295"


def test_fetch_states_the_size_first_takes_subjects_and_resumes(tmp_path, monkeypatch, truthgap_cli):
    monkeypatch.setenv("TRUTHGAP_CACHE", str(tmp_path / "cache"))
    for subject in ("s1", "s10"):
        in_bids(tmp_path / "remote", subject, recording())
    files = {f.relative_to(tmp_path / "remote").as_posix(): f.read_bytes() for f in (tmp_path / "remote").rglob("*.*")}
    with serving(monkeypatch) as host:
        host.openneuro["ds004295", "1.0.0"] = files
        assert "33.8 GB" in truthgap_cli("data", "fetch", "ds004295", "--dry-run")[2]
        assert not host.downloads()
        host.faults["_eeg.set"] = ["truncate"]
        assert truthgap_cli("data", "fetch", "ds004295", "--subject", "s1")[0] == 0
    folder = tmp_path / "cache" / "ds004295"
    fetched = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*.*")}
    assert fetched == {name: content for name, content in files.items() if name.startswith("sub-s1/")}
    assert any(part for _, part in host.downloads())
