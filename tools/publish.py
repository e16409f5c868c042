"""Make the leaderboard's published results again: `make published`.

It trains whatever the store lacks, so it continues where it was stopped, and after a change to one recipe it trains
only that one. Give it a store whose runs this machine trained.
"""

import argparse
import sys
from datetime import date

from truthgap.base.progress import as_meter
from truthgap.datasets.access import data_access
from truthgap.store.connection import Store
from truthgap.sweeps.config import LeaderboardConfig, read_config
from truthgap.sweeps.hardware import Hardware, describe_machine
from truthgap.sweeps.leaderboard.plan import CHOSEN_BY, load_field, make_methods, plan_method_runs, plan_tasks
from truthgap.sweeps.leaderboard.published import FILE, Published
from truthgap.sweeps.plan import describe_failures
from truthgap.sweeps.runner import open_runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a mirror of the data")
    parser.add_argument("--store")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()

    config, base = read_config(LeaderboardConfig, "leaderboard", {})
    progress = as_meter(lambda line: print(line, file=sys.stderr))
    datasets, _, missing = load_field(config, base, data_access(options.data), progress)
    if missing:
        sys.exit(f"Every dataset is needed. {missing[0]}")
    methods = make_methods(config, base)
    tasks = plan_tasks(config, datasets, methods)
    runs = [run for method in methods for run in plan_method_runs(config, tasks, method)]
    with open_runner(Store(options.store), config.name, datasets, Hardware(options.workers), progress) as runner:
        runner.complete(runs, apart=True, needs=CHOSEN_BY)
    if runner.failures:
        sys.exit(f"Failed: {describe_failures(runner.failures)}")

    # With these, the tests plan the same runs where they have no data.
    described = {
        task.dataset.name: {
            "hash": task.dataset.content_hash,
            "n_classes": len(task.dataset.classes),
            "wrong": task.noise.rate if task.noise.type == "natural" else None,
        }
        for task in tasks
    }
    results = {run.hash: stored.metrics for run in runs if (stored := runner.stored(run))}
    Published(results, {"machine": describe_machine(), "date": str(date.today()), "datasets": described}).write()
    print(f"{FILE} has {len(results):,} runs.")


if __name__ == "__main__":
    main()
