"""What becomes one MLflow run. Workers build these without knowing the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

CURVES = ("train_acc", "val_acc", "gap", "matched_gap", "memorised", "noisy_val_acc", "train_loss")
PREDICTIONS_FILES = {"last": "predictions.parquet", "best": "predictions_best.parquet"}  # beside a saved model
HOLDS_ROWS_TAG = "truthgap.model_holds_rows"


@dataclass(frozen=True)
class Record:
    name: str
    hash: str  # of everything that decides its result
    params: Mapping[str, object] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)  # a value an epoch, from epoch 1
    tags: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    diverged: bool = False
    cpu_seconds: float | None = field(default=None, compare=False)  # of its stack, shared equally among the runs
