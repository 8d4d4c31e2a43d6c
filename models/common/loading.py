"""Keeps the garbage collector away from what a process loads as it starts."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def loading_for_good() -> Iterator[None]:
    """Make objects, such as modules, that live as long as the process.

    Collections meanwhile would take a fifth of the time, and free next to nothing. Later ones skip these
    objects too: a walk through them would stall a server for 50 ms, and make a forked child copy their pages.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
