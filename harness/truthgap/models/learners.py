"""Build a recipe's learner, and try users' code out before anything trains."""

import os
from collections.abc import Sequence

import numpy as np

from truthgap.base.errors import UserError, setting
from truthgap.base.hashing import generator
from truthgap.models.compiled.losses import has_compiled_loss
from truthgap.models.compiled.stack import CompiledStack
from truthgap.models.estimators import Estimators
from truthgap.models.learner import Learner, Member, Rows
from truthgap.models.noise_knowledge import symmetric_noise
from truthgap.models.recipes import Recipe
from truthgap.models.stack import Stack
from truthgap.models.user_code import isolated_random_state, wrap_user_errors

ENGINES = ("compiled", "torch")


def chosen_engine(engine: str | None = None) -> str:
    """From the argument, else TRUTHGAP_ENGINE, else `compiled`."""
    chosen = engine or os.environ.get("TRUTHGAP_ENGINE") or "compiled"
    if chosen.lower() not in ENGINES:
        where = f"{setting('engine', capital=True)}" if engine else "TRUTHGAP_ENGINE"
        raise UserError(f'{where} must be compiled or torch, not "{chosen}".', "bad_setting")
    return chosen.lower()


def build_learner(members: Sequence[Member], n_features: int, n_classes: int, engine: str | None = None) -> Learner:
    """Members of one `engine_mode` give the same results as each would alone."""
    if members[0].recipe.is_estimator:
        return Estimators(members, n_classes)
    return (CompiledStack if chosen_engine(engine) == "compiled" else Stack)(members, n_features, n_classes)


def engine_mode(recipe: Recipe, engine: str) -> str:
    """How much of its training is compiled: whole `epochs`, `steps` around a rule's hooks, or nothing (`torch`).

    A stack takes the slowest mode of its members, which rounds differently. So only equal modes are stacked.
    """
    if engine == "torch" or recipe.is_estimator or not recipe.stacks_with_others:
        return "torch"
    if has_compiled_loss(recipe):
        return "epochs"
    # Users' inputs may ask for their gradient, which hands the whole stack's step to torch.
    return f"steps of {recipe.settings}" if recipe.rule.own and recipe.rule_class.has("inputs") else "steps"


def has_epochs(recipe: Recipe) -> bool:
    return not recipe.is_estimator or Estimators([Member(recipe, ())], 2).has_epochs


def dry_run(recipe: Recipe, n_features: int, n_classes: int) -> None:
    """One epoch on a few random rows, which raises the UserError that real training would."""
    if not recipe.is_estimator and not recipe.has_user_code:
        return
    n_rows = max(45, 3 * n_classes)
    rows = Rows([generator("try out").normal(size=(n_rows, n_features)).astype(np.float32)])
    given = [np.arange(n_rows) % n_classes]
    member = Member(recipe, ("try out",), symmetric_noise(0.2, n_classes))
    with isolated_random_state(0), wrap_user_errors(f'The recipe "{recipe.variant}" failed'):
        learner = build_learner([member], n_features, n_classes, "torch")
        if isinstance(learner, Estimators):
            learner.dry_run(rows, given)
        else:
            learner.start(rows, given, 1)
            learner.train_epoch(1)
            learner.logits(rows)
