"""`truthgap ui`, `export` and `list`."""

import secrets
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from truthgap.base.errors import UserError
from truthgap.cli import options
from truthgap.cli.printing import say, stdout

app = typer.Typer()


@app.command()
def ui(
    port: Annotated[
        int | None, typer.Option(help="Default: as last time, at first 5000; any free port if that is taken.")
    ] = None,
    store: options.Store = None,
) -> None:
    """Serve MLflow's UI on loopback, and print links to the runs."""
    from truthgap.store.connection import Store
    from truthgap.store.ui import free_port, runs_links, serving

    def print_links(port: int | None = None, token: str = "") -> None:
        links = runs_links(opened, port, token) or {"No runs yet": opened.link("0", port=port, token=token)}
        for name, link in links.items():
            stdout.print(f"{name}: {link}", soft_wrap=True)

    opened = Store(store, create=False)
    if opened.is_server:
        print_links()
        return
    chosen, token = free_port(port, opened.ui_port), secrets.token_urlsafe(18)
    opened.add_views()
    say("Starting MLflow's UI. Ctrl-C stops it.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with suppress(KeyboardInterrupt), serving(opened, chosen, token) as server:
        opened.remember_ui_port(chosen)
        print_links(chosen, token)
        server.wait()


@app.command()
def export(
    out: Annotated[Path, typer.Option(help="runs.csv or runs.parquet.", show_default=False)],
    experiment: Annotated[str | None, typer.Argument(help="Default: all experiments.", show_default=False)] = None,
    curves: Annotated[bool, typer.Option("--curves", help="A row for each epoch of each run.")] = False,
    store: options.Store = None,
) -> None:
    """Write the stored runs as a table, a row a run."""
    from truthgap.store import export as exporting

    table = exporting.export(out, experiment, store=store, curves=curves)
    say(f"Wrote {len(table):,} rows to {out}")


@app.command("list")
def list_names(store: options.Store = None) -> None:
    """List the shipped recipes, suites, configs, studies and downloads, and the store's experiments."""
    from rich.table import Table

    from truthgap.base.config import describe_builtin
    from truthgap.store.export import count_runs

    folders = {
        "Recipes": "models",
        "Suites": "datasets/suites",
        "Configs": "configs",
        "Studies": "analyses",
        "Downloads": "datasets/downloads",
    }
    sections = {heading: describe_builtin(folder) for heading, folder in folders.items()}
    try:
        sections["Experiments"] = {name: f"{count:,} runs" for name, count in count_runs(store).items()}
    except UserError as error:
        sections["Experiments"] = {"none": str(error)}
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    for heading, entries in sections.items():
        table.add_row(heading, style="bold")
        for name, description in entries.items():
            table.add_row(f"  {name}", description)
        table.add_row()
    stdout.print(table)
