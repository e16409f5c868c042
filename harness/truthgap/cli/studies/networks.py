"""`truthgap analyze networks`."""

from typing import Annotated

from typer import Argument, Option

from truthgap.cli import options
from truthgap.cli.studies import run_study


def command(
    experiment: Annotated[
        str | None, Argument(help="An experiment, or a store. Default: the paper's designs, else the latest.")
    ] = None,
    part: Annotated[
        int | None, Option(help="Of an experiment whose runs differ in length or data. Default: 1.")
    ] = None,
    train_metric: Annotated[str | None, Option(help="For runs of other code. Default: train_acc.")] = None,
    val_metric: Annotated[str | None, Option(help="For runs of other code. Default: val_acc.")] = None,
    as_json: options.Json = False,
    out: options.Export = None,
    settings: options.Settings = None,
    simulated: options.Simulated = False,
    store: options.Store = None,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """The gap in the stored runs of networks, truthgap's own or those of other code."""
    chosen = options.parse_settings(settings, part=part, train_metric=train_metric, val_metric=val_metric)
    run_study(
        "networks",
        experiment,
        as_json=as_json,
        out=out,
        settings=chosen,
        simulated=simulated,
        store=store,
        data=data,
        offline=offline,
    )
