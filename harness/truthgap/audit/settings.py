"""The options of an audit."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from truthgap.base.config import OneOrMore
from truthgap.tables import TableOptions

MAX_REVIEWED = 10_000


class AuditSettings(TableOptions):
    ignore: tuple[str, ...] = ()
    types: dict[str, str] = {}
    embedding: str | Path | None = None
    item: str | None = None
    annotators: tuple[str, ...] = ()
    review: int = Field(0, ge=0, le=MAX_REVIEWED)
    skip_unplaced: bool = False  # answers whose rows are no longer in the table
    compare: bool = False
    models: Annotated[tuple[str | Path, ...], OneOrMore] = ()  # to compare, beside dense
    save_model: bool = False
    recipe: str | Path | None = None  # of the saved model
    epochs: int = Field(50, ge=1, le=1000)
    folds: int = Field(5, ge=2, le=20)
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _as_on_the_command_line(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {"types" if key == "type" else key: value for key, value in given.items() if value is not None}
        if isinstance(given.get("annotators"), str):
            given["annotators"] = [name.strip() for name in given["annotators"].split(",") if name.strip()]
        if isinstance(types := given.get("types"), str | list | tuple):
            pairs = [str(each).rpartition("=") for each in ([types] if isinstance(types, str) else types)]
            if odd := [kind for column, _, kind in pairs if not column]:
                raise ValueError(f'a type is written COLUMN=KIND, as in zip=nominal, not "{odd[0]}".')
            given["types"] = {column.strip(): kind for column, _, kind in pairs}
        return given
