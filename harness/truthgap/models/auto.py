"""The recipe `auto`, and the forests and kernel regressions that it blends."""

from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.optimize import minimize, nnls
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import euclidean_distances

from truthgap.datasets.splits import subsample
from truthgap.label_quality.base_models import as_probs, in_parts, one_hot, relevance
from truthgap.label_quality.noise_model import fit_posteriors

# --- Forests and kernel regressions as weighted averages of targets, which is what makes `auto` cheap. Once built, each
# gives held-out predictions for any targets at any penalty without being fitted again. Targets and predictions have the
# shape (rows, classes). Rows have weights, whose mean is 1.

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
    parts = in_parts(points, _ROWS_A_PASS)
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
        parts = in_parts(self._coordinates, _ROWS_A_PASS)
        leverages = self._weights * (np.vstack([np.square(part) @ shrinkages.T for part in parts]) + 1 / len(targets))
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


# --- The recipe `auto`: a blend of forests and kernel regressions, refitted to what it believes the true labels are.
# Held-out given labels choose each part's penalty and the blend, softly, because under heavy noise the best by a hair
# is the best by chance. Its constants were chosen on the development datasets of benchmarks/auto.py alone.

# The pull of the blend toward equal weights, as the precision of a Gaussian prior.
EQUAL_WEIGHTS = 50
# Cleaned targets need less of a penalty than given labels do, but no less than this share of it.
MIN_PENALTY_SHARE = 1 / 50
# Beliefs were shrunk once already, by the models that they come from. Chosen on benchmarks/audit_review.py.
BELIEFS_PENALTY_SHARE = 0.3
# A transition matrix that makes a coin toss of this many rows' labels has taken one class for another.
MAX_COIN_TOSSES = 1 / 3
# These bound a tree's size and a kernel's time.
MAX_LEAVES, ROWS_A_TREE, FREQUENCIES = 3000, 20_000, 500


class Auto(ClassifierMixin, BaseEstimator):
    """Takes scaled features without gaps. It learns from a stratified sample of at most `max_rows`."""

    def __init__(self, n_trees: int = 100, max_rows: int = 50_000, random_state: int | None = None) -> None:
        self.n_trees, self.max_rows, self.random_state = n_trees, max_rows, random_state

    def fit(
        self, X: Floats, y: NDArray[Any], sample_weight: Floats | None = None, beliefs: Floats | None = None
    ) -> Self:
        """Fit the smoothers, and blend them by how well they predict held-out labels.

        `beliefs` (rows, classes) are P(true class), as an audit has them. They take the place of its own noise model.
        """
        rng = np.random.default_rng(self.random_state)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
        rows = np.flatnonzero(weights)
        self.classes_, given = np.unique(np.asarray(y)[rows], return_inverse=True)
        kept = subsample(given, self.max_rows, rng)
        features, given, weights = np.asarray(X, dtype=np.float32)[rows[kept]], given[kept], weights[rows[kept]]
        weights, targets = weights / weights.mean(), one_hot(given, len(self.classes_))
        if beliefs is not None:
            targets = beliefs[rows[kept]].astype(np.float32)
        self.parts_: list[tuple[float, Any]] = []
        if len(self.classes_) == 1:
            return self

        smoothers = self._smoothers(features, targets, weights, rng)
        penalties, held_out = zip(*(_at_likely_penalties(each, targets, weights) for each in smoothers), strict=True)
        shares = _blend_shares(np.stack(held_out), targets, weights)
        blend = np.tensordot(shares, np.stack(held_out), 1)
        believed: Floats = targets
        lighter = 1.0
        if beliefs is not None:
            lighter = BELIEFS_PENALTY_SHARE
        elif _follows_labels(blend, targets):
            prior, believed = _true_classes(blend, given, weights)
            scatter = _squared_error(prior, believed, weights) / _squared_error(blend, targets, weights)
            lighter = np.clip(scatter / 2, MIN_PENALTY_SHARE, 1)
        for share, smoother, penalty in zip(shares, smoothers, penalties, strict=True):
            if share > 0:
                self.parts_.append((float(share), smoother.predictor(believed, lighter * penalty)))
        return self

    def predict_proba(self, X: Floats) -> NDArray[np.float64]:
        blend = np.zeros((len(X), len(self.classes_)))
        return as_probs(sum((share * predict(part, np.asarray(X)) for share, part in self.parts_), blend), least=1e-4)

    def predict(self, X: Floats) -> NDArray[Any]:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])

    def _smoothers(
        self, features: Floats, targets: Floats, weights: Floats, rng: np.random.Generator
    ) -> list[Smoother]:
        """A usual forest, one that finds the few features that matter, and three kernels."""
        (n_rows, width), given = features.shape, targets.argmax(axis=1)
        drawn, seed = min(n_rows, ROWS_A_TREE), int(rng.integers(2**31))
        leaf = max(2, drawn // MAX_LEAVES)
        usual = RandomForestClassifier(self.n_trees, min_samples_leaf=leaf, max_samples=drawn, random_state=seed)
        choosy = RandomForestClassifier(
            1 + self.n_trees * 3 // 5,
            min_samples_leaf=max(6, leaf),
            max_features=min(width, int(3 * width**0.5)),
            max_samples=1 + drawn // 2,
            random_state=seed + 1,
        )
        frequencies = random_frequencies(width, FREQUENCIES, rng)
        kernels = [(0.25, np.ones(width)), (2, np.ones(width)), (1, relevance(features, targets))]
        # These come first, since building one takes much more memory than keeping it.
        ridges = [KernelRidge(features, weights, frequencies, *kernel) for kernel in kernels]
        return [*(ShrunkForest(forest.fit(features, given), features, weights) for forest in (usual, choosy)), *ridges]


def _squared_error(predicted: Floats, targets: Floats, weights: Floats) -> Any:
    """Summed over rows and classes, and never quite zero."""
    return np.square(predicted - targets).sum(axis=-1) @ weights + 1e-9


def _at_likely_penalties(smoother: Smoother, targets: Floats, weights: Floats) -> tuple[float, Floats]:
    """The mean penalty and held-out predictions, weighted by the square root of each penalty's likelihood."""
    held_out = smoother.held_out(targets)
    errors = _squared_error(held_out, targets, weights)
    probs = softmax(-errors / errors.min() * (targets.size - len(targets)) / 4)
    return float(np.exp(probs @ np.log(smoother.penalties))), np.tensordot(probs, held_out, 1)


def _blend_shares(held_out: Floats, targets: Floats, weights: Floats) -> Floats:
    """Least squares, with shares that are not negative, sum to 1 and are pulled toward equal ones."""
    errors = ((held_out - targets) * np.sqrt(weights)[:, None]).reshape(len(held_out), -1)
    variance = _squared_error(held_out.mean(axis=0), targets, weights) / (targets.size - len(targets))
    curvature = errors @ errors.T / variance + EQUAL_WEIGHTS * np.eye(len(held_out))
    # Among shares of any sum, those that minimise s C s - 2 sum(s) are a multiple of the wanted ones.
    root = linalg.cholesky(curvature)
    shares = nnls(root, linalg.solve_triangular(root, np.ones(len(root)), trans="T"))[0]
    return np.asarray(shares / shares.sum())


def _follows_labels(blend: Floats, targets: Floats) -> bool:
    """By one standard error. Without that, a model of the noise would only sharpen chance."""
    together = ((blend - blend.mean(axis=0)) * (targets - targets.mean(axis=0))).sum(axis=1)
    return bool(together.mean() > together.std() / np.sqrt(len(together)))


def _true_classes(blend: Floats, given: NDArray[np.int64], weights: Floats) -> tuple[Floats, Floats]:
    """P(true class | row), and P(true class | row, given label).

    The audit's model, with a whole transition matrix, is used only where it explains the labels clearly better than
    one rate does: under heavy noise its extra freedom costs more than it gains.
    """
    prior, likelihoods = _symmetric_model(blend, given, weights)
    evidence = (prior * likelihoods).sum(axis=1)
    posteriors = fit_posteriors(as_probs(blend)[None], given, all_common=True)  # as its constants were chosen
    n_more = blend.shape[1] * (blend.shape[1] - 1)
    gain = weights @ np.log(posteriors.given_probs[np.arange(len(given)), given] / evidence)
    sizes = posteriors.true.sum(axis=0)
    kept = (posteriors.true * one_hot(given, len(sizes))).sum(axis=0)
    if gain > n_more / 4 + np.sqrt(n_more) + 1 and sizes[kept < 0.52 * sizes].sum() < MAX_COIN_TOSSES * len(given):
        return posteriors.prior, posteriors.true
    return prior, prior * likelihoods / evidence[:, None]


def _symmetric_model(blend: Floats, given: NDArray[np.int64], weights: Floats) -> tuple[Floats, Floats]:
    """Fit P(true class | row) = softmax(sharpness * blend + biases) and one noise rate to the given labels.

    Returns that, and P(the row's given label | true class).
    """
    n_classes = blend.shape[1]
    scores, own = blend - blend.mean(axis=0), np.eye(n_classes, dtype=bool)[given]
    scores /= scores.std() + 1e-9
    # Of the log sharpness, the log-odds that a label was drawn anew, and the biases.
    means, precisions = np.r_[0.7, np.zeros(n_classes + 1)], np.r_[1, np.full(n_classes + 1, 0.25)]

    def model(vector: Floats) -> tuple[Floats, Floats]:
        redrawn = expit(vector[1])
        return softmax(np.exp(vector[0]) * scores + vector[2:], axis=1), own * (1 - redrawn) + redrawn / n_classes

    def loss(vector: Floats) -> tuple[float, Floats]:
        (prior, likelihoods), pull = model(vector), precisions * (vector - means)
        evidence = (prior * likelihoods).sum(axis=1)
        surprise = weights[:, None] * prior * (likelihoods / evidence[:, None] - 1)
        by_rate = weights @ ((1 / n_classes - prior[own]) / evidence) * expit(vector[1]) * expit(-vector[1])
        slopes = np.r_[np.exp(vector[0]) * (surprise * scores).sum(), by_rate, surprise.sum(axis=0)]
        return pull @ (vector - means) / 2 - weights @ np.log(evidence), pull - slopes

    return model(minimize(loss, np.zeros(len(means)), jac=True, method="L-BFGS-B", bounds=[(-15, 15)] * len(means)).x)
