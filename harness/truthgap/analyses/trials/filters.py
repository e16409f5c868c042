"""Which rows count: the settings `keep` and `drop`, by a value or by a threshold."""

import operator
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.analyses.trials.settings import THRESHOLD, PeopleSettings
from truthgap.analyses.trials.vocabulary import as_binary, code
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.io import natural_order
from truthgap.tables import Table
from truthgap.tables.cells import MISSING, name_key, tidy

S = TypeVar("S", bound=PeopleSettings)
Mask = NDArray[np.bool_]
Column = Callable[[str], pd.Series]
_MAX_SPORADIC_SHARE = 0.25
_COMPARISONS = {
    "<": (operator.lt, "below"),
    "<=": (operator.le, "at most"),
    ">": (operator.gt, "above"),
    ">=": (operator.ge, "at least"),
}


class Filter(NamedTuple):
    """All that `keep` or `drop` says of one column."""

    kind: str
    heading: str
    values: Sequence[str]

    def split(self, cells: pd.Series) -> tuple[list[str], list[tuple[str, float]]]:
        """Its plain values and its thresholds. What the column itself holds, such as an age of "<18", is a value."""
        held = set(map(tidy, cells.dropna().unique()))
        found = {value: None if tidy(value) in held else THRESHOLD.fullmatch(value.strip()) for value in self.values}
        thresholds = [(match[1], float(match[2])) for match in found.values() if match]
        return [value for value, match in found.items() if not match], thresholds

    def stays(self, cells: pd.Series, numbers: pd.Series | None = None, *, of_people: bool = False) -> Mask:
        """A kept row meets all thresholds, so that two make a range. A dropped one meets any."""
        values, thresholds = self.split(cells)
        matches = [matching(cells, value, of_people=of_people) for value in values]
        if thresholds:
            amounts = (_as_numbers(cells) if numbers is None else numbers).to_numpy(dtype=float)
            met = [_COMPARISONS[sign][0](amounts, limit) for sign, limit in thresholds]
            matches += [np.all(met, axis=0)] if self.kind == "keep" else met
        return np.any(matches, axis=0) == (self.kind == "keep")

    def reason(self, cells: pd.Series) -> str:
        """`is below 200 or above 3000`: what holds of the rows that go."""
        values, thresholds = self.split(cells)
        limits = [f"{_COMPARISONS[sign][1]} {limit:.12g}" for sign, limit in thresholds]
        if self.kind == "keep" and len(limits) > 1:
            limits = [f"both {' and '.join(limits)}"]
        alternatives = " or ".join([*(value or "empty" for value in values), *limits])
        return f"{'is' if self.kind == 'drop' else 'is not'} {alternatives}"


class Selection(NamedTuple):
    stays: Mask
    dropped: dict[Note, int]  # how many each filter took, by its reason
    gaps: Mask  # rows taken here and there, unlike another task's or screen's, so their neighbours do not follow on


def filters_in(settings: PeopleSettings) -> Iterator[Filter]:
    for kind in ("keep", "drop"):
        yield from (Filter(kind, heading, values) for heading, values in getattr(settings, kind).items())


def selected(
    n_rows: int,
    column: Column,
    settings: PeopleSettings,
    unit: str = "rows",
    subjects: pd.Series | None = None,
    numbers: Column | None = None,
) -> Selection:
    """Apply the filters. `column` gives a column's cells by its name, and `numbers` their values.

    A value may hold `*` for any text. One that matches nothing is refused: it is most likely mistyped. A threshold
    may rightly take nothing, and is then counted as 0.
    """
    stays, gaps = np.ones(n_rows, dtype=bool), np.zeros(n_rows, dtype=bool)
    dropped: dict[Note, int] = {}
    shares, ranges = [], []
    for rule in filters_in(settings):
        cells = column(rule.heading)
        values, thresholds = rule.split(cells)
        of_people = subjects is not None and cells.nunique() == subjects.nunique()
        _validate_values(rule, values, cells, of_people=of_people)
        if any(0 < limit < 1 for _, limit in thresholds) and (marks := _as_marks(cells)) is not None:
            shares.append((rule, marks))
            continue
        amounts = None
        if thresholds:
            amounts = numbers(rule.heading) if numbers else _as_numbers(cells)
            ranges.append(_range(rule, cells, amounts))
        goes = stays & ~rule.stays(cells, amounts, of_people=of_people)
        reason = f"{unit} where {rule.heading} {rule.reason(cells)}"
        lost = (
            set(subjects[goes].dropna()) - set(subjects[stays & ~goes])
            if thresholds and subjects is not None
            else set()
        )
        emptied = {}
        if lost:
            emptied = {"names": sorted(lost, key=natural_order), "cause": f"they have only {reason}"}
            reason += f" (all {unit} of {counted(len(lost), 'participant')})"
        if thresholds or goes.any():
            dropped[Note(reason, "filtered", column=rule.heading, **emptied)] = int(goes.sum())
        gaps |= goes & (bool(thresholds) or goes.mean() < _MAX_SPORADIC_SHARE)
        stays &= ~goes
    for rule, marks in shares:  # last, so that practice has no part in a person's share
        if subjects is None:
            raise UserError(
                f'"{rule.heading}" is yes or no, so a threshold between 0 and 1 would choose {unit}, not people. '
                "Give each person's share as a column of participants.tsv.",
                "bad_threshold",
                column=rule.heading,
            )
        goes, why = people_beyond(rule, marks.where(stays), subjects, unit)
        dropped[why] = int((goes & stays).sum())
        stays &= ~goes
    if not stays.any():
        advice = " ".join([*ranges, "Loosen them."])
        raise UserError(f"No {unit} are left by {setting('keep')} and {setting('drop')}. {advice}", "no_rows")
    return Selection(stays, dropped, gaps)


def people_beyond(rule: Filter, marks: pd.Series, subjects: pd.Series, unit: str) -> tuple[Mask, Note]:
    """The rows of those whose mean of a 0/1 column does not pass the filter, and the reason."""
    means = marks.groupby(subjects.to_numpy()).mean().dropna()
    names = list(means.index[~rule.stays(means)])
    if len(names) == len(means):
        raise UserError(
            f"Nobody is left by {setting(rule.kind)}: people's means of {rule.heading} run from {means.min():.2f} to "
            f"{means.max():.2f}. Loosen it.",
            "no_rows",
        )
    reason = f"{unit} of {counted(len(names), 'participant')} whose mean {rule.heading} {rule.reason(means)}"
    text = f"{reason} ({listing(names, 8)})" if names else reason
    cause = f"their mean {rule.heading} {rule.reason(means)}"
    return subjects.isin(names).to_numpy(), Note(text, "people_filtered", reason=reason, names=names, cause=cause)


def split_accuracy_filters(settings: S, tables: Sequence[Table]) -> tuple[S, list[Filter]]:
    """Set aside thresholds of `accuracy`: unless a table gives each person's, it is known only once trials are read."""
    columns = [table.parse_numbers(found).values for table in tables if (found := table.find("accuracy"))]
    if any(((values % 1 > 0) | (values > 9)).any() for values in columns):
        return settings, []
    aside = [
        rule
        for rule in filters_in(settings)
        if name_key(rule.heading) == "accuracy" and all(THRESHOLD.fullmatch(value.strip()) for value in rule.values)
    ]
    others: dict[str, dict[str, Sequence[str]]] = {"keep": {}, "drop": {}}
    for rule in (rule for rule in filters_in(settings) if rule not in aside):
        others[rule.kind][rule.heading] = rule.values
    return settings.model_copy(update=others), aside


def without_inaccurate(trials: pd.DataFrame, rules: Sequence[Filter], dropped: dict[Note, int]) -> pd.DataFrame:
    """The trials of those whose accuracy on free, answered trials passes. The others' are counted in `dropped`."""
    for rule in rules:
        if "correct" not in trials:
            raise UserError(
                f"Accuracy is not known. Name the best option with {setting('best')}, or give {setting('correct')}.",
                "missing_column",
                column=rule.heading,
            )
        of_free = trials.correct.mask(trials.forced) if "forced" in trials else trials.correct
        goes, why = people_beyond(rule, of_free, trials.subject, "answered trials")
        dropped[why] = int(trials.correct[goes].count())
        trials = trials[~goes]
    return trials


def matching(cells: pd.Series, value: str, *, of_people: bool = False) -> Mask:
    """Which cells hold `value`, in any spelling. Among names `of_people`, 1.1 is not 1.10 if both are there."""
    if value.strip().lower() in MISSING:
        return cells.isna().to_numpy()
    wanted = code(value).removeprefix("sub-").lstrip("0")
    pattern = tidy(value).casefold().replace("[", "[[]").replace("?", "[?]")

    def is_meant(cell: object) -> bool:
        same = code(cell).removeprefix("sub-").lstrip("0") == wanted
        return same or ("*" in value and fnmatchcase(tidy(cell).casefold(), pattern))

    meant = [cell for cell in cells.dropna().unique() if is_meant(cell)]
    as_typed = [cell for cell in meant if tidy(cell).casefold() == tidy(value).casefold()]
    return cells.isin(as_typed if as_typed and of_people else meant).to_numpy()


def _as_numbers(cells: pd.Series) -> pd.Series:
    return Table("The column", cells.to_frame("values")).numbers("values", strict=False)


def _as_marks(cells: pd.Series) -> pd.Series | None:
    """A column of yes and no as 1 and 0. Two amounts, such as 0 and 0.5, are no such column."""
    amounts = _as_numbers(cells).dropna() if cells.nunique() <= 4 else None
    return as_binary(cells) if amounts is not None and amounts.isin((-1, 0, 1)).all() else None


def _held(cells: pd.Series) -> str:
    words = [tidy(cell) for cell in cells.dropna().unique()]
    return listing(sorted(words, key=natural_order)) or "only empty cells"


def _validate_values(rule: Filter, values: Sequence[str], cells: pd.Series, *, of_people: bool) -> None:
    for value in values:
        if not matching(cells, value, of_people=of_people).any():
            asked = setting(rule.kind, f"{rule.heading}={value}")
            raise UserError(f'Nothing matches {asked}. "{rule.heading}" holds: {_held(cells)}.', "no_match")


def _range(rule: Filter, cells: pd.Series, amounts: pd.Series) -> str:
    """For a message, since a threshold in the wrong unit is the usual mistake. A column of words is refused."""
    if amounts.count() <= cells.count() / 2:
        raise UserError(
            f'A threshold needs numbers, but "{rule.heading}" holds: {_held(cells)}. Name values instead, as in '
            f"{setting(rule.kind, f'{rule.heading}=VALUE')}.",
            "bad_threshold",
            column=rule.heading,
        )
    return f'"{rule.heading}" runs from {amounts.min():g} to {amounts.max():g}.'
