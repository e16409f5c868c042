import re

import numpy as np
import pandas as pd
import pytest
import torch
from processes import config_file
from refusals import refused
from toys import blobs, config, dataset_of, run_of

import truthgap
from truthgap.base.config import BUILTIN, builtin_names, read_yaml
from truthgap.store.reading import read_history
from truthgap.sweeps.config import SearchConfig, SweepConfig, read_config
from truthgap.sweeps.pack import pack
from truthgap.sweeps.plan import make_recipes

LEADING = "dataset,model,noise_type,noise_rate,seed,aug_norm,t_star,t_star_censored,val_acc,test_acc"
OWN_MODULE = """
from torch import nn

def Net(n_features, n_classes, width):
    hidden = nn.Linear(n_features, width), nn.BatchNorm1d(width), nn.Dropout(0.2)
    return nn.Sequential(*hidden, nn.Linear(width, n_classes))
"""


def test_a_sweep_is_tracked_in_mlflow_and_exported(store, truthgap_cli, tmp_path):
    blobs(60, 40, spread=6).to_csv(tmp_path / "=pets.csv", index=False)
    models = ["dense", {"name": "sparse_residual", "alpha": 0.5}]
    path = config_file(tmp_path, config(datasets=[{"path": "=pets.csv", "label": "Species"}], models=models, epochs=30))
    status, out, _ = truthgap_cli("sweep", path)
    assert (status, "sparse_residual alpha=0.5" in out, "truthgap ui" in out) == (0, True, True)

    truthgap_cli("export", "toy", "--out", tmp_path / "runs.csv")
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert ",".join(runs.columns[:10]) == LEADING
    assert runs["dataset"].tolist() == ["'=pets"] * 4  # not a formula
    np.testing.assert_equal(runs["alpha"].tolist(), [np.nan, np.nan, 0.5, 0.5])

    run = store.run(runs["run_id"][0])
    train, val = (read_history(store, run, name) for name in ("train_acc", "val_acc"))
    gap = np.array(list(train.values())) - list(val.values())
    assert list(train) == list(range(1, 31))
    assert run.metrics["aug_norm"] == pytest.approx(np.maximum(gap, 0).mean())
    assert run.metrics["t_star"] == next(epoch for epoch in range(1, 29) if (gap[epoch - 1 : epoch + 2] > 0.05).all())
    assert run.metrics["memorised"] > 0.8
    assert run.metrics["realised_noise_rate"] == pytest.approx(0.4, abs=1 / 36)
    assert (run.params["epochs"], run.params["data_source"]) == ("30", "=pets.csv")
    assert run.tags["truthgap.version"] == truthgap.__version__
    assert run == next(each for each in store.search([run.experiment_id]) if each.run_id == run.run_id)

    truthgap_cli("export", "--out", tmp_path / "curves.parquet", "--curves")
    assert pd.read_parquet(tmp_path / "curves.parquet").query("run_id == @run.run_id")["gap"].tolist() == list(gap)
    assert "4 runs" in truthgap_cli("list")[1]


def test_running_again_trains_only_what_is_missing(store):
    first, again, more = (truthgap.sweep(config(), seeds=seeds) for seeds in (2, 2, 3))
    assert (first.n_trained, again.n_trained, more.n_trained) == (2, 0, 1)
    assert more.runs["run_id"].tolist()[:2] == first.runs["run_id"].tolist()
    assert len(store.search([store.experiment("toy")], kind="summary")) == 1


def test_a_run_that_two_configs_share_is_trained_once(store):
    truthgap.sweep(config())
    assert truthgap.sweep(config(name="other", seeds=3)).n_trained == 1
    ours, theirs = (
        truthgap.load_runs(name, curves=True).drop(columns=["experiment", "run_id"]) for name in ("toy", "other")
    )
    pd.testing.assert_frame_equal(ours, theirs[theirs["seed"] < 2])


def test_edited_data_makes_new_runs(store, tmp_path):
    own = config(datasets=[{"path": tmp_path / "t.csv", "label": "species"}], seeds=1)
    trained = []
    for frame in (blobs(), blobs(), blobs().assign(x0=0.5)):
        frame.to_csv(tmp_path / "t.csv", index=False)
        trained.append(truthgap.sweep(own).n_trained)
    assert trained == [1, 0, 1]


def test_a_dataset_that_fails_is_named_and_does_not_stop_the_rest(store, truthgap_cli):
    status, _, err = truthgap_cli(
        "sweep", "bundled", "--datasets", "openml:59,sklearn:iris", "--models", "dense", "--epochs", 2
    )
    assert status == 1
    assert "Failed: openml:59" in err
    assert truthgap.load_runs()["dataset"].tolist() == ["iris"] * 3


def test_a_file_on_the_command_line_takes_the_readers_flags(store, truthgap_cli, tmp_path):
    blobs(60, 2).to_csv(tmp_path / "pets.csv", index=False, decimal=",", float_format="%.3f")
    own = "sweep", "bundled", "--datasets", tmp_path / "pets.csv", "--label", "species", "--dry-run"
    assert truthgap_cli(*own, "--decimal", ",")[0] == 0
    status, _, err = truthgap_cli(*own, "--decimal", ";")
    assert (status, "decimal" in err) == (2, True)
    status, _, err = truthgap_cli("sweep", "bundled", "--sheet", "Pets", "--dry-run")
    assert (status, "goes with a file" in err) == (2, True)


def test_a_diverged_run_is_failed_for_good(store):
    risky = config(models=["sparse_residual", {"name": "sparse_residual", "alpha": 3e38}], seeds=1)
    runs = truthgap.sweep(risky).runs
    assert [store.run(run_id).status for run_id in runs["run_id"]] == ["FINISHED", "FAILED"]
    again = truthgap.sweep(risky, models=risky["models"][1:])
    assert (again.n_trained, "1 run diverged, marked failed: sparse_residual alpha" in again.notes[0]) == (0, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datasets: [bundled]\nepoch: 3", 'Did you mean "epochs"'),
        ("datasets: [bundled]\nmodels: [densse]", 'Did you mean "dense"'),
        ("datasets: [bundled]\nnoise: {rates: [40]}", "between 0 and 1"),
        ("datasets: [bundled]\nnoise: {types: [symetric]}", 'Did you mean "symmetric"'),
        ("datasets: [bundled]\nnoise: {types: [natural]}", "true_label"),
        ("datasets: [bundled]\nseeds: 0", "number of seeds"),
        ("datasets: [bundled]\nseeds: 1\nseeds: 2", "line 3.*given twice"),
        ("datasets: [openml30]", "offline"),
        ("datasets: [my.csv]", "which column"),
        ("datasets: [config.yaml]", "includes itself"),
        ("datasets: [bundled", "not valid YAML"),
        ("datasets: &loop [*loop]", "nested more than"),
        ("datasets: [bundled]\nsearch: {}", "truthgap tune"),
        ("- dense", "key: value"),
    ],
)
def test_a_bad_config_is_one_message_before_any_training(text, message, truthgap_cli, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    status, _, err = truthgap_cli("sweep", tmp_path / "config.yaml", "--store", tmp_path / "store")
    assert status == 2
    assert re.search(message, err)
    assert not (tmp_path / "store").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(truthgap_cli):
    status, _, err = truthgap_cli("sweep", "bundled", "--device", "cuda")
    assert (status, "needs an NVIDIA GPU" in err) == (2, True)


@pytest.mark.parametrize("name", [name for name in builtin_names("configs") if not name.startswith("leaderboard")])
def test_every_shipped_config_is_valid(name):
    is_search = "search" in read_yaml(BUILTIN / "configs" / f"{name}.yaml")
    chosen, base = read_config(SearchConfig if is_search else SweepConfig, name, {})
    assert chosen.name == name
    assert len(make_recipes(chosen, base)) == len(chosen.models)


def test_stacks_keep_to_the_memory_budget_and_mix_rules():
    dataset = dataset_of(blobs())
    runs = [run_of(dataset, recipe, seed) for recipe in ("dense", "forward_correction") for seed in range(6)]
    roomy, tight = (pack(runs, {"toy": dataset}, device="cpu", memory_bytes=mb << 20, workers=1) for mb in (512, 1))
    assert [len(stack.runs) for stack in roomy] == [12]
    assert [len(stack.runs) for stack in tight] == [3] * 4  # a network and its optimiser take about 0.28 MB


@pytest.mark.parametrize(
    "recipe", ["sparse_residual_wide", "co_teaching", {"name": "random_forest", "n_estimators": 10}, "boosted_trees"]
)
def test_saved_models_load_and_predict_as_they_did(store, tmp_path, recipe):
    frame = blobs()
    frame.to_parquet(tmp_path / "t.parquet")
    own = config(datasets=[{"path": tmp_path / "t.parquet", "label": "species"}], models=[recipe])
    run = truthgap.sweep(own).runs.iloc[1]
    with pytest.raises(truthgap.UserError, match="save_models"):
        truthgap.load_model(run["run_id"])
    truthgap.sweep(own, save_models=True)
    assert len(truthgap.load_runs()) == 2

    for epoch, accuracy in (("best", run["test_acc_best"]), ("last", run["test_acc"])):
        model = truthgap.load_model(run["run_id"], epoch=epoch)
        probs, is_test = model.predict_proba(frame[model.feature_names]), model.predictions["split"] == "test"
        assert (np.array(model.classes)[probs.argmax(axis=1)] == frame["species"])[is_test].mean() == accuracy
        np.testing.assert_allclose(probs, model.predictions.filter(like="p_"), atol=1e-6)


def test_a_users_own_module_is_swept_and_an_edit_makes_new_runs(store, tmp_path):
    (tmp_path / "net.py").write_text(OWN_MODULE)
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(
        "architecture: net.py:Net\nrule: co_teaching\narguments: {width: 5}\n"
        "learning_rate: 0.05\nbatch_size: 89\nl2: 0.001"
    )
    own = config(models=[str(recipe)], noise={"rates": [0.1]}, epochs=25, save_models=True)
    runs = truthgap.sweep(own).runs
    assert runs["test_acc"].min() > 0.6
    assert runs["macs"].tolist() == [4 * 5 + 5 * 3] * 2
    with refused("needs_recipe_file"):
        truthgap.load_model(runs["run_id"][0])
    assert truthgap.load_model(runs["run_id"][0], recipe=recipe).predict_proba([[5, 3.4, 1.5, 0.2]]).argmax() == 0

    (tmp_path / "net.py").write_text(OWN_MODULE + "# edited\n")
    again = truthgap.sweep(own)
    assert again.n_trained == 2
    assert again.runs["matched_aug_norm"].tolist() == runs["matched_aug_norm"].tolist()  # dropout is seeded too
