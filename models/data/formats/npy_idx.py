"""NumPy's npy format and the IDX format of MNIST. Neither is allocated before its size is checked."""

import io
import math
import struct
import warnings
from functools import lru_cache
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from modelkiln.models.common.errors import Invalid, Unreadable
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.limits import check_decoded_size

IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
USUAL_HEADER_BYTES = 128

Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


def load_npy(data: bytes, limits: Limits) -> Array:
    """An npy file's array, as a read-only view of its bytes."""
    size_bytes = 2 if data[6:7] == b"\x01" else 4  # after the magic string and the version
    start = 8 + size_bytes + int.from_bytes(data[8 : 8 + size_bytes], "little")
    read = _usual_header if start <= USUAL_HEADER_BYTES else _usual_header.__wrapped__
    shape, order, dtype = read(data[:start])
    _check(shape, dtype, len(data) - start, limits)
    return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape, order="F" if order else "C")


@lru_cache(maxsize=256)
def _usual_header(header: bytes) -> Header:
    """Parse a header, with a cache: numpy compiles it as Python, which takes longer than scoring a row."""
    return _npy_header(io.BytesIO(header))


def read_npy(stream: IO[bytes], size: int, limits: Limits) -> Array:
    shape, order, dtype = _npy_header(stream)
    _check(shape, dtype, size - stream.tell(), limits)
    return _fill(stream, math.prod(shape), dtype).reshape(shape, order="F" if order else "C")


def read_idx(stream: IO[bytes], size: int, limits: Limits) -> Array:
    _, kind, axes = struct.unpack(">HBB", stream.read(4))
    if size < 4 + 4 * axes:
        raise Unreadable("The IDX file is cut off within its header. Send it again.")
    shape, dtype = struct.unpack(f">{axes}I", stream.read(4 * axes)), np.dtype(IDX_TYPES[kind])
    _check(shape, dtype, size - stream.tell(), limits)
    return _fill(stream, math.prod(shape), dtype).reshape(shape)


def _npy_header(stream: IO[bytes]) -> Header:
    try:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            shape, order, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, IndexError, OverflowError):
        message = "This is not an npy array, or its header is damaged. Write it with numpy.save."
        raise Unreadable(message) from None
    if dtype.hasobject:
        raise Invalid(
            "The array holds pickled Python objects, which are never loaded. Save it with a numeric or "
            "string dtype, for example after `.astype(float)` or `.astype(str)`."
        )
    return shape, order, dtype


def _check(shape: tuple[int, ...], dtype: np.dtype[Any], available: int, limits: Limits) -> None:
    if min(shape, default=1) < 0 or len(shape) > 8 or dtype.itemsize == 0 or dtype.subdtype:
        raise Unreadable("The array's header is damaged. Save it again.")
    if 0 in shape:
        raise Invalid(f"The array has shape {shape}, so it has no rows. Send at least one.", code="no_rows")
    size = math.prod(shape) * dtype.itemsize
    check_decoded_size(size, limits)
    if size > available:
        raise Unreadable(
            f"The array is cut off: shape {shape} needs {size:,} bytes, and there are {available:,}. "
            "Send it again."
        )


def _fill(stream: IO[bytes], count: int, dtype: np.dtype[Any]) -> Array:
    """Read an array in chunks, since a whole archive member would be held twice."""
    raw = np.empty(count * dtype.itemsize, np.uint8)
    for start in range(0, len(raw), 4 * MIB):
        part = raw[start : start + 4 * MIB]
        data = stream.read(len(part))
        if len(data) < len(part):
            raise Unreadable("The array is cut off. Send it again.")
        part[:] = np.frombuffer(data, np.uint8)
    return raw.view(dtype)
