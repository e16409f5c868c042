"""The contract that every recipe keeps, as a test that users can run on their own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.models.learners import dry_run
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.user_code import WriteToData
from truthgap.sweeps.plan import Run
from truthgap.sweeps.train import NoisyView, make_views, train

_ROWS, _FEATURES, _CLASSES = 150, 7, 3


def check_recipe(recipe: str | Path, settings: Mapping[str, Any] | None = None, *, epochs: int = 4) -> None:
    """Check on simulated data that a recipe's runs repeat, are independent, change no data and see no true label.

    Parameters
    ----------
    recipe
        A shipped recipe's name, or the path of a recipe file.
    settings
        Changes to it, such as `{"rule": "my_loss.py:gce"}`.
    epochs
        How long to train. Raise it past any warm-up of your method.

    Raises
    ------
    AssertionError
        Says which promise is broken, and the usual cause.
    UserError
        If the recipe cannot train at all.

    Examples
    --------
    >>> truthgap.check_recipe("dense", {"rule": "gce"})
    """
    chosen, dataset = load_recipe(recipe, settings), _simulated()
    try:
        dry_run(chosen, _FEATURES, _CLASSES)
        _check_promises(chosen, dataset, epochs)
    except RuntimeError as error:  # from torch's backward pass, which runs outside the user's code
        raise UserError(f'The recipe "{chosen.variant}" cannot train: {error}', "user_code_failed") from error
    except WriteToData as error:
        raise AssertionError(str(error)) from error


def _check_promises(chosen: Recipe, dataset: Dataset, epochs: int) -> None:
    """Train the recipe several times, changing only what must make no difference."""
    run = Run(dataset.name, dataset.content_hash, chosen, Noise("pair", 0.3), 1, epochs)
    probe = make_views(dataset, [run])[0].split.test.features

    def outcome(runs: list[Run], views: list[NoisyView] | None = None) -> np.ndarray:
        trained = train(runs, views or make_views(dataset, runs), "cpu")
        return trained.predictions(probe)[runs.index(run)]

    def require(other: np.ndarray, promise: str) -> None:
        if not np.allclose(alone, other, rtol=0, atol=1e-6):
            raise AssertionError(f'The recipe "{chosen.variant}" {promise}')

    alone = outcome([run])
    if not np.isfinite(alone).all():
        raise AssertionError(f'The recipe "{chosen.variant}" diverges: its predictions are not finite.')
    require(
        outcome([run]),
        "does not repeat: the same run gave two results. Draw random numbers from self.generator (a rule) or "
        "random_state (an estimator), and keep no state in the class or the module.",
    )
    if chosen.stacks_with_others:
        others = [replace(run, seed=seed, noise=Noise("symmetric", 0.2)) for seed in (0, 2)]
        require(
            outcome([others[0], run, others[1]]),
            "is not independent: a run changed when others trained beside it. Draw random numbers from "
            "self.generator, not from torch's own, and keep no state in the class or the module.",
        )
    require(outcome([run], [_with_wrong_truth(make_views(dataset, [run])[0])]), "saw true labels or held-out rows.")


def _simulated() -> Dataset:
    rng, true = generator("contract"), np.arange(_ROWS) % _CLASSES
    features = 2 * rng.normal(size=(_CLASSES, _FEATURES))[true] + rng.normal(size=(_ROWS, _FEATURES))
    names, classes = [f"x{n}" for n in range(_FEATURES)], [str(label) for label in range(_CLASSES)]
    return Dataset("simulated", "simulated", features, np.ones(_FEATURES, bool), names, true, classes, np.arange(_ROWS))


def _with_wrong_truth(view: NoisyView) -> NoisyView:
    """Only the training rows and their given labels stay as they were."""
    split = view.split
    split.train = replace(split.train, true=np.zeros_like(split.train.true))
    split.val, split.test = (
        replace(part, features=-part.features, true=np.zeros_like(part.true)) for part in (split.val, split.test)
    )
    view.val_given = np.zeros_like(view.val_given)
    return view
