"""What the messages of the networks study advise."""

from functools import partial

import pytest
from advice import follow
from planted_runs import grid

import truthgap
from truthgap.analyses.networks.data import get_part
from truthgap.store.selection import select


def test_the_part_that_is_offered_holds_the_runs_that_were_kept_apart():
    runs = [run for epochs in (50, 20) for run in grid(lambda *_: 0.5, ["dense"], ["a", "b"], epochs=epochs)]

    def run(part=1):
        return get_part(None, "planted", select(runs, []), int(part))

    assert {*run().runs.epochs, *follow(run, "data.get_part:part#2").runs.epochs} == {50, 20}


@pytest.mark.usefixtures("no_figures")
def test_a_metric_that_no_run_has_is_changed_as_advised(store):
    run = store.client.create_run(store.experiment("theirs")).info.run_id
    for name, value in (("fit", 0.75), ("held", 0.5)):
        store.client.log_metric(run, name, value)
    store.client.set_terminated(run)
    given, answers = {"train_metric": "fitt", "val_metric": "held"}, {"train_metric": "fit"}
    result = follow(partial(truthgap.analyze, "networks", "theirs"), "analysis.foreign_gaps:*", given, answers)
    assert result.values["aug_norm"] == 0.25
