import pandas as pd
import pytest

from truthgap.analyses.reversal.data import simulated_source


@pytest.fixture
def trials():
    """A clean table: four learners, options 0 and 1, rewards 0 and 1."""
    return pd.concat(
        [
            pd.DataFrame({"subject": f"s{n}", "trial": range(1, 61), "choice": p.choice, "best": p.best}).assign(
                reward=p.reward.astype(int)
            )
            for n, p in enumerate(simulated_source(4, 60).people, 1)
        ],
        ignore_index=True,
    )
