"""`truthgap task`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from truthgap.cli.options import given
from truthgap.cli.printing import say, stdout

app = typer.Typer()


@app.command()
def task(
    out: Annotated[Path, Option(help="The folder for the recordings; new sessions are added.")] = Path("recordings"),
    port: Annotated[int, Option(help="The port on 127.0.0.1; 0 takes a free one.")] = 8750,
    observations: Annotated[int | None, Option(help="Observations a session, if not the paper's 75.")] = None,
    interval: Annotated[float | None, Option(help="Seconds between observations, if not the paper's 1.5.")] = None,
    seed: Annotated[int | None, Option(help="Draw another pool of sequences.")] = None,
) -> None:
    """Serve the two change-point tasks for a person to play in a browser."""
    from truthgap.base.config import validate
    from truthgap.task import Design, task_server

    design = validate(Design, given(observations=observations, interval=interval, seed=seed), "task")
    server = task_server(out, port=port, design=design, progress=say)
    stdout.print(f"Open http://{server.host}:{server.port}/ to play. Ctrl-C stops the server.", soft_wrap=True)
    say("The first page links to the experimenter's list of sessions.")
    say(f"To analyse the sessions: truthgap analyze changepoint {shlex.quote(str(out))}")
    server.serve_forever()
