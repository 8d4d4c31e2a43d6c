"""The share of the machine that this process may use."""

import contextlib
import math
import multiprocessing
import os
import signal
import threading
from pathlib import Path

import psutil

from modelkiln.models.common.logs import configure_logging
from modelkiln.models.common.settings import Settings

CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(root: Path, *files: str) -> list[int]:
    """The numbers in a container's limit files; none where the files are absent or set no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in (root / file).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def cpu_quota(root: Path = CGROUP) -> int:
    """Cores by affinity and by cgroup (v2, then v1). `os.cpu_count` would give the host's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers(root, "cpu.max") or _cgroup_numbers(
        root, "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    )
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def thread_count(settings: Settings) -> int:
    return settings.threads or cpu_quota()


def fit_memory(settings: Settings, root: Path = CGROUP) -> int:
    limits = _cgroup_numbers(root, "memory.max") + _cgroup_numbers(root, "memory/memory.limit_in_bytes")
    return settings.fit_memory_bytes or min([psutil.virtual_memory().total, *limits]) * 3 // 4


def become_background_child(niceness: int) -> None:
    """In a `multiprocessing` child: yield to the server, and end when the parent does, however it ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow() -> None:
        parent.join()
        os._exit(1)

    # Ctrl-C reaches the whole process group; the parent decides what becomes of its children.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(niceness)
    configure_logging()
    threading.Thread(target=follow, daemon=True).start()
