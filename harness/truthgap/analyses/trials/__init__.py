"""People's trials, as every study of people takes them. The modules beside this one read and compare them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from truthgap.base.errors import Note
from truthgap.results.figures import Figure
from truthgap.results.result import Basis, ResultTable, Section


@dataclass(frozen=True)
class Trials:
    """The trials of one source, with what is known of its people and of how it was read.

    `frame` has a row a trial, in order: `subject`, and a column for each of the study's roles, such as `choice` and
    `reward`. A study adds its own view of it in a subclass.
    """

    name: str
    basis: Basis
    frame: pd.DataFrame
    notes: list[Note] = field(default_factory=list)
    facts: pd.DataFrame = field(default_factory=pd.DataFrame)  # by subject: the user's columns, such as group
    dropped: Mapping[Note, int] = field(default_factory=dict)  # how many were left out, by the reason
    columns: str = ""  # which were read, in words

    @property
    def who(self) -> str:
        """For the methods."""
        return "simulated learners" if self.basis == "simulated" else "participants"

    @property
    def excluded(self) -> dict[str, str]:
        """Why each person was left out by a threshold."""
        of_people = [why.fields for why in self.dropped if "cause" in why.fields]
        return {name: fields["cause"] for fields in of_people for name in fields["names"]}

    @property
    def exclusions_sentence(self) -> list[str]:
        """For the methods, if trials were left out."""
        of_trials = {why: count for why, count in self.dropped.items() if why.fields.get("were_trials", True)}
        parts = [f"{count:,} {why.fields.get('reason', why)}" for why, count in of_trials.items()]
        return [f"We left out {'; '.join(parts)}."] if parts else []

    def design_section(self, facts: Mapping[str, object], session: Figure | None = None) -> Section:
        """The design as it was read, which stands before the results. `session` pictures one person's."""
        lines: dict[str, object] = {"Columns": self.columns} if self.columns else {}
        lines |= facts
        lines |= {f"Left out: {why}": count for why, count in self.dropped.items()}
        shown = [
            (what, f"{value:,}" if isinstance(value, int | np.integer) else str(value)) for what, value in lines.items()
        ]
        table = ResultTable(pd.DataFrame(shown, columns=["What", "As read"]), "The design, as it was read.")
        figures = {"design_session": session} if session else {}
        return Section(tables={"design": table}, figures=figures, design=["design", *figures])
