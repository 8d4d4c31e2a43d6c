"""Ids and outcomes, as programs and people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.read_options import Reading, ReadOptions
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.raw.source import InMemory
from modelkiln.models.data.values.ids import read_id, read_ids
from modelkiln.models.live.outcomes import OutcomeColumns, read_outcome_file, read_outcome_lists
from support.files import parquet, refusal, xlsx


def model(classes=None, target="Churn", targets=None, **reading):
    return Manifest.model_construct(
        task="classification" if classes else "regression",
        classes=classes,
        target=target,
        targets=targets,
        signature=Signature(inputs=[Input(name="x", type="number")], reading=Reading(**reading)),
    )


CHURN = model(["No", "Yes"])


def read(file, manifest=CHURN, id=None, actual=None):
    found = read_outcome_file(
        InMemory(file), OutcomeColumns(id, actual), ReadOptions(), Limits(), {1: manifest}
    )
    return found.ids, found.actual[1].squeeze(-1 if not manifest.targets else None).tolist()


@given(st.integers(-(2**52), 2**52))
def test_a_whole_number_is_one_id_however_it_is_written(number):
    assert set(map(read_id, [number, float(number), f" {number} ", f"{number}.0"])) == {str(number)}


def test_other_ids_keep_their_spelling():
    ids = ["007", "7", "1.10", "1.1", "ab", "AB", "12345678901234567890123", "NA"]
    assert read_ids(ids, "id") == ids
    assert read_id("e\u0301") == read_id("é")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (None, "blank"),
        (" ", "blank"),
        (True, "neither"),
        (1e17, "exact"),
        ("x" * 257, "256"),
        ("a\ud83d", "half of a character"),
    ],
    ids=range(6),
)
def test_a_bad_id_is_refused_by_its_row(cell, words):
    with refusal("row 1", "'who'", words):
        read_ids(["a", cell], "who")


@pytest.mark.parametrize(
    "file",
    [
        b"id,actual\n007,Yes\n7590,No\n",
        b"\xef\xbb\xbfActual;ID\r\nyes ;007\r\nNO;7590.0\r\n",
        b"customer,Churn\n007,TRUE\n7590,FALSE\n",
        b",customer,Churn\n0,007,Yes\n1,7590,No\n",
        b"id,age,churn\n007,41,Yes\n8,30,\n9,22,NA\n7590,52,No\n",
        "id\tactual\n007\tYes\n7590\tNo\n".encode("utf-16"),
        b'[{"id": "007", "actual": true}, {"id": 7590, "actual": "No"}]',
        xlsx([["customer", "Churn"], ["007", "Yes"], [7590, "No"]]),
        parquet({"id": ["007", "7590"], "actual": [True, False]}),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it(file):
    assert read(file) == (["007", "7590"], [1, 0])


def test_numbers_and_numbered_classes():
    assert read(b"id;price\n01;1.250,5\n02;3,25\n", model(target="price")) == (["01", "02"], [1250.5, 3.25])
    assert read(b"01,2.5\n02,3.5\n03,1.5\n", model()) == (["01", "02", "03"], [2.5, 3.5, 1.5])
    assert read(b"id,actual\na,2.0\nb,0\n", model([0, 1, 2])) == (["a", "b"], [2, 0])
    both = model(target=None, targets=["low", "high"])
    assert read(b"high,id,low\n2,a,1\n4,b,3\n", both) == (["a", "b"], [[1, 2], [3, 4]])
    assert read_outcome_lists(["a"], [[1, 2]], Limits(), {1: both}).actual[1].tolist() == [[1, 2]]


def test_outcomes_are_read_as_the_training_file_was():
    gaps = ReadOptions(missing=["-999", "pending"])
    assert read(b"id,actual\na,2.5\nb,-999\n", model(options=gaps)) == (["a"], [2.5])
    assert read(b"id,actual\na,No\nb,pending\n", model(["No", "Yes"], options=gaps)) == (["a"], [0])
    german = model(target="price", delimiter=";", decimal=",", decimals={"price": ","})
    assert read(b"id;price\na;1.250\nb;980\n", german) == (["a", "b"], [1250, 980])


def test_columns_that_cannot_be_told_are_asked_for():
    file = b"who,age,left\n007,41,Yes\n8,30,No\n"
    with refusal("'Churn'", "`actual`"):
        read(file)
    with refusal("'who'", "`id`"):
        read(file, actual=["left"])
    assert read(file, id="who", actual=["left"]) == (["007", "8"], [1, 0])


@pytest.mark.parametrize(
    ("manifest", "cell", "words"),
    [
        (CHURN, "Maybe", "no class 'Maybe'"),
        (CHURN, None, "blank"),
        (CHURN, ["Yes"], "one value"),
        (CHURN, {"a": 1}, "one value"),
        (model([0, 1]), 0.5, "no class '0.5'"),
        (model(), "soon", "not a number"),
        (model(), True, "not a number"),
    ],
)
def test_a_bad_outcome_is_refused_by_its_row(manifest, cell, words):
    good = manifest.classes[0] if manifest.classes else 1.5
    with refusal("row 1", words):
        read_outcome_lists(["a", "b"], [good, cell], Limits(), {1: manifest})


def test_a_class_that_only_a_later_version_has_is_a_miss_for_the_earlier():
    versions = {3: model(["a", "b", "c"]), 2: model(["a", "c"]), 1: model(target="price")}
    actual = read_outcome_lists([1, 2], ["b", "c"], Limits(), versions).actual
    assert {number: y.ravel().tolist() for number, y in actual.items()} == {3: [1, 2], 2: [2, 1]}


def test_an_import_that_names_no_target_is_judged_beside_the_others():
    versions = {1: CHURN, 2: model(["No", "Yes"], target=None), 3: model(["No", "Yes"], target="Paid")}
    assert list(read_outcome_lists([1], ["Yes"], Limits(), versions).actual) == [1, 2]
