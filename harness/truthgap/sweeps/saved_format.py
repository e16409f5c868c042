"""The two files that `--save-models` keeps for a run."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from truthgap.models.rows import Rows
from truthgap.models.stack import Stack
from truthgap.sweeps.views import NoisyView

FORMAT = 1
MODEL_FILE = "model.pt"
PREDICTIONS_FILE = "predictions.parquet"


def model_files(
    stack: Stack, views: Sequence[NoisyView], best: Mapping[int, dict[str, Tensor]], device: str
) -> list[dict[str, bytes]]:
    """For each member. The model holds tensors and plain values only, so it loads without unpickling objects."""
    parts = [(view.split.train, view.split.val, view.split.test) for view in views]
    chances = [Rows([own[n].features for own in parts], device).logits(stack).softmax(dim=1) for n in range(3)]
    files = []
    for member, view in enumerate(views):
        dataset, recipe = view.split.dataset, stack.members[member].recipe
        model = io.BytesIO()
        content = {
            "format": FORMAT,
            "recipe": recipe.name,
            "settings": recipe.settings,
            "classes": dataset.classes,
            "feature_names": dataset.feature_names,
            "scaling": {name: torch.from_numpy(values) for name, values in vars(view.split.scaling).items()},
            "weights": {"last": stack.weights_of(member), "best": best[member]},
        }
        torch.save(content, model)

        classes = np.array(dataset.classes, dtype=object)
        own_chances = torch.cat([part[member] for part in chances], dim=1).cpu().numpy()
        table = pd.DataFrame(
            {
                "row": dataset.rows[np.concatenate([part.rows for part in parts[member]])],
                "split": np.repeat(["train", "val", "test"], [len(part.rows) for part in parts[member]]),
                "true_label": classes[np.concatenate([part.true for part in parts[member]])],
                "given_label": [*classes[view.given], *classes[view.val_given], *[None] * len(view.split.test.rows)],
                "predicted_label": classes[own_chances.argmax(axis=0)],
                **{f"p_{name}": column for name, column in zip(classes, own_chances, strict=True)},
            }
        )
        files.append({MODEL_FILE: model.getvalue(), PREDICTIONS_FILE: table.sort_values("row").to_parquet(index=False)})
    return files
