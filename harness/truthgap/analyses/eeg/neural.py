"""The neural gap over people: beside its nulls, and against behaviour."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from truthgap import metrics, stats
from truthgap.analyses.eeg.measures import (
    DRIFT,
    OF_THE_GAP,
    REGIONS,
    STRETCH,
    TRUTHS,
    Floats,
    Neural,
    PersonTask,
    dominance,
    gap_of_noise,
)
from truthgap.analyses.eeg.settings import Settings
from truthgap.results.figures import INK, NULL, SERIES, Figure, legend, literal, panels, scatter_with_fit, zero_line
from truthgap.results.result import Keyed, Section, keyed_under

# --- One part of the study's result, and the group statistics that the parts share.


def record_null(section: Section, key: str, test: stats.NullTest) -> None:
    section.record(key, **{"": test.value}, _null=test.null_mean, _excess=test.excess, _p=test.p)


def task_colors(tasks: Iterable[str]) -> dict[str, str]:
    """Orange for the first task and purple for the second, as in the paper."""
    return dict(zip(tasks, [SERIES[1], SERIES[3], SERIES[2], *SERIES[4:]] * 8, strict=False))


def nan_mean(values: ArrayLike) -> float:
    """The mean of the values that are there; NaN if none is."""
    return stats.one_sample(values).mean


def null_test(draws: Floats) -> stats.NullTest:
    """The first draw is the data's, and the rest are the null's."""
    return stats.against_null(draws[0], draws[1:])


def correlation_draws(x: Floats, y: Floats, *, ranks: bool = True) -> Floats:
    """Spearman's or Pearson's correlation over people, in every draw. Shape (people, draws or 1) -> (draws,)."""
    x, y = np.broadcast_arrays(x, y)
    known = np.isfinite(x[:, 0] + y[:, 0])
    if known.sum() < 3:
        return np.full(x.shape[1], np.nan)
    x, y = (rankdata(column[known], axis=0) if ranks else column[known] for column in (x, y))
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    with np.errstate(invalid="ignore"):  # the same value in everyone
        return (x * y).sum(axis=0) / np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))


# --- The decoders and the neural gap over people, each beside its null.

LABELS = {"feedback": "feedback", **TRUTHS}
_CHANCE = 0.5


def get_draws(people: Sequence[Neural], name: str) -> Floats:
    """A measure of those who have it. Shape (people, 1 + permutations), or (0, 1) if nobody has."""
    rows = [one.draws[name] for one in people if name in one.draws and np.isfinite(one.draws[name][0])]
    return np.array(rows) if rows else np.empty((0, 1))


def mean_draws(people: Sequence[Neural], name: str) -> Floats:
    draws = get_draws(people, name)
    return draws.mean(axis=0) if len(draws) else np.full(1, np.nan)


def with_gap(people: Sequence[Neural], max_imbalance: float = 1) -> list[Neural]:
    """Those who have a neural gap, and whose commoner expectation is at most this share of their trials."""
    return [one for one in people if one.curves is not None and one.person.imbalance <= max_imbalance + 1e-9]


def null_row(task: str, key: str, measure: str, n: int, test: stats.NullTest) -> dict[str, object]:
    keyed = keyed_under(f"{task}.{key}")
    return {
        "Task": task,
        "Measure": measure,
        "People": n,
        "Value": keyed("", test.value),
        "Null": keyed("_null", test.null_mean),
        "Excess": keyed("_excess", test.excess),
        "p": keyed("_p", test.p),
    }


def decoder_section(by_task: dict[str, list[Neural]], settings: Settings) -> Section:
    """How well each label is decoded from the features."""
    section, rows = Section(), []
    for task, people in by_task.items():
        for name, label in LABELS.items():
            aurocs = get_draws(people, f"{name}_auroc")[:, 0]
            if not len(aurocs):
                continue
            prefix = f"{task}.{name}_auroc"
            keyed = keyed_under(prefix)
            test, interval = (
                null_test(mean_draws(people, f"{name}_auroc")),
                stats.mean_interval(aurocs, within=stats.SHARE),
            )
            against_chance = stats.one_sample(aurocs - _CHANCE, "greater")
            section.record(prefix, _excess=test.excess, _t=against_chance.t, _t_p=against_chance.p)
            row = {
                "Task": task,
                "Label": label,
                "People": len(aurocs),
                "AUROC": keyed("", test.value),
                "95% low": interval.low,
                "95% high": interval.high,
                "Null": keyed("_null", test.null_mean),
                "p": keyed("_p", test.p),
            }
            for region in REGIONS:
                regional = [one.variants.get((name, region), np.nan) for one in people]
                row[f"{region.capitalize()} only"] = keyed(f"_{region}", nan_mean(regional))
            rows.append(row)
            if name != "feedback":
                record_null(section, f"{prefix}_gap", null_test(mean_draws(people, f"{name}_auroc_gap")))
        _record_regions(section, task, people)
    caption = "How well each label is decoded from held-out trials; p is against features permuted across trials."
    section.add_table("decoders", rows, caption, hide_empty=True)
    _add_switch_sweep(section, by_task, settings)
    return section


def drift_section(by_task: dict[str, list[Neural]]) -> Section:
    """Features and labels may both change with time on the task, which the usual null takes for an effect."""
    measures = {f"{name}_auroc": f"AUROC of {name}" for name in OF_THE_GAP} | {"neural_aug_pos": "AUG_pos"}
    rows = [
        null_row(task, key + DRIFT, measure, len(draws), null_test(draws.mean(axis=0)))
        for task, people in by_task.items()
        for key, measure in measures.items()
        if len(draws := get_draws(people, key + DRIFT))
    ]
    section = Section()
    caption = f"Beside slow drift: in this null, features are permuted only within stretches of {STRETCH} trials."
    section.add_table("drift", rows, caption, hide_empty=True)
    return section


def _record_regions(section: Section, task: str, people: Sequence[Neural]) -> None:
    """Whether feedback leads expectation by more in the frontal features than in the posterior one."""

    def aurocs(name: str, region: str) -> Floats:
        return np.array([one.variants.get((name, region), np.nan) for one in people])

    frontal, posterior = (aurocs("feedback", region) - aurocs("expectation", region) for region in REGIONS)
    hmm_p = [stats.one_sample(aurocs("hmm", region) - _CHANCE, "greater").p for region in REGIONS]
    section.record(f"{task}.", frontal_auroc_gap=nan_mean(frontal), posterior_auroc_gap=nan_mean(posterior))
    section.record(f"{task}.", hmm_region_least_p=np.min(hmm_p))


def _add_switch_sweep(section: Section, by_task: dict[str, list[Neural]], settings: Settings) -> None:
    rows = []
    for task, people in by_task.items():
        p_values = []
        for switch in settings.hmm_switch_sweep:
            aurocs = np.array([one.variants.get(("hmm", f"{switch:g}"), np.nan) for one in people])
            test, interval = (
                stats.one_sample(aurocs - _CHANCE, "greater"),
                stats.mean_interval(aurocs, within=stats.SHARE),
            )
            p_values.append(test.p)
            if test.n:
                rows.append(
                    {"Task": task, "Switch probability": switch, "People": test.n, "AUROC": interval.value}
                    | {"95% low": interval.low, "95% high": interval.high, "p": test.p}
                )
        section.record(f"{task}.", hmm_switch_least_p=np.min(p_values))
    section.add_table(
        "hmm_switch",
        rows,
        "Decoding the HMM's truth at each switch probability; p is a t-test against 0.5.",
        hide_empty=True,
    )


def gap_section(by_task: dict[str, list[Neural]], settings: Settings) -> Section:
    """The neural gap over people, beside its null."""
    section, rows = Section(), []
    for task, everyone in by_task.items():
        people, even = with_gap(everyone), with_gap(everyone, settings.max_imbalance)
        if not people:
            continue
        split_half = correlation_draws(get_draws(people, "odd_aug_pos"), get_draws(people, "even_aug_pos"), ranks=False)
        early, late = get_draws(even, "early_aug_pos"), get_draws(even, "late_aug_pos")
        for key, measure, group, draws in (
            ("neural_aug_pos", "AUG_pos", people, None),
            ("balanced_aug_pos", "AUG_pos, classes balanced", people, None),
            ("dominance", "feedback dominance", even, None),
            ("balanced_dominance", "feedback dominance, classes balanced", even, None),
            ("decline", "gap in the first block minus the last", people, None),
            ("split_half_r", "r of odd and even trials", people, split_half),
            ("early_late_rho", "ρ of the first and last third", even, correlation_draws(early, late)),
        ):
            test = null_test(mean_draws(group, key) if draws is None else draws)
            rows.append(null_row(task, key, measure, len(group), test))
        aug, dominance = get_draws(people, "neural_aug_pos")[:, 0], get_draws(even, "dominance")[:, 0]
        size, decline = stats.one_sample(aug), stats.one_sample(get_draws(people, "decline")[:, 0])
        section.record(
            f"{task}.",
            neural_n=len(people),
            neural_aug_pos_sd=size.sd,
            neural_aug_pos_d=size.d,
            neural_positive_share=(aug > 0).mean(),
            dominance_n=len(even),
            dominant_share=nan_mean(dominance > _CHANCE),
            decline_d=decline.d,
            decline_t_p=decline.p,
        )
    caption = (
        "The neural gap beside its null, the same statistic with features permuted across trials. Dominance and "
        f"early against late leave out people with one expectation on over {settings.max_imbalance:.0%} of trials."
    )
    section.add_table("neural_gap", rows, caption, hide_empty=True)
    if len(by_task) == 2:
        first, second = (
            {one.person.subject: one.draws["neural_aug_pos"][0] for one in with_gap(people)}
            for people in by_task.values()
        )
        difference = stats.one_sample([second[subject] - first[subject] for subject in first if subject in second])
        section.values |= {"neural_difference_d": difference.d, "neural_difference_p": difference.p}
    return section


def feature_section(by_task: dict[str, list[Neural]], features: Sequence[str]) -> Section:
    """How each feature differs between positive and negative trials."""
    section, rows = Section(), []
    for task, people in by_task.items():
        for feature in features:
            for label in ("feedback", "expectation"):
                differences, standardised = feature_effects(people, feature, label)
                test = stats.one_sample(differences)
                if not test.n:
                    continue
                keyed = keyed_under(f"{task}.{feature}_by_{label}_")
                rows.append(
                    {
                        "Task": task,
                        "Feature": feature,
                        "Label": label,
                        "People": test.n,
                        "Difference": keyed("difference", test.mean),
                        "In SDs": keyed("z", nan_mean(standardised)),
                        "t": keyed("t", test.t),
                        "p": keyed("p", test.p),
                    }
                )
    caption = "Each feature on positive minus negative trials, in its own unit and in the person's standard deviations."
    section.add_table("features", rows, caption, hide_empty=True)
    return section


def feature_effects(people: Sequence[Neural], feature: str, label: str) -> tuple[Floats, Floats]:
    """Each person's mean on positive minus negative trials: as it is, and in standard deviations."""
    kept = [one.person.trials[one.person.trials["rejected"] == ""] for one in people if one.draws]
    differences = np.array([t[feature][t[label] == 1].mean() - t[feature][t[label] == 0].mean() for t in kept])
    spreads = np.array([trials[feature].std() for trials in kept])
    return differences, differences / np.where(spreads > 0, spreads, np.nan)


# --- What the paper's neural statistics come to when the features are random numbers. It needs labels alone.

_DRAWS = 20


def noise_section(by_task: dict[str, list[PersonTask]], settings: Settings) -> Section:
    """The same statistics for features that are random numbers."""
    section, rows, points = Section(), [], {}
    for task, everyone in by_task.items():
        found = [(person, gap) for person in everyone if (gap := gap_of_noise(person, _DRAWS, settings)) is not None]
        if not found:
            continue
        people = [person for person, _ in found]
        aug = np.array([metrics.aug_norm(gap) for _, gap in found])
        commitment = np.array([[person.commitment] for person in people])
        keyed = keyed_under(f"{task}.noise_")
        rows.append(
            {
                "Task": task,
                "People": len(people),
                "AUG_pos": keyed("aug_pos", aug.mean()),
                "Share above 0": keyed("positive_share", (aug > 0).mean()),
                "d against 0": keyed("d", np.mean([stats.one_sample(draw).d for draw in aug.T])),
                "Dominance": keyed("dominance", np.mean([dominance(gap) for _, gap in found])),
                "ρ with commitment": keyed("commitment_rho", correlation_draws(commitment, aug).mean()),
            }
        )
        excess = [person.trials["feedback"].mean() - person.trials["expectation"].mean() for person in people]
        points[task] = excess, aug.mean(axis=1)
    caption = f"The neural gap of features that are random numbers, on the labels at hand: means of {_DRAWS} draws."
    section.add_table("noise", rows, caption, hide_empty=True)
    if points:
        (ax,) = panels()
        colors = task_colors(by_task)
        for task, (x, y) in points.items():
            ax.scatter(x, y, s=18, color=colors[task], alpha=0.75, linewidths=0, label=literal(task))
        zero_line(ax, vertical=True)
        ax.set(
            xlabel="Share of positive feedback − share of positive expectations", ylabel="AUG_pos of random features"
        )
        legend(ax)
        caption = (
            "Without any signal, each decoder returns its label's base rate, and the neural gap is their "
            "difference. A point is a person."
        )
        section.figures["noise"] = Figure.of(ax, caption)
    return section


# --- The neural gap against behaviour: by person, by trial, and across exclusion thresholds.


def _with_behaviour(
    people: Sequence[Neural], measure: str = "commitment", *, negative: bool = False
) -> tuple[stats.Correlation, stats.NullTest]:
    """Spearman's rho of neural AUG_pos with a behavioural measure: against zero, and against permuted features."""
    aug = get_draws(people, "neural_aug_pos")
    behaviour = np.array([getattr(one.person, measure) for one in people], dtype=float)
    draws = correlation_draws(aug, behaviour[:, None])
    test = replace(null_test(draws), p=null_test(-draws).p) if negative else null_test(draws)
    return stats.spearman(aug[:, 0], behaviour), test


def cross_modal_section(by_task: dict[str, list[Neural]], settings: Settings) -> Section:
    """The neural gap against behaviour, by person and by trial."""
    section, rows, ratios = Section(), [], []
    for task, everyone in by_task.items():
        people, even = with_gap(everyone), with_gap(everyone, settings.max_imbalance)
        for key, measure, (correlation, test) in (
            ("commitment_rho", "ρ with commitment", _with_behaviour(people)),
            ("lose_shift_rho", "ρ with lose-shift (lower tail)", _with_behaviour(even, "lose_shift", negative=True)),
        ):
            if np.isfinite(correlation.r):
                section.record(f"{task}.{key}", _n=correlation.n)
                zero = Keyed(f"{task}.{key}_zero_p", correlation.p)
                rows.append(null_row(task, key, measure, correlation.n, test) | {"p against 0": zero})
        if len(by_trial := get_draws(people, "trial_r")):
            test, zero_p = null_test(mean_draws(people, "trial_r")), stats.one_sample(by_trial[:, 0]).p
            rows.append(
                null_row(task, "trial_r", "r by trial, smoothed", len(by_trial), test) | {"p against 0": zero_p}
            )
        ratios += _amplification(task, people)
    caption = (
        "Neural gap against behaviour. By person, the null permutes the features across trials; by trial, it "
        "rotates one series against the other, which keeps the autocorrelation of both."
    )
    section.add_table("cross_modal", rows, caption, hide_empty=True)
    caption = (
        "Commitment over neural AUG_pos. One is a difference of choice rates and the other of decoders' "
        "probabilities, so the ratio has no unit and is no gain."
    )
    section.add_table("amplification", ratios, caption, hide_empty=True)
    if ratios:
        _add_sweep(section, by_task, settings)
    return section


def _amplification(task: str, people: Sequence[Neural]) -> list[dict[str, object]]:
    people = [one for one in people if np.isfinite(one.person.commitment)]
    aug = get_draws(people, "neural_aug_pos")
    if not aug[:, 0].any():
        return []
    commitment, neural = stats.one_sample([one.person.commitment for one in people]), stats.one_sample(aug[:, 0])
    with np.errstate(divide="ignore"):
        ratio, null_ratio = commitment.mean / neural.mean, commitment.mean / aug[:, 1:].mean()
    keyed = keyed_under(f"{task}.amplification")
    return [
        {
            "Task": task,
            "Commitment": commitment.mean,
            "Neural AUG_pos": neural.mean,
            "Ratio": keyed("", ratio),
            "Ratio under the null": keyed("_null", null_ratio),
            "Ratio of Cohen's d": keyed("_d", commitment.d / neural.d),
        }
    ]


def _add_sweep(section: Section, by_task: dict[str, list[Neural]], settings: Settings) -> None:
    """The correlation with commitment as people with lopsided expectations are let in."""
    everyone = [one for people in by_task.values() for one in people]
    rows, pooled = [], []
    for threshold in sorted(settings.imbalance_sweep):
        correlation, test = _with_behaviour(with_gap(everyone, threshold))
        pooled.append((threshold, correlation.n, correlation.r, correlation.low, correlation.high, correlation.p))
        row = {"Threshold": threshold, "N": correlation.n, "ρ": correlation.r, "p against 0": correlation.p}
        row |= {"Null ρ": test.null_mean, "p against null": test.p}
        if len(by_task) > 1:
            row |= {f"ρ, {task}": _with_behaviour(with_gap(people, threshold))[0].r for task, people in by_task.items()}
        rows.append(row)
    sweep = pd.DataFrame(pooled, columns=["threshold", "n", "r", "low", "high", "p"])
    if sweep["r"].isna().all():
        return
    nulls = pd.DataFrame(rows)
    section.values |= {
        "sweep_least_rho": sweep["r"].min(),
        "sweep_greatest_rho": sweep["r"].max(),
        "sweep_greatest_zero_p": sweep["p"].max(),
        "sweep_greatest_null_p": nulls["p against null"].max(),
    }
    caption = (
        "Commitment against neural AUG_pos among those whose commoner expectation is at most the threshold. "
        "Tasks are pooled as in the paper, so N counts a person once a task."
    )
    section.add_table("exclusion_sweep", rows, caption, hide_empty=True)

    scatter, ax = panels(2)
    for task, color in task_colors(by_task).items():
        people = with_gap(by_task[task])
        commitment = [one.person.commitment for one in people]
        scatter_with_fit(
            scatter,
            get_draws(people, "neural_aug_pos")[:, 0],
            commitment,
            color,
            literal(task),
            within=stats.SIGNED_SHARE,
        )
    scatter.set(title="By person", xlabel="Neural AUG_pos", ylabel="Commitment")
    legend(scatter)
    ax.plot(sweep["threshold"], sweep["r"], "o-", color=INK, markersize=3, label="data")
    ax.fill_between(sweep["threshold"], sweep["low"], sweep["high"], color=INK, alpha=0.12, linewidth=0)
    ax.plot(sweep["threshold"], nulls["Null ρ"], "--", color=NULL, label="permuted features")
    zero_line(ax)
    ax.set(title="By exclusion threshold", xlabel="Largest share of one expectation let in", ylabel="Spearman's ρ")
    legend(ax)
    section.figures["cross_modal"] = Figure.of(ax, "Commitment against the neural gap, with 95% intervals.")
