"""A StudyResult as an MLflow run: values as metrics, everything as files, and back."""

import json
from collections.abc import Mapping

import pandas as pd

from truthgap.base.errors import Note, UserError, listing
from truthgap.base.io import file_name
from truthgap.results.figures import Figure
from truthgap.results.record import Record
from truthgap.results.result import ResultTable, StudyResult, Value, plain
from truthgap.store.connection import Store, StoredRun, StoreError
from truthgap.store.reading import read_file

FORMAT = 3  # 1 had no methods; 2 told the tables and figures of the design and of quality by their names
RESULT_FILE = "result.json"


def as_record(
    result: StudyResult, name: str, key: str, params: Mapping[str, object], tags: Mapping[str, str]
) -> Record:
    """A result as one run's record."""
    content = {
        "format": FORMAT,
        **{field: getattr(result, field) for field in ("source", "basis", "values", "findings", "methods")},
        "notes": [note.to_json() for note in result.notes],
        "design": result.design,
        "quality": result.quality,
        "answers": result.answers,
        "comparison": result.comparison,
        "tables": {
            name: {
                "caption": table.caption,
                "in_report": table.in_report,
                "columns": [str(column) for column in table.frame.columns],
                "rows": [[plain(cell) for cell in row] for row in table.frame.itertuples(index=False)],
            }
            for name, table in result.tables.items()
        },
        "figures": {name: figure.caption for name, figure in result.figures.items()},
    }
    files = {RESULT_FILE: json.dumps(content, default=str).encode()}
    for title, figure in result.figures.items():
        files |= {f"{file_name(title)}.svg": figure.svg.encode(), f"{file_name(title)}.pdf": figure.pdf}
    metrics = {file_name(key): float(value) for key, value in result.values.items() if isinstance(value, int | float)}
    return Record(
        name, key, {**params, "source": result.source, "basis": result.basis}, metrics, tags=tags, files=files
    )


class DamagedResult(StoreError):
    """The file of a stored result is missing or cut."""

    code = "damaged_result"


def read_result(store: Store, run: StoredRun) -> StudyResult:
    """A damaged figure is left out, with a note."""
    try:
        content = json.loads(read_file(store, run, RESULT_FILE))
    except (StoreError, ValueError):
        raise DamagedResult(f"The file of the stored result {run.run_id} is missing or damaged.") from None
    if content.pop("format") > FORMAT:
        raise UserError(
            f"The result in run {run.run_id} was stored by a newer truthgap. Upgrade to read it.", "newer_format"
        )
    content["notes"] = list(map(Note.from_json, content["notes"]))
    names = [*content["tables"], *content["figures"]]
    for part, starts in (("design", ("design", "example")), ("quality", ("quality_",))):
        by_name = [name for name in names if name.rpartition(".")[2].startswith(starts)]
        content[part] = tuple(content.get(part, by_name))
    content |= {part: tuple(content.get(part, ())) for part in ("answers", "comparison")}
    content["tables"] = {
        name: ResultTable(_frame(table["rows"], table["columns"]), table["caption"], table["in_report"])
        for name, table in content["tables"].items()
    }
    figures = {name: _figure(store, run, file_name(name), caption) for name, caption in content["figures"].items()}
    content["figures"] = {name: figure for name, figure in figures.items() if figure}
    if lost := [name for name, figure in figures.items() if not figure]:
        content["notes"].append(
            Note(
                f"Stored figures are missing or damaged: {listing(lost)}. Run the analysis again.",
                "damaged_figures",
                names=lost,
            )
        )
    return StudyResult(**content)


def _frame(rows: list[list[Value]], columns: list[str]) -> pd.DataFrame:
    """Counts stay whole numbers where some are missing."""
    frame = pd.DataFrame(rows, columns=columns)
    for place, cells in enumerate(zip(*rows, strict=True)):
        if {type(cell) for cell in cells} == {int, type(None)}:
            frame.isetitem(place, pd.array(cells, dtype="Int64"))
    return frame


def _figure(store: Store, run: StoredRun, stem: str, caption: str) -> Figure | None:
    try:
        svg, pdf = read_file(store, run, f"{stem}.svg").decode(), read_file(store, run, f"{stem}.pdf")
    except (StoreError, ValueError):
        return None
    return Figure(caption, svg, pdf) if svg.rstrip().endswith("</svg>") else None
