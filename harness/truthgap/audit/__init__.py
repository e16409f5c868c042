"""Audit a table whose labels may be wrong. `import truthgap` loads this file, so it imports nothing heavy."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truthgap.audit.run import AuditResult


def audit(
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    ignore: str | Iterable[str] = (),
    verified: Any = None,
    votes: Any = None,
    probabilities: Any = None,
    out: str | Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> "AuditResult":
    """How noisy the labels are, which rows to check, when a network starts to memorise them, and what to train.

    Parameters
    ----------
    X
        A table's path, a DataFrame or an array (rows, columns). It is never changed.
    y
        The labels, as a column's name or a value for every row. Not needed with `votes` or `annotators`.
    groups
        Likewise. Rows of one group, such as a patient's, stay in one fold.
    ignore
        Columns not to learn from.
    verified
        Labels that a person has checked: a column's name, a value for every row (missing where unchecked), the file
        of a review, or a list of names and files.
    votes
        A path or DataFrame with a row for each vote, and the columns `annotator`, `label` and that of `item`.
    probabilities
        Your own model's held-out predictions: a path, DataFrame or array (rows, classes).
    out
        A folder to save the result in. The answers that it has from earlier rounds count too.
    progress
        Is called with a sentence at each step.
    **options
        `review` (how many rows to pick for checking), `skip_unplaced` (go on without answers whose rows are gone),
        `item`, `annotators` (columns of votes), `embedding` (a
        Hugging Face model), `types` (such as `{"zip": "nominal"}`), `compare`, `models`, `save_model`, `recipe`,
        `epochs`, `folds`, `seed`, and the reader's `sheet`, `decimal`, `day_first`, `header` and `guess`.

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
    from truthgap.audit.run import run_audit

    options = {"ignore": [ignore] if isinstance(ignore, str) else list(ignore), **options}
    # The command line's names for the two.
    y, groups = options.pop("label", y), options.pop("group", groups)
    return run_audit(X, y, groups, verified, votes, probabilities, out, progress, options)
