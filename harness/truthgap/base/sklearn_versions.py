"""Keywords that the supported versions of scikit-learn spell differently."""

from inspect import signature
from typing import Any

from sklearn.linear_model import LogisticRegression

_TAKES_ALPHA = "alpha" in signature(LogisticRegression).parameters


def installed_keywords(estimator: object, keywords: dict[str, Any]) -> dict[str, Any]:
    """From 1.10, logistic regression takes `alpha` = 1 / `C`. Recipes keep `C`, which their runs' hashes cover."""
    if estimator is not LogisticRegression or not _TAKES_ALPHA or not keywords.get("C"):
        return keywords
    return {name: value for name, value in keywords.items() if name != "C"} | {"alpha": 1 / keywords["C"]}
