"""Several annotators' votes, and what their consensus says of each annotator."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truthgap.audit.inputs import Inputs, RowNames, side_table
from truthgap.audit.labels import MAX_PROBABILITIES, Labels
from truthgap.audit.provenance import ANNOTATOR_NAME
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import Note, UserError, counted, listing, setting
from truthgap.base.io import expanded
from truthgap.datasets.dataset import read_labels
from truthgap.label_quality.annotators import Consensus, Votes
from truthgap.stats import share_interval
from truthgap.tables import Table, cells
from truthgap.tables.encoder import ID_NAME

# --- Several annotators' votes: from a file of their own, or from columns of the table.

LABEL_COLUMN = "(the label column)"
_HEADINGS = {"annotator": ("worker", "worker_id", "annotator_id", "rater", "coder"), "label": ("vote", "answer")}
_ABSTENTIONS = ("abstain", "abstained", "abstention", "skip", "skipped")
MAX_SLIPS = 0.05  # of the items with several rows. A column that differs within more describes the annotation


@dataclass(frozen=True)
class Annotations:
    cast: pd.DataFrame  # row, annotator, label; from a table of votes, also the place there
    words: pd.Series  # the label column, if there is one; otherwise each row's commonest vote
    columns: list[str]  # those of the table that hold votes
    item: str | None
    notes: list[Note]

    def numbered(self, labels: Labels) -> tuple[Votes, pd.Index]:
        """The votes for classes that are judged, and the annotators' names."""
        places = pd.Index(labels.classes).get_indexer(self.cast["label"].replace(labels.misspelt))
        cast = self.cast[places >= 0]
        if len(cast) * len(labels.classes) > MAX_PROBABILITIES:
            raise UserError(
                f"There are {len(cast):,} votes and {len(labels.classes)} classes, over the limit of "
                f"{MAX_PROBABILITIES:,} for their product. Audit a part of the items.",
                "over_limit",
            )
        annotators, names = pd.factorize(cast["annotator"])
        rows = cast["row"].to_numpy(dtype=np.int64)
        return Votes(rows, annotators, places[places >= 0], len(labels.words), len(labels.classes)), names

    def by_export_row(self, labels: Labels, n_rows: int) -> NDArray[np.int64]:
        """The class voted for in each row of the table of votes; -1 where none counts."""
        voted = self.cast.set_index("place")["label"].replace(labels.misspelt).reindex(range(n_rows))
        return pd.Index(labels.classes).get_indexer(voted).astype(np.int64)


def with_a_row_an_item(inputs: Inputs, settings: AuditSettings) -> tuple[Inputs, Any]:
    """The inputs and their votes. An export with a row for each annotation becomes a table of items, and votes."""
    table, votes = inputs.table, settings.votes
    if not settings.item or settings.annotators or not (votes is None or _is_the_table(votes, inputs)):
        return inputs, votes
    item = table.column(settings.item)
    items = pd.factorize(table.words(item))[0]
    named = [column for column in table.columns if ANNOTATOR_NAME.fullmatch(cells.name_key(column))]
    annotator = table.column(settings.annotator) if settings.annotator else next(iter(named), None)
    if items.max() + 1 == np.sum(items >= 0) or (annotator is None and votes is None):
        return inputs, votes
    if annotator is None:
        raise UserError(
            f"{table.name} has several rows for an item. Name its annotators' column with {setting('annotator')}.",
            "missing_setting",
        )
    if (items < 0).any():
        raise UserError(f'{table.where(int(items.argmin()))} has no "{item}". Fill that in.', "empty_cell")
    n_differing = {column: (table.words(column).groupby(items).nunique() > 1).sum() for column in table.columns}
    differing = [column for column in table.columns if n_differing[column]]
    label = inputs.own_column(inputs.label) or _column_of_votes(
        table, [name for name in differing if name != annotator]
    )
    most_slips = MAX_SLIPS * np.sum(np.bincount(items) > 1)
    varying = [column for column in differing if n_differing[column] > most_slips or column in (label, annotator)]
    slipped = [column for column in differing if column not in varying]
    cast = pd.DataFrame({"item": table.cells[item], "annotator": table.cells[annotator], "label": table.cells[label]})

    of_items = [column for column in table.columns if column not in (*varying, label, annotator)]
    firsts = np.unique(items, return_index=True)[1]
    filled = table.cells[of_items].where(pd.DataFrame({name: table.words(name).notna() for name in of_items}))
    for column in slipped:
        n_alike = table.words(column).groupby([items, table.words(column)]).transform("size")
        filled[column] = filled[column].where(n_alike == n_alike.groupby(items).transform("max"))
    slips = f" These differ within a few items, which get their commonest value: {listing(slipped)}." if slipped else ""
    note = Note(
        f'Each row is one annotator\'s vote in "{label}", on one of {len(firsts):,} items. Not learnt from, since they '
        f"differ within an item: {listing(varying)}.{slips}",
        "row_an_annotation",
        label=label,
    )
    lines = [table.lines[row] for row in firsts] if table.lines else None
    by_item = Table(table.name, filled.groupby(items).first(), table.options, lines=lines, notes=[*table.notes, note])
    by_item.row_numbers = table.row_numbers[firsts]
    group = inputs.group
    if group:
        is_kept = group.table is table and group.column in of_items
        group = replace(group, table=by_item if is_kept else group.table.take(firsts))
    return Inputs(by_item, None, group, inputs.index[firsts], inputs.path, (table, items.astype(np.int64))), cast


def _is_the_table(votes: Any, inputs: Inputs) -> bool:
    if isinstance(votes, str | PathLike):
        return inputs.path is not None and expanded(votes).resolve() == inputs.path.resolve()
    return isinstance(votes, pd.DataFrame) and votes.reset_index(drop=True).equals(inputs.table.cells)


def _column_of_votes(table: Table, varying: list[str]) -> str:
    """The one that is called so, or else the only one with few values among those that differ within an item."""
    if named := next(filter(None, map(table.find, ("label", *_HEADINGS["label"]))), None):
        return named
    few = [name for name in varying if table.words(name).nunique() <= min(50, len(table) / 10)]
    few = [name for name in few if not ID_NAME.fullmatch(name) and table.kind(name) != "date"]
    if len(few) != 1:
        raise UserError(
            f"Name the column of {table.name} that holds the votes, with {setting('label')}. These differ within an "
            f"item: {listing(varying) or 'none'}.",
            "missing_setting",
        )
    return few[0]


def read_annotations(votes: Any, inputs: Inputs, settings: AuditSettings) -> Annotations | None:
    """The annotators' votes, from columns of the table or from a table of their own."""
    table, notes = inputs.table, list[Note]()
    if votes is None and not settings.annotators:
        return None
    if votes is not None and settings.annotators:
        raise UserError(
            f"Give the votes once: with {setting('votes')}, or with {setting('annotators')}.", "conflicting_settings"
        )
    columns = list(dict.fromkeys(table.column(name) for name in settings.annotators))
    item = table.column(settings.item) if settings.item else None
    if len(columns) == 1:
        raise UserError(
            f"Name at least two columns of votes. One column is a label: {setting('label', columns[0])}.", "bad_setting"
        )
    if columns:
        parts = [_as_written(table, name).dropna().to_frame("label").assign(annotator=name) for name in columns]
        cast = pd.concat(parts).rename_axis("row").reset_index()
    elif item is None:
        raise UserError(
            f"Name the column that ties each vote to a row of {table.name}, with {setting('item')}.", "missing_setting"
        )
    else:
        cast = _from_file(side_table(votes, "votes", settings), table, item, notes)
    if cast.empty:
        raise UserError(f"There is no vote on any row of {table.name}. Fill in the annotators' labels.", "no_votes")

    own = read_labels(inputs.label.table, inputs.label.column) if inputs.label else pd.Series([], dtype="str")
    spelling = {cells.level_key(label): label for label in own.dropna().unique()}
    voted = read_labels(Table("The votes", cast[["label"]], table.options), "label")
    if table.options.missing is None:
        check_abstentions(set(voted.dropna()), set(own.dropna()))
    cast["label"] = voted.map({label: spelling.get(cells.level_key(label), label) for label in voted.unique()}).array
    if not inputs.label:
        tallies = cast.groupby(["row", "label"], sort=False).size().sort_values(ascending=False, kind="stable")
        winners = tallies.reset_index().drop_duplicates("row").set_index("row")["label"]
        notes.append(
            Note("The given label of a row is its commonest vote, or the first of those that tie.", "majority_vote")
        )
        return Annotations(cast, winners.reindex(range(len(table))), columns, item, notes)
    if not cast["label"].isin(own).any():
        raise UserError(
            f"The votes ({listing(cast['label'].unique(), 5)}) and the labels ({listing(spelling.values(), 5)}) "
            "have no class in common. Spell the classes the same in both.",
            "unmatched_votes",
        )
    # Where there are votes the label is most likely one of them, and would count twice.
    alone = own.dropna().drop(cast["row"].unique(), errors="ignore")
    lone_votes = pd.DataFrame({"row": alone.index, "annotator": LABEL_COLUMN, "label": alone.array})
    return Annotations(pd.concat([cast, lone_votes], ignore_index=True), own, columns, item, notes)


def _as_written(table: Table, column: str) -> pd.Series:
    """Votes are tidied together, so that a code means the same in every annotator's column."""
    return table.shown(column).where(table.words(column).notna())


def check_abstentions(voted: set[str], known: set[str]) -> None:
    """Weak supervision writes -1 for no vote. Beside a single other class, it is the negative one."""
    for vote in sorted(voted - known):
        if len(voted) > 2 and (vote == "-1" or vote.casefold() in _ABSTENTIONS):
            raise UserError(
                f'Is the vote "{vote}" an abstention? If so, add {setting("missing", vote)}. If it is a class, '
                f"say that only empty cells are missing, with {setting('missing', '')}.",
                "ambiguous_vote",
                vote=vote,
            )


def _from_file(votes: Table, table: Table, item: str, notes: list[Note]) -> pd.DataFrame:
    """A row a vote, from a table of items, annotators and labels."""

    def column(name: str, others: tuple[str, ...]) -> pd.Series:
        found = next(filter(None, map(votes.find, (name, *others))), None) or votes.column(name)
        return _as_written(votes, found) if name == "label" else votes.words(found)

    items = table.words(item).dropna()
    if (again := items[items.duplicated()]).size:
        raise UserError(
            f'{table.where(again.index[0])}: the item "{again.iloc[0]}" has an earlier row too. '
            "The table needs one row for each item.",
            "repeated_row",
        )
    cast = pd.DataFrame(
        {"item": column(item, ("item",)), **{name: column(name, _HEADINGS[name]) for name in _HEADINGS}}
    )
    if (blank := cast["label"].notna() & cast[["item", "annotator"]].isna().any(axis=1)).any():
        raise UserError(
            f"{votes.where(int(blank.argmax()))}: this vote lacks its item or annotator. Fill that in.", "empty_cell"
        )
    cast = cast.dropna()
    for name, known in (("item", items), ("annotator", pd.Series([], dtype="str"))):
        # A spelling that differs only in case is the same one, unless the table itself tells the two apart.
        spellings = pd.concat([known, cast[name]]).drop_duplicates()
        first = spellings.groupby(spellings.map(cells.level_key).array).first()
        cast[name] = cast[name].where(cast[name].isin(known), cast[name].map(cells.level_key).map(first))
    cast["row"] = cast["item"].map(pd.Series(items.index, index=items.array))
    strangers = cast.loc[cast["row"].isna(), "item"]
    if len(strangers) > len(cast) / 2 and cast["row"].nunique() < len(items) / 2:
        raise UserError(
            f"Most votes in {votes.name} are on items that {table.name} lacks, such as {listing(strangers.unique(), 3)}"
            f'. Its column "{item}" has {listing(items, 3)}. Write the items the same in both.',
            "unmatched_votes",
        )
    notes += [note.reworded(f"{votes.name}: {note}") for note in votes.notes]
    if len(strangers):
        notes.append(
            Note(
                f"Left out {counted(len(strangers), 'vote')} on items that have no row: "
                f"{listing(strangers.unique(), 5)}.",
                "unmatched_votes",
            )
        )
    cast = cast.dropna()
    if repeats := int(cast.duplicated(["row", "annotator"]).sum()):
        notes.append(
            Note(
                f"Where an annotator voted on an item again, the last vote counts ({repeats:,} were replaced).",
                "repeated_votes",
                n=repeats,
            )
        )
    cast = cast.drop_duplicates(["row", "annotator"], keep="last")
    return cast[["row", "annotator", "label"]].astype({"row": int}).reset_index(names="place")


# --- What the consensus of the votes says of each annotator and item.

# An item is worth another vote if its consensus is less sure than this.
SURE_ENOUGH = 0.8


def quality_and_confusions(
    votes: Votes, annotators: pd.Index, consensus: Consensus, labels: Labels
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each annotator's quality, worst first, and each one's confusions, commonest first."""
    agreed = consensus.label_scores.suggested[votes.row]
    cast = pd.DataFrame({"annotator": annotators[votes.annotator], "right": consensus.right})
    cast = cast.assign(
        consensus=labels.as_given(labels.named(agreed)), voted=labels.as_given(labels.named(votes.label))
    )
    pairs = cast.groupby(["annotator", "consensus", "voted"], sort=False).size().rename("n_votes").reset_index()
    pairs["share"] = pairs["n_votes"] / pairs.groupby(["annotator", "consensus"], sort=False)["n_votes"].transform(
        "sum"
    )
    confusions = pairs[pairs["consensus"] != pairs["voted"]]
    confusions = confusions.sort_values("n_votes", ascending=False, kind="stable", ignore_index=True)

    quality = cast.groupby("annotator", sort=False)["right"].agg(n_votes="size", quality="mean")
    intervals = [share_interval(round(n * share), n) for n, share in quality.itertuples(index=False)]
    quality = quality.assign(low=[each.low for each in intervals], high=[each.high for each in intervals])
    worst = confusions.drop_duplicates("annotator").set_index("annotator")
    quality["commonest_confusion"] = pd.Series(
        {name: f"{each['voted']} for {each['consensus']} ({each['n_votes']})" for name, each in worst.iterrows()},
        dtype="str",
    )
    return quality.sort_values("quality", kind="stable").reset_index(), confusions


def worth_another_vote(
    votes: Votes, true: NDArray[np.float64], is_open: pd.Series, labels: Labels, names: RowNames
) -> pd.DataFrame:
    """The least sure first."""
    sureness = np.where(is_open, true.max(axis=1), 1)
    rows = np.argsort(sureness, kind="stable")[: int((sureness < SURE_ENOUGH).sum())]
    second, first = np.argsort(true[rows], axis=1, kind="stable")[:, -2:].T
    facts = {
        "n_votes": np.bincount(votes.row, minlength=votes.n_rows)[rows],
        "consensus": labels.as_given(labels.named(first)),
        "confidence": sureness[rows].round(4),
        "runner_up": labels.as_given(labels.named(second)),
    }
    return names.frame(rows, facts)
