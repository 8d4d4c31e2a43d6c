"""`modelkiln postman`: a collection in Postman's format 2.1, made from the service's OpenAPI document."""

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelkiln.service.cli import streams

if TYPE_CHECKING:
    from modelkiln.client import Client

Json = dict[str, Any]

FORMAT = "https://schema.getpostman.com/json/collection/v2.1.0/collection.json"
JSON, MULTIPART = "application/json", "multipart/form-data"
WALKTHROUGH = "From upload to prediction"
BOUNDARY = "modelkiln-example"
VARIABLE_OF = {"name": "model", "reference": "model", "number": "version"}
"""The collection's variables for path parameters, where they go by another name."""


def postman(
    client: "Client",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
) -> None:
    """Write a Postman collection of the service's API."""
    collection = Collection(client.openapi()).build(client.url)
    with streams.written(output) as file:
        file.write(json.dumps(collection, indent=2).encode() + b"\n")


class Collection:
    def __init__(self, document: Json) -> None:
        self._document = document
        self._operations = {
            operation["operationId"]: operation | {"method": method.upper(), "path": path}
            for path, methods in document["paths"].items()
            for method, operation in methods.items()
        }
        self._training = next(iter(self._examples(self._operations["train"]).values()))

    def build(self, url: str) -> Json:
        folders = {WALKTHROUGH: self._walkthrough()}
        for operation in self._operations.values():
            requests = folders.setdefault(operation.get("tags", ["Other"])[0], [])
            examples = self._examples(operation)
            for about, example in examples.items():
                title = f"{operation['summary']}: {about}" if len(examples) > 1 else operation["summary"]
                requests.append(_item(title, operation, _json_body(example)))
            if not examples:
                requests.append(_item(operation["summary"], operation, _form_body(operation)))
        variables = {
            "url": url,
            "key": "",
            "model": self._training["model"],
            "version": "1",
            "alias": "staging",
        }
        return {
            "info": {
                "name": self._document["info"]["title"],
                "description": f"A run goes through “{WALKTHROUGH}” and stops. "
                "The other folders hold every route.",
                "schema": FORMAT,
            },
            "auth": {"type": "bearer", "bearer": [{"key": "token", "value": "{{key}}", "type": "string"}]},
            "variable": [{"key": name, "value": value} for name, value in variables.items()],
            "item": [{"name": name, "item": requests} for name, requests in folders.items()],
        }

    def _walkthrough(self) -> list[Json]:
        training, operations = dict(self._training), self._operations
        rows = training.pop("rows")
        training |= {"model": "{{model}}", "dataset": "{{dataset}}"}
        example = next(iter(self._examples(operations["predict"]).values()))
        prediction = example | {"model": "{{model}}:{{version}}"}
        return [
            _item("Upload a table", operations["upload_dataset"], _csv_upload(rows))
            | _script(
                201,
                f'pm.test("Every row was read", () => pm.expect(answer.rows).to.equal({len(rows)}));',
                'pm.collectionVariables.set("dataset", answer.id);',
            ),
            _item("Train on it", operations["train"], _json_body(training))
            | _script(202, 'pm.collectionVariables.set("job", answer.id);'),
            _item("Wait for the job", operations["get_job"], wait="300")
            | _script(
                200,
                'pm.test("The job succeeded", () => pm.expect(answer.status).to.equal("succeeded"));',
                'pm.collectionVariables.set("version", answer.version);',
            ),
            _item("Look at the version", operations["get_version"])
            | _script(200, 'pm.collectionVariables.set("classes", JSON.stringify(answer.classes));'),
            _item("Predict", operations["predict"], _json_body(prediction))
            | _script(
                200,
                'const classes = JSON.parse(pm.collectionVariables.get("classes"));',
                'pm.test("It names a class", () => pm.expect(answer.predictions[0]).to.be.oneOf(classes));',
                last=True,
            ),
        ]

    def _examples(self, operation: Json) -> Json:
        """The examples of an operation's JSON body, by their titles."""
        media = operation.get("requestBody", {}).get("content", {}).get(JSON)
        if not media:
            return {}
        if "examples" in media:
            return {title: example["value"] for title, example in media["examples"].items()}
        schema = media.get("schema", {})
        if "$ref" in schema:
            schema = self._document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return {"": schema.get("examples", [{}])[0]}


def _item(title: str, operation: Json, body: Json | None = None, **query: str) -> Json:
    parameters = operation.get("parameters", [])
    path = operation["path"].format_map(
        {each["name"]: "{{" + VARIABLE_OF.get(each["name"], each["name"]) + "}}" for each in parameters}
    )

    def optional(place: str, values: dict[str, str]) -> list[Json]:
        return [
            {
                "key": each["name"],
                "value": values.get(each["name"], ""),
                "description": each.get("description", ""),
                "disabled": each["name"] not in values,
            }
            for each in parameters
            if each["in"] == place
        ]

    request = {
        "method": operation["method"],
        "description": operation.get("description", ""),
        "url": {
            "raw": "{{url}}" + path + "".join(f"?{name}={value}" for name, value in query.items()),
            "host": ["{{url}}"],
            "path": path.split("/")[1:],
            "query": optional("query", query),
        },
        "header": optional("header", {}) + (body or {}).get("header", []),
    }
    return {"name": title, "request": (body or {}) | request}


def _raw_body(media: str, text: str) -> Json:
    return {"header": [{"key": "Content-Type", "value": media}], "body": {"mode": "raw", "raw": text}}


def _json_body(value: Json) -> Json:
    return _raw_body(JSON, json.dumps(value, indent=2))


def _csv_upload(rows: list[Json]) -> Json:
    """A form written out in full, since Postman's own can only point to a file on the user's disk."""
    table = io.StringIO()
    writer = csv.DictWriter(table, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    heading = 'Content-Disposition: form-data; name="file"; filename="table.csv"'
    form = f"--{BOUNDARY}\r\n{heading}\r\n\r\n{table.getvalue()}\r\n--{BOUNDARY}--\r\n"
    return _raw_body(f"{MULTIPART}; boundary={BOUNDARY}", form)


def _form_body(operation: Json) -> Json | None:
    form = operation.get("requestBody", {}).get("content", {}).get(MULTIPART)
    if not form:
        return None
    fields = [
        {"key": name, "description": about.get("description", "")}
        | ({"type": "file", "src": []} if about.get("format") == "binary" else {"type": "text", "value": ""})
        | {"disabled": name not in form["schema"].get("required", [])}
        for name, about in form["schema"]["properties"].items()
    ]
    return {"body": {"mode": "formdata", "formdata": fields}}


def _script(status: int, *checks: str, last: bool = False) -> Json:
    """A request's test script. It stops a run at a refusal or at the `last`, since deletes follow."""
    stop = "pm.execution.setNextRequest(null);"
    lines = [
        stop if last else f"if (pm.response?.code !== {status}) {stop}",
        f'pm.test("Answers {status}", () => pm.response.to.have.status({status}));',
        "const answer = pm.response.json();",
        *checks,
    ]
    return {"event": [{"listen": "test", "script": {"type": "text/javascript", "exec": lines}}]}
