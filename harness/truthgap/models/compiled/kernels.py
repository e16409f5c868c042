"""The compiled functions that Python calls. Get them from `cache.kernels`, and check every size before a call."""

import numpy as np
from numpy.typing import NDArray

from truthgap.models.compiled.gradients import Outputs, Targets, differentiate, likeliest
from truthgap.models.compiled.layout import LANES, Epoch, Loss, Objective, Training, Weights
from truthgap.models.compiled.passes import backward, forward, gather
from truthgap.models.compiled.vectors import Pointer, address, inner, load, load_first, store, total, vector

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


def run_forward(
    weights: Weights,
    networks: Integers,
    pool: Floats,
    starts: Integers,
    counts: Integers,
    activations: Floats,
    places: Integers,
    scratch: Floats,
    logits: Floats,
) -> None:
    """Each of `networks` on its own rows of the pool, a batch at a time, into `logits` (networks, classes, rows).

    Where `activations` has room for every network, each one's last batch stays there. `places` counts a batch's rows.
    """
    width, stride, n_rows, last = pool.shape[1], activations.shape[2], logits.shape[2], weights.layers[-1]
    in_turn = address(places, 0)
    for index in range(len(networks)):
        x, out = address(activations, index % len(activations)), address(logits, index)
        for first in range(0, n_rows, stride):
            n, start = min(stride, n_rows - first), min(first, counts[index] - 1)
            rows = address(pool, starts[index] + start)
            gather(x, stride, rows, width, in_turn, min(n, counts[index] - start) - 1, n, address(scratch, 0))
            forward(weights, networks[index], x, stride, n)
            for k in range(last.n_out):
                _copy(out + (k * n_rows + first), x + (last.target + k) * stride, n)


def run_likeliest(logits: Floats, classes: Integers, finite: NDArray[np.bool_], scratch: Floats) -> None:
    """Each member's predicted `classes` (members, rows), and whether all its logits are finite."""
    (n_members, n_classes, n_rows), found = logits.shape, address(scratch, 0)
    for member in range(n_members):
        own, zeros = address(logits, member), vector(0)
        for first in range(0, n_rows, LANES):
            store(found, likeliest(own + first, n_rows, n_classes, n_rows - first))
            for lane in range(min(LANES, n_rows - first)):
                classes[member, first + lane] = found[lane]
        for at in range(0, n_classes * n_rows, LANES):
            zeros += 0 * load_first(own + at, n_classes * n_rows - at)
        finite[member] = total(zeros) == 0


def run_step(
    weights: Weights, training: Training, d_logits: Floats, step: int, pool: Floats, places: Integers, logits: Floats
) -> None:
    """Step every network from the gradient of its last logits, then give the `logits` of its next `places` in the pool.

    Both in one visit, so that its weights come into the cache once. Logits and their gradient are (networks, rows,
    classes), as users' losses take them. With no rows in one of them, that half is left out.
    """
    (_, n, n_classes), n_next, stride = d_logits.shape, logits.shape[1], training.activations.shape[2]
    dx, scratch, target = address(training.gradients, 0), address(training.scratch, 0), weights.layers[-1].target
    for network in range(len(d_logits)):
        x = address(training.activations, network)
        if n:
            source = address(d_logits, network)
            for k in range(n_classes):
                d_unit = dx + (target + k) * stride
                store(d_unit + (n - 1) // LANES * LANES, 0)
                for row in range(n):
                    d_unit[row] = source[row * n_classes + k]
            backward(weights, training, network, x, dx, n, step)
        if n_next:
            gather(x, stride, address(pool, 0), pool.shape[1], address(places, network), n_next - 1, n_next, scratch)
            forward(weights, network, x, stride, n_next)
            out = address(logits, network)
            for k in range(n_classes):
                unit = x + (target + k) * stride
                for row in range(n_next):
                    out[row * n_classes + k] = unit[row]


def run_epoch(weights: Weights, training: Training, epoch: Epoch, objective: Objective, first_network: int) -> None:
    """One member after another, so that its weights stay in the cache."""
    width, n_rows, stride = epoch.pool.shape[1], epoch.orders.shape[1], training.activations.shape[2]
    last, scratch, n_networks = weights.layers[-1], address(training.scratch, 0), objective.n_networks
    # For the loss, the scratch holds the labels, each network's losses and shares, and the soft labels.
    out, peer = _outputs(training, last.target, np.intp(0)), _outputs(training, last.target, n_networks - 1)
    soft, table_row = scratch + 5 * (stride + LANES), objective.tables.shape[2]
    for member in range(len(epoch.starts)):
        pool, own = address(epoch.pool, epoch.starts[member]), first_network + member * n_networks
        numbers, table, step = address(objective.numbers, member), address(objective.tables, member), epoch.steps_before
        for first in range(0, n_rows, epoch.batch_size):
            n, rows = min(epoch.batch_size, n_rows - first), address(epoch.orders, member) + first
            batch = Targets(n, last.n_out, stride, scratch, rows, numbers, table, table_row, soft)
            step += 1
            for k in range(n_networks):
                gather(address(training.activations, k), stride, pool, width, rows, n - 1, n, scratch)
            for row in range(n):
                scratch[row] = epoch.labels[member, first + row]
            if objective.loss == Loss.MIXUP:
                share = np.float32(objective.blends[member, first // epoch.batch_size])
                _mix(address(training.activations, 0), width, batch, share, address(objective.partners, member) + first)
            for k in range(n_networks):
                forward(weights, own + k, address(training.activations, k), stride, n)
            differentiate(objective.loss, n_networks, out, peer, batch)
            for k in range(n_networks):
                x, dx = address(training.activations, k), address(training.gradients, k)
                backward(weights, training, own + k, x, dx, n, step)


@inner
def _outputs(training: Training, logits: int, k: int) -> Outputs:
    stride = training.activations.shape[2]
    losses = address(training.scratch, (1 + 2 * k) * (stride + LANES))
    x, dx = address(training.activations, k), address(training.gradients, k)
    return Outputs(x + logits * stride, dx + logits * stride, losses, losses + (stride + LANES))


@inner
def _mix(x: Pointer, width: int, batch: Targets, share: np.float32, partners: Pointer) -> None:
    """Blend each row's inputs with its partner's, and their labels into `soft`."""
    soft, labels, stride, rest = batch.soft, batch.labels, batch.stride, np.float32(1) - share
    for start in range(0, width * stride, stride):
        for row in range(batch.n):
            soft[row] = x[start + partners[row]]
        for row in range(batch.n):
            x[start + row] = share * x[start + row] + rest * soft[row]
    for at in range(0, batch.n_classes * stride, LANES):
        store(soft + at, 0)
    for row in range(batch.n):
        soft[np.intp(labels[row]) * stride + row] = share
        soft[np.intp(labels[partners[row]]) * stride + row] += rest


@inner
def _copy(target: Pointer, source: Pointer, n: int) -> None:
    whole = n - n % LANES
    for at in range(0, whole, LANES):
        store(target + at, load(source + at))
    for at in range(whole, n):
        target[at] = source[at]
