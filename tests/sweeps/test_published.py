import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from processes import config_file
from refusals import noted, refused
from toys import config

import truthgap
from truthgap.base.progress import as_meter, silent
from truthgap.datasets.access import data_access
from truthgap.store.writing import HASH_TAG
from truthgap.sweeps.config import LeaderboardConfig, read_config
from truthgap.sweeps.leaderboard import published
from truthgap.sweeps.leaderboard.plan import load_field, make_methods, plan_method_runs, plan_tasks
from truthgap.sweeps.leaderboard.published import Published
from truthgap.tables.text import TextModel

REMEDY = "Run `make published`."
BOARD = config(models=["gce", "logistic"], seeds=2, budget=2)


def stand_in(name, hash, n_classes, wrong):
    given = None if wrong is None else np.arange(10_000) < round(wrong * 10_000)
    labels = {"classes": range(n_classes), "given": given, "true": False, "n_rows": 10_000}
    return SimpleNamespace(name=name, content_hash=hash, **labels)


def test_the_published_runs_are_those_that_the_code_plans():
    shipped = Published.read()
    chosen, base = read_config(LeaderboardConfig, "leaderboard", {})
    methods = make_methods(chosen, base)
    tasks = plan_tasks(chosen, [stand_in(name, **facts) for name, facts in shipped.about["datasets"].items()], methods)
    planned = {run.hash: method.name for method in methods for run in plan_method_runs(chosen, tasks, method)}
    assert not {name for hash, name in planned.items() if hash not in shipped.results}, REMEDY
    assert len(planned) == len(shipped.results), REMEDY


def test_the_published_datasets_are_those_that_load(shared_data, monkeypatch):
    fit, fitted = TextModel.fit, {}

    def fit_once_for_each_size(texts, most_components):
        first = texts[: 5 * most_components]  # enough for as many components
        if (size := (len(first), most_components)) not in fitted:
            fitted[size] = fit(first, most_components)
        model, weights = fitted[size]
        return model, weights[np.arange(len(texts)) % len(first)]

    # No hash depends on the values of these features, which are slow to compute.
    monkeypatch.setattr(TextModel, "fit", fit_once_for_each_size)
    monkeypatch.setattr("truthgap.datasets.images.embed_images", lambda images, *_: np.zeros((len(images), 384)))
    chosen, base = read_config(LeaderboardConfig, "leaderboard", {})
    datasets, _, _ = load_field(chosen, base, data_access(shared_data), as_meter(silent))
    hashes = {name: facts["hash"] for name, facts in Published.read().about["datasets"].items()}
    assert {dataset.name: dataset.content_hash for dataset in datasets} == hashes, REMEDY


def test_the_published_results_hold_on_this_machine(store, shared_data, no_figures):
    result = truthgap.leaderboard(datasets=["openml:61", "real:mammographic"], models=["elr"], data=shared_data)
    assert 0 < result.values["n_trained"] < result.values["n_runs"] / 4
    assert result.values["n_trained"] + result.values["n_published"] == result.values["n_runs"]


@pytest.fixture
def measured(store, tmp_path, monkeypatch, no_figures):
    """BOARD's own results as the published ones, each as if it had taken 1 second; and a store that is empty again."""
    result = truthgap.leaderboard(BOARD, name="first")
    runs = store.search([store.experiment("first")], kind="run")
    monkeypatch.setattr(published, "FILE", tmp_path / "published.parquet")
    results = {run.tags[HASH_TAG]: {**run.metrics, "cpu_seconds": 1.0} for run in runs}
    Published(results, {"machine": "an abacus", "date": "2020-01-01"}).write()
    store.client.delete_experiment(store.experiment("first"))
    return result


def test_only_a_users_recipe_and_a_sample_train(measured, truthgap_cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("rule: gce\nq: 0.31\n")
    board = config_file(tmp_path, BOARD)
    status, out, _ = truthgap_cli("leaderboard", board, "--add", tmp_path / "mine.yaml", "--json")
    values = json.loads(out)
    assert (status, values["n_runs"], values["n_trained"], values["n_published"]) == (0, 18, 4 + 2, 12)
    for key in ("gce.test_acc", "logistic.balanced_acc", "dense.test_acc_sd"):
        assert values[f"symmetric_40.{key}"] == measured.values[f"symmetric_40.{key}"]

    again = truthgap.leaderboard(board, add=[tmp_path / "mine.yaml"])
    shares = again.study.tables["overview"].frame.set_index("recipe")["published"]
    assert (again.values["n_trained"], shares["mine"], shares["majority"]) == (0, "0%", "100%")
    (note,) = noted(again.notes, "published")
    assert "an abacus" in again.page.read_text(encoding="utf-8")
    assert again.values["symmetric_40.majority.cpu_seconds"] == pytest.approx(note["speed"])

    anew = truthgap.leaderboard(board, retrain=True)
    assert (anew.values["n_trained"], anew.values["n_published"]) == (12, 0)
    assert "published" not in anew.study.tables["overview"].frame


def test_published_results_that_do_not_repeat_are_refused_before_a_users_recipe_trains(measured):
    honest = Published.read()
    raised = {hash: {**own, "test_acc_best": own["test_acc_best"] + 0.2} for hash, own in honest.results.items()}
    replace(honest, results=raised).write()
    with refused("published_differs"):
        truthgap.leaderboard(BOARD, add=["elr"])
    assert "elr" not in set(truthgap.load_runs("toy")["model"])


@pytest.mark.parametrize("datasets", [["sklearn:wine"], ["openml:61"]])
def test_all_leaves_out_a_recipe_that_is_neither_installed_nor_published(datasets, shared_data, monkeypatch):
    monkeypatch.setattr("truthgap.models.recipes.find_spec", lambda name: None)
    result = truthgap.leaderboard(datasets=datasets, data=shared_data, dry_run=True)
    is_published = result.values["n_published"] == result.values["n_runs"]
    assert is_published == (datasets == ["openml:61"])
    assert [note.fields["name"] for note in result.notes if note.code == "missing_extra"] == ["catboost"][is_published:]
