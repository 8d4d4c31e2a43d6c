"""An attempt at a job: fetch its data, watch a child process fit it, and publish the result.

An outage of the store neither fails a job nor costs it an attempt: the fit goes on, and the rest waits.
"""

import contextlib
import logging
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn, TypeVar

import orjson
import psutil

from modelkiln.models.common.actor import ACTOR
from modelkiln.models.common.errors import Conflict, KilnError, Unavailable
from modelkiln.models.common.settings import Settings
from modelkiln.models.jobs.job import JobError, Progress
from modelkiln.models.store import Store
from modelkiln.models.store.outage import Outage, retry_on_outage
from modelkiln.models.store.records.jobs import Claim
from modelkiln.training.core.job_spec import (
    ONNX_FILE,
    OUTCOME_FILE,
    PICKLE_FILE,
    REPORT_DATA_FILE,
    SEEN_FILE,
    JobSpec,
    Outcome,
)
from modelkiln.training.worker.fetch import prepare_order
from modelkiln.training.worker.forking import PROCESSES, end, fork
from modelkiln.training.worker.limits import Crowded, SharedMemory, Stopwatch

MAX_ATTEMPTS = 10
WATCH_SECONDS = 0.1

Result = TypeVar("Result")

log = logging.getLogger("modelkiln")


class FitDied(Exception):
    """The attempt ended without a verdict, so DBOS makes another."""

    def __init__(self, status: int) -> None:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with the status {status}"
        super().__init__(f"the process of its fit ended {how}")


def run_attempt(claim: Claim, store: Store, settings: Settings, memory: SharedMemory) -> None:
    """Run a job until it has ended or has moved to another worker, or raise `FitDied`."""
    ACTOR.set(claim.actor)
    about = {"job": claim.job_id, "model": claim.recipe.model, "attempt": claim.counted_attempts}
    log.info("A job started.", extra=about)
    attempt = _Attempt(claim, store, settings, memory)
    try:
        if claim.counted_attempts > MAX_ATTEMPTS:
            raise _given_up("the worker that ran it died")
        ending = attempt.run()
    except FitDied as death:
        log.warning("A fit died.", extra=about | {"cause": str(death)})
        if claim.counted_attempts < MAX_ATTEMPTS:
            raise
        ending = attempt.fail(JobError.of(_given_up(str(death))))
    except KilnError as error:
        ending = attempt.fail(JobError.of(error))
    log.info("A job ended.", extra=about | {"outcome": ending})


def _given_up(cause: str) -> Unavailable:
    return Unavailable(
        f"The job was given up after {MAX_ATTEMPTS} attempts. In the last, {cause}. It may need more memory "
        "than the machine has.",
        code="too_many_attempts",
    )


class _Attempt:
    def __init__(self, claim: Claim, store: Store, settings: Settings, memory: SharedMemory) -> None:
        self._claim, self._store, self._settings, self._memory = claim, store, settings, memory

    def run(self) -> str:
        """`succeeded`, or the code of the job's error."""
        claim, store = self._claim, self._store
        with contextlib.ExitStack() as stack:
            folder = self._patiently(lambda: stack.enter_context(store.scratch.folder()))
            order = self._patiently(lambda: prepare_order(claim, folder, store, self._settings))
            outcome = self._fit_in_shared_memory(order)
            findings: dict[str, Any] = {
                "warnings": claim.plan.warnings + outcome.warnings,
                "history": outcome.history,
            }
            if outcome.error:
                return self.fail(outcome.error, **findings)

            def publish() -> None:
                assert outcome.manifest is not None
                store.check()  # else each try would leave its files behind
                files = (
                    folder / ONNX_FILE,
                    folder / PICKLE_FILE,
                    folder / SEEN_FILE,
                    folder / REPORT_DATA_FILE,
                )
                store.publish(claim, outcome.manifest, *files, outcome.comparison, **findings)

            self._patiently(publish)
        return "succeeded"

    def fail(self, error: JobError, **findings: object) -> str:
        """It changes nothing once the claim is void."""
        retry_on_outage(lambda: self._store.jobs.fail(self._claim, error, **findings))
        return error.code

    def _patiently(self, work: Callable[[], Result]) -> Result:
        stage = {"fraction": 0, "stage": "waiting for the store", "history": []}
        return retry_on_outage(work, lambda: self._keep_in_touch(stage))

    def _keep_in_touch(self, news: dict[str, Any] | None) -> None:
        with contextlib.suppress(Outage):
            if not self._store.jobs.holds(self._claim):
                raise Conflict("The job was cancelled, or has moved to another worker.", code="taken_away")
            if news:
                self._store.jobs.report(self._claim, Progress.model_validate(news), news["history"])

    def _fit_in_shared_memory(self, order: JobSpec) -> Outcome:
        """Fit beside the worker's other jobs or, if memory runs out there, after the older ones."""
        job_id = self._claim.job_id
        with self._memory.place(job_id):
            while True:
                has_company = bool(self._memory.older_than(job_id))
                with contextlib.suppress(Crowded):
                    outcome = self._fit(order)
                    # The budget does not cover a GPU's memory, of which only the fit itself can tell.
                    if not (has_company and outcome.error and outcome.error.code == "out_of_memory"):
                        return outcome
                self._wait_for_memory()

    def _wait_for_memory(self) -> None:
        told: list[str] = []
        while older := self._memory.older_than(self._claim.job_id):
            stage = f"waiting for the memory of the jobs: {', '.join(older)}"
            self._keep_in_touch(None if older == told else {"fraction": 0, "stage": stage, "history": []})
            told = older
            time.sleep(WATCH_SECONDS)

    def _fit(self, order: JobSpec) -> Outcome:
        news, child_end = PROCESSES.Pipe(duplex=False)
        with news:
            with child_end:
                child = fork("run", order.model_dump_json(), child_end)
            try:
                with contextlib.suppress(EOFError, psutil.NoSuchProcess):
                    self._watch(psutil.Process(child.pid), news)
                wait([child.sentinel])
            finally:
                status = end(child)
        if status:
            raise FitDied(status)
        return Outcome.model_validate_json((order.folder / OUTCOME_FILE).read_bytes())

    def _watch(self, process: psutil.Process, news: Connection) -> NoReturn:
        """Pass on the child's progress, until it ends or has to be ended."""
        recipe = self._claim.recipe
        # `auto` keeps to its limit by choosing what to fit, and promises a model however small the limit is.
        limit = None if recipe.algorithm == "auto" else recipe.time_limit
        stopwatch = Stopwatch(self._settings.fit_seconds, limit)
        latest, stage, checked = None, "preparing", time.monotonic()
        while True:
            if news.poll(WATCH_SECONDS):
                latest = orjson.loads(news.recv_bytes())
                stage = latest["stage"]
            if time.monotonic() - checked < WATCH_SECONDS:
                continue
            self._memory.check(self._claim.job_id, process)
            cpu = process.cpu_times()
            stopwatch.check(stage, cpu.user + cpu.system)
            self._keep_in_touch(latest)
            latest, checked = None, time.monotonic()
