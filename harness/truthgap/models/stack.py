"""A stack: independent networks that share each matrix product. A single run is a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.base.hashing import generator
from truthgap.datasets.tensors import Shape
from truthgap.models.adam import LeanAdam
from truthgap.models.layers import Generators, Networks
from truthgap.models.learner import Labels, Learner, Member, Rows, State
from truthgap.models.modules import build_modules
from truthgap.models.optimizers import RuleOptimizers
from truthgap.models.recipes import Recipe
from truthgap.models.rule import Batch, EachMember, LossFunction, Rule, Setup, StackedRule
from truthgap.models.user_code import wrap_user_errors


class Stack(nn.Module, Learner):
    """Takes inputs (members, features, rows). Neighbours with the same rule share its arithmetic."""

    owners: Tensor
    l2: Tensor
    engine = "torch"

    def __init__(self, members: Sequence[Member], inputs: int | Shape, n_classes: int) -> None:
        super().__init__()
        self._row_shape = inputs if isinstance(inputs, tuple) else (inputs,)
        self.members, self._shape = list(members), (prod(self._row_shape), n_classes)
        recipes = [member.recipe for member in members]
        places = [(i, k) for i, recipe in enumerate(recipes) for k in range(recipe.n_networks)]
        self._first_network = np.cumsum([0, *(recipe.n_networks for recipe in recipes)]).tolist()

        self._groups: list[tuple[StackedRule, slice, slice]] = []  # a rule, its members and their networks
        for _, neighbours in groupby(range(len(members)), lambda i: (recipes[i].rule.name, recipes[i].rule.version)):
            own = list(neighbours)
            start, end = own[0], own[-1] + 1
            networks = slice(self._first_network[start], self._first_network[end])
            self._groups.append((_build_rule(recipes[start:end]), slice(start, end), networks))
        self.rules = nn.ModuleList(rule for rule, _, _ in self._groups)
        self._networks_per_rule = [networks.stop - networks.start for _, _, networks in self._groups]

        generators = [generator(*members[i].names, "weights", k) for i, k in places]
        self.networks = build_networks([recipes[i] for i, _ in places], self._row_shape, n_classes, generators)
        self.average = _MovingAverage(self.networks, recipes) if recipes[0].rule_class.averages_weights else None
        self._has_peers = len(places) > len(members)
        self._has_l2 = any(recipe.training.l2 for recipe in recipes)
        self._changes_inputs, self.looks_at_all_rows, self._predicts_jointly = (
            any(rule.uses(hook) for rule, _, _ in self._groups) for hook in ("inputs", "after_epoch", "predict")
        )
        self.register_buffer("owners", torch.tensor([i for i, _ in places]), persistent=False)
        self.register_buffer("l2", torch.tensor([recipes[i].training.l2 for i, _ in places]), persistent=False)

    @property
    def learning_rate(self) -> float:
        return self.members[0].recipe.training.learning_rate

    @property
    def _predicting(self) -> Networks:
        return self.networks if self.average is None else self.average.networks

    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        self._take_rows(rows, given, epochs)
        self._start_optimizer()

    def _take_rows(self, rows: Rows, given: Labels, epochs: int) -> None:
        with rows.pool.device:  # so that the tensors which a rule makes are where the networks will be
            self.start_rules(given, epochs, rows)
        self.to(rows.pool.device, rows.pool.dtype)
        self._rows, self._given = rows, given
        self._orders = [generator(*member.names, "order") for member in self.members]

    def _start_optimizer(self) -> None:
        self._optimizer = LeanAdam(self.rule_optimizers.others(self.parameters()), self.learning_rate)

    def start_rules(self, given: Labels, epochs: int, rows: Rows | None = None) -> None:
        setups = []
        for index, (member, labels) in enumerate(zip(self.members, given, strict=True)):
            is_shown = len(self._row_shape) == 1 or member.recipe.rule_class.needs_features
            rng, features = generator(*member.names, "rule"), rows.of(index) if rows and is_shown else None
            setup = Setup(*self._shape, len(labels), epochs, torch.tensor(labels), rng, member.noise, features)
            setups.append(replace(setup, input_shape=self._row_shape))
        for rule, members, _ in self._groups:
            rule.start(setups[members])
        self.rule_generators = [setup.generator for setup in setups]
        self.rule_optimizers = RuleOptimizers(
            each for each in self.rules.modules() if isinstance(each, Rule | StackedRule)
        )

    def train_epoch(self, epoch: int) -> None:
        for batch in self._batches(epoch):
            self.loss(batch).backward()
            self.add_l2_gradients()
            self._optimizer.update()
            self.rule_optimizers.step()
            self.after_step()
        self.after_epoch(self._rows, epoch)

    def epoch_orders(self) -> NDArray[np.int64]:
        """Each member's next shuffle, (members, rows). Those with more rows than others sample an equal number."""
        counts = self._rows.counts
        drawn = zip(self.members, counts, self._orders, strict=True)
        return np.stack([member.drawn_rows(count, rng)[: min(counts)] for member, count, rng in drawn])

    def loss(self, batch: Batch) -> Tensor:
        """The sum of the members' mean losses, so that each gets the gradient that it would get alone."""
        if self._has_peers:
            labels, rows = batch.labels.index_select(0, self.owners), batch.rows.index_select(0, self.owners)
            batch = Batch(self._for_each_network(batch.features), labels, rows, batch.epoch)
        if len(self._groups) == 1 and not self._changes_inputs:
            return self._groups[0][0].loss(self._training_logits(batch.features), batch)
        parts = [(rule, batch.of_networks(networks)) for rule, _, networks in self._groups]
        inputs = batch.features
        if self._changes_inputs:  # joined as rows, for the reason in `_for_each_network`
            inputs = torch.cat(
                [(rule.inputs(own) if rule.uses("inputs") else own.features).mT for rule, own in parts]
            ).mT
        logits = self._training_logits(inputs).split(self._networks_per_rule)
        return torch.stack([rule.loss(own, part) for (rule, part), own in zip(parts, logits, strict=True)]).sum()

    def add_l2_gradients(self) -> None:
        """What Adam's `weight_decay` would add, with a strength for each member."""
        if not self._has_l2:
            return
        stacked = self.members[0].recipe.stacks_with_others
        for weights in self.networks.parameters():
            if weights.grad is not None:
                weights.grad.addcmul_(weights.detach(), self.l2[:, None, None] if stacked else self.l2[0])

    def after_step(self) -> None:
        if self.average is not None:
            self.average.follow(self.networks)

    @torch.no_grad()
    def after_epoch(self, rows: Rows, epoch: int) -> None:
        if self.looks_at_all_rows:
            logits = self._logits_of_networks(rows)
            for rule, _, networks in self._groups:
                rule.after_epoch(logits[networks], epoch)

    def forward(self, x: Tensor) -> Tensor:
        """Each member's logits. Shape (members, classes, rows)."""
        logits = self._predicting(self._for_each_network(x))
        if not self._has_peers and not self._predicts_jointly:
            return logits
        return torch.cat([rule.predict(logits[networks]) for rule, _, networks in self._groups])

    def logits(self, rows: Rows) -> Tensor:
        if rows.pool.dtype != self.l2.dtype:
            self.to(rows.pool.dtype)
        return self._evaluated(rows, self)

    def size(self) -> dict[str, int]:
        n_parameters = sum(weights.numel() for weights in self.networks.parameters()) // len(self.owners)
        return {"parameters": n_parameters, "macs": self.networks.multiply_accumulates()}

    def state_of(self, member: int) -> State:
        return {name: tensor.clone() for name, tensor in self._predicting_tensors(member).items()}

    def load_state_of(self, member: int, state: State) -> None:
        rewired = False
        for name, own in self._predicting_tensors(member).items():
            new = torch.as_tensor(state[name], device=own.device)
            if new.shape != own.shape:
                raise ValueError(f"{name} has the shape {tuple(new.shape)}, where the network has {tuple(own.shape)}")
            rewired |= not own.is_floating_point() and not own.equal(new)
            own.copy_(new)
        if rewired:
            self._predicting.load_state_dict(self._predicting.state_dict())  # lets layers index their wiring again

    def _predicting_tensors(self, member: int) -> dict[str, Tensor]:
        """Those of its first network and, if they predict together, of its others."""
        recipe, first = self.members[member].recipe, self._first_network[member]
        tensors = self._predicting.state_of(first)
        for k in range(1, recipe.n_networks if recipe.rule_class.has("predict") else 1):
            tensors |= {f"peer{k}.{name}": tensor for name, tensor in self.networks.state_of(first + k).items()}
        return tensors

    def _batches(self, epoch: int) -> Iterator[Batch]:
        rows, size = self._rows, self.members[0].recipe.training.batch_size
        orders = self.epoch_orders()
        given = np.stack([labels[order] for labels, order in zip(self._given, orders, strict=True)])
        order, labels = (torch.from_numpy(each).to(rows.pool.device) for each in (orders, given))
        for places, *of_rows in zip(
            *(each.split(size, 1) for each in (rows.starts + order, labels, order)), strict=True
        ):
            yield Batch(rows.take(places), of_rows[0], of_rows[1], epoch)

    def _training_logits(self, inputs: Tensor) -> Tensor:
        return self.networks.forward(inputs)

    def _logits_of_networks(self, rows: Rows) -> Tensor:
        return self._evaluated(rows, lambda x: self.networks(self._for_each_network(x)))

    def _evaluated(self, rows: Rows, networks: Callable[[Tensor], Tensor]) -> Tensor:
        was_training = self.networks.training
        self.networks.eval()
        logits = rows.through(networks)
        self.networks.train(was_training)
        return logits

    def _for_each_network(self, x: Tensor) -> Tensor:
        # Gathered as rows, so that the memory layout, and with it the rounding, is the same with or without peers.
        return x.mT.index_select(0, self.owners).mT if self._has_peers else x


class _MovingAverage(nn.Module):
    """A copy of the networks that trails their weights. It starts as the plain mean, so it forgets the random start."""

    least_shares: Tensor
    steps: Tensor

    def __init__(self, networks: Networks, recipes: Sequence[Recipe]) -> None:
        super().__init__()
        self.networks = deepcopy(networks).requires_grad_(False).eval()
        shares = torch.tensor([1 - recipe.rule.settings["decay"] for recipe in recipes])
        self.register_buffer("least_shares", shares[:, None, None] if recipes[0].stacks_with_others else shares[0])
        self.register_buffer("steps", torch.tensor(0))

    @torch.no_grad()
    def follow(self, networks: Networks) -> None:
        self.steps += 1
        shares = self.least_shares.clamp_min(1 / int(self.steps))
        for average, weights in zip(self.networks.parameters(), networks.parameters(), strict=True):
            average.lerp_(weights, shares)
        for own, current in zip(self.networks.buffers(), networks.buffers(), strict=True):
            own.copy_(current)


def build_networks(recipes: Sequence[Recipe], shape: Shape, n_classes: int, generators: Generators) -> Networks:
    """With a recipe and a generator for each network."""
    first = recipes[0].architecture
    if first.own or first.needs_images:
        return build_modules(first, shape, n_classes, generators)
    return first.code.build([recipe.architecture.declared for recipe in recipes], prod(shape), n_classes, generators)


def _build_rule(recipes: Sequence[Recipe]) -> StackedRule:
    kind, parts = recipes[0].rule_class, [recipe.rule for recipe in recipes]
    if issubclass(kind, StackedRule):
        return kind([part.declared for part in parts])
    with wrap_user_errors(f'The rule "{parts[0].name}" cannot be made'):
        rules = [
            LossFunction(part.code, part.arguments) if kind is LossFunction else kind(**part.arguments)
            for part in parts
        ]
    return EachMember(parts[0].name, rules)
