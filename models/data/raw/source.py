"""A file to decode, on disk or in memory."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal


@dataclass(frozen=True, slots=True)
class InMemory:
    """A small upload that is read like a `Path`, so that scoring it needs no room on the disk."""

    data: bytes

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BytesIO(self.data)

    def read_bytes(self) -> bytes:
        return self.data


Source = Path | InMemory
