"""The memory and the time that a worker's fits may use."""

import contextlib
import itertools
import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import psutil

from modelkiln.models.common.errors import Invalid, KilnError, Unavailable
from modelkiln.models.common.settings import GIB
from modelkiln.models.common.watchdog import Limit
from modelkiln.models.jobs.job import JobError
from modelkiln.models.pretrained.store import ENCODING, FETCHING

MIN_GRACE_SECONDS = 15
MAX_KEPT_GROUPS = 1000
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
    """The fits together need too much memory, and this one has to wait for room."""


@dataclass
class _Fit:
    rank: int
    """The oldest has the lowest."""
    group: str
    size: int = 0
    """The most memory of its own that was measured. It is measured only while memory is short."""
    room: float = 0
    """The memory that has to be free before it starts, once it has given way."""
    started: bool = False
    process: psutil.Process | None = None


class MemoryBudget:
    """One budget for all the fits of a worker.

    What a fit needs is only known once it runs. So all start at once and, if together they pass the budget,
    the largest gives way until there is room for what it had. The oldest never does, so each job comes to
    run in the end.
    """

    def __init__(self, budget: int) -> None:
        self._budget, self._lock = budget, threading.Lock()
        self._arrivals = itertools.count()
        self._fits: dict[str, _Fit] = {}  # by name
        self._gave_way: dict[str, _Fit] = {}  # the latest of each group

    def limit(self, work: str) -> Limit:
        """The limit for a child that runs alone. `work` is what it does, such as `fit`."""
        detail = (
            f"The {work} needed more than its {self._budget / GIB:.2g} GiB of memory. Use fewer rows or "
            "features, or raise MODELKILN_FIT_MEMORY_BYTES."
        )
        return Limit(self._budget, Invalid(detail, code="out_of_memory"))

    @contextlib.contextmanager
    def register(self, name: str, group: str) -> Iterator[None]:
        """Add a fit as the youngest or, if one of its group has given way, with that one's rank and size.

        A job's parts are a group. Else each would wait for whatever began meanwhile, and start only to grow
        until it gave way too.
        """
        with self._lock:
            earlier = self._gave_way.get(group)
            self._fits[name] = replace(earlier) if earlier else _Fit(next(self._arrivals), group)
        try:
            yield
        finally:
            with self._lock:
                self._fits.pop(name, None)

    def admit(self, name: str) -> list[str]:
        """Count the fit as started if there is room for it, or else return those that it waits for."""
        with self._lock:
            fit, older = self._find_or_add(name), self._older_than(name)
            # Their largest sizes, so that a fit is not started and stopped whenever another shrinks a while.
            taken = sum(other.size for other in self._fits.values() if other.started)
            fit.started = fit.started or not (older and fit.room and taken + fit.room > self._budget)
            holders = [each for each, other in self._fits.items() if other.started and other.size]
            return [] if fit.started else list(dict.fromkeys(older + holders))

    def is_oldest(self, name: str) -> bool:
        with self._lock:
            self._find_or_add(name)
            return not self._older_than(name)

    def check(self, name: str, process: psutil.Process) -> None:
        """Raise `Preempted` if the fits together are past the budget, and this one has to give way."""
        with self._lock:
            self._find_or_add(name).process = process
            fits = {each: self._fits[each] for each in self._oldest_first()}
        younger = list(fits)[1:]
        resident = {each: _bytes(fit.process) for each, fit in fits.items()}
        if name not in younger or sum(resident.values()) <= self._budget:
            return
        # The resident sizes are quick to read, but each counts the libraries that all fits share.
        private = {each: _bytes(fit.process, private=True) for each, fit in fits.items()}
        for each, fit in fits.items():
            fit.size = max(fit.size, private[each])
        shared = resident[name] - private[name]
        if shared + sum(private.values()) > self._budget and name == max(younger, key=private.__getitem__):
            self.give_way(name, room=shared + fits[name].size)
            raise Preempted

    def give_way(self, name: str, room: float = math.inf) -> None:
        """Hold the fit back until there is so much room, or until it is the oldest."""
        with self._lock:
            fit = self._find_or_add(name)
            fit.room, fit.started, fit.process = room, False, None
            self._gave_way[fit.group] = replace(fit)
            if len(self._gave_way) > MAX_KEPT_GROUPS:  # nothing here learns that a job has ended
                del self._gave_way[next(iter(self._gave_way))]

    def _find_or_add(self, name: str) -> _Fit:
        """The entry of that name, which is added again if an earlier attempt has removed it as it ended."""
        if name not in self._fits:
            self._fits[name] = _Fit(next(self._arrivals), name, started=True)
        return self._fits[name]

    def _oldest_first(self) -> list[str]:
        return sorted(self._fits, key=lambda name: self._fits[name].rank)

    def _older_than(self, name: str) -> list[str]:
        names = self._oldest_first()
        return names[: names.index(name)]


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
