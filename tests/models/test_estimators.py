from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from toys import blobs, config, dataset_of, run_of

import truthgap
from truthgap.sweeps import train as job

DATASET = dataset_of(blobs(300, spread=3))


@pytest.mark.parametrize(
    ("name", "settings", "plain"),
    [
        ("logistic", {}, LogisticRegression(C=1)),
        ("nearest_neighbours", {}, KNeighborsClassifier(15)),
        ("random_forest", {"random_state": 3}, RandomForestClassifier(100, min_samples_leaf=5, random_state=3)),
    ],
)
def test_a_shipped_estimator_is_scikit_learns_fitted_to_the_given_labels(name, settings, plain):
    run = run_of(DATASET, name, **settings)
    (view,) = job.make_views(DATASET, [run])
    (probs,) = job.train([run], [view], "cpu").predictions(view.split.test.features)
    expected = plain.fit(view.split.train.features, view.given).predict_proba(view.split.test.features)
    np.testing.assert_allclose(probs, expected, atol=1e-5)


@pytest.mark.parametrize(("arguments", "rounds"), [({}, [1, 2, 3, 4]), ({"max_iter": 10}, [3, 5, 8, 10])])
def test_a_boosters_rounds_are_its_epochs(arguments, rounds):
    run = run_of(DATASET, "boosted_trees", **arguments)
    (record,), (view,) = job.train_runs(DATASET, [run]), job.make_views(DATASET, [run])
    train, val, test = view.split.train, view.split.val, view.split.test
    plain = [HistGradientBoostingClassifier(max_iter=n).fit(train.features, view.given) for n in rounds]
    assert record.curves["train_acc"] == [model.score(train.features, view.given) for model in plain]
    best = np.argmax([model.score(val.features, view.val_given) for model in plain])
    assert record.metrics["test_acc_best"] == plain[best].score(test.features, test.true)


def test_a_classifier_without_stages_or_probabilities_has_one_epoch_and_no_onset():
    run = run_of(DATASET, estimator="sklearn.linear_model:RidgeClassifier", alpha=3.0)
    (record,), (view,) = job.train_runs(DATASET, [run]), job.make_views(DATASET, [run])
    plain = RidgeClassifier(alpha=3.0).fit(view.split.train.features, view.given)
    assert record.curves["val_acc"] == [plain.score(view.split.val.features, view.split.val.true)]
    assert "t_star" not in record.metrics


@pytest.mark.usefixtures("no_figures")
def test_an_estimators_arguments_are_searched_in_whole_numbers_where_they_are(store):
    forest = {"name": "random_forest", "n_estimators": 5}
    space = {"max_depth": [1, 6], "max_features": [0.3, 1.0]}
    found = truthgap.tune(config(models=[forest], search=space, trials=2, fresh_seeds=2, seeds=1))
    assert (type(found.values["best.max_depth"]), type(found.values["best.max_features"])) == (int, float)
    assert found.values["n_failed"] == 0


def test_a_runs_loss_and_balanced_accuracy_are_scikit_learns_and_each_accuracy_chooses_its_epoch():
    frame = blobs(600, spread=3)
    dataset = dataset_of(frame[(frame["species"] == frame["species"][0]) | (frame.index % 4 == 0)])
    run = replace(run_of(dataset, "boosted_trees"), epochs=30)
    (record,), (view,) = job.train_runs(dataset, [run]), job.make_views(dataset, [run])
    train, val, test = view.split.train, view.split.val, view.split.test
    plain = HistGradientBoostingClassifier(max_iter=30).fit(train.features, view.given)
    losses = [log_loss(view.given, probs) for probs in plain.staged_predict_proba(train.features)]
    on_val = [balanced_accuracy_score(view.val_given, each) for each in plain.staged_predict(val.features)]
    on_test = [balanced_accuracy_score(test.true, each) for each in plain.staged_predict(test.features)]
    assert record.curves["train_loss"] == pytest.approx(losses)
    assert record.metrics["test_balanced_acc"] == pytest.approx(on_test[-1])
    assert record.metrics["test_balanced_acc_best"] == pytest.approx(on_test[np.argmax(on_val)])
    assert record.metrics["balanced_best_epoch"] == np.argmax(on_val) + 1 != record.metrics["best_epoch"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_catboosts_saved_trees_predict_as_catboost_does(n_classes, tmp_path):
    catboost = pytest.importorskip("catboost")
    data, settings = dataset_of(blobs(n_classes=n_classes, spread=3)), {"n_estimators": 12, "random_state": 0}
    model = truthgap.RobustClassifier("catboost", settings=settings, early_stopping=False).fit(data.features, data.true)
    model.save(tmp_path / "model.npz")
    scaled = StandardScaler().fit_transform(data.features).astype(np.float32)
    plain = catboost.CatBoostClassifier(
        **settings,
        depth=6,
        learning_rate=0.05,
        l2_leaf_reg=3,
        border_count=32,
        verbose=False,
        allow_writing_files=False,
    )
    expected = plain.fit(scaled, data.true).predict_proba(scaled)
    np.testing.assert_allclose(model.load(tmp_path / "model.npz").predict_proba(data.features), expected, atol=1e-6)


def test_a_booster_of_another_library_has_all_its_rounds_spread_over_the_epochs(tmp_path):
    (tmp_path / "booster.py").write_text(
        "import numpy as np\n"
        "from sklearn.base import BaseEstimator, ClassifierMixin\n"
        "class Late(ClassifierMixin, BaseEstimator):\n"
        "    def fit(self, X, y):\n"
        "        self.classes_ = np.unique(y)\n"
        "        return self\n"
        "    def predict(self, X):\n"
        "        return np.full(len(X), 2)\n"
        "    def staged_predict(self, X):\n"
        "        return (np.full(len(X), round // 20) for round in range(1, 41))\n"
    )
    run = run_of(DATASET, estimator=f"{tmp_path / 'booster.py'}:Late")
    (record,), (view,) = job.train_runs(DATASET, [run]), job.make_views(DATASET, [run])
    assert record.curves["train_acc"] == [np.mean(view.given == answer) for answer in (0, 1, 1, 2)]
