"""Spreads NumPy's work on the pieces of a large table over the cores of a process that has them to itself."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

MIN_PIECES = 16  # on fewer, threads save less than they cost
MAX_THREADS = 4  # more only wait for the memory, and for the interpreter's lock

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_threads = 1


def use_threads(count: int) -> None:
    """Let `map_pieces` use so many threads in this process."""
    global _threads
    _threads = min(count, MAX_THREADS)


def map_pieces(function: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    """The function's results, in order. Only the main thread spreads them: any other is one of several."""
    pieces = list(pieces)
    if _threads == 1 or len(pieces) < MIN_PIECES or threading.current_thread() is not threading.main_thread():
        return list(map(function, pieces))
    with ThreadPoolExecutor(_threads) as pool:
        return list(pool.map(function, pieces))
