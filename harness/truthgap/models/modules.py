"""Ordinary `nn.Module`s as the networks of a stack: the shipped ones for images, and users' own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from truthgap.datasets.tensors import Shape
from truthgap.models.layers import Generators, Networks
from truthgap.models.recipes import Part
from truthgap.models.user_code import isolated_random_state, wrap_user_errors


def build_modules(architecture: Part, shape: Shape, n_classes: int, generators: Generators) -> Networks:
    """A user's network is made with the number of features, or for images with their shape."""
    is_shipped = architecture.is_declared
    shape = (1, *shape) if is_shipped and len(shape) == 2 else shape
    inputs: Any = shape[0] if len(shape) == 1 else shape
    described = f"{inputs} features" if len(shape) == 1 else f"the shape {shape}"
    modules = []
    with wrap_user_errors(
        f"{architecture.name}({inputs}, {n_classes}) must give an nn.Module that maps rows of {described} to "
        f"{n_classes} logits"
    ):
        for rng in generators:
            with isolated_random_state(int(rng.integers(2**63))):
                if is_shipped:
                    named = architecture.name.split(":")[1:]
                    modules.append(architecture.code.image_network(architecture.declared, shape, n_classes, *named))
                else:
                    modules.append(architecture.code(inputs, n_classes, **architecture.arguments))
        with isolated_random_state():
            # Convolutions are faster with channels last, but users' code may take a `view`, which that breaks.
            return ModuleNetworks(architecture.name, modules, shape, n_classes, channels_last=is_shipped)


class ModuleNetworks(Networks):
    def __init__(
        self, name: str, modules: list[nn.Module], shape: Shape, n_classes: int, *, channels_last: bool
    ) -> None:
        super().__init__()
        self._blame, self._shape, self._channels_last = f'The network "{name}" failed', shape, channels_last
        self.each = nn.ModuleList(modules).eval()
        with FlopCounterMode(display=False) as counter:
            shapes = [tuple(module(torch.zeros(2, *shape)).shape) for module in modules]
        if shapes[0] != (2, n_classes):
            raise ValueError(f"for 2 rows it returned the shape {shapes[0]}")
        self._multiply_accumulates = counter.get_total_flops() // (2 * 2 * len(modules))
        if channels_last:
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        # Batch normalisation refuses a last batch of one row, unless it uses its running statistics.
        if self.training and x.shape[2] == 1:
            try:
                return self.eval()(x)
            finally:
                self.train()
        return torch.stack([self.one(index, rows) for index, rows in enumerate(x)])

    def one(self, index: int, x: Tensor) -> Tensor:
        """Through one network. Shape (features, rows) -> (classes, rows)."""
        rows = x.T if len(self._shape) == 1 else x.T.reshape(-1, *self._shape)
        if self._channels_last:
            rows = rows.contiguous(memory_format=torch.channels_last)
        with wrap_user_errors(self._blame):
            return self.each[index](rows).T

    def state_of(self, index: int) -> dict[str, Tensor]:
        return self.each[index].state_dict()

    def multiply_accumulates(self) -> int:
        return self._multiply_accumulates
