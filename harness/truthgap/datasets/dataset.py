"""A classification dataset, ready to be split."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.base.errors import Note, UserError, listing, setting
from truthgap.base.hashing import digest, generator
from truthgap.datasets.splits import HELD_OUT_SHARE, SMALLEST_CLASS, Split, split_rows, split_with_own_test, subsample
from truthgap.datasets.tensors import Shape, Tensors
from truthgap.tables import Table, text
from truthgap.tables.encoder import Features, TableEncoder, in_code_order, own_name
from truthgap.tables.scaling import columns_with_gaps

MAX_CLASSES = 1000
_LIST_OF_SEVERAL = re.compile(
    r"""(?:\{.*)?\[\s*(?:"[^"]*"|'[^']*'|\d+)\s*,\s*(?:["'].*["']|\d+(?:\s*,\s*\d+)*)\s*\].?"""
)
_INTERVAL = re.compile(r"\[\d+, ?\d+\]")
_HALVES = re.compile(r"\d+,(?:0|5|25|75)")


@dataclass(frozen=True)
class Dataset:
    name: str
    source: str  # such as "openml:59", with its version
    features: NDArray[np.float64]  # (rows, features), NaN where a number is missing
    numeric: NDArray[np.bool_]  # which features are numbers, not one-hot levels or components of text
    feature_names: list[str]
    true: NDArray[np.int64]
    classes: list[str]
    rows: NDArray[np.int64]  # each row's number in the source, counted from 0
    given: NDArray[np.int64] | None = None  # the dataset's own noisy labels, if it has them
    notes: tuple[Note, ...] = ()
    # Stands for `features` where some come from text or a model: their last digits depend on the processor.
    hash_of_cells: str | None = None
    # For saved models, which take rows as the source has them: a table's encoder, and how its cells were written.
    encoder: TableEncoder | None = None
    input_facts: Mapping[str, object] = field(default_factory=dict)
    tensors: Tensors | None = None  # images or other arrays, in place of features, of which there are then none
    n_test: int = 0  # the last rows, if it brings its own test set. Their `rows` count from 0 again
    validation_share: float = HELD_OUT_SHARE  # of the other rows

    @property
    def n_rows(self) -> int:
        """Without a test set of its own."""
        return len(self.true) - self.n_test

    @property
    def shape(self) -> Shape:
        """Of a row, as a learner gets it."""
        return self.tensors.shape if self.tensors else (self.features.shape[1] + len(self.indicated),)

    def split(self, rng: np.random.Generator) -> Split:
        if self.n_test:
            return split_with_own_test(self.true, self.n_test, self.validation_share, rng)
        return split_rows(self.true, rng)

    @property
    def named_notes(self) -> list[Note]:
        return [note.reworded(f"{self.name}: {note}") for note in self.notes]

    @cached_property
    def indicated(self) -> NDArray[np.int64]:
        """The features that get a missing indicator. They come from all rows, so that every split has one width."""
        return columns_with_gaps(self.features)

    @property
    def width(self) -> int:
        """The number of a learner's inputs."""
        return prod(self.shape)

    @cached_property
    def content_hash(self) -> str:
        # Indicators change the results of a dataset with gaps, and of no other.
        indicators = [self.indicated] if len(self.indicated) else []
        inputs = self.tensors.content_hash if self.tensors else self.hash_of_cells or self.features
        own_test = [self.n_test, self.validation_share] if self.n_test else []
        return digest(inputs, self.numeric, self.true, self.given, *indicators, *own_test)

    @cached_property
    def seed_name(self) -> str:
        """Seeds come from the labels, so that neither renaming a file nor adding a column changes a split."""
        return digest(self.true[: self.n_rows])


def read_labels(table: Table, column: str) -> pd.Series:
    """A column of class labels, NaN where there is none. Refuses what cannot be classes."""
    labels = table.categories(column)
    n_classes, n_labelled = labels.nunique(), labels.count()
    where = f'{table.name}, column "{column}"'
    _check_one_label_a_row(table, column, labels)
    if n_classes < 2:
        found = f'only the class "{labels.dropna().iloc[0]}"' if n_classes else "no labels"
        raise UserError(f"{where} has {found}. At least two classes are needed.", "too_few_classes")
    if table.kind(column) == "number":
        has_fractions = (table.parse_numbers(column).values % 1 > 0).any()
        if n_classes > (10 if has_fractions else max(20, n_labelled / 10)):
            raise UserError(
                f"{where} holds {n_classes} different numbers, so it is a continuous target, not classes. "
                "Name another label column, or cut this one into classes.",
                "continuous_label",
            )
    if n_classes > min(MAX_CLASSES, max(20, n_labelled / 2)):
        raise UserError(
            f"{where} has {n_classes} different values in {n_labelled} rows: too many to be classes "
            f"(the limit is {MAX_CLASSES}, and half the rows). Name another label column.",
            "over_limit",
        )
    spelt = table.shown(column)[labels.isna()]
    if table.options.missing is None and len(spelt := spelt[spelt.str.isalpha()]):  # "NA" may be North America
        table.note(
            Note(
                f'{where}: "{spelt.iloc[0]}" counts as no label ({len(spelt):,} rows). If it is a class, '
                f"say what is missing instead, with {setting('missing', '')}.",
                "missing_word",
            )
        )
    return labels


def _check_one_label_a_row(table: Table, column: str, labels: pd.Series) -> None:
    """Refuse lists, and cells such as `4,11` whose parts are labels of other rows."""
    cells, names = table.cells[column], set(labels.dropna().unique())
    is_list = cells.dtype == object and cells.map(lambda cell: isinstance(cell, list | tuple | set | np.ndarray))
    lists = {name for name in names if _LIST_OF_SEVERAL.fullmatch(name)}
    if all(map(_INTERVAL.fullmatch, names)):  # classes that were cut from a number
        lists = set()
    joined = {name: parts for name in names if len(parts := re.split(r"\s*[,;|]\s*", name)) > 1}
    of_labels = {name for name, parts in joined.items() if names.intersection(parts)}
    # Not the grades 1, 1,5 and 5, nor names such as `Paris, Texas`. Decimals would not all be in rising order.
    is_proven = any(names.issuperset(parts) and not _HALVES.fullmatch(name) for name, parts in joined.items())
    codes = [list(map(int, parts)) for parts in joined.values() if all(map(str.isdecimal, parts))]
    is_proven |= len({parts[-1] for parts in codes}) > 4 and all(parts == sorted(set(parts)) for parts in codes)
    if not is_proven or len(of_labels) < len(joined) / 2:
        of_labels = set()
    if (several := labels.isin(lists | of_labels | _joined_by_spaces(table, column, names)) | is_list).any():
        row = int(several.argmax())
        raise UserError(
            f'{table.where(row)}, column "{column}" holds a list of labels: {table.shown(column)[row][:60]}. Several '
            "labels to a row (multi-label) are not supported. Make a column of yes and no for each label, or give "
            "each combination one plain name.",
            "multi_label",
            column=column,
        )


def _joined_by_spaces(table: Table, column: str, names: set[str]) -> set[str]:
    """Names made of other labels, if three are joined, or two in both orders. Else they may be like `north east`."""
    split = {name: name.split() for name in names}
    joined = {name: frozenset(words) for name, words in split.items() if 1 < len(set(words)) == len(words)}
    of_labels = {name: words for name, words in joined.items() if words <= names}
    if len(of_labels) <= len(joined) / 2:
        return set()
    if len(set(of_labels.values())) < len(of_labels) or max(map(len, of_labels.values())) > 2:
        return set(of_labels)
    text = f'{table.name}, column "{column}": these count as classes of their own, though their words are labels too'
    note = f"{text}: {listing(sorted(of_labels))}. Several labels to a row are not supported."
    table.note(Note(note, "joined_labels"))
    return set()


@dataclass(frozen=True)
class Labelled:
    """The rows of a source that take part, and their labels. The fields are those of a `Dataset`."""

    classes: list[str]
    rows: NDArray[np.int64]
    true: NDArray[np.int64]
    given: NDArray[np.int64] | None
    notes: tuple[Note, ...]
    left_out: tuple[str, ...] = ()  # classes that were too small
    n_test: int = 0

    def with_test(self, test: Table, column: str) -> Self:
        """Append a test set's rows. Its labels count as true."""
        labels = test.categories(column)
        by_case = {name.casefold(): name for name in (*self.left_out, *self.classes)}
        named = labels.where(labels.isin(self.classes), labels.str.casefold().map(by_case))
        if (strange := labels.notna() & named.isna()).any():
            row = int(strange.argmax())
            raise UserError(
                f'{test.where(row)}: the test set has the label "{labels[row]}", which no training row has '
                f"({listing(self.classes)}). Both must name the same classes.",
                "unknown_class",
                name=labels[row],
            )
        codes = pd.Index(self.classes).get_indexer(named).astype(np.int64)
        rows = np.flatnonzero(codes >= 0)
        if not len(rows):
            raise UserError(f'{test.name} has no labels in "{column}". A test set needs them.', "too_few_classes")
        notes = self.notes
        if n_lost := len(codes) - len(rows):
            notes += (
                Note(f"Left out test rows without a label, or of a class left out: {n_lost}.", "unlabelled_rows"),
            )
        return replace(
            self,
            rows=np.concatenate([self.rows, rows]),
            true=np.concatenate([self.true, codes[rows]]),
            given=None if self.given is None else np.concatenate([self.given, codes[rows]]),
            notes=notes,
            n_test=len(rows),
        )

    def without(self, lost: NDArray[np.bool_], where: str) -> Self:
        """For rows that turn out to be unreadable."""
        kept, n_rows = ~lost, len(lost) - self.n_test
        counts = np.bincount(self.true[:n_rows][kept[:n_rows]], minlength=len(self.classes))
        if counts.min() < SMALLEST_CLASS or (self.n_test and not kept[n_rows:].any()):
            part = f'the class "{self.classes[counts.argmin()]}"' if counts.min() < SMALLEST_CLASS else "the test set"
            raise UserError(f"{where}: too few rows of {part} can be read. {self.notes[-1]}", "too_few_classes")
        given = None if self.given is None else self.given[kept]
        return replace(self, rows=self.rows[kept], true=self.true[kept], given=given, n_test=int(kept[n_rows:].sum()))

    def dataset(self, name: str, source: str, inputs: Features | Tensors | NDArray[np.floating]) -> Dataset:
        """`inputs` has a row for each of `rows`."""
        tensors = None
        if isinstance(inputs, Tensors):
            tensors, inputs = inputs, np.empty((len(self.rows), 0))
        if isinstance(inputs, Features):
            columns = inputs.values, inputs.numeric, inputs.names
        else:
            columns = inputs.astype(float), np.ones(inputs.shape[1], bool), [f"x{n}" for n in range(inputs.shape[1])]
        dataset = Dataset(name, source, *columns, self.true, self.classes, self.rows, self.given, self.notes)
        return replace(dataset, tensors=tensors, n_test=self.n_test)


def choose_rows(
    table: Table, label: str, true_label: str | None, max_rows: int | None, test: Table | None = None
) -> Labelled:
    """With a `true_label`, `label` holds the dataset's own noisy labels; without, it is taken as true."""
    given_column, true_column = table.column(label), table.column(true_label or label)
    given, true = read_labels(table, given_column), read_labels(table, true_column)
    notes = []
    usable = given.notna() & true.notna()
    if not usable.all():
        notes.append(Note(f"Left out rows without a label: {(~usable).sum()}.", "unlabelled_rows"))
    counts = true[usable].value_counts()
    classes = in_code_order(counts.index[counts >= SMALLEST_CLASS])
    if len(classes) < 2:
        raise UserError(
            f"{table.name} needs two classes of at least {SMALLEST_CLASS} rows each, to split them.", "too_few_classes"
        )
    if small := list(counts.index[counts < SMALLEST_CLASS]):
        notes.append(
            Note(
                f"Left out classes of fewer than {SMALLEST_CLASS} rows, too small to split: {listing(small)}.",
                "small_classes",
                names=small,
            )
        )
    # The two columns may spell a class in different case.
    given = given.where(given.isin(counts.index), given.str.casefold().map({c.casefold(): c for c in counts.index}))
    if (strange := usable & given.isna()).any():
        row = int(strange.argmax())
        raise UserError(
            f'{table.where(row)}: the label "{table.words(given_column)[row]}" is not among the true labels in '
            f'"{true_column}" ({listing(classes)}). Both columns must name the same classes.',
            "bad_cell",
        )
    given_codes, true_codes = (pd.Index(classes).get_indexer(labels).astype(np.int64) for labels in (given, true))
    rows = np.flatnonzero((given_codes >= 0) & (true_codes >= 0))
    if np.bincount(true_codes[rows], minlength=len(classes)).min() < SMALLEST_CLASS:
        raise UserError(
            f"{table.name}: most rows of a class have a given label of a class too small to split.", "too_few_classes"
        )
    if max_rows and len(rows) > max_rows:
        notes.append(
            Note(
                f"Used a fixed stratified sample of {max_rows:,} of its {len(rows):,} rows (max_rows).", "sampled_rows"
            )
        )
        rows = rows[subsample(true_codes[rows], max_rows, generator("subsample"))]
    own_labels = given_codes[rows] if true_label else None
    labelled = Labelled(classes, rows, true_codes[rows], own_labels, tuple(notes), tuple(small))
    if test is None:
        return labelled
    return labelled.with_test(test, (true_label and test.find(true_label)) or test.column(label))


def dataset_from_table(
    table: Table,
    label: str,
    *,
    name: str,
    source: str,
    max_rows: int | None,
    true_label: str | None = None,
    ignore: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    test: Table | None = None,
) -> Dataset:
    """A `test` table is encoded as the other is, and has no say in how."""
    labelled = choose_rows(table, label, true_label, max_rows, test)
    rows, test_rows = np.split(labelled.rows, [len(labelled.rows) - labelled.n_test])
    encoder = TableEncoder(types=types, ignore=list(map(table.column, [label, true_label or label, *ignore])))
    features, notes = encoder.fit_features(table, rows), []
    for column in encoder.columns_:
        if column.remark:
            notes.append(
                Note(
                    f'Column "{column.name}" {column.remark}{": left out" * (column.use == "left out")}.', "column_use"
                )
            )
    dataset = replace(
        labelled.dataset(name, source, features),
        notes=(*table.notes, *labelled.notes, *notes),
        hash_of_cells=_hash_of_cells(table, features, rows) if features.words else None,
        encoder=encoder,
        input_facts={"headings": table.written_headings, "missing": table.options.missing},
    )
    if test is None:
        return dataset
    test = test.take(test_rows)
    held_out = encoder.features(test)
    of_test = [note.reworded(f"{test.name}: {note}") for note in test.notes]
    hashes = features.words and digest(dataset.hash_of_cells, _hash_of_cells(test, held_out, np.arange(len(test))))
    return replace(
        dataset,
        features=np.concatenate([features.values, held_out.values]),
        notes=(*dataset.notes, *of_test),
        hash_of_cells=hashes or None,
    )


def _hash_of_cells(table: Table, features: Features, rows: NDArray[np.int64]) -> str:
    texts = [table.words(own_name(table, column)).fillna("").iloc[rows].tolist() for column in features.words]
    return digest(text.VERSION, features.from_text, features.values[:, ~features.from_text], texts)
