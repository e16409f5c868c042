"""Forests and kernel regressions as weighted averages of targets, which is what makes `auto` cheap.

Once built, each gives held-out predictions for any targets at any penalty without being fitted again. Targets and
predictions have the shape (rows, classes). Rows have weights, whose mean is 1.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import euclidean_distances

Floats = NDArray[np.floating[Any]]
Predictor: TypeAlias = RandomForestClassifier | dict[str, Any]  # all that a saved model holds: no class of ours

_ROWS_A_PASS = 4000


class Smoother(Protocol):
    penalties: Floats  # worth trying

    def held_out(self, targets: Floats) -> Floats:
        """Shape (penalties, rows, classes). No row's prediction has seen its own target."""

    def predictor(self, targets: Floats, penalty: float) -> Predictor: ...


def predict(predictor: Predictor, features: Floats) -> Floats:
    if not isinstance(predictor, dict):
        return np.asarray(predictor.predict_proba(features))
    points = np.arcsinh(features.astype(float)) * predictor["scales"]
    parts = np.array_split(points, 1 + len(points) // _ROWS_A_PASS)
    return predictor["mean"] + np.concatenate([_basis(part, predictor) @ predictor["weights"] for part in parts])


def _basis(points: Floats, predictor: dict[str, Any]) -> Floats:
    if "landmarks" in predictor:  # in saved models of version 2
        return np.asarray(np.exp(-euclidean_distances(points, predictor["landmarks"].astype(float), squared=True)))
    return _fourier_features(points, predictor["frequencies"])


class ShrunkForest:
    """Each split moves a prediction by only n / (n + penalty) of its difference, n being the rows that it divides.

    This is hierarchical shrinkage. One forest so stands for all depths, and its trees vote on rows out of their bag.
    """

    penalties: Floats = 4.0 ** np.arange(6)

    def __init__(self, fitted: RandomForestClassifier, features: Floats, weights: Floats) -> None:
        self._forest, self._trees = fitted, [each.tree_ for each in fitted.estimators_]
        self._starts = np.cumsum([0, *(tree.node_count for tree in self._trees)])
        self._parents = np.zeros(self._starts[-1], dtype=np.int64)
        for tree, start in zip(self._trees, self._starts, strict=False):
            splits = np.flatnonzero(tree.children_left >= 0)
            for children in (tree.children_left, tree.children_right):
                self._parents[start + children[splits]] = start + splits
        depths = np.concatenate([tree.compute_node_depths() for tree in self._trees])
        self._levels = [np.flatnonzero(depths == depth) for depth in range(2, depths.max() + 1)]

        leaves = fitted.apply(features) + self._starts[:-1]
        draws = np.stack([np.bincount(rows, minlength=len(features)) for rows in fitted.estimators_samples_], axis=1)
        self._in_bag = self._by_leaf(leaves, draws * weights[:, None]).T
        self._out_of_bag = self._by_leaf(leaves, (draws == 0) / (draws == 0).sum(axis=1, keepdims=True).clip(min=1))

    def held_out(self, targets: Floats) -> Floats:
        nodes = self._node_means(targets)
        return np.stack([self._out_of_bag @ self._shrunk(*nodes, penalty) for penalty in self.penalties])

    def predictor(self, targets: Floats, penalty: float) -> Predictor:
        """The forest itself, with these values in its leaves."""
        values = np.split(self._shrunk(*self._node_means(targets), penalty), self._starts[1:-1])
        for tree, own in zip(self._trees, values, strict=True):
            tree.value[:, 0] = own
        return self._forest

    def _by_leaf(self, leaves: NDArray[np.int64], values: Floats) -> Any:
        """From values (rows, trees), a sparse matrix (rows, nodes of all trees)."""
        ends = np.arange(0, leaves.size + 1, leaves.shape[1])
        return sparse.csr_array(
            (values.ravel().astype(np.float32), leaves.ravel(), ends), (len(leaves), self._starts[-1])
        )

    def _node_means(self, targets: Floats) -> tuple[Floats, Floats]:
        """And the weight of each node's rows."""
        sums = self._in_bag @ targets.astype(np.float32)
        for nodes in reversed(self._levels):
            left = nodes[self._parents[nodes] == nodes - 1]  # a tree grows depth first, to the left
            right = nodes[self._parents[nodes] != nodes - 1]
            sums[self._parents[left]] += sums[left]
            sums[self._parents[right]] += sums[right]
        sizes = sums.sum(axis=1, keepdims=True).clip(min=1e-30)
        return sums / sizes, sizes

    def _shrunk(self, means: Floats, sizes: Floats, penalty: float) -> Floats:
        shrunk = means.copy()
        for nodes in self._levels:
            above = self._parents[nodes]
            trust = sizes[above] / (sizes[above] + np.float32(penalty))
            shrunk[nodes] = shrunk[above] + trust * (means[nodes] - means[above])
        return shrunk


class KernelRidge:
    """Ridge regression with a Gaussian kernel, where leaving one row out is a formula.

    The kernel is exp(-sharpness * squared distance / the mean of those), after each feature is multiplied by its scale.
    Random Fourier features stand in for it (Rahimi and Recht 2007), so that a saved model holds no training row.
    """

    penalties: Floats = 10 ** np.arange(-2, 3.1, 0.5)

    def __init__(
        self, features: Floats, weights: Floats, frequencies: Floats, sharpness: float, scales: Floats
    ) -> None:
        # arcsinh pulls in outliers, which would be far from every other row.
        points = np.arcsinh(features) * scales
        unit = np.sqrt(sharpness / (2 * points.var(axis=0, dtype=float).sum() or 1))
        self._scales, self._frequencies = unit * scales, frequencies
        self._weights = weights.astype(np.float32)[:, None]

        basis = _fourier_features((unit * points).astype(np.float32), frequencies)
        self._centre = np.average(basis, axis=0, weights=weights).astype(np.float32)
        basis -= self._centre
        sizes, axes = _principal_axes(basis * np.sqrt(self._weights))
        # A row's coordinates have a mean square length of 1, so that a penalty means the same in every kernel.
        stretch = len(points) / max(sizes.sum(), 1e-6)
        self._sizes, self._axes = sizes * stretch, (axes * np.sqrt(stretch)).astype(np.float32)
        self._coordinates = basis @ self._axes

    def held_out(self, targets: Floats) -> Floats:
        mean, moments = self._moments(targets)
        shrinkages = (1 / (self._sizes + self.penalties[:, None])).astype(np.float32)
        leverages = self._weights * (np.square(self._coordinates) @ shrinkages.T + 1 / len(targets))
        errors = targets - mean - self._coordinates @ (shrinkages[:, :, None] * moments)
        return np.asarray(targets - errors / (1 - leverages.T[:, :, None].clip(max=0.999)))

    def predictor(self, targets: Floats, penalty: float) -> Predictor:
        mean, moments = self._moments(targets)
        weights = self._axes @ (moments / (self._sizes + penalty)[:, None])
        return {
            "scales": self._scales,
            "frequencies": self._frequencies,
            "weights": weights,
            "mean": mean - self._centre @ weights,
        }

    def _moments(self, targets: Floats) -> tuple[Floats, Floats]:
        mean = (self._weights * targets).mean(axis=0)
        return mean, self._coordinates.T @ (self._weights * (targets - mean)).astype(np.float32)


def random_frequencies(width: int, count: int, rng: np.random.Generator) -> Floats:
    """Shape (width, count), for the kernel exp(-squared distance). Orthogonal blocks err less (Yu et al. 2016)."""
    size = min(width, count)
    directions, triangles = np.linalg.qr(rng.normal(size=(-(-count // size), width, size)))
    directions *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    lengths = np.sqrt(2 * rng.chisquare(width, count))
    return np.asarray(np.hstack(list(directions))[:, :count] * lengths, dtype=np.float32)


def _fourier_features(points: Floats, frequencies: Floats) -> Floats:
    angles = points @ frequencies
    return np.hstack([np.cos(angles), np.sin(angles)])


def _principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """The sum of squares along each axis, and the axes as columns, from whichever Gram matrix is smaller."""
    if len(rows) >= rows.shape[1]:
        sizes, axes = linalg.eigh((rows.T @ rows).astype(float), driver="evd")
        return sizes.clip(min=0), axes
    rows = rows.astype(float)
    sizes, mixtures = linalg.eigh(rows @ rows.T, driver="evd")
    used = sizes > 1e-9 * max(sizes[-1], 1e-6)
    return sizes[used], rows.T @ (mixtures[:, used] / np.sqrt(sizes[used]))
