"""A stack: independent members that share each matrix product. A single run is a stack of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor, nn

from truthgap.hashing import generator
from truthgap.models.layers import Networks
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import Recipe


@dataclass(frozen=True)
class Member:
    """`names` seed its wiring, initial weights and batch order, so none depends on its stack-mates."""

    recipe: Recipe
    names: tuple[object, ...]
    noise: NoiseKnowledge | None = None


class Stack(nn.Module):
    """Takes inputs (members, features, rows) and given labels (members, rows).

    The members' recipes have one `stack_key`. Neighbours with the same rule share its arithmetic.
    """

    owners: Tensor
    reported: Tensor
    l2: Tensor

    def __init__(self, members: Sequence[Member], n_features: int, n_classes: int) -> None:
        super().__init__()
        self.members = list(members)
        self.rules = nn.ModuleList()
        self._networks_per_rule = []
        for _, neighbours in groupby(members, lambda member: member.recipe.rule):
            group = list(neighbours)
            rule = group[0].recipe.rule_code.Rule([m.recipe.rule_settings for m in group], [m.noise for m in group])
            self.rules.append(rule)
            self._networks_per_rule.append(len(group) * rule.networks_per_member)

        places = [(i, k) for i, m in enumerate(members) for k in range(m.recipe.rule_code.Rule.networks_per_member)]
        self.networks: Networks = members[0].recipe.architecture_code.build(
            [members[i].recipe.architecture_settings for i, _ in places],
            n_features,
            n_classes,
            [generator(*members[i].names, "weights", k) for i, k in places],
        )
        self._has_peers = len(places) > len(members)
        self._has_l2 = any(member.recipe.training.l2 for member in members)
        self.register_buffer("owners", torch.tensor([i for i, _ in places]), persistent=False)
        self.register_buffer("reported", torch.tensor([n for n, (_, k) in enumerate(places) if k == 0]), False)
        self.register_buffer("l2", torch.tensor([members[i].recipe.training.l2 for i, _ in places]), False)

    def forward(self, x: Tensor) -> Tensor:
        """Each member's logits. Shape (members, classes, rows)."""
        logits = self.networks(self._for_each_network(x))
        return logits.index_select(0, self.reported) if self._has_peers else logits

    def loss(self, x: Tensor, given: Tensor, epoch: int) -> Tensor:
        """The sum of the members' mean losses, so that each gets the gradient that it would get alone."""
        logits = self.networks.forward(self._for_each_network(x))
        if self._has_peers:
            given = given.index_select(0, self.owners)
        if len(self._networks_per_rule) == 1:
            return self.rules[0].forward(logits, given, epoch)
        parts = zip(
            self.rules, logits.split(self._networks_per_rule), given.split(self._networks_per_rule), strict=True
        )
        return torch.stack([rule.forward(own, labels, epoch) for rule, own, labels in parts]).sum()

    def add_l2_gradients(self) -> None:
        """What Adam's `weight_decay` would add, with a strength for each member."""
        if not self._has_l2:
            return
        stacked = self.members[0].recipe.stacks_with_others
        for weights in self.networks.parameters():
            if weights.grad is not None:
                weights.grad.addcmul_(weights.detach(), self.l2[:, None, None] if stacked else self.l2[0])

    @property
    def learning_rate(self) -> float:
        return self.members[0].recipe.training.learning_rate

    def weights_of(self, member: int) -> dict[str, Tensor]:
        """A copy of the member's reported network."""
        state = self.networks.state_of(int(self.reported[member]))
        return {name: tensor.clone() for name, tensor in state.items()}

    def load_weights_of(self, member: int, weights: dict[str, Tensor]) -> None:
        state = self.networks.state_of(int(self.reported[member]))
        rewired = any(not own.is_floating_point() and not own.equal(weights[name]) for name, own in state.items())
        for name, own in state.items():
            own.copy_(weights[name])
        if rewired:
            self.networks.load_state_dict(self.networks.state_dict())  # lets layers index their wiring again

    def _for_each_network(self, x: Tensor) -> Tensor:
        # Gathered as rows, so that the memory layout, and with it the rounding, is the same with or without peers.
        return x.mT.index_select(0, self.owners).mT if self._has_peers else x
