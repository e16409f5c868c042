"""Load what `--save-models` kept."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from truthgap.datasets.splits import Scaling
from truthgap.errors import UserError
from truthgap.models.own_module import is_import_path
from truthgap.models.recipes import load_recipe, recipe_from
from truthgap.models.rows import Rows
from truthgap.models.stack import Member, Stack
from truthgap.store.connection import Store
from truthgap.store.reading import read_file
from truthgap.store.writing import FILES_TAG
from truthgap.sweeps.saved_format import FORMAT, MODEL_FILE, PREDICTIONS_FILE


@dataclass(frozen=True)
class SavedModel:
    classes: list[str]
    feature_names: list[str]  # a nominal column has one for each level: "colour=red"
    predictions: pd.DataFrame  # of the last epoch, for every row of the dataset
    _stack: Stack
    _scaling: Scaling

    def predict_proba(self, features: ArrayLike) -> NDArray[np.float32]:
        """Unscaled features in the order of `feature_names`, NaN where missing. (rows, features) -> (rows, classes)."""
        values = np.asarray(features, dtype=float)
        if values.ndim != 2 or values.shape[1] != len(self.feature_names):
            raise UserError(f"The model takes rows of {len(self.feature_names)} features, not shape {values.shape}.")
        return Rows([self._scaling.apply(values)]).logits(self._stack)[0].softmax(dim=0).T.numpy()


def load_model(
    run_id: str,
    *,
    store: str | Path | None = None,
    epoch: Literal["last", "best"] = "last",
    recipe: str | Path | None = None,
) -> SavedModel:
    """A run's network at its last epoch, or at the best by noisy validation.

    A run of your own `nn.Module` needs its `recipe` file: code is never imported because a store says so.
    """
    opened = Store(store, create=False)
    run = opened.run(run_id)
    if run.kind != "run" or FILES_TAG not in run.tags:
        raise UserError(f"Run {run_id} has no saved model. Run its sweep again with --save-models.")
    saved = torch.load(io.BytesIO(read_file(opened, run, MODEL_FILE)), map_location="cpu", weights_only=True)
    if saved["format"] > FORMAT:
        raise UserError(f"The model of run {run_id} was saved by a newer truthgap. Upgrade to load it.")
    settings, folder = saved["settings"], Path()
    if is_import_path(settings["architecture"]):
        if recipe is None:
            raise UserError(f"Run {run_id} trained {settings['architecture']}. Pass its recipe file as recipe=.")
        own = load_recipe(recipe)
        settings, folder = {**settings, "architecture": own.architecture}, own.folder
    # Predicting needs no rule.
    shape = recipe_from(saved["recipe"], settings, folder)
    bare = recipe_from(
        shape.name, {"architecture": shape.architecture, **shape.architecture_settings.model_dump()}, folder
    )
    stack = Stack([Member(bare, ())], len(saved["feature_names"]), len(saved["classes"]))
    stack.load_weights_of(0, saved["weights"][epoch])
    return SavedModel(
        saved["classes"],
        saved["feature_names"],
        pd.read_parquet(io.BytesIO(read_file(opened, run, PREDICTIONS_FILE))),
        stack,
        Scaling(**{name: values.numpy() for name, values in saved["scaling"].items()}),
    )
