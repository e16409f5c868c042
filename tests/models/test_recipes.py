"""The contract that every shipped recipe keeps."""

import io
from dataclasses import replace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from plain import Block, PlainModule
from torch.utils.data import DataLoader, TensorDataset
from toys import blobs, dataset_of, run_of

import truthgap
from truthgap.datasets.noise import Noise, transition_matrix
from truthgap.declarations import shipped_names
from truthgap.hashing import generator
from truthgap.models.layers import Linear, Residual
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import load_recipe
from truthgap.models.rows import Rows
from truthgap.models.stack import Member, Stack
from truthgap.models.training import fit_stack
from truthgap.sweeps import job
from truthgap.sweeps.views import NoisyView, SeedView

pytestmark = pytest.mark.parametrize("recipe", shipped_names("models"))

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


def test_a_member_equals_a_plain_torch_model_trained_alone(recipe):
    rng = np.random.default_rng(0)
    xs, ys = [rng.normal(size=(70, 7)) for _ in range(3)], [rng.integers(3, size=70) for _ in range(3)]
    stack = Stack([Member(load_recipe(recipe), (seed,), NOISE) for seed in range(3)], 7, 3)
    plain, x = plain_copy(recipe, stack, 1), torch.tensor(xs[1])
    untrained = plain(x).detach()

    fit_stack(stack, Rows(xs), ys, epochs=12)
    order = generator(1, "order")
    train_plain(plain, x, torch.tensor(ys[1]), [order.permutation(70) for _ in range(12)])

    assert (plain(x) - untrained).abs().max() > 0.05
    torch.testing.assert_close(Rows(xs).logits(stack)[1].T, plain(x), rtol=0, atol=1e-7)


def test_a_run_is_the_same_alone_and_in_a_stack(recipe):
    run = run_of(DATASET, recipe, seed=1)
    kin = [name for name in shipped_names("models") if load_recipe(name).stack_key == run.recipe.stack_key]
    mates = [run_of(DATASET, name, seed, ("pair", 0.2)) for name in kin for seed in (0, 1, 2)]
    (alone,) = job.train_runs(DATASET, [run], save_models=True)  # so that weights are compared too, bit for bit
    for place in (0, 2, len(mates)):
        stacked = job.train_runs(DATASET, [*mates[:place], run, *mates[place:]], save_models=True)[place]
        assert replace(stacked, files={}) == replace(alone, files={})
        weights = (torch.load(io.BytesIO(record.files["model.pt"]))["weights"] for record in (stacked, alone))
        torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_no_true_label_or_held_out_row_reaches_training(recipe, monkeypatch):
    """With the split and the given labels held fixed, spoiling all else leaves the weights as they were."""
    run = run_of(DATASET, recipe)
    weights = []

    def keep_weights(stack, *arguments):
        fit_stack(stack, *arguments)
        weights.append(stack.weights_of(0))

    monkeypatch.setattr(job, "fit_stack", keep_weights)
    (honest,) = job.train_runs(DATASET, [run])

    features = np.full_like(DATASET.features, 1e3)
    train_rows = SeedView(DATASET, 0).train.rows
    features[train_rows] = DATASET.features[train_rows]

    def with_wrong_truth(split, noise):
        view = NoisyView(split, noise)
        for part in ("train", "val", "test"):
            setattr(split, part, replace(getattr(split, part), true=np.zeros_like(getattr(split, part).true)))
        return view

    monkeypatch.setattr(job, "NoisyView", with_wrong_truth)
    (spoiled,) = job.train_runs(replace(DATASET, features=features), [run])

    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    assert spoiled.curves["train_acc"] == honest.curves["train_acc"]
    assert spoiled.curves["val_acc"] != honest.curves["val_acc"]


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
