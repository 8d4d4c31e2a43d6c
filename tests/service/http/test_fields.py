"""A request's fields cost little, however many there are and however wrong."""

import gzip

import httpx
import pytest
from pydantic import ValidationError

from modelkiln.models.inference.options import ForecastOptions, PredictOptions
from modelkiln.service.http.forms import MAX_FIELDS, MAX_TEXT_BYTES
from modelkiln.service.processes.dataset_upload import TrainFields
from modelkiln.service.protocols.mlflow import ScoringRequest
from modelkiln.service.protocols.v2_schemas import InferRequest
from support.service import ok, refused

CSV = b"x0,x1,x2\n1,1,1\n"
TOO_MUCH = {
    "one long field": {"keep": "a" * 8 * MAX_TEXT_BYTES},
    "several": {"keep": ["a" * (MAX_TEXT_BYTES // 2)] * 3},
    "many": {"keep": [""] * (MAX_FIELDS + 1)},
}


@pytest.mark.parametrize("path", ["/predict", "/datasets"])
@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_form_with_too_much_text_is_refused(api, path, case):
    plain = httpx.Request("POST", path, data=TOO_MUCH[case], files={"file": CSV})
    headers = {"content-type": plain.headers["content-type"], "content-encoding": "gzip"}
    refused(api.http.post(path, content=gzip.compress(plain.read()), headers=headers), 413, "text fields")


def test_a_form_with_nearly_that_much_is_answered(api, plane):
    fields = {"model": plane, "keep": "x0" + " " * (MAX_TEXT_BYTES - 100)}
    assert ok(api.http.post("/predict", data=fields, files={"file": CSV}))["predictions"] == pytest.approx(
        [6]
    )


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (PredictOptions, {"keep": [0] * 1000}),
        (PredictOptions, {"costs": dict.fromkeys(map(str, range(1000)), "much")}),
        (ForecastOptions, {"series": [[]] * 1000}),
        (TrainFields, {"rows": [0] * 1000}),
        (TrainFields, {"target": [0] * 1000}),
        (TrainFields, {"types": dict.fromkeys(map(str, range(1000)), 0)}),
        (InferRequest, {"inputs": [0] * 1000}),
        (ScoringRequest, {"dataframe_split": {"columns": [[]] * 1000, "data": []}}),
    ],
)
def test_only_the_first_wrong_item_is_worded(schema, fields):
    with pytest.raises(ValidationError) as refusal:
        schema.model_validate({"model": "m"} | fields)
    assert {error["loc"][0] for error in refusal.value.errors()} == fields.keys()
    assert refusal.value.error_count() < 10
