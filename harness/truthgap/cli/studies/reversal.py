"""`truthgap analyze reversal`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from truthgap.cli import options
from truthgap.cli.options import given, parse_settings
from truthgap.cli.studies import run_study
from truthgap.errors import UserError


def column(meaning: str) -> Any:
    return Option(help=meaning, metavar="COLUMN", rich_help_panel="Columns, if not named as the flag")


def _code(meaning: str, metavar: str = "CODE") -> Any:
    return Option(help=f"{meaning}; may be repeated.", metavar=metavar, rich_help_panel="Codes, if they are ambiguous")


# How a table of trials is laid out; the drug study takes these flags too.
Subject = Annotated[str | None, column("Who did the trial.")]
Trial = Annotated[str | None, column("The trial's number, by which rows are sorted.")]
Choice = Annotated[str | None, column("The option chosen.")]
Best = Annotated[str | None, column("The option most likely to pay.")]
Correct = Annotated[str | None, column("Whether the choice was the best option; stands in for --best.")]
Reward = Annotated[str | None, column("The outcome.")]
Rewarded = Annotated[list[str] | None, _code("The outcome that is a reward")]
CorrectCode = Annotated[list[str] | None, _code("What marks a correct choice in --correct")]
Missed = Annotated[list[str] | None, _code("The choice that marks a missed trial")]
SameOption = Annotated[list[str] | None, _code("A choice, and the same option's code in --best", "CHOICE=BEST")]
Mapping = Annotated[str | None, Option(help="A YAML file with the columns and codes, or a shipped one's name.")]
FileOrder = Annotated[bool, Option("--file-order", help="Take rows as they stand, whatever a trial column says.")]


def same_options(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise UserError(f'--option takes CHOICE=BEST, such as L=left, not "{pair}".')
    return dict(pair.split("=", 1) for pair in pairs or [])


def command(
    path: Annotated[
        Path | None, Argument(help="A table of trials, or a folder of them. Default: the public data at hand.")
    ] = None,
    subject: Subject = None,
    choice: Choice = None,
    best: Best = None,
    correct: Correct = None,
    reward: Reward = None,
    trial: Trial = None,
    session: Annotated[str | None, column("The sitting; nothing is smoothed or learnt across two.")] = None,
    age: Annotated[str | None, column("Age in years.")] = None,
    rewarded: Rewarded = None,
    correct_code: CorrectCode = None,
    missed: Missed = None,
    option: SameOption = None,
    mapping: Mapping = None,
    file_order: FileOrder = False,
    sheet: options.Sheet = None,
    decimal: options.DecimalMark = None,
    as_json: options.Json = False,
    out: options.Export = None,
    assignments: options.Settings = None,
    simulated: options.Simulated = False,
    store: options.Store = None,
    data: options.Data = None,
    offline: options.Offline = False,
) -> None:
    """The gap in people's choices around reversals, with its nulls and fitted learning models."""
    settings = parse_settings(
        assignments,
        columns=given(
            subject=subject,
            choice=choice,
            best=best,
            correct=correct,
            reward=reward,
            trial=trial,
            session=session,
            age=age,
        ),
        codes=given(rewarded=rewarded, correct=correct_code, missed=missed, options=same_options(option)),
        table=given(sheet=sheet, decimal=decimal),
        mapping=mapping,
        file_order=file_order or None,
    )
    run_study(
        "reversal",
        path,
        as_json=as_json,
        out=out,
        settings=settings,
        simulated=simulated,
        store=store,
        data=data,
        offline=offline,
    )
