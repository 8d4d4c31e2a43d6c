"""Hashes of rows, by which a version knows the rows that it was trained on."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from siphash24 import siphash24

from modelkiln.models.common.threads import map_pieces
from modelkiln.models.common.types import Array, row_chunks

HASH_KEY = b"0123456789123456"


def fingerprints(parts: Iterable[Array]) -> Array:
    """A 64-bit hash of each row of these arrays side by side. Versions store them, so it must not change."""
    hashes, rng = [], np.random.default_rng(0)
    for values in parts:
        values = values.reshape(len(values), -1)
        factors = rng.integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
        chunks = [values[rows] for rows in row_chunks(*values.shape, copies=4)]
        hashes.append(np.concatenate(map_pieces(partial(_hash_rows, factors), chunks)))
    return np.asarray(np.sum(hashes, axis=0))


def _hash_rows(factors: Array, rows: Array) -> Array:
    return np.asarray(hash_cells(rows.ravel()).reshape(rows.shape) @ factors)


def hash_cells(cells: Array) -> Array:
    """Hash numbers or strings as `pandas.util.hash_array` does. A server may have no pandas."""
    bits = _hash_strings(cells.tolist()) if cells.dtype.kind in "OU" else _bits_of(cells)
    # SplitMix64's finaliser.
    bits ^= bits >> 30
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> 27
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits


def _bits_of(numbers: Array) -> Array:
    if numbers.dtype.kind == "f":  # one pattern for every NaN, and one for both zeros
        numbers = numbers + 0
        numbers[np.isnan(numbers)] = np.nan
    return numbers.view(f"u{numbers.itemsize}").astype(np.uint64)


def _hash_strings(strings: list[str]) -> Array:
    digests = {
        string: siphash24(string.encode(errors="backslashreplace"), key=HASH_KEY).digest()
        for string in set(strings)
    }
    return np.frombuffer(b"".join(map(digests.__getitem__, strings)), "<u8").astype(np.uint64)


def unseen(test: Array, train: Array, seen: Array) -> Array:
    """Which test rows the live model was not trained on, by the three sets' fingerprints.

    Rows with few possible values repeat by chance, so copies are counted: where today's data has a row ten
    times and the live model saw it eight times, two copies are new to it.
    """

    def copies(among: Array) -> Array:
        among = np.sort(among)
        return np.searchsorted(among, test, "right") - np.searchsorted(among, test)

    order = np.argsort(test, kind="stable")
    earlier_copies = np.empty(len(test), int)
    earlier_copies[order] = np.arange(len(test)) - np.searchsorted(test[order], test[order])
    return np.asarray(earlier_copies < copies(test) + copies(train) - copies(seen))
