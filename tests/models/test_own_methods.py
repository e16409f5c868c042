"""Users' own losses, rules and estimators, through every door."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from processes import config_file
from refusals import refused
from torch.utils.data import DataLoader, TensorDataset
from toys import blobs, config, dataset_of, run_of

import truthgap
from truthgap.models.learner import Member, Rows
from truthgap.models.recipes import load_recipe, recipe_from
from truthgap.models.stack import Stack
from truthgap.models.training import fit
from truthgap.sweeps import train

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method"
DATASET = dataset_of(blobs())
X, Y = blobs().drop(columns="species"), blobs()["species"]
CODE = """
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from torch.nn.functional import cross_entropy

import truthgap

def plain(logits, labels, scale=1):
    return scale * cross_entropy(logits, labels, reduction="none")

def easiest(logits, labels):
    losses = plain(logits, labels)
    return losses * (losses <= losses.median())

def averaged(logits, labels):
    return cross_entropy(logits, labels)

def detached(logits, labels):
    return plain(logits, labels).detach()

def broken(logits, labels):
    return plain(logits, lables)

def of_torchs_generator(logits, labels):
    return plain(logits, labels) * torch.rand(len(labels))

calls = []
def remembering(logits, labels):
    calls.append(1)
    return plain(logits, (labels + len(calls) // 5) % 3)

class Pair(truthgap.Rule):
    n_networks, needs_noise = 2, True

    def __init__(self, jitter=0.1):
        self.jitter, self.temperature = jitter, torch.nn.Parameter(torch.ones(()))

    def start(self, setup):
        self.weights, self.given, self.rate = torch.ones(setup.n_rows), setup.given, setup.noise.rate

    def inputs(self, batch):
        return batch.features + torch.tensor(self.generator.normal(0, self.jitter, (2, *batch.features.shape)))

    def loss(self, logits, batch):
        assert self.given[batch.rows].equal(batch.labels)
        return torch.stack([plain(own * self.temperature, batch.labels) for own in logits]) * self.weights[batch.rows]

    def after_epoch(self, logits, epoch):
        self.weights = 1 - self.rate * (logits.mean(0).argmax(1) != self.given)

    def predict(self, logits):
        return logits.softmax(2).mean(0).log()

class Centroids(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = torch.tensor(y).unique().numpy()
        self.centres_ = torch.stack([torch.tensor(X[y == k]).mean(0) for k in self.classes_]).numpy()
        return self

    def predict(self, X):
        return ((X[:, None] - self.centres_) ** 2).sum(2).argmin(1)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("reference", ["mine.py:plain", "mine:plain"])
def test_a_loss_function_trains_as_the_same_shipped_rule_does(reference):
    runs = [run_of(DATASET, seed=seed, **own) for own in ({}, {"rule": reference}) for seed in range(2)]
    views = train.make_views(DATASET, runs)
    probs = train.train(runs, views, "cpu").predictions(views[0].split.test.features)
    np.testing.assert_allclose(probs[2:], probs[:2], atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"rule": "mine.py:easiest"}, {"rule": "mine.py:Pair"}, {"estimator": "mine.py:Centroids"}]
)
def test_own_methods_keep_the_contract_and_survive_saving_and_pickling(settings, folder):
    truthgap.check_recipe("dense", settings)
    model = truthgap.RobustClassifier(settings=settings, epochs=10).fit(X, Y)
    assert model.score(X, Y) > 0.6
    model.save("model.npz")
    recipe = config_file(folder, settings)
    if "easiest" not in str(settings):  # a loss is not needed to predict
        with refused("needs_recipe_file"):
            model.load("model.npz")
    np.testing.assert_array_equal(model.load("model.npz", recipe=recipe).predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_pickle_carries_the_users_file(folder):
    model = truthgap.RobustClassifier(settings={"estimator": "mine.py:Centroids"}).fit(X, Y)
    (folder / "model.pickle").write_bytes(pickle.dumps((model, X)))
    (folder / "mine.py").unlink()
    script = "import gc, pickle; gc.disable(); model, X = pickle.load(open('model.pickle', 'rb')); gc.freeze()\n"
    script += "print(list(model.predict(X)))"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(list(model.predict(X)))


@pytest.mark.parametrize(
    ("loss", "broken"), [("of_torchs_generator", "not independent"), ("remembering", "not repeat")]
)
def test_check_recipe_names_the_broken_promise(loss, broken):
    with pytest.raises(AssertionError, match=broken):
        truthgap.check_recipe("dense", {"rule": f"mine.py:{loss}"})


def test_check_recipe_notices_true_labels_in_training(monkeypatch):
    def leaky(runs, views, device):
        for view in views:
            view.given = view.split.train.true
        return train.train(runs, views, device)

    monkeypatch.setattr("truthgap.sweeps.check.train", leaky)
    with pytest.raises(AssertionError, match="saw true labels"):
        truthgap.check_recipe("dense")


def test_every_hook_of_a_rule_class_acts():
    noise = truthgap.estimate_noise(DATASET.features, DATASET.true, 3)
    stack = Stack([Member(load_recipe("dense", {"rule": "mine.py:Pair"}), (), noise)], 7, 3)
    rows, given = Rows([DATASET.features.astype(np.float32)]), np.r_[(DATASET.true[:10] + 1) % 3, DATASET.true[10:]]
    fit(stack, rows, [given], 5)
    (rule,) = stack.rules[0].each
    assert rule.temperature > 1
    assert (rule.weights[:10] < 1).all()
    both = stack.networks(rows.pool.T.expand(2, -1, -1)).softmax(dim=1).mean(dim=0).T.detach()
    np.testing.assert_allclose(stack.probabilities(rows)[0], both, atol=1e-6)


@pytest.mark.parametrize("rule", ["elr", "mine.py:Pair"])
def test_a_rule_that_follows_rows_trains_under_a_users_trainer(rule):
    with pytest.raises(truthgap.UserError, match="given="):
        truthgap.RecipeModule("dense", 7, 3, rule=rule, noise_rate=0.1)
    module = truthgap.RecipeModule("dense", 7, 3, rule=rule, noise_rate=0.1, given=DATASET.true)
    rows = TensorDataset(torch.tensor(DATASET.features), torch.tensor(DATASET.true), torch.arange(150))
    trainer = pl.Trainer(max_epochs=4, logger=False, enable_checkpointing=False, limit_val_batches=0)
    trainer.fit(module, DataLoader(rows, 32, shuffle=True))
    assert trainer.callback_metrics["train_acc"] > 0.9


@pytest.mark.parametrize("reference", ["loss.py:loss", "pack.loss:loss"])
def test_an_edit_to_a_loss_or_to_what_it_imports_changes_the_run(reference, folder):
    (folder / "pack").mkdir()
    (folder / "pack" / "loss.py").write_text("from .helper import SIGN\nloss = lambda z, y: SIGN * z[:, 0]\n")
    (folder / "loss.py").write_text("from pack import helper\nloss = lambda z, y: helper.SIGN * z[:, 0]\n")
    runs = []
    for sign in ("+1", "-1", "+1"):
        (folder / "pack" / "helper.py").write_text(f"SIGN = {sign}\n")
        runs.append(run_of(DATASET, rule=reference))
    assert runs[0].hash == runs[2].hash != runs[1].hash
    assert [run.recipe.rule.code(torch.ones(1, 2), None).item() for run in runs] == [1, -1, 1]


@pytest.mark.usefixtures("no_figures")
def test_the_example_trains_only_its_two_recipes_and_is_reported_searched_and_compared(store, folder):
    shutil.copytree(EXAMPLE, folder / "example")
    small = {"datasets": ["sklearn:iris"], "seeds": 1, "epochs": 3}
    assert truthgap.sweep("methods", **small).n_trained == 8
    runs = truthgap.sweep("example/sweep.yaml", **small)
    assert (runs.n_trained, runs.failures) == (2, {})
    assert runs.runs.set_index("model").at["floored", "rule_arguments.floor"] == 0.2
    assert runs.runs.loc[runs.runs["t_star"].isna(), "model"].tolist() == ["random_forest"]
    truthgap.write_report("report.html")
    assert {"floored", "random_forest"} <= set(re.findall(r">(\w+)<", Path("report.html").read_text()))

    search = truthgap.tune("example/search.yaml", trials=2, fresh_seeds=2, **small)
    assert load_recipe(search.recipe_files["floor"]).value_of("floor") == search.values["best.floor"] != 0.2
    with (folder / "example" / "my_loss.py").open("a") as file:
        file.write("# edited\n")
    assert truthgap.sweep("example/sweep.yaml", **small).n_trained == 1

    models = ["example/floored.yaml", "random_forest", "boosted_trees"]
    audit = truthgap.audit(X, Y, compare=True, models=models, epochs=3, folds=2)
    assert set(audit.comparison["recipe"]) == {"dense", "floored", "random_forest", "boosted_trees"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"rule": "nowhere.py:loss"}, "nowhere.py does not exist"),
        ({"rule": "bad.py:loss"}, r"Cannot import.*No module named 'tourch' \(bad.py, line 2\)"),
        ({"rule": "typo.py:loss"}, r"Cannot import.*SyntaxError.*typo.py, line 1"),
        ({"rule": "a.b"}, "Cannot import.*No module named 'a'"),
        ({"rule": "~nouser/mine.py:plain"}, "~nouser"),
        ({"rule": "mine.py"}, "Name it as file.py:name"),
        ({"rule": "mine.py:plian"}, 'Did you mean "plain"'),
        ({"rule": "mine.py:averaged"}, r"a loss for each row.*\(32,\).*the shape \(\)"),
        ({"rule": "mine.py:detached"}, "has no gradient"),
        ({"rule": "mine.py:broken"}, r"NameError.*lables.*\(mine.py, line \d+\)"),
        ({"rule": "mine.py:Centroids"}, "subclass of truthgap.Rule"),
        ({"rule": "mine.py:plain", "rule_arguments": {"scael": 2}}, 'Did you mean "scale"'),
        ({"estimator": "sklearn.linear_model:Ridge"}, "not a scikit-learn classifier"),
        ({"estimator": "random_forest", "max_depth": -1}, "max_depth"),
        ({"estimator": "random_forest", "rule": "gce"}, "no architecture or rule"),
        ({"architecture": "sparse_residual", "rule": "mixup", "alpha": 1}, "architecture.alpha or rule.alpha"),
    ],
)
def test_a_mistake_is_one_message_before_anything_trains(model, message, truthgap_cli, folder):
    (folder / "bad.py").write_text("\nimport tourch\n")
    (folder / "typo.py").write_text("def loss(:\n")
    path = config_file(folder, config(models=["dense", {"name": "mine", **model}]))
    status, _, err = truthgap_cli("sweep", path, "--store", folder / "store")
    assert status == 2
    assert re.search(message, err), err
    assert not (folder / "store").exists()


def test_a_shared_setting_goes_to_the_part_that_is_named():
    recipe = load_recipe("sparse_residual", {"rule": "mixup", "rule.alpha": 4})
    assert (recipe.architecture.settings["alpha"], recipe.rule.settings["alpha"]) == (0.25, 4)
    assert recipe.variant == "sparse_residual rule=mixup rule.alpha=4"
    assert recipe_from("again", recipe.settings).parts == recipe.parts
