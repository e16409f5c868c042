import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import blobs, dataset_of, run_of

from truthgap.base.errors import UserError
from truthgap.datasets.noise import Noise
from truthgap.models.layers import spectral_gap, wire
from truthgap.models.recipes import load_recipe
from truthgap.sweeps import train as job
from truthgap.sweeps.train import NoisyView, SeedView


def test_the_matched_gap_and_the_chosen_epochs_are_those_of_networks_trained_that_long():
    dataset, settings = dataset_of(blobs(600, spread=3)), {"seed": 1, "learning_rate": 0.01}
    runs = [run_of(dataset, epochs=epochs, **settings) for epochs in range(1, 9)]
    (record,), (view,) = job.train_runs(dataset, runs[-1:]), job.make_views(dataset, runs[-1:])
    learners = [job.train([run], [view], "cpu") for run in runs]

    def curve(part, labels):
        return np.array([np.mean(each.predictions(part.features)[0].argmax(axis=1) == labels) for each in learners])

    train, val, test = view.split.train, view.split.val, view.split.test
    noisy_val, true_val, true_test = curve(val, view.val_given), curve(val, val.true), curve(test, test.true)
    np.testing.assert_allclose(record.curves["matched_gap"], curve(train, view.given) - noisy_val)
    expected = true_test[[true_val.argmax(), noisy_val.argmax(), -1]]
    assert len(set(expected)) == 3
    assert [record.metrics[name] for name in ("test_acc_oracle", "test_acc_best", "test_acc")] == expected.tolist()


@pytest.mark.parametrize("noise", [Noise("symmetric", 0.3), Noise("pair", 0.2), Noise("symmetric", 0)])
def test_planted_noise_is_estimated_from_given_labels(noise):
    view = NoisyView(SeedView(dataset_of(blobs(3000)), 0), noise)
    assert view.estimated.rate == pytest.approx(noise.rate, abs=0.05)
    np.testing.assert_allclose(view.estimated.transition, view.told.transition, atol=0.1)


def test_a_run_says_whether_it_was_told_the_noise():
    dataset = dataset_of(blobs())
    runs = [run_of(dataset, "forward_correction", knows_noise=source) for source in ("told", "estimated")]
    told, estimated = job.train_runs(dataset, runs)
    assert (told.params["knows_noise"], estimated.params["knows_noise"]) == ("told", "estimated")
    assert "estimated_noise_rate" in estimated.metrics
    assert "estimated_noise_rate" not in told.metrics


@given(st.sampled_from(["expander", "random_regular"]), st.integers(1, 40), st.integers(1, 8), st.integers(0, 99))
def test_wiring_is_regular_both_ways_with_the_degree_capped(topology, width, degree, seed):
    wiring, capped = wire(topology, width, degree, np.random.default_rng(seed)), min(degree, width)
    assert all(len(set(inputs)) == capped for inputs in wiring)
    assert np.bincount(wiring.ravel()).tolist() == [capped] * width


def test_an_expander_has_a_wider_spectral_gap_than_a_random_graph():
    def gap(wiring):
        adjacency = np.zeros((30, 30))
        np.put_along_axis(adjacency, wiring, 1, axis=1)
        first, second, *_ = np.linalg.svd(adjacency, compute_uv=False)
        assert spectral_gap(wiring) == pytest.approx(first - second, abs=1e-4)
        return first - second

    expanders, randoms = (
        np.array([gap(wire(topology, 30, 3, np.random.default_rng(seed))) for seed in range(10)])
        for topology in ("expander", "random_regular")
    )
    assert expanders.mean() > randoms.mean() + 0.02


def test_parameters_and_multiply_accumulates_are_those_of_one_network():
    dataset = dataset_of(blobs())
    (pair,), (sparse,) = (job.train_runs(dataset, [run_of(dataset, r)]) for r in ("co_teaching", "sparse_residual"))
    assert (pair.params["macs"], pair.params["parameters"]) == (7 * 128 + 128 * 64 + 64 * 3, 9280 + 128 + 64 + 3)
    assert sparse.params["macs"] == 7 * 3 + 7 * 64 + 64 * 3


def test_a_diverged_member_is_marked_and_leaves_its_stack_mates_unharmed():
    dataset = dataset_of(blobs())
    good, bad = run_of(dataset, "sparse_residual"), run_of(dataset, "sparse_residual", alpha=3e38)
    diverged, beside = job.train_runs(dataset, [bad, good])
    assert diverged.diverged
    assert "aug_norm" not in diverged.metrics
    assert beside == job.train_runs(dataset, [good])[0]


def test_a_stack_that_overflows_the_device_is_halved(monkeypatch):
    dataset = dataset_of(blobs())
    runs = [run_of(dataset, seed=seed) for seed in range(5)]
    whole, fit = job.train_runs(dataset, runs), job.fit

    def fit_at_most_two(stack, *arguments):
        if len(stack.members) > 2:
            raise torch.OutOfMemoryError
        fit(stack, *arguments)

    monkeypatch.setattr(job, "fit", fit_at_most_two)
    assert job.train_runs(dataset, runs) == whole


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dence", {}, 'Did you mean "dense"'),
        ("sparse_residual", {"alfa": 1}, 'Did you mean "alpha"'),
        ("dense", {"alpha": 1}, 'has no setting "alpha"'),
        ("dense", {"rule": "coteaching"}, 'Did you mean "co_teaching"'),
        ("dense", {"learning_rate": -1}, "learning_rate: must be greater than 0"),
        ("dense", {"architecture": "nowhere:Net"}, "Cannot import"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(name, changes, message):
    with pytest.raises(UserError, match=message):
        load_recipe(name, changes)
