"""A fit's progress, history, warnings and deadline."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from modelkiln.models.common.errors import Notice

MAX_HISTORY = 200
REPORT_SECONDS = 0.2


@dataclass
class Monitor:
    """Takes what a fit reports, and tells it when to stop."""

    report: Callable[[dict[str, Any]], None] = lambda _: None
    deadline: float = math.inf
    """On `time.monotonic`'s clock."""
    warnings: list[Notice] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    leaderboard: list[dict[str, Any]] = field(default_factory=list)
    """A search's best trials so far, which are reported with its progress."""
    seconds_stopped: float = 0
    """How far the deadline has been put off."""
    _stage: str = ""
    _reported: float = 0
    _recorded: int = 0
    _stride: int = 1

    def progress(self, fraction: float, stage: str = "fitting") -> None:
        """Report how far a stage has come. It is cheap enough to call on every step."""
        now = time.monotonic()
        if stage != self._stage or now - self._reported > REPORT_SECONDS:
            self._stage, self._reported = stage, now
            self.report(
                {
                    "fraction": fraction,
                    "stage": stage,
                    "history": self.history,
                    "leaderboard": self.leaderboard,
                }
            )

    def show(self, leaderboard: list[dict[str, Any]]) -> None:
        """Set the leaderboard. The next call of `progress` reports a change, however soon it comes."""
        if leaderboard != self.leaderboard:
            self.leaderboard, self._reported = leaderboard, 0

    def record(self, **point: float) -> None:
        """Add to the job's history, such as `epoch=3, loss=0.2`. A long history is thinned evenly."""
        if self._recorded % self._stride == 0:
            self.history.append(point)
        self._recorded += 1
        if len(self.history) > MAX_HISTORY:
            self.history = self.history[::2]
            self._stride *= 2

    def warn(self, code: str, message: str, column: str | None = None) -> None:
        notice = Notice(code=code, message=message, column=column)
        if notice not in self.warnings:
            self.warnings.append(notice)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    @contextlib.contextmanager
    def one_of(self, parts: int) -> Iterator[None]:
        """Limit one of the remaining parts of a fit so that none goes without time.

        It gets up to twice an even share, since parts differ in size.
        """
        whole, stopped = self.deadline, self.seconds_stopped
        self.deadline = min(whole, time.monotonic() + self.seconds_left * 2 / (parts + 1))
        try:
            yield
        finally:
            self.deadline = whole + (self.seconds_stopped - stopped)

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Put the deadline off by the time that the block takes."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.put_off(time.monotonic() - started)

    def put_off(self, seconds: float) -> None:
        """Move the deadline later, for time that does not count towards the limit."""
        self.deadline += seconds
        self.seconds_stopped += seconds

    def out_of_time(self) -> bool:
        """Whether to stop and keep the best so far. If so, the user is told."""
        late = time.monotonic() > self.deadline
        if late:
            self.warn_of_time()
        return late

    def warn_of_time(self) -> None:
        if not self.was_cut_short:
            self.warn("time_limit", "`time_limit` ran out, so the best model so far was kept.")

    @property
    def was_cut_short(self) -> bool:
        return any(notice.code == "time_limit" for notice in self.warnings)

    def aside(self) -> "Monitor":
        """A monitor with the same deadline, for a fit that may be thrown away. If it is kept, `adopt` it."""
        return Monitor(deadline=self.deadline)

    def adopt(self, other: "Monitor") -> None:
        """Take over another monitor's history and warnings."""
        self.history = other.history
        for notice in other.warnings:
            self.warn(notice.code, notice.message, notice.column)
