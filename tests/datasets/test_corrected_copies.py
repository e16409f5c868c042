"""A corrected copy is the user's file, with nothing changed but the labels."""

import io
import zipfile

import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import truthgap
from truthgap.tables import TableOptions, read_table
from truthgap.tables.editing import edited_copy

ROWS = ["+44 20;1,5;{}", '"two\r\nlines; ""quoted""";2,5; {} ', '@ann;3,5;"{}"', "中文;4,5;{}"]


def copy_of(path, content, column, values, **options):
    path.write_bytes(content)
    return edited_copy(read_table(path, TableOptions(**options)), column, values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk", "shift_jis"])
@given(labels=st.lists(st.sampled_from(["-ve", "+ve"]), min_size=4, max_size=4), end=st.sampled_from(["\n", "\r\n"]))
def test_no_byte_differs_but_the_labels(tmp_path_factory, encoding, labels, end):
    def file(labels):
        lines = ["Survey of 2020", "", "name;size;result", *map(str.format, ROWS, labels), "Total;12,0;"]
        return end.join(lines).encode(encoding)

    path = tmp_path_factory.getbasetemp() / "t.csv"
    for named in (encoding, None) if encoding.startswith("utf") else (encoding,):
        assert copy_of(path, file(["old"] * 4), "result", dict(enumerate(labels)), encoding=named) == file(labels)


@pytest.mark.parametrize(
    ("name", "before", "column", "after"),
    [
        ("t.csv", "a,b,y\n1,2\n3,4,x\n", "y", 'a,b,y\n1,2,"p, q"\n3,4,x\n'),
        ("t.csv", 'a,y\n"say \\"hi\\", ok",x\n"b",x\n', "y", 'a,y\n"say \\"hi\\", ok","p, q"\n"b",x\n'),
        ("t.tsv", 'a\ty\n"open\tx\nb\tx\nc\tx\n', "y", 'a\ty\n"open\tp, q\nb\tx\nc\tx\n'),
        ("t.txt", "a  y\n1   x\n2   x\n", "y", 'a  y\n1   "p, q"\n2   x\n'),
        ("t.csv", 'a;y\n"r1";5;x\n"r2";6;x\n', "new", 'a;y;new\n"r1";5;x;p, q\n"r2";6;x;\n'),
        ("t.csv", "a;y\r\n5;x\r\n6\r\n", "new", "a;y;new\r\n5;x;p, q\r\n6;;\r\n"),
        (
            "t.arff",
            "@relation r\n@attribute a real\n@attribute y {x}\n@data\n1, x % note\n2,x\n",
            "y",
            "@relation r\n@attribute a real\n@attribute y {x,'p, q'}\n@data\n1, 'p, q' % note\n2,x\n",
        ),
        (
            "t.arff",
            "@relation r\n@attribute y {x}\n@attribute a real\n@data\n{1 5}\n{1 6}\n",
            "y",
            "@relation r\n@attribute y {x,'p, q'}\n@attribute a real\n@data\n{0 'p, q',1 5}\n{1 6}\n",
        ),
        (
            "t.arff",
            "@relation r\n@attribute a real\n@data\n1\n2\n",
            "new",
            "@relation r\n@attribute a real\n@attribute new {'p, q'}\n@data\n1,'p, q'\n2,?\n",
        ),
    ],
)
def test_each_way_of_writing_text_is_kept(tmp_path, name, before, column, after):
    assert copy_of(tmp_path / name, before.encode(), column, {0: "p, q"}).decode() == after


def test_a_workbook_keeps_its_other_sheets_formats_formulas_and_charts(tmp_path):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        book.add_worksheet("about").write("A1", "notes")
        sheet, chart = book.add_worksheet("data"), book.add_chart({"type": "line"})
        sheet.write_row("B2", ["size", "label", "twice"])
        for row in (2, 3, 4):
            sheet.write_row(row, 1, [row, "old"][: 1 + (row != 3)], book.add_format({"bold": True}))
            sheet.write_formula(row, 3, f"=2*B{row + 1}", value=2 * row)
        chart.add_series({"values": "=data!$B$3:$B$5"})
        sheet.insert_chart("F2", chart)
    copy = io.BytesIO(copy_of(tmp_path / "t.xlsx", file.getvalue(), "label", {0: "=new", 1: 7}))
    before, after = zipfile.ZipFile(file), zipfile.ZipFile(copy)
    assert [name for name in before.namelist() if before.read(name) != after.read(name)] == ["xl/worksheets/sheet2.xml"]
    sheet = openpyxl.load_workbook(copy, data_only=True)["data"]
    assert [[cell.value for cell in row] for row in sheet["B3:D5"]] == [[2, "=new", 4], [3, 7, 6], [4, "old", 8]]
    assert (sheet["C3"].font.bold, sheet["C3"].data_type) == (True, "s")


def test_an_opendocument_sheet_is_changed_within_its_repeated_rows_and_cells(tmp_path):
    def cell(text, repeats=1):
        attributes = f'office:value-type="string" table:number-columns-repeated="{repeats}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    rows = f"<table:table-row>{cell('a')}{cell('y')}{cell('b')}</table:table-row>"
    rows += f'<table:table-row table:number-rows-repeated="4">{cell("x", 3)}</table:table-row>'
    sheet = f'<office:spreadsheet><table:table table:name="s">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml", f"<office:document {spaces}><office:body>{sheet}</office:body></office:document>"
        )
    (tmp_path / "copy.ods").write_bytes(copy_of(tmp_path / "t.ods", file.getvalue(), "y", {1: "p", 2: "q"}))
    assert read_table(tmp_path / "copy.ods").cells.to_numpy().tolist() == [["x", label, "x"] for label in "xpqx"]


def test_parquet_keeps_its_schema(tmp_path):
    frame = pd.DataFrame({"y": pd.Categorical(["a", "b"]), "n": pd.array([2**60 + 1, None], "Int64")}, index=["r", "s"])
    content = frame.rename_axis("name").to_parquet()
    before, after = (
        pyarrow.parquet.read_table(io.BytesIO(each))
        for each in (content, copy_of(tmp_path / "t.pq", content, "y", {0: "b"}))
    )
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.to_pydict() == before.to_pydict() | {"y": ["b", "b"]}


def test_an_audit_corrects_the_file_and_predicts_its_labels_as_they_are(tmp_path, no_figures):
    def file(first):
        rows = [f"{n % 2 * 9 + n / 100};{first if n == 0 else ['-ve', '+ve'][n % 2]}" for n in range(40)]
        return "\n".join(["size;result", *rows, ""])

    (tmp_path / "t.txt").write_text(file("+ve"))
    options = {"recipe": "logistic", "epochs": 1, "folds": 2, "out": tmp_path / "out"}
    truthgap.audit(tmp_path / "t.txt", "result", verified=["-ve", *[None] * 39], **options)
    assert (tmp_path / "out" / "corrected.txt").read_text() == file("-ve")
    truthgap.predict(tmp_path / "out", tmp_path / "t.txt", out=tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv")["predicted_label"].tolist() == ["-ve", "+ve"] * 20


def test_a_class_too_large_for_its_parquet_type_stays_a_number(tmp_path):
    pd.DataFrame({"x": [0.5, 1.5], "label": pd.array([1, 2], "int8")}).to_parquet(tmp_path / "t.parquet")
    copy = edited_copy(read_table(tmp_path / "t.parquet"), "label", {0: 300})
    assert pd.read_parquet(io.BytesIO(copy))["label"].tolist() == [300, 2]


def test_one_number_that_adds_up_by_chance_costs_no_full_row(tmp_path):
    (tmp_path / "t.csv").write_text("firm,staff,sector\nAce,10,oil\nBee,20,food\nTotal,30,oil\nCox,7,food\n")
    assert read_table(tmp_path / "t.csv").words("firm").tolist() == ["Ace", "Bee", "Total", "Cox"]
