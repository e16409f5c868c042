"""Write a result's page, tables and figures as files for a paper."""

import json
import re
import unicodedata
from pathlib import Path

import pandas as pd

from truthgap.base.errors import Note
from truthgap.base.outputs import Content, Inputs, write_folder
from truthgap.results.formatting import show, spreadsheet_safe
from truthgap.results.pages import holds_numbers, render
from truthgap.results.result import StudyResult

# --- A study's own page: the user's comparison, its conclusions, the design as it was read, the results, and methods.


def study_page(result: StudyResult, title: str | None = None) -> str:
    """Self-contained HTML."""
    tables = {name: table for name, table in result.tables.items() if table.in_report}
    figures = {name: figure for name, figure in result.figures.items() if name not in result.quality}
    earlier = {*result.design, *result.comparison}
    return render(
        "truthgap.results",
        "study.html",
        result=result,
        title=title or result.source,
        findings=[finding for finding in result.findings if finding not in result.answers],
        comparison_tables=[table for name, table in tables.items() if name in result.comparison],
        comparison_figures=[figure for name, figure in figures.items() if name in result.comparison],
        design_tables=[table for name, table in tables.items() if name in result.design],
        design_figures=[figure for name, figure in figures.items() if name in result.design],
        tables=[table for name, table in tables.items() if name not in earlier],
        figures=[figure for name, figure in figures.items() if name not in earlier],
        exports={name: table for name, table in result.tables.items() if not table.in_report},
        label="simulated_" if result.basis == "simulated" else "",
    )


# --- Write a result's tables and figures as files for a paper.

MAX_LATEX_ROWS = 1000
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA").lower()
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {capital: _GREEK[capital.lower()].title() for capital in "ΓΔΘΛΞΠΣΥΦΨΩ"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # Signs of our own tables that pdflatex does not know.
    | {"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "±": r"$\pm$"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK.items()}
)
# What else pdflatex sets without a further package.
_LATEX_SIGNS = "ßæÆøØœŒłŁ–—‘’“”…†‡°×·µ§£€©²³"
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


def export_result(result: StudyResult, folder: str | Path, *, inputs: Inputs = ()) -> list[Note]:
    """Write `values.json`, each table as CSV and (up to 1,000 rows) LaTeX, and each figure as SVG and PDF.

    A study of people also gets its page, `index.html`.
    Those in the result's `quality` also make a page of their own. The files take the place of the last
    result that was exported to the folder, all of them or none. Any other file is left alone.

    Parameters
    ----------
    result
        What `analyze` or `tune` returned.
    folder
        Made if it does not exist.
    inputs
        Paths that must be neither replaced nor removed, even if an earlier export wrote them.

    Returns
    -------
    list of str
        Notes on earlier files that were kept or moved aside; mostly there are none.

    Examples
    --------
    >>> export_result(analyze("reversal", "trials.csv"), "results", inputs=["trials.csv"])  # doctest: +SKIP
    []
    """
    return write_folder(folder, result_files(result), kind="study", inputs=inputs)


def result_files(result: StudyResult) -> dict[str, Content]:
    """The content of each file, by its name."""
    label = "simulated_" if result.basis == "simulated" else ""
    files: dict[str, Content] = {f"{label}values.json": json.dumps(result.values, indent=2)}
    for name, table in result.tables.items():
        files[f"{label}{name}.csv"] = spreadsheet_safe(table.frame).to_csv(index=False)
        if len(table.frame) <= MAX_LATEX_ROWS:
            files[f"{label}{name}.tex"] = latex_table(table.frame)
    for name, figure in result.figures.items():
        files |= {f"{label}{name}.svg": figure.svg, f"{label}{name}.pdf": figure.pdf}
    tables = [table for name, table in result.tables.items() if name in result.quality]
    figures = [figure for name, figure in result.figures.items() if name in result.quality]
    if tables or figures:
        page = render("truthgap.results", "quality.html", result=result, tables=tables, figures=figures)
        files["quality.html"] = page
    if result.methods:
        files["index.html"] = study_page(result)
    return files


def latex_table(frame: pd.DataFrame) -> str:
    """A `tabular` with the rules of booktabs."""
    align = "".join("r" if holds_numbers(column) else "l" for _, column in frame.items())
    shown = frame.astype(object).map(lambda cell: latex_text(show(cell))).rename(columns=lambda c: latex_text(str(c)))
    return shown.to_latex(index=False, escape=False, column_format=align)


def latex_text(text: str) -> str:
    """Text that stays text, on one line."""
    line = "".join(map(_settable, unicodedata.normalize("NFC", " ".join(text.split())).translate(_LATEX)))
    # At the start of a row, LaTeX takes [ and * for an argument of the line break before it.
    return re.sub(r"^([\[*])", r"{\1}", line)


def _settable(sign: str) -> str:
    """The sign, or its code point if pdflatex would stop at it."""
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    is_known = (
        sign < "\u0180"
        and letter.isascii()
        and sign.isprintable()
        and all(accent in _LATEX_ACCENTS for accent in accents)
    )
    return sign if is_known or sign in _LATEX_SIGNS else f"(U+{ord(sign):04X})"
