"""Child processes that have scikit-learn, torch or polars loaded, which the worker itself never imports.

Importing them takes seconds; forking from a process that has done so does not. That fork server starts with
what every fit needs, and imports the rest when a job first needs it.
"""

import contextlib
import ctypes
import importlib
import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from modelkiln.models.common.errors import Unavailable

SERVER_MODULE = "modelkiln.training.worker.fork_server"
FIT_MODULE, SCORE_MODULE = "modelkiln.training.worker.fit_process", "modelkiln.training.worker.score_process"
CUDA = b"cuda"

_CONTEXT = multiprocessing.get_context("forkserver")
_preloaded = [SERVER_MODULE]
_CONTEXT.set_forkserver_preload(_preloaded)
# Starting a process reads the exit status of every other that has ended, and a status can be read only once.
_STATUS_LOCK = threading.Lock()
_PRELOAD_LOCK = threading.Lock()


def start_fork_server() -> None:
    # An OpenMP thread that waits for the others spins 300,000 times by default. Where fits share cores, that
    # takes the core from the very thread that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    multiprocessing.forkserver.ensure_running()


def preload(module: str) -> None:
    """Make the fork server import a module, unless it has. It starts and reaps no child meanwhile."""
    if module in _preloaded:
        return
    with _PRELOAD_LOCK, forked(f"{SERVER_MODULE}:request_import", module) as (child, _):
        exit_status(child)
        _preloaded.append(module)
        _CONTEXT.set_forkserver_preload(_preloaded)  # for its successor, should it die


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
    pkgutil.resolve_name(name)(pipe, *arguments)
    os._exit(0)  # freeing what a fit built would only delay publishing


def check_libraries(module: str = FIT_MODULE, work: str = "training") -> None:
    """Wait for the fork server to start. Raises `Unavailable` if a child cannot import the module."""
    if fault := _ask(f"{__name__}:_try_import", module):
        raise Unavailable(f"The libraries for {work} cannot be imported: {fault.decode()}.")


def _try_import(pipe: Connection, module: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        pipe.send_bytes(str(error).encode())


def has_cuda() -> bool:
    """Whether a fit can use CUDA. A child finds out: a process that has used it cannot fork one that does."""
    if not _has_gpu_driver():
        return False
    check_libraries()  # or a missing library would be taken, for good, for a missing GPU
    return _ask(f"{FIT_MODULE}:probe_cuda") == CUDA


def _has_gpu_driver() -> bool:
    """Whether NVIDIA's or AMD's driver is there. Asking torch would mean importing it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")
    return True


def _ask(function: str, *arguments: object) -> bytes:
    """Run a function in a child. Return its message, if it lives to send one."""
    with forked(function, *arguments) as (_, pipe), contextlib.suppress(EOFError):
        return pipe.recv_bytes()
    return b""
