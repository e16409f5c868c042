"""What a rule is. `Rule` trains one member, and is what users write; `StackedRule` trains many in one go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.base.errors import UserError
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.user_code import WriteToData, read_only_copy, wrap_user_errors


@dataclass(frozen=True)
class Setup:
    """All that a rule is told of its member before training."""

    n_features: int
    n_classes: int
    n_rows: int
    epochs: int
    given: Tensor  # the training rows' labels
    generator: np.random.Generator
    noise: NoiseKnowledge | None  # for a rule that needs it
    features: NDArray[np.floating] | None = None  # the training rows; not for images, or under a user's own Trainer
    input_shape: tuple[int, ...] = ()  # of one row: (features,), or (channels, height, width)

    def read_only(self) -> "Setup":
        """For a user's rule, since other runs share the features and the noise."""
        features = None if self.features is None else read_only_copy(self.features)
        noise = self.noise and replace(self.noise, transition=read_only_copy(self.noise.transition))
        return replace(self, features=features, noise=noise)

    def known_noise(self, rule: str) -> NoiseKnowledge:
        if self.noise is None:
            raise UserError(
                f"{rule} needs the noise: give noise_rate or transition, or use truthgap.estimate_noise.",
                "missing_setting",
            )
        return self.noise


class Batch(NamedTuple):
    """The shapes are those of a `Rule`. A `StackedRule` gets (networks, features, rows) and (networks, rows)."""

    features: Tensor  # (rows, features), or (rows, channels, height, width)
    labels: Tensor  # (rows,): the given ones
    rows: Tensor  # (rows,): each one's place among the training rows
    epoch: int  # counted from 1

    def of_networks(self, networks: slice) -> "Batch":
        return Batch(self.features[networks], self.labels[networks], self.rows[networks], self.epoch)


class _Hooks(nn.Module):
    n_networks: ClassVar[int] = 1  # of one member. Without `predict`, the first is the one reported
    averages_weights: ClassVar[bool] = False  # to predict with, by the rule's setting `decay`
    needs_features: ClassVar[bool] = False  # whether `setup.features` holds images too, as flattened thumbnails

    def configure_optimizers(self) -> torch.optim.Optimizer | Sequence[torch.optim.Optimizer] | None:
        """Optimisers for the rule's own parameters, which otherwise train with the network's. Called after `start`."""
        return None

    @classmethod
    def has(cls, hook: str) -> bool:
        """Whether the hook is more than the default, which the stack then skips."""
        return getattr(cls, hook) not in (getattr(Rule, hook), getattr(StackedRule, hook))


class Rule(_Hooks):
    """A way to train that needs more than a loss function. Only `loss` is required.

    Each run gets its own instance, made with the recipe's `rule_arguments` as keywords. Any `nn.Parameter` of it
    trains with the network, unless `configure_optimizers` gives it an optimiser. Draw random numbers from
    `self.generator` alone. With `n_networks` above 1, logits have a leading axis of networks, and inputs and losses
    may. With `needs_noise`, `start` is told the noise.

    Examples
    --------
    >>> class Jitter(truthgap.Rule):
    ...     def inputs(self, batch):
    ...         noise = self.generator.normal(0, 0.1, batch.features.shape)
    ...         return batch.features + batch.features.new_tensor(noise)
    ...
    ...     def loss(self, logits, batch):
    ...         return torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none")
    """

    needs_noise: ClassVar[bool] = False
    generator: np.random.Generator

    def __new__(cls, *_: Any, **__: Any) -> Self:
        rule = super().__new__(cls)
        nn.Module.__init__(rule)  # so that a subclass need not call it
        return rule

    def __init__(self) -> None:
        pass

    def start(self, setup: Setup) -> None:
        """Make any state, such as a value for each of `setup.n_rows` rows."""

    def inputs(self, batch: Batch) -> Tensor:
        """What the network sees in place of `batch.features`, in the same shape."""
        return batch.features

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """A loss for each row, which are averaged. Shape (rows, classes) -> (rows,)."""
        raise NotImplementedError("a rule needs a method loss(self, logits, batch)")

    def after_epoch(self, logits: Tensor, epoch: int) -> None:
        """Look at the logits of all training rows, in the order that `batch.rows` counts."""

    def predict(self, logits: Tensor) -> Tensor:
        """The networks' joint logits, from theirs and the arguments alone. Returns the shape (rows, classes)."""
        return logits[0] if self.n_networks > 1 else logits


class LossFunction(Rule):
    """A plain function (logits, labels, **arguments) -> a loss a row."""

    def __init__(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        self.function, self.arguments = function, arguments

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.of_rows(logits, batch.labels)

    def of_rows(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.function(logits, labels, **self.arguments)


class StackedRule(_Hooks):
    """The hooks of `Rule` for neighbours in a stack, built with each one's settings. Nothing may mix them.

    Logits have the shape (networks, classes, rows), a member's networks lying side by side.
    """

    def __init__(self, settings: Sequence[Any]) -> None:
        super().__init__()
        self.settings = list(settings)

    def uses(self, hook: str) -> bool:
        return self.has(hook)

    def start(self, setups: Sequence[Setup]) -> None:
        pass

    def inputs(self, batch: Batch) -> Tensor:
        return batch.features

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The sum over networks of each one's mean loss."""
        raise NotImplementedError

    def after_epoch(self, logits: Tensor, epoch: int) -> None:
        """A member with fewer rows than others repeats its last."""

    def predict(self, logits: Tensor) -> Tensor:
        """Shape (members, classes, rows)."""
        return logits[:: len(logits) // len(self.settings)]


class EachMember(StackedRule):
    """Calls each member's `Rule` on that member's rows alone, so that not even a batch statistic can mix them."""

    def __init__(self, name: str, rules: Sequence[Rule]) -> None:
        super().__init__([None] * len(rules))
        self.each = nn.ModuleList(rules)
        self._rules, self._n_networks = list(rules), rules[0].n_networks
        self._name, self._blame = name, f'The rule "{name}" failed'

    def uses(self, hook: str) -> bool:
        return self._rules[0].has(hook)

    def start(self, setups: Sequence[Setup]) -> None:
        self._counts, self._input_shape = [setup.n_rows for setup in setups], setups[0].input_shape
        for rule, setup in zip(self._rules, setups, strict=True):
            rule.generator = setup.generator
            if rule.needs_noise:
                setup.known_noise(self._name)
            own = setup.read_only()
            with wrap_user_errors(self._blame):
                rule.start(own)
            if not np.array_equal(np.asarray(own.features), np.asarray(setup.features)):
                raise WriteToData(f"{self._blame}: it writes to setup.features. Work on a copy.")

    def inputs(self, batch: Batch) -> Tensor:
        changed = []
        with wrap_user_errors(self._blame):
            for rule, own in zip(self._rules, self._batches(batch), strict=True):
                features = self._checked(rule.inputs(own), own.features.shape, "inputs shaped like the features")
                features = features.flatten(1 - own.features.ndim)
                changed.append(features.to(own.features.dtype).expand(self._n_networks, -1, -1))
        return torch.cat(changed).mT

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        losses = []
        with wrap_user_errors(self._blame):
            for rule, own, part in zip(self._rules, self._logits(logits), self._batches(batch), strict=True):
                losses.append(self._checked_loss(rule.loss(own, part), part.labels))
        return torch.cat(losses).sum() / batch.labels.shape[1]

    def row_losses(self, rule: LossFunction, logits: Tensor, labels: Tensor) -> Tensor:
        """Call one member's loss function. Shape (rows, classes) -> (rows,)."""
        with wrap_user_errors(self._blame):
            return self._checked_loss(rule.of_rows(logits, labels), labels)

    def after_epoch(self, logits: Tensor, epoch: int) -> None:
        with wrap_user_errors(self._blame):
            for rule, own, count in zip(self._rules, self._logits(logits), self._counts, strict=True):
                rule.after_epoch(own[..., :count, :], epoch)

    def predict(self, logits: Tensor) -> Tensor:
        if not self.uses("predict"):
            return super().predict(logits)
        with wrap_user_errors(self._blame):
            joint = [rule.predict(own) for rule, own in zip(self._rules, self._logits(logits), strict=True)]
            shape = logits.shape[:0:-1]
            return torch.stack([self._checked(each, shape, "joint logits", per_network=False).T for each in joint])

    def _logits(self, logits: Tensor) -> list[Tensor]:
        """Copies, rows first. Taken member by member, so that gradients come back in one layout in any stack."""
        members = logits.unbind() if self._n_networks == 1 else logits.split(self._n_networks)
        return [own.mT.contiguous() for own in members]

    def _batches(self, batch: Batch) -> list[Batch]:
        first = slice(None, None, self._n_networks)
        inputs = batch.features[first].mT
        if len(self._input_shape) > 1:
            inputs = inputs.unflatten(2, self._input_shape)
        parts = zip(inputs, batch.labels[first], batch.rows[first], strict=True)
        return [Batch(features, labels, rows, batch.epoch) for features, labels, rows in parts]

    def _checked_loss(self, returned: object, labels: Tensor) -> Tensor:
        loss = self._checked(returned, labels.shape, 'a loss for each row (reduction="none")')
        if not loss.requires_grad:
            raise UserError(
                f'The loss of "{self._name}" has no gradient. Compute it from the logits in torch.', "bad_rule"
            )
        return loss if loss.ndim == 1 else loss.flatten()

    def _checked(self, returned: object, shape: torch.Size, wanted: str, *, per_network: bool = True) -> Tensor:
        if isinstance(returned, Tensor) and returned.shape in (shape, (self._n_networks, *shape))[: 1 + per_network]:
            return returned
        found = f"the shape {tuple(returned.shape)}" if isinstance(returned, Tensor) else type(returned).__name__
        raise UserError(
            f'The rule "{self._name}" must return {wanted}: a tensor of shape {tuple(shape)}, but it returned {found}.',
            "bad_rule",
        )
