"""The memory and the time that a worker's fits may use."""

import contextlib
import itertools
import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from modelkiln.models.common.errors import Invalid, KilnError, Unavailable
from modelkiln.models.common.settings import GIB
from modelkiln.models.common.watchdog import Limit
from modelkiln.models.jobs.job import JobError
from modelkiln.models.pretrained.store import ENCODING, FETCHING

MIN_GRACE_SECONDS = 15
MAX_KEPT_RANKS = 1000
UNTIMED_STAGES = ("preparing", FETCHING, ENCODING, "checking")
"""Before and after the algorithm's own work, where stopping early would leave no model. They use up neither
a `GracePeriod` nor the limit before it, so that it never begins while the fit's own clock has time."""
# torch, ONNX Runtime and LightGBM report a failed allocation as a general error, whose text alone tells.
_FAILED_ALLOCATION = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|bad_alloc|Failed to allocate memory"
)


def job_error(error: Exception, work: str) -> JobError:
    """The job's error, for an exception that is being handled in the child process which does the `work`."""
    if isinstance(error, KilnError):
        return JobError.of(error)
    if isinstance(error, MemoryError) or _FAILED_ALLOCATION.search(str(error)):
        return JobError.of(Invalid(f"The {work} ran out of memory.", code="out_of_memory"))
    logging.getLogger("modelkiln").exception("A %s failed unexpectedly", work)
    detail = f"The {work} failed unexpectedly ({type(error).__name__}). The worker's log has the details."
    return JobError.of(Unavailable(detail, code=f"{work}_failed"))


class Preempted(Exception):
    """The fits together need too much memory, and this one has to wait for the older ones."""


@dataclass
class _Fit:
    rank: int
    """The oldest has the lowest."""
    process: psutil.Process | None = None


class MemoryBudget:
    """One budget for all the fits of a worker.

    What a fit needs is only known once it runs. So all start at once and, if together they pass the budget,
    the largest gives way. The oldest never does, so each job comes to run in the end.
    """

    def __init__(self, budget: int) -> None:
        self._budget, self._lock = budget, threading.Lock()
        self._arrivals = itertools.count()
        self._fits: dict[str, _Fit] = {}  # by name
        self._kept_ranks: dict[str, int] = {}  # by job

    def limit(self, work: str) -> Limit:
        """The limit for a child that runs alone. `work` is what it does, such as `fit`."""
        detail = (
            f"The {work} needed more than its {self._budget / GIB:.2g} GiB of memory. Use fewer rows or "
            "features, or raise MODELKILN_FIT_MEMORY_BYTES."
        )
        return Limit(self._budget, Invalid(detail, code="out_of_memory"))

    @contextlib.contextmanager
    def register(self, name: str, job_id: str) -> Iterator[None]:
        """Add a job's fit or part as the youngest, or at the rank that was kept for the job."""
        with self._lock:
            self._fits[name] = _Fit(self._kept_ranks.get(job_id, next(self._arrivals)))
        try:
            yield
        finally:
            with self._lock:
                self._fits.pop(name, None)

    def keep_rank(self, name: str, job_id: str) -> None:
        """Give a part's rank to its job's later parts, or each would wait for whatever began meanwhile."""
        with self._lock:
            self._kept_ranks[job_id] = self._fit(name).rank
            if len(self._kept_ranks) > MAX_KEPT_RANKS:  # nothing here learns that a job has ended
                del self._kept_ranks[next(iter(self._kept_ranks))]

    def holds_back(self, job_id: str) -> bool:
        """Whether the job has given way to a fit that is still there."""
        with self._lock:
            return any(fit.rank < self._kept_ranks.get(job_id, 0) for fit in self._fits.values())

    def older_than(self, name: str) -> list[str]:
        with self._lock:
            names = self._oldest_first()
        return names[: names.index(name)] if name in names else []

    def check(self, name: str, process: psutil.Process) -> None:
        """Raise `Preempted` if the fits together are past the budget, and this one has to give way."""
        with self._lock:
            self._fit(name).process = process
            fits = {each: self._fits[each].process for each in self._oldest_first()}
        younger = list(fits)[1:]
        resident = {each: _bytes(fit) for each, fit in fits.items()}
        if name not in younger or sum(resident.values()) <= self._budget:
            return
        # The resident sizes are quick to read, but each counts the libraries that all fits share.
        private = {each: _bytes(fit, private=True) for each, fit in fits.items()}
        shared = resident[name] - private[name]
        if shared + sum(private.values()) > self._budget and name == max(younger, key=private.__getitem__):
            raise Preempted

    def _fit(self, name: str) -> _Fit:
        """The entry of that name, which is added again if an earlier attempt has removed it as it ended."""
        return self._fits.setdefault(name, _Fit(next(self._arrivals)))

    def _oldest_first(self) -> list[str]:
        return sorted(self._fits, key=lambda name: self._fits[name].rank)


def _bytes(process: psutil.Process | None, *, private: bool = False) -> int:
    """A fit's resident memory, or only the part that it shares with no other. 0 if it is not running."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process:
            return int(process.memory_full_info().uss if private else process.memory_info().rss)
    return 0


def wall_clock_limit(seconds: float, work: str) -> Limit:
    """The limit of MODELKILN_FIT_SECONDS."""
    cure = "Set a `time_limit` below that, use fewer rows," if work == "fit" else "Use fewer rows,"
    detail = f"The {work} was stopped after {seconds:g} seconds. {cure} or raise MODELKILN_FIT_SECONDS."
    return Limit(seconds, Invalid(detail, code="out_of_time"))


class GracePeriod:
    """The time that a fit has to stop by itself, once its `time_limit` has passed."""

    def __init__(self, time_limit: float | None) -> None:
        self._limit = time_limit or math.inf
        self._grace = max(MIN_GRACE_SECONDS, self._limit / 2)
        self._checked = time.monotonic()
        self._elapsed = self._cpu_seconds = self._overrun = 0.0

    def check(self, stage: str, cpu_seconds: float) -> None:
        """Raise once it is over. It runs only while the fit has a core, so a busy machine fails no job."""
        now = time.monotonic()
        if stage not in UNTIMED_STAGES:
            if self._elapsed >= self._limit:
                self._overrun += min(now - self._checked, cpu_seconds - self._cpu_seconds)
            self._elapsed += now - self._checked
        self._checked, self._cpu_seconds = now, cpu_seconds
        if self._overrun > self._grace:
            raise Invalid(
                f"The fit could not stop at its `time_limit` of {self._limit:g} seconds, and was ended after "
                f"{self._grace:g} more. Raise `time_limit`, or use fewer rows or features.",
                code="out_of_time",
            )
