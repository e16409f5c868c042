"""The protocol of everything that trains, and the rows that it trains on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import Recipe

# --- The members' rows, held on the device. There is no per-row DataLoader.

# Few enough rows that a stack's activations stay in the cache; a GPU wants many.
_ROWS_A_PASS = {"cpu": 64, "cuda": 2048}


class Rows:
    """One array (rows, features) for each member. An array that members share is stored once."""

    def __init__(self, arrays: Sequence[NDArray[np.floating]], device: str = "cpu") -> None:
        distinct = {id(array): array for array in arrays}
        starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]).tolist(), strict=False))
        self.counts = [len(array) for array in arrays]
        self.pool = torch.from_numpy(np.concatenate(list(distinct.values()))).to(device)
        self.starts = torch.tensor([starts[id(array)] for array in arrays], device=device)[:, None]

    def take(self, places: Tensor) -> Tensor:
        """Places in the pool (members, rows) -> inputs (members, features, rows)."""
        return self.pool.index_select(0, places.flatten()).view(*places.shape, -1).mT

    def of(self, member: int) -> NDArray[np.floating]:
        """Shape (rows, features)."""
        return self.pool.narrow(0, int(self.starts[member]), self.counts[member]).cpu().numpy()

    @torch.no_grad()
    def through(self, networks: Callable[[Tensor], Tensor]) -> Tensor:
        """The outputs for all rows, which are the last axis. A member with fewer than others repeats its last."""
        last = self.starts.new_tensor(self.counts)[:, None] - 1
        places = self.starts + torch.arange(max(self.counts), device=last.device).minimum(last)
        return torch.cat([networks(self.take(part)) for part in places.split(_ROWS_A_PASS[last.device.type], 1)], 2)

    def by_member(self, padded: Tensor) -> list[NDArray[np.floating]]:
        """(members, rows, ...) -> for each member, the values of its own rows."""
        return [own[:count] for own, count in zip(padded.cpu().numpy(), self.counts, strict=True)]


# --- The protocol of everything that trains: a stack of networks, or estimators.

Labels = Sequence[NDArray[np.int64]]  # for each member, a label a row
State = dict[str, Any]  # what one member predicts with: tensors, or a fitted estimator


@dataclass(frozen=True)
class Member:
    """`names` seed all that it draws, so nothing of it depends on the others."""

    recipe: Recipe
    names: tuple[object, ...]
    noise: NoiseKnowledge | None = None
    weights: NDArray[np.floating] | None = None  # of its training rows, on any scale

    def drawn_rows(self, n_rows: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """A shuffle in which each row comes as often as its weight says, to within one. So any loss is weighted."""
        order = rng.permutation(n_rows)
        if self.weights is None or np.ptp(self.weights) == 0:
            return order
        ends = np.cumsum(self.weights[order], dtype=np.float64)
        marks = (np.arange(n_rows) + 1 - rng.random()) / n_rows * ends[-1]
        return rng.permutation(order[np.searchsorted(ends, marks)])


class Learner(ABC):
    """Independent members whose recipes have one `stack_key`. `training.fit` runs it, and shows it no true label."""

    members: list[Member]

    @property
    def has_epochs(self) -> bool:
        """If not, it is fitted in one, and T* is undefined."""
        return True

    @abstractmethod
    def start(self, rows: Rows, given: Labels, epochs: int) -> None:
        """Take the training rows, on whose device and in whose precision it trains."""

    @abstractmethod
    def train_epoch(self, epoch: int) -> None:
        """Epochs count from 1."""

    @abstractmethod
    def logits(self, rows: Rows) -> Tensor:
        """Shape (members, classes, rows). A member with fewer rows than others repeats its last."""

    @abstractmethod
    def state_of(self, member: int) -> State:
        """Further training does not change it."""

    @abstractmethod
    def load_state_of(self, member: int, state: State) -> None: ...

    def size(self) -> dict[str, int]:
        """`parameters` and `macs` (multiply-accumulates a row) of one network, where there is one."""
        return {}

    def probabilities(self, rows: Rows) -> list[NDArray[np.floating]]:
        """For each member, (its rows, classes)."""
        return rows.by_member(self.logits(rows).softmax(dim=1).mT)
