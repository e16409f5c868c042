"""TableEncoder, on simulated tables."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from tickets import tickets
from toys import dataset_of

from truthgap import RobustClassifier
from truthgap.base.errors import UserError
from truthgap.sweeps.train import SeedView
from truthgap.tables import Table
from truthgap.tables.encoder import TableEncoder
from truthgap.tables.scaling import Scaling


@parametrize_with_checks([TableEncoder()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("sparse_output", [False, True])
def test_a_raw_table_becomes_features_that_carry_over_to_new_rows(sparse_output):
    (frame, topic), (new, new_topic) = tickets(), tickets(seed=1)
    encoder = TableEncoder(sparse_output=sparse_output)
    model = LogisticRegression().fit(encoder.fit_transform(frame), topic)
    assert [column.use for column in encoder.columns_] == ["left out", "text", "date", "number", "nominal"]
    assert len(encoder.get_feature_names_out()) == model.n_features_in_
    assert model.score(encoder.transform(new.drop(columns="ticket").iloc[:, ::-1].assign(more=1)), new_topic) > 0.95
    with pytest.raises(UserError, match=r'lacks columns.*"amount"'):
        encoder.transform(new.drop(columns="amount"))


def test_a_row_is_the_same_alone_and_after_saving_without_pickle():
    frame, _ = tickets()
    encoder, file = TableEncoder(ignore=["ticket"]), io.BytesIO()
    whole = encoder.fit_transform(frame)
    np.savez(file, **encoder.state())
    loaded = TableEncoder.from_state(dict(np.load(io.BytesIO(file.getvalue()), allow_pickle=False)))
    for copy in (encoder, loaded, pickle.loads(pickle.dumps(encoder))):
        assert np.array_equal(np.vstack([copy.transform(frame.iloc[[n]]) for n in range(5)]), whole[:5])


def test_the_weights_of_letters_are_those_of_scikit_learn():
    notes = tickets()[0][["note"]].dropna()
    features = TableEncoder().fit_features(notes)
    expected = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), min_df=2, sublinear_tf=True)
    char_ngrams = features.words["note"][:, features.n_words["note"] :].toarray()
    np.testing.assert_allclose(char_ngrams * 2**0.5, expected.fit_transform(notes["note"]).toarray(), atol=1e-5)


def test_a_few_new_rows_are_read_as_the_many_were():
    frame = pd.DataFrame({"day": ["25/01/1970", "02/01/1970"], "rent": ["1.200,5", "900"], "tree": ["Oak", "Ash"]})
    new = Table("new.csv", pd.DataFrame({"Day": "03/01/1970", "rent": "1.300", "tree": ["OAK", "Elm"]}))
    assert TableEncoder().fit(frame).features(new).values.tolist() == [[2, 1300, 0, 1], [2, 1300, 0, 0]]
    assert "Elm" in new.notes[0]


@pytest.mark.parametrize("learnt", [[True, False], ["yes", "no"], [1, 0]])
@pytest.mark.parametrize("new", [[True, False], ["TRUE", "FALSE"], [1, 0], ["1", "0"]])
def test_true_and_false_mean_the_same_in_any_spelling(learnt, new):
    encoder = TableEncoder()
    expected = encoder.fit_transform(pd.DataFrame({"member": learnt}))
    np.testing.assert_array_equal(encoder.transform(pd.DataFrame({"member": new})), expected)


@pytest.mark.parametrize(("learnt", "new"), [(["low", "high"], [1, 2]), ([1.5, 2.5], ["low", "high"])])
def test_a_column_that_comes_back_written_another_way_is_refused(learnt, new):
    encoder = TableEncoder().fit(pd.DataFrame({"size": learnt}))
    with pytest.raises(ValueError, match='"size" was learnt as'):
        encoder.transform(pd.DataFrame({"size": new}))


def test_a_pickle_keeps_the_form_of_the_output():
    frame = pd.DataFrame({"size": [1.0, 3.0]}, index=[7, 9])
    encoder = TableEncoder(text_components=np.int64(2)).set_output(transform="pandas").fit(frame)
    assert pickle.loads(pickle.dumps(encoder)).transform(frame).to_dict() == {"size": {7: -1, 9: 1}}


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "duration[s][pyarrow]", object])
def test_durations_are_seconds_and_periods_are_dates(dtype):
    months = pd.period_range("1970-01", periods=3, freq="M")
    frame = pd.DataFrame({"wait": pd.Series(pd.to_timedelta([1, None, 3], "min")).astype(dtype), "month": months})
    np.testing.assert_equal(TableEncoder().fit_features(frame).values, [[60, 0], [np.nan, 31], [180, 59]])


def test_a_columns_kind_can_be_given():
    frame = pd.DataFrame({"zip": [10115, 80331] * 10, "id": range(20), "tag": [f"red{n}" for n in range(20)]})
    encoder = TableEncoder(types={"ZIP": "Category", "id": "number", "tag": "text"}).fit(frame)
    assert encoder.get_feature_names_out()[:4].tolist() == ["zip=10115", "zip=80331", "id", "tag #1"]
    for types, message in (({"zip": "txt"}, 'Did you mean "text"'), ({"tag": "date"}, "dates, but has none")):
        with pytest.raises(UserError, match=message):
            TableEncoder(types=types).fit(frame)


def test_a_sweeps_dataset_may_be_text_alone_and_its_hash_follows_the_text():
    frame, topic = tickets()
    frame = frame[["note"]].assign(species=topic)
    dataset = dataset_of(frame)
    assert dataset.features.shape == (120, 24)
    assert dataset.content_hash == dataset_of(frame).content_hash
    frame.loc[0, "note"] += " now"
    assert dataset.content_hash != dataset_of(frame).content_hash


@pytest.mark.parametrize("size", [1e-300, 1, 1e308])
def test_scaling_is_the_same_for_numbers_of_any_size(size):
    values = np.array([[1.7], [-1], [np.nan], [1.5], [1.6], [1.7]])
    filled = np.nan_to_num(values, nan=1.6)
    scaled = Scaling.fit(values * size, np.array([True])).apply(values * size)
    np.testing.assert_allclose(scaled, np.hstack([(filled - filled.mean()) / filled.std(), np.isnan(values)]), 1e-6)


def loans(n_rows=120):
    """Simulated: the income is empty for one class, and else always its own median."""
    defaults = np.arange(n_rows) % 3 == 0
    age = np.random.default_rng(0).normal(size=n_rows)
    return pd.DataFrame({"income": np.where(defaults, np.nan, 3.0), "age": age}), defaults


@pytest.mark.parametrize("as_array", [False, True])
def test_a_classifier_learns_from_an_empty_cell_and_still_does_after_saving(as_array, tmp_path):
    frame, defaults = loans()
    rows = frame.to_numpy() if as_array else frame
    RobustClassifier("logistic").fit(rows, defaults).save(tmp_path / "model.npz")
    assert RobustClassifier.load(tmp_path / "model.npz").score(rows, defaults) == 1


@pytest.mark.parametrize("sparse_output", [False, True])
def test_only_columns_that_had_gaps_get_an_indicator(sparse_output):
    encoder = TableEncoder(sparse_output=sparse_output).fit(loans()[0])
    assert encoder.get_feature_names_out().tolist() == ["income", "age", "income is missing"]
    new = encoder.transform(pd.DataFrame({"income": [np.nan, 3.0], "age": [0.0, np.nan]}))
    assert [new[0, 2], new[1, 2]] == [1, 0]


def test_every_seed_of_a_sweep_has_the_indicator_of_a_single_gap():
    frame, defaults = loans()
    frame.loc[1, "age"] = np.nan
    dataset = dataset_of(frame.assign(species=defaults))
    assert {SeedView(dataset, seed).train.features.shape[1] for seed in range(10)} == {dataset.width} == {4}
