"""Score every row of an audit, and lay the scores out as tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.answers import ROW_KEY, VERIFIED
from truthgap.audit.data import AuditData
from truthgap.audit.inputs import FILE_ROW, ROW, free_name, with_own_columns
from truthgap.audit.labels import Labels
from truthgap.base.errors import Note, listing, setting
from truthgap.base.hashing import generator
from truthgap.base.progress import Progress
from truthgap.label_quality.annotators import Consensus, fit_consensus
from truthgap.label_quality.base_models import cross_val_probabilities, one_hot
from truthgap.label_quality.review import UNCHECKED, learn, pick_rows
from truthgap.label_quality.scores import LabelScores, score_labels
from truthgap.stats import Interval
from truthgap.tables.editing import edited_copy

# --- A verdict on every row, from the models, the votes, the spelling and a person's checks, each above the last.

Probs = NDArray[np.float64]

MISSPELT_SCORE = 0.99
# From this many checks that all differ from the label, they are taken for corrections, not for a review.
ONLY_CORRECTIONS = 5
NO_SIGNAL = Note(
    "The columns say little or nothing about the label, so wrong labels cannot be told from right ones. "
    "No row is flagged on their account, and only checked rows can tell the noise rate.",
    "no_signal",
)


@dataclass(frozen=True)
class Assessment:
    label_scores: LabelScores  # of the rows in judged classes
    interval: Interval | None = None  # from checked rows
    consensus: Consensus | None = None
    warnings: list[Note] = field(default_factory=list)


def assess_labels(case: AuditData, networks: Probs | None, progress: Progress) -> Assessment:
    """Score every label, first blind and then in the light of the checked rows."""
    labels, model_inputs = case.labels, case.model_inputs
    own = [] if case.probabilities is None else [case.probabilities]

    def predict_held_out(probs: NDArray[np.floating]) -> list[Probs]:
        built_in = cross_val_probabilities(model_inputs, probs, progress) if model_inputs else []
        return [*built_in, *([] if networks is None else [networks]), *own]

    if case.annotations:
        consensus = fit_consensus(
            case.annotations.numbered(labels)[0], labels.given, predict_held_out if model_inputs or own else None
        )
        found = Assessment(consensus.label_scores, consensus=consensus)
    else:
        pred_probs = predict_held_out(one_hot(labels.given, len(labels.classes)))
        seen = bool(own) and _has_seen_the_labels(pred_probs, labels.given)
        label_scores = score_labels(
            pred_probs[:-1] if seen and model_inputs else pred_probs, labels.given, labels.groups
        )
        found = Assessment(label_scores, warnings=[] if label_scores.has_signal else [NO_SIGNAL])
        if seen:
            found.warnings.append(
                Note(
                    "Your probabilities agree with nearly every label, as those of a model that was trained on these "
                    f"rows do{', so they were left out' if model_inputs else ''}. Give held-out ones, as from "
                    "cross_val_predict.",
                    "probabilities_not_held_out",
                )
            )
            found = found if model_inputs else replace(found, label_scores=replace(label_scores, reliable=False))
    found = _after_checks(found, case)
    if len(spared := found.label_scores.spared):
        found.warnings.append(
            Note(
                f"Nearly every row of these classes looks like another class: {listing(labels.named(spared))}. Either "
                "the columns cannot recognise them, or most of their labels are wrong. Their rows keep their scores, "
                "but are not flagged until you have checked five of a class.",
                "indistinct_classes",
            )
        )
    return found


def score_rows(case: AuditData, assessment: Assessment) -> pd.DataFrame:
    """A row for each row of the table, with labels as tidy text. `settled` is what a corrected copy holds."""
    labels, label_scores, checked = case.labels, assessment.label_scores, case.answers.words
    given, meant = labels.words, labels.words.map(labels.misspelt).astype("str")
    # Nothing was learnt about a class that is not judged, so nothing speaks against its rows' labels.
    suggested = labels.named(label_scores.suggested).where((labels.given >= 0) | given.isna(), given)
    if case.annotations is None:
        settled, suggested = given, meant.fillna(suggested)
    else:
        voted = pd.Series(given.index.isin(case.annotations.cast["row"]))
        settled = suggested = labels.named(label_scores.suggested).where(meant.notna(), suggested)
        settled = settled.where(voted)
    compared = checked.notna() & given.notna()
    score = pd.Series(label_scores.score).mask(meant.notna(), MISSPELT_SCORE).mask(compared, (checked != given) * 1.0)
    flagged = (label_scores.flagged | meant.notna()).mask(compared, checked != given)
    columns = {"given": given, "suggested": checked.fillna(suggested), "score": score, "flagged": flagged}
    return pd.DataFrame(columns | {"checked": checked, "settled": checked.fillna(settled)})


def noise_rate(found: pd.DataFrame, case: AuditData, assessment: Assessment) -> Interval:
    """Over every row with a score. It has ends only after checks."""
    rate = assessment.interval or Interval(assessment.label_scores.noise_rate, np.nan, np.nan)
    judged = case.labels.given >= 0
    n_others, n_scored = found["score"][~judged].sum(), found["score"].count()
    return Interval(
        *(float((share * judged.sum() + n_others) / n_scored) for share in (rate.value, rate.low, rate.high))
    )


def _has_seen_the_labels(pred_probs: list[Probs], given: NDArray[np.int64]) -> bool:
    """The user's probabilities come last."""
    *others, own = (np.mean(probs.argmax(axis=1) == given, where=given >= 0) for probs in pred_probs)
    return bool(own > 0.99 and own > max(others, default=0) + 0.1)


def _after_checks(blind: Assessment, case: AuditData) -> Assessment:
    """Update the scores by the checked rows, and give the noise rate an interval if they allow one."""
    labels, words = case.labels, case.answers.words.replace(case.labels.misspelt)
    places = pd.Index(labels.classes).get_indexer(words)
    verified = np.where(words.isna(), UNCHECKED, np.where(places < 0, len(labels.classes), places))
    checked = (verified != UNCHECKED) & (labels.given >= 0)
    if not checked.any():
        return blind
    update = learn(blind.label_scores, case.model_inputs, labels.given, verified)
    if checked.sum() >= ONLY_CORRECTIONS and (verified != labels.given)[checked].all():
        blind.warnings.append(
            Note(
                f"All {checked.sum():,} checked labels differ from the given ones, so they were taken as corrections, "
                'which say nothing of the other rows. For a noise rate, also mark the rows that were right ("ok").',
                "only_corrections",
            )
        )
        return blind
    if not update.is_spread:
        blind.warnings.append(
            Note(
                "Hardly any row that looks right has been checked, so the noise rate is an extrapolation. "
                f"Check the rows that {setting('review')} picks, some of which are drawn at random.",
                "extrapolated_rate",
            )
        )
    return replace(blind, label_scores=update.label_scores, interval=update.rate)


# --- The verdicts as tables in the user's own words. `found` is what `assessing.verdicts` returns.

CONSENSUS = "consensus"


def suspects_table(case: AuditData, found: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Every row, worst first, and a note for each of the user's columns that had to be renamed."""
    as_given = case.labels.as_given
    ours = {ROW: found.index, "given_label": as_given(found["given"]), "suggested_label": as_given(found["suggested"])}
    ours |= {"score": found["score"], "flagged": found["flagged"]}
    if case.names.file_rows is not None:
        ours[FILE_ROW] = case.names.file_rows
    frame, renamed = with_own_columns(pd.DataFrame(ours), case.inputs.table.cells)
    frame = frame.sort_values("score", ascending=False, kind="stable")
    notes = [
        Note(f'Your column "{old}" is "{new}" among the suspects, which have their own.', "renamed_column")
        for old, new in renamed.items()
    ]
    return frame.set_axis(case.inputs.index[frame.index]), notes


def review_table(case: AuditData, found: pd.DataFrame, count: int) -> pd.DataFrame:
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


def apply_corrections(
    case: AuditData, found: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, Callable[[], str | bytes]]:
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


def classes_table(labels: Labels, found: pd.DataFrame) -> pd.DataFrame:
    """For each given label, its rows, its flags, and the share of its rows estimated to be wrong."""
    by_class = found[labels.given >= 0].groupby(labels.given[labels.given >= 0])
    table = by_class.agg(n_rows=("score", "size"), n_flagged=("flagged", "sum"), estimated_noise_rate=("score", "mean"))
    table.insert(0, "given_label", _named(table.index.to_numpy(), labels).array)
    return table


def confusions_table(labels: Labels, label_scores: LabelScores) -> pd.DataFrame:
    """Pairs of classes that at least half a row is estimated to have been confused between, commonest first."""
    judged, n_classes = labels.given >= 0, len(labels.classes)
    estimated, flags = np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_classes), dtype=int)
    np.add.at(estimated, labels.given[judged], label_scores.true[judged])
    np.add.at(flags, (labels.given[label_scores.flagged], label_scores.suggested[label_scores.flagged]), 1)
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


def columns_table(case: AuditData) -> pd.DataFrame:
    uses = [(name, *case.features.uses[name]) for name in case.inputs.table.columns]
    return pd.DataFrame(uses, columns=["column", "use", "remark"])


def _named(places: NDArray[np.int64], labels: Labels) -> pd.Series:
    return labels.as_given(labels.named(places))
