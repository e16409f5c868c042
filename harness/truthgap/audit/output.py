"""An audit's folder. No answer in it is ever lost, and the input is never written over."""

import json
from functools import partial
from pathlib import Path

import pandas as pd

from truthgap.audit.answer_log import KEPT, AnswerLog
from truthgap.audit.answers import REVIEW_PAGE, REVIEW_TABLE, REVIEW_WORKBOOK, REVIEWS, SUSPECTS
from truthgap.audit.csv_files import csv_text, write_csv
from truthgap.audit.data import AuditData
from truthgap.audit.pages import make_page, make_review_page
from truthgap.audit.result import LISTS, AuditFacts
from truthgap.audit.settings import MODEL, AuditSettings
from truthgap.audit.workbook import write_review, write_workbook
from truthgap.base.errors import Note, UserError, listing, setting, spelled_as_flags
from truthgap.base.outputs import Content, check_folder, checksum, free_path, write_file, write_folder, written_files
from truthgap.base.settings import flagged_settings
from truthgap.tables.editing import copy_suffix

WORKBOOK, SUMMARY, PAGE = "suspects.xlsx", "summary.json", "audit.html"
CHANGES = "changes.csv"
FIRST_REVIEW = 100
_KIND = "audit"


def corrected_name(data: AuditData) -> str:
    table = data.inputs.annotation_rows[0] if data.inputs.annotation_rows else data.inputs.table
    return f"corrected{copy_suffix(table) if table.source else '.csv'}"


def review_size(settings: AuditSettings, data: AuditData, folder: Path | None) -> int:
    """Until a row is checked there is a review unasked, as long as the one that already waits in the folder."""
    if settings.review is not None:
        return settings.review
    if data.answers.words.count() and settings.review_for == "both":
        return 0
    if folder and not data.answers.words.count() and written_files(folder, _KIND).get(REVIEW_TABLE):
        return len(pd.read_csv(folder / REVIEW_TABLE, usecols=[0])) or FIRST_REVIEW
    return min(FIRST_REVIEW, (len(data.labels.given) + 1) // 2)


def prepare_folder(folder: Path, data: AuditData, settings: AuditSettings) -> list[Note]:
    """Refuse now what would otherwise fail after the training, and keep the answers before anything else happens."""
    names = [SUSPECTS, WORKBOOK, SUMMARY, PAGE, *([MODEL] if settings.save_model or settings.recipe else [])]
    if data.has_corrections:
        names += [corrected_name(data), CHANGES]
    check_folder(folder, names, kind=_KIND, inputs=[data.inputs.path, *data.other_files, *data.answers.named])
    if settings.review:
        _check_reviews(folder, data.answers.named, [data.inputs.path, *data.other_files])
    return data.answers.log.add_to(folder, data.answers.contents)


def save(result: AuditFacts, folder: Path) -> list[Note]:
    """Keep the answers, write the results all or none, and then replace the reviews."""
    suspects = result.suspects.assign(score=[float(f"{score:.6g}") for score in result.suspects["score"]])
    files: dict[str, Content] = {
        SUSPECTS: partial(write_csv, suspects),
        WORKBOOK: partial(write_workbook, result),
        SUMMARY: json.dumps(result.values, indent=2) + "\n",
    }
    for name in LISTS:
        if (frame := getattr(result, name)) is not None and (len(frame) or name == "changes"):
            files[f"{name}.csv"] = partial(write_csv, frame)
    if result.corrected_file is not None:
        name, content = result.corrected_file
        files[name] = content()
    if result.model is not None:
        files[MODEL] = result.model.to_bytes()
    reviews: dict[str, Content] = {}
    if result.review is not None:
        reviews[REVIEW_TABLE] = csv_text(result.review)
    if result.review is not None and len(result.review):
        reviews |= {REVIEW_PAGE: make_review_page(result), REVIEW_WORKBOOK: partial(write_review, result)}
    # The page is read far from any program, so it sends its readers to the command line.
    with spelled_as_flags({each.keyword: each.option for each in flagged_settings(AuditSettings)}):
        files[PAGE] = make_page(result, [*files, *reviews], folder)

    answers, inputs = result.answers, [result.source, *result.other_files]
    if answers.log.lacks_answers_of(AnswerLog.read(folder)):
        raise UserError(
            f"{folder} holds answers that this audit has not counted. Audit again with {setting('out', folder)}.",
            "uncounted_answers",
            folder=folder,
        )
    check_folder(folder, files, kind=_KIND, inputs=inputs)
    if reviews:
        _check_reviews(folder, answers.named, inputs)
    notes = answers.log.add_to(folder, answers.contents)
    # What took a person's or a model's work stays until a later audit has something to put in its place.
    earlier = [
        name for name in written_files(folder, _KIND) if name in (MODEL, CHANGES) or name.startswith("corrected")
    ]
    stale = [name for name in earlier if name not in files and (name == MODEL or CHANGES not in files)]
    notes += write_folder(folder, files, kind=_KIND, inputs=inputs, keep=[*REVIEWS, *stale])
    if stale:
        notes.append(
            Note(
                f"Still from an earlier audit, since this one made none: {listing(stale)}.", "stale_files", names=stale
            )
        )
    return [*notes, *_replace_reviews(folder, reviews)]


def _check_reviews(folder: Path, named: list[Path], inputs: list[Path | None]) -> None:
    """An earlier review gives way to the next even if it has been filled in. Another file of its name does not."""
    answered = {path.name for path in named if path.parent.resolve() == folder.resolve()}
    own = {*written_files(folder, _KIND), *answered} - {path.name for path in inputs if path}
    check_folder(folder, [name for name in REVIEWS if name not in own], kind=_KIND, inputs=inputs)


def _replace_reviews(folder: Path, reviews: dict[str, Content]) -> list[Note]:
    """A review with answers that have not been read goes to `checked/`, where the next audit finds it."""
    read, late = {file.checksum for file in AnswerLog.read(folder).files}, []
    for name, unchanged in written_files(folder, _KIND).items():
        if name in (REVIEW_TABLE, REVIEW_WORKBOOK) and name not in reviews and not unchanged:
            late += [name] if checksum(folder / name) not in read else []
    for name, content in reviews.items():
        aside = free_path(folder / KEPT / name)
        if write_file(folder / name, content, kind=_KIND, aside=aside):
            if checksum(aside) in read:
                aside.unlink()
            elif name != REVIEW_PAGE:
                late.append(name)
    advice = "Its answers are kept, but these results lack them. Run the audit again to count them."
    return [Note(f"{name} was saved while the audit ran. {advice}", "saved_meanwhile", name=name) for name in late]
