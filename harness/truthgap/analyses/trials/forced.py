"""Forced trials, on which the task chose. They teach, and are not scored."""

import re

import pandas as pd

from truthgap.analyses.trials.filters import matching
from truthgap.analyses.trials.rows import TrialRows
from truthgap.analyses.trials.vocabulary import FORCED, FREE, as_codes, code, evident_yes
from truthgap.base.errors import Note, UserError, listing, setting

_PLAINLY_FORCED = re.compile(r"(is.?)?forced(.?(choice|trial))?", re.IGNORECASE)
_FREE = re.compile(r"(is.?)?free(.?(choice|trial))?", re.IGNORECASE)


def find_forced(rows: TrialRows, named: str | None) -> pd.Series:
    """Which rows of the frame are forced. `named` is `COLUMN` or `COLUMN=A,B`; without it, a plain name will do."""
    name, _, value = (named or _unnamed(rows) or "").partition("=")
    _note_dropped(rows)
    if not name:
        return pd.Series(False, index=rows.frame.index)
    words = rows.cells(name)[rows.frame.index]
    cells = as_codes(words)
    codes = set(cells.dropna())
    marks = _evident(name, codes)
    if value:
        marks = {own for part in value.split(",") for own in cells[matching(words, part)].dropna()}
    if marks is None or (value and not marks):
        raise UserError(
            f'The column "{name}" holds {listing(sorted(codes))}. Which marks a forced trial? Say it with '
            f"{setting('forced', f'{name}=VALUE')}; several values are separated by commas.",
            "ambiguous_codes",
        )
    forced = cells.isin(marks)
    if forced.all():
        raise UserError(f'"{name}" marks every trial as forced. Check {setting("forced")}.', "too_few_trials")
    if forced.any():
        said = (
            f'{forced.sum():,} trials where "{name}" is {listing(sorted(marks))} are forced, and not scored as choices.'
        )
        rows.note(Note(said, "forced_trials", column=name))
    return forced


def fill_truth(trials: pd.DataFrame) -> None:
    """Tasks often leave a forced trial's truth empty. It is then that of the person's last trial that has one."""

    def carried(values: pd.Series, known: pd.Series) -> pd.Series:
        sitting = [trials.subject, trials.session]
        return values.where(known).groupby(sitting).ffill().groupby(sitting).bfill()

    if "best" in trials:
        trials["best"] = trials.best.fillna(carried(trials.best, trials.best.notna()).where(trials.forced))
    if "choice" in trials and "correct" in trials and trials.correct.nunique() == 2:
        known = trials.correct.notna() & trials.choice.notna()
        last, (one, other) = carried(trials.correct, known), trials.correct.dropna().unique()
        implied = last.where(trials.choice == carried(trials.choice, known), last.map({one: other, other: one}))
        trials["correct"] = trials.correct.fillna(implied.where(trials.forced))


def _saying_forced(codes: set[str]) -> set[str]:
    return {own for own in codes if own.partition(" ")[0] in FORCED}


def _evident(name: str, codes: set[str]) -> set[str] | None:
    if forced := _saying_forced(codes):
        return forced
    if codes & FREE:
        return codes - FREE
    yes = evident_yes(codes)
    return codes - yes if yes is not None and _FREE.fullmatch(name) else yes


def _unnamed(rows: TrialRows) -> str | None:
    """A column that is plainly called so. One that only looks so is asked about."""
    for name, own in rows.labels.items():
        codes = set(map(code, own.dropna().unique()))
        if len(codes) + own.isna().any() < 2:
            continue
        if _PLAINLY_FORCED.fullmatch(name):
            return name
        if (
            any(word in name.casefold() for word in ("forced", "instructed"))
            or _FREE.fullmatch(name)
            or _saying_forced(codes)
        ):
            answer = name if _evident(name, codes) else f"{name}=VALUE"
            rows.warnings.append(
                Note(
                    f'The column "{name}" ({listing(sorted(codes), 4)}) seems to mark forced trials, which would count '
                    f"as choices. If so, use {setting('forced', answer)}.",
                    "forced_trials",
                    column=name,
                )
            )
    return None


def _note_dropped(rows: TrialRows) -> None:
    for name in (name for name in (*rows.settings.drop, *rows.settings.keep) if _PLAINLY_FORCED.fullmatch(name)):
        said = f"No model learns from forced trials that are left out. Use {setting('forced', name)} instead."
        rows.note(Note(said, "forced_dropped", column=name))
