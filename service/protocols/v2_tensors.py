"""The body of a /v2 request as arrays: JSON, and the binary tensors that may follow it."""

import math
import struct
from typing import Any

import numpy as np

from modelkiln.models.common.errors import Invalid, Unreadable, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.service.inference.parsing import DECLINED, built, lazy_json
from modelkiln.service.protocols.v2_schemas import DTYPES, InferRequest, RequestInput

MOST_QUICK_INPUTS = 200
_NUMBERS = frozenset({int, float, type(None)})
_ALLOWED = {"BYTES": frozenset({str, type(None)}), "BOOL": frozenset({bool, int, type(None)})}
_LENGTH = struct.Struct("<I")


def fields_with_arrays(text: bytes) -> dict[str, Any] | None:
    """The request with each `data` as an array, if all are plain numbers. No Python number is made."""
    try:
        document = lazy_json(text)
        if len(document["inputs"]) > MOST_QUICK_INPUTS:
            return None
        inputs = [_fields(each, skip="data") for each in document["inputs"]]
        for fields, each in zip(inputs, document["inputs"], strict=True):
            fields["data"] = _block(each["data"], fields["shape"], fields["datatype"])
        return _fields(document, skip="inputs") | {"inputs": inputs}
    except (*DECLINED, AttributeError):
        return None


def _fields(source: Any, skip: str) -> dict[str, Any]:
    return {name: built(source[name], 4096) for name in source.keys() if name != skip}  # noqa: SIM118


def _block(data: Any, shape: list[int], datatype: str) -> Array:
    kind = DTYPES[datatype].kind
    if kind not in "fiu":
        raise TypeError
    values = np.frombuffer(data.as_buffer(of_type=kind.replace("f", "d")), f"{kind}8")
    if len(data) != values.size:  # `as_buffer` flattens ragged lists silently
        level = [data]
        for axis, size in enumerate(shape):
            level = [item for parent in level for item in parent] if axis else level
            if set(map(len, level)) != {size}:
                raise ValueError
    return values.reshape(shape)


def read_tensors(request: InferRequest, binary: memoryview) -> Batch:
    """The request's inputs as arrays, each from its JSON or from its share of the binary data."""
    tensors, at = {}, 0
    for each in request.inputs:
        parameters = each.parameters or {}
        if each.name in tensors:
            raise _invalid_input(each, "was sent twice. Send it once")
        if "shared_memory_region" in parameters:
            raise _invalid_input(
                each, "is in shared memory, which this server does not read. Send it in the body"
            )
        if 0 in each.shape:
            raise _invalid_input(each, "has no values. Send at least one row")
        size = parameters.get("binary_data_size")
        if size is None:
            tensors[each.name] = _from_json(each)
            continue
        if type(size) is not int or not 0 <= size <= len(binary) - at:
            raise Unreadable(
                f"The input {quote(each.name)} has a `binary_data_size` of {quote(size)}, but "
                f"{len(binary) - at} bytes are left after the JSON, whose length the header "
                "Inference-Header-Content-Length has to give."
            )
        # A copy, since the bytes lie wherever the JSON ends and numbers have to be aligned.
        tensors[each.name] = _from_bytes(each, bytes(binary[at : at + size]))
        at += size
    if at < len(binary):
        raise Unreadable(
            f"The body has {len(binary) - at} bytes more than its `binary_data_size`s add up to."
        )
    return tensors


def _invalid_input(tensor: RequestInput, what: str) -> Invalid:
    return Invalid(f"The input {quote(tensor.name)} {what}.", code="invalid_request")


def _from_json(tensor: RequestInput) -> Array:
    cells, count = tensor.data, math.prod(tensor.shape)
    if isinstance(cells, np.ndarray):
        return cells
    if cells is None:
        raise _invalid_input(tensor, "has no `data`")
    cells = cells if isinstance(cells, list) else [cells]
    kinds = set(map(type, cells))
    if list in kinds:
        cells = [cells]
        for size in tensor.shape:
            if any(type(part) is not list or len(part) != size for part in cells):
                raise _invalid_input(tensor, f"has lists that are not nested as its shape, {tensor.shape}")
            cells = [cell for part in cells for cell in part]
        kinds = set(map(type, cells))
    if len(cells) != count:
        raise _invalid_input(tensor, f"has {len(cells)} values, but its shape {tensor.shape} holds {count}")
    allowed = _ALLOWED.get(tensor.datatype, _NUMBERS)
    if not kinds <= allowed:
        stray = next(cell for cell in cells if type(cell) not in allowed)
        raise _invalid_input(tensor, f"holds {quote(stray)}, which is no {tensor.datatype}")
    if DTYPES.get(tensor.datatype, DTYPES["FP32"]).kind == "f":
        return np.array(cells, float).reshape(tensor.shape)
    # Every digit is kept, whatever the declared width.
    fits = kinds == {int} and max(cells) < 2**63
    return np.array(cells, np.int64 if fits else object).reshape(tensor.shape)


def _from_bytes(tensor: RequestInput, data: bytes) -> Array:
    count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        return np.array(_strings(tensor, data, count), object).reshape(tensor.shape)
    dtype = DTYPES[{"BF16": "UINT16", "BOOL": "UINT8"}.get(tensor.datatype, tensor.datatype)]
    size = count * dtype.itemsize
    if len(data) != size:
        raise _invalid_input(
            tensor, f"has {len(data)} bytes, but {tensor.datatype} {tensor.shape} takes {size}"
        )
    values = np.frombuffer(data, dtype)
    if tensor.datatype == "BF16":  # the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return (values != 0 if tensor.datatype == "BOOL" else values).reshape(tensor.shape)


def _strings(tensor: RequestInput, data: bytes, count: int) -> list[bytes]:
    cells: list[bytes] = []
    at = 0
    while len(cells) < count and at + _LENGTH.size <= len(data):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        cells.append(data[start:at])
    if len(cells) != count or at != len(data):
        raise _invalid_input(tensor, f"does not hold {count} strings, each after its length in 4 bytes")
    return cells


def as_bytes(values: Array) -> bytes:
    """A binary tensor: little-endian numbers, or strings that each follow their length."""
    if not values.dtype.hasobject:
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values.ravel().tolist()))
