"""RobustClassifier, on simulated data."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from refusals import refused
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from tickets import tickets
from toys import tabular_recipes

from truthgap.base.errors import UserError
from truthgap.models.classifier import RobustClassifier
from truthgap.models.recipes import load_recipe

pytestmark = pytest.mark.usefixtures("quick_audits")


@pytest.fixture(scope="module")
def trees(simulate):
    frame, true = simulate(120, noise=0.2)
    frame.loc[3, "width"] = np.nan
    return frame[["length", "width"]], frame["kind"], true


@pytest.fixture
def saved(trees, tmp_path):
    RobustClassifier(epochs=1).fit(*trees[:2]).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header=(), **arrays):
    with np.load(path) as file:
        content = dict(file)
    content["header"] = json.dumps(json.loads(str(content["header"])) | dict(header))
    np.savez(path, **content | arrays)


IN_EXPECTATION = "Rows are shuffled and held out at random, so a weight equals repeated rows only in expectation."


@parametrize_with_checks(
    [RobustClassifier(epochs=8)],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": IN_EXPECTATION},
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_stopping_on_noisy_labels_beats_training_on():
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=2600)
    features = rng.normal(size=(2600, 30)) + 0.6 * true[:, None]
    given = np.where(rng.random(2600) < 0.25, 1 - true, true)
    stopped, trained_on = (
        RobustClassifier(early_stopping=stops).fit(features[:600], given[:600]) for stops in (True, False)
    )
    assert stopped.score(features[600:], true[600:]) > trained_on.score(features[600:], true[600:]) + 0.1
    assert len(stopped.validation_scores_) < trained_on.stop_epoch_ == 50
    assert stopped.validation_scores_[stopped.stop_epoch_ - 1] == stopped.validation_scores_.max()
    # The weights kept are those of that epoch, not the last.
    cut_short = RobustClassifier(epochs=stopped.stop_epoch_).fit(features[:600], given[:600])
    assert np.array_equal(cut_short.predict_proba(features), stopped.predict_proba(features))


@pytest.mark.parametrize("recipe", tabular_recipes())
def test_every_recipe_learns_the_truth_and_survives_saving(recipe, trees, tmp_path):
    features, given, true = trees
    few_rounds = {"n_estimators": 24} if recipe in ("catboost", "random_forest") else None
    settings = few_rounds if load_recipe(recipe).is_estimator else {"learning_rate": 0.01}
    model = RobustClassifier(recipe, epochs=12, settings=settings).fit(features, given)
    # Nearer to the truth than its labels are. On 120 rows, seeds alone move a network between 0.8 and 1.
    assert model.score(features, true) > (0.3 if recipe == "majority" else np.mean(given == true) + 0.05)
    model.save(tmp_path / "model")
    joblib.dump(model, tmp_path / "model.joblib")
    for copy in (RobustClassifier.load(tmp_path / "model"), joblib.load(tmp_path / "model.joblib")):
        assert np.array_equal(copy.predict_proba(features), model.predict_proba(features))
        assert copy.predict(features).tolist() == model.predict(features).tolist()
        assert (copy.get_params(), copy.stop_epoch_) == (model.get_params(), model.stop_epoch_)
        assert copy.feature_names_in_.tolist() == ["length", "width"]


def test_a_grid_search_over_a_pipeline_picks_the_setting_that_learns(trees):
    features, given, true = trees
    features = features.assign(soil=["clay", "sand"] * 60)
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["soil"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, RobustClassifier("co_teaching", noise_rate=0.2, epochs=8))
    grid = {"robustclassifier__settings": [{"learning_rate": 1e-9}, {"learning_rate": 0.01}]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(features, given)
    assert search.best_index_ == 1
    assert search.score(features, true) > 0.9


def test_a_raw_frame_is_learnt_from_and_its_encoder_is_saved_with_the_model(tmp_path):
    (frame, topic), (new, new_topic) = tickets(300), tickets(seed=1)
    given = np.where(np.random.default_rng(0).random(300) < 0.2, 1 - topic, topic)
    model = RobustClassifier(types={"amount": "ignore"}).fit(frame, given, groups="ticket")
    new = new[["channel", "opened", "note"]]
    assert model.score(new, new_topic) > 0.9
    model.save(tmp_path / "model.npz")
    for copy in (RobustClassifier.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(new), model.predict_proba(new))
        assert (copy.get_params(), copy.n_features_in_) == (model.get_params(), 5)
    with pytest.warns(UserWarning, match='"soon" is not a date'):
        model.predict(new.assign(opened=["soon", *new["opened"][1:]]))


def test_a_frame_of_numbers_gives_the_model_that_its_array_gives(trees):
    features, given = trees[0].assign(age=np.arange(120)), trees[1]
    of_frame, of_array = (RobustClassifier(epochs=2).fit(X, given) for X in (features, features.to_numpy()))
    assert np.array_equal(of_frame.predict_proba(features), of_array.predict_proba(features.to_numpy()))


def test_weights_decide_between_labels_that_contradict_each_other():
    x = np.random.default_rng(0).normal(size=(400, 1))
    trusted = np.arange(400) % 3 == 0
    given = (x[:, 0] > 0) == trusted
    weighted, plain = (RobustClassifier(epochs=8).fit(x, given, w) for w in (np.where(trusted, 20, 1), None))
    assert weighted.score(x, x[:, 0] > 0) > 0.9 > 0.1 > plain.score(x, x[:, 0] > 0)
    assert weighted.validation_scores_.max() > 0.8  # unweighted, it would be a third
    zeroed = RobustClassifier(epochs=2).fit(pd.DataFrame(x), given, trusted)
    dropped = RobustClassifier(epochs=2).fit(x[trusted], given[trusted])
    assert np.array_equal(zeroed.predict_proba(x), dropped.predict_proba(x))


def test_groups_keep_copies_of_a_row_from_vouching_for_it():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    features, given = rng.normal(size=(100, 40))[groups], rng.integers(2, size=100)[groups]
    apart, together = (RobustClassifier(epochs=15).fit(features, given, groups=each) for each in (None, groups))
    assert apart.validation_scores_.max() > 0.9 > 0.75 > together.validation_scores_.max()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"sample_weight": -np.ones(120)}, "not negative"),
        ({"groups": [1, 2]}, "each of the 120 rows"),
        ({"groups": "plot"}, 'no column "plot"'),
        ({"y": ["a", "b", None] * 40}, "no label in 40 rows"),
    ],
)
def test_what_does_not_fit_the_rows_is_refused(trees, extra, message):
    with pytest.raises(UserError, match=message):
        RobustClassifier().fit(trees[0], **{"y": trees[1]} | extra)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_loading_unpickles_nothing(saved, tmp_path):
    mark = LeavesAMark(tmp_path / "mark")
    rewrite(saved, classes=np.array([mark], dtype=object))
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(mark))
    for path in (saved, tmp_path / "model.pickle"):
        with refused("damaged_file"):
            RobustClassifier.load(path)
    assert not mark.path.exists()


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"version": 4}, "Upgrade"),
        ({"recipe": {"architecture": "mine.py:Net"}}, "names code"),
        ({"recipe": {"architecture": "dense", "hidden": [3]}}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(saved, header, message):
    rewrite(saved, header)
    with pytest.raises(UserError, match=message):
        RobustClassifier.load(saved)
