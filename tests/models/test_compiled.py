"""Torch is the definition: every compiled piece is held to the same stack trained by torch."""

import multiprocessing
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from toys import blobs, config, dataset_of, run_of, tabular_recipes

import truthgap
from truthgap.analyses.learning_models import compiled_learners
from truthgap.base import compiling
from truthgap.datasets.noise import transition_matrix
from truthgap.models.compiled import cache, vectors
from truthgap.models.compiled.layout import LANES, TILE
from truthgap.models.compiled.losses import has_compiled_loss
from truthgap.models.compiled.networks import likeliest_classes
from truthgap.models.compiled.vectors import address, multiply
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import load_recipe
from truthgap.sweeps import train

NETWORKS = [name for name in tabular_recipes() if not load_recipe(name).is_estimator]
COMPILED_LOSSES = [name for name in NETWORKS if has_compiled_loss(load_recipe(name))]
# So that three epochs reach every stage of a rule, and no weight is 1, where leaving it out would not show.
BRISK = {"warmup_epochs": 1, "ramp_epochs": 2, "decay": 0.6, "nce_weight": 1.7, "rce_weight": 0.6, "alpha": 0.8}
OWN = """
import torch
import truthgap
from torch.nn.functional import cross_entropy

def squared(logits, labels):
    return cross_entropy(logits, labels, reduction="none") ** 2

class Scales(truthgap.Rule):
    def start(self, setup):
        self.scales = torch.nn.Parameter(torch.ones(setup.n_features))

    def inputs(self, batch):
        return batch.features * (self.scales if batch.epoch > 1 else 1)

    def loss(self, logits, batch):
        return squared(logits, batch.labels)

def network(n_features, n_classes):
    return torch.nn.Linear(n_features, n_classes)
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)


def brisk(name, **changes):
    recipe = load_recipe(name, changes)
    return recipe.changed({key: value for key, value in BRISK.items() if key in recipe.settings})


def trained(engine, recipes, counts=(75, 75), n_features=37, n_classes=5, epochs=3, scale=1, weighted=False):
    """A member for each of `counts`, with the recipes in turn. Returns the stack and its rows."""
    rng = np.random.default_rng(0)
    rows = Rows([(scale * rng.normal(size=(n, n_features))).astype(np.float32) for n in counts])
    given = [rng.integers(n_classes, size=n) for n in counts]
    members = []
    for seed, count in enumerate(counts):
        rate = 0.25 + seed / 8
        noise = NoiseKnowledge(rate, transition_matrix("pair", rate, n_classes))
        members.append(Member(recipes[seed % len(recipes)], (seed,), noise, rng.random(count) if weighted else None))
    stack = build_learner(members, n_features, n_classes, engine)
    stack.start(rows, given, epochs)
    for epoch in range(1, epochs + 1):
        stack.train_epoch(epoch)
    return stack, rows


def assert_as_torch(recipes, engine="compiled", **sizes):
    """Adam's steps hide the size of a gradient, so its running mean is compared too: after one step, a tenth of it."""
    (ours, rows), (defined, _) = (trained(each, recipes, **sizes) for each in ("compiled", "torch"))
    assert (ours.engine, defined.engine) == (engine, "torch")
    slots, means = {slot.parameter: slot for slot in defined._optimizer._slots}, torch.from_numpy(ours._training.mean)
    for own, wanted in zip(ours.networks.parameters(), defined.networks.parameters(), strict=True):
        mean = slots[wanted].mean.flatten()[: wanted.numel()].view_as(wanted)
        largest = float(mean.abs().max())
        assert largest > 0
        own_mean = means.as_strided(own.shape, own.stride(), own.storage_offset())
        torch.testing.assert_close(own_mean, mean, rtol=0, atol=2e-4 * largest)
    if sizes.get("epochs") != 1:  # a first step is of the full size even where the gradient is rounding alone
        torch.testing.assert_close(ours.state_dict(), defined.state_dict(), rtol=0, atol=2e-5)
        torch.testing.assert_close(ours.logits(rows), defined.logits(rows), rtol=0, atol=5e-5)


@pytest.mark.parametrize("scale", [1, 300])  # the second makes the networks sure, and reaches the losses' floors
@pytest.mark.parametrize("name", COMPILED_LOSSES)
def test_a_gradient_is_that_of_autograd(name, scale):
    assert_as_torch([brisk(name, hidden=[33, 9])], counts=(21, 21), epochs=1, scale=scale)


@pytest.mark.parametrize(("batch_size", "weighted"), [(32, False), (45, True)])
@pytest.mark.parametrize("name", NETWORKS)
def test_weights_and_state_are_torchs_after_epochs_with_a_short_last_batch(name, batch_size, weighted):
    assert_as_torch([brisk(name, hidden=[33, 9], batch_size=batch_size)], counts=(75, 83), weighted=weighted)


@pytest.mark.parametrize(
    ("name", "changes", "sizes"),
    [
        ("dense", {"hidden": []}, {"n_features": 1, "n_classes": 2}),
        ("dense", {"hidden": [64, 32, 1, 7], "batch_size": 1}, {"counts": (5, 5), "n_features": 32}),
        ("dense", {"hidden": [3], "batch_size": 10_000}, {"counts": (97, 97), "n_classes": 131}),
        ("dense_residual", {"hidden": []}, {"n_features": 65}),
        ("sparse_residual", {"degree": 40}, {"n_features": 2}),
        ("sparse_residual", {"width": 41, "degree": 7, "hidden": [5], "batch_size": 70}, {}),
        ("sparse_residual", {"width": 8, "hidden": [], "rule": "jocor"}, {"n_classes": 33}),
    ],
)
def test_odd_shapes_train_as_in_torch(name, changes, sizes):
    recipe = load_recipe(name, changes)
    assert_as_torch([recipe, recipe.changed({"l2": 0.1})], **sizes)


def test_members_keep_their_own_rules_and_settings():
    changes = [{"rule": "co_teaching"}, {"rule": "gce", "q": 0.3, "alpha": 1}, {"rule": "gce", "l2": 0.1}]
    assert_as_torch([load_recipe("sparse_residual", each) for each in changes], counts=(40, 40, 40))


@pytest.mark.parametrize("rule", ["elr", "jocor", "volminnet"])
@pytest.mark.parametrize("name", ["dense", "dense_residual", "sparse_residual_wide"])
def test_a_diverged_member_leaves_no_trace_in_the_memory_that_it_shares_with_the_next(name, rule):
    recipe = load_recipe(name, {"rule": rule, "hidden": [9]})
    (beside, rows), (usual, _) = (trained("compiled", [recipe.changed({"l2": l2}), recipe]) for l2 in (1e300, 0))
    assert beside.logits(rows)[0].isnan().all()
    assert beside.logits(rows)[1].equal(usual.logits(rows)[1])


@pytest.mark.usefixtures("own_code")
def test_a_users_loss_runs_between_compiled_passes():
    recipes = [load_recipe("sparse_residual_wide", {"rule": "own_parts.py:squared", "l2": l2}) for l2 in (0, 0.1)]
    assert_as_torch(recipes)


@pytest.mark.usefixtures("own_code")
def test_what_cannot_be_compiled_is_left_to_torch_and_tagged_so():
    assert_as_torch([load_recipe("dense", {"rule": "own_parts.py:Scales", "l2": 0.1})], engine="torch")
    dataset = dataset_of(blobs())
    runs = [run_of(dataset, rule=f"own_parts.py:{name}") for name in ("squared", "Scales")] + [run_of(dataset)]
    together = train.train_runs(dataset, runs)
    assert together == [train.train_runs(dataset, [run])[0] for run in runs]
    others = [run_of(dataset, architecture="own_parts.py:network"), run_of(dataset, "logistic")]
    records = together + [train.train_runs(dataset, [run])[0] for run in others]
    engines = ["compiled", "torch", "compiled", "torch", "scikit-learn"]
    assert [record.tags["truthgap.engine"] for record in records] == engines


def test_predicted_classes_are_torchs_with_ties_and_a_lone_infinity():
    logits = torch.randint(4, (3, 7, 45), generator=torch.Generator().manual_seed(0)).float()
    logits[1, -1, -1] = -torch.inf
    classes, finite = likeliest_classes(logits)
    np.testing.assert_array_equal(classes, logits.max(dim=1).indices)
    assert finite.tolist() == [True, False, True]


def test_sizes_that_do_not_fit_never_reach_the_compiled_code():
    stack, rows = trained("compiled", [load_recipe("dense")], epochs=1)
    with pytest.raises(ValueError, match="for networks that take 37"):
        stack.logits(Rows([np.zeros((3, 36), np.float32)] * 2))
    with pytest.raises(ValueError, match="not one of the classes"):
        build_learner(stack.members, 37, 5).start(rows, [np.full(75, 5)] * 2, 1)


def test_the_engine_is_a_choice_that_changes_no_hash(store, monkeypatch):
    def engines():
        return [run.tags["truthgap.engine"] for run in store.search([store.experiment("toy")], kind="run")]

    monkeypatch.setenv("TRUTHGAP_ENGINE", "torch")
    truthgap.sweep(config(seeds=1))
    assert truthgap.sweep(config(seeds=2), engine="compiled").n_trained == 1
    assert engines() == ["torch", "compiled"]
    with pytest.raises(truthgap.UserError, match="must be compiled or torch"):
        truthgap.sweep(config(), engine="numba")


def test_the_cache_is_the_first_folder_that_can_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr("truthgap.analyses.learning_models._SIGNATURE", None)  # so it would compile only if called
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(compiling, "user_cache_path", lambda _: tmp_path / "file")
    monkeypatch.setenv("TRUTHGAP_CACHE", str(tmp_path / "data"))
    assert cache.folder.__wrapped__().is_relative_to(tmp_path / "data")
    assert Path(compiled_learners.__wrapped__().stats.cache_path).is_relative_to(tmp_path / "data")
    monkeypatch.delenv("TRUTHGAP_CACHE")
    assert cache.folder.__wrapped__() is None
    assert compiled_learners.__wrapped__().stats.cache_path is None


@pytest.fixture
def smallest_kernel(tmp_path, monkeypatch):
    """An empty cache, and only the kernel that compiles in a second. Returns what fetches it as a new process would."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache, "Kernels", dict)
    signature = cache._signatures()["run_likeliest"]
    monkeypatch.setattr(cache, "_signatures", lambda: {"run_likeliest": signature})
    return lambda: cache.kernels.__wrapped__()["run_likeliest"]


def test_processes_that_start_together_compile_once_and_outside_the_installation(smallest_kernel, tmp_path, capfd):
    processes = [multiprocessing.get_context("fork").Process(target=smallest_kernel) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert smallest_kernel().stats.cache_hits
    assert capfd.readouterr().err.count("Compiling") == 1
    assert list(tmp_path.glob("*.nbc"))
    assert not list(Path(truthgap.__file__).parent.rglob("*.nb[ci]"))


def test_a_damaged_cache_is_mended_and_none_at_all_is_only_slow(smallest_kernel, tmp_path, monkeypatch, capsys):
    smallest_kernel()
    (file,) = tmp_path.glob("*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert not smallest_kernel().stats.cache_hits
    assert smallest_kernel().stats.cache_hits
    monkeypatch.setattr(cache, "folder", lambda: None)
    assert smallest_kernel().signatures
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("register", [4, 8, 16])
def test_products_and_transposes_are_right_for_registers_of_every_width(register, monkeypatch):
    monkeypatch.setattr(vectors, "REGISTER", register)
    transpose = vectors.inner(vectors.transpose.py_func)

    @numba.njit
    def multiply_by_transposed(a, b, turned, product):
        transpose(address(turned, 0), LANES, address(b, 0), LANES)
        multiply(address(product, 0), LANES, address(a, 0), LANES, 1, address(turned, 0), LANES, LANES)

    rng = np.random.default_rng(0)
    a, b, turned, product = (rng.integers(9, size=(n, LANES)).astype(np.float32) for n in (TILE, LANES, LANES, TILE))
    multiply_by_transposed(a, b, turned, product)
    np.testing.assert_array_equal(product, a @ b.T)
