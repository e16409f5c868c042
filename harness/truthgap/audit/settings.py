"""The settings of an audit."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from truthgap.base.config import OneOrMore
from truthgap.base.settings import Flag, pairs
from truthgap.tables import TableOptions

MODEL = "model.npz"  # the file that `save_model` keeps

MAX_REVIEWED = 10_000
_REVIEW, _VOTES, _LEARNING, _TRAINING = "Checking rows", "Several annotators", "What to learn from", "Training"


def _split_at_commas(given: Any) -> Any:
    return [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else given


class AuditSettings(TableOptions):
    """From Python, those of the type `Any` also take the values themselves, as an array or a DataFrame."""

    label: Annotated[Any, Flag("The column of labels that may be wrong. Not needed with votes.")] = None
    seed: Annotated[int, Flag("Seeds the folds, the learners and the review.")] = Field(0, ge=0, lt=2**32)

    review: Annotated[
        Annotated[int, Field(ge=0, le=MAX_REVIEWED)] | None,
        Flag("Pick N rows to check next. A first audit picks 100.", metavar="N", takes=int, panel=_REVIEW),
    ] = None
    review_for: Annotated[Literal["both", "errors", "rate"], Flag("What the checks should find.", panel=_REVIEW)] = (
        "both"
    )
    verified: Annotated[
        Any,
        Flag("Checked labels: a column, or a filled-in review.", metavar="COLUMN|FILE", takes=list[str], panel=_REVIEW),
    ] = None
    skip_unplaced: Annotated[bool, Flag("Go on without answers whose rows are gone.", panel=_REVIEW)] = False

    votes: Annotated[Any, Flag("A table of votes: the item, annotator and label.", takes=Path, panel=_VOTES)] = None
    item: Annotated[str | None, Flag("The column that names the item in both.", metavar="COLUMN", panel=_VOTES)] = None
    annotators: Annotated[
        tuple[str, ...],
        BeforeValidator(_split_at_commas),
        Flag("Columns of the table that hold votes.", metavar="A,B,C", takes=str, panel=_VOTES),
    ] = ()

    groups: Annotated[
        Any, Flag("A column, such as a patient, whose rows stay in one fold.", "group", panel=_LEARNING)
    ] = None
    annotator: Annotated[
        str | None, Flag("The column of who gave each label. Not learnt from.", metavar="COLUMN", panel=_LEARNING)
    ] = None
    time: Annotated[
        str | None, Flag("The column of when each label was given. Not learnt from.", metavar="COLUMN", panel=_LEARNING)
    ] = None
    ignore: Annotated[tuple[str, ...], OneOrMore, Flag("A column not to learn from.", panel=_LEARNING)] = ()
    types: Annotated[
        dict[str, str],
        pairs("COLUMN=KIND, such as zip=nominal", split_last=True),
        Flag("Read a column as number, date, nominal, text or ignore.", "type", "COLUMN=KIND", _LEARNING),
    ] = {}
    probabilities: Annotated[
        Any, Flag("Your model's held-out probabilities, a column a class.", takes=Path, panel=_LEARNING)
    ] = None
    dynamics: Annotated[
        Any,
        Flag("The table of a training run, from DynamicsCallback or TrainingDynamics.", takes=Path, panel=_LEARNING),
    ] = None
    embedding: Annotated[
        str | Path | None, Flag("A Hugging Face model for the texts or image files.", metavar="MODEL", panel=_LEARNING)
    ] = None

    save_model: Annotated[bool, Flag("Train on the corrected labels, for `predict`.", panel=_TRAINING)] = False
    recipe: Annotated[
        str | Path | None, Flag("That model's recipe. Default: the best compared, else auto.", panel=_TRAINING)
    ] = None
    compare: Annotated[bool, Flag("Also rank eight recipes; takes several times as long.", panel=_TRAINING)] = False
    models: Annotated[
        tuple[str | Path, ...],
        OneOrMore,
        Flag("Recipes to compare with dense, by name or file.", takes_commas=True, panel=_TRAINING),
    ] = ()
    epochs: Annotated[int, Flag("Of the networks.", panel=_TRAINING)] = Field(50, ge=1, le=1000)
    folds: Annotated[int, Flag("Parts of the rows.", panel=_TRAINING)] = Field(5, ge=2, le=20)
