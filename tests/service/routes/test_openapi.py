import re

import jsonschema_rs
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from support.service import PATIENCE, Service, ok

JSON = "application/json"
EXISTING = {"name": "fruit", "number": 1, "reference": "fruit", "version": "1"}


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A service with the models of the examples, and then without a worker for what the fuzzer queues."""
    folder = tmp_path_factory.mktemp("openapi")
    with Service(folder, threads=1) as service:
        body = service.get("/openapi.json")["paths"]["/train"]["post"]["requestBody"]
        for example in body["content"][JSON]["examples"].values():
            service.train(**example["value"])
    with Service(folder, "--no-worker") as service:
        yield service
    assert "Traceback" not in service.log.read_text()


@pytest.fixture(scope="module")
def document(taught):
    return taught.get("/openapi.json")


def json_schemas(document):
    for path, operations in document["paths"].items():
        for operation in operations.values():
            for part in operation.get("requestBody", {}), *operation["responses"].values():
                for media, content in part.get("content", {}).items():
                    if media.endswith("json"):
                        yield path, content["schema"]


def resolved(document, schema):
    return (
        document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    )


def test_every_json_body_has_an_example_that_fits_its_schema(document):
    for path, schema in json_schemas(document):
        schema = schema.get("items", schema)
        examples = resolved(document, schema).get("examples")
        assert examples, (path, schema)
        jsonschema_rs.validate(schema | {"components": document["components"]}, examples[0])


@pytest.mark.parametrize("path", ["/predict", "/project", "/sample", "/forecast"])
def test_the_examples_work(taught, document, path):
    operation = document["paths"][path]["post"]
    request, answer = (
        resolved(document, part["content"][JSON]["schema"])["examples"][0]
        for part in (operation["requestBody"], operation["responses"]["200"])
    )
    assert ok(taught.http.post(path, json=request)).keys() == answer.keys()


def test_the_docs_page_loads_nothing_from_elsewhere(taught):
    sources = re.findall(r'(?:src|href)="([^"]+)"', taught.http.get("/docs").text)
    assert len(sources) >= 2
    for source in sources:
        assert re.match(r"/[^/]", source)
        taught.http.get(source).raise_for_status()


def test_no_request_gives_a_500_or_an_undocumented_answer(taught, document, subtests):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=taught.url)
    operations = [found.ok() for found in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)
        with subtests.test(operation.label):
            settings(max_examples=8)(given(cases, st.booleans())(fuzz))()


def fuzz(case, existing):
    if "wait" in (case.query or {}):
        case.query["wait"] = 0
    if existing:  # made-up names alone give only 404
        for name in EXISTING.keys() & (case.path_parameters or {}).keys():
            case.path_parameters[name] = EXISTING[name]
        if isinstance(case.body, dict) and "model" in case.body:
            models = {"/project": "fruit-pca", "/sample": "fruit-gan", "/forecast": "plums-sold"}
            case.body["model"] = models.get(case.path, "fruit")
    case.call_and_validate(
        checks=[
            not_a_server_error,
            checks.status_code_conformance,
            checks.content_type_conformance,
            checks.response_schema_conformance,
        ],
        timeout=PATIENCE,  # on a busy machine, the first report takes longer than the default 10 s
    )
