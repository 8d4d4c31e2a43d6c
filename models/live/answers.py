"""Recorded answers, and the blocks in which they are stored.

A database row for each answer would cost more than the answer did, so a row holds a block of thousands.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import orjson

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Manifest
from modelkiln.models.artifact.series import MASE_SCALE
from modelkiln.models.common.errors import Invalid, Notice
from modelkiln.models.common.types import Array, Batch

BLOCK_BYTES = 256 * 1024
USUAL_ID_BYTES = 16
STORED_FLOAT = "<f8"


def is_recordable(manifest: Manifest) -> bool:
    """Whether an outcome can judge the version's answers."""
    return manifest.task in ("classification", "regression", "forecasting")


def require_recordable(manifest: Manifest, asked: str) -> None:
    if not is_recordable(manifest):
        cure = " Import it with a `reference` dataset and its `target`." if manifest.imported else ""
        raise Invalid(
            f"{asked} is for classifiers and regressions, whose answers an outcome can judge.{cure}",
            code="unsupported_operation",
        )


def share_target(one: Manifest, other: Manifest) -> bool:
    """Whether one outcome can judge both. A classifier imported without a `reference` names no target."""
    names = one.target_names, other.target_names
    return one.task == other.task and (names[0] == names[1] or not all(names))


class Outcomes(NamedTuple):
    """What came true for some ids, each of which comes once."""

    ids: list[str]
    actual: dict[int, Array]
    """By a version's number: the indexes into its classes, (n, 1), or the values, (n, targets)."""
    warnings: list[Notice]
    repeats: dict[str, int] | None = None
    """For each id that came more than once, how many of its outcomes gave way to the last."""


class Block(NamedTuple):
    """Some answers of one version as they are stored, under the names of their columns."""

    rows: int
    earliest: float
    latest: float
    ids: bytes
    """A JSON list."""
    numbers: bytes
    """For each row its time, and then its values."""

    @property
    def size(self) -> int:
        return len(self.ids) + len(self.numbers)

    def matrix(self) -> Array:
        return np.frombuffer(self.numbers, STORED_FLOAT).reshape(self.rows, -1)

    def unpacked(self) -> "Answers":
        matrix = self.matrix()
        return Answers(orjson.loads(self.ids), matrix[:, 0], matrix[:, 1:])


@dataclass(frozen=True)
class Answers:
    """What is kept of some answers of one version. It holds no input."""

    ids: list[str]
    times: Array
    """Seconds since 1970."""
    values: Array
    """A regression's predictions, (n, targets); or a classifier's label as an index, and any probabilities;
    or a forecast and its MASE's scale. Once an answer has an outcome, the true class or values follow."""

    @classmethod
    def of(cls, manifest: Manifest, ids: list[str], outputs: Batch, times: Array | float) -> "Answers":
        """From a graph's outputs. The label is kept as it was given, since a call's costs may move it."""
        values = outputs[PREDICTION]
        if manifest.classes:
            indexes = {label: index for index, label in enumerate(manifest.classes)}
            labels = np.fromiter(map(indexes.get, values.tolist(), repeat(len(indexes))), float, len(ids))
            values = np.column_stack([labels, outputs[PROBABILITIES]]) if PROBABILITIES in outputs else labels
        elif manifest.series:
            values = np.column_stack([values, outputs[MASE_SCALE]])
        return cls(ids, np.broadcast_to(times, len(ids)), values.reshape(len(ids), -1))

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        ids, times, values = zip(*((part.ids, part.times, part.values) for part in parts), strict=True)
        return cls(list(chain.from_iterable(ids)), np.concatenate(times), np.concatenate(values))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Sequence[int] | Array) -> "Answers":
        rows = np.asarray(rows, int)
        return Answers([self.ids[row] for row in rows.tolist()], self.times[rows], self.values[rows])

    def latest(self) -> "Answers":
        """The latest answer for each id. Of two in one call, that is the later row."""
        order = np.argsort(self.times, kind="stable").tolist()
        return self.take(sorted({self.ids[row]: row for row in order}.values()))

    def blocks(self) -> list[Block]:
        step = max(1, BLOCK_BYTES // (USUAL_ID_BYTES + 8 * (1 + self.values.shape[1])))
        return [self._block(slice(start, start + step)) for start in range(0, len(self), step)]

    def _block(self, rows: slice) -> Block:
        times = self.times[rows]
        numbers = np.column_stack([times, self.values[rows]]).astype(STORED_FLOAT, copy=False).tobytes()
        return Block(
            len(times), float(times.min()), float(times.max()), orjson.dumps(self.ids[rows]), numbers
        )
