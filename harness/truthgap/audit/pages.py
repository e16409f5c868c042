"""An audit's two pages: the one that explains it, and the one on which rows are checked."""

from datetime import datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, MaxNLocator

from truthgap import metrics
from truthgap.audit import result as findings
from truthgap.audit.answers import (
    ANSWERED_AT,
    CANNOT_TELL,
    CLASS_PREFIX,
    OK,
    ON_THE_PAGE,
    OTHER_WORDS_FOR_UNSURE,
    RIGHT,
    ROW_KEY,
    UNSURE,
    VERIFIED,
    as_answer,
    offered_words,
)
from truthgap.audit.dynamics import image_folder, image_path
from truthgap.audit.inputs import FILE_ROW, ROW
from truthgap.audit.result import RECALL, AuditFacts, Curves
from truthgap.label_quality.picking import DOUBTFUL_ABOVE
from truthgap.results.figures import (
    FEEDBACK,
    GAP,
    INK,
    NULL,
    TRUTH,
    Figure,
    band,
    house_style,
    legend,
    name_rows,
    panels,
    shade_gap,
    zero_line,
)
from truthgap.results.formatting import shortened
from truthgap.results.pages import render
from truthgap.stats import SHARE, SIGNED_SHARE
from truthgap.tables.cells import MISSING

# --- The figures of an audit's page.


def _percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")


def plot_scores(suspects: pd.DataFrame) -> Figure:
    (ax,) = panels(height=1.7)
    judged = suspects.dropna(subset="score")
    parts = [judged.loc[judged["flagged"] == flagged, "score"] for flagged in (False, True)]
    # 30 bins put an edge on the threshold of a third.
    ax.hist(parts, np.linspace(0, 1, 31).tolist(), stacked=True, color=[NULL, GAP], label=["not flagged", "flagged"])
    ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Score: how strongly the label is doubted", ylabel="Rows (logarithmic)", xlim=(0, 1))
    ax.xaxis.set_major_formatter(_percent())
    legend(ax)
    return Figure.of(ax, "How sure the audit is. Rows near either end are clear cases; those between are open.")


def plot_memorisation(curves: Curves) -> Figure:
    """The networks' accuracy on training and held-out rows, by epoch."""
    accuracy, gap = axes = panels(2)
    epochs = np.arange(curves.train_acc.shape[1]) + 1
    band(accuracy, epochs, curves.train_acc, FEEDBACK, "rows it trains on", within=SHARE)
    band(accuracy, epochs, curves.noisy_val_acc, TRUTH, "rows it has not seen", within=SHARE)
    shade_gap(accuracy, epochs, curves.train_acc.mean(axis=0), curves.noisy_val_acc.mean(axis=0))
    accuracy.axvline(curves.stop_epoch, color=INK, linestyle="--", linewidth=1, label=f"stop: {curves.stop_epoch}")
    accuracy.set(title="Agreement with your labels", ylabel="Accuracy")
    accuracy.set_ylim(max(accuracy.get_ylim()[0], 0), min(accuracy.get_ylim()[1], 1.005))

    band(gap, epochs, curves.matched_gap, GAP, within=SIGNED_SHARE)
    zero_line(gap)
    gap.axhline(metrics.ONSET_THRESHOLD, color=FEEDBACK, linestyle=":", linewidth=1, label="threshold")
    if not curves.onset.censored:
        gap.axvline(
            int(curves.onset.epoch), color=GAP, linestyle="--", linewidth=1, label=f"onset: {curves.onset.epoch}"
        )
    gap.set(title="The matched gap", ylabel="Difference in accuracy")
    for ax in axes:
        ax.set_xlabel("Epoch (passes through the table)")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(_percent())
        legend(ax)
    return Figure.of(
        axes, f"Means of {len(curves.train_acc)} networks, each kept from a part of the rows, with 95% intervals."
    )


def plot_ranking(comparison: pd.DataFrame) -> Figure:
    accuracy, behind = axes = panels(2)
    places, colors = np.arange(len(comparison)), np.where(comparison["clearly_worse"], FEEDBACK, TRUTH).tolist()
    for ax, value, low, high in (
        (accuracy, "noisy_val_acc", "low", "high"),
        (behind, "behind_best", "behind_low", "behind_high"),
    ):
        ax.hlines(places, comparison[low], comparison[high], colors)
        ax.scatter(comparison[value], places, color=colors, s=20)
        name_rows(ax, comparison["recipe"])
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.xaxis.set_major_formatter(_percent())
    accuracy.scatter(comparison["balanced_acc"], places, color=colors, s=24, marker="x", linewidths=1)
    accuracy.set_xlabel("Accuracy (•) and balanced accuracy (x)")
    behind.set_xlabel("Behind the best, in the mean of the two")
    zero_line(behind, vertical=True)
    return Figure.of(
        axes,
        "Each recipe on unseen rows at its stopping epoch, with 95% intervals. Grey ones are clearly behind the best.",
    )


# --- The page that explains an audit to a non-specialist, and the one on which rows are checked.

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
    "disputed_rate": "% disputed",
    "estimated_rows": "about how many rows",
    "n_disagreeing": "models disagree",
    "share": "% of rows",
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
    "by_annotator.csv": "how often the models disagree with each annotator",
    "by_period.csv": "how often they disagree in each period",
    "misspellings.csv": "labels that look mistyped",
    "duplicates.csv": "rows that have a copy",
    "outliers.csv": "rows far from all others",
    "model.npz": "the trained model",
    "summary.json": "the figures of this page, for programs",
}


def make_page(result: AuditFacts, files: list[str], folder: Path) -> str:
    """The text of audit.html."""
    with house_style():
        drawn = {
            "scores": plot_scores(result.unchecked) if result.has_signal and len(result.unchecked) else None,
            "memorisation": None if result.curves is None else plot_memorisation(result.curves),
            "ranking": None if result.comparison is None else plot_ranking(result.comparison),
        }
    rate, other = "disputed_rate", "estimated_noise_rate"
    if result.noise_rate_interval:
        rate, other = other, rate
    classes = _in_percent(result.classes.drop(columns=other).sort_values(rate, ascending=False, kind="stable"), rate)
    confusions = result.confusions.assign(estimated_rows=result.confusions["estimated_rows"].round().astype(int))
    return render(
        "truthgap.audit",
        "audit.html",
        result=result,
        values=result.values,
        say=findings,
        drawn=drawn,
        worst=_worst(result),
        classes=classes,
        confusions=confusions,
        recalls=None if result.comparison is None else _recalls(result.comparison),
        in_percent=_in_percent,
        files={
            file: about for name, about in _ABOUT_FILES.items() for file in files if name in (file, file.split(".")[0])
        },
        folder=folder,
        readable=_readable,
    )


def make_review_page(result: AuditFacts) -> str:
    """The text of review.html, with the rows to check as data for its script."""
    assert result.review is not None
    review, images = result.review, result.columns.loc[result.columns["use"] == "images", "column"].tolist()
    ours, own = review.loc[:, :"suggested_label"], review.iloc[:, review.columns.get_loc("picked") + 1 : -1]
    own = own.iloc[:, :REVIEWED_COLUMNS]
    # The column may name the rows too, and then stands among ours.
    images = [f"{name} (input)" if f"{name} (input)" in review else name for name in images]
    files = review[[name for name in images if name in review]].map(_text).to_numpy().tolist()
    folder = image_folder(result.source, (file for row_files in files for file in row_files))
    rows = [
        {
            "title": result.names.name(int(facts[ROW])),
            "id": identity,
            "saved": {name: _text(facts[name]) for name in ours.columns[:-1]} | {ROW_KEY: key},
            "given": _text(facts["given_label"]),
            "suggested": _text(facts["suggested_label"]),
            "cells": [_brief(cell, REVIEWED_CHARACTERS) for cell in cells.values()],
            "images": [(folder / image_path(file)).as_uri() for file in row_files if file],
        }
        for facts, cells, row_files, key, identity in zip(
            ours.to_dict("records"),
            own.to_dict("records") or [{}] * len(ours),
            files,
            review[ROW_KEY],
            result.review_identities,
            strict=True,
        )
    ]
    classes = [_text(label) for label in result.class_names]
    data = {
        "id": result.answers.log.review_id,
        "headings": [*ours.columns[:-1], ROW_KEY, VERIFIED, ANSWERED_AT, ON_THE_PAGE],
        "columns": list(own.columns),
        "classes": classes,
        "words": {
            "unsure": offered_words(classes)[1],
            "classPrefix": CLASS_PREFIX,
            "reserved": [label for label in classes if as_answer(label) != label],
            "forRight": [OK, RIGHT],
            "forUnsure": [UNSURE, CANNOT_TELL, *OTHER_WORDS_FOR_UNSURE, *sorted(MISSING)],
        },
        "rows": rows,
    }
    return render("truthgap.audit", "review.html", name=result.name, data=data)


def _worst(result: AuditFacts) -> pd.DataFrame:
    """Named as the user knows them, with their cells as they are written."""
    least = DOUBTFUL_ABOVE if result.has_signal or result.noise_rate_interval else 1
    is_worth_showing = result.is_unchecked & (result.suspects["flagged"] | (result.suspects["score"] > least))
    shown = result.suspects.iloc[is_worth_showing.to_numpy().nonzero()[0][:SHOWN_ROWS]]
    own = shown.iloc[:, 5:].drop(columns=[FILE_ROW, result.names.id_column], errors="ignore").iloc[:, :SHOWN_COLUMNS]
    verdicts = result.names.frame(shown[ROW], dict(shown.iloc[:, 1:5].items()))
    return pd.concat([_readable(verdicts), own.reset_index(drop=True).astype(object).map(_brief)], axis=1)


def _in_percent(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.assign(**{name: (table[name] * 100).round().astype(int) for name in columns if name in table})


def _recalls(comparison: pd.DataFrame) -> pd.DataFrame:
    """A row a class and a column a recipe, in percent."""
    recalls = comparison.set_index("recipe").filter(regex=f"^{RECALL}").T
    recalls = (100 * recalls).round().astype(int).rename(index=lambda name: name.removeprefix(RECALL))
    recalls = recalls.rename(index=shortened(recalls.index, SHOWN_CHARACTERS))
    return recalls.reset_index(names="your label")


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    table = table.drop(columns=ROW) if FILE_ROW in table else table
    labels = [name for name in table if name.endswith("_label") or name in ("consensus", "runner_up", "voted")]
    texts = table[labels].astype(object).map(_text)
    table = table.assign(**texts.map(shortened(texts.to_numpy().ravel(), SHOWN_CHARACTERS).get))
    return table.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))


def _text(cell: object) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)


def _brief(cell: object, most: int = SHOWN_CHARACTERS) -> str:
    text = f"{cell:.6g}" if isinstance(cell, float) and abs(cell) < 1000 else _text(cell)
    return text if len(text) <= most else f"{text[: most - 1]}…"
