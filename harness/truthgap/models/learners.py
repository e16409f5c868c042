"""Build a recipe's learner, and try users' code out before anything trains."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from truthgap.base.errors import UserError, setting
from truthgap.base.hashing import generator
from truthgap.datasets.tensors import ChannelScaling, ScaledTensors, Shape, Tensors
from truthgap.models.compiled.losses import has_compiled_loss
from truthgap.models.compiled.stack import CompiledStack
from truthgap.models.estimators import Estimators
from truthgap.models.learner import Inputs, Learner, Member, make_rows
from truthgap.models.lightning_learner import LightningLearner
from truthgap.models.noise_knowledge import symmetric_noise
from truthgap.models.recipes import Recipe
from truthgap.models.single_run import SingleRun
from truthgap.models.stack import Stack
from truthgap.models.training import one_quiet_core
from truthgap.models.user_code import isolated_random_state, wrap_user_errors

ENGINES = ("compiled", "torch")
_TRIAL_IMAGES = 6


def chosen_engine(engine: str | None = None) -> str:
    """From the argument, else TRUTHGAP_ENGINE, else `compiled`."""
    chosen = engine or os.environ.get("TRUTHGAP_ENGINE") or "compiled"
    if chosen.lower() not in ENGINES:
        where = f"{setting('engine', capital=True)}" if engine else "TRUTHGAP_ENGINE"
        raise UserError(f'{where} must be compiled or torch, not "{chosen}".', "bad_setting")
    return chosen.lower()


def build_learner(members: Sequence[Member], inputs: int | Shape, n_classes: int, engine: str | None = None) -> Learner:
    """`inputs` is the number of features, or the shape of a row.

    Members of one `engine_mode` give the same results as each would alone.
    """
    recipe, shape = members[0].recipe, inputs if isinstance(inputs, tuple) else (inputs,)
    check_shape(recipe, shape)
    if recipe.is_estimator:
        return Estimators(members, n_classes)
    if recipe.is_module:
        return LightningLearner(members, shape, n_classes)
    if len(shape) > 1 or recipe.training.beyond_stacks:
        return SingleRun(members, shape, n_classes)
    return (CompiledStack if chosen_engine(engine) == "compiled" else Stack)(members, shape[0], n_classes)


def check_shape(recipe: Recipe, shape: Shape, dataset: str = "this data") -> None:
    if recipe.needs_images and len(shape) not in (2, 3):
        why = "augments" if recipe.training.augment else "has a network for"
        found = f"{shape[0]} features" if len(shape) == 1 else f"the shape {shape}"
        raise UserError(
            f'The recipe "{recipe.variant}" {why} images, and a row of {dataset} has {found}. Sweep it on images, '
            'such as {images: photos/} or {images: "cifar10n:worst", pixels: true}, or choose another recipe.',
            "needs_images",
            recipe=recipe.variant,
        )


def engine_mode(recipe: Recipe, engine: str) -> str:
    """How much of its training is compiled: whole `epochs`, `steps` around a rule's hooks, or nothing (`torch`).

    A stack takes the slowest mode of its members, which rounds differently. So only equal modes are stacked.
    """
    if engine == "torch" or not recipe.is_network or not recipe.stacks_with_others:
        return "torch"
    if has_compiled_loss(recipe):
        return "epochs"
    # Users' inputs may ask for their gradient, which hands the whole stack's step to torch.
    return f"steps of {recipe.settings}" if recipe.rule.own and recipe.rule_class.has("inputs") else "steps"


def has_epochs(recipe: Recipe) -> bool:
    return not recipe.is_estimator or Estimators([Member(recipe, ())], 2).has_epochs


def dry_run(recipe: Recipe, inputs: int | Shape, n_classes: int, epochs: int = 50) -> None:
    """One epoch on a few random rows, which raises the UserError that real training would."""
    shape = inputs if isinstance(inputs, tuple) else (inputs,)
    check_shape(recipe, shape)
    if not recipe.is_estimator and not recipe.has_user_code:
        return
    n_rows = max(45, 3 * n_classes) if len(shape) == 1 or recipe.is_estimator else _TRIAL_IMAGES
    rows = make_rows([_as_inputs(generator("try out").normal(size=(n_rows, *shape)).astype(np.float32))])
    given = [np.arange(n_rows) % n_classes]
    member = Member(recipe, ("try out",), symmetric_noise(0.2, n_classes))
    with isolated_random_state(0), wrap_user_errors(f'The recipe "{recipe.variant}" failed'):
        learner = build_learner([member], shape, n_classes, "torch")
        if isinstance(learner, Estimators):
            learner.dry_run(rows, given)
            return
        if isinstance(learner, LightningLearner):
            learner.start(rows, given, epochs)  # as many as there will be, since its schedules may count on them
            with one_quiet_core():
                learner.run(lambda _epoch: False)
        else:
            learner.start(rows, given, 1)
            learner.train_epoch(1)
        learner.logits(rows)


def _as_inputs(values: NDArray[np.float32]) -> Inputs:
    if values.ndim == 2:
        return values
    tensors, rows = Tensors(values.shape[1:], "float32", "", values), np.arange(len(values))
    return ScaledTensors(tensors, rows, ChannelScaling.fit(tensors, rows))
