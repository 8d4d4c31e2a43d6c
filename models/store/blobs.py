"""Datasets and artifacts, each under its hash, in a folder or a bucket.

A key is the content's SHA-256, the mark of the database that owns it, and a random suffix. The hash catches
corruption; the suffix gives every blob one owner, so that deleting needs no count of references.
"""

import contextlib
import hashlib
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store

from modelkiln.models.common.errors import KilnError, Unavailable
from modelkiln.models.common.outage import Outage, denied
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.store.bucket import open_bucket
from modelkiln.models.store.folder import PRIVATE_FILE

CHUNK = 4 * MIB
DAMAGED = "damaged_blob"
# For a listing, and for a folder, obstore has only its generic error, whose text names the refusal.
REFUSAL = re.compile(r"401 Unauthorized|403 Forbidden|Permission denied")

log = logging.getLogger("modelkiln")


def sha256_of(key: str) -> str:
    return key.partition("-")[0]


def file_sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _check_hash(key: str, found: str) -> None:
    if found != sha256_of(key):
        raise Unavailable(f"The stored file {key} is corrupt: its hash differs.", code=DAMAGED)


def _try_link(file: Path, name: Path) -> bool:
    """Make a hard link, which spares a copy. Return False if the file system cannot."""
    try:
        name.hardlink_to(file)
    except OSError:
        return False
    return True


def _fsync(path: Path) -> None:
    """Write a file or folder to disk. The row that names a blob survives a power cut, so it has to too."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, PermissionError) as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, PermissionDeniedError | UnauthenticatedError) or REFUSAL.search(cause):
            log.error("The store of files denies access.", extra={"cause": cause})
            raise denied(
                "The store of files denies access. Check the bucket's keys, and that they may list, read, "
                "write and delete; for a folder, check its owner."
            ) from None
        raise Outage("The store of files cannot be used just now.", cause) from None


class Blobs:
    """Files under keys. Every read is checked against the hash in the key."""

    def __init__(self, settings: Settings, mark: str) -> None:
        self._mark, self._folder = mark, None if settings.s3_url else settings.data_dir.resolve() / "blobs"
        self._store: S3Store | LocalStore
        if settings.s3_url:
            self._store = open_bucket(settings.s3_url, settings)
            self._uploads = open_bucket(settings.s3_url, settings, for_uploads=True)
        else:
            self._store = LocalStore(self._folder)

    def check(self) -> None:
        """Raise unless the bucket answers. Asking for one blob would not show that the bucket is missing."""
        if not self._folder:
            with _translating_errors():
                self._store.list_with_delimiter("none")

    @contextlib.contextmanager
    def putting(self, file: Path) -> Iterator[str]:
        """Store the file and give its key, for a transaction to record. If that is refused, the blob goes."""
        key = self.put(file)
        try:
            yield key
        except KilnError:  # after any other error the commit may have gone through, so `Store.sweep` decides
            self.delete(key)
            raise

    def put(self, file: Path) -> str:
        with ThreadPoolExecutor(1) as background:
            sha256 = background.submit(file_sha256, file)
            if self._folder:  # the blob will be a link to this file, so the disk can start meanwhile
                _fsync(file)
        key = f"{sha256.result()}-{self._mark}-{secrets.token_hex(6)}"
        if not self._folder:
            self.check()  # an upload would wait long for a bucket that has fallen silent
            with _translating_errors():
                self._uploads.put(key, file, max_concurrency=2)
            return key
        with _translating_errors():
            if not _try_link(file, self._folder / key):
                shutil.copyfile(file, self._folder / key)
        with contextlib.suppress(PermissionError):  # some file systems keep no permissions
            (self._folder / key).chmod(PRIVATE_FILE)
        _fsync(self._folder / key)
        _fsync(self._folder)
        return key

    def read(self, key: str) -> bytes:
        return b"".join(self._checked_chunks(key))

    def verify(self, key: str) -> None:
        """Raise unless the blob is there and whole."""
        for _ in self._checked_chunks(key):
            pass

    def download(self, key: str, file: Path) -> None:
        """Copy a blob to a file, for reading only: the file may be a hard link to the blob."""
        file.unlink(missing_ok=True)
        if self._folder and _try_link(self._folder / key, file):
            _check_hash(key, file_sha256(file))
            return
        with file.open("wb") as copy:
            copy.writelines(self._checked_chunks(key))

    def _checked_chunks(self, key: str) -> Iterator[bytes]:
        digest = hashlib.sha256()
        try:
            with _translating_errors():
                size = self._store.head(key)["size"]
                for start in range(0, size, CHUNK):
                    chunk = self._store.get_range(key, start=start, end=min(start + CHUNK, size)).to_bytes()
                    digest.update(chunk)
                    yield chunk
        except FileNotFoundError:
            self.check()
            raise Unavailable(f"The stored file {key} is missing.", code=DAMAGED) from None
        _check_hash(key, digest.hexdigest())

    def delete(self, *keys: str) -> None:
        """Delete blobs whose rows are gone. What an outage leaves behind is for `Store.sweep`."""
        with contextlib.suppress(Outage, Unavailable):
            for key in keys:
                with _translating_errors(), contextlib.suppress(FileNotFoundError):
                    self._store.delete(key)

    def written_before(self, time: datetime) -> set[str]:
        """The keys of this database's older blobs. Another's, in the same place, must not be swept."""
        with _translating_errors():
            found = (blob for page in self._store.list() for blob in page if blob["last_modified"] < time)
            return {blob["path"] for blob in found if f"-{self._mark}-" in blob["path"]}
