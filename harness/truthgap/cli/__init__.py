"""The command line: it parses and prints, nothing else. Commands import what they need when they run."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import truthgap
from truthgap.base.errors import UserError
from truthgap.cli import analyze, audit, data, leaderboard, report, runs, sweep, task, tune
from truthgap.cli.flags import in_flags, remember_flags
from truthgap.cli.printing import stderr

app = typer.Typer(
    help="Measure how far a learner follows noisy feedback instead of the truth.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(sweep.app)
app.add_typer(tune.app)
app.add_typer(leaderboard.app)
app.add_typer(runs.app)
app.add_typer(analyze.app, name="analyze")
app.add_typer(report.app)
app.add_typer(data.app, name="data")
app.add_typer(audit.app)
app.add_typer(task.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"truthgap {truthgap.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(20_000)  # at the default, collecting takes a second of the time that torch needs to load
    atexit.register(gc.freeze)  # and Python's last collection takes another, to free what the exit frees anyway
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows would take one without "ρ"
    command = typer.main.get_command(app)
    remember_flags(command, sys.argv[1:])
    try:
        command(prog_name="truthgap")
    except (UserError, OSError) as error:
        stderr.print(in_flags(f"Error: {error}"), style="red", soft_wrap=True)
        sys.exit(2)
    except MemoryError:
        stderr.print("Error: This machine ran out of memory. Use a part of the data, or fewer workers.", style="red")
        sys.exit(2)
