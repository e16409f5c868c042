"""A perceptron whose tensors lie where the compiled code finds them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from truthgap.models.compiled.cache import kernels
from truthgap.models.compiled.layout import LANES, LAYER, TILE, Kind, Training, Weights, aligned_zeros, padded
from truthgap.models.layers import Linear, Networks, Perceptron, Residual, SparseLinear
from truthgap.models.learner import Rows


class _Layer(NamedTuple):
    kind: Kind
    product: Linear | SparseLinear
    alpha: Tensor | None = None


def can_compile(networks: Networks) -> bool:
    """Whether it is made of nothing but the layers that the compiled code has."""
    return type(networks) is Perceptron and all(_layers(networks))


def _layers(networks: Perceptron) -> Iterator[_Layer | None]:
    modules = list(networks.layers)
    while modules:
        module = modules.pop(0)
        if type(module) is Linear and module.bias is not None:
            has_relu = bool(modules) and type(modules[0]) is nn.ReLU
            del modules[:has_relu]
            yield _Layer(Kind.LINEAR_RELU if has_relu else Kind.LINEAR, module)
        elif type(module) is Residual and type(module.branch) is SparseLinear:
            yield _Layer(Kind.SPARSE_RESIDUAL, module.branch, module.alpha)
        elif type(module) is Residual and type(module.branch) is Linear and module.branch.bias is None:
            yield _Layer(Kind.DENSE_RESIDUAL, module.branch, module.alpha)
        else:
            yield None


class CompiledNetworks:
    """The networks' tensors become views of its arrays, so torch reads and writes the same values."""

    def __init__(self, networks: Networks) -> None:
        assert isinstance(networks, Perceptron)
        self._networks = networks
        layers = [layer for layer in _layers(networks) if layer]
        table, n_values, n_edges, self._n_units = _lay_out(layers)
        n_networks = len(layers[0].product.weight)
        wiring, alphas = np.zeros((n_networks, n_edges), np.int64), np.ones((n_networks, len(layers)), np.float32)
        self.weights = Weights(table, aligned_zeros(n_networks, n_values), wiring, alphas)
        values = torch.from_numpy(self.weights.values)
        for index, ((_, product, alpha), own) in enumerate(zip(layers, table, strict=True)):
            _move(product.weight, values[:, own["weight"] :], own["row"])
            if isinstance(product, SparseLinear):
                _move(product.wiring, torch.from_numpy(wiring)[:, own["wiring"] :], own["row"])
            elif product.bias is not None:
                _move(product.bias, values[:, own["bias"] :], 1)
            if alpha is not None:
                _move(alpha, torch.from_numpy(alphas)[:, index:], 1)
        self.n_features, self.n_classes = int(table[0]["n_in"]), int(table[-1]["n_out"])
        self.everyone = np.arange(n_networks)
        self._room, self._scratch = aligned_zeros(1, self._n_units, LANES), aligned_zeros(LANES * LANES)
        self._kernels = kernels()

    def logits(self, rows: Rows, members: NDArray[np.int64], networks: NDArray[np.int64]) -> Tensor:
        """Of each of `networks` for all rows of the member beside it."""
        starts, counts = rows.starts.numpy()[members, 0], np.array(rows.counts)[members]
        return self._logits(networks, rows.pool.numpy(), starts, counts, max(rows.counts), self._room)

    def batch_logits(self, x: Tensor, activations: NDArray[np.float32]) -> Tensor:
        n_networks, n_features, n = x.shape
        if n_networks != len(self.everyone):
            raise ValueError(f"inputs for {n_networks} networks, where there are {len(self.everyone)}")
        pool = x.numpy(force=True).transpose(0, 2, 1).reshape(-1, n_features)
        return self._logits(self.everyone, pool, self.everyone * n, np.full(n_networks, n), n, activations)

    def step(
        self,
        training: Training,
        gradients: NDArray[np.float32],
        number: int,
        pool: NDArray[np.floating],
        places: NDArray[np.int64],
    ) -> NDArray[np.float32]:
        """Step by the gradients of the last logits, and return the logits of each network's next `places` in the pool.

        Both have the shape (networks, rows, classes), and either may have no rows.
        """
        (n_networks, n_rows, n_classes), (n_places, n_next) = gradients.shape, places.shape
        fits = n_networks == n_places == len(training.activations) and n_classes == self.n_classes
        if not fits or max(n_rows, n_next) > training.activations.shape[2]:
            raise ValueError("the batch does not fit the networks")
        logits = np.empty((n_networks, n_next, n_classes), np.float32)
        self._kernels.run_step(self.weights, training, gradients, number, pool, places.copy(), logits)
        return logits

    def start_training(self, l2: Tensor, learning_rate: float, batch_size: int, n_at_once: int) -> Training:
        """With room for the activations of `n_at_once` networks."""
        table, stride, values = self.weights.layers, padded(batch_size, LANES), self.weights.values
        # The scratch takes in turn: a sparse layer's gradient; a dense layer's transposed input and a strip of its
        # gradient; a bias's gradient; and what a loss needs.
        sparse = table["kind"] == Kind.SPARSE_RESIDUAL
        needs = np.where(sparse, table["n_out"] * table["row"], table["row"] * (stride + TILE) + table["n_out"])
        return Training(
            mean=aligned_zeros(*values.shape),
            square=aligned_zeros(*values.shape),
            l2=l2.numpy(),
            learning_rate=learning_rate,
            averages=values[:0],
            least_shares=np.zeros(0, np.float32),
            activations=aligned_zeros(n_at_once, self._n_units, stride),
            gradients=aligned_zeros(2, self._n_units, stride),
            scratch=aligned_zeros(int(needs.max()) + (LANES + self.n_classes) * stride),
        )

    def take_gradients(self) -> Tensor:
        """What torch's own backward pass has left, laid out like the weights."""
        gradients = torch.zeros(self.weights.values.shape)
        for own in self._networks.parameters():
            if own.grad is not None:
                gradients.as_strided(own.shape, own.stride(), own.storage_offset()).copy_(own.grad)
                own.grad = None
        return gradients

    def _logits(
        self,
        networks: NDArray[np.int64],
        pool: NDArray[np.floating],
        starts: NDArray[np.int64],
        counts: NDArray[np.int64],
        n_rows: int,
        activations: NDArray[np.float32],
    ) -> Tensor:
        if pool.shape[1] != self.n_features or (n_rows and not counts.all()):
            raise ValueError(f"{counts} rows of {pool.shape[1]} features, for networks that take {self.n_features}")
        logits, places = np.empty((len(networks), self.n_classes, n_rows), np.float32), np.arange(activations.shape[2])
        pool = np.ascontiguousarray(pool, np.float32)
        self._kernels.run_forward(
            self.weights, networks, pool, starts, counts, activations, places, self._scratch, logits
        )
        return torch.from_numpy(logits)


def likeliest_classes(logits: Tensor) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Shape (members, classes, rows) -> (members, rows), and whether each member's logits are all finite."""
    classes, finite = np.empty(logits.shape[::2], np.int64), np.empty(len(logits), bool)
    kernels().run_likeliest(logits.contiguous().numpy(), classes, finite, np.empty(LANES, np.float32))
    return classes, finite


def _lay_out(layers: list[_Layer]) -> tuple[NDArray[np.void], int, int, int]:
    """The table of layers, and the room that one network needs for weights, wiring and activations."""
    rows, values, edges, units = [], 0, 0, 0
    for kind, product, _ in layers:
        n_out, row = product.weight.shape[1:]
        is_sparse, is_linear = kind == Kind.SPARSE_RESIDUAL, kind <= Kind.LINEAR_RELU
        n_in, row = (n_out, row) if is_sparse else (row, padded(row, LANES))
        bias = values + padded(padded(n_out, TILE) * row, LANES)
        branch = units + padded(n_in, LANES)
        target = branch if is_linear else branch + padded(n_out, LANES)
        rows.append((kind, n_in, n_out, row, values, bias, edges, units, branch, target))
        values, edges, units = bias + is_linear * padded(n_out, LANES), edges + is_sparse * n_out * row, target
    return np.array(rows, LAYER), values, edges, units + padded(n_out, LANES)


def _move(tensor: Tensor, room: Tensor, row: int) -> None:
    """Make a tensor (networks, units, inputs) a view of the start of each network's room, `row` values a unit."""
    _, n_units, n_inputs = tensor.shape
    view = room[:, : n_units * row].unflatten(1, (n_units, int(row)))[:, :, :n_inputs]
    tensor.data = view.copy_(tensor.detach())
