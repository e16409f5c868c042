"""When to stop, and which labels look wrong, from the logits of any training loop."""

import warnings
from collections.abc import Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import distributed

from truthgap.base.errors import Note, UserError, counted, describe_error
from truthgap.base.outputs import Content, write_folder
from truthgap.base.spreadsheets import spreadsheet_safe
from truthgap.label_quality.dynamics_plot import plot_dynamics
from truthgap.label_quality.epoch import Epoch
from truthgap.label_quality.row_history import RowHistory
from truthgap.label_quality.sigmoid_signs import ADVICE, SigmoidSigns
from truthgap.label_quality.stopping import PATIENCE, Stop, find_stop, min_epochs, share_given_in
from truthgap.label_quality.visits import NAMES_POOL, VisitBuffer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_FILE, CURVES_FILE, PLOT_FILE = "dynamics.csv", "curves.csv", "dynamics.png"
CURVES = ["n_rows", "prediction_changes", "agreement", "sure_disagreement", "confidence", "dispute", "shared_gain"]
# The table's top has the wrong labels even where they are few, and a pattern accounts for the other suspects.
CHECK = "Check some of those rows, drawn at random."
NEARLY_ALL = 0.95
Classes = Sequence[Any] | Mapping[Any, Any]


class TrainingDynamics:
    """Watches a training loop, and gives the epoch to stop at and the rows whose labels look wrong.

    It needs no true labels and no validation rows. Call `update` with each batch, and `end_epoch` after each epoch.

    Parameters
    ----------
    classes
        The classes' names, in the order of the logits, or a mapping between names and numbers, either way round.
        Without them, the table has the classes' numbers.
    patience
        For how many epochs, at the least, no better stopping epoch must come.
    sync
        Where `torch.distributed` is in use, `end_epoch` joins what all processes saw, and so each must call it.
        With False, a process keeps to its own rows.

    Examples
    --------
    >>> dynamics = TrainingDynamics()
    >>> for epoch in range(60):
    ...     for rows, x, labels in loader:
    ...         logits = model(x)
    ...         dynamics.update(rows, logits, labels)
    ...         ...
    ...     dynamics.end_epoch()
    >>> dynamics.stop_epoch, dynamics.table.head()
    """

    def __init__(self, *, classes: Classes | None = None, patience: int = PATIENCE, sync: bool = True) -> None:
        if patience < 1:
            raise UserError(f"patience must be at least 1 epoch, not {patience}.", "bad_setting")
        self.classes = None if classes is None else _in_order(classes)
        self.patience, self.sync = patience, sync
        self.epochs: list[Epoch] = []
        self._buffer, self._history = VisitBuffer(), RowHistory()
        self._sigmoid = SigmoidSigns()

    def update(self, rows: Any, logits: Any, labels: Any) -> None:
        """Take one batch. Nothing is kept of the graph, and nothing waits for the device.

        Parameters
        ----------
        rows
            Each row's id, the same in every epoch: whole numbers or strings.
        logits
            Of the training pass: (rows, classes), or (rows,) or (rows, 1) for one binary output.
        labels
            The given classes, numbered from 0. A row labelled -100 is left out.
        """
        self._buffer.add(rows, logits, labels)
        if self.classes is not None and self._buffer.n_classes not in (0, len(self.classes)):
            raise UserError(
                f"`classes` has {len(self.classes)} names, and the logits have {self._buffer.n_classes} classes. "
                "Name each class, in the order of the logits.",
                "bad_setting",
            )

    def end_epoch(self) -> None:
        """Close an epoch. It need not have visited every row, nor each only once."""
        self.collect()
        self.epochs.append(self._history.end_epoch())

    def collect(self) -> None:
        """Fetch the open epoch's batches from the device, and from the other processes, which must call it too."""
        buffer = self._buffer
        shares: list[Any] = [(list(buffer.fetch()), buffer.n_classes, buffer.largest_batch, buffer.has_one_output)]
        if self._is_shared:
            own, shares = shares[0], [None] * distributed.get_world_size()
            distributed.all_gather_object(shares, own)
        by_process, n_classes, batch_sizes, one_outputs = zip(*shares, strict=True)
        parts = [visits for own in by_process for visits in own]
        had_warned = self._sigmoid.separates
        self._sigmoid = self._sigmoid.after(parts, any(one_outputs)) if parts else self._sigmoid
        if self._sigmoid.separates and not had_warned:
            text = "So far every logit lies between 0 and 1. If they are probabilities, there will be no table."
            warnings.warn(f"{text} {ADVICE}", stacklevel=3)
        n_unusable = self._history.add(parts, max(n_classes), max(batch_sizes))
        if n_unusable:
            warnings.warn(
                f"Epoch {len(self.epochs) + 1}: {counted(n_unusable, 'row')} had logits that are not finite, which "
                "the training dynamics leave out.",
                stacklevel=3,
            )
        if buffer.are_probabilities is not None and buffer.are_probabilities:
            warnings.warn(
                "The logits look like probabilities, whose margins rank rows less well. Give what goes into the "
                "softmax, or the probabilities' logarithms.",
                stacklevel=3,
            )
        buffer.are_probabilities = None

    @property
    def stop_epoch(self) -> int | None:
        """The epoch, counted from 1, whose final weights to keep; None while there is no sign of memorising.

        It is known `patience` + 1 epochs later at the earliest, and does not change after that.
        """
        return self.stop.epoch

    @property
    def stop(self) -> Stop:
        return find_stop(self.epochs, self.patience)

    @property
    def prediction_changes(self) -> list[float]:
        """For each epoch, the share of its rows that are predicted otherwise than before. NaN in the first."""
        return [epoch.prediction_changes for epoch in self.epochs]

    @property
    def curves(self) -> pd.DataFrame:
        """A row an epoch, with `prediction_changes`, `agreement`, `dispute` and the other curves of the manual."""
        curves = pd.DataFrame(self.epochs, columns=Epoch._fields)[CURVES]
        return curves.set_axis(range(1, len(curves) + 1)).reset_index(names="epoch")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each training row that an ended epoch has visited, the lowest `aum` first.

        Its columns are `row`, `given_label`, `suggested_label`, `aum`, `confidence`, `variability` and `forgotten`.
        """
        if not self.epochs and (self._buffer or len(self._history)):
            raise UserError("No epoch has ended yet. Call end_epoch() after each epoch's last batch.", "no_epochs")
        if self._sigmoid.separates:
            text = "The logits all lie between 0 and 1 and yet tell the classes apart, as probabilities do."
            raise UserError(f"{text} {ADVICE}", "bad_logits")
        NAMES_POOL.release_unused()  # the room of the last epoch's visits, which the table's columns would not fit
        rows = self._history.columns
        order = np.argsort(rows["aum"], kind="stable")
        order = order[rows["n_epochs"][order] > 0]
        given, n_suspects = rows["label"][order], self._count_suspects(self.stop)
        suggested = np.concatenate([rows["rival"][order[:n_suspects]], given[n_suspects:]])
        variability = np.sqrt(rows["squares"][order].clip(min=0) / rows["n_epochs"][order])
        aum, confidence, forgotten = (rows[name][order] for name in ("aum", "confidence", "forgotten"))
        ids = self._history.ids(order)
        # A long run's memory peaks here. So the order is gone before the columns are widened, one at a time.
        del order
        aum = aum.astype(float)
        confidence = confidence.astype(float)
        columns = {"row": ids, "given_label": self._named(given), "suggested_label": self._named(suggested)}
        columns |= {"aum": aum, "confidence": confidence, "variability": variability, "forgotten": forgotten}
        return pd.DataFrame(columns, copy=False)

    @property
    def summary(self) -> Note:
        """What the run has shown. Its `code` is `memorising`, `unclear`, `no_memorising`, `too_few_epochs` or
        `diverged`.
        """
        stop = self.stop
        n_epochs, n_suspects = len(self.epochs), self._count_suspects(stop)
        rows = f"Of {counted(len(self._history), 'row')}, another label is suggested for {n_suspects:,}."
        if stop_epoch := stop.epoch:
            text = f"Stop at epoch {stop_epoch} of {n_epochs}: after it, the network fits labels that it had disputed."
            caveat = (
                f"A pattern that is learnt late looks the same. {CHECK} If most labels are right, train to the end."
            )
            return Note(f"{text} {rows} {caveat}", "memorising", epoch=stop_epoch)
        if self._sigmoid.separates or (self._sigmoid.stays_within and n_epochs > 1 and len(self._history)):
            text = "No stopping epoch, and no ranking to trust: every logit lay between 0 and 1, as probabilities do."
            return Note(f"{text} {ADVICE}", "unclear")
        if n_epochs and not self.epochs[-1].n_rows:
            n_usable = max((number for number, epoch in enumerate(self.epochs, 1) if epoch.n_rows), default=0)
            text = f"No stopping epoch: from epoch {n_usable + 1} on, no finite logits came. Has the training diverged?"
            return Note(text, "diverged", epoch=n_usable + 1)
        if n_epochs < min_epochs(self.patience):
            text = f"No stopping epoch: to see memorising takes {min_epochs(self.patience)} epochs, not {n_epochs}."
            return Note(f"{text} {rows}", "too_few_epochs")
        if not np.isfinite(self.prediction_changes).any():
            text = (
                "No stopping epoch: no row came in two epochs, so nothing can show memorising. Do rows keep their ids?"
            )
            return Note(text, "too_few_epochs")
        if turn := stop.doubtful:
            text = (
                f"No stopping epoch is clear in {n_epochs} epochs. After epoch {turn} the network fits labels that it "
                f"had disputed, which may be wrong or follow a pattern that it learns late. {rows} {CHECK} If most "
                f"labels are wrong, keep epoch {turn}, and if not, the last."
            )
            return Note(text, "unclear", epoch=turn)
        if share := share_given_in(self.epochs):
            text = (
                f"No stopping epoch is clear in {n_epochs} epochs, but the network may have memorised: it went on "
                f"to fit {share:.0%} of the labels after disputing them, and these may be wrong or only hard. {rows} "
                "That may be too few, so check the table from its top."
            )
            return Note(text, "unclear", share=share)
        text = f"No sign of memorising in {n_epochs} epochs, so there is no stopping epoch. {rows}"
        if (fitted := self.epochs[-1].agreement) >= NEARLY_ALL:
            text += (
                f" That does not clear the labels: the network fits {fitted:.0%} of them, and wrong ones that it "
                "fitted as fast as right ones would not show."
            )
        return Note(text, "no_memorising")

    def plot(self) -> "Figure":
        """A matplotlib figure: each row's confidence against its variability, and the curves with the stop."""
        return plot_dynamics(self.table, self.curves, self.stop_epoch)

    def save(self, folder: str | Path) -> list[Note]:
        """Write dynamics.csv, which `truthgap audit --dynamics` reads, curves.csv and dynamics.png."""
        files: dict[str, Content] = {
            TABLE_FILE: partial(spreadsheet_safe(self.table).to_csv, index=False, float_format="%.7g"),
            CURVES_FILE: self.curves.to_csv(index=False),
            PLOT_FILE: partial(self.plot().savefig, format="png", dpi=150),
        }
        return write_folder(folder, files, kind="dynamics")

    def state_dict(self) -> dict[str, Any]:
        """For a checkpoint. Within an epoch of several processes, it has that epoch's batches only after `collect`."""
        if self._buffer and not self._is_shared:
            self.collect()
        epochs = [list(epoch) for epoch in self.epochs]
        return {"epochs": epochs, "rows": self._history.state_dict(), "sigmoid": list(self._sigmoid)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Anything else is refused, and changes nothing."""
        history = RowHistory()
        try:
            epochs, sigmoid = [Epoch._make(epoch) for epoch in state["epochs"]], SigmoidSigns._make(state["sigmoid"])
            history.load_state_dict(state["rows"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else describe_error(error)
            raise UserError(
                f"This is no state of a TrainingDynamics ({fault}). Give what its state_dict() returned, and not the "
                "whole checkpoint or the model's state.",
                "bad_state",
            ) from None
        self.epochs, self._history, self._buffer = epochs, history, VisitBuffer()
        self._sigmoid = sigmoid

    def __repr__(self) -> str:
        return str(self.summary)

    @property
    def _is_shared(self) -> bool:
        return self.sync and distributed.is_available() and distributed.is_initialized()

    def _count_suspects(self, stop: Stop) -> int:
        """As many as have a negative `aum` or, since memorising lifts that, as the turn disputed."""
        rows = self._history.columns
        is_scored = rows["n_epochs"] > 0
        n_negative = int(np.count_nonzero(is_scored & (rows["aum"] < 0)))
        if turn := stop.turn:
            return max(n_negative, round((1 - self.epochs[turn - 1].agreement) * int(is_scored.sum())))
        return n_negative

    def _named(self, labels: np.ndarray) -> Any:
        return labels.astype(np.int64) if self.classes is None else pd.Series(self.classes).array.take(labels)


def _in_order(classes: Classes) -> list[Any]:
    """The names by their logits' places. torchvision's `class_to_idx` maps one way, and an `id2label` the other."""
    if not isinstance(classes, Mapping | Set):
        return list(classes)
    pairs = list(classes.items()) if isinstance(classes, Mapping) else []
    places = [str(place) for place in range(len(classes))]  # JSON has made strings of an id2label's keys
    ways = [{str(key): value for key, value in pairs}, {str(value): key for key, value in pairs}]
    orders = [[names[place] for place in places] for names in ways if set(names) == set(places)]
    if not orders or list(map(str, orders[0])) != list(map(str, orders[-1])):
        raise UserError(
            "`classes` does not say which name goes with which logit. Give a list, in the order of the logits.",
            "bad_setting",
        )
    return orders[0]
