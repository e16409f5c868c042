"""Whether outcomes fit their choices, or were saved in another row or coded the other way.

Each fault has its evidence as a log likelihood ratio. That is weighed for everyone together, then for each person,
session, folder and group, since a fault in a few people's files hides among the others'.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import xlogy

from truthgap.analyses.trials.rows import TrialRows
from truthgap.analyses.trials.vocabulary import evident_yes
from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.io import natural_order

Floats = NDArray[np.float64]
Groups = NDArray[np.intp]  # each row's, from 0
Evidence = Callable[[Groups], Floats]  # of a fault, in each group

MIN_EVIDENCE = 5.0  # odds of about 150 to 1; each further person or group that is searched raises it
MIN_TO_DOUBT = 40  # trials
_SESSION_KEYS = ["subject", "file", "condition", "session"]


def check_row(rows: TrialRows, trials: pd.DataFrame, answered: pd.Series, blank: pd.Series, *, taken_from: str) -> None:
    """Ask whether outcomes belong to another row's choice. `taken_from` is the row that they were read from."""
    ways = {
        "next": [(-1, "were in their own rows already", "same")],
        "previous": [(1, "were in their own rows already", "same")],
        "same": [(1, "were saved a row late", "next"), (-1, "were saved a row early", "previous")],
    }
    for step, cause, row in ways[taken_from]:
        # Empty cells are evidence only as the file has them: moving the outcomes makes more.
        evidence = other_row(trials, answered, blank if row == "next" else None, step=step)
        everyone, names = _affected(rows, trials, evidence)
        if everyone:
            said = f"Outcomes fit a neighbouring choice better than their own, as if they {cause}."
            rows.warnings.append(Note(f"{said} If so, use {setting('reward_row', row)}.", "late_outcomes"))
            return
        if names:
            said = (
                f"For some people, outcomes fit a neighbouring choice better than their own: {listing(names, 8)}. "
                f"If theirs {cause}, in all their sessions or in one, mend their rows."
            )
            rows.warnings.append(Note(said, "late_outcomes", names=names))
            return


def other_row(trials: pd.DataFrame, answered: pd.Series, blank: pd.Series | None, *, step: int = 1) -> Evidence:
    """An outcome follows from its own choice and steers the next. Saved in another row, it does both one row off.

    The evidence is for the row `step` further on. `blank` marks the rows without an outcome, which tell of late ones.
    """
    sitting = trials.groupby(["file", "subject"], dropna=False).ngroup()
    following = trials.groupby(sitting).shift(-1)
    if "trial" in trials:  # rows that are not in the order of their trials are no neighbours
        following = following.mask(following.trial < trials.trial)
    other = following.reward if step == 1 else trials.reward.groupby(sitting).shift()
    by_choices = _fit_to_choices(trials, following, other)
    if blank is None:
        return by_choices
    by_blanks = _fit_of_blanks(sitting, answered, blank)
    return lambda groups: by_choices(groups) + np.bincount(groups, by_blanks)


def _fit_to_choices(trials: pd.DataFrame, following: pd.DataFrame, other: pd.Series) -> Evidence:
    """How much better the `other` outcome than a trial's own goes with being correct and with choosing so again."""
    correct = trials.correct if "correct" in trials else pd.Series(0.0, index=trials.index)
    if "choice" in trials:
        stays = (following.choice == trials.choice).astype(float).where(following.choice.notna())
    elif "best" in trials:  # of two options
        stays = ((following.correct == correct) == (following.best == trials.best)).astype(float)
        stays = stays.where(following.correct.notna())
    else:
        stays = pd.Series(np.nan, index=trials.index)
    stays = stays.where(following.forced.eq(False)).fillna(0.5)
    known = (trials.reward.notna() & other.notna() & correct.notna()).to_numpy()
    kinds = (3 * correct + 2 * stays).to_numpy()[known].astype(np.intp)
    merit = (correct + stays).to_numpy()[known]

    def evidence(groups: Groups) -> Floats:
        n_groups, members = groups.max() + 1, groups[known]
        own_fit, own_sign = _dependence(trials.reward.to_numpy()[known], kinds, merit, members, n_groups)
        other_fit, other_sign = _dependence(other.to_numpy()[known], kinds, merit, members, n_groups)
        # In a task that baits the option left behind, switching brings a reward: no outcome of its own does that.
        return np.where(other_sign > np.maximum(own_sign, 0), other_fit, 0) - own_fit

    return evidence


def _fit_of_blanks(sitting: pd.Series, answered: pd.Series, blank: pd.Series) -> Floats:
    """Each row's evidence from empty cells. Late outcomes leave one in the first row and after each missed trial.

    An answer without an outcome is taken to happen once a sitting by chance, or as often as it is seen to.
    """
    next_is_blank = blank.groupby(sitting).shift(-1, fill_value=False)
    unpaid, otherwise_unpaid = answered & blank, answered & next_is_blank
    starts_unpaid = unpaid.groupby(sitting).transform("first")
    is_left_over = starts_unpaid & ~sitting.duplicated(keep="last") & ~answered & ~blank
    n_anyway = np.minimum(*(own.groupby(sitting).transform("sum") for own in (unpaid, otherwise_unpaid)))
    surprise = np.log(sitting.groupby(sitting).transform("size") / (1 + n_anyway))
    explained = unpaid.astype(int) - otherwise_unpaid.astype(int) + is_left_over.astype(int)
    return (explained * surprise).to_numpy()


def check_pay(rows: TrialRows, trials: pd.DataFrame) -> None:
    """The best option must pay more than the others. `trials` are the answered ones."""
    right, wrong = trials.reward[trials.correct == 1], trials.reward[trials.correct == 0]
    rates = f"{right.mean():.0%} against {wrong.mean():.0%}"
    if _best_is_accuracy(trials, right.mean() - wrong.mean()):
        heading = rows.heading("best")
        said = (
            f'Rewards follow "{heading}" itself more than they follow choosing it ({rates} for correct and wrong '
            f"choices). Does it say whether the choice was right? Then use {setting('correct', heading)} in place of "
            f"{setting('best')}."
        )
        rows.warnings.append(Note(said, "best_is_accuracy"))
        return
    reward, correct = trials.reward.to_numpy(), trials.correct.to_numpy()

    def evidence(groups: Groups) -> Floats:
        fit, sign = _dependence(reward, correct.astype(np.intp), correct, groups, groups.max() + 1)
        return np.where(sign < 0, fit, 0)

    everyone, names = _affected(rows, trials, evidence)
    if everyone:
        said = (
            f"Correct choices are rewarded less often than wrong ones ({rates}), so a coding looks swapped. Which code "
            f"means a reward ({setting('rewarded', 'CODE')})? If that is right, pair choices with best options by "
            f"{setting('option', 'CHOICE=BEST')}."
        )
        if not rows.settings.accept_design:
            raise UserError(f"{rows.name}: {said}", "swapped_coding")
        rows.warnings.append(Note(said, "swapped_coding"))
    elif names:
        said = (
            f"For some people, wrong choices are rewarded more often than correct ones: {listing(names, 8)}. "
            "If their outcomes or options are coded the other way, mend their rows."
        )
        rows.warnings.append(Note(said, "swapped_coding", names=names))
    elif _pays_alike(right, wrong):
        said = (
            f"Correct choices pay no better than wrong ones ({rates}). Check that {setting('best')} or "
            f"{setting('correct')} names the right column, and that {setting('reward')} is of the same trial."
        )
        rows.warnings.append(Note(said, "best_does_not_pay"))


def _best_is_accuracy(trials: pd.DataFrame, lead: float) -> bool:
    if "best" not in trials or trials.best.nunique() != 2 or len(trials) < MIN_TO_DOUBT:
        return False
    as_flag = trials.reward.groupby(trials.best).mean().diff().abs().iloc[-1]
    return bool(as_flag > abs(lead) + 0.2 and evident_yes(set(trials.best)))


def _pays_alike(right: pd.Series, wrong: pd.Series) -> bool:
    if min(len(right), len(wrong)) < MIN_TO_DOUBT:
        return False
    error = np.sqrt(right.var() / len(right) + wrong.var() / len(wrong))
    lead = right.mean() - wrong.mean()
    return bool(lead < 2 * error and lead + 2 * error < 0.2)  # even a 60/40 task leads by 0.2


def _dependence(reward: Floats, kinds: Groups, merit: Floats, groups: Groups, n_groups: int) -> tuple[Floats, Floats]:
    """In each group, the log likelihood gained by a reward rate for each kind of trial; and the reward's direction.

    The direction is the sum of products with `merit`, about their means.
    """
    n_kinds = kinds.max(initial=0) + 1

    def totals(values: Floats | None) -> Floats:
        sums = np.bincount(groups * n_kinds + kinds, values, n_groups * n_kinds)
        return sums.reshape(n_groups, n_kinds).astype(float)

    def log_likelihood(won: Floats, n: Floats) -> Floats:
        return xlogy(won, won) + xlogy(n - won, n - won) - xlogy(n, n)

    won, n = totals(reward), totals(None)
    all_won, size = won.sum(axis=1), n.sum(axis=1)
    gain = log_likelihood(won, n).sum(axis=1) - log_likelihood(all_won, size)
    direction = totals(reward * merit).sum(axis=1) - all_won * totals(merit).sum(axis=1) / size.clip(min=1)
    return gain, direction


def _affected(rows: TrialRows, trials: pd.DataFrame, evidence: Evidence) -> tuple[bool, list[str]]:
    """Whether the trials as a whole show the fault and, if not, who does: in a session, alone or with others."""
    if evidence(np.zeros(len(trials), dtype=np.intp))[0] > MIN_EVIDENCE:
        return True, []
    folders = trials.file.map(dict(enumerate(file.facts["folder"] for file in rows.files)))
    labels = (own[trials.index] for own in rows.labels.values())
    of_people = [own for own in labels if own.groupby(trials.subject).nunique().max() == 1]
    groupings = [pd.factorize(own, use_na_sentinel=False)[0] for own in (trials.subject, folders, *of_people)]
    sessions = trials.groupby(list(trials.columns.intersection(_SESSION_KEYS)), dropna=False).ngroup().to_numpy()
    if sessions.max() > groupings[0].max():
        groupings.append(sessions)
    enough = MIN_EVIDENCE + np.log(sum(groups.max() + 1 for groups in groupings))
    is_affected = np.any([(evidence(groups) > enough)[groups] for groups in groupings], axis=0)
    return False, sorted(trials.subject[is_affected].dropna().unique(), key=natural_order)
