"""A JSON body as a request. Lists of plain numbers go from bytes to an array with no Python objects."""

from functools import lru_cache
from importlib.util import find_spec
from itertools import chain
from typing import Any

import numpy as np

from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.common.types import Array
from modelkiln.models.inference.options import RequestOptions, Route
from modelkiln.service.inference.schemas import CONTRACTS

# pysimdjson has no wheel for Python 3.14. Without it every body is declined here, and parsed the usual way.
HAS_SIMDJSON = find_spec("simdjson") is not None
if HAS_SIMDJSON:
    import simdjson

    # A parser keeps its buffers, so this one is for bodies that do not make them large.
    _PARSER = simdjson.Parser()

ARRAY_BYTES = 1024  # below this, building Python objects is quicker than checking a shape
MAX_AXES = 4  # a list of colour images
# simdjson raises RuntimeError for an integer past 64 bits, and TypeError for what is no number.
DECLINED = (ValueError, RuntimeError, TypeError, LookupError)
PLAIN_FIELDS = frozenset({str, bool, int, float})
INPUT_TYPES = frozenset({list, dict, np.ndarray})
MAX_REFERENCE = 129  # name@alias


def plain_options(route: Route, fields: Any) -> RequestOptions | None:
    """The options of a body that has a model, rows and at most an `id`. Their validation is cached."""
    if type(fields) is dict:
        model, inputs = fields.get("model"), fields.get("inputs")
        if type(model) is str and len(model) <= MAX_REFERENCE and type(inputs) in INPUT_TYPES:
            if len(fields) == 2:
                return _plain_request(route, model)
            id_column = fields.get("id")
            if len(fields) == 3 and type(id_column) is str and len(id_column) <= MAX_REFERENCE:
                return _plain_request(route, model, id_column)
    return None


@lru_cache(maxsize=1024)
def _plain_request(route: Route, model: str, id_column: str | None = None) -> RequestOptions:
    fields = {"model": model, "inputs": []}
    return validate_fields(route, fields if id_column is None else fields | {"id": id_column}, {})


def validate_fields(route: Route, fields: Any, query: dict[str, Any]) -> RequestOptions:
    """A body's fields as a request, once the query has completed them."""
    if query and isinstance(fields, dict):
        if "model" in query and fields.get("model", query["model"]) != query["model"]:
            raise Invalid(
                f"The body names the model {quote(fields['model'])}, and the query {quote(query['model'])}. "
                "Name one.",
                code="invalid_request",
            )
        fields = query | fields
    elif "model" in query and isinstance(fields, list):
        fields = query | {"inputs": fields}
    return CONTRACTS[route].request.parse(fields)


def lazy_json(body: bytes) -> Any:
    """Parse JSON without making Python objects. Keep no part of it: the next call reuses its memory."""
    if not HAS_SIMDJSON:
        raise ValueError
    return (_PARSER if len(body) <= MIB else simdjson.Parser()).parse(body)


def built(value: Any, most_bytes: int) -> Any:
    """A part of `lazy_json`'s document as Python objects. It raises `ValueError` for a longer one."""
    if not isinstance(value, simdjson.Array | simdjson.Object):
        return value
    if len(value.mini) > most_bytes:
        raise ValueError
    return value.as_list() if isinstance(value, simdjson.Array) else value.as_dict()


def fields_with_array(body: bytes, limits: Limits) -> dict[str, Any] | None:
    """The body's fields with `inputs` as an array, if it is a full block of numbers; else None."""
    if body.count(b"{", 0, 256) > 1:  # rows as objects, which are common enough to be spared a parse
        return None
    try:
        document = lazy_json(body)
        names = list(document.keys()) if isinstance(document, simdjson.Object) else []
        fields = {name: document[name] for name in names if name != "inputs"}
        # With a repeated key, simdjson takes the first value and every other parser the last.
        if len(names) != len(fields) + 1 or not PLAIN_FIELDS.issuperset(map(type, fields.values())):
            return None
        values = _block(document["inputs"], lists=_count_lists(body))
    except DECLINED:
        return None
    return None if values is None or values.ndim >= limits.max_json_depth else fields | {"inputs": values}


def _count_lists(body: bytes) -> int:
    """The number of `[` in a body. NumPy counts seven times as fast as `bytes.count`, once it has started."""
    if len(body) < 8192:
        return body.count(b"[")
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")))


def _block(inputs: Any, lists: int) -> Array | None:
    """Nested lists as an array, or None. `as_buffer` flattens ragged ones silently, so all are counted."""
    if not isinstance(inputs, simdjson.Array):
        return None
    values = np.frombuffer(inputs.as_buffer(of_type="d"))
    level: list[Any] = [inputs]
    shape, seen = [len(inputs)], 1
    while seen < lists and len(shape) < MAX_AXES:
        level = list(chain.from_iterable(level))
        (length,) = set(map(len, level))
        shape.append(length)
        seen += len(level)
    return values.reshape(shape) if seen == lists and len(shape) > 1 and values.size else None


def model_field(body: bytes) -> str | None:
    """A large body's `model`, found without building its rows. None unless it is certain."""
    try:
        document = lazy_json(body)
        name = document["model"] if list(document.keys()).count("model") == 1 else None
    except (*DECLINED, AttributeError):
        return None
    return name if isinstance(name, str) else None
