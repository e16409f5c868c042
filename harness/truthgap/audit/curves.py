"""The matched gap: accuracy on training rows minus accuracy on held-out rows, both against given labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import metrics


@dataclass(frozen=True)
class Curves:
    """Each of shape (folds, epochs)."""

    train_acc: NDArray[np.float64]
    noisy_val_acc: NDArray[np.float64]

    @property
    def matched_gap(self) -> NDArray[np.float64]:
        return metrics.gap(self.train_acc, self.noisy_val_acc)

    @property
    def onset(self) -> metrics.Onset:
        """T* of the folds' mean gap."""
        return metrics.t_star(self.matched_gap.mean(axis=0))

    @property
    def stop_epoch(self) -> int:
        """The first epoch, counted from 1, with the best mean accuracy on held-out rows."""
        return int(self.noisy_val_acc.mean(axis=0).argmax()) + 1

    def table(self) -> pd.DataFrame:
        """The folds' means, a row an epoch."""
        means = {name: getattr(self, name).mean(axis=0) for name in ("train_acc", "noisy_val_acc", "matched_gap")}
        return pd.DataFrame({"epoch": np.arange(self.train_acc.shape[1]) + 1, **means})
