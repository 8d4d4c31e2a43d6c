"""The share of the machine that this process may use."""

import contextlib
import math
import os
from pathlib import Path

import psutil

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
    """The cores for a fit, or for large requests."""
    return settings.threads or cpu_quota()


def fit_memory(settings: Settings, root: Path = CGROUP) -> int:
    """The bytes that a worker's fits may use together."""
    limits = _cgroup_numbers(root, "memory.max") + _cgroup_numbers(root, "memory/memory.limit_in_bytes")
    return settings.fit_memory_bytes or min([psutil.virtual_memory().total, *limits]) * 3 // 4
