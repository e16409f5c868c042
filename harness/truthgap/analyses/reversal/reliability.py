"""Whether a measure tells people apart: between halves of their trials, and between two sessions."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan

import numpy as np
from numpy.typing import NDArray

from truthgap import stats
from truthgap.analyses.learning_models import MODELS, Choices, Model, fit
from truthgap.analyses.reversal.data import Person
from truthgap.analyses.reversal.measures import Floats, get_choices, without_nulls
from truthgap.analyses.reversal.models import Fits, best_parameters
from truthgap.analyses.reversal.settings import COMPARED, MEASURES, Settings
from truthgap.analyses.trials.reliability import MIN_PEOPLE, reliability_row
from truthgap.base.errors import Note, listing
from truthgap.results.formatting import show
from truthgap.results.result import Keyed, Section
from truthgap.stats.groups import censored_last, intraclass_r

SPLITS = 4  # one split's correlation is largely chance, so those of several are averaged
POOR = 0.5
_SHORTEST_PIECE = 10  # trials, in a session without reversals


def reliability(people: Sequence[Person], fits: Fits | None, settings: Settings) -> Section:
    """The split-half reliability of every measure, and its retest reliability if there are two sessions."""
    if len(people) < MIN_PEOPLE:
        return Section(notes=[Note(f"Reliability needs {MIN_PEOPLE} people, so it is not given.", "no_reliability")])
    halves, retest = split_halves(people, settings), _two_sessions(people, fits, settings)
    labels = {key: label for key, label in MEASURES.items() if key in halves}
    if fits:
        halves |= _parameters_of_halves(fits, settings)
        labels |= {f"{model.name}_{name}": f"{name} ({model.name})" for model in _models(fits) for name in model.bounds}
    section, rows = Section(), []
    for key, label in labels.items():
        row = reliability_row(key, label, halves[key])
        if key in retest:
            row["Retest ICC"] = Keyed(f"{key}_retest_reliability", intraclass_r(*retest[key]))
            row["Retest r"] = Keyed(f"{key}_retest_r", stats.pearson(*retest[key]).r)
        rows.append(row)
    caption = "Reliability across people: the Spearman-Brown corrected correlation between halves"
    section.add_table("reliability", rows, caption + (", and agreement between two sessions." if retest else "."))
    table = section.tables["reliability"].frame
    main = [*(MEASURES[key] for key in COMPARED), *(best_parameters(fits).values() if fits else ())]
    poor = table[(table["Split-half"] < POOR) & table.Measure.isin(main)]
    if len(poor):
        named = listing(
            f"{label} ({show(value)})" for label, value in zip(poor.Measure, poor["Split-half"], strict=True)
        )
        section.findings.append(f"These tell people apart poorly, with a split-half reliability below {POOR}: {named}.")
    section.methods.append(
        f"Reliability was the Spearman-Brown corrected mean correlation over {SPLITS} splits of each "
        "session into two stretches, cut midway between any reversals and measured apart"
        + ("; for model parameters, between fits to odd and to even choices." if fits else ".")
    )
    if retest:
        section.methods.append("Retest reliability was the intraclass correlation ICC(2,1) between the two sessions.")
    return section


def split_halves(people: Sequence[Person], settings: Settings) -> dict[str, Floats]:
    """Each measure on both halves of each split. Shape (people, 2, splits).

    The halves share no trial and are long stretches. Errors come in runs, and neighbouring reversals share their
    windows and their recovery, so halves of alternate trials or reversals would correlate even among people who are
    all alike.
    """
    parts = {}
    for index, person in enumerate(people):
        place = _places(person)
        for split in range(SPLITS):
            in_first = (place + split / (2 * SPLITS)) % 1 < 0.5
            for half, kept in enumerate((in_first, ~in_first)):
                if (kept & ~person.is_forced).any():
                    parts[index, half, split] = _stretches(person, kept)
    halves = {}
    for key, values in ranked_measures(list(parts.values()), settings).items():
        halves[key] = np.full((len(people), 2, SPLITS), nan)
        halves[key][*np.transpose(list(parts))] = values
    return halves


def _places(person: Person) -> Floats:
    """For each trial, where its piece of the session lies on a circle of length 1. A piece has at most one reversal."""
    places = []
    for number, (session, reversals) in enumerate(person.reversals_by_session):
        length = session.stop - session.start
        cuts = (reversals[1:] + reversals[:-1]) // 2 - session.start
        if not len(reversals) or len(person.reversals) == 1:
            n_pieces = np.clip(length // _SHORTEST_PIECE, 1, 2 * SPLITS)
            cuts = np.arange(1, n_pieces) * length // n_pieces
        piece = np.searchsorted(cuts, np.arange(length), side="right")
        places.append((piece + 0.5) / (len(cuts) + 1) + number / 2)  # every other session starts in the other half
    return np.concatenate(places)


def _stretches(person: Person, kept: NDArray[np.bool_]) -> Person:
    """These trials, with each unbroken stretch as a session."""
    breaks = (np.diff(person.session, prepend=0) != 0) | (kept != np.roll(kept, 1))
    return replace(person, session=breaks.cumsum(), labels=None).part(kept)


def ranked_measures(parts: Sequence[Person], settings: Settings) -> dict[str, Floats]:
    """Each measure of each part, with recovery times as ranks."""
    table = without_nulls(parts, settings)
    if "t_recovery" in table:
        table["t_recovery"] = censored_last(table.t_recovery, table.t_recovery_censored.fillna(False).astype(bool))
    return {key: table[key].to_numpy(dtype=float) for key in MEASURES if key in table}


def _parameters_of_halves(fits: Fits, settings: Settings) -> dict[str, Floats]:
    """Every trial teaches in both fits, and every other choice is scored in each."""
    is_odd = fits.choices.scored.cumsum(axis=1) % 2 == 1
    halves = [replace(fits.choices, forced=~(fits.choices.scored & own)) for own in (is_odd, ~is_odd)]
    first, second = (_parameters(half, fits, settings) for half in halves)
    return {key: np.column_stack([first[key], second[key]])[..., None] for key in first}


def _parameters(choices: Choices, fits: Fits, settings: Settings) -> dict[str, Floats]:
    fitted = {model.name: fit(choices, model, starts=settings.starts).parameters for model in _models(fits)}
    return {f"{model}_{name}": values for model, own in fitted.items() for name, values in own.items()}


def _models(fits: Fits) -> list[Model]:
    """The plain model, the best one and the user's own."""
    return [model for name, model in fits.models.items() if name in ("plain", fits.best) or name not in MODELS]


def _two_sessions(people: Sequence[Person], fits: Fits | None, settings: Settings) -> dict[str, Floats]:
    """Each measure in the two sessions of those who have two. Shape (2, people)."""
    twice = [person for person in people if len(person.sessions) == len(person.free.sessions) == 2]
    if len(twice) < MIN_PEOPLE or settings.condition:
        return {}
    parts = [person.part(person.session == session) for session in (0, 1) for person in twice]
    measures = ranked_measures(parts, settings)
    if fits:
        measures |= _parameters(get_choices(parts, fits.scale), fits, settings)
    return {key: values.reshape(2, -1) for key, values in measures.items()}
