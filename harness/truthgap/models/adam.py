"""Adam as one call of torch's fused kernel."""

from collections.abc import Iterable

import torch
from torch import Tensor

_VECTOR = 16  # floats in the widest vector register


class LeanAdam(torch.optim.Optimizer):
    """`torch.optim.Adam(fused=True)` without the bookkeeping, which costs a small stack as much as its arithmetic.

    The kernel rounds the values past a tensor's last whole vector differently, so a member's result would depend
    on its place in the stack. Such tensors, and their gradients, are therefore moved into padded ones.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        trained = [weights for weights in parameters if weights.requires_grad]
        super().__init__(trained, {"lr": learning_rate})
        self._whole = [(w, *_moments(w)) for w in trained if w.numel() % _VECTOR == 0]
        self._padded = [_pad(w) for w in trained if w.numel() % _VECTOR]
        self._steps_taken = torch.zeros((), device=trained[0].device)

    def update(self) -> None:
        """Step, and clear the gradients. Not called `step`, which torch wraps in hooks."""
        used = [(w, w.grad, mean, square) for w, mean, square in self._whole if w.grad is not None] + self._padded
        weights, gradients, means, squares = zip(*used, strict=True)
        self._steps_taken += 1
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            (),
            (self._steps_taken,) * len(used),
            lr=self.param_groups[0]["lr"],
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for own, *_ in self._whole:
            own.grad = None
        for _, gradient, *_ in self._padded:
            gradient.zero_()

    def zero_grad(self, set_to_none: bool = False) -> None:
        super().zero_grad(set_to_none=False)  # the padded gradients must stay attached


def _moments(weights: Tensor) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(weights), torch.zeros_like(weights)


def _pad(weights: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Padded values, of which `weights` becomes a view; their gradient and moments."""
    size = weights.numel()
    values = torch.nn.functional.pad(weights.detach().flatten(), (0, -size % _VECTOR))
    gradient = torch.zeros_like(values)
    weights.data, weights.grad = values[:size].view_as(weights), gradient[:size].view_as(weights)
    return values, gradient, *_moments(values)
