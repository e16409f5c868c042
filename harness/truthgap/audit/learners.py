"""The learners beside the networks. They err on different rows, which is what makes a blend better than each."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeCV

from truthgap.audit.folds import FoldedRows

TREES = 60
# The most rows that a tree, or the kernel regression, learns from. They bound time and memory.
ROWS_A_TREE = 20_000
KERNEL_ROWS = 20_000
LANDMARKS = 400

Features = NDArray[np.float32]
# (training rows, their classes numbered without gaps, held-out rows, seed, threads) -> (held-out rows, classes)
Learner = Callable[[Features, NDArray[np.int64], Features, int, int], NDArray[np.floating]]


def forest(
    train: Features, given: NDArray[np.int64], held_out: Features, seed: int, threads: int
) -> NDArray[np.floating]:
    # Leaves of several rows keep one wrong label from owning its neighbourhood.
    model = RandomForestClassifier(
        TREES, min_samples_leaf=3, max_samples=min(len(train), ROWS_A_TREE), random_state=seed, n_jobs=threads
    )
    # Threads would add up the trees' votes in an order that changes from run to run.
    return model.fit(train, given).set_params(n_jobs=1).predict_proba(held_out)


def linear(train: Features, given: NDArray[np.int64], held_out: Features, *_: int) -> NDArray[np.floating]:
    return LogisticRegression(C=0.1, max_iter=200).fit(train, given).predict_proba(held_out)


def kernel(train: Features, given: NDArray[np.int64], held_out: Features, seed: int, _: int) -> NDArray[np.floating]:
    """Ridge regression of the one-hot labels with a Gaussian kernel, its penalty chosen by leaving one out."""
    rows = np.random.default_rng(seed).permutation(len(train))[:KERNEL_ROWS]
    # arcsinh pulls in outliers, which would be far from every landmark.
    near, targets = np.arcsinh(train[rows]), np.eye(given.max() + 1, dtype=np.float32)[given[rows]]
    spread = float(near.var(axis=0).sum()) or 1.0
    landmarks = Nystroem(gamma=0.5 / spread, n_components=min(LANDMARKS, len(rows)), random_state=seed)
    model = RidgeCV(alphas=np.logspace(-2, 2, 9)).fit(landmarks.fit_transform(near), targets)
    parts = np.array_split(np.arcsinh(held_out), 1 + len(held_out) // KERNEL_ROWS)
    shares = np.concatenate([model.predict(landmarks.transform(part)) for part in parts]).clip(min=1e-3)
    shares = shares.reshape(len(held_out), -1)
    return shares / shares.sum(axis=1, keepdims=True)


LEARNERS: dict[str, Learner] = {"random forests": forest, "logistic regressions": linear, "kernel regressions": kernel}


def held_out_probabilities(learner: Learner, rows: FoldedRows, threads: int) -> NDArray[np.float64]:
    """Shape (rows, classes)."""
    by_fold = []
    for train, given, held_out in rows.scaled():
        seen, renumbered = np.unique(given, return_inverse=True)
        by_fold.append(np.zeros((len(held_out), rows.n_classes)))
        by_fold[-1][:, seen] = learner(train, renumbered, held_out, rows.seed, threads)
    return rows.in_row_order(list(by_fold))
