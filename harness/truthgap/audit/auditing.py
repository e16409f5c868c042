"""An audit from end to end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from truthgap.audit import annotators, assessing, frames, oddities
from truthgap.audit.reading.answers import with_review
from truthgap.audit.reading.case import Case, read_case, with_embeddings
from truthgap.audit.reading.giveaways import giveaways
from truthgap.audit.reading.inputs import gather
from truthgap.audit.reading.naming import ROW
from truthgap.audit.result import AuditResult
from truthgap.audit.settings import AuditSettings
from truthgap.audit.training.folds import FoldedRows
from truthgap.audit.writing.saving import corrected_name, prepare_folder
from truthgap.base.declarations import validate
from truthgap.base.errors import counted
from truthgap.base.files import expanded

RECIPE = "dense"  # of the networks whose memorising is watched


def run_audit(
    X: Any,
    y: Any,
    groups: Any,
    verified: Any,
    ballots: Any,
    probabilities: Any,
    out: str | Path | None,
    progress: Callable[[str], None],
    options: dict[str, Any],
) -> AuditResult:
    settings, folder = validate(AuditSettings, options, "audit"), None if out is None else expanded(out)
    case = read_case(gather(X, y, groups, settings), verified, ballots, probabilities, settings, folder)
    for note in prepare_folder(folder, case, settings) if folder else []:
        progress(note)
    labels, n_columns = case.labels, len(case.features.spans)
    progress(f"Read {len(labels.given):,} rows: {len(labels.classes)} classes, {counted(n_columns, 'column')} in use.")
    if settings.embedding:
        case = with_embeddings(case, str(settings.embedding), progress)

    # Only now, so that a mistake in the input is not reported after the seconds that Lightning takes to load.
    from truthgap.audit.training.comparing import compare_recipes, recipes_to_compare
    from truthgap.audit.training.final_model import DEFAULT_RECIPE, train_model
    from truthgap.audit.training.networks import train_folds
    from truthgap.models.recipes import load_recipe

    if settings.recipe:
        load_recipe(settings.recipe)
    networks, comparison, model, recipe = None, None, None, settings.recipe or DEFAULT_RECIPE
    if evidence := case.evidence:
        rows = FoldedRows.of(evidence, labels.given, len(labels.classes))
        recipes = recipes_to_compare(settings.models, rows) if settings.compare or settings.models else {}
        progress(f"Training {len(rows.folds)} networks for {settings.epochs} epochs.")
        networks = train_folds(rows, load_recipe(RECIPE), settings.epochs)
        if recipes:
            comparison = compare_recipes(list(recipes.values()), rows, labels.groups, settings.epochs, progress)
            best = next(name for name, each in recipes.items() if each.name == comparison["recipe"].iloc[0])
            recipe = settings.recipe or best
    with threadpool_limits(1):  # the products are so small that more threads mostly wait for each other
        assessment = assessing.assess(case, networks.probabilities if networks else None, progress)
    found = assessing.verdicts(case, assessment)
    if settings.save_model or settings.recipe:
        progress(f"Training the recipe {recipe} on the corrected labels.")
        model, on_model = train_model(case, found, recipe, settings.epochs)
        assessment.warnings.extend(on_model)

    facts = _facts(case, assessment, found, settings)
    result = AuditResult(**facts, curves=networks.curves if networks else None, comparison=comparison, model=model)
    if folder:
        result.notes.extend(result.save(folder))
    return result


def _facts(
    case: Case, assessment: assessing.Assessment, found: pd.DataFrame, settings: AuditSettings
) -> dict[str, Any]:
    inputs, labels, names, judgement = case.inputs, case.labels, case.names, assessment.judgement
    suspects, renamings = frames.suspects(case, found)
    rate = assessing.noise_rate(found, case, assessment)
    leaks, given_away = giveaways(inputs.table, case.features, labels)
    duplicates = oddities.duplicates(case.features, labels, names)
    checked = found[found["checked"].notna() & found["given"].notna()]
    read = [inputs.table, *([inputs.label.table] if inputs.label else [])]
    facts = {
        "name": inputs.table.name,
        "source": inputs.path,
        "suspects": suspects,
        "estimated_noise_rate": rate.value,
        "reliable": judgement.reliable and (assessment.interval is not None or not given_away),
        "classes": frames.classes(labels, found),
        "confusions": frames.confusions(labels, judgement),
        "columns": frames.columns(case),
        "warnings": [
            *assessment.warnings,
            *leaks,
            *labels.warnings,
            *oddities.conflict_warnings(duplicates, names),
        ],
        "notes": [*dict.fromkeys(note for table in read for note in table.notes), *case.notes, *renamings],
        "noise_rate_interval": (rate.low, rate.high) if assessment.interval else None,
        "has_signal": judgement.has_signal,
        "agreement": judgement.agreement,
        "checked_rows": checked.index.to_numpy(),
        "names": names,
        "class_names": labels.as_given(labels.classes).tolist(),
        "duplicates": duplicates,
        "outliers": oddities.outliers(inputs.table, case.features, labels, names),
        "misspellings": oddities.misspelt_rows(labels, names),
        "answers": case.answers,
        "other_files": case.other_files,
    }
    if settings.review:
        facts["review"] = review = frames.review(case, found, settings.review)
        facts["answers"] = with_review(case.answers, case.rows, review[ROW].tolist())
        facts["review_identities"] = [case.rows.identity(row) for row in review[ROW]]
    if case.ballots or case.answers.log.answers:
        facts["corrected"], facts["changes"], content = frames.corrections(case, found)
        facts["corrected_file"] = corrected_name(case), content
    if case.ballots and assessment.consensus:
        cast, voters = case.ballots.numbered(labels)
        quality, confusions = annotators.quality_and_confusions(cast, voters, assessment.consensus, labels)
        facts |= {"annotators": quality, "annotator_confusions": confusions}
        facts["more_votes"] = annotators.worth_another_vote(
            cast, judgement.true, found["checked"].isna(), labels, names
        )
    return facts
