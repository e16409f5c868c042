"""A judgement as tables in the user's own words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.inputs import Inputs
from truthgap.audit.labels import Labels

if TYPE_CHECKING:
    from truthgap.audit.judging import Judgement


def suspects(inputs: Inputs, labels: Labels, judgement: Judgement) -> tuple[pd.DataFrame, list[str]]:
    """Every row, worst first, and a note for each of the user's columns that had to be renamed."""
    suggested = pd.Series(np.array(labels.classes, dtype=object)[judgement.suggested])
    # Nothing was learnt about a class that is not judged, so nothing speaks against its rows' labels.
    suggested = suggested.where((labels.given >= 0) | labels.words.isna(), labels.words)
    verdicts = pd.DataFrame(
        {
            "row": np.arange(len(suggested)),
            "given_label": _as_given(labels.words, labels),
            "suggested_label": _as_given(suggested, labels),
            "score": judgement.score,
            "flagged": judgement.flagged,
        }
    )
    own, renamed = inputs.table.cells, {}
    for name in verdicts.columns.intersection(own.columns):
        renamed[name] = f"{name} (input)"
        while renamed[name] in own.columns:
            renamed[name] += " (input)"
    notes = [
        f'Your column "{old}" is "{new}" among the suspects, which have their own.' for old, new in renamed.items()
    ]
    frame = pd.concat([verdicts, own.rename(columns=renamed)], axis=1)
    frame = frame.sort_values("score", ascending=False, kind="stable")
    return frame.set_axis(inputs.index[frame.index]), notes


def classes(labels: Labels, judgement: Judgement) -> pd.DataFrame:
    """For each given label, its rows, its flags, and the share of its rows estimated to be wrong."""
    judged = pd.DataFrame({"score": judgement.score, "flagged": judgement.flagged})[labels.given >= 0]
    by_class = judged.groupby(labels.given[labels.given >= 0])
    table = by_class.agg(n_rows=("score", "size"), n_flagged=("flagged", "sum"), estimated_noise_rate=("score", "mean"))
    table.insert(0, "given_label", _as_given(pd.Series(labels.classes), labels))
    return table


def confusions(labels: Labels, judgement: Judgement) -> pd.DataFrame:
    """Pairs of classes that at least half a row is estimated to have been confused between, commonest first."""
    judged, n_classes = labels.given >= 0, len(labels.classes)
    estimated, flags = np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_classes), dtype=int)
    np.add.at(estimated, labels.given[judged], judgement.beliefs.true[judged])
    np.add.at(flags, (labels.given[judgement.flagged], judgement.suggested[judgement.flagged]), 1)
    np.fill_diagonal(estimated, 0)
    given, true = np.nonzero((estimated >= 0.5) | (flags > 0))
    table = pd.DataFrame(
        {
            "given_label": _named(given, labels),
            "suggested_label": _named(true, labels),
            "estimated_rows": estimated[given, true],
            "n_flagged": flags[given, true],
        }
    )
    return table.sort_values("estimated_rows", ascending=False, kind="stable", ignore_index=True)


def _named(places: NDArray[np.int64], labels: Labels) -> pd.Series:
    return _as_given(pd.Series(np.array(labels.classes, dtype=object)[places]), labels)


def _as_given(words: pd.Series, labels: Labels) -> pd.Series:
    return pd.Series([labels.own_values.get(word) for word in words], dtype=object).infer_objects()
