"""The recipes as a scikit-learn classifier that stops before it memorises."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveInt
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from truthgap.base.config import Config, validate
from truthgap.base.errors import UserError
from truthgap.base.hashing import generator
from truthgap.base.io import expanded
from truthgap.base.outputs import write_file, write_folder
from truthgap.datasets.splits import subsample, whole_groups
from truthgap.models.fitted import Fitted
from truthgap.models.mlflow_model import mlflow_files
from truthgap.models.model_file import ModelFile, holds_rows_note, model_bytes, read_model
from truthgap.models.noise_knowledge import NoiseKnowledge, estimate_noise, symmetric_noise
from truthgap.models.recipes import Recipe, load_recipe, recipe_from
from truthgap.tables import Table, TableOptions
from truthgap.tables.encoder import TableEncoder
from truthgap.tables.scaling import Scaling

_CHECKED_ROWS = 2000

MIN_LEVEL_ROWS = 3  # a rarer level, such as a person's name, would put a single row's cell and label into the model
_TOY_ROWS = 30  # in a smaller table most levels are rare


class _Parameters(Config):
    recipe: str | Path
    settings: dict[str, Any] | None
    types: dict[str, str] | None
    epochs: PositiveInt
    early_stopping: bool
    validation_fraction: float = Field(gt=0, lt=1)
    patience: PositiveInt
    noise_rate: float | None = Field(ge=0, lt=1)
    random_state: Any


@dataclass(frozen=True)
class Network:
    """What a classifier pickled by version 0.1 holds in place of a `Fitted`."""

    settings: dict[str, Any]
    folder: Path
    weights: dict[str, NDArray[Any]]
    scaling: Scaling


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """Train a recipe on labels that may be wrong, and keep its best epoch on held-out, equally noisy labels.

    It takes a DataFrame as it is, with numbers, dates, levels, text and gaps, and encodes it as the audit does.

    Parameters
    ----------
    recipe
        A shipped recipe's name, or the path of a recipe file.
    settings
        Changes to the recipe, such as `{"alpha": 0.5}` or `{"rule": "my_loss.py:gce"}`.
    types
        The kind of some columns, where it would be mistaken: `number`, `date`, `nominal`, `text` or `ignore`.
    epochs
        The most epochs to train.
    early_stopping
        If false, train on all rows for exactly `epochs`.
    validation_fraction
        The share of rows held out to stop on.
    patience
        Epochs to go on after validation accuracy or loss last improved.
    noise_rate
        For the recipes that need it, taken as symmetric. By default they estimate the noise.
    random_state
        Seeds the split, the initial weights and the batch order.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The classes, in the order of `predict_proba`.
    encoder_ : TableEncoder or None
        The fitted `TableEncoder`, whose `columns_` say how each column is used; None after an array.
    missing_ : tuple or None
        The values that meant missing in an audit's table, if those were named. They do so in new rows too.
    stop_epoch_ : int
        The epoch whose weights were kept, counted from 1.
    validation_scores_ : numpy.ndarray
        Accuracy on the held-out given labels after each epoch.

    Examples
    --------
    >>> tickets = pd.read_csv("tickets.csv")  # doctest: +SKIP
    >>> model = RobustClassifier().fit(tickets, tickets.pop("label"), groups="customer")  # doctest: +SKIP
    >>> model.predict(pd.read_csv("new_tickets.csv"))  # doctest: +SKIP
    """

    def __init__(
        self,
        recipe: str | Path = "dense",
        *,
        settings: dict[str, Any] | None = None,
        types: dict[str, str] | None = None,
        epochs: int = 50,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        patience: int = 10,
        noise_rate: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.recipe = recipe
        self.settings = settings
        self.types = types
        self.epochs = epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.noise_rate = noise_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None) -> Self:
        """Encode the columns, hold some rows out, and train.

        Parameters
        ----------
        X
            A DataFrame of numbers, dates, levels, text and gaps, or an array of numbers.
        y
            The given label of each row.
        sample_weight
            How much each row counts, in training and in stopping. Rows of weight 0 are left out.
        groups
            A value for each row, or the name of a column of `X`, which is then no feature. Rows that share a
            value, such as one patient's, are held out together.

        Returns
        -------
        RobustClassifier
            The classifier itself.
        """
        return self._fit(X, y, sample_weight, groups, None)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, beliefs: pd.DataFrame | None) -> Self:
        chosen = validate(_Parameters, self.get_params(deep=False), "RobustClassifier")
        recipe = load_recipe(chosen.recipe, chosen.settings)
        X, encoder = X.to_frame() if isinstance(X, pd.Series) else X, None
        if isinstance(X, pd.DataFrame | Table):
            encoder = TableEncoder(types=self.types, min_frequency=MIN_LEVEL_ROWS if len(X) >= _TOY_ROWS else 1)
            if isinstance(groups, str):
                table = X if isinstance(X, Table) else Table("X", X)
                encoder.ignore, groups = [groups], table.words(table.column(groups))
            rows = _LabelledRows.of(len(X), y, sample_weight, groups)
            encoded = encoder.fit_features(X.take(rows.kept) if len(rows.kept) < len(X) else X)
            features, numeric = encoded.values, encoded.numeric
            self._name_columns(list(X.columns))
            headings = (X if isinstance(X, Table) else Table("X", X[:1])).written_headings
            self._input: dict[str, Any] = {"headings": headings}
        elif self.types or isinstance(groups, str):
            raise UserError(
                "An array has no named columns for `types` or `groups` to name. Pass X as a DataFrame.",
                "conflicting_settings",
            )
        else:
            self._input = {"dtype": X.dtype.name} if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" else {}
            features, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
            rows = _LabelledRows.of(len(features), y, sample_weight, groups)
            features, numeric = features[rows.kept], np.ones(features.shape[1], dtype=bool)
        self._train(recipe, chosen, features, numeric, rows.believed(beliefs))
        self.encoder_ = encoder
        self.missing_ = X.options.missing if isinstance(X, Table) else None
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Shape (rows, classes), in the order of `classes_`. A DataFrame's columns are found by name."""
        check_is_fitted(self, "classes_")
        if self.encoder_ is not None:
            if self.missing_ is not None and isinstance(X, pd.DataFrame):
                X = Table("X", X, TableOptions(missing=self.missing_))
            return self._fitted.predict_proba(self.encoder_.features(X).values)
        features = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        return self._fitted.predict_proba(features)

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: str | Path) -> None:
        """Write arrays and JSON, which `load` reads without unpickling anything.

        It replaces no file but a model that it saved there. A recipe that keeps training rows gives a warning.
        """
        write_file(path, self.to_bytes(), kind="model")
        if self.holds_training_rows:
            warnings.warn(holds_rows_note(self._fitted.recipe.name), stacklevel=2)

    def save_mlflow(self, folder: str | Path) -> None:
        """Write a folder that `mlflow.pyfunc.load_model` reads, and that predicts from rows such as `fit` took.

        Your own network or estimator goes in with its files. It replaces no file but those that it saved there.
        """
        write_folder(folder, mlflow_files(self._model_file()), kind="MLflow model")
        if self.holds_training_rows:
            warnings.warn(holds_rows_note(self._fitted.recipe.name), stacklevel=2)

    @property
    def holds_training_rows(self) -> bool:
        """Whether training rows can be read from the saved or pickled model, as with nearest neighbours."""
        return hasattr(self, "_fitted") and self._fitted.holds_rows

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        return model_bytes(self._model_file())

    def _model_file(self) -> ModelFile:
        check_is_fitted(self, "classes_")
        parameters = self.get_params()
        if isinstance(parameters["random_state"], np.random.RandomState):
            parameters["random_state"] = None
        facts = {
            "parameters": parameters,
            "stop_epoch": self.stop_epoch_,
            "missing": self.missing_,
            "validation_scores": self.validation_scores_,
            "feature_names": getattr(self, "feature_names_in_", None),
        }
        if facts["feature_names"] is not None:
            facts["feature_names"] = list(facts["feature_names"])
        return ModelFile(self._fitted, self.classes_, facts | getattr(self, "_input", {}), self.encoder_)

    @classmethod
    def load(cls, path: str | Path, *, recipe: str | Path | None = None) -> Self:
        """A model that predicts with your own code needs its `recipe` file, since a saved one imports nothing."""
        own = load_recipe(recipe) if recipe else None
        saved = read_model(expanded(path).read_bytes(), str(path), own)
        if "parameters" not in saved.facts:
            raise UserError(
                f"{path} is the model of a sweep's run. Load it with truthgap.load_model.",
                "wrong_model_kind",
                path=path,
            )
        classifier = cls(**saved.facts["parameters"])
        classifier._fitted, classifier.classes_, classifier.encoder_ = saved.fitted, saved.classes, saved.encoder
        classifier.stop_epoch_, missing = saved.facts["stop_epoch"], saved.facts.get("missing")
        classifier.missing_ = None if missing is None else tuple(missing)
        classifier._input = {key: saved.facts[key] for key in ("headings", "dtype") if key in saved.facts}
        classifier.validation_scores_ = np.array(saved.facts["validation_scores"])
        classifier.n_features_in_ = saved.encoder.n_features_in_ if saved.encoder else len(saved.fitted.scaling.mean)
        if saved.facts["feature_names"] is not None:
            classifier.feature_names_in_ = np.array(saved.facts["feature_names"], dtype=object)
        return classifier

    def __setstate__(self, state: dict[str, Any]) -> None:
        if old := state.pop("_network", None):
            recipe = recipe_from("fitted", old.settings, old.folder)
            state["_fitted"] = Fitted.of(recipe, len(state["classes_"]), old.scaling, best=old.weights)
        added = {"types": None} | (
            {"encoder_": None, "missing_": None} if "classes_" in state else {}
        )  # which older pickles lack
        super().__setstate__(added | state)

    def _name_columns(self, columns: list[Any]) -> None:
        self.n_features_in_, self.feature_names_in_ = len(columns), np.array(columns, dtype=object)
        if not all(isinstance(name, str) for name in columns):
            del self.feature_names_in_

    def _train(
        self,
        recipe: Recipe,
        chosen: _Parameters,
        features: NDArray[np.float64],
        numeric: NDArray[np.bool_],
        rows: "_LabelledRows",
    ) -> None:
        """Train the recipe, and keep its best epoch or its last."""
        # Imported here, since a saved estimator predicts in less time than torch and Lightning take to load.
        from truthgap.models.learner import Member, Rows
        from truthgap.models.learners import build_learner, has_epochs
        from truthgap.models.training import BestEpoch, Scorer, Watched, fit

        names = ("classifier", int(check_random_state(self.random_state).randint(2**31 - 1)))
        given, n_classes, rng = rows.given, len(rows.classes), generator(*names, "split")
        stops = chosen.early_stopping and has_epochs(recipe)  # or rows would be held out for nothing
        n_train = round(len(given) * (1 - chosen.validation_fraction)) if stops else len(given)
        train = (
            subsample(given, n_train, rng) if rows.groups is None else whole_groups(given, rows.groups, n_train, rng)
        )
        held_out = np.setdiff1d(np.arange(len(given)), train)
        if len(held_out) and np.ptp(rows.weights[held_out]):  # each counts as often as its weight says
            held_out = held_out[Member(recipe, names, weights=rows.weights[held_out]).drawn_rows(len(held_out), rng)]
        scaling = Scaling.fit(features[train], numeric)
        scaled = scaling.apply(features)
        noise = self._noise(scaled[train], given[train], n_classes) if recipe.needs_noise else None
        weights = rows.weights[train] if np.ptp(rows.weights[train]) else None
        beliefs = None if rows.beliefs is None else rows.beliefs[train]
        learner = build_learner([Member(recipe, names, noise, weights, beliefs)], scaling.width, n_classes)
        scorer = Scorer(learner, held_out=Watched(Rows([scaled[held_out]]), [given[held_out]]))
        best = BestEpoch(scorer, "held_out", chosen.patience)
        fit(learner, Rows([scaled[train]]), [given[train]], chosen.epochs, [scorer, best] if len(held_out) else [])

        fitted = Fitted.of(recipe, n_classes, scaling, best=best.states.get(0) or learner.state_of(0))
        sample = train[:: len(train) // _CHECKED_ROWS + 1]
        _check_learnt(fitted, features[sample], given[sample], bool(scorer.diverged[0]))

        self.classes_ = rows.classes
        self.stop_epoch_ = int(best.epochs[0]) or (chosen.epochs if learner.has_epochs else 1)
        self.validation_scores_ = scorer.curve("held_out")[0] if len(held_out) else np.array([])
        self._fitted = fitted

    def _noise(self, features: NDArray[np.float32], given: NDArray[np.int64], n_classes: int) -> NoiseKnowledge:
        if self.noise_rate is None:
            return estimate_noise(features, given, n_classes)
        return symmetric_noise(self.noise_rate, n_classes)


def fit_to_beliefs(
    model: RobustClassifier,
    table: Table,
    y: NDArray[Any],
    weights: NDArray[np.float64],
    groups: NDArray[np.int64],
    beliefs: pd.DataFrame | None,
) -> None:
    """As `fit`. The recipe `auto` can also take P(true class), in columns named as in `y`; a row of zeros keeps `y`."""
    model._fit(table, y, weights, groups, beliefs)


def predict_held_out(
    model: RobustClassifier,
    scaled: NDArray[np.floating],
    y: NDArray[np.int64],
    weights: NDArray[np.float64],
    groups: NDArray[np.int64],
    beliefs: pd.DataFrame | None,
    held_out: NDArray[np.bool_],
) -> NDArray[np.int64]:
    """Fit a copy of the model to features that are encoded and scaled already, and predict the `held_out` rows."""
    if len(classes := np.unique(y[weights > 0])) < 2:
        return np.full(held_out.sum(), classes[0] if len(classes) else 0)
    copy, rows = clone(model), _LabelledRows.of(len(y), y, weights, groups).believed(beliefs)
    chosen = validate(_Parameters, copy.get_params(deep=False), "RobustClassifier")
    recipe, as_they_are = load_recipe(chosen.recipe, chosen.settings), np.zeros(scaled.shape[1], dtype=bool)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        copy._train(recipe, chosen, scaled[rows.kept].astype(float), as_they_are, rows)
    return classes[copy._fitted.predict_proba(scaled[held_out].astype(float)).argmax(axis=1)]


def predict_rows(model: RobustClassifier, table: Table, rows: NDArray[np.int64]) -> NDArray[Any]:
    """The labels of some rows of the table that the model was fitted on."""
    assert model.encoder_ is not None
    probs = model._fitted.predict_proba(model.encoder_.features(table, rows).values)
    return np.asarray(model.classes_[probs.argmax(axis=1)])


def _check_learnt(fitted: Fitted, features: NDArray[np.float64], given: NDArray[np.int64], diverged: bool) -> None:
    """Refuse a model that has diverged, and warn of one that has learnt nothing from its own training rows."""
    probabilities = fitted.predict_proba(features)
    is_right = probabilities.argmax(axis=1) == given
    is_at_chance = is_right.mean() <= np.bincount(given).max() / len(given)
    # Weights that have blown up can stay finite. They make a network certain of its guesses, wrong ones too.
    is_ruled_out = probabilities[np.arange(len(given)), given] < 1e-100
    is_blown_up = not fitted.recipe.is_estimator and is_ruled_out.mean() > 0.9 * np.mean(~is_right) > 0.1
    recipe, remedy = f'The recipe "{fitted.recipe.variant}"', "Lower its learning_rate, or check its loss."
    if not np.isfinite(probabilities).all() or is_blown_up or (diverged and is_at_chance):
        raise UserError(f"{recipe} diverged, so there is no model. {remedy}", "diverged", recipe=recipe)
    if diverged:
        warnings.warn(f"{recipe} diverged, and an earlier epoch was kept. {remedy}", ConvergenceWarning, stacklevel=4)
    elif is_at_chance:
        message = f"{recipe} predicts its training labels no better than their commonest class does."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


@dataclass(frozen=True)
class _LabelledRows:
    """The rows that weigh anything, and their labels, weights and groups."""

    kept: NDArray[np.int64]
    classes: NDArray[Any]
    given: NDArray[np.int64]
    weights: NDArray[np.float64]
    groups: NDArray[np.int64] | None
    beliefs: NDArray[np.floating] | None = None

    @classmethod
    def of(cls, n_rows: int, y: Any, sample_weight: Any, groups: Any) -> Self:
        """Check the labels, weights and groups, and leave out the rows of weight 0."""
        labels = column_or_1d(y, warn=True)
        weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
        groups = None if groups is None else np.asarray(groups, dtype=object)
        for name, values in (("y", labels), ("sample_weight", weights), ("groups", groups)):
            if values is not None and values.shape != (n_rows,):
                raise UserError(
                    f"{name} needs one value for each of the {n_rows:,} rows, not shape {values.shape}.", "bad_argument"
                )
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise UserError(
                "sample_weight must be finite, not negative, and for some rows more than zero.", "bad_argument"
            )
        kept = np.flatnonzero(weights)
        if n_unlabelled := pd.isna(labels[kept]).sum():
            raise UserError(
                f"y has no label in {n_unlabelled:,} rows. Drop them, or give them a sample_weight of 0.",
                "bad_argument",
            )
        check_classification_targets(labels[kept])
        classes, given = np.unique(labels[kept], return_inverse=True)
        if len(classes) < 2:
            raise UserError("y has only one class. At least two are needed.", "too_few_classes")
        if groups is not None:
            codes, named = pd.factorize(groups[kept])
            groups = np.where(codes < 0, len(named) + np.cumsum(codes < 0) - 1, codes)  # a row without one is alone
        return cls(kept, classes, given, weights[kept], groups)

    def believed(self, beliefs: pd.DataFrame | None) -> Self:
        """A class that is no row's label is not learnt, so the others share its probability."""
        if beliefs is None:
            return self
        probs = beliefs.iloc[self.kept].reindex(columns=self.classes, fill_value=0).to_numpy(copy=True)
        is_certain = ~probs.any(axis=1)
        probs[is_certain, self.given[is_certain]] = 1
        return replace(self, beliefs=probs / probs.sum(axis=1, keepdims=True))
