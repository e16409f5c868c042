"""Run an audit from end to end."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from truthgap.audit.annotations import quality_and_confusions, worth_another_vote
from truthgap.audit.answers import with_review
from truthgap.audit.countdown import Countdown
from truthgap.audit.data import AuditData, read_audit_data, with_embeddings
from truthgap.audit.disagreement import Disagreement, find_disagreement
from truthgap.audit.inputs import ROW, gather
from truthgap.audit.issues import conflict_warnings, find_duplicates, find_outliers, misspelt_rows
from truthgap.audit.output import corrected_name, prepare_folder, review_size, save
from truthgap.audit.result import AuditFacts, findings
from truthgap.audit.scores import (
    Assessment,
    apply_corrections,
    assess_labels,
    classes_table,
    columns_table,
    confusions_table,
    disputed_rate,
    noise_rate,
    review_table,
    score_rows,
    suspects_table,
    verified_classes,
    with_checked_classes,
)
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, counted
from truthgap.base.io import expanded
from truthgap.base.memory import release_memory
from truthgap.label_quality.review import WIDEST_RELIABLE
from truthgap.tables.editing import content_set_aside

# --- What an audit returns.


class AuditResult(AuditFacts):
    """The facts of an audit, which print as its findings and can be saved.

    Attributes
    ----------
    values
        The flat summary that `--json` prints.
    suspects
        Every row, worst first, under the index of the input.
    classes, confusions, columns, comparison
        The doubt by class, by pair, each column's use, and the recipes' ranking.
    by_annotator, by_period
        How often the models disagree with the labels, if the table says who gave them, or when.
    duplicates, outliers, misspellings
        Rows that are odd in these ways.
    review
        The rows to check next, in a first audit or if `review` was given.
    corrected, changes
        The table with its checked labels or its consensus, and the labels that changed.
    annotators, annotator_confusions, more_votes
        With votes, each annotator's quality, and the least sure items.
    model
        The fitted `RobustClassifier`, if `save_model` was given.
    curves, warnings, notes
        The networks' accuracies, what to read first, and how the table was read.
    """

    def save(self, folder: str | Path) -> list[Note]:
        """Write audit.html, suspects.csv and the other files, all or none, and return notes on what was moved."""
        return save(self, expanded(folder))

    def __repr__(self) -> str:
        return "\n".join([*findings(self), *(f"Warning: {warning}" for warning in self.warnings), *self.notes])


# --- An audit from end to end.

RECIPE = "dense"  # of the networks whose memorising is watched


def run_audit(X: Any, settings: AuditSettings, out: str | Path | None, progress: Countdown) -> AuditResult:
    """Read the data, score every label, train what was asked for, and save the result."""
    folder = None if out is None else expanded(out)
    result = _audit(X, settings, folder, progress)  # whose features and models are freed before the files are made
    if folder:
        progress.start("writing", "Writing the results.")
        release_memory()
        result.notes.extend(result.save(folder))
    return result


def _audit(X: Any, settings: AuditSettings, folder: Path | None, progress: Countdown) -> AuditResult:
    inputs = gather(X, settings.label, settings.groups, settings)
    progress.revise(inputs.table.cells.shape)
    progress.start("encoding", "Turning its columns into features.")
    data = read_audit_data(inputs, settings, folder)
    if not data.has_corrections:  # only a corrected copy needs the file's bytes, a tenth of a long audit's memory
        data.inputs.table.source = None
    progress.revise(inputs.table.cells.shape, has_checks=bool(data.answers.words.count()))
    settings = settings.model_copy(update={"review": review_size(settings, data, folder)})
    for note in prepare_folder(folder, data, settings) if folder else []:
        progress(note)
    labels, n_columns = data.labels, len(data.features.spans)
    progress(f"Read {len(labels.given):,} rows: {len(labels.classes)} classes, {counted(n_columns, 'column')} in use.")
    with content_set_aside(data.inputs.table):
        return _judge(data, settings, progress)


def _judge(data: AuditData, settings: AuditSettings, progress: Countdown) -> AuditResult:
    """Score the labels, and train what was asked for."""
    if settings.embedding:
        progress.start("embedding")
        data = with_embeddings(data, str(settings.embedding), progress)
    progress.start("networks")
    release_memory()

    # Only now, so that a mistake in the input is not reported after the seconds that Lightning takes to load.
    from truthgap.audit.model import DEFAULT_RECIPE, train_model
    from truthgap.audit.training import FoldedRows, compare_recipes, recipes_to_compare, sample_note, train_folds
    from truthgap.models.recipes import load_recipe

    if settings.recipe:
        load_recipe(settings.recipe)
    labels, networks, comparison, model, recipe = data.labels, None, None, None, settings.recipe or DEFAULT_RECIPE
    if model_inputs := data.model_inputs:
        rows = FoldedRows.of(model_inputs, labels.given, len(labels.classes))
        recipes = recipes_to_compare(settings.models, rows) if settings.compare or settings.models else {}
        progress(f"Training {len(rows.folds)} networks for {settings.epochs} epochs.")
        networks = train_folds(rows, load_recipe(RECIPE), settings.epochs, whole=model_inputs)
        data.notes.extend(sample_note(rows))
        if recipes:
            progress.start("comparison", f"Comparing {len(recipes)} recipes.")
            comparison = compare_recipes(list(recipes.values()), rows, labels, settings.epochs, progress)
            best = next(name for name, each in recipes.items() if each.name == comparison["recipe"].iloc[0])
            recipe = settings.recipe or best
    progress.start("scores")
    with threadpool_limits(1):  # the products are so small that more threads mostly wait for each other
        assessment = assess_labels(data, networks.probabilities if networks else None, progress)
        if not data.annotations:  # whose tables of confusions have the classes that were voted for
            data, assessment = with_checked_classes(data, assessment)
    scored = score_rows(data, assessment)
    if settings.save_model or settings.recipe:
        progress.start("model")
        model, on_model = train_model(
            data, assessment, recipe, settings.epochs, progress, is_named=bool(settings.recipe)
        )
        assessment.warnings.extend(on_model)

    progress.start("lists", "Looking for copies and outliers, and picking rows to check.")
    release_memory()
    facts = _facts(data, assessment, scored, settings)
    return AuditResult(**facts, curves=networks.curves if networks else None, comparison=comparison, final=model)


def _disagreement(data: AuditData, assessment: Assessment, believed: NDArray[np.int64]) -> Disagreement:
    """Of the labels as their annotators gave them: in an export with a row for each annotation, of every vote."""
    if data.annotations and data.inputs.annotation_rows:
        items = data.inputs.annotation_rows[1]
        votes = replace(data.labels, given=data.annotations.by_export_row(data.labels, len(items)))
        return find_disagreement(data.vote_provenance, votes, believed[items])
    learnt = assessment.label_scores if assessment.interval else None
    return find_disagreement(data.provenance, data.as_reviewed.labels, believed, learnt)


def _facts(data: AuditData, assessment: Assessment, scored: pd.DataFrame, settings: AuditSettings) -> dict[str, Any]:
    """The fields of the result that need no further training."""
    inputs, labels, names, label_scores = data.inputs, data.labels, data.names, assessment.label_scores
    suspects, renamings = suspects_table(data, scored)
    rate = noise_rate(scored, data, assessment)
    verified = verified_classes(data)
    is_known = (verified >= 0) & (verified < len(labels.classes))
    predicted = (label_scores.true if data.annotations else label_scores.prior).argmax(axis=1)
    disagreement = _disagreement(data, assessment, np.where(is_known, verified, predicted))
    if is_known.any() and not disagreement.warnings:  # checks that side with the odd ones out hide that they differ
        disagreement = replace(disagreement, warnings=_disagreement(data, assessment, predicted).warnings)
    duplicates = find_duplicates(data.features, labels, names)
    checked = scored[scored["checked"].notna() & scored["given"].notna()]
    read = [inputs.table, *([inputs.label.table] if inputs.label else [])]
    facts = {
        "name": inputs.table.name,
        "source": inputs.path,
        "suspects": suspects,
        "disputed_rate": disputed_rate(scored, data, assessment),
        "estimated_noise_rate": rate.value if rate else None,
        "reliable": rate is not None and rate.high - rate.low <= WIDEST_RELIABLE,
        "classes": classes_table(data, scored, assessment),
        "by_annotator": disagreement.by_annotator,
        "by_period": disagreement.by_period,
        "confusions": confusions_table(labels, label_scores),
        "columns": columns_table(data),
        "warnings": [
            *assessment.warnings,
            *data.warnings,
            *(disagreement.warnings if label_scores.has_signal else []),
            *labels.warnings,
            *conflict_warnings(duplicates, names),
        ],
        "notes": [*dict.fromkeys(note for table in read for note in table.notes), *data.notes, *renamings],
        "noise_rate_interval": (rate.low, rate.high) if rate else None,
        "has_signal": label_scores.has_signal,
        "agreement": label_scores.agreement,
        "checked_rows": checked.index.to_numpy(),
        "names": names,
        "class_names": labels.as_given(labels.classes).tolist(),
        "duplicates": duplicates,
        "outliers": find_outliers(inputs.table, data.features, labels, names),
        "misspellings": misspelt_rows(labels, names),
        "answers": data.answers,
        "other_files": data.other_files,
    }
    if data.run:
        facts["evidence"] = "dynamics" if data.has_only_a_run else "features and dynamics"
    if settings.review:
        review = review_table(data, assessment, scored, settings.review, settings.review_for)
        facts |= {"review": review, "review_for": settings.review_for}
        facts["answers"] = with_review(data.answers, data.rows, review)
        facts["review_identities"] = [data.rows.identity(row) for row in review[ROW]]
    if data.has_corrections:
        facts["corrected"], facts["changes"], content = apply_corrections(data, scored)
        facts["corrected_file"] = corrected_name(data), content
    if data.annotations and assessment.consensus:
        cast, voters = data.annotations.numbered(labels)
        quality, confusions = quality_and_confusions(cast, voters, assessment.consensus, labels)
        facts |= {"annotators": quality, "annotator_confusions": confusions}
        facts["more_votes"] = worth_another_vote(cast, label_scores.true, scored["checked"].isna(), labels, names)
    return facts
