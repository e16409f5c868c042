"""Label noise: the built-in types, and the matrices that users describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, field_validator, model_validator
from scipy.optimize import brentq
from scipy.special import expit, softmax

from truthgap.base.config import Config, OneOrMore, validate
from truthgap.base.errors import UserError, listing, suggestion
from truthgap.base.io import expanded
from truthgap.tables.layout import filled
from truthgap.tables.read import read_rows

# --- Label noise.

NoiseType = Literal["symmetric", "uniform", "pair", "instance", "natural"]


def _is_share(rate: float) -> float:
    if not 0 <= rate <= 1:
        raise ValueError(f"a noise rate is a share between 0 and 1 (0.4 for 40%), not {rate:g}.")
    return rate


Rate = Annotated[float, AfterValidator(_is_share)]


@dataclass(frozen=True)
class Noise:
    type: str  # a NoiseType, or the name of a user's own
    rate: float
    matrix: tuple[tuple[float, ...], ...] | None = None  # a user's own; rows are true classes


def transition_matrix(noise_type: str, rate: float, n_classes: int) -> NDArray[np.float64]:
    """P(given class | true class) of the types that depend on the class alone. Rows are true classes."""
    same = np.eye(n_classes)
    moved = {
        "symmetric": (1 - same) / (n_classes - 1),
        "uniform": np.full_like(same, 1 / n_classes),
        "pair": np.roll(same, 1, axis=1),
    }[noise_type]
    return (1 - rate) * same + rate * moved


def label_probabilities(
    noise: Noise, features: NDArray[np.floating], true: NDArray[np.int64], n_classes: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """P(given class) of each row, from standardised features. Shape (rows, classes)."""
    if noise.matrix:
        return np.array(noise.matrix)[true]
    if noise.type != "instance" or noise.rate == 0:
        return transition_matrix("symmetric" if noise.rate == 0 else noise.type, noise.rate, n_classes)[true]
    projected = features.astype(float) @ rng.normal(size=(features.shape[1], 1 + n_classes))
    scores = (projected - projected.mean(axis=0)) / np.maximum(projected.std(axis=0), 1e-12)
    scores = scores.clip(-10, 10)
    flips = np.ones(len(true))
    if noise.rate < 1:
        flips = expit(scores[:, 0] + brentq(lambda shift: expit(scores[:, 0] + shift).mean() - noise.rate, -800, 60))
    own = np.eye(n_classes, dtype=bool)[true]
    destinations = softmax(np.where(own, -np.inf, scores[:, 1:]), axis=1)
    return np.where(own, 1 - flips[:, None], flips[:, None] * destinations)


def draw_labels(
    probabilities: NDArray[np.float64], true: NDArray[np.int64], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Draw given labels.

    Each row flips with its own probability, but by systematic sampling, so that the number of flips is the
    expected one to within a row. Independent draws would leave a small dataset far from the asked rate.
    """
    rows = np.arange(len(true))
    order = rng.permutation(len(true))
    passed = np.floor(np.cumsum(1 - probabilities[rows, true][order]) + rng.random())
    flipped = order[np.diff(passed, prepend=0) > 0]
    others = probabilities[flipped]
    others[np.arange(len(flipped)), true[flipped]] = 0
    bounds = others.cumsum(axis=1)
    given = true.copy()
    given[flipped] = (bounds > rng.random((len(flipped), 1)) * bounds[:, -1:]).argmax(axis=1)
    return given


def mean_transition(probabilities: NDArray[np.float64], true: NDArray[np.int64]) -> NDArray[np.float64]:
    """The rows' probabilities averaged by true class."""
    return np.stack([probabilities[true == label].mean(axis=0) for label in range(probabilities.shape[1])])


# --- Noise that a user describes: a transition matrix, or a map of which class is mistaken for which.


class UserNoise(Config):
    name: str = Field(min_length=1, max_length=100)
    matrix: tuple[tuple[float, ...], ...] | None = None  # rows are true classes
    classes: tuple[str, ...] | None = None  # the order of its rows and columns, if not the dataset's
    file: str | None = None  # that holds the matrix
    read_from: Path | None = Field(None, exclude=True)  # that file, once it is read. No part of a search's identity
    map: dict[str, str] | None = Field(None, min_length=1)
    rates: Annotated[tuple[Rate, ...], OneOrMore, Field(min_length=1)] | None = None  # of a map, if not the config's

    @model_validator(mode="before")
    @classmethod
    def _matrix_is_rows_or_file_or_map(cls, given: Any) -> Any:
        matrix = given.get("matrix") if isinstance(given, dict) else None
        if isinstance(matrix, str | Path):
            return given | {"matrix": None, "file": str(matrix)}
        if isinstance(matrix, np.ndarray):
            return given | {"matrix": matrix.tolist()}
        return given | {"matrix": None, "map": matrix} if isinstance(matrix, dict) else given

    @field_validator("map", mode="before")
    @classmethod
    def _classes_are_strings(cls, pairs: Any) -> Any:
        if isinstance(pairs, dict) and any(isinstance(each, bool) for pair in pairs.items() for each in pair):
            raise ValueError('YAML reads yes, no, true and false as no names. Put such a class in quotes: "yes".')
        return pairs

    @model_validator(mode="after")
    def _is_one_sound_description(self) -> Self:
        if self.name in get_args(NoiseType):
            raise ValueError(f'"{self.name}" is a shipped noise. Give yours another name.')
        if [self.matrix, self.file, self.map].count(None) != 2:
            raise ValueError("give one matrix: its rows, a CSV file, or a map such as {truck: automobile}.")
        if self.rates and not self.map:
            raise ValueError("a matrix holds its own rates. Leave rates out, or give a map of classes.")
        if self.matrix is not None:
            _check_matrix(self.matrix)
            if self.classes and len(set(self.classes)) != len(self.matrix):
                raise ValueError(f"a matrix of {len(self.matrix)} rows needs as many different classes.")
        return self

    def with_file_read(self, base: Path) -> "UserNoise":
        if self.file is None:
            return self
        path = base / expanded(self.file)
        matrix, classes = _read_matrix(path)
        read = {"name": self.name, "matrix": matrix, "classes": classes or self.classes, "read_from": path}
        return validate(UserNoise, read, path.name)

    def noises(self, dataset: str, classes: Sequence[str], rates: Sequence[float]) -> list[Noise]:
        """A matrix's rate is the mean over its rows; a map's is that of the classes which it moves."""
        where = f'The noise "{self.name}" does not fit {dataset}'
        if self.map:
            moved = np.eye(len(classes))
            for true, given in self.map.items():
                moved[_place(true, classes, where)] = np.eye(len(classes))[_place(given, classes, where)]
            return [self._noise((1 - rate) * np.eye(len(classes)) + rate * moved, rate) for rate in self.rates or rates]
        matrix = np.array(self.matrix)
        if len(matrix) != len(classes):
            raise UserError(
                f"{where}: its matrix is {len(matrix)} x {len(matrix)}, but the dataset has {len(classes)} classes "
                f"({listing(classes)}). Give a row and a column for each.",
                "bad_noise",
            )
        if self.classes:
            order = np.argsort([_place(name, classes, where) for name in self.classes])
            matrix = matrix[np.ix_(order, order)]
        matrix /= matrix.sum(axis=1, keepdims=True)
        return [self._noise(matrix, round(1 - matrix.diagonal().mean(), 6))]

    def _noise(self, matrix: np.ndarray, rate: float) -> Noise:
        return Noise(self.name, float(rate), tuple(map(tuple, matrix.tolist())))


def _check_matrix(rows: Sequence[Sequence[float]]) -> None:
    if len(rows) < 2 or any(len(row) != len(rows) for row in rows):
        raise ValueError(
            f"the matrix must be square, but it has {len(rows)} rows of {listing(map(len, rows))} numbers."
        )
    matrix = np.array(rows)
    if (matrix < 0).any():
        raise ValueError("the matrix holds probabilities, which cannot be negative.")
    rounding = min(0.004 * len(rows), 0.03)  # lets 0.33, 0.33, 0.33 pass
    if (off := np.abs(matrix.sum(axis=1) - 1) > rounding).any():
        turned = " Its columns do: transpose it." if np.allclose(matrix.sum(axis=0), 1, atol=rounding) else ""
        raise ValueError(
            f"each row of the matrix is a true class and must sum to 1, but row {off.argmax() + 1} sums to "
            f"{matrix[off.argmax()].sum():.4g}.{turned}"
        )


def _place(name: str, classes: Sequence[str], where: str) -> int:
    alike = [each for each in classes if each == name] or [
        each for each in classes if each.casefold() == name.casefold()
    ]
    if len(alike) != 1:
        raise UserError(
            f'{where}, which has no class "{name}". {suggestion(name, classes, "Classes")}', "unknown_class", name=name
        )
    return classes.index(alike[0])


def _read_matrix(path: Path) -> tuple[list[list[float]], list[str] | None]:
    """Numbers alone, or with the classes' names above them, before them, or both."""
    lines = [(row.line, cells) for row in read_rows(path) if len(cells := filled(row)) > 1]  # not titles
    if not lines:
        raise UserError(f"{path.name} holds no matrix: a row of numbers for each true class.", "unreadable_file")
    width = len(lines[-1][1])
    corner = lines[0][1][0]
    has_both = len(lines) == width and (len(lines[0][1]) < width or _share(corner) is None)
    has_header, has_names = has_both or len(lines) == width + 1, has_both or len(lines) == width - 1
    body = lines[has_header:]
    above, before = (
        lines[0][1][-len(body) :] if has_header else None,
        [cells[0] for _, cells in body] if has_names else None,
    )
    matrix = []
    for line, cells in body:
        shares = [_share(cell) for cell in cells[has_names:]]
        if None in shares:
            raise UserError(
                f'{path.name}, line {line}: "{cells[has_names + shares.index(None)]}" is not a number. The file holds '
                "a square of numbers and nothing else but the classes' names, in its first row or column.",
                "bad_cell",
                line=line,
            )
        matrix.append([share or 0.0 for share in shares])
    if above and before and above != before:
        if sorted(map(str.casefold, above)) != sorted(map(str.casefold, before)):
            raise UserError(f"{path.name} names other classes above its columns than before its rows.", "bad_noise")
        matrix = [matrix[_place(name, before, path.name)] for name in above]
    return matrix, above or before


def _share(cell: str) -> float | None:
    try:  # no share has thousands, so a comma is a decimal one
        return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None
