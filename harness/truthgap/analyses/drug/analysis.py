"""The drug study: treatment against control, under every reasonable specification."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import nan
from typing import get_args

import numpy as np
import pandas as pd

from truthgap import stats
from truthgap.analyses.drug import figures
from truthgap.analyses.drug.data import (
    Crossover,
    DrugSession,
    DrugTrials,
    Floats,
    design,
    methods,
    read_source,
    simulated_source,
)
from truthgap.analyses.drug.measures import (
    MEASURES,
    SHOWN_TIMES,
    Specification,
    by_condition,
    difference,
    observed,
    under_null,
)
from truthgap.analyses.drug.settings import Alignment, Inclusion, Settings
from truthgap.analyses.study import Request
from truthgap.analyses.trials.comparisons import compare, with_facts
from truthgap.analyses.trials.design import validate_no_row_filters
from truthgap.analyses.trials.figures import Curve
from truthgap.analyses.trials.measures import accuracy_null, chance_null, get_range
from truthgap.analyses.trials.reliability import reliability_section
from truthgap.base.errors import Note, UserError, setting
from truthgap.metrics import gap
from truthgap.results.formatting import show, show_p
from truthgap.results.result import Keyed, ResultTable, Section, StudyResult, joined, keyed_under
from truthgap.stats import SIGNIFICANCE

# --- Treatment against control: the paper's tests beside their nulls, each stimulus pair, and order.

MAX_PAIRS = 12
_ARMS = ("treatment", "control")


def as_expected(values: Floats, alternative: stats.Alternative) -> Floats:
    """Turned so that larger means more in favour of the alternative."""
    return np.abs(values) if alternative == "two-sided" else values if alternative == "greater" else -values


def against_null(differences: Floats, draws: Floats, alternative: stats.Alternative) -> stats.NullTest:
    """The mean of `differences` (people) against that of each of `draws` (draws, people)."""
    measured = np.isfinite(differences)
    if not measured.any():
        return stats.NullTest(nan, nan, nan, nan)
    mean, means = differences[measured].mean(), draws[:, measured].mean(axis=1)
    excess, spread = (as_expected(values - means.mean(), alternative) for values in (mean, means))
    return stats.NullTest(mean, means.mean(), mean - means.mean(), stats.against_null(float(excess), spread).p)


def main_effects(crossover: Crossover, settings: Settings, tested: Settings | None = None) -> Section:
    """The paired tests of the gap's slope and AUG_pos, each beside its null.

    The table and the conclusions have the sides of `tested`. The flat values have those of `settings`, and both sides.
    """
    tested = tested or settings
    specification = Specification.of(settings)
    measured = observed(crossover, specification)
    usable = np.isfinite(measured).all(axis=(0, 1))
    if not usable.any():
        raise UserError(
            f"Nobody has sessions longer than the window of {settings.window}. Lower {setting('window')}.",
            "too_few_trials",
        )
    chance, accuracy = (
        under_null(crossover, specification, null, settings.permutations) for null in (chance_null, accuracy_null)
    )
    section, people = Section({"n_subjects": usable.sum()}), {"subject": list(crossover.people)}
    tests, levels = [], []
    for index, (key, label) in enumerate(MEASURES.items()):
        change, alternative = difference(measured[index]), tested.alternatives[key]
        draws = difference(accuracy[index])
        test, null = stats.one_sample(change, alternative), against_null(change, draws, alternative)
        keyed, times = keyed_under(f"{key}_"), SHOWN_TIMES[key]
        section.record(f"{key}_", n=test.n, mean=test.mean, sd=test.sd)
        section.record(f"{key}_accuracy_null_", mean=null.null_mean, excess=null.excess)
        sides: dict[str, stats.Alternative] = {"p": settings.alternatives[key], "two_sided_p": "two-sided"}
        for name, side in sides.items():
            section.values[f"{key}_{name}"] = stats.one_sample(change, side).p
            section.values[f"{key}_wilcoxon_{name}"] = stats.wilcoxon_p(change, side)
            section.values[f"{key}_accuracy_null_{name}"] = against_null(change, draws, side).p
        is_any_one_sided = set(tested.alternatives.values()) != {"two-sided"}
        tests.append(
            {
                "Measure": label,
                "Alternative": alternative,
                "Difference": times * test.mean,
                "t": keyed("t", test.t),
                "d": keyed("d", test.d),
                "p": test.p,
                **({"Two-sided p": section.values[f"{key}_two_sided_p"]} if is_any_one_sided else {}),
                "Wilcoxon p": stats.wilcoxon_p(change, alternative),
                "Accuracy alone": times * null.null_mean,
                "p against it": null.p,
            }
        )
        for arm, condition in enumerate(crossover.conditions):
            level = stats.mean_interval(measured[index, arm], within=get_range(key))
            section.record(f"{key}_{_ARMS[arm]}_", mean=level.value, sd=pd.Series(measured[index, arm]).std())
            levels.append(
                {
                    "Measure": label,
                    "Condition": condition,
                    "Mean": times * level.value,
                    "95% low": times * level.low,
                    "95% high": times * level.high,
                    "Chance": times * chance[index, :, arm][:, usable].mean(),
                    "Accuracy alone": times * accuracy[index, :, arm][:, usable].mean(),
                }
            )
            people[f"{key}_{_ARMS[arm]}"] = measured[index, arm]
            people[f"{key}_{_ARMS[arm]}_accuracy_null"] = accuracy[index, :, arm].mean(axis=0)
    if not usable.all():
        section.notes.append(
            Note(f"Left out people with a session no longer than the window: {(~usable).sum()}.", "short_session")
        )
    treatment, control = crossover.conditions
    section.add_table("effects", tests, f"{treatment} minus {control}, paired.")
    section.add_table("levels", levels, "The gap's slope and its AUG_pos, beside both nulls.")
    section.tables["people"] = ResultTable(pd.DataFrame(people), "A row a person.", in_report=False)
    section.figures["effects"] = figures.effects(crossover, specification, measured)
    section.findings += _findings(section.values, crossover, tested)
    return section


def _findings(values: dict[str, float], crossover: Crossover, settings: Settings) -> list[str]:
    treatment, control = crossover.conditions

    def result(key: str) -> str:
        if np.isnan(values[f"{key}_p"]):
            return "untestable without differences that vary between people"
        direction, size = "higher" if values[f"{key}_mean"] > 0 else "lower", f"d = {show(values[f'{key}_d'])}"
        expected = {"greater": "higher", "less": "lower"}.get(settings.alternatives[key])
        p, two_sided_p = values[f"{key}_p"], values[f"{key}_two_sided_p"]
        if expected is None:
            verdict = direction if two_sided_p < SIGNIFICANCE else "not reliably different"
            return f"{verdict} ({size}, two-sided {show_p(two_sided_p)})"
        if direction != expected and two_sided_p < SIGNIFICANCE:
            return f"{direction}, against the prediction ({size}, two-sided {show_p(two_sided_p)})"
        return f"{direction if p < SIGNIFICANCE else f'not reliably {expected}'} ({size}, one-sided {show_p(p)})"

    if settings.slope_alternative == "two-sided":
        null_p, sided = values["slope_accuracy_null_two_sided_p"], "two-sided"
        beyond = "differs from" if null_p < SIGNIFICANCE else "does not reliably differ from"
    else:
        null_p, sided = values["slope_accuracy_null_p"], "one-sided"
        side = "above" if settings.slope_alternative == "greater" else "below"
        beyond = f"is {side}" if null_p < SIGNIFICANCE else f"is not reliably {side}"
    return [
        f"Under {treatment} against {control}, in a sample of {values['n_subjects']}, the gap's slope is "
        f"{result('slope')} and AUG_pos is {result('aug')}.",
        f"The difference in slope is {show(100 * values['slope_mean'])} per 100 trials, and {beyond} the "
        f"{show(100 * values['slope_accuracy_null_mean'])} that the same choices give with shuffled rewards "
        f"({sided} {show_p(null_p)}).",
    ]


def balance(crossover: Crossover) -> Section:
    """What else differs between the conditions, and could move the gap."""
    checks: dict[tuple[str, str], Callable[[DrugSession], Floats]] = {
        ("n_trials", "Answered trials"): lambda s: s.answered.sum(),
        ("accuracy", "Accuracy"): lambda s: s.correct[s.answered].mean(),
        ("noise_rate", "Noise rate"): lambda s: (s.correct != s.reward)[s.answered].mean(),
    }
    section, rows = Section(), []
    for (key, label), of_session in checks.items():
        own = by_condition(crossover, of_session)
        row: dict[str, object] = {"Measure": label}
        for arm, condition, values in zip(_ARMS, crossover.conditions, own, strict=True):
            row[f"Under {condition}"] = Keyed(f"{key}_{arm}_mean", values.mean())
            section.record(f"{key}_{arm}_", sd=pd.Series(values).std())
        test = stats.one_sample(difference(own))
        rows.append(row | {"d": test.d, "p": test.p})
    section.add_table("balance", rows, "The sessions themselves (two-sided paired tests).")
    return section


def pairs(crossover: Crossover, settings: Settings) -> Section:
    """The same tests on each pair's trials, taken as a series of their own."""
    trials = [
        (s.pair[s.answered], (s.correct != s.reward)[s.answered]) for s in crossover.sessions if s.pair is not None
    ]
    if not trials:
        return Section()
    shown, noisy = map(np.concatenate, zip(*trials, strict=True))
    noise = pd.Series(noisy).groupby(shown).mean().sort_values()
    if noise.empty or len(noise) > MAX_PAIRS:
        return Section(
            notes=[
                Note(
                    f"Stimulus pairs are compared if there are 1 to {MAX_PAIRS}; there are {len(noise)}.",
                    "too_many_pairs",
                )
            ]
        )
    specification = Specification.of(settings)
    section, rows, changes = Section(), [], {}
    for pair, rate in noise.items():
        changes[pair] = difference(observed(crossover, specification, pair))
        draws = difference(under_null(crossover, specification, accuracy_null, settings.permutations, pair))
        keyed = keyed_under(f"pair.{pair}.")
        for index, (key, label) in enumerate(MEASURES.items()):
            test = stats.one_sample(changes[pair][index], settings.alternatives[key])
            null = against_null(changes[pair][index], draws[index], settings.alternatives[key])
            rows.append(
                {
                    "Pair": pair,
                    "Noise rate": keyed("noise_rate", rate),
                    "Measure": label,
                    "Difference": SHOWN_TIMES[key] * test.mean,
                    "d": keyed(f"{key}_d", test.d),
                    "p": keyed(f"{key}_p", test.p),
                    "Accuracy alone": SHOWN_TIMES[key] * null.null_mean,
                    "p against it": null.p,
                }
            )
    if unknown := int(pd.isna(shown).sum()):
        section.notes.append(
            Note(
                f"Trials without a known stimulus pair count everywhere but in the table of pairs: {unknown}.",
                "unknown_pair",
            )
        )
    section.add_table("pairs", rows, "The paired tests within each stimulus pair, uncorrected.")
    section.figures["pairs"] = figures.pairs(changes, noise)
    return section


def order(crossover: Crossover, settings: Settings) -> Section:
    """The usual tests of a two-period crossover, each a comparison of the two orders."""
    visits = by_condition(crossover, lambda s: np.array(nan if s.visit is None else s.visit, dtype=float))
    first, second = difference(visits) < 0, difference(visits) > 0
    if min(first.sum(), second.sum()) < 2:
        return Section(
            notes=[
                Note("Order effects need numbered sessions, and two people or more in each order.", "no_order_effects")
            ]
        )
    section, rows = Section({"n_treatment_first": first.sum(), "n_control_first": second.sum()}), []
    for (key, label), own in zip(MEASURES.items(), observed(crossover, Specification.of(settings)), strict=True):
        half, total = difference(own) / 2, own.sum(axis=0)
        effects = {
            "adjusted": ("Treatment, adjusted for order", stats.two_sample(half[first], -half[second])),
            "period": ("Second session minus first", stats.two_sample(half[second], half[first])),
            "carryover": (
                "Carry-over: treatment first minus control first",
                stats.two_sample(total[first], total[second]),
            ),
        }
        for name, (effect, test) in effects.items():
            keyed = keyed_under(f"{key}_{name}_")
            row = {"Measure": label, "Effect": effect, "Estimate": SHOWN_TIMES[key] * test.mean}
            rows.append(row | {"t": keyed("t", test.t), "p": keyed("p", test.p)})
    caption = f"Order effects, two-sided: {first.sum()} had the treatment first, {second.sum()} the control."
    section.add_table("order", rows, caption)
    return section


# --- Whether the treatment's effect differs between groups of people, or with a covariate.

_MEASURES = {"slope": "Slope per 100 trials", "aug": "AUG_pos", "accuracy": "Accuracy"}
_EFFECTS = {
    "slope_effect": "Effect on slope",
    "aug_effect": "Effect on AUG_pos",
    "accuracy_effect": "Effect on accuracy",
}


def comparisons(crossover: Crossover, source: DrugTrials, settings: Settings) -> Section:
    """The two conditions two-sided, exactly and corrected; groups and covariates on each person's effect too."""
    slope, aug = observed(crossover, Specification.of(settings))
    accuracy = by_condition(crossover, lambda session: session.correct[session.answered].mean())
    measured = {"slope": SHOWN_TIMES["slope"] * slope, "aug": aug, "accuracy": accuracy}
    subjects = list(crossover.people)
    effects = pd.DataFrame({"subject": subjects} | {f"{key}_effect": difference(own) for key, own in measured.items()})
    each = pd.DataFrame(
        {"subject": subjects * 2, "condition": np.repeat(crossover.conditions, len(subjects))}
        | {key: own.ravel() for key, own in measured.items()}
    )
    means = each.groupby("subject", as_index=False)[list(_MEASURES)].mean()
    plain = settings.model_copy(update={"group": None, "covariate": ()})
    within = compare(means, _MEASURES, pd.DataFrame(), plain, each, reference=crossover.conditions[1])
    # The two conditions are the study itself, and no question of the user's.
    within = replace(within, findings=within.answers, answers=[], comparison=[])
    trial, gaps = figures.gap_curves(crossover, Specification.of(settings))
    curves = [
        Curve("Trial", f"Smoothed gap under {condition}", pd.DataFrame(gaps[:, arm].T, subjects, trial))
        for arm, condition in enumerate(crossover.conditions)
    ]
    incomplete = set(source.frame.subject) - set(subjects)
    excluded = source.excluded | dict.fromkeys(sorted(incomplete), "they lack one of the two conditions")
    return within.add(compare(effects, _EFFECTS, source.facts, settings, curves=curves, excluded=excluded))


def reliability(crossover: Crossover, settings: Settings) -> Section:
    """Of each measure and of the treatment's effect on it. A slope needs the whole session, so halves alternate."""
    whole = Specification.of(settings)
    halved = replace(whole, window=max(1, whole.window // 2))

    def of_halves(session: DrugSession) -> Floats:
        correct, reward = whole.trials(session, crossover)
        return np.array([[*halved.measures(gap(reward, correct)[half::2]), correct[half::2].mean()] for half in (0, 1)])

    measured = dict(zip(_MEASURES, by_condition(crossover, of_halves).swapaxes(0, 1), strict=True))
    halves = {key: own.mean(axis=1) for key, own in measured.items()}
    halves |= {f"{key}_effect": difference(own) for key, own in measured.items()}
    by_person = {key: own.T[..., None] for key, own in halves.items()}
    return reliability_section(by_person, _MEASURES | _EFFECTS, "between odd and even trials")


# --- The specification curve: the paired tests under every reasonable choice, and one test of them all.

_EDGES: tuple[tuple[Alignment, bool], ...] = (("trailing", True), ("centred", True), ("trailing", False))


def grid(settings: Settings) -> list[Specification]:
    windows = sorted({*settings.curve_windows, settings.window})
    choices = product(windows, _EDGES, get_args(Inclusion))
    return [Specification(window, alignment, partial, inclusion) for window, (alignment, partial), inclusion in choices]


def joint_p(differences: Floats, alternative: stats.Alternative, flips: int) -> float:
    """Whether the median t over specifications is larger than if conditions were assigned at random.

    `differences` is (specifications, people). A person's sign flips in all specifications at once, which keeps
    the dependence between them.
    """
    n = np.isfinite(differences).sum(axis=1)
    known = np.nan_to_num(differences)
    testable = (n > 1) & known.any(axis=1)
    if not testable.any():
        return nan
    known, n = known[testable], n[testable]
    squares = (known**2).sum(axis=1)

    def median_t(signs: Floats) -> Floats:
        mean = signs @ known.T / n
        variance = (squares - n * mean**2) / (n - 1)
        return as_expected(np.median(mean / np.sqrt(variance.clip(min=1e-300) / n), axis=-1), alternative)

    return stats.sign_flip_p(np.ones(known.shape[1]), median_t, flips)


def specification_curve(crossover: Crossover, settings: Settings) -> Section:
    """The same tests under every way to smooth and select trials."""
    main, specifications = Specification.of(settings), grid(settings)
    changes = np.array([difference(observed(crossover, specification)) for specification in specifications])
    frame = pd.DataFrame(
        [(s.window, s.edges, s.inclusion.replace("_", " "), s == main) for s in specifications],
        columns=["window", "edges", "trials", "is_main"],
    )
    section, summary = Section({"n_specifications": len(frame)}), []
    for index, (key, label) in enumerate(MEASURES.items()):
        tests = pd.DataFrame([stats.one_sample(change, settings.alternatives[key]) for change in changes[:, index]])
        frame[[f"{key}_{column}" for column in tests]] = tests
        keyed = keyed_under(f"{key}_")
        significant = (tests.p < SIGNIFICANCE).sum() / max(tests.p.count(), 1)
        summary.append(
            {
                "Measure": label,
                f"Share with p < {SIGNIFICANCE}": keyed("significant_share", significant),
                "Least p": keyed("min_p", tests.p.min()),
                "Greatest p": keyed("max_p", tests.p.max()),
                "Median d": keyed("median_d", tests.d.median()),
                "Joint p": keyed(
                    "joint_p", joint_p(changes[:, index], settings.alternatives[key], settings.sign_flips)
                ),
            }
        )
    section.add_table("specification_summary", summary, f"The paired tests across {len(frame)} specifications.")
    values = section.values
    for name, other in (
        ("centred", replace(main, alignment="centred", partial_windows=True)),
        ("full_windows", replace(main, alignment="trailing", partial_windows=False)),
    ):
        row = frame.iloc[specifications.index(other)]
        values |= {f"slope_{name}_t": row.slope_t, f"slope_{name}_p": row.slope_p}
    if frame.slope_p.isna().all():
        return Section(
            values, notes=[Note("There are too few people for tests or a specification curve.", "too_few_people")]
        )
    sided = "two-sided" if settings.slope_alternative == "two-sided" else "one-sided"
    finding = (
        f"Across {frame.slope_p.count()} ways to smooth and select trials, the slope's {sided} p runs from "
        f"{show(values['slope_min_p'])} to {show(values['slope_max_p'])} and is below {SIGNIFICANCE} in "
        f"{values['slope_significant_share']:.0%} of them; a joint permutation test gives "
        f"{show_p(values['slope_joint_p'])}."
    )
    section.findings.append(finding)
    section.tables["specifications"] = ResultTable(frame, "The paired tests under each specification.", in_report=False)
    section.figures["specification_curve"] = figures.specification_curve(frame)
    return section


# --- The drug study, from its sessions to its result.

VERSION = 3


def analyze(request: Request, settings: Settings) -> StudyResult:
    """Read or simulate the crossover, and put the sections of its result together."""
    if request.path is None:
        validate_no_row_filters(settings)
    source = read_source(request.path, settings) if request.path else simulated_source()
    crossover = Crossover.of(source.sessions, settings)
    request.progress(
        f"{source.name}: comparing {' with '.join(crossover.conditions)} in {len(crossover.people)} people"
    )
    counts = {
        "n_incomplete": crossover.n_incomplete,
        "n_trials": sum(session.answered.sum() for session in crossover.sessions),
        "n_missed": sum((~session.answered).sum() for session in crossover.sessions),
    }
    notes = [*source.notes, *crossover.notes]
    tested = settings.without_unstated_predictions() if source.basis == "own" else settings
    main = main_effects(crossover, settings, tested)
    main.tables["people"] = replace(main.tables["people"], frame=with_facts(main.tables["people"].frame, source.facts))
    sections = [
        design(source, crossover),
        methods(source, crossover, tested),
        main,
        Section(counts, notes=notes),
        specification_curve(crossover, tested),
        pairs(crossover, tested),
        order(crossover, settings),
        balance(crossover),
        reliability(crossover, settings),
        comparisons(crossover, source, settings),
    ]
    return joined(source.name, source.basis, sections)
