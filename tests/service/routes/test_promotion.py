import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.evaluation.fingerprints import fingerprints, hash_cells, unseen
from modelkiln.models.jobs.promotion import what_would_break
from support.service import ok, table

X = np.random.default_rng(0).normal(size=(200, 2))
ROWS = table(X, X @ [100, 1])
LINEAR = {"algorithm": "least_squares", "target": "y"}


def test_a_retrained_model_keeps_the_order_of_inputs_and_breaks_no_caller(api):
    api.train(rows=ROWS, model="steady", **LINEAR)
    api.train(rows=[dict(reversed(row.items())) for row in ROWS], model="steady", **LINEAR)
    wider = [row | {"extra": i % 3} for i, row in enumerate(ROWS)]
    held = api.train(rows=wider, model="steady", **LINEAR)
    assert not held["promotion"]["promoted"]
    assert "'extra'" in held["promotion"]["reason"]
    assert 'PUT {"version": 3} to /models/steady/aliases/live' in held["promotion"]["reason"]
    assert api.version(held)["promotion"] == held["promotion"]
    answer = api.call("/predict", "steady", inputs=[[1, 2]])
    assert (answer["version"], answer["predictions"]) == (2, pytest.approx([102]))
    assert api.train(rows=wider, model="steady", promote="always", **LINEAR)["promotion"]["promoted"]


def test_a_first_version_goes_live_unless_never(api):
    api.train(rows=ROWS, model="shy", promote="never", **LINEAR)
    assert api.get("/models/shy")["aliases"] == {}
    api.train(rows=ROWS, model="shy", promote="if_better", **LINEAR)
    assert api.get("/models/shy")["aliases"] == {"live": 2}


def test_if_better_promotes_the_better_alone_and_records_both_figures(api):
    def gate(ridge):
        return api.train(rows=ROWS, model="gated", params={"ridge": ridge}, promote="if_better", **LINEAR)

    first, worse, same, better = gate(10), gate(100), gate(10), gate(1)
    assert [job["promotion"]["promoted"] for job in (worse, same, better)] == [False, False, True]
    assert worse["promotion"]["comparison"] == {
        "metric": "rmse",
        "new": pytest.approx(worse["metrics"]["test"]["rmse"]),
        "live": pytest.approx(first["metrics"]["test"]["rmse"]),
        "better": False,
        "worse": True,
        "live_version": 1,
        "rows": 40,
        "rows_left_out": 0,
    }
    assert api.get("/models/gated")["aliases"] == {"live": 4}


def test_if_better_leaves_out_what_the_live_version_was_trained_on(api):
    api.train(rows=ROWS[:100], model="fair", test_size=0, params={"ridge": 50}, **LINEAR)
    seen_all = api.train(rows=ROWS[:100], model="fair", promote="if_better", **LINEAR)["promotion"]
    assert not seen_all["promoted"]
    assert "trained on all of its test rows" in seen_all["reason"]
    untested = api.train(rows=ROWS, model="fair", test_size=0, promote="if_better", **LINEAR)["promotion"]
    assert not untested["promoted"]
    assert "no test rows" in untested["reason"]
    text = "x0,x1,y\n" + "".join(f"{row['x0']},{row['x1']},{row['y']}\n" for row in ROWS[90:130])
    test = api.upload(text.encode())["id"]
    job = api.train(rows=ROWS[130:], test_dataset=test, model="fair", promote="if_better", **LINEAR)
    comparison = job["promotion"]["comparison"]
    assert (comparison["rows"], comparison["rows_left_out"], comparison["better"]) == (30, 10, True)


def test_if_better_holds_back_a_version_with_a_new_class(api):
    """The new class sorts first, so the others' probabilities would stand at other positions."""
    rng = np.random.default_rng(0)

    def rows(centres):
        return [{"x": at + rng.normal(0, 0.1), "y": name} for name, at in centres.items() for _ in range(30)]

    common = {"model": "grown", "algorithm": "logistic", "target": "y", "promote": "if_better"}
    api.train(rows=rows({"b": 0, "c": 5}), **common)
    promotion = api.train(rows=rows({"a": -5, "b": 0, "c": 5}), **common)["promotion"]
    assert not promotion["promoted"]
    assert "its classes are 'a', 'b', 'c', not 'b', 'c'" in promotion["reason"]


def test_the_lineage_trains_the_same_model_again(api):
    text = b"x,y\n" + b"".join(b"%f,%d\n" % (a, a + b > 0) for a, b in X)
    first = api.version(api.train(text, algorithm="logistic", target="y", seed=7, params={"C": 0.5}))
    dataset = api.upload(text)
    assert dataset["sha256"] == first["lineage"]["dataset_sha256"]
    request = first["lineage"]["request"] | {"dataset": dataset["id"]}
    again = api.version(ok(api.http.post("/train?wait=60", json=request), 201))
    assert (again["details"], again["metrics"]) == (first["details"], first["metrics"])


ROW_IDS = st.lists(st.integers(0, 5), max_size=20).map(lambda ids: np.array(ids, np.uint64))


@given(ROW_IDS.filter(len), ROW_IDS)
def test_copies_of_a_row_are_counted(test, train):
    assert unseen(test, train, seen=train).all()
    assert not unseen(test, train, seen=np.concatenate([train, test])).any()


@given(
    st.lists(st.floats(width=32), min_size=1),
    st.lists(st.text(st.characters(min_codepoint=1, codec="utf-8"))),
)
def test_cells_hash_as_pandas_hashes_them(numbers, strings):
    for cells in np.array(numbers), np.array(numbers, np.float32), np.array([*strings, ""], object):
        assert hash_cells(cells).tolist() == pd.util.hash_array(cells).tolist()


def test_stored_fingerprints_keep_their_values():
    parts = np.array([[1.5, np.nan], [0, 2]]), np.array([["Köln"], [""]], object)
    assert fingerprints(parts).tolist() == [12466061941467913369, 15329871963614997755]


def test_pixels_in_other_units_would_break_callers():
    def of_pixels(white):
        signature = Signature(image=ImageInput(shape=(2, 2, 1), pixel_range=(0, white)))
        return Manifest.model_construct(
            signature=signature, task=None, operations=[], target=None, lineage=None, classes=None
        )

    assert what_would_break(of_pixels(1), of_pixels(255)) == "its pixels run from 0 to 1, not from 0 to 255"
    assert what_would_break(of_pixels(0.9), of_pixels(1)) is None
