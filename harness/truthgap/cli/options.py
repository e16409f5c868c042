"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from truthgap.errors import UserError

Store = Annotated[
    str | None,
    Option(help="A folder or an MLflow tracking URI. Default: TRUTHGAP_STORE, else mlruns.", show_default=False),
]
Data = Annotated[Path | None, Option(help="A read-only mirror, tried before any download. Default: TRUTHGAP_DATA.")]
Offline = Annotated[bool, Option("--offline", help="Open no connection to fetch data (TRUTHGAP_OFFLINE=1).")]
Json = Annotated[bool, Option("--json", help="Print the results as one flat JSON object.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Export = Annotated[Path | None, Option("--out", help="A folder for the tables (CSV, LaTeX) and figures (SVG, PDF).")]
Simulated = Annotated[bool, Option("--simulated", help="Run on a simulated example, labelled as such.")]

# Answers for what a table leaves open.
Sheet = Annotated[str | None, Option(help="The sheet of a workbook that has several tables.")]
DecimalMark = Annotated[str | None, Option("--decimal", help='The mark of decimals, "." or ",", if unclear.')]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user gave, as settings."""
    return {key: value for key, value in flags.items() if value not in (None, {}, [])}


def parse_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """`--set a.b=1` as `{"a": {"b": 1}}`, together with the flags that were given."""
    from truthgap.declarations import merged, parse_yaml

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
