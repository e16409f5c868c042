"""The tables and wrong labels on which the audit is measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.base.hashing import generator
from truthgap.datasets.access import data_access
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise, draw_labels, label_probabilities
from truthgap.datasets.real_errors import TABLES, read_real_errors
from truthgap.datasets.sources import load_all, resolve
from truthgap.tables.scaling import Scaling

PARTS = ("real", "cifar10n", "development", "held-out", "rare")
NOISES = [Noise("symmetric", 0), Noise("symmetric", 0.2), Noise("pair", 0.4), Noise("instance", 0.2)]
REAL_ROWS, SIMULATED_ROWS, IMAGES = 1200, 1000, 2000
RARE_SHARE, MIN_COMMON_ROWS = 0.02, 600
# The noise model's treatment of rare classes was chosen on these, so the part "rare" does without them.
RARE_CHOSEN_ON = (
    *("sick", "spambase", "phoneme", "kc1", "satimage", "wall-robot-navigation", "mfeat-zernike", "yeast", "segment"),
)
IMAGE_MODEL = {"embedding": "facebook/dinov2-small", "side": 112}


@dataclass(frozen=True)
class Condition:
    name: str
    noise: str
    table: pd.DataFrame  # a table of text has the one column `text`
    given: NDArray[np.int64]
    true: NDArray[np.int64]

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return self.given != self.true

    def take(self, rows: slice | NDArray[np.int64]) -> "Condition":
        table = self.table.iloc[rows].reset_index(drop=True)
        return Condition(self.name, self.noise, table, self.given[rows], self.true[rows])


def conditions(part: str, seed: int = 0) -> Iterator[Condition]:
    if part == "real":
        for name in TABLES:
            yield real_condition(name, seed).take(slice(REAL_ROWS))
    elif part == "cifar10n":
        sets = [{"images": f"cifar10n:{name}", **IMAGE_MODEL} for name in ("aggregate", "random1", "worst")]
        for dataset in load(sets, IMAGES):
            assert dataset.given is not None
            yield Condition(dataset.name, "real", _frame(dataset), dataset.given, dataset.true)
    elif part == "rare":
        for dataset in load(["openml30"], 4 * SIMULATED_ROWS):
            if dataset.name not in RARE_CHOSEN_ON:
                yield from _with_a_rare_class(dataset, seed)
    else:
        for dataset in openml_part(part, SIMULATED_ROWS):
            yield from _with_simulated_noise(dataset, seed)


def openml_part(part: str, max_rows: int) -> list[Dataset]:
    """Every third dataset in order of classes, then name, is for development: both parts get few and many classes."""
    ordered = sorted(load(["openml30"], max_rows), key=lambda dataset: (len(dataset.classes), dataset.name))
    return [dataset for place, dataset in enumerate(ordered) if (place % 3 == 1) == (part == "development")]


def real_condition(name: str, seed: int = 0) -> Condition:
    """All its rows, shuffled."""
    # The music table that goes with the votes.
    table = pd.read_csv(real_noise("music.csv")) if name == "music" else read_real_errors(name, data_access())
    given, true = table["label"], table["true_label"]
    table = table.drop(columns=["label", "true_label", "item"], errors="ignore")
    for column, kind in TABLES[name].types.items():
        if kind == "text":
            table = table.rename(columns={column: "text"})
        else:
            table[column] = table[column].map("level {:g}".format, na_action="ignore")
    labels = np.unique(np.array([given, true], dtype=str), return_inverse=True)[1]
    return Condition(name, "real", table, *labels).take(
        generator("audit benchmark", name, seed).permutation(len(table))
    )


def real_noise(name: str) -> Path:
    mirror = data_access().mirror
    if mirror is None:
        raise SystemExit("Set TRUTHGAP_DATA to a folder that holds real-noise/. docs/audit-method.md describes it.")
    return mirror / "real-noise" / name


def _with_simulated_noise(dataset: Dataset, seed: int) -> Iterator[Condition]:
    scaled = Scaling.fit(dataset.features, dataset.numeric).apply(dataset.features)
    for noise in NOISES:
        rng = generator("audit benchmark", dataset.seed_name, noise.type, noise.rate, seed)
        probabilities = label_probabilities(noise, scaled, dataset.true, len(dataset.classes), rng)
        given = draw_labels(probabilities, dataset.true, rng)
        name = f"{noise.type} {noise.rate:.0%}" if noise.rate else "none"
        yield Condition(dataset.name, name, _frame(dataset), given, dataset.true)


def _with_a_rare_class(dataset: Dataset, seed: int) -> Iterator[Condition]:
    """Its smallest class, thinned to 2% of the rows, against all others. Nothing if the table is too short for that."""
    rng = generator("audit benchmark", dataset.seed_name, "rare", seed)
    is_rare = dataset.true == np.bincount(dataset.true).argmin()
    common = rng.permutation(np.flatnonzero(~is_rare))[: round((1 - RARE_SHARE) * SIMULATED_ROWS)]
    n_rare = round(len(common) * RARE_SHARE / (1 - RARE_SHARE))
    if len(common) < MIN_COMMON_ROWS or is_rare.sum() < n_rare:
        return
    rows = rng.permutation(np.r_[common, rng.permutation(np.flatnonzero(is_rare))[:n_rare]])
    table, true = _frame(dataset).iloc[rows].reset_index(drop=True), is_rare[rows].astype(np.int64)
    exchanged = np.concatenate([rng.permutation(np.flatnonzero(true == each))[: n_rare // 4] for each in (0, 1)])
    for noise, wrong in (("symmetric 2%", rng.permutation(len(rows))[:n_rare]), ("a quarter exchanged", exchanged)):
        yield Condition(dataset.name, noise, table, true ^ np.isin(np.arange(len(rows)), wrong), true)


def _frame(dataset: Dataset) -> pd.DataFrame:
    """One-hot levels are booleans, so that nobody standardises them."""
    frame = pd.DataFrame(dataset.features).astype(dict.fromkeys(np.flatnonzero(~dataset.numeric), bool))
    return frame.add_prefix("x")


def load(names: list, max_rows: int) -> list[Dataset]:
    datasets, failures = load_all(resolve(names, Path()), data_access(), max_rows, lambda _: None)
    if failures:
        raise SystemExit("\n".join(failures.values()))
    return datasets
