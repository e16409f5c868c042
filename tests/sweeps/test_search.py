import json
from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from processes import config_file
from toys import config

import truthgap
from truthgap.models.recipes import load_recipe
from truthgap.stats import Interval
from truthgap.sweeps import train as job
from truthgap.sweeps.config import SearchConfig
from truthgap.sweeps.search.outcome import verdict_on
from truthgap.sweeps.search.space import make_space
from truthgap.sweeps.search.trials import best_trial, open_journal, open_study, run_trials
from truthgap.sweeps.train import SeedView

SEARCH = config(models=["sparse_residual"], search={"alpha": [0.01, 1.0]}, trials=4, batch=2, fresh_seeds=3)


def search_function(tmp_path, objective, n_rungs=1, **changes):
    chosen = SearchConfig(**{**SEARCH, "batch": 4, **changes})
    storage = open_journal(tmp_path / "journal.log")
    study = open_study(storage, "toy", ["maximize"], {})

    def evaluate(trials, rung):
        return {number: None if (value := objective(**own)) is None else [value] for number, own in trials.items()}

    list(
        run_trials(storage, study, make_space(chosen.search, load_recipe("sparse_residual")), chosen, evaluate, n_rungs)
    )
    return study


def load(result, name="toy"):
    return optuna.load_study(study_name=name, storage=JournalStorage(JournalFileBackend(str(result.journal))))


def test_tpe_finds_a_known_optimum(tmp_path):
    study = search_function(tmp_path, lambda alpha: -((alpha - 0.3) ** 2), trials=40)
    assert best_trial(study).params["alpha"] == pytest.approx(0.3, abs=0.02)
    early, late = (
        np.median([abs(t.params["alpha"] - 0.3) for t in part]) for part in (study.trials[:8], study.trials[-16:])
    )
    assert late < early / 2


def test_the_grid_is_the_papers(tmp_path):
    study = search_function(tmp_path, lambda alpha: alpha, sampler="grid", trials=9)
    assert [trial.params["alpha"] for trial in study.trials] == [0.1, 0.25, 0.5, 1.0]


def test_ranges_are_linear_log_whole_or_listed(tmp_path):
    space = {"degree": [2, 5], "l2": {"low": "1e-6", "high": 1, "log": True}, "wiring": ["expander", "random_regular"]}
    trials = search_function(tmp_path, lambda **_: 0, search=space, sampler="random", trials=40).trials
    assert {trial.params["degree"] for trial in trials} == {2, 3, 4, 5}
    assert {trial.params["wiring"] for trial in trials} == {"expander", "random_regular"}
    assert np.median([trial.params["l2"] for trial in trials]) < 0.05


def test_a_failed_trial_does_not_end_the_study(tmp_path):
    study = search_function(tmp_path, lambda alpha: alpha if alpha < 0.4 else None, sampler="grid")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "FAIL", "FAIL"]


def test_a_journal_needs_no_right_to_make_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")  # as on Windows

    monkeypatch.setattr("os.symlink", refuse)
    assert len(search_function(tmp_path, lambda alpha: alpha).trials) == 4


@pytest.mark.parametrize("damage", [lambda line: line[:20] + b"\n", lambda line: line[:20], lambda line: b"\xff\0\n"])
def test_a_broken_line_inside_a_journal_is_told_of_and_the_search_comes_to_the_same(tmp_path, damage):
    whole = [(t.params, t.value) for t in search_function(tmp_path, lambda alpha: alpha, trials=8).trials]
    journal, notes = tmp_path / "journal.log", []
    lines = journal.read_bytes().splitlines(keepends=True)
    broken = b"".join([*lines[:9], damage(lines[9]), *lines[10:]])
    journal.write_bytes(broken)
    open_journal(journal, notes.append)
    assert (notes[0].startswith("Line 10 of"), (tmp_path / "journal.damaged").read_bytes()) == (True, broken)
    assert [(t.params, t.value) for t in search_function(tmp_path, lambda alpha: alpha, trials=8).trials] == whole


def test_a_lead_that_is_reliably_negative_is_not_called_no_difference(tmp_path):
    worst, *_, best = search_function(tmp_path, lambda alpha: alpha, sampler="grid").trials
    verdict = verdict_on(best, worst, Interval(-0.022, -0.035, -0.010), 0.998, SearchConfig(**SEARCH))
    assert verdict.startswith("The search's order was reversed on fresh seeds, so there is no winner")


@pytest.mark.usefixtures("no_figures")
def test_a_trial_that_could_not_train_says_why_and_is_tried_again_and_ties_are_told(store, truthgap_cli, tmp_path):
    (tmp_path / "loss.py").write_text(
        "import os, torch\n"
        "def loss(logits, labels, size=1):\n"
        f"    if size == 3 and len(labels) == 26 and not os.path.exists({str(tmp_path / 'mended')!r}):\n"
        "        raise MemoryError('no room')\n"
        "    return torch.nn.functional.cross_entropy(logits, labels, reduction='none') * (1 if size < 4 else -1)\n"
    )
    own = {**SEARCH, "models": [{"name": "mine", "rule": "loss.py:loss"}], "search": {"size": [1, 4]}}
    file = config_file(tmp_path, {**own, "sampler": "grid", "batch": 1, "fresh_seeds": 2})
    status, out, _ = truthgap_cli("tune", file)
    said = " ".join(out.split())
    assert (status, "Trial 2 failed" in said, "no room" in said, "2 of the 4 trials tied" in said) == (1, *[True] * 3)

    (tmp_path / "mended").touch()
    again = truthgap.tune(file)
    assert ([again.values[key] for key in ("n_trials", "n_failed", "n_tied")], again.failures) == ([4, 0, 3], {})


@pytest.mark.usefixtures("no_figures")
def test_several_recipes_get_the_same_trials_in_the_configs_ranges_or_their_own(store):
    weak = {"name": "gce", "learning_rate": 1e-8}
    result = truthgap.tune({**SEARCH, "models": [weak, "sparse_residual"]}, trials=2, epochs=40, noise={"rates": [0]})
    assert list(load(result, "toy-sparse_residual").best_params) == ["alpha"]
    assert list(load(result, "toy-gce learning_rate=1e-08").best_params) == list(load_recipe("gce").search)
    assert [result.values[key] for key in ("n_trials", "sparse_residual.n_trials")] == [4, 2]
    assert (result.values["best_recipe"], len(result.recipe_files)) == ("sparse_residual", 2)


def test_halving_stops_the_worse_half_at_each_rung(tmp_path):
    study = search_function(tmp_path, lambda alpha: alpha, n_rungs=3, sampler="grid")
    assert [(t.state.name, len(t.intermediate_values)) for t in study.trials] == [
        ("PRUNED", 1),
        ("PRUNED", 1),
        ("PRUNED", 2),
        ("COMPLETE", 2),
    ]


def test_a_search_is_tracked_and_gives_a_recipe_that_sweep_accepts(store, truthgap_cli, tmp_path):
    status, out, _ = truthgap_cli("tune", config_file(tmp_path, SEARCH), "--json")
    values, runs = json.loads(out), truthgap.load_runs("toy")
    by_trial = runs.groupby("trial")[["noisy_val_acc_best", "alpha"]].mean()
    assert (status, values["n_trials"], values["oracle"]) == (0, 4, False)
    assert values["best_value"] == pytest.approx(by_trial["noisy_val_acc_best"].max())
    assert values["best.alpha"] == by_trial["alpha"][by_trial["noisy_val_acc_best"].round(12).idxmax()]
    assert set(runs.dropna(subset="trial")["seed"]) == {0, 1}
    fresh = runs[(runs["alpha"] == values["best.alpha"]) & runs["trial"].isna()]
    assert (fresh["seed"].tolist(), fresh["test_acc_best"].mean()) == ([2, 3, 4], pytest.approx(values["test_acc"]))
    dense = runs[(runs["model"] == "dense") & (runs["seed"] > 1)]
    assert values["test_acc_gain"] == pytest.approx(fresh["test_acc_best"].mean() - dense["test_acc_best"].mean())
    assert all(0 <= values[f"{key}_{end}"] <= 1 for key in ("best_value", "test_acc") for end in ("low", "high"))

    assert "flattered by luck" in store.client.get_experiment_by_name("toy").tags["mlflow.note.content"]
    (summary,) = store.search([store.experiment("toy")], kind="summary")
    assert "flatters it as the best of" in summary.tags["mlflow.note.content"]
    files = {file.path for file in store.client.list_artifacts(summary.run_id)}
    assert files >= {"by_alpha.svg", "history.svg", "front.svg", "best_recipe.yaml"}
    swept = truthgap.sweep(config(name="after", models=[str(store.folder / "searches" / "toy.yaml")]))
    assert swept.runs["noisy_val_acc_best"].mean() == pytest.approx(values["best_value"])


@pytest.mark.usefixtures("no_figures")
def test_the_test_set_never_steers_a_search(store, new_store, tmp_path, monkeypatch):
    def with_useless_test_rows(dataset, seed):
        view = SeedView(dataset, seed)
        view.test = replace(view.test, features=np.zeros_like(view.test.features))
        return view

    steered = {**SEARCH, "trials": 12, "batch": 4, "epochs": 8}
    honest = truthgap.tune(steered)
    monkeypatch.setattr(job, "SeedView", with_useless_test_rows)
    spoiled = truthgap.tune(steered, store=new_store(tmp_path / "other"))
    assert [(t.params, t.value) for t in load(honest).trials] == [(t.params, t.value) for t in load(spoiled).trials]
    assert spoiled.values["best.alpha"] == honest.values["best.alpha"]
    assert spoiled.values["test_acc"] == pytest.approx(1 / 3) != honest.values["test_acc"]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("space", "matters"), [({"alpha": [0.1, 0.1001]}, False), ({"learning_rate": {"values": [1e-7, 0.03]}}, True)]
)
def test_a_winner_is_named_only_if_the_setting_matters(store, space, matters):
    own = {**SEARCH, "search": space, "sampler": "grid" if matters else "random", "noise": {"rates": [0.1]}}
    result = truthgap.tune(own, fresh_seeds=6)
    assert result.values["makes_difference"] is matters
    assert result.studies["toy"].findings[0].startswith("Best" if matters else "No difference beyond seed noise")


@pytest.mark.usefixtures("no_figures")
def test_two_objectives_give_optunas_pareto_front_for_each_dataset(store):
    space = {"learning_rate": {"low": 1e-3, "high": 0.1, "log": True}}
    own = {**SEARCH, "search": space, "datasets": ["sklearn:iris", "sklearn:wine"], "epochs": 25}
    result = truthgap.tune(own, pareto=True, per_dataset=True, objective="oracle")
    assert (result.values["n_trials"], result.values["wine.oracle"]) == (8, True)
    front = result.studies["toy-wine"].tables["front"].frame
    assert set(front["trial"]) == {trial.number for trial in load(result, "toy-wine").best_trials}
    iris = result.studies["toy-iris"].tables
    censored = iris["trials"].frame.set_index("trial")["share_censored"][iris["front"].frame["trial"]] > 0
    assert censored.any()
    assert [shown.startswith(("none", ">")) for shown in iris["front"].frame["t_star"]] == censored.tolist()


@pytest.mark.usefixtures("no_figures")
def test_halving_spares_the_seeds_of_stopped_trials(store):
    space = {"learning_rate": {"values": [1e-6, 1e-3, 0.03, 1e30]}}
    result = truthgap.tune({**SEARCH, "search": space}, halving="seeds", seeds=2, sampler="grid", batch=4)
    assert (result.values["n_pruned"], result.values["n_failed"]) == (1, 1)
    assert sorted(truthgap.load_runs().groupby("trial").size()) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"alfa": [0, 1]}, 'Did you mean "alpha"'),
        ({"alpha": [1, 0]}, "low below high"),
        ({"degree": [0, 4]}, "degree: must be"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(space, message):
    with pytest.raises(truthgap.UserError, match=message):
        truthgap.tune({**SEARCH, "search": space})
