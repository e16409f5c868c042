"""Saved runs and classifiers are MLflow models that predict from rows as the user has them."""

import json
import shutil
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server
from refusals import refused
from toys import blobs, config, shapes

import truthgap
from truthgap import RobustClassifier
from truthgap.models import user_code
from truthgap.store.connection import Store

pytestmark = pytest.mark.usefixtures("no_figures")

NETWORK = """
import torch
from sizes import WIDTH

def network(n_features, n_classes):
    return torch.nn.Sequential(torch.nn.Linear(n_features, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, n_classes))

def loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")
"""
MODULE = """
import pytorch_lightning as pl
import torch

class Mine(pl.LightningModule):
    def __init__(self, input_shape, n_classes):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(input_shape[0], n_classes, 8), torch.nn.Flatten())

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
"""
ESTIMATOR = """
from sklearn.neighbors import NearestCentroid

class Mine(NearestCentroid):
    pass
"""


def orders(n_rows=90):
    """Whole numbers, levels, codes, dates, text and gaps, and a heading with a stray space."""
    rng, late = np.random.default_rng(0), np.arange(n_rows) % 2
    words = np.array([["quick", "early", "happy", "fine"], ["slow", "broken", "angry", "lost"]])
    frame = pd.DataFrame(
        {
            "id": [f"A{n}" for n in range(n_rows)],
            "items ": rng.integers(5, size=n_rows) + 3 * late,
            "weight": rng.normal(late).round(2),
            "region": rng.choice(["north", "south", "east"], n_rows),
            "depot": rng.choice([10, 20, 999], n_rows),
            "sent": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
            "comment": [" ".join(rng.choice(words[own], 5)) for own in late],
            "label": np.array(["on time", "late"])[late],
        }
    )
    frame.loc[::7, ["weight", "region", "comment"]] = None
    frame.loc[3::9, "items "] = 999
    return frame


@pytest.fixture(autouse=True)
def _own_folder_and_tracking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    mlflow.set_tracking_uri(None)


def swept(*models):
    orders().to_csv("orders.csv", index=False)
    table = {"path": "orders.csv", "label": "label", "types": {"depot": "nominal"}, "missing": [999]}
    own = config(datasets=[table], models=list(models), seeds=1, save_models=True)
    return truthgap.sweep(own).runs.set_index("model")["run_id"]


def recorded(store, run_id, name="predictions.parquet"):
    """What the run predicted for each row of its table when it trained."""
    return pd.read_parquet(next(store.folder.rglob(f"{run_id}/artifacts/{name}")))


def test_a_run_predicts_from_raw_rows_as_it_did_in_training_and_is_registered(store, tmp_path):
    run_id, rows = swept("dense")["dense"], pd.read_csv("orders.csv")
    last, best = recorded(store, run_id), recorded(store, run_id, "predictions_best.parquet")
    mlflow.set_tracking_uri(store.uri)
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    assert model.metadata.get_input_schema().input_names() == list(rows.columns[1:-1])
    assert model.predict(rows).tolist() == last["predicted_label"].tolist()
    by_best = model.predict(rows, {"probabilities": True, "epoch": "best"})
    pd.testing.assert_frame_equal(by_best, best.filter(like="p_"), check_dtype=False, atol=1e-5)
    # A row of gaps alone, whose columns have other types; and columns in another order, some as categories.
    retyped = rows.astype({"region": "category", "sent": "datetime64[ns]", "weight": "float32"}).iloc[:, ::-1]
    for part in (pd.read_csv("orders.csv", nrows=1), retyped):
        expected = last.filter(like="p_")[: len(part)]
        np.testing.assert_allclose(model.predict(part, {"probabilities": True}), expected, atol=1e-5)
        np.testing.assert_allclose(truthgap.load_model(run_id).predict_proba(part), expected, atol=1e-5)
    with refused("missing_column"):
        truthgap.load_model(run_id).predict(rows.drop(columns="region"))

    request = json.dumps({"dataframe_split": json.loads(rows[:8].to_json(orient="split"))})
    answer = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    assert json.loads(answer.response)["predictions"] == last["predicted_label"][:8].tolist()

    mlflow.register_model(f"runs:/{run_id}/model", "orders")
    moved = Store(shutil.copytree(store.folder, tmp_path / "moved"))
    shutil.rmtree(store.folder / "artifacts")
    mlflow.set_tracking_uri(moved.uri)
    assert mlflow.pyfunc.load_model("models:/orders/1").predict(rows).tolist() == last["predicted_label"].tolist()


def test_users_code_loads_without_their_files(store, tmp_path, monkeypatch):
    files = {"net.py": NETWORK, "sizes.py": "WIDTH = 5", "centroids.py": ESTIMATOR}
    for name, code in files.items():
        (tmp_path / name).write_text(code)
    run_ids = swept(
        {"name": "network", "architecture": "net.py:network", "rule": "net.py:loss"},
        {"name": "estimator", "estimator": "centroids.py:Mine"},
    )
    for name in files:
        (tmp_path / name).unlink()
    user_code._run_files.cache_clear()  # as in a new process
    for name in [name for name in sys.modules if name == "sizes" or name.startswith("truthgap_own_")]:
        monkeypatch.delitem(sys.modules, name)
    mlflow.set_tracking_uri(store.uri)
    for run_id in run_ids:
        model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
        probs = model.predict(pd.read_csv("orders.csv"), {"probabilities": True})
        np.testing.assert_allclose(probs, recorded(store, run_id).filter(like="p_"), atol=1e-4)


@pytest.mark.parametrize(("model", "channels"), [("small_cnn", slice(3)), ("logistic", 0), ("module", slice(3))])
def test_a_run_on_images_predicts_from_their_bytes(model, channels, store, tmp_path):
    images, labels = shapes(30)
    np.savez("shapes.npz", x=(images := images[..., channels]), label=labels)
    (tmp_path / "mine.py").write_text(MODULE)
    recipe = {"name": "mine", "module": "mine.py:Mine"} if model == "module" else model
    own = config(datasets=[{"path": "shapes.npz"}], models=[recipe], seeds=1, epochs=1, save_models=True)
    (run_id,) = truthgap.sweep(own).runs["run_id"]
    (tmp_path / "mine.py").unlink()
    mlflow.set_tracking_uri(store.uri)
    served = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    (spec,) = served.metadata.get_input_schema().inputs
    assert (spec.type, spec.shape) == (np.uint8, (-1, *images.shape[1:]))
    probs = served.predict(images, {"probabilities": True})
    np.testing.assert_allclose(probs, recorded(store, run_id).filter(like="p_"), atol=1e-4)


@pytest.mark.parametrize("form", ["table", "numbered columns", "array"])
def test_a_classifier_predicts_through_mlflow_as_it_does_itself(form):
    X, y = orders().drop(columns="label"), np.arange(90) % 2
    numbers = blobs(90).drop(columns="species").to_numpy(np.float32)
    X = {"table": X, "numbered columns": pd.DataFrame(numbers), "array": numbers}[form]
    model = RobustClassifier("logistic").fit(X, y)
    model.save("model.npz")
    RobustClassifier.load("model.npz").save_mlflow("served")
    served = mlflow.pyfunc.load_model("served")
    np.testing.assert_array_equal(served.predict(X), model.predict(X), strict=True)
    np.testing.assert_allclose(served.predict(X, {"probabilities": True}), model.predict_proba(X))


def test_a_declared_level_that_looks_missing_is_known_among_plain_words():
    regions = pd.DataFrame({"region": pd.Categorical(["NA", "EU", None] * 20)})
    RobustClassifier("logistic").fit(regions, ["america", "europe", "unknown"] * 20).save_mlflow("served")
    assert mlflow.pyfunc.load_model("served").predict(regions[:3]).tolist() == ["america", "europe", "unknown"]
