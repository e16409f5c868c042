"""The recipes as a scikit-learn classifier that stops before it memorises."""

from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from truthgap.audit import classifier_file
from truthgap.audit.networks import needs_noise, probabilities_of
from truthgap.audit.stopping import StopOnNoisyValidation
from truthgap.datasets.noise import transition_matrix
from truthgap.datasets.splits import Scaling, subsample
from truthgap.errors import UserError, listing
from truthgap.hashing import generator
from truthgap.models.noise_knowledge import NoiseKnowledge, estimate_noise
from truthgap.models.recipes import Recipe, load_recipe
from truthgap.models.rows import Rows
from truthgap.models.stack import Member, Stack
from truthgap.models.training import fit_stack


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """Train a recipe on labels that may be wrong, and keep its best epoch on held-out, equally noisy labels.

    Features are numbers and may be missing; they are filled with the median and standardised.

    Parameters
    ----------
    recipe : a shipped recipe's name, or the path of a recipe file.
    settings : changes to the recipe, such as `{"alpha": 0.5}`.
    epochs : the most epochs to train.
    early_stopping : if false, train on all rows for exactly `epochs`.
    validation_fraction : the share of rows held out to stop on.
    patience : epochs to go on after validation accuracy or loss last improved.
    noise_rate : for the recipes that need it, taken as symmetric. By default they estimate the noise.
    random_state : seeds the split, the initial weights and the batch order.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_ : as in scikit-learn.
    stop_epoch_ : the epoch whose weights were kept, counted from 1.
    validation_scores_ : accuracy on the held-out given labels after each epoch.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "recipe": [str, Path],
        "settings": [dict, None],
        "epochs": [Interval(Integral, 1, None, closed="left")],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "patience": [Interval(Integral, 1, None, closed="left")],
        "noise_rate": [Interval(Real, 0, 1, closed="left"), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        recipe: str | Path = "dense",
        *,
        settings: dict[str, Any] | None = None,
        epochs: int = 50,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        patience: int = 10,
        noise_rate: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.recipe = recipe
        self.settings = settings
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

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._validate_params()
        recipe = load_recipe(self.recipe, self.settings)
        _refuse_words(X)
        features, labels = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        classes, given = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise UserError("y has only one class. At least two are needed.")

        names = ("classifier", int(check_random_state(self.random_state).randint(2**31 - 1)))
        n_train = round(len(given) * (1 - self.validation_fraction)) if self.early_stopping else len(given)
        train = subsample(given, n_train, generator(*names, "split"))
        held_out = np.setdiff1d(np.arange(len(given)), train)
        scaling = Scaling.fit(features[train], np.ones(features.shape[1], dtype=bool))
        scaled = scaling.apply(features)
        noise = self._noise(scaled[train], given[train], len(classes)) if needs_noise(recipe) else None
        stack = Stack([Member(recipe, names, noise)], features.shape[1], len(classes))
        stopper = StopOnNoisyValidation(stack, scaled[held_out], given[held_out], self.patience)
        fit_stack(stack, Rows([scaled[train]]), [given[train]], self.epochs, [stopper] if len(held_out) else [])

        self.classes_ = classes
        self.stop_epoch_ = stopper.best_epoch or self.epochs
        self.validation_scores_ = np.array(stopper.accuracies)
        # Plain arrays and settings, so that the estimator pickles and copies like any other.
        weights = stopper.best_weights or stack.weights_of(0)
        self._network = classifier_file.Network(
            {key: value for key, value in recipe.settings.items() if key in _shape_keys(recipe)},
            recipe.folder,
            {name: tensor.numpy() for name, tensor in weights.items()},
            scaling,
        )
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Shape (rows, classes), in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        _refuse_words(X)
        features = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        stack = Stack([Member(self._network.recipe, ())], self.n_features_in_, len(self.classes_))
        stack.load_weights_of(0, {name: torch.tensor(array) for name, array in self._network.weights.items()})
        # In double precision, so that a row's prediction does not depend on which rows come with it.
        scaled = self._network.scaling.apply(features).astype(np.float64)
        return np.ascontiguousarray(probabilities_of(Rows([scaled]), stack.double())[0], dtype=np.float64)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: str | Path) -> None:
        """Write arrays and JSON, which `load` reads without unpickling anything."""
        check_is_fitted(self, "classes_")
        classifier_file.write(Path(path), self)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return classifier_file.read(Path(path), cls)

    def _noise(self, features: NDArray[np.float32], given: NDArray[np.int64], n_classes: int) -> NoiseKnowledge:
        if self.noise_rate is None:
            return estimate_noise(features, given, n_classes)
        return NoiseKnowledge(self.noise_rate, transition_matrix("symmetric", self.noise_rate, n_classes))


def _shape_keys(recipe: Recipe) -> set[str]:
    """The settings that prediction needs; the rule matters only in training."""
    return {"architecture", *type(recipe.architecture_settings).model_fields}


def _refuse_words(X: object) -> None:
    if not isinstance(X, pd.DataFrame):
        return
    others = X.select_dtypes(exclude=["number", "bool"])
    worded = [
        f'"{name}"'
        for name, column in others.items()
        if column.dtype.kind in "mM" or pd.to_numeric(column.astype(object), errors="coerce").count() < column.count()
    ]
    if worded:
        raise UserError(
            f"RobustClassifier takes numbers, which these columns are not: {listing(worded)}. Drop them, or put a "
            "ColumnTransformer with a OneHotEncoder(sparse_output=False) before it in a Pipeline."
        )
