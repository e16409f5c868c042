"""The verdicts as tables in the user's own words. `found` is what `assessing.verdicts` returns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.reading.answers import ROW_KEY, VERIFIED
from truthgap.audit.reading.case import Case
from truthgap.audit.reading.labels import Labels
from truthgap.audit.reading.naming import FILE_ROW, ROW, free_name, with_own_columns
from truthgap.base.hashing import generator
from truthgap.judging.judgement import Judgement
from truthgap.judging.reviewing import pick_rows
from truthgap.tables.editing import edited_copy

CONSENSUS = "consensus"


def suspects(case: Case, found: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Every row, worst first, and a note for each of the user's columns that had to be renamed."""
    as_given = case.labels.as_given
    ours = {ROW: found.index, "given_label": as_given(found["given"]), "suggested_label": as_given(found["suggested"])}
    ours |= {"score": found["score"], "flagged": found["flagged"]}
    # Last, so that the user's columns start where they always have.
    last = {} if case.names.file_rows is None else {FILE_ROW: case.names.file_rows}
    frame, renamed = with_own_columns(pd.DataFrame(ours | last), case.inputs.table.cells)
    frame = frame[[*(name for name in frame if name not in last), *last]]
    frame = frame.sort_values("score", ascending=False, kind="stable")
    notes = [
        f'Your column "{old}" is "{new}" among the suspects, which have their own.' for old, new in renamed.items()
    ]
    return frame.set_axis(case.inputs.index[frame.index]), notes


def review(case: Case, found: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows to check next, with an empty column for the answers, under the index of the input."""
    inputs, labels = case.inputs, case.labels
    is_open = (found["score"].notna() & found["checked"].isna() & ~found.index.isin(case.answers.unsure)).to_numpy()
    rng = generator("audit", "review", labels.seed, int(found["checked"].count()))
    picks = pick_rows(found["score"].to_numpy(), is_open, count, rng)
    asked = found.iloc[picks.rows]
    facts = {
        "given_label": labels.as_given(asked["given"]),
        "suggested_label": labels.as_given(asked["suggested"]),
        VERIFIED: pd.Series([None] * len(asked), dtype=object),
        "picked": np.where(picks.at_random, "at random", "likely wrong"),
        ROW_KEY: pd.Series([case.rows.seen(row, with_cells=False).key for row in picks.rows], dtype="str"),
    }
    repeated = [inputs.own_column(inputs.label), case.names.id_column, *case.answers.columns]
    own = inputs.table.cells.iloc[picks.rows].drop(columns=list(filter(None, repeated)))
    frame = with_own_columns(case.names.frame(picks.rows, facts), own)[0]
    return frame[[*frame.columns.drop(ROW_KEY), ROW_KEY]].set_axis(inputs.index[picks.rows])


def corrections(case: Case, found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, Callable[[], str | bytes]]:
    """The table with the checked labels and the consensus, never a model's guess; what changed; and its file."""
    inputs, labels, table = case.inputs, case.labels, case.inputs.table
    changed = found[found["settled"].notna() & (found["settled"] != found["given"])]
    values = labels.as_given(found["settled"])
    if inputs.label:
        kept = inputs.label.cells
        values = kept.astype(object).mask(found.index.isin(changed.index), values).infer_objects()
    own_column = inputs.own_column(inputs.label)
    column = own_column or free_name("label" if inputs.label else CONSENSUS, table.columns)
    corrected = table.cells.copy().assign(**{column: values}).set_axis(inputs.index)
    facts = {
        "given_label": labels.as_given(changed["given"]),
        "corrected_label": labels.as_given(changed["settled"]),
        "source": np.where(changed["checked"].notna(), "checked", "votes"),
    }
    if table.source:
        written = changed["settled"] if own_column else found["settled"].dropna()
        content = partial(edited_copy, table, column, {row: labels.own_value(word) for row, word in written.items()})
    else:
        content = partial(corrected.to_csv, index=False, lineterminator="\r\n")
    return corrected, case.names.frame(changed.index, facts), content


def classes(labels: Labels, found: pd.DataFrame) -> pd.DataFrame:
    """For each given label, its rows, its flags, and the share of its rows estimated to be wrong."""
    by_class = found[labels.given >= 0].groupby(labels.given[labels.given >= 0])
    table = by_class.agg(n_rows=("score", "size"), n_flagged=("flagged", "sum"), estimated_noise_rate=("score", "mean"))
    table.insert(0, "given_label", _named(table.index.to_numpy(), labels).array)
    return table


def confusions(labels: Labels, judgement: Judgement) -> pd.DataFrame:
    """Pairs of classes that at least half a row is estimated to have been confused between, commonest first."""
    judged, n_classes = labels.given >= 0, len(labels.classes)
    estimated, flags = np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_classes), dtype=int)
    np.add.at(estimated, labels.given[judged], judgement.true[judged])
    np.add.at(flags, (labels.given[judgement.flagged], judgement.suggested[judgement.flagged]), 1)
    given, true = np.nonzero(((estimated >= 0.5) | (flags > 0)) & ~np.eye(n_classes, dtype=bool))
    table = pd.DataFrame(
        {
            "given_label": _named(given, labels),
            "suggested_label": _named(true, labels),
            "estimated_rows": estimated[given, true],
            "n_flagged": flags[given, true],
        }
    )
    return table.sort_values("estimated_rows", ascending=False, kind="stable", ignore_index=True)


def columns(case: Case) -> pd.DataFrame:
    uses = [(name, *case.features.uses[name]) for name in case.inputs.table.columns]
    return pd.DataFrame(uses, columns=["column", "use", "remark"])


def _named(places: NDArray[np.int64], labels: Labels) -> pd.Series:
    return labels.as_given(labels.named(places))
