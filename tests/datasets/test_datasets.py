import io
import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import refused
from toys import blobs, dataset_of

from truthgap.base.errors import UserError
from truthgap.datasets import images as cifar
from truthgap.datasets.access import DataAccess, data_access
from truthgap.datasets.images import ImageSource, load_images
from truthgap.datasets.noise import Noise
from truthgap.datasets.openml import load_openml
from truthgap.datasets.splits import Scaling, split_rows
from truthgap.sweeps.train import NoisyView, SeedView

LARGE = SeedView(dataset_of(blobs(8000, n_classes=4)), 0)
SMALL = SeedView(dataset_of(blobs(100, n_classes=2)), 0)


@pytest.mark.parametrize(
    ("kind", "of_class_1"),
    [("symmetric", [0.1, 0.7, 0.1, 0.1]), ("uniform", [0.075, 0.775, 0.075, 0.075]), ("pair", [0, 0.7, 0.3, 0])],
)
def test_labels_move_as_the_noise_type_says(kind, of_class_1):
    view = NoisyView(LARGE, Noise(kind, 0.3))
    seen = pd.crosstab(LARGE.train.true, view.given, normalize="index").to_numpy()
    expected = [np.roll(of_class_1, shift) for shift in (-1, 0, 1, 2)]
    np.testing.assert_allclose(seen, expected, atol=0.035)
    np.testing.assert_allclose(view.told.transition, expected, atol=1e-12)
    assert (view.val_given != LARGE.val.true).mean() == pytest.approx(1 - of_class_1[1], abs=0.001)


@given(st.sampled_from(["symmetric", "pair"]), st.floats(0, 1))
def test_realised_noise_matches_the_request_to_within_a_row(kind, rate):
    assert abs(NoisyView(SMALL, Noise(kind, rate)).realised_rate - rate) <= 1 / 60 + 1e-9


def test_pair_noise_is_symmetric_noise_for_two_classes():
    assert (NoisyView(SMALL, Noise("pair", 0.4)).given == NoisyView(SMALL, Noise("symmetric", 0.4)).given).all()


@pytest.mark.parametrize("rate", [0.1, 0.4])
def test_instance_noise_has_the_asked_rate_and_depends_on_the_features(rate):
    def explained(kind):
        flipped = NoisyView(LARGE, Noise(kind, rate)).given != LARGE.train.true
        assert flipped.mean() == pytest.approx(rate, abs=0.01)
        return 1 - np.linalg.lstsq(LARGE.train.features, flipped - flipped.mean())[1][0] / len(flipped) / flipped.var()

    assert explained("instance") > 0.05 > 0.01 > explained("symmetric")


def test_a_table_with_given_and_true_labels_is_natural_noise():
    frame = blobs().assign(guess=lambda f: f["species"].str.upper().where(f.index >= 30, "KIND 0"))
    dataset = dataset_of(frame, "guess", true_label="species")
    split = SeedView(dataset, 0)
    assert dataset.feature_names == [f"x{n}" for n in range(7)]
    assert (dataset.given != dataset.true).sum() == 20
    assert (NoisyView(split, Noise("natural", 0.13)).given == dataset.given[split.train.rows]).all()


@given(st.lists(st.integers(3, 200), min_size=2, max_size=6))
def test_a_split_is_60_20_20_in_every_class(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    split = split_rows(labels, np.random.default_rng(0))
    assert sorted([*split.train, *split.val, *split.test]) == list(range(len(labels)))
    for rows, share in ((split.train, 0.6), (split.val, 0.2), (split.test, 0.2)):
        assert np.bincount(labels[rows]).min() >= 1
        assert np.bincount(labels[rows]) == pytest.approx(share * np.array(sizes), abs=1)


def test_scaling_imputes_the_median_and_spares_one_hot_and_constant_columns():
    seen = np.array([[1, 1, 5, np.nan], [2, 0, 5, np.nan], [9, 0, 5, np.nan], [np.nan, 1, 5, np.nan]])
    scaling = Scaling.fit(seen, np.array([True, False, True, True]))
    expected = [(2 - 3.5) / np.std([1, 2, 9, 2]), 1, 1, 2, 1]  # the last is the first column's indicator
    assert scaling.apply(np.array([[np.nan, 1, 6, 2]]))[0] == pytest.approx(expected)


def test_awkward_columns_and_classes_are_handled_and_named():
    frame = blobs(60, 1).assign(
        number=range(60), code=[f"P{n}" for n in range(60)], blank=np.nan, colour=["red", "Red", "blue"] * 20
    )
    frame.loc[0, "species"], frame.loc[1, "species"] = "rare", None
    dataset = dataset_of(frame.drop(columns="number").assign(patient_id=np.arange(60)[::-1] * 7), max_rows=30)
    assert (dataset.feature_names, dataset.features.shape) == (["x0", "colour=blue", "colour=red"], (30, 3))
    assert np.bincount(dataset.true).tolist() == [10, 10, 10]
    for said in (
        '"code" looks like an identifier',
        '"patient_id" looks',
        '"blank" is empty',
        "split: rare",
        "label: 1",
    ):
        assert said in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 60, "only the class"),
        (np.arange(60) / 7, "continuous target"),
        ([f"n{n}" for n in range(60)], "too many"),
    ],
)
def test_labels_that_are_no_classes_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        dataset_of(blobs(60).assign(species=labels))


def test_the_mirror_gives_the_rows_and_classes_of_its_manifest(shared_data):
    for row in (
        pd.read_csv(shared_data / "openml" / "manifest.csv").query("rows < 1000 or name == 'splice'").itertuples()
    ):
        dataset = load_openml(row.id, data_access(shared_data), None)
        assert (dataset.name, len(dataset.true), len(dataset.classes)) == (row.name, row.rows, row.classes)
        assert len({name.split("=")[0] for name in dataset.feature_names}) == row.features


def test_cifar10n_has_its_published_noise_in_both_label_files(shared_data, tmp_path):
    _, true, index = cifar.read_images(data_access(shared_data))
    (tmp_path / "cifar10n").mkdir()
    (tmp_path / "cifar10n" / "CIFAR-10_human.pt").symlink_to(shared_data / "cifar10n" / "CIFAR-10_human.pt")
    for mirror in (shared_data, tmp_path):
        assert (cifar.read_human_labels(data_access(mirror), "worse_label", index, true) != true).mean() == 0.4104
    dataset = load_images(ImageSource(images="cifar10n:aggregate", components=16), data_access(shared_data), 300)
    assert dataset.features.shape == (300, 16)
    assert (dataset.given != dataset.true).mean() == pytest.approx(0.09, abs=0.05)


def official_archive(folder, batch):
    (folder / "cifar10n").mkdir()
    with tarfile.open(folder / "cifar10n" / "cifar-10-python.tar.gz", "w:gz") as archive:
        for number in range(1, 6):
            entry, content = tarfile.TarInfo(f"cifar-10-batches-py/data_batch_{number}"), pickle.dumps(batch, 3)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return DataAccess(folder, folder, offline=True)


def test_the_official_archive_is_read_colour_plane_by_colour_plane(tmp_path):
    batch = {"data": np.repeat(np.uint8([[10, 20, 30]]), 1024, axis=1), "labels": [3]}
    images, true, _ = cifar.read_images(official_archive(tmp_path, batch))
    assert (images.shape, images[4, 7, 9].tolist(), true.tolist()) == ((5, 32, 32, 3), [10, 20, 30], [3] * 5)


def test_an_archive_that_pickles_more_than_arrays_is_refused(tmp_path):
    with refused("unreadable_file"):
        cifar.read_images(official_archive(tmp_path, {"data": print}))


def test_embeddings_come_from_a_frozen_model_and_are_cached(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", reason="needs the extra `embeddings`")
    shape = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1], layer_type="basic")
    transformers.ResNetModel(shape).save_pretrained(tmp_path / "tiny")
    (tmp_path / "tiny/preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "do_resize": false}'
    )
    images = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    access = official_archive(tmp_path, {"data": images, "labels": [0, 1]})
    source = ImageSource(images="cifar10", embedding=str(tmp_path / "tiny"))
    dataset = load_images(source, access, None)
    assert (dataset.name, dataset.features.shape) == ("cifar10-tiny", (10, 6))
    np.testing.assert_allclose(dataset.features[0], dataset.features[8], atol=1e-5)  # the same image
    assert not np.allclose(dataset.features[0], dataset.features[1])
    smaller = load_images(source.model_copy(update={"side": 16}), access, None)
    assert not np.allclose(smaller.features, dataset.features)
    monkeypatch.delattr("truthgap.datasets.embeddings._load_model")
    assert load_images(source, access, None).content_hash == dataset.content_hash
