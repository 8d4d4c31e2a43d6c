"""JSON text to Python values, within the depth limit."""

import codecs
from typing import Any

import numpy as np
import orjson

from modelkiln.models.common.errors import TooLarge, Unreadable
from modelkiln.models.common.settings import MIB, Limits

_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def parse_json(data: bytes, limits: Limits) -> Any:
    data = data.removeprefix(codecs.BOM_UTF8)
    if _deeper_than(data, limits.max_json_depth):
        raise TooLarge(
            f"The JSON is nested more than {limits.max_json_depth} deep (the `max_json_depth` setting). "
            "Send a list of rows."
        )
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise Unreadable(_explain(error), code="invalid_json") from None


def _deeper_than(data: bytes, limit: int) -> bool:
    # `replace` finds the opening brackets several times as fast as `count` does.
    if len(data) < 4096 and len(data) - len(data.replace(b"[", b"").replace(b"{", b"")) <= limit:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(data.translate(_STEPS, _NOT_STRUCTURE).replace(b"\0\0", b""), np.int8)
    depth, quoted = 0, False
    for start in range(0, len(steps), MIB):
        part = steps[start : start + MIB]
        in_string = np.logical_xor.accumulate(part == 0) ^ quoted
        depths = depth + np.cumsum(part * ~in_string, dtype=np.int32)
        if depths.max() > limit:
            return True
        depth, quoted = int(depths[-1]), bool(in_string[-1])
    return False


def _explain(error: orjson.JSONDecodeError) -> str:
    place = f"at line {error.lineno}, column {error.colno}"
    nearby = error.doc[max(error.pos - 1, 0) : error.pos + 9]
    if "NaN" in nearby or "Infinity" in nearby:
        return f"JSON has no NaN or Infinity, found {place}. Send null for a missing value."
    if "infinity" in error.msg:
        return f"The number {place} is too large: it would be Infinity. Send one below 1e308."
    return f"The JSON cannot be read {place}: {error.msg}."
