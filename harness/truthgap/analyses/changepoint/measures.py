"""What is measured on a change-point task's sessions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from mne.stats import permutation_cluster_1samp_test
from numpy.typing import NDArray
from scipy import stats

from truthgap.analyses.changepoint.sessions import Floats, Sessions, grouped_means, mean_of_known
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import (
    CENTRE,
    SMALLEST_UPDATE,
    Beliefs,
    apparent_learning_rate,
    delta_rule,
    errors,
    updates,
    wrapped,
)
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.figures import Curve
from truthgap.analyses.trials.reliability import MIN_PEOPLE, reliability_section
from truthgap.base.hashing import generator
from truthgap.metrics import gap
from truthgap.results.result import Section
from truthgap.stats import SIGNIFICANCE, Correlation, NullTest, against_null, pearson
from truthgap.stats.groups import circular_r, correlation

# --- How close people's estimates are to the observer's and to the truth.


@dataclass(frozen=True)
class BiasShare:
    """The part of the squared deviation from the observer that people share; the rest is their variance."""

    value: float
    se: float
    sequences: int


def correlations(sessions: Sessions, normative: Floats) -> Floats:
    """Each person's Pearson r between their estimates and the observer's; for angles, Fisher and Lee's."""
    pairs = ((sessions.estimate[rows].ravel(), normative[rows].ravel()) for rows in sessions.rows_by_person)
    return np.array([circular_r(own, ideal) if sessions.circular else pearson(own, ideal).r for own, ideal in pairs])


def errors_by_session(sessions: Sessions) -> Floats:
    """Mean distance from the hidden value. Shape (people, most sessions), NaN for sessions not played."""
    errors = mean_of_known(np.abs(sessions.difference(sessions.estimate, sessions.hidden)), axis=1)
    table = np.full((len(sessions.subjects), np.bincount(sessions.person).max()), np.nan)
    for person, rows in enumerate(sessions.rows_by_person):
        table[person, : len(errors[rows])] = errors[rows]
    return table


def trends(errors: Floats) -> Floats:
    """Each person's least-squares change in error a session, over the sessions that they played."""
    played = [np.flatnonzero(~np.isnan(row)) for row in errors]
    return np.array(
        [np.polyfit(at, row[at], 1)[0] if len(at) > 1 else nan for at, row in zip(played, errors, strict=True)]
    )


def bias_share(sessions: Sessions, normative: Floats, resamples: int) -> BiasShare:
    """Over sequences that more than one person saw. The bootstrap is of sequences."""
    parts = []
    for index in np.flatnonzero(np.bincount(sessions.sequence) > 1):
        rows = np.flatnonzero(sessions.sequence == index)
        rows = rows[np.unique(sessions.person[rows], return_index=True)[1]]  # a person's first sight of it
        deviations = sessions.difference(sessions.estimate[rows], normative[rows])
        deviations = deviations[:, np.isfinite(deviations).sum(axis=0) > 1]
        if np.nansum(deviations**2) > 0:
            parts.append(((mean_of_known(deviations) ** 2).sum(), mean_of_known(deviations**2).sum()))
    if not parts:
        return BiasShare(nan, nan, 0)

    def share(bias: Floats, total: Floats, axis: int = 0) -> Floats:
        return bias.sum(axis=axis) / total.sum(axis=axis)

    bias, total = np.transpose(parts)
    if len(parts) == 1:
        return BiasShare(float(share(bias, total)), nan, 1)
    draws = stats.bootstrap(
        (bias, total), share, n_resamples=resamples, batch=1000, paired=True, method="percentile", rng=generator("bias")
    )
    return BiasShare(float(share(bias, total)), float(draws.standard_error), len(parts))


# --- How the learning rate depends on its two determinants: change-point probability and prior uncertainty.

MIN_OBSERVATIONS = 10
N_BINS = 6


class RegressionWeights(NamedTuple):
    """A standardised weight a person. The first two are from the paper's model, which has no product term."""

    cpp: Floats
    uncertainty: Floats
    interaction: Floats  # of the product of the two, in a second model that adds it


def regress(rates: Floats, beliefs: Beliefs, sessions: Sessions) -> RegressionWeights:
    columns = np.stack([rates, beliefs.cpp, beliefs.uncertainty], axis=-1)
    return RegressionWeights(
        *np.transpose([_weights(columns[rows].reshape(-1, 3)) for rows in sessions.rows_by_person])
    )


def _weights(columns: Floats) -> Floats:
    known = columns[np.isfinite(columns).all(axis=1)]
    # Z-scoring a constant rate would blow its rounding errors up into weights.
    if len(known) < MIN_OBSERVATIONS or known.std(axis=0).min() < 1e-9:
        return np.full(3, np.nan)
    rate, cpp, uncertainty = _zscore(known).T
    design = np.column_stack([cpp, uncertainty, _zscore(cpp * uncertainty)])
    return np.append(np.linalg.lstsq(design[:, :2], rate)[0], np.linalg.lstsq(design, rate)[0][2])


def _zscore(values: Floats) -> Floats:
    """scipy's takes longer than the regression, which reliability repeats for every half of every person."""
    return (values - values.mean(axis=0)) / values.std(axis=0)


def joint_pattern(rates: Floats, beliefs: Beliefs, sessions: Sessions) -> tuple[Floats, Floats]:
    """Bins of uncertainty, and (people, 2, bins) mean rates above and below the median change-point probability."""
    high = beliefs.cpp > np.nanmedian(beliefs.cpp)
    halves = [binned(np.where(half, rates, np.nan), beliefs.uncertainty, sessions) for half in (high, ~high)]
    return halves[0][0], np.stack([means for _, means in halves], axis=1)


def binned(values: Floats, by: Floats, sessions: Sessions) -> tuple[Floats, Floats]:
    """Cut `by` into equal quantiles. Returns each bin's mean of it, and (people, bins) means of `values`."""
    known = ~np.isnan(by)
    bins = np.digitize(by[known], np.quantile(by[known], np.arange(1, N_BINS) / N_BINS))
    person = sessions.person[np.nonzero(known)[0]]
    means = grouped_means(values[known], person * N_BINS + bins, len(sessions.subjects) * N_BINS)
    return grouped_means(by[known], bins, N_BINS), means.reshape(-1, N_BINS)


# --- Curves locked to change points, and the test of where they leave their baseline.

BASELINE = 2  # observations before a change point
MIN_PEOPLE_FOR_CLUSTERS = 6  # the signs of n people give a two-tailed p of 2 / 2**n at the least


@dataclass(frozen=True)
class Windows:
    """Which observations stand at which lag. Lag 0 is the first after a change; no window crosses another change."""

    lags: NDArray[np.intp]
    cells: NDArray[np.intp]  # indices into a flattened (sessions, observations) array
    bins: NDArray[np.intp]  # each cell's place in a flattened (units, lags) array
    n_units: int

    @classmethod
    def around(cls, change: NDArray[np.bool_], unit: NDArray[np.intp], last_lag: int, *, start_is_change: bool) -> Self:
        """`unit` numbers whatever each session is averaged within, usually its person."""
        time = np.arange(change.shape[1])
        marked = np.where(time == 0, start_is_change, change)
        previous = np.maximum.accumulate(np.where(marked, time, -np.inf), axis=1)
        following = np.minimum.accumulate(np.where(marked, time, np.inf)[:, ::-1], axis=1)[:, ::-1]
        since, until = time - previous, time - np.roll(following, -1, axis=1)
        after, before = np.flatnonzero(since <= last_lag), np.flatnonzero((until >= -BASELINE) & (until < 0))
        cells = np.concatenate([before, after])
        lag = np.concatenate([until.ravel()[before], since.ravel()[after]]).astype(np.intp)
        lags = np.arange(-BASELINE, last_lag + 1)
        return cls(lags, cells, unit[cells // len(time)] * len(lags) + lag + BASELINE, int(unit.max()) + 1)

    def curves(self, values: Floats) -> Floats:
        """The mean at each lag. Shape (sessions, observations) -> (units, lags)."""
        return self.curves_of_cells(values.ravel()[self.cells])

    def curves_of_cells(self, values: Floats) -> Floats:
        return grouped_means(values, self.bins, self.n_units * len(self.lags)).reshape(self.n_units, -1)


@dataclass(frozen=True)
class Cluster:
    first_lag: int
    last_lag: int
    raised: bool
    p: float


@dataclass(frozen=True)
class ClusterTest:
    """`p` is that of the strongest cluster above the baseline: 1 if there is none, NaN if no data could pass."""

    n: int
    p: float
    significant: list[Cluster]


def above_baseline(curves: Floats) -> Floats:
    """Lags from 0 on, minus the mean of those before. Shape (..., lags) -> (..., lags - BASELINE)."""
    return curves[..., BASELINE:] - mean_of_known(curves[..., :BASELINE], axis=-1)[..., None]


def cluster_test(curves: Floats, permutations: int) -> ClusterTest:
    """Two-tailed sign-flip test of (people, lags) against the baseline, corrected over lags by cluster mass."""
    rises = above_baseline(curves)
    # The test takes no missing values: it ends where most people's curves end, and is of those with whole curves.
    mostly_known = np.logical_and.accumulate(np.isfinite(rises).mean(axis=0) > 0.5)
    rises = rises[:, mostly_known]
    rises = rises[np.isfinite(rises).all(axis=1)]
    if rises.size == 0:
        return ClusterTest(0, nan, [])
    could_pass = len(rises) >= MIN_PEOPLE_FOR_CLUSTERS and 1 / permutations < SIGNIFICANCE
    if not could_pass or rises.std(axis=0).min() < 1e-9:
        return ClusterTest(len(rises), nan, [])
    t, places, p_values, _ = permutation_cluster_1samp_test(
        rises, n_permutations=permutations, tail=0, rng=generator("clusters"), out_type="indices", verbose="error"
    )
    clusters = [
        Cluster(int(lags[0]), int(lags[-1]), bool(t[lags[0]] > 0), float(p))
        for (lags,), p in zip(places, p_values, strict=True)
    ]
    return ClusterTest(
        len(rises),
        min((cluster.p for cluster in clusters if cluster.raised), default=1.0),
        [cluster for cluster in clusters if cluster.p < SIGNIFICANCE],
    )


# --- The feedback-truth gap around change points: this project's own, exploratory, link between the two papers.


@dataclass(frozen=True)
class LockedGap:
    """One learner's gap on the sequences that each person saw."""

    curves: Floats  # (people, lags)
    null_curves: Floats  # the same, averaged over the draws of the null
    aug_pos: NullTest
    mean: NullTest

    @property
    def aug_pos_by_person(self) -> Floats:
        return aug_pos(self.curves)

    @property
    def excess_by_person(self) -> Floats:
        return mean_gap(self.curves - self.null_curves)


def estimate_gap(estimate: Floats, outcome: Floats, hidden: Floats, circular: bool = False) -> Floats:
    """How much closer an estimate lies to the outcome just seen than to the hidden value."""
    return gap(*(-np.abs(wrapped(estimate - other, circular)) for other in (outcome, hidden)))


def aug_pos(curves: Floats) -> Floats:
    """Mean positive part of the gap above its level before the change. Shape (..., lags) -> (...)."""
    return mean_of_known(above_baseline(curves).clip(min=0), axis=-1)


def mean_gap(curves: Floats) -> Floats:
    """Mean of the gap from the change on, with no baseline and no clipping. Shape (..., lags) -> (...)."""
    return mean_of_known(curves[..., BASELINE:], axis=-1)


def locked_gaps(sessions: Sessions, learners: Mapping[str, Floats], last_lag: int, draws: int) -> dict[str, LockedGap]:
    """The gap of each learner's estimates, against the null of accuracy alone.

    The null keeps the estimates and draws the outcomes afresh from the hidden values. The learner is then exactly as
    wrong as before, but cannot have followed the noise in this feedback. Where the noise is not the task's own,
    each outcome is mirrored about its hidden value at random instead, which holds for any symmetric noise.
    """
    windows = Windows.around(sessions.change, sessions.person, last_lag, start_is_change=False)
    outcome, hidden = sessions.outcome.ravel()[windows.cells], sessions.hidden.ravel()[windows.cells]
    # Whoever saw the same sequence gets the same fresh outcomes; independent ones would make the null too narrow.
    row, time = np.divmod(windows.cells, sessions.outcome.shape[1])
    shown = sessions.sequence[row] * sessions.outcome.shape[1] + time
    _, first, repeat = np.unique(shown, return_index=True, return_inverse=True)
    estimates = {name: values.ravel()[windows.cells] for name, values in learners.items()}

    def curves_under(feedback: Floats) -> Floats:
        return np.array(
            [
                windows.curves_of_cells(estimate_gap(own, feedback, hidden, sessions.circular))
                for own in estimates.values()
            ]
        )

    def summary(curves: Floats) -> Floats:
        return mean_of_known(np.array([aug_pos(curves), mean_gap(curves)]), axis=-1).T

    scatter = sessions.difference(outcome, hidden)[first]
    if not sessions.circular and not (np.abs(sessions.outcome - 0.5) > 0.5).any():
        # Outcomes were kept on the slider, so only noise that fits on both sides was free to fall on either.
        scatter = np.where(np.abs(scatter) < np.minimum(hidden, 1 - hidden)[first] - 1e-9, scatter, 0)

    def other_outcomes() -> Floats:
        if sessions.mirrors_noise:
            return outcome[first] - 2 * scatter * rng.integers(2, size=len(first))
        return sessions.task.draw_outcomes(hidden[first], rng)

    observed = curves_under(outcome)
    rng = generator("gap null", sessions.task.name)
    null_total, null_summaries = np.zeros_like(observed), []
    for _ in range(draws):
        fresh = curves_under(other_outcomes()[repeat])
        null_total += fresh
        null_summaries.append(summary(fresh))
    values, nulls = summary(observed), np.moveaxis(np.array(null_summaries), 0, -1)
    return {
        name: LockedGap(observed[n], null_total[n] / draws, *map(against_null, values[n], nulls[n]))
        for n, name in enumerate(learners)
    }


# --- Everything that is measured on the sessions of one task.

# Whose learning rates are analysed: the name in keys, and in tables and figures.
LEARNERS = {
    "people": "people",
    "observer": "observer",
    "updates_only": "people, updates only",
    "constant_noise": "delta rule, constant noise",
    "scaled_noise": "delta rule, error-scaled noise",
}
CONTROLS = ("constant_noise", "scaled_noise")


@dataclass(frozen=True)
class Adaptation:
    """How one learner's rate varies, on the sequences that each person saw."""

    rates: Floats  # (sessions, observations)
    mean_rate: Floats  # (people,)
    curves: Floats  # (people, lags)
    rise: Floats  # (people,): above the baseline, at the lag where the observer's rate peaks
    clusters: ClusterTest
    weights: RegressionWeights


@dataclass(frozen=True)
class Measures:
    sessions: Sessions
    beliefs: Beliefs
    lags: NDArray[np.intp]
    windows: Windows
    peak: int  # the lag at which the observer's rate is highest
    updated: Floats  # (sessions, observations): 1 where the estimate moved, 0 where not
    r: Floats  # (people,)
    errors: Floats  # (people, sessions)
    bias: BiasShare
    update_frequency: Floats  # (people,)
    update_intervals: NDArray[np.intp]
    adaptation: dict[str, Adaptation]  # by the keys of LEARNERS
    gaps: dict[str, LockedGap]  # of "people", "observer" and each "fixed_RATE"

    @property
    def name(self) -> str:
        return self.sessions.task.name

    @property
    def people(self) -> Adaptation:
        return self.adaptation["people"]


def measure(sessions: Sessions, settings: Settings) -> Measures:
    """Everything that the study computes on one task."""
    beliefs = sessions.observe()
    last_lag = getattr(settings.last_lag, sessions.task.name)
    windows = Windows.around(sessions.change, sessions.person, last_lag, start_is_change=settings.start_is_change)
    step = np.abs(updates(sessions.estimate, sessions.start, sessions.circular))
    updated = step > SMALLEST_UPDATE

    estimates = {"people": sessions.estimate, "observer": beliefs.estimate}
    rates = {
        name: apparent_learning_rate(
            values,
            sessions.outcome,
            limits=settings.rate_limits,
            start=sessions.start if name == "people" else nan if sessions.circular else CENTRE,
            circular=sessions.circular,
        )
        for name, values in (estimates | noisy_twins(sessions)).items()
    }
    rates["updates_only"] = np.where(updated, rates["people"], np.nan)
    peak = np.nan_to_num(mean_of_known(above_baseline(windows.curves(rates["observer"]))), nan=-np.inf).argmax()

    def adaptation(rate: Floats) -> Adaptation:
        curves = windows.curves(rate)
        clusters, weights = cluster_test(curves, settings.permutations), regress(rate, beliefs, sessions)
        return Adaptation(rate, sessions.person_means(rate), curves, above_baseline(curves)[:, peak], clusters, weights)

    fixed = {
        f"fixed_{rate:g}": delta_rule(sessions.outcome, rate, circular=sessions.circular)
        for rate in sorted(settings.fixed_rates)
    }
    return Measures(
        sessions,
        beliefs,
        windows.lags,
        windows,
        int(peak),
        np.where(np.isnan(step), np.nan, updated),
        r=correlations(sessions, beliefs.estimate),
        errors=errors_by_session(sessions),
        bias=bias_share(sessions, beliefs.estimate, settings.bootstraps),
        update_frequency=sessions.person_means(np.where(np.isnan(step), np.nan, updated)),
        update_intervals=np.concatenate([_intervals(*row) for row in zip(updated, ~np.isnan(step), strict=True)]),
        adaptation={name: adaptation(rates[name]) for name in LEARNERS},
        gaps=locked_gaps(sessions, estimates | fixed, last_lag, settings.null_draws),
    )


def noisy_twins(sessions: Sessions) -> dict[str, Floats]:
    """Estimates of delta rules with each person's least-squares rate, and as much noise as that fit leaves."""
    geometry = sessions.start, sessions.circular
    update, error = updates(sessions.estimate, *geometry), errors(sessions.estimate, sessions.outcome, *geometry)
    error_power = sessions.person_means(np.where(np.isnan(update), np.nan, error**2))[sessions.person]
    with np.errstate(divide="ignore", invalid="ignore"):  # no error, no rate
        rate = sessions.person_means(update * error)[sessions.person] / error_power
        noise = np.sqrt(sessions.person_means((update - rate[:, None] * error) ** 2))[sessions.person]
        share = noise / np.sqrt(error_power)
    return {
        "constant_noise": delta_rule(sessions.outcome, rate, noise=noise, circular=sessions.circular),
        "scaled_noise": delta_rule(sessions.outcome, rate, noise=share, error_scaled=True, circular=sessions.circular),
    }


def _intervals(updated: NDArray[np.bool_], known: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Observations from one update, or the session's start, to the next."""
    return np.diff(np.flatnonzero(updated[known]), prepend=-1)


def gap_learner(key: str) -> str:
    """The name for readers of a key of `Measures.gaps`."""
    return key.replace("fixed_", "fixed rate ")


# --- A row a person, and how people's traits carry over from one task to the other.

# The key of each trait that is compared between the tasks, and its name for readers.
TRAITS = {
    "update_frequency": "update frequency",
    "cpp_weight": "weight of change-point probability",
    "uncertainty_weight": "weight of prior uncertainty",
    "learning_rate": "mean learning rate",
}
_SPLITS, _STRETCH = 20, 10
_COMPARED = {
    "learning_rate": "Learning rate",
    "rise": "Rise after a change",
    "cpp_weight": "Change-point weight",
    "uncertainty_weight": "Uncertainty weight",
    "update_frequency": "Update frequency",
    "error": "Mean error",
}


def people_table(tasks: Sequence[Measures]) -> pd.DataFrame:
    return pd.concat([_people(measures) for measures in tasks], ignore_index=True)


def _people(measures: Measures) -> pd.DataFrame:
    weights, gap = measures.people.weights, measures.gaps["people"]
    return pd.DataFrame(
        {
            "subject": measures.sessions.subjects,
            "task": measures.name,
            "n_sessions": [rows.stop - rows.start for rows in measures.sessions.rows_by_person],
            "r": measures.r,
            "learning_rate": measures.people.mean_rate,
            "rise": measures.people.rise,
            "cpp_weight": weights.cpp,
            "uncertainty_weight": weights.uncertainty,
            "interaction_weight": weights.interaction,
            "update_frequency": measures.update_frequency,
            "gap_aug_pos": gap.aug_pos_by_person,
            "gap_mean_excess": gap.excess_by_person,
        }
    )


def paired(people: pd.DataFrame, trait: str) -> tuple[pd.Series, pd.Series]:
    """A trait in the magnitude and in the probability task, by person; NaN for a task not played."""
    wide = people.pivot(index="subject", columns="task", values=trait).reindex(columns=["magnitude", "probability"])
    return wide.magnitude, wide.probability


def between_tasks(people: pd.DataFrame, trait: str, *, partial: bool = False) -> Correlation:
    """If `partial`, given each person's mean update frequency: whoever seldom moves has small weights in both tasks."""
    in_magnitude, in_probability = paired(people, "update_frequency")
    controls = [(in_magnitude + in_probability) / 2] if partial else []
    return correlation(*paired(people, trait), *controls, kind=pearson)


def comparisons(tasks: Sequence[Measures], facts: pd.DataFrame, settings: Settings) -> Section:
    """Of both tasks' measures together, so that they are corrected together."""

    def table(condition: str | None) -> pd.DataFrame:
        own = pd.concat([_on(m, m.sessions.condition == condition if condition else True) for m in tasks], axis=1)
        return own.dropna(how="all").rename_axis("subject").reset_index()

    grids = [measures.sessions.condition for measures in tasks if measures.sessions.condition is not None]
    names = sorted({name for grid in grids for name in pd.unique(grid.ravel()) if name is not None})
    by_condition = pd.concat([table(name).assign(condition=name) for name in names]) if names else None
    curves = [_rate_curve(measures) for measures in tasks]
    return compare(table(None), _labels(tasks), facts, settings, by_condition, curves=curves)


def _rate_curve(measures: Measures) -> Curve:
    """Each person's learning rate around change points, in all and under each condition."""
    sessions = measures.sessions

    def frame(counts: Floats | float) -> pd.DataFrame:
        return pd.DataFrame(measures.windows.curves(measures.people.rates * counts), sessions.subjects, measures.lags)

    names = [] if sessions.condition is None else [name for name in pd.unique(sessions.condition.ravel()) if name]
    under = {name: frame(np.where(sessions.condition == name, 1.0, np.nan)) for name in names}
    by_condition = pd.concat(under).swaplevel() if under else None
    return Curve("Observations since the change", f"Learning rate, {measures.name}", frame(1.0), by_condition)


def _labels(tasks: Sequence[Measures]) -> dict[str, str]:
    return {
        f"{measures.name}.{key}": f"{label}, {measures.name}" if len(tasks) > 1 else label
        for measures in tasks
        for key, label in _COMPARED.items()
    }


def reliability(tasks: Sequence[Measures]) -> Section:
    """Of the measures that groups are compared on. Neighbouring observations are alike, so they stay together."""
    halves: dict[str, Floats] = {}
    for measures in tasks:
        n_people, (n_sessions, length) = len(measures.sessions.subjects), measures.sessions.outcome.shape
        rng, stretch = generator("halves", measures.name), np.arange(length) // _STRETCH
        tables = []
        for _ in range(_SPLITS if n_people >= MIN_PEOPLE else 1):
            # Of each two stretches in a row, one goes to each half.
            swapped = rng.integers(2, size=(n_sessions, stretch[-1] // 2 + 1))[:, stretch // 2]
            tables.append([_on(measures, swapped ^ stretch % 2 == half) for half in (0, 1)])
        by_measure = np.array(tables).transpose(3, 2, 1, 0)
        halves |= dict(zip(tables[0][0].columns, by_measure, strict=True))
    method = f"between halves, averaged over {_SPLITS} random splits of stretches of {_STRETCH} observations"
    return reliability_section(halves, _labels(tasks), method)


def _on(measures: Measures, observations: NDArray[np.bool_] | bool) -> pd.DataFrame:
    """Each person's measures on some of the observations."""
    sessions = measures.sessions
    counts = np.where(observations, 1.0, np.nan)
    rates = measures.people.rates * counts
    weights = regress(rates, measures.beliefs, sessions)
    own = {
        "learning_rate": sessions.person_means(rates),
        "rise": above_baseline(measures.windows.curves(rates))[:, measures.peak],
        "cpp_weight": weights.cpp,
        "uncertainty_weight": weights.uncertainty,
        "update_frequency": sessions.person_means(measures.updated * counts),
        "error": sessions.person_means(np.abs(sessions.difference(sessions.estimate, sessions.hidden)) * counts),
    }
    return pd.DataFrame(own, index=sessions.subjects).add_prefix(f"{measures.name}.")
