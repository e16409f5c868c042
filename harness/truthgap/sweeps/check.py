"""The contract that every recipe keeps, as a test that users can run on their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise
from truthgap.datasets.tensors import ScaledTensors, Shape, Tensors
from truthgap.models.learner import Inputs, make_rows
from truthgap.models.learners import build_learner, dry_run
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.user_code import WriteToData
from truthgap.sweeps.plan import Run
from truthgap.sweeps.train import NoisyView, make_views, train

_ROWS, _IMAGES = 150, 45
_USUAL_SHAPES = ((7,), (3, 32, 32), (1, 28, 28))  # a table, CIFAR and MNIST


def check_recipe(
    recipe: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    epochs: int = 4,
    input_shape: Sequence[int] | None = None,
    n_classes: int = 3,
) -> None:
    """Check on simulated data that a recipe's runs repeat, are independent, change no data and see no true label.

    Parameters
    ----------
    recipe
        A shipped recipe's name, or the path of a recipe file.
    settings
        Changes to it, such as `{"rule": "my_loss.py:gce"}`.
    epochs
        How long to train. Raise it past any warm-up of your method.
    input_shape
        Of one row, such as `(3, 64, 64)`. By default the first that the recipe can train on, of 7 features, and images
        of 3 x 32 x 32 and 1 x 28 x 28.
    n_classes
        The number of classes.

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
    chosen = load_recipe(recipe, settings)
    shapes = [tuple(map(int, input_shape))] if input_shape else _USUAL_SHAPES[chosen.needs_images :]
    try:
        _check_promises(chosen, _simulated(_first_that_trains(chosen, shapes, n_classes, epochs), n_classes), epochs)
    except RuntimeError as error:  # from torch's backward pass, which runs outside the user's code
        raise UserError(f'The recipe "{chosen.variant}" cannot train: {error}', "user_code_failed") from error
    except WriteToData as error:
        raise AssertionError(str(error)) from error
    except UserError as error:
        if error.code != "hidden_state":
            raise
        raise AssertionError(str(error)) from error


def _first_that_trains(chosen: Recipe, shapes: Sequence[Shape], n_classes: int, epochs: int) -> Shape:
    errors = []
    for shape in shapes:
        try:
            dry_run(chosen, shape, n_classes, epochs)
        except WriteToData:
            raise
        except UserError as error:
            if error.code == "hidden_state":  # it did train
                raise
            errors.append(error)
        else:
            return shape
    takes_shape = chosen.is_module or (chosen.is_network and chosen.architecture.own)
    if len({str(error) for error in errors}) == 1 or not takes_shape:
        raise errors[0]
    causes = "".join(f"\nOn rows of the shape {shape}: {error}" for shape, error in zip(shapes, errors, strict=True))
    raise UserError(
        f'The recipe "{chosen.variant}" cannot train. If it needs another shape, pass input_shape.{causes}',
        errors[0].code,
        **errors[0].fields,
    )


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

    trained = train([run], make_views(dataset, [run]), "cpu")
    (alone,) = trained.predictions(probe)
    if not np.isfinite(alone).all():
        raise AssertionError(f'The recipe "{chosen.variant}" diverges: its predictions are not finite.')
    require(
        outcome([run]),
        "does not repeat: the same run gave two results. Draw random numbers from self.generator (a rule) or "
        "random_state (an estimator), and keep no state in the class or the module.",
    )
    if chosen.is_module:
        fresh = build_learner(trained.learner.members, dataset.shape, len(dataset.classes))
        fresh.load_state_of(0, trained.learner.state_of(0))
        require(
            fresh.probabilities(make_rows([probe]))[0],
            "predicts with more than its state_dict, so neither its best epoch nor a saved model would be right. "
            "Keep all that `forward` uses in parameters and buffers that `__init__` makes.",
        )
    if chosen.stacks_with_others and not dataset.tensors:
        others = [replace(run, seed=seed, noise=Noise("symmetric", 0.2)) for seed in (0, 2)]
        require(
            outcome([others[0], run, others[1]]),
            "is not independent: a run changed when others trained beside it. Draw random numbers from "
            "self.generator, not from torch's own, and keep no state in the class or the module.",
        )
    require(outcome([run], [_with_wrong_truth(make_views(dataset, [run])[0])]), "saw true labels or held-out rows.")


def _simulated(shape: Shape, n_classes: int) -> Dataset:
    n_rows, width = max(_ROWS if len(shape) == 1 else _IMAGES, 5 * n_classes), prod(shape)
    rng, true = generator("contract"), np.arange(n_rows) % n_classes
    features = 2 * rng.normal(size=(n_classes, width))[true] + rng.normal(size=(n_rows, width))
    tensors = None
    if len(shape) > 1:
        tensors = Tensors(shape, "float32", "simulated", features.astype(np.float32).reshape(n_rows, *shape))
        features, width = features[:, :0], 0
    names, classes = [f"x{n}" for n in range(width)], [str(label) for label in range(n_classes)]
    numeric, rows = np.ones(width, bool), np.arange(n_rows)
    return Dataset("simulated", "simulated", features, numeric, names, true, classes, rows, tensors=tensors)


def _negated(inputs: Inputs) -> Inputs:
    if isinstance(inputs, ScaledTensors):
        return replace(inputs, scaling=replace(inputs.scaling, scale=-inputs.scaling.scale))
    return -inputs


def _with_wrong_truth(view: NoisyView) -> NoisyView:
    """Only the training rows and their given labels stay as they were."""
    split = view.split
    split.train = replace(split.train, true=np.zeros_like(split.train.true))
    split.val, split.test = (
        replace(part, features=_negated(part.features), true=np.zeros_like(part.true))
        for part in (split.val, split.test)
    )
    view.val_given = np.zeros_like(view.val_given)
    return view
