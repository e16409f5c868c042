"""What was left out or assumed when a dataset was read, kept as a tag of each experiment that has runs on it."""

import json
from collections.abc import Mapping, Sequence

from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH

from truthgap.store.connection import Store

_TAG = "truthgap.data_notes."


def record_data_notes(store: Store, experiment_id: str, notes: Mapping[str, Sequence[str]]) -> None:
    """`notes` are by the hash of each dataset's content."""
    stored = read_data_notes(store, experiment_id)
    for data_hash, own in notes.items():
        kept = list(own)
        while len(json.dumps(kept)) > MAX_EXPERIMENT_TAG_VAL_LENGTH - 100:  # those on rows come first
            kept.pop()
        if len(kept) < len(own):
            kept.append(f"{len(own) - len(kept):,} more notes are not stored. A dry run prints them.")
        if kept != stored.get(data_hash, []):
            with store.errors():
                store.client.set_experiment_tag(experiment_id, f"{_TAG}{data_hash}", json.dumps(kept))


def read_data_notes(store: Store, experiment_id: str) -> dict[str, list[str]]:
    with store.errors():
        tags = store.client.get_experiment(experiment_id).tags
    return {name.removeprefix(_TAG): json.loads(value) for name, value in tags.items() if name.startswith(_TAG)}
