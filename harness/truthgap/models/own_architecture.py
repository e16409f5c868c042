"""A user's own `nn.Module` as an architecture. Such networks train in stacks of one."""

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from truthgap.models.layers import Generators, Networks
from truthgap.models.own_code import blamed_on
from truthgap.models.parts import Part
from truthgap.models.random_state import own_random_state


def build_own(architecture: Part, n_features: int, n_classes: int, generators: Generators) -> Networks:
    modules = []
    with blamed_on(
        f"{architecture.name}({n_features}, {n_classes}) must give an nn.Module that maps rows of {n_features} "
        f"features to {n_classes} logits"
    ):
        for rng in generators:
            with own_random_state(int(rng.integers(2**63))):
                modules.append(architecture.code(n_features, n_classes, **architecture.arguments))
        with own_random_state():
            return _OwnNetworks(architecture.name, modules, n_features, n_classes)


class _OwnNetworks(Networks):
    def __init__(self, name: str, modules: list[nn.Module], n_features: int, n_classes: int) -> None:
        super().__init__()
        self._blame = f'The network "{name}" failed'
        self.each = nn.ModuleList(modules).eval()
        with FlopCounterMode(display=False) as counter:
            shapes = [tuple(module(torch.zeros(2, n_features)).shape) for module in modules]
        if shapes[0] != (2, n_classes):
            raise ValueError(f"for 2 rows it returned the shape {shapes[0]}")
        self._multiply_accumulates = counter.get_total_flops() // (2 * 2 * len(modules))
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        # Batch normalisation refuses a last batch of one row, unless it uses its running statistics.
        if self.training and x.shape[2] == 1:
            try:
                return self.eval()(x)
            finally:
                self.train()
        with blamed_on(self._blame):
            return torch.stack([module(rows.T).T for module, rows in zip(self.each, x, strict=True)])

    def state_of(self, index: int) -> dict[str, Tensor]:
        return self.each[index].state_dict()

    def multiply_accumulates(self) -> int:
        return self._multiply_accumulates
