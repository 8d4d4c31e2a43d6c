"""Rows, arrays and files as a trained model's inputs."""

import base64
import json
import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.data.read import conform, conform_column, read_inputs
from support.files import lists, on_disk, parquet, picture, read, refusal, score, seconds, signature_of, xlsx
from support.service import npz

TRAINING = "size;town;y;zip;paid;day\n1,5;Köln;1;02134;yes;23/04/2026\n-200;NA;2;10115;no;03/04/2026\n"
SIGNATURE = signature_of(read(TRAINING, missing=["-200"]), "y")
ROW = {"size": 2.5, "town": "Köln", "zip": "10115", "paid": True, "day": "2026-06-05"}
BATCH = {"numbers": [[2.5, 1, seconds(2026, 6, 5)]], "strings": [["Köln", "10115"]]}
NUMBERS = signature_of(read("a,b\n1.5,2\n"))


def decode(inputs, signature=SIGNATURE):
    return lists(RowDecoder(signature, Limits()).rows(inputs))


@pytest.mark.parametrize(
    "inputs",
    [
        ROW,
        [list(ROW.values())],
        [dict(reversed(ROW.items())) | {"other": [1]}],
        [["2,5", " Köln ", 10115, "Yes", "05/06/2026"]],
        [["2.5", "Ko\u0308ln", 10115.0, 1, seconds(2026, 6, 5)]],
        [{f" {name.upper()}": value for name, value in ROW.items()}],
    ],
)
def test_a_row_however_it_is_written(inputs):
    assert decode(inputs) == BATCH


FILES = {
    "as in training": "size;town;zip;paid;day\n2,5;Köln;10115;yes;05/06/2026\n".encode("cp1252"),
    "another way": "Day,note,paid,zip,town,size\n2026-06-05,x,TRUE,10115,Köln,2.5\n,,,,,\n",
    "no header": "2.5,Köln,10115,true,2026-06-05\n",
    "no header, with the target": "2,5;Köln;7;10115;1;05/06/2026\n",
    "title": "Next week\n\nsize,town,zip,paid,day\n2.5,Köln,10115,y,5 Jun 2026\n",
    "xlsx": xlsx([list(ROW), [2.5, "Köln", 10115, True, date(2026, 6, 5)]]),
    "parquet": parquet(ROW | {"zip": 10115, "day": date(2026, 6, 5)}),
    "json": json.dumps(ROW),
}


@pytest.mark.parametrize("way", FILES)
def test_a_file_gives_what_its_row_gives(way):
    assert score(SIGNATURE, FILES[way]) == BATCH


def test_missing_values_are_read_as_in_training():
    expected = {"numbers": [[None, None, None]], "strings": [["NA", ""]]}
    assert decode([[-200, "NA", None, None, None]]) == expected
    assert decode([["?", "NA", "", "NA", ""]]) == expected
    assert score(SIGNATURE, "size,town,zip,paid,day\n-200.0,NA,,NA,\n") == expected


def test_a_code_that_lost_its_zero_is_found_only_as_a_number():
    assert decode([ROW | {"zip": 2134}, ROW | {"zip": "2134"}])["strings"] == [
        ["Köln", "02134"],
        ["Köln", "2134"],
    ]


def test_the_day_order_of_training_is_kept_unless_the_request_sets_it():
    american = "size,town,zip,paid,day\n1,a,1,1,06/05/2026\n1,a,1,1,06/25/2026\n"
    with refusal("row 1", "'day'", "`day_first`"):
        score(SIGNATURE, american)
    assert score(SIGNATURE, american, day_first=False)["numbers"][0][2] == seconds(2026, 6, 5)


def test_the_decimal_mark_of_training_holds_for_a_file_saved_the_same_way():
    german = signature_of(read("a;b\n1.234,5;1\n"))
    assert score(german, "a;b\n1.234;1,234\n") == {"numbers": [[1234, 1.234]]}
    assert score(german, "a,b\n1.234,1\n") == {"numbers": [[1.234, 1]]}
    assert score(NUMBERS, 'a,b\n"1,234",1\n') == {"numbers": [[1234, 1]]}
    assert score(german, xlsx([["a", "b"], ["2,5", "1.234"]])) == {"numbers": [[2.5, 1234]]}
    with refusal("'a'", "`decimal`"):
        score(NUMBERS, "a;b\n1,234;1\n")


@pytest.mark.parametrize(
    ("row", "column", "words"),
    [
        (ROW | {"size": "heavy"}, "size", "'heavy' is not a number"),
        (ROW | {"size": True}, "size", "not a number"),
        (ROW | {"size": "Infinity"}, "size", "infinite"),
        (ROW | {"size": 10**400}, "size", "too large"),
        (ROW | {"town": ["a"]}, "town", "single value"),
        (ROW | {"paid": 2}, "paid", "neither true nor false"),
        (ROW | {"day": 2026}, "day", "not a date"),
        ({name.replace("town", "twon"): value for name, value in ROW.items()}, "town", "'twon'"),
        ([1, 2], None, "takes 5"),
        (7, None, "list of rows"),
    ],
)
def test_a_wrong_row_is_named(row, column, words):
    with refusal("row 1", words) as caught:
        decode([ROW, row])
    assert [(fault.row, fault.column) for fault in caught.value.faults] == [(1, column)]


def test_at_most_twenty_faults_are_listed():
    with refusal() as caught:
        decode([["x", "y"]] * 50, NUMBERS)
    assert len(caught.value.faults) == 20


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,bb\n1,2\n", "Did you mean 'bb'"),
        ("a,b\n1,2\n3,x\n", "row 1, column 'b'"),
        ("a,b\n1,x\n3,y\n", "row 0, column 'b'"),
        ("1,2,3\n", "takes 2"),
        ("a,b\n", "no rows"),
    ],
)
def test_a_wrong_file_is_refused(text, words):
    with refusal(words):
        score(NUMBERS, text)


def test_empty_rows_keep_their_place_and_skipped_ones_are_reported():
    assert score(NUMBERS, "a,b\n,\n") == {"numbers": [[None, None]]}
    assert score(signature_of(read("a\n1\n")), "a\n1\n\n3\n") == {"numbers": [[1], [None], [3]]}
    with on_disk("A title\na,b\n1,2\n,\n3,4\nNA,NA\n,\n") as paths:
        batch, _ = read_inputs(
            paths, NUMBERS, Limits(), options=ReadOptions(), keep=[], warnings=(found := [])
        )
    assert lists(batch) == {"numbers": [[1, 2], [None, None], [3, 4], [None, None]]}
    assert [warning.code for warning in found] == ["skipped_rows", "empty_row"]


def test_kept_columns_are_as_written_across_files():
    batch, kept = score(NUMBERS, "id,a,b\n007,1.50,2\n", "b,a,id\n4,3,1e3\n", keep=["id", "a"])
    assert (batch, kept) == ({"numbers": [[1.5, 2], [3, 4]]}, {"id": ["007", "1e3"], "a": ["1.50", "3"]})
    with refusal("File 2", "'id'", "`keep`"):
        score(NUMBERS, "id,a,b\n1,2,3\n", "a,b\n1,2\n", keep=["id"])


def test_libsvm_takes_its_width_and_base_from_training():
    one_based, zero_based = (signature_of(read(f"1 {base}:1 {base + 2}:1\n")) for base in (1, 0))
    assert score(one_based, "1 2:5\n1:7 9:1\n0\n") == {"numbers": [[0, 5, 0], [7, 0, 0], [0, 0, 0]]}
    assert score(zero_based, "1 2:5\n") == {"numbers": [[0, 0, 5]]}
    assert score(one_based, "1,2,3\n") == {"numbers": [[1, 2, 3]]}
    assert lists(conform(read("1 1:4 2:5\n"), one_based)) == {"numbers": [[4, 5, 0]]}
    with refusal("Index 0"):
        score(one_based, "1 0:5\n")


def test_an_array_as_rows():
    decoder = RowDecoder(NUMBERS, Limits())
    assert lists(decoder.array(np.array([[1, np.nan]], ">f4"))) == {"numbers": [[1, None]]}
    with refusal("(1, 3)", "(n, 2)"):
        decoder.array(np.zeros((1, 3)))
    with refusal("row 0", "'b'"):
        decoder.array(np.array([[1, np.inf]]))


@pytest.mark.parametrize(
    ("shape", "taken"),
    [
        *[(shape, True) for shape in [(1, 2, 3), (2, 2, 3, 1), (1, 1, 2, 3), (2, 6), (1, 2, 3, 3)]],
        *[(shape, False) for shape in [(2, 3), (6,), (2, 3, 1), (1, 3, 2), (1, 2, 3, 2), (1, 1, 1, 2, 3)]],
    ],
)
def test_images_mean_the_same_as_an_array_and_as_lists(shape, taken):
    decoder = RowDecoder(signature_of(read(npz(x=np.full((1, 2, 3), 255)))), Limits())
    values = np.arange(np.prod(shape)).reshape(shape)
    if taken:
        assert lists(decoder.array(values)) == lists(decoder.rows(values.tolist()))
        return
    with refusal("(2, 3)"):
        decoder.array(values)
    with refusal("(2, 3)"):
        decoder.rows(values.tolist())


def test_a_long_code_keeps_every_digit_or_is_refused():
    code = 2**53 + 1
    decoder = RowDecoder(signature_of(read(f"a\n{code}\n7\n", types={"a": "category"})), Limits())
    expected = {"strings": [[str(code)], [str(code - 1)]]}
    assert lists(decoder.array(np.array([[code], [code - 1]]))) == expected
    assert lists(decoder.rows([[code], [code - 1]])) == expected
    with refusal("row 0", "'a'", "as a string"):
        decoder.array(np.array([[code]], float))


def test_a_mistyped_first_row_is_not_skipped_as_units():
    signature = signature_of(read("sex,age\nm,1\nf,2\n"))
    assert score(signature, "sex,age\n,years\nm,2\nf,3\n")["numbers"] == [[2], [3]]
    with refusal("row 0", "'age'"):
        score(signature, "sex,age\nm,old\nf,2\nm,3\n")


def test_a_test_set_takes_the_types_of_the_training_set():
    test = read("day,size,town,zip,paid\n2026-06-05,2.5,Köln,10115,1\n")
    assert lists(conform(test, SIGNATURE)) == BATCH
    classes = read("y\n1\n2\n3+\n1\n").columns[0]
    assert conform_column(read("y\n2\n1\n").columns[0], classes).values.tolist() == ["2", "1"]


def test_images_as_lists_and_as_files():
    signature, pixels = signature_of(read(npz(x=np.full((1, 2, 3), 255)))), [[0, 1, 2], [3, 4, 255]]
    encoded = base64.b64encode(picture(pixels)).decode()
    inputs = [
        pixels,
        np.ravel(pixels).tolist(),
        {"b64": encoded},
        {"b64": f"data:image/png;base64,{encoded}"},
    ]
    assert np.squeeze(decode(inputs, signature)["images"]).tolist() == [pixels] * 4
    for wrong, words in [
        ([[1, 2], [3, 4]], "(2, 3)"),
        ([[1, 2, 3], [4]], "differ in length"),
        ([[1, 2, None], [4, 5, 6]], "missing"),
        ({"b64": "!"}, "base64"),
        ({"b64": "AAAA"}, "not a picture"),
    ]:
        with refusal("row 1", words):
            decode([pixels, wrong], signature)


def test_the_request_path_imports_no_heavy_library():
    modules = ", ".join(
        f"modelkiln.models.data.{name}" for name in ("inputs.json", "formats.npy_idx", "formats.json_text")
    )
    code = f"import sys, {modules}; print({{'polars', 'pandas', 'PIL'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_word_that_training_read_as_missing_is_missing_at_scoring():
    training = "a,b\n1.5,1\n2.5,2\n3.5,3\nunknown,4\n"
    signature = signature_of(read(training))
    assert score(signature, training)["numbers"][-1] == [None, 4]
    assert decode([["unknown", 4]], signature) == {"numbers": [[None, 4]]}
    for row in (["heavy", 4], [1, "unknown"]):
        with refusal("not a number"):
            decode([row], signature)


def test_categories_as_pandas_and_spreadsheets_save_them_again():
    signature = signature_of(read("rooms,paid\n" + "1,true\n2,false\n3+,partly\n" * 2))
    assert score(signature, "rooms,paid\n2.0,TRUE\n2.5,False\n") == {
        "strings": [["2", "true"], ["2.5", "false"]]
    }


def test_the_sheet_with_the_models_columns_is_scored():
    book = xlsx(Rates=[["year", "rate"], [2025, 1], [2026, 2]], Next=[["b", "a"], [1, 2]])
    assert score(NUMBERS, book) == {"numbers": [[2, 1]]}


def test_an_unused_input_is_neither_needed_nor_read():
    inputs = [each.model_copy(update={"unused": each.name in ("size", "zip")}) for each in SIGNATURE.inputs]
    signature = Signature(inputs=inputs, reading=SIGNATURE.reading)
    batch = {"numbers": [[None, 1, seconds(2026, 6, 5)]], "strings": [["Köln", ""]]}
    needed = {name: ROW[name] for name in ("town", "paid", "day")}
    for row in (
        ROW,
        needed,
        needed | {"size": "heavy"},
        [[1], "Köln", "x", True, "2026-06-05"],
        list(ROW.values()),
    ):
        assert decode([row], signature) == batch
    content = "town,paid,day\nKöln,yes,2026-06-05\n"
    assert score(signature, content) == lists(conform(read(content), signature)) == batch


UNNAMED = Signature(inputs=[Input(name=f"x[{at}]", type="number") for at in range(2)], unnamed=True)


@pytest.mark.parametrize("content", ["1.5,2\n", "x[1],x[0]\n2,1.5\n", '[{"0": 1.5, "1": 2}]'])
def test_a_model_with_no_column_names_takes_a_table_with_none(content):
    assert score(UNNAMED, content) == {"numbers": [[1.5, 2]]}


@pytest.mark.parametrize("content", ["width,length\n1.5,2\n", '[{"width": 1.5, "length": 2}]'])
def test_named_columns_go_by_position_only_if_the_user_says_so(content):
    with refusal("'width'", "`header`", "modelkiln.columns"):
        score(UNNAMED, content)
    assert score(UNNAMED, content, header=True) == {"numbers": [[1.5, 2]]}


def test_a_units_row_of_dashes_gets_no_answer():
    assert score(NUMBERS, "a,b\n-,-\n1.5,2\n2.5,3\n") == {"numbers": [[1.5, 2], [2.5, 3]]}
