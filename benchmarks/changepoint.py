"""Time the generators, the observers and the whole change-point study.

python benchmarks/changepoint.py [TABLE]
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat

from truthgap.analyses import changepoint
from truthgap.analyses.figures import house_style
from truthgap.analyses.study import Request
from truthgap.datasets.access import data_access

SEQUENCES = 10_000
REPEATS = 3


def report(what: str, work: Callable[[], object]) -> None:
    seconds = sorted(repeat(work, number=1, repeat=REPEATS))
    print(f"{what:<50} {seconds[REPEATS // 2]:6.3f} s  ({seconds[0]:.3f} to {seconds[-1]:.3f})")


def main() -> None:
    settings, access = changepoint.Settings(), data_access()
    for name, task in settings.tasks.items():
        report(f"generate {SEQUENCES:,} {name} sequences", partial(task.generate, SEQUENCES))
        report("observe them", partial(task.observe, task.generate(SEQUENCES).outcome))
    table = next(iter([*map(Path, sys.argv[1:]), *changepoint.inputs_at_hand(access)]), None)
    with house_style():
        study = partial(changepoint.analyze, Request(table, access), settings)
        report(f"the study on {table.name if table else 'simulated learners'}", study)


if __name__ == "__main__":
    main()
