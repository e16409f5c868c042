"""Rows that are odd whatever the models say of their labels: copies, outliers and misspellings."""

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from truthgap.audit.features import AuditFeatures
from truthgap.audit.inputs import RowNames
from truthgap.audit.labels import Labels
from truthgap.base.errors import Note
from truthgap.base.hashing import generator
from truthgap.tables import Table

NEIGHBOUR, REFERENCE_ROWS = 3, 3000
# An outlier is this many times farther from its neighbours than 95% of the rows are, and this many standard deviations.
TIMES_FARTHER, NEAREST_OUTLIER = 2.5, 3.0


def find_duplicates(features: AuditFeatures, labels: Labels, names: RowNames) -> pd.DataFrame:
    """The rows that have a copy, set by set; sets whose labels differ come first."""
    rows = pd.DataFrame({"set": features.duplicates, "label": labels.words})
    rows = rows[rows["set"].duplicated(keep=False)]
    rows = rows.assign(differ=rows.groupby("set")["label"].transform("nunique") > 1)
    rows = rows.sort_values(["differ", "set"], ascending=[False, True], kind="stable")
    facts = {
        "set": pd.factorize(rows["set"])[0] + 1,
        "given_label": labels.as_given(rows["label"]),
        "labels_differ": rows["differ"],
    }
    return names.frame(rows.index, facts)


def conflict_warnings(found: pd.DataFrame, names: RowNames) -> list[Note]:
    conflicting = found[found["labels_differ"]]
    if conflicting.empty:
        return []
    first = conflicting[conflicting["set"] == 1].dropna(subset="given_label").drop_duplicates("given_label").head(2)
    example = " and ".join(f'"{label}" in {names.name(row)}' for row, label in first[["row", "given_label"]].to_numpy())
    return [
        Note(
            f"{len(conflicting):,} rows are duplicates with different labels: they agree in every column used, "
            f"and have for example {example}. Either a label is wrong, or the columns lack what decides it.",
            "conflicting_duplicates",
        )
    ]


def find_outliers(table: Table, features: AuditFeatures, labels: Labels, names: RowNames) -> pd.DataFrame:
    """Rows whose numbers or dates lie far from all others, farthest first, with the column that is most to blame."""
    columns = [column for column in features.spans if features.uses[column][0] in ("number", "date")]
    values = features.values[:, [features.spans[column].start for column in columns]]
    rows, blamed, distances = np.array([], dtype=np.int64), [], np.zeros(len(table))
    firsts = np.unique(features.copies, return_index=True)[1]
    if columns and len(firsts) > NEIGHBOUR:
        reference = generator("audit", "outliers").permutation(firsts)[:REFERENCE_ROWS]
        _, nearest = NearestNeighbors(algorithm="brute").fit(values[reference]).kneighbors(values, NEIGHBOUR + 1)
        # A row's distance in one column would drown in many, so the largest difference counts, not their sum.
        differences = np.abs(values - values[reference[nearest[:, -1]]])
        distances = differences.max(axis=1)
        far = distances > max(TIMES_FARTHER * np.quantile(distances, 0.95), NEAREST_OUTLIER)
        rows = np.flatnonzero(far)[np.argsort(-distances[far], kind="stable")]
        blamed = [columns[place] for place in differences[rows].argmax(axis=1)]
    far_rows = table.take(rows)
    shown = {column: far_rows.shown(column) for column in set(blamed)}
    facts = {
        "given_label": labels.as_given(labels.words[rows]),
        "column": pd.Series(blamed, dtype="str"),
        "value": pd.Series([shown[column][place] for place, column in enumerate(blamed)], dtype="str"),
        "standard_deviations": distances[rows].astype(float).round(1),
    }
    return names.frame(rows, facts)


def misspelt_rows(labels: Labels, names: RowNames) -> pd.DataFrame:
    slips = labels.words[labels.words.isin(list(labels.misspelt))]
    facts = {"given_label": labels.as_given(slips), "suggested_label": labels.as_given(slips.map(labels.misspelt))}
    return names.frame(slips.index, facts)
