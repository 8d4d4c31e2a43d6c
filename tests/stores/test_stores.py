"""Stores that earlier versions wrote open whole, and give the answers that they gave then."""

import json
import shutil
from pathlib import Path

import pytest

from modelkiln.models.store.database import LATEST_MIGRATION
from support.service import Service, reach
from support.stores import answer_to, assert_holds

STORES = sorted(Path(__file__).parent.glob("*.zip"))


def test_the_latest_schema_has_a_store():
    assert STORES[-1].stem.startswith(LATEST_MIGRATION)


@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.stem)
def test_an_earlier_store_answers_as_it_did_and_goes_on_training(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    kept = json.loads((tmp_path / "answers.json").read_text())
    with Service(tmp_path, answer_days=100_000) as service:
        assert service.http.get("/models").status_code == 401
        service.http.headers["Authorization"] = f"Bearer {kept['key']}"
        assert reach(service, kept["waiting"], "succeeded")["version"] == 1
        assert service.http.delete("/models/waiting").status_code == 204
        for request, answer in kept["calls"]:
            assert_holds(answer_to(service, request), answer)
        row = service.get("/models/kinds/versions/2")["example"]
        (why,) = service.call("/predict", "kinds:2", inputs=row, explain=100)["explanations"]
        assert (len(why["reasons"]) > 1, why["other"]) == (True, pytest.approx(0, abs=1e-6))
        for dataset in service.get("/datasets")["items"]:
            target = dataset["label"] or "kind"
            assert service.train(dataset=dataset["id"], algorithm="logistic", target=target)["version"] == 1
