"""`truthgap report`."""

from pathlib import Path
from typing import Annotated

import typer

from truthgap.cli import options
from truthgap.cli.printing import say, stdout

app = typer.Typer()


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    claims: Annotated[Path | None, typer.Option(help="Also write the table of claims, as .csv or .md.")] = None,
    store: options.Store = None,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """Write one self-contained page: findings, published claims, studies and experiments."""
    from truthgap.report.writing import write_report

    table = write_report(out, claims=claims, store=store, data=data, offline=offline, progress=say)
    counts = ", ".join(f"{verdict}: {count}" for verdict, count in table["verdict"].value_counts().items())
    stdout.print(f"Wrote {out}. Claims {counts}.", soft_wrap=True)
