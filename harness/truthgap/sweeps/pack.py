"""Pack runs into stacks that fit the cache and the memory budget, longest first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from truthgap.base.hashing import generator
from truthgap.datasets.dataset import Dataset
from truthgap.models.learners import engine_mode
from truthgap.models.recipes import Recipe
from truthgap.models.stack import build_networks
from truthgap.sweeps.plan import Run

# Past about this many weights, their gradients and Adam's moments fall out of the cache and a run costs more. Only
# a stack that steps all its members together minds.
_CACHED_WEIGHTS = 300_000
_MAX_NETWORKS = {"cpu": 64, "cuda": 4096}
_MAX_ESTIMATORS = 5  # they gain nothing from each other, and a fitted forest is large
# A rough model in seconds, which only orders the stacks and feeds the estimate of time left. For each path of the
# engine: a stack's step, each network in it, and each multiply-accumulate of a row.
_STEP = {"torch": (250e-6, 10e-6, 0.12e-9), "steps": (200e-6, 10e-6, 0.05e-9), "epochs": (0, 2e-6, 0.05e-9)}
_AN_EPOCH = 1e-3
_AN_ESTIMATOR, _PER_VALUE = 0.2, 5e-6
_TRACKING_A_RUN = 0.005


@dataclass(frozen=True)
class Size:
    parameters: int
    macs: int


_UNKNOWN_SIZE = Size(100_000, 1_000_000)


@dataclass(frozen=True)
class Packed:
    runs: list[Run]
    seconds: float  # estimated


def get_size(recipe: Recipe, dataset: Dataset) -> Size:
    """Of one network."""
    if recipe.is_module:
        return _UNKNOWN_SIZE
    network = build_networks([recipe], dataset.shape, len(dataset.classes), [generator("size")])
    return Size(sum(weights.numel() for weights in network.parameters()), network.multiply_accumulates())


def pack(
    runs: Sequence[Run],
    datasets: Mapping[str, Dataset],
    *,
    device: str,
    memory_bytes: int,
    workers: int,
    engine: str = "torch",
    apart: bool = False,
) -> list[Packed]:
    """Group the runs into stacks that can train together, longest first."""
    groups = defaultdict(list)
    for run in runs:
        recipe = run.recipe
        # A user's code has stacks of its own, since it can take its worker down with it.
        owner = recipe.name if apart or recipe.has_user_code else None
        groups[run.dataset, run.epochs, recipe.stack_key, engine_mode(recipe, engine), owner].append(run)
    stacks = []
    for group in groups.values():
        dataset, recipe = datasets[group[0].dataset], group[0].recipe
        if recipe.is_estimator:
            each = _TRACKING_A_RUN + _AN_ESTIMATOR + _PER_VALUE * len(dataset.true) * dataset.width
            stacks += [Packed(part, each * len(part)) for part in _split_evenly(group, _MAX_ESTIMATORS)]
            continue
        size, path = get_size(recipe, dataset), engine_mode(recipe, engine).partition(" ")[0]
        a_step, a_network, a_mac = _STEP["torch" if dataset.tensors else path]
        most = _MAX_NETWORKS[device]
        if device == "cpu" and path != "epochs":
            most = min(most, max(4, _CACHED_WEIGHTS // max(size.parameters, 1)))
        most = max(1, min(most, memory_bytes // _bytes_a_network(size, dataset)))
        if len(groups) < workers:  # leave no worker idle, unless that makes stacks too small to pay
            most = min(most, max(8, ceil(_networks(group) * len(groups) / workers)))
        # A seed's runs share their split and noise, so they go together; within a stack, a rule's runs do.
        group.sort(key=lambda run: (run.seed, run.noise.type, run.noise.rate))
        is_alone = dataset.tensors or not recipe.stacks_with_others
        for part in [[run] for run in group] if is_alone else _split_evenly(group, most):
            if not is_alone:
                part.sort(key=lambda run: (run.recipe.rule.name, str(run.recipe.rule.version)))
            batch = recipe.training.batch_size
            steps = part[0].epochs * ceil(0.6 * len(dataset.true) / batch)
            step = a_step + _networks(part) * (a_network + a_mac * size.macs * batch)
            stacks.append(Packed(part, steps * step + _AN_EPOCH * part[0].epochs + _TRACKING_A_RUN * len(part)))
    return sorted(stacks, key=lambda stack: -stack.seconds)


def _bytes_a_network(size: Size, dataset: Dataset) -> int:
    """Weights, gradients, two moments, three kept epochs; its own scaled rows, twice while pooled; logits, labels."""
    n_rows, n_features = len(dataset.true), dataset.width
    return 4 * (8 * size.parameters + n_rows * (2 * n_features + 3 * len(dataset.classes) + 12))


def _networks(runs: Sequence[Run]) -> int:
    return sum(run.recipe.n_networks for run in runs)


def _split_evenly(runs: list[Run], most_networks: int) -> list[list[Run]]:
    total = _networks(runs)
    target = ceil(total / ceil(total / most_networks))
    parts: list[list[Run]] = [[]]
    filled = 0
    for run in runs:
        size = _networks([run])
        if parts[-1] and (filled >= target or filled + size > most_networks):
            parts.append([])
            filled = 0
        parts[-1].append(run)
        filled += size
    return parts
