"""The reversal study: the gap beside its nulls, and how people differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from truthgap import stats
from truthgap.analyses.learning_models import Model
from truthgap.analyses.reversal import figures
from truthgap.analyses.reversal.curves import check_predictions, get_curves, raw_curves
from truthgap.analyses.reversal.data import (
    Person,
    ReversalTrials,
    design,
    follows_performance,
    methods,
    read_sources,
    simulated_source,
    summary,
)
from truthgap.analyses.reversal.measures import (
    SIDE_DRAWS,
    MeasuredPeople,
    Scale,
    Schedules,
    Smoothing,
    WithNulls,
    aug_pos,
    get_choices,
    get_lags,
    main_smoother,
    measure,
    without_nulls,
)
from truthgap.analyses.reversal.models import (
    Fits,
    best_parameters,
    check_bounds,
    comparison,
    fit_all,
    parameters,
    parameters_and_gap,
    per_person,
    regressors,
    simulated_gap,
)
from truthgap.analyses.reversal.reliability import reliability
from truthgap.analyses.reversal.settings import COMPARED, MEASURES, Settings
from truthgap.analyses.reversal.user_model import check_model, load_models
from truthgap.analyses.study import Request
from truthgap.analyses.trials.comparisons import compare, get_groups, get_levels, with_facts
from truthgap.analyses.trials.design import validate_no_row_filters
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.hashing import generator
from truthgap.base.progress import Progress
from truthgap.results.formatting import show, show_p
from truthgap.results.result import Basis, Keyed, ResultTable, Section, StudyResult, Value, joined, keyed_under
from truthgap.stats import SIGNIFICANCE
from truthgap.stats.groups import censored_last, correlation

# --- The headline: the locked gap and AUG_pos beside their nulls, and how they depend on the smoother.

NEAR_ZERO = 0.01  # the paper's bound for an absent gap
_BEHAVIOUR = {
    "accuracy": "Accuracy",
    "noise_rate": "Noise rate (reward differs from accuracy)",
    "win_stay": "Win-stay",
    "lose_shift": "Lose-shift",
    "t_recovery": "Recovery time of those who recover, as in the paper (trials)",
    "rt_median": "Median response time",
    "rt_after_loss": "Slowing after no reward",
    "rt_after_reversal": "Slowing after a reversal",
}
_LIMITS = {"t_recovery": (0, np.inf), "rt_median": (0, np.inf)} | dict.fromkeys(
    ("rt_after_loss", "rt_after_reversal"), (-np.inf, np.inf)
)


def null_tests(area: WithNulls) -> tuple[stats.NullTest, stats.NullTest]:
    """The group's mean against chance, and against accuracy alone."""
    mean = area.observed.mean()
    return stats.against_null(mean, area.chance.mean(axis=0)), stats.against_null(mean, area.accuracy.mean(axis=0))


def headline(sample: MeasuredPeople, schedules: Schedules, settings: Settings) -> Section:
    """AUG_pos against zero, both nulls and an ideal observer."""
    lags, smoother = get_lags(settings), main_smoother(settings)
    area = sample.aug_pos[smoother]
    test, interval = stats.one_sample(area.observed), stats.bootstrap_interval(area.observed)
    if test.n < stats.MIN_TO_RESAMPLE:
        interval = stats.mean_interval(area.observed, within=stats.NOT_NEGATIVE)
    chance, accuracy = null_tests(area)
    rng = generator("ideal observer")
    plays = [schedules.played_by_ideal_observer(rng) for _ in range(settings.simulations)]
    ideal = schedules.gap_curves(plays, sample, smoother)
    ideal_mean = aug_pos(ideal, lags).mean()
    mean, low, high = stats.mean_band(sample.gap.observed)
    peak = np.nanargmax(np.where(lags >= 0, mean, np.nan))
    values = {
        **{f"aug_pos_{key}": getattr(test, key) for key in ("n", "mean", "sd", "t", "d", "p")},
        "aug_pos_low": interval.low,
        "aug_pos_high": interval.high,
        "aug_pos_median": np.median(area.observed),
        "aug_pos_positive_share": np.mean(area.observed > 1e-12),
        "aug_pos_near_zero_share": np.mean(area.observed < NEAR_ZERO),
        **{
            f"aug_pos_{name}_{key}": value
            for name, null in (("null", chance), ("accuracy_null", accuracy))
            for key, value in (("mean", null.null_mean), ("excess", null.excess), ("p", null.p))
        },
        "aug_pos_ideal_mean": ideal_mean,
        "peak_lag": lags[peak],
        "closed_lag": next(iter(lags[peak:][mean[peak:] <= 0]), None),
    }
    against = pd.DataFrame(
        [
            ("Zero (the paper's t-test)", 0.0, test.mean, test.p),
            ("Chance: trials shuffled", chance.null_mean, chance.excess, chance.p),
            ("Accuracy alone: rewards shuffled", accuracy.null_mean, accuracy.excess, accuracy.p),
            ("Ideal observer, same schedule", ideal_mean, test.mean - ideal_mean, np.nan),
        ],
        columns=["Compared with", "Its AUG_pos", "People's excess", "p"],
    )
    stated = f"{show(test.mean)} (95% interval {show(interval.low)} to {show(interval.high)})"
    beyond = (
        f"People exceed that ({show_p(accuracy.p)})"
        if accuracy.p < SIGNIFICANCE
        else f"People do not reliably exceed that ({show_p(accuracy.p)}), so the gap says no more than that they err "
        "after a reversal"
    )
    n_exceeded = sum(null_tests(other)[1].p < SIGNIFICANCE for other in sample.aug_pos.values())
    notes = []
    if np.nanmax(stats.mean_band(sample.feedback - sample.truth)[0]) <= 0:
        notes.append(
            Note(
                "On average feedback exceeds truth at no lag: the gap is positive only against its baseline.",
                "negative_gap",
            )
        )
    units = _with_ranks(sample.table)[["subject", "aug_pos", "aug_pos_accuracy_null", "t_recovery"]]
    return Section(
        values,
        findings=[
            f"After a reversal AUG_pos averages {stated} in a sample of {test.n}; shuffled trials give "
            f"{show(chance.null_mean)} ({show_p(chance.p)}) and an ideal observer {show(ideal_mean)}.",
            f"The same choices with shuffled rewards give {show(accuracy.null_mean)}. {beyond}; the excess "
            f"is significant under {n_exceeded} of {len(sample.aug_pos)} smoothers.",
        ],
        tables={
            "gap": ResultTable(against, f"AUG_pos is {stated}, t = {show(test.t)}, d = {show(test.d)}."),
            "system_curve": ResultTable(
                pd.DataFrame({"x": lags, "mean": mean, "low": low, "high": high}),
                "The baseline-corrected gap by lag, with its 95% interval.",
                in_report=False,
            ),
            "system_units": ResultTable(
                units.set_axis(["unit", "gap", "null", "outcome"], axis=1),
                "Each person's AUG_pos, its accuracy-alone null, and the rank of their recovery time.",
                in_report=False,
            ),
        },
        figures={"locked_curves": figures.locked_curves(sample, lags, area, ideal.mean(axis=1))},
        notes=notes,
    )


def behaviour(table: pd.DataFrame, people: Sequence[Person]) -> Section:
    """The means of those measures that the table has."""
    section, rows = Section(dict.fromkeys(("accuracy", "noise_rate", "t_recovery_mean"))), []
    for key, label in _BEHAVIOUR.items():
        if key not in table:
            continue
        is_time = key == "t_recovery"
        mean = stats.mean_interval(table[key], within=_LIMITS.get(key, (0, 1)))
        section.record(key, _sd=table[key].std())
        rows.append(
            {
                "Measure": label,
                "People": Keyed(f"{key}_n", table[key].count()),
                "Mean": Keyed("t_recovery_mean" if is_time else key, mean.value),
                "95% low": mean.low,
                "95% high": mean.high,
            }
        )
    section.add_table("behaviour", rows, "Behaviour, as means over people.")
    if "t_recovery" not in table:
        return section
    censored = table.t_recovery_censored.sum()
    section.record(t_recovery_n_censored=censored, recovered_share=1 - table.t_recovery_censored.mean())
    section.record(t_recovery_median=(median := _median_recovery(table)))
    notes = section.notes
    if censored:
        of_all = "" if np.isnan(median) else f", and the median of all is {median:.1f} trials"
        notes.append(
            Note(
                f"Recovery time is censored for {censored} of {table.t_recovery_censored.count()}, who never recover. "
                f"They rank last in every test{of_all}.",
                "censored_recovery",
                n=censored,
            )
        )
    if follows_performance(people):
        notes.append(
            Note(
                "Reversals follow a good choice, so the schedule depends on performance. Neither the nulls nor the "
                "simulated learners copy that, and an excess over them may come from it.",
                "performance_schedule",
            )
        )
    return section


def sensitivity(sample: MeasuredPeople, settings: Settings) -> Section:
    rows = []
    for smoother, area in sample.aug_pos.items():
        chance, accuracy = null_tests(area)
        d = stats.one_sample(area.observed).d
        rows.append((str(smoother), chance.value, d, chance.null_mean, chance.p, accuracy.null_mean, accuracy.p))
    frame = pd.DataFrame(
        rows, columns=["Smoother", "AUG_pos", "d", "Chance", "p chance", "Accuracy alone", "p accuracy"]
    )
    gaussian = sample.aug_pos[Smoothing("gaussian", settings.sigma)]
    values = {
        "aug_pos_gaussian_mean": gaussian.observed.mean(),
        "sensitivity_min_d": frame["d"].min(),
        "sensitivity_max_null_p": frame["p chance"].max(),
        "sensitivity_max_accuracy_null_p": frame["p accuracy"].max(),
    }
    draws = min(SIDE_DRAWS, settings.permutations)
    caption = f"AUG_pos and its nulls under each smoother ({draws} permutations, but for the main one)."
    return Section(
        values, tables={"smoothers": ResultTable(frame, caption)}, figures={"smoothers": figures.smoothers(sample)}
    )


# --- How people differ: what the gap goes with, regulation phenotypes, and age.

SMALLEST_GROUP = 3
MIN_RANKS = 5  # with fewer, even a perfect order has an exact p above 0.05
# key -> its label, the gap's measure, the other measure, and what is held constant
_CORRELATIONS = {
    "gap_recovery": ("AUG_pos and recovery time", "aug_pos", "t_recovery", ()),
    "gap_recovery_partial": ("AUG_pos and recovery time, given noise rate", "aug_pos", "t_recovery", ("noise_rate",)),
    "gap_slope_partial": ("AUG_pos and gap slope, given noise rate", "aug_pos", "gap_slope", ("noise_rate",)),
    "gap_noise": ("AUG_pos and noise rate", "aug_pos", "noise_rate", ()),
    "early_perseveration": ("Early gap and later perseveration", "early_gap", "later_perseveration", ()),
    "early_recovery": ("Early gap and recovery time", "early_gap", "t_recovery", ()),
}
_BY_AGE = {"aug_pos": "AUG_pos", "win_stay": "Win-stay", "lose_shift": "Lose-shift", "t_recovery": "Recovery time"}


@dataclass(frozen=True)
class MedianSplit:
    """Two groups of people; some may be in neither."""

    key: str
    groups: dict[str, NDArray[np.bool_]]

    @property
    def labels(self) -> NDArray[np.object_]:
        return np.select(list(self.groups.values()), np.array(list(self.groups), dtype=object), default=np.array(None))

    @property
    def is_usable(self) -> bool:
        return min(members.sum() for members in self.groups.values()) >= SMALLEST_GROUP


def _with_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Recovery times as ranks, which keeps those who never recover."""
    return table.assign(t_recovery=censored_last(table.t_recovery, table.t_recovery_censored.astype(bool)))


def _median_recovery(table: pd.DataFrame) -> float:
    """Of everyone with a reversal. NaN if half or more never recover."""
    median = table.t_recovery.mask(table.t_recovery_censored.fillna(False).astype(bool), np.inf).median()
    return median if np.isfinite(median) else nan


def _correlation_row(
    key: str, table: pd.DataFrame, sample: MeasuredPeople, settings: Settings, prefix: str = ""
) -> dict[str, object]:
    label, own, other, controls = _CORRELATIONS[key]
    rest = [table[name].to_numpy() for name in (other, *controls)]
    found, keyed = correlation(table[own], *rest), keyed_under(f"{prefix}{key}_")
    row = {
        "Pair": label,
        "People": keyed("n", found.n),
        "rho": keyed("rho", found.r),
        "95% low": keyed("rho_low", found.low),
        "95% high": keyed("rho_high", found.high),
        "p": keyed("p", found.p),
    }
    if other == "gap_slope":  # which is read from the same curve as AUG_pos, so shuffling one of the two is no null
        return row
    under_null = sample.aug_pos[main_smoother(settings)] if own == "aug_pos" else sample.early_gap
    draws = [stats.spearman_rho(x, *rest) for x in under_null.accuracy.T[:SIDE_DRAWS]]
    null = stats.against_null(found.r, draws)
    null_p = np.minimum(1, 2 * min(null.p, stats.against_null(-found.r, np.negative(draws)).p))
    return row | {"Null rho": keyed("null_rho", null.null_mean), "p against null": keyed("null_p", null_p)}


def correlations(sample: MeasuredPeople, settings: Settings) -> Section:
    """What the gap goes with across people, beside the same under the accuracy null."""
    section, table, ranked = Section(), sample.table, _with_ranks(sample.table)
    caption = (
        "Spearman correlations across people, and the same with each gap from the accuracy-alone null. Those who "
        "never recover rank last."
    )
    section.add_table(
        "correlations", [_correlation_row(key, ranked, sample, settings) for key in _CORRELATIONS], caption
    )
    of_recovery = [key for key, (_, _, other, _) in _CORRELATIONS.items() if other == "t_recovery"]
    caption = "Only to hold against the paper's figures: its correlations, which leave out those who never recover."
    rows = [_correlation_row(key, table, sample, settings, "paper_") for key in of_recovery]
    section.add_table("paper_correlations", rows, caption)
    section.tables["paper_correlations"] = replace(section.tables["paper_correlations"], in_report=False)
    section.record(gap_noise_r2=stats.pearson(table.aug_pos, table.noise_rate).r ** 2)
    values = section.values
    rho, p = values["gap_recovery_rho"], values["gap_recovery_p"]
    if np.isnan(rho):
        return Section(
            values, notes=[Note("Too few people have a recovery time to correlate it with the gap.", "too_few_people")]
        )
    too_few = (
        " So few people cannot show a relation, whatever their data." if values["gap_recovery_n"] < MIN_RANKS else ""
    )
    relation = "is not reliably related to" if p >= SIGNIFICANCE else f"goes with {'slower' if rho > 0 else 'faster'}"
    finding = (
        f"A larger gap {relation} recovery (rho = {show(rho)}, {show_p(p)}; "
        f"{show(values['gap_recovery_null_rho'])} with shuffled rewards).{too_few}"
    )
    section.findings.append(finding)
    return section


def phenotypes(sample: MeasuredPeople) -> MedianSplit:
    """High regulators recover no later than the median person; those who never recover count as slowest."""
    recovery = sample.table.t_recovery.fillna(np.inf).to_numpy()
    high = np.isfinite(recovery) & (recovery <= np.median(recovery))
    return MedianSplit("phenotype", {"low regulation": ~high, "high regulation": high})


def age_groups(sample: MeasuredPeople, settings: Settings) -> MedianSplit:
    """Minors and adults where there are both, else the two age groups that differ least within themselves."""
    age = sample.table.age.to_numpy()
    adult = np.array([nan if person.is_adult is None else person.is_adult for person in sample.people], dtype=float)
    adult = np.where(np.isnan(adult) & ~np.isnan(age), age >= settings.adult_age, adult)
    split = MedianSplit("minors", {"minors": adult == 0, "adults": adult == 1})
    known = age[~np.isnan(age)]
    if split.is_usable or len(cuts := np.unique(known)[1:]) == 0:
        return split
    cut = min(cuts, key=lambda cut: sum(len(part) * part.var() for part in (known[known < cut], known[known >= cut])))
    return MedianSplit("younger", {f"under {cut:g}": age < cut, f"{cut:g} and over": age >= cut})


def groups(sample: MeasuredPeople, settings: Settings, own_groups: pd.Series | None = None) -> Section:
    """Beside groups of the user's own, a split at an age that the data chose would mislead, so it is not shown."""
    table, has_own_groups = sample.table, own_groups is not None
    ranked = _with_ranks(table)
    splits = [split for split in (phenotypes(sample), age_groups(sample, settings)) if split.is_usable]
    values: dict[str, float] = {}
    described, compared = [], []
    shown = [split for split in splits if not (has_own_groups and split.key == "younger")]
    for split in splits:
        is_shown = any(split is other for other in shown)
        for name, members in split.groups.items() if is_shown else ():
            means = table.loc[members, ["aug_pos", "aug_pos_null", "aug_pos_accuracy_null", "win_stay"]]
            described.append((name, int(members.sum()), *means.mean(), _median_recovery(table[members])))
        for key in ("aug_pos",) if split.key == "phenotype" else _BY_AGE:
            first, second = (ranked[key][members].dropna() for members in split.groups.values())
            d = stats.two_sample(first, second).d
            p = mannwhitneyu(first, second).pvalue if len(first) and len(second) else nan
            values |= {f"{split.key}_{key}_d": d, f"{split.key}_{key}_p": p}
            values |= {f"{split.key}_{key}_n_first": len(first), f"{split.key}_{key}_n_second": len(second)}
            if is_shown:
                compared.append((" minus ".join(split.groups), _BY_AGE[key], "d", d, p))
    for key, label in _BY_AGE.items() if table.age.notna().any() else ():
        found = correlation(table.age, ranked[key])
        values |= {f"age_{key}_rho": found.r, f"age_{key}_p": found.p, f"age_{key}_n": found.n}
        compared.append(("age in years", label, "rho", found.r, found.p))
    if (table.age < settings.adult_age).sum() >= SMALLEST_GROUP:  # a trend among adults is no test of development
        values["development_win_stay_rho"] = values["age_win_stay_rho"]
    notes = (
        []
        if table.age.notna().any()
        else [Note("There are no ages in years, so age is not analysed as a number.", "no_ages")]
    )
    if any(person.is_adult is not None for person in sample.people):
        notes.append(Note("Minors and adults are told apart by subject number, as in the paper.", "adults_by_number"))
    drawn = {"regulation" if split.key == "phenotype" else "age": split.groups for split in shown}
    if own_groups is not None:
        members = table.subject.map(own_groups)
        drawn = {"group": {level: (members == level).to_numpy() for level in get_levels(own_groups)}} | drawn
    figure = {"differences": figures.differences(sample, get_lags(settings), drawn)} if drawn else {}
    if not shown:
        return Section(values, figures=figure, notes=notes)
    columns = ["Group", "People", "AUG_pos", "Chance", "Accuracy alone", "Win-stay", "Median recovery time"]
    tables = {
        "groups": ResultTable(
            pd.DataFrame(described, columns=columns),
            "Regulation phenotypes and age groups. There is no median where half or more never recover.",
        ),
        "group_tests": ResultTable(
            pd.DataFrame(compared, columns=["Comparison", "Measure", "Effect", "Size", "p"]),
            "Cohen's d with a Mann-Whitney test between groups; Spearman's rho with age. Recovery is in ranks.",
        ),
    }
    return Section(values, tables=tables, figures=figure, notes=notes)


# --- Run the reversal study on each source, and join the results.

VERSION = 3


def analyze(request: Request, settings: Settings) -> StudyResult:
    if request.path is None:
        validate_no_row_filters(settings)
    if settings.model and not settings.fit_models:
        raise UserError(f"Give either {setting('model')} or {setting('fit_models', 'false')}.", "conflicting_settings")
    own_models = load_models(settings.model)
    sources = read_sources(request.path, settings) if request.path else [simulated_source()]
    results = [_analyze_source(source, own_models, settings, request.progress) for source in sources]
    if len(results) == 1:
        return results[0]
    basis: Basis = "own" if any(result.basis == "own" for result in results) else "substitute"
    return joined(listing(result.source for result in results), basis, [_named(result) for result in results])


def _analyze_source(
    source: ReversalTrials, own_models: Sequence[Model], settings: Settings, progress: Progress
) -> StudyResult:
    """The whole study on one source of trials. Everyone counts in each measure that their trials allow."""
    people = [person for person in source.people if len(person.free.choice)]
    silent = [person for person in source.people if not len(person.free.choice)]
    # Before the slow part, since a group's name may be refused.
    own_groups = get_groups(source.facts.reindex([person.name for person in people]), settings, [])
    progress(f"{source.name}: {summary(source.people)}")
    counts = _counts(source, people)
    first = [counts, design(source, settings), methods(source, len(people), counts.values["n_trials"], settings)]
    fits = None
    if settings.fit_models:
        progress(f"{source.name}: fitting the models")
        for model in own_models:
            doubts = check_model(model, get_choices(people, Scale.of(people) if settings.amounts else None))
            first.append(Section(findings=list(doubts), notes=doubts))
        fits = fit_all(people, settings, own_models)
    schedules = Schedules.of(people, fits.scale if fits else None) if source.has_truth else None
    table, sample = without_nulls(people, settings), None
    if schedules and "aug_pos" in table:
        progress(f"{source.name}: measuring the gap and its nulls")
        sample = measure(people, settings)
        results = [
            headline(sample, schedules, settings),
            behaviour(table, people),
            sensitivity(sample, settings),
            correlations(sample, settings),
            groups(sample, settings, own_groups),
        ]
        table = _with_nulls(table, sample, settings)
    else:
        results = [_without_gap(table, people)]
    curves, predicted = get_curves(people, settings), None
    if fits:
        table = table.assign(**per_person(fits))
        checked, accuracy = check_predictions(people, fits, schedules, sample, settings)
        predicted = None if accuracy is None else (fits.best, accuracy)
        results += [comparison(fits, settings), checked, parameters(fits, schedules, settings)]
        if schedules and sample:
            results += [simulated_gap(sample, schedules, fits, settings), parameters_and_gap(sample, fits)]
        results.append(regressors(people, fits, settings))
    results = [raw_curves(curves, predicted), *results, reliability(people, fits, settings)]
    measures = _compared(table, fits, settings)
    by_condition = _by_condition(people, own_models, settings) if settings.condition else None
    excluded = source.excluded | {person.name: "they made no free choice" for person in silent}
    compared = compare(
        table, measures, source.facts, settings, by_condition, curves=[*curves.values()], excluded=excluded
    )
    if fits and compared.answers:
        warnings = check_bounds(fits, list(measures))
        compared.add(Section(notes=warnings, answers=list(warnings)))
    if silent:
        rows = [{"subject": p.name, "n_trials": len(p.choice), "n_missed": p.n_missed} for p in silent]
        table = pd.concat([table, pd.DataFrame(rows)], ignore_index=True)
    last = Section(tables={"people": ResultTable(with_facts(table, source.facts), "A row a person.", in_report=False)})
    return joined(source.name, source.basis, [*first, *results, compared, last])


def pilot_values(source: ReversalTrials, own_models: Sequence[Model], settings: Settings) -> Mapping[str, Value]:
    """Those of the study's values from which another is planned: the design, and the fitted models."""
    people = [person for person in source.people if len(person.free.choice)]
    fits = fit_all(people, settings, own_models)
    sections = [_counts(source, people), design(source, settings), comparison(fits, settings)]
    return joined(source.name, source.basis, [*sections, parameters(fits, None, settings)]).values


def _counts(source: ReversalTrials, people: Sequence[Person]) -> Section:
    without = [person.name for person in people if not len(person.free.reversals)]
    section = Section(notes=list(source.notes))
    section.record(
        n_subjects=len(people),
        n_excluded=len(source.excluded),
        n_without_reversal=len(without) if source.has_truth else None,
        n_trials=sum(len(person.choice) for person in people),
        n_forced=sum(person.is_forced.sum() for person in people),
        n_missed=sum(person.n_missed for person in source.people),
        n_reversals=sum(len(person.free.reversals) for person in people) if source.has_truth else None,
    )
    if 0 < len(without) < len(people):
        said = f"People without a reversal ({len(without)}) have no gap or recovery time, and count in all else"
        section.notes.append(Note(f"{said}: {listing(without)}.", "no_reversal", names=without))
    if silent := [person.name for person in source.people if not len(person.free.choice)]:
        section.notes.append(Note(f"Left out people without a free choice: {listing(silent)}.", "no_choices"))
    return section


def _with_nulls(table: pd.DataFrame, sample: MeasuredPeople, settings: Settings) -> pd.DataFrame:
    """Everyone's table, with the columns that only those with a reversal have."""
    own = sample.table.assign(phenotype=phenotypes(sample).labels, age_group=age_groups(sample, settings).labels)
    return table.join(own.drop(columns=table.columns).set_axis(sample.indices))[own.columns]


def _without_gap(table: pd.DataFrame, people: Sequence[Person]) -> Section:
    """What is left without a reversal, or without the truth."""
    section = behaviour(table, people)
    values = section.values
    if people[0].has_truth:
        section.findings.append(f"People choose the best option on {show(values['accuracy'])} of trials.")
        missing = Note(
            "The best option never changes within a session, so there is no gap or recovery time. If it should, check "
            f"that {setting('best')} names the better option of each trial, and that {setting('session')} does not "
            "name the blocks between reversals.",
            "no_reversal",
        )
    else:
        missing = Note(
            "No column says which option was best, so there is no gap, accuracy, recovery time or parameter recovery. "
            f"If the files have one, name it with {setting('best')} or {setting('correct')}.",
            "no_truth",
        )
    section.findings += [
        f"People repeat a rewarded choice on {show(values['win_stay'])} of trials, and change an unrewarded "
        f"one on {show(values['lose_shift'])}.",
        missing,
    ]
    section.notes.append(missing)
    section.values |= dict.fromkeys(("aug_pos_mean", "aug_pos_null_p", "aug_pos_accuracy_null_p"))
    return section


def _by_condition(people: Sequence[Person], own_models: Sequence[Model], settings: Settings) -> pd.DataFrame:
    pairs = [(person, name) for person in people for name in person.free.conditions]
    parts = [person.under(name) for person, name in pairs]
    table = without_nulls(parts, settings).drop(columns="n_missed")
    table.insert(1, "condition", [name for _, name in pairs])
    return table.assign(**per_person(fit_all(parts, settings, own_models))) if settings.fit_models else table


def _compared(table: pd.DataFrame, fits: Fits | None, settings: Settings) -> dict[str, str]:
    """The measures to compare, with their names for readers."""
    of_model = best_parameters(fits) if fits else {}
    known = [name for name in table if table[name].dtype.kind in "fi"]
    for key in (key for key in settings.compared if key not in (*known, *MEASURES, "plain_alpha", "plain_beta")):
        raise UserError(
            f'There is no measure "{key}" for {setting("compared")}. {suggestion(key, known, "Measures")}',
            "unknown_measure",
            key=key,
        )
    return {key: (MEASURES | of_model).get(key, key) for key in settings.compared or (*COMPARED, *of_model)}


def _named(result: StudyResult) -> Section:
    """A result as one section among several sources."""
    name = result.source
    return Section(
        {f"{name}.{key}": value for key, value in result.values.items()},
        [f"{name}: {' '.join(result.findings[len(result.answers) :][:2])}"],
        {f"{name}.{key}": replace(table, caption=f"{name}: {table.caption}") for key, table in result.tables.items()},
        {f"{name}.{key}": replace(shown, caption=f"{name}: {shown.caption}") for key, shown in result.figures.items()},
        [note.reworded(f"{name}: {note}") for note in result.notes],
        [f"{name}: {result.methods}"],
        [f"{name}.{key}" for key in result.design],
        answers=[f"{name}: {answer}" for answer in result.answers],
        comparison=[f"{name}.{key}" for key in result.comparison],
    )
