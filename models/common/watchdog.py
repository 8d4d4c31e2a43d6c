"""Ends a child process when it passes a limit, or when its parent has ended."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import psutil

from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.logs import configure_logging

READY = "ready"


class Limit(NamedTuple):
    """The most that a child may use, and the error for one that uses more."""

    most: float
    error: KilnError


def watch(
    child: BaseProcess,
    *,
    memory: Limit,
    seconds: Limit,
    interval: float,
    also_check: Callable[[psutil.Process], None] = lambda _: None,
) -> None:
    """Wait for a child to end. If it passes a limit, or `also_check` raises, kill it and raise."""
    deadline = time.monotonic() + seconds.most
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(child.pid)
        try:
            while not wait([child.sentinel], interval):
                if process.memory_info().rss > memory.most:
                    raise memory.error
                if time.monotonic() > deadline:
                    raise seconds.error
                also_check(process)
        finally:  # also after the loop, since a child outlives the sentinel if its fork server dies
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            wait([child.sentinel])


def on_parent_exit(action: Callable[[], object]) -> None:
    """Call `action` in a thread once the parent has ended, even by SIGKILL.

    The parent holds one end of a pipe, which closes with it. `multiprocessing` gives its children such a
    pipe; any other child has to be started with one as its standard input.
    """
    parent = multiprocessing.parent_process()

    def follow() -> None:
        wait([parent.sentinel if parent else sys.stdin.fileno()])
        action()

    threading.Thread(target=follow, daemon=True).start()


def tell_supervisor(message: str) -> None:
    """Tell the parent `READY`, or else why this process cannot start. Its standard input is a socket."""
    with contextlib.suppress(OSError):  # the parent has ended
        os.write(sys.stdin.fileno(), message.encode())


def become_background_child(niceness: int) -> None:
    """Lower this process's priority, and end it when its parent ends."""
    # Ctrl-C reaches the whole process group; the parent decides what becomes of its children.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(niceness)
    configure_logging()
    on_parent_exit(lambda: os._exit(1))
