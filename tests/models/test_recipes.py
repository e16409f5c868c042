"""The contract that every shipped recipe keeps."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from plain import Block, PlainModule
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler
from toys import blobs, dataset_of, run_of, tabular_recipes

import truthgap
from truthgap.base.config import BUILTIN, builtin_names, read_yaml
from truthgap.base.hashing import generator
from truthgap.datasets.noise import Noise, transition_matrix
from truthgap.models.layers import Linear, Residual
from truthgap.models.learner import Member, Rows
from truthgap.models.model_file import read_model
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import load_recipe, missing_extra
from truthgap.models.stack import Stack
from truthgap.models.training import fit
from truthgap.sweeps import train as job
from truthgap.sweeps.train import NoisyView, SeedView

RELEASED_RECIPES = read_yaml(BUILTIN / "configs" / "methods.yaml")["models"]
every_recipe = pytest.mark.parametrize("recipe", [name for name in builtin_names("models") if not missing_extra(name)])
with_plain_twin = pytest.mark.parametrize("recipe", RELEASED_RECIPES)

DATASET = dataset_of(blobs())
# Not symmetric, so that a transposed matrix would show; exact in float32.
NOISE = NoiseKnowledge(0.375, transition_matrix("pair", 0.375, 3))


def plain_copy(recipe, stack, member):
    """A torch.nn model that starts from the member's weights."""
    plain = PlainModule(recipe, 7, 3, NOISE.rate, NOISE.transition).double()
    stacked = [layer for layer in stack.networks.layers if isinstance(layer, Linear | Residual)]
    for index, network in zip(torch.nonzero(stack.owners == member).flatten(), plain.networks, strict=True):
        own = [layer for layer in network if not isinstance(layer, torch.nn.ReLU)]
        for source, layer in zip(stacked, own, strict=True):
            if isinstance(layer, Block):
                layer.weight.data = source.branch.weight[index].detach().double().clone()
                layer.wiring = source.branch.wiring[index] if layer.wiring is not None else None
            else:
                layer.weight.data = source.weight[index].detach().double().clone()
                layer.bias.data = source.bias[index, :, 0].detach().double().clone()
    return plain


def train_plain(plain, x, y, orders):
    optimizer = plain.configure_optimizers()
    for epoch, order in enumerate(orders, 1):
        for batch in torch.as_tensor(order).split(32):
            optimizer.zero_grad()
            plain.loss(x[batch], y[batch], epoch).backward()
            optimizer.step()


@with_plain_twin
def test_a_member_equals_a_plain_torch_model_trained_alone(recipe):
    rng = np.random.default_rng(0)
    xs, ys = [rng.normal(size=(70, 7)) for _ in range(3)], [rng.integers(3, size=70) for _ in range(3)]
    stack = Stack([Member(load_recipe(recipe), (seed,), NOISE) for seed in range(3)], 7, 3)
    plain, x = plain_copy(recipe, stack, 1), torch.tensor(xs[1])
    untrained = plain(x).detach()

    fit(stack, Rows(xs), ys, epochs=12)
    order = generator(1, "order")
    train_plain(plain, x, torch.tensor(ys[1]), [order.permutation(70) for _ in range(12)])

    assert (plain(x) - untrained).abs().max() > 0.05
    torch.testing.assert_close(stack.logits(Rows(xs))[1].T, plain(x), rtol=0, atol=1e-7)


def soon_warm(recipe):
    """The settings with which three epochs get past any warm-up, and are quick."""
    if recipe == "catboost":
        return {"n_estimators": 9}
    if recipe in ("auto", "random_forest"):
        return {"n_trees" if recipe == "auto" else "n_estimators": 10}
    if recipe == "small_cnn":
        return {"channels": [4]}
    return {"warmup_epochs": 1} if "warmup_epochs" in load_recipe(recipe).settings else {}


@every_recipe
def test_every_shipped_recipe_keeps_the_public_contract(recipe):
    truthgap.check_recipe(recipe, soon_warm(recipe), epochs=3)


def test_a_search_space_follows_its_settings_and_is_outside_the_hash():
    searched = run_of(DATASET, "mixup", search={"alpha": [1, 2], "l2": [0, 1]})
    assert searched.hash == run_of(DATASET, "mixup").hash
    assert searched.recipe.changed({"rule": "gce"}).search == {"l2": [0, 1]}
    assert list(searched.recipe.changed({"architecture": "sparse_residual"}).search) == ["rule.alpha", "l2"]
    with pytest.raises(truthgap.UserError, match='Did you mean "alpha"'):
        load_recipe("mixup", {"search": {"alhpa": [1, 2]}})


@every_recipe
def test_a_shipped_search_space_holds_the_default_and_does_not_search_for_the_noise(recipe):
    shipped = load_recipe(recipe)
    assert bool(shipped.search) == (recipe not in ("auto", "majority"))  # which have nothing to choose
    assert not shipped.search.keys() & {"knows_noise", "forget_rate"}
    for key, span in shipped.search.items():
        default = shipped.value_of(key)
        if "values" in span:
            assert default in span["values"]
        elif key != "l2" or default:  # a logarithmic range cannot reach 0
            low, high = span if isinstance(span, list) else (span["low"], span["high"])
            assert low <= default <= high


def test_only_a_recipe_marked_told_is_handed_the_true_noise(monkeypatch):
    def hand_over(members, *_):
        raise InterruptedError(members)

    recipes = [load_recipe(name) for name in builtin_names("models")]
    recipes += [each.changed({"knows_noise": "estimated"}) for each in recipes if each.needs_noise]
    runs = [replace(run_of(DATASET), recipe=each) for each in recipes]
    views = job.make_views(DATASET, runs)
    monkeypatch.setattr(job, "build_learner", hand_over)
    with pytest.raises(InterruptedError) as handed:
        job.train(runs, views, "cpu")
    estimate = truthgap.estimate_noise(views[0].split.train.features, views[0].given, 3).rate
    assert estimate != 0.4
    for member in handed.value.args[0]:
        expected = {"told": 0.4, "estimated": estimate, None: None}[member.recipe.settings.get("knows_noise")]
        assert (member.noise and member.noise.rate) == expected, member.recipe.variant


def far_settings(recipe):
    """The upper end of its search space, but for the learning rate, which a stack shares."""
    spans = {key: span for key, span in recipe.search.items() if key != "learning_rate"}
    return {k: s[-1] if isinstance(s, list) else s.get("high") or s["values"][-1] for k, s in spans.items()}


def test_a_run_is_the_same_to_the_bit_alone_and_among_other_rules():
    stacks = defaultdict(list)
    for name in tabular_recipes():
        if not (recipe := load_recipe(name)).is_estimator:  # which shares no arithmetic
            other = run_of(DATASET, name, 0, ("pair", 0.2), **far_settings(recipe))
            stacks[recipe.stack_key] += [other, run_of(DATASET, name, 1, **soon_warm(name))]
    for runs in stacks.values():
        for run, stacked in zip(runs[1::2], job.train_runs(DATASET, runs, save_models=True)[1::2], strict=True):
            (alone,) = job.train_runs(DATASET, [run], save_models=True)
            assert replace(stacked, files={}) == replace(alone, files={})
            saved = (read_model(record.files["model/model.npz"], "").fitted for record in (stacked, alone))
            np.testing.assert_array_equal(*(each.predict_proba(DATASET.features, "last") for each in saved), run.name)


@with_plain_twin
def test_a_plain_trainer_fits_the_recipe_as_torch_would(recipe, tmp_path):
    view = NoisyView(SeedView(DATASET, 0), Noise("pair", 0.375))
    x, y = torch.tensor(view.split.train.features).double(), torch.tensor(view.given)
    module = truthgap.RecipeModule(recipe, 7, 3, transition=NOISE.transition).double()
    plain = plain_copy(recipe, module.stack, 0)
    gaps, loader = truthgap.GapCallback(), DataLoader(TensorDataset(x, y), batch_size=32)
    trainer = pl.Trainer(
        max_epochs=3,
        callbacks=[gaps],
        default_root_dir=tmp_path,
        enable_progress_bar=False,
        logger=False,
        precision="64-true",
        accelerator="cpu",
    )
    trainer.fit(module, loader, loader)
    train_plain(plain, x, y, [np.arange(len(y))] * 3)

    torch.testing.assert_close(module(x), plain(x), rtol=0, atol=1e-7)
    # Both loaders hold the same rows, so any gap would come from measuring with different weights.
    np.testing.assert_allclose(gaps.gap, [0, 0, 0], atol=1e-6)
    loaded = truthgap.RecipeModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded(x).double(), module(x), rtol=0, atol=1e-4)


@pytest.mark.parametrize("loading", ["weighted", "drop_last"])
def test_a_modules_rule_sees_every_row_in_its_place_whatever_the_loader_draws(loading, monkeypatch):
    x, y = torch.randn(50, 7), torch.arange(50) % 3
    module, seen = truthgap.RecipeModule("dividemix", 7, 3, given=y), []
    monkeypatch.setattr(module.stack, "after_epoch", lambda rows, epoch: seen.append(rows.of(0)))
    how = (
        {"sampler": WeightedRandomSampler(y + 1.0, 50)}
        if loading == "weighted"
        else {"drop_last": True, "shuffle": True}
    )
    trainer = pl.Trainer(max_epochs=1, barebones=True)
    trainer.fit(module, DataLoader(TensorDataset(x, y, torch.arange(50)), 16, **how))
    np.testing.assert_array_equal(seen[0], x)


def test_a_fit_prints_no_banner_beside_the_package_lightning(monkeypatch):
    pytest.importorskip("lightning.pytorch")
    from lightning_utilities.core import rank_zero

    said = []
    monkeypatch.setattr(rank_zero.log, "callHandlers", said.append)
    truthgap.RobustClassifier(epochs=1).fit(DATASET.features, DATASET.true)
    assert said == []
