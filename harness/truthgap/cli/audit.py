"""`truthgap audit`."""

import typer

app = typer.Typer()
