"""The stopping rule without what was fitted, for planted runs: those say nothing of how real ones look."""

import numpy as np

from truthgap.label_quality.stopping import fitted_weights


def plain_weights(verdict=1000):
    """The merit has no fitted part, and the judge always gives these log-odds."""
    merit, judge = fitted_weights()["merit"], fitted_weights()["judge"]
    return {
        "merit": {**merit, "output": 0 * merit["output"], "direct": 0 * merit["direct"]},
        "judge": {**judge, "offset": np.array(verdict)},
    }
