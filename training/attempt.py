"""The attempts at a job: fetch its data, watch a child process fit it, and publish the result.

An outage of the store neither fails a job nor costs it an attempt: the fit goes on, and the rest waits.
"""

import contextlib
import logging
import signal
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

import orjson
import psutil

from modelkiln.models.actor import ACTOR
from modelkiln.models.errors import Conflict, Invalid, KilnError, Unavailable
from modelkiln.models.job import JobError, Progress
from modelkiln.models.resources import fit_memory
from modelkiln.models.settings import GIB, Settings
from modelkiln.models.store import Store
from modelkiln.models.store.jobs import Claim, Ticket
from modelkiln.models.store.outage import Outage, patiently
from modelkiln.training.forking import PROCESSES, fork
from modelkiln.training.order import (
    EVIDENCE_FILE,
    ONNX_FILE,
    OUTCOME_FILE,
    PICKLE_FILE,
    SEEN_FILE,
    Order,
    Outcome,
)
from modelkiln.training.preparing import prepare_order

MAX_ATTEMPTS = 10
WATCH_SECONDS = 0.1

Result = TypeVar("Result")

log = logging.getLogger("modelkiln")


def run_job(ticket: Ticket, store: Store, settings: Settings) -> None:
    """Attempt the job until it has ended, or has moved to another worker."""
    cause = "the worker that ran it died"
    while claim := patiently(partial(store.jobs.claim, ticket)):
        ACTOR.set(claim.actor)
        about = {"job": ticket.job_id, "model": claim.recipe.model, "attempt": claim.attempt}
        log.info("A job started.", extra=about)
        attempt = _Attempt(claim, store, settings)
        try:
            if claim.attempt > MAX_ATTEMPTS:
                raise Unavailable(
                    f"The job was given up after {MAX_ATTEMPTS} attempts. In the last, {cause}. It may need "
                    "more memory than the machine has.",
                    code="too_many_attempts",
                )
            ending = attempt.run()
        except _Died as death:
            cause = str(death)
            log.warning("A fit died.", extra=about | {"cause": cause})
            continue
        except KilnError as error:
            ending = attempt.fail(JobError.of(error))
        log.info("A job ended.", extra=about | {"outcome": ending})
        return


class _Died(Exception):
    def __init__(self, status: int) -> None:
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with the status {status}"
        super().__init__(f"the process of its fit ended {how}")


class _Attempt:
    def __init__(self, claim: Claim, store: Store, settings: Settings) -> None:
        self._claim, self._store, self._settings = claim, store, settings

    def run(self) -> str:
        """`succeeded`, or the code of the job's error."""
        claim, store = self._claim, self._store
        with contextlib.ExitStack() as stack:
            folder = self._patiently(lambda: stack.enter_context(store.scratch.folder()))
            self._fit(self._patiently(lambda: prepare_order(claim, folder, store, self._settings)))
            outcome = Outcome.model_validate_json((folder / OUTCOME_FILE).read_bytes())
            findings: dict[str, Any] = {
                "warnings": claim.plan.warnings + outcome.warnings,
                "history": outcome.history,
            }
            if outcome.error:
                return self.fail(outcome.error, **findings)

            def publish() -> None:
                assert outcome.manifest is not None
                store.check()  # else each try would leave its files behind
                files = folder / ONNX_FILE, folder / PICKLE_FILE, folder / SEEN_FILE, folder / EVIDENCE_FILE
                store.publish(claim, outcome.manifest, *files, outcome.comparison, **findings)

            self._patiently(publish)
        return "succeeded"

    def fail(self, error: JobError, **findings: object) -> str:
        """It changes nothing once the claim is void."""
        patiently(lambda: self._store.jobs.fail(self._claim, error, **findings))
        return error.code

    def _patiently(self, work: Callable[[], Result]) -> Result:
        stage = {"fraction": 0, "stage": "waiting for the store", "history": []}
        return patiently(work, lambda: self._keep_in_touch(stage))

    def _keep_in_touch(self, news: dict[str, Any] | None) -> None:
        with contextlib.suppress(Outage):
            if not self._store.jobs.holds(self._claim):
                raise Conflict("The job was cancelled, or has moved to another worker.", code="taken_away")
            if news:
                self._store.jobs.report(self._claim, Progress.model_validate(news), news["history"])

    def _fit(self, order: Order) -> None:
        news, child_end = PROCESSES.Pipe(duplex=False)
        with news:
            with child_end:
                child = fork("run", order.model_dump_json(), child_end)
            try:
                with contextlib.suppress(EOFError, psutil.NoSuchProcess):
                    self._watch(psutil.Process(child.pid), news)
                child.join()
            finally:
                child.kill()
                child.join()
        if child.exitcode:
            raise _Died(child.exitcode)

    def _watch(self, process: psutil.Process, news: Connection) -> NoReturn:
        """Passes on the child's progress, until it ends or has to be ended."""
        memory, seconds, latest = fit_memory(self._settings), self._settings.fit_seconds, None
        started = checked = time.monotonic()
        while True:
            if news.poll(WATCH_SECONDS):
                latest = orjson.loads(news.recv_bytes())
            if time.monotonic() - checked < WATCH_SECONDS:
                continue
            if process.memory_info().rss > memory:
                raise Invalid(
                    f"The fit needed more than its {memory / GIB:.2g} GiB of memory. Use fewer rows or "
                    "features, or raise MODELKILN_FIT_MEMORY_BYTES.",
                    code="out_of_memory",
                )
            if time.monotonic() - started > seconds:
                raise Invalid(
                    f"The fit was stopped after {seconds:g} seconds. Set a `time_limit` below that, use "
                    "fewer rows, or raise MODELKILN_FIT_SECONDS.",
                    code="out_of_time",
                )
            self._keep_in_touch(latest)
            latest, checked = None, time.monotonic()
