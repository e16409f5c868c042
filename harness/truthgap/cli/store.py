"""The commands that show what a store holds: `ui`, `export`, `list` and `report`."""

import secrets
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

import truthgap
from truthgap.base.config import describe_builtin
from truthgap.base.errors import UserError
from truthgap.base.settings import Flag, Mirror, Offline, StoreAddress
from truthgap.cli.printing import say, stdout

_BUILTIN_FOLDERS = {
    "Recipes": "models",
    "Suites": "datasets/suites",
    "Configs": "configs",
    "Studies": "analyses",
    "Downloads": "datasets/downloads",
}


def ui(
    port: Annotated[int | None, Flag("Default: as last time, at first 5000; any free port if that is taken.")] = None,
    store: StoreAddress = None,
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


def export(
    out: Annotated[Path, Flag("runs.csv or runs.parquet.")],
    experiment: Annotated[str | None, typer.Argument(help="Default: all experiments.", show_default=False)] = None,
    curves: Annotated[bool, Flag("A row for each epoch of each run.")] = False,
    store: StoreAddress = None,
) -> None:
    """Write the stored runs as a table, a row a run."""
    table = truthgap.export(out, experiment, store=store, curves=curves)
    say(f"Wrote {len(table):,} rows to {out}")


def list_names(store: StoreAddress = None) -> None:
    """List the built-in recipes, suites, configs, studies and downloads, and the store's experiments."""
    from truthgap.store.export import count_runs

    sections = {heading: describe_builtin(folder) for heading, folder in _BUILTIN_FOLDERS.items()}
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


def report(
    out: Annotated[Path, Flag("The HTML file to write.")] = Path("report.html"),
    claims: Annotated[Path | None, Flag("Also write the table of claims, as .csv or .md.")] = None,
    store: StoreAddress = None,
    data: Mirror = None,
    offline: Offline = False,
) -> None:
    """Write one self-contained page: your results, the papers' claims, and the details."""
    from truthgap.report.claims import tally

    table = truthgap.write_report(out, claims=claims, store=store, data=data, offline=offline, progress=say)
    main = table.drop_duplicates("main_claim")["main_verdict"]
    stdout.print(f"Wrote {out}. Of the papers' {len(main)} main claims: {tally(main)}.", soft_wrap=True)
