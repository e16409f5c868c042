"""Compare groups, conditions and covariates, in every study of people."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from truthgap.analyses.trials.columns import fact
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.analyses.trials.vocabulary import is_control
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.hashing import generator
from truthgap.base.io import natural_order
from truthgap.results.figures import FEEDBACK, INK, NULL, SERIES, TRUTH, Figure, literal, panels, scatter_with_fit
from truthgap.results.formatting import show, show_p
from truthgap.results.result import ResultTable, Section, keyed_under
from truthgap.stats import SIGNIFICANCE, mean_interval
from truthgap.stats.groups import DRAWS, MAX_ENUMERATED, Effect, along_covariate, between_groups, within_people
from truthgap.stats.ranks import holm
from truthgap.tables.cells import tidy

# --- The figures that all studies of people share.

MAX_TRIALS_SHOWN = 300


def each_person(
    rows: pd.DataFrame, measures: Mapping[str, str], *, levels: Sequence[str] = (), along: pd.Series | None = None
) -> Figure:
    """A panel a measure: a dot a row, either by its `level` or `along` a covariate."""
    axes = panels(len(measures), columns=4, height=2.4)
    for ax, (key, label) in zip(axes, measures.items(), strict=True):
        if along is None:
            _by_level(ax, rows.pivot(index="subject", columns="level", values=key).reindex(columns=list(levels)))
        else:
            scatter_with_fit(ax, along, rows[key], INK)
            ax.set_xlabel(literal(along.name))
        ax.set_ylabel(literal(label))
    if along is not None:
        return Figure.of(axes, "A dot a person, with the unadjusted least-squares line and its 95% interval.")
    joined = "" if rows.subject.is_unique else ", joined across conditions"
    return Figure.of(axes, f"A dot a person{joined}. Beside them, the mean with its 95% interval.")


def _by_level(ax: Axes, wide: pd.DataFrame) -> None:
    values = wide.to_numpy(dtype=float)
    x = np.arange(values.shape[1]) + generator("jitter").uniform(-0.12, 0.12, (len(values), 1))
    paired = np.isfinite(values).sum(axis=1) > 1
    ax.plot(x[paired].T, values[paired].T, color=NULL, linewidth=0.5, zorder=0)
    for place, color in zip(range(values.shape[1]), SERIES[2:], strict=False):
        ax.scatter(x[:, place], values[:, place], s=12, color=color, alpha=0.7, linewidths=0)
        mean = mean_interval(values[:, place])
        ax.errorbar(
            place + 0.26, mean.value, np.nan_to_num(mean.high - mean.value), color=INK, marker="o", markersize=3
        )
    turned = sum(map(len, wide.columns)) > 20
    names = [literal(name[:24]) for name in wide.columns]
    ax.set_xticks(range(len(names)), names, rotation=30 * turned, ha="right" if turned else "center")
    ax.set_xlim(-0.5, len(names) - 0.4)


def choices_of_session(
    who: str, choice: np.ndarray, reward: np.ndarray, best: np.ndarray | None, options: Sequence[str]
) -> Figure:
    """`choice` and `best` index `options`."""
    (ax,) = panels(1, height=2.1, width=9.6)
    shown = slice(MAX_TRIALS_SHOWN)
    trial, won = np.arange(1, len(choice) + 1)[shown], reward[shown] == 1
    if best is not None:
        ax.plot(trial, best[shown], color=TRUTH, drawstyle="steps-mid", label="best option")
    ax.scatter(trial[won], choice[shown][won] + 0.1, s=14, color=FEEDBACK, label="rewarded choice")
    ax.scatter(trial[~won], choice[shown][~won] - 0.1, s=14, color=INK, marker="x", linewidths=0.8, label="unrewarded")
    ax.set_yticks(range(len(options)), [literal(name[:20]) for name in options])
    ax.set(xlabel="Answered trial", ylabel="Option", ylim=(-0.4, len(options) - 0.2 + 0.1 * len(options)))
    ax.legend(ncols=3, loc="upper right", borderaxespad=0)
    part = f"The first {MAX_TRIALS_SHOWN} trials of a session" if len(choice) > MAX_TRIALS_SHOWN else "A session"
    return Figure.of(ax, f"{part} of {who}, as it was read. Check that it looks like your task.")


# --- Groups, conditions and covariates: the comparisons that every study of people offers.

MAX_LEVELS = 6


@dataclass(frozen=True)
class _Test:
    kind: str  # group, condition, interaction or covariate
    name: str  # in keys, where one kind has several contrasts
    contrast: str
    measure: str
    effect: Effect


def compare(
    people: pd.DataFrame,
    measures: Mapping[str, str],
    facts: pd.DataFrame,
    settings: PeopleSettings,
    by_condition: pd.DataFrame | None = None,
    *,
    reference: str | None = None,
) -> Section:
    """The tests, tables, figures and sentences that the settings `group`, `condition` and `covariate` ask for.

    `people` has a row a subject, and `by_condition` one a subject and condition: the columns `subject`, `condition`,
    and the keys of `measures`, whose values are their names for readers. `facts` is indexed by subject. Without the
    setting `group`, a column of that name is compared. `reference` is the condition to subtract, if not a control
    or the first by name.
    """
    table = people.set_index("subject")
    measures = {key: label for key, label in measures.items() if key in table and table[key].notna().any()}
    facts, section = facts.reindex(table.index), Section()
    group = _groups(facts, settings, section.notes)
    if by_condition is not None and by_condition.subject.is_unique:
        if group is not None or by_condition.condition.nunique() < 2:
            raise UserError(f"Nobody has trials under two conditions. Check {setting('condition')}.", "no_crossover")
        section.notes.append(
            Note(
                "Nobody has trials under two conditions, so they are compared as groups of people.",
                "conditions_as_groups",
            )
        )
        group, by_condition = by_condition.set_index("subject").condition.reindex(table.index), None
    covariates = {name: _known(facts, name) for name in settings.covariate}
    for name, values in {"the group": group, **covariates}.items():
        if values is not None and values.isna().any():
            unknown = listing(values.index[values.isna()], 5)
            section.notes.append(
                Note(f"Left out of the comparisons, since {name} is not known: {unknown}.", "unknown_group")
            )
    coded = {name: _coded(name, values) for name, values in covariates.items()}
    tests = [
        *_of_groups(table, measures, group, coded),
        *_of_conditions(by_condition, measures, group, coded, table.index, reference),
        *_of_covariates(table, measures, group, coded),
    ]
    if unused := (
        [name for name in facts if not covariates and facts[name].dtype.kind == "f"] if group is not None else []
    ):
        section.notes.append(
            Note(
                f"To adjust the groups for {listing(unused, 5)}, use {setting('covariate', unused[0])}.",
                "unused_covariates",
                names=unused,
            )
        )
    if not tests:
        return section
    section.add(_reported(tests, measures, list(covariates)))
    units = {
        "group": None if group is None else table.assign(level=group).reset_index(),
        "condition": None if by_condition is None else by_condition.assign(level=by_condition.condition),
    }
    for kind, own in units.items():
        if own is not None:
            section.add(_described(kind, own, {key: label for key, label in measures.items() if key in own}))
    for n, (name, columns) in enumerate(coded.items(), 1):
        if columns.shape[1] == 1:
            section.figures[f"by_covariate_{n}"] = each_person(table, measures, along=columns.iloc[:, 0].rename(name))
    return section


def with_facts(people: pd.DataFrame, facts: pd.DataFrame) -> pd.DataFrame:
    """The study's table of people with the user's own columns, such as group or IQ, after it."""
    own = facts.drop(columns=[name for name in facts if name.casefold() in people])
    return people.join(own.dropna(axis=1, how="all"), on="subject")


def _known(facts: pd.DataFrame, name: str) -> pd.Series:
    values = fact(facts, name)
    if values is None:
        raise UserError(
            f'No column "{name}" has one value a person. {suggestion(name, facts, "Such columns")}',
            "missing_column",
            column=name,
        )
    if values.nunique() < 2:
        held = listing(map(tidy, values.dropna().unique())) or "no value"
        raise UserError(
            f'"{name}" does not differ between the people analysed: it has {held}. Name another column.',
            "constant_column",
            column=name,
        )
    return values


def _groups(facts: pd.DataFrame, settings: PeopleSettings, notes: list[Note]) -> pd.Series | None:
    values = _known(facts, settings.group) if settings.group else fact(facts, "group")
    if values is None or (not settings.group and not 2 <= values.nunique() <= MAX_LEVELS):
        return None
    if values.nunique() > MAX_LEVELS:
        raise UserError(
            f'"{values.name}" has {values.nunique()} values, and at most {MAX_LEVELS} groups are compared. '
            f"For a number, use {setting('covariate', values.name)}.",
            "over_limit",
        )
    if not settings.group:
        notes.append(
            Note(
                f'Compared the groups of the column "{values.name}". Name another with {setting("group")}.',
                "group_assumed",
            )
        )
    return values.map(tidy, na_action="ignore")


def _levels(values: pd.Series, reference: str | None = None) -> list[str]:
    """The reference first: a control, or else the first by name."""
    names = sorted(values.dropna().unique(), key=natural_order)
    return sorted(names, key=lambda name: (name != reference, not is_control(name)))


def _contrasts(values: pd.Series, reference: str | None = None) -> list[tuple[str, str, str]]:
    """Each pair: its part of a key, the level, and the level subtracted."""
    pairs = list(combinations(_levels(values, reference), 2))
    return [(f"{level}-{base}." if len(pairs) > 1 else "", level, base) for base, level in pairs]


def _coded(name: str, values: pd.Series) -> pd.DataFrame:
    """A number as it is; words as an indicator for each but the first."""
    if values.dtype.kind in "fiub":
        return values.astype(float).to_frame(name)
    if values.nunique() > max(MAX_LEVELS, values.count() // 3):
        raise UserError(
            f'"{name}" holds {values.nunique()} different words, too many for a covariate. Use numbers.',
            "over_limit",
            name=name,
        )
    levels = _levels(values)[1:]
    return pd.DataFrame(
        {f"{name} ({level})": (values == level).astype(float).where(values.notna()) for level in levels}
    )


def _controls(parts: list[pd.DataFrame]) -> pd.DataFrame | None:
    return pd.concat(parts, axis=1) if parts else None


def _of_groups(
    table: pd.DataFrame, measures: Mapping[str, str], group: pd.Series | None, coded: dict[str, pd.DataFrame]
) -> Iterator[_Test]:
    for name, level, base in _contrasts(group) if group is not None else ():
        assert group is not None
        in_first = group.map({level: 1.0, base: 0.0})
        for key in measures:
            effect = between_groups(table[key], in_first, _controls([*coded.values()]))
            yield _Test("group", name, f"{level} minus {base}", key, effect)


def _of_conditions(
    rows: pd.DataFrame | None,
    measures: Mapping[str, str],
    group: pd.Series | None,
    coded: dict[str, pd.DataFrame],
    subjects: pd.Index,
    reference: str | None,
) -> Iterator[_Test]:
    if rows is None:
        return
    if rows.condition.nunique() > MAX_LEVELS:
        raise UserError(
            f"There are {rows.condition.nunique()} conditions, and at most {MAX_LEVELS} are compared. Choose some "
            f"with {setting('keep')}, or only keep them apart with {setting('session')}.",
            "over_limit",
        )
    wide = {key: rows.pivot(index="subject", columns="condition", values=key) for key in measures if key in rows}
    for name, level, base in _contrasts(rows.condition, reference):
        changes = pd.DataFrame({key: own[level] - own[base] for key, own in wide.items()}).reindex(subjects)
        for key in changes:
            yield _Test("condition", name, f"{level} minus {base}", key, within_people(changes[key]))
        for test in _of_groups(changes, {key: measures[key] for key in changes}, group, coded):
            contrast = f"{test.contrast}, in {level} minus {base}"
            yield _Test("interaction", name + test.name, contrast, test.measure, test.effect)


def _of_covariates(
    table: pd.DataFrame, measures: Mapping[str, str], group: pd.Series | None, coded: dict[str, pd.DataFrame]
) -> Iterator[_Test]:
    for name, columns in coded.items():
        others = [own for other, own in coded.items() if other != name]
        others += [] if group is None else [_coded("group", group)]
        for key in measures if columns.shape[1] == 1 else ():
            effect = along_covariate(table[key], columns.iloc[:, 0], _controls(others))
            yield _Test("covariate", f"{name}.", f"slope on {columns.columns[0]}", key, effect)


_KINDS = {
    "group": ("g", "Between groups", "Hedges' g"),
    "condition": ("dz", "Between conditions, within people", "Cohen's dz"),
    "interaction": ("g", "Between groups, of the change between conditions", "Hedges' g"),
    "covariate": ("r", "Along a covariate", "the partial correlation"),
}


def _reported(tests: list[_Test], measures: Mapping[str, str], covariates: list[str]) -> Section:
    """A table and a sentence for each kind of test, corrected within the kind."""
    section = Section()
    for kind, (symbol, title, size) in _KINDS.items():
        own = [test for test in tests if test.kind == kind]
        if not own:
            continue
        corrected = np.array([test.effect.p for test in own])
        made = ~np.isnan(corrected)  # a test that could not be made does not count
        corrected[made] = holm(corrected[made])
        rows = []
        for test, p_holm in zip(own, corrected, strict=True):
            effect, prefix = test.effect, f"{kind}.{test.name}{test.measure}_"
            keyed = keyed_under(prefix)
            section.record(prefix, parametric_p=effect.parametric_p)
            rows.append(
                {
                    "Comparison": test.contrast,
                    "Measure": measures[test.measure],
                    "People": keyed("n", effect.n),
                    "Estimate": keyed("slope" if kind == "covariate" else "difference", effect.value),
                    "95% low": keyed("low", effect.low),
                    "95% high": keyed("high", effect.high),
                    symbol: keyed(symbol, effect.size),
                    f"{symbol} low": keyed(f"{symbol}_low", effect.size_low),
                    f"{symbol} high": keyed(f"{symbol}_high", effect.size_high),
                    "p": keyed("p", effect.p),
                    "Holm p": keyed("holm_p", p_holm),
                }
            )
        adjusted = f", adjusted for {listing(covariates)}" if covariates and kind in ("group", "interaction") else ""
        caption = f"{title}{adjusted}. {symbol} is {size}; p is by permutation, and corrected over this table by Holm."
        section.add_table(f"{kind}_comparison", rows, caption)
        section.findings.append(f"{title}{adjusted}: {_verdict(own, corrected, measures, symbol)}")
    section.methods.append(_methods({test.kind for test in tests}, covariates))
    return section


def _verdict(tests: list[_Test], corrected: np.ndarray, measures: Mapping[str, str], symbol: str) -> str:
    def said(index: int) -> str:
        test, effect = tests[index], tests[index].effect
        return (
            f"{measures[test.measure]}, {test.contrast}, {show(effect.value)} (95% interval {show(effect.low)} to "
            f"{show(effect.high)}; {symbol} = {show(effect.size)}; corrected {show_p(corrected[index])})"
        )

    made = np.flatnonzero(~np.isnan(corrected)).tolist()
    if not made:
        return "there are too few people for a test."
    by_p = sorted(made, key=lambda index: (corrected[index], -np.nan_to_num(abs(tests[index].effect.size))))
    if clear := [index for index in by_p if corrected[index] < SIGNIFICANCE]:
        more = f"; and {len(clear) - 3} more" if len(clear) > 3 else ""
        return f"{len(clear)} of {len(made)} tests show an effect. {'; '.join(map(said, clear[:3]))}{more}."
    if min(tests[index].effect.smallest_p for index in made) * len(made) >= SIGNIFICANCE:
        n = max(tests[index].effect.n for index in made)
        return (
            f"{n} people are too few for any of {len(made)} tests to pass after correction, whatever the data. "
            f"The clearest is {said(by_p[0])}."
        )
    return f"none of {len(made)} tests shows a reliable effect. The clearest is {said(by_p[0])}."


def _described(kind: str, rows: pd.DataFrame, measures: Mapping[str, str]) -> Section:
    levels, section, lines = _levels(rows.level), Section(), []
    for key, label in measures.items():
        for level in levels:
            own = rows.loc[rows.level == level, key].astype(float).dropna()
            keyed = keyed_under(f"{kind}.{level}.{key}_")
            lines.append(
                {
                    "Measure": label,
                    kind.capitalize(): level,
                    "People": keyed("n", len(own)),
                    "Mean": keyed("mean", own.mean()),
                    "SD": keyed("sd", own.std()),
                    "Median": keyed("median", own.median()),
                }
            )
    section.add_table(f"{kind}_means", lines, f"Each measure by {kind}.")
    section.figures[f"by_{kind}"] = each_person(rows, measures, levels=levels)
    if kind == "condition":
        caption = "A row a person and condition."
        section.tables["people_by_condition"] = ResultTable(rows.drop(columns="level"), caption, in_report=False)
    return section


def _methods(kinds: set[str], covariates: list[str]) -> str:
    given = f", adjusted for {listing(covariates)} by permuting residuals (Freedman-Lane)" if covariates else ""
    parts = {
        "group": f"Groups were compared by permutation tests of Welch's t{given}, with Hedges' g as the effect size.",
        "condition": "Conditions were compared within participants by sign-flip tests, with Cohen's dz.",
        "interaction": "Their interaction was tested by comparing the within-participant differences between groups.",
        "covariate": "Each covariate's slope was tested by permutation, given the other predictors.",
    }
    return (
        f"{' '.join(text for kind, text in parts.items() if kind in kinds)} These tests were two-sided, used every "
        f"permutation if there were at most {MAX_ENUMERATED:,} and otherwise {DRAWS:,} random ones, and were "
        "corrected across measures by Holm's method."
    )
