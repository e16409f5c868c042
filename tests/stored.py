"""The inputs from which `release/record.py` has a release store its files."""

import numpy as np
import pandas as pd

_SMALL = {"datasets": ["sklearn:iris"], "seeds": 1, "epochs": 3}
_FEW_TREES = [{"name": "auto", "n_trees": 5}, {"name": "random_forest", "n_estimators": 5}]
CONFIGS = {
    "toy": {**_SMALL, "models": ["dense", "boosted_trees", *_FEW_TREES], "save_models": True},
    "search": {**_SMALL, "seeds": 2, "fresh_seeds": 2, "trials": 2, "search": {"alpha": [0.1, 1.0]}},
    "board": {**_SMALL, "datasets": ["sklearn:iris", "sklearn:wine"], "models": ["dense", "gce"], "budget": 2},
}
MODELS = {
    "dense": ("dense", {"hidden": [8]}),
    "auto": ("auto", {"n_trees": 5}),
    "random_forest": ("random_forest", {"n_estimators": 5}),
    "boosted_trees": ("boosted_trees", {}),
    "logistic": ("logistic", {}),
    "nearest_neighbours": ("nearest_neighbours", {}),
    "other_trees": ("logistic", {"estimator": "sklearn.ensemble:AdaBoostClassifier", "arguments": {"n_estimators": 5}}),
}


def trees(n_rows=90):
    """A simulated table with an id, a number, a level and a text; and its true labels."""
    rng = np.random.default_rng(0)
    true = np.arange(n_rows) % 3
    kinds = np.array(["ash", "birch", "cedar"])
    words = np.array(["tall", "old", "bent", "mossy", "pale", "split"])
    table = {
        "id": [f"T-{row:03}" for row in range(n_rows)],
        "girth": (3 * true + rng.normal(size=n_rows)).round(2),
        "soil": rng.choice(["clay", "sand"], n_rows),
        "remark": [" ".join(rng.choice(words, 4)) for _ in range(n_rows)],
        "kind": kinds[(true + (rng.random(n_rows) < 0.2)) % 3],
    }
    return pd.DataFrame(table), kinds[true]
