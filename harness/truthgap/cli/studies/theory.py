"""`truthgap analyze theory`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from truthgap.cli import options
from truthgap.cli.studies import run_study


def command(
    path: Annotated[Path | None, Argument(help="A table with a gap column to fit. Default: the stored curves.")] = None,
    as_json: options.Json = False,
    out: options.Export = None,
    settings: options.Settings = None,
    store: options.Store = None,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """The two-timescale learner: closed forms, simulations, and the two rates fitted to a gap curve."""
    chosen = options.parse_settings(settings)
    run_study("theory", path, as_json=as_json, out=out, settings=chosen, store=store, data=data, offline=offline)
