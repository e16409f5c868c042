"""What an audit found, as values and in sentences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap import metrics
from truthgap.audit.answers import AT_RANDOM, Answers
from truthgap.audit.inputs import ROW, RowNames
from truthgap.base.errors import Note, counted, listing, setting
from truthgap.stats import Interval

# --- The matched gap: accuracy on training rows minus accuracy on held-out rows, both against given labels.


@dataclass(frozen=True)
class Curves:
    """Each of shape (folds, epochs)."""

    train_acc: NDArray[np.float64]
    noisy_val_acc: NDArray[np.float64]

    @property
    def matched_gap(self) -> NDArray[np.float64]:
        return metrics.gap(self.train_acc, self.noisy_val_acc)

    @property
    def onset(self) -> metrics.Onset:
        """T* of the folds' mean gap."""
        return metrics.t_star(self.matched_gap.mean(axis=0))

    @property
    def stop_epoch(self) -> int:
        """The first epoch, counted from 1, with the best mean accuracy on held-out rows."""
        return int(self.noisy_val_acc.mean(axis=0).argmax()) + 1

    def table(self) -> pd.DataFrame:
        """The folds' means, a row an epoch."""
        means = {name: getattr(self, name).mean(axis=0) for name in ("train_acc", "noisy_val_acc", "matched_gap")}
        return pd.DataFrame({"epoch": np.arange(self.train_acc.shape[1]) + 1, **means})


# --- What an audit found. The sentences, page and files are all made from this.

if TYPE_CHECKING:
    from truthgap.models.classifier import RobustClassifier

# Fields of the facts that list rows or annotators, and are written under their names unless they are None or empty.
LISTS = (
    *("changes", "annotators", "annotator_confusions", "more_votes", "by_annotator", "by_period"),
    *("misspellings", "duplicates", "outliers"),
)
RECALL = "recall_"  # before a class, in the headings of the comparison


@dataclass(frozen=True)
class FinalModel:
    classifier: "RobustClassifier"
    learnt_from: str  # "all rows" or "checked rows"
    accuracy: Interval | None  # on true labels, if the checks can tell it
    recalls: pd.Series | None = None  # of the likeliest labels of unseen rows, if there are checks or small classes


@dataclass(frozen=True, repr=False, eq=False)
class AuditFacts:
    name: str
    source: Path | None  # the file that was read, which `save` never writes over
    suspects: pd.DataFrame  # every row, worst first, under the index of the input
    disputed_rate: float  # of the labels, by the columns or the votes. The noise rate may be far higher, or lower
    estimated_noise_rate: float | None  # None until checked rows tell it
    reliable: bool  # whether they do so with a narrow interval
    classes: pd.DataFrame
    confusions: pd.DataFrame
    curves: Curves | None  # None if the table has no column to train a network on
    comparison: pd.DataFrame | None  # with `compare`
    columns: pd.DataFrame  # what was done with each
    warnings: list[Note]
    notes: list[Note]
    answers: Answers
    noise_rate_interval: tuple[float, float] | None = None  # 95%, with `verified`
    has_signal: bool = True
    agreement: float = 1.0  # the share of labels that the held-out models predict
    checked_rows: NDArray[np.int64] = field(default_factory=lambda: np.array([], dtype=np.int64))
    names: RowNames = field(default_factory=RowNames)
    class_names: list[Any] = field(default_factory=list)
    duplicates: pd.DataFrame = field(default_factory=pd.DataFrame)
    outliers: pd.DataFrame = field(default_factory=pd.DataFrame)
    misspellings: pd.DataFrame = field(default_factory=pd.DataFrame)
    review: pd.DataFrame | None = None  # in a first audit, or with `review`
    review_for: str = "both"
    by_annotator: pd.DataFrame | None = None  # with a column of annotators
    by_period: pd.DataFrame | None = None  # with a column of times
    corrected: pd.DataFrame | None = None  # with `verified` or votes
    changes: pd.DataFrame | None = None
    annotators: pd.DataFrame | None = None  # with votes
    annotator_confusions: pd.DataFrame | None = None
    more_votes: pd.DataFrame | None = None
    final: FinalModel | None = None  # with `save_model`
    corrected_file: tuple[str, Callable[[], str | bytes]] | None = None  # its name, and what makes its content
    review_identities: list[str] = field(default_factory=list)  # under which the page keeps each row's answer
    other_files: list[Path] = field(default_factory=list)
    evidence: str = "features"  # without votes: or "dynamics", or "features and dynamics"

    @property
    def model(self) -> "RobustClassifier | None":
        return self.final.classifier if self.final else None

    @property
    def n_rows(self) -> int:
        return len(self.suspects)

    @property
    def n_judged(self) -> int:
        return int(self.suspects["score"].count())

    @property
    def n_flagged(self) -> int:
        return int(self.suspects["flagged"].sum())

    @property
    def is_unchecked(self) -> pd.Series:
        """Of each suspect, whether it has a score and nobody has checked it."""
        return self.suspects["score"].notna() & ~self.suspects[ROW].isin(self.checked_rows)

    @property
    def unchecked(self) -> pd.DataFrame:
        """Those suspects, without the user's columns, whose copy would be as large as the table."""
        return self.suspects.iloc[:, :5][self.is_unchecked]

    @property
    def noise_rate_basis(self) -> str:
        return "checked rows" if self.noise_rate_interval else self.evidence if self.annotators is None else "votes"

    @property
    def stop_epoch(self) -> int | None:
        return self.curves.stop_epoch if self.curves else None

    @property
    def values(self) -> dict[str, Any]:
        """The flat summary that `--json` prints."""
        curves, (low, high) = self.curves, self.noise_rate_interval or (None, None)
        accuracy = self.final.accuracy if self.final else None
        return {
            "n_rows": self.n_rows,
            "n_judged": self.n_judged,
            "n_flagged": self.n_flagged,
            "disputed_rate": self.disputed_rate,
            "estimated_noise_rate": self.estimated_noise_rate,
            "estimated_noise_rate_low": low,
            "estimated_noise_rate_high": high,
            "noise_rate_basis": self.noise_rate_basis,
            "reliable": self.reliable,
            "n_verified": len(self.checked_rows),
            "n_verified_wrong": self.n_flagged - int(self.unchecked["flagged"].sum()),
            "n_changed": _length(self.changes),
            "n_review": _length(self.review),
            "n_review_at_random": 0 if self.review is None else int((self.review["picked"] == AT_RANDOM).sum()),
            "n_duplicates": len(self.duplicates),
            "n_outliers": len(self.outliers),
            "n_misspelt": len(self.misspellings),
            "n_annotators": _length(self.annotators),
            "n_more_votes": _length(self.more_votes),
            "stop_epoch": self.stop_epoch,
            "t_star": curves and int(curves.onset.epoch),
            "t_star_censored": curves and bool(curves.onset.censored),
            "aug_norm": curves and float(metrics.aug_norm(curves.matched_gap.mean(axis=0))),
            "noisy_val_acc": curves and float(curves.noisy_val_acc.mean(axis=0).max()),
            "best_recipe": None if self.comparison is None else self.comparison["recipe"].iloc[0],
            "model_recipe": None if self.model is None else str(self.model.recipe),
            "model_accuracy": accuracy and accuracy.value,
            "model_accuracy_low": accuracy and accuracy.low,
            "model_accuracy_high": accuracy and accuracy.high,
            "n_warnings": len(self.warnings),
        }


def _length(frame: pd.DataFrame | None) -> int:
    return 0 if frame is None else len(frame)


# --- An audit's answers in plain sentences, for the terminal and the page alike.

_DISPUTERS = {
    "features": "columns dispute",
    "dynamics": "training run disputes",
    "features and dynamics": "columns and the training run dispute",
}


def findings(result: AuditFacts) -> list[str]:
    answers = (how_noisy, which_rows, who_voted, what_is_odd, what_to_check, when_memorised, what_to_train)
    return [sentence for answer in answers if (sentence := answer(result))]


def how_noisy(result: AuditFacts) -> str:
    """What can be said of the noise rate, in sentences."""
    judged, values = f"{result.n_judged:,} judged labels", result.values
    verdict = "still had a wrong label" if result.answers.mended else "had a wrong label"
    checks = f"{counted(values['n_verified'], 'checked row')}, of which {values['n_verified_wrong']:,} {verdict}"
    if result.noise_rate_interval:
        low, high = result.noise_rate_interval
        sentence = (
            f"About {result.estimated_noise_rate:.1%} of the {judged} are wrong (95% interval {low:.1%} to "
            f"{high:.1%}), going by {checks}."
        )
    else:
        sentence = "How many labels are wrong is unknown until rows are checked."
        if values["n_verified"]:
            sentence = f"How many labels are wrong is still unknown: the {checks}, are no sample of the table."
        if not result.has_signal:
            return f"{sentence} The columns say too little to dispute any."
        disputers = _DISPUTERS[result.evidence] if result.annotators is None else "votes dispute"
        sentence += (
            f" The {disputers} {result.disputed_rate:.1%} of the "
            f"{judged}. That is not the noise rate, which may be far higher, or lower."
        )
    if not result.n_flagged or result.confusions.empty:
        return sentence
    worst = next(result.confusions.itertuples())
    return f'{sentence} Most often, a row labelled "{worst.given_label}" looks like "{worst.suggested_label}".'


def which_rows(result: AuditFacts) -> str:
    flagged, more = result.unchecked.query("flagged"), " more" if len(result.checked_rows) else ""
    changed = "" if result.changes is None else f"The corrected copy changes {counted(len(result.changes), 'label')}. "
    if flagged.empty:
        return f"{changed}No {'other ' if more else ''}row is doubtful enough to flag."
    count = f"1{more} row is" if len(flagged) == 1 else f"{len(flagged):,}{more} rows are"
    origin = " (counted from 0)" if result.names.file_rows is None else ""
    return f"{changed}{count} flagged for checking, starting with {result.names.name(flagged['row'].iloc[0])}{origin}."


def who_voted(result: AuditFacts) -> str:
    if result.annotators is None or result.more_votes is None:
        return ""
    quality, n_votes = result.annotators["quality"], result.annotators["n_votes"].sum()
    worst = result.annotators.loc[result.annotators["high"].idxmin()]
    return (
        f"{counted(len(quality), 'annotator')} cast {n_votes:,} votes, of which each got an estimated "
        f"{quality.min():.0%} to {quality.max():.0%} right; {worst['annotator']} has {worst['quality']:.0%} of "
        f"{worst['n_votes']:,}. Another vote is worth having on {counted(len(result.more_votes), 'item')}."
    )


def what_is_odd(result: AuditFacts) -> str:
    lists = {"misspelt label": result.misspellings, "duplicated row": result.duplicates, "outlier": result.outliers}
    counts = [counted(len(frame), noun) for noun, frame in lists.items() if len(frame)]
    return f"Listed apart: {listing(counts)}." if counts else ""


def what_to_check(result: AuditFacts) -> str:
    if result.review is None:
        if result.noise_rate_interval:
            return ""
        return f"For the noise rate, check rows at random: audit again with {setting('review_for', 'rate')}."
    if result.review.empty:
        return "Every row with a score has been checked."
    n_random = result.values["n_review_at_random"]
    n_highest = len(result.review) - n_random
    if not n_highest:
        split = "all drawn at random, for the noise rate"
    elif n_random:
        split = f"{n_highest:,} of the most doubtful, to find errors, and {n_random:,} at random, for the noise rate"
    else:
        caveat = "" if result.noise_rate_interval else ". They find errors, but cannot tell the noise rate"
        split = f"those with the highest scores{caveat}"
    sentences = [f"Check {counted(len(result.review), 'row')} next: {split}."]
    if n_waiting := int((~result.unchecked.query("flagged")[ROW].isin(result.review[ROW])).sum()):
        sooner = f"; {setting('review_for', 'errors')} takes them before any at random" if n_random else ""
        sentences.append(f"That leaves {counted(n_waiting, 'flagged row')} for a later round{sooner}.")
    return " ".join([*sentences, f"Then audit again, and give the answers with {setting('verified')}."])


def when_memorised(result: AuditFacts) -> str:
    if result.curves is None:
        return ""
    onset, epochs = result.curves.onset, result.curves.train_acc.shape[1]
    start = (
        f"A network shows no sign of memorising these labels within {epochs} epochs."
        if onset.censored
        else f"A network starts to memorise these labels at epoch {onset.epoch}."
    )
    if result.stop_epoch == epochs:
        return f"{start} It was still improving at epoch {epochs}, the last, so more epochs may help."
    return f"{start} Stop training at epoch {result.stop_epoch}, where it does best on rows it has not seen."


def what_to_train(result: AuditFacts) -> str:
    sentences = []
    if result.comparison is not None and result.comparison["one_class"].all():
        sentences.append("Every recipe predicts one class for all rows.")
    elif result.comparison is not None:
        best, *close = result.comparison.loc[~result.comparison["clearly_worse"], "recipe"]
        rivals = (
            f"but these rows cannot tell it apart from {listing(close)}" if close else "clearly ahead of every other"
        )
        sentences.append(f"By accuracy and balanced accuracy, the recipe {best} did best, {rivals}.")
    if result.final is not None:
        rows = (
            "the corrected labels" if result.final.learnt_from == "all rows" else "the checked rows, which did better"
        )
        sentences.append(f"A model of the recipe {result.final.classifier.recipe} was trained on {rows}.")
        if accuracy := result.final.accuracy:
            sentences.append(
                f"It gets about {accuracy.value:.1%} of true labels right (95% interval {accuracy.low:.1%} to "
                f"{accuracy.high:.1%})."
            )
        else:
            sentences.append("Its accuracy on true labels is unknown until enough rows are checked at random.")
        if result.final.recalls is not None:
            lowest_first = [f'{recall:.0%} of "{name}"' for name, recall in result.final.recalls.sort_values().items()]
            sentences.append(
                f"On rows that it has not seen, it agrees with the likeliest label for {listing(lowest_first, 5)}."
            )
    elif any(warning.code == "one_class_model" for warning in result.warnings):
        sentences.append("No model was saved, since it would predict one class for all rows.")
    elif result.curves is not None:
        ranked = "" if sentences else f"; to rank recipes first, add {setting('compare')}"
        sentences.append(f"For a model trained on the corrected labels, add {setting('save_model')}{ranked}.")
    return " ".join(sentences)
