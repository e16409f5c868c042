"""Optimisers, schedules, images and users' LightningModules, each held against plain torch."""

import io
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from refusals import refused
from torch import nn
from torch.nn.functional import cross_entropy
from toys import blobs, dataset_of, loaded, run_of, shapes

import truthgap
from truthgap.base.hashing import generator
from truthgap.datasets.access import cache_folder
from truthgap.models import single_run
from truthgap.models.augment import augmented
from truthgap.models.checkpoint import Checkpoint
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner
from truthgap.models.lightning_learner import LightningLearner
from truthgap.models.model_file import read_model
from truthgap.models.recipes import builtin_parts, load_recipe
from truthgap.models.training import fit
from truthgap.store.reading import read_history
from truthgap.sweeps import train as job
from truthgap.sweeps.config import LeaderboardConfig
from truthgap.sweeps.leaderboard.plan import make_methods

SAM = Path(__file__).parents[2] / "examples/own_module/sam.yaml"
TABLE = dataset_of(blobs())
TINY = {"channels": [4], "batch_size": 16}
OWN = """
import math
import torch
import truthgap
import {package} as pl
from torch import nn
from torch.nn.functional import cross_entropy

class Mine(pl.LightningModule):
    seen = []

    def __init__(self, input_shape, n_classes, lr=0.05, dropout=0.0, last_epoch=None):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(math.prod(input_shape), n_classes))

    def forward(self, x):
        return self.layers(x)

    def on_train_start(self):
        self.visits = torch.zeros(self.trainer.datamodule.n_rows)

    def training_step(self, batch, _):
        x, y, rows = batch
        self.visits[rows] += 1
        self.seen.append((x, y, rows, set(self.trainer.callback_metrics)))
        loss = cross_entropy(self(x), y) * (1 + self.global_step % 2) / self.visits.mean()
        self.log_dict({{"train_loss": 7.0, "rows/visits (mean)": 1.0, "done": float(self.current_epoch)}})
        return loss

    def on_train_epoch_end(self):
        self.trainer.should_stop = self.current_epoch + 1 == self.hparams.last_epoch

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]

class Hidden(Mine):
    scale = 1

    def forward(self, x):
        return self.layers(x) * self.scale

    def on_train_epoch_end(self):
        self.scale += 1

class Warming(Mine):
    def forward(self, x):
        return self.layers(x) + torch.arange(3) * (self.current_epoch > 1)

class Late(Mine):
    def setup(self, stage):
        self.head = nn.Linear(3, 3)

    def forward(self, x):
        return self.head(self.layers(x))

class Opaque(Mine):
    def on_train_epoch_start(self):
        self.state = object()

class Noisy(truthgap.Rule):
    def start(self, setup):
        self.count, self.offsets = 0, nn.Parameter(torch.zeros(setup.n_rows, setup.n_classes))

    def configure_optimizers(self):
        return torch.optim.SGD([self.offsets], 3, momentum=0.5)

    def inputs(self, batch):
        assert batch.features.shape[1:] in ((3, 8, 8), (7,))
        self.count += 1
        return batch.features + self.generator.normal() / self.count

    def loss(self, logits, batch):
        return cross_entropy(logits + self.offsets[batch.rows], batch.labels, reduction="none")

def for_mnist(input_shape, n_classes):
    return nn.Sequential(nn.Conv2d(1, 1, 7, 7), nn.Flatten(), nn.Linear(16, n_classes))

def for_large(input_shape, n_classes):
    return nn.Sequential(nn.Conv2d(2, 1, 20, 20), nn.Flatten(), nn.Linear(4, n_classes))
"""


@pytest.fixture(autouse=True)
def _own_code(tmp_path, monkeypatch):
    for file, package in (("own.py", "pytorch_lightning"), ("other.py", "lightning.pytorch")):
        (tmp_path / file).write_text(OWN.format(package=package))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def images():
    return loaded({"data": shapes(60), "test": shapes(30, seed=1)})


def started(recipe, epochs, engine=None):
    x, y = torch.randn(70, 7, generator=torch.Generator().manual_seed(0)), np.arange(70) % 3
    learner = build_learner([Member(recipe, (0,))], 7, 3, engine)
    return learner, x, torch.tensor(y), lambda: fit(learner, Rows([x.numpy()]), [y], epochs)


def batches(epochs):
    order = generator(0, "order")
    return [torch.tensor(order.permutation(70)).split(32) for _ in range(epochs)]


def linear_like(learner):
    layer, state = nn.Linear(7, 3), learner.state_of(0)
    layer.load_state_dict({"weight": state["layers.0.weight"], "bias": state["layers.0.bias"][:, 0]})
    return layer


@pytest.mark.parametrize(
    ("settings", "optimize", "schedule"),
    [
        (
            {"optimizer": {"name": "sgd", "momentum": 0.9, "lr": 0.1, "weight_decay": 0.05}, "schedule": "cosine"},
            lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.05),
            lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4),
        ),
        (
            {"optimizer": "AdamW", "l2": 0.5, "learning_rate": 0.03, "schedule": {"milestones": [2], "gamma": 0.3}},
            lambda weights: torch.optim.AdamW(weights, 0.03, weight_decay=0.5),
            lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [2], 0.3),
        ),
    ],
)
def test_an_optimizer_and_a_schedule_are_torchs(settings, optimize, schedule):
    learner, x, y, train = started(load_recipe("dense", {"hidden": [], **settings}), 4)
    plain = linear_like(learner)
    optimizer = optimize(plain.parameters())
    scheduler = schedule(optimizer)
    for epoch in batches(4):
        for rows in epoch:
            optimizer.zero_grad()
            cross_entropy(plain(x[rows]), y[rows]).backward()
            optimizer.step()
        scheduler.step()
    train()
    torch.testing.assert_close(linear_like(learner).state_dict(), plain.state_dict())


def test_the_new_settings_count_in_a_hash_only_when_changed_and_slips_are_named():
    assert run_of(TABLE, optimizer="adam", schedule="constant", augment=[]).hash == run_of(TABLE).hash
    assert list(load_recipe("dense").settings) == [
        "architecture",
        "rule",
        "hidden",
        "learning_rate",
        "batch_size",
        "l2",
    ]
    changed = load_recipe("small_cnn", {"optimizer.momentum": 0.5})
    assert (changed.variant, changed.settings["optimizer"]) == (
        "small_cnn optimizer.momentum=0.5",
        {"name": "sgd", "momentum": 0.5},
    )
    for slip in ({"optimizer": "sdg"}, {"optimizer": {"momentum": 1}}, {"schedule": "step"}, {"augment": ["turn"]}):
        with refused("bad_setting"):
            load_recipe("dense", slip)
    with refused("conflicting_settings"):
        load_recipe("dense", {"optimizer": {"lr": 0.1}, "learning_rate": 0.2})
    with refused("conflicting_settings"):
        load_recipe(SAM, {"rule": "gce"})
    with refused("needs_images"):
        truthgap.sweep({"name": "x", "datasets": ["sklearn:iris"], "models": ["small_cnn"]}, dry_run=True)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_sop_trains_u_and_v_by_their_own_sgd(engine):
    recipe = load_recipe("sop", {"hidden": [], "u_rate": 300, "v_rate": 900})
    learner, x, y, train = started(recipe, 8, engine)
    plain, given = linear_like(learner), nn.functional.one_hot(y).float()
    first = torch.tensor(generator(0, "rule").normal(0, 1e-8, (3, 70)).T, dtype=torch.float32)
    u, v = nn.Parameter((first * given).sum(1, keepdim=True)), nn.Parameter(first * (1 - given))
    optimizers = [torch.optim.Adam(plain.parameters()), torch.optim.SGD([u], 300), torch.optim.SGD([v], 900)]
    for rows in (rows for epoch in batches(8) for rows in epoch):
        logits, label = plain(x[rows]), given[rows]
        up, down = (u[rows] ** 2 * label).clamp(0, 1), (v[rows] ** 2 * (1 - label)).clamp(0, 1)
        shifted = nn.functional.normalize((logits.softmax(1) + up - down.detach()).clamp(min=1e-4), p=1)
        hard = nn.functional.one_hot(logits.argmax(1), 3)
        loss = -(label * shifted.log()).sum() + (hard + up.detach() - down - label).square().sum()
        (loss / len(rows)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    train()
    assert min(u.abs().max(), v.abs().max()) > 0.5
    ours = learner.rules[0].roots[0].T.detach() * torch.where(given > 0, 300.0, 900.0).sqrt()
    torch.testing.assert_close(ours, (u * given + v * (1 - given)).detach(), rtol=1e-2, atol=1e-3)
    torch.testing.assert_close(linear_like(learner).state_dict(), plain.state_dict(), rtol=0, atol=1e-5)


def test_each_image_gets_its_own_crop_flip_and_cutout():
    image = np.arange(1, 2 * 16 * 8 + 1, dtype=np.float32).reshape(2, 16, 8)
    batch, rng = torch.tensor(image).repeat(200, 1, 1, 1), np.random.default_rng(0)
    padded = np.pad(image, [(0, 0), (2, 2), (1, 1)])
    windows = [padded[:, top : top + 16, left : left + 8] for top in range(5) for left in range(3)]
    for name, possible in (("crop", windows), ("flip", [image, image[:, :, ::-1]])):
        assert {each.tobytes() for each in augmented(batch, [name], rng).numpy()} == {w.tobytes() for w in possible}
    black = (augmented(batch, ["cutout"], rng) == 0).sum(dim=(2, 3))
    assert 4 * 2 <= black.min() < black.max() == 8 * 4  # less at an edge


@pytest.mark.parametrize(("name", "n_parameters"), [("resnet18", 11_173_962), ("resnet34", 21_282_122)])
def test_the_cifar_resnets_have_their_well_known_sizes(name, n_parameters):
    architecture = load_recipe(name, {"architecture": name}).architecture
    with torch.device("meta"):
        network = architecture.code.image_network(architecture.declared, (3, 32, 32), 10)
        assert network[:-3](torch.zeros(2, 3, 32, 32)).shape == (2, 512, 4, 4)
    assert sum(weights.numel() for weights in network.parameters()) == n_parameters


def test_a_network_for_images_trains_as_in_plain_torch_on_standardised_channels():
    x, y = shapes(60)
    dataset = loaded((x, y))
    run = run_of(dataset, "small_cnn", epochs=2, schedule=None, **TINY)
    (view,) = job.make_views(dataset, [run])
    layers = [nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    plain = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 3))
    plain.load_state_dict(build_learner([Member(run.recipe, view.split.names)], (3, 8, 8), 3).state_of(0))
    train = x[view.split.train.rows]
    scaled = torch.tensor((train - train.mean((0, 1, 2))) / train.std((0, 1, 2))).float().permute(0, 3, 1, 2)
    optimizer = torch.optim.SGD(plain.parameters(), 0.02, momentum=0.9, weight_decay=5e-4)
    order = generator(*view.split.names, "order")
    for rows in (rows for _ in range(2) for rows in torch.tensor(order.permutation(len(train))).split(16)):
        optimizer.zero_grad()
        cross_entropy(plain(scaled[rows]), torch.tensor(view.given)[rows]).backward()
        optimizer.step()
    expected, errors = plain.eval()(scaled).softmax(1).detach().numpy(), {}
    for short_type in (None, torch.bfloat16):  # the second as on a GPU
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(single_run, "mixed_precision", lambda *_, kind=short_type, **__: kind)
            (probs,) = job.train([run], [view], "cpu").predictions(view.split.train.features)
        errors[short_type] = np.abs(probs - expected).max()
    assert errors[None] < 1e-5 < errors[torch.bfloat16] < 0.05


@pytest.mark.parametrize("rule", builtin_parts("rule"))
def test_every_shipped_rule_learns_from_images(rule, images):
    run = run_of(images, "small_cnn", noise=("symmetric", 0.1), rule=rule, augment="flip", learning_rate=0.05, **TINY)
    if "warmup_epochs" in run.recipe.settings:
        run = replace(run, recipe=run.recipe.changed({"warmup_epochs": 3}))
    (record,) = job.train_runs(images, [run])
    assert record.metrics["test_acc_max"] == max(record.curves["test_acc"]) > 0.8


@pytest.mark.parametrize("recipe", ["small_cnn", "dense", "logistic", SAM])
def test_a_saved_model_predicts_from_raw_pixels(recipe, images, tmp_path):
    run = run_of(images, recipe, noise=("instance", 0.2), epochs=2)
    (record,) = job.train_runs(images, [run], save_models=True)
    fitted = read_model(record.files["model/model.npz"], "", run.recipe).fitted
    x, y = shapes(30, seed=1)
    probs = fitted.predict_proba(x, "last")
    assert (probs.argmax(axis=1) == y).mean() == record.curves["test_acc"][-1]
    kept = pd.read_parquet(io.BytesIO(record.files["predictions.parquet"])).query("split == 'test'")
    np.testing.assert_allclose(probs, kept[["p_0", "p_1", "p_2"]], atol=1e-4)
    for wrong in (x / 255, x[:, :4]):
        with refused("bad_argument"):
            fitted.predict_proba(wrong)
    (tmp_path / "model").mkdir()
    for name, content in record.files.items():
        (tmp_path / name).write_bytes(content)
    assert mlflow.pyfunc.load_model("model").predict(x).tolist() == probs.argmax(axis=1).astype(str).tolist()


@pytest.mark.parametrize(
    ("name", "settings", "resumed"),
    [
        ("small_cnn", {"rule": "dividemix", "warmup_epochs": 1, "augment": ["crop"], **TINY}, "2"),
        ("small_cnn", {"rule": "own.py:Noisy", **TINY}, "2"),
        ("mine", {"module": "own.py:Mine", "dropout": 0.3, "augment": ["crop"], "batch_size": 16}, "2"),
        ("mine", {"module": "own.py:Opaque"}, None),
    ],
)
def test_an_interrupted_run_goes_on_from_its_last_epoch_to_the_same_end(name, settings, resumed, images, monkeypatch):
    run = run_of(images, name, **settings)
    (whole,) = job.train_runs(images, [run], save_models=True)
    save, epochs = Checkpoint.on_train_epoch_end, []

    def interrupt_once(self, trainer, module):
        save(self, trainer, module)
        epochs.append(trainer.current_epoch + 1)
        if epochs == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "on_train_epoch_end", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        job.train_runs(images, [run])
    (record,) = job.train_runs(images, [run], save_models=True)
    assert epochs[2:] == ([3, 4] if resumed else [1, 2, 3, 4])
    assert record.tags.get("truthgap.resumed_after_epoch") == resumed
    assert (record.metrics, record.curves) == (whole.metrics, whole.curves)
    assert record.files["predictions_best.parquet"] == whole.files["predictions_best.parquet"]
    assert list(cache_folder().glob("checkpoints/*")) == []


@pytest.mark.parametrize("file", ["own.py", "other.py"])
def test_a_module_gets_given_labels_and_rows_and_no_score(file):
    pytest.importorskip("lightning.pytorch")
    run = run_of(TABLE, "mine", module=f"{file}:Mine", last_epoch=2)
    (view,), seen = job.make_views(TABLE, [run]), run.recipe.parts["module"].code.seen
    seen.clear()
    (record,) = job.train_runs(TABLE, [run])
    x, y, rows = (torch.cat([batch[n] for batch in seen]).numpy() for n in range(3))
    assert sorted(rows) == sorted([*range(90)] * 2)
    np.testing.assert_array_equal(x, view.split.train.features[rows])
    np.testing.assert_array_equal(y, view.given[rows])
    assert set().union(*(batch[3] for batch in seen)) == {"train_loss", "rows/visits (mean)", "done"}
    first, *later = record.curves["train_loss"]
    assert later == [later[0]] * 3 != [first] * 3  # it stopped itself after two of four epochs
    gap = np.subtract(record.curves["train_acc"], record.curves["val_acc"])
    np.testing.assert_allclose(record.curves["gap"], gap)


def test_what_a_module_logs_reaches_the_store_and_displaces_no_result(store):
    config = {"name": "own", "datasets": ["sklearn:iris"], "models": [{"name": "mine", "module": "own.py:Mine"}]}
    result = truthgap.sweep(config, seeds=1, epochs=3)
    run = store.run(result.runs["run_id"][0])
    assert read_history(store, run, "done") == {1: 0, 2: 1, 3: 2}
    assert run.metrics["module.train_loss"] == 7 != run.metrics["train_loss"]
    assert [value for name, value in run.metrics.items() if name.startswith("rows_visits")] == [1]
    assert truthgap.sweep(config, seeds=1, epochs=3).n_trained == 0


def test_the_sharpness_aware_example_steps_by_the_gradient_at_the_worst_weights_nearby():
    learner, x, y, train = started(load_recipe(SAM, {"radius": 0.5, "batch_size": 70}), 1)
    before = {name: weights.requires_grad_() for name, weights in learner.state_of(0).items()}

    def gradient(weights):
        first, first_bias, second, second_bias = weights
        loss = cross_entropy((x @ first.T + first_bias).relu() @ second.T + second_bias, y)
        return torch.autograd.grad(loss, weights)

    here = gradient(list(before.values()))
    norm = sum(each.square().sum() for each in here).sqrt()
    there = gradient([weights + 0.5 * each / norm for weights, each in zip(before.values(), here, strict=True)])
    train()
    expected = {name: weights - 0.05 * each for (name, weights), each in zip(before.items(), there, strict=True)}
    torch.testing.assert_close(learner.state_of(0), expected)


def test_members_of_a_module_train_as_each_would_alone():
    x, y = TABLE.features.astype(np.float32), TABLE.true
    members = [Member(load_recipe(SAM), (seed,)) for seed in (0, 1)]
    both, alone = build_learner(members, 7, 3), build_learner(members[1:], 7, 3)
    fit(both, Rows([x[:40], x[40:90]]), [y[:40], y[40:90]], 2)
    fit(alone, Rows([x[40:90]]), [y[40:90]], 2)
    torch.testing.assert_close(both.state_of(1), alone.state_of(0), rtol=0, atol=0)


def test_a_module_whose_best_epoch_cannot_be_restored_gives_no_result(images):
    def trained(name):
        run = replace(run_of(images, "dense", epochs=3), recipe=load_recipe("mine", {"module": f"own.py:{name}"}))
        return job.train([run], job.make_views(images, [run]), "cpu")

    for name in ("Hidden", "Warming"):
        with refused("hidden_state"):
            trained(name)
    state = trained("Late").best.states[0]
    reloaded = LightningLearner([Member(load_recipe("mine", {"module": "own.py:Late"}), ())], images.shape, 3)
    reloaded.load_state_of(0, state)
    assert torch.equal(reloaded.state_of(0)["head.weight"], torch.as_tensor(state["head.weight"]))


def test_check_recipe_takes_modules_and_finds_the_shape_that_a_network_needs():
    truthgap.check_recipe(SAM, epochs=1)
    truthgap.check_recipe("mine", {"architecture": "own.py:for_mnist"}, epochs=1)
    with refused("user_code_failed"):
        truthgap.check_recipe("mine", {"architecture": "own.py:for_large"})
    truthgap.check_recipe("mine", {"architecture": "own.py:for_large"}, epochs=1, input_shape=(2, 40, 40))
    with pytest.raises(AssertionError, match="state_dict"):
        truthgap.check_recipe("mine", {"module": "own.py:Hidden"}, epochs=1)
    with refused("wrong_model_kind"):
        truthgap.check_recipe("mine", {"module": "own.py:for_mnist"})


def test_a_leaderboard_varies_a_modules_learning_rate_and_leaves_image_recipes_out_of_all():
    config = LeaderboardConfig(name="x", datasets=["bundled"], add=[{"name": "mine", "module": "own.py:Mine"}])
    methods = {method.name: method for method in make_methods(config, Path())}
    assert ("sop" in methods, "small_cnn" in methods) == (True, False)
    assert [recipe.value_of("lr") for recipe in methods["mine"].settings] == [0.05, 0.01581, 0.1581]


def test_timm_is_asked_for_the_datas_shape_and_a_saved_model_for_no_weights(monkeypatch):
    asked = []

    def create_model(name, **options):
        asked.append((name, options))
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 5))

    models = SimpleNamespace(get_pretrained_cfg=lambda _: None)
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(is_model=bool, models=models, create_model=create_model))
    recipe = load_recipe("theirs", {"architecture": "timm:resnet10t.c3_in1k", "pretrained": True})
    build_learner([Member(recipe.for_predicting(), ())], (1, 8, 8), 5)
    assert asked == [("resnet10t.c3_in1k", {"num_classes": 5, "in_chans": 1})]
    monkeypatch.setitem(sys.modules, "timm", None)
    with refused("missing_extra"):
        build_learner([Member(recipe, ())], (1, 8, 8), 5)
