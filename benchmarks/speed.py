"""The speed targets, each as a ratio of CPU times measured in this run, tracking included.

A run is held against plain Lightning, and the writer against MLflow's client, on one core with start-up left out.
`--against` adds the whole of `make sweep`, which takes the first release 10 to 30 CPU minutes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import pandas as pd
import torch
from peak import multiply_accumulates_a_second
from plain import plain_run
from threadpoolctl import threadpool_limits
from whole_sweep import against, checked_out

from truthgap import RobustClassifier
from truthgap.base.hashing import digest, generator
from truthgap.base.progress import ProgressMeter
from truthgap.cli.printing import print_frame, say
from truthgap.datasets.access import data_access
from truthgap.datasets.noise import Noise
from truthgap.datasets.openml import load_openml
from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner
from truthgap.models.recipes import load_recipe
from truthgap.models.training import one_quiet_core
from truthgap.results.record import CURVES, Record
from truthgap.store.connection import Store
from truthgap.store.writing import write_stack
from truthgap.sweeps.config import SweepConfig, read_config
from truthgap.sweeps.hardware import Hardware
from truthgap.sweeps.plan import Run
from truthgap.sweeps.runner import open_runner
from truthgap.sweeps.train import NoisyView, SeedView

NOISE = Noise("symmetric", 0.4)
EPOCHS = 50
SEGMENT, SMALL, WIDE, LARGE = 36, 59, 1468, 6
OWN_LOSS = """
import torch

def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")
"""
_fresh_seeds = count()


def cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def swept(store, dataset, recipe, n_runs, engine="compiled", epochs=EPOCHS):
    """CPU seconds a run of what a sweep does once its data is loaded: plan, split, noise, train, score and write."""
    start = time.process_time()
    runs = [Run(dataset.name, dataset.content_hash, recipe, NOISE, next(_fresh_seeds), epochs) for _ in range(n_runs)]
    hardware = Hardware(workers=1, engine=engine)
    with open_runner(store, f"from seed {runs[0].seed}", [dataset], hardware, ProgressMeter()) as runner:
        runner.complete(runs)
        assert runner.n_trained == n_runs, runner.failures
    return (time.process_time() - start) / n_runs


def against_plain(store, dataset, name, sizes, turns):
    """For each number of runs trained together, (plain, ours). In turns, so that a change of load falls on both."""
    recipe, view = load_recipe(name), NoisyView(SeedView(dataset, 0), NOISE)
    times = [
        (cpu_seconds(plain_run, name, view, store.uri), *(swept(store, dataset, recipe, n_runs) for n_runs in sizes))
        for _ in range(turns)
    ]
    plain, *ours = map(median, zip(*times, strict=True))
    say(f"{dataset.name}, {name}: {plain / ours[0]:.1f} times less CPU")
    return [(plain, each) for each in ours]


def own_loss(folder):
    Path(folder, "own_loss.py").write_text(OWN_LOSS)
    return load_recipe("dense", {"rule": "own_loss.py:loss"}, Path(folder))


def own_against_shipped(store, dataset, folder, n_runs, turns):
    """CPU seconds a run of cross-entropy, in turns: (shipped, from a user's file)."""
    recipes = load_recipe("dense"), own_loss(folder)
    times = [[swept(store, dataset, recipe, n_runs) for recipe in recipes] for _ in range(turns)]
    return tuple(map(median, zip(*times, strict=True)))


def predict_against_import(dataset, folder, turns):
    """CPU seconds of two commands, in turns: (`import torch`, `truthgap predict` with a saved `auto`)."""
    model, rows, out = (Path(folder, name) for name in ("auto.npz", "rows.csv", "predictions.csv"))
    table = pd.DataFrame(dataset.features, columns=dataset.feature_names)
    table.to_csv(rows, index=False)
    RobustClassifier("auto").fit(table, dataset.true).save(model)
    commands = ["-c", "import torch"], ["-m", "truthgap", "predict", model, rows, "--out", out]
    times = [[command_seconds(command) for command in commands] for _ in range(turns)]
    return tuple(map(median, zip(*times, strict=True)))


def command_seconds(arguments):
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def simulated_stack(template, first, size=30):
    """Runs with a real one's settings and tags, and random results, over 30 datasets and 3 recipes."""
    rng = generator(first)
    for number in range(first, first + size):
        recipe = ("dense", "sparse_residual", "sparse_residual_wide")[number // 30 % 3]
        params = {**template.params, "dataset": f"simulated {number % 30}", "variant": recipe, "seed": number // 90}
        results = {name: rng.random() for name in template.metrics if name not in (*CURVES, "t_star_censored")}
        tags = {key: value for key, value in template.tags.items() if key.startswith("truthgap.")}
        yield Record("simulated", digest(number), params, results, {name: rng.random(50) for name in CURVES}, tags)


def writers(store, turns=3):
    """CPU seconds a run, in batches of 30: (through the client, in one transaction)."""
    template = store.search(list(store.experiments().values()), kind="run")[0]
    by_client, experiment, times = Store(store.folder), store.experiment("written"), []
    by_client.database = None
    for turn in range(turns):
        batches = [list(simulated_stack(template, 60 * turn + first)) for first in (0, 30)]
        pairs = zip((by_client, store), batches, strict=True)
        times.append([cpu_seconds(write_stack, own, experiment, batch) / len(batch) for own, batch in pairs])
    return tuple(map(median, zip(*times, strict=True)))


def shares_of_peak(dataset, name, peak, whole_run):
    """Of the products that a run needs: in its training steps, in its scoring, and over its whole time."""
    view = NoisyView(SeedView(dataset, 0), NOISE)
    rows, recipe = Rows([view.split.train.features]), load_recipe(name)
    stack = build_learner([Member(recipe, (), view.told)], rows.pool.shape[1], len(dataset.classes), "compiled")
    with one_quiet_core():
        stack.start(rows, [view.given], EPOCHS)
        times = [(cpu_seconds(stack.train_epoch, n + 1), cpu_seconds(stack.logits, rows)) for n in range(EPOCHS)]
    training, scoring = map(median, zip(*times, strict=True))
    # A weight costs a product forward, one for its gradient and, but in the first layer, one for its input's.
    macs, first = stack.size()["macs"], next(stack.networks.parameters())[0].numel()
    n_train, n_val = len(view.given), len(view.val_given)
    trained = recipe.n_networks * (3 * macs - first) * n_train
    return {
        "steps": trained / training / peak,
        "scoring": macs * n_train / scoring / peak,
        "whole run": EPOCHS * (trained + macs * (n_train + n_val)) / whole_run / peak,
    }


def more_runs(store, datasets, folder):
    """Stacks of 12 by each engine."""
    names = [name for name in read_config(SweepConfig, "methods", {})[0].models if name != "dense"]
    cases = [(key, "dense", load_recipe("dense")) for key in (SEGMENT, SMALL, LARGE)]
    cases += [(SEGMENT, name, load_recipe(name)) for name in (*names, "elr", "mixup", "volminnet", "dividemix")]
    cases += [(SEGMENT, "dense with a user's loss", own_loss(folder))]
    for key, name, recipe in cases:
        ours, by_torch = (swept(store, datasets[key], recipe, 12, engine) for engine in ("compiled", "torch"))
        say(f"{datasets[key].name}, {name}: {by_torch / ours:.1f} times less CPU than the torch engine")
        yield {
            "dataset": datasets[key].name,
            "recipe": name,
            "compiled": ours,
            "torch": by_torch,
            "ratio": by_torch / ours,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--against", metavar="VERSION", help="a git revision or a checkout's folder, such as 06788f0")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="sweep every Nth dataset for --against")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the two stores of --against")
    parser.add_argument("--full", action="store_true", help="both engines on more recipes and datasets")
    parser.add_argument("--turns", type=int, default=3, help="of which a run's time is the median")
    given = parser.parse_args()
    torch.set_num_threads(1)
    keys = (SEGMENT, WIDE, *((SMALL, LARGE) if given.full else ()))
    datasets = {key: load_openml(key, data_access(given.data), 10_000) for key in keys}
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        old = given.against and checked_out(given.against, folder)
        store, segment = Store(Path(folder, "store")), datasets[SEGMENT]
        store.experiment("plain")
        plain_run("dense", NoisyView(SeedView(segment, 0), NOISE), store.uri, epochs=1)
        swept(store, segment, load_recipe("dense"), 2, epochs=1)

        rows = {}
        if old:
            seconds = against(old, given.data, given.keep or Path(folder), given.every)
            part = f", one dataset in {given.every}" * (given.every > 1)
            rows[f"make sweep{part}, against {given.against}"] = (*seconds, 2.5)
        alone, stacked = against_plain(store, segment, "dense", (1, 50), given.turns)
        (wide,) = against_plain(store, datasets[WIDE], "dense", (12,), given.turns)
        rows |= {
            "dense on segment, against plain Lightning": (*stacked, 40),
            "the same, one run alone": (*alone, 20),
            "the wide cnae-9": (*wide, 7),
            "writing a run, against the client": (*writers(store), 6),
        }
        costs = {
            f"a user's loss, against the same shipped, {size} together": (
                *own_against_shipped(store, segment, folder, size, given.turns),
                limit,
            )
            for size, limit in ((12, 2), (4, None))
        }
        costs["predict with auto, against import torch"] = (*predict_against_import(segment, folder, given.turns), 2)
        peak = multiply_accumulates_a_second()
        shares = [
            {"dataset": datasets[key].name, **shares_of_peak(datasets[key], "dense", peak, seconds)}
            for key, (_, seconds) in ((SEGMENT, stacked), (WIDE, wide))
        ]
        print_frame(pd.DataFrame(shares), f"Dense's share of this core's peak, {2e-9 * peak:.0f} GFLOP/s")
        if given.full:
            print_frame(pd.DataFrame(more_runs(store, datasets, folder)), "CPU seconds a run, in stacks of 12")
    table = pd.DataFrame(
        {"measure": name, "other": other, "truthgap": ours, "ratio": other / ours, "target": target}
        for name, (other, ours, target) in rows.items()
    )
    print_frame(table, "CPU seconds: times less than the other")
    table = pd.DataFrame(
        {"measure": name, "other": other, "this": this, "ratio": this / other, "limit": limit}
        for name, (other, this, limit) in costs.items()
    )
    print_frame(table, "CPU seconds: times as much as the other")


if __name__ == "__main__":
    main()
