"""`truthgap task`."""

import typer

app = typer.Typer()
