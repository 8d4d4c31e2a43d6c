"""The data folder: its permissions, its temporary folders and its reserve of disk space."""

import contextlib
import itertools
import logging
import os
import secrets
import shutil
import socket
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from modelkiln.models.common.settings import MIB, Settings

SQLITE_FILE, QUEUE_FILE = "modelkiln.sqlite", "queue.sqlite"
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
MAX_RESERVE_BYTES = 64 * MIB
GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
OUR_NAMES = {"blobs", "encoders", "locks", "scratch", "reserve"} | {
    name + suffix for name in (SQLITE_FILE, QUEUE_FILE) for suffix in ("", "-journal", "-wal", "-shm")
}

log = logging.getLogger("modelkiln")


def prepare_data_folder(settings: Settings) -> Path:
    """Make the data folder, or close an existing one to other users, and return its full path.

    Each of our entries is closed by itself, because the folder cannot always be: it may be a volume that
    belongs to root, or a folder such as /tmp that others use too.
    """
    folder = settings.data_dir.resolve()
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    for name in "locks", "scratch":
        (folder / name).mkdir(PRIVATE_FOLDER, exist_ok=True)
    if not settings.s3_url:
        (folder / "blobs").mkdir(PRIVATE_FOLDER, exist_ok=True)
    if not settings.database_url:
        create_private_file(folder / SQLITE_FILE)
    still_open = [name for name in sorted(OUR_NAMES) if not _close_to_others(folder / name)]
    if not (_holds_only_the_store(folder) and _close_to_others(folder)) and still_open:
        log.warning(
            "Other users may be able to read %s in %s. Give the folder to the user who runs modelkiln, on a "
            "file system that keeps permissions.",
            ", ".join(still_open),
            folder,
        )
    return folder


def create_private_file(file: Path) -> None:
    """Create an empty file unless it exists. SQLite gives a journal the permissions of its database."""
    # An existing database must not be opened here: closing it would drop this process's locks on it.
    with contextlib.suppress(FileExistsError):
        file.touch(PRIVATE_FILE, exist_ok=False)


def _close_to_others(path: Path) -> bool:
    """Take all rights from the group and from others. Returns whether they have none now."""
    try:
        mode = path.stat().st_mode
        if mode & GROUP_AND_OTHERS:
            path.chmod(stat.S_IMODE(mode) & ~GROUP_AND_OTHERS)
        return not path.stat().st_mode & GROUP_AND_OTHERS  # some network file systems ignore the change
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _holds_only_the_store(folder: Path) -> bool:
    """Whether closing the folder would shut nobody out of their own files."""
    about = folder.stat()
    return (
        not about.st_mode & stat.S_ISVTX
        and about.st_uid == (folder / "locks").stat().st_uid
        and {entry.name for entry in folder.iterdir()} <= OUR_NAMES | {"lost+found"}
    )


def lock_worker_id(data_dir: Path) -> tuple[str, BaseFileLock]:
    """Take the first id that no live worker on this folder holds, so that a restarted one gets its own."""
    for slot in itertools.count():
        lock = FileLock(data_dir / "locks" / f"worker-{slot}")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        token = data_dir / "locks" / f"worker-{slot}.id"
        if not token.exists():
            token.write_text(secrets.token_hex(4))
        return f"{socket.gethostname()}-{token.read_text()}", lock
    raise AssertionError


class Scratch:
    """Temporary folders. Those of a killed process are removed when the next one starts.

    They are inside the data folder because /tmp is often small, or is memory.
    """

    def __init__(self, data_dir: Path) -> None:
        self._parent, self._parent_lock = data_dir / "scratch", data_dir / "locks" / "scratch"
        self._creating, self._held = threading.Lock(), contextlib.ExitStack()
        self._root: Path | None = None
        with FileLock(self._parent_lock):
            for folder in self._parent.iterdir():
                with contextlib.suppress(OSError):  # `Timeout` is one: the folder's process is alive
                    FileLock(folder / "lock").acquire(blocking=False).lock.release()
                    shutil.rmtree(folder)
        with contextlib.suppress(OSError):  # on a full disk the store has to open, to let files be deleted
            _ = self.root

    @property
    def root(self) -> Path:
        """This process's own folder."""
        with self._creating:
            if self._root is None:
                with FileLock(self._parent_lock):
                    root = Path(tempfile.mkdtemp(dir=self._parent))
                    self._held.callback(shutil.rmtree, root, ignore_errors=True)
                    self._held.enter_context(FileLock(root / "lock", thread_local=False))
                self._root = root
            return self._root

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def close(self) -> None:
        self._held.close()


class Reserve:
    """A file of padding beside a SQLite database, released so that a delete works on a full disk.

    Before SQLite changes or erases a page it copies the page to its journal, so a delete may need as much
    space as the database has, and a little more for its entry in the audit record. Use it only while holding
    the database's write lock.
    """

    def __init__(self, file: Path, database: Path) -> None:
        self._file, self._database = file, database

    def fill(self) -> None:
        """Grow to the size that is needed, or as far as the disk allows."""
        wanted = min((self._database.stat().st_size // MIB + 2) * MIB, MAX_RESERVE_BYTES)
        with contextlib.suppress(OSError):
            create_private_file(self._file)
            while (lacking := wanted - self._file.stat().st_size) > 0:
                with self._file.open("ab") as padding:
                    padding.write(os.urandom(min(lacking, MIB)))  # a file system may compress zeros away

    def release(self) -> None:
        self._file.unlink(missing_ok=True)
