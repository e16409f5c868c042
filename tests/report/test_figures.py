"""Figures read on a phone, and names stay whole. All data here is made up."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from phone import labels_of, unreadable

from truthgap.analyses.trials.figures import choices_of_session, each_person
from truthgap.results.export import latex_table, study_page
from truthgap.results.figures import Figure, critical_difference, house_style, panels, scatter_with_fit
from truthgap.results.formatting import shortened
from truthgap.results.result import StudyResult

LONG = [f"patients_of_the_second_clinic_after_twelve_weeks, $x^$ dose {dose}" for dose in ("low", "high")]
# As earlier releases stored them: 9.6 inches wide, in one piece.
OLD = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="691pt" height="99pt" viewBox="0 0 691 99">'
    '<text x="9" y="50" style="font-size: 8px">stored earlier</text></svg>'
)


def test_a_pages_figures_read_on_a_phone_and_show_each_name_whole(browser):
    names = [*LONG, *(f"recipe {number}" for number in range(31))]
    people = pd.DataFrame({"subject": range(6), "level": LONG * 3, "accuracy": 0.9, "beta": [1e5, 2, 3, 4, 5, 6]})
    with house_style():
        figures = {
            "ranks": critical_difference(pd.Series(range(1, 34), names), [(n, n + 12) for n in range(21)], ""),
            "people": each_person(people, {"accuracy": LONG[0], "beta": "beta"}, levels=LONG),
            "session": choices_of_session("one", np.arange(9) % 2, np.arange(9) % 2, None, LONG),
            "old": Figure("", OLD, b""),
        }
    labels = labels_of(browser, study_page(StudyResult("made up", "own", {}, [], figures=figures)))
    assert unreadable(labels) == []
    pictures = pd.DataFrame(labels).groupby("picture")["text"].sum().str.replace(" ", "")
    assert [[name.replace(" ", "") in text for name in LONG] for text in pictures] == [
        *[[True, True]] * 2,
        [False, False],
        [True, True],
        [False, False],
    ]


def test_the_interval_of_a_share_ends_at_one(monkeypatch):
    monkeypatch.setattr(Figure, "of", lambda axes, caption: axes)
    people = pd.DataFrame({"subject": range(3), "level": "all", "win_stay": [0.8, 0.9, 1]})
    (ax,) = each_person(people, {"win_stay": "Win-stay"}, levels=["all"])
    (bar,) = ax.containers[0].lines[2][0].get_segments()
    assert bar[:, 1] == pytest.approx([0.9 - 4.3027 * 0.1 / 3**0.5, 1], abs=1e-4)  # t with 2 degrees of freedom


def test_a_line_through_several_points_of_each_dataset_has_no_interval():
    for independent, n_bands in ((True, 1), (False, 0)):
        (ax,) = panels()
        scatter_with_fit(ax, [1, 2, 3, 4], [1, 3, 2, 4], "black", independent=independent)
        assert (len(ax.lines), len(ax.collections) - 1) == (1, n_bands)


def test_names_are_cut_only_while_they_stay_apart():
    names = ["aaaa-1-zzzz", "aaaa-2-zzzz", "bbbb-1-zzzz", "short"]
    assert list(shortened(names, 7).values()) == ["aaa…-1…", "aaa…-2…", "bbb…zzz", "short"]
    twice_apart = ["aaaa-1-1-zzzz", "aaaa-1-2-zzzz", "aaaa-2-1-zzzz"]
    assert list(shortened(twice_apart, 7).values()) == [*twice_apart[:2], "aaa…-2…"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_any_name_compiles_in_latex(tmp_path):
    signs = [chr(code) for code in (*range(0x500), *range(0x2000, 0x2300), 0x4E2D, 0x1F600)]
    names = [*("".join(signs[start : start + 32]) for start in range(0, len(signs), 32)), "[a]", "*b", "{0}"]
    table = latex_table(pd.DataFrame({"[λ]{0}%": names, "{": 1}))
    text = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{table}\\end{{document}}"
    (tmp_path / "names.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "names.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout[-2000:]
