"""The protocol of everything that trains, and the rows that it trains on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from truthgap.datasets.tensors import ScaledTensors
from truthgap.models.augment import augmented
from truthgap.models.noise_knowledge import NoiseKnowledge
from truthgap.models.recipes import Augmentation, Recipe

# --- The members' rows, held on the device. There is no per-row DataLoader.

# Few enough rows that a stack's activations stay in the cache; a GPU wants many.
_ROWS_A_PASS = {"cpu": 64, "cuda": 2048}
_IMAGES_A_PASS = {"cpu": 64, "cuda": 256}

Inputs = NDArray[np.floating] | ScaledTensors  # one member's rows


class Rows:
    """One array (rows, features) for each member. An array that members share is stored once."""

    _rows_a_pass = _ROWS_A_PASS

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

    def batch(
        self,
        member: int,
        rows: NDArray[np.int64],
        augment: Sequence[Augmentation] = (),
        rng: np.random.Generator | None = None,
    ) -> Tensor:
        """Some of one member's rows, as an ordinary network takes them: rows first. Only images can be augmented."""
        return self.pool[self.starts[member] + torch.from_numpy(rows).to(self.pool.device)]

    @torch.no_grad()
    def through(self, networks: Callable[[Tensor], Tensor]) -> Tensor:
        """The outputs for all rows, which are the last axis. A member with fewer than others repeats its last."""
        last = self.starts.new_tensor(self.counts)[:, None] - 1
        places = self.starts + torch.arange(max(self.counts), device=last.device).minimum(last)
        size = self._rows_a_pass[last.device.type]
        return torch.cat([networks(self.take(part)) for part in places.split(size, 1)], 2)

    def by_member(self, padded: Tensor) -> list[NDArray[np.floating]]:
        """(members, rows, ...) -> for each member, the values of its own rows."""
        return [own[:count] for own, count in zip(padded.cpu().numpy(), self.counts, strict=True)]


class TensorRows(Rows):
    """Images or other arrays, which are read and scaled batch by batch. `take` flattens each row, channels first."""

    _rows_a_pass = _IMAGES_A_PASS

    def __init__(self, parts: Sequence[ScaledTensors], device: str = "cpu") -> None:
        self._parts, self.counts = list(parts), list(map(len, parts))
        self.pool = torch.empty(0, device=device)  # holds no row, and says where and in what type they arrive
        self.starts = torch.zeros(len(parts), 1, dtype=torch.int64, device=device)

    def take(self, places: Tensor) -> Tensor:
        return torch.stack([self.batch(member, own).flatten(1) for member, own in enumerate(places.cpu().numpy())]).mT

    def of(self, member: int) -> NDArray[np.floating]:
        return self._parts[member].flat

    def batch(
        self,
        member: int,
        rows: NDArray[np.int64],
        augment: Sequence[Augmentation] = (),
        rng: np.random.Generator | None = None,
    ) -> Tensor:
        part = self._parts[member]
        raw = torch.from_numpy(part.tensors.read(part.rows[rows])).to(self.pool.device)
        values = (augmented(raw, augment, rng) if augment and rng else raw).float()
        mean, scale = (values.new_tensor(each)[:, None] for each in (part.scaling.mean, part.scaling.scale))
        return values.reshape(len(rows), len(mean), -1).sub_(mean).div_(scale).view(values.shape)


def make_rows(inputs: Sequence[Any], device: str = "cpu") -> Rows:
    """From the `Inputs` of each member."""
    return (TensorRows if isinstance(inputs[0], ScaledTensors) else Rows)(inputs, device)


# --- The protocol of everything that trains: a stack of networks, estimators, or a user's LightningModule.

Labels = Sequence[NDArray[np.int64]]  # for each member, a label a row
State = dict[str, Any]  # what one member predicts with: tensors, or a fitted estimator


@dataclass(frozen=True)
class Member:
    """`names` seed all that it draws, so nothing of it depends on the others."""

    recipe: Recipe
    names: tuple[object, ...]
    noise: NoiseKnowledge | None = None
    weights: NDArray[np.floating] | None = None  # of its training rows, on any scale
    beliefs: NDArray[np.floating] | None = None  # their P(true class), which only `auto` learns from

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
    can_resume = False  # from a `checkpoint` between two epochs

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

    def logged(self) -> dict[str, list[float]]:
        """What a user's code logged, a value an epoch."""
        return {}

    def checkpoint(self) -> dict[str, Any]:
        """All that further training depends on, as tensors and plain values."""
        raise NotImplementedError

    def resume(self, saved: dict[str, Any]) -> None:
        """After `start`."""
        raise NotImplementedError

    def probabilities(self, rows: Rows) -> list[NDArray[np.floating]]:
        """For each member, (its rows, classes)."""
        return rows.by_member(self.logits(rows).softmax(dim=1).mT)
