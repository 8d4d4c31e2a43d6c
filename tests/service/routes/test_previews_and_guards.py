"""What lets a caller look before it acts: readings, plans, a job's request, and guards on aliases."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.client import Client, Refused
from modelkiln.models.dataset.distribution import numbers_distribution, strings_distribution
from support.service import LINE, ok, refused

SHOP = "id;price;same;size;sold\n" + "".join(
    f"{row};{row},5;1;{'SML'[row % 3]};{'yes' if row % 7 < 3 else 'no'}\n" for row in range(100)
)


@pytest.fixture(scope="module")
def kiln(api):
    with Client(api.url) as client:
        yield client


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60))
def test_a_distribution_holds_each_value_once(values):
    bins = numbers_distribution(np.sort(values), len(set(values)))
    assert sum(each.rows for each in bins) == len(values)
    assert all(each.rows >= 0 for each in bins)
    assert sum(each.rows for each in strings_distribution(Counter(map(str, values)))) == len(values)


def test_a_new_reading_replaces_only_an_unused_one_of_the_same_file(api):
    def upload(text, status=201, **fields):
        return ok(api.http.post("/datasets", files={"file": ("Köln.csv", text)}, data=fields), status)

    def exists(dataset):
        return api.http.get(f"/datasets/{dataset['id']}").is_success

    text = "a,b\n1,-7\n2,4\n2,5\n"
    first, other = upload(text), upload(f"{text}3,3\n")
    assert [(each["value"], each["rows"]) for each in first["columns"][0]["distribution"]] == [(1, 1), (2, 2)]
    assert upload(text, 200, reuse="true", replaces=first["id"]) == first
    second = upload(text, missing="-7", reuse="true", replaces=first["id"])
    assert (second["source"]["file_name"], second["source"]["options"]) == ("Köln.csv", {"missing": ["-7"]})
    assert not exists(first)
    named = upload(text, name="kept-reading", replaces=other["id"])
    api.train(dataset=second["id"], algorithm="least_squares", target="a")
    for kept in named, second:
        upload(text, replaces=kept["id"])
    assert all(map(exists, [other, named, second]))


def test_a_plan_is_what_the_job_then_does(api, kiln):
    stored = api.upload(SHOP.encode())
    assert stored["columns"][-1]["spellings"] == ["no", "yes"]
    dataset = stored["id"]
    fields = {"dataset": dataset, "algorithm": "logistic", "target": "sold"}
    assert "no column 'sld'" in kiln.plan("planned", **fields | {"target": "sld"})["refusal"]["detail"]
    plan = kiln.plan("planned", **fields)
    assert (plan["refusal"], plan["task"], plan["features"]) == (None, "classification", ["price", "size"])
    assert [warning["column"] for warning in plan["warnings"]] == ["id", "same"]
    job = kiln.train("planned", **fields)
    version = kiln.version("planned")
    assert [column["name"] for column in version["inputs"]] == plan["features"]

    rows = kiln.test_rows("planned")
    right = np.argmax(rows["probabilities"], axis=1) == rows["actual"]
    assert (len(right), right.mean()) == (20, pytest.approx(version["metrics"]["test"]["accuracy"]))

    kiln.predict("planned", [{"price": 1000, "size": "XL"}] * 3 + [{"price": None, "size": "S"}])
    price, size = kiln.drift_bins("planned")["columns"]
    assert [each["recent"] for each in price["bins"][-2:]] == [0.75, 0.25]
    assert {each.get("value", each["kind"]): each["recent"] for each in size["bins"] if each["recent"]} == {
        "S": 0.25,
        "other": 0.75,
    }
    for column in price, size:
        assert sum(each["training"] for each in column["bins"]) == pytest.approx(1, abs=1e-3)

    assert kiln.train(**kiln.job_request(job["id"]))["metrics"] == job["metrics"]
    kiln.delete_dataset(dataset)
    assert kiln.job_request(job["id"]) == {}


def test_a_guarded_change_of_an_alias_happens_once(api, kiln):
    jobs = [api.train(model="guarded", **LINE) for _ in range(3)]
    assert "dataset" not in kiln.job_request(jobs[0]["id"])
    api.train(model="guarded", **LINE | {"target": "x"})
    reasons = [version.get("incompatible") for version in kiln.versions("guarded")]
    assert reasons == ["its target is 'x', not 'y'", None, None, None]
    assert api.get("/models/guarded", overview=True)["overview"]["rollback_to"] == 2
    assert kiln.rollback("guarded", from_version=3)["aliases"] == {"live": 2}
    refused(api.http.post("/models/guarded/rollback?from=3"), 409, "points at version 2 now")
    with pytest.raises(Refused, match="not at version 3"):
        kiln.set_alias("guarded", "live", 1, from_version=3)
    assert kiln.model("guarded")["aliases"] == {"live": 2}
    refused(api.http.get("/models/guarded/versions/1/test-rows"), 422, "Only a classifier")
