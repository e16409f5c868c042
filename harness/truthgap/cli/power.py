"""`truthgap power`: plan a study of people."""

from pathlib import Path
from typing import Annotated, Any

import typer

import truthgap
from truthgap.base.settings import Flag
from truthgap.cli.flags import Changes, Json
from truthgap.cli.printing import print_json, print_result, say


def power(
    pilot: Annotated[
        str | None,
        typer.Argument(help="A pilot's trials, or the folder that `analyze reversal --out` wrote.", show_default=False),
    ] = None,
    as_json: Json = False,
    out: Annotated[Path | None, Flag("A folder for the page, the table and the figure.")] = None,
    settings: Changes = None,
    **flags: Any,
) -> None:
    """Find by simulation how many people and trials a reversal study needs to detect a difference."""
    result = truthgap.power(pilot, settings=settings, out=out, progress=say, **flags)
    if out:
        say(f"Wrote the table and the figure to {out}; open {out / 'index.html'}")
    if as_json:
        for note in result.notes:
            say(note)
        print_json(result.values)
    else:
        print_result(result.source, result)
