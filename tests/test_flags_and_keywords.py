"""The command line and Python take the same arguments."""

import inspect
from functools import partial

import pytest
import typer
from refusals import refused

import truthgap
from truthgap.base.config import builtin_names
from truthgap.cli import make_app

# Each command's function, and what it is called with.
FUNCTIONS = {
    "sweep": partial(truthgap.sweep, "bundled"),
    "tune": partial(truthgap.tune, "alpha"),
    "leaderboard": partial(truthgap.leaderboard, "leaderboard"),
    "audit": partial(truthgap.audit, "absent.csv"),
    "predict": partial(truthgap.predict, "absent", "absent.csv"),
    "export": partial(truthgap.export),
    "report": partial(truthgap.write_report),
    "power": partial(truthgap.power),
    "task": partial(truthgap.task_server, "absent"),
    **{f"analyze {study}": partial(truthgap.analyze, study, simulated=True) for study in builtin_names("analyses")},
}
# Python returns what --json prints, and takes the others as `settings` and as the first argument.
OF_THE_TERMINAL = {"json", "set", "out"}


def keywords_of(command):
    found = typer.main.get_command(make_app())
    for word in command.split():
        found = found.commands[word]
    flags = [parameter.opts[0] for parameter in found.params if parameter.opts[0].startswith("--")]
    return {flag.removeprefix("--").replace("-", "_") for flag in flags}


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("command", FUNCTIONS)
def test_every_flag_is_a_keyword(command):
    function, keywords = FUNCTIONS[command], keywords_of(command)
    assert keywords
    for keyword in keywords - set(inspect.signature(function).parameters) - OF_THE_TERMINAL:
        # No setting takes this value, so the refusal shows whether the keyword reached one.
        with pytest.raises(truthgap.UserError) as raised:
            function(**{keyword: [[object()]]})
        assert raised.value.code != "unknown_setting", keyword


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("command", sorted(FUNCTIONS.keys() - {"export", "report"}))
def test_a_keyword_that_is_no_flag_is_refused(command):
    with refused("unknown_setting"):
        FUNCTIONS[command](no_such_flag=1)
