"""Small simulated data that several test files use."""

from pathlib import Path

import numpy as np
import pandas as pd

from truthgap.base.config import builtin_names
from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import dataset_from_table
from truthgap.datasets.noise import Noise
from truthgap.datasets.sources import resolve
from truthgap.models.recipes import load_recipe, missing_extra
from truthgap.models.user_code import running
from truthgap.sweeps.plan import Run
from truthgap.tables import Table


def blobs(n_rows=150, n_features=7, n_classes=3, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n_rows) % n_classes
    features = 2 * rng.normal(size=(n_classes, n_features))[labels] + spread * rng.normal(size=(n_rows, n_features))
    frame = pd.DataFrame(features.round(3), columns=[f"x{n}" for n in range(n_features)])
    return frame.assign(species=[f"kind {label}" for label in labels])


def shapes(n_rows, seed=0):
    """Speckled images of 8 x 8 pixels, and their classes. Each class has a bar at its own height and of its colour."""
    images, labels = np.random.default_rng(seed).integers(100, size=(n_rows, 8, 8, 3)), np.arange(n_rows) % 3
    images[np.arange(n_rows), 3 * labels, :, labels] += 150
    return images.astype(np.uint8), labels


def loaded(entry, max_rows=None, data=None):
    """The dataset that an entry of a config names."""
    (source,) = resolve([entry], Path(), running=running)
    return source.load(data_access(data), max_rows)


def tabular_recipes():
    """The shipped ones that train on a table here."""
    return [name for name in builtin_names("models") if not missing_extra(name) and not load_recipe(name).needs_images]


def dataset_of(frame, label="species", **options):
    return dataset_from_table(Table("toy.csv", frame), label, name="toy", source="toy", **{"max_rows": None, **options})


def run_of(dataset, recipe="dense", seed=0, noise=("symmetric", 0.4), epochs=4, **settings):
    return Run(dataset.name, dataset.content_hash, load_recipe(recipe, settings), Noise(*noise), seed, epochs)


def config(**changes):
    return {"name": "toy", "datasets": ["sklearn:iris"], "models": ["dense"], "seeds": 2, "epochs": 4, **changes}
