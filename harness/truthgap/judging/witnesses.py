"""Models that predict each row's label from the other groups' rows. They err differently, so a blend beats each."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier

from truthgap.base.hashing import generator
from truthgap.base.sklearn_versions import installed_keywords
from truthgap.judging.evidence import Evidence, Places, as_shares, in_parts
from truthgap.judging.kernels import EXACT_ROWS, distance_kernel, held_out_shares, word_kernel

Shares = NDArray[np.float64]  # (rows, classes)

TREES = 100
NEIGHBOURS = 30
# The most rows that a tree, a linear model or the search for neighbours learns from. They bound time and memory.
ROWS_A_TREE, LINEAR_ROWS, NEIGHBOUR_ROWS = 10_000, 20_000, 10_000
INVERSE_PENALTIES = (0.003, 0.03, 0.3)
WORD_PENALTY = 2.0  # where there are too many rows to try several


def hear_witnesses(
    evidence: Evidence, shares: NDArray[np.floating], progress: Callable[[str], None] = lambda _: None
) -> list[Shares]:
    """Every witness's held-out probabilities. `shares` (rows, classes) has zeros for a row not to learn from."""
    targets, n_classes = shares.astype(np.float32), shares.shape[1]
    given = np.where(targets.any(axis=1), targets.argmax(axis=1), -1)
    witnesses: dict[str, Callable[[], Shares]] = {
        "a random forest": lambda: forest(evidence, given, n_classes),
        "logistic regressions": lambda: linear(evidence, given, n_classes),
        "a smooth kernel": lambda: held_out_shares(distance_kernel(evidence.features, "gaussian"), targets, evidence),
        "a rough kernel": lambda: held_out_shares(distance_kernel(evidence.features, "laplace"), targets, evidence),
        "nearest neighbours": lambda: neighbours(evidence, targets),
    }
    if evidence.words is not None:
        witnesses["words and letters"] = lambda: sparse_linear(evidence, targets)
    if (embeddings := evidence.embeddings) is not None:
        embedded = replace(evidence, features=embeddings)
        witnesses["embeddings"] = lambda: held_out_shares(distance_kernel(embeddings, "laplace"), targets, evidence)
        witnesses["their neighbours"] = lambda: neighbours(embedded, targets)
    heard = []
    for name, witness in witnesses.items():
        progress(f"Fitting {name}.")
        heard.append(witness())
    return heard


def forest(evidence: Evidence, given: Places, n_classes: int) -> Shares:
    """Each tree learns from half of the groups, and votes on the other half."""
    rng, features = generator("forest", evidence.seed), np.ascontiguousarray(evidence.features, dtype=np.float32)
    votes = np.zeros((len(given), n_classes))
    # Half of the labelled rows can hold more classes than scikit-learn expects of so few.
    with config_context(skip_parameter_validation=True), warnings.catch_warnings(action="ignore", category=UserWarning):
        for _ in range(TREES // 2):
            first_half = (rng.permutation(evidence.groups.max() + 1) % 2 == 0)[evidence.groups]
            for half in (first_half, ~first_half):
                train = rng.permutation(np.flatnonzero(half & (given >= 0)))[:ROWS_A_TREE]
                if not len(train) or half.all():
                    continue
                # Leaves of several rows keep one wrong label from owning its neighbourhood.
                tree = DecisionTreeClassifier(min_samples_leaf=3, max_features="sqrt", random_state=rng.integers(2**31))
                tree.fit(features[train], given[train], check_input=False)
                votes[np.ix_(~half, tree.classes_)] += tree.predict_proba(features[~half], check_input=False)
    return as_shares(votes)


def linear(evidence: Evidence, given: Places, n_classes: int) -> Shares:
    """Logistic regression, at the penalty with the least held-out loss."""
    rng, labelled = generator("linear", evidence.seed), given >= 0
    by_penalty = np.zeros((len(INVERSE_PENALTIES), len(given), n_classes), dtype=np.float32)
    for train, held_out in evidence.folds(labelled):
        train = rng.permutation(train)[:LINEAR_ROWS]
        seen, model = np.unique(given[train]), LogisticRegression(max_iter=100, tol=1e-3, warm_start=True)
        for shares, inverse_penalty in zip(by_penalty, INVERSE_PENALTIES, strict=True):
            if len(seen) < 2:
                shares[np.ix_(held_out, seen)] = 1
                continue
            # A fit that stops short is still a usable witness: the blend weighs it by how well it does.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(**installed_keywords(LogisticRegression, {"C": inverse_penalty}))
                model.fit(evidence.features[train], given[train])
            shares[np.ix_(held_out, seen)] = model.predict_proba(evidence.features[held_out])
    losses = -np.log(by_penalty[:, labelled, given[labelled]] + 1e-3).sum(axis=1)
    return as_shares(by_penalty[losses.argmin()], least=1e-6)


def sparse_linear(evidence: Evidence, targets: NDArray[np.float32]) -> Shares:
    """Ridge regression on every word and run of letters. Landmarks would lose the rare ones, which say most."""
    labelled, rng = targets.sum(axis=1) > 0, generator("words", evidence.seed)
    if labelled.sum() <= EXACT_ROWS:
        return held_out_shares(word_kernel(evidence.words), targets, evidence)
    shares = np.zeros(targets.shape)
    for train, held_out in evidence.folds(labelled):
        if len(train := rng.permutation(train)[:LINEAR_ROWS]):
            model = Ridge(WORD_PENALTY, solver="lsqr", tol=0.01).fit(evidence.words[train], targets[train])
            shares[held_out] = model.predict(evidence.words[held_out])
    return as_shares(shares)


def neighbours(evidence: Evidence, targets: NDArray[np.float32]) -> Shares:
    """The labels of the rows that point the same way, the nearest counting most."""
    known = generator("neighbours", evidence.seed).permutation(np.flatnonzero(targets.any(axis=1)))[:NEIGHBOUR_ROWS]
    directions, count = normalize(np.arcsinh(evidence.features)), min(NEIGHBOURS, len(known))
    votes, weights = np.zeros(targets.shape), 1 / (np.arange(count) + 5)
    for part in in_parts(np.arange(len(targets)), 500):
        distances = directions[part] @ -directions[known].T
        distances[evidence.groups[part, None] == evidence.groups[known]] = np.inf
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(kind="stable"), 1)
        allowed = np.isfinite(np.take_along_axis(distances, nearest, 1))
        votes[part] = np.einsum("rn,rnc->rc", weights * allowed, targets[known[nearest]])
    return as_shares(votes)
