"""`truthgap data`."""

import sys
from dataclasses import replace
from typing import Annotated

import typer
from typer import Argument, Option

from truthgap.base.errors import UserError
from truthgap.cli import options
from truthgap.cli.printing import say, stderr, stdout

ASK_ABOVE_BYTES = 10**9

app = typer.Typer(help="Get public data.", no_args_is_help=True)


@app.command()
def fetch(
    name: Annotated[str, Argument(help="A shipped download, such as eckstein2022 or ds004532, or a manifest's path.")],
    subject: Annotated[
        list[str] | None, Option(help="Only this subject of an OpenNeuro dataset; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="State the size, and download nothing.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask before downloading more than 1 GB.")] = False,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """Download a public dataset into the cache (TRUTHGAP_CACHE), and print its folder."""
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    from truthgap.datasets.access import data_access
    from truthgap.datasets.download import plan_fetch

    plan = plan_fetch(name, subjects=subject or (), access=replace(data_access(data, offline), note=say))
    say(plan.describe())
    if plan.manifest.terms:
        say(plan.manifest.terms)
    if dry_run:
        return
    if plan.n_bytes > ASK_ABOVE_BYTES and not yes:
        if not sys.stdin.isatty():
            raise UserError("This is more than 1 GB. Add --yes to download it, or choose less with --subject.")
        typer.confirm("Download?", abort=True, err=True)
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("", total=plan.n_bytes or None)
        folder = plan.carry_out(lambda n_bytes: bar.advance(task, n_bytes))
    stdout.print(str(folder), soft_wrap=True)
