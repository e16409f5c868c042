"""The one encoder: it turns a table into features for sweeps, the audit and `RobustClassifier`."""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from truthgap.base.errors import UserError, listing
from truthgap.tables.columns import (
    ID_NAME,
    Column,
    check_any_used,
    check_written_alike,
    own_name,
    plan_columns,
    write_features,
)
from truthgap.tables.scaling import Scaling
from truthgap.tables.table import Table
from truthgap.tables.text import TextModel

VERSION = 1  # of its saved state
MOST_VALUES = 200_000_000


@dataclass(frozen=True)
class Features:
    values: NDArray[np.float64]  # (rows, width), unscaled, NaN where a number is missing; text as components
    numeric: NDArray[np.bool_]  # which of them `Scaling` fills and standardises
    names: list[str]
    spans: dict[str, slice]  # the values that each used column became
    words: dict[str, sparse.csr_matrix]  # for each column of text: the weights of its words, then of its letters
    n_words: dict[str, int]  # where the letters begin

    @property
    def from_text(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.names), dtype=bool)
        for column in self.words:
            mask[self.spans[column]] = True
        return mask

    def sparse(self, scaling: Scaling) -> sparse.csr_matrix:
        """For linear models: the scaled values, with each text's words and letters in place of its components."""
        others = sparse.csr_matrix(scaling.apply(self.values)[:, ~self.from_text])
        return sparse.hstack([others, *self.words.values()], format="csr")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table of numbers, dates, levels, text and gaps into numbers that a learner can take.

    Numbers and dates are filled with the median and standardised, levels become one-hot, text becomes components
    of its words and letters, and identifiers are left out. No label is used. In new rows, columns are found by
    name, and further columns make no difference.

    Parameters
    ----------
    types
        The kind of some columns, where it would be mistaken: `number`, `date`, `nominal`, `text` or `ignore`.
    ignore
        Columns to leave out.
    text_components
        The most features that a column of text becomes.
    sparse_output
        If true, return a sparse matrix that holds text as the weights of all its words and letters.

    Attributes
    ----------
    columns_ : list
        For each column that is not in `ignore`, its `name`, `use`, `levels` and a `remark`.

    Examples
    --------
    >>> frame = pd.DataFrame({"size": [1.0, None, 3.0], "zip": [10115, 80331, 10115]})
    >>> TableEncoder(types={"zip": "nominal"}).fit(frame).get_feature_names_out().tolist()
    ['size', 'zip=10115', 'zip=80331']
    """

    def __init__(
        self,
        *,
        types: Mapping[str, str] | None = None,
        ignore: Iterable[str] = (),
        text_components: int = 128,
        sparse_output: bool = False,
    ) -> None:
        self.types = types
        self.ignore = ignore
        self.text_components = text_components
        self.sparse_output = sparse_output

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is a DataFrame, an array of rows by columns, or a `Table`."""
        self.fit_features(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self._scaled(self.fit_features(X))

    def transform(self, X: Any) -> Any:
        """Shape (rows, features), in the order of `get_feature_names_out`."""
        return self._scaled(self.features(X))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self, "columns_")
        if not self.sparse_output:
            return np.array([name for names in self._names().values() for name in names], dtype=object)
        names = [name for column in self.columns_ for name in column.feature_names]
        for column, text in self._texts.items():
            names += [*(f"{column}: {word}" for word in text.words), *(f"{column}: [{run}]" for run in text.letters)]
        return np.array(names, dtype=object)

    def fit_features(self, X: Any, rows: NDArray[np.int64] | None = None) -> Features:
        """`fit` and `features` at once. Levels come from all rows, words and the scaling from `rows` alone."""
        if not isinstance(self.text_components, int | np.integer) or self.text_components < 1:
            raise UserError(f"text_components must be a whole number of at least 1, not {self.text_components!r}.")
        table = X if isinstance(X, Table) else Table("X", _as_frame(X))
        ignored = [own_name(table, name) for name in ([self.ignore] if isinstance(self.ignore, str) else self.ignore)]
        asked = {own_name(table, name): kind for name, kind in (self.types or {}).items()}
        columns = plan_columns(table, ignored, asked if isinstance(X, Table) else _declared_numbers(table) | asked)
        texts, words = {}, {}
        for at, column in enumerate(columns):
            if column.use != "text":
                continue
            if fitted := TextModel.fit(_texts(table, column.name, rows), self.text_components):
                texts[column.name], words[column.name] = fitted
                columns[at] = replace(column, remark=f"holds text, used as {len(fitted[0].centre)} components")
            else:
                columns[at] = replace(column, use="left out", remark="holds texts that have nothing in common")
        check_any_used(table, columns)
        self._adopt(columns, texts, table.columns, named=isinstance(X, Table | pd.DataFrame))
        features = self._features(table, rows, words)
        self._scaling = Scaling.fit(features.values, features.numeric)
        _warn_of_unread(X, table)
        return features

    def features(self, X: Any, rows: NDArray[np.int64] | None = None) -> Features:
        """Unscaled, for whoever fits a `Scaling` to each split. A `Table` gets notes on what could not be read."""
        check_is_fitted(self, "columns_")
        table = self.table_of(X)
        words = {column: text.weights(_texts(table, column, rows)) for column, text in self._texts.items()}
        features = self._features(table, rows, words)
        for column in self.columns_:
            if rows is None and column.use not in ("text", "left out"):
                check_written_alike(table, column, features.values[:, features.spans[column.name]])
        _warn_of_unread(X, table)
        return features

    def _features(self, table: Table, rows: NDArray[np.int64] | None, words: dict[str, sparse.csr_matrix]) -> Features:
        names, rows = self._names(), np.arange(len(table)) if rows is None else rows
        ends = np.cumsum([len(own) for own in names.values()]).tolist()
        if len(rows) * ends[-1] > MOST_VALUES:
            raise UserError(
                f"{table.name} makes {len(rows):,} rows of {ends[-1]:,} features, over the limit of {MOST_VALUES:,} "
                "values. Use fewer rows or columns."
            )
        spans = {name: slice(end - len(own), end) for (name, own), end in zip(names.items(), ends, strict=True)}
        values, numeric = np.zeros((len(rows), ends[-1])), np.zeros(ends[-1], dtype=bool)
        for column in self.columns_:
            if text := self._texts.get(column.name):
                values[:, spans[column.name]] = text.components(words[column.name])
            elif column.use != "left out":
                write_features(table, column, rows, values[:, spans[column.name]])
                numeric[spans[column.name]] = column.use != "nominal"
        n_words = {column: len(text.words) for column, text in self._texts.items()}
        return Features(values, numeric, [name for own in names.values() for name in own], spans, words, n_words)

    def table_of(self, X: Any) -> Table:
        """New rows, once it is sure that they have each column that is used."""
        if not isinstance(X, Table):
            frame = _as_frame(X)
            if not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
                if frame.shape[1] != self.n_features_in_:
                    raise UserError(
                        f"X has {frame.shape[1]} features, but TableEncoder is expecting {self.n_features_in_} "
                        "features as input. Pass the columns that it was fitted on, in their order."
                    )
                frame = frame.set_axis(self._headings, axis=1)
            X = Table("X", frame)
        if absent := [f'"{name}"' for name in self._names() if name not in X.cells.columns and not X.find(name)]:
            raise UserError(
                f"{X.name} lacks columns that were learnt from: {listing(absent)}. Add them, empty if their values "
                f"are unknown, or fit again without them. It has: {listing(X.columns, 24)}."
            )
        return X

    def state(self) -> dict[str, NDArray[Any]]:
        """All that was fitted, as arrays that NumPy saves without pickling."""
        check_is_fitted(self, "columns_")
        types = {str(name): kind for name, kind in (self.types or {}).items()}
        header = {
            "version": VERSION,
            "columns": [asdict(column) for column in self.columns_],
            "headings": self._headings,
            "named": hasattr(self, "feature_names_in_"),
            "parameters": self.get_params() | {"types": types or None, "text_components": int(self.text_components)},
        }
        state = {"header": np.frombuffer(json.dumps(header, default=list).encode(), np.uint8)}
        state |= {f"scaling.{name}": array for name, array in vars(self._scaling).items()}
        for at, text in enumerate(self._texts.values()):
            state |= {f"text{at}.{name}": array for name, array in text.arrays().items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        header = json.loads(bytes(state["header"]))
        if header["version"] > VERSION:
            raise UserError(f"The saved encoder is of version {header['version']}, which is newer. Upgrade truthgap.")
        columns = [Column(**column | {"levels": tuple(column["levels"])}) for column in header["columns"]]
        of_text = [column.name for column in columns if column.use == "text"]
        texts = {name: TextModel.from_arrays(under(state, f"text{at}")) for at, name in enumerate(of_text)}
        encoder = cls(**header["parameters"])
        encoder._adopt(columns, texts, header["headings"], named=header["named"])
        encoder._scaling = Scaling(**under(state, "scaling"))
        return encoder

    def __reduce__(self) -> Any:
        """A fitted encoder is pickled as its state, so that users' pickles name nothing else of ours."""
        if not hasattr(self, "columns_"):
            return super().__reduce__()
        of_sklearn = {name: value for name, value in vars(self).items() if name.startswith("_sklearn_")}  # set_output
        return type(self).from_state, (self.state(),), of_sklearn

    def _adopt(self, columns: list[Column], texts: dict[str, TextModel], headings: list[str], *, named: bool) -> None:
        self.columns_, self._texts, self._headings, self.n_features_in_ = columns, texts, headings, len(headings)
        self.feature_names_in_ = np.array(headings, dtype=object)
        if not named:
            del self.feature_names_in_

    def _names(self) -> dict[str, list[str]]:
        """Of the features, by used column."""
        names = {column.name: column.feature_names for column in self.columns_ if column.use != "left out"}
        return names | {name: [f"{name} #{n + 1}" for n in range(len(t.centre))] for name, t in self._texts.items()}

    def _scaled(self, features: Features) -> Any:
        return features.sparse(self._scaling) if self.sparse_output else self._scaling.apply(features.values)


def under(arrays: Mapping[str, NDArray[Any]], group: str) -> dict[str, NDArray[Any]]:
    """The arrays named `group.NAME`, by NAME."""
    return {name.removeprefix(f"{group}."): array for name, array in arrays.items() if name.startswith(f"{group}.")}


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series):
        return X.to_frame()
    cells = np.asarray(X, dtype=object) if isinstance(X, list | tuple) else X  # or numbers would turn into strings
    cells = check_array(cells, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(cells, columns=[f"x{n}" for n in range(cells.shape[1])]).infer_objects()


def _warn_of_unread(X: Any, table: Table) -> None:
    if X is not table:  # or the caller has its notes
        for note in table.unread.values():
            warnings.warn(note, stacklevel=4)


def _declared_numbers(table: Table) -> dict[str, str]:
    """A program that passes numbers means them, even if they go up one by one, unless their name says otherwise."""
    dtypes = table.cells.dtypes
    return {name: "number" for name, dtype in dtypes.items() if dtype.kind in "iuf" and not ID_NAME.fullmatch(name)}


def _texts(table: Table, column: str, rows: NDArray[np.int64] | None) -> list[str]:
    texts = table.words(own_name(table, column)).fillna("")
    return (texts if rows is None else texts.iloc[rows]).tolist()
