"""The data of a reversal study: its people and design, read from files or simulated."""

import re
from collections import defaultdict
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
from truthgap.analyses.learning_models import simulate
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials import Trials
from truthgap.analyses.trials.codes import RESPONSE_TIME, ROLES, TrialReader
from truthgap.analyses.trials.columns import Role, fact, match_columns
from truthgap.analyses.trials.design import as_sessions, ask, check_joined, spread
from truthgap.analyses.trials.figures import choices_of_session
from truthgap.analyses.trials.files import Folder, TrialFile, open_tables, source_name
from truthgap.analyses.trials.measures import stays
from truthgap.analyses.trials.rows import TrialRows
from truthgap.analyses.trials.settings import Layout, Reading, read_mapping
from truthgap.base.config import Config, validate
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.hashing import digest, generator
from truthgap.datasets.access import DataAccess
from truthgap.results.figures import Figure
from truthgap.results.result import Basis, Section
from truthgap.tables import Table

# --- The trials as the study sees them: people, each with one or more sessions.


@dataclass(frozen=True)
class Person:
    """Answered trials in order. Options and sessions count from 0."""

    name: str
    session: NDArray[np.int64]
    choice: NDArray[np.int64]
    best: NDArray[np.int64]  # -1 throughout, if the files do not say
    reward: NDArray[np.float64]
    n_missed: int = 0
    age: float = nan
    is_adult: bool | None = None  # where the source says so apart from ages
    labels: pd.DataFrame | None = None  # what the files call each trial, its session, condition and choice
    forced: NDArray[np.bool_] | None = None  # each of these three is None if the files have none
    amount: NDArray[np.float64] | None = None
    rt: NDArray[np.float64] | None = None
    n_filtered: NDArray[np.int64] | None = None  # how many of the person's trials `keep` and `drop` took before each

    @property
    def has_truth(self) -> bool:
        return bool((self.best >= 0).all())

    @property
    def trials(self) -> pd.DataFrame:
        """What identifies each trial in an exported table."""
        own = {"session": self.session + 1, "trial": np.arange(len(self.choice)) + 1, "choice": self.choice}
        labels = pd.DataFrame(own) if self.labels is None else self.labels
        return labels.assign(subject=self.name)[["subject", *labels]]

    @property
    def conditions(self) -> list[str]:
        return [] if self.labels is None or "condition" not in self.labels else list(self.labels.condition.unique())

    def under(self, condition: str) -> Self:
        assert self.labels is not None
        return self.part((self.labels.condition == condition).to_numpy())

    def part(self, kept: NDArray[np.bool_]) -> Self:
        """Only these trials."""
        names = ("choice", "best", "reward", "labels", "forced", "amount", "rt", "n_filtered")
        trials = {name: values[kept] for name in names if (values := getattr(self, name)) is not None}
        return replace(self, session=np.unique(self.session[kept], return_inverse=True)[1], **trials)

    @property
    def is_forced(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.choice), dtype=bool) if self.forced is None else self.forced

    @cached_property
    def free(self) -> Self:
        """The free choices, on which accuracy and the gap are measured."""
        return self.part(~self.is_forced) if self.is_forced.any() else self

    @cached_property
    def correct(self) -> NDArray[np.float64]:
        return (self.choice == self.best).astype(float)

    @property
    def next_choice(self) -> NDArray[np.float64]:
        """NaN at the end of a session, and before a trial that was forced or filtered out."""
        is_chosen = (np.diff(self.session) == 0) & ~self.is_forced[1:]
        if self.n_filtered is not None:
            is_chosen &= np.diff(self.n_filtered) == 0
        return np.append(np.where(is_chosen, self.choice[1:], nan), nan)[: len(self.choice)]

    @cached_property
    def sessions(self) -> list[slice]:
        edges = [0, *(np.flatnonzero(np.diff(self.session)) + 1), len(self.session)]
        return list(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def reversals(self) -> NDArray[np.intp]:
        """The first trial after each change of the best option within a session."""
        return np.flatnonzero((np.diff(self.best) != 0) & (np.diff(self.session) == 0)) + 1

    @cached_property
    def reversals_by_session(self) -> list[tuple[slice, NDArray[np.intp]]]:
        return [(part, self.reversals[self.session[self.reversals] == n]) for n, part in enumerate(self.sessions)]


@dataclass(frozen=True)
class ReversalTrials(Trials):
    """Its frame has `reward`, two of `choice`, `best` and `correct`, and the person's `age`.

    It may have `forced`, `amount` and `rt`. `people` holds the same trials as arrays.
    """

    people: Sequence[Person] = ()

    @property
    def has_truth(self) -> bool:
        return all(person.has_truth for person in self.people)


# --- The design of a reversal task as it was read, and what makes one implausible.

SHORTEST_BLOCKS = 5  # on average; nobody can track a noisy option that changes faster
_MAX_INTERLEAVED = 12
_MIN_REVERSALS = 30  # to tell that they wait for a good choice
_MIN_OUTCOMES = 100  # of each kind, to tell that choices ignore them
_PAIRS = re.compile(r"pair|^(cue|context|stim(ulus)?.?set)$", re.IGNORECASE)


def question_design(rows: TrialRows, trials: pd.DataFrame, people: Sequence[Person]) -> None:
    """`trials` are the answered ones, in the order of `people`."""
    session = trials.groupby([key for key in ("subject", "condition", "session") if key in trials]).ngroup()
    best = pd.Series(np.concatenate([person.best for person in people]), index=trials.index)
    n_reversals = _n_changes(best, [session])
    labels = {name: own[trials.index] for name, own in rows.labels.items()}
    labels = {name: own for name, own in labels.items() if 1 < own.nunique() <= _MAX_INTERLEAVED and own.notna().all()}
    moves = {name: _n_changes(own, [session]) for name, own in labels.items()}
    too_often = n_reversals * SHORTEST_BLOCKS > len(trials) - session.nunique()
    # What is left of the reversals within each value of a column that changes from trial to trial.
    apart = {name: _n_changes(best, [session, own]) for name, own in labels.items() if moves[name] > 0.2 * len(trials)}
    pairs = [name for name in apart if _PAIRS.search(name)]
    pairs += [name for name in sorted(apart, key=apart.__getitem__) if 0 < apart[name] < n_reversals / 3]
    steady = [name for name in labels if 0 < moves[name] < n_reversals / 3]
    if pairs:
        rows.warnings.append(
            Note(
                f'The values of "{pairs[0]}" are interleaved. If each is learnt apart, as pairs of stimuli are, use '
                f"{as_sessions(rows, [pairs[0]])}, which gives {apart[pairs[0]]:,} reversals; to compare them, "
                f"{setting('condition', pairs[0])}.",
                "interleaved_pairs",
            )
        )
    elif not people[0].has_truth:
        _check_learning(rows, people)
    elif too_often:
        accuracy = rows.heading("correct")
        truth = max(steady, key=lambda name: labels[name].nunique() == 2, default="COLUMN")
        rows.warnings.append(
            Note(
                f"The best option changes every {len(trials) / n_reversals:.1f} trials, too often to be learnt. If "
                "options swap sides, the columns hold sides: name the best picture and the accuracy, with "
                f"{setting('best', truth)} and {setting('correct', accuracy or 'COLUMN')}. If several pairs are "
                f"interleaved, name their column with {setting('session')}.",
                "too_many_reversals",
            )
        )
    check_joined(rows, trials, session, (best != best.shift()).to_numpy())
    ask(rows, summary(people))


def _check_learning(rows: TrialRows, people: Sequence[Person]) -> None:
    """Without the truth, the one check left is that a reward makes people repeat their choice."""
    by_person = [stays(person.choice, person.next_choice, person.reward) for person in people]
    after_win, after_loss = map(np.concatenate, zip(*by_person, strict=True))
    if min(len(after_win), len(after_loss)) < _MIN_OUTCOMES:
        return
    lead = after_win.mean() - after_loss.mean()
    if lead < 2 * np.sqrt(after_win.var() / len(after_win) + after_loss.var() / len(after_loss)):
        rows.warnings.append(
            Note(
                f"Choices are not repeated more after a reward ({after_win.mean():.0%}) than after none "
                f"({after_loss.mean():.0%}). If options swap sides, name the option chosen, not its side, with "
                f"{setting('choice')}. If outcomes are coded the other way, use {setting('rewarded', 'CODE')}. If "
                f"several pairs are interleaved, name their column with {setting('session')}.",
                "no_learning",
            )
        )


def _n_changes(values: pd.Series, within: list[pd.Series]) -> int:
    before = values.groupby(within).shift()
    return int((before.notna() & (values != before)).sum())


def summary(people: Sequence[Person]) -> str:
    sizes = [(len(person.sessions), len(person.choice), len(person.reversals)) for person in people]
    sessions, trials, reversals = map(counted, np.sum(sizes, axis=0), ("session", "trial", "reversal"))
    text = f"{len(people):,} {'person' if len(people) == 1 else 'people'} with {sessions} and {trials}"
    return f"{text}, with {reversals}" if all(person.has_truth for person in people) else text


def block_lengths(people: Sequence[Person]) -> np.ndarray:
    """Trials from each reversal to the next, or to the session's end."""
    parts = [np.diff([*own, part.stop]) for person in people for part, own in person.reversals_by_session]
    return np.concatenate(parts)


def follows_performance(people: Sequence[Person]) -> bool:
    """Whether reversals wait for a criterion: their times vary, and each follows a reward or a correct choice."""
    before = np.concatenate([(p.reward[p.reversals - 1], p.correct[p.reversals - 1]) for p in people], axis=1)
    is_fixed = len({tuple(person.reversals) for person in people}) == 1 < len(people)
    return before.shape[1] >= _MIN_REVERSALS and not is_fixed and bool(before.all(axis=1).any())


def design(source: ReversalTrials, settings: Settings) -> Section:
    """The design as it was read, with notes where blocks are too short for a measure."""
    people = source.people
    correct, reward = np.concatenate([(person.correct, person.reward) for person in people], axis=1)
    facts: dict[str, object] = {
        "People": len(people),
        "Sessions a person": spread([len(person.sessions) for person in people]),
        "Answered trials a person": spread([len(person.choice) for person in people]),
        "Options in a session": spread([len(np.unique(p.choice[part])) for p in people for part in p.sessions]),
        "Rewarded": f"{reward.mean():.0%} of trials",
    }
    values: dict[str, object] = {"n_sessions": sum(len(person.sessions) for person in people)}
    values["n_options"] = max(2, *(max(p.choice.max(initial=0), p.best.max(initial=0)) + 1 for p in people))
    values["has_amounts"] = "amount" in source.frame and settings.amounts
    notes = []
    if n_forced := sum(person.is_forced.sum() for person in people):
        facts["Forced trials, which teach and are not scored"] = n_forced
    if "amount" in source.frame:
        facts["Amounts"] = spread(source.frame.amount.dropna())
    if source.has_truth:
        blocks = block_lengths(people)
        if_best, otherwise = (pd.Series(reward[correct == kind]).mean() for kind in (1, 0))
        facts |= {
            "Rewarded": f"{if_best:.0%} of correct choices, {otherwise:.0%} of wrong ones",
            "Reversals a person": spread([len(person.reversals) for person in people]),
            "Trials in a block after a reversal": spread(blocks),
        }
        length = np.median(blocks) if len(blocks) else nan
        values |= {"block_length_median": length, "reward_rate_correct": if_best, "reward_rate_wrong": otherwise}
        if length < settings.lags_after:
            notes.append(
                Note(
                    f"Blocks (median {length:g} trials) are shorter than the {settings.lags_after} lags of AUG_pos "
                    f"({setting('lags_after')}), so late lags include the next reversal.",
                    "short_blocks",
                )
            )
        if length < settings.recovery_trials + settings.window / 2:
            notes.append(
                Note(
                    f"Blocks (median {length:g} trials) are too short to recover and then stay accurate for "
                    f"{settings.recovery_trials} trials, so recovery times are censored or span reversals even for "
                    f"good learners. Lower {setting('recovery_trials')} and {setting('window')}.",
                    "short_for_recovery",
                )
            )
    if conditions := sorted({str(name) for person in people for name in person.conditions}):
        facts["Conditions"] = ", ".join(conditions)
        values["conditions_a_person"] = np.mean([len(person.conditions) for person in people])
    return Section(values, notes=notes).add(source.design_section(facts, _picture(people)))


def _picture(people: Sequence[Person]) -> Figure:
    person = next((person for person in people if len(person.reversals)), max(people, key=lambda p: len(p.choice)))
    part = person.sessions[person.session[person.reversals[0]] if len(person.reversals) else 0]
    choice = person.choice[part]
    said = {} if person.labels is None else dict(zip(choice, person.labels.choice.iloc[part], strict=True))
    options = [str(said.get(n, f"option {n + 1}")) for n in range(max(choice.max(), person.best[part].max()) + 1)]
    best = person.best[part] if person.has_truth else None
    return choices_of_session(person.name, choice, person.reward[part], best, options)


# --- Read a file or folder into sources of people, and recognise the public ones.

PUBLIC_SOURCES = ("eckstein2022", "fitzgerald2017", "reiter2017")
MAX_OPTIONS = 10
OLDEST = 120
_MARKS = {role: own for role, own in ROLES.items() if own.marks_trials}
_OPTIONAL = {"age": Role(kind="lenient number"), "onset": Role(kind="lenient number")}


class Identity(Config):
    """What tells a public dataset from a user's own in the same format."""

    fingerprint: str
    of_subjects: tuple[str, ...] = ()  # whom the fingerprint covers, if not everyone
    n_in_paper: int | None = None  # for the paper's own dataset
    first_adult_id: int | None = None


class SourceMapping(Layout):
    recognised_by: tuple[str, ...] = ()  # columns
    identity: Identity | None = None


def inputs_at_hand(access: DataAccess) -> list[Path]:
    """Each public source once. A mirror may hold a part of what was fetched whole, so the fuller copy wins."""
    roots = [access.mirror, access.cache] if access.mirror else [access.cache]
    copies = ([root / "prl" / name for root in roots if (root / "prl" / name).is_dir()] for name in PUBLIC_SOURCES)
    return [max(folders, key=lambda folder: len(list(folder.iterdir()))) for folders in copies if folders]


def read_sources(path: Path | Table, reading: Reading) -> list[ReversalTrials]:
    """The trials at a path: the user's own, and each public dataset among them apart."""
    public = {name: validate(SourceMapping, *read_mapping(name)) for name in PUBLIC_SOURCES}
    stated = validate(SourceMapping, *read_mapping(reading.mapping)) if reading.mapping else None
    own_name = source_name(path)
    mappings = {own_name: stated or SourceMapping()}
    files, others = defaultdict(list), []
    folder = open_tables(path, reading.table)
    named = reading.over(mappings[own_name]).columns.model_dump(exclude={"session"})
    for file in folder.files:
        name = next((name for name, known in public.items() if all(map(file.table.find, known.recognised_by))), None)
        if name and not stated:
            mappings[name] = public[name]
            files[name].append(TrialFile(file.name, file.table, is_one_person=True))
        elif len(match_columns(file.table, _MARKS, named, strict=False)) > 1:
            files[own_name].append(file)
        else:
            others.append(file)
    if not files:  # reading them says which column is missing
        files[own_name], others = others, []
    sources = []
    for name, own in files.items():
        beside = [file for file in others if len(files) == 1 or _share_a_folder(file, own)]
        tables = Folder([*own, *beside], folder.unreadable)
        sources.append(_source(name, tables, mappings[name], reading, own_name if len(files) == 1 else name))
    return sources


def fingerprint(people: Sequence[Person]) -> str:
    return digest(sorted(digest(person.correct, person.reward, person.reversals.tolist()) for person in people))


def _share_a_folder(file: TrialFile, others: list[TrialFile]) -> bool:
    return any(Path(other.name).is_relative_to(Path(file.name).parent) for other in others)


def _source(name: str, folder: Folder, mapping: SourceMapping, reading: Reading, own_name: str) -> ReversalTrials:
    """Read one source's tables, and question their design."""
    layout = reading.over(mapping)
    reader = TrialReader(folder, layout, reading, **_OPTIONAL)
    rows = reader.rows
    trials = reader.read().assign(n_filtered=rows.n_taken)
    facts = rows.people()
    ages = _ages(rows, trials, fact(facts, layout.columns.age or "age"))
    if reading.columns.age and ages.empty:
        raise UserError(
            f'No table has ages in a column "{reading.columns.age}" beside a column of subjects.', "missing_column"
        )
    if "choice" not in trials and "best" not in trials:
        raise UserError(
            f"{rows.name} says whether each choice was correct, but not what was chosen or what was best, so no "
            f"reversal shows. Name one of them with {setting('choice')} or {setting('best')}.",
            "missing_column",
        )
    if "trial" not in trials:
        trials = trials.assign(trial=trials.sort_index().groupby(["subject", "session"]).cumcount() + 1)
    elif (trials.trial % 1 == 0).all() and trials.trial.abs().max() < 2**53:
        trials = trials.astype({"trial": "int64"})
    trials = trials.assign(age=trials.subject.map(ages))
    if timed := layout.columns.rt or _column_of_times(rows, trials):
        trials["rt"] = _response_times(rows, trials, timed)
    people = _people(trials)
    question_design(rows, trials.dropna(subset="reward"), people)
    if several := sum(len(person.sessions) > 1 for person in people):
        rows.note(
            Note(
                f"People with several sessions, which are smoothed and cut apart: {several}.",
                "several_sessions",
                n=several,
            )
        )
    basis = _basis(people, mapping.identity)
    if basis == "paper":
        rows.note(
            Note(
                "The paper does not say which people it left out, so everyone with a reversal is analysed.",
                "everyone_analysed",
            )
        )
    # The rule is of that study's subject numbers, not of its format.
    if basis != "own" and mapping.identity and (first := mapping.identity.first_adult_id):
        people = [replace(own, is_adult=int(own.name) >= first) if own.name.isdecimal() else own for own in people]
    # A part of the public data, chosen by the user, is not what the claims are about.
    basis = "own" if reading.keep or reading.drop else basis
    columns = rows.columns_read(("subject", "condition", "session", "trial", *reader.coded))
    columns += f'; rt: "{timed}"' if timed else ""
    name = own_name if basis == "own" else Path(reading.mapping or name).stem
    return ReversalTrials(name, basis, trials, rows.notes, facts, rows.dropped, columns, people)


def _basis(people: list[Person], identity: Identity | None) -> Basis:
    if identity is None:
        return "own"
    covered = [person for person in people if not identity.of_subjects or person.name in identity.of_subjects]
    if fingerprint(covered) != identity.fingerprint:
        return "own"
    if identity.n_in_paper is None:
        return "substitute"
    return "paper" if len(people) >= identity.n_in_paper else "subset"


def _people(trials: pd.DataFrame) -> list[Person]:
    return [_person(name, own) for name, own in trials.groupby("subject", sort=False)]


def _person(name: str, trials: pd.DataFrame) -> Person:
    """One person's answered trials as arrays, with the options numbered within each session."""
    answered = trials[trials.reward.notna()]
    keys = [key for key in ("condition", "session") if key in trials]
    session = answered.groupby(keys, sort=False).ngroup().to_numpy(dtype=np.int64)
    given = [role for role in ("choice", "best") if role in trials]
    is_derived = len(given) == 1 and "correct" in trials
    codes = answered[given].to_numpy()
    options = np.zeros(codes.shape, dtype=np.int64)
    said = np.empty(len(answered), dtype=object)
    wrong = (answered.correct == 0).to_numpy() if is_derived else None
    for index in np.unique(session):  # each session may have stimuli of its own
        here = session == index
        names, inverse = np.unique(codes[here], return_inverse=True)
        options[here] = inverse.reshape(-1, len(given))
        if len(names) > (2 if is_derived else MAX_OPTIONS):
            both = f"With more than two, both {setting('choice')} and {setting('best')} are needed."
            raise UserError(
                f"{name} has these options in one session: {listing(names)}. "
                f"{both if is_derived else f'The limit is {MAX_OPTIONS}.'} If a code marks missed trials, say so with "
                f"{setting('missed')}; if pairs are learnt apart, name their column with {setting('session')}.",
                "over_limit",
            )
        chosen = options[here, 0] if wrong is None or given == ["choice"] else options[here, 0] ^ wrong[here]
        said[here] = np.append(names, "the other")[chosen]
    if wrong is not None:  # of two options, a wrong choice is the one that is not best
        options = np.column_stack([options[:, 0], options[:, 0] ^ wrong])[:, :: 1 if given == ["choice"] else -1]
    best = options[:, 1] if options.shape[1] > 1 else np.full(len(options), -1)
    labels = answered[[key for key in (*keys, "trial", "onset") if key in trials]].assign(choice=said)
    n_missed = len(trials) - len(answered)
    more = {role: answered[role].to_numpy() for role in ("forced", "amount", "rt", "n_filtered") if role in trials}
    reward = answered.reward.to_numpy()
    return Person(name, session, options[:, 0], best, reward, n_missed, float(trials.age.iat[0]), labels=labels, **more)


def _column_of_times(rows: TrialRows, trials: pd.DataFrame) -> str | None:
    """The one column that is named like a response time and that most answered trials have."""
    answered = trials.index[trials.reward.notna()]
    names = [name for name, filled in rows.filled(RESPONSE_TIME).items() if filled[answered].mean() > 0.5]
    return names[0] if len(names) == 1 else None


def _response_times(rows: TrialRows, trials: pd.DataFrame, name: str) -> pd.Series:
    """In the file's own unit. Tasks write 0 or less where they measured none."""
    times = rows.numbers(name)[trials.index]
    lacking = ~(times > 0)[trials.reward.notna()]
    if lacking.all() and rows.is_named("rt"):
        raise UserError(f'The column "{name}" holds no response times above 0. Check {setting("rt")}.', "bad_cell")
    if lacking.any():
        said = (
            f'{lacking.sum():,} answered trials have no time above 0 in "{name}", and count for all but response times.'
        )
        rows.note(Note(said, "missing_times", column=name))
    return times.where(times > 0)


def _ages(rows: TrialRows, trials: pd.DataFrame, listed: pd.Series | None) -> pd.Series:
    """By subject: from a column of the trials, or from a table of participants beside them."""
    parts = [trials.set_index("subject").age] if "age" in trials else []
    if listed is not None:
        parts.append(pd.to_numeric(listed, errors="coerce"))
    if not parts:
        return pd.Series(dtype=float)
    stated = pd.concat(parts).dropna()
    plausible = stated.between(0, OLDEST, inclusive="right")
    if not plausible.all():
        rows.note(
            Note(
                f"Ages outside 0 to {OLDEST} years count as missing: {listing(stated[~plausible].unique(), 5)}.",
                "implausible_ages",
            )
        )
    ages = stated[plausible].groupby(level=0).min()
    if unknown := [subject for subject in trials.subject.unique() if subject not in ages]:
        rows.note(Note(f"No age is known for {listing(unknown, 5)}.", "missing_ages", names=unknown))
    return ages


# --- The simulated example: Rescorla-Wagner learners on an 80/20 task that reverses every 20 trials.


def simulated_source(n_people: int = 40, n_trials: int = 140, *, seed: int = 0) -> ReversalTrials:
    rng = generator("reversal example", seed)
    best = np.arange(n_trials) // 20 % 2
    payoff = np.tile(np.where(best[:, None] == np.arange(2), 0.8, 0.2), (n_people, 1, 1))
    played = simulate({"alpha": rng.uniform(0.15, 0.85, n_people), "beta": rng.uniform(3, 8, n_people)}, payoff, rng)
    ages = rng.uniform(8, 30, n_people).round(1)
    facts = pd.DataFrame({"age": ages}, index=[f"simulated {n + 1}" for n in range(n_people)])
    options = np.array(["option 1", "option 2"], dtype=object)
    frame = pd.DataFrame(
        {
            "subject": facts.index.repeat(n_trials),
            "session": 1,
            "trial": np.tile(np.arange(n_trials) + 1, n_people),
            "choice": options[played.choice.ravel()],
            "best": options[np.tile(best, n_people)],
            "reward": played.reward.ravel(),
            "age": ages.repeat(n_trials),
        }
    )
    note = "Simulated data: plain Rescorla-Wagner learners with random ages. It says nothing about people."
    return ReversalTrials(
        "simulated learners", "simulated", frame, [Note(note, "simulated")], facts, people=_people(frame)
    )


# --- The methods of an analysis, in sentences for a paper.


def methods(source: ReversalTrials, n_people: int, n_trials: int, settings: Settings) -> Section:
    sentences = [
        f"We analysed {n_trials:,} answered trials of {n_people:,} {source.who} with truthgap {truthgap.__version__}.",
        *source.exclusions_sentence,
        "Win-stay and lose-shift were the shares of rewarded choices repeated and of unrewarded choices changed, "
        "within sessions and never across a trial that was filtered out.",
    ]
    if settings.reward_row != "same":
        sentences.append(f"Each choice's outcome was taken from the {settings.reward_row} row of its file.")
    if settings.codes.rewarded:
        sentences.append(f"These outcomes counted as rewards: {listing(settings.codes.rewarded)}.")
    if n_forced := sum(person.is_forced.sum() for person in source.people):
        sentences.append(
            f"The {n_forced:,} forced trials among them informed learning, and were not scored as choices."
        )
    if source.has_truth and any(len(person.free.reversals) for person in source.people):
        smoother = (
            f"a Gaussian kernel (sigma {settings.sigma:g} trials)"
            if settings.smoother == "gaussian"
            else f"a trailing mean of {settings.window} trials"
        )
        sentences += [
            f"The feedback-truth gap, reward minus accuracy, was smoothed within sessions by {smoother}, averaged over "
            f"lags -{settings.lags_before} to {settings.lags_after} around each reversal, and corrected by its mean "
            f"before the reversal. AUG_pos was the sum of its positive part from lag 0, divided by "
            f"{settings.lags_after}.",
            f"It was tested against two nulls of {settings.permutations:,} permutations within each session: shuffled "
            "trials, and rewards shuffled among correct and among wrong choices.",
            f"Recovery time was the first lag from which smoothed accuracy stayed above {settings.recovery_accuracy:g} "
            f"for {settings.recovery_trials} trials.",
        ]
    return Section(methods=sentences)
