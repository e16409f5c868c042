"""Fixed sparse wiring: regular graphs in which every unit has `degree` inputs and `degree` readers."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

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
