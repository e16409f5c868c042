"""The data of a drug study: sessions under two conditions, read from files or simulated."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import truthgap
from truthgap.analyses.drug.settings import Settings
from truthgap.analyses.learning_models import simulate
from truthgap.analyses.trials import Trials
from truthgap.analyses.trials.codes import TrialReader
from truthgap.analyses.trials.columns import Role, fact, get_person_facts, missing_column
from truthgap.analyses.trials.design import ask, check_joined, spread
from truthgap.analyses.trials.figures import choices_of_session
from truthgap.analyses.trials.files import TrialFile, get_notes, open_tables, path_facts, source_name, table_names
from truthgap.analyses.trials.filters import selected, split_accuracy_filters, without_inaccurate
from truthgap.analyses.trials.rows import MISSED
from truthgap.analyses.trials.settings import Code, CodeList, Layout, read_mapping
from truthgap.analyses.trials.vocabulary import event_key, is_control, path_entities, person_key
from truthgap.base.config import Config, validate
from truthgap.base.errors import Note, UserError, listing, setting, suggestion
from truthgap.base.hashing import digest, generator
from truthgap.datasets.access import DataAccess
from truthgap.results.result import Section
from truthgap.tables import Table, read_table
from truthgap.tables.cells import parse_number

# --- The trials as the study sees them: people who each did sessions under two conditions.

Floats = NDArray[np.float64]
MIN_TRIALS = 2  # for a slope


@dataclass(frozen=True)
class DrugSession:
    """Trials in order. `correct` and `reward` are 1 or 0, and NaN on a missed trial."""

    subject: str
    condition: str
    correct: Floats
    reward: Floats
    visit: float | None = None  # its place among the person's sessions, if that is known
    pair: NDArray[np.object_] | None = None  # the stimuli of each trial

    @property
    def answered(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.reward)


class DrugTrials(Trials):
    """Its frame has `condition`, `session`, `visit`, `correct`, `reward`, and `pair` if the pairs are known."""

    @cached_property
    def sessions(self) -> list[DrugSession]:
        sessions = []
        for (subject, condition, _), trials in self.frame.groupby(["subject", "condition", "session"], sort=False):
            visit = trials.visit.iat[0]
            sessions.append(
                DrugSession(
                    subject,
                    condition,
                    trials.correct.to_numpy(),
                    trials.reward.to_numpy(),
                    visit=None if pd.isna(visit) else visit,
                    pair=trials.pair.to_numpy(dtype=np.object_, na_value=None) if "pair" in trials else None,
                )
            )
        return sessions


@dataclass(frozen=True)
class Crossover:
    conditions: tuple[str, str]  # treatment, control
    people: dict[str, tuple[list[DrugSession], list[DrugSession]]]  # each person's sessions under the two
    n_incomplete: int
    notes: list[Note]

    @classmethod
    def of(cls, sessions: Sequence[DrugSession], settings: Settings) -> Self:
        """Pair each person's sessions, and leave out those who lack a condition."""
        found = sorted({session.condition for session in sessions})
        conditions = _conditions(found, settings)
        own: dict[str, tuple[list[DrugSession], list[DrugSession]]] = defaultdict(lambda: ([], []))
        short = []
        for session in sessions:
            arms = own[session.subject]
            if session.answered.sum() < MIN_TRIALS:
                short.append(f"{session.subject} ({session.condition})")
            elif session.condition in conditions:
                arms[conditions.index(session.condition)].append(session)
        people = {subject: arms for subject, arms in own.items() if all(arms)}
        if not people:
            raise UserError(
                f'Nobody has trials under both "{conditions[0]}" and "{conditions[1]}". The study compares conditions '
                "within people, so a person needs the same subject code under both.",
                "no_crossover",
            )
        incomplete = [subject for subject in own if subject not in people]
        remarks = {
            "Left out sessions with fewer than two answered trials": short,
            "Left out people who lack one of the two conditions": incomplete,
            "Left out other conditions": [name for name in found if name not in conditions],
            "Several sessions under one condition are measured apart, then averaged": [
                subject for subject, arms in people.items() if max(map(len, arms)) > 1
            ],
        }
        notes = [
            Note(f"{remark} ({len(names)}): {listing(names, 8)}.", "incomplete_crossover")
            for remark, names in remarks.items()
            if names
        ]
        return cls(conditions, people, len(incomplete), notes)

    @property
    def sessions(self) -> list[DrugSession]:
        return [session for arms in self.people.values() for arm in arms for session in arm]


def _conditions(found: list[str], settings: Settings) -> tuple[str, str]:
    """The treatment and the control: as named, or else by the usual names of a control."""

    def spelled(name: str | None) -> str | None:
        match = next((known for known in found if name and known.casefold() == name.casefold()), None)
        if name and match is None:
            raise UserError(
                f'There is no condition "{name}". {suggestion(name, found, "Conditions")}',
                "unknown_condition",
                name=name,
            )
        return match

    if len(found) < 2:
        raise UserError(
            f"Two conditions are needed, but the trials have only {listing(found)}. Check {setting('condition')}.",
            "no_crossover",
        )
    treatment, control = spelled(settings.treatment), spelled(settings.control)
    if control is None:
        rest = [name for name in found if name != treatment]
        likely = rest if len(rest) == 1 else [name for name in rest if is_control(name)]
        control = likely[0] if len(likely) == 1 else None
    if treatment is None and control and len(found) == 2:
        treatment = next(name for name in found if name != control)
    if treatment is None or control is None or treatment == control:
        raise UserError(
            f"The conditions are {listing(found)}. Which is the treatment ({setting('treatment', 'NAME')}), "
            f"and which the control ({setting('control', 'NAME')})?",
            "ambiguous_conditions",
        )
    return treatment, control


# --- Read sessions from a BIDS dataset whose trials are coded as events.


class EventCodes(Config):
    column: str = "value"
    correct: CodeList
    wrong: CodeList
    missed: CodeList = ()
    reward: CodeList
    no_reward: CodeList
    pairs: dict[str, CodeList] = {}


class EventMapping(Config):
    events: EventCodes
    conditions: dict[Code, str]  # a session's label -> the column of participants.tsv with its condition
    names: dict[Code, str] = {}
    fingerprint: str | None = None  # of the paper's own data


def read_events(folder: Path, mapping: EventMapping, settings: Settings) -> DrugTrials:
    """The sessions to which participants.tsv gives a condition."""
    participants = read_table(folder / "participants.tsv", settings.table)
    conditions = _conditions_by_session(participants, mapping)
    files = [TrialFile("participants.tsv", participants, is_one_person=False)]
    names = [name.as_posix() for name in table_names(folder) if name.name.endswith("_events.tsv")]
    labels = {name: path_entities(name) for name in names}
    keys = {name: (person_key(own.get("sub", "")), _session_key(own.get("ses", ""))) for name, own in labels.items()}
    unassigned = [name.rpartition("/")[2] for name in names if keys[name] not in conditions]
    names = [name for name in names if keys[name] in conditions]
    about = pd.DataFrame(
        [
            {"subject": f"sub-{labels[name]['sub']}", "condition": conditions[keys[name]], **path_facts(name)}
            for name in names
        ]
    )
    facts = get_person_facts(list(about.subject.unique()) if names else [], [participants])

    def column(name: str) -> pd.Series:
        listed = fact(facts, name)
        own = fact(about, name) if listed is None else about.subject.map(listed)
        if own is None:
            hint = suggestion(name, [*about, *facts], "Whole files of events are chosen, by")
            raise UserError(f'participants.tsv has no column "{name}". {hint}', "missing_column", column=name)
        return own

    settings, by_accuracy = split_accuracy_filters(settings, [participants])
    stays, dropped = selected(len(names), column, settings, "events files")[:2] if names else (np.ones(0, bool), {})
    sessions, counts = [], Counter(dropped)
    for name in (name for name, kept in zip(names, stays, strict=True) if kept):
        files.append(TrialFile(name, read_table(folder / name, settings.table), is_one_person=True))
        trials = _trials(files[-1].table, mapping.events, counts)
        visit = [_session_key(label) for label in mapping.conditions].index(keys[name][1])
        subject = f"sub-{labels[name]['sub']}"
        sessions.append(trials.assign(subject=subject, condition=conditions[keys[name]], session=name, visit=visit))
    if not any(trials.reward.notna().any() for trials in sessions):
        raise UserError(
            f"{folder} has no events file with trials for a session that participants.tsv gives a condition. "
            f"Check the codes and session labels in {setting('mapping')}.",
            "too_few_trials",
            folder=folder,
        )
    notes = get_notes(files)
    if empty := [file.name for file, trials in zip(files[1:], sessions, strict=True) if trials.empty]:
        notes.append(
            Note(
                f"Left out events files without trials ({len(empty)}): {listing(empty, 3)}.",
                "files_without_trials",
                names=empty,
            )
        )
    if unassigned:
        notes.append(
            Note(
                f"Left out events files without a condition ({len(unassigned)}): {listing(unassigned, 3)}.",
                "files_without_condition",
                names=unassigned,
            )
        )
    present = {keys[name][0] for name in names}
    if absent := sorted({subject for subject, _ in conditions} - present):
        notes.append(
            Note(
                f"participants.tsv gives conditions to subjects without events ({len(absent)}): {listing(absent)}.",
                "subjects_without_events",
                names=absent,
            )
        )
    frame = without_inaccurate(pd.concat(sessions, ignore_index=True), by_accuracy, counts)
    notes += [what.reworded(f"Left out {what}: {count}.") for what, count in (+counts).items()]
    return DrugTrials(folder.resolve().name, "own", frame, notes, facts, dict(+counts))


def _session_key(label: str) -> str:
    """The same for `ses-01`, `01` and the 1 that YAML makes of it."""
    return label.removeprefix("ses-").lstrip("0")


def _conditions_by_session(participants: Table, mapping: EventMapping) -> dict[tuple[str, str], str]:
    subjects = participants.words(participants.column("participant_id"))
    conditions: dict[tuple[str, str], str] = {}
    spelling = {code.casefold(): name for code, name in mapping.names.items()}
    for session, column in mapping.conditions.items():
        for row, code in participants.categories(participants.column(column))[subjects.notna()].dropna().items():
            name = spelling.setdefault(code.casefold(), code)
            if conditions.setdefault((person_key(subjects[row]), _session_key(session)), name) != name:
                raise UserError(
                    f"{participants.where(row)} gives {subjects[row]} a second, different condition.", "repeated_row"
                )
    return conditions


def _trials(table: Table, codes: EventCodes, counts: Counter[Note]) -> pd.DataFrame:
    """A trial is a response and the feedback that follows it before the next stimulus or response."""
    responses = {event_key(code): value for own, value in ((codes.correct, 1.0), (codes.wrong, 0.0)) for code in own}
    feedback = {event_key(code): value for own, value in ((codes.reward, 1.0), (codes.no_reward, 0.0)) for code in own}
    missed = set(map(event_key, codes.missed))
    stimuli = {event_key(code): name for name, own in codes.pairs.items() for code in own}
    events = table.words(table.column(codes.column))
    onset = table.find("onset")
    if onset and (times := table.numbers(onset, strict=False)).notna().all():  # BIDS does not require sorted rows
        events = events.iloc[np.argsort(times.to_numpy(), kind="stable")]
    trials: list[tuple[float, float, str | None]] = []
    pair, response = None, None
    keys = [event_key(code) for code in events.dropna().tolist()]
    for code in keys:
        if code in stimuli:
            pair, response = stimuli[code], None
        elif code in responses:
            response = responses[code]
        elif code in missed:
            trials.append((nan, nan, pair))
            pair, response = None, None
        elif code in feedback and response is not None:
            trials.append((response, feedback[code], pair))
            pair, response = None, None
    n_missed = sum(code in missed for code in keys)
    n_whole = len(trials) - n_missed
    counts[MISSED] += n_missed
    counts[Note("responses without feedback", "incomplete_trials")] += sum(code in responses for code in keys) - n_whole
    counts[Note("feedback without a response", "incomplete_trials")] += sum(code in feedback for code in keys) - n_whole
    frame = pd.DataFrame(trials, columns=["correct", "reward", "pair"], dtype=object)
    return frame.astype({"correct": float, "reward": float})


# --- Read the sessions at a path: BIDS events, or a table of trials.

PAPER_DATASET = "ds004532"


def inputs_at_hand(access: DataAccess) -> list[Path]:
    folder = access.local(PAPER_DATASET)
    return [folder] if folder else []


def read_source(path: Path | Table, settings: Settings) -> DrugTrials:
    mapping = _mapping(path, settings)
    if isinstance(mapping, Layout):
        return _read_tables(path, settings.over(mapping), settings)
    if isinstance(path, Table):
        raise UserError(
            "A mapping of events needs a BIDS folder. Give a DataFrame a row a trial.", "conflicting_settings"
        )
    trials = read_events(path, mapping, settings)
    is_papers = fingerprint(trials.sessions) == mapping.fingerprint
    return replace(trials, name=PAPER_DATASET, basis="paper") if is_papers else trials


def fingerprint(sessions: list[DrugSession]) -> str:
    return digest(sorted(digest(s.subject, s.condition, s.correct[s.answered], s.reward[s.answered]) for s in sessions))


def _mapping(path: Path | Table, settings: Settings) -> EventMapping | Layout:
    if settings.mapping:
        content, where = read_mapping(settings.mapping)
        return validate(EventMapping, content, where) if "events" in content else validate(Layout, content, where)
    if isinstance(path, Path) and (path / "participants.tsv").is_file():
        known = validate(EventMapping, *read_mapping(PAPER_DATASET))
        if all(map(read_table(path / "participants.tsv", settings.table).find, known.conditions.values())):
            return known
    return Layout()


def _read_tables(path: Path | Table, layout: Layout, settings: Settings) -> DrugTrials:
    reader = TrialReader(open_tables(path, settings.table), layout, settings, condition=Role(), pair=Role())
    rows = reader.rows
    if "condition" not in rows.frame:
        raise missing_column(rows.files[0].table, "condition", setting("condition"))
    if reader.coded == ["choice", "reward"]:
        remedy = f"{setting('correct')}, or name the best option with {setting('best')}: every measure here needs it"
        raise missing_column(rows.files[0].table, "correct", remedy)
    trials = reader.read()
    rows.count(trials.forced & trials.reward.notna(), Note("forced trials", "forced_trials"))  # no choice, so no gap
    trials = trials[~trials.forced]
    numbers = trials.groupby(["subject", "condition", "session"]).ngroup()
    check_joined(rows, trials, numbers, np.zeros(len(trials), dtype=bool))
    ask(rows, f"{trials.subject.nunique():,} people with {numbers.nunique():,} sessions and {len(trials):,} trials")
    # Only numbers tell which session came first: the names of files or of conditions do not.
    file_names = {file.name for file in rows.files}
    labels = trials.session.unique()
    numbered = {label: path_entities(label).get("ses", "") if label in file_names else label for label in labels}
    trials = trials.assign(visit=trials.session.map({label: _number_in(text) for label, text in numbered.items()}))
    columns = rows.columns_read(("subject", "condition", "session", "trial", "pair", *reader.coded))
    return DrugTrials(source_name(path), "own", trials, rows.notes, rows.people(), rows.dropped, columns)


def _number_in(label: str) -> float | None:
    """2 from `2`, `ses-02` or `day 2`."""
    if number := parse_number(label, "."):
        return number[0]
    numbers = re.findall(r"\d{1,9}", label)
    return int(numbers[0]) if len(numbers) == 1 else None


# --- The simulated example: learners on three stimulus pairs, who learn more slowly under a drug.

_PAIRS = {"AB": 0.8, "CD": 0.7, "EF": 0.6}
_TRIALS_A_PAIR = 40


def simulated_source(n_people: int = 30, *, slowing: float = 0.3, seed: int = 0) -> DrugTrials:
    """The drug multiplies each learning rate by `slowing`."""
    rng = generator("drug example", seed)
    alpha, beta = rng.uniform(0.1, 0.4, n_people), rng.uniform(4, 9, n_people)
    pair = np.tile(np.array(list(_PAIRS), dtype=object), _TRIALS_A_PAIR)
    sessions = []
    for arm, (condition, factor) in enumerate((("drug", slowing), ("placebo", 1.0))):
        plays = [
            simulate(
                {"alpha": alpha * factor, "beta": beta}, np.tile([pays, 1 - pays], (n_people, _TRIALS_A_PAIR, 1)), rng
            )
            for pays in _PAIRS.values()
        ]
        interleaved = np.stack([(play.choice == 0, play.reward) for play in plays], axis=-1).reshape(2, n_people, -1)
        for n, (correct, reward) in enumerate(zip(*interleaved, strict=True)):
            trials = pd.DataFrame({"correct": correct, "reward": reward, "pair": pair})
            sessions.append(
                trials.assign(subject=f"simulated {n + 1}", condition=condition, session="", visit=(n + arm) % 2)
            )
    note = (
        f"Simulated data: Rescorla-Wagner learners whose learning rate the drug multiplies by {slowing:g}. "
        "It says nothing about people."
    )
    return DrugTrials(
        "simulated learners", "simulated", pd.concat(sessions, ignore_index=True), [Note(note, "simulated")]
    )


# --- The design of a crossover as it was read, and the methods of its analysis.

_INCLUDED = {
    "answered": "Only answered trials counted.",
    "missed_as_wrong": "Missed trials counted as wrong and unrewarded.",
    "equal_length": "Each participant's sessions were cut to the length of their shortest.",
}


def design(source: DrugTrials, crossover: Crossover) -> Section:
    sessions = crossover.sessions
    correct, reward = np.concatenate([(s.correct[s.answered], s.reward[s.answered]) for s in sessions], axis=1)
    if_correct, otherwise = (pd.Series(reward[correct == kind]).mean() for kind in (1, 0))
    facts: dict[str, object] = {
        "People with both conditions": len(crossover.people),
        "Treatment": crossover.conditions[0],
        "Control": crossover.conditions[1],
        "Sessions": len(sessions),
        "Answered trials a session": spread([session.answered.sum() for session in sessions]),
        "Rewarded": f"{if_correct:.0%} of correct choices, {otherwise:.0%} of wrong ones",
    }
    first = sessions[0]
    trials = first.correct[first.answered].astype(int), first.reward[first.answered]
    picture = choices_of_session(f"{first.subject} under {first.condition}", *trials, None, ("wrong", "correct"))
    return source.design_section(facts, picture)


def methods(source: DrugTrials, crossover: Crossover, settings: Settings) -> Section:
    treatment, control = crossover.conditions
    edges = "shorter at a session's edges" if settings.partial_windows else "full windows only"
    sides = {"greater": "one-sided, for a rise", "less": "one-sided, for a fall", "two-sided": "two-sided"}
    of_slope, of_aug = (sides[side] for side in settings.alternatives.values())
    return Section(
        methods=[
            f"We compared {treatment} with {control} within {len(crossover.people):,} {source.who}, with truthgap "
            f"{truthgap.__version__}.",
            *source.exclusions_sentence,
            _INCLUDED[settings.inclusion],
            f"The feedback-truth gap, reward minus accuracy, was smoothed by a {settings.alignment} mean of "
            f"{settings.window} trials ({edges}). Each session gave its least-squares slope and the mean of its "
            "positive part (AUG_pos).",
            f"Paired t-tests compared the slope ({of_slope}) and AUG_pos ({of_aug}). With the same sides, each "
            f"difference was also tested against {settings.permutations:,} permutations of rewards among correct and "
            "among wrong choices.",
            f"A specification curve over windows of {', '.join(map(str, settings.curve_windows))} trials, their "
            f"alignment and the rule for missed trials was tested jointly by {settings.sign_flips:,} sign flips.",
        ]
    )
