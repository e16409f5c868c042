import numpy as np
import pandas as pd
import pytest

from truthgap.audit import output


@pytest.fixture(scope="module")
def quick_audits():
    """Fewer trees and draws, for the tests that are not about the last per cent of accuracy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("truthgap.label_quality.base_models.TREES", 16)
        patch.setattr("truthgap.label_quality.base_models.INVERSE_PENALTIES", (0.3,))
        patch.setattr("truthgap.stats.intervals.THINNING", 1)
        patch.setattr("truthgap.stats.intervals.DRAWS", 200)
        yield


@pytest.fixture(scope="module")
def no_reports():
    """An empty audit.html and suspects.xlsx, which take longer than a small audit does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "make_page", lambda *_: "")
        patch.setattr(output, "write_workbook", lambda _, path: path.touch())
        yield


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
