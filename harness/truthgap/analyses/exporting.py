"""Write a result's tables and figures as files for a paper."""

import json
from pathlib import Path

from truthgap.analyses.result import StudyResult
from truthgap.formatting import show, spreadsheet_safe
from truthgap.pages import render


def export_result(result: StudyResult, folder: str | Path) -> None:
    """Write `values.json`, each table as CSV and LaTeX, and each figure as SVG and PDF.

    Those whose names start with `quality` also make a page of their own.
    """
    out = Path(folder)
    out.mkdir(parents=True, exist_ok=True)
    label = "simulated_" if result.basis == "simulated" else ""
    (out / f"{label}values.json").write_text(json.dumps(result.values, indent=2), encoding="utf-8")
    for name, table in result.tables.items():
        spreadsheet_safe(table.frame).to_csv(out / f"{label}{name}.csv", index=False)
        align = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.frame.dtypes)
        latex = table.frame.astype(object).map(show).to_latex(index=False, escape=True, column_format=align)
        (out / f"{label}{name}.tex").write_text(latex, encoding="utf-8")
    for name, figure in result.figures.items():
        (out / f"{label}{name}.svg").write_text(figure.svg, encoding="utf-8")
        (out / f"{label}{name}.pdf").write_bytes(figure.pdf)
    tables = [table for name, table in result.tables.items() if name.startswith("quality")]
    figures = [figure for name, figure in result.figures.items() if name.startswith("quality")]
    if tables or figures:
        page = render("truthgap", "quality.html", result=result, tables=tables, figures=figures)
        (out / "quality.html").write_text(page, encoding="utf-8")
