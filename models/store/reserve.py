"""Disk space that is held back, so that a delete can be recorded when the disk is full."""

import contextlib
import os
from pathlib import Path

from modelkiln.models.common.settings import MIB
from modelkiln.models.store.folder import create_private_file

MOST_BYTES = 64 * MIB


class Reserve:
    """A file of padding beside a SQLite database. Use it only while holding the database's write lock.

    Before SQLite changes or erases a page it copies the page to its journal, so a delete may need as much
    space as the database has, and a little more for its entry in the audit record.
    """

    def __init__(self, file: Path, database: Path) -> None:
        self._file, self._database = file, database

    def fill(self) -> None:
        """Grow to the size that is needed, or as far as the disk allows."""
        wanted = min((self._database.stat().st_size // MIB + 2) * MIB, MOST_BYTES)
        with contextlib.suppress(OSError):
            create_private_file(self._file)
            while (lacking := wanted - self._file.stat().st_size) > 0:
                with self._file.open("ab") as padding:
                    padding.write(os.urandom(min(lacking, MIB)))  # a file system may compress zeros away

    def release(self) -> None:
        self._file.unlink(missing_ok=True)
