"""Read CIFAR-10 and CIFAR-10N, as pixels or as tables of features."""

import pickle
import tarfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from truthgap.base.config import Config
from truthgap.base.errors import Note, UserError, suggestion
from truthgap.base.hashing import digest, generator
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.embeddings import cached, embed_images, embedding_identity
from truthgap.datasets.own_data import OwnSource, Raw, Reader, Running, ValidationShare, assemble, of_arrays
from truthgap.datasets.splits import subsample

# --- Read CIFAR-10's training images and CIFAR-10N's human labels from the folder `cifar10n` of a mirror or cache.

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_REBUILD_ARRAY: Any = np.empty(0).__reduce__()[0]


def read_images(access: DataAccess) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """Images (n, 32, 32, 3), their true labels, and their places in the official training order."""
    path = _locate(access, "cifar-10-python.tar.gz", "cifar10_train_subset.npz")
    if path.suffix == ".npz":
        with np.load(path) as subset:
            return subset["images"], subset["labels"].astype(np.int64), subset["index"].astype(np.int64)
    images, true = _read_batches(path, (f"data_batch_{n}" for n in range(1, 6)))
    return images, true, np.arange(len(true))


def read_test_images(access: DataAccess) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The official test set, or a mirror's part of it."""
    path = _locate(access, "cifar-10-python.tar.gz", "cifar10_test_subset.npz")
    if path.suffix != ".npz":
        return _read_batches(path, ["test_batch"])
    with np.load(path) as subset:
        return subset["images"], subset["labels"].astype(np.int64)


def _read_batches(path: Path, names: Iterable[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    try:
        with tarfile.open(path) as archive:
            files = (archive.extractfile(f"cifar-10-batches-py/{name}") for name in names)
            batches = [_ArraysOnly(file).load() for file in files if file]
    except (tarfile.TarError, pickle.UnpicklingError, KeyError, EOFError) as error:
        raise UserError(
            f"{path} is not the Python version of CIFAR-10: {error}", "unreadable_file", path=path
        ) from None
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, np.concatenate([batch["labels"] for batch in batches]).astype(np.int64)


def read_human_labels(
    access: DataAccess, key: str, index: NDArray[np.int64], true: NDArray[np.int64]
) -> NDArray[np.int64]:
    """One of the label sets, for the images at `index`, whose `true` labels prove that the orders agree."""
    path = _locate(access, "cifar10n_labels.npz", "CIFAR-10_human.pt")
    if path.suffix == ".npz":
        labels = dict(np.load(path))
    else:
        import torch

        allowed: list[Any] = [
            (_REBUILD_ARRAY, "numpy.core.multiarray._reconstruct"),
            np.ndarray,
            np.dtype,
            np.dtypes.Int64DType,
        ]
        try:
            with torch.serialization.safe_globals(allowed):
                labels = torch.load(path, weights_only=True)
        except (pickle.UnpicklingError, RuntimeError):
            raise UserError(f"{path} is not CIFAR-10N's file of label arrays.", "unreadable_file", path=path) from None
    if not np.array_equal(labels["clean_label"][index], true):
        raise UserError(
            f"{path.name} and the images are in different orders. Use CIFAR-10's Python version.", "unmatched_rows"
        )
    return labels[key][index].astype(np.int64)


def _locate(access: DataAccess, *names: str) -> Path:
    for name in names:
        if path := access.local(f"cifar10n/{name}"):
            return path
    raise UserError(
        f"Neither {' nor '.join(names)} is in the folder cifar10n of the mirror or the cache. "
        "Run `truthgap data fetch cifar10n`, or give a mirror with --data.",
        "missing_file",
    )


class _ArraysOnly(pickle.Unpickler):
    """The official batches are Python 2 pickles; nothing but NumPy arrays may come out of them."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": _REBUILD_ARRAY, "ndarray": np.ndarray, "dtype": np.dtype}
        if module.split(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]


# --- CIFAR-10 and CIFAR-10N as datasets: their pixels, their principal components, or a frozen model's embeddings.

# Each name's key among CIFAR-10N's label sets.
IMAGE_DATASETS = {
    "cifar10": None,
    "cifar10n:aggregate": "aggre_label",
    "cifar10n:random1": "random_label1",
    "cifar10n:random2": "random_label2",
    "cifar10n:random3": "random_label3",
    "cifar10n:worst": "worse_label",
}
_GIVEN_BY = {"aggre_label": "a crowd's majority", "worse_label": "the worst of three crowd votes"}
_FEATURES_VERSION = 1


class ImageSource(Config):
    images: str
    components: int = Field(128, ge=1, le=3072)
    embedding: str | None = None  # a Hugging Face model, or its folder, in place of principal components
    side: int | None = Field(None, ge=16, le=1024)  # of the images that it sees, in pixels; by default its own
    pixels: bool = False  # in place of any features
    test: Any = True  # with pixels: the official test set, none, or arrays of the user's
    validation: ValidationShare = None

    @property
    def title(self) -> str:
        return f"{self.images}, pixels" if self.pixels else self.images

    @model_validator(mode="after")
    def _is_pixels_or_features(self) -> Self:
        others = {"components", "embedding", "side"} if self.pixels else {"test", "validation"}
        if given := sorted(others & self.model_fields_set):
            raise ValueError(f"{given[0]} {'does not go with' if self.pixels else 'needs'} `pixels: true`.")
        return self

    @field_validator("images")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in IMAGE_DATASETS:
            raise ValueError(f'there are no images "{name}". {suggestion(name, IMAGE_DATASETS)}')
        return name


def load_images(source: ImageSource, access: DataAccess, max_rows: int | None) -> Dataset:
    images, true, index = read_images(access)
    rows = subsample(true, max_rows or len(true), generator("subsample"))
    key = IMAGE_DATASETS[source.images]
    given = read_human_labels(access, key, index, true)[rows] if key else None
    features = _features(images[rows], source, access)
    kind = f"embeddings of {source.embedding}" if source.embedding else f"{features.shape[1]} principal components"
    kind += f" at {source.side} pixels" if source.embedding and source.side else ""
    suffix = [Path(source.embedding).name] if source.embedding else []
    notes = [Note(f"{len(rows):,} images as {kind}; this is not the paper's network.", "image_features")]
    notes += _label_notes(key)
    return Dataset(
        "-".join([*source.images.split(":"), *suffix]),
        f"{source.images}, {kind}",
        features.astype(float),
        np.ones(features.shape[1], dtype=bool),
        [f"feature {n}" for n in range(features.shape[1])],
        true[rows],
        list(CLASSES),
        index[rows],
        given,
        tuple(notes),
        digest(images[rows], embedding_identity(source.embedding), source.side) if source.embedding else None,
    )


def load_pixels(
    source: ImageSource, base: Path, running: Running | None, access: DataAccess, max_rows: int | None
) -> Dataset:
    images, true, index = read_images(access)
    names, key = np.array(CLASSES), IMAGE_DATASETS[source.images]
    labels = [names[read_human_labels(access, key, index, true)], names[true]] if key else [names[true]]
    raw = replace(of_arrays(source.images, images, *labels), notes=_label_notes(key))
    own = OwnSource(data=source.images, test=source.test, validation=source.validation)
    with ExitStack() as cleanup:
        test: Raw | None = None
        if source.test is True:
            test_images, test_true = read_test_images(access)
            test = of_arrays("CIFAR-10's test set", test_images, names[test_true])
        elif source.test is not None and source.test is not False:
            test = Reader(base, running, access, cleanup).read(own.of_test())
        return assemble(raw, test, own, "-".join([*source.images.split(":"), "pixels"]), source.title, access, max_rows)


def _label_notes(key: str | None) -> list[Note]:
    given_by = _GIVEN_BY.get(key or "", "one crowd vote")
    return [Note(f"Its given labels come from {given_by}.", "label_errors", kind=given_by)] if key else []


def _features(images: NDArray[np.uint8], source: ImageSource, access: DataAccess) -> NDArray[np.float32]:
    if source.embedding:
        return embed_images(images, source.embedding, access, source.side)
    name = digest(_FEATURES_VERSION, images, source.components)
    return cached(name, access, lambda: _project(images, source.components))


def _project(images: NDArray[np.uint8], components: int) -> NDArray[np.float32]:
    """Fitted on all images, which uses no label, so that every seed has the same features."""
    from sklearn.decomposition import PCA

    pixels = images.reshape(len(images), -1).astype(np.float32) / 255
    return PCA(min(components, len(images)), svd_solver="randomized", random_state=0).fit_transform(pixels)
