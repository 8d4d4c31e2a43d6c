"""Child processes that have torch and scikit-learn loaded, which the worker itself never imports.

Importing them takes seconds; forking from a process that has done so does not.
"""

import contextlib
import importlib
import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import threading
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from modelkiln.models.common.errors import Unavailable

CHILD_MODULE = "modelkiln.training.worker.fit_process"
CUDA = b"cuda"

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([CHILD_MODULE, __name__])
# Starting a process reads the exit status of every other that has ended, and a status can be read only once.
_STATUS_LOCK = threading.Lock()


def start_fork_server() -> None:
    # An OpenMP thread that waits for the others spins 300,000 times by default. Where fits share cores, that
    # takes the core from the very thread that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    multiprocessing.forkserver.ensure_running()


def fork(function: str, *arguments: object) -> BaseProcess:
    """Start a function of the child's module."""
    child = PROCESSES.Process(target=_call, args=(function, *arguments))
    with _STATUS_LOCK:
        child.start()
    return child


def end(child: BaseProcess) -> int | None:
    """Kill a child unless it has ended, and return its exit status."""
    with _STATUS_LOCK:
        if child.is_alive():
            child.kill()
    wait([child.sentinel])
    with _STATUS_LOCK:
        return child.exitcode


def _call(function: str, *arguments: object) -> None:
    pkgutil.resolve_name(f"{CHILD_MODULE}:{function}")(*arguments)


def _probe(answer: Connection) -> None:
    try:
        importlib.import_module(CHILD_MODULE)
        cuda_trains = pkgutil.resolve_name("modelkiln.training.algorithms.neural.backend:cuda_trains")
        answer.send_bytes(CUDA if cuda_trains() else b"")
    except ImportError as error:
        answer.send_bytes(str(error).encode())
    os._exit(0)


def has_cuda() -> bool:
    """Ask a child, since a process that has touched CUDA cannot fork one that uses it.

    Raises `Unavailable` if the child cannot import what a fit needs.
    """
    ours, theirs = PROCESSES.Pipe(duplex=False)
    child, answer = PROCESSES.Process(target=_probe, args=(theirs,)), b""
    with ours, contextlib.suppress(EOFError):  # a broken driver may crash the child
        with theirs:
            child.start()
        answer = ours.recv_bytes()
    child.join()
    if answer not in (CUDA, b""):
        raise Unavailable(f"The libraries for training cannot be imported: {answer.decode()}.")
    return answer == CUDA
