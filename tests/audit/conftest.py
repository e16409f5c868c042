import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def simulate():
    """A simulated table of three well-separated kinds, some of whose labels are moved to the next kind."""

    def table(n_rows=150, noise=0.0, seed=0):
        rng = np.random.default_rng(seed)
        true = np.arange(n_rows) % 3
        centres = np.array([[0, 0], [6, 0], [0, 6]])
        wrong = rng.permutation(n_rows) < noise * n_rows
        frame = pd.DataFrame((centres[true] + rng.normal(size=(n_rows, 2))).round(3), columns=["length", "width"])
        kinds = np.array(["ash", "birch", "cedar"])
        return frame.assign(kind=kinds[(true + wrong) % 3]), kinds[true]

    return table
