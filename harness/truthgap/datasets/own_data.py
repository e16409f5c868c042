"""Data as users have it: a table, an .npz, image files, a function of theirs, or objects in Python."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isroutine
from itertools import chain
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.ImageOps import exif_transpose
from pydantic import Field, model_validator

from truthgap.base.config import validate
from truthgap.base.errors import Note, UserError, counted, listing, setting, suggestion
from truthgap.base.hashing import digest
from truthgap.base.io import expanded
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset, choose_rows, dataset_from_table
from truthgap.datasets.embeddings import as_rgb, embed_image_files, embedding_identity, is_deep
from truthgap.datasets.image_files import decode, list_folder
from truthgap.datasets.tensors import Tensors, channels_first, rows_a_chunk
from truthgap.tables import Table, TableOptions, read_table

# Gives the function that `file.py:name` names, within a guard for its call. Loading code is a higher layer's job.
Running = Callable[[str, Path], AbstractContextManager[Any]]
ValidationShare = Annotated[float | None, Field(gt=0, le=0.5)]

_PLACES = ("path", "images", "source", "data")
_LABEL, _TRUE_LABEL = "label", "true_label"
_INPUT_KEYS = ("x", "X", "images", "image", "data", "features", "inputs")
_LABEL_KEYS = ("label", "labels", "y", "target", "targets")


class OwnSource(TableOptions):
    path: Path | None = None  # of a table or an .npz
    images: Path | None = None  # with a folder a class; or, beside `path`, where the table's images are
    source: Any = None  # file.py:function
    data: Any = None  # from Python, anything that such a function may return
    arguments: dict[str, Any] = {}  # of that function
    label: str | None = None
    true_label: str | None = None
    image: str | None = None  # the column of image paths
    x: str | None = None  # the name of the inputs among several arrays
    name: str | None = None
    ignore: tuple[str, ...] = ()
    types: dict[str, str] = {}  # the kind of a column, where it would be mistaken
    in_mirror: bool = False  # whether `path` counts from the data mirror
    side: int | None = Field(None, ge=4, le=1024)  # of image files, once they are read
    pixels: bool = True  # as for CIFAR, where it must be asked for
    embedding: str | None = None  # a frozen model, whose features stand for the images
    test: Any = None  # of the same form, or a mapping of what differs
    validation: ValidationShare = None

    @model_validator(mode="after")
    def _is_one_source(self) -> Self:
        places = [key for key in _PLACES if getattr(self, key) is not None]
        if len(places) != 1 and not (self.image and places == ["path", "images"]):
            raise ValueError(f"give one of {listing(_PLACES)} and openml, not {listing(places) or 'none'}.")
        if (self.side or self.embedding) and not (self.images or self.image):
            raise ValueError("side and embedding are for image files.")
        if not self.pixels and not self.embedding:
            raise ValueError("without their pixels, images need an `embedding`.")
        return self

    @property
    def title(self) -> str:
        named = self.path or self.images or (self.source if isinstance(self.source, str) else self.name or "data")
        return str(named)

    @property
    def places(self) -> list[Path]:
        """The files and folders that it and its test set name."""
        code = Path(self.source.rpartition(":")[0]) if isinstance(self.source, str) and ".py:" in self.source else None
        own = [path for path in (self.path, self.images, code) if path]
        return own if self.test is None else own + self.of_test().places

    def of_test(self) -> Self:
        """The test set as a source: this one's settings, in another place."""
        test = self.test
        if isinstance(test, str | Path):
            test = {"source" if _is_code(test) else "path" if self.path or Path(test).suffix else "images": test}
        elif not isinstance(test, Mapping):
            test = {"data": test}
        kept = {key: getattr(self, key) for key in self.model_fields_set - {"test", "validation"}}
        if test.keys() & set(_PLACES):
            kept = {key: value for key, value in kept.items() if key not in _PLACES or (self.image and key == "images")}
        return validate(type(self), kept | dict(test), "test")


def locate(path: Path, base: Path) -> Path:
    """A path counts from `base`, unless only the working folder has it."""
    return path if path.exists() and not (base / path).exists() else base / path


def _is_code(name: str | Path) -> bool:
    place, _, function = str(name).rpartition(":")
    return len(place) > 1 and function.isidentifier()  # and not a drive of Windows


@dataclass(frozen=True)
class Raw:
    """A source before its rows are chosen. Its inputs are `arrays`, or `files`, or else the table's other columns."""

    table: Table
    label: str = _LABEL
    true_label: str | None = None
    arrays: Callable[[NDArray[np.int64]], Iterator[NDArray[Any]]] | None = None  # rising rows -> chunks for `Tensors`
    files: Sequence[Path] = ()
    notes: list[Note] = field(default_factory=list)
    test: "Raw | None" = None  # which the same file holds
    row_form: Mapping[str, object] = field(default_factory=dict)  # of arrays as they came, for a model's signature
    class_names: Mapping[int, str] = field(default_factory=dict)  # what its labels stand for, if they are numbers

    @property
    def form(self) -> str:
        return "arrays" if self.arrays else "image files" if self.files else "a table"


def load_own(
    source: OwnSource, base: Path, running: Running | None, access: DataAccess, max_rows: int | None
) -> Dataset:
    with ExitStack() as cleanup:
        reader = Reader(base, running, access, cleanup)
        raw = reader.read(source)
        test = raw.test if source.test is None else reader.read(source.of_test())
        if place := source.path or source.images:
            name, origin = (place.stem, place.name) if source.path else (reader.locate(place).resolve().name,) * 2
        else:
            origin = source.source if isinstance(source.source, str) else "Python"
            name = Path(origin.rpartition(":")[0]).stem or "data"
        return assemble(raw, test, source, source.name or name, origin, access, max_rows)


def assemble(
    raw: Raw, test: Raw | None, source: OwnSource, name: str, origin: str, access: DataAccess, max_rows: int | None
) -> Dataset:
    if source.validation and not test:
        raise UserError(f"{name}: `validation` goes with a `test` set. Without one, 20% go to each.", "bad_setting")
    if test and test.form != raw.form:
        raise UserError(f"{name} has {raw.form}, and its test set {test.form}. Give both in one form.", "bad_setting")
    if test and raw.class_names and test.class_names and raw.class_names != test.class_names:
        test = _renumbered(test, raw.class_names, source)
    test_table = None
    if test:  # under the names that `choose_rows` looks for
        test_table = test.table
        column = (test.true_label and test_table.find(test.true_label)) or test_table.column(test.label)
        test_table.aliases |= dict.fromkeys(filter(None, [raw.label, raw.true_label]), column)
    if raw.arrays or raw.files:
        dataset = _of_inputs(raw, test, source, name, origin, access, max_rows)
    else:
        dataset = dataset_from_table(
            raw.table,
            raw.label,
            name=name,
            source=origin,
            max_rows=max_rows,
            true_label=raw.true_label,
            ignore=source.ignore,
            types=source.types,
            test=test_table,
        )
    notes = (*raw.notes, *(test.notes if test else ()), *dataset.notes)
    return replace(dataset, notes=notes, validation_share=source.validation or dataset.validation_share)


def _renumbered(test: Raw, class_names: Mapping[int, str], source: OwnSource) -> Raw:
    """With the training set's number for each class. An ImageFolder, for one, numbers the folders that it finds."""
    numbers = {name: number for number, name in class_names.items()}
    names = test.table.cells.map(lambda number: test.class_names[int(number)])
    if unknown := sorted(set(names.to_numpy().ravel()) - numbers.keys()):
        raise UserError(
            f'{source.title}: the test set has the class "{unknown[0]}", which the training set lacks '
            f"({listing(numbers)}). Give both Datasets the same names in `classes` and `class_to_idx`.",
            "unknown_class",
            name=unknown[0],
        )
    return replace(test, table=Table(test.table.name, names.map(numbers.get), test.table.options))


def _of_inputs(
    raw: Raw, test: Raw | None, source: OwnSource, name: str, origin: str, access: DataAccess, max_rows: int | None
) -> Dataset:
    """Of arrays or image files, only the rows that take part are read."""
    labelled = choose_rows(raw.table, raw.label, raw.true_label, max_rows, test.table if test else None)
    labelled = replace(labelled, notes=(*raw.table.notes, *labelled.notes))
    rows, test_rows = np.split(labelled.rows, [len(labelled.rows) - labelled.n_test])
    parts = [(raw, rows), (test, test_rows)] if test else [(raw, rows)]
    if raw.files:
        paths = [part.files[row] for part, own in parts for row in own]
        decoded = decode(paths, labelled.n_test, source.side, access.cache / "rows")
        notes = [note for note in decoded.notes if not source.embedding or note.code != "resized_images"]
        labelled = replace(labelled, notes=(*labelled.notes, *notes)).without(decoded.is_broken, name)
        if not source.embedding:
            form = _row_form(np.dtype(np.uint8), (*decoded.tensors.shape[1:], 3)) | {"span": decoded.span}
            return replace(labelled.dataset(name, origin, decoded.tensors), input_facts=form)
        readable = [path for path, is_broken in zip(paths, decoded.is_broken, strict=True) if not is_broken]
        features = embed_image_files(readable, source.embedding, access)
        dataset = labelled.dataset(name, f"{origin}, embeddings of {source.embedding}", features)
        identity = digest(decoded.tensors.content_hash, embedding_identity(source.embedding))
        return replace(dataset, hash_of_cells=identity)
    chunks = _checked(chain.from_iterable(part.arrays(own) for part, own in parts if part.arrays), labelled.rows, name)
    first = next(chunks)
    chunks = chain([first], chunks)
    inputs = np.concatenate(list(chunks)) if first.ndim == 2 else Tensors.collect(chunks, access.cache / "rows")
    return replace(labelled.dataset(name, origin, inputs), input_facts=raw.row_form)


def _row_form(dtype: np.dtype[Any], shape: Sequence[int]) -> dict[str, object]:
    return {"dtype": dtype.name, "row_shape": list(shape)}


def _checked(chunks: Iterator[NDArray[Any]], rows: NDArray[np.int64], name: str) -> Iterator[NDArray[Any]]:
    """All of one shape and type, and finite. Only a table of numbers may have gaps."""
    n_read, form = 0, None
    for chunk in chunks:
        own = f"{chunk.dtype} of the shape {chunk.shape[1:]}"
        if (form := form or own) != own:
            raise UserError(
                f"{name}: row {rows[n_read]} (counted from 0) holds {own}, and the first {form}. All rows, those of a "
                "test set too, must be alike.",
                "bad_argument",
            )
        if chunk.dtype.kind == "f" and (bad := np.isinf(chunk) if chunk.ndim == 2 else ~np.isfinite(chunk)).any():
            row = rows[n_read + bad.reshape(len(chunk), -1).any(axis=1).argmax()]
            raise UserError(f"{name}: row {row} (counted from 0) holds {chunk[bad][0]}. Mend or remove it.", "bad_cell")
        n_read += len(chunk)
        yield chunk


@dataclass(frozen=True)
class Reader:
    base: Path
    running: Running | None
    access: DataAccess
    cleanup: ExitStack

    def read(self, source: OwnSource) -> Raw:
        if source.path:
            path = self.locate(source.path, in_mirror=source.in_mirror)
            return _read_npz(path, source) if path.suffix.lower() == ".npz" else self._read_table(path, source)
        if source.images:
            folder = self.locate(source.images, in_mirror=source.in_mirror)
            files, labels, notes = list_folder(folder)
            # A folder's name is a class, even "none".
            table = Table(folder.name, pd.DataFrame({_LABEL: labels}), TableOptions(missing=()))
            return Raw(table, files=files, notes=notes)
        given = source.data if source.source is None else source.source
        if isinstance(given, str):
            assert self.running
            file = Path(given.rpartition(":")[0])
            folder = Path() if file.is_file() and not (self.base / file).is_file() else self.base  # as for any path
            with self.running(given, folder) as function:
                return self._from_python(function(**source.arguments), source)
        is_function = isroutine(given) or isinstance(given, partial)
        return self._from_python(given(**source.arguments) if is_function else given, source)

    def locate(self, given: Path, *, in_mirror: bool = False) -> Path:
        path = self.access.local(str(given)) if in_mirror else expanded(given)
        if path is None:
            raise UserError(
                f"{given} does not come with truthgap. Put it in the folder given by {setting('data')}.", "missing_file"
            )
        return locate(path, self.base)

    def _read_table(self, path: Path, source: OwnSource) -> Raw:
        table = read_table(path, source)
        return self._of_table(table, source, self.locate(source.images) if source.images else path.parent)

    def _of_table(self, table: Table, source: OwnSource, folder: Path) -> Raw:
        if not source.label:
            raise UserError(
                f"Say which column of {table.name} is the label: give `label` beside it, or {setting('label')}. "
                f"Columns: {listing(table.columns, 24)}.",
                "missing_setting",
            )
        # As they were written, since tidying a cell would change a name with two spaces in it.
        cells = table.cells[table.column(source.image)] if source.image else ()
        files = [folder / expanded(str(cell).strip().replace("\\", "/")) for cell in cells]
        return Raw(table, source.label, source.true_label, files=files)

    def _from_python(self, given: Any, source: OwnSource) -> Raw:
        title = source.title
        if hasattr(given, "columns"):
            return self._of_table(Table(title, _as_pandas(given), source), source, self.base)
        if isinstance(given, Mapping):
            keys = _array_keys(list(given), source, title)
            return of_arrays(title, *(given[key] for key in keys if key), options=source)
        if isinstance(given, tuple) and len(given) in (2, 3):
            return of_arrays(title, *given, options=source)
        given = given.dataset if hasattr(given, "batch_sampler") else given  # of a DataLoader
        if isinstance(given, str | bytes) or hasattr(given, "shape") or not _has_items(given):
            raise UserError(
                f"{title} must give (X, y), a DataFrame, or a torch Dataset of pairs (input, label), not "
                f"{type(given).__name__}.",
                "bad_argument",
            )
        return self._of_items(given, source)

    def _of_items(self, dataset: Any, source: OwnSource) -> Raw:
        """A torch Dataset is read once, since its labels come only with its inputs."""
        title, labels, broken = source.title, list[Sequence[Any]](), list[int]()
        form: dict[str, object] = {}

        def inputs() -> Iterator[NDArray[Any]]:
            for item in _items(dataset, broken):
                one, *own = _parts_of_item(item, source)
                values = _as_array(one)
                form.update(_row_form(values.dtype, values.shape))
                labels.append(own)
                yield _as_rows(values[None], title)
            if not labels:
                raise UserError(f"{title} has no items that can be read.", "no_rows")

        self.access.cache.mkdir(parents=True, exist_ok=True)
        folder = Path(self.cleanup.enter_context(TemporaryDirectory(dir=self.access.cache)))
        tensors = Tensors.collect(_checked(inputs(), _COUNTING, title), folder)
        notes = []
        if broken:
            text = f"Left out {counted(len(broken), 'item')} whose file cannot be read: {listing(broken, 20)}."
            notes.append(Note(text, "broken_images", names=broken[:1000]))
        if _is_indexed(dataset) and not broken:
            again = (_as_rows(_as_array(_parts_of_item(dataset[n], source)[0])[None], title) for n in range(_N_REREAD))
            first = tensors.read(np.arange(min(_N_REREAD, len(labels))))
            if not all(np.array_equal(one, other[0], equal_nan=True) for one, other in zip(first, again, strict=False)):
                text = "Its items change at random, and were read once, for tests too. Leave that to `augment`."
                notes.append(Note(text, "random_items"))
        columns = ([_as_array(each) for each in column] for column in zip(*labels, strict=True))
        table = _label_table(title, len(labels), *columns, options=source)
        raw = Raw(table, true_label=table.find(_TRUE_LABEL), arrays=tensors.chunks, notes=notes, row_form=form)
        names = _class_names(dataset)
        return replace(raw, class_names=names) if table.cells.isin(list(names)).all(axis=None) else raw


# --- Arrays.


def of_arrays(title: str, inputs: Any, labels: Any, true: Any = None, *, options: TableOptions | None = None) -> Raw:
    """`(X, y)`, perhaps with true labels as a third."""
    if not hasattr(inputs, "columns"):
        inputs = _as_array(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
        if inputs.ndim == 2 and inputs.dtype.kind in "OUS":
            inputs = pd.DataFrame(inputs).infer_objects().add_prefix("x")
    table = _label_table(title, len(inputs), labels, true, options=options)
    if hasattr(inputs, "columns"):
        frame = _as_pandas(inputs).reset_index(drop=True)
        named = [f"{name} (y)" if name in frame else name for name in table.columns]
        whole = pd.concat([frame, table.cells.set_axis(named, axis=1)], axis=1)
        return Raw(Table(title, whole, options), named[0], named[1] if true is not None else None)

    def chunks(rows: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        size = rows_a_chunk(inputs.shape[1:])
        return (_as_rows(inputs[rows[start : start + size]], title) for start in range(0, len(rows), size))

    form = _row_form(inputs.dtype, inputs.shape[1:])
    return Raw(table, true_label=table.find(_TRUE_LABEL), arrays=chunks, row_form=form)


def _label_table(title: str, n_rows: int, labels: Any, true: Any = None, *, options: TableOptions | None) -> Table:
    columns = {}
    for name, given in ((_LABEL, labels), (_TRUE_LABEL, true))[: 1 if true is None else 2]:
        values = _as_array(given)
        if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
            places = values.argmax(axis=1)  # one-hot; a DataFrame's columns name the classes, in any order
            values = np.asarray(given.columns)[places] if hasattr(given, "columns") else places
        if values.shape not in ((n_rows,), (n_rows, 1)):
            raise UserError(
                f"{title} has {n_rows:,} rows, and labels of the shape {values.shape}. Give one class for each row.",
                "unmatched_rows",
            )
        columns[name] = np.char.decode(values.ravel(), errors="replace") if values.dtype.kind == "S" else values.ravel()
    return Table(title, pd.DataFrame(columns), options)


def _as_rows(chunk: NDArray[Any], title: str) -> NDArray[Any]:
    if chunk.dtype.kind not in "biuf" or chunk.ndim < 2 or not prod(chunk.shape[1:]):
        raise UserError(
            f"The inputs of {title} must be numbers of the shape (rows, ...), but a row is {chunk.dtype} of the shape "
            f"{chunk.shape[1:]}.",
            "bad_argument",
        )
    return np.ascontiguousarray(chunk, dtype=float) if chunk.ndim == 2 else channels_first(chunk)


def _as_array(given: Any) -> NDArray[Any]:
    if hasattr(given, "getbands") and given.mode not in ("L", "RGB") and not is_deep(given):  # an image of Pillow
        return np.asarray(as_rgb(given, (0, 1)))
    if hasattr(given, "getbands"):
        return np.asarray(exif_transpose(given))
    try:
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except ValueError:
        raise UserError("The rows are of different shapes. Bring them to one.", "bad_argument") from None


def _as_pandas(frame: Any) -> pd.DataFrame:
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def _array_keys(keys: list[str], source: OwnSource, title: str) -> tuple[str, str, str | None]:
    """The names of the inputs, the given labels, and perhaps the true ones."""
    found = []
    for option, usual in (("x", _INPUT_KEYS), ("label", _LABEL_KEYS), ("true_label", (_TRUE_LABEL,))):
        asked = getattr(source, option)
        present = [key for key in ([asked] if asked else usual) if key in keys]
        if len(present) != 1 and present[:1] != [usual[0]] and (asked or option != "true_label"):
            raise UserError(
                f'{title} has no array "{asked or usual[0]}". {suggestion(asked or usual[0], keys, "Arrays")} '
                f"Name the right one as `{option}`.",
                "missing_column",
                column=asked or usual[0],
            )
        found.append(present[0] if present else "")
    return found[0], found[1], found[2] or None


def _read_npz(path: Path, source: OwnSource) -> Raw:
    if not path.is_file():
        raise UserError(f"{path} does not exist.", "missing_file", path=path)
    with _npz_errors(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    if {"x_train", "y_train", "x_test", "y_test"} <= set(keys) and not (source.x or source.label):  # as Keras saves
        train, test = (_of_npz(path, f"x_{part}", f"y_{part}", None, source) for part in ("train", "test"))
        return replace(train, test=test)
    return _of_npz(path, *_array_keys(keys, source, path.name), source)


def _of_npz(path: Path, inputs: str, label: str, true_label: str | None, options: TableOptions) -> Raw:
    """The inputs are read piece by piece, since they may not fit in memory."""
    with _npz_errors(path), np.load(path, allow_pickle=False) as file:
        labels = [file[key] for key in (label, true_label) if key]
        with file.zip.open(f"{inputs}.npy") as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            (shape, is_by_column, dtype), start = read(member), member.tell()
        if is_by_column or len(shape) < 3 or dtype.kind not in "biuf":
            return of_arrays(path.name, np.atleast_1d(file[inputs]), *labels, options=options)

    def chunks(rows: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        size = rows_a_chunk(shape[1:])
        with _npz_errors(path), zipfile.ZipFile(path) as archive, archive.open(f"{inputs}.npy") as member:
            member.read(start)
            for first in range(0, shape[0], size):
                block = np.frombuffer(member.read(size * prod(shape[1:]) * dtype.itemsize), dtype)
                if len(wanted := rows[slice(*np.searchsorted(rows, [first, first + size]))]):
                    yield _as_rows(block.reshape(-1, *shape[1:])[wanted - first], path.name)

    table = _label_table(path.name, shape[0], *labels, options=options)
    return Raw(table, true_label=table.find(_TRUE_LABEL), arrays=chunks, row_form=_row_form(dtype, shape[1:]))


@contextmanager
def _npz_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError) as error:
        is_pickled = "pickle" in str(error)
        cause = "holds Python objects, which are never unpickled" if is_pickled else f"is no whole .npz file ({error})"
        raise UserError(
            f"{path} {cause}. Save it again with numpy.savez, with text as astype(str).", "unreadable_file", path=path
        ) from None


# --- A torch Dataset, or any sequence of pairs.

_N_REREAD = 8
_COUNTING: Any = range(2**62)


def _is_indexed(dataset: Any) -> bool:
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    return hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not is_stream


def _class_names(dataset: Any) -> dict[int, str]:
    """As torchvision's Datasets have them, also behind a Subset. They do not hold for labels that are transformed."""
    if getattr(dataset, "target_transform", None) is not None:
        return {}
    if isinstance(numbers := getattr(dataset, "class_to_idx", None), Mapping):
        return {number: str(name) for name, number in numbers.items()}
    if isinstance(names := getattr(dataset, "classes", None), list | tuple | np.ndarray):
        return {number: name for number, name in enumerate(names) if isinstance(name, str)}
    return _class_names(dataset.dataset) if hasattr(dataset, "indices") and hasattr(dataset, "dataset") else {}


def _has_items(dataset: Any) -> bool:
    return _is_indexed(dataset) or hasattr(dataset, "__iter__")


def _items(dataset: Any, broken: list[int]) -> Iterator[Any]:
    """`broken` is filled in with the indices of those whose file cannot be read."""
    if not _is_indexed(dataset):
        yield from dataset
        return
    for index in range(len(dataset)):
        try:
            yield dataset[index]
        except OSError:
            broken.append(index)
            if len(broken) == len(dataset):  # so the fault is not in the files
                raise


def _parts_of_item(item: Any, source: OwnSource) -> Sequence[Any]:
    """Its input and label; of a mapping, perhaps its true label too. A third of a tuple is often only its index."""
    if isinstance(item, Mapping):
        return [item[key] for key in _array_keys(list(item), source, f"An item of {source.title}") if key]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UserError(f"An item of {source.title} must be (input, label), not {type(item).__name__}.", "bad_argument")
    return item[:2]
