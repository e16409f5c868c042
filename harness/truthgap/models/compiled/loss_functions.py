"""The steps of a compiled stack whose rules are all users' loss functions: only the loss itself runs in torch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import Variable

from truthgap.models.row_wise import WHOLE_VECTORS, is_row_wise, reachable_state
from truthgap.models.rule import EachMember, LossFunction


class _Call(NamedTuple):
    """One call of a function, for the rows of these members."""

    owner: EachMember
    rule: LossFunction
    members: slice | NDArray[np.int64]
    is_tried: bool = False


class LossFunctions:
    """Members with the same function and arguments share one call, if the function treats each row alone.

    The first step calls it for each member, and shows whether it has state or draws random numbers. Only a function
    that does neither is then tried on made-up rows, so that no trial can change a result.
    """

    def __init__(self, groups: Sequence[EachMember]) -> None:
        rules = [(owner, cast(LossFunction, rule)) for owner in groups for rule in owner.each]
        self._separate = [_Call(owner, rule, slice(i, i + 1)) for i, (owner, rule) in enumerate(rules)]
        self._shared: list[_Call] = []
        self._shared_rows = 0  # the size of the batches that were tried

    def gradients(self, logits: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        """Of each member's mean loss. Shape (members, rows, classes) and (members, rows) -> that of the logits."""
        n_members, n_rows, n_classes = logits.shape
        if self._shared:
            return _gradients(self._shared if n_rows == self._shared_rows else self._separate, logits, labels)
        self._shared, self._shared_rows = self._separate, n_rows
        if n_members == 1 or n_rows % WHOLE_VECTORS:
            return _gradients(self._separate, logits, labels)
        rules = [call.rule for call in self._separate]
        before = reachable_state(rules)
        gradients = _gradients(self._separate, logits, labels)
        if before is not None and reachable_state(rules) == before:
            self._shared = self._shared_calls(n_rows, n_classes)
        return gradients

    def _shared_calls(self, n_rows: int, n_classes: int) -> list[_Call]:
        alike = defaultdict(list)
        for member, call in enumerate(self._separate):
            alike[call.rule.function, repr(call.rule.arguments)].append(member)
        calls = []
        for members in alike.values():
            first = self._separate[members[0]]
            if len(members) > 1 and is_row_wise(first.rule.of_rows, len(members), n_rows, n_classes):
                shared = slice(None) if len(members) == len(self._separate) else np.array(members)
                calls.append(first._replace(members=shared, is_tried=True))
            else:
                calls += [self._separate[member] for member in members]
        return calls


def _gradients(calls: Sequence[_Call], logits: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
    _, n_rows, n_classes = logits.shape
    leaves, losses, shares = [], [], []
    for owner, rule, members, is_tried in calls:
        leaf, own_labels = torch.from_numpy(logits[members].reshape(-1, n_classes)), labels[members].flatten()
        leaves.append(leaf.requires_grad_())
        # A function that passed its trial does not write to the logits. Any other may, and gets a copy.
        losses.append(owner.row_losses(rule, leaf if is_tried else leaf.clone(), torch.from_numpy(own_labels)))
        shares.append(_shares(n_rows, len(own_labels), losses[-1].dtype))
    # What `torch.autograd.grad` calls, after checks that take as long as a small loss does.
    found = Variable._execution_engine.run_backward(
        tuple(losses), tuple(shares), False, False, tuple(leaves), allow_unreachable=True, accumulate_grad=False
    )
    gradients = np.zeros(logits.shape, np.float32)
    for call, gradient in zip(calls, found, strict=True):
        if gradient is not None:
            gradients[call.members] = gradient.numpy().reshape(-1, n_rows, n_classes)
    return gradients


@lru_cache(64)
def _shares(n_rows: int, n_losses: int, dtype: torch.dtype) -> Tensor:
    """The gradient of a member's mean loss by each row's."""
    return (torch.ones((), dtype=dtype) / n_rows).expand(n_losses)
