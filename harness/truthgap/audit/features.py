"""The features of an audit, and what was done with each column."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from truthgap.audit.inputs import check_size
from truthgap.base.errors import counted, listing
from truthgap.label_quality.scores import find_copies
from truthgap.tables import Table
from truthgap.tables.encoder import Column, NothingToLearn, TableEncoder
from truthgap.tables.scaling import Scaling

Uses = dict[str, tuple[str, str]]  # by column: its use, and a remark
IGNORED = "ignored, as asked"


@dataclass(frozen=True)
class AuditFeatures:
    values: NDArray[np.float32]  # (rows, width), scaled by all rows, which takes no label
    copies: NDArray[np.int64]  # a number that the copies of a row share
    duplicates: NDArray[np.int64]  # likewise, but only where chance is unlikely to have made them equal
    uses: Uses
    planned: list[Column] = field(default_factory=list)
    spans: dict[str, slice] = field(default_factory=dict)  # the values that each used column became
    words: Any = None  # a sparse matrix of all texts


def make_features(table: Table, set_aside: Uses, types: dict[str, str], *, needed: bool) -> AuditFeatures:
    """Unless they are `needed`, there may be none."""
    encoder = TableEncoder(types=types, ignore=list(set_aside))
    try:
        encoded = encoder.fit_features(table)
    except NothingToLearn:
        if needed:
            raise
        uses = dict.fromkeys(table.columns, ("left out", "has nothing to learn from")) | set_aside
        alone = np.arange(len(table))
        return AuditFeatures(np.empty((len(table), 0), dtype=np.float32), alone, alone, uses)
    check_size(table.name, *encoded.values.shape)
    uses = {
        column.name: (column.use, _remark(column, encoded.values[:, encoded.spans.get(column.name, slice(0))]))
        for column in encoder.columns_
    }
    # Different texts can have the same components, if none of their words is known.
    texts = [pd.factorize(table.words(column))[0] for column in encoded.words]
    compared = np.column_stack([encoded.values[:, ~encoded.from_text], *texts]) if texts else encoded.values
    copies = find_copies(compared)
    duplicates = copies if texts else find_copies(compared, few=1)
    words = sparse.hstack(list(encoded.words.values()), format="csr") if texts else None
    values = Scaling.fit(encoded.values, encoded.numeric).apply(encoded.values)
    return AuditFeatures(values, copies, duplicates, uses | set_aside, encoder.columns_, encoded.spans, words)


def _remark(column: Column, block: NDArray[np.float64]) -> str:
    if column.use == "text":
        return f"its words and character n-grams are used one by one, and as {block.shape[1]} components"
    if column.use == "nominal":
        n_without = int((~block.any(axis=1)).sum())
        parts = [column.remark or f"levels: {listing(column.levels, 4)}"]
        parts += [f"none of them in {counted(n_without, 'row')}"] if n_without else []
    else:
        n_missing = int(np.isnan(block).sum())
        parts = [column.remark, f"{n_missing:,} missing, and marked as such" if n_missing else ""]
    return "; ".join(filter(None, parts))
