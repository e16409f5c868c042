"""The page that explains an audit to a non-specialist, and the one on which rows are checked."""

import re
from datetime import datetime, time
from pathlib import Path

import pandas as pd

from truthgap.audit.facts import AuditFacts
from truthgap.audit.reading import answer_words as words
from truthgap.audit.reading.answers import ANSWERED_AT, ROW_KEY, VERIFIED
from truthgap.audit.reading.naming import FILE_ROW, ROW
from truthgap.audit.writing import figures, findings
from truthgap.base.files import expanded
from truthgap.results.figures import house_style
from truthgap.results.pages import render
from truthgap.tables.cells import MISSING

SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_CHARACTERS = 20, 8, 60
REVIEWED_COLUMNS, REVIEWED_CHARACTERS = 200, 20_000
_HEADINGS = {
    FILE_ROW: "row in the file",
    "given_label": "your label",
    "suggested_label": "looks like",
    "corrected_label": "corrected to",
    "n_rows": "rows",
    "n_flagged": "flagged",
    "n_votes": "votes",
    "estimated_noise_rate": "% estimated wrong",
    "estimated_rows": "estimated rows",
}
_ABOUT_FILES = {
    "review.html": "check the next rows by keyboard",
    "review.xlsx": "or check them in a spreadsheet",
    "suspects.xlsx": "the rows, worst first, for a spreadsheet",
    "suspects.csv": "every row, worst first, with all your columns",
    "corrected": "your table with its corrected labels",
    "changes.csv": "the labels that were corrected",
    "annotators.csv": "each annotator's quality",
    "annotator_confusions.csv": "what each annotator mistakes for what",
    "more_votes.csv": "the items worth another vote",
    "misspellings.csv": "labels that look mistyped",
    "duplicates.csv": "rows that have a copy",
    "outliers.csv": "rows far from all others",
    "model.npz": "the trained model",
    "summary.json": "the figures of this page, for programs",
}


def page_of(result: AuditFacts, files: list[str], folder: Path) -> str:
    with house_style():
        drawn = {
            "scores": figures.scores(result.unchecked) if result.has_signal and len(result.unchecked) else None,
            "memorisation": None if result.curves is None else figures.memorisation(result.curves),
            "ranking": None if result.comparison is None else figures.ranking(result.comparison),
        }
    classes = result.classes.sort_values("estimated_noise_rate", ascending=False, kind="stable")
    classes = classes.assign(estimated_noise_rate=(classes["estimated_noise_rate"] * 100).round().astype(int))
    confusions = result.confusions.assign(estimated_rows=result.confusions["estimated_rows"].round().astype(int))
    return render(
        "truthgap.audit.writing",
        "audit.html",
        result=result,
        values=result.values,
        say=findings,
        drawn=drawn,
        worst=_worst(result),
        classes=classes,
        confusions=confusions,
        files={
            file: about for name, about in _ABOUT_FILES.items() for file in files if name in (file, Path(file).stem)
        },
        folder=folder,
        readable=_readable,
        in_flags=_in_flags,
    )


def review_page_of(result: AuditFacts) -> str:
    assert result.review is not None
    review, images = result.review, result.columns.loc[result.columns["use"] == "images", "column"].tolist()
    ours, own = review.loc[:, :"suggested_label"], review.iloc[:, review.columns.get_loc("picked") + 1 : -1]
    own, folder = own.iloc[:, :REVIEWED_COLUMNS], result.source.parent if result.source else Path.cwd()
    rows = [
        {
            "title": result.names.name(int(facts[ROW])),
            "id": identity,
            "saved": {name: _text(facts[name]) for name in ours.columns[:-1]} | {ROW_KEY: key},
            "given": _text(facts["given_label"]),
            "suggested": _text(facts["suggested_label"]),
            "cells": [_brief(cell, REVIEWED_CHARACTERS) for cell in cells.values()],
            "images": [(folder / expanded(_text(cells[name]))).as_uri() for name in images if cells.get(name)],
        }
        for facts, cells, key, identity in zip(
            ours.to_dict("records"),
            own.to_dict("records") or [{}] * len(ours),
            review[ROW_KEY],
            result.review_identities,
            strict=True,
        )
    ]
    classes = [_text(label) for label in result.class_names]
    data = {
        "id": result.answers.log.review_id,
        "headings": [*ours.columns[:-1], ROW_KEY, VERIFIED, ANSWERED_AT],
        "columns": list(own.columns),
        "classes": classes,
        "words": {
            "unsure": words.offered_words(classes)[1],
            "classPrefix": words.CLASS_PREFIX,
            "reserved": [label for label in classes if words.as_answer(label) != label],
            "forRight": [words.OK, words.RIGHT],
            "forUnsure": [words.UNSURE, words.CANNOT_TELL, *words.OTHER_WORDS_FOR_UNSURE, *sorted(MISSING)],
        },
        "rows": rows,
    }
    return render("truthgap.audit.writing", "review.html", name=result.name, data=data)


def _worst(result: AuditFacts) -> pd.DataFrame:
    """Named as the user knows them, with their cells as they are written."""
    shown = result.unchecked.head(SHOWN_ROWS)
    own = shown.iloc[:, 5:].drop(columns=[FILE_ROW, result.names.id_column], errors="ignore").iloc[:, :SHOWN_COLUMNS]
    verdicts = result.names.frame(shown[ROW], dict(shown.iloc[:, 1:5].items()))
    return pd.concat([_readable(verdicts), own.reset_index(drop=True).astype(object).map(_brief)], axis=1)


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    table = table.drop(columns=ROW) if FILE_ROW in table else table
    labels = [name for name in table if name.endswith("_label") or name in ("consensus", "runner_up", "voted")]
    table = table.assign(**{name: table[name].astype(object).map(_brief) for name in labels})
    return table.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))


def _in_flags(sentence: str) -> str:
    """The page is read far from any terminal, and its readers are sent to the command line."""
    return re.sub(
        r"[Tt]he setting `(\w+)(?:=([^`]*))?`",
        lambda found: " ".join(filter(None, [f"--{found[1].replace('_', '-')}", found[2]])),
        sentence,
    )


def _text(cell: object) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)


def _brief(cell: object, most: int = SHOWN_CHARACTERS) -> str:
    text = f"{cell:.6g}" if isinstance(cell, float) and abs(cell) < 1000 else _text(cell)
    return text if len(text) <= most else f"{text[: most - 1]}…"
