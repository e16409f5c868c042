"""What an audit found. The sentences, page and files are all made from this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import metrics
from truthgap.audit.curves import Curves
from truthgap.audit.reading.answers import Answers
from truthgap.audit.reading.naming import ROW, RowNames

if TYPE_CHECKING:
    from truthgap.models.classifier import RobustClassifier


@dataclass(frozen=True, repr=False, eq=False)
class AuditFacts:
    name: str
    source: Path | None  # the file that was read, which `save` never writes over
    suspects: pd.DataFrame  # every row, worst first, under the index of the input
    estimated_noise_rate: float
    reliable: bool  # whether the rate can be relied on, as the kind of rate that `noise_rate_basis` says
    classes: pd.DataFrame
    confusions: pd.DataFrame
    curves: Curves | None  # None if the table has no column to train a network on
    comparison: pd.DataFrame | None  # with `compare`
    columns: pd.DataFrame  # what was done with each
    warnings: list[str]
    notes: list[str]
    answers: Answers
    noise_rate_interval: tuple[float, float] | None = None  # 95%, with `verified`
    has_signal: bool = True
    agreement: float = 1.0  # the share of labels that the held-out models predict
    checked_rows: NDArray[np.int64] = field(default_factory=lambda: np.array([], dtype=np.int64))
    names: RowNames = field(default_factory=RowNames)
    class_names: list[Any] = field(default_factory=list)
    duplicates: pd.DataFrame = field(default_factory=pd.DataFrame)
    outliers: pd.DataFrame = field(default_factory=pd.DataFrame)
    misspellings: pd.DataFrame = field(default_factory=pd.DataFrame)
    review: pd.DataFrame | None = None  # with `review`
    corrected: pd.DataFrame | None = None  # with `verified` or votes
    changes: pd.DataFrame | None = None
    annotators: pd.DataFrame | None = None  # with votes
    annotator_confusions: pd.DataFrame | None = None
    more_votes: pd.DataFrame | None = None
    model: "RobustClassifier | None" = None  # with `save_model`
    corrected_file: tuple[str, Callable[[], str | bytes]] | None = None  # its name, and what makes its content
    review_identities: list[str] = field(default_factory=list)  # under which the page keeps each row's answer
    other_files: list[Path] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return len(self.suspects)

    @property
    def n_judged(self) -> int:
        return int(self.suspects["score"].count())

    @property
    def n_flagged(self) -> int:
        return int(self.suspects["flagged"].sum())

    @property
    def unchecked(self) -> pd.DataFrame:
        """The suspects that have a score, and that nobody has checked."""
        return self.suspects[self.suspects["score"].notna() & ~self.suspects[ROW].isin(self.checked_rows)]

    @property
    def noise_rate_basis(self) -> str:
        return "checked rows" if self.noise_rate_interval else "features" if self.annotators is None else "votes"

    @property
    def stop_epoch(self) -> int | None:
        return self.curves.stop_epoch if self.curves else None

    @property
    def values(self) -> dict[str, Any]:
        """The flat summary that `--json` prints."""
        curves, (low, high) = self.curves, self.noise_rate_interval or (None, None)
        return {
            "n_rows": self.n_rows,
            "n_judged": self.n_judged,
            "n_flagged": self.n_flagged,
            "estimated_noise_rate": self.estimated_noise_rate,
            "estimated_noise_rate_low": low,
            "estimated_noise_rate_high": high,
            "noise_rate_basis": self.noise_rate_basis,
            "reliable": self.reliable,
            "n_verified": len(self.checked_rows),
            "n_verified_wrong": self.n_flagged - int(self.unchecked["flagged"].sum()),
            "n_changed": _length(self.changes),
            "n_review": _length(self.review),
            "n_duplicates": len(self.duplicates),
            "n_outliers": len(self.outliers),
            "n_misspelt": len(self.misspellings),
            "n_annotators": _length(self.annotators),
            "n_more_votes": _length(self.more_votes),
            "stop_epoch": self.stop_epoch,
            "t_star": curves and int(curves.onset.epoch),
            "t_star_censored": curves and bool(curves.onset.censored),
            "aug_norm": curves and float(metrics.aug_norm(curves.matched_gap.mean(axis=0))),
            "noisy_val_acc": curves and float(curves.noisy_val_acc.mean(axis=0).max()),
            "best_recipe": None if self.comparison is None else self.comparison["recipe"].iloc[0],
            "model_recipe": None if self.model is None else str(self.model.recipe),
            "n_warnings": len(self.warnings),
        }


def _length(frame: pd.DataFrame | None) -> int:
    return 0 if frame is None else len(frame)
