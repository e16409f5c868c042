"""`truthgap analyze STUDY`: a command for each YAML file of `analyses/`, with any flags that `cli/studies` gives it."""

from importlib import import_module
from importlib.util import find_spec

import typer

from truthgap.base.config import BUILTIN, builtin_names, read_yaml
from truthgap.cli.studies.plain import command_for

app = typer.Typer(help="Run a study, print its results and store them.", no_args_is_help=True)
for _study in builtin_names("analyses"):
    if find_spec(_module := f"truthgap.cli.studies.{_study}"):
        app.command(_study)(import_module(_module).command)
    else:
        app.command(_study, help=read_yaml(BUILTIN / "analyses" / f"{_study}.yaml")["title"])(command_for(_study))
