"""A sweep's way into a store of any kind, and back."""

from toys import config

import truthgap
from truthgap.store.connection import Store


def sweep_and_read_back(location):
    """All that a sweep does with its store. Returns the curves."""
    assert truthgap.sweep(config(save_models=True), store=location).n_trained == 2
    store = Store(location)
    unfinished = store.client.create_run(store.experiment("toy"), start_time=1, tags={"truthgap.kind": "run"})
    assert truthgap.sweep(config(seeds=3), store=location).n_trained == 1
    assert store.client.get_run(unfinished.info.run_id).info.lifecycle_stage == "deleted"
    assert truthgap.sweep(config(name="copy"), store=location).n_trained == 0
    curves = truthgap.load_runs("toy", store=location, curves=True)
    assert len(truthgap.load_model(curves["run_id"][0], store=location).predictions) == 150
    history = store.client.get_metric_history(curves["run_id"][0], "gap")
    assert [point.value for point in sorted(history, key=lambda point: point.step)] == curves["gap"][:4].tolist()
    return curves.drop(columns="run_id")
