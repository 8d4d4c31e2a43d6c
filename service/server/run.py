"""Runs the application on uvicorn, with a training worker beside it."""

import contextlib
import gc
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from modelkiln.models.artifact.runtime import choose_provider, warn_of_replaced_gpu_build
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.loading import loading_for_good
from modelkiln.models.common.logs import configure_logging
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.common.watchdog import on_parent_exit
from modelkiln.models.store import Store, report_dead_worker
from modelkiln.service.access.locality import check_exposure
from modelkiln.service.processes.programs import CANNOT_TRAIN, can_train
from modelkiln.service.server.uvicorn_protocol import Connection
from modelkiln.service.server.worker import supervised_worker

GRACE_SECONDS = 20
HUNG_SECONDS = 60

log = logging.getLogger("modelkiln")


def serve(settings: Settings, listening: Callable[[], None] = lambda: None) -> None:
    configure_logging(settings.log_level)
    warn_of_replaced_gpu_build()
    choose_provider(settings.provider)
    # uvicorn raises the signal again once it has shut down. As an exception it lets the rest end in order.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as stack:
        _check_store(settings)
        listener = stack.enter_context(_listen(settings))
        if settings.worker and can_train():
            stack.enter_context(supervised_worker(settings, GRACE_SECONDS))
        elif settings.worker:
            log.warning(CANNOT_TRAIN)
            report_dead_worker(settings, CANNOT_TRAIN)
        several = settings.processes > 1
        sockets = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modelkiln"))) if several else None
        )
        config = uvicorn.Config(
            partial(tuned_app, settings, sockets),
            factory=True,
            workers=settings.processes,
            loop="uvloop",
            http=Connection,
            ws="none",
            lifespan="on",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.client_timeout,  # type: ignore[arg-type]
            timeout_worker_healthcheck=HUNG_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        print(
            f"modelkiln serves at {settings.url} (open it, or /docs), and stores in {settings.data_dir}",
            flush=True,
        )
        listening()
        with contextlib.suppress(KeyboardInterrupt):
            if several:
                Supervisor(config, sockets=[listener]).run()
            else:
                uvicorn.Server(config).run(sockets=[listener])


class Supervisor(Multiprocess):
    """uvicorn's supervisor, with a log line for each process that it replaces."""

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            # If the parent held this end too, it would go on waiting for the answer of a dead process.
            process.child_conn.close()
        before = [(process, process.exitcode) for process in self.processes]
        super().keep_subprocess_alive()
        for process, status in before:
            if process not in self.processes:
                how = f"ended with status {status}"
                if status is None:
                    how = f"ended or gave no answer for {self.config.timeout_worker_healthcheck} seconds"
                log.warning("A serving process %s, and is replaced.", how, extra={"pid": process.pid})


def _shut_down(sockets: Path) -> None:
    """Stop as on SIGTERM, and remove the folder that the parent has left behind."""
    shutil.rmtree(sockets, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)


def tuned_app(settings: Settings, sockets: Path | None) -> ASGIApp:
    """Set up a serving process, and make its application."""
    configure_logging(settings.log_level)
    if sockets:
        on_parent_exit(partial(_shut_down, sockets))
    # At the default of 700, the requests of one batch are enough to start a collection.
    gc.set_threshold(10_000)
    # Once glibc has freed a block this large it keeps smaller ones for reuse (see M_MMAP_THRESHOLD in
    # mallopt(3)). Until then, every batch's tensors go back to the kernel and are faulted in again.
    bytes(8 * MIB)
    with loading_for_good():
        from modelkiln.service.server.app import create_app  # only now, so that the worker starts meanwhile

        return create_app(settings, sockets)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from None


def _check_store(settings: Settings) -> None:
    try:
        with contextlib.closing(Store(settings)) as store:
            store.check()
            check_exposure(settings, has_keys=bool(store.keys.all()))
            if settings.worker:
                store.workers.forget_faults()
    except OSError as error:
        raise Unavailable(
            f"Cannot use {settings.data_dir}: {error.strerror}. Choose another --data-dir."
        ) from None
