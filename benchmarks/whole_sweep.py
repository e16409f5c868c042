"""`make sweep` by this code and by an earlier version: what each costs, and whether their results agree."""

import io
import os
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

import truthgap
from truthgap.base.config import find, read_yaml
from truthgap.cli.printing import print_frame
from truthgap.datasets.sources import SUITES

RESULTS = ("test_acc", "test_acc_best", "val_acc", "aug_norm", "t_star")


def checked_out(version, scratch):
    """The folder of the package: in the checkout at a path, or in a copy of a git revision."""
    if not Path(version).is_dir():
        archive = subprocess.run(["git", "archive", version], cwd=Path(__file__).parents[1], capture_output=True)
        if archive.returncode:
            sys.exit(f"{version} is neither a folder nor a git revision.")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(version := Path(scratch, "checkout"), filter="data")
    if not Path(version, "harness", "truthgap").is_dir():
        sys.exit(f"{version} is not a checkout of truthgap.")
    return Path(version, "harness").resolve()


def flags_for_every(nth):
    """A part of the sweep trains in one process, or the start-up of workers would weigh more than in the whole."""
    datasets = read_yaml(find(SUITES, "openml30", "suite", Path()))["datasets"]
    return [] if nth == 1 else ["--workers=1", *(f"--datasets={name}" for name in datasets[::nth])]


def against(old, data, folder, every=1):
    """Prints both comparisons, and returns the CPU seconds of the old package and of this one."""
    stores = [Path(folder, name).resolve() for name in ("old", "new")]
    if any(store.exists() for store in stores):
        sys.exit(f"{folder} already holds a sweep, which would not be trained again.")
    packages = old, Path(truthgap.__file__).parents[1]
    flags = flags_for_every(every) + (["--data", str(data.resolve())] if data else [])
    costs = pd.DataFrame(cost_of_sweep(package, store, flags) for package, store in zip(packages, stores, strict=True))
    print_frame(costs.assign(code=["old", "this"]), "make sweep")
    print_frame(
        pd.DataFrame(agreement(*stores)), "This code's results minus the old's; ± a standard error over datasets"
    )
    return costs["CPU seconds"].tolist()


def cost_of_sweep(package, store, flags):
    """Of all its processes together, start-up included."""
    command = [sys.executable, "-m", "truthgap", "sweep", "methods", "--store", str(store), *flags]
    own, before, peak = {**os.environ, "PYTHONPATH": str(package)}, os.times(), 0
    store.mkdir(parents=True)
    with psutil.Popen(command, env=own, cwd=store, stdout=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (sweep, *sweep.children(recursive=True))))
            time.sleep(1)
    if sweep.returncode:
        sys.exit(f"The sweep with {package} failed.")
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return {"CPU seconds": seconds, "minutes": (after.elapsed - before.elapsed) / 60, "peak GB": peak / 1e9}


def agreement(*stores):
    """For each result, how far the same run differs between the stores, beside how far it does between seeds."""
    old, new = (
        truthgap.load_runs("methods", store=store).set_index(["dataset", "variant", "run_hash"]).sort_index()
        for store in stores
    )
    if not old.index.equals(new.index):
        sys.exit("The two sweeps have different runs or hashes.")
    for name in RESULTS:
        differences = new[name] - old[name]
        of_datasets = differences.groupby("dataset").mean()
        yield {
            "result": name,
            "equal runs": f"{(differences.abs() < 1e-9).sum()} of {len(differences)}",
            "mean difference": f"{of_datasets.mean():+.5f} ± {of_datasets.sem():.5f}",
            # Both as the standard deviation of one run.
            "between codes": f"{(differences.pow(2).mean() / 2) ** 0.5:.4f}",
            "between seeds": f"{old[name].groupby(['dataset', 'variant']).var().mean() ** 0.5:.4f}",
        }
