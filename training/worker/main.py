"""A worker: runs jobs as durable DBOS workflows, several at a time."""

import contextlib
import itertools
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from dbos import DBOS, DBOSPortableJSONSerializer
from dbos import error as dbos_errors
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy.exc import DBAPIError

from modelkiln.models.common.errors import Invalid, KilnError, Unavailable
from modelkiln.models.common.resources import fit_memory
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.database import postgresql_url
from modelkiln.models.store.outage import Outage, retry_on_outage
from modelkiln.models.store.queue import queue_config, turn_to_launch
from modelkiln.models.store.records.jobs import Claim
from modelkiln.training.worker.attempt import FitDied, run_attempt
from modelkiln.training.worker.forking import has_cuda, start_fork_server
from modelkiln.training.worker.heartbeat import Heartbeat
from modelkiln.training.worker.limits import SharedMemory
from modelkiln.training.worker.queue import ANYWHERE, ON_CUDA, POLL_SECONDS, WORKFLOW_VERSION, Dispatcher

SWEEP_SECONDS, RETRY_SECONDS, RESTART_SECONDS, LEAVING_SECONDS = 6 * 3600, 1, 5, 5

log = logging.getLogger("modelkiln")


def _take_seat(settings: Settings) -> tuple[str, BaseFileLock]:
    """The first identity that no live worker on this folder holds. DBOS resumes what it left unfinished."""
    for seat in itertools.count():
        lock = FileLock(settings.data_dir / "locks" / f"worker-{seat}")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        if not (token := settings.data_dir / "locks" / f"worker-{seat}.id").exists():
            token.write_text(secrets.token_hex(4))
        return f"{socket.gethostname()}-{token.read_text()}", lock
    raise AssertionError


def _launch_dbos(store: Store, settings: Settings, seat: str, *, cuda: bool) -> None:
    url = postgresql_url(settings)
    if url and not url.database:
        raise Invalid("MODELKILN_DATABASE_URL has no database name. Add it, as in host:5432/modelkiln.")
    DBOS(
        config={
            "name": "modelkiln",
            **queue_config(settings),
            "use_listen_notify": False,
            "application_version": WORKFLOW_VERSION,
            "executor_id": seat,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.listen_queues([ANYWHERE, ON_CUDA] if cuda else [ANYWHERE])
    with turn_to_launch(store.database, settings):
        try:
            DBOS.launch()
        except DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            place = "the schema `dbos`" if url else "queue.sqlite in the data folder"
            detail = f"Its queue cannot be opened: {reason}. It has to be able to create and use {place}."
            raise Unavailable(detail) from None


def _worth_logging(record: logging.LogRecord) -> bool:
    """Drop DBOS's tracebacks for what the worker reports itself, and for the workflow of a cancelled job."""
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, FitDied | dbos_errors.DBOSNonExistentWorkflowError):
        return False
    return not record.getMessage().startswith("DBOS failed to launch")


def _cause(error: Exception) -> str:
    """Why the worker cannot start, in one line. Of an unknown error, the text could hold a password."""
    if isinstance(error, KilnError):
        return error.detail
    if isinstance(error, Outage):
        return f"{error.detail} {error.cause}"
    if isinstance(error, dbos_errors.DBOSInitializationError):
        return f"Its queue cannot be opened: {error.message}"
    return f"It failed with {type(error).__name__}."


def _repeat(work: Callable[[], None], seconds: float, stopping: threading.Event) -> threading.Thread:
    def loop() -> None:
        while not stopping.is_set():
            try:
                retry_on_outage(work)
            except Exception:
                log.exception("The worker's %s failed, and is tried again.", work.__name__)
                stopping.wait(RETRY_SECONDS)
            stopping.wait(seconds)

    (thread := threading.Thread(target=loop, daemon=True)).start()
    return thread


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, Store(settings)
        self._seat, self._seat_lock = _take_seat(settings)
        self._heart = Heartbeat(self._store.workers, self._seat, settings.worker_timeout)
        self._memory = SharedMemory(fit_memory(settings))
        self._stopping = threading.Event()
        self._claims: dict[str, Claim] = {}

        # A job counts its own attempts, so that it can say why it gave up.
        @DBOS.step(retries_allowed=True, interval_seconds=RETRY_SECONDS, backoff_rate=1, max_attempts=10**6)
        def attempt(job_id: str) -> None:
            self._attempt(job_id)

        @DBOS.workflow(name="train", max_recovery_attempts=None)
        def train(job_id: str) -> None:
            attempt(job_id)

        self._workflow = train

    def _attempt(self, job_id: str) -> None:
        if self._stopping.is_set():
            threading.Event().wait()  # the process is about to end, and the job goes to another
        if claim := retry_on_outage(lambda: self._store.jobs.claim(job_id)):
            self._claims[job_id] = claim
            run_attempt(claim, self._store, self._settings, self._memory)
        if self._claims.get(job_id) is claim or not claim:  # else a later attempt is running here
            self._claims.pop(job_id, None)

    def run(self, *, keep_trying: bool) -> int:
        """Work until a signal comes, and return the exit status."""
        while not (dispatcher := self._start()):
            if not keep_trying:
                return 1
            time.sleep(RESTART_SECONDS)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: self._stopping.set())

        def dispatch() -> None:
            dispatcher.dispatch(idle=not self._claims)

        beating = _repeat(self._heart.beat, self._heart.interval, self._stopping)
        _repeat(dispatch, POLL_SECONDS, self._stopping)
        _repeat(self._store.sweep, SWEEP_SECONDS, self._stopping)
        log.info("The worker is ready.", extra={"worker": self._seat, "cuda": self._heart.cuda})
        while not self._stopping.wait(POLL_SECONDS):  # a signal that reaches another thread ends no wait
            pass
        leaving = threading.Thread(target=self._leave, args=(beating,), daemon=True)
        leaving.start()
        leaving.join(LEAVING_SECONDS)
        return 0

    def _start(self) -> Dispatcher | None:
        """Launch DBOS. If that fails, log the cause once and put it in the store, for `/train` to give."""
        store, heart = self._store, self._heart
        try:
            store.check()
            heart.cuda = has_cuda()
            heart.beat()  # a workflow whose worker is unknown would be taken from it
            _launch_dbos(store, self._settings, self._seat, cuda=heart.cuda)
            dispatcher = Dispatcher(store, self._workflow, self._settings.concurrent_jobs, cuda=heart.cuda)
            heart.fault = None
            heart.beat()
        except Exception as error:
            DBOS.destroy()
            if (cause := _cause(error)) != heart.fault:
                log.error("The worker cannot start.", extra={"cause": cause})
            heart.fault = cause
            with contextlib.suppress(Outage, KilnError):
                heart.beat()
            return None
        return dispatcher

    def _leave(self, beating: threading.Thread) -> None:
        beating.join()
        with contextlib.suppress(Outage):  # then its silence tells the others
            for claim in self._claims.copy().values():
                self._store.jobs.hand_back(claim)
            self._store.workers.mark_gone(self._seat)


def work(settings: Settings, *, keep_trying: bool) -> NoReturn:
    """With `keep_trying`, a worker that cannot start waits for the cause to be mended."""
    start_fork_server()
    logging.getLogger("dbos").addFilter(_worth_logging)
    os._exit(Worker(settings).run(keep_trying=keep_trying))  # running fits end with this process
