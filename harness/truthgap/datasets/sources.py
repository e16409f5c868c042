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
from truthgap.datasets.images import IMAGE_DATASETS, ImageSource, load_images
from truthgap.datasets.openml import OpenMLSource, during, is_given_up, load_openml
from truthgap.datasets.real_errors import TABLES, load_real_errors
from truthgap.datasets.retry import Unavailable
from truthgap.tables import TABLE_SUFFIXES, Table, TableOptions, read_table

BUNDLED = ("iris", "wine", "breast_cancer", "digits")
SUITES = "datasets/suites"


class TableSource(TableOptions):
    path: Path
    label: str
    true_label: str | None = None
    name: str | None = None
    ignore: tuple[str, ...] = ()
    types: dict[str, str] = {}  # the kind of a column, where it would be mistaken
    in_mirror: bool = False  # whether `path` counts from the data mirror


class Suite(Config):
    description: str = ""
    datasets: list[Any]


@dataclass(frozen=True)
class Source:
    title: str
    load: Callable[[DataAccess, int | None], Dataset]
    is_online: bool = False


def resolve(entries: Iterable[Any], base: Path, within: tuple[Path, ...] = ()) -> list[Source]:
    """The sources that a config's `datasets` name, with suites spelled out. Paths count from `base`."""
    sources = []
    for entry in entries:
        if isinstance(entry, str) and (entry in builtin_names(SUITES) or is_yaml_path(entry)):
            path = find(SUITES, entry, "suite", base).resolve()
            if path in within:
                raise UserError(f"The suite {path} includes itself.", "circular_suite", path=path)
            sources += resolve(validate(Suite, read_yaml(path), str(path)).datasets, path.parent, (*within, path))
        else:
            sources.append(_source(entry, base))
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


def _source(entry: Any, base: Path) -> Source:
    """What an entry of a config's `datasets` names."""
    if isinstance(entry, Mapping) and list(entry) == ["sklearn"]:  # "sklearn: iris", with a space
        entry = f"sklearn:{entry['sklearn']}"
    if isinstance(entry, Mapping) and "openml" in entry:
        named = validate(OpenMLSource, entry, "datasets")
        return Source(f"openml:{named.openml}", partial(load_openml, named.openml, label=named.label), is_online=True)
    if isinstance(entry, str) and entry in IMAGE_DATASETS:
        entry = {"images": entry}
    if isinstance(entry, Mapping) and "images" in entry:
        images = validate(ImageSource, entry, "datasets")
        return Source(images.images, lambda access, max_rows: load_images(images, access, max_rows))
    if isinstance(entry, Mapping):
        table = validate(TableSource, entry, "datasets")
        return Source(str(table.path), partial(_load_table, table, base))
    kind, _, name = (part.strip() for part in str(entry).lower().partition(":"))
    if kind == "openml" and name.isdecimal():
        return _source({"openml": name}, base)
    if kind == "sklearn" and name in BUNDLED:
        return Source(f"sklearn:{name}", lambda _, max_rows: _load_bundled(name, max_rows))
    if kind == "real" and name in TABLES:
        return Source(f"real:{name}", partial(load_real_errors, name))
    if Path(str(entry)).suffix.lower() in TABLE_SUFFIXES:
        raise UserError(
            f"Say which column of {entry} is the label: {{path: {entry}, label: COLUMN}}, or {setting('label')}.",
            "missing_setting",
        )
    known = [*builtin_names(SUITES), *(f"sklearn:{name}" for name in BUNDLED), *IMAGE_DATASETS, "openml:ID"]
    known += [f"real:{name}" for name in TABLES] if kind == "real" else []
    raise UserError(f'There is no dataset "{entry}". {suggestion(str(entry), known)}', "unknown_name")


def _load_table(source: TableSource, base: Path, access: DataAccess, max_rows: int | None) -> Dataset:
    path = access.local(str(source.path)) if source.in_mirror else expanded(source.path)
    if path is None:
        raise UserError(
            f"{source.path} does not come with truthgap. Put it in the folder given by {setting('data')}.",
            "missing_file",
        )
    table = read_table(path if path.exists() and not (base / path).exists() else base / path, source)
    return dataset_from_table(
        table,
        source.label,
        name=source.name or path.stem,
        source=path.name,
        max_rows=max_rows,
        true_label=source.true_label,
        ignore=source.ignore,
        types=source.types,
    )


def _load_bundled(name: str, max_rows: int | None) -> Dataset:
    from sklearn import datasets

    bundle = getattr(datasets, f"load_{name}")(as_frame=True)
    table = Table(f"sklearn:{name}", bundle.data.assign(label=bundle.target_names[bundle.target]))
    return dataset_from_table(table, "label", name=name, source=table.name, max_rows=max_rows)
