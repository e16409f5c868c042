"""Image files as rows of one size: found in a folder a class, and decoded as a viewer shows them."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from truthgap.base.errors import Note, UserError, counted, listing
from truthgap.base.hashing import digest, digest_path
from truthgap.base.io import natural_order, write_atomically
from truthgap.datasets import tensors
from truthgap.datasets.embeddings import as_rgb, is_deep, span_of_deep_images
from truthgap.datasets.tensors import Tensors

_VERSION = 1
_MAX_KEPT_SIDE = 224
_MAX_CHOSEN_SIDE = 128
_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".avif", ".heic", ".jp2"}  # named as unreadable where Pillow lacks them
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, UserError, Image.DecompressionBombError)


def list_folder(folder: Path) -> tuple[list[Path], list[str], list[Note]]:
    """Each image under a subfolder, at any depth, and that subfolder's name, which is its class."""
    if not folder.is_dir():
        raise UserError(f"The folder of images {folder} does not exist.", "missing_file", path=folder)
    paths, labels, others = [], [], []
    for place, subfolders, names in os.walk(folder, followlinks=True):
        within = Path(place).relative_to(folder).parts
        above = [folder.joinpath(*within[:depth]).resolve() for depth in range(len(within) + 1)]
        subfolders[:] = [name for name in _visible(subfolders) if Path(place, name).resolve() not in above]
        for name in _visible(names):
            if within and Path(name).suffix.lower() in _SUFFIXES:
                paths.append(Path(place, name))
                labels.append(within[0])
            else:
                others.append("/".join([*within, name]))
    classes = list(dict.fromkeys(labels))
    if classes and {name.lower() for name in classes} <= _SPLITS:
        raise UserError(
            f"{folder} holds the parts of a split ({listing(classes)}), not a folder a class. Name them, as in "
            f"{{images: {folder.name}/train, test: {folder.name}/test}}.",
            "split_folders",
        )
    if len(classes) < 2:
        raise UserError(
            f"{folder} needs a subfolder of images for each of at least two classes, and has {len(classes)}. If a "
            "table holds the labels, write {path: table.csv, image: COLUMN, label: COLUMN}.",
            "too_few_classes",
        )
    note = Note(f"Left out, as no image in a class's folder: {listing(others, 5)}.", "other_files", names=others[:100])
    return paths, labels, [note] if others else []


def _visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if name[0] != "." and name.lower() not in _CLUTTER), key=natural_order)


@dataclass(frozen=True)
class Decoded:
    tensors: Tensors  # of the images that can be read
    is_broken: NDArray[np.bool_]
    notes: list[Note]
    span: tuple[float, float] | None  # the values that are black and white in images of more than 8 bits, if any


def decode(paths: Sequence[Path], n_test: int, side: int | None, cache: Path) -> Decoded:
    """As RGB. The last `n_test` have no say in the size. Images that do not fit in memory are decoded only once."""
    sizes, deep = _survey(paths)
    if not (own := [size for index, size in sizes.items() if index < len(paths) - n_test]):
        raise UserError(_broken_note(paths), "unreadable_file")
    size = (side, side) if side else _usual_size(own)
    span, index_file = span_of_deep_images(deep), None
    if 3 * prod(size) * len(sizes) > tensors.MAX_BYTES_IN_MEMORY:
        contents = [index in sizes and digest_path(path) for index, path in enumerate(paths)]
        index_file = cache / f"{digest(_VERSION, size, contents)}.json"
    if not (found := index_file and _decoded_before(index_file)):
        broken: list[int] = []
        found = Tensors.collect(_pixels(paths, size, span, broken), cache), broken
        if index_file and found[0].file:
            known = {"shape": found[0].shape, "hash": found[0].content_hash, "broken": broken, "n_files": len(paths)}
            write_atomically(index_file, json.dumps(known))
    rows, broken = found
    notes = []
    if n_resized := sum(each != size for each in sizes.values()):
        how = f"scaled and cropped at the centre to {size[0]} x {size[1]} pixels. To choose the size, give `side`"
        notes.append(Note(f"{counted(n_resized, 'image')} {how}.", "resized_images", size=size))
    notes += [_broken_note([paths[index] for index in broken])] if broken else []
    return Decoded(rows, np.isin(np.arange(len(paths)), broken), notes, span if deep else None)


def read_as_trained(
    paths: Sequence[Path], size: tuple[int, int], span: tuple[float, float] | None
) -> NDArray[np.uint8]:
    """New images, with the (width, height) and the span of a model's own. -> (images, height, width, 3)"""
    images = np.empty((len(paths), size[1], size[0], 3), np.uint8)
    for pixels, path in zip(images, paths, strict=True):
        try:
            pixels[:] = _fitted(path, size, span or span_of_deep_images([path]))
        except _DAMAGE:
            raise UserError(
                f"{path} is missing, or cannot be read as an image. Replace it, or leave it out.",
                "unreadable_file",
                path=path,
            ) from None
    return images


def _fitted(path: Path, size: tuple[int, int], span: tuple[float, float]) -> NDArray[np.uint8]:
    with Image.open(path) as image:
        upright = as_rgb(image, span)
    return np.asarray(upright if upright.size == size else ImageOps.fit(upright, size))


def _survey(paths: Sequence[Path]) -> tuple[dict[int, tuple[int, int]], list[Path]]:
    """The upright (width, height) of each image that opens, by its index; and those with more than 8 bits."""
    sizes, deep = {}, []
    for index, path in enumerate(paths):
        with suppress(*_DAMAGE), Image.open(path) as image:
            if is_deep(image):
                image.load()
                deep.append(path)
            # Pillow turns a TIFF itself, and would decode a whole PNG to look for a tag that few have.
            is_tagged = image.format != "TIFF" and "exif" in image.info
            is_turned = is_tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[index] = (image.height, image.width) if is_turned else image.size
    return sizes, deep


def _usual_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """That of most images, if it is small enough to train on. Otherwise a square."""
    ((commonest, count),) = Counter(sizes).most_common(1)
    if 2 * count > len(sizes) and max(commonest) <= _MAX_KEPT_SIDE:
        return commonest
    side = min(int(np.median([min(size) for size in sizes])), _MAX_CHOSEN_SIDE)
    return side, side


def _pixels(
    paths: Sequence[Path], size: tuple[int, int], span: tuple[float, float], broken: list[int]
) -> Iterator[NDArray[np.uint8]]:
    """Each image as a chunk of one row. `broken` is filled in with the indices of those that cannot be read."""
    for index, path in enumerate(paths):
        try:
            fitted = _fitted(path, size, span)
        except _DAMAGE:
            broken.append(index)
        else:
            yield np.ascontiguousarray(fitted.transpose(2, 0, 1)[None])
    if len(broken) == len(paths):
        raise UserError(_broken_note(paths), "unreadable_file")


def _decoded_before(index_file: Path) -> tuple[Tensors, list[int]] | None:
    with suppress(OSError, ValueError, KeyError):
        known = json.loads(index_file.read_text(encoding="utf-8"))
        file, shape = index_file.with_name(f"{known['hash']}.rows"), tuple(known["shape"])
        if file.stat().st_size == prod(shape) * (known["n_files"] - len(known["broken"])):
            return Tensors(shape, "uint8", known["hash"], file=file), known["broken"]
    return None


def _broken_note(paths: Sequence[Path]) -> Note:
    names = [f"{path.parent.name}/{path.name}" for path in paths]
    shown = [name if path.is_file() else f"{name} (missing)" for name, path in zip(names, paths[:20], strict=False)]
    return Note(
        f"Left out {counted(len(paths), 'image')} that cannot be read: {listing([*shown, *names[20:]], 20)}.",
        "broken_images",
        names=names[:1000],
    )
