import re
import shutil
import socket
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import requests
from planted_runs import grid
from playwright.sync_api import expect
from postgres import postgresql
from processes import running
from refusals import refused
from round_trip import sweep_and_read_back
from toys import config

import truthgap
from truthgap.analyses.run import archived
from truthgap.results.comparison import rank_on_each_dataset
from truthgap.store.connection import VIEW_TAG, Store
from truthgap.store.reading import run_table
from truthgap.store.ui import free_port


def test_postgresql_works_as_the_store():
    with postgresql() as uri:
        assert len(sweep_and_read_back(uri)) == 3 * 4


def test_the_ui_keeps_its_columns_and_leads_from_a_dataset_to_its_best_mean(store, browser, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    models = ["dense", "co_teaching", "sparse_residual", "sparse_residual_wide"]
    runs = truthgap.sweep(config(datasets=["sklearn:iris", "sklearn:breast_cancer"], models=models)).runs
    on_iris = runs[runs["dataset"] == "iris"]
    means = on_iris.groupby("variant")["test_acc_best"].mean()
    assert on_iris["test_acc_best"].max() > means.max()  # so a lucky seed would come first
    store.client.delete_experiment_tag(store.experiment("toy"), VIEW_TAG)  # as an earlier release left it
    with running("ui", "--port", free_port(0)) as ui:
        link = next(line for line in ui.stdout if line.startswith("toy: http://127.0.0.1:")).split()[1]
        plain_link = re.sub(r"\?token=[\w-]+", "", link)
        assert Store().link(store.experiment("toy")) == plain_link != link
        deletion = {"run_id": truthgap.load_runs()["run_id"][0]}
        for wrong in ("", "?token=guess"):
            address = f"{plain_link.partition('#')[0]}api/2.0/mlflow/runs/delete{wrong}"
            assert requests.post(address, json=deletion).status_code == 401
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(120_000)
        page.goto(link.partition("#")[0])
        page.get_by_text("SUMMARY co_teaching").first.wait_for()
        assert page.url.startswith(plain_link)

        def expect_columns():
            for metric in ("mean_test_acc_best", "test_acc", "aug_norm"):
                heading = page.get_by_role("columnheader", name=metric, exact=True).first
                expect(heading).to_be_in_viewport(timeout=60_000)

        def expect_best_first():
            best = page.locator("[row-index='0']").get_by_text(f"BEST on iris: {means.idxmax()}")
            expect(best).to_be_visible(timeout=60_000)

        expect_columns()
        expect(page.get_by_text("Told the true noise: co_teaching.").first).to_be_in_viewport()
        for dataset in ("median of 2 datasets", "breast_cancer"):
            expect(page.locator("[col-id*=Dataset]").get_by_text(dataset).first).to_be_in_viewport()

        manual = (Path(__file__).parents[2] / "docs" / "store.md").read_text()
        search = page.get_by_placeholder("metrics.rmse")
        filters = re.findall(r"^\| `((?:params|metrics|attributes)\.[^`]+)`", manual, re.MULTILINE)
        for text, count in zip(filters, (4, 2 + 2 + 1 + 2, 8 + 4), strict=True):
            search.fill(text)
            search.press("Enter")
            page.get_by_text(re.compile(f"^{count} matching runs")).wait_for()
        expect_best_first()
        page.get_by_role("columnheader", name="mean_test_acc_best").get_by_text("mean_test_acc_best").click()
        page.wait_for_url(re.compile("orderByKey=metrics"))
        page.reload()
        expect_columns()
        expect_best_first()
        page.get_by_role("link", name="seed 1").first.click()
        page.get_by_text("About this run").wait_for()
        assert page.get_by_text("Evaluation runs").count() == 0
        page.go_back()
        expect_columns()


def test_a_recipe_with_one_lucky_seed_is_not_the_best_on_a_dataset():
    runs = grid(lambda variant, _, seed: {"a": 0.7, "b": 0.5 + 0.3 * seed}[variant], "ab", "d", seeds=(0, 1))
    ranked = rank_on_each_dataset(run_table([*runs, *grid(lambda *_: 0.9, "c", "d")]))
    assert ranked[["variant", "place"]].to_numpy().tolist() == [["a", 1], ["b", 2], ["c", 3]]


def test_a_deleted_experiment_starts_afresh(store):
    truthgap.sweep(config())
    store.client.delete_experiment(store.experiment("toy"))
    assert truthgap.sweep(config()).n_trained == 2


def test_curves_come_from_mlflow_when_their_file_is_gone(store):
    truthgap.sweep(config())
    expected = truthgap.load_runs(curves=True)
    shutil.rmtree(store.folder / "artifacts")
    pd.testing.assert_frame_equal(truthgap.load_runs(curves=True), expected)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"")], ids=["missing", "empty"])
def test_a_lost_file_of_a_saved_model_costs_only_itself_and_can_be_made_again(store, damage):
    first, second = truthgap.sweep(config(save_models=True)).runs["run_id"]
    damage(next(store.folder.rglob(f"{first}/artifacts/model/model.npz")))
    damage(next(store.folder.rglob(f"{second}/artifacts/predictions.parquet")))
    model = truthgap.load_model(second)
    assert model.predict_proba([[5.1, 3.5, 1.4, 0.2]]).shape == (1, 3)
    for read in (lambda: truthgap.load_model(first), lambda: model.predictions):
        with refused("damaged_file"):
            read()
    store.client.delete_run(first)
    again = truthgap.sweep(config(save_models=True))
    assert (again.n_trained, len(truthgap.load_model(again.runs["run_id"][0]).predictions)) == (1, 150)


def test_a_sweep_leaves_the_runs_of_other_code_alone(store):
    live = store.client.create_run(store.experiment("toy"))
    truthgap.sweep(config())
    assert store.client.get_run(live.info.run_id).info.lifecycle_stage == "active"


def test_a_store_that_cannot_be_used_is_one_message(truthgap_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    (tmp_path / "mlflow.db").write_text("not a database" * 100)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = f"http://user:secret@127.0.0.1:{unheard.getsockname()[1]}"
        for location, cause in ((tmp_path / "none", "no store"), (tmp_path, "cannot be opened"), (down, "failed")):
            status, _, err = truthgap_cli("export", "--out", tmp_path / "runs.csv", "--store", location)
            assert (status, cause in err, "secret" in err) == (2, True, False), err


def test_a_run_of_a_newer_format_is_refused(store):
    store.client.create_run(store.experiment("toy"), tags={"truthgap.format": "99"})
    with refused("newer_format"):
        truthgap.load_runs()


@pytest.mark.usefixtures("no_figures")
def test_a_store_of_format_1_opens_whole_after_a_move(tmp_path):
    """The archive was written by the release that introduced the format. Never write it again."""
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    runs, curves = (truthgap.load_runs("toy", store=tmp_path, curves=wanted) for wanted in (False, True))
    expected = pd.read_csv(tmp_path / "toy.csv")
    pd.testing.assert_frame_equal(runs[expected.columns], expected, check_dtype=False)
    assert curves.groupby("seed")["val_acc"].last().tolist() == pytest.approx(expected["val_acc"].tolist())
    model = truthgap.load_model(runs["run_id"][0], store=tmp_path)
    first_iris = model.predictions.filter(like="p_").iloc[0].tolist()
    assert model.predict_proba([[5.1, 3.5, 1.4, 0.2]])[0] == pytest.approx(first_iris, abs=1e-5)

    store = Store(tmp_path)
    (theory,) = (each.result(store) for each in archived(store))
    assert (round(theory.values["peak_r2"], 3), len(theory.tables["phase_diagram"].frame)) == (0.992, 800)
    assert truthgap.tune(tmp_path / "search.yaml", store=tmp_path, trials=3).values["n_trials"] == 3
