"""The commands that get data: `data fetch` downloads it, and `task` records it from people."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from truthgap.base.errors import UserError
from truthgap.base.settings import Flag, Mirror, Offline
from truthgap.cli.printing import say, stderr, stdout

ASK_ABOVE_BYTES = 10**9


def fetch(
    name: Annotated[str, typer.Argument(help="A built-in download, such as ds004532, or a manifest's path.")],
    subjects: Annotated[list[str] | None, Flag("Only this subject of an OpenNeuro dataset.", name="subject")] = None,
    dry_run: Annotated[bool, Flag("State the size, and download nothing.")] = False,
    yes: Annotated[bool, Flag("Do not ask before downloading more than 1 GB.")] = False,
    data: Mirror = None,
    offline: Offline = False,
) -> None:
    """Download a public dataset into the cache (TRUTHGAP_CACHE), and print its folder."""
    from truthgap.datasets.access import data_access
    from truthgap.datasets.download import plan_fetch

    plan = plan_fetch(name, subjects=subjects or (), access=replace(data_access(data, offline), note=say))
    say(plan.describe())
    if plan.manifest.terms:
        say(plan.manifest.terms)
    if dry_run:
        return
    if plan.n_bytes > ASK_ABOVE_BYTES and not yes:
        if not sys.stdin.isatty():
            raise UserError(
                "This is more than 1 GB. Add --yes to download it, or choose less with --subject.", "needs_consent"
            )
        typer.confirm("Download?", abort=True, err=True)
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        download = bar.add_task("", total=plan.n_bytes or None)
        folder = plan.carry_out(lambda n_bytes: bar.advance(download, n_bytes))
    stdout.print(str(folder), soft_wrap=True)


def task(
    out: Annotated[Path, Flag("The folder for the recordings; new sessions are added.")] = Path("recordings"),
    port: Annotated[int, Flag("The port on 127.0.0.1; 0 takes a free one.")] = 8750,
    **flags: Any,
) -> None:
    """Serve the two change-point tasks for a person to play in a browser."""
    from truthgap.task import task_server

    server = task_server(out, port=port, progress=say, **flags)
    stdout.print(f"Open http://{server.host}:{server.port}/ to play. Ctrl-C stops the server.", soft_wrap=True)
    say("The first page links to the experimenter's list of sessions.")
    say(f"To analyse the sessions: truthgap analyze changepoint {shlex.quote(str(out))}")
    server.serve_forever()
