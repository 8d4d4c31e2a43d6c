"""MLflow's scoring protocol."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from support.graphs import graph, publish
from support.service import ok

FRAME = pd.DataFrame({"town": ["Bonn", "Köln"], "id": [7, 8], "size": [2, 3]})


def invoke(api, model, body, media="application/json"):
    """Python's `json`, as MLflow's client uses it: a missing number is written NaN."""
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    return api.http.post(f"/models/{model}/invocations", content=content, headers={"content-type": media})


def predictions(api, model, body, *media):
    return ok(invoke(api, model, body, *media))["predictions"]


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_split": FRAME.to_dict("split")},
        {"dataframe_split": {"data": [[2, "Bonn"], [3, "Köln"]]}},
        {"dataframe_split": {"columns": [0, 1], "data": [[2, "Bonn"], [3, "Köln"]]}},
        {"dataframe_records": FRAME.to_dict("records")},
        {"instances": FRAME.to_dict("records")},
        {"instances": [[2, "Bonn"], [3, "Köln"]]},
        {"inputs": FRAME.to_dict("list")},
        {"inputs": [[2, "Bonn"], [3, "Köln"]], "params": {}},
    ],
    ids=lambda body: next(iter(body)),
)
def test_every_form_of_the_same_rows(api, houses, body):
    assert ok(invoke(api, houses, body)) == {"predictions": pytest.approx([40, 30])}


def test_csv_and_large_bodies(api, houses):
    assert predictions(api, f"{houses}@live", FRAME.to_csv(), "text/csv") == pytest.approx([40, 30])
    for copies in 3000, 40_000:
        body = {"dataframe_split": {"columns": ["town", "size"], "data": [["Bonn", 2], ["Köln", 3]] * copies}}
        np.testing.assert_allclose(predictions(api, f"{houses}:1", body), [40, 30] * copies)


def test_nan_is_a_missing_value_except_in_a_string(api, houses):
    rows = [{"size": np.nan, "town": 'Na"N NaN'}]
    reply = invoke(api, houses, {"dataframe_records": rows})
    ours = api.call("/predict", houses, inputs=[rows[0] | {"size": None}])
    assert ok(reply)["predictions"] == ours["predictions"]
    assert json.loads(reply.headers["modelkiln-warnings"]) == ours["warnings"]
    assert 'Na"N NaN' in ours["warnings"][0]["message"]
    assert reply.headers["modelkiln-version"] == "1"


@pytest.mark.parametrize("copies", [1, 5000])
def test_a_key_that_a_record_omits_is_a_missing_value(api, houses, copies):
    records = [{"town": "Bonn"}, {"size": 2, "town": "Köln"}, {"size": 3}, {}]
    frame = pd.DataFrame(records).astype(object)
    expected = api.predict(houses, frame.where(frame.notna(), None).to_dict("records"))
    assert predictions(api, houses, {"dataframe_records": records * copies}) == pytest.approx(
        expected * copies
    )


def test_bare_values_images_and_probabilities(api, signs, digits, houses):
    assert predictions(api, signs, {"instances": [-2, 2]}) == ["=SUM(A1)", "-1"]
    assert predictions(api, houses, {"inputs": {"size": 2, "town": "Bonn"}}) == pytest.approx([40])
    images = load_digits().images[:2].tolist()
    ours = api.call("/predict", digits, inputs=images)
    assert predictions(api, digits, {"inputs": {"pixels": images}}) == ours["predictions"]
    params = {"predict_method": "predict_proba", "temperature": 1}
    reply = invoke(api, digits, {"instances": images, "params": params})
    assert ok(reply)["predictions"] == ours["probabilities"]
    assert "temperature" in reply.headers["modelkiln-warnings"]


def test_a_graph_without_column_names_takes_a_frame_by_position(api):
    model = publish(api, "nameless", graph("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"))
    for body in (
        {"dataframe_records": [{"a": 1, "b": 2}, {"b": 4, "a": 3}]},
        {"dataframe_split": {"columns": ["x", "y"], "data": [[1, 2], [3, 4]]}},
        {"instances": [{"x": [1, 2]}, {"x": [3, 4]}]},
        {"inputs": {"x": [[1, 2], [3, 4]]}},
    ):
        assert predictions(api, model, body) == [[-1, -2], [-3, -4]]
    for columns, expected in (["b", "a"], ["by_position"]), ([0, 1], []):
        reply = invoke(api, model, {"dataframe_split": {"columns": columns, "data": [[1, 2]]}})
        assert [warning["code"] for warning in json.loads(reply.headers["modelkiln-warnings"])] == expected


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{", "JSON"),
        ([[2, "Bonn"]], "exactly one"),
        ({"instances": [], "inputs": []}, "exactly one"),
        ({"instances": []}, "no rows"),
        ({"inputs": {}}, "empty"),
        ({"inputs": 3}, "inputs"),
        ({"inputs": {"size": [1, 2], "town": ["Bonn"]}}, "number of rows"),
        ({"dataframe_split": {"columns": ["size", "town"], "data": [[2]]}}, "row 0"),
        ({"dataframe_split": {"columns": ["size", "size"], "data": [[2, 3]]}}, "repeats"),
        ({"dataframe_split": {"columns": ["a", "b"], "data": [[2, "Bonn"]]}}, "absent"),
        ({"dataframe_records": [{"size": 2}, {}]}, "absent"),
        ({"dataframe_records": [{"size": "big", "town": "Bonn"}]}, "not a number"),
        ({"instances": [[2, "Bonn"]], "params": {"predict_method": "predict_proba"}}, "no probabilities"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_mlflows_error(api, houses, body, words):
    error = ok(invoke(api, houses, body), 400)
    assert (list(error), error["error_code"]) == (["error_code", "message"], "BAD_REQUEST")
    assert words in error["message"]


def test_unknown_models_and_media(api, houses):
    assert ok(invoke(api, "absent", {"inputs": [1]}), 404)["error_code"] == "RESOURCE_DOES_NOT_EXIST"
    assert "text/csv" in ok(invoke(api, houses, "{}", "text/plain"), 415)["message"]
    assert [api.http.get(f"/models/{name}/ping").status_code for name in (houses, "absent")] == [200, 404]
