"""The worker that runs beside a server."""

import contextlib
import logging
import os
import socket
import subprocess
import threading
from collections.abc import Iterator

from modelkiln.models.common.settings import Settings
from modelkiln.models.common.watchdog import READY
from modelkiln.models.store import report_dead_worker
from modelkiln.service.processes.programs import training_program

RESTART_SECONDS, MAX_RESTART_SECONDS = 1, 60

log = logging.getLogger("modelkiln")


@contextlib.contextmanager
def supervised_worker(settings: Settings, grace_seconds: float) -> Iterator[None]:
    """Keep a worker running. It ends when its input closes, however this process ends."""
    its_input, our_end = socket.socketpair()
    our_end.setblocking(False)
    stopping = threading.Event()
    supervisor = threading.Thread(
        target=_keep_running, args=(settings, its_input, our_end, stopping), daemon=True
    )
    supervisor.start()
    with its_input, our_end:
        try:
            yield
        finally:
            stopping.set()
            our_end.shutdown(socket.SHUT_WR)
            supervisor.join(grace_seconds)


def _keep_running(
    settings: Settings, its_input: socket.socket, our_end: socket.socket, stopping: threading.Event
) -> None:
    """Start the worker again whenever it ends: ever later, while it ends before it is ready."""
    command, environment = training_program("worker", "--with-parent"), os.environ | settings.environment()
    failed_starts, pause, reported = 0, RESTART_SECONDS, None
    while True:
        status, said = subprocess.call(command, stdin=its_input.fileno(), env=environment), ""
        if stopping.is_set():
            return
        with contextlib.suppress(BlockingIOError):
            said = our_end.recv(65536).decode(errors="replace")
        if said == READY:
            failed_starts, pause, reported = 0, RESTART_SECONDS, None
        else:
            failed_starts += 1
        # One death with no word may be a kill from outside.
        cannot_start = said != READY and (said or failed_starts > 1)
        if cannot_start:
            cause = said or f"It ends with the status {status} as it starts. The log may say more."
            if cause != reported:
                log.error("The worker cannot start.", extra={"cause": cause})
            report_dead_worker(settings, cause)
            pause, reported = min(2 * pause, MAX_RESTART_SECONDS), cause
        if stopping.wait(pause):
            return
        if status and not cannot_start:
            log.warning("The training worker ended with status %s, and is started again.", status)
