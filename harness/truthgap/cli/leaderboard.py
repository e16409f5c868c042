"""`truthgap leaderboard`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from truthgap.cli import options
from truthgap.cli.flags import in_flags
from truthgap.cli.printing import print_frame, print_json, say, stdout, unsaid
from truthgap.cli.sweep import exit_if_failed

app = typer.Typer()


@app.command()
def leaderboard(
    config: Annotated[str, typer.Argument(help="leaderboard, leaderboard_cluster or a YAML file.")] = "leaderboard",
    add: Annotated[list[str] | None, typer.Option(help="A recipe file that joins the others; may be repeated.")] = None,
    budget: Annotated[int | None, typer.Option(help="The number of settings that each recipe gets.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the page and tables. Default: leaderboards/NAME in the store.")
    ] = None,
    as_json: options.Json = False,
    name: options.Name = None,
    datasets: options.Datasets = None,
    label: options.Label = None,
    header: options.Header = None,
    guess: options.Guess = None,
    sheet: options.Sheet = None,
    decimal: options.DecimalMark = None,
    day_first: options.DayFirst = None,
    models: options.Models = None,
    noise_types: options.NoiseTypes = None,
    rates: options.Rates = None,
    seeds: options.Seeds = None,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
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
    """Rank recipes for noisy labels on equal terms. Stop it at any time: the same command continues."""
    from truthgap.cli.progress import progress_bar
    from truthgap.sweeps.leaderboard import run

    flags: dict[str, Any] = {"name": name, "seeds": seeds, "epochs": epochs, "budget": budget}
    flags |= {"header": header, "guess": guess, "sheet": sheet, "decimal": decimal, "day_first": day_first}
    fields = run.LeaderboardConfig.model_fields
    changes = options.config_changes(
        fields, settings, datasets, label, models, noise_types, rates, add=options.items(add), **flags
    )
    changes |= {"workers": workers, "device": device, "scheduler": scheduler, "memory_mb": memory, "engine": engine}
    with progress_bar() as observer:
        result = run.leaderboard(
            config, out=out, store=store, data=data, offline=offline, dry_run=dry_run, observer=observer, **changes
        )
    if as_json:
        print_json(result.values)
    elif result.study is None:
        stdout.print("Planned: {n_runs:,} runs. Recipes: {n_recipes}. Datasets: {n_datasets}.".format(**result.values))
    else:
        for table in filter(None, map(result.study.tables.get, ("overview", "failures"))):
            print_frame(table.frame, table.caption)
        for note in unsaid(result.study.notes):
            stdout.print(in_flags(f"Note: {note}"), style="dim")
        for finding in result.study.findings:
            stdout.print(f"\n{finding}")
    if result.page:
        say(f"\nThe page, with tables in Markdown and LaTeX beside it: {result.page}")
    exit_if_failed(result.failures)
