import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from deepergnn.data import text
from deepergnn.data.tables import delimited
from deepergnn.data.tables.read import read_table, stream_table
from deepergnn.errors import InputError
from tests.samples import write, write_zip

CLEAN = "name,smiles,y\nCafé,CCO,1234.5\nb,C#N,-0.25\nc,CCN,3\n"
EXPECTED = (["Café", "b", "c"], ["CCO", "C#N", "CCN"], [1234.5, -0.25, 3.0])
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def content(table):
    name, smiles, y = (table[table.require(name, "")] for name in ("name", "smiles", "y"))
    return name.text().to_list(), smiles.text().to_list(), y.numbers("").tolist()


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\u00a0234,5"),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Assay results\n\n" + CLEAN,
    "title padded by Excel": "Assay results,,\n,,\n" + CLEAN,
    "export details": "Exported by,LIMS\nRows,3\n\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "comments": "# made today, by us\n" + CLEAN + "# the end\n",
    "blank rows": CLEAN.replace("\nb", "\n\n  \n,,\nb") + "\n\n",
    "units": CLEAN.replace("y\n", "y\n,,mg/L\n", 1),
    "totals": CLEAN + "Total,,1237.25\n",
    "capitals and spaces": CLEAN.replace("name,smiles,y", "Name , SMILES , Y "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(SEMICOLONS.encode("utf-16")),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, variant):
    table = read_table(write(tmp_path / "t.csv", VARIANTS[variant]))
    assert content(table) == EXPECTED
    assert len(table.names) == 3


def test_other_containers_read_as_the_clean_file(tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_excel(tmp_path / "t.xlsx")
    sources = [
        tmp_path / "t.parquet",
        tmp_path / "t.xlsx",
        write(tmp_path / "t.parquet.gz", (tmp_path / "t.parquet").read_bytes()),
        write(tmp_path / "t.xlsx.gz", (tmp_path / "t.xlsx").read_bytes()),
        write_zip(tmp_path / "t.zip", {"t.csv": CLEAN, "__MACOSX/._t.csv": "x"}),
        frame,
        pd.read_csv(io.StringIO(CLEAN)),
    ]
    assert [content(read_table(source)) for source in sources] == [EXPECTED] * len(sources)


def workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, (top, left, rows) in sheets.items():
            sheet = book.add_worksheet(name)
            for offset, row in enumerate(rows):
                sheet.write_row(top + offset, left, row)
    return path


def test_a_workbook_keeps_tiny_numbers_text_ids_and_row_numbers(tmp_path):
    rows = [["A title"], [], ["id", "y"], ["007", 1.5e-10], [12, 0.1234567890123], ["x", ">10"]]
    table = read_table(workbook(tmp_path / "t.xlsx", {"a": (2, 1, rows), "empty": (0, 0, [])}))
    assert table["id"].text().to_list() == ["007", "12", "x"]
    assert table["y"].parsed[0][:2].tolist() == [1.5e-10, 0.1234567890123]
    assert table.rows.tolist() == [6, 7, 8]


def test_a_sheet_of_notes_is_passed_over_and_typed_commas_leave_true_numbers_alone(tmp_path):
    rows = [["id", "y"], ["a", "1,5"], ["b", 1.234]]
    path = workbook(tmp_path / "t.xlsx", {"Notes": (0, 0, [["Read me"]]), "Data": (0, 0, rows)})
    assert read_table(path, decimal="comma")["y"].numbers("").tolist() == [1.5, 1.234]


def test_several_sheets_need_a_choice(tmp_path):
    sheets = {"One": (0, 0, [["a"], [1]]), "Two": (0, 0, [["b"], [2]])}
    path = workbook(tmp_path / "t.xlsx", sheets)
    with pytest.raises(InputError, match=r"'One', 'Two'.*--sheet"):
        read_table(path)
    assert read_table(path, sheet="two").frame.rows() == [("2",)]


@pytest.mark.parametrize("quote", ["", '"'])
def test_chunks_join_up_and_rows_keep_their_numbers(tmp_path, monkeypatch, quote):
    monkeypatch.setattr(text.Text.blocks, "__defaults__", (64,))
    monkeypatch.setattr(delimited, "_CELLS_IN_A_CHUNK", 20)
    lines = [f"{quote}é{i}{quote},{i}" if i % 7 else "" for i in range(2, 300)]
    path = write(tmp_path / "t.csv", "\r\n".join(["name,line", *lines]))
    assert len(list(stream_table(path))) > 10
    table = read_table(path)
    assert table.rows.tolist() == [i for i in range(2, 300) if i % 7]
    np.testing.assert_array_equal(table["line"].numbers(""), table.rows)


@pytest.mark.parametrize(
    ("written", "names", "rows"),
    [
        ("1,2\n3,4\n", ["column_1", "column_2"], [("1", "2"), ("3", "4")]),
        ("# From To\n  1   2\n3 4\n", ["column_1", "column_2"], [("1", "2"), ("3", "4")]),
        ("# a,b\n1,2\n3,4\n", ["a", "b"], [("1", "2"), ("3", "4")]),
        ("#,y\n1,2\n3,4\n", ["#", "y"], [("1", "2"), ("3", "4")]),
        ("name,y\n#1,2\n# 2,4\n", ["name", "y"], [("#1", "2"), ("# 2", "4")]),
        (",y\n0,2\n1,4\n", ["column_1", "y"], [("0", "2"), ("1", "4")]),
        ('a,y\n5" pipe,2\n"x\ny",4\n', ["a", "y"], [('5" pipe', "2"), ("x\ny", "4")]),
        ("1,,\n2,3,4\n5,6,7\n", ["column_1", "column_2", "column_3"], None),
        ("a,b,y\nx,,NA\nx,z,2\n", ["a", "b", "y"], [("x", None, "NA"), ("x", "z", "2")]),
        ('smiles\nC\n""\n\n', ["smiles"], [("C",), (None,)]),
        ("smiles,1851\nC,0\nO,1\n", ["smiles", "1851"], [("C", "0"), ("O", "1")]),
        ("smiles\nC\n\nO\n\n", ["smiles"], [("C",), (None,), ("O",)]),
    ],
)
def test_headers_comments_and_first_rows_are_told_apart(tmp_path, written, names, rows):
    table = read_table(write(tmp_path / "t.txt", written))
    assert table.names == names
    assert table.frame.rows() == rows or (rows is None and len(table) == 3)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "is empty"),
        ("a,b\nx,1\ny,2\n1,2-diol,3\n", "row 4: '3' stands beyond"),
        ('a,b\nx,1\n"y,2\nz,3\n', "row 3: a quotation mark"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (bytes(range(256)) * 4, "neither text nor"),
        (b"a,b\n\x81\x8d,1\n", "Save it as UTF-8"),
        (b"PAR1 not really", "Parquet"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, written, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path / "t.csv", written))


def test_a_repeated_name_is_an_error_only_when_used(tmp_path):
    table = read_table(write(tmp_path / "t.csv", "a,y,y\nx,1,2\n"))
    assert table["a"].text().to_list() == ["x"]
    with pytest.raises(InputError, match="several columns named 'y'"):
        table["y"]


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_name_that_looks_like_a_pattern_is_a_name(tmp_path, name):
    frame = pl.DataFrame({name: ["1"], "a": ["2"]})
    for table in (read_table(write(tmp_path / "t.csv", f"{name},a\n1,2\n")), read_table(frame)):
        assert table[table.require(name, "")].numbers("").tolist() == [1]


def test_an_ambiguous_comma_needs_the_flag(tmp_path):
    path = write(tmp_path / "t.csv", 'a,y\nx,"1,234"\nz,"2,500"\n')
    with pytest.raises(InputError, match=r"row 2 \('1,234'\).*--decimal"):
        read_table(path)["y"].numbers("")
    assert read_table(path, decimal="comma")["y"].numbers("").tolist() == [1.234, 2.5]
    assert read_table(path, decimal="point")["y"].numbers("").tolist() == [1234, 2500]


def test_semicolons_alone_do_not_make_a_point_a_thousands_mark(tmp_path):
    table = read_table(write(tmp_path / "t.csv", "a;b\n1.234;1,234\n2.500;2,500\n"))
    assert table["a"].numbers("").tolist() == table["b"].numbers("").tolist() == [1.234, 2.5]
