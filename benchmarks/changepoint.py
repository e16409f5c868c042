"""Time the generators, the observers and the whole change-point study.

python benchmarks/changepoint.py [TABLE]
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat

from truthgap.analyses.changepoint.analysis import analyze
from truthgap.analyses.changepoint.data import inputs_at_hand
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.study import Request
from truthgap.datasets.access import data_access
from truthgap.results.figures import house_style

SEQUENCES = 10_000
REPEATS = 3


def report(what: str, work: Callable[[], object]) -> None:
    seconds = sorted(repeat(work, number=1, repeat=REPEATS))
    print(f"{what:<50} {seconds[REPEATS // 2]:6.3f} s  ({seconds[0]:.3f} to {seconds[-1]:.3f})")


def main() -> None:
    settings, access = Settings(), data_access()
    for name, task in settings.tasks.items():
        report(f"generate {SEQUENCES:,} {name} sequences", partial(task.generate, SEQUENCES))
        report("observe them", partial(task.observe, task.generate(SEQUENCES).outcome))
    table = next(iter([*map(Path, sys.argv[1:]), *inputs_at_hand(access)]), None)
    with house_style():
        study = partial(analyze, Request(table, access), settings)
        report(f"the study on {table.name if table else 'simulated learners'}", study)


if __name__ == "__main__":
    main()
