"""The data folder, which only its owner may read."""

import contextlib
import logging
import stat
from pathlib import Path

from modelkiln.models.common.settings import Settings

SQLITE_FILE, QUEUE_FILE = "modelkiln.sqlite", "queue.sqlite"
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
OUR_NAMES = {"blobs", "locks", "scratch", "reserve"} | {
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
        if (mode := path.stat().st_mode) & GROUP_AND_OTHERS:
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
