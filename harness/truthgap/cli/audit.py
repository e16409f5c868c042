"""`truthgap audit`, and `truthgap predict` for the model that it saves."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import truthgap
from truthgap.base.errors import listing
from truthgap.base.settings import Flag
from truthgap.cli.flags import Json
from truthgap.cli.printing import print_frame, print_json, say, stderr, stdout

SHOWN_COLUMNS = 30


def audit(
    file: Annotated[
        Path | None,
        Argument(
            help="A table: CSV, Excel, Parquet, JSON Lines and more. It is never changed. Optional with --dynamics."
        ),
    ] = None,
    *,
    out: Annotated[Path, Flag("A folder for audit.html, suspects.csv and the other results.")],
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Find the wrong labels in your own table, check and correct them, and end with a model."""
    result = truthgap.audit(file, out=out, progress=say, **flags)

    from truthgap.audit.answers import REVIEW_PAGE, REVIEW_WORKBOOK, SUSPECTS
    from truthgap.audit.output import PAGE
    from truthgap.audit.result import RECALL, findings

    for note in result.notes:
        say(note)
    for use, columns in result.columns.groupby("use", sort=False):
        names = columns["column"]
        if use == "left out":  # why matters most there; the page has the remarks on the others
            names += " (" + columns["remark"] + ")"
        say(f"Columns, {use}: {listing(names, SHOWN_COLUMNS)}.")
    for warning in result.warnings:
        stderr.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    if as_json:
        print_json(result.values)
    else:
        stdout.print("\n".join(findings(result)), soft_wrap=True)
        if result.comparison is not None:
            recalls = result.comparison.set_index("recipe").filter(regex=f"^{RECALL}")
            print_frame(result.comparison.drop(columns=[*recalls, "one_class"]))
            print_frame(recalls.T.head(SHOWN_COLUMNS).reset_index(names=""))
    say(f"Open {out / PAGE}; every row is in {out / SUSPECTS}.")
    if result.values["n_review"]:
        say(f"Check the rows in {out / REVIEW_PAGE} or in {out / REVIEW_WORKBOOK}.")
    if result.model is not None:
        say(f"To label new rows: truthgap predict {out} NEW_ROWS.csv --out predictions.csv")


def predict(
    model: Annotated[Path, Argument(help="The folder of an audit with --save-model, or a saved RobustClassifier.")],
    file: Annotated[Path, Argument(help="A table of new rows. It is never changed.")],
    out: Annotated[Path, Flag("A CSV file for the predictions.")] = Path("predictions.csv"),
    recipe: Annotated[Path | None, Flag("The recipe's file, if the model uses your own code.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Label new rows with the model that an audit saved."""
    predictions = truthgap.predict(model, file, out=out, recipe=recipe, progress=say, **flags)
    confidence = predictions["confidence"]
    if as_json:
        print_json({"n_rows": len(predictions), "mean_confidence": float(confidence.mean()), "out": str(out)})
    else:
        by_label = confidence.groupby(predictions["predicted_label"]).agg(rows="size", mean_confidence="mean")
        print_frame(by_label.reset_index())
    say(f"Wrote {len(predictions):,} rows to {out}.")
