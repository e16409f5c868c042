"""`truthgap sweep`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from truthgap.base.errors import counted
from truthgap.cli import options
from truthgap.cli.printing import print_frame, stderr, stdout, unsaid

if TYPE_CHECKING:
    from truthgap.sweeps.sweep import SweepResult

app = typer.Typer()


@app.command()
def sweep(
    config: options.Config,
    name: options.Name = None,
    datasets: options.Datasets = None,
    label: options.Label = None,
    guess: options.Guess = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    decimal: options.DecimalMark = None,
    day_first: options.DayFirst = None,
    models: options.Models = None,
    noise_types: options.NoiseTypes = None,
    rates: options.Rates = None,
    seeds: options.Seeds = None,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
    save_models: Annotated[bool, typer.Option("--save-models", help="Keep weights and predictions.")] = False,
    dry_run: options.DryRun = False,
    workers: options.Workers = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    memory: options.Memory = None,
    engine: options.Engine = None,
    store: options.Store = None,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """Train every recipe on every dataset, noise and seed of a config, and track the runs in MLflow."""
    from truthgap.cli.fallback import or_bundled
    from truthgap.cli.progress import progress_bar
    from truthgap.sweeps import sweep as sweeping

    flags = {"name": name, "seeds": seeds, "epochs": epochs, "save_models": save_models or None}
    flags |= {"header": header, "guess": guess, "sheet": sheet, "decimal": decimal, "day_first": day_first}
    fields = sweeping.SweepConfig.model_fields
    changes = options.config_changes(fields, settings, datasets, label, models, noise_types, rates, **flags)
    with progress_bar() as observer:
        result = or_bundled(
            sweeping.sweep,
            config,
            store=store,
            data=data,
            offline=offline,
            workers=workers,
            device=device,
            scheduler=scheduler,
            memory_mb=memory,
            engine=engine,
            dry_run=dry_run,
            observer=observer,
            **changes,
        )
    if dry_run:
        planned = "1 run is" if result.n_planned == 1 else f"{result.n_planned:,} runs are"
        stdout.print(f"{result.experiment}: {planned} planned.")
    else:
        _print_result(result)
        print_ui_hint(store)
    exit_if_failed(result.failures)


def print_ui_hint(store: str | None) -> None:
    if store and "://" in store:  # it may hold a password
        stdout.print("To see the runs: `truthgap ui`, with the same --store.")
    else:
        stdout.print(
            f"To see the runs: {f'truthgap ui --store {shlex.quote(store)}' if store else 'make ui (or truthgap ui)'}",
            soft_wrap=True,
        )


def exit_if_failed(failures: dict[str, str]) -> None:
    from truthgap.sweeps.plan import describe_failures

    if failures:
        stderr.print(f"Failed: {describe_failures(failures)}", style="red", soft_wrap=True)
        raise typer.Exit(1)


def _print_result(result: "SweepResult") -> None:
    from truthgap.results.comparison import CONDITION, condition_name, describe_basis, legend, readable

    if len(comparison := result.comparison):
        for condition, rows in comparison.groupby(CONDITION):
            table = rows.drop(columns=[*CONDITION, "datasets"] if rows["complete"].all() else CONDITION)
            print_frame(readable(table), f"{condition_name(*condition)}: {describe_basis(rows)}")
    for note in (*(legend(comparison) if len(comparison) else ()), *unsaid(result.notes)):
        stdout.print(note, style="dim")
    runs = counted(len(result.runs), "run")
    stdout.print(f'Experiment "{result.experiment}": {runs}, {result.n_trained:,} of them trained now.')
