"""The OpenAPI document, for routes that read their own bodies as well as for those that FastAPI reads."""

from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from modelkiln.models.common.types import JSON
from modelkiln.service.access.scopes import PUBLIC, needed_scope
from modelkiln.service.http import openapi_examples as examples
from modelkiln.service.http.bodies import MULTIPART
from modelkiln.service.http.problems import PROBLEM_JSON, Problem

REFERENCE = "#/components/schemas/{model}"
BINARY = {"type": "string", "format": "binary"}


@dataclass
class Body:
    """What a route takes, where it reads its body itself."""

    json: type[BaseModel] | None = None
    about_json: dict[str, Any] = field(default_factory=dict)
    form: type[BaseModel] | None = None
    files: dict[str, Any] = field(default_factory=lambda: {"file": BINARY})
    raw: tuple[str, ...] = ()


def answered_by_pipeline() -> Response:
    """The body of a route that FastAPI only describes, since the pipeline answers it first."""
    raise AssertionError


def complete(app: FastAPI, bodies: dict[str, Body]) -> dict[str, Any]:
    """FastAPI's document, with the bodies, scopes and errors added. `bodies` is by the route's name."""
    if app.openapi_schema:
        return app.openapi_schema
    document = FastAPI.openapi(app)
    schemas = document["components"]["schemas"]
    for unused in "HTTPValidationError", "ValidationError":
        schemas.pop(unused, None)

    def described(model: type[BaseModel]) -> dict[str, Any]:
        definitions = models_json_schema([(model, "validation")], ref_template=REFERENCE)[1]["$defs"]
        schemas.update({name: found for name, found in definitions.items() if name not in schemas})
        return {"$ref": REFERENCE.format(model=model.__name__)}

    problem = {"description": "What went wrong", "content": {PROBLEM_JSON: {"schema": described(Problem)}}}
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            needed = needed_scope(method.upper(), path)
            if needed != PUBLIC:
                operation |= {"security": [{"key": []}, {}], "x-scope": needed}
            operation["responses"].pop("422", None)
            for status in "4XX", "503":  # other protocols have their own
                operation["responses"].setdefault(status, problem)
            body = bodies.get(operation["operationId"])
            if body is None:
                continue
            content = {JSON: {"schema": described(body.json), **body.about_json}} if body.json else {}
            if body.form:
                described(body.form)
                content[MULTIPART] = {"schema": _form(schemas[body.form.__name__], body.files)}
            content |= {media: {"schema": BINARY} for media in body.raw}
            operation["requestBody"] = {"required": True, "content": content}
    for name, value in examples.BY_SCHEMA.items():
        schemas[name]["examples"] = [value]
        if page := schemas.get(f"Page_{name}_"):
            page["examples"] = [{"items": [value], "next": None}]
    return document


def _form(schema: dict[str, Any], files: dict[str, Any]) -> dict[str, Any]:
    """A form's schema, all of text. /docs would send a made-up value for a field with no empty example."""
    fields = {
        name: {"type": "string", "examples": [""], "description": about.get("description", "")}
        for name, about in schema["properties"].items()
        if name != "rows"
    }
    required = [name for name in files if name == "file"] + schema.get("required", [])
    return {"type": "object", "properties": files | fields, "required": required}
