"""`truthgap data`."""

import typer

app = typer.Typer(help="Get public data.", no_args_is_help=True)
