"""What the release 43f866e stored opens whole. `record.py` made its folder, from that release."""

import json
import pickle
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
import stored
from sklearn.datasets import load_iris

import truthgap
from truthgap.analyses.run import archived
from truthgap.store.connection import Store
from truthgap.sweeps.search.trials import open_journal
from truthgap.task.recording import RecordingFolder

FOLDER = Path(__file__).with_name("43f866e")
RELEASE = json.loads((FOLDER / "release.json").read_text())
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def unpacked(tmp_path):
    def unpack(name):
        with zipfile.ZipFile(FOLDER / f"{name}.zip") as archive:
            archive.extractall(tmp_path)
        return tmp_path

    return unpack


def test_a_store_is_read_without_a_change_and_its_models_predict_as_they_did(unpacked):
    folder, recorded = unpacked("store"), RELEASE["store"]
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    expected = pd.DataFrame(recorded["runs"]).set_index("run_id")
    runs = truthgap.load_runs("toy", store=folder).set_index("run_id")
    pd.testing.assert_frame_equal(runs.loc[expected.index, expected.columns], expected)
    for run_id, probabilities in recorded["models"].items():
        model = truthgap.load_model(run_id, store=folder)
        np.testing.assert_allclose(model.predict_proba(load_iris().data[::50]), probabilities, atol=1e-5)
    store = Store(folder, read_only=True)
    (drug,) = (each.result(store) for each in archived(store))
    assert (drug.values, bool(drug.figures), bool(drug.methods)) == (recorded["studies"]["drug"], True, True)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_its_sweep_search_and_leaderboard_continue(unpacked):
    folder, recorded = unpacked("store"), RELEASE["store"]
    again = truthgap.sweep(folder / "toy.yaml", store=folder)
    kept = {run["model"] for run in recorded["runs"] if run["run_id"] in set(again.runs["run_id"])}
    assert (again.n_trained, kept) == (1, {"dense", "boosted_trees", "random_forest"})  # auto has a new version
    assert again.comparison["test_balanced_acc_best"].notna().tolist() == [False, False, True, False]
    for run_id in set(again.runs["run_id"]) & set(recorded["models"]):  # which have become MLflow models
        served = mlflow.pyfunc.load_model(str(next(folder.rglob(f"{run_id}/artifacts/model"))))
        probabilities = served.predict(load_iris(as_frame=True).data[::50], {"probabilities": True})
        np.testing.assert_allclose(probabilities, recorded["models"][run_id], atol=1e-5)
    journal = open_journal(truthgap.tune(folder / "search.yaml", store=folder).journal)
    kept, rescored = (
        optuna.load_study(study_name=name, storage=journal) for name in ("search (by last epoch)", "search")
    )
    assert (kept.best_params["alpha"], kept.best_value) == (
        recorded["tune"]["best.alpha"],
        recorded["tune"]["best_value"],
    )
    assert [trial.params for trial in rescored.trials] == [trial.params for trial in kept.trials]
    trials = truthgap.load_runs("search", store=folder).groupby("trial")["noisy_val_acc_best"]
    assert [trial.value for trial in rescored.trials] == pytest.approx(trials.mean().tolist())

    def default_dense():  # whose settings are as they were; its second learning rate is now that of its rivals
        return truthgap.load_runs(store=folder).query("variant == 'dense'").set_index("run_id")["cpu_seconds"]

    stored = default_dense()
    board = truthgap.leaderboard(folder / "board.yaml", store=folder).values
    assert default_dense().sort_index().equals(stored.sort_index())
    key = "symmetric_40.dense.test_acc"
    assert board[key] == pytest.approx(recorded["leaderboard"][key])
    assert (board["n_failed"], board["symmetric_40.dense.balanced_acc"] > 0.5) == (0, True)
    (aside,) = folder.rglob("*earlier*")  # the search's winner by last epochs
    assert str(recorded["tune"]["best.alpha"]) in aside.read_text()


@pytest.mark.parametrize("name", stored.MODELS)
def test_saved_and_pickled_models_predict_as_they_did(unpacked, name):
    folder, rows = unpacked("models"), stored.trees()[0][::10]
    pickled = pickle.loads((folder / f"{name}.pickle").read_bytes())
    (folder / "again.npz").write_bytes(pickled.to_bytes())
    for model in (pickled, pickled.load(folder / f"{name}.npz"), pickled.load(folder / "again.npz")):
        np.testing.assert_allclose(model.predict_proba(rows), RELEASE["models"]["probabilities"][name], atol=1e-5)
        assert model.holds_training_rows == (name in ("auto", "nearest_neighbours"))


def test_a_pickled_encoder_encodes_as_it_did(unpacked):
    encoder = pickle.loads((unpacked("models") / "encoder.pickle").read_bytes())
    np.testing.assert_allclose(encoder.transform(stored.trees()[0][::30]), RELEASE["models"]["features"], atol=1e-5)


@pytest.mark.parametrize("with_ids", [True, False])
def test_both_rounds_of_answers_and_a_download_of_the_old_page_count_after_a_sort(unpacked, with_ids):
    folder, answers = unpacked("audit"), dict(RELEASE["audit"]["answers"])
    waiting = pd.read_csv(folder / "audit" / "review.csv").head(3)
    download = waiting[["row", "file_row", *["id"] * with_ids, "given_label"]].assign(verified="cedar")
    download.to_csv(folder / "verified.csv", index=False)
    answers |= dict.fromkeys(waiting["id"], "cedar")
    table = pd.read_csv(folder / "trees.csv").sort_values(["kind", "girth"])
    table.to_csv(folder / "trees.csv", index=False)
    for verified in (folder / "verified.csv", None):
        result = truthgap.audit(
            folder / "trees.csv", "kind", verified=verified, out=folder / "audit", epochs=1, folds=2
        )
        assert result.corrected.iloc[result.checked_rows].set_index("id")["kind"].to_dict() == answers


def test_a_recording_keeps_its_sessions(unpacked):
    sessions = RecordingFolder(unpacked("task") / "recordings").sessions()
    assert {session.subject: session.state for session in sessions} == RELEASE["task"]["states"]
    assert [session.answered for session in sessions] == [4, 2, 0]
