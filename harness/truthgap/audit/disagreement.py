"""The annotators and periods whose labels disagree with the held-out models, or with the checks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaln, softmax
from scipy.stats import hypergeom

from truthgap.audit.labels import Labels
from truthgap.audit.provenance import ANNOTATOR, TIME, Source
from truthgap.base.errors import Note
from truthgap.label_quality.scores import LabelScores
from truthgap.tables import cells

# An annotator or a period is named if chance explains its disagreement less often than this, among all that were
# tried, and if it lies this far above that of other rows of the same classes.
SIGNIFICANCE, MIN_EXCESS = 0.01, 0.05
MAX_SPLITS, MAX_PAIRS, MAX_REPORTED_TIMES = 100, 2, 3
# Of the disputed rows: the share from which a pair of classes is named, and each direction's for a swap.
MAIN_PAIR, EACH_WAY = 0.5, 0.2


@dataclass(frozen=True)
class Disagreement:
    by_annotator: pd.DataFrame | None
    by_period: pd.DataFrame | None
    warnings: list[Note]
    is_odd: NDArray[np.bool_]  # the rows of the annotators and periods that are warned of


Finding = tuple[Note, pd.Index]  # a warning, and the rows that it is about


def find_disagreement(
    sources: list[Source], labels: Labels, believed: NDArray[np.int64], learnt: LabelScores | None = None
) -> Disagreement:
    """`believed` is each row's class as the models predict it without its label, or as it was checked.

    The models side with the commoner habit, right or wrong. Scores `learnt` from a sample of checks tell which it is.
    """
    judged, is_odd = labels.given >= 0, np.zeros(len(believed), dtype=bool)
    if not sources:
        return Disagreement(None, None, [], is_odd)
    rows = pd.DataFrame({"given": labels.named(labels.given), "believed": labels.named(believed)})
    if learnt:
        rows = rows.assign(wrong=learnt.score, true=labels.named(learnt.true.argmax(axis=1)))
    rows = _disputing(rows[judged], (labels.given != believed)[judged])
    annotators = [source for source in sources if source.kind == ANNOTATOR]
    periods = [source for source in sources if source.kind == TIME][:MAX_REPORTED_TIMES]
    times = [source for source in periods if source.moments is not None]
    found = [each for source in annotators for each in _odd_annotators(source, times, rows)]
    found += [each for source in times for each in _change_in_time(source, rows)]
    for _, own in found:
        is_odd[own] = True
    by_annotator = _table(annotators, rows, ANNOTATOR)
    if by_annotator is not None:
        by_annotator = by_annotator.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    return Disagreement(by_annotator, _table(periods, rows, "period"), [note for note, _ in found], is_odd)


def _disputing(rows: pd.DataFrame, disputed: NDArray[np.bool_] | pd.Series) -> pd.DataFrame:
    """With each row's `excess` over the rows that are believed to be of its class."""
    rows = rows.assign(disputed=disputed)
    return rows.assign(excess=rows["disputed"] - rows.groupby("believed")["disputed"].transform("mean"))


def _table(sources: list[Source], rows: pd.DataFrame, heading: str) -> pd.DataFrame | None:
    lines = []
    for source in sources:
        for code, own in rows.groupby(source.codes[rows.index]):
            if code >= 0:
                pairs = _pairs(own)
                commonest = "{} for {} ({})".format(*pairs.index[0], pairs.iloc[0]) if len(pairs) else ""
                share = round(own["disputed"].mean(), 4)
                rate = round(own["wrong"].mean(), 4) if "wrong" in own else np.nan
                lines.append((source.column, source.names[code], len(own), pairs.sum(), share, commonest, rate))
    columns = ["column", heading, "n_rows", "n_disagreeing", "share", "commonest_confusion", "estimated_noise_rate"]
    return pd.DataFrame(lines, columns=columns).dropna(axis=1) if lines else None


def _odd_annotators(source: Source, times: list[Source], rows: pd.DataFrame) -> list[Finding]:
    rows = rows[source.codes[rows.index] >= 0]
    codes, found = source.codes[rows.index], []
    sums = rows.groupby(codes).agg(n=("disputed", "size"), disputed=("disputed", "sum"), excess=("excess", "sum"))
    p = _p_of_excess(sums["n"].to_numpy(), sums["disputed"].to_numpy(), sums["excess"].to_numpy(), rows)
    for code in sums.index[np.argsort(p, kind="stable")][: min(5, np.sum(p * len(sums) < SIGNIFICANCE))]:
        own, name = codes == code, source.names[code]
        by_checks = ""
        if "wrong" in rows:
            theirs, others = rows["wrong"][own].mean(), rows["wrong"][~own].mean()
            by_checks = f" Going by the checks, {theirs:.0%} of theirs are wrong, and {others:.0%} of the others'."
        changes = [f" Among theirs alone: {note}" for time in times for note, _ in _change_in_time(time, rows[own])]
        note = Note(
            f'Annotator {name} (column "{source.column}") {_confusion(rows[own])}: the models disagree with '
            f"{rows['disputed'][own].mean():.0%} of their {own.sum():,} labels, and with "
            f"{rows['disputed'][~own].mean():.0%} of the others'.{by_checks}{''.join(changes[:1])}",
            "annotator_differs",
            column=source.column,
            annotator=name,
        )
        found.append((note, rows.index[own]))
    return found


def _change_in_time(source: Source, rows: pd.DataFrame) -> list[Finding]:
    """Models that are torn between two habits disagree with both as often, but in opposite ways."""
    if found := _split_in_time(source, rows, "the models disagree with", SIGNIFICANCE):
        return found
    for given, believed in _pairs(rows).index[:MAX_PAIRS]:
        own = _disputing(rows, (rows["given"] == given) & (rows["believed"] == believed))
        how = f'"{given}" stands where the models see "{believed}" in'
        if found := _split_in_time(source, own, how, SIGNIFICANCE / MAX_PAIRS):
            return found
    return []


def _split_in_time(source: Source, rows: pd.DataFrame, how: str, significance: float) -> list[Finding]:
    """The moment that divides the rows into those with more and with less disagreement, if one clearly does."""
    assert source.moments is not None
    moments = source.moments[rows.index].dropna().sort_values(kind="stable")
    rows = rows.loc[moments.index]
    every_split = np.flatnonzero(~moments.duplicated())[1:]
    if not len(splits := every_split[:: len(every_split) // MAX_SPLITS + 1]):
        return []
    sums = np.column_stack([np.ones(len(rows)), rows["disputed"], rows["excess"]]).cumsum(axis=0)
    before, after = sums[splits - 1], sums[-1] - sums[splits - 1]
    p = np.stack([_p_of_excess(n, disputed, excess, rows) for n, disputed, excess in (before.T, after.T)])
    if p.min() * p.size >= significance:
        return []
    # In a long table many a p is rounded to zero, so the split is ranked by the difference in its standard errors.
    contrast = (after[:, 2] / after[:, 0] - before[:, 2] / before[:, 0]) * np.sqrt(before[:, 0] * after[:, 0])
    best = np.abs(contrast).argmax()
    earliest, split, latest = _locate_change(rows, every_split, splits[best], is_later_worse=contrast[best] > 0)
    parts, shown = (rows.iloc[:split], rows.iloc[split:]), moments.iloc[[earliest, split, latest]]
    worse = int(parts[1]["disputed"].mean() > parts[0]["disputed"].mean())
    is_in_days = moments.dtype.kind == "M" and moments.iloc[-1] - moments.iloc[0] > pd.Timedelta(days=7)
    first, when, last = (cells.tidy(moment.date() if is_in_days else moment) for moment in shown)
    within = "" if first == last else f", 95% interval {first} to {last}"
    note = Note(
        f'The labels changed at about {when} (column "{source.column}"{within}): {how} '
        f"{parts[0]['disputed'].mean():.0%} of those before, and {parts[1]['disputed'].mean():.0%} from then "
        f"on. {_which_is_wrong(*parts)}",
        "labels_drift",
        column=source.column,
        when=when,
    )
    return [(note, parts[worse].index)]


def _which_is_wrong(earlier: pd.DataFrame, later: pd.DataFrame) -> str:
    parts = {"earlier": earlier, "later": later}
    if "wrong" not in earlier:
        odd, usual = sorted(parts, key=lambda name: -parts[name]["disputed"].mean())
        return (
            f"Held against the {usual} labelling, the {odd} {_confusion(parts[odd])}. Only checked rows can tell which "
            "of the two is right."
        )
    worse = max(parts, key=lambda name: parts[name]["wrong"].mean())
    rows = parts[worse]
    rows = rows.assign(believed=rows["true"], disputed=rows["true"] != rows["given"])
    how = f" The {worse} labelling {_confusion(rows)}." if rows["disputed"].any() else ""
    return (
        f"Going by the checks, {earlier['wrong'].mean():.0%} of those before are wrong, and "
        f"{later['wrong'].mean():.0%} from then on.{how}"
    )


def _locate_change(
    rows: pd.DataFrame, splits: NDArray[np.int64], rough: int, *, is_later_worse: bool
) -> NDArray[np.int64]:
    """The median of the change's posterior among the `splits`, between the ends of its 95% interval.

    The likeliest split would be late: it lies at the first disputed row, however many right ones the change preceded.
    """
    is_worse = (np.arange(len(rows)) >= rough) == is_later_worse
    worse, better = (rows[part].groupby("believed")["disputed"].mean() for part in (is_worse, ~is_worse))
    rise = worse.sub(better, fill_value=0)
    overall = rows["disputed"][is_worse].mean() - rows["disputed"][~is_worse].mean()
    # Rows of a class that the change did not touch say nothing of its moment.
    is_touched = rows["believed"].isin(rise.index[rise >= min(overall / 2, rise.max())])
    counts = np.column_stack([is_touched & rows["disputed"], is_touched & ~rows["disputed"]]).cumsum(axis=0)
    before, after = counts[splits - 1] + 0.5, counts[-1] - counts[splits - 1] + 0.5
    posterior = softmax(betaln(*before.T) + betaln(*after.T))
    return splits[np.searchsorted(posterior.cumsum(), [0.025, 0.5, 0.975])]


def _p_of_excess(
    n: NDArray[np.floating], disputed: NDArray[np.floating], excess: NDArray[np.floating], rows: pd.DataFrame
) -> NDArray[np.float64]:
    """Fisher's exact test that each part of the rows has more disagreement than the rest; 1 where that is slight."""
    above_the_rest = excess / n - (rows["excess"].sum() - excess) / np.maximum(len(rows) - n, 1)
    p = hypergeom.sf(disputed - 1, len(rows), rows["disputed"].sum(), n)
    return np.where(above_the_rest >= MIN_EXCESS, p, 1.0)


def _pairs(rows: pd.DataFrame) -> pd.Series:
    """Counts by given and believed class, commonest first."""
    return rows[rows["disputed"]].value_counts(["given", "believed"])


def _confusion(rows: pd.DataFrame) -> str:
    shares = _pairs(rows) / rows["disputed"].sum()
    (given, believed), share = shares.index[0], shares.iloc[0]
    back = shares.get((believed, given), 0)
    if back >= EACH_WAY and share + back > MAIN_PAIR:
        return f'swaps "{given}" and "{believed}"'
    return f'gives "{given}" for "{believed}"' if share > MAIN_PAIR else "differs from the rest"
