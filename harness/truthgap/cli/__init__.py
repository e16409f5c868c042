"""The command line: it parses and prints, nothing else. A command imports what it needs when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Annotated

import typer

import truthgap
from truthgap.base.config import Config, builtin_names
from truthgap.base.errors import UserError
from truthgap.cli import audit, data, power, store, studies, training
from truthgap.cli.flags import with_flags
from truthgap.cli.printing import stderr

_OF_RUNS = ("sweeps.config:TableSettings", "sweeps.config:RunSettings")
# Each command's function, and the configs whose flags it has too. Those are imported only for the command that runs.
COMMANDS: dict[str, tuple[Callable[..., None], tuple[str, ...]]] = {
    "sweep": (training.sweep, ("sweeps.config:SweepConfig", *_OF_RUNS)),
    "tune": (training.tune, ("sweeps.config:SearchConfig", *_OF_RUNS)),
    "leaderboard": (training.leaderboard, ("sweeps.config:LeaderboardConfig", *_OF_RUNS)),
    "ui": (store.ui, ()),
    "export": (store.export, ()),
    "list": (store.list_names, ()),
    "report": (store.report, ()),
    "audit": (audit.audit, ("audit.settings:AuditSettings",)),
    "predict": (audit.predict, ("tables:TableOptions",)),
    "power": (power.power, ("analyses.reversal.power:PowerSettings",)),
    "task": (data.task, ("task:Design",)),
}


def make_app(arguments: Sequence[str] | None = None) -> typer.Typer:
    """All commands. Given the `arguments`, only the command that they name gets the flags of its configs."""

    def is_named(*words: str) -> bool:
        return arguments is None or tuple(arguments[: len(words)]) == words

    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for name, (function, configs) in COMMANDS.items():
        app.command(name)(with_flags(function, _imported(configs) if is_named(name) else ()))

    analyze = typer.Typer(help="Run a study, print its results and store them.", no_args_is_help=True)
    for study in builtin_names("analyses"):
        settings = [studies.get_settings(study)] if is_named("analyze", study) else []
        analyze.command(study)(with_flags(studies.make_command(study), settings))
    app.add_typer(analyze, name="analyze")

    downloads = typer.Typer(help="Get public data.", no_args_is_help=True)
    downloads.command("fetch")(with_flags(data.fetch))
    app.add_typer(downloads, name="data")
    return app


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake is one message, and exit status 2."""
    gc.set_threshold(20_000)  # at the default, collecting takes a second of the time that torch needs to load
    atexit.register(gc.freeze)  # and Python's last collection takes another, to free what the exit frees anyway
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows would take one without "ρ"
    try:
        typer.main.get_command(make_app(sys.argv[1:]))(prog_name="truthgap")
    except (UserError, OSError) as error:
        stderr.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(2)
    except MemoryError:
        stderr.print("Error: This machine ran out of memory. Use a part of the data, or fewer workers.", style="red")
        sys.exit(2)


def _imported(references: Sequence[str]) -> Iterator[type[Config]]:
    for reference in references:
        module, _, name = reference.partition(":")
        yield getattr(import_module(f"truthgap.{module}"), name)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"truthgap {truthgap.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Measure how far a learner follows noisy feedback instead of the truth."""
