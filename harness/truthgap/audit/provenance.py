"""Who gave each label, and when. A model would learn the errors from that, so it is reported on instead."""

import re
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaln, softmax
from scipy.stats import hypergeom

from truthgap.audit.features import Uses
from truthgap.audit.labels import Labels
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, setting
from truthgap.base.io import natural_order
from truthgap.tables import Table, cells
from truthgap.tables.encoder import own_name

# --- Recognise the columns. Names are compared without case, spaces and joining marks.

ANNOTATOR, TIME = "annotator", "time"
_DONE = "label+ed|annotated|coded|rated|reviewed|tagged|graded|judged|classified|entered|completed|created|updated"
ANNOTATOR_NAME = re.compile(
    rf"(?:annotator|label+er|rater|coder|worker|reviewer|tagger|grader|assessor|(?:{_DONE})by)(?:id|name|email|no)?"
)
_TIME_NAME = re.compile(rf"timestamp|(?:{_DONE}|label|annotation|submit|submitted)(?:at|on|time|date|timestamp)")
_DURATION_NAME = re.compile(r"leadtime|timespent|worktime(?:inseconds)?|(?:annotation|label+ing)duration")
_BIRTH = re.compile(r"birth|born|^dob$")  # a date that describes the row, not its labelling
MAX_PERIODS, MAX_REPORTED_TIMES = 24, 3
_DATE_NAME = re.compile(r"(?i:(?<![a-z])date(?:time)?)(?![a-z])|[a-z]Date")  # as a word of the name, as typed
# Ways to write a moment as a number: a unit, an origin, and the range that lies between about 1980 and 2100.
_EPOCHS = (("s", "unix", 3e8, 4e9), ("ms", "unix", 3e11, 4e12), ("D", "1899-12-30", 29_000, 73_000))


@dataclass(frozen=True)
class Source:
    """A column of annotators or times, as levels."""

    column: str
    kind: str
    codes: NDArray[np.int64]  # each row's annotator or period; -1 where that is unknown
    names: list[str]
    moments: pd.Series | None = None  # each row's time, or whatever else puts the rows in order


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


def notes_on_sources(table: Table, uses: Uses) -> list[Note]:
    notes = []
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
    if kind == "number" and _TIME_NAME.fullmatch(key):
        return TIME
    is_serial = kind == "number" and _DATE_NAME.search(column) and _as_moments(table, column).dtype.kind == "M"
    return TIME if (kind == "date" or is_serial) and not _BIRTH.search(key) else None


def _as_moments(table: Table, column: str) -> pd.Series:
    """A column of numbers as dates, if all are Unix times or a spreadsheet's days. Otherwise as they are."""
    numbers = table.numbers(column, strict=False)
    for unit, origin, first, last in _EPOCHS:
        if numbers.dtype.kind == "f" and numbers.dropna().between(first, last).all():
            return pd.to_datetime(numbers, unit=unit, origin=origin).dt.round("s")
    return numbers


def _annotators(table: Table, column: str) -> Source:
    levels = table.levels(column)
    return Source(column, ANNOTATOR, levels.codes.astype(np.int64), levels.names)


def _periods(table: Table, column: str) -> Source:
    """The finest periods of the calendar that are few enough to read. Numbers and words are taken in their order."""
    if table.kind(column) == "date":
        moments = table.dates(column, strict=False).dt.tz_localize(None)
    elif table.kind(column) == "number":
        moments = _as_moments(table, column)
    else:
        words = table.words(column)
        moments = words.astype(pd.CategoricalDtype(sorted(words.dropna().unique(), key=natural_order), ordered=True))
    if moments.dtype.kind == "M":
        choices = (moments.dt.to_period(length) for length in ("h", "D", "W", "M", "Q"))
        periods = next((each for each in choices if each.nunique() <= MAX_PERIODS), moments.dt.to_period("Y"))
        codes, names = pd.factorize(periods, sort=True)
        return Source(column, TIME, codes.astype(np.int64), list(map(str, names)), moments)
    ranks, values = pd.factorize(moments, sort=True)
    parts = np.array_split(np.arange(len(values)), max(1, min(len(values), MAX_PERIODS)))
    spans = [" to ".join(dict.fromkeys(map(cells.tidy, values[part[[0, -1]]]))) for part in parts if len(part)]
    starts = [part[0] for part in parts if len(part)]
    return Source(column, TIME, np.searchsorted(starts, ranks, side="right") - 1, spans, moments)


# --- Where the labels disagree with the held-out models, or with the checks.

# An annotator or a period is named if chance explains its disagreement less often than this, among all that were
# tried, and if it lies this far above that of other rows of the same classes.
SIGNIFICANCE, MIN_EXCESS = 0.01, 0.05
MAX_SPLITS = 100
# Of the disputed rows: the share from which a pair of classes is named, and each direction's for a swap.
MAIN_PAIR, EACH_WAY = 0.5, 0.2


@dataclass(frozen=True)
class Disagreement:
    by_annotator: pd.DataFrame | None
    by_period: pd.DataFrame | None
    warnings: list[Note]
    is_odd: NDArray[np.bool_]  # the rows of the annotators and periods that are warned of


Finding = tuple[Note, pd.Index]  # a warning, and the rows that it is about


def find_disagreement(sources: list[Source], labels: Labels, believed: NDArray[np.int64]) -> Disagreement:
    """`believed` is each row's class as the models predict it without its label, or as it was checked."""
    judged = labels.given >= 0
    rows = pd.DataFrame({"given": labels.named(labels.given), "believed": labels.named(believed)})[judged]
    rows["disputed"] = rows["given"] != rows["believed"]
    rows["excess"] = rows["disputed"] - rows.groupby("believed")["disputed"].transform("mean")
    annotators = [source for source in sources if source.kind == ANNOTATOR]
    times = [source for source in sources if source.kind == TIME][:MAX_REPORTED_TIMES]
    found = [each for source in annotators for each in _odd_annotators(source, times, rows)]
    found += [each for source in times for each in _change_in_time(source, rows)]
    is_odd = np.zeros(len(judged), dtype=bool)
    for _, own in found:
        is_odd[own] = True
    by_annotator = _table(annotators, rows, ANNOTATOR)
    if by_annotator is not None:
        by_annotator = by_annotator.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    return Disagreement(by_annotator, _table(times, rows, "period"), [note for note, _ in found], is_odd)


def _table(sources: list[Source], rows: pd.DataFrame, heading: str) -> pd.DataFrame | None:
    lines = []
    for source in sources:
        for code, own in rows.groupby(source.codes[rows.index]):
            if code >= 0:
                pairs = _pairs(own)
                commonest = "{} for {} ({})".format(*pairs.index[0], pairs.iloc[0]) if len(pairs) else ""
                share = round(own["disputed"].mean(), 4)
                lines.append((source.column, source.names[code], len(own), pairs.sum(), share, commonest))
    columns = ["column", heading, "n_rows", "n_disagreeing", "share", "commonest_confusion"]
    return pd.DataFrame(lines, columns=columns) if lines else None


def _odd_annotators(source: Source, times: list[Source], rows: pd.DataFrame) -> list[Finding]:
    rows = rows[source.codes[rows.index] >= 0]
    codes, found = source.codes[rows.index], []
    sums = rows.groupby(codes).agg(n=("disputed", "size"), disputed=("disputed", "sum"), excess=("excess", "sum"))
    p = _p_of_excess(sums["n"].to_numpy(), sums["disputed"].to_numpy(), sums["excess"].to_numpy(), rows)
    for code in sums.index[np.argsort(p, kind="stable")][: min(5, np.sum(p * len(sums) < SIGNIFICANCE))]:
        own, name = codes == code, source.names[code]
        changes = [f" Among theirs alone: {note}" for time in times for note, _ in _change_in_time(time, rows[own])]
        note = Note(
            f'Annotator {name} (column "{source.column}") {_confusion(rows[own])}: the models disagree with '
            f"{rows['disputed'][own].mean():.0%} of their {own.sum():,} labels, and with "
            f"{rows['disputed'][~own].mean():.0%} of the others'.{''.join(changes[:1])}",
            "annotator_differs",
            column=source.column,
            annotator=name,
        )
        found.append((note, rows.index[own]))
    return found


def _change_in_time(source: Source, rows: pd.DataFrame) -> list[Finding]:
    """The moment that divides the rows into those with more and with less disagreement, if one clearly does."""
    assert source.moments is not None
    moments = source.moments[rows.index].dropna().sort_values(kind="stable")
    rows = rows.loc[moments.index]
    every_split = np.flatnonzero(~moments.duplicated())[1:]
    if not len(splits := every_split[:: len(every_split) // MAX_SPLITS + 1]):
        return []
    sums = np.column_stack([np.ones(len(rows)), rows["disputed"], rows["excess"]]).cumsum(axis=0)
    before, after = sums[splits - 1], sums[-1] - sums[splits - 1]
    p = np.stack([_p_of_excess(n, disputed, excess, rows) for n, disputed, excess in (before.T, after.T)])
    if p.min() * p.size >= SIGNIFICANCE:
        return []
    # In a long table many a p is rounded to zero, so the split is ranked by the difference in its standard errors.
    contrast = (after[:, 2] / after[:, 0] - before[:, 2] / before[:, 0]) * np.sqrt(before[:, 0] * after[:, 0])
    best = np.abs(contrast).argmax()
    earliest, split, latest = _locate_change(rows, every_split, splits[best], is_later_worse=contrast[best] > 0)
    parts, shown = (rows.iloc[:split], rows.iloc[split:]), moments.iloc[[earliest, split, latest]]
    worse = int(parts[1]["disputed"].mean() > parts[0]["disputed"].mean())
    is_in_days = moments.dtype.kind == "M" and moments.iloc[-1] - moments.iloc[0] > pd.Timedelta(days=7)
    first, when, last = (cells.tidy(moment.date() if is_in_days else moment) for moment in shown)
    within = "" if first == last else f", 95% interval {first} to {last}"
    note = Note(
        f'The labels changed at about {when} (column "{source.column}"{within}): the models disagree with '
        f"{parts[0]['disputed'].mean():.0%} of those before, and with {parts[1]['disputed'].mean():.0%} from then "
        f"on. The {'later' if worse else 'earlier'} labelling {_confusion(parts[worse])}.",
        "labels_drift",
        column=source.column,
        when=when,
    )
    return [(note, parts[worse].index)]


def _locate_change(
    rows: pd.DataFrame, splits: NDArray[np.int64], rough: int, *, is_later_worse: bool
) -> NDArray[np.int64]:
    """The median of the change's posterior among the `splits`, between the ends of its 95% interval.

    The likeliest split would be late: it lies at the first disputed row, however many right ones the change preceded.
    """
    is_worse = (np.arange(len(rows)) >= rough) == is_later_worse
    worse, better = (rows[part].groupby("believed")["disputed"].mean() for part in (is_worse, ~is_worse))
    rise = worse.sub(better, fill_value=0)
    overall = rows["disputed"][is_worse].mean() - rows["disputed"][~is_worse].mean()
    # Rows of a class that the change did not touch say nothing of its moment.
    is_touched = rows["believed"].isin(rise.index[rise >= min(overall / 2, rise.max())])
    counts = np.column_stack([is_touched & rows["disputed"], is_touched & ~rows["disputed"]]).cumsum(axis=0)
    before, after = counts[splits - 1] + 0.5, counts[-1] - counts[splits - 1] + 0.5
    posterior = softmax(betaln(*before.T) + betaln(*after.T))
    return splits[np.searchsorted(posterior.cumsum(), [0.025, 0.5, 0.975])]


def _p_of_excess(
    n: NDArray[np.floating], disputed: NDArray[np.floating], excess: NDArray[np.floating], rows: pd.DataFrame
) -> NDArray[np.float64]:
    """Fisher's exact test that each part of the rows has more disagreement than the rest; 1 where that is slight."""
    above_the_rest = excess / n - (rows["excess"].sum() - excess) / np.maximum(len(rows) - n, 1)
    p = hypergeom.sf(disputed - 1, len(rows), rows["disputed"].sum(), n)
    return np.where(above_the_rest >= MIN_EXCESS, p, 1.0)


def _pairs(rows: pd.DataFrame) -> pd.Series:
    """Counts by given and believed class, commonest first."""
    return rows[rows["disputed"]].value_counts(["given", "believed"])


def _confusion(rows: pd.DataFrame) -> str:
    shares = _pairs(rows) / rows["disputed"].sum()
    (given, believed), share = shares.index[0], shares.iloc[0]
    back = shares.get((believed, given), 0)
    if back >= EACH_WAY and share + back > MAIN_PAIR:
        return f'swaps "{given}" and "{believed}"'
    return f'gives "{given}" for "{believed}"' if share > MAIN_PAIR else "differs from the rest"
