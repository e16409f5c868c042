"""The commands that train: `sweep`, `tune` and `leaderboard`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

import truthgap
from truthgap.base.errors import counted
from truthgap.base.settings import Flag
from truthgap.cli.flags import Changes, Json
from truthgap.cli.printing import print_frame, print_json, print_result, progress_bar, say, stderr, stdout, unsaid

if TYPE_CHECKING:
    from truthgap.sweeps.sweep import SweepResult

ConfigName = Annotated[str, typer.Argument(help="A built-in config (see `truthgap list`) or a YAML file.")]
# The configs that a new user runs first, and the experiment that takes the place of each where OpenML is out of reach.
FIRST_RUNS = {"methods": "bundled", "alpha": "alpha_bundled"}
# In a narrower terminal, these columns of a sweep's table make a second one.
_WHOLE_TABLE_WIDTH = 100
_OF_MEMORISATION = ["AUG norm", "T*", "memorised", "lost"]
Result = TypeVar("Result")


def sweep(config: ConfigName, settings: Changes = None, **flags: Any) -> None:
    """Train every recipe on every dataset, noise and seed of a config, and track the runs in MLflow."""
    with progress_bar() as progress:
        result = _or_on_bundled_data(truthgap.sweep, config, settings=settings, progress=progress, **flags)
    if flags.get("dry_run"):
        planned = "1 run is" if result.n_planned == 1 else f"{result.n_planned:,} runs are"
        stdout.print(f"{result.experiment}: {planned} planned.")
    else:
        _print_sweep(result)
        _print_ui_hint(flags.get("store"))
    _exit_if_failed(result.failures)


def tune(config: ConfigName, as_json: Json = False, settings: Changes = None, **flags: Any) -> None:
    """Search the settings of one recipe or several with Optuna, and check the best on fresh seeds."""
    with progress_bar() as progress:
        result = _or_on_bundled_data(truthgap.tune, config, settings=settings, progress=progress, **flags)
    if as_json:
        print_json(result.values)
    elif flags.get("dry_run"):
        stdout.print("The config and its data are in order.")
    else:
        for study, outcome in result.studies.items():
            print_result(f"Search {study}", outcome)
        stdout.print()
        _print_ui_hint(flags.get("store"))
    for path in result.recipe_files.values():
        say(f"Best settings, as a recipe: {path}")
    if result.journal:
        say(f"Optuna's journal: {result.journal}")
    _exit_if_failed(result.failures)


def leaderboard(
    config: Annotated[str, typer.Argument(help="leaderboard, leaderboard_cluster or a YAML file.")] = "leaderboard",
    out: Annotated[
        Path | None, Flag("A folder for the page and tables. Default: leaderboards/NAME in the store.")
    ] = None,
    as_json: Json = False,
    settings: Changes = None,
    **flags: Any,
) -> None:
    """Rank recipes for noisy labels on equal terms. Stop it at any time: the same command continues."""
    with progress_bar() as progress:
        result = truthgap.leaderboard(config, out=out, settings=settings, progress=progress, **flags)
    if as_json:
        print_json(result.values)
    elif result.study is None:
        planned = "Planned: {n_runs:,} runs. Published: {n_published:,}. Recipes: {n_recipes}. Datasets: {n_datasets}."
        stdout.print(planned.format(**result.values))
    else:
        for table in filter(None, map(result.study.tables.get, ("overview", "failures"))):
            print_frame(table.frame, table.caption)
        for note in unsaid(result.study.notes):
            stdout.print(f"Note: {note}", style="dim")
        for finding in result.study.findings:
            stdout.print(f"\n{finding}")
    if result.page:
        say(f"\nThe page, with tables in Markdown and LaTeX beside it: {result.page}")
    _exit_if_failed(result.failures)


def _or_on_bundled_data(run: Callable[..., Result], config: str, **arguments: Any) -> Result:
    """A first sweep or search goes on with scikit-learn's datasets. A user's own choice of them is never replaced."""
    from truthgap.datasets.retry import Unavailable

    given = arguments | (arguments["settings"] or {})
    try:
        return run(config, **arguments)
    except Unavailable as error:
        if config not in FIRST_RUNS or "datasets" in given:
            raise
        cause = str(error)
    name = f"{given['name']}_bundled" if "name" in given else FIRST_RUNS[config]
    instead = f'using scikit-learn\'s four bundled datasets instead, in the experiment "{name}".'
    stderr.print(f"{cause}\nNeither OpenML nor a mirror is available: {instead}", style="yellow", soft_wrap=True)
    arguments["settings"] = (arguments["settings"] or {}) | {"datasets": ["bundled"], "name": name}
    return run(config, **arguments)


def _print_sweep(result: "SweepResult") -> None:
    from truthgap.results.comparison import CONDITION, condition_name, describe_basis, legend, readable

    comparison, notes = result.comparison, unsaid(result.notes)
    if len(comparison):
        for condition, rows in comparison.groupby(CONDITION):
            title = f"{condition_name(*condition)}: {describe_basis(rows)}"
            rows = rows.drop(columns=[*CONDITION, "val_acc", "has_gap", "above_dense_last"])
            table = readable(rows.drop(columns="datasets") if rows["complete"].all() else rows)
            if stdout.is_terminal and stdout.width < _WHOLE_TABLE_WIDTH:
                print_frame(table.drop(columns=_OF_MEMORISATION), title)
                print_frame(table[["recipe", *_OF_MEMORISATION]])
            else:
                print_frame(table, title)
        notes = [*legend(comparison), *notes]
    for note in notes:
        stdout.print(note, style="dim")
    runs = counted(len(result.runs), "run")
    stdout.print(f'Experiment "{result.experiment}": {runs}, {result.n_trained:,} of them trained now.')


def _print_ui_hint(store: str | None) -> None:
    if store is None:
        command = "make ui (or truthgap ui)"
    elif "://" in store:  # it may hold a password
        command = "`truthgap ui`, with the same --store."
    else:
        command = f"truthgap ui --store {shlex.quote(store)}"
    stdout.print(f"To see the runs: {command}", soft_wrap=True)


def _exit_if_failed(failures: dict[str, str]) -> None:
    from truthgap.sweeps.plan import describe_failures

    if failures:
        stderr.print(f"Failed: {describe_failures(failures)}", style="red", soft_wrap=True)
        raise typer.Exit(1)
