"""`serve --processes 2`."""

import contextlib
import signal
import socket

import psutil
import pytest

from support.service import Service, alive, eventually, with_hooks

ENDLESS_PATIENCE = """
from modelkiln.service.server import run

run.HUNG_SECONDS *= 1000
"""
"""So only a process's death can end the parent's wait for its answer."""


def serving(service):
    found = []
    for child in psutil.Process(service.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "spawn_main" in " ".join(child.cmdline()):
                found.append(child)
    return len(found) == 2 and found


def test_a_paused_process_is_kept_a_dead_one_is_reported_and_none_outlives_the_parent(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_PATIENCE)
    service = Service(tmp_path, "--no-worker", "--processes", "2")
    service.settings |= with_hooks(tmp_path)
    with service:
        paused, other = eventually(lambda: serving(service))
        paused.send_signal(signal.SIGSTOP)
        with pytest.raises(psutil.TimeoutExpired):
            paused.wait(7)  # uvicorn's own patience is 5 seconds
        paused.kill()  # while the parent waits for its answer

        line = eventually(lambda: [line for line in service.lines() if "replaced" in line["message"]])[0]
        assert line["pid"] == paused.pid
        assert other in eventually(lambda: serving(service))

        family = psutil.Process(service.process.pid).children(recursive=True)
        service.process.kill()
        eventually(lambda: not any(map(alive, family)))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", service.port))
