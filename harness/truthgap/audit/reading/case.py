"""Read all that an audit is given, and refuse what is wrong with it, before anything trains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truthgap.audit.reading import answers, own_models
from truthgap.audit.reading.answer_log import AnswerLog
from truthgap.audit.reading.features import IGNORED, AuditFeatures, Uses, features_of
from truthgap.audit.reading.giveaways import earlier_outputs
from truthgap.audit.reading.inputs import Inputs, Place
from truthgap.audit.reading.labels import Labels, labels_of
from truthgap.audit.reading.naming import RowNames
from truthgap.audit.reading.row_identity import RowFinder
from truthgap.audit.reading.votes import Ballots, read_ballots
from truthgap.audit.settings import AuditSettings
from truthgap.base.errors import UserError
from truthgap.base.files import expanded
from truthgap.datasets.dataset import read_labels
from truthgap.judging.evidence import Evidence
from truthgap.tables.columns import ID_NAME, own_name


@dataclass(frozen=True)
class Case:
    inputs: Inputs
    labels: Labels
    features: AuditFeatures
    names: RowNames
    rows: RowFinder
    answers: answers.Answers
    ballots: Ballots | None
    probabilities: NDArray[np.float64] | None
    other_files: list[Path]  # of votes and probabilities
    notes: list[str]
    embeddings: NDArray[np.float32] | None = None

    @property
    def evidence(self) -> Evidence | None:
        """None if no column can be learnt from."""
        values, embeddings = self.features.values, self.embeddings
        if not values.shape[1]:
            if embeddings is None:
                return None
            values, embeddings = embeddings, None
        return Evidence(
            values, self.labels.groups, self.labels.fold_of, self.labels.seed, self.features.words, embeddings
        )


def read_case(
    inputs: Inputs, verified: Any, votes: Any, probabilities: Any, settings: AuditSettings, out: Path | None
) -> Case:
    table, ballots = inputs.table, read_ballots(votes, inputs, settings)
    if ballots:
        words = ballots.words
    elif inputs.label:
        words = read_labels(inputs.label.table, inputs.label.column)
    else:
        raise UserError(
            "Name the column of labels with the setting `label`, or give votes with the setting `votes` or the "
            "setting `annotators`."
        )
    log = AnswerLog.read(out)
    sources = answers.sources_of(verified, inputs, log)
    set_aside = _set_aside(inputs, ballots, sources, settings)
    outputs = earlier_outputs(table, words, [*set_aside, *(own_name(table, name) for name in settings.types)])
    needed = not (ballots or probabilities is not None or settings.embedding)
    features = features_of(table, set_aside | outputs, settings.types, needed=needed)
    if not features.spans and (settings.save_model or settings.recipe or settings.compare or settings.models):
        raise UserError(f"{table.name} has no column that a recipe could learn from. Ask for no model or comparison.")
    labels = labels_of(inputs, words, features.copies, settings, ballots.cast["label"] if ballots else None)

    unused = [name for name, (use, _) in features.uses.items() if use == "left out" and name not in outputs]
    identifiers = {column.name for column in features.planned if column.is_identifier}
    candidates = [name for name in unused if name in identifiers or ID_NAME.fullmatch(name) or not features.spans]
    item = [own_name(table, settings.item)] if settings.item else []
    names = RowNames.of(table, item or candidates, from_file=inputs.path is not None)
    known = list(dict.fromkeys([*labels.classes, *words.dropna().unique()]))
    of_labels = [name for name, (use, _) in set_aside.items() if use in ("label", "votes", "checked labels")]
    rows = RowFinder(table, words if inputs.label else None, of_labels, names.id_column)
    checked = answers.read_answers(sources, inputs, rows, words, known, log, out, skip_unplaced=settings.skip_unplaced)
    shares, notes = None, list[str]()
    if probabilities is not None:
        shares, notes = own_models.read_probabilities(probabilities, inputs, labels, names.id_column)
    files = [expanded(each).absolute() for each in (votes, probabilities) if isinstance(each, str | PathLike)]
    notes += [*labels.notes, *(ballots.notes if ballots else []), *checked.notes]
    if outputs:
        notes.append(f"This table holds an earlier audit's columns, which were left out: {', '.join(outputs)}.")
    return Case(inputs, labels, features, names, rows, checked, ballots, shares, files, notes)


def with_embeddings(case: Case, model: str, progress: Callable[[str], None]) -> Case:
    progress(f"Embedding with {model}, unless that is cached.")
    embeddings, uses = own_models.embed(case.inputs, case.features, model)
    return replace(case, embeddings=embeddings, features=replace(case.features, uses=case.features.uses | uses))


def _set_aside(inputs: Inputs, ballots: Ballots | None, sources: list[Place | Path], settings: AuditSettings) -> Uses:
    """The columns that have another part to play than that of a feature."""
    table = inputs.table
    parts = [
        *((own_name(table, name), "left out", IGNORED) for name in settings.ignore),
        (settings.item and own_name(table, settings.item), "item", "names the rows"),
        (inputs.own_column(inputs.group), "group", "rows that share a value stay in one fold"),
        *((column, "votes", "") for column in (ballots.columns if ballots else [])),
        *((inputs.own_column(source), "checked labels", "") for source in sources if isinstance(source, Place)),
        (inputs.own_column(inputs.label), "label", ""),
    ]
    return {column: (use, remark) for column, use, remark in parts if column}
