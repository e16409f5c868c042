"""The leaderboard's results that the package carries, keyed by run hash, and the check that they hold here too."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from truthgap.base.errors import Note, UserError, counted, setting
from truthgap.base.hashing import digest
from truthgap.base.io import atomic_path
from truthgap.models.recipes import missing_extra
from truthgap.sweeps.hardware import describe_machine
from truthgap.sweeps.plan import Run

FILE = Path(__file__).with_name("published.parquet")
_ABOUT_KEY = b"truthgap"
# What a leaderboard reads of a run. One that diverged has only its time.
RESULTS = (
    *("noisy_val_acc_best", "best_epoch", "test_acc_best", "collapsed_best", "test_acc"),
    *("noisy_val_balanced_acc_best", "balanced_best_epoch", "test_balanced_acc_best"),
    *("aug_norm", "matched_aug_norm", "cpu_seconds"),
)

Results = Mapping[str, float]


@dataclass(frozen=True)
class Published:
    results: Mapping[str, Results] = field(default_factory=dict)  # by run hash
    about: Mapping[str, Any] = field(default_factory=dict)  # `machine`, `date`, and the `datasets` that were ranked

    @classmethod
    def read(cls) -> Self:
        table = pq.read_table(FILE)
        results = {
            row.pop("hash"): {name: value for name, value in row.items() if value is not None}
            for row in table.to_pylist()
        }
        return cls(results, json.loads(table.schema.metadata[_ABOUT_KEY]))

    def write(self) -> None:
        frame = pd.DataFrame.from_dict(dict(self.results), orient="index").reindex(columns=RESULTS)
        table = pa.Table.from_pandas(frame.rename_axis("hash").reset_index(), preserve_index=False)
        with atomic_path(FILE) as partial:
            pq.write_table(
                table.replace_schema_metadata({_ABOUT_KEY: json.dumps(self.about)}), partial, compression="zstd"
            )

    @property
    def origin(self) -> str:
        return f"measured on {self.about['date']} on {self.about['machine']}"


# --- Before published results are used, a sample of them is trained again.

_MAX_GROUPS = 8
_SAMPLED_SHARE = 0.1
_MAX_GROUP_SECONDS = 3.0
_COMPARED = ("noisy_val_acc_best", "test_acc_best", "test_acc")
# Of the mean difference in those accuracies. docs/leaderboard.md says how far rounding alone moves it.
_MAX_DIFFERENCE_IN_GROUP, _MAX_DIFFERENCE_IN_SAMPLE = 0.05, 0.015


def draw_sample(runs: Sequence[Run], published: Published) -> list[list[Run]]:
    """Groups of published runs, each one setting of a recipe on one dataset, which trains together as it did then.

    The draw depends on the machine and its libraries, so a second leaderboard finds its sample in the store.
    """
    groups = defaultdict(list)
    for run in runs:
        if run.hash in published.results and not missing_extra(run.recipe.settings.get("estimator", "")):
            groups[run.dataset, run.recipe.variant].append(run)
    # `majority` would agree whatever had changed.
    telling = [key for key, group in groups.items() if group[0].recipe.settings.get("estimator") != "majority"]
    machine = describe_machine()

    def order(key: tuple[str, str]) -> tuple[bool, str]:
        seconds = sum(published.results[run.hash]["cpu_seconds"] for run in groups[key])
        return seconds > _MAX_GROUP_SECONDS, digest(machine, key)

    count = min(_MAX_GROUPS, max(1, round(_SAMPLED_SHARE * len(telling))))
    return [groups[key] for key in sorted(telling, key=order)[:count]]


class Agreement(NamedTuple):
    """Of a sample that was trained again, with its published results."""

    difference: float  # in accuracy, on average
    speed: float  # its time here, over the published one


def check_sample(sample: Sequence[Sequence[Run]], retrained: Mapping[str, Results], published: Published) -> Agreement:
    """Refuse published results that this machine does not repeat."""
    differences, ratios = {}, []
    for group in sample:
        pairs = [(retrained.get(run.hash, {}), published.results[run.hash]) for run in group]
        # A run that failed has no accuracies, and counts with 0.
        gaps = [abs(here.get(name, 0) - there.get(name, 0)) for here, there in pairs for name in _COMPARED]
        differences[f"{group[0].recipe.variant} on {group[0].dataset}"] = fmean(gaps)
        if all("cpu_seconds" in here for here, _ in pairs):
            seconds_here, seconds_there = (
                sum(each["cpu_seconds"] for each in side) for side in zip(*pairs, strict=True)
            )
            ratios.append(seconds_here / seconds_there)
    mean, n_runs = fmean(differences.values()) if sample else 0.0, sum(map(len, sample))
    worst = max(differences, key=differences.__getitem__, default="")
    is_whole = len(sample) == _MAX_GROUPS  # fewer groups have too unsteady a mean
    if differences.get(worst, 0) > _MAX_DIFFERENCE_IN_GROUP or (is_whole and mean > _MAX_DIFFERENCE_IN_SAMPLE):
        raise UserError(
            f"The published results ({published.origin}) do not hold on {describe_machine()}. In a sample of "
            f"{counted(n_runs, 'run')} trained again, accuracies differ by {mean:.3f} on average, and by "
            f"{differences[worst]:.3f} for {worst}: more than processors do. Shipped code or a library may have "
            f"changed. Give {setting('retrain')} to train every run here.",
            "published_differs",
            worst=worst,
        )
    return Agreement(mean, median(ratios) if ratios else 1.0)


def take_published(
    runs: Sequence[Run], retrained: Mapping[str, Results], sample: Sequence[Sequence[Run]], published: Published
) -> tuple[dict[str, Results], Note]:
    """The published results of these runs by hash, once the sample agrees; and a note on where they are from."""
    difference, speed = check_sample(sample, retrained, published)
    taken: dict[str, Results] = {}
    for run in runs:
        results = published.results[run.hash]
        taken[run.hash] = {**results, "cpu_seconds": results["cpu_seconds"] * speed}
    sentence = (
        f"Published results stand for {counted(len(taken), 'run')}: they were {published.origin}. A sample of "
        f"{counted(sum(map(len, sample)), 'run')}, trained again here, differs from them by {difference:.4f} in "
        f"accuracy on average. It took {speed:.2f} times as long, and the published CPU times are scaled by that."
    )
    return taken, Note(sentence, "published", difference=difference, speed=speed)
