"""The change-point study: its values, findings and tables."""

from collections.abc import Callable, Sequence
from math import isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.figures import study_figures
from truthgap.analyses.changepoint.measures import (
    CONTROLS,
    LEARNERS,
    MIN_PEOPLE_FOR_CLUSTERS,
    TRAITS,
    Adaptation,
    ClusterTest,
    Measures,
    between_tasks,
    comparisons,
    gap_learner,
    joint_pattern,
    measure,
    people_table,
    reliability,
    trends,
)
from truthgap.analyses.changepoint.sessions import Floats, design, mean_of_known, methods, simulated_sessions, summary
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import errors
from truthgap.analyses.study import Request
from truthgap.analyses.trials import Trials
from truthgap.analyses.trials.comparisons import with_facts
from truthgap.analyses.trials.design import MIN_PEOPLE_TO_CORRELATE, validate_no_row_filters
from truthgap.base.errors import Note, setting
from truthgap.results.formatting import show, show_p
from truthgap.results.result import ResultTable, Section, StudyResult, joined, prefixed
from truthgap.stats import SIGNIFICANCE, mean_band, one_sample, pearson, spearman
from truthgap.stats.groups import correlation

# --- The study's flat values, as `--json` prints them.

Values = dict[str, Any]


def study_values(tasks: Sequence[Measures], people: pd.DataFrame) -> Values:
    """The keys are the same whichever tasks were played; those of a task that was not are None."""
    by_task = {measures.name: _task_values(measures) for measures in tasks}
    absent = dict.fromkeys(by_task[tasks[0].name])
    values: Values = {"n_subjects": people.subject.nunique()}
    for name in ("magnitude", "probability"):
        values |= _under(f"{name}.", by_task.get(name, absent))
    for trait in TRAITS:
        plain = between_tasks(people, trait)
        values |= {f"between.{trait}_r": plain.r, f"between.{trait}_p": plain.p, f"between.{trait}_n": plain.n}
        if trait != "update_frequency":
            values[f"between.{trait}_partial_r"] = between_tasks(people, trait, partial=True).r
    return values


def _task_values(measures: Measures) -> Values:
    """The flat values of one task: people's, then each artificial learner's under its name."""
    sessions, observer, intervals = measures.sessions, measures.adaptation["observer"], measures.update_intervals
    surprise = np.abs(errors(measures.beliefs.estimate, sessions.outcome, circular=sessions.circular))
    beyond_noise = [measures.people.rise - measures.adaptation[name].rise for name in CONTROLS]
    patterns = [joint_pattern(own.rates, measures.beliefs, sessions)[1] for own in (measures.people, observer)]
    values = {
        "n_subjects": len(sessions.subjects),
        "n_sessions": len(sessions.person),
        "n_observations": np.count_nonzero(~np.isnan(sessions.outcome)),
        "n_rates": np.count_nonzero(~np.isnan(measures.people.rates)),
        **_tested("r", measures.r),
        "curve_r": pearson(mean_of_known(measures.people.curves), mean_of_known(observer.curves)).r,
        **_adaptation_values(measures.people),
        "rise_beyond_noise_p": np.max([one_sample(rise, "greater").p for rise in beyond_noise]),
        "interaction_pattern_r": pearson(*(mean_of_known(pattern).ravel() for pattern in patterns)).r,
        **_tested("update_frequency", measures.update_frequency),
        "update_interval": intervals.mean() if len(intervals) else nan,
        "update_at_once_share": np.mean(intervals == 1) if len(intervals) else nan,
        **_tested("error_trend", trends(measures.errors)),
        **prefixed("bias_share", measures.bias),
        "cpp_error_rho": spearman(measures.beliefs.cpp.ravel(), surprise.ravel()).r,
    }
    for name, adaptation in measures.adaptation.items():
        if name != "people":
            values |= _under(f"{name}.", _adaptation_values(adaptation))
    return values | _under("gap.", _gap_values(measures))


def _adaptation_values(adaptation: Adaptation) -> Values:
    weights = adaptation.weights
    is_tested = not isnan(adaptation.clusters.p)
    raised_until = [cluster.last_lag + 1 for cluster in adaptation.clusters.significant if cluster.raised]
    return {
        **_tested("learning_rate", adaptation.mean_rate),
        **_tested("rise", adaptation.rise),
        "cluster_p": adaptation.clusters.p,
        "cluster_n": adaptation.clusters.n,
        "last_raised_observation": max(raised_until, default=0) if is_tested else None,
        **_tested("cpp_weight", weights.cpp),
        **_tested("uncertainty_weight", weights.uncertainty),
        **_tested("weight_difference", weights.cpp - weights.uncertainty),
        **_tested("interaction_weight", weights.interaction),
    }


def _gap_values(measures: Measures) -> Values:
    values: Values = {}
    for name, gap in measures.gaps.items():
        learner = "" if name == "people" else f"{name}."
        values |= prefixed(f"{learner}aug_pos", gap.aug_pos) | prefixed(f"{learner}mean", gap.mean)
    own = measures.gaps["people"]
    for name, by_person in (("aug_pos", own.aug_pos_by_person), ("excess", own.excess_by_person)):
        found = correlation(measures.people.mean_rate, by_person)
        values |= {f"rate_{name}_rho": found.r, f"rate_{name}_p": found.p, f"rate_{name}_n": found.n}
    return values


def _tested(key: str, by_person: Floats) -> Values:
    test = one_sample(by_person)
    return {key: test.mean, f"{key}_t": test.t, f"{key}_p": test.p, f"{key}_sd": test.sd, f"{key}_n": test.n}


def _under(prefix: str, values: Values) -> Values:
    return {prefix + key: value for key, value in values.items()}


# --- The study's results in plain sentences.


def findings(values: Values, task_names: Sequence[str], *, simulated: bool) -> list[str]:
    """Each sentence has a clause for each task in which its values could be computed."""
    tasks = {
        name: {key.removeprefix(f"{name}."): value for key, value in values.items() if key.startswith(f"{name}.")}
        for name in task_names
    }

    def sentence(opening: str, needed: str, clause: Callable[[Values], str]) -> str | None:
        clauses = [f"in the {name} task {clause(task)}" for name, task in tasks.items() if not isnan(task[needed])]
        return f"{opening} {'; '.join(clauses)}." if clauses else None

    sentences = [
        sentence("Accuracy of the simulated learners:" if simulated else "Accuracy:", "learning_rate", _accuracy),
        sentence("After a change point,", "rise", _rise),
        sentence("Of the two determinants,", "cpp_weight", _determinants),
        sentence("Exploratory, this project's own:", "gap.aug_pos_p", _gap_finding),
        sentence(
            "Also exploratory: faster learners follow each outcome more, almost by definition, and the two-timescale "
            "theory predicts that their AUG_pos is larger too:",
            "gap.rate_aug_pos_rho",
            _theory,
        ),
    ]
    return [text for text in sentences if text]


def _accuracy(task: Values) -> str:
    return (
        f"estimates correlate with the observer's at r = {show(task['r'])}, with a mean learning rate of "
        f"{show(task['learning_rate'])} (observer {show(task['observer.learning_rate'])}, n = {task['n_subjects']})"
    )


def _rise(task: Values) -> str:
    sizes = f"by {show(task['rise'])} (observer {show(task['observer.rise'])})"
    if task["cluster_n"] < MIN_PEOPLE_FOR_CLUSTERS:
        needed = f"it needs {MIN_PEOPLE_FOR_CLUSTERS} with whole curves, not {task['cluster_n']}"
        return f"the learning rate changes {sizes}, with too few people for a test ({needed})"
    if isnan(task["cluster_p"]):
        return f"the learning rate changes {sizes}, untested: that needs over 20 permutations, and rates that vary"
    if task["cluster_p"] >= SIGNIFICANCE:
        return f"the learning rate changes {sizes}, with no significant rise"
    alike = [
        f"a fixed-rate {LEARNERS[name].replace(',', ' with')} also rises, by {show(task[f'{name}.rise'])}"
        for name in CONTROLS
        if task[f"{name}.cluster_p"] < SIGNIFICANCE
    ]
    untested = any(isnan(task[f"{name}.cluster_p"]) for name in CONTROLS)
    caveat = f", though {' and '.join(alike)}" if alike else "" if untested else ", which neither noisy delta rule does"
    return f"the learning rate rises {sizes} and is raised up to observation {task['last_raised_observation']}{caveat}"


def _determinants(task: Values) -> str:
    cpp, uncertainty, p = show(task["cpp_weight"]), show(task["uncertainty_weight"]), task["weight_difference_p"]
    if not p < SIGNIFICANCE:
        is_few = task["weight_difference_n"] < MIN_PEOPLE_FOR_CLUSTERS
        verdict = "too few people to compare them" if isnan(p) or is_few else f"no clear difference, {show_p(p)}"
        return f"change-point probability weighs {cpp} and prior uncertainty {uncertainty} ({verdict})"
    if task["weight_difference"] > 0:
        return f"change-point probability weighs more ({cpp} against {uncertainty}, {show_p(p)})"
    return f"prior uncertainty weighs more ({uncertainty} against {cpp}, {show_p(p)})"


def _gap_finding(task: Values) -> str:
    verb = "exceeds" if task["gap.aug_pos_p"] < SIGNIFICANCE else "does not clearly exceed"
    return (
        f"the feedback-truth gap after a change {verb} its null (AUG_pos {show(task['gap.aug_pos'])} against "
        f"{show(task['gap.aug_pos_null_mean'])}, {show_p(task['gap.aug_pos_p'])}; "
        f"observer {show(task['gap.observer.aug_pos'])})"
    )


def _theory(task: Values) -> str:
    rho, p = task["gap.rate_aug_pos_rho"], task["gap.rate_aug_pos_p"]
    following = show(task["gap.rate_excess_rho"])
    if (n := task["gap.rate_aug_pos_n"]) < MIN_PEOPLE_TO_CORRELATE:
        return f"{n} people are too few for a test (rho = {show(rho)}; for following, rho = {following})"
    found = "shows no clear relation" if not p < SIGNIFICANCE else "is larger" if rho > 0 else "is smaller instead"
    return f"it {found} (rho = {show(rho)}, {show_p(p)}; for following, rho = {following})"


# --- The study's tables.

_OVERVIEW = {
    "n_subjects": "people",
    "n_sessions": "sessions",
    "n_observations": "observations",
    "n_rates": "observations with a learning rate within the limits",
    "r": "r of estimates with the observer's",
    "curve_r": "r of the locked curve with the observer's",
    "update_frequency": "share of observations with an update",
    "update_interval": "observations between updates",
    "error_trend": "change in error a session",
    "error_trend_p": "p of that change",
    "bias_share": "bias as a share of the squared deviation",
    "bias_share_se": "bootstrap standard error of that share",
}
_WEIGHTS = {
    "cpp_weight": "change-point probability",
    "uncertainty_weight": "prior uncertainty",
    "interaction_weight": "interaction",
    "weight_difference_t": "t of first minus second",
}


def study_tables(tasks: Sequence[Measures], people: pd.DataFrame, values: Values) -> dict[str, ResultTable]:
    tables = {
        "overview": _overview(tasks, values),
        "adaptation": _adaptation(tasks, values),
        "weights": _weights(tasks, values),
        "gap": _gap_table(tasks),
        "people": ResultTable(people, "Each person's measures in each task.", in_report=False),
        "curves": _curves(tasks),
    }
    if between_tasks(people, "update_frequency").n > 2:
        tables["between_tasks"] = _between(people)
    return tables


def _overview(tasks: Sequence[Measures], values: Values) -> ResultTable:
    frame = pd.DataFrame({"measure": list(_OVERVIEW.values())})
    for measures in tasks:  # as objects, so that counts stay whole numbers
        frame[measures.name] = pd.Series([values[f"{measures.name}.{key}"] for key in _OVERVIEW], dtype=object)
    return ResultTable(frame, "Accuracy, updating and stability.")


def _prefix(measures: Measures, learner: str) -> str:
    return f"{measures.name}." if learner == "people" else f"{measures.name}.{learner}."


def _adaptation(tasks: Sequence[Measures], values: Values) -> ResultTable:
    rows = [
        {
            "task": measures.name,
            "learner": LEARNERS[learner],
            "mean rate": values[_prefix(measures, learner) + "learning_rate"],
            "rise": values[_prefix(measures, learner) + "rise"],
            "lags above baseline": _raised_lags(adaptation.clusters),
            "people with whole curves": adaptation.clusters.n,
        }
        for measures in tasks
        for learner, adaptation in measures.adaptation.items()
    ]
    caption = (
        "Learning rate after a change point. The rise is over the two observations before, at the observer's peak."
    )
    return ResultTable(pd.DataFrame(rows), caption)


def _raised_lags(test: ClusterTest) -> str:
    spans = [f"{c.first_lag} to {c.last_lag} ({show_p(c.p)})" for c in test.significant if c.raised]
    return "; ".join(spans) or ("not tested" if isnan(test.p) else "none")


def _weights(tasks: Sequence[Measures], values: Values) -> ResultTable:
    rows = [
        {"task": measures.name, "learner": label}
        | {heading: values[_prefix(measures, learner) + key] for key, heading in _WEIGHTS.items()}
        for measures in tasks
        for learner, label in LEARNERS.items()
    ]
    return ResultTable(pd.DataFrame(rows), "Standardised weights on the learning rate, mean over people.")


def _gap_table(tasks: Sequence[Measures]) -> ResultTable:
    rows = [
        (measures.name, gap_learner(name), *(x for t in (gap.aug_pos, gap.mean) for x in (t.value, t.null_mean, t.p)))
        for measures in tasks
        for name, gap in measures.gaps.items()
    ]
    headings = ["task", "learner", "AUG_pos", "its null", "p (AUG_pos)", "mean gap", "mean's null", "p (mean)"]
    caption = "Exploratory: the feedback-truth gap after a change point, against the same estimates and fresh outcomes."
    return ResultTable(pd.DataFrame(rows, columns=headings), caption)


def _between(people: pd.DataFrame) -> ResultTable:
    rows = []
    for trait, label in TRAITS.items():
        plain = between_tasks(people, trait)
        partial = np.nan if trait == "update_frequency" else between_tasks(people, trait, partial=True).r
        rows.append((label, plain.n, plain.r, plain.low, plain.high, plain.p, partial))
    headings = ["trait", "people", "r", "95% from", "95% to", "p", "r given update frequency"]
    caption = "Individual differences: correlation between the tasks."
    if min(row[1] for row in rows) < MIN_PEOPLE_TO_CORRELATE:
        caption += f" Fewer than {MIN_PEOPLE_TO_CORRELATE} people are too few for a test."
    return ResultTable(pd.DataFrame(rows, columns=headings), caption)


def _curves(tasks: Sequence[Measures]) -> ResultTable:
    parts = []
    for measures in tasks:
        curves = {("learning_rate", name): adaptation.curves for name, adaptation in measures.adaptation.items()}
        for name, gap in measures.gaps.items():
            curves |= {("gap", name): gap.curves, ("gap_null", name): gap.null_curves}
        for (quantity, learner), by_person in curves.items():
            columns = {"task": measures.name, "quantity": quantity, "learner": learner, "lag": measures.lags}
            parts.append(pd.DataFrame(columns | dict(zip(("mean", "low", "high"), mean_band(by_person), strict=True))))
    return ResultTable(pd.concat(parts, ignore_index=True), "Locked curves with 95% intervals.", in_report=False)


# --- The change-point study, from a table to its result.

VERSION = 3


def analyze(request: Request, settings: Settings) -> StudyResult:
    """Read or simulate the sessions, measure each task, and put the result together."""
    if request.path is None:
        validate_no_row_filters(settings)
        played = [simulated_sessions(task) for task in settings.tasks.values()]
        note = Note(
            "These are simulated learners, whose rates lie between a fixed one and the observer's.", "simulated"
        )
        trials = Trials("simulated learners", "simulated", pd.DataFrame(), [note])
        settings = settings.model_copy(update={"estimate_timing": None})
    else:
        request.progress(f"Reading {request.path}")
        played, trials = read_sessions(request.path, settings)
    request.progress(f"{trials.name}: {summary(played)}")

    tasks = []
    for sessions in played:
        request.progress(f"Analysing the {sessions.task.name} task")
        tasks.append(measure(sessions, settings))
    people = people_table(tasks)
    values = study_values(tasks, people)
    results = Section(
        values,
        findings(values, [measures.name for measures in tasks], simulated=trials.basis == "simulated"),
        study_tables(tasks, with_facts(people, trials.facts), values),
        study_figures(tasks, people),
        [*trials.notes, *_notes(tasks, settings)],
        design=["example"],
    )
    sections = [
        design(played, trials, settings),
        methods(played, trials, settings),
        results,
        comparisons(tasks, trials.facts, settings),
        reliability(tasks),
    ]
    # As for every other value, a task that was not played has its keys too.
    for key in [key.partition(".")[2] for key in sections[-1].values]:
        for name in settings.tasks:
            sections[-1].values.setdefault(f"{name}.{key}", None)
    return joined(trials.name, trials.basis, sections)


def _notes(tasks: Sequence[Measures], settings: Settings) -> list[Note]:
    """What limits the reading of these results."""
    low, high = settings.rate_limits
    notes = [
        Note(
            f"Learning rates outside {low:g} to {high:g} are left out. In the magnitude task that alone can lower a "
            "noisy learner's mean rate while errors are small, and so imitate a rise: see the delta rule with constant "
            "noise.",
            "rate_limits",
        ),
        Note(
            "The feedback-truth gap in these tasks is this project's own exploratory analysis; neither paper reports "
            "it.",
            "exploratory",
        ),
    ]
    if settings.start_is_change:
        notes.append(
            Note(
                "Locked learning rates count a session's start as a change point (start_is_change).", "start_is_change"
            )
        )
    for measures in tasks:
        if not measures.bias.sequences:
            notes.append(
                Note(
                    f"No {measures.name} sequence was seen by two people, so bias and variance are not computed.",
                    "no_shared_sequence",
                )
            )
        if not measures.sessions.has_truth:
            notes.append(
                Note(
                    f"No column holds the {measures.name} task's hidden value, so there is no error and no gap, and "
                    f"change points are known only if a column marks them. Name such columns with {setting('hidden')} "
                    f"and {setting('change')}.",
                    "no_hidden_value",
                )
            )
        elif not measures.sessions.change[:, 1:].any():
            notes.append(
                Note(
                    f"The {measures.name} task has no change point, so there is no baseline to rise from.",
                    "no_change_point",
                )
            )
    return notes
