"""What the release 06788f0 stored opens whole, and its runs keep their hashes and results."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

import truthgap
from truthgap.sweeps.plan import PROTOCOL

FOLDER = Path(__file__).with_name("06788f0")
RELEASE = json.loads((FOLDER / "release.json").read_text())
GOLDEN_SWEEP = {"name": "golden", "datasets": ["sklearn:wine"], "seeds": 1, "epochs": 12}
GOLDEN_SWEEP["models"] = [run["model"] for run in RELEASE["golden"]["runs"]]
SEARCH = {"name": "search", "datasets": ["sklearn:iris"], "seeds": 2, "epochs": 2, "fresh_seeds": 2, "trials": 2}
SEARCH |= {"search": {"alpha": [0.1, 1.0]}}
IRIS = load_iris(as_frame=True).data


@pytest.fixture
def old_store(tmp_path):
    with zipfile.ZipFile(FOLDER / "store.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("engine", ["torch", "compiled"])
def test_each_recipe_gives_the_recorded_result_under_the_recorded_hash(store, engine, monkeypatch):
    """If this fails, stored runs would be mixed with different new ones: raise PROTOCOL or the recipe's VERSION."""
    monkeypatch.setenv("TRUTHGAP_ENGINE", engine)
    assert RELEASE["golden"]["protocol"] == PROTOCOL
    runs = truthgap.sweep(GOLDEN_SWEEP, save_models=True).runs.set_index("model")
    for golden in RELEASE["golden"]["runs"]:
        run = runs.loc[golden["model"]]
        assert run["run_hash"] == golden["run_hash"]
        probs = truthgap.load_model(run["run_id"]).predictions.filter(like="p_")[::30]
        np.testing.assert_allclose(probs, golden["chances"], atol=2e-3)
        for name in ("aug_norm", "matched_aug_norm", "t_star", "val_acc", "test_acc", "test_acc_best"):
            assert run[name] == pytest.approx(golden[name], abs=2e-3), (golden["model"], name)


def test_a_stored_sweep_is_not_trained_again_and_its_models_load(old_store):
    before = truthgap.load_runs("toy", store=old_store)
    again = truthgap.sweep(old_store / "toy.yaml", store=old_store)
    assert (again.n_trained, sorted(again.runs["run_id"])) == (0, sorted(before["run_id"]))
    for run in before.itertuples():
        own = old_store / "mine.yaml" if run.model == "mine" else None
        rows = truthgap.load_model(run.run_id, store=old_store, recipe=own).predictions
        with pytest.warns(UserWarning, match="only its last epoch"):
            best = truthgap.load_model(run.run_id, store=old_store, epoch="best", recipe=own).predictions
        assert best.filter(regex="^p").isna().all(axis=None)
        for epoch, accuracy in (("best", run.test_acc_best), ("last", run.test_acc)):
            model = truthgap.load_model(run.run_id, store=old_store, epoch=epoch, recipe=own)
            probs = model.predict_proba(IRIS)
            right = np.array(model.classes)[probs.argmax(axis=1)] == rows["true_label"]
            assert right[rows["split"] == "test"].mean() == pytest.approx(accuracy)
        np.testing.assert_allclose(probs, rows.filter(like="p_"), atol=1e-5)


@pytest.mark.usefixtures("no_figures")
def test_a_stored_search_continues_and_the_store_is_reported(old_store):
    before = set(truthgap.load_runs("search", store=old_store)["run_id"])
    assert truthgap.tune(SEARCH, store=old_store, trials=3).values["n_trials"] == 3
    assert before < set(truthgap.load_runs("search", store=old_store)["run_id"])
    truthgap.write_report(old_store / "report.html", store=old_store)
    assert "co_teaching hidden=[8]" in (old_store / "report.html").read_text()


def test_a_saved_or_pickled_classifier_predicts_as_it_did():
    pickled = pickle.loads((FOLDER / "classifier.pickle").read_bytes())
    for classifier in (pickled, pickle.loads(pickle.dumps(pickled)), pickled.load(FOLDER / "classifier.npz")):
        assert (type(classifier), classifier.get_params()["recipe"]) == (truthgap.RobustClassifier, "sparse_residual")
        np.testing.assert_allclose(classifier.predict_proba(IRIS[::50]), RELEASE["predictions"]["classifier"], 1e-6)


def test_a_checkpoint_of_a_recipe_module_predicts_as_it_did():
    module = truthgap.RecipeModule.load_from_checkpoint(FOLDER / "module.ckpt")
    logits = module(torch.tensor(IRIS[::50].to_numpy())).tolist()
    np.testing.assert_allclose(logits, RELEASE["predictions"]["module"], atol=1e-5)
