"""Exports whose layout is easy to misread: each gives the right rows, or a refusal that names the field."""

import csv
import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.common.errors import KilnError
from modelkiln.models.data.text import csv_rows as blocks
from modelkiln.models.data.text.dialect import Dialect
from modelkiln.models.dataset.storage import summarise
from support.files import cells, read, refusal, score, signature_of, types, warned, xlsx

NAMES = ["depth", "note", "y"]
ROWS = [[f"{n}.5", ["dry", "wet", "icy"][n % 3], str(7 * n % 23)] for n in range(12)]
MODEL = signature_of(read("depth,note,y\n1.5,dry,2\n2.5,wet,3\n"))
PROSE = "".join(f"Line {n} of the description, which says more{', and more' * (n % 3)}.\n" for n in range(70))


def lines(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def noted(notes, rows=ROWS):
    """The rows, with other notes at some positions."""
    return [[depth, notes.get(at, note), y] for at, (depth, note, y) in enumerate(rows)]


def table(rows, delimiter=","):
    return lines([NAMES, *rows], delimiter)


def noting(written, meant=None, delimiter=",", rows=ROWS):
    return table(noted(written, rows), delimiter), noted(meant or written, rows)


LONG = ROWS * 60
SHORT = [row[:2] if at % 3 == 1 else row for at, row in enumerate(ROWS)]
MOSTLY_SHORT = [row if at == 4 else row[:2] for at, row in enumerate(ROWS)]
ALIGNED = "".join("{:>10}{:>8}{:>6}\n".format(*row) for row in ROWS)
FILES = {
    **{
        f"rows end in {delimiter!r}": (
            lines([NAMES], delimiter) + lines(ROWS, delimiter, delimiter + "\n"),
            ROWS,
        )
        for delimiter in ",;\t|"
    },
    "the header ends in a delimiter": ("depth;note;y;\n" + lines(ROWS, ";"), ROWS),
    "rows end in two delimiters": ("depth;note;y\n" + lines(ROWS, ";", ";;\n"), ROWS),
    "a comment as wide as the table": ("# Exported 3 May, by the lab, rev B\n" + table(ROWS), ROWS),
    "a sentence as wide as the table": ("Wells, north field, final\n" + table(ROWS), ROWS),
    "a title of several words a cell": ("Well report\tAcme Ltd\tPage 1\n" + table(ROWS, "\t"), ROWS),
    "a header repeated in capitals": (table(ROWS[:8]) + "\ufeffDepth, Note, Y\n" + lines(ROWS[8:]), ROWS),
    "a title with a date": ("Wells;2026-05-03;final\n" + table(ROWS, ";"), ROWS),
    "a title wider than the table": ("Wells, north, south, east, west\n" + table(ROWS), ROWS),
    "two wide titles": ("Wells, north, final\nBy Lab A, rev B, draft\n\n" + table(ROWS), ROWS),
    "a title with a stray quote": ('"Wells, north\n' + table(ROWS), ROWS),
    "a repeated header": (table(ROWS[:8]) + "\n" + table(ROWS[8:]), ROWS),
    "a header repeated at once": (table(ROWS[:1]) + "\n" + table(ROWS[1:]), ROWS),
    "a doubled header": (table([NAMES, *ROWS]), ROWS),
    "a long preamble": (PROSE + "\n" + table(ROWS), ROWS),
    "a long preamble and semicolons": (PROSE + table(ROWS, ";"), ROWS),
    "a long preamble and tabs": (PROSE + table(noted({2: ""}), "\t"), noted({2: ""})),
    "a long preamble of settings": ("".join(f"gain {n},{n}\n" for n in range(40)) + table(ROWS), ROWS),
    "a long preamble and aligned text": (
        PROSE + "\n  Parameter Estimate Error\n  B0  0.26  0.23\n\nData:  depth note y\n" + ALIGNED,
        ROWS,
    ),
    "hundreds of comments": ("".join(f"# gain {n}: 3\n" for n in range(500)) + table(ROWS), ROWS),
    "many notes below": (table(ROWS) + "\n" + "Note: wells are deep\n" * 15, ROWS),
    "last cells omitted": (table(SHORT), [[*row, ""][:3] for row in SHORT]),
    "last cells mostly omitted": (table(MOSTLY_SHORT, "\t"), [[*row, ""][:3] for row in MOSTLY_SHORT]),
    "an inch mark": noting({3: '27" wide', 7: '5"'}),
    "a quote that is not closed": noting({3: '"never again'}),
    "two quotes that are not closed": noting({3: '"never', 4: '"again'}),
    "plain tabs": noting({3: '"never again', 9: 'it measures 27"'}, delimiter="\t"),
    "ditto marks in tabs": noting({3: '"', 4: '"'}, delimiter="\t"),
    "plain tabs, far in": noting({600: '"no" he said', 650: '"never', 660: '"ok"'}, None, "\t", LONG),
    "a spreadsheet's tabs": noting({2: '"a ""b"""', 3: '"a\nb"'}, {2: 'a "b"', 3: "a\nb"}, "\t"),
    "quotes that are not doubled": noting({2: '"a "big" one"', 3: '"a, b"'}, {2: 'a "big" one', 3: "a, b"}),
    "backslashes": noting(
        {2: r'"a \"big\", wet one"', 3: r'"C:\temp"'}, {2: 'a "big", wet one', 3: r"C:\temp"}
    ),
    "backslashes, far in": noting({600: r'"a \"big\" one"'}, {600: 'a "big" one'}, ",", LONG),
    "a backslash before a comma": noting({2: r"a\, b"}, {2: "a, b"}),
    "a path": noting({2: '"C:\\"', 3: '"a, b"'}, {2: "C:\\", 3: "a, b"}),
    "single quotes": noting({2: "'a, b'", 3: "'it''s'"}, {2: "a, b", 3: "it's"}),
    "single quotes, far in": noting({600: "'a, b'"}, {600: "a, b"}, ",", LONG),
    "single quotes around all": (lines([f"'{cell}'" for cell in row] for row in [NAMES, *ROWS]), ROWS),
    "apostrophes": noting({2: "'tis", 3: "the dogs'", 5: "'so'"}),
    "an address": noting({2: '"1 Main St\nSpringfield, IL"'}, {2: "1 Main St\nSpringfield, IL"}),
    "lists in cells": noting(dict.fromkeys(range(12), "a;b|c")),
}


@pytest.mark.parametrize("way", FILES)
def test_a_file_trains_and_scores_with_the_rows_it_holds(way, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2000)
    text, rows = FILES[way]
    numbers = [[float(depth), float(y) if y else None] for depth, _, y in rows]
    depths, ys = map(list, zip(*numbers, strict=True))
    assert cells(read(text)) == {"depth": depths, "note": [row[1] for row in rows], "y": ys}
    assert score(MODEL, text) == {"numbers": numbers, "strings": [[row[1]] for row in rows]}


@pytest.mark.parametrize("rows", [ROWS, LONG])
@pytest.mark.parametrize("marks", [{-9: '"', -8: '"'}, {-9: '"', -2: '27"'}, {-9: '"never', -5: 'wide 27"'}])
def test_stray_quotes_that_could_enclose_rows_are_left_to_the_user(marks, rows):
    text, meant = noting({len(rows) + at: mark for at, mark in marks.items()}, rows=rows)
    with refusal(f"row {len(rows) - 9}", "`quote`"):
        read(text)
    with refusal("`quote`"):
        score(MODEL, text)
    assert cells(read(text, quote="none"))["note"] == [row[1] for row in meant]
    assert read(text, quote='"').rows == len(rows) - max(marks) + min(marks)
    assert len(score(signature_of(read(text, quote="none")), text)["numbers"]) == len(rows)


def test_two_delimiters_that_both_give_a_table_are_left_to_the_user():
    text = "a,b;c\nd,e;f\ng,h;i\n"
    with refusal("`delimiter`") as caught:
        read(text)
    assert caught.value.code == "ambiguous"
    assert cells(read(text, delimiter=";")) == {"a,b": ["d,e", "g,h"], "c": ["f", "i"]}


@pytest.mark.parametrize("end", ["5.5,we", "5.5,wet\n", '5.5,"we', '5.5,wet,"1'])
def test_a_file_that_looks_cut_off_is_refused(end):
    with refusal("row 12", "the whole file" if '"' in end else "cut off"):
        read(table(ROWS) + end)


@pytest.mark.parametrize("row", [["5.5", "7"], ["wet", "7"]])
def test_a_row_that_lacks_an_earlier_cell_is_refused(row):
    with refusal("row 3", "2 cells"):
        read(table([*ROWS[:3], row, *ROWS]))


def test_odd_rows_are_pointed_out():
    assert "Row 1 " in warned(read(table(SHORT)))["short_rows"]
    assert "row 3" in warned(read(FILES["a quote that is not closed"][0]))["stray_quotes"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
def test_labels_and_free_text_need_no_header(delimiter, order):
    rows = [
        [["good", "bad"][n % 2], f"parcel number {n} came {'very ' * (n % 3)}late"][::order] for n in range(9)
    ]
    dataset = read(lines(rows, delimiter))
    assert list(cells(dataset).values()) == [list(column) for column in zip(*rows, strict=True)]
    assert read(lines([["label", "text"][::order], *rows], delimiter)).rows == 9
    model = signature_of(dataset, "column_1" if order == 1 else "column_2")
    assert score(model, "it came on time\nit was late, and wet\n")["strings"] == [
        ["it came on time"],
        ["it was late, and wet"],
    ]


def test_a_first_row_is_data_if_it_holds_a_long_sentence_or_follows_a_remark():
    assert read("odd\tthe parcel came late and wet\ngood\tit came\nbad\tit did not\n").rows == 3
    assert list(types(read("# Exported 3 May, by the lab\n1,2\n3,5\n4,4\n"))) == ["column_1", "column_2"]


def test_a_remark_after_a_trailing_delimiter_does_not_move_the_names():
    with refusal("row 11", "4 cells"):
        read("id;a;b\n" + "".join(f"{n};5;7;{'checked' * (n == 11)}\n" for n in range(12)))


def test_a_wide_title_above_words_and_in_a_sheet():
    assert list(types(read("# Reviews, final\ntext,mood\nfine,up\npoor,down\ngreat,up\ngood,up\n"))) == [
        "text",
        "mood",
    ]
    assert list(types(read(xlsx([["Exported 3 May", "the lab", "rev B"], NAMES, *ROWS])))) == NAMES


def test_one_column_of_sentences_is_not_split_at_their_commas():
    sentences = ["Well, it came", "Fine", "Late, wet, and torn", "Good, really", "Oh, not again"]
    assert cells(read("review\n" + "\n".join(sentences) + "\n")) == {"review": sentences}


ARFF = """% Pots
@RELATION pots
@attribute 'rim width' numeric
@attribute glaze {'dark, matt', plain}
@ATTRIBUTE grade{1,2}

@data
% the first batch, fired, sold
1.5,'dark, matt',1
?, plain, 2
2.5,?,1
3.5,'it\\'s new',2
"""


def test_arff():
    assert cells(read(ARFF)) == {
        "rim width": [1.5, None, 2.5, 3.5],
        "glaze": ["dark, matt", "plain", "", "it's new"],
        "grade": ["1", "2", "1", "2"],
    }
    with refusal("ARFF", "sparse"):
        read(ARFF.partition("@data")[0] + "@data\n{0 1.5, 2 1}\n")


@pytest.mark.parametrize("word", ["São Paulo", "Málaga", "µg/m³", "£5 off", "Größe", "°C", "café"])
@pytest.mark.parametrize("header", ["y,name", "BMI,name", "MZ,name"])
def test_windows_1252_is_read_and_named(word, header):
    dataset = read(f"{header}\n1,a\n2,{word}".encode("cp1252"))
    assert cells(dataset)["name"] == ["a", word]
    assert all(
        part in warned(dataset)["guessed_encoding"] for part in ("cp1252", word.split()[0], "`encoding`")
    )
    assert not read(f"{header}\n1,a\n2,{word}").warnings


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "Łódź"), ("gbk", "北京"), ("mac_roman", "Köln")])
def test_another_code_page_is_pointed_out_and_then_holds_for_scoring(encoding, word):
    content = f"town,y\n{word},1\nRome,2\n".encode(encoding)
    assert cells(read(content))["town"][0] in warned(read(content))["guessed_encoding"]
    model = signature_of(read(content, encoding=encoding), "y")
    assert score(model, content) == score(model, content.decode(encoding)) == {"strings": [[word], ["Rome"]]}


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [("cp1254", ["İstanbul", "Muğla", "Şanlıurfa"]), ("cp949", ["서울", "부산", "대구"])],
)
def test_a_guessed_code_page_holds_for_scoring(encoding, towns):
    dataset = read(lines([["town", "y"], *([town, "1"] for town in towns * 9)]).encode(encoding))
    assert cells(dataset)["town"][:3] == towns
    assert encoding in warned(dataset)["guessed_encoding"]
    for town in towns:
        assert score(signature_of(dataset, "y"), f"town\n{town}\n".encode(encoding)) == {"strings": [[town]]}


def test_a_long_name_is_no_sentence_beside_a_name_of_labels():
    names = ["kind", "What the customer said of the parcel"]
    dataset = read(lines([names, *(["ab"[n % 2], f"parcel {n} came"] for n in range(9))]))
    assert (list(types(dataset)), dataset.rows) == (names, 9)
    assert "`header`" in warned(dataset)["doubtful_header"]


def test_labels_and_text_without_spaces_need_no_header():
    assert read(lines(["好坏"[n % 2], f"这个包裹第{n}号来了"] for n in range(9))).rows == 9


def test_a_table_of_words_keeps_its_header_and_its_first_block():
    block = lines([["kind", "shade"], *(["ab"[n % 2], "rgb"[n % 3]] for n in range(6))])
    assert read(block + "\n" + block).rows == 12
    assert list(types(read("Customer reviews,May 2026\n" + block))) == ["kind", "shade"]


def test_stray_quotes_are_noticed_where_spaces_follow_the_commas():
    with refusal("row 3", "`quote`"):
        read(table(noted({3: '"never', 8: 'wide 27"'}), ", "))


@pytest.mark.parametrize("names", [["y", "note", "depth"], ["width", "shade", "price"]])
def test_a_second_table_is_not_taken_for_more_rows(names):
    text = table(ROWS * 2) + "\n" + lines([names, *ROWS])
    with refusal("row 24", "second table"):
        read(text)


def test_words_that_are_listed_as_missing_are_no_second_header():
    words = ["lost", "unread", "void"]
    assert read(table(ROWS * 2) + lines([words, *ROWS]), missing=words).rows == 37


@pytest.mark.parametrize("title", ["Well survey,May,North", "Well survey,rev B,2026"])
def test_a_title_as_wide_as_the_table_does_not_displace_the_header(title):
    assert list(types(read(f"{title}\n{table(ROWS)}"))) == ["depth", "note", "y"]


def test_names_of_several_words_are_kept_above_their_units():
    assert list(types(read("Well depth,Flow\nm,l/s\n1.5,2\n2.5,3\n"))) == ["Well depth", "Flow"]


@pytest.mark.parametrize(("written", "meant"), [("<5", 5), ("ND", None)])
def test_a_few_whole_measurements_may_be_censored(written, meant):
    dataset = read("count,y\n" + "".join(f"{5 + n % 7 if n % 3 else written},{n}\n" for n in range(60)))
    assert cells(dataset)["count"][:3] == [meant, 6, 7]


def test_the_margin_of_a_pivot_table_is_a_row_of_sums():
    assert "Row 3 " in warned(read("kind,n,y\na,1,4\nb,2,9\nc,5,3\nAll,8,16\n"))["total_row"]


def test_free_text_is_the_same_with_its_accents_split_off():
    dataset = read("review,y\nun cafe\u0301 noir,1\n", types={"review": "text"})
    assert cells(dataset)["review"] == ["un café noir"]
    assert score(signature_of(dataset, "y"), "review\nun the\u0301\n") == {"strings": [["un thé"]]}


def test_the_summary_shows_how_the_file_was_read():
    text = "Title\nsize;town;day;paid\n1,5;'Köln; Süd';23.04.2026;yes\n;;;no\n" + "2;a;24.04.2026;no\n" * 9
    summary = summarise(read(text.encode("cp1252")))
    assert summary.read_as.model_dump() == {
        "encoding": "cp1252", "delimiter": ";", "quote": "'", "escape": "'", "header": True, "decimal": ","
    }  # fmt: skip
    assert summary.first_rows[:2] == [[1.5, "Köln; Süd", "2026-04-23T00:00:00Z", True], [None] * 3 + [False]]
    assert len(summary.first_rows) == 5


@given(
    st.lists(st.lists(st.text("a ,;\"'\\\n", max_size=5), min_size=2, max_size=3), max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from("\"'"),
    st.booleans(),
)
def test_a_dialect_reads_what_the_csv_module_wrote(rows, delimiter, quote, backslash):
    escaping = {"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL} if backslash else {}
    csv.writer(text := io.StringIO(), delimiter=delimiter, quotechar=quote, **escaping).writerows(rows)
    dialect, content = Dialect(delimiter, quote, "\\" if backslash else quote), text.getvalue().encode()
    assert [record.cells for record in dialect.records(io.BytesIO(content), len(content))] == rows


CELLS = [
    "a",
    "",
    "5",
    '5"',
    '"',
    '"b"',
    ' "b" ',
    '"a, ""b"""',
    '"a\nb"',
    '"a,b\nc,d"',
    '"a  b"',
    "'a'",
    '"a" b',
]


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=4), st.sampled_from(",\t ")
)
def test_the_shortcut_through_polars_changes_nothing(rows, delimiter):
    def outcome():
        try:
            return cells(read(table([*ROWS, *(["1", *row] for row in rows), *ROWS], delimiter)))
        except KilnError as error:
            return error.detail

    with mock.patch.object(blocks.RowReader, "_read_with_polars", return_value=None):
        line_by_line = outcome()
    assert outcome() == line_by_line
