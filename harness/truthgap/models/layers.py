"""The layers of a stack of networks, and the wiring of the sparse ones."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn
from torch.nn import functional

# --- Fixed sparse wiring: regular graphs in which every unit has `degree` inputs and `degree` readers.

Topology = Literal["expander", "random_regular"]
EXPANDER_CANDIDATES = 5
_MIXING_ROUNDS = 12


def wire(topology: Topology, width: int, degree: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Each unit's inputs. Shape (width, min(degree, width))."""
    degree = min(degree, width)
    if topology == "random_regular" or degree in (1, width):  # at those degrees all graphs expand alike
        return random_regular(width, degree, rng)
    candidates = [random_regular(width, degree, rng) for _ in range(EXPANDER_CANDIDATES)]
    # Rounded, so that a tie falls the same way on every machine.
    return max(candidates, key=lambda wiring: round(spectral_gap(wiring), 4))


def random_regular(width: int, degree: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Start from a ring, and let random pairs of units trade inputs wherever that doubles no edge."""
    wiring = rng.permutation(width)[(np.arange(width)[:, None] + np.arange(degree)) % width]
    for slot in list(range(degree)) * _MIXING_ROUNDS:
        a, b = rng.permutation(width)[: width // 2 * 2].reshape(2, -1)
        doubles = (wiring[a] == wiring[b, slot, None]).any(axis=1) | (wiring[b] == wiring[a, slot, None]).any(axis=1)
        a, b = a[~doubles], b[~doubles]
        wiring[a, slot], wiring[b, slot] = wiring[b, slot], wiring[a, slot]
    return np.sort(wiring, axis=1)


def spectral_gap(wiring: NDArray[np.int64]) -> float:
    """The first singular value of the adjacency matrix, which is the degree, minus the second."""
    width, degree = wiring.shape
    starts = np.arange(0, wiring.size + 1, degree)
    adjacency = sparse.csr_array((np.ones(wiring.size), wiring.ravel(), starts), shape=(width, width))
    gram = adjacency.T @ adjacency
    # The first singular vector is constant, so taking out the mean leaves the second on top.
    rest = LinearOperator((width, width), lambda v: gram @ (v - v.mean()), dtype=float)
    start = np.random.default_rng(0).normal(size=width)
    (second,) = eigsh(rest, k=1, v0=start, tol=1e-6, return_eigenvectors=False)
    return degree - float(np.sqrt(second))


# --- Layers that hold one set of weights for each network of a stack. Activations have the shape (networks, units,
# rows). With rows last, the products with few classes, the softmax and the sparse gather all run along contiguous
# memory.

Generators = Sequence[np.random.Generator]


class Networks(nn.Module):
    """Independent networks of one shape: (networks, features, rows) -> logits (networks, classes, rows).

    Every parameter and buffer has the networks along its first axis.
    """

    def state_of(self, index: int) -> dict[str, Tensor]:
        """One network's tensors. They share memory with the stack."""
        return {name: tensor[index] for name, tensor in self.state_dict().items()}

    def multiply_accumulates(self) -> int:
        """For one row through one network."""
        return sum(layer.weight[0].numel() for layer in self.modules() if isinstance(layer, Linear | SparseLinear))


def initial_weights(generators: Generators, shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    """Uniform within 1 / sqrt(fan_in), as torch.nn.Linear starts, each network from its own generator."""
    draws = np.stack([rng.uniform(-1, 1, shape) for rng in generators]) / np.sqrt(fan_in)
    return nn.Parameter(torch.tensor(draws, dtype=torch.float32))


class Linear(nn.Module):
    def __init__(self, n_in: int, n_out: int, generators: Generators, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = initial_weights(generators, (n_out, n_in), n_in)
        self.bias = initial_weights(generators, (n_out, 1), n_in) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(self.weight, x) if self.bias is None else torch.baddbmm(self.bias, self.weight, x)


class SparseLinear(nn.Module):
    """A square layer in which each unit reads the few inputs that `wiring` (networks, units, degree) lists."""

    wiring: Tensor
    sources: Tensor
    readers: Tensor
    edges_by_source: Tensor
    starts: Tensor

    def __init__(self, wiring: NDArray[np.int64], generators: Generators) -> None:
        super().__init__()
        self.weight = initial_weights(generators, wiring.shape[1:], wiring.shape[2])
        self.register_buffer("wiring", torch.tensor(wiring))
        self._index_edges()
        self.register_load_state_dict_post_hook(SparseLinear._index_edges)

    def _index_edges(self, _incompatible_keys: object = None) -> None:
        """The wiring of all networks as one list of edges, read forwards and backwards."""
        n_networks, n_units, degree = self.wiring.shape
        first_unit = n_units * torch.arange(n_networks, device=self.wiring.device)
        sources = (self.wiring + first_unit[:, None, None]).flatten()
        by_source = sources.argsort(stable=True)
        starts = torch.arange(0, len(sources), degree, device=sources.device)
        lists = {"sources": sources, "edges_by_source": by_source, "readers": by_source // degree, "starts": starts}
        for name, indices in lists.items():
            self.register_buffer(name, indices, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        rows, weights = x.flatten(0, 1).contiguous(), self.weight.flatten()
        out = self.gather(rows.detach(), self.sources, weights)
        if rows.requires_grad:
            out = _BackThroughWiring.apply(out, rows, self)
        return out.view(x.shape)

    def gather(self, rows: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of rows, in one fused pass."""
        return functional.embedding_bag(indices, rows, self.starts, mode="sum", per_sample_weights=weights)


class _BackThroughWiring(torch.autograd.Function):
    """The inputs' gradient of a sparse layer.

    Every input feeds equally many units, so it is the same gather over the reversed edges. embedding_bag's own
    backward pass would sort the edges at every step.
    """

    @staticmethod
    def forward(ctx: Any, out: Tensor, _rows: Tensor, layer: SparseLinear) -> Tensor:
        ctx.layer = layer
        return out.view_as(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        layer, grad = ctx.layer, grad.contiguous()
        weights = layer.weight.detach().flatten().index_select(0, layer.edges_by_source)
        return grad, layer.gather(grad, layer.readers, weights), None


class Residual(nn.Module):
    """h = x + alpha * relu(branch(x)), with an alpha for each network."""

    alpha: Tensor

    def __init__(self, branch: nn.Module, alphas: Sequence[float]) -> None:
        super().__init__()
        self.branch = branch
        self.register_buffer("alpha", torch.tensor(alphas, dtype=torch.float32)[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        return torch.addcmul(x, self.alpha, self.branch(x).relu())


class Perceptron(Networks):
    """Layers applied in turn."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer.forward(x)  # calling the module costs more than a small layer does
        return x


def dense_layers(widths: Sequence[int], generators: Generators) -> list[nn.Module]:
    """Linear layers through `widths`, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for n_in, n_out in pairwise(widths):
        layers += [Linear(n_in, n_out, generators), nn.ReLU(inplace=True)]
    return layers[:-1]
