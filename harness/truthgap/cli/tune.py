"""`truthgap tune`."""

from typing import Annotated, Any

import typer

from truthgap.cli import options
from truthgap.cli.fallback import or_bundled
from truthgap.cli.printing import print_json, print_result, say, stdout
from truthgap.cli.sweep import exit_if_failed, print_ui_hint

app = typer.Typer()


@app.command()
def tune(
    config: options.Config,
    trials: Annotated[int | None, typer.Option(help="The total to reach; a larger one extends a search.")] = None,
    sampler: Annotated[str | None, typer.Option(help="tpe, random or grid.")] = None,
    objective: Annotated[str | None, typer.Option(help="noisy_val, or oracle for true validation labels.")] = None,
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
    """Search the settings of one recipe or several with Optuna, and check the best on fresh seeds."""
    from truthgap.cli.progress import progress_bar
    from truthgap.sweeps.search import tune as tuning

    flags: dict[str, Any] = {"name": name, "seeds": seeds, "epochs": epochs, "trials": trials, "sampler": sampler}
    flags |= {"header": header, "guess": guess, "sheet": sheet, "decimal": decimal, "day_first": day_first}
    fields = tuning.SearchConfig.model_fields
    changes = options.config_changes(
        fields, settings, datasets, label, models, noise_types, rates, objective=objective, **flags
    )
    changes |= {"workers": workers, "device": device, "scheduler": scheduler, "memory_mb": memory, "engine": engine}
    with progress_bar() as observer:
        result = or_bundled(
            tuning.tune, config, store=store, data=data, offline=offline, dry_run=dry_run, observer=observer, **changes
        )
    if as_json:
        print_json(result.values)
    elif dry_run:
        stdout.print("The config and its data are in order.")
    else:
        for study, outcome in result.studies.items():
            print_result(f"Search {study}", outcome)
        stdout.print()
        print_ui_hint(store)
    for path in result.recipe_files.values():
        say(f"Best settings, as a recipe: {path}")
    if result.journal:
        say(f"Optuna's journal: {result.journal}")
    exit_if_failed(result.failures)
