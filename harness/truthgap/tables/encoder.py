"""Turn a table into features, for sweeps, the audit and `RobustClassifier`."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from truthgap.base.errors import Note, UserError, listing, suggestion
from truthgap.tables.cells import MISSING, Mark, is_number, level_key, truth_value
from truthgap.tables.scaling import Scaling
from truthgap.tables.table import Table
from truthgap.tables.text import TextModel, is_prose

# --- Decide what each column of a table is used as, and turn numbers, dates and levels into features.

Use = Literal["number", "date", "nominal", "text", "left out"]

MAX_LEVELS = 100
MAX_LEVELS_IF_ASKED = 1000
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key)|index|row|no\.?|nr\.?|#|unnamed.*)|.*[a-z](Id|ID)")
_KINDS: dict[Use, tuple[str, ...]] = {
    "number": ("number", "numbers", "numeric", "numerical", "float", "int", "integer", "real", "continuous"),
    "date": ("date", "dates", "datetime", "time"),
    "nominal": ("nominal", "category", "categorical", "level", "levels", "factor", "word", "words", "bool"),
    "text": ("text", "string", "free text"),
    "left out": ("ignore", "id", "identifier", "drop", "skip", "left out"),
}
_NANOSECONDS_A_DAY = 86_400e9


class NothingToLearn(UserError):
    """No column can serve as a feature."""

    code = "nothing_to_learn"


@dataclass(frozen=True)
class Column:
    """How one column becomes features. `remark` says why, where that is not plain."""

    name: str
    use: Use
    levels: tuple[str, ...] = ()
    remark: str = ""
    is_identifier: bool = False
    # How it was written, for new rows that are too few to show it.
    decimal: Mark | None = None
    day_first: bool | None = None
    unit: str | None = None

    @property
    def feature_names(self) -> list[str]:
        """Not those of text, which depend on its words."""
        return [self.name] if self.use in ("number", "date") else [f"{self.name}={level}" for level in self.levels]


def plan_columns(table: Table, leave_out: Iterable[str] = (), types: Mapping[str, str] | None = None) -> list[Column]:
    """Decide each column's use from the whole table, so that every split has the same width."""
    skipped = set(leave_out)
    asked = {own_name(table, name): _parse_use(name, kind) for name, kind in (types or {}).items()}
    columns = [
        _as_asked(table, name, asked[name]) if name in asked else _plan(table, name)
        for name in table.columns
        if name not in skipped
    ]
    check_any_used(table, columns)
    return columns


def check_any_used(table: Table, columns: list[Column]) -> None:
    if all(column.use == "left out" for column in columns):
        reasons = listing(f'"{column.name}" {column.remark}' for column in columns)
        remedy = ' To use one all the same, give its kind in "types".' if columns else ""
        raise NothingToLearn(
            f"{table.name} has no column to learn from: {reasons or 'there is only the label'}.{remedy}"
        )


def own_name(table: Table, name: object) -> str:
    """Like `Table.column`, but the first of several columns with one heading can be named."""
    return str(name) if str(name) in table.cells.columns else table.column(str(name))


def write_features(table: Table, column: Column, rows: NDArray[np.int64], out: NDArray[np.float64]) -> None:
    """Into zeros of shape (rows, the column's features). A missing number is NaN, a missing or new level all zeros."""
    name = own_name(table, column.name)
    if column.use == "number":
        numbers = table.parse_numbers(name, column.decimal)
        values, stray = numbers.values, numbers.stray
        if stray.any() and np.isnan(values).all():  # learnt as 0 and 1, perhaps, and now written as words
            values = table.words(name).map(truth_value, na_action="ignore").to_numpy(dtype=float, na_value=np.nan)
            stray = stray & np.isnan(values)
        table.report_strays(name, stray, "a number", strict=False)
        out[:, 0] = values[rows]
    elif column.use == "date":
        times = table.dates(name, strict=False, usually_day_first=column.day_first).dt.tz_localize(None).to_numpy()
        # As floats, since whole nanoseconds end in the year 2262.
        out[:, 0] = np.where(np.isnat(times), np.nan, times.view(np.int64) * 1000.0 / _NANOSECONDS_A_DAY)[rows]
    else:
        levels = table.levels(name)
        exact = {level: at for at, level in enumerate(column.levels)}
        alike = {level_key(level): at for level, at in exact.items()}
        places = [exact.get(level, alike.get(level_key(level), -1)) for level in levels.names]
        by_truth = {truth_value(level): at for level, at in exact.items()}
        if None not in by_truth and len(by_truth) == len(exact):  # so True, yes and 1 mean the same here
            places = [by_truth.get(truth_value(level), -1) for level in levels.names]
        codes = np.array([*places, -1])[levels.codes[rows]]
        if declared := {level: at for level, at in exact.items() if level and level.lower() in MISSING}:
            # A level such as "NA" was learnt from a declared category. It is that level among plain words too.
            spelt = table.cells[name].iloc[rows].astype(object).map(declared).fillna(-1).to_numpy(dtype=np.int64)
            codes = np.where(codes < 0, spelt, codes) if table.options.missing is None else codes
        out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        new = [level for level, at in zip(levels.names, places, strict=True) if at < 0]
        if new and len(column.levels) < MAX_LEVELS:
            note = Note(
                f'Column "{name}" has levels that were not learnt, and count as missing: {listing(new, 5)}.',
                "new_levels",
                column=name,
            )
            table.note(note)
            if len(new) == len(places):  # a few are to be expected; if all are new, the column is written another way
                table.unread[name] = note


def check_written_alike(table: Table, column: Column, values: NDArray[np.float64]) -> None:
    """Refuse new rows whose column is written so differently that its `values` say nothing of it, or mislead."""
    name = own_name(table, column.name)
    if column.use == "text":
        # A single number may be somebody's whole text.
        is_foreign, learnt = len(table) > 1 and table.kind(name) == "number", "text"
    elif column.unit is not None and np.isfinite(values).any() and _unit(table, column) != column.unit:
        is_foreign, learnt = True, f"numbers in {column.unit}" if column.unit else "numbers without a unit"
    elif name not in table.unread:
        return
    elif column.use == "nominal":
        # Levels that are all new may be new months or sites. Codes in place of words are not.
        is_foreign = table.words(name).dropna().map(is_number).all() != all(map(is_number, column.levels))
        learnt = f"the levels {listing(column.levels, 5)}"
    else:
        is_foreign, learnt = np.isfinite(values).sum() < table.words(name).count() / 2, f"{column.use}s"
    if is_foreign:
        examples = listing(table.words(name).dropna().unique(), 3)
        raise UserError(
            f'{table.name}, column "{name}" was learnt as {learnt}, but holds such as {examples}. '
            "Write it as it was written then, or leave the cells empty whose values are unknown.",
            "written_differently",
            column=name,
        )


def _unit(table: Table, column: Column) -> str:
    return table.parse_numbers(own_name(table, column.name), column.decimal).unit


def _without_rare_levels(table: Table, column: Column, min_frequency: int) -> Column:
    if column.use != "nominal" or min_frequency <= 1:
        return column
    counts = dict(table.levels(column.name, noted=False).commonest_first())
    levels = tuple(level for level in column.levels if counts[level] >= min_frequency)
    if not levels:
        return Column(column.name, "left out", remark=f"has no level that {min_frequency} rows share")
    return replace(column, levels=levels)


def in_code_order(words: Iterable[str]) -> list[str]:
    """The order in which classes and levels are numbered: whole numbers by value, then words whatever their case.

    Every stored run's hash depends on it, so it cannot become `natural_order`.
    """
    return sorted(words, key=lambda w: (0, int(w), w) if re.fullmatch(r"-?\d{1,18}", w) else (1, w.casefold(), w))


def _parse_use(name: str, kind: str) -> Use:
    for use, spellings in _KINDS.items():
        if str(kind).strip().lower() in spellings:
            return use
    hint = suggestion(str(kind).lower(), [spellings[0] for spellings in _KINDS.values()], "Kinds")
    raise UserError(f'"{kind}", given for "{name}", is not a kind of column. {hint}', "bad_setting", name=name)


def _as_asked(table: Table, name: str, use: Use) -> Column:
    if use == "left out":
        return Column(name, use, remark="is ignored, as asked")
    if table.kind(name) == "empty":
        return Column(name, "left out", remark="is empty")
    if use == "text":
        return Column(name, use)
    if use == "nominal":
        return _nominal(table, name, MAX_LEVELS_IF_ASKED)
    column = _number(table, name) if use == "number" else _date(table, name)
    values = np.zeros((len(table), 1))
    write_features(table, column, np.arange(len(table)), values)
    if np.isnan(values).all():
        example = table.words(name).dropna().iloc[0][:60]
        raise UserError(
            f'{table.name}, column "{name}" is to hold {use}s, but has none, only such as "{example}".',
            "bad_cell",
            column=name,
        )
    return column


def _plan(table: Table, name: str) -> Column:
    kind = table.kind(name)
    if kind == "empty":
        return Column(name, "left out", remark="is empty")
    if kind == "date":
        return _date(table, name)
    if kind == "number":
        if _numbers_identify(table, name):
            return Column(name, "left out", remark="looks like an identifier", is_identifier=True)
        return _number(table, name)
    levels = table.levels(name, noted=False).commonest_first()
    n_filled = sum(count for _, count in levels)
    mostly_distinct = len(levels) > max(10, n_filled / 2)
    mostly_rare = sum(count for _, count in levels[:MAX_LEVELS]) < n_filled / 2
    seldom_repeated = len(levels) > max(10, n_filled / 5)  # as when each text is listed twice
    if (seldom_repeated or mostly_rare) and is_prose([text for text, _ in levels]):
        return Column(name, "text")
    if mostly_distinct:
        return Column(name, "left out", remark="looks like an identifier or a name", is_identifier=True)
    return _nominal(table, name, MAX_LEVELS)


def _numbers_identify(table: Table, name: str) -> bool:
    values = table.parse_numbers(name).values
    values = values[~np.isnan(values)]
    if len(values) < 2 or (values % 1).any():
        return False
    counts_rows = len(values) >= 10 and (values[:-1] + 1 == values[1:]).all() and abs(values[0]) < 2**53
    # By their digits, since long ids that are neighbours round to one float.
    return counts_rows or bool(ID_NAME.fullmatch(name) and table.words(name).nunique() > 0.9 * len(values))


def _number(table: Table, name: str) -> Column:
    numbers = table.parse_numbers(name)
    return Column(name, "number", decimal=numbers.mark, unit=numbers.unit)


def _date(table: Table, name: str) -> Column:
    return Column(name, "date", remark="holds dates, used as a count of days", day_first=table.day_comes_first(name))


def _nominal(table: Table, name: str, most: int) -> Column:
    levels = [level for level, _ in table.levels(name).commonest_first()]
    remark = f"has {len(levels)} levels; the {most} commonest are told apart" if len(levels) > most else ""
    return Column(name, "nominal", tuple(in_code_order(levels[:most])), remark)


# --- The one encoder: it turns a table into features for sweeps, the audit and `RobustClassifier`.

VERSION = 2  # of its saved state; version 1 had neither units nor missing indicators
MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Features:
    values: NDArray[np.float64]  # (rows, width), unscaled, NaN where a number is missing; text as components
    numeric: NDArray[np.bool_]  # which of them `Scaling` fills and standardises
    names: list[str]
    spans: dict[str, slice]  # the values that each used column became
    words: dict[str, sparse.csr_matrix]  # for each column of text: the weights of its words, then its n-grams
    n_words: dict[str, int]  # where the n-grams begin

    @property
    def from_text(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.names), dtype=bool)
        for column in self.words:
            mask[self.spans[column]] = True
        return mask

    def sparse(self, scaling: Scaling) -> sparse.csr_matrix:
        """For linear models: the scaled values, with each text's words and n-grams in place of its components."""
        others = sparse.csr_matrix(np.delete(scaling.apply(self.values), np.flatnonzero(self.from_text), axis=1))
        return sparse.hstack([others, *self.words.values()], format="csr")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table of numbers, dates, levels, text and gaps into numbers that a learner can take.

    Numbers and dates are standardised; where some are missing, they are filled with the median and a further feature
    marks them. Levels become one-hot, text becomes components of its words and character n-grams, and identifiers
    are left out. No label is used. In new rows, columns are found by name, and further columns make no difference.

    Parameters
    ----------
    types
        The kind of some columns, where it would be mistaken: `number`, `date`, `nominal`, `text` or `ignore`.
    ignore
        Columns to leave out.
    text_components
        The most features that a column of text becomes.
    sparse_output
        If true, return a sparse matrix that holds text as the weights of all its words and character n-grams.
    min_frequency
        A level of fewer rows is not kept, and counts as missing.

    Attributes
    ----------
    columns_ : list
        For each column that is not in `ignore`, its `name`, `use`, `levels` and a `remark`.

    Examples
    --------
    >>> frame = pd.DataFrame({"size": [1.0, None, 3.0], "zip": [10115, 80331, 10115]})
    >>> TableEncoder(types={"zip": "nominal"}).fit(frame).get_feature_names_out().tolist()
    ['size', 'zip=10115', 'zip=80331', 'size is missing']
    """

    min_frequency = 1  # for an unfitted encoder that was pickled without it

    def __init__(
        self,
        *,
        types: Mapping[str, str] | None = None,
        ignore: Iterable[str] = (),
        text_components: int = 128,
        sparse_output: bool = False,
        min_frequency: int = 1,
    ) -> None:
        self.types = types
        self.ignore = ignore
        self.text_components = text_components
        self.sparse_output = sparse_output
        self.min_frequency = min_frequency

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
        unscaled = self.unscaled_names()
        indicators = [f"{unscaled[index]} is missing" for index in self._scaling.indicated]
        if not self.sparse_output:
            return np.array(unscaled + indicators, dtype=object)
        names = [name for column in self.columns_ for name in column.feature_names] + indicators
        for column, text in self._texts.items():
            names += [
                *(f"{column}: {word}" for word in text.words),
                *(f"{column}: [{run}]" for run in text.char_ngrams),
            ]
        return np.array(names, dtype=object)

    def unscaled_names(self) -> list[str]:
        """The names of what `features` gives, in which a missing number is NaN and has no indicator yet."""
        return [name for names in self._names().values() for name in names]

    def fit_features(self, X: Any, rows: NDArray[np.int64] | None = None) -> Features:
        """`fit` and `features` at once. Levels come from all rows, words and the scaling from `rows` alone."""
        if not isinstance(self.text_components, int | np.integer) or self.text_components < 1:
            raise UserError(
                f"text_components must be a whole number of at least 1, not {self.text_components!r}.", "bad_argument"
            )
        table = X if isinstance(X, Table) else Table("X", _as_frame(X))
        ignored = [own_name(table, name) for name in ([self.ignore] if isinstance(self.ignore, str) else self.ignore)]
        asked = {own_name(table, name): kind for name, kind in (self.types or {}).items()}
        columns = plan_columns(table, ignored, asked if isinstance(X, Table) else _declared_numbers(table) | asked)
        columns = [_without_rare_levels(table, column, self.min_frequency) for column in columns]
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
            if rows is None and column.use != "left out":
                check_written_alike(table, column, features.values[:, features.spans[column.name]])
        _warn_of_unread(X, table)
        return features

    def _features(self, table: Table, rows: NDArray[np.int64] | None, words: dict[str, sparse.csr_matrix]) -> Features:
        names, rows = self._names(), np.arange(len(table)) if rows is None else rows
        ends = np.cumsum([len(own) for own in names.values()]).tolist()
        if len(rows) * ends[-1] > MAX_VALUES:
            raise UserError(
                f"{table.name} makes {len(rows):,} rows of {ends[-1]:,} features, over the limit of {MAX_VALUES:,} "
                "values. Use fewer rows or columns.",
                "over_limit",
            )
        spans = {name: slice(end - len(own), end) for (name, own), end in zip(names.items(), ends, strict=True)}
        values, numeric = np.zeros((len(rows), ends[-1])), np.zeros(ends[-1], dtype=bool)
        for column in self.columns_:
            if text := self._texts.get(column.name):
                values[:, spans[column.name]] = text.project(words[column.name])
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
                        "features as input. Pass the columns that it was fitted on, in their order.",
                        "wrong_width",
                    )
                frame = frame.set_axis(self._headings, axis=1)
            X = Table("X", frame)
        if absent := [f'"{name}"' for name in self._names() if name not in X.cells.columns and not X.find(name)]:
            raise UserError(
                f"{X.name} lacks columns that were learnt from: {listing(absent)}. Add them, empty if their values "
                f"are unknown, or fit again without them. It has: {listing(X.columns, 24)}.",
                "missing_column",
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
        state |= {f"scaling.{name}": np.asarray(array) for name, array in vars(self._scaling).items()}
        for at, text in enumerate(self._texts.values()):
            state |= {f"text{at}.{name}": array for name, array in text.arrays().items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        header = json.loads(bytes(state["header"]))
        if header["version"] > VERSION:
            raise UserError(
                f"The saved encoder is of version {header['version']}, which is newer. Upgrade truthgap.",
                "newer_format",
            )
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
