"""A panel: any number of series, each with a value at every step from its first time to its last."""

import base64
import io
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import orjson

from modelkiln.models.common.types import Array


@dataclass(frozen=True)
class Panel:
    """The series lie one after another in `values`, `observed` and `known`."""

    names: Array
    lengths: Array
    last_times: Array
    never_negative: Array
    values: Array
    observed: Array
    """Whether each value came from a row, and was not filled in."""
    known: Array

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names.tolist())}

    def find(self, names: Array | list[str]) -> Array:
        """The index of each series, or -1."""
        return np.array([self._indexes.get(name, -1) for name in names], np.int64)

    def take(self, series: Array, most: int) -> "Panel":
        """These series, each cut to its last `most` steps."""
        lengths = np.minimum(self.lengths[series], most)
        owners, positions = spread(lengths)
        cells = ((self.starts + self.lengths)[series] - lengths)[owners] + positions
        by_series = self.names[series], lengths, self.last_times[series], self.never_negative[series]
        return Panel(*by_series, self.values[cells], self.observed[cells], self.known[cells])

    def followed_by(self, other: "Panel") -> "Panel":
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Panel(*map(np.concatenate, pairs))

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def packed(self) -> str:
        """As text for an ONNX file's metadata: an npz file in base64, with the names as JSON."""
        names, file = np.frombuffer(orjson.dumps(self.names.tolist()), np.uint8), io.BytesIO()
        np.savez(file, allow_pickle=False, **self.arrays() | {"names": names})
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def unpack(cls, text: str) -> "Panel":
        with np.load(io.BytesIO(base64.b64decode(text))) as file:
            arrays = dict(file)
        return cls(**arrays | {"names": np.array(orjson.loads(arrays["names"].tobytes()), object)})


def spread(counts: Array) -> tuple[Array, Array]:
    """For runs of these lengths, one after another: each item's run, and its position in that run."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
