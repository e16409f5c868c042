"""The command and the files that it writes, from a simulated table."""

import csv
import json
from dataclasses import replace
from datetime import date, datetime, time

import openpyxl
import pandas as pd
import pytest

import truthgap.audit
from truthgap.audit import workbook

pytestmark = pytest.mark.usefixtures("quick_audits")
QUICK = ("--epochs", 2, "--folds", 2)
MARKUP = "<img src=x onerror=document.title='ran'>"
CELLS = ["=1+1", "@SUM(A1)", "-3", "007", "1.50", "12345678901234567890", "2.5", 'two\nlines, "quoted"', "é\x07"]


@pytest.fixture(scope="module")
def table(simulate, tmp_path_factory):
    frame, _ = simulate(90, noise=0.1)
    path = tmp_path_factory.mktemp("input") / "simulated.csv"
    frame.replace({"ash": MARKUP, "birch": "=A1"}).assign(**{"=note": CELLS * 10}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return truthgap.audit(table, "kind", epochs=2, folds=2, out=folder), folder


def test_the_command_prints_flat_json_and_leaves_its_input_alone(truthgap_cli, table, tmp_path, no_figures):
    before = table.read_bytes()
    status, out, err = truthgap_cli("audit", table, "--label", "Kind", "--out", tmp_path / "new", "--json", *QUICK)
    values, suspects = json.loads(out), pd.read_csv(tmp_path / "new" / "suspects.csv")
    assert status == 0
    assert values == json.loads((tmp_path / "new" / "summary.json").read_text())
    assert (values["n_rows"], values["n_flagged"]) == (90, suspects["flagged"].sum())
    assert values["disputed_rate"] == pytest.approx(suspects["score"].mean(), abs=1e-5)
    curves = pd.read_excel(tmp_path / "new" / "suspects.xlsx", "curves", engine="openpyxl", index_col="epoch")
    curves = curves["noisy_val_acc"]
    assert curves.nunique() > 1
    assert (values["stop_epoch"], values["noisy_val_acc"]) == (curves.idxmax(), pytest.approx(curves.max()))
    assert "Columns, number: length, width." in err
    assert table.read_bytes() == before


def test_the_csv_keeps_cells_as_typed_and_defuses_formulas(saved):
    with (saved[1] / "suspects.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[:5] == ["row", "given_label", "suggested_label", "score", "flagged"]
    assert header[5:] == ["file_row", "length", "width", "kind", "'=note"]
    rows.sort(key=lambda row: int(row[0]))
    assert [row[-1] for row in rows] == ["'=1+1", "'@SUM(A1)", *CELLS[2:]] * 10
    assert not any(cell.startswith("=") for row in rows for cell in row)


def test_the_workbook_has_no_formula_and_keeps_what_a_number_would_lose(saved):
    book = openpyxl.load_workbook(saved[1] / "suspects.xlsx")
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)
    rows = sorted(book["suspects"].iter_rows(min_row=2, values_only=True))
    assert [row[-1] for row in rows[:9]] == [*CELLS[:2], -3, *CELLS[3:6], 2.5, CELLS[7], "é\ufffd"]


def test_the_workbook_shows_each_kind_of_cell_as_it_was(saved, tmp_path):
    noon, texts = datetime(2020, 3, 1, 12), ["<r><t>x</t></r>", "{=A1}", "http://localhost/", " wide "]
    kept = [noon, time(9, 30), True, 3, 0.25, None, *texts]
    spelt = {date(1850, 1, 2): "1850-01-02", pd.Timestamp(noon, tz="UTC"): "2020-03-01 12:00:00+00:00"}
    spelt |= {10**15: "1000000000000000", float("inf"): "inf", pd.NaT: None}
    cells = pd.Series([*kept, *spelt], dtype=object)
    workbook.write_workbook(replace(saved[0], outliers=cells.to_frame("cell").reset_index()), tmp_path / "kinds.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "kinds.xlsx")["outliers"].iter_rows(min_row=2)
    found = [cell for _, cell in rows]
    assert [cell.value for cell in found] == [*kept, *spelt.values()]
    assert found[2].value is True
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in found)


def test_a_workbook_that_cannot_be_written_fails_as_any_file_does(saved, tmp_path):
    with pytest.raises(OSError, match="missing"):
        workbook.write_workbook(saved[0], tmp_path / "missing" / "suspects.xlsx")


def test_a_long_workbook_says_that_it_holds_only_the_worst_rows(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 10 * 20)
    workbook.write_workbook(saved[0], tmp_path / "short.xlsx")
    sheets = pd.read_excel(tmp_path / "short.xlsx", sheet_name=None, engine="openpyxl")
    assert sheets["worst 20 suspects"]["row"].tolist() == saved[0].suspects["row"].head(20).tolist()
    assert "suspects.csv has all" in sheets["findings"]["finding"].iloc[-1]


def test_the_page_stands_alone_and_shows_users_text_as_text(saved, browser):
    result, folder = saved
    page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / "audit.html").as_uri())
    text = page.inner_text("main")
    assert MARKUP in text
    assert "Hard rows and wrong rows can look alike" in text
    assert "%" not in page.inner_text(".tiles")
    assert page.inner_text("#rows tbody td") == str(result.suspects["row"].iloc[0] + 2)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert requests == [page.url]


def test_it_refuses_to_write_over_its_input_or_into_a_file(truthgap_cli, table, tmp_path):
    source = tmp_path / "suspects.csv"
    source.write_bytes(table.read_bytes())
    for out, message in ((tmp_path, "over its own input"), (source, "is a file")):
        status, _, err = truthgap_cli("audit", source, "--label", "kind", "--out", out)
        assert status == 2
        assert message in err
        assert "Training" not in err
    assert source.read_bytes() == table.read_bytes()
