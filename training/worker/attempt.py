"""An attempt at some work of a job: fetch its data, watch a child process do it, and store the result.

An outage of the store neither fails a job nor costs it an attempt: the child goes on, and the rest waits.
"""

import contextlib
import logging
import math
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import orjson
import psutil
from pydantic import BaseModel

from modelkiln.models.common.errors import Conflict, KilnError, Unavailable
from modelkiln.models.common.logs import ACTOR
from modelkiln.models.common.outage import Outage, retry_on_outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.watchdog import watch
from modelkiln.models.jobs.job import JobError, Progress
from modelkiln.models.store import Store
from modelkiln.models.store.records.job_claims import Claim
from modelkiln.training.core.job_spec import OUTCOME_FILE, Ending
from modelkiln.training.worker.forking import check_libraries, exit_status, forked
from modelkiln.training.worker.limits import GracePeriod, MemoryBudget, Preempted, wall_clock_limit

MAX_ATTEMPTS = 10
WATCH_SECONDS = 0.1

Result = TypeVar("Result")
SomeClaim = TypeVar("SomeClaim", bound=Claim)
SomeEnding = TypeVar("SomeEnding", bound=Ending)

log = logging.getLogger("modelkiln")


class ChildDied(Exception):
    """The child process ended without an outcome. DBOS makes another attempt."""

    def __init__(self, work: str, status: int) -> None:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with the status {status}"
        super().__init__(f"the process of its {work} ended {how}")


def _too_many_attempts(cause: str) -> Unavailable:
    return Unavailable(
        f"The job was given up after {MAX_ATTEMPTS} attempts. In the last, {cause}. It may need more memory "
        "than the machine has.",
        code="too_many_attempts",
    )


class Attempt(ABC, Generic[SomeClaim]):
    """One claim's work on its job."""

    subject: ClassVar[str] = "job"
    """What starts and ends, for the log."""
    work: ClassVar[str]
    """What the child process does, for messages."""
    function: ClassVar[str]
    """The child's function, as `module:name`. It takes a pipe for its progress, and its spec as JSON."""
    memory_wait_seconds: ClassVar[float] = math.inf
    """How long it keeps its place in the worker while it waits for the memory of older jobs."""

    def __init__(self, claim: SomeClaim, store: Store, settings: Settings, memory: MemoryBudget) -> None:
        self._claim, self._store, self._settings, self._memory = claim, store, settings, memory
        self._name = claim.job_id
        self._about = {"job": claim.job_id, "model": claim.model, "attempt": claim.counted_attempts}

    @abstractmethod
    def _work(self, folder: Path) -> str:
        """Do the work in a temporary folder. Return `succeeded`, or the code of the job's error."""

    def run(self) -> str:
        """Work until that has ended or has moved to another worker, and return how. Or raise `ChildDied`."""
        claim = self._claim
        ACTOR.set(claim.actor)
        log.info("A %s started.", self.subject, extra=self._about)
        try:
            if claim.counted_attempts > MAX_ATTEMPTS:
                raise _too_many_attempts("the worker that ran it died")
            with contextlib.ExitStack() as stack:
                stack.enter_context(self._memory.register(self._name, self._memory_group()))
                ending = self._work(self._retry(lambda: stack.enter_context(self._store.scratch.folder())))
        except ChildDied as death:
            log.warning("A %s died.", self.work, extra=self._about | {"cause": str(death)})
            if claim.counted_attempts < MAX_ATTEMPTS:
                raise
            ending = self._fail(JobError.of(_too_many_attempts(str(death))))
        except KilnError as error:
            ending = self._fail(JobError.of(error))
        log.info("A %s ended.", self.subject, extra=self._about | {"outcome": ending})
        return ending

    def hand_back(self) -> None:
        """Give the work up, without holding this attempt against it."""
        self._store.jobs.hand_back(self._claim)

    def _memory_group(self) -> str:
        """Names the attempts whose children are taken to need the same memory."""
        return self._name

    def _download(self, key: str, folder: Path) -> Path:
        """Copy a blob to the folder, since the child never opens the store."""
        self._store.blobs.download(key, folder / key)
        return folder / key

    def _in_child(
        self, spec: BaseModel, folder: Path, kind: type[SomeEnding], time_limit: float | None = None
    ) -> SomeEnding:
        """Run the child beside the others and, if memory runs out there, again when there is room."""
        while True:
            self._wait_for_room()
            is_oldest = self._memory.is_oldest(self._name)
            with contextlib.suppress(Preempted):
                self._watch_child(spec, GracePeriod(time_limit))
                outcome = kind.model_validate_json((folder / OUTCOME_FILE).read_bytes())
                # The budget does not cover a GPU's memory, of which only the fit itself can tell.
                crowded_out = outcome.error and outcome.error.code in ("out_of_memory", "gpu_failed")
                if is_oldest or not crowded_out:
                    return outcome
                self._memory.give_way(self._name)

    def _wait_for_room(self) -> None:
        """Wait until the budget admits the child. Raise `Preempted` after `memory_wait_seconds`."""
        reported, deadline = list[str](), time.monotonic() + self.memory_wait_seconds
        while others := self._memory.admit(self._name):
            if time.monotonic() > deadline:
                raise Preempted
            stage = f"waiting for the memory of the jobs: {', '.join(others)}"
            self._check_in(None if others == reported else {"fraction": 0, "stage": stage})
            reported = others
            time.sleep(WATCH_SECONDS)

    def _watch_child(self, spec: BaseModel, grace: GracePeriod) -> None:
        """Run the child to its end, and pass on its progress."""
        stage = "preparing"

        def check(process: psutil.Process) -> None:
            nonlocal stage
            progress = None
            with contextlib.suppress(EOFError, OSError):  # the child has just ended, maybe in mid-message
                while reports.poll():
                    progress = orjson.loads(reports.recv_bytes())
                    stage = progress["stage"]
            self._memory.check(self._name, process)
            cpu = process.cpu_times()
            grace.check(stage, cpu.user + cpu.system)
            self._check_in(progress)

        memory, seconds = (
            self._memory.limit(self.work),
            wall_clock_limit(self._settings.fit_seconds, self.work),
        )
        with forked(self.function, spec.model_dump_json()) as (child, reports):
            watch(child, memory=memory, seconds=seconds, interval=WATCH_SECONDS, also_check=check)
        if status := exit_status(child):
            if status > 0:  # an import that fails would fail every attempt
                check_libraries(self.function.partition(":")[0], f"the {self.work}")
            raise ChildDied(self.work, status)

    def _fail(self, error: JobError, **details: object) -> str:
        """Fail the job, unless the claim is void, and return the error's code."""
        retry_on_outage(lambda: self._store.jobs.fail(self._claim, error, **details))
        return error.code

    def _retry(self, call: Callable[[], Result]) -> Result:
        """Repeat a call through an outage, for as long as the job is ours."""
        progress = {"fraction": 0, "stage": "waiting for the store"}
        return retry_on_outage(call, lambda: self._check_in(progress))

    def _check_in(self, progress: dict[str, Any] | None) -> None:
        """Raise if the claim is void, and else save the progress."""
        with contextlib.suppress(Outage):
            if not self._store.jobs.is_current(self._claim):
                raise Conflict("The job was cancelled, or has moved to another worker.", code="taken_away")
            if progress:
                self._save_progress(progress)

    def _save_progress(self, progress: dict[str, Any]) -> None:
        history = progress.get("history", [])
        self._store.jobs.save_progress(self._claim, Progress.model_validate(progress), history)
