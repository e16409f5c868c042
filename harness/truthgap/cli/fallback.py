"""A first sweep or search goes on with scikit-learn's own datasets when OpenML's are not to be had."""

from collections.abc import Callable
from typing import Any, TypeVar

from truthgap.cli.flags import in_flags
from truthgap.cli.printing import stderr

# The shipped configs that a new user runs first, and the experiment that takes the place of each.
FIRST_RUNS = {"methods": "bundled", "alpha": "alpha_bundled"}

Result = TypeVar("Result")


def or_bundled(run: Callable[..., Result], config: str, **arguments: Any) -> Result:
    """`run(config, **arguments)`. A user's own choice of datasets is never replaced."""
    from truthgap.datasets.retry import Unavailable

    try:
        return run(config, **arguments)
    except Unavailable as error:
        if config not in FIRST_RUNS or "datasets" in arguments:
            raise
        cause = in_flags(str(error))
    name = f"{arguments['name']}_bundled" if "name" in arguments else FIRST_RUNS[config]
    instead = f'using scikit-learn\'s four bundled datasets instead, in the experiment "{name}".'
    stderr.print(f"{cause}\nNeither OpenML nor a mirror is available: {instead}", style="yellow", soft_wrap=True)
    return run(config, **arguments | {"datasets": ["bundled"], "name": name})
