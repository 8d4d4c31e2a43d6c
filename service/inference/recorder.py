"""Collects the answers to calls with `id`, and writes them to the store off the requests' path."""

import asyncio
import logging
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES
from modelkiln.models.artifact.series import MASE_SCALE
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.names import Reference
from modelkiln.models.common.outage import outage_of
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.live.answers import Answers, Block
from modelkiln.models.store.records.answers import RecordedAnswers
from modelkiln.service.inference.metrics import Metrics

# What Python's objects take beside the values: a call's arrays, and a row's id and time.
CALL_BYTES, ROW_BYTES = 256, 72

log = logging.getLogger("modelkiln")


class Unsaved:
    """One version's answers since the last save: as calls left them, or as a bulk helper packed them.

    The lists are flat, since an object for each call would keep the garbage collector busy.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.version, self.manifest = Reference(scorer.version.model, scorer.version.number), scorer.manifest
        self.row_bytes = ROW_BYTES + 8 * (1 + len(self.manifest.classes or self.manifest.target_names))
        self.rows = self.size = 0
        self.ids: list[str] = []
        self.times: list[float] = []
        self.predictions: list[Array] = []
        self.probabilities: list[Array] = []
        self.scales: list[Array] = []
        self.blocks: list[Block] = []

    def pack(self) -> None:
        """Turn what the calls left into blocks."""
        if self.ids:
            outputs = {PREDICTION: np.concatenate(self.predictions)}
            if self.probabilities:
                outputs[PROBABILITIES] = np.concatenate(self.probabilities)
            if self.scales:
                outputs[MASE_SCALE] = np.concatenate(self.scales)
            self.blocks += Answers.of(self.manifest, self.ids, outputs, np.array(self.times)).blocks()
            self.ids, self.times, self.predictions, self.probabilities, self.scales = [], [], [], [], []


class Recorder:
    """Holds answers in a bounded memory until they are stored. Past the bound, it drops and counts them."""

    def __init__(self, store: RecordedAnswers, max_bytes: int, metrics: Metrics) -> None:
        self._store, self._max_bytes, self._metrics = store, max_bytes, metrics
        self._thread = ThreadPoolExecutor(1)
        self._collecting: dict[Scorer, Unsaved] = {}
        self._last_digests = WeakKeyDictionary[Scorer, bytes]()
        self._queue: deque[Unsaved] = deque()
        self._adding = threading.Lock()  # a slow model's batches are answered on other threads
        # The first is written under that lock, and the second by the saving thread alone.
        self._bytes_added = self._bytes_saved = 0

    def add(self, scorer: Scorer, ids: list[str], outputs: Batch, digest: bytes = b"") -> None:
        """Hold a call's answers, unless they have a digest and it is that of the last that were held."""
        rows = len(ids)
        with self._adding:
            unsaved = self._collecting.get(scorer) or self._start(scorer)
            size = CALL_BYTES + rows * unsaved.row_bytes + sum(map(len, ids))
            if self._admit(scorer, unsaved, rows, size, digest):
                unsaved.ids += ids
                unsaved.times += [time.time()] * rows
                unsaved.predictions.append(outputs[PREDICTION])
                if PROBABILITIES in outputs:
                    unsaved.probabilities.append(outputs[PROBABILITIES])
                elif MASE_SCALE in outputs:
                    unsaved.scales.append(outputs[MASE_SCALE])

    def add_blocks(self, scorer: Scorer, blocks: list[Block], digest: bytes) -> None:
        """The same for answers that a bulk helper has packed."""
        rows, size = sum(block.rows for block in blocks), sum(block.size for block in blocks)
        with self._adding:
            unsaved = self._collecting.get(scorer) or self._start(scorer)
            if self._admit(scorer, unsaved, rows, size, digest):
                unsaved.blocks += blocks

    def _start(self, scorer: Scorer) -> Unsaved:
        self._collecting[scorer] = unsaved = Unsaved(scorer)
        return unsaved

    def _admit(self, scorer: Scorer, unsaved: Unsaved, rows: int, size: int, digest: bytes) -> bool:
        """Say whether to hold a call's answers. Unless they repeat the last, count them as held or dropped.

        No call counts for more than a quarter of the bound, so that a large one cannot shut out the rest.
        """
        if digest and self._last_digests.get(scorer) == digest:
            return False
        if self._bytes_added - self._bytes_saved >= self._max_bytes:
            self._metrics.dropped_answers[unsaved.version] += rows
            return False
        if digest:
            self._last_digests[scorer] = digest
        if 4 * size > self._max_bytes:
            size = self._max_bytes // 4 + 1
        self._bytes_added += size
        unsaved.size += size
        unsaved.rows += rows
        return True

    async def save(self) -> None:
        """Store all answers so far. Those that the store cannot take now wait for the next call."""
        with self._adding:
            collected, self._collecting = self._collecting, {}
        self._queue.extend(unsaved for unsaved in collected.values() if unsaved.size)
        if self._queue:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._write_queue)

    def _write_queue(self) -> None:
        while self._queue:
            unsaved, counter = self._queue[0], self._metrics.recorded_answers
            try:
                unsaved.pack()
                self._store.add(unsaved.version, unsaved.blocks)
            except Exception as error:
                if outage_of(error) or isinstance(error, Unavailable):
                    raise
                # Waiting would not cure it, and all later answers would wait behind these.
                about = {"model": unsaved.version.model, "cause": type(error).__name__}
                log.warning("Some answers cannot be stored, and are dropped.", extra=about)
                counter = self._metrics.dropped_answers
            self._queue.popleft()
            self._bytes_saved += unsaved.size
            counter[unsaved.version] += unsaved.rows
