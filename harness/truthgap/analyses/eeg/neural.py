"""The decoders and the neural gap over people, each beside its null."""

from collections.abc import Sequence

import numpy as np

from truthgap import stats
from truthgap.analyses.eeg.decoding import Floats
from truthgap.analyses.eeg.gap import REGIONS, Neural
from truthgap.analyses.eeg.section import Section, correlation_draws, mean_of, null_test
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.eeg.truths import TRUTHS

LABELS = {"feedback": "feedback", **TRUTHS}
_CHANCE = 0.5


def draws_of(people: Sequence[Neural], name: str) -> Floats:
    """A measure of those who have it. Shape (people, 1 + permutations), or (0, 1) if nobody has."""
    rows = [one.draws[name] for one in people if name in one.draws and np.isfinite(one.draws[name][0])]
    return np.array(rows) if rows else np.empty((0, 1))


def mean_draws(people: Sequence[Neural], name: str) -> Floats:
    draws = draws_of(people, name)
    return draws.mean(axis=0) if len(draws) else np.full(1, np.nan)


def with_gap(people: Sequence[Neural], max_imbalance: float = 1) -> list[Neural]:
    """Those who have a neural gap, and whose commoner expectation is at most this share of their trials."""
    return [one for one in people if one.curves is not None and one.person.imbalance <= max_imbalance + 1e-9]


def null_row(task: str, measure: str, n: int, test: stats.NullTest) -> dict[str, object]:
    numbers = {"Value": test.value, "Null": test.null_mean, "Excess": test.excess, "p": test.p}
    return {"Task": task, "Measure": measure, "People": n, **numbers}


def decoder_section(by_task: dict[str, list[Neural]], settings: Settings) -> Section:
    section, rows = Section(), []
    for task, people in by_task.items():
        for name, label in LABELS.items():
            aurocs = draws_of(people, f"{name}_auroc")[:, 0]
            if not len(aurocs):
                continue
            test, interval = null_test(mean_draws(people, f"{name}_auroc")), stats.mean_interval(aurocs)
            against_chance = stats.one_sample(aurocs - _CHANCE, "greater")
            section.record_null(task, f"{name}_auroc", test)
            section.record(task, **{f"{name}_auroc_t": against_chance.t, f"{name}_auroc_t_p": against_chance.p})
            row = {"Task": task, "Label": label, "People": len(aurocs), "AUROC": test.value}
            row |= {"95% low": interval.low, "95% high": interval.high, "Null": test.null_mean, "p": test.p}
            for region in REGIONS:
                regional = [one.variants.get((name, region), np.nan) for one in people]
                row[f"{region.capitalize()} only"] = mean_of(regional)
                section.record(task, **{f"{name}_auroc_{region}": mean_of(regional)})
            rows.append(row)
            if name != "feedback":
                section.record_null(task, f"{name}_auroc_gap", null_test(mean_draws(people, f"{name}_auroc_gap")))
        _record_regions(section, task, people)
    caption = "How well each label is decoded from held-out trials; p is against features permuted across trials."
    section.table("decoders", rows, caption)
    _add_switch_sweep(section, by_task, settings)
    return section


def _record_regions(section: Section, task: str, people: Sequence[Neural]) -> None:
    """Whether feedback leads expectation by more in the frontal features than in the posterior one."""

    def aurocs(name: str, region: str) -> Floats:
        return np.array([one.variants.get((name, region), np.nan) for one in people])

    frontal, posterior = (aurocs("feedback", region) - aurocs("expectation", region) for region in REGIONS)
    hmm_p = [stats.one_sample(aurocs("hmm", region) - _CHANCE, "greater").p for region in REGIONS]
    section.record(task, frontal_auroc_gap=mean_of(frontal), posterior_auroc_gap=mean_of(posterior))
    section.record(task, hmm_region_least_p=np.min(hmm_p))


def _add_switch_sweep(section: Section, by_task: dict[str, list[Neural]], settings: Settings) -> None:
    rows = []
    for task, people in by_task.items():
        p_values = []
        for switch in settings.hmm_switch_sweep:
            aurocs = np.array([one.variants.get(("hmm", f"{switch:g}"), np.nan) for one in people])
            test, interval = stats.one_sample(aurocs - _CHANCE, "greater"), stats.mean_interval(aurocs)
            p_values.append(test.p)
            if test.n:
                rows.append(
                    {"Task": task, "Switch probability": switch, "People": test.n, "AUROC": interval.value}
                    | {"95% low": interval.low, "95% high": interval.high, "p": test.p}
                )
        section.record(task, hmm_switch_least_p=np.min(p_values))
    section.table("hmm_switch", rows, "Decoding the HMM's truth at each switch probability; p is a t-test against 0.5.")


def gap_section(by_task: dict[str, list[Neural]], settings: Settings) -> Section:
    section, rows = Section(), []
    for task, everyone in by_task.items():
        people, even = with_gap(everyone), with_gap(everyone, settings.max_imbalance)
        if not people:
            continue
        split_half = correlation_draws(draws_of(people, "odd_aug_pos"), draws_of(people, "even_aug_pos"), ranks=False)
        early, late = draws_of(even, "early_aug_pos"), draws_of(even, "late_aug_pos")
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
            section.record_null(task, key, test)
            rows.append(null_row(task, measure, len(group), test))
        aug, dominance = draws_of(people, "neural_aug_pos")[:, 0], draws_of(even, "dominance")[:, 0]
        size, decline = stats.one_sample(aug), stats.one_sample(draws_of(people, "decline")[:, 0])
        section.record(
            task,
            neural_n=len(people),
            neural_aug_pos_sd=size.sd,
            neural_aug_pos_d=size.d,
            neural_positive_share=(aug > 0).mean(),
            dominance_n=len(even),
            dominant_share=mean_of(dominance > _CHANCE),
            decline_d=decline.d,
            decline_t_p=decline.p,
        )
    caption = (
        "The neural gap beside its null, the same statistic with features permuted across trials. Dominance and "
        f"early against late leave out people with one expectation on over {settings.max_imbalance:.0%} of trials."
    )
    section.table("neural_gap", rows, caption)
    if len(by_task) == 2:
        first, second = (
            {one.person.subject: one.draws["neural_aug_pos"][0] for one in with_gap(people)}
            for people in by_task.values()
        )
        difference = stats.one_sample([second[subject] - first[subject] for subject in first if subject in second])
        section.values |= {"neural_difference_d": difference.d, "neural_difference_p": difference.p}
    return section


def feature_section(by_task: dict[str, list[Neural]], features: Sequence[str]) -> Section:
    section, rows = Section(), []
    for task, people in by_task.items():
        for feature in features:
            for label in ("feedback", "expectation"):
                differences, standardised = feature_effects(people, feature, label)
                test = stats.one_sample(differences)
                if not test.n:
                    continue
                parts = {"difference": test.mean, "z": mean_of(standardised), "t": test.t, "p": test.p}
                section.record(task, **{f"{feature}_by_{label}_{name}": value for name, value in parts.items()})
                headings = ("Difference", "In SDs", "t", "p")
                rows.append(
                    {"Task": task, "Feature": feature, "Label": label, "People": test.n}
                    | dict(zip(headings, parts.values(), strict=True))
                )
    caption = "Each feature on positive minus negative trials, in its own unit and in the person's standard deviations."
    section.table("features", rows, caption)
    return section


def feature_effects(people: Sequence[Neural], feature: str, label: str) -> tuple[Floats, Floats]:
    """Each person's mean on positive minus negative trials: as it is, and in standard deviations."""
    kept = [one.person.trials[one.person.trials["rejected"] == ""] for one in people if one.draws]
    differences = np.array([t[feature][t[label] == 1].mean() - t[feature][t[label] == 0].mean() for t in kept])
    spreads = np.array([trials[feature].std() for trials in kept])
    return differences, differences / np.where(spreads > 0, spreads, np.nan)
