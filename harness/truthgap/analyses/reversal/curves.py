"""Unsmoothed curves of people's choices, and whether the best model predicts them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from truthgap import stats
from truthgap.analyses.learning_models import Choices
from truthgap.analyses.reversal import figures
from truthgap.analyses.reversal.data import Person, follows_performance
from truthgap.analyses.reversal.measures import (
    Floats,
    Locking,
    MeasuredPeople,
    Schedules,
    get_lags,
    main_smoother,
    median,
)
from truthgap.analyses.reversal.models import Fits
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials.figures import Curve
from truthgap.base.errors import listing
from truthgap.base.hashing import generator
from truthgap.metrics import gap
from truthgap.results.formatting import show
from truthgap.results.result import ResultTable, Section, keyed_under
from truthgap.stats import SIGNIFICANCE
from truthgap.stats.ranks import holm

# --- Each person's curves: around reversals or, where there are none, along the session.

_LABELS = {
    "accuracy": "Share of best choices",
    "reward": "Share of rewarded choices",
    "gap": "Smoothed gap less its baseline",
    "rt": "Response time",
}


def get_curves(people: Sequence[Person], settings: Settings) -> dict[str, Curve]:
    everyone = [person.free for person in people]
    is_locked = any(len(person.reversals) for person in everyone)
    length = _usual_length(everyone)
    x = get_lags(settings) if is_locked else np.arange(length) + 1

    def frames(parts: Sequence[Person], index: pd.Index) -> dict[str, pd.DataFrame]:
        rows = [_locked(part, settings) if is_locked else _along_session(part, length) for part in parts]
        keys = [key for key in _LABELS if any(np.isfinite(row[key]).any() for row in rows if key in row)]
        return {key: pd.DataFrame([row.get(key, np.full(len(x), np.nan)) for row in rows], index, x) for key in keys}

    by_person = frames(everyone, pd.Index([person.name for person in everyone]))
    by_condition = {}
    if pairs := [(person, name) for person in everyone for name in person.conditions]:
        index = pd.MultiIndex.from_tuples([(person.name, name) for person, name in pairs])
        by_condition = frames([person.under(name) for person, name in pairs], index)
    x_label = figures.LAG if is_locked else "Free choice of the session"
    return {
        key: Curve(x_label, _LABELS[key], frame, by_condition.get(key), is_share=key == "accuracy")
        for key, frame in by_person.items()
    }


def _locked(person: Person, settings: Settings) -> dict[str, Floats]:
    if not len(person.reversals):
        return {}
    locking = Locking(person, get_lags(settings))
    curves = {"accuracy": locking.mean(person.correct)}
    curves["gap"] = locking.gap_curve(gap(person.reward, person.correct), main_smoother(settings))
    if person.rt is not None:
        curves["rt"] = median(locking.windows(person.rt), axis=0)
    return curves


def _along_session(person: Person, length: int) -> dict[str, Floats]:
    key, values = ("accuracy", person.correct) if person.has_truth else ("reward", person.reward)
    curves = {key: _by_place(person, values, length)}
    if person.rt is not None:
        curves["rt"] = _by_place(person, person.rt, length, "median")
    return curves


def _by_place(person: Person, values: Floats, length: int, summary: str = "mean") -> Floats:
    """Over the person's sessions, for each of their first `length` trials."""
    place = np.concatenate([np.arange(part.stop - part.start) for part in person.sessions])
    return pd.Series(values).groupby(place).agg(summary).reindex(range(length)).to_numpy()


def _usual_length(people: Sequence[Person]) -> int:
    return int(np.median([part.stop - part.start for person in people for part in person.sessions]))


def raw_curves(curves: dict[str, Curve], predicted: tuple[str, Floats] | None) -> Section:
    """Accuracy and response time as a figure and a table. `predicted` is a model's name and its accuracy."""
    shown = {key: curve for key, curve in curves.items() if key != "gap"}
    first = next(iter(shown.values()))
    table = {"lag" if first.x_label == figures.LAG else "trial": first.by_person.columns.to_numpy()}
    for key, curve in shown.items():
        band = stats.mean_band(curve.by_person, within=stats.NOT_NEGATIVE if key == "rt" else stats.SHARE)
        table |= dict(zip((key, f"{key}_low", f"{key}_high"), band, strict=True))
    if predicted:
        table["accuracy_predicted"] = stats.mean_band(predicted[1])[0]
    caption = "Unsmoothed curves, as means over people with 95% intervals."
    return Section(
        tables={"raw_curves": ResultTable(pd.DataFrame(table), caption, in_report=False)},
        figures={"raw_curves": figures.raw_curves(shown, predicted)},
    )


# --- The model that fits best may still fit badly, so its learners are measured as the people were.

_MIN_TO_CHECK = 5


def check_predictions(
    people: Sequence[Person],
    fits: Fits,
    schedules: Schedules | None,
    sample: MeasuredPeople | None,
    settings: Settings,
) -> tuple[Section, Floats | None]:
    """The best model's predictions beside what people did, and its accuracy curve, (people, lags or trials).

    Without `schedules` no learner can play, so each choice is predicted from the person's own trials before it.
    """
    model, estimates, choices = fits.models[fits.best], fits.estimates(fits.best), fits.choices
    observed, curve = _stay_and_shift([choices]), None
    if schedules is None:
        probs = model.trial_by_trial(choices, estimates)[1]
        stayed = np.take_along_axis(probs[:, 1:], choices.choice[:, :-1, None].clip(min=0), axis=2)[..., 0]
        predicted = _stay_and_shift([choices], stayed)
        how = "each choice predicted from the person's earlier trials"
    else:
        rng = generator("predictions", model.name)
        plays = [schedules.played_by_model(model, estimates, rng) for _ in range(settings.simulations)]
        predicted = _stay_and_shift(plays)
        correct = np.mean([play.choice == schedules.best for play in plays], axis=0)
        observed |= _accuracies((choices.choice == schedules.best).astype(float), schedules, sample, settings)
        predicted |= _accuracies(correct, schedules, sample, settings)
        curve = _predicted_curve(people, correct, schedules, sample)
        how = f"{settings.simulations} learners simulated on each person's schedule"
    differences = {key: predicted[key] - observed[key] for key in observed}
    p = np.array([stats.paired_p(own) for own in differences.values()])
    # Simulated learners meet reversals that waited for the person's success and not for theirs.
    is_fair = schedules is not None and not follows_performance(people)
    p[[key.startswith("accuracy") and not is_fair for key, _ in differences]] = np.nan
    p[np.isfinite(p)] = holm(p[np.isfinite(p)])
    section, rows, missed = Section(), [], []
    for (key, label), corrected in zip(observed, p, strict=True):
        own, model_own = observed[key, label], predicted[key, label]
        means = [stats.mean_interval(values).value for values in (own, model_own)]
        difference, keyed = stats.mean_interval(differences[key, label]), keyed_under(f"predicted_{key}")
        rows.append(
            {
                "Measure": label,
                "People": means[0],
                "Model": keyed("", means[1]),
                "Model minus people": keyed("_difference", difference.value),
                "95% low": difference.low,
                "95% high": difference.high,
                "Holm p": keyed("_holm_p", corrected),
                "r across people": keyed("_r", stats.pearson(own, model_own).r),
            }
        )
        if corrected < SIGNIFICANCE:
            missed.append(f"{label.lower()} ({show(means[1])} for people's {show(means[0])})")
    caption = f"The {model.name} model against people: {how}."
    if schedules and not is_fair:
        caption += " Accuracy is not tested, since reversals waited for the person's success and not for the learner's."
    section.add_table("predictions", rows, caption)
    if missed:
        section.findings.append(f"The {model.name} model fits best, but mispredicts {listing(missed)}.")
    elif len(people) >= _MIN_TO_CHECK:
        checked = "win-stay, lose-shift or accuracy" if is_fair else "win-stay or lose-shift"
        section.findings.append(f"The {model.name} model's predictions do not reliably differ from people's {checked}.")
    section.methods.append(f"The best model's predictions ({how}) were held against behaviour by paired t-tests.")
    return section, curve


def _stay_and_shift(plays: Sequence[Choices], stayed: Floats | None = None) -> dict[tuple[str, str], Floats]:
    """Each person's, over all the plays. `stayed` replaces each repeated choice by its chance."""
    choice, reward = np.array([play.choice for play in plays]), np.array([play.reward for play in plays])
    is_followed = plays[0].scored[:, 1:] & ~plays[0].restart[:, 1:]
    stays = choice[..., 1:] == choice[..., :-1] if stayed is None else np.nan_to_num(stayed)

    def after(outcome: int) -> Floats:
        counts = is_followed & (reward[..., :-1] == outcome)
        with np.errstate(invalid="ignore"):
            return (stays * counts).sum(axis=(0, 2)) / counts.sum(axis=(0, 2))

    return {("win_stay", "Win-stay"): after(1), ("lose_shift", "Lose-shift"): 1 - after(0)}


def _accuracies(
    correct: Floats, schedules: Schedules, sample: MeasuredPeople | None, settings: Settings
) -> dict[tuple[str, str], Floats]:
    """Each person's accuracy in all, and on three stretches of the curve around reversals."""
    accuracies = {("accuracy", "Accuracy"): correct.mean(axis=1, where=schedules.choices.scored)}
    if sample is None:
        return accuracies
    curves = np.array([locking.mean(own) for locking, own in schedules.by_person(correct, sample)])
    lags, early = get_lags(settings), settings.early_lags
    stretches = {
        ("accuracy_before", "Accuracy before a reversal"): lags < 0,
        ("accuracy_early", f"Accuracy at lags 0 to {early - 1}"): (lags >= 0) & (lags < early),
        ("accuracy_late", f"Accuracy from lag {early}"): lags >= early,
    }
    return accuracies | {key: stats.mean_band(curves[:, own].T)[0] for key, own in stretches.items() if own.any()}


def _predicted_curve(
    people: Sequence[Person], correct: Floats, schedules: Schedules, sample: MeasuredPeople | None
) -> Floats:
    if sample is not None:
        return np.array([locking.mean(own) for locking, own in schedules.by_person(correct, sample)])
    everyone, scored = [person.free for person in people], schedules.choices.scored
    length = _usual_length(everyone)
    return np.array([_by_place(person, correct[n, scored[n]], length) for n, person in enumerate(everyone)])
