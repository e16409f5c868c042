"""Load a config's datasets before anything trains."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from truthgap.base.errors import UserError, listing
from truthgap.base.files import expanded
from truthgap.base.hashing import digest
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.sources import Source, load_all, resolve
from truthgap.sweeps.config import SweepConfig
from truthgap.sweeps.observer import Observer


def load_datasets(
    config: SweepConfig, base: Path, access: DataAccess, observer: Observer, origins: dict[str, str] | None = None
) -> tuple[list[Dataset], dict[str, str]]:
    """The datasets that load, and why each other one did not. It is an error if none does.

    `origins` is filled in: a hash of each dataset's content -> a hash of where it was read from.
    """
    sources = [_traced(source, base, {} if origins is None else origins) for source in resolve(config.datasets, base)]
    datasets, failures = load_all(sources, access, config.max_rows, observer.note)
    if "natural" in config.noise.types:
        cause = "Natural noise needs a dataset's own given and true labels: cifar10n, or a table with true_label."
        failures |= {dataset.name: cause for dataset in datasets if dataset.given is None}
        if len(config.noise.types) == 1:
            datasets = [dataset for dataset in datasets if dataset.given is not None]
    for kind in config.noise.own:
        for dataset in datasets if kind.matrix and not kind.classes else ():
            observer.note(f'{dataset.name}: the rows of "{kind.name}" are the classes {listing(dataset.classes)}.')
    if not datasets:
        raise UserError(describe_failures(failures) or "The config names no dataset.")
    if failures:
        observer.note(f"Going on without {describe_failures(failures)}")
    return datasets, failures


def _traced(source: Source, base: Path, origins: dict[str, str]) -> Source:
    def load(access: DataAccess, max_rows: int | None) -> Dataset:
        dataset = source.load(access, max_rows)
        path = expanded(source.title)
        file = next((each.resolve() for each in (base / path, path) if each.exists()), None)
        origins.setdefault(dataset.content_hash, digest(str(file or source.title), dataset.name)[:12])
        return dataset

    return replace(source, load=load)


def describe_failures(failures: Mapping[str, str]) -> str:
    """A line a cause, with the datasets that share it."""
    by_cause = defaultdict(list)
    for name, cause in failures.items():
        by_cause[cause].append(name)
    return "\n".join(f"{listing(names, 50)}: {cause}" for cause, names in by_cause.items())


def data_notes(datasets: Iterable[Dataset]) -> list[str]:
    """What was left out or assumed when they were read, as the terminal shows it."""
    return [note for dataset in datasets for note in dataset.named_notes]
