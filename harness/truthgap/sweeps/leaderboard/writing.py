"""A leaderboard as files: a page, and its tables in Markdown, LaTeX and CSV."""

from collections.abc import Sequence

from truthgap.base.outputs import Content
from truthgap.results.exporting import latex_table, latex_text, result_files
from truthgap.results.markdown import markdown_list, markdown_table, markdown_text
from truthgap.results.pages import render
from truthgap.results.result import StudyResult
from truthgap.sweeps.leaderboard.contests import Condition

PAGE = "index.html"
_LATEX_HEAD = r"""\documentclass{article}
\usepackage[landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""


def leaderboard_files(result: StudyResult, conditions: Sequence[Condition]) -> dict[str, Content]:
    shown = {name: table for name, table in result.tables.items() if table.in_report}
    markdown = {name: f"{markdown_text(each.caption)}\n\n{markdown_table(each.frame)}" for name, each in shown.items()}
    findings, notes = markdown_list(result.findings), markdown_list(result.notes)
    floats = [
        f"\\begin{{table}}[p]\n\\centering\\small\n\\caption{{{latex_text(each.caption)}}}\n"
        f"\\fitted{{%\n{latex_table(each.frame).strip()}}}\n\\end{{table}}\n"
        for name, each in shown.items()
        if name != "failures"  # a cause can be longer than a page is wide
    ]
    files = {name: content for name, content in result_files(result).items() if name != "scores.tex"}
    return files | {
        **{f"{name}.md": text for name, text in markdown.items()},
        "leaderboard.md": "\n".join([f"# {markdown_text(result.source)}\n", findings, *markdown.values(), notes]),
        "leaderboard.tex": "".join([_LATEX_HEAD, *floats, "\\end{document}\n"]),
        PAGE: render("truthgap.sweeps.leaderboard", "leaderboard.html", result=result, conditions=conditions),
    }
