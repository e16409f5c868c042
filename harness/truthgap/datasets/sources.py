"""What a config may name as a dataset, and how each is loaded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from truthgap.base.config import Config, builtin_names, find, is_yaml_path, read_yaml, validate
from truthgap.base.errors import UserError, listing, setting, suggestion
from truthgap.base.io import expanded
from truthgap.base.progress import Progress
from truthgap.datasets.access import DataAccess
from truthgap.datasets.dataset import Dataset, dataset_from_table
from truthgap.datasets.images import IMAGE_DATASETS, ImageSource, load_images, load_pixels
from truthgap.datasets.openml import OpenMLSource, during, is_given_up, load_openml
from truthgap.datasets.own_data import OwnSource, Running, load_own, locate
from truthgap.datasets.real_errors import TABLES, load_real_errors
from truthgap.datasets.retry import Unavailable
from truthgap.tables import TABLE_SUFFIXES, Table, read_table

BUNDLED = ("iris", "wine", "breast_cancer", "digits")
SUITES = "datasets/suites"


class BundledSource(Config):
    sklearn: str
    test: Path | None = None


class Suite(Config):
    description: str = ""
    datasets: list[Any]


@dataclass(frozen=True)
class Source:
    title: str
    load: Callable[[DataAccess, int | None], Dataset]
    is_online: bool = False
    places: tuple[Path, ...] = ()  # the user's files and folders that it reads


def resolve(
    entries: Iterable[Any], base: Path, within: tuple[Path, ...] = (), running: Running | None = None
) -> list[Source]:
    """The sources that a config's `datasets` name, with suites spelled out. Paths count from `base`."""
    sources = []
    for entry in entries:
        if isinstance(entry, str) and (entry in builtin_names(SUITES) or is_yaml_path(entry)):
            path = find(SUITES, entry, "suite", base).resolve()
            if path in within:
                raise UserError(f"The suite {path} includes itself.", "circular_suite", path=path)
            suite = validate(Suite, read_yaml(path), str(path))
            sources += resolve(suite.datasets, path.parent, (*within, path), running)
        else:
            sources.append(_source(entry, base, running))
    return sources


def load_all(
    sources: Iterable[Source], access: DataAccess, max_rows: int | None, progress: Progress
) -> tuple[list[Dataset], dict[str, str]]:
    """The datasets that load, each once and under its own name, and why each other one did not."""
    datasets: dict[str, Dataset] = {}
    errors: dict[str, Exception] = {}
    outage: list[Unavailable] = []  # the latest failures in a row
    access = replace(access, note=progress)
    for source in sources:
        try:
            dataset = source.load(during(outage, access) if source.is_online else access, max_rows)
        except (UserError, OSError) as error:
            if isinstance(error, Unavailable):
                outage.append(error)
            errors[source.title] = error
            continue
        if source.is_online and not is_given_up(outage):
            outage.clear()
        if dataset.name in datasets and datasets[dataset.name].content_hash != dataset.content_hash:
            dataset = replace(dataset, name=f"{dataset.name}-{dataset.content_hash[:6]}")
        if datasets.setdefault(dataset.name, dataset) is dataset:
            for note in dataset.named_notes:
                progress(note)
    if errors and not datasets and all(isinstance(error, Unavailable) for error in errors.values()):
        raise Unavailable(f"{listing(errors, 4)}: {next(iter(errors.values()))}")
    return list(datasets.values()), {title: str(error) for title, error in errors.items()}


def _source(entry: Any, base: Path, running: Running | None) -> Source:
    """What an entry of a config's `datasets` names."""
    if not isinstance(entry, str | Path | Mapping | int | float | None):
        entry = {"data": entry}
    if isinstance(entry, Mapping) and "sklearn" in entry:  # also "sklearn: iris", with a space
        bundled = validate(BundledSource, entry, "datasets")
        entry = f"sklearn:{(name := bundled.sklearn.lower())}"
        if name in BUNDLED:
            return Source(
                entry,
                lambda _, max_rows: _load_bundled(name, max_rows, _test_table(bundled.test, base)),
                places=_located([bundled.test], base),
            )
    if isinstance(entry, Mapping) and "openml" in entry:
        named = validate(OpenMLSource, entry, "datasets")

        def load(access: DataAccess, max_rows: int | None) -> Dataset:
            return load_openml(named.openml, access, max_rows, named.label, _test_table(named.test, base))

        return Source(f"openml:{named.openml}", load, is_online=True, places=_located([named.test], base))
    if isinstance(entry, str) and entry in IMAGE_DATASETS:
        entry = {"images": entry}
    if isinstance(entry, Mapping) and _names_cifar(str(entry.get("images")), base):
        images = validate(ImageSource, entry, "datasets")
        if images.pixels:
            return Source(images.title, partial(load_pixels, images, base, running))
        return Source(images.title, lambda access, max_rows: load_images(images, access, max_rows))
    if isinstance(entry, Mapping):
        own = validate(OwnSource, entry, "datasets")
        return Source(own.title, partial(load_own, own, base, running), places=_located(own.places, base))
    kind, _, name = (part.strip() for part in str(entry).lower().partition(":"))
    if (kind == "openml" and name.isdecimal()) or (kind == "sklearn" and name in BUNDLED):
        return _source({kind: name}, base, running)
    if kind == "real" and name in TABLES:
        return Source(f"real:{name}", partial(load_real_errors, name))
    if Path(str(entry)).suffix.lower() == ".npz":
        return _source({"path": entry}, base, running)
    if kind.endswith(".py") and name:
        return _source({"source": entry}, base, running)
    if entry and any(each.is_dir() for each in (base / expanded(str(entry)), expanded(str(entry)))):
        return _source({"images": entry}, base, running)
    if Path(str(entry)).suffix.lower() in TABLE_SUFFIXES:
        raise UserError(
            f"Say which column of {entry} is the label: {{path: {entry}, label: COLUMN}}, or {setting('label')}.",
            "missing_setting",
        )
    known = [*builtin_names(SUITES), *(f"sklearn:{name}" for name in BUNDLED), *IMAGE_DATASETS, "openml:ID"]
    known += [f"real:{name}" for name in TABLES] if kind == "real" else []
    raise UserError(f'There is no dataset "{entry}". {suggestion(str(entry), known)}', "unknown_name")


def _names_cifar(images: str, base: Path) -> bool:
    """A slip in its name counts too, unless a folder is called so."""
    return images in IMAGE_DATASETS or (images.lower().startswith("cifar10") and not (base / images).exists())


def _located(paths: Iterable[Path | None], base: Path) -> tuple[Path, ...]:
    return tuple(locate(expanded(path), base) for path in paths if path)


def _test_table(path: Path | None, base: Path) -> Table | None:
    return None if path is None else read_table(base / expanded(path))


def _load_bundled(name: str, max_rows: int | None, test: Table | None = None) -> Dataset:
    from sklearn import datasets

    bundle = getattr(datasets, f"load_{name}")(as_frame=True)
    table = Table(f"sklearn:{name}", bundle.data.assign(label=bundle.target_names[bundle.target]))
    return dataset_from_table(table, "label", name=name, source=table.name, max_rows=max_rows, test=test)
