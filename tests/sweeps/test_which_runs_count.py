"""Sweeps, edits, trials and deletions under one name, and what each reader then makes of the experiment."""

import shutil
from itertools import product
from statistics import fmean, median
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from planted_runs import draw_nothing
from refusals import refused
from toys import blobs, config

import truthgap
from truthgap.analyses.networks.analysis import overview
from truthgap.analyses.networks.data import get_part
from truthgap.store import selection
from truthgap.store.connection import DESCRIPTION_TAG
from truthgap.store.selection import read_plans, select_runs


@pytest.fixture(autouse=True)
def _undrawn(monkeypatch, no_figures):
    draw_nothing(monkeypatch)


def write_table(path, version=0):
    path.parent.mkdir(exist_ok=True)
    blobs(60, 3, spread=2, seed=version).to_csv(path, index=False)
    return {"path": path, "label": "species"}


def write_recipe(path, version=0):
    path.write_text(f"hidden: [4]\nlearning_rate: {0.05 / (1 + version)}")
    return str(path)


def analysed(name="toy", **more):
    return truthgap.analyze("networks", settings={"experiment": name, **more})


def summaries(store, name="toy"):
    found = store.search([store.experiment(name)], kind="summary")
    return {run.params["variant"]: run.metrics["test_acc"] for run in found}


def reported(folder):
    truthgap.write_report(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def printed(result):
    return result.comparison.set_index("variant")["test_acc"].to_dict()


@pytest.mark.parametrize("trial", [{"epochs": 1}, {"max_rows": 30}])
def test_a_small_trial_hides_nothing_and_can_be_read_itself(store, tmp_path, trial):
    real = truthgap.sweep(config(datasets=["sklearn:iris", "sklearn:wine"]))
    before = store.search([store.experiment("toy")], kind="summary")
    small = truthgap.sweep(config(seeds=1, **trial))
    assert "kept apart from the experiment's 4 runs of 4 epochs" in small.notes[0]
    assert store.search([store.experiment("toy")], kind="summary") == before
    assert [analysed(part=part).values["dense.test_acc"] for part in (1, 2)] == [
        printed(each)["dense"] for each in (real, small)
    ]
    if "epochs" in trial:  # once is enough: a report takes seconds
        text = reported(tmp_path)
        assert ("4 runs of 4 epochs" in text, "1 run of" in text, "1 runs" in text) == (True, True, False)
    assert truthgap.load_runs("toy")["counts"].value_counts().to_dict() == {True: 4, False: 1}


def test_an_undone_edit_brings_the_first_runs_back_and_two_files_of_one_name_both_count(store, tmp_path):
    seen = []
    for version in (0, 1, 0):
        result = truthgap.sweep(config(datasets=[write_table(tmp_path / "2023/pets.csv", version)]))
        seen.append(printed(result)["dense"])
        assert analysed().values["dense.test_acc"] == summaries(store)["dense"] == seen[-1]
    assert seen[0] == seen[2] != seen[1]

    truthgap.sweep(config(datasets=[write_table(tmp_path / "2024/pets.csv", 2)]))
    result = analysed()
    assert (result.values["dense.datasets"], any("Two files" in note for note in result.notes)) == (2, True)

    shutil.move(tmp_path / "2024/pets.csv", tmp_path / "renamed.csv")
    truthgap.sweep(config(datasets=[{"path": tmp_path / "renamed.csv", "label": "species"}]))
    assert analysed().values["dense.datasets"] == 2


def test_a_table_edited_after_a_move_of_the_project_is_the_same_dataset(tmp_path):
    def swept(project, version):
        table = write_table(tmp_path / project / "pets.csv", version)
        truthgap.sweep(config(datasets=[table], seeds=1), store=tmp_path / project / "runs")
        return truthgap.load_runs("toy", store=tmp_path / project / "runs")

    swept("before", 0)
    shutil.copytree(tmp_path / "before", tmp_path / "after")
    assert sorted(swept("after", 1)["counts"]) == [False, True]


def test_an_edited_recipe_or_noise_is_never_averaged_with_what_it_was(store, tmp_path):
    old = truthgap.sweep(config(models=[write_recipe(tmp_path / "mine.yaml")], seeds=5)).runs["test_acc"]
    new = truthgap.sweep(config(models=[write_recipe(tmp_path / "mine.yaml", 9)])).runs["test_acc"]
    expected = {"mine": new.mean(), "mine (earlier)": old[:2].mean()}
    assert summaries(store) == pytest.approx(expected)
    assert {name: analysed().values[f"{name}.test_acc"] for name in expected} == pytest.approx(expected)

    for moved, seeds in (({"setosa": "virginica"}, 3), ({"virginica": "setosa"}, 2)):
        last = truthgap.sweep(config(name="noise", noise={"types": [{"name": "own", "map": moved}]}, seeds=seeds))
    first, earlier = select_runs(store, store.experiment("noise")).parts
    assert ({run.run_id for run in first.runs}, len(earlier.runs)) == (set(last.runs["run_id"]), 3)


def test_a_search_is_reported_by_its_own_result_and_never_ranked_by_test_accuracy(store, tmp_path):
    search = config(models=["sparse_residual"], search={"alpha": {"low": 0.1, "high": 1}}, trials=2)
    findings = truthgap.tune(search).studies["toy"].findings
    assert truthgap.analyze("networks").findings == truthgap.analyze("networks", "toy").findings == findings
    assert "highest test accuracy" not in reported(tmp_path)
    truthgap.sweep(config())
    assert [key for key in analysed().values if key.endswith(".test_acc")] == ["dense.test_acc"]


def test_the_uis_description_follows_the_caveats_until_the_user_edits_it(store, tmp_path):
    def described():
        return store.client.get_experiment(store.experiment("toy")).tags[DESCRIPTION_TAG]

    truthgap.sweep(config(description="Two of ours.", models=["dense", "co_teaching"]))
    assert described().startswith("Two of ours. The SUMMARY runs are of 4 runs of 4 epochs. Told the true noise: co_")
    third = truthgap.sweep(config(models=["logistic"], seeds=1))
    assert ("logistic is incomplete" in described(), "logistic is incomplete" in " ".join(third.notes)) == (True, True)
    found = {run.params["variant"]: run for run in store.search([store.experiment("toy")], kind="summary")}
    assert [found[name].metrics.get("t_star_censored") for name in ("dense", "logistic")] == [1, None]
    assert [found[name].params.get("knows_noise") for name in ("dense", "co_teaching")] == [None, "told"]

    for folder, version in (("2023", 0), ("2024", 1)):
        truthgap.sweep(config(datasets=[write_table(tmp_path / folder / "[pets](x).csv", version)], seeds=1))
    assert r"Two files are called [pets\](x)." in described()  # MLflow renders it as Markdown

    store.describe(store.experiment("toy"), "A search's caveat.")
    assert "incomplete" in described()
    store.client.set_experiment_tag(store.experiment("toy"), DESCRIPTION_TAG, "Mine.")
    truthgap.sweep(config())
    assert described() == "Mine."


def test_a_long_plan_reads_back_a_damaged_one_loses_no_run_and_a_newer_one_is_refused(store, monkeypatch):
    monkeypatch.setattr("truthgap.store.selection._LONGEST_TAG", 50)
    truthgap.sweep(config())
    found = store.experiment("toy")
    ((_, plan),) = read_plans(store, found)
    assert (plan.n_runs, plan.epochs) == (2, 4)
    store.client.set_experiment_tag(found, f"truthgap.plan.{plan.key}.1", "cut")
    assert (read_plans(store, found), len(select_runs(store, found).runs)) == ([], 2)
    truthgap.sweep(config(seeds=3))  # which takes the runs without a plan for its own
    assert list(summaries(store)) == ["dense"]
    store.client.set_experiment_tag(found, f"truthgap.plan.{plan.key}", '{"format": 2}')
    with refused("newer_format"):
        analysed()


class Model:
    """The rules of docs/configs.md, said plainly. A key is (epochs, table, its version, recipe, its version, seed)."""

    def __init__(self):
        self.runs = {}  # key -> (run id, test accuracy), in the order in which they were last asked for

    def swept(self, key, run):
        self.runs.pop(key, None)
        self.runs[key] = run

    def leading(self):
        """(table, recipe's name, seed) -> run"""
        latest_first = list(reversed(self.runs))
        lengths = dict.fromkeys(key[0] for key in latest_first)
        parts = {epochs: self._part([key for key in latest_first if key[0] == epochs]) for epochs in lengths}
        return parts[max(parts, key=lambda epochs: epochs * len(parts[epochs]))] if parts else {}

    def _part(self, keys):
        data = {key[1]: key[2] for key in reversed(keys)}
        keys = [key for key in keys if key[2] == data[key[1]]]
        part, kept = {}, {"mine": [], "other": []}
        for recipe in dict.fromkeys(key[3:5] for key in keys):
            cells = {(key[1], key[5]): self.runs[key] for key in keys if key[3:5] == recipe}
            if not any(cells.keys() <= later for later in kept[recipe[0]]):
                name = recipe[0] + " (earlier)" * len(kept[recipe[0]])
                kept[recipe[0]].append(cells.keys())
                part |= {(table, name, seed): run for (table, seed), run in cells.items()}
        return part


def test_any_history_is_read_as_a_plain_model_reads_it(store, tmp_path):
    names = (f"history {number}" for number in range(10_000))

    def some(*choices):
        return st.lists(st.sampled_from(choices), min_size=1, unique=True)

    class History(RuleBasedStateMachine):
        @initialize()
        def start(self):
            self.name, self.model, self.versions = next(names), Model(), dict.fromkeys(["a", "b", "mine", "other"], 0)
            self.sweep(["a", "b"], ["mine", "other"], 2)

        @rule(tables=some("a", "b"), recipes=some("mine", "other"), seeds=st.integers(1, 3))
        def sweep(self, tables, recipes, seeds, epochs=3):
            at = self.versions
            result = truthgap.sweep(
                config(name=self.name, seeds=seeds, epochs=epochs),
                datasets=[write_table(tmp_path / f"{name}.csv", 2 * ord(name) + at[name]) for name in tables],
                models=[write_recipe(tmp_path / f"{name}.yaml", at[name]) for name in recipes],
            )
            planned = product(tables, recipes, range(seeds))
            for (table, recipe, seed), run in zip(planned, result.runs.itertuples(), strict=True):
                assert (run.dataset, run.variant, run.seed) == (table, recipe, seed)
                self.model.swept((epochs, table, at[table], recipe, at[recipe], seed), (run.run_id, run.test_acc))
            assert summaries(store, self.name) == pytest.approx(self.accuracies())

        @rule(what=st.sampled_from(["a", "mine"]), tables=some("a", "b"), seeds=st.integers(1, 2))
        def edit_or_undo(self, what, tables, seeds):
            self.versions[what] ^= 1
            self.sweep(tables, ["mine"], seeds)

        @rule(recipes=some("mine", "other"))
        def trial(self, recipes):
            self.sweep(["a"], recipes, 1, epochs=1)

        @precondition(lambda self: len(self.model.runs) > 1)
        @rule(place=st.integers(0, 99))
        def delete(self, place):
            keys = list(self.model.runs)
            store.client.delete_run(self.model.runs.pop(keys[place % len(keys)])[0])
            self.accuracies()

        @rule()
        def report(self):
            expected, values = self.accuracies(), analysed(self.name).values
            assert {name: values[f"{name}.test_acc"] for name in expected} == expected
            counting = truthgap.load_runs(self.name).query("counts")["run_id"]
            assert set(counting) == {run_id for run_id, _ in self.model.leading().values()}

        def accuracies(self):
            """Check the runs that count, and give each recipe's accuracy as the report has it."""
            expected, selection = self.model.leading(), select_runs(store, store.experiment(self.name))
            cells = {(r.params["dataset"], r.params["variant"], int(r.params["seed"])): r for r in selection.runs}
            assert {cell: run.run_id for cell, run in cells.items()} == {cell: run[0] for cell, run in expected.items()}

            values = overview(get_part(store, self.name, selection)).values
            recipes = {name: {(t, s) for t, n, s in expected if n == name} for _, name, _ in expected}
            shared = set.intersection(*(own for name, own in recipes.items() if values[f"{name}.complete"]))
            for name, own in recipes.items():
                used = shared if values[f"{name}.complete"] else own
                means = [fmean(expected[t, name, s][1] for t, s in used if t == table) for table in dict(used)]
                assert values[f"{name}.test_acc"] == pytest.approx(median(means))
                assert values[f"{name}.complete"] == (own >= shared)
            return {name: values[f"{name}.test_acc"] for name in recipes}

    run_state_machine_as_test(History, settings=settings(max_examples=4, stateful_step_count=6))


def test_a_shipped_config_of_pixels_knows_its_own_data():
    def is_other(source):
        run = SimpleNamespace(params={"data_source": source})
        return selection._is_other_data(run, selection._builtin_sources("cifar10n_small"))

    assert [is_other(source) for source in ("cifar10n:worst, pixels", "cifar10n:random1, pixels")] == [False, True]
