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
    """Write one self-contained page: your results, the papers' claims, and the details."""
    from truthgap.report.claims import tally
    from truthgap.report.write import write_report

    table = write_report(out, claims=claims, store=store, data=data, offline=offline, progress=say)
    main = table.drop_duplicates("main_claim")["main_verdict"]
    stdout.print(f"Wrote {out}. Of the papers' {len(main)} main claims: {tally(main)}.", soft_wrap=True)
