"""Temporary folders that do not outlive their process, even one that was killed."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock


class Scratch:
    """They are inside the data folder because /tmp is often small, or is memory."""

    def __init__(self, data_dir: Path) -> None:
        self._parent, self._parent_lock = data_dir / "scratch", data_dir / "locks" / "scratch"
        self._making, self._held = threading.Lock(), ExitStack()
        self._root: Path | None = None
        with FileLock(self._parent_lock):
            for folder in self._parent.iterdir():
                with suppress(OSError):  # as `Timeout` is, for the folder of a process that is alive
                    FileLock(folder / "lock").acquire(blocking=False).lock.release()
                    shutil.rmtree(folder)
        with suppress(OSError):  # on a full disk the store still has to open, so that files can be deleted
            _ = self.root

    @property
    def root(self) -> Path:
        """This process's own folder."""
        with self._making:
            if self._root is None:
                with FileLock(self._parent_lock):
                    root = Path(tempfile.mkdtemp(dir=self._parent))
                    self._held.callback(shutil.rmtree, root, ignore_errors=True)
                    self._held.enter_context(FileLock(root / "lock", thread_local=False))
                self._root = root
            return self._root

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def close(self) -> None:
        self._held.close()
