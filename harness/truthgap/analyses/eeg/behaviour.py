"""The EEG study's results that need no signals, and its comparisons of people."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from truthgap import stats
from truthgap.analyses.eeg.extraction import EEGTrials
from truthgap.analyses.eeg.measures import (
    PARAMETERS,
    TRUTHS,
    Floats,
    Neural,
    PersonTask,
    auroc_of_trials,
    hmm_correct,
    win_stay_and_lose_shift,
)
from truthgap.analyses.eeg.neural import feature_effects, nan_mean, null_test, record_null
from truthgap.analyses.eeg.settings import Settings
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.figures import Curve
from truthgap.analyses.trials.reliability import MIN_PEOPLE, reliability_section
from truthgap.base.errors import Note, listing, setting
from truthgap.base.hashing import generator
from truthgap.base.io import file_name
from truthgap.metrics import trailing_mean
from truthgap.results.result import Keyed, Section, keyed_under

# --- Commitment, learning parameters, and how the four truths agree: all that needs no signals.

_HMM_SHUFFLES = 99


def commitment_section(by_task: dict[str, list[PersonTask]]) -> Section:
    """Win-stay, lose-shift and their difference in each task."""
    section, rows = Section(), []
    for task, people in by_task.items():
        test = stats.one_sample([person.commitment for person in people])
        # Commitment is 1 for someone who never changes, whatever the feedback. This is what feedback changes.
        effect = stats.one_sample([person.win_stay - (1 - person.lose_shift) for person in people])
        win_stay, lose_shift, in_events = (
            nan_mean([getattr(person, name) for person in people])
            for name in ("win_stay", "lose_shift", "win_stay_in_events")
        )
        section.record(
            f"{task}.",
            n_subjects=len(people),
            n_trials=sum(len(person.trials) for person in people),
            n_positive_feedback=int(sum(person.trials["feedback"].sum() for person in people)),
            n_positive_expectation=int(sum(person.trials["expectation"].sum() for person in people)),
            win_stay_in_events=in_events,
            commitment_p=test.p,
            commitment_positive_share=sum(p.commitment > 0 for p in people) / test.n if test.n else None,
        )
        keyed = keyed_under(f"{task}.")
        row = {
            "Task": task,
            "People": keyed("commitment_n", test.n),
            "Win-stay": keyed("win_stay", win_stay),
            "Lose-shift": keyed("lose_shift", lose_shift),
            "Commitment": keyed("commitment_mean", test.mean),
            "SD": keyed("commitment_sd", test.sd),
            "t": keyed("commitment_t", test.t),
            "d": keyed("commitment_d", test.d),
            "Effect of feedback": keyed("feedback_effect", effect.mean),
            "p of that effect": keyed("feedback_effect_p", effect.p),
        }
        section.record_cells(row)  # also where nobody has choices, and so there is no row
        if test.n:
            rows.append(row)
    caption = (
        "Commitment is win-stay minus lose-shift, which any habit of staying raises. The effect of feedback is "
        "how much more often people stay after positive than after negative feedback."
    )
    section.add_table("commitment", rows, caption, hide_empty=True)
    if len(by_task) == 2:
        first, second = ({person.subject: person.commitment for person in people} for people in by_task.values())
        difference = stats.one_sample([second[subject] - first[subject] for subject in first if subject in second])
        section.values |= {"commitment_difference_d": difference.d, "commitment_difference_p": difference.p}
    return section


def learning_section(by_task: dict[str, list[PersonTask]]) -> Section:
    section, rows = Section(), []
    for task, people in by_task.items():
        for name in PARAMETERS:
            reported = stats.one_sample([person.reported[name] for person in people])
            fitted = stats.one_sample([person.fitted.get(name, np.nan) for person in people])
            best = reported if reported.n else fitted
            section.record(
                f"{task}.", **{f"{name}_mean": best.mean, f"{name}_sd": best.sd, f"{name}_fitted": fitted.mean}
            )
            section.record(f"{task}.", learning_n=best.n)
            if best.n:
                rows.append(
                    {"Task": task, "Parameter": name.replace("_", " "), "People": best.n}
                    | {"Reported": reported.mean, "Reported SD": reported.sd}
                    | {"Fitted to events": fitted.mean, "Fitted SD": fitted.sd}
                )
    section.add_table(
        "learning",
        rows,
        "Rescorla-Wagner parameters, with decay of the unchosen option: means over people.",
        hide_empty=True,
    )
    return section


def truths_section(by_task: dict[str, list[PersonTask]], settings: Settings) -> Section:
    """How far the four definitions of the truth agree, and the paper's check of the HMM."""
    section = Section()
    pairs = {pair: {"Truths": " and ".join(TRUTHS[name] for name in pair)} for pair in combinations(TRUTHS, 2)}
    agreements: dict[tuple[str, str], dict[str, float]] = {}
    validations = []
    for task, people in by_task.items():
        with_expectation: list[float] = []
        among_others: list[float] = []
        for first, second in pairs:
            share = nan_mean([1 - (person.truths[first] - person.truths[second]).abs().mean() for person in people])
            section.record(f"{task}.", **{f"agreement_{first}_{second}": share})
            (with_expectation if "expectation" in (first, second) else among_others).append(share)
            if not np.isnan(share):
                agreements.setdefault((first, second), {})[f"Agreement, {task}"] = share
        section.record(f"{task}.", agreement_with_expectation=np.mean(with_expectation))
        section.record(f"{task}.", agreement_among_others=np.mean(among_others))
        if choosers := [person for person in people if person.has_choices]:
            when_correct, when_wrong = np.mean([_hmm_reward_rates(person, settings) for person in choosers], axis=0)
            test = null_test(when_correct - when_wrong)
            record_null(section, f"{task}.hmm_validation", test)
            validations.append(
                {
                    "Task": task,
                    "When correct": Keyed(f"{task}.hmm_reward_correct", when_correct[0]),
                    "When wrong": Keyed(f"{task}.hmm_reward_wrong", when_wrong[0]),
                    "Shuffled, correct": when_correct[1:].mean(),
                    "Shuffled, wrong": when_wrong[1:].mean(),
                    "p": test.p,
                }
            )
    rows = [pairs[pair] | shares for pair, shares in agreements.items()]
    section.add_table(
        "truth_agreement", rows, "The share of trials on which two definitions of the truth agree.", hide_empty=True
    )
    caption = (
        "The paper's check of the HMM: how often feedback is positive when the HMM calls a choice correct or wrong. "
        "The HMM infers that from the same feedback, so the check is repeated with each person's choices shuffled."
    )
    section.add_table("hmm_validation", validations, caption, hide_empty=True)
    return section


def _hmm_reward_rates(person: PersonTask, settings: Settings) -> list[Floats]:
    """Positive feedback after choices that the HMM calls correct, and wrong: for the real choices, then shuffled."""
    choice, feedback = person.trials["choice"].to_numpy(), person.trials["feedback"].to_numpy()
    rng = generator("hmm", settings.seed, person.subject, person.task)
    choices = np.vstack([choice, rng.permuted(np.tile(choice, (_HMM_SHUFFLES, 1)), axis=1)])
    correct = hmm_correct(choices, feedback, validity=settings.hmm_validity, switch=settings.hmm_switch)
    # Where the HMM calls every choice correct, or none, the other side gets the overall rate.
    return [
        np.where(side.any(axis=1), side @ feedback / side.sum(axis=1).clip(1), feedback.mean())
        for side in (correct, ~correct)
    ]


# --- Groups, conditions and covariates: each person's measures, handed to the comparisons that all studies share.

# The gap is compared by its excess over its null: groups that differ in base rates differ in the gap itself.
_MEASURES = {
    "commitment": "commitment",
    "feedback_auroc": "AUROC of feedback",
    "expectation_auroc": "AUROC of expectation",
    "neural_aug_pos_excess": "neural gap above its null",
}
_MAX_FEATURES_COMPARED = 4


def split_by_condition(people: Sequence[PersonTask], sample: EEGTrials) -> list[PersonTask]:
    """Those whose trials are of several conditions, once for each."""
    parts = []
    for person in people:
        if "condition" not in person.trials or person.trials["condition"].nunique() < 2:
            continue
        for _, trials in person.trials.groupby("condition"):
            win_stay, lose_shift = (np.nan, np.nan) if sample.choices_are_sides else win_stay_and_lose_shift(trials)
            truths = person.truths.loc[trials.index]
            parts.append(replace(person, trials=trials, truths=truths, win_stay=win_stay, lose_shift=lose_shift))
    return parts


def comparison_section(
    whole: Sequence[Neural], parts: Sequence[Neural], sample: EEGTrials, settings: Settings
) -> Section:
    """`whole` has each person in each task, and `parts` those of `split_by_condition`."""
    features = sample.features[:_MAX_FEATURES_COMPARED]
    measures = _MEASURES | {f"{name}_by_feedback_difference": f"{name}, positive − negative" for name in features}
    people = pd.DataFrame([_row(one, features) for one in whole])
    unsplit = [one for one in whole if settings.condition and one.person.trials["condition"].nunique() == 1]
    by_condition = pd.DataFrame([_row(one, features) for one in (*unsplit, *parts)], columns=people.columns)
    if len(by_condition) and people["task"].nunique() > 1 and by_condition["condition"].equals(by_condition["task"]):
        people["task"] = by_condition["task"] = ""  # the tasks are the conditions

    section, tasks = Section(), people["task"].unique()
    for task in tasks:
        own = people[people["task"] == task].groupby("subject", as_index=False, sort=False)[list(measures)].mean()
        conditions = by_condition[by_condition["task"] == task].drop(columns="task").dropna(axis=1, how="all")
        in_task = [one for one, name in zip(whole, people["task"], strict=True) if name == task]
        split = [one for one, name in zip((*unsplit, *parts), by_condition["task"], strict=True) if name == task]
        curves = _curves(in_task, split, settings.smoothing)
        compared = compare(
            own, measures, sample.facts, settings, conditions if len(conditions) else None, curves=curves
        )
        section.add(_of_task(compared, task) if len(tasks) > 1 else compared, f"{task}." if task else "")
    if section.answers and len(features) < len(sample.features):
        section.notes.append(
            Note(
                f"Of the features, only {listing(features)} are compared. Choose with {setting('feature')}.",
                "features_not_compared",
            )
        )
    section.notes = list(dict.fromkeys(section.notes))
    return section


def _curves(whole: Sequence[Neural], parts: Sequence[Neural], window: int) -> list[Curve]:
    """The share of positive feedback and the neural gap, smoothed over each person's or condition's own trials."""

    def smoothed(people: Sequence[Neural], column: str) -> pd.DataFrame | None:
        rows, keys = [], []
        for one in people:
            series = one.person.trials if column == "feedback" else one.curves
            if series is not None:
                rows.append(pd.Series(trailing_mean(series[column], window), np.arange(len(series)) + 1))
                keys.append((one.person.subject, _row(one, ())["condition"] or ""))
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(keys)).groupby(level=[0, 1]).mean() if rows else None

    curves = []
    for column, x_label, y_label in (("feedback", "Trial", "Positive feedback"), ("gap", "Kept trial", "Neural gap")):
        if (by_person := smoothed(whole, column)) is not None:
            means, by_condition = by_person.groupby(level=0).mean(), smoothed(parts, column)
            curves.append(Curve(x_label, y_label, means, by_condition, is_share=column == "feedback"))
    return curves


def _row(neural: Neural, features: Sequence[str]) -> dict[str, object]:
    person, draws = neural.person, neural.draws
    conditions = person.trials["condition"].dropna() if "condition" in person.trials else ()
    row = {"subject": person.subject, "task": person.trials["whole_task"].iloc[0]}
    row |= {"condition": next(iter(conditions), None), "commitment": person.commitment}
    row |= {name: draws[name][0] if name in draws else np.nan for name in ("feedback_auroc", "expectation_auroc")}
    row["neural_aug_pos_excess"] = null_test(draws["neural_aug_pos"]).excess if "neural_aug_pos" in draws else np.nan
    for name in features:
        row[f"{name}_by_feedback_difference"] = next(iter(feature_effects([neural], name, "feedback")[0]), np.nan)
    return row


def split_half_section(by_task: dict[str, list[PersonTask]], sample: EEGTrials, settings: Settings) -> Section:
    """The reliability of the compared measures. That of the neural gap stands with the gap, beside its null."""
    features = sample.features[:_MAX_FEATURES_COMPARED]
    names = _MEASURES | {f"{name}_by_feedback_difference": f"{name}, positive − negative" for name in features}
    halves, labels = {}, {}
    for task, people in by_task.items():
        if len(people) < MIN_PEOPLE:
            continue
        tables = [pd.DataFrame([_of_half(person, half, sample, settings) for person in people]) for half in (0, 1)]
        for key in tables[0].dropna(axis=1, how="all"):
            halves[f"{task}.{key}"] = np.column_stack([table[key] for table in tables])[..., None]
            labels[f"{task}.{key}"] = f"{names[key]}, {task}" if len(by_task) > 1 else names[key]
    method = "between alternate trials of each kind of feedback, with decoders trained within each half"
    return reliability_section(halves, labels, method)


def _of_half(person: PersonTask, half: int, sample: EEGTrials, settings: Settings) -> dict[str, float]:
    trials = person.trials[person.trials.groupby("feedback").cumcount() % 2 == half]
    win_stay, lose_shift = win_stay_and_lose_shift(trials)
    # What participants.tsv reports has no halves.
    is_from_events = not sample.choices_are_sides and (person.win_stay == person.win_stay_in_events)
    measures = {"commitment": win_stay - lose_shift if is_from_events else np.nan}
    for label in ("feedback", "expectation") if sample.features else ():
        measures[f"{label}_auroc"] = auroc_of_trials(person, trials, sample.features, label, settings)
    kept = trials[trials["rejected"] == ""]
    for name in sample.features[:_MAX_FEATURES_COMPARED]:
        positive, negative = (kept[name][kept["feedback"] == kind].mean() for kind in (1, 0))
        measures[f"{name}_by_feedback_difference"] = positive - negative
    return measures


def _of_task(section: Section, task: str) -> Section:
    """With the task in each name, caption and sentence."""
    suffix, where = file_name(task), f"In the {task} task."
    return replace(
        section,
        answers=[f"{where} {answer}" for answer in section.answers],
        comparison=[f"{name}_{suffix}" for name in section.comparison],
        tables={f"{name}_{suffix}": replace(t, caption=f"{where} {t.caption}") for name, t in section.tables.items()},
        figures={f"{name}_{suffix}": replace(f, caption=f"{where} {f.caption}") for name, f in section.figures.items()},
    )
