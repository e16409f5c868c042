"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from truthgap.base.errors import UserError, suggestion

Store = Annotated[
    str | None,
    Option(
        help="A folder or an MLflow tracking URI. Default: TRUTHGAP_STORE, MLFLOW_TRACKING_URI or mlruns.",
        show_default=False,
    ),
]
Data = Annotated[Path | None, Option(help="A read-only mirror, tried before any download. Default: TRUTHGAP_DATA.")]
Offline = Annotated[bool, Option("--offline", help="Open no connection to fetch data (TRUTHGAP_OFFLINE=1).")]
Json = Annotated[bool, Option("--json", help="Print the results as one flat JSON object.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Export = Annotated[Path | None, Option("--out", help="A folder for the tables (CSV, LaTeX) and figures (SVG, PDF).")]
Simulated = Annotated[bool, Option("--simulated", help="Run on a simulated example, labelled as such.")]

Config = Annotated[str, Argument(help="A shipped config (see `truthgap list`) or a YAML file.", show_default=False)]
Workers = Annotated[int | None, Option(help="Worker processes. Default: one a core.", show_default=False)]
Device = Annotated[str, Option(help="cpu or cuda.")]
Engine = Annotated[
    str | None, Option(help="What trains networks on a CPU: compiled (the default) or torch. Also TRUTHGAP_ENGINE.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Train on the Dask cluster with this scheduler.")]
Memory = Annotated[int | None, Option("--memory", metavar="MB", help="Budget of one stack. Default: 512.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check the config and its data; train nothing.")]
Name = Annotated[str | None, Option(help="The MLflow experiment.")]
Datasets = Annotated[
    list[str] | None, Option("--datasets", "--dataset", help="Suites, openml:ID, sklearn:NAME or a file with --label.")
]
Label = Annotated[str | None, Option(help="The label column of a file or OpenML dataset given with --datasets.")]
Models = Annotated[list[str] | None, Option("--models", "--model", help="Recipes, by name or file.")]
NoiseTypes = Annotated[list[str] | None, Option(help="symmetric, uniform, pair, instance or natural.")]
Rates = Annotated[list[str] | None, Option(help="Noise rates, such as 0,0.2,0.4.")]
Seeds = Annotated[int | None, Option(help="The number of seeds.")]
Epochs = Annotated[int | None, Option(help="Epochs a run.")]

# Answers for what a table leaves open.
Sheet = Annotated[str | None, Option(help="The sheet of a workbook that has several tables.")]
Header = Annotated[int | None, Option(min=0, help="The line of the column names; 0 if there is none.")]
Guess = Annotated[
    bool | None, Option("--guess/--no-guess", help="Leave out rows that look like titles, units, totals or notes.")
]
DecimalMark = Annotated[str | None, Option("--decimal", help='The mark of decimals, "." or ",", if unclear.')]
DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024, if unclear.")]
_READING = ("sheet", "header", "guess", "decimal", "day_first")


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user gave, as settings."""
    return {key: value for key, value in flags.items() if value not in (None, {}, [])}


def parse_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """`--set a.b=1` as `{"a": {"b": 1}}`, together with the flags that were given."""
    from truthgap.base.config import merged, parse_yaml

    settings = given(**flags)
    for assignment in assignments or []:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f'--set takes KEY=VALUE, not "{assignment}".')
        value = parse_yaml(text, f"--set {path}")
        for key in reversed(path.strip().split(".")):
            value = {key: value}
        settings = merged(settings, value)
    return settings


def items(values: list[str] | None) -> list[str]:
    """A list flag is repeated, or takes commas."""
    split = ([value] if Path(value).is_file() else value.split(",") for value in values or [])
    # A config's paths count from its own folder, a flag's from here.
    return [str(Path(item).absolute()) if Path(item).is_file() else item.strip() for part in split for item in part]


def config_changes(
    fields: Iterable[str],
    assignments: list[str] | None,
    datasets: list[str] | None,
    label: str | None,
    models: list[str] | None,
    noise_types: list[str] | None,
    rates: list[str] | None,
    **flags: Any,
) -> dict[str, Any]:
    """What the flags of `sweep` and `tune` change in a config."""
    if label and not datasets:
        raise UserError("--label goes with a file given by --datasets.")
    sources: list[Any] = items(datasets)
    if label and any(Path(item).suffix for item in sources):
        sources = [{"path": item, "label": label} if Path(item).suffix else item for item in sources]
    elif label:
        sources = [{"openml": item[7:], "label": label} if item.startswith("openml:") else item for item in sources]
    noise = given(types=items(noise_types), rates=items(rates))
    changes = parse_settings(assignments, datasets=sources, models=items(models), noise=noise, **flags)
    if reading := {key: changes.pop(key) for key in _READING if key in changes}:
        tables = [entry for entry in changes.get("datasets", ()) if isinstance(entry, dict) and "path" in entry]
        if not tables:
            raise UserError(
                f'"{next(iter(reading))}" goes with a file given by --datasets and its --label. In a config, write it '
                "beside the table's `path`."
            )
        for table in tables:
            table |= reading
    for key in changes.keys() - set(fields):  # or it could be taken for an argument of the function
        raise UserError(f'--set: a config has no key "{key}". {suggestion(key, fields, "Keys")}')
    return changes
