"""What runs in the fork server: it imports modules once, for all the children that it forks afterwards.

`multiprocessing` lets it import only as it starts. For a later import, a child names the module in a pipe
that it has inherited, and signals its parent.
"""

import contextlib
import importlib
import os
import select
import signal
from multiprocessing.connection import Connection

from modelkiln.models.common.loading import loading_for_good
from modelkiln.training.worker.forking import FIT_MODULE

_REQUESTS, _REQUESTING_END = os.pipe()


def request_import(_pipe: Connection, module: str) -> None:
    """In a child: make the fork server import a module before it does anything else."""
    os.write(_REQUESTING_END, module.encode())
    os.kill(os.getppid(), signal.SIGUSR1)


def _import_requested(*_signal: object) -> None:
    if select.select([_REQUESTS], [], [], 0)[0]:
        _import(os.read(_REQUESTS, select.PIPE_BUF).decode())


def _import(module: str) -> None:
    # A child that needs the module meets any fault again, and reports it.
    with loading_for_good(), contextlib.suppress(Exception):
        importlib.import_module(module)


signal.signal(signal.SIGUSR1, _import_requested)
_import(FIT_MODULE)
