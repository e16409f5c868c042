"""The stopping rule without what was fitted, for planted runs: those say nothing of how real ones look."""

import numpy as np

from truthgap.label_quality.stopping import fitted_weights


def plain_weights(verdict=1000):
    """The merit has no fitted part, and the judge always gives these log-odds."""
    weights = {
        role: {**network, "output": 0 * network["output"], "direct": 0 * network["direct"]}
        for role, network in fitted_weights().items()
    }
    weights["judge"]["offset"] = np.array(verdict)
    return weights
