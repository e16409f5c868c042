"""A user's code harms only its own runs, other users of the machine get nothing, and nothing is passed over."""

import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from refusals import refused
from toys import blobs, config

import truthgap
from truthgap.base.parallel import Pool
from truthgap.models.recipes import load_recipe
from truthgap.sweeps.hardware import versions

CODE = """
import random, sys
import numpy as np
import torch
import truthgap
from sklearn.dummy import DummyClassifier

torch.manual_seed(1)

class Plain(truthgap.Rule):
    def loss(self, logits, batch):
        return torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none")

class Writes(Plain):
    def start(self, setup):
        setup.features[:] = 0

class WritesInTorch(Plain):
    def start(self, setup):
        torch.from_numpy(setup.features).zero_()

class WritesLate(Plain):
    def start(self, setup):
        self.features = setup.features

    def after_epoch(self, logits, epoch):
        torch.from_numpy(self.features).zero_()

class Scales(DummyClassifier):
    def fit(self, X, y):
        X *= 0
        return super().fit(X, y)

class Fails(Plain):
    def __init__(self, at=3):
        self.at = at

    def after_epoch(self, logits, epoch):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        if epoch == self.at:
            raise RuntimeError("planted")

class Exits(torch.nn.Linear):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return super().forward(x) if self.steps < 8 else sys.exit(0)
"""


@pytest.fixture(autouse=True)
def _own_code(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    "settings", [{"rule": "mine.py:Writes"}, {"rule": "mine.py:WritesInTorch"}, {"estimator": "mine.py:Scales"}]
)
def test_check_recipe_catches_a_write(settings):
    with pytest.raises(AssertionError, match="writes to"):
        truthgap.check_recipe("dense", settings)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_write_or_a_failure_costs_no_other_run(store):
    Path("fails.yaml").write_text("rule: mine.py:Fails")
    models = ["fails.yaml", {"name": "fails.yaml", "at": 99}, {"name": "late", "rule": "mine.py:WritesLate"}]
    models.append({"name": "exits", "architecture": "mine.py:Exits"})
    result = truthgap.sweep(config(models=["dense", *models]), engine="torch", workers=1)
    accuracies = result.runs.groupby("variant")["test_acc"].apply(list).to_dict()
    assert accuracies == dict.fromkeys(["dense", "late", "fails at=99"], accuracies["dense"])
    assert [word in result.failures[f"iris ({name})"] for name, word in (("fails", "planted"), ("exits", "Exit"))] == [
        True
    ] * 2


def test_the_callers_random_state_is_left_alone(monkeypatch):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    table, before, seeded = blobs(), state(), []
    truthgap.RobustClassifier(settings={"rule": "mine.py:Fails", "at": 99}, epochs=2).fit(table, table.pop("species"))
    assert state() == before
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    truthgap.RobustClassifier(epochs=1).fit(table, np.arange(150) % 3)
    assert seeded == []


def test_the_local_cluster_takes_no_connection_without_its_credentials():
    with Pool(2) as pool:
        assert dict(pool.map(abs, [(-1,), (-2,)])) == {0: 1, 1: 2}
        addresses = [pool._client.scheduler.address, *pool._client.nthreads()]
        assert [address.partition(":")[0] for address in addresses] == ["tls"] * 3
        with pytest.raises(OSError):  # noqa: PT011
            Client(addresses[0].replace("tls", "tcp"), timeout=1, set_as_default=False)


def test_a_secured_cluster_or_its_client_serves_as_the_scheduler(store):
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    in_this_process = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tls://"}
    with LocalCluster(security=True, **in_this_process, **quiet) as cluster, Client(cluster) as client:
        assert truthgap.sweep(config(), scheduler=cluster).n_trained == 2
        assert truthgap.sweep(config(seeds=3), scheduler=client).n_trained == 1
        assert client.submit(abs, -1).result() == 1
        with refused("scheduler_credentials"):
            truthgap.sweep(config(seeds=4), scheduler=cluster.scheduler_address)


def test_workers_are_matched_by_all_of_the_source(monkeypatch):
    read = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, **how: read(path, **how) + "#" * (path.name == "metrics.py"))
    edited = versions.__wrapped__()
    monkeypatch.setattr(Path, "read_text", read)
    assert edited["source"] != versions.__wrapped__()["source"]


def test_notes_on_the_data_are_returned_stored_and_reported(store, tmp_path, no_figures):
    blobs().assign(species=lambda table: table["species"].mask(table.index < 52)).to_csv("t.csv", index=False)
    settings, note = config(datasets=[{"path": "t.csv", "label": "species"}]), "t: Left out rows without a label: 52."
    assert note in truthgap.sweep(settings, dry_run=True).notes
    assert note in truthgap.sweep(settings).notes
    assert note in truthgap.analyze("networks", "toy").notes
    assert note in store.client.get_experiment_by_name("toy").tags["mlflow.note.content"]
    truthgap.write_report("report.html")
    assert note in Path("report.html").read_text()
    search = {"name": "search", "search": {"learning_rate": [0.001, 0.01]}, "trials": 1, "fresh_seeds": 2}
    assert note in truthgap.tune(settings | search).notes
    assert note in truthgap.leaderboard(settings | {"name": "board", "budget": 1, "models": ["gce"]}).notes


def test_a_fresh_process_keeps_its_random_state_and_takes_a_recipe_with_a_users_class(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    recipe = load_recipe("dense", {"rule": f"{tmp_path / 'own.py'}:Plain"})
    assert recipe.rule_class.__name__ == "Plain"  # which the recipe now has cached
    script = (
        "import gc, pickle, random, sys, truthgap; gc.disable(); random.seed(0); truthgap.sweep; gc.freeze()\n"
        "print(random.random() == random.Random(0).random(), pickle.load(sys.stdin.buffer).rule_class.__name__)"
    )
    worker = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(recipe), capture_output=True, check=True)
    assert worker.stdout.split() == [b"True", b"Plain"]
