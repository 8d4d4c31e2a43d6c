"""Reads Universal Binary JSON (ubjson.org), in which XGBoost saves a model unless its name ends in .json."""

from typing import Any

import numpy as np

NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def parse_ubjson(data: bytes) -> Any:
    """The value in the bytes, with NumPy arrays for arrays of one type. Damage raises `ValueError`."""
    reader = _Reader(data)
    return reader.value(reader.take(1))


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > len(self._data):
            raise ValueError("it is cut off")
        return self._data[start : self._position]

    def value(self, marker: bytes) -> Any:
        if marker in CONSTANTS:
            return CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker == b"[":
            return self._array()
        if marker == b"{":
            members = {}
            while not self._skips(b"}"):
                key = self._text()
                members[key] = self.value(self.take(1))
            return members
        return self._numbers(marker, 1).item()

    def _skips(self, marker: bytes) -> bool:
        """Whether this marker comes next. If so, it is passed."""
        found = self._data.startswith(marker, self._position)
        self._position += found
        return found

    def _numbers(self, marker: bytes, count: int) -> Any:
        if marker not in NUMBERS:
            raise ValueError(f"byte {self._position:,} starts no value")
        dtype = np.dtype(NUMBERS[marker])
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)

    def _length(self) -> int:
        length = self._numbers(self.take(1), 1).item()
        if not isinstance(length, int) or length < 0:
            raise ValueError(f"the length before byte {self._position:,} is wrong")
        return length

    def _text(self) -> str:
        return self.take(self._length()).decode()

    def _array(self) -> Any:
        element = self.take(1) if self._skips(b"$") else None
        if self._skips(b"#"):
            count = self._length()
            return (
                self._numbers(element, count) if element else [self.value(self.take(1)) for _ in range(count)]
            )
        values = []
        while not self._skips(b"]"):
            values.append(self.value(self.take(1)))
        return values
