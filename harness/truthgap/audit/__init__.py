"""Audit a table whose labels may be wrong. `import truthgap` loads this file, so it imports nothing heavy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from truthgap.base.progress import Progress, silent

if TYPE_CHECKING:
    from truthgap.audit.run import AuditResult


def audit(
    X: Any = None, y: Any = None, *, out: str | Path | None = None, progress: Progress = silent, **settings: Any
) -> "AuditResult":
    """Which rows to check, how noisy the checks show the labels to be, when a network memorises, and what to train.

    Parameters
    ----------
    X
        A table's path, a DataFrame or an array (rows, columns). It is never changed. Not needed with `dynamics`.
    y
        The labels, as a column's name or a value for every row. Not needed with `votes` or `annotators`.
    out
        A folder to save the result in. The answers that it has from earlier rounds count too.
    progress
        Is called with a sentence at each step, which in a long audit ends with the time left.
    **settings
        Any flag of `truthgap audit`, such as `review=200`, `ignore=["id"]` or `types={"zip": "nominal"}`. `groups` and
        `verified` also take a value for every row, `votes` and `dynamics` a DataFrame, and `probabilities` a
        DataFrame or an array.

    Returns
    -------
    AuditResult
        It prints as its findings.

    Examples
    --------
    >>> first = truthgap.audit(trees, "species", review=50)  # doctest: +SKIP
    >>> trees.loc[first.review.index, "checked"] = look_up(first.review)  # doctest: +SKIP
    >>> truthgap.audit(trees, "species", verified="checked").corrected  # doctest: +SKIP
    """
    from truthgap.audit.countdown import Countdown, guess_size
    from truthgap.audit.settings import AuditSettings
    from truthgap.base.config import validate
    from truthgap.base.settings import from_keywords

    keywords = {"label": y} | settings
    if X is None:
        from truthgap.audit.dynamics import as_own_table

        X, keywords = as_own_table(keywords)
    chosen = validate(AuditSettings, from_keywords(AuditSettings, keywords), "audit")
    countdown = Countdown(progress, chosen, guess_size(X))
    countdown.start("reading", "Reading the table.")  # before the seconds that the rest takes to load

    from truthgap.audit.run import run_audit

    return run_audit(X, chosen, out, countdown)
