"""The model with which an audit can end, trained on the best labels that it knows."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from truthgap.audit.reading.case import Case
from truthgap.models.classifier import RobustClassifier
from truthgap.models.model_file import HOLDS_ROWS

DEFAULT_RECIPE = "auto"
# A suggestion replaces an unchecked label only above this score. Below it, doubt lowers the row's weight.
RELABEL_ABOVE = 0.8


def train_model(case: Case, found: pd.DataFrame, recipe: str | Path, epochs: int) -> tuple[RobustClassifier, list[str]]:
    """The model, and warnings on it."""
    doubt = found["score"].where(found["flagged"] & found["checked"].isna() & (found["settled"] == found["given"]), 0)
    relabelled = doubt > RELABEL_ABOVE
    words = found["settled"].mask(relabelled, found["suggested"])
    weights = doubt.where(relabelled, 1 - doubt).where(words.notna(), 0)
    labels = case.labels.as_given(words.ffill().bfill())  # the rows that are filled in here have no weight
    uses = {column.name: column.use for column in case.features.planned if column.use != "left out"}
    types = dict.fromkeys(case.inputs.table.columns, "ignore") | uses
    model = RobustClassifier(recipe, types=types, epochs=epochs, random_state=case.labels.seed)
    y = np.array(labels.tolist()) if labels.dtype != object else words.fillna("").to_numpy(dtype=str)
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as raised:
        model.fit(case.inputs.table, y, weights.to_numpy(), case.labels.groups)
    on_rows = [HOLDS_ROWS.format(recipe)] if model.holds_training_rows else []
    return model, [*(str(warning.message) for warning in raised), *on_rows]
