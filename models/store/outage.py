"""Faults of the database, the bucket or the disk, which may pass."""

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from modelkiln.models.common.errors import Unavailable

RETRY_SECONDS = 1
DISK_IS_FULL = "The server's disk is full. Delete datasets or models, or enlarge it."

Result = TypeVar("Result")

log = logging.getLogger("modelkiln")


class Outage(Exception):
    """Not a `KilnError`, which is a verdict: after this one, a write may or may not have gone through."""

    def __init__(self, detail: str, cause: str) -> None:
        super().__init__(detail, cause)
        self.detail, self.cause = detail, cause


def denied(detail: str) -> Unavailable:
    """The error for a store that answers, but refuses us. It is no outage: nothing waits for it to pass."""
    return Unavailable(detail, code="storage_denied")


def outage_of(error: BaseException) -> Outage | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Outage(DISK_IS_FULL, str(error.strerror))
    return error if isinstance(error, Outage) else None


def retry_on_outage(work: Callable[[], Result], waiting: Callable[[], None] = lambda: None) -> Result:
    """Repeats the work until no outage stops it. `waiting` may raise, to give up."""
    told = False
    while True:
        try:
            return work()
        except Exception as error:
            if not (outage := outage_of(error)):
                raise
            if not told:
                log.warning(outage.detail, extra={"cause": outage.cause})
            told = True
        time.sleep(RETRY_SECONDS)
        waiting()
