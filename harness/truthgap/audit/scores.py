"""Score every row of an audit, and lay the scores out as tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.answers import AT_RANDOM, LIKELY_WRONG, ROW_KEY, VERIFIED
from truthgap.audit.data import AuditData
from truthgap.audit.disagreement import find_disagreement
from truthgap.audit.inputs import FILE_ROW, ROW, free_name, with_own_columns
from truthgap.audit.labels import SMALLEST_JUDGED_CLASS, Labels
from truthgap.base.errors import Note, listing
from truthgap.base.hashing import generator
from truthgap.base.progress import Progress
from truthgap.label_quality.annotators import Consensus, fit_consensus
from truthgap.label_quality.base_models import cross_val_probabilities, one_hot
from truthgap.label_quality.likeness import informed_kernel, order_by_likeness
from truthgap.label_quality.picking import (
    DOUBTFUL_ABOVE,
    Aim,
    Picks,
    by_score,
    choose_among_flagged,
    count_likeliest,
    pick_rows,
)
from truthgap.label_quality.review import UNCHECKED, learn
from truthgap.label_quality.scores import FLAG_ABOVE, LabelScores, mean_probs, score_labels
from truthgap.stats import Interval
from truthgap.tables.editing import edited_copy

# --- A score for every row, from the models, the votes, the spelling and a person's checks, each above the last.

Probs = NDArray[np.float64]

MISSPELT_SCORE = 0.99
# From this many checks that all differ from the label, they are taken for corrections, not for a review.
ONLY_CORRECTIONS = 5
MIN_CHECKS_OF_NEW = 3  # for a class that no label has to be learnt, so that no slip of the keyboard is
# Until half the rows are checked, a rate needs so many checks, or this share, that were not picked as likely wrong.
MIN_UNAIMED, MIN_UNAIMED_SHARE = 20, 0.2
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
    blind: "Assessment | None" = None  # as it was before, if checks have changed the scores


def assess_labels(data: AuditData, networks: Probs | None, progress: Progress) -> Assessment:
    """Score every label as it was when it was reviewed, first blind and then in the light of the checked rows."""
    data = data.as_reviewed
    assessment = after_checks(_assess_blind(data, networks, progress), data)
    if len(spared := assessment.label_scores.spared):
        assessment.warnings.append(
            Note(
                f"Nearly every row of these classes looks like another class: {listing(data.labels.named(spared))}. "
                "Either the columns cannot recognise them, or most of their labels are wrong. Their rows keep their "
                "scores, but are not flagged until you have checked five of a class.",
                "indistinct_classes",
            )
        )
    return assessment


def _assess_blind(data: AuditData, networks: Probs | None, progress: Progress) -> Assessment:
    labels, model_inputs = data.labels, data.model_inputs
    own = [] if data.probabilities is None else [data.probabilities]

    def predict_held_out(probs: NDArray[np.floating]) -> list[Probs]:
        built_in = cross_val_probabilities(model_inputs, probs, progress) if model_inputs else []
        return [*built_in, *([] if networks is None else [networks]), *own]

    if data.annotations:
        consensus = fit_consensus(
            data.annotations.numbered(labels)[0], labels.given, predict_held_out if model_inputs or own else None
        )
        assessment = Assessment(consensus.label_scores, consensus=consensus)
    elif data.run and not (model_inputs or own):
        assessment = Assessment(data.run.label_scores(labels, None))
    else:
        pred_probs = predict_held_out(one_hot(labels.given, len(labels.classes)))
        seen = bool(own) and _has_seen_the_labels(pred_probs, labels.given)
        pred_probs = pred_probs[:-1] if seen and model_inputs else pred_probs
        pred_probs += _without_odd_sources(data, pred_probs, progress)
        label_scores = score_labels(pred_probs, labels.given, labels.groups)
        if data.run:
            label_scores = data.run.label_scores(labels, label_scores)
        assessment = Assessment(label_scores, warnings=[] if label_scores.has_signal else [NO_SIGNAL])
        if seen:
            assessment.warnings.append(
                Note(
                    "Your probabilities agree with nearly every label, as those of a model that was trained on these "
                    f"rows do{', so they were left out' if model_inputs else ''}. Give held-out ones, as from "
                    "cross_val_predict.",
                    "probabilities_not_held_out",
                )
            )
    return assessment


def _without_odd_sources(data: AuditData, pred_probs: list[Probs], progress: Progress) -> list[Probs]:
    """Base models that have not learnt the habits of the annotators or periods that stand out, if any do."""
    labels, model_inputs = data.labels, data.model_inputs
    if not data.provenance or model_inputs is None:
        return []
    is_odd = find_disagreement(data.provenance, labels, mean_probs(pred_probs).argmax(axis=1)).is_odd
    trusted = one_hot(np.where(is_odd, -1, labels.given), len(labels.classes))
    if not is_odd.any() or trusted.sum(axis=0).min() < SMALLEST_JUDGED_CLASS:
        return []
    progress("Fitting the models again, without the annotators or periods that stand out.")
    return cross_val_probabilities(model_inputs, trusted, progress)


def score_rows(data: AuditData, assessment: Assessment) -> pd.DataFrame:
    """A row for each row of the table, with labels as tidy text. `corrected` is what a corrected copy holds."""
    labels, label_scores, checked = data.labels, assessment.label_scores, data.answers.words
    given, meant = labels.words, labels.words.map(labels.misspelt).astype("str")
    # Nothing was learnt about a class that is not judged, so nothing speaks against its rows' labels.
    suggested = labels.named(label_scores.suggested).where((labels.given >= 0) | given.isna(), given)
    if data.run and data.has_only_a_run:  # which says nothing of a row without a label, and may know more classes
        is_beyond = label_scores.flagged & ~data.run.suggested.isin(labels.classes)
        suggested = suggested.where(given.notna()).mask(is_beyond, data.run.suggested)
    if data.annotations is None:
        corrected, suggested = given, meant.fillna(suggested)
    else:
        voted = pd.Series(given.index.isin(data.annotations.cast["row"]))
        corrected = suggested = labels.named(label_scores.suggested).where(meant.notna(), suggested)
        corrected = corrected.where(voted)
    compared = checked.notna() & given.notna()
    score = pd.Series(label_scores.score).mask(meant.notna(), MISSPELT_SCORE).mask(compared, (checked != given) * 1.0)
    flagged = (label_scores.flagged | meant.notna()).mask(compared, checked != given)
    columns = {"given": given, "suggested": checked.fillna(suggested), "score": score, "flagged": flagged}
    return pd.DataFrame(columns | {"checked": checked, "corrected": checked.fillna(corrected)})


def noise_rate(scored: pd.DataFrame, data: AuditData, assessment: Assessment) -> Interval | None:
    """Over every row with a score. Only checked rows can tell it."""
    if (rate := assessment.interval) is None:
        return None
    mended = _is_mended(data)[data.labels.given >= 0].mean()
    shares = (max(share - mended, 0) for share in (rate.value, rate.low, rate.high))
    return Interval(*(_over_all_scored(share, scored, data) for share in shares))


def disputed_rate(scored: pd.DataFrame, data: AuditData, assessment: Assessment) -> float:
    """The share of labels that the columns or the votes speak against, whatever the checks found."""
    blind = (assessment.blind or assessment).label_scores
    mended = blind.score[_is_mended(data)].sum() / np.sum(data.labels.given >= 0)
    return _over_all_scored(max(blind.disputed_rate - mended, 0), scored, data)


def _is_mended(data: AuditData) -> NDArray[np.bool_]:
    """The rows that were scored under a wrong label which the table no longer has."""
    return data.as_reviewed.labels.given != data.labels.given


def _over_all_scored(share: float, scored: pd.DataFrame, data: AuditData) -> float:
    """From a share of the judged rows. Misspelt labels and some checked ones have a score too."""
    judged = data.labels.given >= 0
    return float((share * judged.sum() + scored["score"][~judged].sum()) / scored["score"].count())


def _has_seen_the_labels(pred_probs: list[Probs], given: NDArray[np.int64]) -> bool:
    """The user's probabilities come last."""
    *others, own = (np.mean(probs.argmax(axis=1) == given, where=given >= 0) for probs in pred_probs)
    return bool(own > 0.99 and own > max(others, default=0) + 0.1)


def verified_classes(data: AuditData) -> NDArray[np.int64]:
    """Each row's checked class, `UNCHECKED`, or the number of classes for one that is not among them."""
    labels, words = data.labels, data.answers.words.replace(data.labels.misspelt)
    places = pd.Index(labels.classes).get_indexer(words)
    return np.where(words.isna(), UNCHECKED, np.where(places < 0, len(labels.classes), places))


def after_checks(blind: Assessment, data: AuditData, rows: NDArray[np.int64] | None = None) -> Assessment:
    """Update the scores by the checked rows, and estimate the noise rate if they allow that.

    With `rows`, which must hold the checked ones, both are of these alone.
    """
    given, verified = data.labels.given, verified_classes(data)
    checked = (verified != UNCHECKED) & (given >= 0)
    if not checked.any():
        return blind
    if checked.sum() >= ONLY_CORRECTIONS and (verified != given)[checked].all():
        note = Note(
            f"All {checked.sum():,} checked labels differ from the given ones, so they were taken as corrections, "
            'which say nothing of the other rows. For a noise rate, also mark the rows that were right ("ok").',
            "only_corrections",
        )
        return replace(blind, warnings=[*blind.warnings, note])
    scores, model_inputs, sources = blind.label_scores, data.model_inputs, [each.codes for each in data.provenance]
    if rows is None:
        update = learn(scores, model_inputs, given, verified, sources, data.answers.unsure)
    else:
        model_inputs, sources = model_inputs.take(rows) if model_inputs else None, [codes[rows] for codes in sources]
        update = learn(scores.take(rows), model_inputs, given[rows], verified[rows], sources)
        update = replace(update, label_scores=scores.updated(rows, update.label_scores))
    has_flags = update.label_scores.flagged[~checked].any()
    warnings = [warning for warning in blind.warnings if not (warning is NO_SIGNAL and has_flags)]
    n_unaimed = checked.sum() - checked[data.answers.aimed].sum()
    is_sample = n_unaimed >= min(MIN_UNAIMED, MIN_UNAIMED_SHARE * checked.sum()) or checked[given >= 0].mean() >= 0.5
    rate = update.rate if is_sample else None
    return replace(blind, label_scores=update.label_scores, interval=rate, warnings=warnings, blind=blind)


def with_checked_classes(data: AuditData, assessment: Assessment) -> tuple[AuditData, Assessment]:
    """With the classes that only the checks have shown, so that other rows can be found to belong to them."""
    counts = data.answers.words.replace(data.labels.misspelt).value_counts()
    new = sorted(counts.index[(counts >= MIN_CHECKS_OF_NEW) & ~counts.index.isin(data.labels.classes)])
    if not new or (blind := assessment.blind) is None:
        return data, assessment
    data, scores = replace(data, labels=replace(data.labels, classes=[*data.labels.classes, *new])), blind.label_scores
    true, prior = (np.pad(probs, [(0, 0), (0, len(new))]) for probs in (scores.true, scores.prior))
    learnt = after_checks(replace(blind, label_scores=replace(scores, true=true, prior=prior)), data.as_reviewed)
    return data, replace(learnt, warnings=assessment.warnings)


# --- The scores as tables in the user's own words. `scored` is what `score_rows` returns.

CONSENSUS = "consensus"


def suspects_table(data: AuditData, scored: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Every row, worst first, and a note for each of the user's columns that had to be renamed."""
    as_given = data.labels.as_given
    ours = {
        ROW: scored.index,
        "given_label": as_given(scored["given"]),
        "suggested_label": as_given(scored["suggested"]),
    }
    ours |= {"score": scored["score"], "flagged": scored["flagged"]}
    if data.names.file_rows is not None:
        ours[FILE_ROW] = data.names.file_rows
    frame, renamed = with_own_columns(pd.DataFrame(ours), data.inputs.table.cells)
    frame = frame.sort_values("score", ascending=False, kind="stable")
    notes = [
        Note(f'Your column "{old}" is "{new}" among the suspects, which have their own.', "renamed_column")
        for old, new in renamed.items()
    ]
    return frame.set_axis(data.inputs.index[frame.index]), notes


def _pick_review(data: AuditData, assessment: Assessment, scored: pd.DataFrame, count: int, aim: Aim) -> Picks:
    labels, score, is_checked = data.labels, scored["score"].to_numpy(), scored["checked"].notna().to_numpy()
    is_open = ~np.isnan(score) & ~is_checked & ~scored.index.isin(data.answers.unsure)
    is_flagged, rng = (
        is_open & scored["flagged"].to_numpy(),
        generator("audit", "review", labels.seed, int(is_checked.sum())),
    )
    has_signal = assessment.label_scores.has_signal or assessment.blind is not None
    n_doubtful = int(np.sum(score[is_open] > DOUBTFUL_ABOVE)) if has_signal else 0
    n_likeliest = count_likeliest(aim, count, int(is_flagged.sum()), n_doubtful)
    if aim == "both":  # a class that is spared has high scores and no flags, and must not keep flagged rows waiting
        score = np.where(scored["flagged"], score, score.clip(max=FLAG_ABOVE))
    likeliest, likeness = by_score(score, is_open)[:n_likeliest], None
    if aim == "both" and (model_inputs := data.model_inputs):
        likeness = partial(order_by_likeness, model_inputs, labels.given)
        if is_flagged.sum() > n_likeliest:
            kernel = informed_kernel(model_inputs, (assessment.blind or assessment).label_scores, labels.given)
            true = assessment.label_scores.true
            likeliest = choose_among_flagged(score, is_flagged, is_checked, n_likeliest, kernel, true, rng)
    return pick_rows(score, is_open, count, likeliest, rng, likeness)


def review_table(data: AuditData, assessment: Assessment, scored: pd.DataFrame, count: int, aim: Aim) -> pd.DataFrame:
    """The rows to check next, with an empty column for the answers, under the index of the input."""
    inputs, labels, picks = data.inputs, data.labels, _pick_review(data, assessment, scored, count, aim)
    asked = scored.iloc[picks.rows]
    facts = {
        "given_label": labels.as_given(asked["given"]),
        "suggested_label": labels.as_given(asked["suggested"]),
        VERIFIED: pd.Series([None] * len(asked), dtype=object),
        "picked": np.where(picks.at_random, AT_RANDOM, LIKELY_WRONG),
        ROW_KEY: pd.Series([data.rows.seen(row, with_cells=False).key for row in picks.rows], dtype="str"),
    }
    repeated = [inputs.own_column(inputs.label), data.names.id_column, *data.answers.columns]
    own = inputs.table.cells.iloc[picks.rows].drop(columns=list(filter(None, repeated)))
    frame = with_own_columns(data.names.frame(picks.rows, facts), own)[0]
    return frame[[*frame.columns.drop(ROW_KEY), ROW_KEY]].set_axis(inputs.index[picks.rows])


def apply_corrections(
    data: AuditData, scored: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, Callable[[], str | bytes]]:
    """The table with the checked labels and the consensus, never a model's guess; what changed; and its file."""
    inputs, labels, table = data.inputs, data.labels, data.inputs.table
    changed = scored[scored["corrected"].notna() & (scored["corrected"] != scored["given"])]
    values = labels.as_given(scored["corrected"])
    if inputs.label:
        kept = inputs.label.cells
        values = kept.astype(object).mask(scored.index.isin(changed.index), values).infer_objects()
    own_column = inputs.own_column(inputs.label)
    written, index = changed["corrected"] if own_column else scored["corrected"].dropna(), inputs.index
    if inputs.annotation_rows:  # each of them gets its item's label
        table, items = inputs.annotation_rows
        values, written = (each.reindex(items).reset_index(drop=True) for each in (values, written))
        written, index = written.dropna(), table.cells.index
    column = own_column or free_name("label" if inputs.label else CONSENSUS, table.columns)
    corrected = table.cells.assign(**{column: values}).set_axis(index)
    facts = {
        "given_label": labels.as_given(changed["given"]),
        "corrected_label": labels.as_given(changed["corrected"]),
        "source": np.where(changed["checked"].notna(), "checked", "votes"),
    }
    if table.source:
        content = partial(edited_copy, table, column, {row: labels.own_value(word) for row, word in written.items()})
    else:
        content = partial(corrected.to_csv, index=False, lineterminator="\r\n")
    return corrected, data.names.frame(changed.index, facts), content


def classes_table(data: AuditData, scored: pd.DataFrame, assessment: Assessment) -> pd.DataFrame:
    """For each given label: its rows, its flags, the share in dispute and, after checks, the share that is wrong."""
    labels, blind = data.labels, (assessment.blind or assessment).label_scores.score
    rows = scored.assign(blind=np.where(_is_mended(data), 0, blind))[labels.given >= 0]
    by_class = rows.groupby(labels.given[labels.given >= 0])
    table = by_class.agg(n_rows=("score", "size"), n_flagged=("flagged", "sum"), disputed_rate=("blind", "mean"))
    table["estimated_noise_rate"] = by_class["score"].mean() if assessment.interval else np.nan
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


def columns_table(data: AuditData) -> pd.DataFrame:
    uses = [(name, *data.features.uses[name]) for name in data.inputs.table.columns]
    return pd.DataFrame(uses, columns=["column", "use", "remark"])


def _named(places: NDArray[np.int64], labels: Labels) -> pd.Series:
    return labels.as_given(labels.named(places))
