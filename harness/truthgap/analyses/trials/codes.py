"""Turn a lab's codes into choices, accuracy and reward, in trial order. What is ambiguous is asked, never guessed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from truthgap.analyses.trials.columns import SESSION, SUBJECT, TRIAL, Role, missing_column
from truthgap.analyses.trials.design import check_practice, restarts_with, validate_no_copies
from truthgap.analyses.trials.files import MAX_TRIALS, Folder
from truthgap.analyses.trials.filters import split_accuracy_filters, without_inaccurate
from truthgap.analyses.trials.forced import fill_truth, find_forced
from truthgap.analyses.trials.outcomes import check_pay, check_row
from truthgap.analyses.trials.rows import MISSED, TrialRows, join_screens, leave_out_other_screens
from truthgap.analyses.trials.settings import Layout, Reading
from truthgap.analyses.trials.vocabulary import NO_ANSWER, as_codes, code, evident_yes
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.io import natural_order
from truthgap.tables.cells import MISSING_NUMBER, parse_number

MAX_TRIALS_A_PERSON = 20_000
ROLES = {
    "subject": SUBJECT,
    "session": SESSION,
    "trial": TRIAL,
    "choice": Role(("chosen", "action"), marks_trials=True),
    "best": Role(
        ("best_option", "correct_option", "correct_choice", "correct_response", "corr_ans"), marks_trials=True
    ),
    "correct": Role(("is_correct", "accuracy"), marks_trials=True),
    "reward": Role(("rewarded", "outcome", "feedback"), needed=True, marks_trials=True),
    "answered": Role(only_if_named=True),
}
RESPONSE_TIME = r"(?i)(^|[._ ])(rt|(reaction|response).?time)$"
_NO_CHOICE = NO_ANSWER | MISSING_NUMBER | {"miss", "late"}
_MAX_BLANK = 0.05
_MAX_MISSED = 0.15


class TrialReader:
    """Reads the choices of one source. `rows` says afterwards what was left out, assumed or doubted."""

    def __init__(self, folder: Folder, layout: Layout, reading: Reading, **more: Role) -> None:
        roles = ROLES | more
        if reading.file_order:
            del roles["trial"]
        columns = layout.columns
        if columns.best and columns.correct and not columns.choice:
            # They give the choice themselves; a column that is called so may hold the side of the screen.
            roles["choice"] = replace(roles["choice"], only_if_named=True)
        reading, self._by_accuracy = split_accuracy_filters(reading, [file.table for file in folder.files])
        self._codes, self._forced, self._reward_row = layout.codes, columns.forced, reading.reward_row
        self.rows = TrialRows(folder, roles, columns.model_dump(), reading)
        self.coded = self._coded_roles()

    def read(self) -> pd.DataFrame:
        """A row a trial, in order, with `reward` and those of `choice`, `best` and `correct` that can be had.

        `correct` and `reward` are 1 or 0, and both NaN on a trial that cannot be used. `forced` is true or false.
        Outcomes that are points or money are also in `amount`.
        """
        rows = self.rows
        coded = self.coded
        for role in coded:
            rows.frame[role] = as_codes(rows.frame[role])
        answer = "choice" if "choice" in coded else "correct"
        join_screens(rows, answer, "reward", coded)
        leave_out_other_screens(rows, coded)
        trials = rows.frame.assign(forced=find_forced(rows, self._forced))
        if trials.forced.any():
            fill_truth(trials)
        if self._reward_row != "same":
            trials["reward"] = self._from_other_row(trials)
        answered = ~self._missed(trials, answer)
        usable = self._usable(trials, answered, answer, coded)
        if not usable.any():
            raise UserError(f"{rows.name} has no trial with both an answer and an outcome.", "too_few_trials")
        check_practice(rows, trials[usable])
        if answer == "correct" and "answered" not in trials:
            self._check_missed_as_wrong(trials[usable])
        try:
            return self._decoded(trials, answered, usable, coded)
        except UserError as error:  # practice often has stimuli or trial numbers of its own, and so explains it
            raise UserError(" ".join([str(error), *rows.warnings]), error.code, **error.fields) from None

    def _decoded(self, trials: pd.DataFrame, answered: pd.Series, usable: pd.Series, coded: list[str]) -> pd.DataFrame:
        if "correct" in coded:
            self._validate_accuracy_is_clear(trials[usable])
            trials["correct"] = self._yes_or_no(trials[usable], "correct", self._codes.correct, "correct_code")
        elif "best" in coded:
            trials["choice"] = self._options(trials[usable])
            trials["correct"] = (trials.choice == trials.best)[usable].astype(float)
        outcomes, blank = trials.reward[usable], _lacking(trials.reward)
        trials["reward"] = self._yes_or_no(trials[usable], "reward", self._codes.rewarded, "rewarded")
        if (amounts := _as_amounts(outcomes, trials.reward[usable], self._codes.rewarded)) is not None:
            trials["amount"] = amounts
        check_row(self.rows, trials, answered, blank, taken_from=self._reward_row)
        if "correct" in trials:
            check_pay(self.rows, trials[usable])
        else:
            self._check_unpaid_option(trials[usable])
        trials = without_inaccurate(trials, self._by_accuracy, self.rows.dropped)
        return self._in_order(trials, [role for role in ("subject", "condition", "session", "trial") if role in trials])

    def _from_other_row(self, trials: pd.DataFrame) -> pd.Series:
        """Each row's outcome, from the person's row beside it, also where a filter took that row."""
        step = 1 if self._reward_row == "next" else -1
        outcomes = trials.groupby(["file", "subject"]).reward.shift(-step)
        filtered = as_codes(self.rows.filtered_neighbours("reward", step))
        self.rows.note(Note(f"Took each choice's outcome from the {self._reward_row} row.", "outcomes_moved"))
        return outcomes.mask(outcomes.index.isin(filtered.index), filtered)

    def _coded_roles(self) -> list[str]:
        """Two of choice, best and correct say all, so a third is set aside. The choice alone lacks the truth."""
        rows = self.rows
        found = [role for role in ("choice", "best", "correct") if role in rows.frame]
        found = [role for role in found if rows.frame[role].notna().any() or rows.is_named(role) or role == "choice"]
        if len(found) == 3:
            other_codes = not set(map(code, rows.frame.choice.unique())) & set(
                map(code, rows.frame.best.dropna().unique())
            )
            by_accuracy = rows.is_named("correct")
            found.remove(("choice" if other_codes and rows.is_named("best") else "best") if by_accuracy else "correct")
        if "choice" not in found and "correct" not in found:
            raise missing_column(rows.files[0].table, "choice", f"{setting('choice')}, or give {setting('correct')}")
        rows.frame = rows.frame.drop(columns=list({"choice", "best", "correct"} - set(found)), errors="ignore")
        return [*found, "reward"]

    def _missed(self, trials: pd.DataFrame, answer: str) -> pd.Series:
        options = set(trials.best[~_lacking(trials.best)]) if "best" in trials else set()
        words = _NO_CHOICE - options if answer == "choice" else set()
        missed = _lacking(trials[answer]) | trials[answer].isin(words | set(map(code, self._codes.missed)))
        return missed | trials.answered.isna() if "answered" in trials else missed

    def _usable(self, trials: pd.DataFrame, answered: pd.Series, answer: str, coded: list[str]) -> pd.Series:
        others = [role for role in coded if role != answer]
        incomplete = answered & pd.concat([_lacking(trials[role]) for role in others], axis=1).any(axis=1)
        for role in {"reward", "correct"} & set(coded):
            if trials[role].nunique() == 1 and (blank := trials[role].isna()).mean() > _MAX_BLANK:
                raise UserError(
                    f"{self.rows.where(trials[blank], role)} is empty, like {blank.mean():.0%} of a column whose only "
                    f'code is "{trials[role].dropna().iloc[0]}". Does empty mean its opposite? Then fill it in.',
                    "ambiguous_codes",
                )
        self.rows.count(~answered, MISSED)
        if incomplete.any():
            first = self.rows.where(trials[incomplete])
            reason = f"answered trials that lack a value for {' or '.join(others)}"
            self.rows.count(incomplete, Note(f"{reason} (first: {first})", "incomplete_trials", reason=reason))
        return answered & ~incomplete

    def _check_missed_as_wrong(self, trials: pd.DataFrame) -> None:
        """Experiments score a missed trial as wrong, and without the choice only its lack of a time shows it."""
        for name, has_time in self.rows.filled(RESPONSE_TIME).items():
            untimed = trials[~has_time[trials.index]]
            if 0 < len(untimed) < len(trials) / 2 and untimed.correct.nunique() == 1:
                self.rows.warnings.append(
                    Note(
                        f'{len(untimed):,} trials have no "{name}", but count as answered. If they were missed, use '
                        f"{setting('columns.answered', name)}.",
                        "untimed_trials",
                        column=name,
                    )
                )
                return

    def _options(self, trials: pd.DataFrame) -> pd.Series:
        """Choices in the codes of `best`."""
        same = {code(choice): code(best) for choice, best in self._codes.options.items()}
        choice = trials.choice.map(lambda own: same.get(own, own))
        chosen, best = set(choice), set(trials.best)
        both = f"The choices are {listing(sorted(set(trials.choice)))}; the best options are {listing(sorted(best))}."
        # A session without a reversal has one best option and two choices, and that is no doubt about codes.
        # Nor are more choices, if each sometimes pays and sometimes does not, as no missed trial does.
        are_options = (trials.reward.groupby(choice).nunique().drop(best, errors="ignore") > 1).all()
        never_reverses = len(best) == 1 and best < chosen and (len(chosen) == 2 or are_options)
        if (stray := chosen - best - set(same.values())) and not never_reverses:
            first = trials[choice.isin(stray)]
            own = first.choice.iloc[0]
            raise UserError(
                f'{self.rows.where(first, "choice")}: the choice "{own}" is never the best option. {both} '
                f"Does it mark a missed trial ({setting('missed', own)})? Or are the two columns coded differently? "
                f"Then pair each choice with its code among the best options ({setting('option', 'CHOICE=BEST')}; "
                f"{own}={own} if it is an option that never is the best). If choices are sides of the screen and "
                "options move, name the best option and the accuracy, with "
                f"{setting('best', self.rows.heading('best'))} and {setting('correct')}.",
                "unmatched_options",
            )
        if len(chosen) > 1 and (stray := best - chosen - set(same.values())):
            first = trials[trials.best.isin(stray)]
            own = first.best.iloc[0]
            raise UserError(
                f'{self.rows.where(first, "best")}: nobody ever chose "{own}". {both} Correct the cell, empty it if no '
                f"option was best, or confirm the option with {setting('option', f'{own}={own}')}.",
                "unmatched_options",
            )
        return choice

    def _validate_accuracy_is_clear(self, trials: pd.DataFrame) -> None:
        heading = self.rows.heading("correct")
        unnamed = not self.rows.is_named("correct") and str(heading).casefold() == "correct"
        if "choice" in trials and unnamed and set(trials.correct) <= set(trials.choice):
            raise UserError(
                f'{self.rows.name}: does the column "{heading}" hold the correct option ({setting("best", heading)}), '
                f"or whether the choice was right ({setting('correct', heading)})?",
                "ambiguous_column",
            )

    def _yes_or_no(self, trials: pd.DataFrame, role: str, stated: Sequence[str], remedy: str) -> pd.Series:
        codes = set(trials[role])
        meaning = "a reward" if role == "reward" else "a correct choice"
        yes = _stated_yes(codes, stated) if stated else evident_yes(codes)
        if yes is None or (stated and not yes):
            is_answer = role == "correct" and "choice" not in trials
            missed = f"; name one for missed trials with {setting('missed')}" if is_answer else ""
            is_amount = role == "reward" and len(codes) > 4
            missed += f", or as a threshold: {setting(remedy, '>0')}" if is_amount else ""
            rarest = trials[trials[role] == trials[role].value_counts().index[-1]]
            raise UserError(
                f"{self.rows.where(rarest, role)}: the codes are {listing(sorted(codes))}. Which means {meaning}? "
                f"Say it with {setting(remedy, 'CODE')}, once for each such code{missed}.",
                "ambiguous_codes",
            )
        if not (codes <= {"0", "1"} or codes <= {"-1", "1"} or codes <= {"true", "false"}) or stated:
            no = listing(sorted(codes - yes)) or "nothing"
            self.rows.note(
                Note(f"Read {listing(sorted(yes)) or 'nothing'} as {meaning}, and {no} as the opposite.", "codes_read")
            )
        return trials[role].isin(yes).astype(float)

    def _check_unpaid_option(self, trials: pd.DataFrame) -> None:
        """With no best options to hold choices against, a code for missed trials would pass for one more option."""
        options = trials.reward.groupby(trials.choice).agg(["size", "sum"])
        unpaid = options.index[(options["sum"] == 0) & (options["size"] < _MAX_MISSED * len(trials))]
        if len(options) > 2 and len(unpaid):
            self.rows.warnings.append(
                Note(
                    f'The choice "{unpaid[0]}" is rare and never rewarded. If it marks a missed trial, use '
                    f"{setting('missed', unpaid[0])}.",
                    "unpaid_option",
                )
            )

    def _in_order(self, trials: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """The trials sorted by `keys`, once it is sure that those tell them apart."""
        rows = self.rows
        for key in keys:
            if (unplaced := trials[key].isna() & trials.reward.notna()).any():
                raise UserError(
                    f"{rows.where(trials[unplaced], key)} is empty on {unplaced.sum():,} answered trials. Fill it in, "
                    f"or leave them out with {setting('drop', f'{rows.heading(key)}=')}.",
                    "empty_cell",
                )
        trials = trials.dropna(subset=keys)
        if "trial" in keys and (repeated := trials.duplicated(keys)).any():
            first = trials[repeated]
            in_order = (
                f", or use {setting('file_order')} if the rows are in order and the count restarts within a session"
            )
            problem = (
                f"{rows.where(first, 'trial')}: {first.subject.iloc[0]} already has a trial {first.trial.iloc[0]:g}. "
                f"Remove the repeat, or tell sessions apart with {restarts_with(rows, trials, keys)}"
                f"{in_order if trials.duplicated([*keys, 'file']).any() else ''}."
            )
            if not rows.settings.accept_design:
                raise UserError(problem, "repeated_trial")
            rows.warnings.append(Note(problem, "repeated_trial"))
            keys = keys[:-1]
        sizes = trials.subject.value_counts()
        if sizes.max() > MAX_TRIALS_A_PERSON or sizes.max() * len(sizes) > 2 * MAX_TRIALS:
            raise UserError(
                f"{sizes.index[0]} has {sizes.max():,} trials. The limit is {MAX_TRIALS_A_PERSON:,}, and "
                f"{2 * MAX_TRIALS:,} for that number times the number of people. Check {setting('subject')}, or "
                "analyse in parts.",
                "over_limit",
            )
        answers = trials.correct if "correct" in trials else trials.choice
        validate_no_copies(rows, trials.dropna(subset="reward").assign(answer=answers), "answer", "reward")
        return trials.sort_values(keys, key=_natural, kind="stable")


def _lacking(codes: pd.Series) -> pd.Series:
    """Cells without a value. A dash is such a cell beside two other codes; beside one, it is the second code."""
    placeholder = codes.isin(MISSING_NUMBER - {"none"})
    return codes.isna() | codes.isin(NO_ANSWER) | (placeholder & (codes[~placeholder].nunique() > 1))


def _stated_yes(codes: set[str], stated: Sequence[str]) -> set[str]:
    """A stated `>0` stands for every number above 0."""
    limits = [parse_number(code(text.strip()[1:]), ".") for text in stated if text.strip().startswith(">")]
    lowest = min((limit[0] for limit in limits if limit), default=np.inf)
    above = {own for own in codes if (number := parse_number(own, ".")) and number[0] > lowest}
    return above | set(map(code, stated)) & codes


def _as_amounts(codes: pd.Series, rewarded: pd.Series, stated: Sequence[str]) -> pd.Series | None:
    """The outcomes as numbers, if they are amounts and not codes: more than two, of which the highest are rewards."""
    numbers = {own: number[0] for own in codes.unique() if (number := parse_number(own, "."))}
    if not 2 < len(numbers) == codes.nunique():
        return None
    amounts = codes.map(numbers).astype(float)
    is_graded = amounts[rewarded == 1].nunique() > 1 or len(numbers) > 3 or any(">" in text for text in stated)
    is_ordered = not amounts[rewarded == 1].min() <= amounts[rewarded == 0].max()
    return amounts if is_graded and is_ordered else None


def _natural(column: pd.Series) -> pd.Series:
    return column if column.dtype.kind == "f" else column.map({name: natural_order(name) for name in column.unique()})
