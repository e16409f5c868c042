"""Compare groups, conditions and covariates, in every study of people."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from truthgap.analyses.trials.columns import fact
from truthgap.analyses.trials.figures import Curve, curves_by_level, each_person
from truthgap.analyses.trials.matlab import ENTRY
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.analyses.trials.vocabulary import code, is_control
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.io import natural_order
from truthgap.results.formatting import show, show_p
from truthgap.results.result import ResultTable, Section, keyed_under
from truthgap.stats import SIGNIFICANCE
from truthgap.stats.groups import (
    DRAWS,
    MAX_ENUMERATED,
    Effect,
    along_covariate,
    between_groups,
    censored_last,
    within_people,
)
from truthgap.stats.ranks import holm
from truthgap.tables.cells import tidy

# --- Groups, conditions and covariates: the comparisons that every study of people offers.

MAX_LEVELS = 6
_MISSPELT = 0.8  # how alike two names must be, of which one is rare, to be asked about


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
    curves: Sequence[Curve] = (),
    excluded: Mapping[str, str] | None = None,
) -> Section:
    """The tests, tables, figures and sentences that the settings `group`, `condition` and `covariate` ask for.

    `people` has a row a subject, and `by_condition` one a subject and condition: the columns `subject`, `condition`,
    and the keys of `measures`, whose values are their names for readers. `facts` is indexed by subject. Without the
    setting `group`, a column of that name is compared. `reference` is the condition to subtract, if not a control
    or the first by name. `excluded` gives the reason for each subject whom the study left out.

    A measure beside which a column `KEY_censored` stands is a time that may never end. It is tested by ranks.
    """
    table = people.set_index("subject")
    measures = {key: label for key, label in measures.items() if key in table and _ranked(table)[key].notna().any()}
    all_facts, facts, section = facts, facts.reindex(table.index), Section()
    group = get_groups(facts, settings, section.notes)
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
    left_out = dict(excluded or {})
    for name, values in {"the group": group, **covariates}.items():
        if values is not None and values.isna().any():
            unknown = values.index[values.isna()]
            left_out |= dict.fromkeys(unknown, f"{name} is not known")
            section.notes.append(
                Note(f"Left out of the comparisons, since {name} is not known: {listing(unknown, 5)}.", "unknown_group")
            )
    coded = {name: _coded(name, values) for name, values in covariates.items()}
    ranked = _ranked(table)
    tests = [
        *_of_groups(ranked, measures, group, coded),
        *_of_conditions(by_condition, measures, group, coded, table.index, reference),
        *_of_covariates(ranked, measures, group, coded),
    ]
    if group is not None and not covariates:
        section.notes += _unused_covariates(facts.drop(columns=group.name, errors="ignore"))
    if not tests:
        return section
    units = {
        "group": None if group is None else table.assign(level=group).reset_index(),
        "condition": None if by_condition is None else by_condition.assign(level=by_condition.condition),
    }
    rows = {kind: own for kind, own in units.items() if own is not None}
    labels = {key: f"{label} (rank)" if f"{key}_censored" in table else label for key, label in measures.items()}
    # Someone without a covariate is in no test that adjusts for it.
    tested = {kind: own[~own.subject.isin(left_out)] if kind == "group" else own for kind, own in rows.items()}
    section.add(_reported(tests, labels, list(covariates), {kind: _sizes(own.level) for kind, own in tested.items()}))
    for kind, own in rows.items():
        shown = {key: label for key, label in measures.items() if key in own}
        section.add(_described(kind, own, shown, curves))
    if not rows:
        section.answers += _lacking(table.reset_index().assign(level="all"), measures)
    if left_out:
        stated = None if group is None else fact(all_facts, str(group.name))
        section.answers.append(_left_out(left_out, stated))
    for n, (name, columns) in enumerate(coded.items(), 1):
        if columns.shape[1] == 1:
            section.figures[f"by_covariate_{n}"] = each_person(ranked, labels, along=columns.iloc[:, 0].rename(name))
    section.comparison = [*section.tables, *section.figures]
    return section


def _censored(rows: pd.DataFrame, key: str) -> pd.Series:
    flags = rows.get(f"{key}_censored", pd.Series(False, index=rows.index))
    return flags.fillna(False).astype(bool)


def _ranked(rows: pd.DataFrame) -> pd.DataFrame:
    """With ranks in place of the times that may be censored."""
    times = [key for key in rows if f"{key}_censored" in rows]
    return rows.assign(**{key: censored_last(rows[key], _censored(rows, key)) for key in times})


def _unused_covariates(facts: pd.DataFrame) -> list[Note]:
    unused = [name for name in facts if facts[name].dtype.kind == "f" and facts[name].nunique() > 1]
    unused = [name for name in unused if not name.endswith(ENTRY)]  # a place in a MATLAB file is no trait
    if not unused:
        return []
    advice = f"To adjust the groups for {listing(unused, 5)}, use {setting('covariate', unused[0])}."
    return [Note(advice, "unused_covariates", names=unused)]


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


def get_groups(facts: pd.DataFrame, settings: PeopleSettings, notes: list[Note]) -> pd.Series | None:
    """Each subject's group, if there are groups to compare."""
    values = _known(facts, settings.group) if settings.group else fact(facts, "group")
    if values is None:
        return None
    values = _one_spelling(values.map(tidy, na_action="ignore"), notes)
    if settings.group:
        _known(values.to_frame(), str(values.name))
    elif not 2 <= values.nunique() <= MAX_LEVELS:
        return None
    if values.nunique() > MAX_LEVELS:
        raise UserError(
            f'"{values.name}" has {values.nunique()} values, and at most {MAX_LEVELS} groups are compared. '
            f"For a number, use {setting('covariate', values.name)} instead.",
            "over_limit",
        )
    if not settings.group:
        notes.append(
            Note(
                f'Compared the groups of the column "{values.name}". Name another with {setting("group")}.',
                "group_assumed",
            )
        )
    _check_misspelt(values, settings, notes)
    return values


def _one_spelling(names: pd.Series, notes: list[Note]) -> pd.Series:
    """`Patient` and `patient` are one group. Short names, such as `Aa` and `AA`, differ."""
    usual: dict[str, str] = {}
    spelling = {
        name: usual.setdefault(name.casefold() if len(name) > 3 else name, name) for name in names.value_counts().index
    }
    for name, same in spelling.items():
        if name != same:
            notes.append(Note(f'Took the group "{name}" for "{same}".', "groups_joined", name=name))
    return names.map(spelling)


def _check_misspelt(names: pd.Series, settings: PeopleSettings, notes: list[Note]) -> None:
    """A rare name that is nearly another would become a group of its own, and take its people from theirs."""
    sizes = names.value_counts()
    for rare, usual in permutations(sizes.index, 2) if len(sizes) > 2 else ():
        is_rare = sizes[rare] == 1 < sizes[usual] or 3 * sizes[rare] <= sizes[usual]
        same_numbers = re.findall(r"\d+", rare) == re.findall(r"\d+", usual)
        if is_rare and same_numbers and SequenceMatcher(None, code(rare), code(usual)).ratio() >= _MISSPELT:
            who = listing(names.index[names == rare], 5)
            doubt = f'In "{names.name}", the group "{rare}" ({who}) looks like a misspelling of "{usual}".'
            if not settings.accept_design:
                remedy = f"Correct it or, if it is a group of its own, go on with {setting('accept_design')}."
                raise UserError(f"{doubt} {remedy}", "misspelt_group", name=rare)
            notes.append(Note(f"Accepted as it is: {doubt}", "misspelt_group", name=rare))


def get_levels(values: pd.Series, reference: str | None = None) -> list[str]:
    """The reference first: a control, or else the first by name."""
    names = sorted(values.dropna().unique(), key=natural_order)
    return sorted(names, key=lambda name: (name != reference, not is_control(name)))


def _contrasts(values: pd.Series, reference: str | None = None) -> list[tuple[str, str, str]]:
    """Each pair: its part of a key, the level, and the level subtracted."""
    pairs = list(combinations(get_levels(values, reference), 2))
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
    levels = get_levels(values)[1:]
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
            f"with {setting('keep')}, or only keep them apart with {setting('session')} instead.",
            "over_limit",
        )
    rows = _ranked(rows)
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


def _reported(
    tests: list[_Test], measures: Mapping[str, str], covariates: list[str], sizes: Mapping[str, str]
) -> Section:
    """A table and sentences for each kind of test, corrected within the kind."""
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
        who = f" ({sizes[kind]})" if kind in sizes else ""
        verdict, *details = _verdict(own, corrected, measures, symbol)
        section.answers += [f"{title}{who}{adjusted}: {verdict}", *details]
    if any(label.endswith("(rank)") for label in measures.values()):
        section.methods.append("Times were compared as ranks, with those that never ended sharing the last.")
    section.methods.append(_methods({test.kind for test in tests}, covariates))
    return section


def _verdict(tests: list[_Test], corrected: np.ndarray, measures: Mapping[str, str], symbol: str) -> list[str]:
    """How many tests show an effect; then a sentence for each measure that does, and one for those that do not."""

    def said(index: int) -> str:
        test, effect = tests[index], tests[index].effect
        return (
            f"{test.contrast}, {show(effect.value)} (95% interval {show(effect.low)} to {show(effect.high)}; "
            f"{symbol} = {show(effect.size)}; corrected {show_p(corrected[index])})"
        )

    made = np.flatnonzero(~np.isnan(corrected)).tolist()
    if not made:
        return ["there are too few people for a test."]
    by_measure: dict[str, list[int]] = {}
    for index in sorted(made, key=lambda index: (corrected[index], -np.nan_to_num(abs(tests[index].effect.size)))):
        by_measure.setdefault(measures[tests[index].measure], []).append(index)
    clear = {index for index in made if corrected[index] < SIGNIFICANCE}
    too_few = min(tests[index].effect.smallest_p for index in made) * len(made) >= SIGNIFICANCE
    if clear:
        sentences = [f"{len(clear)} of {len(made)} tests {'shows' if len(clear) == 1 else 'show'} an effect."]
    elif too_few:
        n = max(tests[index].effect.n for index in made)
        sentences = [
            f"{n} people are too few for any of {len(made)} tests to pass after correction, whatever the data."
        ]
    else:
        sentences = [f"none of {len(made)} tests shows a reliable effect."]
    unclear, verb = [], "goes with it" if tests[0].kind == "covariate" else "differs"
    for label, indices in by_measure.items():
        if indices[0] in clear:
            sentences.append(f"{label} {verb}: {'; '.join(said(index) for index in indices if index in clear)}.")
        else:
            largest = "at best, " if len(indices) > 1 else ""
            size, p = tests[indices[0]].effect.size, corrected[indices[0]]
            unclear.append(f"{label} ({largest}{symbol} = {show(size)}, corrected {show_p(p)})")
    if unclear:
        opening = "Undecided" if too_few else "No reliable effect, which does not show that there is none"
        sentences.append(f"{opening}: {'; '.join(unclear)}.")
    if untested := dict.fromkeys(measures[test.measure] for test in tests if measures[test.measure] not in by_measure):
        sentences.append(f"Not tested, as too few people have it or all have the same: {listing(untested)}.")
    return sentences


def _sizes(levels: pd.Series) -> str:
    return "; ".join(f"{level}, n = {(levels == level).sum()}" for level in get_levels(levels))


def _lacking(rows: pd.DataFrame, measures: Mapping[str, str]) -> list[str]:
    """Sentences on whose time never ended, and on who lacks a measure."""
    rows = rows.dropna(subset="level")

    def shares(marked: pd.Series) -> str:
        counts = marked.groupby(rows.level).agg(["sum", "size"]).loc[get_levels(rows.level)]
        if len(counts) == 1:
            return f"{marked.sum()} of {len(marked)}"
        return ", ".join(f'{n} of {size} in "{level}"' for level, (n, size) in counts.iterrows())

    sentences, lacking = [], dict[str, list[str]]()
    for key, label in measures.items():
        censored = _censored(rows, key)
        if censored.any():
            sentences.append(f"{label} never ends for {shares(censored)}. They stay in its test, ranked last.")
        if (missing := rows[key].isna() & ~censored).any():
            who = f"{shares(missing)} ({listing(rows.subject[missing].unique(), 5)})"
            lacking.setdefault(who, []).append(label)
    sentences += [
        f"Left out of {listing(labels)} alone, for lack of a value: {who}." for who, labels in lacking.items()
    ]
    return sentences


def _left_out(reasons: Mapping[str, str], group: pd.Series | None) -> str:
    by_reason: dict[str, list[str]] = {}
    for subject, reason in reasons.items():
        level = None if group is None else group.get(subject)
        by_reason.setdefault(reason, []).append(subject if pd.isna(level) else f"{subject} ({tidy(level)})")
    return " ".join(f"Left out, since {reason}: {listing(names)}." for reason, names in by_reason.items())


def _described(kind: str, rows: pd.DataFrame, measures: Mapping[str, str], curves: Sequence[Curve]) -> Section:
    levels, section, lines = get_levels(rows.level), Section(answers=_lacking(rows, measures)), []
    for key, label in measures.items():
        for level in levels:
            members = rows[rows.level == level]
            own, censored = members[key].astype(float), _censored(members, key)
            keyed = keyed_under(f"{kind}.{level}.{key}_")
            median = own.mask(censored, np.inf).median()
            line = {
                "Measure": label,
                kind.capitalize(): level,
                "People": keyed("n", own.count() + censored.sum()),
                "Mean": keyed("mean", own.mean()),
                "SD": keyed("sd", own.std()),
                "Median": keyed("median", median if np.isfinite(median) else np.nan),
            }
            if f"{key}_censored" in rows:
                line["Never ended"] = keyed("n_censored", censored.sum())
            lines.append(line)
    section.add_table(f"{kind}_means", lines, f"Each measure by {kind}.")
    if "Never ended" in (frame := section.tables[f"{kind}_means"].frame):
        caption = f"Each measure by {kind}. A time's mean and SD are of those that ended, and its median of all."
        section.tables[f"{kind}_means"] = ResultTable(frame.astype({"Never ended": "Int64"}), caption)
    if figure := curves_by_level(curves, rows, levels, kind):
        section.figures[f"curves_by_{kind}"] = figure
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
