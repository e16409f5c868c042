import numpy as np
import pandas as pd
import pytest

from truthgap.analyses.changepoint.tasks import MagnitudeTask, ProbabilityTask, delta_rule


@pytest.fixture
def frame():
    """Two simulated people with rates 0.2 and 0.4, two sessions of 30 observations in each task."""
    parts = []
    for task in (MagnitudeTask(), ProbabilityTask()):
        outcome, hidden, change = task.generate(4, 30)
        session, trial = np.indices(outcome.shape).reshape(2, -1)
        columns = {
            "subject": np.where(session < 2, "ann", "bob"),
            "task": task.name,
            "session": session % 2 + 1,
            "trial": trial + 1,
            "outcome": outcome.ravel(),
            "estimate": delta_rule(outcome, [0.2, 0.2, 0.4, 0.4]).ravel(),
            "hidden": hidden.ravel(),
            "change": change.ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)
