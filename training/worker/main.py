"""A worker: runs jobs as durable DBOS workflows, several at a time."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from dbos import DBOS
from dbos import error as dbos_errors

from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.outage import Outage, retry_on_outage
from modelkiln.models.common.resources import fit_memory
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.watchdog import READY, tell_supervisor
from modelkiln.models.jobs.job import JobKind
from modelkiln.models.store import Store
from modelkiln.models.store.folder import lock_worker_id
from modelkiln.models.store.records.job_claims import (
    Claim,
    PartClaim,
    ScoringClaim,
    TrainingClaim,
    TrialClaim,
)
from modelkiln.training.core.search_folder import Offer
from modelkiln.training.worker.attempt import Attempt
from modelkiln.training.worker.fit_attempt import FitAttempt
from modelkiln.training.worker.forking import check_libraries, has_cuda
from modelkiln.training.worker.heartbeat import Heartbeat
from modelkiln.training.worker.launch import QueueConnections, launch_dbos
from modelkiln.training.worker.limits import MemoryBudget
from modelkiln.training.worker.queue import (
    Dispatcher,
    child_workflow_id,
    enqueue_parts,
    enqueue_trials,
)
from modelkiln.training.worker.score_attempts import GAVE_WAY, PartAttempt, ReadingAttempt
from modelkiln.training.worker.trials import BackgroundFit, TrialAttempt

SWEEP_SECONDS, RETRY_SECONDS, RESTART_SECONDS, LEAVING_SECONDS = 6 * 3600, 1, 5, 5
ATTEMPTS: dict[type[Claim], Callable[..., Attempt[Any]]] = {
    TrainingClaim: FitAttempt,
    TrialClaim: TrialAttempt,
    ScoringClaim: ReadingAttempt,
    PartClaim: PartAttempt,
}

log = logging.getLogger("modelkiln")


def _catch_stop_signals() -> int:
    """Return a pipe that becomes readable on SIGTERM or SIGINT, whichever thread receives it."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: None)
    return reader


def _cause(error: Exception) -> str:
    """Why the worker cannot start, in one line. Of an unknown error, the text could hold a password."""
    if isinstance(error, KilnError):
        return error.detail
    if isinstance(error, Outage):
        return f"{error.detail} {error.cause}"
    if isinstance(error, dbos_errors.DBOSInitializationError):
        return f"Its queue cannot be opened: {error.message}"
    return f"It failed with {type(error).__name__}."


class Worker:
    """The workflows that DBOS runs for jobs, and the threads that beat, dispatch and sweep."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, Store(settings)
        self._id, self._id_lock = lock_worker_id(settings.data_dir)
        self._heartbeat = Heartbeat(self._store.workers, self._id, settings.worker_timeout)
        self._memory = MemoryBudget(fit_memory(settings))
        self._stopping = threading.Event()
        self._dispatcher: Dispatcher | None = None
        self._attempts: dict[str, Attempt[Any]] = {}

        # The store's own count of attempts is the limit. DBOS counts retries and recoveries apart, and starts
        # both again when a workflow moves to another worker.
        step = DBOS.step(
            retries_allowed=True, interval_seconds=RETRY_SECONDS, backoff_rate=1, max_attempts=10**6
        )

        @step
        def attempt(job_id: str) -> None:
            self._attempt(job_id, lambda: self._store.jobs.claim(job_id))

        @step
        def next_offers(fit: BackgroundFit) -> list[dict[str, Any]]:
            return fit.next_offers()

        @step
        def attempt_trial(job_id: str, offer: dict[str, Any]) -> None:
            trial = Offer(**offer)
            claim = partial(self._store.search_files.claim, job_id, trial.trial_file)
            self._attempt(child_workflow_id(job_id, trial.trial_file), claim, trial)

        @step
        def unscored_parts(job_id: str) -> list[int]:
            return self._store.parts.unscored(job_id)

        @step
        def attempt_part(job_id: str, number: int) -> str | None:
            claim = partial(self._store.parts.claim, job_id, number)
            return self._attempt(child_workflow_id(job_id, number), claim)

        @DBOS.workflow(name="run_trial", max_recovery_attempts=None)
        def run_trial(job_id: str, offer: dict[str, Any]) -> None:
            attempt_trial(job_id, offer)

        @DBOS.workflow(name="train", max_recovery_attempts=None)
        def train(job_id: str) -> None:
            fit = BackgroundFit(partial(self._attempt, job_id, lambda: self._store.jobs.claim(job_id)))
            while offers := next_offers(fit):
                enqueue_trials(run_trial, job_id, offers)

        @DBOS.workflow(name="score_part", max_recovery_attempts=None)
        def score_part(job_id: str, number: int, turn: int) -> None:
            if attempt_part(job_id, number) == GAVE_WAY:
                enqueue_parts(score_part, job_id, [number], turn + 1)

        # It does not wait for its children, which would hold a place: the last of them ends the job.
        @DBOS.workflow(name="score", max_recovery_attempts=None)
        def score(job_id: str) -> None:
            attempt(job_id)
            enqueue_parts(score_part, job_id, unscored_parts(job_id))

        self._workflows: dict[JobKind, Callable[[str], None]] = {"train": train, "score": score}

    def _attempt(
        self, workflow_id: str, take_claim: Callable[[], Claim | None], *arguments: object
    ) -> str | None:
        """Claim some work, do it, and return its ending. `arguments` are for its kind of `Attempt` alone."""
        if self._stopping.is_set():
            threading.Event().wait()  # the process is about to end, and the job goes to another
        attempt = ending = None
        if claim := retry_on_outage(take_claim):
            attempt = ATTEMPTS[type(claim)](claim, self._store, self._settings, self._memory, *arguments)
            self._attempts[workflow_id] = attempt
            ending = attempt.run()
        if self._attempts.get(workflow_id) is attempt or not attempt:  # else a later attempt is running here
            self._attempts.pop(workflow_id, None)
        return ending

    def run(self, *, supervised: bool) -> int:
        """Work until a signal comes, and return the exit status."""
        while not (dispatcher := self._start()):
            if not supervised:
                return 1
            time.sleep(RESTART_SECONDS)
        stop_signal = _catch_stop_signals()

        def dispatch() -> None:
            dispatcher.dispatch(idle=not self._attempts)
            if dispatcher.has_work or self._attempts:
                QueueConnections.resume()
            else:
                QueueConnections.pause()

        beating = self._repeat(self._heartbeat.beat, lambda: self._heartbeat.interval)
        self._repeat(dispatch, dispatcher.seconds_to_next_look)
        self._repeat(self._store.sweep, lambda: SWEEP_SECONDS)
        log.info("The worker is ready.", extra={"worker": self._id, "cuda": self._heartbeat.cuda})
        if supervised:
            tell_supervisor(READY)
        os.read(stop_signal, 1)
        self._stopping.set()
        leaving = threading.Thread(target=self._hand_back_jobs, args=(beating,), daemon=True)
        leaving.start()
        leaving.join(LEAVING_SECONDS)
        return 0

    def _repeat(self, task: Callable[[], None], seconds: Callable[[], float]) -> threading.Thread:
        """Run a task at intervals, in a thread, until the worker stops."""

        def loop() -> None:
            while not self._stopping.is_set():
                try:
                    retry_on_outage(task)
                except Exception:
                    log.exception("The worker's %s failed, and is tried again.", task.__name__)
                    self._stopping.wait(RETRY_SECONDS)
                self._stopping.wait(seconds())

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread

    def _start(self) -> Dispatcher | None:
        """Start. If that fails, log the cause once and put it in the store, for `/train` to give."""
        store, heartbeat = self._store, self._heartbeat
        try:
            store.check()
            self._dispatcher = self._dispatcher or self._launch_paused()
            check_libraries()
            heartbeat.fault = None
            heartbeat.beat()  # a workflow whose worker is unknown would be taken from it
        except Exception as error:
            cause = _cause(error)
            if cause != heartbeat.fault:
                log.error("The worker cannot start.", extra={"cause": cause})
            heartbeat.fault = cause
            with contextlib.suppress(Outage, KilnError):
                heartbeat.beat()
            return None
        QueueConnections.resume()
        return self._dispatcher

    def _launch_paused(self) -> Dispatcher:
        """Launch DBOS while the fork server is still importing, but let it take no work yet."""
        store, settings = self._store, self._settings
        self._heartbeat.cuda = cuda = has_cuda()
        QueueConnections.pause()
        try:
            launch_dbos(store.database, settings, self._id, cuda=cuda)
            return Dispatcher(store, self._workflows, settings.concurrent_jobs, cuda=cuda)
        except Exception:
            QueueConnections.resume()  # its threads cannot end while they wait
            DBOS.destroy()
            raise

    def _hand_back_jobs(self, beating: threading.Thread) -> None:
        beating.join()
        with contextlib.suppress(Outage):  # then its silence tells the others
            for attempt in self._attempts.copy().values():
                attempt.hand_back()
            self._store.workers.mark_gone(self._id)


def run_worker(settings: Settings, *, supervised: bool) -> NoReturn:
    """Run a worker. A `supervised` one that cannot start waits for the cause to be mended."""
    os._exit(Worker(settings).run(supervised=supervised))  # running fits end with this process
