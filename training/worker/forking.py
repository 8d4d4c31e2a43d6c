"""Child processes that have torch, scikit-learn and polars loaded, which the worker itself never imports.

Importing them takes seconds; forking from a process that has done so does not.
"""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from modelkiln.models.common.errors import Unavailable

FIT_MODULE, SCORE_MODULE = "modelkiln.training.worker.fit_process", "modelkiln.training.worker.score_process"
CUDA = b"cuda"

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([FIT_MODULE, SCORE_MODULE, __name__])
# Starting a process reads the exit status of every other that has ended, and a status can be read only once.
_STATUS_LOCK = threading.Lock()


def start_fork_server() -> None:
    # An OpenMP thread that waits for the others spins 300,000 times by default. Where fits share cores, that
    # takes the core from the very thread that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    multiprocessing.forkserver.ensure_running()


@contextlib.contextmanager
def forked(function: str, *arguments: object) -> Iterator[tuple[BaseProcess, Connection]]:
    """Start a function, as `module:name`, whose first argument is a pipe. Yield the child and our end."""
    ours, theirs = _CONTEXT.Pipe(duplex=False)
    child = _CONTEXT.Process(target=_call, args=(function, theirs, *arguments))
    with ours:
        with theirs, _STATUS_LOCK:
            child.start()
        yield child, ours


def exit_status(child: BaseProcess) -> int | None:
    """Wait for a child to end, and return its exit status."""
    wait([child.sentinel])
    with _STATUS_LOCK:
        return child.exitcode


def _call(name: str, pipe: Connection, *arguments: object) -> None:
    try:
        function = pkgutil.resolve_name(name)
    except ImportError as error:
        pipe.send_bytes(str(error).encode())
        os._exit(1)
    function(pipe, *arguments)
    os._exit(0)  # freeing what a fit built would only delay publishing


def has_cuda() -> bool:
    """Whether a fit can use CUDA. Raises `Unavailable` if what a fit needs cannot be imported.

    A child finds out, since a process that has touched CUDA cannot fork one that uses it.
    """
    answer = b""
    with (
        forked(f"{FIT_MODULE}:probe_cuda") as (_, pipe),
        contextlib.suppress(EOFError),
    ):  # a broken driver may crash it
        answer = pipe.recv_bytes()
    if answer not in (CUDA, b""):
        raise Unavailable(f"The libraries for training cannot be imported: {answer.decode()}.")
    return answer == CUDA
