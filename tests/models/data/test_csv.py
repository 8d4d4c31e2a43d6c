"""Text files: their dialect, encoding and layout."""

import gzip
import re

import pytest

from modelkiln.models.common.errors import Unreadable
from modelkiln.models.data.text import csv_rows as blocks
from support.files import cells, read, refusal, types, warned, zipped

CLEAN = "size,town,price\n1.5,Köln,15\n2.5,Bonn,35\n3.25,Köln,-35\n4.5,Bonn,55\n"
TABLE = {"size": [1.5, 2.5, 3.25, 4.5], "town": ["Köln", "Bonn", "Köln", "Bonn"], "price": [15, 35, -35, 55]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, _, BODY = CLEAN.partition("\n")
SAVED = {
    "clean": CLEAN,
    "no last line end": CLEAN.strip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 BE": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around": CLEAN.replace(",", " , "),
    "aligned": "".join("{:>8}{:>8}{:>8}\n".format(*line.split(",")) for line in CLEAN.split()),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "two files joined": CLEAN.replace("3.25", f"{HEADER}\n3.25"),
    "Excel's hint": "sep=;\n" + GERMAN,
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales 2026,,\n,,\n" + CLEAN + ",,\n,,\n",
    "details above": "Year,2026\nShop,North\n\n" + CLEAN,
    "comments": "# exported, today\n# by hand\n" + CLEAN,
    "numpy's header": "# " + CLEAN,
    "units": f"{HEADER}\nm²,-,EUR\n{BODY}",
    "dashes for units": f"{HEADER}\n-,-,-\n{BODY}",
    "some dashes for units": f"{HEADER}\n-,,-\n{BODY}",
    "DOS end mark": CLEAN + "\x1a",
    "MySQL's grid": "+---+\n| size | town | price |\n+---+\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in BODY.split())
    + "+---+\n4 rows in set (0.00 sec)\n",
    "source": CLEAN + "\nSource: the shop\n",
    "empty rows": CLEAN.replace("35\n", "35\n,,\n\n"),
    "empty columns": "".join(f",{line.replace(',', ',,', 1)},\n" for line in CLEAN.split()),
    "trailing delimiter": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "Markdown": "| size | town | price |\n|---|---|---|\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in BODY.split()),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped({"data/t.csv": CLEAN, "data/README.txt": "About", "__MACOSX/._t.csv": "x"}),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way):
    assert cells(read(SAVED[way])) == TABLE


def test_skipped_rows_are_reported():
    assert "Sales 2026" in warned(read(SAVED["padded title"]))["skipped_rows"]
    assert "Source" in warned(read(SAVED["source"]))["skipped_rows"]
    assert not read(CLEAN).warnings


@pytest.mark.parametrize("word", ["é", "°C", "µ±", "€", "Œuvre", "Größe", "a–b", "naïve ‘x’"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_one_short_word_late_in_a_file_settles_the_encoding(word, encoding):
    text = "x,name\n" + f"1,{'a' * 100}\n" * 3000 + f"2,{word}\n"
    assert cells(read(text.encode(encoding)))["name"][-1] == word


def test_another_encoding_is_named_by_the_user():
    text = "x,город\n1,Тверь\n2,Омск\n"
    assert cells(read(text.encode("cp1251"), encoding="cp1251")) == {"x": [1, 2], "город": ["Тверь", "Омск"]}
    with refusal("`encoding`", "unknown"):
        read(text, encoding="klingon")
    with refusal("`encoding`"):
        read(text.encode("cp1251"), encoding="utf-8")


def test_a_file_without_a_header_gets_numbered_columns():
    assert cells(read(BODY)) == {f"column_{at}": values for at, values in enumerate(TABLE.values(), 1)}
    assert cells(read("a,x\nb,y\na,y\nb,x\n"))["column_1"] == ["a", "b", "a", "b"]
    assert cells(read("1,5 2,5\n3,5 4,5\n")) == {"column_1": [1.5, 3.5], "column_2": [2.5, 4.5]}
    assert cells(read("Mon 12:30\nTue 12:31\n")) == {"column_1": ["Mon", "Tue"], "column_2": [45000, 45060]}
    assert cells(read("1\n2\n3\n")) == {"column_1": [1, 2, 3]}


def test_the_header_field_settles_a_doubt():
    assert cells(read("10,20\n1,2\n", header=True)) == {"10": [1], "20": [2]}
    assert cells(read("a,b\nc,d\n", header=False)) == {"column_1": ["a", "c"], "column_2": ["b", "d"]}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,2\n0.5,1.5,2\n1.5,3.5,7\n2.5,1,1\n", ["0", "1", "2"]),
        ("country,2024,2025\nPeru,5,7\nChad,1,9\n", ["country", "2024", "2025"]),
        ("400,500,600,kind\n0.1,0.2,0.3,a\n0.3,0.1,0.2,b\n0.5,0.6,0.1,a\n", ["400", "500", "600", "kind"]),
        (",,y\n1,2,3\n4,5,7\n", ["column_1", "column_2", "y"]),
        ("[kg],[m]\n1,2\n3,4\n", ["[kg]", "[m]"]),
        ("BMI,P1\n1,2\n3,4\n", ["BMI", "P1"]),
        ("#,x\n1,2\n2,4\n", ["#", "x"]),
        ('"a, b","c\nd"\n1,2\n3,4\n', ["a, b", "c\nd"]),
        ("weight, kg;height, m\n1,5;2\n3;4,5\n", ["weight, kg", "height, m"]),
        ("colour,shape\nred,round\nblue,long\n", ["colour", "shape"]),
        ('"x" "y"\n"1" 5 6\n"2" 7 9\n', ["column_1", "x", "y"]),
        ("x\ty\nr1\t5\t6\nr2\t7\t9\n", ["column_1", "x", "y"]),
        ("     x    y\n0  1.5  2.5\n1  3.5  1.0\n", ["column_1", "x", "y"]),
        ("leaf length  leaf width\n1.5          2.5\n2.5          3.5\n", ["leaf length", "leaf width"]),
        ("Reviews, final\n\ntext,mood\nfine,up\npoor,down\ngreat,up\ngood,up\n", ["text", "mood"]),
        ("年齢,Ω\n1,2\n", ["年齢", "Ω"]),
    ],
)
def test_unusual_headers(text, names):
    assert list(types(read(text))) == names


@pytest.mark.parametrize("header", ["400.5,401.1,402.3,kind", "2026-01-01,2026-02-01,2026-03-01,kind"])
def test_a_header_of_values_is_found_and_pointed_out(header):
    dataset = read(f"{header}\n" + "5,1,3,a\n4,7,1,b\n" * 2)
    assert (list(types(dataset)), dataset.rows) == (header.split(","), 4)
    assert "`header`" in warned(dataset)["doubtful_header"]


def test_a_first_row_of_words_is_data_if_its_category_comes_again():
    assert cells(read("x,z,y\nunknown,unknown,a\n1,2,b\n3,4,a\n5,6,b\n"))["y"] == ["a", "b", "a", "b"]


def test_aligned_cells_may_hold_single_spaces():
    text = "town        size\nNew York    1.5\nBonn        2.5\nSan Juan    3\n"
    assert cells(read(text)) == {"town": ["New York", "Bonn", "San Juan"], "size": [1.5, 2.5, 3]}


def test_unquoted_decimal_commas_are_not_taken_for_more_columns():
    with refusal("row 0", "4 cells", "quotes"):
        read("a,b\n1,5,2,5\n3,5,4,5\n")


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("город,x\nТверь,1\n".encode("cp1251"), "garbled_text"),
        ("a,b\nKöln,1\n".encode() + "Köln,2\n".encode("cp1252"), "garbled_text"),
        ('"x,y"\n"1,2"\n"3,4"\n', "one_column"),
        ("name,x\nA,2\nB,3\nSubtotal,5\nC,4\n", "total_row"),
        ("date,x\n45788,1\n45790,2\n", "dates_as_numbers"),
    ],
)
def test_a_file_that_may_be_misread_gets_a_warning(content, code):
    assert warned(read(content)).keys() - {"guessed_encoding"} == {code}


def test_blank_and_repeated_names_are_made_distinct():
    dataset = read(",x, x ,x_2\n0,1,2,3\n1,4,5,7\n")
    assert cells(dataset) == {"column_1": [0, 1], "x": [1, 4], "x_3": [2, 5], "x_2": [3, 7]}
    assert [warning.column for warning in dataset.warnings] == ["x_3", "column_1"]


def test_a_single_column_is_not_split_at_its_commas_or_spaces():
    assert cells(read("x\n1,5\n2,25\n")) == {"x": [1.5, 2.25]}
    assert cells(read("house price\n1,5\n2,25\n")) == {"house price": [1.5, 2.25]}
    assert cells(read("town\nNew York\nRome\nSan Juan\n")) == {"town": ["New York", "Rome", "San Juan"]}


@pytest.mark.parametrize(("field", "written"), [("::", "::"), ("§", "§"), ("tab", "\t"), ("~", "~")])
def test_a_named_delimiter(field, written):
    assert cells(read(CLEAN.replace(",", written), delimiter=field)) == TABLE


def test_quotes():
    text = 'x,note\n1,"a, ""b"""\n2,"two\r\nlines"\n3,5" pipe\n4,plain\n'
    assert cells(read(text))["note"] == ['a, "b"', "two\nlines", '5" pipe', "plain"]
    assert cells(read(text.replace('5" ', "")))["note"][1] == "two\nlines"


@pytest.mark.parametrize(("row", "words"), [("5,x", "2 cells"), ("5,6,7,8", "4 cells"), ("x", "1 cell")])
@pytest.mark.parametrize("before", [3, 500])
@pytest.mark.parametrize("after", [0, 3])
def test_a_ragged_row_is_named(row, words, before, after, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    with refusal(f"row {before}", words) as caught:
        read("a,b,c\n" + "1.5,2.5,3.5\n" * before + row + "\n1,2,3" * after)
    assert [fault.row for fault in caught.value.faults] == [before]


@pytest.mark.parametrize(
    ("early", "late", "kind", "value"),
    [
        ("7", "2.5", "number", 2.5),
        ("7.5", "NA", "number", None),
        ("7.5", '"$1,200.50"', "number", 1200.5),
        ("7", "02134", "category", "02134"),
        ("7", "none of these", "category", "none of these"),
        ("", "late", "category", "late"),
    ],
)
def test_the_last_row_counts_towards_the_type(early, late, kind, value, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    dataset = read("x,y\n" + f"{early},1\n" * 400 + f"{late},2\n")
    assert (types(dataset)["x"], cells(dataset)["x"][-1], dataset.rows) == (kind, value, 401)
    assert str(cells(dataset)["x"][0]) == early or float(early) == cells(dataset)["x"][0]


def test_a_late_thousands_point_is_not_a_fraction(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    assert cells(read("x;y\n" + "7,5;1\n" * 400 + "1.234;2\n"))["x"][-2:] == [7.5, 1234]


@pytest.mark.parametrize("text", ["", "\n\n", "a,b\n", "a,b\n,\n,\n", "\ufeff"])
def test_no_rows(text):
    with refusal("no rows") as caught:
        read(text)
    assert caught.value.code == "no_rows"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"%PDF-1.7 ...", "PDF"),
        (b"<html><table>", "web page"),
        (b"\x80\x04\x95", "pickle"),
        (b"a\0\1\2", "no format"),
    ],
)
def test_other_kinds_of_file_are_named(content, words):
    with refusal(words, kind=Unreadable):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(encoding):
    assert cells(read("a,b\n1,Köln\n".encode(encoding))) == {"a": [1], "b": ["Köln"]}


def test_a_short_row_that_begins_with_a_hash_is_no_comment():
    assert cells(read("order,b,c\n#1,2,3\n#2,2\n#3,4,5\n#4,4,5\n"))["c"] == [3, None, 5, 5]


def test_one_month_above_numbers_is_a_name():
    assert cells(read("region,Jan-24\nn,1\ns,5\n")) == {"region": ["n", "s"], "Jan-24": [1, 5]}
