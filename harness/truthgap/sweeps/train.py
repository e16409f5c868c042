"""Train one stack of runs, and return their records. This is a worker's job: it needs no store and no internet."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from truthgap import metrics
from truthgap.base.errors import describe_error
from truthgap.base.hashing import digest, generator
from truthgap.base.io import file_name
from truthgap.datasets.access import cache_folder
from truthgap.datasets.dataset import Dataset
from truthgap.datasets.noise import Noise, draw_labels, label_probabilities, mean_transition
from truthgap.datasets.tensors import ChannelScaling, ScaledTensors
from truthgap.models.checkpoint import Checkpoint
from truthgap.models.compiled.cache import kernels
from truthgap.models.fitted import Fitted
from truthgap.models.gap_callback import GapCallback
from truthgap.models.learner import Inputs, Learner, Member, State, make_rows
from truthgap.models.learners import build_learner, chosen_engine, engine_mode
from truthgap.models.mlflow_model import model_folders
from truthgap.models.noise_knowledge import NoiseKnowledge, estimate_noise
from truthgap.models.training import UNSCORED, BestEpoch, Scorer, Watched, fit, one_quiet_core, predicted_classes
from truthgap.models.user_code import isolated_random_state
from truthgap.results.record import HOLDS_ROWS_TAG, PREDICTIONS_FILES, Record
from truthgap.sweeps.hardware import versions
from truthgap.sweeps.plan import Run
from truthgap.tables.scaling import Scaling

# --- A dataset as one seed and one noise see it. Nothing here depends on the recipe, so comparisons are paired.


@dataclass(frozen=True)
class SplitRows:
    rows: NDArray[np.int64]
    features: Inputs
    true: NDArray[np.int64]

    @property
    def flat(self) -> NDArray[np.floating]:
        """Shape (rows, features), for images too."""
        return self.features.flat if isinstance(self.features, ScaledTensors) else self.features


class SeedView:
    """The split, scaled by its training rows."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.dataset = dataset
        self.names = (dataset.seed_name, seed)
        split = dataset.split(generator(*self.names, "split"))
        self.scaling: Scaling | ChannelScaling = (
            ChannelScaling.fit(dataset.tensors, split.train)
            if dataset.tensors
            else Scaling.fit(dataset.features[split.train], dataset.numeric, dataset.indicated)
        )
        self.train, self.val, self.test = (
            SplitRows(rows, self._scaled(rows), dataset.true[rows]) for rows in (split.train, split.val, split.test)
        )

    def _scaled(self, rows: NDArray[np.int64]) -> Inputs:
        if isinstance(self.scaling, Scaling):
            return self.scaling.apply(self.dataset.features[rows])
        assert self.dataset.tensors
        return ScaledTensors(self.dataset.tensors, rows, self.scaling)


class NoisyView:
    """Given labels for the training rows, and for the validation rows noised the same way."""

    def __init__(self, split: SeedView, noise: Noise) -> None:
        self.split = split
        train, val, dataset = split.train, split.val, split.dataset
        self._n_classes = len(dataset.classes)
        if noise.type == "natural":
            assert dataset.given is not None
            self.given, self.val_given = dataset.given[train.rows], dataset.given[val.rows]
            of_train = np.eye(self._n_classes)[self.given]
        else:
            true = np.concatenate([train.true, val.true])
            features = np.concatenate([train.flat, val.flat]) if noise.type == "instance" else np.empty((len(true), 0))
            probs = label_probabilities(noise, features, true, self._n_classes, generator(*split.names, "projection"))
            of_train, of_val = np.split(probs, [len(train.true)])
            self.given = draw_labels(of_train, train.true, generator(*split.names, "noise"))
            self.val_given = draw_labels(of_val, val.true, generator(*split.names, "validation noise"))
        rate = 1 - of_train[np.arange(len(train.true)), train.true].mean()
        self.told = NoiseKnowledge(round(float(rate), 12), mean_transition(of_train, train.true))

    @property
    def realised_rate(self) -> float:
        return float((self.given != self.split.train.true).mean())

    @cached_property
    def estimated(self) -> NoiseKnowledge:
        return estimate_noise(self.split.train.flat, self.given, self._n_classes)


# --- The files that the setting `save_models` keeps for a run.


def _model_files(learner: Learner, views: Sequence[NoisyView], best: Mapping[int, State]) -> list[dict[str, bytes]]:
    """For each member, with the learner as it now stands as the last epoch."""
    dataset = views[0].split.dataset
    models = [
        Fitted.of(member.recipe, len(dataset.classes), view.split.scaling, last=learner.state_of(i), best=best[i])
        for i, (member, view) in enumerate(zip(learner.members, views, strict=True))
    ]
    return model_folders(dataset, models)


def _prediction_files(learner: Learner, views: Sequence[NoisyView], device: str) -> list[bytes]:
    """For each member as it now stands, a Parquet table of all the dataset's rows."""
    parts = [(view.split.train, view.split.val, view.split.test) for view in views]
    probs = [learner.probabilities(make_rows([own[n].features for own in parts], device)) for n in range(3)]
    files = []
    for member, view in enumerate(views):
        dataset = view.split.dataset
        classes = np.array(dataset.classes, dtype=object)
        member_probs = np.concatenate([part[member] for part in probs]).T
        table = pd.DataFrame(
            {
                "row": dataset.rows[np.concatenate([part.rows for part in parts[member]])],
                "split": np.repeat(["train", "val", "test"], [len(part.rows) for part in parts[member]]),
                "true_label": classes[np.concatenate([part.true for part in parts[member]])],
                "given_label": [*classes[view.given], *classes[view.val_given], *[None] * len(view.split.test.rows)],
                "predicted_label": classes[member_probs.argmax(axis=0)],
                **{f"p_{name}": column for name, column in zip(classes, member_probs, strict=True)},
            }
        )
        # A test set of its own counts its rows from 0 again, so it comes last.
        order = np.lexsort((table["row"], (table["split"] == "test") & bool(dataset.n_test)))
        files.append(table.iloc[order].to_parquet(index=False))
    return files


# --- Training. `train_or_explain` is what a worker calls; `_records` trains one stack.

_MAX_KEPT_VALUES = 5_000_000
_METRIC_NAME = re.compile(r"\w[\w. -]{,99}(/\w[\w. -]{,40}){,3}")
# Beside a run's own results and settings: what other runs have, and the columns that tables of runs add.
_RESERVED_NAMES = {
    *("cpu_seconds", "realised_noise_rate", "estimated_noise_rate", "test_acc_max", "macs", "knows_noise"),
    *("learning_rate", "l2", "alpha", "status", "trial", "run_hash", "run_id", "hash", "step", "complete"),
}
_SECONDS_BETWEEN_CHECKPOINTS = 30  # on tables, where an epoch takes less time than writing one


class _Estimate(NamedTuple):
    noise: NoiseKnowledge
    seconds: float


# By the rows and labels. A forest costs more than the runs that it serves, and several stacks may ask for the same.
_estimates: dict[str, _Estimate] = {}


@dataclass(frozen=True)
class Trained:
    learner: Learner
    scorer: Scorer
    gaps: GapCallback
    best: BestEpoch  # by noisy validation
    balanced: BestEpoch  # by balanced accuracy on the same labels
    oracle: BestEpoch  # by true validation labels
    checkpoint: Checkpoint | None = None

    def predictions(self, features: Inputs) -> list[NDArray[np.floating]]:
        with one_quiet_core():
            return self.learner.probabilities(make_rows([features] * len(self.learner.members)))


def train_runs(
    dataset: Dataset, runs: Sequence[Run], device: str = "cpu", save_models: bool = False, engine: str | None = None
) -> list[Record]:
    """Train the runs as one stack for each path of the engine or, if the device's memory overflows, as two halves."""
    engine, device = chosen_engine(engine), "cpu" if runs[0].recipe.is_estimator else device
    engine = "torch" if dataset.tensors else engine
    paths = [engine_mode(run.recipe, engine) for run in runs]
    if len(runs) > 1 and not runs[0].recipe.is_estimator and (dataset.tensors or not runs[0].recipe.stacks_with_others):
        parts: list[Sequence[Run]] = [[run] for run in runs]
    elif len(set(paths)) == 1:
        try:
            return _records(dataset, runs, device, save_models, engine)
        except torch.OutOfMemoryError:
            if len(runs) == 1:
                raise
        torch.cuda.empty_cache()
        parts = [runs[: len(runs) // 2], runs[len(runs) // 2 :]]
    else:
        parts = [[run for run, own in zip(runs, paths, strict=True) if own == path] for path in dict.fromkeys(paths)]
    records = {each.hash: each for part in parts for each in train_runs(dataset, part, device, save_models, engine)}
    return [records[run.hash] for run in runs]


def train_or_explain(dataset: Dataset, runs: Sequence[Run], *how: Any) -> list[Record | str]:
    """Like `train_runs`, with the cause in place of each run that fails. Its stack-mates train again without it."""
    try:
        with isolated_random_state():
            return list(train_runs(dataset, runs, *how))
    except Exception as error:
        if len(runs) == 1:
            return [describe_error(error)]
    variants = dict.fromkeys(run.recipe.variant for run in runs)
    by_variant = [[run for run in runs if run.recipe.variant == variant] for variant in variants]
    outcomes: dict[str, Record | str] = {}
    for part in by_variant if len(by_variant) > 1 else [[run] for run in runs]:
        outcomes |= dict(zip((run.hash for run in part), train_or_explain(dataset, part, *how), strict=True))
    return [outcomes[run.hash] for run in runs]


def make_views(dataset: Dataset, runs: Sequence[Run]) -> list[NoisyView]:
    """One for each run. Runs of one seed share their split, and of one noise too their labels."""
    splits = {seed: SeedView(dataset, seed) for seed in {run.seed for run in runs}}
    noisy = {(seed, noise): NoisyView(splits[seed], noise) for seed, noise in {(r.seed, r.noise) for r in runs}}
    return [noisy[run.seed, run.noise] for run in runs]


def train(
    runs: Sequence[Run], views: Sequence[NoisyView], device: str, engine: str | None = None, *, resumes: bool = False
) -> Trained:
    """With `resumes`, a run that trains alone keeps a checkpoint in the cache, and goes on from one that is there."""
    dataset, given = views[0].split.dataset, [view.given for view in views]
    members = [Member(r.recipe, v.split.names, _knowledge(r, v)) for r, v in zip(runs, views, strict=True)]
    learner = build_learner(members, dataset.shape, len(dataset.classes), engine)
    rows = make_rows([view.split.train.features for view in views], device)
    val = make_rows([view.split.val.features for view in views], device)
    val_given = [view.val_given for view in views]
    by_epoch = {}  # a benchmark with an official test set is reported so
    if dataset.n_test:
        test = [view.split.test for view in views]
        by_epoch["test_acc"] = Watched(
            make_rows([part.features for part in test], device), [part.true for part in test]
        )
    scorer = Scorer(
        learner,
        train_acc=Watched(rows, given),
        memorised=Watched(rows, [np.where(v.given != v.split.train.true, v.given, UNSCORED) for v in views]),
        val_acc=Watched(val, [view.split.val.true for view in views]),
        noisy_val_acc=Watched(val, val_given),
        noisy_val_balanced_acc=Watched(val, val_given, "balanced accuracy"),
        train_loss=Watched(rows, given, "loss"),
        **by_epoch,
    )
    gaps = GapCallback()
    kept = [BestEpoch(scorer, name) for name in ("noisy_val_acc", "noisy_val_balanced_acc", "val_acc")]
    callbacks: list[Scorer | BestEpoch] = [scorer, *kept]
    checkpoint = None
    if not learner.can_resume:
        fit(learner, rows, given, runs[0].epochs, [*callbacks, gaps])
        return Trained(learner, scorer, gaps, kept[0], kept[1], kept[2])
    if resumes:
        path = cache_folder() / "checkpoints" / f"{digest(runs[0].hash, versions(), device)}.pt"
        checkpoint = Checkpoint(path, learner, callbacks, 0 if dataset.tensors else _SECONDS_BETWEEN_CHECKPOINTS)
    fit(learner, rows, given, runs[0].epochs, [*callbacks, checkpoint] if checkpoint else callbacks)
    # The callback would miss the epochs before a checkpoint, and has no place in a user's Trainer.
    by_member = metrics.gap(scorer.curve("train_acc"), scorer.curve("val_acc"))
    gaps.load_state_dict({"epochs": range(1, by_member.shape[1] + 1), "gaps": by_member.T.tolist()})
    return Trained(learner, scorer, gaps, kept[0], kept[1], kept[2], checkpoint)


def _files(trained: Trained, views: Sequence[NoisyView], device: str) -> list[dict[str, bytes]]:
    """What `save_models` keeps for each member. The learner is left at its last epoch."""
    learner = trained.learner
    models = _model_files(learner, views, trained.best.states)
    by_name = {PREDICTIONS_FILES["last"]: _prediction_files(learner, views, device)}
    last_states = [learner.state_of(member) for member in range(len(views))]
    trained.best.restore()
    by_name[PREDICTIONS_FILES["best"]] = _prediction_files(learner, views, device)
    for member, state in enumerate(last_states):
        learner.load_state_of(member, state)
    return [model | {name: files[member] for name, files in by_name.items()} for member, model in enumerate(models)]


def _test_results(trained: Trained, views: Sequence[NoisyView], device: str) -> dict[str, Any]:
    """Each member's scores on the test rows: at the last epoch, and at each that validation chose."""
    learner, n_classes = trained.learner, len(views[0].split.dataset.classes)
    rows = make_rows([view.split.test.features for view in views], device)
    true = np.stack([view.split.test.true for view in views])

    def predicted_at(kept: BestEpoch) -> NDArray[np.int64]:
        if (epochs := tuple(kept.epochs.tolist())) not in by_epochs:
            kept.restore()
            by_epochs[epochs] = predicted_classes(learner, rows)
        return by_epochs[epochs]

    last = predicted_classes(learner, rows)
    # Two choices often fall on one epoch, and a pass over images is slow.
    by_epochs = {(trained.scorer.curve("val_acc").shape[1],) * len(views): last}
    best, balanced, oracle = map(predicted_at, (trained.best, trained.balanced, trained.oracle))
    return {
        "test_acc": (last == true).mean(axis=1),
        "test_acc_best": (best == true).mean(axis=1),
        "test_acc_oracle": (oracle == true).mean(axis=1),
        "test_balanced_acc": metrics.balanced_accuracy(last, true, n_classes),
        "test_balanced_acc_best": metrics.balanced_accuracy(balanced, true, n_classes),
        "best_epoch": trained.best.epochs,
        "balanced_best_epoch": trained.balanced.epochs,
        "oracle_epoch": trained.oracle.epochs,
        "collapsed": list(map(metrics.has_collapsed, last, true)),
        "collapsed_best": list(map(metrics.has_collapsed, best, true)),
        "majority_acc": [np.bincount(labels).max() / len(labels) for labels in true],
    }


def _records(dataset: Dataset, runs: Sequence[Run], device: str, save_models: bool, engine: str) -> list[Record]:
    """Train one stack, and turn each run's curves into its record."""
    if engine_mode(runs[0].recipe, engine) != "torch":
        kernels()  # before the clock starts
    started = time.process_time()
    views = make_views(dataset, runs)
    asking = {id(view): view for run, view in zip(runs, views, strict=True) if _noise_source(run) == "estimated"}
    before_estimates = time.process_time()
    # An estimate costs a run its time also when this process had made it before.
    charged = sum(_estimate(view).seconds for view in asking.values())
    spent = time.process_time() - before_estimates
    started += spent - charged
    trained = train(runs, views, device, engine, resumes=True)
    learner, scorer, gaps = trained.learner, trained.scorer, trained.gaps
    with one_quiet_core():
        files = _files(trained, views, device) if save_models else [{}] * len(runs)
        results = _test_results(trained, views, device)

    curves = {name: scorer.curve(name) for name in ("train_acc", "val_acc", "memorised", "noisy_val_acc", "train_loss")}
    curves |= {"gap": gaps.gap, "matched_gap": metrics.gap(curves["train_acc"], curves["noisy_val_acc"])}
    results |= {"aug_norm": gaps.aug_norm, "matched_aug_norm": metrics.aug_norm(curves["matched_gap"])}
    results |= {"t_star": gaps.t_star, "t_star_censored": gaps.t_star_censored} if learner.has_epochs else {}
    results |= {
        "noisy_val_acc_best": curves["noisy_val_acc"].max(axis=1),
        "noisy_val_balanced_acc_best": scorer.curve("noisy_val_balanced_acc").max(axis=1),
        "val_acc_oracle": curves["val_acc"].max(axis=1),
    }
    if dataset.n_test:
        curves["test_acc"] = scorer.curve("test_acc")
        results["test_acc_max"] = curves["test_acc"].max(axis=1)  # chosen on the test rows, as is often published
        del results["test_acc"]  # the curve's last value

    facts = {**versions(), "device": device, "engine": getattr(learner, "engine", "scikit-learn")}
    if checkpoint := trained.checkpoint:
        started -= checkpoint.earlier_seconds
        facts |= {"resumed_after_epoch": str(checkpoint.resumed_epochs)} if checkpoint.resumed_epochs else {}
        checkpoint.remove()
    records, size, seconds = [], learner.size(), (time.process_time() - started) / len(runs)
    for index, (run, view) in enumerate(zip(runs, views, strict=True)):
        noise = {"realised_noise_rate": view.realised_rate}
        if (known := learner.members[index].noise) and known is not view.told:
            noise["estimated_noise_rate"] = known.rate
        tags = {f"truthgap.{key}": value for key, value in {**facts, "data": run.data_hash}.items()}
        if save_models and run.recipe.is_estimator and learner.state_of(index)["holds_rows"]:
            tags[HOLDS_ROWS_TAG] = "true"
        record = Record(
            run.name, run.hash, _params(run, dataset) | size, noise, tags=tags, diverged=True, cpu_seconds=seconds
        )
        if not scorer.diverged[index]:
            record = replace(
                record,
                metrics=noise | {name: float(values[index]) for name, values in results.items()},
                curves={name: values[index].tolist() for name, values in curves.items()}
                | _logged_curves(learner, {*results, *curves, *record.params}),
                files=files[index],
                diverged=False,
            )
        records.append(record)
    return records


def _logged_curves(learner: Learner, taken: set[str]) -> dict[str, list[float]]:
    """What a user's module logged, under names that MLflow takes and that stand for none of our results."""
    curves = {}
    for name, values in learner.logged().items():
        key = name if _METRIC_NAME.fullmatch(name) else file_name(name)
        curves[f"module.{key}" if key in taken or key in _RESERVED_NAMES else key] = values
    return curves


def _noise_source(run: Run) -> str | None:
    return run.recipe.settings.get("knows_noise")


def _knowledge(run: Run, view: NoisyView) -> NoiseKnowledge | None:
    source = _noise_source(run)
    return view.told if source == "told" else _estimate(view).noise if source == "estimated" else None


def _estimate(view: NoisyView) -> _Estimate:
    key = digest(view.split.train.flat, view.given, len(view.told.transition))
    if (found := _estimates.get(key)) is None:
        if len(_estimates) * view.told.transition.size > _MAX_KEPT_VALUES:
            _estimates.clear()
        started = time.process_time()
        found = _estimates[key] = _Estimate(view.estimated, time.process_time() - started)
    return found


def _params(run: Run, dataset: Dataset) -> dict[str, object]:
    return {
        **run.recipe.settings,
        # Each on its own too, so that MLflow can sort and plot by it.
        **{
            f"{part.mapping_key}.{name}": value
            for part in run.recipe.parts.values()
            for name, value in run.recipe.settings.get(part.mapping_key, {}).items()
        },
        "dataset": run.dataset,
        "model": run.recipe.name,
        "variant": run.recipe.variant,
        "recipe_version": run.recipe.version,
        "noise_type": run.noise.type,
        "noise_rate": run.noise.rate,
        "seed": run.seed,
        "epochs": run.epochs,
        "data_source": dataset.source,
        "data_hash": run.data_hash,
        "n_rows": dataset.n_rows,
        **({"n_test_rows": dataset.n_test, "validation_share": dataset.validation_share} if dataset.n_test else {}),
        "n_features": dataset.width,
        "n_classes": len(dataset.classes),
    }
