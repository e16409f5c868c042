"""Every split of rows into parts or folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truthgap.tables.scaling import Scaling as Scaling  # pickled classifiers look for it here

HELD_OUT_SHARE = 0.2
SMALLEST_CLASS = 3  # a row each for training, validation and test


@dataclass(frozen=True)
class Split:
    """Row numbers. Their counts depend on the labels alone, so all seeds can share a stack."""

    train: NDArray[np.int64]
    val: NDArray[np.int64]
    test: NDArray[np.int64]


def split_rows(labels: NDArray[np.int64], rng: np.random.Generator) -> Split:
    """60/20/20 within each class."""
    place, size = _places_in_class(labels, rng), np.bincount(labels)[labels]
    held = np.maximum(1, np.round(HELD_OUT_SHARE * size))
    train, val, test = place >= 2 * held, place < held, (place >= held) & (place < 2 * held)
    return Split(np.flatnonzero(train), np.flatnonzero(val), np.flatnonzero(test))


def split_with_own_test(labels: NDArray[np.int64], n_test: int, share: float, rng: np.random.Generator) -> Split:
    """The last `n_test` rows are the test set. Of each class of the others, that share is for validation."""
    own = labels[:-n_test]
    place, size = _places_in_class(own, rng), np.bincount(own)[own]
    is_held = place < np.maximum(1, np.round(share * size))
    return Split(np.flatnonzero(~is_held), np.flatnonzero(is_held), np.arange(len(own), len(labels)))


def subsample(labels: NDArray[np.int64], most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """`most` rows in the classes' proportions, leaving no class too small to split."""
    place, size = _places_in_class(labels, rng), np.bincount(labels)[labels]
    turn = np.where(place < SMALLEST_CLASS, 0, (place + 0.5) / size)
    return np.sort(np.argsort(turn, kind="stable")[: max(most, int((turn == 0).sum()))])


def whole_groups(
    labels: NDArray[np.int64], groups: NDArray[np.int64], most: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Like `subsample`, about `most` rows, but a group is taken or left whole. `groups` are numbered from 0."""
    sizes, left = np.bincount(groups), np.bincount(labels)
    members = np.split(labels[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    taken, surplus = np.ones(len(sizes), dtype=bool), len(labels) - most
    shuffled = rng.permutation(len(sizes))
    # Groups far larger than the surplus come last, and one is left out only if no other could be.
    for group in shuffled[np.argsort(np.where(sizes[shuffled] > 2 * surplus, sizes[shuffled], 0), kind="stable")]:
        if surplus <= 0 or (sizes[group] > 2 * surplus and not taken.all()):
            continue
        own = np.bincount(members[group], minlength=len(left))
        if (left - own)[own > 0].min() >= SMALLEST_CLASS:
            taken[group], left, surplus = False, left - own, surplus - sizes[group]
    return np.flatnonzero(taken[groups])


def stratified_folds(labels: NDArray[Any], n_folds: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Each row's fold, with each class shuffled and dealt out evenly."""
    return np.argsort(_shuffled_by_class(labels, rng)) % n_folds


def contiguous_folds(n_rows: int, n_folds: int) -> NDArray[np.int64]:
    """Each row's fold, with neighbours kept together."""
    return np.arange(n_rows) * n_folds // n_rows


def grouped_folds(
    given: NDArray[np.int64], groups: NDArray[np.int64], n_folds: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each row's fold. `groups` are numbered from 0, and a missing label is -1.

    Groups go, largest first, to the fold with fewest rows of the group's rarest class, and then with fewest rows.
    scikit-learn's StratifiedGroupKFold is slow for 100,000 groups, and refuses tiny classes.
    """
    classes = given + 1
    class_sizes, sizes = np.bincount(classes), np.bincount(groups)
    # Group by group, and within a group the rarest class first.
    by_group = np.lexsort((classes, class_sizes[classes], groups))
    members = np.split(classes[by_group], np.cumsum(sizes)[:-1])
    filled, totals = np.zeros((len(class_sizes), n_folds)), np.zeros(n_folds)
    fold_of_group = np.empty(len(sizes), dtype=np.int64)
    for group in np.lexsort((rng.random(len(sizes)), -sizes)):
        fold = fold_of_group[group] = np.lexsort((totals, filled[members[group][0]]))[0]
        np.add.at(filled[:, fold], members[group], 1)
        totals[fold] += sizes[group]
    return fold_of_group[groups]


def _shuffled_by_class(labels: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    return np.lexsort((rng.random(len(labels)), labels))


def _places_in_class(labels: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Each row's place in a random order of its class."""
    order = _shuffled_by_class(labels, rng)
    places = np.empty(len(labels), dtype=np.int64)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places
