import tracemalloc
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from refusals import refused
from toys import dataset_of

import truthgap
from truthgap.audit import inputs
from truthgap.base.errors import UserError
from truthgap.tables import TableOptions, read_table
from truthgap.tables.table import ParsedColumn

CLEAN = "size,price,when,kind\n1.5,1234.5,2024-01-15,café\n-2.25,20,2024-02-03,dog\n3,7,2024-11-25,café\n"
FRAME = pd.DataFrame(
    {
        "size": [1.5, -2.25, 3],
        "price": [1234.5, 20, 7],
        "when": pd.to_datetime(["2024-01-15", "2024-02-03", "2024-11-25"]),
        "kind": ["café", "dog", "café"],
    }
)
HEADER, BODY = CLEAN.split("\n", 1)
ARFF_HEADER = "@relation t\n@attribute size real\n@attribute price real\n@attribute when date yyyy-MM-dd\n"


def assert_reads_as_clean(table):
    assert table.numbers(table.column("size")).tolist() == FRAME["size"].tolist()
    assert table.numbers(table.column("price")).tolist() == FRAME["price"].tolist()
    assert table.dates(table.column("when")).dt.tz_localize(None).tolist() == FRAME["when"].tolist()
    assert table.categories(table.column("kind")).tolist() == FRAME["kind"].tolist()


def table_of(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / name, TableOptions(**options))


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1234,5", "1.234,5"),
    "sep line": "sep=|\r\n" + CLEAN.replace(",", "|"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "comments": "# a, b, c, d, e\n# more\n" + CLEAN,
    "groups and units": f"Measures,Measures,Other,Other\n{HEADER}\ncm,EUR,,\n{BODY}",
    "empty rows and a total": CLEAN.replace("dog\n", "dog\n,,,\n\n") + "2.25,1261.5,,Total\n",
    "two files joined": CLEAN.replace("dog\n", f"dog\n{HEADER}\n"),
    "row names from R": HEADER + "\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.splitlines())),
    "header case": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "typed numbers": CLEAN.replace("-2.25", "−2.25").replace("1234.5", '"1,234.5"'),
    "accounting": CLEAN.replace("-2.25", "(2.25)")
    .replace("1234.5", "$1234.5")
    .replace(",20,", ",$20,")
    .replace(",7,", ",$7,"),
    "day first": CLEAN.replace("2024-01-15", "15/01/2024").replace("2024-02-03", "03/02/2024"),
    "month first": CLEAN.replace("2024-01-15", "1/15/2024").replace("2024-02-03", "2/3/2024"),
    "label case": CLEAN.removesuffix("café\n") + " CAFE\u0301.\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    assert_reads_as_clean(table_of(tmp_path, SAVED_AS[form]))


def test_workbooks_parquet_and_arff_read_the_same(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    FRAME.to_parquet(tmp_path / "t.parquet")
    assert_reads_as_clean(read_table(tmp_path / "t.xlsx"))
    assert_reads_as_clean(read_table(tmp_path / "t.parquet"))
    assert_reads_as_clean(table_of(tmp_path, f"{ARFF_HEADER}@attribute kind {{café,dog}}\n@data\n{BODY}", "t.arff"))


def test_sparse_arff_fills_in_zeros_and_first_levels(tmp_path):
    text = "@relation t\n@attribute a real\n@attribute b real\n@attribute c {no,yes}\n@data\n{0 2,2 yes}\n{1 ?}\n"
    table = table_of(tmp_path, text, "t.arff")
    np.testing.assert_equal([table.numbers("a").tolist(), table.numbers("b").tolist()], [[2, 0], [0, np.nan]])
    assert table.categories("c").tolist() == ["yes", "no"]


def test_what_is_left_out_is_noted(tmp_path):
    assert table_of(tmp_path, SAVED_AS["empty rows and a total"]).notes == [
        'Left out rows of totals, which add up: line 7. To keep every row, set "guess" to false.'
    ]


@pytest.mark.parametrize(
    ("text", "read", "message", "answer", "first"),
    [
        ("a;b\n3.492;x\n2.765;y\n", "numbers", "point in 3.492.*decimals or thousands", {"decimal": ","}, 3492),
        ("a,b\n3.490,x\n903,y\n", "numbers", "decimals or thousands", {"decimal": "."}, 3.49),
        ("a\tb\n-3.490 €\tx\n-903 €\ty\n", "numbers", "decimals or thousands", {"decimal": ","}, -3490),
        ("a\tb\n1,234\tx\n5,678\ty\n", "numbers", "decimals or thousands", {"decimal": ","}, 1.234),
        (
            "a,b\n01/02/2024,x\n03/04/2024,y\n",
            "dates",
            "line 2.*day or the month",
            {"day_first": True},
            pd.Timestamp("2024-02-01", tz="UTC"),
        ),
    ],
)
def test_an_ambiguous_column_gets_a_question_and_takes_the_answer(tmp_path, text, read, message, answer, first):
    with pytest.raises(UserError, match=message):
        getattr(table_of(tmp_path, text), read)("a")
    assert getattr(table_of(tmp_path, text, **answer), read)("a")[0] == first


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b\n1,x\n2,y,z\n3,x\n", "t.csv", "line 3 has 3 fields"),
        ("a,b\n1,5,x\n2,5,y\n1,7,x\n", "t.csv", "line 2 has 3 fields"),
        ('a,b\n1,x\n2,"y\n3,x\n', "t.csv", "quote left open"),
        ("a,b\n1,x\nabout 2,y\n", "t.csv", 'line 3, column "a": "about 2" is not a number'),
        ("a,a\n1,2\n", "t.csv", '2 columns called "a"'),
        ("aa,b\n1,2\n", "t.csv", 'no column "a". Did you mean "aa"'),
        ("a,b\n1,2\n", "t.xlsx", "not a readable workbook"),
        ("a,b\n1,2\n", "t.parquet", "not a readable Parquet"),
        (CLEAN.encode("utf-16-le"), "t.csv", "not plain text"),
        ("a,b\n1,2\n", "t.pkl", "not a table that can be read"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, name, message):
    def read():
        table = table_of(tmp_path, text, name)
        table.numbers(table.column("a"))

    with pytest.raises(UserError, match=message):
        read()


def test_a_table_past_the_limit_is_refused_before_its_cells_are_made(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_CELLS", 5000)
    monkeypatch.setattr("truthgap.tables.read.table_in", None)
    (tmp_path / "t.csv").write_text(("1," * 50 + "a\n") * 100)
    with refused("over_limit"):
        truthgap.audit(tmp_path / "t.csv", "51")


def numbered(n_rows, row="{n}.5,{m},k{k}"):
    return "".join(row.format(n=n, m=n * 7 % 11, k=n % 3) + "\n" for n in range(n_rows))


@pytest.mark.parametrize("closing", ['15" wide', 'it is 15"', "never closed"])
@pytest.mark.parametrize("last", [1, 30])
def test_a_stray_quote_swallows_no_rows(tmp_path, closing, last):
    lines = ["a,comment,label", *numbered(40, "{n}.5,review {n},k{k}").splitlines()]
    lines[3], lines[3 + last] = '1.5,"Great,k1', f"2.5,{closing},k2"
    with pytest.raises(UserError, match="line 4 has a quote left open"):
        table_of(tmp_path, "\n".join(lines))
    table = table_of(tmp_path, "\n".join(lines).replace(",", "\t"))
    assert (len(table), table.words("comment")[2], table.words("comment")[2 + last]) == (40, '"Great', closing)
    assert "line 4" in table.notes[0]


@pytest.mark.parametrize("closing", ['"Fine', 'it is 15"'])
def test_a_stray_quote_swallows_no_class_of_a_sorted_table(tmp_path, closing):
    lines = ["comment,label", *(f"review {n},k{n // 20}" for n in range(60))]
    lines[18], lines[43], lines[55] = '"Great,k0', f"{closing},k2", '"Never closed,k2'
    with pytest.raises(UserError, match="line 19 has a quote left open"):
        table_of(tmp_path, "\n".join(lines))


def test_with_guessing_off_only_well_formed_quotes_join_lines_and_that_is_noted(tmp_path):
    text = "a,comment,label\n" + numbered(20) + '1.5,"Great,k1\n' + numbered(20) + "2.5,{},k2\n"
    table = table_of(tmp_path, text.format('15"'), guess=False)
    assert (len(table), "line 22" in table.notes[0]) == (21, True)
    assert len(table_of(tmp_path, text.format('15" wide').replace(",", "\t"), guess=False)) == 42


@pytest.mark.parametrize(
    ("written", "meant"),
    [(r'"say \"hi, you\""', 'say "hi, you"'), (r'"C:\"', "C:\\"), (r'"\"a\" in C:\\"', '"a" in C:\\')],
)
def test_a_backslash_escapes_a_quote_only_where_nothing_else_closes_the_value(tmp_path, written, meant):
    table = table_of(tmp_path, "a,text,label\n" + numbered(5, "{n}.5," + written + ",k{k}"))
    assert (table.columns, table.words("text").tolist()) == (["a", "text", "label"], [meant] * 5)


def test_thousands_are_noticed_however_late_they_come(tmp_path):
    text = "a;label\n" + "".join(f"{n:,};x\n".replace(",", ".") for n in range(-999, 1500))
    with refused("ambiguous_decimal"):
        table_of(tmp_path, text).numbers("a")
    assert table_of(tmp_path, 'a,b\n"1,23,456.5",x\n"2,345",y\n').numbers("a").tolist() == [123456.5, 2345]


def test_a_cell_may_be_long_and_of_several_lines_and_rows_keep_their_numbers(tmp_path):
    table = table_of(tmp_path, f'Title\n\ntext,label\n"Hi, you\nthere",a\n\n{"x" * 200_000},b\nmore,a\n')
    assert [len(text) for text in table.words("text")] == [13, 200_000, 4]
    assert (table.lines, table.row_numbers.tolist()) == ([4, 7, 8], [4, 6, 7])
    assert table.take(np.array([2])).where(0) == "t.csv, line 8"


@pytest.mark.parametrize("n_last", [1, 3, 300])
def test_a_last_class_is_not_taken_for_totals(tmp_path, n_last):
    table = table_of(tmp_path, "a,b,label\n" + numbered(250) + numbered(n_last, "{n}.5,{m},average"))
    assert (len(table), table.notes) == (250 + n_last, [])


NEAR_THEIR_MEAN = {
    "years": lambda n: 2019 + n % 4,
    "tiny": lambda n: n % 7 * 1e-4,
    "constant": lambda _: 1,
    "rising": lambda n: 500 + n / 10,
}


@pytest.mark.parametrize("word", ["average", "a total waste"])
@pytest.mark.parametrize("values", NEAR_THEIR_MEAN)
def test_a_number_that_every_row_could_have_proves_no_subtotal(tmp_path, values, word):
    rows = (f"{NEAR_THEIR_MEAN[values](n)},{word if n % 4 == 3 else 'good'}\n" for n in range(200))
    table = table_of(tmp_path, "a,label\n" + "".join(rows))
    assert (len(table), table.notes) == (200, [])


def test_the_subtotal_of_a_single_row_goes_with_the_others(tmp_path):
    text = "a,label\n1,x\n2,y\n3,Total\n5,x\n5,Total\n4,x\n3,y\n7,Total\n"
    assert table_of(tmp_path, text).numbers("a").tolist() == [1, 2, 5, 4, 3]


@pytest.mark.parametrize("n_marked", [2, 20])
def test_rows_of_words_that_start_with_a_hash_are_no_comments(tmp_path, n_marked):
    rows = numbered(n_marked, "#t{n},c{k},k{k}") + numbered(20, "t{n},c{k},k{k}")
    table = table_of(tmp_path, "#tag,colour,label\n" + rows)
    assert (table.columns, len(table)) == (["#tag", "colour", "label"], n_marked + 20)


def test_more_than_a_few_rows_are_never_left_out_on_a_guess(tmp_path):
    below = table_of(tmp_path, "name,b,label\n" + numbered(20, "p{n},{m},k{k}") + numbered(30, "q{n},,"))
    assert len(below) == 50
    sparse_start = table_of(
        tmp_path, "a,b,label,,,\n" + numbered(30, "{n},{m},k{k},,,") + numbered(9, "{n},1,k0,x,y,z")
    )
    assert len(sparse_start) == 39
    with pytest.raises(UserError, match="line 32 has 6 fields"):
        table_of(tmp_path, "a,b,label\n" + numbered(30) + "1,2,k0,so,they,say\n" + numbered(5))
    two_tables = "a,b,label\n" + numbered(30) + "p,q,r,s,t,u\n" + numbered(30, "{n},1,2,3,4,5")
    with pytest.raises(UserError, match=r'line 32, but 31 rows.*"header"'):
        table_of(tmp_path, two_tables)
    assert table_of(tmp_path, two_tables, header=32).columns == list("pqrstu")


def test_with_guessing_off_every_row_is_data(tmp_path):
    text = f"{HEADER}\ncm,EUR,,\n{BODY}Source: us,,,\n"
    assert (len(table_of(tmp_path, text)), len(table_of(tmp_path, text, guess=False))) == (3, 5)


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("", "".join(f"new firm {n},,,\n" for n in "abcde")),
        ("", "Total,17,3,\n"),
        ("first firm,unknown,unknown,rare\n", ""),
        ("", "\nlone firm,,,\nlast firm,1,2,a\n"),
    ],
)
def test_no_row_is_left_out_on_a_guess(tmp_path, first, last):
    firms = "".join(f"firm {n},{n + 0.5},{n % 7},{'ab'[n % 2]}\n" for n in range(30))
    text = f"name,staff,sites,kind\n{first}{firms}{last}"
    assert table_of(tmp_path, text).cells["name"].tolist() == [
        line.split(",")[0] for line in text.split("\n")[1:] if line
    ]


@pytest.mark.parametrize(
    ("first", "is_header"), [("1,1,0", False), ("3,4,k1", False), ("0,1,2", True), ("2019,2020,2021", True)]
)
def test_a_table_without_a_header_loses_no_row(tmp_path, first, is_header):
    text = f"{first}\n" + numbered(20, "{n},{m},k{k}" if "k" in first else "{n},{m},{k}")
    table = table_of(tmp_path, text)
    assert (len(table), table.columns) == ((20, first.split(",")) if is_header else (21, ["1", "2", "3"]))
    assert (len(table_of(tmp_path, text, header=False)), len(table_of(tmp_path, text, header=1))) == (21, 20)


def test_a_header_may_leave_most_columns_unnamed(tmp_path):
    table = table_of(tmp_path, ",,,b,label\n" + numbered(20, "{k},{m},{n}.5,{m},k{k}"))
    assert (table.columns[2:], len(table), table.notes) == (["unnamed 3", "b", "label"], 20, [])


@pytest.mark.parametrize("word", ["Subtotal", "Plot {} Total"])
def test_subtotals_and_headings_are_left_out_and_ids_and_row_numbers_stay_as_the_sheet_shows_them(tmp_path, word):
    book, expected = openpyxl.Workbook(), {}
    sheet = book.active
    sheet.append(["Sample", "Height", "Girth", "Species"])
    for plot in range(12):
        sheet.append([f"Plot {plot}"])
        trees = [[2024006700 + 10 * plot + n, 1.5 + n + plot, n * n, "Oak"] for n in range(4)]
        for tree in trees:
            sheet.append(tree)
            expected[sheet.max_row] = str(tree[0])
        sheet.append([word.format(plot), 12 + 4 * plot, 14])
    sheet.append(["Grand total", 408, 168])
    hidden = book.create_sheet("Lookup")
    for _ in range(300):
        hidden.append([1, 2, 3])
    hidden.sheet_state = "veryHidden"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert dict(zip(table.row_numbers, table.shown("Sample"), strict=True)) == expected


def test_long_ids_beside_gaps_are_not_rounded_in_parquet(tmp_path):
    ids = pyarrow.table({"id": [2**60 + 1, None, 2**60 + 2]})
    pyarrow.parquet.write_table(ids, tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").shown("id").tolist() == [str(2**60 + 1), "", str(2**60 + 2)]


def test_an_encoding_other_than_utf8_is_named(tmp_path):
    assert "windows-1252" in table_of(tmp_path, CLEAN.encode() + b"1,2,2024-01-01,caf\xe9\n").notes[0]
    assert table_of(tmp_path, CLEAN.encode("utf-8-sig")).notes == []


WEKA = """% a comment
@RELATION 'a b'
@attribute\t'the size'\tINTEGER % whole, it says
@attribute sex {?, F,'M, or so'} {2}
@attribute seen date "yy-MM-dd'T'HH" {0.5}
@attribute note string
@data
1.7,F,20-01-02T12,'it\\'s 50\\% off' % a comment
2.2\t?\t?\t"two\\nlines",{0.5}
% another
?, 'M, or so', 20-01-03T00, plain
{1 F, 2 '20-01-04T00', 3 x}, {2}
0.4,,20-01-05T00,
"""


def test_arff_is_read_as_weka_writes_it(tmp_path):
    table = table_of(tmp_path, WEKA, "t.arff")
    np.testing.assert_equal(table.numbers("the size").tolist(), [1.7, 2.2, np.nan, 0, 0.4])
    assert table.shown("sex").tolist() == ["F", "", "M, or so", "F", ""]
    assert table.dates("seen")[0] == pd.Timestamp("2020-01-02 12:00", tz="UTC")
    assert table.shown("note").tolist() == ["it's 50% off", "two lines", "plain", "x", ""]
    assert (table.lines, table.notes) == ([8, 9, 11, 12, 13], ["Its rows have weights, which are not used."])


def test_a_row_of_arff_may_end_in_a_comma(tmp_path):
    assert table_of(tmp_path, WEKA + "7,F,?,last,", "t.arff").shown("note").iloc[-1] == "last"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("big,F,?,x", '"big" is not a number'),
        ("1,X,?,x", "not among its declared levels"),
        ("1,F,2020,x", "not a date"),
        ("1,F,?", "each of the 4 attributes"),
        ("1,F,?,'x", "quote is left open"),
        ("{7 1}", "from 0 to 3"),
    ],
)
def test_a_bad_row_of_arff_is_named(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 14.*{message}"):
        table_of(tmp_path, WEKA + row, "t.arff")


def test_odd_headings_and_far_dates_are_read(tmp_path):
    table = table_of(tmp_path, "#,a,a,a (2),end,species\n" + numbered(30, "#{n},{n}.5,{m},1,9999-12-31,k{k}"))
    assert table.columns == ["#", "a", "a (3)", "a (2)", "end", "species"]
    days = (date(9999, 12, 31) - date(1970, 1, 1)).days
    assert dataset_of(table.cells).features[2].tolist() == [2.5, 3, 1, days]


def test_a_far_date_may_have_more_digits_than_microseconds(tmp_path):
    table = table_of(tmp_path, "end,b\n2020-01-01 10:00:00.1234567,x\n9999-12-31 23:59:59.9999999,y\n")
    assert table.dates("end").dt.year.tolist() == [2020, 9999]


def test_a_class_that_is_spelt_like_a_gap_is_named():
    dataset = dataset_of(pd.DataFrame({"x": np.arange(40) / 2, "species": ["EU", "NA", "AS", ""] * 10}))
    assert '"NA" counts as no label (10 rows)' in dataset.notes[0]


def test_a_word_among_numbered_classes_is_a_class_without_a_note():
    dataset = dataset_of(pd.DataFrame({"x": np.arange(63) / 2, "species": ["3", "5"] * 30 + ["U"] * 3}))
    assert (dataset.classes, dataset.notes) == (["3", "5", "U"], ())


@pytest.mark.parametrize(("width", "message"), [(20_000, "a line of 20,001 fields"), (2_000_000, "million columns")])
def test_a_line_of_very_many_fields_is_refused_before_memory_is_spent(tmp_path, width, message):
    tracemalloc.start()
    with pytest.raises(UserError, match=message):
        table_of(tmp_path, "a," * width + "b\n" + "1,2\n" * 1000, guess=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_a_stray_cell_in_a_sheets_far_corner_is_refused_before_memory_is_spent(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "a"
    book.save(tmp_path / "t.xlsx")
    with refused("unreadable_file"):
        read_table(tmp_path / "t.xlsx")


def test_a_column_is_parsed_once(monkeypatch):
    parsed, parse = [], ParsedColumn.numbers_with
    monkeypatch.setattr(ParsedColumn, "numbers_with", lambda *given: parsed.append(1) or parse(*given))
    dataset_of(pd.DataFrame({"x": ["1.5", "2.25"] * 6, "y": ["1,5", "2"] * 6, "species": ["a", "b"] * 6}))
    assert len(parsed) == 2


def test_a_sweeps_flags_answer_what_its_table_leaves_open(tmp_path, store, truthgap_cli):
    (tmp_path / "t.csv").write_text("a;label\n" + numbered(30, "1.2{m:02};k{k}") + "Total;\n")
    command = ("sweep", "methods", "--dry-run", "--datasets", tmp_path / "t.csv", "--label", "label")
    status, _, error = truthgap_cli(*command)
    assert (status, "decimals or thousands" in error) == (2, True)
    status, _, notes = truthgap_cli(*command, "--set", "decimal=.", "--set", "guess=false")
    assert (status, "without a label: 1" in notes) == (0, True)


def test_a_home_folder_that_does_not_exist_is_a_missing_file():
    with refused("missing_file"):
        read_table("~nouser/x.csv")


def test_a_first_row_with_one_mistyped_number_is_no_header(tmp_path):
    rows = ["about 0.4,1.5,2.5,oak", *(f"0.{n},1.{n},2.{n},{'oak' if n % 2 else 'elm'}" for n in range(1, 20))]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    assert len(read_table(tmp_path / "t.csv")) == 20
