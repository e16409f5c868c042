"""What a run has shown of each row, as running statistics of a fixed size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from truthgap.base.errors import UserError
from truthgap.label_quality.epoch import Epoch, Seen
from truthgap.label_quality.shared_gain import fit_slopes, moments
from truthgap.label_quality.visits import IGNORED_LABEL, NAMES_POOL, Visits, soft_labels

Indices = NDArray[np.intp]
NONE = -1  # for a class

# Each column's type, and its value for a new row. A row takes 74 bytes with its key.
_COLUMNS: dict[str, tuple[type, int]] = {
    "label": (np.int16, NONE),
    "n_visits": (np.int32, 0),
    "aum": (np.float32, 0),
    "forgotten": (np.int32, 0),
    "predicted": (np.int16, NONE),  # at the latest visit
    "log_prob": (np.float32, 0),  # of the given label
    "margin": (np.float32, 0),
    "step": (np.int32, 0),
    "earlier_wait": (np.float32, 0),  # the steps between its visits, in a mean whose weights halve with each
    "predicted_before": (np.int16, NONE),  # at the latest visit of an earlier epoch
    "open_visits": (np.int32, 0),  # in the epoch that has not ended
    "open_probs": (np.float32, 0),  # their sum of the given label's probability
    "n_epochs": (np.int32, 0),
    "confidence": (np.float32, 0),
    "squares": (np.float32, 0),  # of the epochs' distances from `confidence`, summed
    "rival": (np.int16, NONE),
    "rival_weight": (np.float32, 0),
    "second": (np.int16, NONE),
    "second_weight": (np.float32, 0),
}
_CLASS_COLUMNS = [name for name, (_, start) in _COLUMNS.items() if start == NONE]  # widened if classes are many
_MAX_MARGIN = 1e30  # classes are often masked with the least float, whose sums and products overflow
_NAMES_AT_ONCE = 1 << 16  # Arrow grows a result by doubling it, which in one piece would cost as much again


class RowHistory:
    """Columns with a value for each row that has been seen, in the order of the rows' keys."""

    def __init__(self) -> None:
        self.keys = np.empty(0, dtype=np.int64)
        self.names: pa.Array | None = None
        self.columns: dict[str, NDArray[Any]] = {name: np.empty(0, kind) for name, (kind, _) in _COLUMNS.items()}
        self._n_steps = self._n_open_steps = 0
        self._open_moments = np.zeros((4, 4))  # for the shared gain of the epoch that has not ended

    def __len__(self) -> int:
        return len(self.keys)

    def ids(self, indices: Indices) -> Any:
        """As the user gave them."""
        if self.names is None:
            return self.keys[indices]
        parts = np.split(indices, range(_NAMES_AT_ONCE, len(indices), _NAMES_AT_ONCE))
        names = pa.chunked_array([pc.take(self.names, part, memory_pool=NAMES_POOL) for part in parts])
        return pd.array(names, dtype="str", copy=False)

    def add(self, parts: Sequence[Visits], n_classes: int, largest_batch: int) -> int:
        """Take in these visits, and return how many were left out for logits that are not finite."""
        labelled = [_with_a_class(visits, n_classes) for visits in parts]
        usable = [_where(visits, np.isfinite(visits.margins) & ~np.isnan(visits.log_probs)) for visits in labelled]
        if n_classes > np.iinfo(self.columns["label"].dtype).max:
            self.columns |= {name: self.columns[name].astype(np.int32) for name in _CLASS_COLUMNS}
        self._add_rows(usable)
        for visits in usable:
            indices = np.searchsorted(self.keys, visits.keys)
            self._check_labels(indices, visits.labels.astype(np.int32), largest_batch)
            for turn in _turns(indices):
                self._visit(indices[turn], visits._replace(names=None).take(turn))
        n_steps = max((int(visits.steps[-1]) + 1 for visits in parts), default=0)
        self._n_steps, self._n_open_steps = self._n_steps + n_steps, self._n_open_steps + n_steps
        return sum(len(before.keys) - len(after.keys) for before, after in zip(labelled, usable, strict=True))

    def end_epoch(self) -> Epoch:
        """However often an epoch visited a row, it gives one probability, their mean, and one prediction, the last."""
        rows = self.columns
        is_visited = rows["open_visits"] > 0
        rows["n_epochs"] += is_visited
        # Welford's update. A row that was not visited stands at its mean, which changes nothing.
        probs = np.divide(rows["open_probs"], rows["open_visits"], out=rows["confidence"].copy(), where=is_visited)
        distance = probs - rows["confidence"]
        rows["confidence"] += np.divide(distance, rows["n_epochs"].clip(min=1), dtype=np.float32)
        rows["squares"] += distance * (probs - rows["confidence"])
        del distance

        visited = slice(None) if is_visited.all() else is_visited  # which needs no copies
        certainty = np.exp((rows["log_prob"] - rows["margin"].clip(max=0)).clip(max=0))
        latest = (rows[name] for name in ("label", "predicted", "predicted_before"))
        others = (rows[name] for name in ("margin", "aum", "confidence", "step"))
        seen = Seen._make(each[visited] for each in (*latest, certainty, probs, *others))
        epoch = Epoch.of(seen, fit_slopes(self._open_moments, self._n_open_steps))
        self._n_open_steps, self._open_moments = 0, np.zeros((4, 4))
        rows["predicted_before"][:] = rows["predicted"]
        rows["open_visits"][:] = rows["open_probs"][:] = 0
        return epoch

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Tensors alone, so that a checkpoint loads with `weights_only=True`."""
        arrays = {"keys": self.keys, **self.columns}
        arrays |= {"steps": np.array([self._n_steps, self._n_open_steps]), "open_moments": self._open_moments}
        if self.names is not None:
            _, ends, text = self.names.buffers()
            arrays["name_ends"] = np.frombuffer(ends, np.int64, len(self) + 1)
            arrays["name_bytes"] = np.frombuffer(text, np.uint8)
        return {name: torch.tensor(values) for name, values in arrays.items()}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}
        self.keys, self.names = arrays["keys"], None
        self.columns = {name: arrays[name] for name in _COLUMNS}
        (self._n_steps, self._n_open_steps), self._open_moments = arrays["steps"].tolist(), arrays["open_moments"]
        if "name_ends" in arrays:
            ends, text = pa.py_buffer(arrays["name_ends"]), pa.py_buffer(arrays["name_bytes"])
            self.names = pa.LargeStringArray.from_buffers(len(self), ends, text)
            self.names.validate(full=True)

    def _add_rows(self, parts: Sequence[Visits]) -> None:
        """Make room for the rows that are new, once for all parts."""
        are_named = {visits.names is not None for visits in parts}
        if len(self):
            are_named.add(self.names is not None)
        if len(are_named) > 1:
            raise UserError("Some row ids are numbers and some are strings. Give all of one kind.", "bad_row_ids")
        new = [_where(visits, ~self._has(visits.keys)) for visits in parts]
        if not any(len(visits.keys) for visits in new):
            return
        keys, first = np.unique(np.concatenate([visits.keys for visits in new]), return_index=True)
        is_new = np.zeros(len(self) + len(keys), dtype=bool)
        is_new[np.searchsorted(self.keys, keys) + np.arange(len(keys))] = True
        if True in are_named:
            names = [*([self.names] if len(self) else []), *(visits.names for visits in new)]
            order = _merged(np.arange(len(self)), len(self) + first, is_new)
            self.names = pc.take(pa.concat_arrays(names, NAMES_POOL), order, memory_pool=NAMES_POOL)
            del order
        self.keys = _merged(self.keys, keys, is_new)
        del new, first, keys
        NAMES_POOL.release_unused()  # the heap would keep that room, in pieces that the columns do not fit
        for name, (_, start) in _COLUMNS.items():
            self.columns[name] = _merged(self.columns[name], start, is_new)

    def _has(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        if not len(self):
            return np.zeros(len(keys), dtype=bool)
        return self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys

    def _check_labels(self, indices: Indices, labels: NDArray[np.int32], largest_batch: int) -> None:
        """A row has one label. If not, the ids do not name rows, or the labels are drawn anew."""
        known = self.columns["label"]
        is_new = known[indices] == NONE
        known[indices[is_new]] = labels[is_new]
        if not (differs := known[indices] != labels).any():
            return
        at = int(differs.argmax())
        row = self.ids(indices[at : at + 1]).tolist()[0]
        fault = f"Row {row!r} came with the labels {known[indices[at]]} and {labels[at]}"
        remedy = (
            "Have the dataset's __getitem__ return its index, or another id that stays with the row, and give that."
        )
        if self.names is None and self.keys[0] >= 0 and self.keys[-1] < largest_batch:
            raise UserError(
                f"{fault}, and no id is above {self.keys[-1]}, so the ids look like positions in a batch. {remedy}",
                "batch_positions",
                row=row,
            )
        raise UserError(
            f"{fault}. Either the ids are positions in a shuffled epoch or in one process's share, or the labels are "
            f"mixed or changed during training. {remedy} Give each row's original label.",
            "changing_labels",
            row=row,
        )

    def _visit(self, indices: Indices, visits: Visits) -> None:
        """One visit of each of these rows, which all differ."""
        rows, labels, rivals = self.columns, visits.labels.astype(np.int32), visits.rivals.astype(np.int32)
        visits = visits._replace(margins=visits.margins.clip(-_MAX_MARGIN, _MAX_MARGIN))
        # Of equal logits the first wins, as in argmax.
        agrees = (visits.margins > 0) | ((visits.margins == 0) & (labels < rivals))
        rows["forgotten"][indices] += (rows["predicted"][indices] == labels) & ~agrees
        rows["predicted"][indices] = np.where(agrees, labels, rivals)
        rows["n_visits"][indices] += 1
        rows["aum"][indices] += (visits.margins - rows["aum"][indices]) / rows["n_visits"][indices]
        rows["open_visits"][indices] += 1
        probs, rival_probs = np.exp(visits.log_probs), np.exp((visits.log_probs - visits.margins).clip(max=0))
        rows["open_probs"][indices] += probs
        steps, is_revisit = self._n_steps + visits.steps, rows["n_visits"][indices] > 1
        waits, gains = steps - rows["step"][indices], probs - np.exp(rows["log_prob"][indices])
        earlier_waits = rows["earlier_wait"][indices]
        self._open_moments += moments(waits[is_revisit], earlier_waits[is_revisit], gains[is_revisit])
        rows["earlier_wait"][indices] = is_revisit * (earlier_waits + waits) / 2
        rows["step"][indices], rows["margin"][indices] = steps, visits.margins
        rows["log_prob"][indices] = visits.log_probs
        self._vote(indices, rivals, rival_probs)

    def _vote(self, indices: Indices, classes: NDArray[np.int32], probs: NDArray[np.float32]) -> None:
        """Sum the probabilities of each row's rivals, with room for two. A third wears the weaker down."""
        rows = self.columns
        rival, rival_weight, second, second_weight = (
            rows[name][indices] for name in ("rival", "rival_weight", "second", "second_weight")
        )
        is_rival, is_third = classes == rival, (classes != rival) & (classes != second)
        rival_weight += probs * is_rival
        second_weight += np.where(is_third, -probs, probs) * ~is_rival
        second = np.where(is_third & (second_weight <= 0), classes, second)
        second_weight = np.abs(second_weight)
        overtakes = (second_weight > rival_weight) | (rival == NONE)
        rows["rival"][indices] = np.where(overtakes, second, rival)
        rows["second"][indices] = np.where(overtakes, rival, second)
        rows["rival_weight"][indices] = np.maximum(rival_weight, second_weight)
        rows["second_weight"][indices] = np.minimum(rival_weight, second_weight)


def _merged(old: NDArray[Any], new: Any, is_new: NDArray[np.bool_]) -> NDArray[Any]:
    """`np.insert` would make three arrays of indices for each column."""
    merged = np.empty(len(is_new), dtype=old.dtype)
    merged[~is_new], merged[is_new] = old, new
    return merged


def _where(visits: Visits, keep: NDArray[np.bool_]) -> Visits:
    return visits if keep.all() else visits.take(np.flatnonzero(keep))


def _with_a_class(visits: Visits, n_classes: int) -> Visits:
    """Without the visits whose label is to be ignored. Any other label must be a class."""
    visits = _where(visits, visits.labels != IGNORED_LABEL)
    if (is_fraction := visits.labels % 1 > 0).any():
        raise soft_labels(f"hold {visits.labels[is_fraction][0]:g}")
    if not (is_class := (visits.labels >= 0) & (visits.labels < n_classes)).all():
        raise UserError(
            f"The labels hold {visits.labels[~is_class][0]:g}, but the logits have the classes 0 to {n_classes - 1}. "
            f"Number the classes from 0, and give {IGNORED_LABEL} for a row without a label.",
            "bad_labels",
        )
    return visits


def _turns(indices: Indices) -> Iterator[Indices]:
    """The places of every row's first visit, then of the second visits, and so on."""
    by_row = np.argsort(indices, kind="stable")
    nth = np.empty_like(by_row)
    nth[by_row] = np.arange(len(indices)) - np.searchsorted(indices[by_row], indices[by_row])
    yield from np.split(np.argsort(nth, kind="stable"), np.cumsum(np.bincount(nth))[:-1])
