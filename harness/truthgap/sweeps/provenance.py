"""The versions of the code that trains a run."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import truthgap
from truthgap.base.hashing import digest


@cache
def versions() -> dict[str, str]:
    """What a run records, and what a cluster's workers must have in common with the machine that plans the runs.

    `source` tells two states of one release apart, in a checkout and in a wheel alike.
    """
    package = Path(truthgap.__file__).parent
    files = sorted(package.rglob("*.py"), key=lambda file: file.relative_to(package).parts)
    source = digest([file.read_text(encoding="utf-8") for file in files])[:12]
    return {"version": truthgap.__version__, "torch": version("torch").partition("+")[0], "source": source}
