"""`truthgap analyze STUDY`: a command for each YAML file of `analyses/`, with the flags of the study's settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import truthgap
from truthgap.base.config import BUILTIN, Config, read_yaml
from truthgap.base.settings import Flag, Mirror, Offline, StoreAddress
from truthgap.cli.flags import Changes, Json
from truthgap.cli.printing import print_json, print_result, say


def get_settings(study: str) -> type[Config]:
    from truthgap.analyses.study import StudyCode

    return StudyCode(study).settings


def make_command(study: str) -> Callable[..., None]:
    """The key `command` of the study's YAML file has its help, and names its printed tables if it has too many."""
    declared = read_yaml(BUILTIN / "analyses" / f"{study}.yaml")["command"]

    def command(
        path: Annotated[str | None, typer.Argument(help=declared["path"], show_default=False)] = None,
        as_json: Json = False,
        out: Annotated[Path | None, Flag("A folder for the tables (CSV, LaTeX) and figures (SVG, PDF).")] = None,
        settings: Changes = None,
        simulated: Annotated[bool, Flag("Run on a simulated example, labelled as such.")] = False,
        store: StoreAddress = None,
        data: Mirror = None,
        offline: Offline = False,
        **flags: Any,
    ) -> None:
        where: dict[str, Any] = {"out": out, "store": store, "data": data, "offline": offline, "simulated": simulated}
        result = truthgap.analyze(study, path, settings=settings, progress=say, **flags | where)
        if out:
            say(f"Wrote the tables and figures to {out}" + (f"; open {out / 'index.html'}" if result.methods else ""))
        if as_json:
            for note in result.notes:
                say(note)
            print_json(result.values)
        else:
            print_result(f"{study}: {result.source}", result, declared.get("printed"))
        if result.quality and out:
            say(f"The quality page: {out / 'quality.html'}")
        elif result.quality:
            say("--out FOLDER also writes the quality page, quality.html.")

    command.__doc__ = declared["help"]
    return command
