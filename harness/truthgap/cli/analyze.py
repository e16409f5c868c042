"""`truthgap analyze STUDY`: one command for each module of `cli/studies`."""

from importlib import import_module
from pkgutil import iter_modules

import typer

from truthgap.cli import studies

app = typer.Typer(help="Run a study, print its results and store them.", no_args_is_help=True)
for _module in iter_modules(studies.__path__):
    app.command(_module.name)(import_module(f"{studies.__name__}.{_module.name}").command)
