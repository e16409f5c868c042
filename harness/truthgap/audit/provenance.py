"""Who gave each label, and when. A model would learn the errors from that, so it is reported on instead."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.features import Uses
from truthgap.audit.moments import as_dates, in_order
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, setting
from truthgap.tables import Table, cells
from truthgap.tables.encoder import own_name

ANNOTATOR, TIME = "annotator", "time"
# Names are compared without case, spaces and joining marks.
_DONE = "label+ed|annotated|coded|rated|reviewed|tagged|graded|judged|classified|entered|completed|created|updated"
ANNOTATOR_NAME = re.compile(
    rf"(?:annotator|label+er|rater|coder|worker|reviewer|tagger|grader|assessor|(?:{_DONE})by)(?:id|name|email|no)?"
)
_TIME_NAME = re.compile(rf"timestamp|(?:{_DONE}|label|annotation|submit|submitted)(?:at|on|time|date|timestamp)")
_DURATION_NAME = re.compile(r"leadtime|timespent|worktime(?:inseconds)?|(?:annotation|label+ing)duration")
_BIRTH = re.compile(r"birth|born|^dob$")  # a date that describes the row, not its labelling
MAX_PERIODS = 24
_DATE_NAME = re.compile(r"(?i:(?<![a-z])date(?:time)?)(?![a-z])|[a-z]Date")  # as a word of the name, as typed
_BARE_TIME_NAME = re.compile(rf"ts|time|when|modified|{_DONE}")  # which counts only for Unix times and written dates


@dataclass(frozen=True)
class Source:
    """A column of annotators or times, as levels."""

    column: str
    kind: str
    codes: NDArray[np.int64]  # each row's annotator or period; -1 where that is unknown
    names: list[str]
    moments: pd.Series | None = None  # each row's time, or whatever else puts the rows in order, if anything


def find_sources(table: Table, settings: AuditSettings, taken: Container[str]) -> list[Source]:
    """Those that were named, then those that are recognised among the columns that are not `taken`."""
    named = {ANNOTATOR: settings.annotator, TIME: settings.time}
    kinds = {own_name(table, name): kind for kind, name in named.items() if name}
    for column in table.columns:
        if column not in kinds and column not in taken and (kind := _recognised(table, column)):
            kinds[column] = kind
    return [(_annotators if kind == ANNOTATOR else _periods)(table, column) for column, kind in kinds.items()]


def uses_of_sources(table: Table, sources: list[Source], asked: Container[str]) -> Uses:
    """Their columns are no features, unless their kind was `asked` for."""
    uses = {source.column: (source.kind, "not learnt from, since errors may follow it") for source in sources}
    if any(source.kind == ANNOTATOR for source in sources):  # a speed tells who it was
        durations = [column for column in table.columns if _DURATION_NAME.fullmatch(cells.name_key(column))]
        uses = dict.fromkeys(durations, ("left out", "is how long the labelling took")) | uses
    return {column: use for column, use in uses.items() if column not in asked}


def notes_on_sources(table: Table, sources: list[Source], uses: Uses) -> list[Note]:
    notes = [
        Note(
            f'The values of "{source.column}" have no known order, so no change in time is looked for. Give dates.',
            "unordered_time",
            column=source.column,
        )
        for source in sources
        if source.kind == TIME and source.moments is None
    ]
    for column, (use, _) in uses.items():
        if use in (ANNOTATOR, TIME):
            kind = {"date": "date", "number": "number" if use == TIME else "nominal"}.get(table.kind(column), "nominal")
            notes.append(
                Note(
                    f'"{column}" was taken to say {"when each row was" if use == TIME else "who"} labelled, and is '
                    f"not learnt from. If it does predict the class, add {setting('types', f'{column}={kind}')}.",
                    "provenance",
                    column=column,
                )
            )
    return notes


def _recognised(table: Table, column: str) -> str | None:
    key, kind = cells.name_key(column), table.kind(column)
    if ANNOTATOR_NAME.fullmatch(key) and kind != "empty":
        return ANNOTATOR if table.words(column).nunique() <= len(table) / 2 else None
    if kind == "empty" or _BIRTH.search(key):
        return None
    if kind == "date" or (kind == "number" and _TIME_NAME.fullmatch(key)):
        return TIME
    is_dated = bool(_DATE_NAME.search(column) or _TIME_NAME.fullmatch(key))
    if not is_dated and not _BARE_TIME_NAME.fullmatch(key):
        return None
    return TIME if as_dates(table, column, in_days=is_dated) is not None else None


def _annotators(table: Table, column: str) -> Source:
    levels = table.levels(column)
    return Source(column, ANNOTATOR, levels.codes.astype(np.int64), levels.names)


def _periods(table: Table, column: str) -> Source:
    """The finest periods of the calendar that are few enough to read. Otherwise runs of values, or each for itself."""
    moments = as_dates(table, column, in_days=True)
    moments = in_order(table, column) if moments is None else moments
    if moments is None:
        return replace(_annotators(table, column), kind=TIME)
    if moments.dtype.kind == "M":
        years, *finer = (moments.dt.to_period(length) for length in ("Y", "Q", "M", "W", "D", "h"))
        periods = max([years, *(each for each in finer if each.nunique() <= MAX_PERIODS)], key=pd.Series.nunique)
        codes, names = pd.factorize(periods, sort=True)
        return Source(column, TIME, codes.astype(np.int64), list(map(str, names)), moments)
    ranks, values = pd.factorize(moments, sort=True)
    parts = np.array_split(np.arange(len(values)), max(1, min(len(values), MAX_PERIODS)))
    spans = [" to ".join(dict.fromkeys(map(cells.tidy, values[part[[0, -1]]]))) for part in parts if len(part)]
    starts = [part[0] for part in parts if len(part)]
    return Source(column, TIME, np.searchsorted(starts, ranks, side="right") - 1, spans, moments)
