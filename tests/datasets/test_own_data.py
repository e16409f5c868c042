"""Arrays, image files and objects of Python give the rows that went in, whatever their form."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from refusals import noted, refused
from torch.utils.data import DataLoader, Subset, TensorDataset
from toys import blobs, loaded, run_of, shapes

import truthgap
from truthgap.datasets import image_files, tensors
from truthgap.datasets.access import cache_folder
from truthgap.models.model_file import read_model
from truthgap.sweeps.saved_models import SavedModel
from truthgap.sweeps.train import SeedView, train_runs

X, Y = shapes(30)
NAMES = np.array(["cat", "dog", "none"])


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRUTHGAP_CACHE", str(tmp_path / "cache"))


def pixels_of(dataset):
    return dataset.tensors.read(np.arange(len(dataset.true))).transpose(0, 2, 3, 1)


def save_folder(folder, x=X, y=Y):
    """Returns the order in which a folder lists them."""
    for row, (image, label) in enumerate(zip(x, y, strict=True)):
        Path(folder, NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{folder}/{NAMES[label]}/{row}.png")
    return np.argsort(y, kind="stable")


def test_every_form_of_the_same_images_is_one_dataset():
    np.savez("plain.npz", x=X, label=Y)
    np.savez_compressed("other.npz", images=np.asfortranarray(X), y=np.eye(3)[Y], index=np.arange(30))
    np.savez("named.npz", a=X.transpose(0, 3, 1, 2), b=Y[:, None].astype(float))
    save_folder("photos")
    paths = [f"photos\\{NAMES[label]}\\{row}.png" for row, label in enumerate(Y)]
    pd.DataFrame({"file": paths, "kind": Y}).to_csv("photos.csv", index=False)
    Path("mine.py").write_text("import numpy\ndef load(file):\n    return tuple(numpy.load(file).values())")
    as_torch = TensorDataset(torch.tensor(X).permute(0, 3, 1, 2), torch.tensor(Y))
    first, *others = map(
        loaded,
        [
            "plain.npz",
            {"path": "other.npz"},
            {"path": "named.npz", "x": "a", "label": "b"},
            {"path": "photos.csv", "image": "file", "label": "kind"},
            {"source": "mine.py:load", "arguments": {"file": "plain.npz"}},
            (X, list(Y)),
            as_torch,
            DataLoader(as_torch, 4, shuffle=True),
            {"data": [{"image": Image.fromarray(x), "label": y} for x, y in zip(X, Y, strict=True)]},
        ],
    )
    np.testing.assert_array_equal(pixels_of(first), X)
    assert (first.shape, first.classes, first.true.tolist()) == ((3, 8, 8), ["0", "1", "2"], Y.tolist())
    assert [(each.content_hash, each.classes) for each in others] == [(first.content_hash, first.classes)] * 8


def test_a_table_from_python_is_its_file():
    frame = blobs(30)
    frame.to_csv("toy.csv", index=False)
    x, y = frame.iloc[:, :-1], frame["species"]
    np.savez("toy.npz", x=x.to_numpy(), label=np.roll(y.to_numpy(str), 1), true_label=y.to_numpy(str))
    forms = [{"data": frame, "label": "species"}, (x.set_axis(range(30, 0, -1)), y), (x.to_numpy(), y.to_numpy())]
    assert {loaded(form).content_hash for form in forms} == {
        loaded({"path": "toy.csv", "label": "species"}).content_hash
    }
    with_errors = loaded("toy.npz")
    assert with_errors.given.tolist() == np.roll(with_errors.true, 1).tolist()
    for keywords in ({"datasets": frame, "label": "species"}, {"datasets": (x, y)}, {"datasets": [(X, Y)]}):
        assert truthgap.sweep("bundled", models=["dense"], seeds=2, dry_run=True, **keywords).n_planned == 2


def test_a_broken_image_costs_only_itself_and_odd_ones_are_read_as_a_viewer_shows_them():
    order = save_folder("photos")
    whole = Path("photos/cat/0.png").read_bytes()
    Path("photos/cat/40.png").write_bytes(whole[: len(whole) // 2])
    Path("photos/dog/41.JPG").write_text("<html>")
    Path("photos/dog/._1.png").write_text("of a Mac")
    Path("photos/notes.txt").write_text("")
    Image.fromarray(np.full((8, 8), 0x8080, np.uint16)).save("photos/none/50.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save("photos/none/51.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(X[0])).save("photos/none/52.png", exif=turned)
    Image.new("RGB", (40, 16), (1, 2, 3)).save("photos/none/53.bmp")

    dataset = loaded({"images": "photos"})
    assert noted(dataset.notes, "broken_images") == [{"names": ["cat/40.png", "dog/41.JPG"]}]
    assert noted(dataset.notes, "other_files") == [{"names": ["notes.txt"]}]
    assert np.array(dataset.classes)[dataset.true].tolist() == [*NAMES[Y[order]], *["none"] * 4]
    odd = [np.full((8, 8, 3), 0x80), np.full((8, 8, 3), 255), X[0], np.full((8, 8, 3), (1, 2, 3))]
    np.testing.assert_array_equal(pixels_of(dataset), [*X[order], *odd])
    assert loaded({"images": "photos", "side": 4}).shape == (3, 4, 4)


def test_images_beyond_the_memory_are_read_from_a_file_and_decoded_once(monkeypatch):
    order = save_folder("photos")
    np.savez_compressed("all.npz", x=X[order], label=NAMES[Y[order]].astype("S"))
    in_memory = loaded("photos")
    monkeypatch.setattr(tensors, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(tensors, "_VALUES_A_CHUNK", 800)
    for entry in ("photos", {"path": "all.npz", "missing": []}):
        streamed = loaded(entry)
        assert (streamed.tensors.array, streamed.content_hash) == (None, in_memory.content_hash)
        assert len(pickle.dumps(streamed)) < X.nbytes / 2
        np.testing.assert_array_equal(pixels_of(streamed), X[order])
    assert sorted(file.suffix for file in (cache_folder() / "rows").iterdir()) == [".json", ".rows"]
    sample = loaded({"path": "all.npz", "missing": []}, max_rows=12)
    np.testing.assert_array_equal(pixels_of(sample), X[order][sample.rows])

    with monkeypatch.context() as patch:
        patch.setattr(image_files, "as_rgb", None)
        assert loaded("photos").content_hash == in_memory.content_hash
    Image.fromarray(X[1]).save("photos/cat/0.png")
    np.testing.assert_array_equal(pixels_of(loaded("photos"))[0], X[1])


def test_a_test_table_is_encoded_as_the_training_table_and_is_never_trained_on():
    train = pd.DataFrame({"size": np.arange(40) / 2, "colour": ["red", "blue"] * 20, "y": ["a", "a", "b", "b"] * 10})
    train.to_csv("train.csv", index=False)
    test = pd.DataFrame({"y": ["B", None, "a"], "colour": ["red", "red", "green"], "size": [100, 1, 200]})
    test.to_csv("test.csv", index=False)
    entry = {"path": "train.csv", "label": "y", "test": "test.csv"}
    dataset = loaded(entry)
    assert (dataset.features[40:].tolist(), dataset.true[40:].tolist()) == ([[100, 0, 1], [200, 0, 0]], [1, 0])
    view = SeedView(dataset, 0)
    assert (len(view.train.rows), len(view.val.rows), view.test.rows.tolist()) == (32, 8, [40, 41])
    assert view.scaling.mean[0] == train["size"][view.train.rows].mean()
    assert len(SeedView(loaded(entry | {"validation": 0.1}), 0).val.rows) == 4
    assert loaded({"data": train, "label": "y", "test": test}).content_hash == dataset.content_hash
    test.assign(y="c").to_csv("test.csv", index=False)
    with refused("unknown_class", name="c"):
        loaded(entry)


def test_a_test_set_of_images_keeps_its_classes_by_name_and_all_its_rows():
    save_folder("data/train")
    order = save_folder("data/test", X[Y > 0], Y[Y > 0])
    dataset = loaded({"images": "data/train", "test": "data/test"}, max_rows=12)
    assert (dataset.n_rows, dataset.true[12:].tolist()) == (12, [1] * 10 + [2] * 10)
    np.testing.assert_array_equal(pixels_of(dataset)[12:], X[Y > 0][order])
    with refused("split_folders"):
        loaded("data")
    np.savez("keras.npz", x_train=X[..., 0], y_train=Y, x_test=X[:5, ..., 0], y_test=Y[:5])
    assert (loaded("keras.npz").shape, loaded("keras.npz").n_test) == ((1, 8, 8), 5)


def test_a_test_set_that_numbers_its_classes_otherwise_is_matched_by_name():
    def numbered(rows, classes, **attributes):
        dataset = TensorDataset(torch.tensor(X[rows]), torch.tensor([classes.index(name) for name in NAMES[Y[rows]]]))
        vars(dataset).update(attributes or {"classes": classes})
        return dataset

    train, some = Subset(numbered(Y >= 0, list(NAMES)), range(30)), Y > 0
    for test in (
        numbered(some, ["none", "dog"]),
        numbered(some, ["dog", "none"], class_to_idx={"dog": 0, "none": 1}),
        numbered(some, list(NAMES), class_to_idx={"dog": 0, "none": 1}, target_transform=lambda y: y + 1),
    ):
        assert loaded({"data": train, "test": test}).true[30:].tolist() == Y[some].tolist()
    with refused("unknown_class", name="fox"):
        loaded({"data": train, "test": numbered(some, ["none", "dog"], class_to_idx={"fox": 0, "dog": 1})})
    one_hot = loaded({"data": (X, pd.get_dummies(NAMES[Y])), "test": (X[some], pd.get_dummies(NAMES[Y[some]]))})
    assert (one_hot.classes, one_hot.true[30:].tolist()) == (list(NAMES), Y[some].tolist())


def test_a_saved_model_reads_new_image_files_as_it_read_its_own():
    x = X[:, :6]
    save_folder("photos", x)
    Image.fromarray(np.full((6, 8), 4095, np.uint16)).save("photos/cat/twelve bits.png")
    dataset = loaded("photos")
    (record,) = train_runs(dataset, [run_of(dataset, "majority")], save_models=True)
    model = SavedModel([], [], b"", read_model(record.files["model/model.npz"], ""), "last")
    tag = Image.Exif()
    tag[274] = 6
    Image.fromarray(np.rot90(x[0])).save("turned.png", exif=tag)
    Image.fromarray(np.full((12, 16), 819, np.uint16)).save("dark.png")  # a fifth of white
    np.testing.assert_array_equal(model.read_images(["turned.png", "dark.png"]), [x[0], np.full((6, 8, 3), 51)])
    with refused("unreadable_file"):
        model.read_images("lost.png")


def test_a_dataset_that_changes_at_random_repeats_and_is_noted():
    Path("mine.py").write_text(
        "import torch\n"
        "class Random(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 12\n"
        "    def __getitem__(self, n): return torch.rand(1, 5, 5), n % 2\n"
    )
    first, second = (loaded({"source": "mine.py:Random"}) for _ in range(2))
    assert (first.content_hash, noted(first.notes, "random_items")) == (second.content_hash, [{}])


def test_unusable_arrays_are_refused_with_their_cause():
    np.savez("objects.npz", x=X, label=NAMES[Y].astype(object))
    np.savez("unnamed.npz", X, Y)
    Path("cut.npz").write_bytes(Path("unnamed.npz").read_bytes()[:999])
    for code, entry in [
        ("unreadable_file", "objects.npz"),
        ("unreadable_file", "cut.npz"),
        ("missing_column", "unnamed.npz"),
        ("unmatched_rows", (X, Y[1:])),
        ("bad_cell", (np.where(X.max() == X, np.nan, X), Y)),
        ("bad_argument", {"data": (X, Y), "test": (X / 255, Y)}),
        ("bad_argument", X),
        ("bad_setting", {"data": (X, Y), "validation": 0.1}),
        ("missing_setting", blobs(30)),
    ]:
        with refused(code):
            loaded(entry)


def test_cifar10n_as_pixels_has_its_human_labels_and_the_test_images(shared_data):
    dataset = loaded({"images": "cifar10n:worst", "pixels": True}, max_rows=300, data=shared_data)
    train, labels = (
        np.load(shared_data / "cifar10n" / f"{name}.npz") for name in ("cifar10_train_subset", "cifar10n_labels")
    )
    rows = dataset.rows[:300]
    np.testing.assert_array_equal(pixels_of(dataset)[:300], train["images"][rows])
    assert (dataset.given[:300].tolist(), dataset.n_test) == (labels["worse_label"][rows].tolist(), 2000)
