"""A recipe's `optimizer` and `schedule`, and the optimisers that rules have for their own parameters."""

import inspect
from collections.abc import Iterable, Mapping
from math import cos, pi
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from truthgap.base.config import Config, OneOrMore, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.models.user_code import wrap_user_errors

if TYPE_CHECKING:  # every recipe reads these settings, and a saved estimator predicts without torch
    from torch import Tensor, nn
    from torch.optim import Optimizer

# Those of torch.optim that treat every weight on its own, so that a run's networks stay independent.
OPTIMIZERS = {
    "adam": "Adam",
    "adamw": "AdamW",
    "sgd": "SGD",
    "rmsprop": "RMSprop",
    "adagrad": "Adagrad",
    "nadam": "NAdam",
    "radam": "RAdam",
}
# Keywords of torch's that are settings of the recipe itself, where a search finds them.
RECIPE_KEYS = {"lr": "learning_rate", "learning_rate": "learning_rate", "weight_decay": "l2"}

Schedule = str | dict[str, Any] | None


def read_optimizer(given: Any) -> dict[str, Any]:
    """A name, or a mapping of `name` and torch's keywords, as that mapping."""
    keywords = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = str(keywords.pop("name", "adam")).lower()
    if name not in OPTIMIZERS:
        raise ValueError(
            f'there is no optimizer "{name}". {suggestion(name, OPTIMIZERS)} For another, write a LightningModule.'
        )
    if keywords:
        import torch

        kind = getattr(torch.optim, OPTIMIZERS[name])
        known = [key for key in inspect.signature(kind).parameters if key not in ("params", *RECIPE_KEYS)]
        if unknown := [key for key in keywords if key not in known]:
            raise ValueError(f'{name} has no setting "{unknown[0]}". {suggestion(unknown[0], known, "Settings")}')
        try:
            kind([torch.zeros(1)], **keywords)
        except (TypeError, ValueError, RuntimeError, IndexError) as error:
            raise ValueError(f"{name} refuses {keywords}: {error}") from None
    return {"name": name, **dict(sorted(keywords.items()))}


class _Steps(Config):
    milestones: Annotated[tuple[PositiveInt, ...], OneOrMore, Field(min_length=1)]
    gamma: PositiveFloat = 0.1


def read_schedule(given: Any) -> Schedule:
    if isinstance(given, Mapping):
        return validate(_Steps, dict(given), "").model_dump(mode="json")
    if given not in (None, "constant", "cosine"):
        raise ValueError(f"give constant, cosine or {{milestones: [60], gamma: 0.1}}, not {given!r}.")
    return None if given == "constant" else given


def rate_factor(schedule: Schedule, done: int, epochs: int) -> float:
    """What the learning rate is multiplied by after `done` epochs, as in torch's CosineAnnealingLR and MultiStepLR."""
    if isinstance(schedule, dict):
        return float(schedule["gamma"] ** sum(done >= milestone for milestone in schedule["milestones"]))
    return (1 + cos(pi * done / epochs)) / 2 if schedule == "cosine" else 1.0


def make_optimizer(
    optimizer: Mapping[str, Any], learning_rate: float, l2: float, weights: "Iterable[Tensor]", others: "list[Tensor]"
) -> "Optimizer":
    """`l2` is the weight decay of the networks' `weights`. The `others` have none."""
    import torch

    keywords = dict(optimizer)
    kind = getattr(torch.optim, OPTIMIZERS[keywords.pop("name")])
    groups = [{"params": list(weights), "weight_decay": l2}, {"params": others, "weight_decay": 0.0}]
    return kind([group for group in groups if group["params"]], lr=learning_rate, **keywords)


class RuleOptimizers:
    """What the hook `configure_optimizers` of some rules returns. Each steps after the networks' optimiser."""

    def __init__(self, rules: "Iterable[nn.Module]") -> None:
        from torch.optim import Optimizer

        self.each: list[Optimizer] = []
        for rule in rules:
            with wrap_user_errors(f"configure_optimizers of {type(rule).__name__} failed"):
                returned = rule.configure_optimizers() or []  # type: ignore[operator]
            optimizers = list(returned) if isinstance(returned, list | tuple) else [returned]
            if not all(isinstance(each, Optimizer) for each in optimizers):
                raise UserError(
                    f"configure_optimizers of {type(rule).__name__} must return a torch optimiser, or a list of them.",
                    "bad_rule",
                )
            self.each += optimizers
        self._owned = {id(weights) for each in self.each for group in each.param_groups for weights in group["params"]}

    def others(self, parameters: "Iterable[Tensor]") -> "list[Tensor]":
        """Those of the parameters that none of these optimisers trains."""
        return [weights for weights in parameters if id(weights) not in self._owned]

    def step(self) -> None:
        for optimizer in self.each:
            optimizer.step()
            optimizer.zero_grad()
