"""The shipped rules whose loss is compiled too, and what each hands to `gradients.py`."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from truthgap.models.compiled.layout import Epoch, Loss, Objective
from truthgap.models.recipes import Recipe
from truthgap.models.rule import StackedRule
from truthgap.models.rules import (
    REVERSE_SCALE,
    backward_correction,
    bootstrapping,
    co_teaching,
    co_teaching_plus,
    cross_entropy,
    elr,
    forward_correction,
    gce,
    jocor,
    label_smoothing,
    mixup,
    nce_rce,
    self_adaptive,
    small_loss,
    symmetric_ce,
    weight_averaging,
)

_MAX_NUMBERS = 3


class _Twin(NamedTuple):
    version: int  # of the rule that it was written from. One that has changed since keeps its torch loss
    loss: Loss
    numbers: Callable[[Any, int], Sequence[float]] = lambda settings, epoch: ()  # of one member
    table: str | None = None  # the rule's buffer


# A rule that selects rows has the share that it keeps before its numbers.
_TWINS: dict[ModuleType, _Twin] = {
    cross_entropy: _Twin(1, Loss.CROSS_ENTROPY),
    weight_averaging: _Twin(1, Loss.CROSS_ENTROPY),
    label_smoothing: _Twin(1, Loss.LABEL_SMOOTHING, lambda s, _: [s.smoothing]),
    forward_correction: _Twin(1, Loss.FORWARD_CORRECTION, lambda s, _: [1e-30], "transition"),
    backward_correction: _Twin(1, Loss.BACKWARD_CORRECTION, lambda s, _: [np.log(1e-7)], "weights"),
    gce: _Twin(1, Loss.GCE, lambda s, _: [s.q]),
    symmetric_ce: _Twin(1, Loss.SYMMETRIC_CE, lambda s, _: [s.ce_weight, REVERSE_SCALE * s.rce_weight]),
    nce_rce: _Twin(1, Loss.NCE_RCE, lambda s, _: [s.nce_weight, REVERSE_SCALE * s.rce_weight]),
    bootstrapping: _Twin(1, Loss.BOOTSTRAPPING, lambda s, _: [s.label_weight]),
    elr: _Twin(1, Loss.ELR, lambda s, _: [s.momentum, s.strength, 1e-4], "targets"),
    self_adaptive: _Twin(
        1, Loss.SELF_ADAPTIVE, lambda s, epoch: [s.momentum if epoch > s.warmup_epochs else 1], "targets"
    ),
    mixup: _Twin(1, Loss.MIXUP),
    small_loss: _Twin(1, Loss.SMALL_LOSS),
    co_teaching: _Twin(1, Loss.SMALL_LOSS),
    co_teaching_plus: _Twin(1, Loss.DISPUTED, lambda s, epoch: [epoch > s.warmup_epochs]),
    jocor: _Twin(1, Loss.JOCOR, lambda s, _: [s.agreement]),
}
_BY_CLASS = {module.Rule: twin for module, twin in _TWINS.items() if twin.version == module.VERSION}


def has_compiled_loss(recipe: Recipe) -> bool:
    return recipe.is_network and recipe.rule.is_declared and recipe.rule_class in _BY_CLASS


def objective(rule: StackedRule, epoch: int, batches: Epoch) -> Objective:
    """Its tables share memory with the rule's buffer, which so keeps its state."""
    twin, n_members, own = _BY_CLASS[type(rule)], len(rule.settings), vars(rule)
    given = np.array([twin.numbers(settings, epoch) for settings in rule.settings], np.float64)
    if "forget_rates" in own:
        kept = 1 - own["forget_rates"] * np.minimum(epoch / own["ramp_epochs"], 1)
        given = np.column_stack([kept[:: rule.n_networks], given])
    numbers = np.zeros((n_members, _MAX_NUMBERS))
    numbers[:, : given.shape[1]] = given
    tables = rule.get_buffer(twin.table).numpy() if twin.table else np.zeros((n_members, 0, 0), np.float32)
    blends, partners = np.zeros((n_members, 0)), np.zeros((n_members, 0), np.int64)
    if twin.loss == Loss.MIXUP:
        blends, partners = _draw_blends(own["generators"], rule.settings, batches)
    return Objective(int(twin.loss), rule.n_networks, numbers, tables, blends, partners)


def _draw_blends(generators: Sequence[np.random.Generator], settings: Sequence[Any], batches: Epoch) -> tuple[Any, Any]:
    """The draws that mixup's `inputs` would make in an epoch, in the same order."""
    (n_members, n_rows), size = batches.orders.shape, batches.batch_size
    firsts = range(0, n_rows, size)
    blends, partners = np.empty((n_members, len(firsts))), np.tile(np.arange(n_rows) % size, (n_members, 1))
    for rng, each, shares, places in zip(generators, settings, blends, partners, strict=True):
        for step, first in enumerate(firsts):
            shares[step] = rng.beta(each.alpha, each.alpha)
            rng.shuffle(places[first : first + size])
    return blends, partners
