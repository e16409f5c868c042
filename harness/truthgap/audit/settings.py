"""The options of an audit."""

from pydantic import Field

from truthgap.datasets.tables import TableOptions


class AuditSettings(TableOptions):
    ignore: tuple[str, ...] = ()
    compare: bool = False
    epochs: int = Field(50, ge=1, le=1000)
    folds: int = Field(5, ge=2, le=20)
    seed: int = Field(0, ge=0, lt=2**32)
