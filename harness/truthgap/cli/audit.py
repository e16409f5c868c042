"""`truthgap audit`, and `truthgap predict` for the model that it saves."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import truthgap
from truthgap.base.errors import listing
from truthgap.cli import options
from truthgap.cli.flags import in_flags
from truthgap.cli.printing import print_frame, print_json, say, stderr, stdout

SHOWN_COLUMNS = 30
REVIEW, VOTES, LEARNING, TRAINING = "Checking rows", "Several annotators", "What to learn from", "Training"

DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024, if unclear.")]

app = typer.Typer()


@app.command()
def audit(
    file: Annotated[Path, Argument(help="A table: CSV, TSV, Excel, Parquet or ARFF. It is never changed.")],
    out: Annotated[Path, Option(help="A folder for audit.html, suspects.csv and the other results.")],
    label: Annotated[str | None, Option(help="The column of labels that may be wrong. Not needed with votes.")] = None,
    review: Annotated[
        int | None, Option(metavar="N", help="Pick N rows to check next.", rich_help_panel=REVIEW)
    ] = None,
    verified: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN|FILE",
            help="Checked labels, empty where unchecked: a column, or a filled-in review. May be repeated.",
            rich_help_panel=REVIEW,
        ),
    ] = None,
    skip_unplaced: Annotated[
        bool, Option("--skip-unplaced", help="Go on without answers whose rows are gone.", rich_help_panel=REVIEW)
    ] = False,
    votes: Annotated[
        Path | None, Option(help="A table of votes: the item, annotator and label.", rich_help_panel=VOTES)
    ] = None,
    item: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names the item in both.", rich_help_panel=VOTES)
    ] = None,
    annotators: Annotated[
        str | None, Option(metavar="A,B,C", help="Columns of the table that hold votes.", rich_help_panel=VOTES)
    ] = None,
    group: Annotated[
        str | None, Option(help="A column, such as a patient, whose rows stay in one fold.", rich_help_panel=LEARNING)
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(help="A column not to learn from; may be repeated.", rich_help_panel=LEARNING)
    ] = None,
    types: Annotated[
        list[str] | None,
        Option(
            "--type",
            metavar="COLUMN=KIND",
            help="Read a column as number, date, nominal, text or id; may be repeated.",
            rich_help_panel=LEARNING,
        ),
    ] = None,
    probabilities: Annotated[
        Path | None, Option(help="Your model's held-out probabilities, a column a class.", rich_help_panel=LEARNING)
    ] = None,
    embedding: Annotated[
        str | None,
        Option(metavar="MODEL", help="A Hugging Face model for the texts or image files.", rich_help_panel=LEARNING),
    ] = None,
    save_model: Annotated[
        bool, Option("--save-model", help="Train on the corrected labels, for `predict`.", rich_help_panel=TRAINING)
    ] = False,
    recipe: Annotated[
        str | None, Option(help="That model's recipe. Default: the best compared, else auto.", rich_help_panel=TRAINING)
    ] = None,
    compare: Annotated[
        bool,
        Option("--compare", help="Also rank eight recipes; takes several times as long.", rich_help_panel=TRAINING),
    ] = False,
    models: Annotated[
        list[str] | None,
        Option("--models", "--model", help="Recipes to compare with dense, by name or file.", rich_help_panel=TRAINING),
    ] = None,
    epochs: Annotated[int | None, Option(help="Of the networks. Default: 50.", rich_help_panel=TRAINING)] = None,
    folds: Annotated[int | None, Option(help="Parts of the rows. Default: 5.", rich_help_panel=TRAINING)] = None,
    seed: Annotated[int | None, Option(help="Seeds the folds, the learners and the review. Default: 0.")] = None,
    sheet: options.Sheet = None,
    decimal: options.DecimalMark = None,
    day_first: DayFirst = None,
    header: options.Header = None,
    guess: options.Guess = None,
    as_json: options.Json = False,
) -> None:
    """Find the wrong labels in your own table, check and correct them, and end with a model."""
    from truthgap.audit.answers import REVIEW_PAGE, REVIEW_WORKBOOK, SUSPECTS
    from truthgap.audit.output import PAGE
    from truthgap.audit.result import findings

    settings = options.given(sheet=sheet, decimal=decimal, day_first=day_first, header=header, guess=guess)
    settings |= options.given(epochs=epochs, folds=folds, seed=seed, models=options.items(models), recipe=recipe)
    settings |= options.given(review=review, verified=verified, votes=votes, item=item, annotators=annotators)
    settings |= options.given(
        groups=group, ignore=ignore, types=types, probabilities=probabilities, embedding=embedding
    )
    settings |= {"skip_unplaced": skip_unplaced}
    result = truthgap.audit(file, label, out=out, compare=compare, save_model=save_model, progress=say, **settings)
    for note in result.notes:
        say(note)
    for use, columns in result.columns.groupby("use", sort=False):
        # Why a column was left out matters most; the page has the remarks on the others.
        names = columns["column"] + (" (" + columns["remark"] + ")" if use == "left out" else "")
        say(f"Columns, {use}: {listing(names, SHOWN_COLUMNS)}.")
    for warning in result.warnings:
        stderr.print(in_flags(f"Warning: {warning}"), style="yellow", soft_wrap=True)
    if as_json:
        print_json(result.values)
    else:
        stdout.print(in_flags("\n".join(findings(result))), soft_wrap=True)
        if result.comparison is not None:
            print_frame(result.comparison)
    say(f"Open {out / PAGE}; every row is in {out / SUSPECTS}.")
    if result.values["n_review"]:
        say(f"Check the rows in {out / REVIEW_PAGE} or in {out / REVIEW_WORKBOOK}.")
    if result.model is not None:
        say(f"To label new rows: truthgap predict {out} NEW_ROWS.csv --out predictions.csv")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="The folder of an audit with --save-model, or a saved RobustClassifier.")],
    file: Annotated[Path, Argument(help="A table of new rows. It is never changed.")],
    out: Annotated[Path, Option(help="A CSV file for the predictions.")] = Path("predictions.csv"),
    recipe: Annotated[Path | None, Option(help="The recipe's file, if the model uses your own code.")] = None,
    sheet: options.Sheet = None,
    decimal: options.DecimalMark = None,
    day_first: DayFirst = None,
    header: options.Header = None,
    guess: options.Guess = None,
    as_json: options.Json = False,
) -> None:
    """Label new rows with the model that an audit saved."""
    from truthgap.audit.predict import PREDICTED
    from truthgap.audit.predict import predict as predict_rows

    reader = options.given(sheet=sheet, decimal=decimal, day_first=day_first, header=header, guess=guess)
    found = predict_rows(model, file, out=out, recipe=recipe, progress=say, **reader)
    if as_json:
        print_json({"n_rows": len(found), "mean_confidence": float(found["confidence"].mean()), "out": str(out)})
    else:
        by_label = found.groupby(PREDICTED)["confidence"].agg(rows="size", mean_confidence="mean")
        print_frame(by_label.reset_index())
    say(f"Wrote {len(found):,} rows to {out}.")
