"""A saved model holds no training row, is checked when it is loaded, and refuses what it cannot predict."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import skops.io
from refusals import refused
from sklearn.base import BaseEstimator
from toys import blobs, config

import truthgap
from truthgap import RobustClassifier
from truthgap.models.saved_estimators import _parts, _read_auto, _restored, dump_estimator

X, Y = blobs().drop(columns="species"), blobs()["species"]


def with_estimator_changed(model, change):
    """The model's file, after `change` has had each array of nodes in it."""
    arrays, changed = dict(np.load(io.BytesIO(model.to_bytes()))), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(arrays["estimator"].tobytes())) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith(".npy") and (array := np.load(io.BytesIO(content))).dtype.names:
                np.save(file := io.BytesIO(), change(array))
                content = file.getvalue()
            new.writestr(name, content)
    np.savez(file := io.BytesIO(), **arrays | {"estimator": np.frombuffer(changed.getvalue(), np.uint8)})
    return file.getvalue()


def test_auto_keeps_no_array_of_rows():
    model = RobustClassifier("auto", settings={"n_trees": 5}).fit(X, Y)
    estimator = pickle.loads(pickle.dumps(model))._fitted.states["best"]["estimator"]
    arrays = [part for part, _ in _parts(estimator) if isinstance(part, np.ndarray) and part.ndim == 2]
    assert arrays
    assert not [array.shape for array in arrays if len(X) in array.shape or array.shape[1] == X.shape[1]]
    assert not model.holds_training_rows


@pytest.mark.parametrize("settings", [{}, {"algorithm": "kd_tree"}, {"estimator": "sklearn.svm:SVC"}])
def test_a_model_that_keeps_rows_says_so_when_it_is_saved(tmp_path, settings):
    model = RobustClassifier("nearest_neighbours", settings=settings).fit(X, Y)
    with pytest.warns(UserWarning, match="holds its training rows"):
        model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(RobustClassifier.load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X))


def test_a_sweep_says_which_saved_models_keep_rows(store):
    notes = truthgap.sweep(config(models=["nearest_neighbours", "logistic"], save_models=True)).notes
    assert ["nearest_neighbours" in note for note in notes if "training rows" in note] == [True]


@pytest.mark.parametrize("fields", [{"missing_go_to_left"}, set()], ids=["fewer fields", "more fields"])
def test_a_forest_loads_whatever_fields_another_version_gave_its_nodes(tmp_path, fields):
    def of_another_version(nodes):
        frame = pd.DataFrame({name: nodes[name] for name in nodes.dtype.names if nodes[name].ndim == 1})
        return np.asarray(frame.drop(columns=list(fields)).assign(of_the_future=0).to_records(index=False))

    model = RobustClassifier("random_forest", settings={"n_estimators": 3}).fit(X, Y)
    (tmp_path / "model.npz").write_bytes(with_estimator_changed(model, of_another_version))
    np.testing.assert_allclose(RobustClassifier.load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("recipe", "field", "value"),
    [
        ("random_forest", "left_child", 10**6),
        ("random_forest", "right_child", 0),
        ("random_forest", "feature", 7),
        ("boosted_trees", "left", 10**6),
        ("boosted_trees", "feature_idx", -5),
    ],
)
def test_a_tree_that_points_outside_itself_is_refused(tmp_path, recipe, field, value):
    def broken(nodes):
        nodes[field][0] = value
        return nodes

    model = RobustClassifier(recipe, epochs=2).fit(X, Y)
    (tmp_path / "model.npz").write_bytes(with_estimator_changed(model, broken))
    with pytest.raises(truthgap.UserError, match="damaged"):
        RobustClassifier.load(tmp_path / "model.npz")


def test_a_model_that_no_longer_predicts_as_it_did_names_the_version_that_saved_it(tmp_path):
    arrays = dict(np.load(io.BytesIO(RobustClassifier("logistic").fit(X, Y).to_bytes())))
    header = json.dumps(json.loads(str(arrays["header"])) | {"scikit-learn": "0.99"})
    np.savez(tmp_path / "model.npz", **arrays | {"header": header, "probe": arrays["probe"][:, ::-1]})
    with pytest.raises(truthgap.UserError, match=r"scikit-learn 0\.99"):
        RobustClassifier.load(tmp_path / "model.npz")


def test_rows_that_lack_one_column_are_refused():
    with pytest.raises(truthgap.UserError, match='"x3"'):
        truthgap.predict(RobustClassifier(epochs=2).fit(X, Y), X.rename(columns={"x3": "third"}))


def test_what_predict_could_not_read_is_a_warning_in_python():
    with pytest.warns(UserWarning, match='"ten" is not a number'):
        truthgap.predict(RobustClassifier(epochs=2).fit(X, Y), X.assign(x0=["ten", *X["x0"][1:]]))


@pytest.mark.parametrize("learning_rate", [1e3, 1e30])
@pytest.mark.parametrize("early_stopping", [True, False])
def test_a_diverged_classifier_is_no_model(learning_rate, early_stopping):
    model = RobustClassifier(settings={"learning_rate": learning_rate}, early_stopping=early_stopping, epochs=5)
    with pytest.raises(truthgap.UserError, match="diverged"):
        model.fit(X, np.random.default_rng(0).permutation(Y))


@pytest.mark.parametrize(("learnt", "new"), [("{} kg", "5000 g"), ("{}%", "0.05"), ("{}", "5 lb")])
def test_a_number_in_another_unit_is_refused(tmp_path, learnt, new):
    sizes = pd.DataFrame({"size": [learnt.format(size) for size in (5, 15) * 20]})
    RobustClassifier("dense", epochs=2).fit(sizes, ["light", "heavy"] * 20).save(tmp_path / "model.npz")
    with refused("written_differently", column="size"):
        RobustClassifier.load(tmp_path / "model.npz").predict(pd.DataFrame({"size": [new]}))


def test_a_model_keeps_no_level_of_one_or_two_rows():
    people = pd.DataFrame({"name": [f"P{row // 2}x" for row in range(60)], "remark": ["Roe is ill", *["none"] * 59]})
    model = RobustClassifier("dense", epochs=2).fit(people, ["a", "b"] * 30)
    assert [column.levels for column in model.encoder_.columns_] == [(), ("none",)]


def test_auto_is_read_as_skops_reads_it():
    model = RobustClassifier("auto", settings={"n_trees": 3}).fit(X, Y)
    content = dump_estimator(model._fitted.states["best"]["estimator"])
    by_skops = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    ours = _restored(_read_auto(content))

    def attributes(loaded):
        estimators = [part for part, _ in _parts(loaded) if isinstance(part, BaseEstimator)]
        return {(type(each), name, type(value)) for each in estimators for name, value in vars(each).items()}

    assert attributes(ours) == attributes(by_skops)
    np.testing.assert_array_equal(ours.predict_proba(X.to_numpy()), by_skops.predict_proba(X.to_numpy()))


def test_predict_with_auto_imports_nothing_that_only_training_needs(tmp_path):
    model = RobustClassifier("auto", settings={"n_trees": 3}).fit(X, Y)
    model.save(tmp_path / "model.npz")
    X.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "truthgap", "predict", "model.npz", "rows.csv"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in printed.splitlines()}
    assert imported & {"sklearn", "torch", "skops", "numba", "mlflow", "matplotlib"} == {"sklearn"}
    predicted = pd.read_csv(tmp_path / "predictions.csv").filter(like="p_")
    np.testing.assert_allclose(predicted, model.predict_proba(X), atol=1e-6)
