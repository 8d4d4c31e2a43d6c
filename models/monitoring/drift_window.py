"""The latest rows of traffic, as counts alone."""

import threading
import time
from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.drift_profile import EventCounter, Profile, to_measures
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows

WINDOW_ROWS, SLICE_ROWS = 500, 50


class Slice(NamedTuple):
    """The event counts of some rows, which leave the window together.

    It has under 2 × SLICE_ROWS rows, so a count fits in a byte.
    """

    time: float
    """Of its latest row."""
    rows: int
    counts: Array


def latest(slices: list[Slice]) -> list[Slice]:
    """The latest slices that fill the window, oldest first, with the small ones joined."""
    joined: list[Slice] = []
    for each in sorted(slices, key=lambda each: each.time):
        if joined and joined[-1].rows < SLICE_ROWS and joined[-1].rows + each.rows < 2 * SLICE_ROWS:
            each = Slice(each.time, each.rows + joined[-1].rows, each.counts + joined.pop().counts)
        joined.append(each)
    while sum(each.rows for each in joined[1:]) >= WINDOW_ROWS:
        del joined[0]
    return joined


class RecentRows:
    """The rows that one process has scored, until they are counted. Adding them costs next to nothing."""

    def __init__(self, signature: Signature, profile: Profile) -> None:
        self._signature, self._profile = signature, profile
        self._batches: deque[tuple[float, int, Batch]] = deque()
        self._lock, self.rows = threading.Lock(), 0

    def add(self, batch: Batch) -> None:
        entry = time.time(), count_rows(batch), to_measures(batch)
        with self._lock:
            self._batches.append(entry)
            self.rows += entry[1]
            while self.rows - self._batches[0][1] >= WINDOW_ROWS:
                self.rows -= self._batches.popleft()[1]

    @cached_property
    def _counter(self) -> EventCounter:
        return EventCounter(self._signature, self._profile)

    def take(self) -> list[Slice]:
        """Count the rows that were added since the last call, and forget them."""
        with self._lock:
            taken, self._batches, self.rows = self._batches, deque(), 0
        if not taken:
            return []
        # Of a large request, rows are drawn at random: a file may be sorted, so its last ones would mislead.
        time_of_first, size, first = taken.popleft()
        wanted = min(size, WINDOW_ROWS - sum(rows for _, rows, _ in taken))
        drawn = np.random.default_rng(0).choice(size, wanted, replace=False)
        times, sizes, batches = zip((time_of_first, wanted, take_rows(first, drawn)), *taken, strict=True)
        batch, moments = join_batches(batches), np.repeat(times, sizes).tolist()
        parts = (slice(start, start + SLICE_ROWS) for start in range(0, len(moments), SLICE_ROWS))
        return [
            Slice(moments[part][-1], len(moments[part]), self._counter.count(take_rows(batch, part)))
            for part in parts
        ]
