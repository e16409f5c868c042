"""The base models, which predict each row's label from the rows of other groups."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.extmath import safe_sparse_dot

from truthgap.base.hashing import generator
from truthgap.base.progress import Progress, silent
from truthgap.base.sklearn_versions import installed_keywords

# --- What the base models may look at, and which rows may not vouch for each other.

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class ModelInputs:
    features: NDArray[np.float32]  # (rows, width), scaled, with no gaps
    groups: Indices  # numbered from 0. No row is predicted by a model that saw its group
    fold_of: Indices  # for the base models that cannot leave out one group at a time
    seed: int = 0
    words: Any = None  # a sparse matrix (rows, terms) of the texts
    embeddings: NDArray[np.float32] | None = None  # (rows, width), from a pretrained model

    def take(self, rows: Indices) -> "ModelInputs":
        words, embeddings = (None if view is None else view[rows] for view in (self.words, self.embeddings))
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return ModelInputs(self.features[rows], groups, self.fold_of[rows], self.seed, words, embeddings)

    def folds(self, labelled: NDArray[np.bool_]) -> Iterator[tuple[Indices, Indices]]:
        """The labelled rows outside each fold, and the fold's rows."""
        for fold in np.unique(self.fold_of):
            yield np.flatnonzero(labelled & (self.fold_of != fold)), np.flatnonzero(self.fold_of == fold)


def in_parts(rows: NDArray[Any], most: int) -> list[NDArray[Any]]:
    """To bound the memory of a product with all of them."""
    return np.array_split(rows, 1 + len(rows) // most)


def one_hot(labels: Indices, n_classes: int) -> NDArray[np.float32]:
    """A row of zeros for the label -1."""
    return (labels[:, None] == np.arange(n_classes)).astype(np.float32)


def as_probs(weights: NDArray[np.floating], least: float = 1e-3) -> NDArray[np.float64]:
    """Rows that are positive and sum to one."""
    positive = weights.astype(float).clip(min=least)
    return positive / positive.sum(axis=-1, keepdims=True)


# --- Kernel ridge regression of class shares, held out by formula where that is possible, and by folds where not.

Matrix = NDArray[np.float32]
Kernel = Callable[[Indices, Indices], Matrix]

PENALTIES = np.logspace(-2, 2, 9, dtype=np.float32)
# Up to this many rows the regression is exact. Beyond, it passes through landmarks and learns from a sample.
EXACT_ROWS, LANDMARKS, MAX_ROWS = 2500, 1000, 20_000
SCALE_ROWS = 200_000  # that give a kernel its scale. Their variance takes a copy of them
# One row of each group trains, if that leaves as many rows as five folds would.
ENOUGH_GROUPS = 0.8


def distance_kernel(features: Matrix, shape: str, scales: NDArray[np.floating] | None = None) -> Kernel:
    """The shape "gaussian" suits smooth borders between classes, and "laplace" rough ones."""
    # arcsinh pulls in outliers, which would be far from every other row.
    near = np.arcsinh(features)
    if scales is not None:
        near *= scales
    near /= np.sqrt(near[:: 1 + len(near) // SCALE_ROWS].var(axis=0).sum()) or 1

    def kernel(rows: Indices, others: Indices) -> Matrix:
        squares = euclidean_distances(near[rows], near[others], squared=True)
        return np.exp(-squares / 2 if shape == "gaussian" else -np.sqrt(squares))

    return kernel


def relevance(features: NDArray[np.floating], targets: NDArray[np.floating]) -> NDArray[np.floating]:
    """A scale for each feature that grows with how much more its class means differ than they would by chance."""
    near = np.arcsinh(features)
    near -= near.mean(axis=0)
    spread = near.std(axis=0) + 1e-6
    chi_squared = (np.square(near.T @ targets) / targets.sum(axis=0)).sum(axis=1) / spread**2
    return np.asarray(np.sqrt((chi_squared / (targets.shape[1] - 1) - 1).clip(min=0) + 0.3) / spread.clip(min=0.3))


def word_kernel(words: Any) -> Kernel:
    """A linear model of every term."""
    return lambda rows, others: safe_sparse_dot(words[rows], words[others].T, dense_output=True)


def held_out_probs(kernel: Kernel, targets: Matrix, model_inputs: ModelInputs) -> NDArray[np.float64]:
    """Each row's prediction from other groups. `targets` (rows, classes) has zeros where a row has no label."""
    labelled = targets.sum(axis=1) > 0
    order = generator("kernel", model_inputs.seed).permutation(len(targets))
    firsts = order[labelled[order]]
    firsts = firsts[np.sort(np.unique(model_inputs.groups[firsts], return_index=True)[1])]
    if len(firsts) >= ENOUGH_GROUPS * labelled.sum():
        return as_probs(_leaving_one_out(_Ridge(kernel, firsts[:MAX_ROWS], targets), model_inputs.groups))
    predictions = np.zeros((len(PENALTIES), *targets.shape), dtype=np.float32)
    for train, held_out in model_inputs.folds(labelled):
        if len(train):
            ridge = _Ridge(kernel, order[np.isin(order, train)][:MAX_ROWS], targets)
            for part in in_parts(held_out, MAX_ROWS):
                predictions[:, part] = ridge.mean + ridge.predict(part, ridge.weights)
    errors = [np.square(each - targets)[labelled].sum() for each in predictions]
    return as_probs(predictions[np.argmin(errors)])


class _Ridge:
    """Fitted at every penalty at once, in coordinates that are orthogonal over the training rows."""

    def __init__(self, kernel: Kernel, train: Indices, targets: Matrix) -> None:
        self.kernel, self.train = kernel, train
        self.landmarks = train if len(train) <= EXACT_ROWS else train[:LANDMARKS]
        sizes, axes = eigh(kernel(self.landmarks, self.landmarks), driver="evd")
        kept = sizes > 1e-6 * max(sizes[-1], 1e-6)
        sizes, axes = sizes[kept], axes[:, kept]
        self.axes, self.trained = axes / np.sqrt(sizes), axes * np.sqrt(sizes)
        if len(train) > EXACT_ROWS and len(sizes):
            self.trained = self.coordinates(train)
            sizes, turn = eigh(self.trained.T @ self.trained, driver="evd")
            self.axes, self.trained = self.axes @ turn, self.trained @ turn
        elif len(train) > EXACT_ROWS:
            self.trained = self.coordinates(train)
        self.mean = targets[train].mean(axis=0)
        self.targets = targets[train] - self.mean
        self.shrinkage = 1 / (sizes.clip(min=0) + PENALTIES[:, None])
        self.weights = self.shrinkage[:, :, None] * (self.trained.T @ self.targets)

    def coordinates(self, rows: Indices) -> Matrix:
        return np.concatenate([self.kernel(part, self.landmarks) @ self.axes for part in in_parts(rows, 4000)])

    def predict(self, rows: Indices, weights: Matrix) -> Matrix:
        """`coordinates(rows) @ weights`, multiplied in the order that is cheap for many rows."""
        of_landmarks = self.axes @ weights
        return np.concatenate([self.kernel(part, self.landmarks) @ of_landmarks for part in in_parts(rows, 250)], -2)


def _leaving_one_out(ridge: _Ridge, groups: Indices) -> Matrix:
    """At most one row of a group trains, so what it adds to the group's predictions can be taken out again."""
    leverages = (np.square(ridge.trained) @ ridge.shrinkage.T).T.clip(max=0.9999)
    errors = (ridge.targets - ridge.trained @ ridge.weights) / (1 - leverages[:, :, None])
    best = np.square(errors).sum(axis=(1, 2)).argmin()
    predictions = np.empty((len(groups), len(ridge.mean)), dtype=np.float32)
    predictions[ridge.train] = ridge.targets - errors[best]
    place_of_group = np.full(groups.max() + 1, -1)
    place_of_group[groups[ridge.train]] = np.arange(len(ridge.train))
    is_unseen = place_of_group[groups] < 0
    if is_unseen.any():
        predictions[is_unseen] = ridge.predict(np.flatnonzero(is_unseen), ridge.weights[best])
    for part in in_parts(np.setdiff1d(np.flatnonzero(~is_unseen), ridge.train), 4000):
        if len(part):
            coordinates, places = ridge.coordinates(part), place_of_group[groups[part]]
            influence = (coordinates * ridge.trained[places]) @ ridge.shrinkage[best]
            predictions[part] = coordinates @ ridge.weights[best] - influence[:, None] * errors[best, places]
    return predictions + ridge.mean


# --- Models that predict each row's label from the other groups' rows. They err differently, so a blend beats each.

Probs = NDArray[np.float64]  # (rows, classes)

TREES = 100
NEIGHBOURS = 30
# The most rows that a tree, a linear model or the search for neighbours learns from. They bound time and memory.
ROWS_A_TREE, LINEAR_ROWS, NEIGHBOUR_ROWS = 10_000, 20_000, 10_000
MAX_DISTANCES = 2 * 10**9  # in all, so the search for neighbours learns from fewer rows of a long table
INVERSE_PENALTIES = (0.003, 0.03, 0.3)
WORD_PENALTY = 2.0  # where there are too many rows to try several


def cross_val_probabilities(
    model_inputs: ModelInputs, targets: NDArray[np.floating], progress: Progress = silent
) -> list[Probs]:
    """Every base model's held-out probabilities. `targets` (rows, classes) is zero in a row not to learn from."""
    targets, n_classes = targets.astype(np.float32), targets.shape[1]
    given = np.where(targets.any(axis=1), targets.argmax(axis=1), -1)
    base_models: dict[str, Callable[[], Probs]] = {
        "a random forest": lambda: forest(model_inputs, given, n_classes),
        "logistic regressions": lambda: linear(model_inputs, given, n_classes),
        "a smooth kernel": lambda: held_out_probs(
            distance_kernel(model_inputs.features, "gaussian"), targets, model_inputs
        ),
        "a rough kernel": lambda: held_out_probs(
            distance_kernel(model_inputs.features, "laplace"), targets, model_inputs
        ),
        "nearest neighbours": lambda: neighbours(model_inputs, targets),
    }
    if model_inputs.words is not None:
        base_models["words and character n-grams"] = lambda: sparse_linear(model_inputs, targets)
    if (embeddings := model_inputs.embeddings) is not None:
        embedded = replace(model_inputs, features=embeddings)
        base_models["embeddings"] = lambda: held_out_probs(
            distance_kernel(embeddings, "laplace"), targets, model_inputs
        )
        base_models["their neighbours"] = lambda: neighbours(embedded, targets)
    pred_probs = []
    for name, base_model in base_models.items():
        progress(f"Fitting {name}.")
        pred_probs.append(base_model())
    return pred_probs


def forest(model_inputs: ModelInputs, given: Indices, n_classes: int, tried: float | str = "sqrt") -> Probs:
    """Each tree learns from half of the groups, and votes on the other half. A split chooses among `tried` features."""
    rng, features = (
        generator("forest", model_inputs.seed),
        np.ascontiguousarray(model_inputs.features, dtype=np.float32),
    )
    votes = np.zeros((len(given), n_classes))
    # Half of the labelled rows can hold more classes than scikit-learn expects of so few.
    with config_context(skip_parameter_validation=True), warnings.catch_warnings(action="ignore", category=UserWarning):
        for _ in range(TREES // 2):
            first_half = (rng.permutation(model_inputs.groups.max() + 1) % 2 == 0)[model_inputs.groups]
            for half in (first_half, ~first_half):
                train = rng.permutation(np.flatnonzero(half & (given >= 0)))[:ROWS_A_TREE]
                if not len(train) or half.all():
                    continue
                # Leaves of several rows keep one wrong label from owning its neighbourhood.
                tree = DecisionTreeClassifier(min_samples_leaf=3, max_features=tried, random_state=rng.integers(2**31))
                tree.fit(features[train], given[train], check_input=False)
                leaf_votes, others = np.zeros((tree.tree_.node_count, n_classes)), np.flatnonzero(~half)
                leaf_votes[:, tree.classes_] = tree.tree_.value[:, 0]
                for part in in_parts(others, ROWS_A_TREE):
                    votes[part] += leaf_votes[tree.apply(features[part], check_input=False)]
    return as_probs(votes)


def linear(model_inputs: ModelInputs, given: Indices, n_classes: int) -> Probs:
    """Logistic regression, at the penalty with the least held-out loss."""
    rng, labelled = generator("linear", model_inputs.seed), given >= 0
    by_penalty = np.zeros((len(INVERSE_PENALTIES), len(given), n_classes), dtype=np.float32)
    for train, held_out in model_inputs.folds(labelled):
        train = rng.permutation(train)[:LINEAR_ROWS]
        seen, model = np.unique(given[train]), LogisticRegression(max_iter=100, tol=1e-3, warm_start=True)
        for probs, inverse_penalty in zip(by_penalty, INVERSE_PENALTIES, strict=True):
            if len(seen) < 2:
                probs[np.ix_(held_out, seen)] = 1
                continue
            # A fit that stops short is still a usable base model: the blend weighs it by how well it does.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(**installed_keywords(LogisticRegression, {"C": inverse_penalty}))
                model.fit(model_inputs.features[train], given[train])
            probs[np.ix_(held_out, seen)] = model.predict_proba(model_inputs.features[held_out])
    losses = -np.log(by_penalty[:, labelled, given[labelled]] + 1e-3).sum(axis=1)
    return as_probs(by_penalty[losses.argmin()], least=1e-6)


def sparse_linear(model_inputs: ModelInputs, targets: NDArray[np.float32]) -> Probs:
    """Ridge regression on every word and character n-gram. Landmarks would lose the rare ones, which say most."""
    labelled, rng = targets.sum(axis=1) > 0, generator("words", model_inputs.seed)
    if labelled.sum() <= EXACT_ROWS:
        return held_out_probs(word_kernel(model_inputs.words), targets, model_inputs)
    probs = np.zeros(targets.shape)
    for train, held_out in model_inputs.folds(labelled):
        if len(train := rng.permutation(train)[:LINEAR_ROWS]):
            model = Ridge(WORD_PENALTY, solver="lsqr", tol=0.01).fit(model_inputs.words[train], targets[train])
            probs[held_out] = model.predict(model_inputs.words[held_out])
    return as_probs(probs)


def neighbours(model_inputs: ModelInputs, targets: NDArray[np.float32]) -> Probs:
    """The labels of the rows that point the same way, the nearest counting most."""
    known = generator("neighbours", model_inputs.seed).permutation(np.flatnonzero(targets.any(axis=1)))
    known = known[: min(NEIGHBOUR_ROWS, MAX_DISTANCES // len(targets))]
    directions, count = normalize(np.arcsinh(model_inputs.features), copy=False), min(NEIGHBOURS, len(known))
    votes, weights, opposites = np.zeros(targets.shape), 1 / (np.arange(count) + 5), -directions[known].T
    for part in in_parts(np.arange(len(targets)), 500):
        distances = directions[part] @ opposites
        distances[model_inputs.groups[part, None] == model_inputs.groups[known]] = np.inf
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(kind="stable"), 1)
        allowed = np.isfinite(np.take_along_axis(distances, nearest, 1))
        votes[part] = np.einsum("rn,rnc->rc", weights * allowed, targets[known[nearest]])
    return as_probs(votes)
