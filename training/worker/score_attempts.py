"""The attempts at a job that scores: one to cut its data into parts, and one for each part."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from modelkiln.models.common.names import Reference
from modelkiln.models.common.outage import retry_on_outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.live.answers import Answers
from modelkiln.models.monitoring.drift_window import SLICE_ROWS, WINDOW_ROWS, Slice
from modelkiln.models.store import Store
from modelkiln.models.store.records.job_claims import PartClaim, ScoringClaim
from modelkiln.models.store.records.registry import Version
from modelkiln.training.worker.attempt import Attempt
from modelkiln.training.worker.forking import SCORE_MODULE, preload
from modelkiln.training.worker.limits import MemoryBudget, Preempted
from modelkiln.training.worker.queue import child_workflow_id
from modelkiln.training.worker.score_spec import (
    ANSWERS_FILE,
    CSV_FILE,
    PARQUET_FILE,
    PartOutcome,
    PartSpec,
    ReadingOutcome,
    ReadingSpec,
)

ANSWERS_AT_ONCE = 8
"""The blocks of answers in one transaction, so that none keeps the other writers waiting long."""
GAVE_WAY = "gave_way"
"""The ending of an attempt whose part is to be queued again."""


class ReadingAttempt(Attempt[ScoringClaim]):
    """Decodes the job's data, and stores it as parts."""

    subject, work, function = "job's reading", "reading", f"{SCORE_MODULE}:read"

    def _work(self, folder: Path) -> str:
        claim, store = self._claim, self._store
        if claim.rows is not None:  # an earlier attempt has stored the parts
            return "succeeded"

        def fetch() -> ReadingSpec:
            version = store.registry.version(Reference(claim.model, claim.version))
            data = self._download(claim.dataset_blob, folder)
            return ReadingSpec(
                version=version, request=claim.request, plan=claim.plan, data=data, folder=folder
            )

        preload(SCORE_MODULE)
        outcome = self._in_child(self._retry(fetch), folder, ReadingOutcome)
        if outcome.error:
            return self._fail(outcome.error)

        def add_parts() -> None:
            store.check()  # else each try would leave its files behind
            store.parts.add(claim, outcome.parts, outcome.warnings)

        self._retry(add_parts)
        return "succeeded"


class PartAttempt(Attempt[PartClaim]):
    """Scores one part, and stores its answers."""

    subject, work, function = "job's part", "scoring", f"{SCORE_MODULE}:score"
    memory_wait_seconds = 10  # a smaller job's part may fit where this one does not

    def __init__(self, claim: PartClaim, store: Store, settings: Settings, memory: MemoryBudget) -> None:
        super().__init__(claim, store, settings, memory)
        self._name = child_workflow_id(claim.job_id, claim.number)
        self._about["part"] = claim.number

    def hand_back(self) -> None:
        self._store.parts.hand_back(self._claim)

    def _save_progress(self, progress: dict[str, Any]) -> None:
        self._store.parts.report_stage(self._claim, progress["stage"])  # the fraction is that of all parts

    def _memory_group(self) -> str:
        return f"the parts of {self._claim.job_id}"

    def _work(self, folder: Path) -> str:
        claim, store = self._claim, self._store
        try:
            self._wait_for_room()  # first, or each of its turns would fetch the files for nothing
            spec = self._retry(lambda: self._fetch(folder))
            preload(SCORE_MODULE)
            outcome = self._in_child(spec, folder, PartOutcome)
        except Preempted:  # it gives up its place, since the older job may be a fit that takes a day
            retry_on_outage(self.hand_back)
            return GAVE_WAY
        if outcome.error:
            return self._fail(outcome.error)
        # First, so that a job that has succeeded has recorded all. To record an answer twice does no harm.
        self._check_in(None)
        self._record(outcome.ids, folder)
        self._count_for_drift(spec.version, outcome)

        def complete() -> None:
            store.check()  # else each try would leave its files behind
            store.parts.complete(
                claim, folder / CSV_FILE, folder / PARQUET_FILE, outcome.skipped_rows, outcome.warnings
            )

        self._retry(complete)
        return "succeeded"

    def _fetch(self, folder: Path) -> PartSpec:
        claim = self._claim
        version = self._store.registry.version(Reference(claim.model, claim.version))
        return PartSpec(
            version=version,
            request=claim.request,
            plan=claim.plan,
            data=self._download(claim.input_blob, folder),
            onnx=self._download(version.files.onnx_blob, folder),
            first_row=claim.first_row,
            folder=folder,
        )

    def _record(self, ids: list[str], folder: Path) -> None:
        if not ids:
            return
        with np.load(folder / ANSWERS_FILE) as arrays:
            blocks = Answers(ids, arrays["times"], arrays["values"]).blocks()
        version = Reference(self._claim.model, self._claim.version)
        for start in range(0, len(blocks), ANSWERS_AT_ONCE):
            self._retry(partial(self._store.answers.add, version, blocks[start : start + ANSWERS_AT_ONCE]))

    def _count_for_drift(self, version: Version, outcome: PartOutcome) -> None:
        """Add the part's share of the window, which is spread over the whole file: that may be sorted."""
        claim = self._claim
        assert claim.rows is not None
        ends = claim.first_row, claim.first_row + claim.part_rows
        before, after = (WINDOW_ROWS // SLICE_ROWS * row // claim.rows for row in ends)
        share = [Slice(time, rows, np.array(counts, np.uint8)) for time, rows, counts in outcome.drift_counts]
        if share := share[: after - before]:
            self._retry(lambda: self._store.traffic.add(version, share))
