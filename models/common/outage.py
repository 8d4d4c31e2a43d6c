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
    """A passing fault of the store. Unlike after a `KilnError`, a write may or may not have gone through."""

    def __init__(self, detail: str, cause: str) -> None:
        super().__init__(detail, cause)
        self.detail, self.cause = detail, cause


def denied(detail: str) -> Unavailable:
    """The error for a store that answers, but refuses us. It is no outage: nothing waits for it to pass."""
    return Unavailable(detail, code="storage_denied")


def outage_of(error: BaseException) -> Outage | None:
    """The error as an outage, if it is one. A full disk is."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Outage(DISK_IS_FULL, str(error.strerror))
    return error if isinstance(error, Outage) else None


def retry_on_outage(call: Callable[[], Result], on_retry: Callable[[], None] = lambda: None) -> Result:
    """Repeat a call until no outage stops it. `on_retry` may raise, to give up."""
    logged = False
    while True:
        try:
            return call()
        except Exception as error:
            outage = outage_of(error)
            if not outage:
                raise
            if not logged:
                log.warning(outage.detail, extra={"cause": outage.cause})
            logged = True
        time.sleep(RETRY_SECONDS)
        on_retry()
