"""`serve --processes 2`."""

import contextlib
import signal
import socket

import psutil
import pytest

from support.service import Service, alive, eventually


def serving(service):
    found = []
    for child in psutil.Process(service.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "spawn_main" in " ".join(child.cmdline()):
                found.append(child)
    return len(found) == 2 and found


def test_a_paused_process_is_kept_a_dead_one_is_reported_and_none_outlives_the_parent(tmp_path):
    with Service(tmp_path, "--no-worker", "--processes", "2") as service:
        paused, other = eventually(lambda: serving(service))
        paused.send_signal(signal.SIGSTOP)
        with pytest.raises(psutil.TimeoutExpired):
            paused.wait(7)  # uvicorn's own patience is 5 seconds
        other.kill()  # while the parent waits for the paused one, and so has no question open to this one
        eventually(lambda: not alive(other))
        paused.send_signal(signal.SIGCONT)

        line = eventually(lambda: [line for line in service.lines() if "replaced" in line["message"]])[0]
        assert line["pid"] == other.pid
        assert paused in eventually(lambda: serving(service))

        family = psutil.Process(service.process.pid).children(recursive=True)
        service.process.kill()
        eventually(lambda: not any(map(alive, family)))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", service.port))
