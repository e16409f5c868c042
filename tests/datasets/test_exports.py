"""Tables as other programs export them, and their corrected copies."""

import gzip
import io
import lzma
import struct
import zipfile

import openpyxl
import pandas as pd
import pytest
from refusals import refused

from truthgap.datasets.dataset import read_labels
from truthgap.tables import Table, TableOptions, read_table
from truthgap.tables.editing import copy_suffix, edited_copy


def read(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, TableOptions(**options))


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


ROWS = ['{"id": 12345678901234567890, "x": 1.50, "meta": {"kind": "007"}}', '{"x":null,"meta":{"kind":"é"},"id":2}']


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", "{}\r\n\r\n{}\r\n"), ("a.json", "\ufeff[{}, {}]")])
def test_json_keeps_codes_and_long_ids_and_its_copy_differs_only_in_the_label(tmp_path, name, form):
    text = form.format(*ROWS)
    table = read(tmp_path, name, text)
    assert table.shown("id").tolist() == ["12345678901234567890", "2"]
    assert table.words("meta.kind").tolist() == ["007", "é"]
    assert table.numbers("x").fillna(0).tolist() == [1.5, 0]
    assert edited_copy(table, "meta.kind", {1: 'a "b"'}).decode() == text.replace("é", r"a \"b\"")
    assert edited_copy(table, "new", {1: 3}).decode() == text.replace('"id":2', '"id":2, "new": 3')


def test_a_single_choice_in_a_list_is_that_label_and_stays_in_its_list(tmp_path):
    text = '{"x": 1, "choices": ["oak"]}\n{"x": 2, "choices": [ "elm" ]}\n'
    table = read(tmp_path, "a.jsonl", text)
    assert table.words("choices").tolist() == ["oak", "elm"]
    assert edited_copy(table, "choices", {1: "ash"}).decode() == text.replace("elm", "ash")


def test_a_broken_line_of_json_is_named(tmp_path):
    with refused("unreadable_file", line=2):
        read(tmp_path, "a.jsonl", '{"x": 1}\n{"x": oops}\n')


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".csv.gz", gzip.compress),
        (".csv.xz", lzma.compress),
        (".zip", lambda content: zipped({"data/a.csv": content, "__MACOSX/._a.csv": "", "README.txt": "Hello"})),
    ],
)
def test_a_compressed_table_is_read_and_its_copy_is_compressed_alike(tmp_path, suffix, pack):
    table = read(tmp_path, f"a{suffix}", pack(b"x,kind\n1,oak\n2,ash\n"))
    (copy := tmp_path / f"copy{copy_suffix(table)}").write_bytes(edited_copy(table, "kind", {0: "elm"}))
    assert (copy.name, pd.read_csv(copy).to_dict("list")) == (f"copy{suffix}", {"x": [1, 2], "kind": ["elm", "ash"]})


def test_an_archive_of_two_tables_or_a_cut_one_is_refused(tmp_path):
    with refused("ambiguous_archive"):
        read(tmp_path, "a.zip", zipped({"train.csv": "x\n1", "test.csv": "x\n2"}))
    with refused("unreadable_file"):
        read(tmp_path, "a.csv.gz", gzip.compress(b"x\n1\n")[:-6])


def test_libsvm_is_known_by_its_content(tmp_path):
    text = "+1 1:0.5 3:2 # first\n\n-1 2:-4\n+1 1:1\n"
    table = read(tmp_path, "train.txt", text)
    assert table.cells.to_dict("list") == {
        "label": ["+1", "-1", "+1"],
        "x1": [0.5, 0, 1],
        "x2": [0, -4, 0],
        "x3": [2, 0, 0],
    }
    assert edited_copy(table, table.column("1"), {1: "+1"}).decode() == text.replace("-1 2", "+1 2")
    with refused("multi_label"):
        read(tmp_path, "tags.txt", "1,2 1:0.5 3:2\n1 2:1\n")
    assert read(tmp_path, "shifts.txt", "1 08:30 17:00\n2 09:15 17:45\n1 10:00 18:05\n").source.format == "separated"


def test_another_script_is_asked_about_and_read_and_corrected_in_its_encoding(tmp_path):
    content = "x,kind\n1,好评\n2,差评\n".encode("gbk")
    for each in (content, "x,kind\n1,猫\n2,狗\n".encode("gbk"), "x,kind\n1,дуб\n2,ель\n".encode("cp1251")):
        with refused("ambiguous_encoding"):
            read(tmp_path, "a.csv", each)
    with refused("wrong_encoding", line=2):
        read(tmp_path, "a.csv", content, encoding="utf-8")
    table = read(tmp_path, "a.csv", content, encoding="GBK")
    assert edited_copy(table, "kind", {0: table.words("kind")[1]}).decode("gbk") == "x,kind\n1,差评\n2,差评\n"


def test_named_missing_values_replace_the_usual_words(tmp_path):
    table = read(tmp_path, "a.csv", "x,region\n-999.0,NA\n2,Unknown\n3,\n", missing=["-999", "unknown"])
    assert table.numbers("x").isna().tolist() == [True, False, False]
    assert table.words("region").dropna().tolist() == ["NA"]


@pytest.mark.parametrize(
    ("cells", "n_classes"),
    [(["1", "1.0", "2"], 2), (["250", "250.0", "401.9"], 3), (["1", "1,5", "5"], 3), (["[0, 5]", "[6, 9]"], 2)],
)
def test_classes_are_one_only_if_nothing_says_that_they_are_codes_or_lists(cells, n_classes):
    assert read_labels(Table("X", pd.DataFrame({"kind": cells * 5})), "kind").nunique() == n_classes


def test_lists_of_codes_are_not_taken_for_decimals():
    cells = [f"{n},{n + 12}" for n in range(6)] + [str(n) for n in range(6)]
    with refused("multi_label"):
        read_labels(Table("X", pd.DataFrame({"tags": cells * 5})), "tags")


@pytest.mark.parametrize(("first", "n_rows"), [("P0_A,0.1,4,3,im", 7), ("gene,0.1,4,3,site", 6)])
def test_a_first_row_with_an_id_is_data_if_the_rest_of_it_is(tmp_path, first, n_rows):
    rows = [f"P{n}_A,{n}.5,2,{9 - n},{'im' if n % 2 else 'cp'}" for n in range(1, 7)]
    assert len(read(tmp_path, "a.csv", "\n".join([first, *rows]))) == n_rows


def test_a_merged_cell_holds_for_all_its_rows_and_is_split_to_correct_one(tmp_path):
    book = openpyxl.Workbook()
    for row in (["kind", "leaf"], [None, "length", "width"], ["oak", 1, 2], [None, 3, 4], [None, 5, 6], ["ash", 7, 8]):
        book.active.append(row)
    for cells in ("A1:A2", "B1:C1", "A3:A5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert table.words("kind").tolist() == ["oak", "oak", "oak", "ash"]
    copy = openpyxl.load_workbook(io.BytesIO(edited_copy(table, "kind", {0: "elm"}))).active
    assert [cell.value for cell in copy["A"][2:]] == ["elm", "oak", "oak", "ash"]
    assert sorted(map(str, copy.merged_cells.ranges)) == ["A1:A2", "B1:C1"]


def old_workbook(rows, merge):
    """An .xls file of one sheet of texts. `merge` has the first and last row, then the first and last column."""

    def record(kind, layout="", *values):
        return struct.pack(f"<HH{layout}", kind, struct.calcsize(f"<{layout}"), *values)

    def entry(name, kind, child, start, size):
        written = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBx3i36xiQ", written, len(written), kind, -1, -1, child, start, size)

    start, end = record(0x809, "HH12x", 0x600, 5), record(0x0A)
    stream = start + record(0x85, "IHBB1s", len(start) + 13 + len(end), 0, 1, 0, b"a") + end
    stream += record(0x809, "HH12x", 0x600, 0x10)
    for number, row in enumerate(rows):
        for place, text in filter(lambda cell: cell[1], enumerate(row)):
            stream += record(0x204, f"4HB{len(text)}s", number, place, 0, len(text), 0, text.encode())
    stream += record(0xE5, "5H", 1, *merge) + end
    # Its container: a header, a sector that links the sectors, one that lists the streams, and eight of this stream.
    magic, last, free = bytes.fromhex("d0cf11e0a1b11ae1"), -2, -1
    header = struct.pack("<8s16x5H6x10i", magic, 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, last, 0, last, 0, 0)
    links = struct.pack("<10i", -3, last, *range(3, 10), last)
    listed = entry("Root Entry", 5, 1, last, 0) + entry("Workbook", 2, free, 2, 4096)
    return header.ljust(512, b"\xff") + links.ljust(512, b"\xff") + listed.ljust(512, b"\0") + stream.ljust(4096, b"\0")


def test_so_does_a_merged_cell_of_an_old_workbook(tmp_path):
    rows = [("kind", "x"), ("oak", "1"), ("", "2"), ("", "3"), ("ash", "4")]
    table = read(tmp_path, "a.xls", old_workbook(rows, merge=(1, 3, 0, 0)))
    assert table.words("kind").tolist() == ["oak", "oak", "oak", "ash"]
    copy = read(tmp_path, "copy.xlsx", edited_copy(table, "kind", {0: "elm"}))
    assert copy.words("kind").tolist() == ["elm", "oak", "oak", "ash"]


def test_so_does_a_merged_cell_of_an_opendocument_sheet(tmp_path):
    def cell(text, span=1):
        start = f'<table:table-cell table:number-rows-spanned="{span}" office:value-type="string">'
        return f"{start}<text:p>{text}</text:p></table:table-cell>" if text else "<table:covered-table-cell/>"

    rows = [("kind", 1, "x"), ("oak", 3, "1"), ("", 1, "2"), ("", 1, "3"), ("ash", 1, "4")]
    body = "".join(f"<table:table-row>{cell(kind, span)}{cell(x)}</table:table-row>" for kind, span, x in rows)
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    sheet = f'<office:spreadsheet><table:table table:name="a">{body}</table:table></office:spreadsheet>'
    content = f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>"
    files = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": content,
    }
    table = read(tmp_path, "a.ods", zipped(files))
    assert table.words("kind").tolist() == ["oak", "oak", "oak", "ash"]
    copy = read(tmp_path, "copy.ods", edited_copy(table, "kind", {1: "elm"}))
    assert (copy.words("kind").tolist(), copy.source.merges) == (["oak", "elm", "oak", "ash"], [])
